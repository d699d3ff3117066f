"""Decompositions, and what rests on them, on a GPU. On CUDA nothing of them runs on the host."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cuda import decompositions
from symgraph.device.cuda.device import CudaDevice
from symgraph.ops.linalg.decompose import Resolvent
from symgraph.ops.linalg.solve import CofactorsSlope
from symgraph.tensor import linalg, nlinalg, slinalg
from tests import cudasim
from tests.helpers import op_names, rand, run, same

REFERENCE = sg.Mode("py", None)


@pytest.fixture
def cuda(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("only CUDA has the libraries")


def on_host(inputs, outputs):
    with sg.change_flags(device="cpu"):
        return sg.function(inputs, outputs, mode=REFERENCE)


def kinds(f):
    return {segment.device.kind if segment.device else "python" for segment in f.program.segments}


def test_cuda_borrows_no_routine():
    assert not CudaDevice.traits.borrowed


def test_a_warm_step_allocates_nothing_and_downloads_only_the_error_word(cuda):
    start = rand(7, 6)
    w = sg.shared(start)

    def cost(w):
        square = w.T @ w
        parts = [nlinalg.eigh(square)[1], nlinalg.svd(w, False)[2], nlinalg.qr(w)[0], nlinalg.pinv(w)]
        parts += [slinalg.eigvalsh(w[1:], square + np.eye(6)), nlinalg.lstsq()(w, np.arange(7.0))[0] / 10]
        return sum((part**4).sum() for part in parts)

    step = sg.function([], [], updates={w: w - 1e-6 * sg.grad(cost(w), w)})
    assert kinds(step) == {"cuda"}
    assert {"GpuEigh", "GpuSVD", "GpuQRFull", "Gpulstsq"} <= set(op_names(step))
    x = T.dmatrix()
    step()
    same((start - w.get_value()) / 1e-6, on_host([x], sg.grad(cost(x), x))(start), rtol=1e-6)
    for _ in range(3):
        step()
    with cudasim.counting() as seen:
        step()
    assert (seen.allocations, seen.uploads, seen.downloads, seen.syncs) == (0, 0, 1, 1)


def test_every_route_to_the_library(cuda, monkeypatch):
    """One matrix or several, tall or wide, and on both sides of the limit of the batched SVD."""
    monkeypatch.setattr(decompositions, "BATCH_MATRICES", 2)
    x = T.dtensor3()
    u, _, vt = linalg.svd(x)
    outputs = [*linalg.eigh(x @ x.mT + T.diag(T.arange(x.shape[1])), "U"), *linalg.svd(x, False)]
    outputs += [linalg.svdvals(x.mT), u @ u.mT, vt @ vt.mT, *linalg.qr(x, "complete"), *linalg.qr(x, "raw")]
    f, reference = sg.function([x], outputs), on_host([x], outputs)
    for shape in (1, 5, 7), (3, 9, 7), (3, 7, 9), (2, 33, 3), (2, 3, 33), (2, 9, 0), (0, 9, 9):
        same(f(rand(*shape)), reference(rand(*shape)), rtol=1e-9)


def test_one_matrix_has_the_signs_of_a_stack(cuda):
    x = rand(6, 6, dtype="float32")
    wanted = on_host([a := T.fmatrix()], [*linalg.eigh(a), *linalg.svd(a)])(x)
    same(run(lambda a: [*nlinalg.eigh(a), *nlinalg.svd(a)], x), wanted, rtol=1e-3)


@pytest.mark.parametrize("build", [linalg.eigvalsh, linalg.svdvals])
def test_a_failure_to_converge_raises_and_passes(build, cuda):
    x = T.dtensor3()
    f = sg.function([x], build(x))
    for stack in rand(1, 7, 7), rand(2, 7, 7):
        cudasim.library().cudasimFailToConverge(1)
        with pytest.raises(LinAlgError, match="matrix 0 of the stack did not converge"):
            f(stack)
        same(f(stack), getattr(np.linalg, build.__name__)(stack))


def test_least_squares(gpu):
    x, y, rcond = T.dmatrix(), T.dmatrix(), T.dscalar()
    f = sg.function([x, y, rcond], nlinalg.lstsq()(x, y, rcond))
    assert "Gpulstsq" in op_names(f)
    tall = rand(7, 4)
    cases = [
        (tall, 2, -1),
        (tall.T, 2, -1),
        (tall[:, [0, 1, 0]], 1, 1e-9),
        (tall, 2, 0.6),
        (tall, 2, 3),
        (0 * tall, 2, -1),
    ]
    cases += [(tall[:4], 2, -1), (tall[:0], 2, -1), (tall[:, :0], 2, -1), (tall, 0, -1)]
    for a, width, cut in cases:
        b = rand(len(a), width, seed=1)
        solution, residuals, rank, values = np.linalg.lstsq(a, b, cut)
        same(f(a, b, cut), [solution, residuals, np.int64(rank), values])
    for bad in np.nan, np.inf:
        with pytest.raises(LinAlgError, match="did not converge"):
            f(np.where(tall > 0.5, bad, tall), tall, -1)


def test_a_least_squares_node_that_no_call_built(gpu):
    x, y = T.fmatrix(), T.fvector()
    f = sg.function([x, y], nlinalg.lstsq().make_node(x, y).outputs[:2])
    assert "Gpulstsq" in op_names(f)
    a, b = rand(7, 4, dtype="float32"), rand(7, dtype="float32", seed=1)
    same(f(a, b), list(np.linalg.lstsq(a, b, -1)[:2]))


def test_the_exponential(gpu):
    dtype = "float64" if gpu.startswith("cuda") else "float32"  # they share the description, which is slow to build
    turn = rand(2, 2) - rand(2, 2).T
    stack = [rand(2, 2) * scale for scale in (0, 1e-20, 0.1, 3, 20)] + [30 * turn]
    stack += [[[1, 1e8], [0, -1]], [[1, 0], [1e8, -1]], [[-1e30, 0], [0, 1]], [[-np.inf, 0], [0, 1]]]
    stack += [[[1, 1e4], [1e-4, -1]], [[-49, 24], [-64, 31]], [[64, 64], [-64, -64]], [[-1e30, 1], [1, -1e30]]]
    stack = np.array(stack, dtype)
    x = T.tensor(dtype, [False] * 3)
    f = sg.function([x], slinalg.expm(x))
    assert "GpuExpm" in op_names(f)
    for got, matrix in zip(f(stack), stack, strict=True):
        with mpmath.workdps(60):
            wanted = np.diag(np.exp(matrix.diagonal().astype("float64"))) if abs(matrix).max() > 1e20 else exact(matrix)
        assert abs(got - wanted).max() <= 2000 * np.finfo(dtype).eps * abs(wanted).max(), matrix
    stack[2, 0, 1] = np.nan
    stack[3, 1, 0] = np.inf
    got = f(stack[:5])
    assert np.isnan(got[2:4]).all() and np.isfinite(got[[0, 1, 4]]).all()
    for shape in (2, 0, 0), (0, 2, 2), (1, 20, 20):
        same(
            f(rand(*shape, dtype=dtype)),
            scipy.linalg.expm(rand(*shape, dtype=dtype)),
            rtol=1e-3 if dtype == "float32" else None,
        )


def exact(matrix):
    return np.array(mpmath.expm(mpmath.matrix(matrix.tolist())).tolist(), "float64")


def test_the_slope_of_the_cofactors_at_singular_matrices(device):
    """Cofactors of three rows are quadratic, so a central difference is exact."""

    def cofactors(a):
        return np.cross(np.roll(a, -1, -2), np.roll(a, -2, -2))

    x = np.array([rand(3, 3), np.diag([2.0, 0, 3]), np.diag([0.0, 0, 3]), np.ones((3, 3)), np.zeros((3, 3))] * 2)
    direction = rand(3, 3, seed=1)
    wanted = (cofactors(x + direction) - cofactors(x - direction)) / 2
    x[5, 0, 0], x[6, 1, 2] = np.nan, np.inf
    wanted[5:7] = np.nan
    same(run(CofactorsSlope(), x, direction), wanted)


def test_ops_that_no_rewrite_has_opened_have_kernels(cuda):
    a, b = T.dtensor3(), T.dmatrix()
    w, v = linalg.eigh(b)
    outputs = [linalg.pinv(a), linalg.pinv(b, 0.5, True), slinalg.eigvalsh(a, b), Resolvent()(a, w, v, b)]
    f = sg.function([a, b], outputs, mode=sg.Mode().excluding("stabilize"))
    assert {"GpuMatrixPinv", "GpuResolvent"} <= set(op_names(f))
    assert len(f.program.segments) == 1
    values = rand(2, 5, 5), rand(5, 5, seed=1) / 2 + np.diag(np.arange(2.0, 7))
    same(f(*values), on_host([a, b], outputs)(*values), rtol=1e-9)
