"""The product, convolution and solve kernels, at sizes that leave ragged tiles and several panels."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.gpu.queue import Queue
from symgraph.device.opencl.handwritten import Handwritten
from symgraph.gpu.linalg import GpuCusolverSolve
from symgraph.tensor import nlinalg, slinalg
from tests.helpers import rand, run, same, variables


@pytest.fixture(autouse=True)
def nothing_on_the_host(context, monkeypatch):
    monkeypatch.setattr(Queue, "_borrow", lambda queue, call: pytest.fail(f"{call.routine.name} was borrowed"))
    with sg.change_flags(**{"gpuarray.on_host_fallback": "raise"}):
        yield


def single(*shape, seed=0):
    return rand(*shape, dtype="float32", seed=seed)


def handwritten(grids):
    return [grid for grid in grids if isinstance(grid.key[1], Handwritten)]


def positive_definite(*shape):
    a = single(*shape, shape[-1])
    return a @ a.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1], dtype="float32")


def well_conditioned(*shape):
    """Its large elements lie off the diagonal, so that it needs pivoting."""
    n = shape[-1]
    return single(*shape, n) + n**0.5 * 2 * np.eye(n, dtype="float32")[np.random.default_rng(0).permutation(n)]


@pytest.mark.parametrize("m, k, n", [(70, 37, 45), (9, 1100, 17), (1, 300, 70), (70, 0, 45)])
def test_products(grids, m, k, n):
    def build(x, y, z, scale, dot):
        return [dot(x, y), z + scale * dot(x[::-1], y[:, ::-1]), dot(y.T, x.T), dot(x[:, ::2], y[::2])]

    values = single(m, k), single(k, n, seed=1), single(m, n, seed=2), np.float32(-0.75)
    same(run(lambda *v: build(*v, T.dot), *values), build(*[v.astype("float64") for v in values], np.dot), 1e-4)
    assert bool(handwritten(grids)) == (m > 1 and k > 0)


def test_stacks_of_products_keep_nan_and_infinity_to_themselves():
    x, y = single(3, 37, 19), single(3, 19, 35, seed=1)
    x[0, -1, -1], y[1, 0, -1], x[2, 0, 0] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        same(run(lambda a, b: [a @ b, a @ b[0]], x, y), [x @ y, x @ y[0]])


def test_a_scale_of_zero_or_infinity():
    x, y, z = single(40, 20), single(20, 40, seed=1), single(40, 40, seed=2)
    x[0, 0] = np.nan
    a, b, c, scale = variables(x, y, z, np.float32(0))
    f = sg.function([a, b, c, scale], c + scale * T.dot(a, b))
    for value in np.float32([0, np.inf]):
        same(f(x, y, z, value), z + value * (x @ y))


def test_a_product_whose_sizes_change_on_the_device(grids):
    x, w = single(40, 20), single(20, 40, seed=1)

    def build(x, w):
        return sg.scan(lambda t: T.tanh(T.dot(x[:t], w)).sum(axis=0), T.arange(1, 41))[0]

    same(run(build, x, w), np.tanh(x @ w).cumsum(axis=0), 1e-4)
    assert 0 < len(handwritten(grids)) < 20


def test_a_convolution_and_its_gradients_unfold_nothing(context, grids, monkeypatch):
    images, filters, weights = single(2, 9, 21, 20), single(18, 9, 3, 3, seed=1), single(2, 18, 19, 18, seed=2)
    arenas, prepare = [], context.prepare
    monkeypatch.setattr(context, "prepare", lambda plan: arenas.append(plan.arena) or prepare(plan))

    def build(x, w, g):
        out = T.nnet.conv2d(x, w)
        return [out, *sg.grad(None, [x, w], known_grads={out: g})]

    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))[..., ::-1, ::-1]
    spread = np.lib.stride_tricks.sliding_window_view(np.pad(weights, [(0, 0), (0, 0), (2, 2), (2, 2)]), (3, 3), (2, 3))
    wanted = [
        np.einsum("ncyxij,fcij->nfyx", windows, filters),
        np.einsum("nfyxij,fcij->ncyx", spread, filters),
        np.einsum("ncyxij,nfyx->fcij", windows, weights),
    ]
    same(run(build, images, filters, weights), wanted, 2e-4)
    assert len(handwritten(grids)) == 3
    assert max(arenas) < windows.size * 4 / 2


@pytest.mark.parametrize("shape", [(1,), (32,), (101,), (3, 45)])
def test_solves(grids, shape):
    a, s, b = well_conditioned(*shape), positive_definite(*shape), single(*shape, 35, seed=1)

    def build(a, s, b):
        solves = [slinalg.solve(a, b), slinalg.solve(a.swapaxes(-1, -2), b[..., :1]), nlinalg.slogdet(a)[1]]
        triangular = [slinalg.solve_lower_triangular(s, b), slinalg.solve_upper_triangular(s, b)]
        return [*solves, *triangular, slinalg.cholesky(s)]

    wanted = [np.linalg.solve(a, b), np.linalg.solve(a.swapaxes(-1, -2), b[..., :1]), np.linalg.slogdet(a)[1]]
    wanted += [np.linalg.solve(np.tril(s), b), np.linalg.solve(np.triu(s), b), np.linalg.cholesky(s)]
    same(run(build, a, s, b), wanted, 1e-4)
    assert handwritten(grids)


def test_one_plan_serves_solves_of_several_sizes():
    a, b = T.fmatrix(), T.fvector()
    f = sg.function([a, b], slinalg.solve(a, b))
    for n in (40, 41, 42, 43, 50, 64, 65, 33, 32, 3):
        x, y = well_conditioned(n), single(n, seed=1)
        same(f(x, y), np.linalg.solve(x, y), 1e-4)


def test_a_symmetric_solve_pivots_only_if_cholesky_fails():
    a, b = T.fmatrix(), T.fvector()
    f = sg.function([a, b], GpuCusolverSolve("symmetric")(a, b))
    definite, y = positive_definite(40), single(40)
    for x in definite, definite - np.diag(np.float32(np.arange(40) % 7 == 6) * 8):
        same(f(x, y), np.linalg.solve(x, y), 1e-4)


@pytest.mark.parametrize("row", [3, 39])  # in the first panel and in the last
def test_singular_indefinite_and_nan(row):
    a, b = T.fmatrix(), T.fvector()
    solve = sg.function([a, b], slinalg.solve(a, b))
    determinant = sg.function([a], nlinalg.det(a / 12))
    cholesky = sg.function([a], slinalg.cholesky(a))
    y = single(40)

    singular = well_conditioned(40)
    singular[row] = 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        solve(singular, y)
    assert determinant(singular) == 0

    spoilt = well_conditioned(40)
    spoilt[row, 5] = np.nan
    assert np.isnan(solve(spoilt, y)).all() and np.isnan(determinant(spoilt))

    for value in -1, np.nan:
        indefinite = positive_definite(40)
        indefinite[row, row] = value
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            cholesky(indefinite)
