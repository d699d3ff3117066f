"""The Op protocol: its defaults, and that nothing but its hooks has any meaning."""

import typing

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import defines, has_kernels
from symgraph.graph.sizes import size_nodes
from symgraph.graph.walk import io_toposort
from tests.helpers import same


class Subtract(sg.Op):
    __props__ = ()
    itypes, otypes = (T.dvector, T.dvector), (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] - inputs[1]


@pytest.mark.parametrize("value", [3, lambda *args: 1 / 0], ids=["data", "method"])
@pytest.mark.parametrize("name", ["turn", "linked", "shapes", "results", "apply_to", "_check_inputs", "_lower"])
@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode", "NanGuardMode"])
def test_an_attribute_claims_no_role(name, value, mode):
    x, y = T.dvectors(2)
    out = type("Named", (Subtract,), {name: value})()(x, y)
    same(sg.function([x, y], [out, out.shape], mode)([5.0], [2.0]), [[3], [1]])


def test_a_mixin_listed_after_op_supplies_hooks():
    class Extras:
        def grad(self, inputs, output_grads):
            return [output_grads[0], -output_grads[0]]

        def infer_shape(self, node, shapes):
            return shapes[:1]

        def lower(self, ctx, node, a, b):
            return ctx.map(a.shape, lambda i: a[i] - b[i])

    class Mixed(sg.Op, Extras):
        itypes, otypes = Subtract.itypes, Subtract.otypes

    x, y = T.dvectors(2)
    out = Mixed()(x, y)
    same(sg.function([x, y], [out, sg.grad(out.sum(), y)])([5.0], [2.0]), [[3], [-1]])
    same(sg.function([x, y], out.shape, "FAST_COMPILE", on_unused_input="ignore")([5.0], [2.0]), [1])


def test_mixins_follow_pythons_order():
    class Twice:
        def grad(self, inputs, output_grads):
            return [2 * output_grads[0]] * 2

    class Thrice(Twice):
        def grad(self, inputs, output_grads):
            return [1.5 * g for g in super().grad(inputs, output_grads)]

    class Base(Subtract, Twice):
        pass

    class Derived(typing.Generic[typing.AnyStr], Base, Thrice):
        pass

    x, y = T.dvectors(2)
    f = sg.function([x, y], sg.grad(Derived()(x, y).sum(), x))
    same(f([1.0], [1.0]), [3])


def test_a_wrapper_may_forward_hooks():
    class InPlace:
        destroy_map = {0: [0]}  # noqa: RUF012

        def grad(self, inputs, output_grads):
            return [output_grads[0], -output_grads[0]]

    class Wrapper(Subtract):
        def __getattr__(self, name):
            return getattr(InPlace(), name)

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = np.subtract(*inputs, out=inputs[0])

    x, y, value = *T.dvectors(2), np.ones(1)
    out = Wrapper()(x, y)
    same(sg.function([x, y], [out + x, sg.grad(out.sum(), y)])(value, [3.0]), [[-1], [-1]])
    same(value, [1])


@pytest.mark.parametrize("kind", [lambda x: x.type, lambda x: x.type.clone(dtype="float64")])
def test_an_op_that_copies_its_inputs_type_claims_no_sizes(kind):
    class Tail(sg.Op):
        def make_node(self, x):
            return sg.Apply(self, [x], [kind(x)()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0][1:]

    x = T.dvector()
    out = Tail()(T.specify_shape(x, (3,)))
    assert out.type == T.dvector
    same(sg.function([x], [out, out.shape])([1.0, 2, 3]), [[2, 3], [2]])


def test_a_flag_called_lower_is_no_hook():
    op = type("Flagged", (Subtract,), {"lower": True})()
    x = T.dvector()
    assert not has_kernels(op)
    same(op(x, x * 2).eval({x: [1.0]}), [-1])


def test_the_defaults():
    x, y = T.dvectors(2)
    node = Subtract()(x, y).owner
    for hook in "grad", "R_op", "infer_shape", "connection_pattern", "destroy_map", "get_params":
        assert not hasattr(node.op, hook)  # as in Theano, whose programs ask
    assert list(node.op.lazy_inputs(node, [None, None])) == [0, 1]
    assert defines(node.op, sg.Op.perform) and not defines(node.op, sg.Op.lazy_inputs)
    with pytest.raises(NotImplementedError, match=r"Subtract has no gradient(?s:.*)node = Subtract"):
        sg.grad(node.out.sum(), x)


def test_ops_are_equal_by_their_props_or_else_only_to_themselves():
    class Scale(sg.Op):
        __props__ = ("factor",)

        def __init__(self, factor):
            self.factor = factor

    assert len({Scale(2), Scale(2), Scale(3)}) == 2
    assert str(Scale(2)) == "Scale{factor=2}"
    assert sg.Op() != sg.Op()


def test_an_op_that_destroys_its_input_is_given_a_copy():
    class InPlace(Subtract):
        destroy_map = {0: [0]}  # noqa: RUF012

        def perform(self, node, inputs, output_storage):
            inputs[0] -= inputs[1]
            output_storage[0][0] = inputs[0]

    x, value = T.dvector(), np.ones(2)
    same(sg.function([x], InPlace()(x, x * 3))(value), [-2, -2])
    same(value, [1, 1])


def test_an_error_in_perform_keeps_its_class_and_gains_the_op():
    x, y = T.dvectors(2)
    with pytest.raises(ValueError, match=r"In Subtract, on inputs of shapes \(2,\), \(3,\)"):
        Subtract()(x, y).eval({x: np.ones(2), y: np.ones(3)})


def test_the_interpreter_computes_only_the_inputs_that_an_op_asks_for():
    x, y = T.dvectors(2)
    choice = sg.ifelse.ifelse(x[0] > 0, x, Subtract()(x, y))
    same(Interpreter([x, y], [choice])([np.ones(2), np.ones(3)]), [np.ones(2)])


def test_size_arithmetic_is_what_shapes_and_integer_scalars_alone_decide():
    x, n, ids = T.dvector(), T.lscalar(), T.lvector()
    sizes, data = [x.shape[0] * 2 + n, T.minimum(n, 3)], [ids.sum() + n, x[0] + n]
    found = size_nodes(io_toposort([x, n, ids], sizes + data))
    assert [out.owner in found for out in sizes + data] == [True, True, False, False]
