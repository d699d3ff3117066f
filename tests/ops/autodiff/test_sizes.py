"""Gradients, branches and users' ops, on variables whose types have sizes."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from symgraph.ifelse import ifelse
from symgraph.ops.shape import WithSizes
from tests.helpers import rand, same

MODES = pytest.mark.parametrize("mode", [sg.Mode("py", None), "FAST_RUN"], ids=["py", "kernels"])
SIZES = [None, 3]
X = rand(3)


def sized(*shape):
    return T.tensor("float64", shape=shape)


class Square(sg.Op):
    """Its input and its gradient have the sizes that it is told."""

    def __init__(self, size, gradient_size):
        self.itypes = self.otypes = [sized(size).type]
        self.gradient_size = gradient_size

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 2

    def grad(self, inputs, output_grads):
        return [WithSizes([self.gradient_size])(2 * inputs[0] * output_grads[0])]


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ((2, 3), (2, 3), (2, 3)),
        ((2, 3), (4, 3), (None, 3)),
        ((2, None), (2, 3), (2, None)),
        ((1, 3), (2, 3), (None, 3)),
    ],
)
def test_a_choice_has_the_sizes_of_both_branches(first, second, common):
    assert ifelse(T.lscalar(), sized(*first), sized(*second)).type.shape == common


@MODES
def test_gradients_through_branches_of_different_shapes(mode):
    c, a, b, w = T.lscalar(), sized(3), sized(4), T.dvector()
    out = ifelse(c, a**2, b**3)
    f = sg.function([c, a, b, w], [out, *sg.grad((out * w).sum(), [a, b])], mode)
    y = rand(4)
    same(f(1, X, y, X), [X**2, 2 * X**2, np.zeros(4)])
    same(f(0, X, y, y), [y**3, np.zeros(3), 3 * y**3])


@MODES
def test_what_follows_a_choice_may_fit_only_one_branch(mode):
    c, a, b, w = T.lscalar(), sized(3), sized(4), sized(3)
    grads = sg.grad((ifelse(c, a**2, b**3) * w).sum(), [a, b])
    same(sg.function([c, a, b, w], grads, mode)(1, X, rand(4), X), [2 * X**2, np.zeros(4)])


@MODES
def test_each_branch_may_demand_other_sizes_of_one_variable(mode):
    c, x, a, b = T.lscalar(), T.dvector(), sized(3), sized(4)
    gradient = sg.grad(ifelse(c, (T.exp(x) * a).sum(), (x * b).sum()), x)
    assert gradient.type == x.type
    f = sg.function([c, x, a, b], gradient, mode)
    y = rand(4)
    same(f(1, X, X, y), np.exp(X) * X)
    same(f(0, y, X, y), y)


@MODES
@pytest.mark.parametrize("given", SIZES)
@pytest.mark.parametrize("declared", SIZES)
def test_an_op_from_a_graph(declared, given, mode):
    inner, x = sized(declared), sized(given)
    cube = sg.OpFromGraph([inner], [inner**3])
    overridden = sg.OpFromGraph([inner], [inner**3], grad_overrides=lambda inputs, grads: [grads[0] * x])
    slope = sg.grad(cube(x).sum(), x)
    assert slope.type == x.type
    outputs = [cube(x), slope, sg.grad(slope.sum(), x), sg.grad(overridden(x).sum(), x)]
    same(sg.function([x], outputs, mode)(X), [X**3, 3 * X**2, 6 * X, X])


@MODES
@pytest.mark.parametrize("given", SIZES)
@pytest.mark.parametrize("declared", SIZES)
def test_ops_with_declared_types(declared, given, mode):
    x, kind = sized(given), sized(declared).type
    outputs = [sg.as_op(kind, kind)(np.sort)(x), *(sg.grad(Square(declared, size)(x).sum(), x) for size in SIZES)]
    assert outputs[1].type == outputs[2].type == x.type
    same(sg.function([x], outputs, mode)(X), [np.sort(X), 2 * X, 2 * X])


@MODES
def test_declared_sizes_are_checked(mode):
    inner, x = sized(3), T.dvector()
    for op in (sg.OpFromGraph([inner], [inner + 1]), sg.as_op(inner.type, inner.type)(np.sort)):
        with pytest.raises(TypeError, match="cannot stand in for"):
            op(sized(4))
        with pytest.raises(AssertionError, match=r"expected shape \(3,\), got \(4,\)"):
            sg.function([x], op(x), mode)(rand(4))


def test_a_gradient_of_the_wrong_size_is_refused():
    x = sized(3)
    with pytest.raises(ValueError, match=r"has shape \(4,\), not \(3,\)"):
        sg.grad(Square(3, 4)(x).sum(), x)


def test_the_gradient_ops_keep_sizes():
    x = sized(None, 3)
    for y in (zero_grad(x), disconnected_grad(x), grad_clip(x, -1, 1), grad_scale(x, 2)):
        assert y.type == x.type
        assert sg.grad((y * x).sum(), x).type == x.type


def test_jacobians_have_sizes():
    x = sized(3)
    assert T.jacobian(T.outer(x, x[:2]), x).type.shape == (3, 2, 3)
    assert T.hessian((x**3).sum(), x).type.shape == (3, 3)
    assert T.Rop(x**2, x, T.dvector()).type.shape == (3,)
