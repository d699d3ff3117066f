"""`check_op` passes a right op, and finds each kind of fault."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.op import Op
from symgraph.kernel.expr import where
from symgraph.testing import check_op
from tests.helpers import rand


class Cube(Op):
    __props__ = ("fault",)

    def __init__(self, fault=None):
        self.fault = fault

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type.clone("float32" if self.fault == "dtype" else None)()])

    def perform(self, node, inputs, output_storage):
        [x] = inputs
        if self.fault == "strides":
            x = x[::-1] if x.strides[0] < 0 else x
        output_storage[0][0] = x ** (2 if self.fault == "value" else 3)
        if self.fault == "empty" and not x.size:
            output_storage[0][0] = np.zeros((0, 0))
        if self.fault == "writes" and x.flags.writeable and x.strides[0] < 0:
            x[0, 0] = 0

    def infer_shape(self, node, shapes):
        return [shapes[0][::-1]] if self.fault == "shape" else shapes

    def grad(self, inputs, output_grads):
        [x], [g] = inputs, output_grads
        square = Square()(x) if self.fault == "second" else x * x
        return [g * square * (3.01 if self.fault == "first" else 3)]

    def lower(self, ctx, node, x):
        def element(*i):
            cube = x[i] * x[i] * x[i]
            return {"kernel": cube + 1, "nan": where(cube.ne(cube), 0, cube)}.get(self.fault, cube)

        return ctx.map(x.shape, element)


class Square(Cube):
    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 2

    def grad(self, inputs, output_grads):
        return [output_grads[0] * inputs[0]]


def check(op):
    check_op(op, lambda x: x**3, [rand(2, 3)], empty=[np.zeros((0, 3))])


def test_a_right_op_passes(device):
    check(Cube())


class Double(Op):
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * 2


def test_an_op_with_only_perform_passes():
    check_op(Double(), lambda x: 2 * x, [rand(3)], gradients=0)


@pytest.mark.parametrize(
    "fault, message",
    [
        ("value", "output 0, on the sample, the reference linker"),
        ("dtype", "its dtype is float32"),
        ("shape", "inferred shape"),
        ("first", "gradient 1 of input 0"),
        ("second", "gradient 2 of input 0"),
        ("strides", "reversed strides"),
        ("writes", "was written to"),
        ("kernel", "cpu with rewrites"),
        ("nan", "nan in input 0"),
        ("empty", "empty inputs"),
    ],
)
def test_a_fault_is_found(fault, message):
    with pytest.raises(AssertionError, match=message):
        check(Cube(fault))
