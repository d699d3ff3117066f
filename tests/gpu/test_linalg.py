"""The library ops. On CUDA they run cuSOLVER and cuBLAS; on OpenCL, our own kernels."""

import pickle

import numpy as np
import pytest
import scipy.linalg

import symgraph as sg
import symgraph.tensor as T
from symgraph import gpu as G
from symgraph.tensor import linalg, nlinalg, slinalg
from tests import cudasim
from tests.helpers import op_names, rand, run, same

A = rand(4, 4) + 3 * np.eye(4)[::-1]
DEFINITE = A @ A.T


@pytest.fixture
def cuda(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("only CUDA has the libraries")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_trans_layout_and_width_leaves_the_inputs_intact(dtype, gpu):
    a, b = (G.GpuArrayType(dtype, (False, False))() for _ in range(2))
    f = sg.function([a, b], [G.GpuCusolverSolve(trans=trans, inplace=True)(a, b) for trans in "NTC"])
    for order, n, m in [("C", 4, 1), ("F", 4, 2), ("C", 3, 11), ("F", 3, 11), ("C", 1, 1), ("C", 0, 2), ("C", 2, 0)]:
        matrix, rhs = (rand(n, n) + 3 * np.eye(n)[::-1]).astype(dtype), rand(n, m, dtype=dtype)
        arrays = [G.gpuarray.array(value, order=order) for value in (matrix, rhs)]
        same(f(*arrays), [np.linalg.solve(x, rhs) for x in (matrix, matrix.T, matrix.T)])
        same(arrays, [matrix, rhs])


@pytest.mark.parametrize("structure", ["general", "lower", "upper"])
def test_gradients_honour_trans(structure, gpu):
    def solve(a, b):
        return sum(G.gpu_solve(a, b, structure, trans).transfer("cpu") ** 2 for trans in "NT")

    sg.gradient.verify_grad(solve, [DEFINITE + rand(4, 4), rand(4, 2)], rng=np.random.RandomState(0))


def test_the_output_takes_the_pattern_of_b(gpu):
    for solve in (G.gpu_solve, G.gpu_solve_lower_triangular):
        assert solve(T.dmatrix(), T.dcol()).type == G.GpuArrayType("float64", (False, True))
        assert solve(T.dcol(), T.dmatrix()).broadcastable == (False, False)
        assert solve(T.fmatrix(), T.fvector()).type == G.GpuArrayType("float32", (False,))


def test_triangular_structures(gpu):
    def build(a, b):
        named = [G.gpu_solve(a, b, name) for name in ("lower", "lower_triangular", "upper", "upper_triangular")]
        return [*named, G.gpu_solve_upper_triangular(a, b, "T"), G.GpuCusolverSolve("lower_triangular")(a, b)]

    lower, upper = np.tril(DEFINITE), np.triu(DEFINITE)
    wanted = [np.linalg.solve(x, A[0]) for x in (lower, lower, upper, upper, upper.T, DEFINITE)]
    same(run(build, DEFINITE, A[0]), wanted)


def test_symmetric_reads_one_triangle_unless_cholesky_fails(cuda):
    a, b = T.dmatrix(), T.dvector()
    f = sg.function([a, b], slinalg.solve_symmetric(a, b))
    indefinite = DEFINITE - np.diag([0, 0, 30, 0])
    for _ in range(2):  # the second round replays graphs
        same(f(np.tril(DEFINITE), A[0]), np.linalg.solve(DEFINITE, A[0]))
        same(f(indefinite, A[0]), np.linalg.solve(indefinite, A[0]))


def test_cholesky_zeroes_the_other_triangle_and_reports_failure(gpu):
    a = T.dmatrix()
    f = pickle.loads(pickle.dumps(sg.function([a], [G.gpu_cholesky(a), G.gpu_cholesky(a, lower=False)])))
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        f(-DEFINITE)
    same(f(DEFINITE), [np.linalg.cholesky(DEFINITE), scipy.linalg.cholesky(DEFINITE)])


def test_the_lu_and_cholesky_family_stays_on_the_device(cuda):
    a, b = T.dmatrix(), T.dvector()
    whitened = slinalg.solve_lower_triangular(slinalg.cholesky(a), b)
    cost = (whitened * slinalg.solve(a, b)).sum() + nlinalg.det(a) + nlinalg.slogdet(a)[1]
    outputs = [cost, *sg.grad(cost, [a, b])]
    f = sg.function([a, b], outputs)
    assert [segment.device.kind for segment in f.program.segments] == ["cuda"]
    wanted = {"GpuCusolverSolve", "GpuCublasTriangularSolve", "GpuCholesky", "GpuMatrixInverse", "GpuDet", "GpuSLogDet"}
    assert wanted <= set(op_names(f))
    assert not issubclass(G.GpuCusolverSolve, slinalg.Solve)
    with sg.change_flags(device="cpu"):
        reference = sg.function([a, b], outputs, mode=sg.Mode("py", None))
    for scale in (1, 2, 3):
        same(f(scale * DEFINITE, A[0]), reference(scale * DEFINITE, A[0]))


def test_inplace_is_stamped_only_on_a_matrix_that_dies(cuda):
    a, b = G.GpuArrayType("float64", (False, False))(), T.dvector()

    def stamps(*outputs, mode=None):
        f = sg.function([a, b], list(outputs), mode=mode, on_unused_input="ignore")
        return [node.op.inplace for node in f.maker.fgraph.toposort() if "inplace" in vars(node.op)]

    made = T.exp(a)
    x = slinalg.solve(made, b)
    assert stamps(x, sg.grad(x.sum(), b)) == [True, True]
    assert stamps(slinalg.cholesky(made)) == [True]
    assert stamps(x, made) == stamps(slinalg.solve(a, b)) == stamps(slinalg.solve(a.T, b)) == [False]
    assert stamps(x, mode=sg.Mode().excluding("inplace")) == [False]


def test_the_other_decompositions_return_device_arrays(gpu):
    def build(a):
        return [G.gpu_matrix_inverse(a), *G.gpu_svd(a), G.gpu_qr(a, False), G.GpuMagmaEigh("U", compute_v=False)(a)]

    got = run(build, A)
    assert all(isinstance(x, G.gpuarray.GpuArray) for x in got)
    u, s, vt = np.linalg.svd(A)
    signs = np.sign(np.asarray(got[1])[0] * u[0])
    same(got, [np.linalg.inv(A), u * signs, s, vt * signs[:, None], np.linalg.qr(A, "r"), np.linalg.eigvalsh(A, "U")])


def test_bad_options():
    for build in (G.GpuCusolverSolve, G.GpuCublasTriangularSolve):
        with pytest.raises(ValueError, match="trans"):
            build(trans="X")
    with pytest.raises(ValueError, match="A_structure"):
        G.GpuCusolverSolve("sparse")


def test_a_warm_solve_and_gradient_factor_once_wait_once_and_allocate_nothing(cuda):
    a, b = T.dmatrix(), T.dvector()
    cost = slinalg.solve(a, b).sum()
    f = sg.function([a, b], [cost, sg.grad(cost, a)])
    for _ in range(3):
        f(A, A[0])
    with cudasim.counting() as seen:
        f(A, A[0])
    assert (seen.factorizations, seen.syncs, seen.allocations, seen.launches) == (1, 1, 0, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stack_is_one_call_of_each_batched_function(dtype, cuda):
    a, b = T.tensor(dtype, [False] * 3), T.tensor(dtype, [False] * 3)
    options = {"on_error": "nan"}
    outputs = [linalg.solve(a, b, **options), linalg.solve(a.mT, b, **options), linalg.cholesky(a, **options)]
    outputs += [linalg.solve_triangular(x, b, lower=True, **options) for x in (a, a.mT[::-1], a[:, ::-1, ::-1])]
    f = sg.function([a, b], outputs)
    x, y = (rand(3, 30, 30) / 30 + np.eye(30)).astype(dtype), rand(3, 30, 2, dtype=dtype)
    wanted = [np.linalg.solve(x, y), np.linalg.solve(x.mT, y), np.linalg.cholesky(x)]
    wanted += [np.linalg.solve(np.tril(m), y) for m in (x, x.mT[::-1], x[:, ::-1, ::-1])]
    for _ in range(3):
        same(f(x, y), wanted)
    x[1] = 0
    with cudasim.counting() as seen:
        got = f(x, y)
    for value in wanted:
        value[1] = np.nan
    same(got, wanted)
    assert (seen.library_calls, seen.allocations, seen.syncs) == (1, 0, 1)  # cuBLAS's are in the graphs


def test_a_stack_of_large_matrices_goes_one_by_one(cuda):
    x, y = rand(2, 257, 257) / 257 + np.eye(257), rand(257)
    x[1] = x[1, ::-1]

    def build(a, b):
        return [linalg.solve(a, b), linalg.cholesky(a, on_error="nan")[:, -1, -1]]

    same(run(build, x, y), [np.linalg.solve(x, y), np.array([np.linalg.cholesky(x[0])[-1, -1], np.nan])])
