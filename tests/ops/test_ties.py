"""With ties="share", the elements that equal a maximum share its gradient."""

import itertools
import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.signal.downsample import max_pool_2d
from symgraph.tensor.signal.pool import Pool, max_pool_2d_same_size, pool_2d, pool_3d
from tests.helpers import op_names, rand, run, same

TIED = np.random.default_rng(0).integers(-2, 1, (3, 4, 5)).astype("float32") * 2 + 1


def derivatives(build):
    """The value, and the gradient and a Hessian-vector product of half its squared length."""

    def outputs(x, direction):
        y = build(x)
        gradient = sg.grad((y**2).sum() / 2, x)
        return [y, gradient, sg.grad((gradient * direction).sum(), x)]

    return outputs


def shared_in(windows, x, direction):
    """Those derivatives by hand, for maxima over the indices in `windows`."""
    gradient = np.zeros_like(x)
    product = np.zeros_like(x)
    for window in windows:
        top = x[window].max()
        weights = (x[window] == top) / (x[window] == top).sum()
        gradient[window] += weights * top
        product[window] += weights * (weights * direction[window]).sum()
    return [gradient, product]


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), ((0, -1), False)])
def test_max_and_min(device, axis, keepdims):
    reduced = range(3) if axis is None else np.atleast_1d(axis) % 3
    windows = list(itertools.product(*([slice(None)] if k in reduced else range(n) for k, n in enumerate(TIED.shape))))
    direction = rand(*TIED.shape, dtype="float32")
    wanted = [TIED.max(axis, keepdims=keepdims), *shared_in(windows, TIED, direction)]
    builds = [
        lambda x: T.max(x, axis, keepdims, ties="share"),
        lambda x: -(-x).min(axis, keepdims, ties="share"),
        lambda x: T.max_and_argmax(x, axis, keepdims, ties="share")[0],
    ]
    got = run(lambda *inputs: [y for build in builds for y in derivatives(build)(*inputs)], TIED, direction)
    same(got, wanted * len(builds))
    assert {y.dtype.name for y in got} == {"float32"}


@pytest.mark.parametrize(
    ("pool", "size", "stride", "pad", "ignore_border", "mode"),
    [
        (pool_2d, (2, 2), (2, 2), (0, 0), True, None),
        (pool_2d, (3, 3), (2, 2), (1, 1), True, None),
        (max_pool_2d, (3, 2), (2, 2), (0, 0), False, sg.Mode("py", None)),
        (pool_3d, (2, 2, 3), (1, 2, 1), (0, 1, 0), True, sg.Mode("py", "fast_run")),
    ],
)
def test_pools(device, mode, pool, size, stride, pad, ignore_border):
    direction = rand(*TIED.shape, dtype="float32")
    x = TIED - 1  # so that some maxima equal the 0 that padding might be taken for
    got = run(derivatives(lambda x: pool(x, size, ignore_border, stride, pad, ties="share")), x, direction, mode=mode)
    spans = [(1, 1, 0)] * (3 - len(size)) + list(zip(size, stride, pad, strict=True))
    windows = [
        tuple(slice(max(i * step - p, 0), i * step - p + n) for i, (n, step, p) in zip(index, spans, strict=True))
        for index in np.ndindex(got[0].shape)
    ]
    same(got[0].ravel(), [x[window].max() for window in windows])
    same(got[1:], shared_in(windows, x, direction))


def test_a_pool_of_the_same_size():
    x = np.array([[3.0, 3.0], [3.0, 1.0]])
    same(run(lambda x: sg.grad(max_pool_2d_same_size(x, (2, 2), ties="share").sum(), x), x), [[1, 1], [1, 0]])


def test_the_default_gives_each_the_whole():
    for build in T.max, T.min, lambda x: pool_2d(x, (2, 2), True).sum():
        same(run(lambda x, build=build: sg.grad(build(x), x), np.ones((2, 2))), np.ones((2, 2)))


def test_in_a_loop_and_in_forward_mode():
    def outputs(x):
        tops, _ = sg.scan(lambda row: row.max(ties="share"), x)
        return [sg.grad(tops.sum(), x), sg.gradient.Rop(T.min(x, 1, ties="share"), x, T.ones_like(x))]

    same(run(outputs, np.array([[1.0, 1.0], [0.0, -np.inf]])), [[[0.5, 0.5], [1, 0]], [1, 1]])


def test_without_a_gradient_nothing_is_counted():
    x = T.matrix()
    plain, sharing = (
        op_names(sg.function([x], [T.max(x, ties=ties), pool_2d(x, (2, 2), True, ties=ties)]))
        for ties in ("whole", "share")
    )
    assert sharing == plain


def test_the_choice_is_saved(tmp_path):
    x = T.dmatrix()
    graph = [x, T.max(x, ties="share") + pool_2d(x, (2, 2), True, ties="share").sum()]
    sg.save(graph, tmp_path / "graph")
    for loaded, cost in sg.load(tmp_path / "graph"), pickle.loads(pickle.dumps(graph)):
        same(sg.grad(cost, loaded).eval({loaded: np.ones((2, 2))}), np.full((2, 2), 0.5))


def test_a_pool_that_was_pickled_without_the_keyword():
    pool = Pool(ignore_border=True)
    del pool.ties
    same(run(lambda x: sg.grad(pool(x, (2, 2)).sum(), x), np.ones((2, 2))), np.ones((2, 2)))


def test_an_unknown_choice_is_refused():
    for build in T.max, T.min, lambda x, ties: pool_2d(x, (2, 2), mode="sum", ties=ties):
        with pytest.raises(ValueError, match='ties must be "whole" or "share", not \'first\''):
            build(T.matrix(), ties="first")
