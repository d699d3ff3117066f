"""Joining, splitting, sorting and rolling along an axis that is known only when the function runs."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, same

REFERENCE = sg.Mode("py", None)
X = rand(2, 5, 3)


def head(x, axis):
    return T.split(x, [1, x.shape[axis] - 1], 2, axis)[1]


# Each only moves or doubles elements, so that NumPy's gradient can be had by applying it to their numbers.
FUNCTIONS = {
    "concatenate": (lambda x, a: T.concatenate([x, x[::-1]], a), lambda x, a: np.concatenate([x, x[::-1]], a)),
    "one part": (lambda x, a: T.join(a, x), lambda x, a: x),
    "stack": (lambda x, a: T.stack([x, x[::-1]], a), lambda x, a: np.stack([x, x[::-1]], a)),
    "split": (head, lambda x, a: np.split(x, [1], a)[1]),
    "roll": (lambda x, a: T.roll(x, -7, a), lambda x, a: np.roll(x, -7, a)),
    "sort": (T.sort, np.sort),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_shapes_and_gradients(device, name):
    symbolic, numpy = FUNCTIONS[name]
    x, axis = T.dtensor3(), T.iscalar()
    result = symbolic(x, axis)
    weights = result.type()
    outputs = [result, sg.grad((result * weights).sum(), x)]
    functions = [sg.function([x, axis, weights], outputs, mode) for mode in (None, REFERENCE)]
    shape = sg.function([x, axis], result.shape)
    for number in range(-result.ndim, result.ndim):
        want = numpy(X, number)
        given = rand(*want.shape, seed=1)
        gradient = np.reshape([given[want == element].sum() for element in X.flat], X.shape)
        for f in functions:
            same(f(X, number, given), [want, gradient])
        assert tuple(shape(X, number)) == want.shape
    for f in functions:
        for number in (result.ndim, -result.ndim - 1):
            with pytest.raises(IndexError, match="out of bounds"):
                f(X, number, given)


@pytest.mark.parametrize("shape", [(4,), (3, 1), (1, 40), (0, 3), (2, 1, 3)])
def test_argsort(device, shape):
    value = rand(*shape).round(1)
    x, axis = T.TensorType("float64", [size == 1 for size in shape])(), T.scalar(dtype="uint8")
    f = sg.function([x, axis], T.argsort(x, axis))
    for number in range(len(shape)):
        same(f(value, number), np.argsort(value, number, "stable"))


def test_parts_may_differ_only_on_the_axis(device):
    row, x, axis = T.drow(), T.dmatrix(), T.lscalar()
    joined = T.concatenate([row, x], axis)
    assert joined.broadcastable == (False, False)
    f = sg.function([row, x, axis], [joined, sg.grad((joined**2).sum(), row)])
    for other, number in (rand(4, 2), 0), (rand(1, 3), 1), (rand(0, 2), -2):
        same(f([[1, 2]], other, number), [np.concatenate([[[1, 2]], other], number), [[2, 4]]])
    with pytest.raises(ValueError, match="may differ only on axis 1"):
        f([[1, 2]], rand(4, 2), 1)


def test_an_axis_may_change_with_each_step_of_a_scan():
    x, axes = T.dtensor3(), T.lvector()
    states, _ = sg.scan(lambda axis, h: T.roll(T.sort(h, axis), 1, axis), axes, x)
    same(states[-1].eval({x: X, axes: [1, -1]}), np.roll(np.sort(np.roll(np.sort(X, 1), 1, 1), -1), 1, -1))


def test_an_axis_may_become_a_constant():
    x, axis = T.dtensor3(), T.lscalar()
    outputs = [T.concatenate([x, x], axis), T.sort(x, axis), head(x, axis)]
    f = sg.function([x], outputs, givens={axis: T.constant(-2, dtype="int64")})
    same(f(X), [np.concatenate([X, X], 1), np.sort(X, 1), X[:, 1:]])


@pytest.mark.parametrize("axis", [T.dscalar(), T.lvector()], ids=str)
def test_an_axis_must_be_an_integer_scalar(axis):
    with pytest.raises(TypeError, match="axis must be an integer scalar"):
        T.concatenate([T.dmatrix()], axis)


def test_a_sort_takes_a_whole_float_as_its_axis():
    x, axis = T.dtensor3(), T.dscalar()
    f = sg.function([x, axis], T.sort(x, axis))
    same(f(X, 1), np.sort(X, 1))
    with pytest.raises(ValueError, match="not a whole number"):
        f(X, 0.5)
