"""Sorts and running totals at the lengths where their kernels change course."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, run, same, variables

LENGTHS = [0, 1, 2, 3, 15, 16, 17, 33, 256, 257, 4095, 4097, 9001]


def compiled(build, *models):
    inputs = variables(*models)
    return sg.function(inputs, build(*inputs))


def test_sort_is_stable_and_puts_nan_last(device):
    f = compiled(lambda x: [x.sort(), x.argsort()], rand(1))
    for n in LENGTHS:
        x = np.round(rand(n, seed=n) * 9)
        x[::7], x[1::11], x[2::13] = np.nan, np.inf, -np.inf
        same(f(x), [np.sort(x), np.argsort(x, kind="stable")])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32"])
def test_sort_along_each_axis(dtype):
    x = (rand(3, 20, 5) * 100).astype("int64").astype(dtype)
    axes = (0, 1, -1, None)
    got = run(lambda v: [f(v, axis) for axis in axes for f in (T.sort, T.argsort)], x)
    same(got, [f(x, axis, kind="stable") for axis in axes for f in (np.sort, np.argsort)])


def test_running_totals(device):
    f = compiled(lambda x, n: [x.cumprod(), sg.grad(x.cumprod().sum(), x), n.cumsum()], rand(1), np.arange(1))
    for n in LENGTHS:
        x = 1 + rand(n) / 50
        products = np.cumprod(x)
        same(f(x, np.arange(n)), [products, np.cumsum(products[::-1])[::-1] / x, np.cumsum(np.arange(n))])


def test_running_total_dtypes():
    small, counted = run(lambda x: [x.cumsum(), (x > 0).cumsum()], np.array([100, 100], "int8"))
    assert (small.dtype, small.tolist(), counted.dtype, counted.tolist()) == ("int8", [100, -56], "int64", [1, 2])


def test_a_mask_sends_only_its_count_to_the_host(gpu):
    x = sg.shared(rand(40, 30))
    f = sg.function([], x[x > 0.3].transfer(None))
    same(f(), rand(40, 30)[rand(40, 30) > 0.3])
    moved = [node.inputs[0].ndim for node in f.maker.fgraph.toposort() if isinstance(node.op, sg.gpu.HostFromGpu)]
    assert moved == [0]


def test_topk():
    x, k = T.dvector(), T.iscalar()
    f = sg.function([x, k], [*T.topk_and_argtopk(x, k, idx_dtype="int16"), T.topk(x, -2), T.argtopk(x, 1)])
    values = [3.0, 1, 5, 1, 5]
    same(f(values, 3), [[5, 5, 3], [2, 4, 0], [1, 1], [2]])
    same(f(values, -3)[:2], [[1, 1, 3], [1, 3, 0]])
    assert f(values, 1)[1].dtype == "int16"
    for bad in (0, 6, -6):
        with pytest.raises(ValueError, match="kth"):
            f(values, bad)


def test_searchsorted_with_ties_nan_and_a_sorter():
    x, v = np.array([3, np.nan, 1, 3, 2]), np.array([[3, 0], [np.nan, 9]])
    for side in ("left", "right"):
        got = run(lambda x, v, order: x.searchsorted(v, side, order), x, v, np.argsort(x))  # noqa: B023
        same(got, np.searchsorted(x, v, side, np.argsort(x)))
