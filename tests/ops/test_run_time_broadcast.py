"""A value that is written, or fills an array, is repeated along any axis that turns out to have length 1."""

import itertools
import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.alloc import Alloc, SumTo
from tests.helpers import rand, run, same

REFERENCE = sg.Mode("py", None)
X = rand(4, 3)
KEYS = {
    "slice": np.s_[1:],
    "backwards": np.s_[::-2, 1:],
    "empty": np.s_[:0],
    "rows": np.s_[[3, 0]],
    "grid": np.s_[[[0], [2]], [2, 1]],
    "mask": np.array([True, False, True, True]),
}


def shapes_that_fit(shape):
    return list(itertools.product(*[(size, 1) for size in shape]))


def summed_to(array, shape):
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("replace", [False, True])
def test_a_written_value_is_repeated(device, key, replace):
    key = KEYS[key]
    x, y, weights = T.dmatrices(3)
    written = T.inc_subtensor(x[key], 2 * y, set_instead_of_inc=replace)
    outputs = [written, sg.grad((written * weights).sum(), y)]
    for mode in (None, REFERENCE):
        f = sg.function([x, y, weights], outputs, mode)
        for shape in shapes_that_fit(X[key].shape):
            value = rand(*shape, seed=1)
            want = X.copy()
            want[key] = 2 * value + (0 if replace else X[key])
            same(f(X, value, X), [want, 2 * summed_to(X[key], shape)])
        with pytest.raises(ValueError, match="does not broadcast"):
            f(X, rand(5, 1), X)


def test_a_rearranged_part_repeats_its_value():
    want = X.copy()
    want[1:3] = [[5], [6]]
    same(run(lambda x, y: T.set_subtensor(x[1:3].T, y), X, [[5.0, 6.0]]), want)
    want[1:3] = 7
    same(run(lambda x, y: T.set_subtensor(x[1:3].flatten(), y), X, [7.0]), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_alloc_repeats_its_value_with_two_derivatives(device, dtype):
    y = T.matrix(dtype=dtype)
    filled = T.alloc(y, 2, 4, 3)
    first = sg.grad((filled**3 * X.astype(dtype)).sum(), y)
    f = sg.function([y], [filled, first, sg.grad(first.sum(), y)])
    for shape in shapes_that_fit(X.shape):
        value = rand(*shape, dtype=dtype)
        weights = 2 * summed_to(X, shape)
        same(f(value), [np.broadcast_to(value, (2, 4, 3)), 3 * value**2 * weights, 6 * value * weights])


def test_a_value_is_repeated_inside_a_scan(device):
    x, ys = T.dmatrix(), T.dtensor3()
    states, _ = sg.scan(lambda y, h: T.inc_subtensor(h[1:], y), ys, x)
    f = sg.function([x, ys], [states[-1], sg.grad((states[-1] * x).sum(), ys)])
    for shape in shapes_that_fit((3, 3)):
        value = rand(2, *shape)
        want = X.copy()
        want[1:] += value.sum(0)
        same(f(X, value), [want, np.stack([summed_to(X[1:], shape)] * 2)])


def test_choices_are_repeated(device):
    which, a, b = T.lmatrix(), T.dmatrix(), T.dvector()
    chosen = T.choose(which, [a, b, 9.0])
    f = sg.function([which, a, b], [chosen, *sg.grad(chosen.sum(), [a, b])])
    picks = np.arange(6).reshape(2, 3) % 4 % 3
    for rows, columns, length in itertools.product((1, 2), (1, 3), (1, 3)):
        first, second = rand(rows, columns), rand(length, seed=1)
        counts = [summed_to(picks == 0, first.shape), summed_to((picks == 1).sum(0), second.shape)]
        same(f(picks, first, second), [np.choose(picks, [first, second, 9.0]), *counts])
    with pytest.raises(ValueError, match="does not broadcast"):
        f(picks, rand(2, 3), rand(2))


def test_one_count_repeats_every_element():
    same(run(lambda x, counts: T.repeat(x, counts, 1), X, [2]), np.repeat(X, [2], 1))


@pytest.mark.parametrize("fill", [T.fill, lambda x, y: T.zeros_like(x) + y])
def test_an_elementwise_fill_still_repeats_only_broadcastable_axes(fill):
    with pytest.raises(ValueError, match=r"\(1, 3\)"):
        run(fill, X, X[:1])


def test_known_sizes_allow_a_length_of_one():
    x = T.TensorType("float64", shape=(4, 3))()
    y = T.specify_shape(T.dmatrix(), (1, 3))
    assert T.set_subtensor(x[1:], y).type.shape == (4, 3)
    with pytest.raises(ValueError, match="does not broadcast"):
        T.set_subtensor(x[1:], T.specify_shape(T.dmatrix(), (2, 3)))


def test_a_sum_to_a_shape_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="does not broadcast"):
        run(lambda x: SumTo()(x, 2, 3), X)


def test_an_exact_op_stays_so_in_a_pickle():
    assert pickle.loads(pickle.dumps(Alloc(exact=True))) == Alloc(exact=True) != T.alloc
