"""Subclasses of twins, and the label `memset_0`."""

import copy
import pickle

import numpy as np
import pytest
from scipy import special

import symgraph as sg
import symgraph.tensor as T
from symgraph import gpu as G
from symgraph.gpu.twins import twin_class
from tests.helpers import op_names, rand, same

X = rand(2, 3)
MODES = ["FAST_RUN", "FAST_COMPILE"]


class MySoftmax(G.GpuSoftmax):
    pass


class MySum(G.GpuSum):
    pass


class MyAlloc(G.GpuAlloc):
    pass


class MyAllocEmpty(G.GpuAllocEmpty):
    pass


class Tagged:
    """A mixin that is no op."""


class MyExp(G.GpuElemwise, Tagged):
    def __init__(self):
        super().__init__(T.exp.scalar_op)


class Scaled(G.GpuSum):
    __props__ = ("factor",)

    def __init__(self, factor, axis=None):
        super().__init__(axis)
        self.factor = factor

    def perform(self, node, inputs, output_storage):
        super().perform(node, inputs, output_storage)
        output_storage[0][0] = output_storage[0][0] * self.factor


class FillsWithSeven(G.GpuAllocEmpty):
    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        def thunk():
            storage_map[node.outputs[0]][0] = np.full([int(storage_map[size][0]) for size in node.inputs], 7.0)

        return thunk


class Doubles(G.GpuSoftmax):
    def lower_to(self, ctx, node, x):
        p = super().lower_to(ctx, node, x)
        return ctx.map(p.shape, lambda *i: p[i] * 2)


class OwnGrad(G.GpuSum):
    def grad(self, inputs, output_grads):
        return [3 * g for g in super().grad(inputs, output_grads)]


class OwnLop(G.GpuSum):
    def L_op(self, inputs, outputs, output_grads):
        return [3 * g for g in super().L_op(inputs, outputs, output_grads)]


SOFT = special.softmax(X, axis=1)
# For each: the op, how to call it, its value, and the gradient of the sum of its squares.
PLAIN = {
    "softmax": (MySoftmax, lambda x: [x], SOFT, 2 * SOFT * (SOFT - (SOFT**2).sum(1, keepdims=True))),
    "sum": (lambda: MySum(0), lambda x: [x], X.sum(0), np.tile(2 * X.sum(0), (2, 1))),
    "exp": (MyExp, lambda x: [x], np.exp(X), 2 * np.exp(2 * X)),
    "alloc": (MyAlloc, lambda x: [x, 4, 2, 3], np.tile(X, (4, 1, 1)), 8 * X),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PLAIN)
def test_a_subclass_is_its_host_op(gpu, name, mode):
    make, arguments, value, slope = PLAIN[name]
    x = T.dmatrix()
    y = make()(*arguments(x))
    assert type(y.owner.op) is type(make()) and isinstance(y.type, G.GpuArrayType)
    f = pickle.loads(pickle.dumps(sg.function([x], [y, sg.grad((y**2).sum(), x)], mode)))
    same(f(X), [value, slope])


@pytest.mark.parametrize("make", [MySoftmax, MySum, MyExp, MyAlloc, lambda: MyAllocEmpty("int8"), lambda: Scaled(2)])
def test_a_subclass_compares_copies_and_prints_as_itself(make):
    op = make()
    for other in (make(), pickle.loads(pickle.dumps(op)), copy.copy(op)):
        assert type(other) is type(op) and other == op and hash(other) == hash(op)
    assert str(op).startswith(type(op).__name__)
    assert twin_class(type(op.host)) is type(op).__bases__[0]


def test_subclasses_differ_from_their_base_and_by_their_own_props():
    assert MySoftmax() != G.GpuSoftmax() and MySoftmax(0) != MySoftmax(1)
    assert Scaled(2) != Scaled(3) and Scaled(2, axis=0) != Scaled(2, axis=1)


def test_placement_uses_no_subclass(gpu):
    x = T.dmatrix()
    assert {"GpuSoftmax", "GpuSum"} <= set(op_names(sg.function([x], T.nnet.softmax(x).sum(0))))


def test_a_subclass_that_changes_nothing_is_rewritten_as_its_host_op(gpu):
    x = T.dmatrix()
    f = sg.function([x], [MySoftmax()(x), T.nnet.softmax(x)])
    assert [name for name in op_names(f) if "Softmax" in name] == ["GpuSoftmax"]
    same(f(X), [SOFT, SOFT])


@pytest.mark.parametrize("mode", MODES)
def test_its_own_perform_or_thunk_runs(gpu, mode):
    x, row, n = T.dmatrix(), T.drow(), T.lscalar()
    outputs = [Scaled(2, 0)(x), Scaled(3, 0)(x), Scaled(4, 0)(row), FillsWithSeven("float64")(n, 2)]
    f = pickle.loads(pickle.dumps(sg.function([x, row, n], outputs, mode)))
    same(f(X, X[:1], 3), [2 * X.sum(0), 3 * X.sum(0), 4 * X[0], np.full((3, 2), 7)])


def test_its_own_kernels_run(gpu):
    x = T.dmatrix()
    f = sg.function([x], T.log(Doubles()(x)))
    assert len(f.program.segments) == 1
    same(f(X), np.log(2 * SOFT))


@pytest.mark.parametrize("kind", [OwnGrad, OwnLop])
def test_its_own_gradient_is_used(gpu, kind):
    x = T.dmatrix()
    y = kind(1)(x)
    same(sg.function([x], [y, sg.grad(y.sum(), x)])(X), [X.sum(1), np.full((2, 3), 3)])


class OwnFill(G.GpuAlloc):
    def lower_to(self, ctx, node, *views):
        return super().lower_to(ctx, node, *views)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [G.GpuAlloc, OwnFill])
@pytest.mark.parametrize("fill", [0.0, -0.0, 1.5, "an input"])
def test_memset_0_is_claimed_only_of_zero_bits(gpu, kind, fill, mode):
    x, n = T.dscalar(), T.lscalar()
    y = kind(None, memset_0=True)(x if fill == "an input" else np.float64(fill), n)
    f = sg.function([x, n], y, mode, on_unused_input="ignore")
    want = np.full(3, 2.5 if fill == "an input" else fill).tobytes()
    assert np.asarray(f(2.5, 3)).tobytes() == want
    labels = [node.op.memset_0 for node in [y.owner, *f.maker.fgraph.toposort()] if isinstance(node.op, G.GpuAlloc)]
    assert labels == [not any(want)] * 2
