"""`eigh`, `svd`, `qr` and `pinv` of stacks, by our own kernels and by LAPACK."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.linalg import decompose
from symgraph.ops.linalg.stacks import transposed
from symgraph.tensor import linalg, nlinalg, slinalg
from tests.helpers import op_names, rand, run, same, variables

REFERENCE = sg.Mode("py", None)
DTYPES = ["float32", "float64"]
LARGE = 66  # rows, which no kernel takes


def compiled(build, dtype="float64", rank=3, mode=None):
    x = T.tensor(dtype, [False] * rank)
    results = build(x)
    return sg.function([x], list(results) if isinstance(results, tuple) else results, mode=mode)


def hard_matrices(m, n, dtype, each=2, seed=0):
    """A stack of those that iterations get wrong. The lower triangle of each is hard too."""
    rng = np.random.default_rng(seed)
    info = np.finfo(dtype)
    k = min(m, n)
    side = max(m, n)

    def turned(values):
        q = np.linalg.qr(rng.normal(size=(side, k))).Q
        return ((q * values) @ q.T)[:m, :n]

    def banded(diagonal, links):
        return (np.diag(diagonal) + np.diag(links, 1) + np.diag(links, -1))[:m, :n]

    found = [np.zeros((m, n)), np.eye(m, n), np.ones((m, n)), np.eye(m, n)[::-1], np.eye(m, n, 1), np.eye(m, n, -1)]
    found += [banded(abs(np.arange(side) - side // 2), np.ones(side - 1))]  # Wilkinson's, whose values pair up
    for _ in range(each):
        normal = rng.normal(size=(m, n))
        grades = info.eps ** rng.uniform(0, 2, side)
        sparse = rng.integers(-1, 2, (2, side))
        found += [normal, normal * (info.max / 8 / side), normal * info.tiny, normal * (rng.random((m, n)) < 0.2)]
        found += [np.outer(rng.integers(-3, 4, m), rng.integers(-3, 4, n)), turned(rng.integers(-1, 3, k))]
        found += [turned(1 + info.eps * rng.integers(0, 9, k)), turned(grades[:k]), banded(sparse[0], sparse[1, 1:])]
        found += [banded(np.ones(side), info.eps * rng.uniform(0, 4, side - 1))]
        found += [np.triu(banded(grades, rng.permutation(grades)[1:])), np.triu(banded(sparse[0], sparse[1, 1:]))]
        for scales in grades, np.sort(grades), np.sort(grades)[::-1]:
            found += [normal * scales[:m, None] * scales[:n]]
    return np.array(found, dtype)


def symmetric(x):
    return np.tril(x) + np.tril(x, -1).mT


def assert_near(got, want, x):
    """Within a few roundings for each row of `x`, beside its norm."""
    info = np.finfo(x.dtype)
    size = np.linalg.svd(x.astype("float64"), compute_uv=False)[:, 0]
    error = abs(got - want).reshape(len(x), -1).max(1)
    assert (error <= 4 * (2 + max(x.shape[1:])) * (info.eps * size + info.smallest_subnormal)).all()


def assert_orthonormal(q):
    wide = q.astype("float64")
    assert abs(wide.mT @ wide - np.eye(q.shape[2])).max() <= 4 * (2 + q.shape[1]) * np.finfo(q.dtype).eps


def assert_first_of_largest_is_positive(vectors):
    first = (abs(vectors) >= 0.99 * abs(vectors).max(1, keepdims=True)).argmax(1, keepdims=True)
    assert (np.take_along_axis(vectors, first, 1) > 0).all()


def check_eigh(f, x):
    w, v, alone = f(x)
    a = symmetric(x)
    assert w.dtype == v.dtype == x.dtype and (w[:, 1:] >= w[:, :-1]).all()
    for values in w, alone:
        assert_near(values, np.linalg.eigvalsh(a.astype("float64")), a)
    assert_near((v.astype("float64") * w[:, None]) @ v.mT, a, a)
    assert_orthonormal(v)
    assert_first_of_largest_is_positive(v)


def check_svd(f, x):
    u, s, vt, alone = f(x)
    k = s.shape[1]
    assert (s >= 0).all() and (s[:, 1:] <= s[:, :-1]).all()
    for values in s, alone:
        assert_near(values, np.linalg.svd(x.astype("float64"), compute_uv=False), x)
    assert_near((u[..., :k].astype("float64") * s[:, None]) @ vt[:, :k], x, x)
    assert_orthonormal(u)
    assert_orthonormal(vt.mT)
    assert_first_of_largest_is_positive(vt.mT if x.shape[1] < x.shape[2] else u)


def check_qr(f, x):
    q, r = f(x)
    assert (np.tril(r, -1) == 0).all()
    assert_near(q.astype("float64") @ r, x, x)
    assert_orthonormal(q)


def eigh_both_ways(x):
    return [*linalg.eigh(x), linalg.eigvalsh(transposed(x), "U")]


def svd_both_ways(x, full=True):
    return [*linalg.svd(x, full), linalg.svdvals(transposed(x))]


def test_hard_symmetric_matrices(device, dtype="float32"):
    f = compiled(eigh_both_ways, dtype)
    for n in 2, 3, 7, 16, LARGE:
        check_eigh(f, hard_matrices(n, n, dtype, each=1 if n == LARGE else 2))


def test_hard_singular_values(device, dtype="float32", full=True):
    f = compiled(partial(svd_both_ways, full=full), dtype)
    for shape in (2, 2), (7, 7), (16, 16), (9, 4), (3, 8), (LARGE + 2, LARGE), (LARGE, LARGE + 2):
        check_svd(f, hard_matrices(*shape, dtype, each=1 if LARGE in shape else 2))


def test_hard_qr(device, dtype="float32", mode="reduced"):
    f = compiled(partial(linalg.qr, mode=mode), dtype)
    for shape in (2, 2), (16, 16), (9, 4), (3, 8), (LARGE + 2, LARGE), (LARGE, LARGE + 2):
        check_qr(f, hard_matrices(*shape, dtype, each=1))
        x = rand(20, *shape, dtype=dtype)
        same(f(x), np.linalg.qr(x, mode), rtol=1e-3 if dtype == "float32" else None)


def test_hard_matrices_of_doubles():
    test_hard_symmetric_matrices("cpu", "float64")
    test_hard_singular_values("cpu", "float64", full=False)
    test_hard_qr("cpu", "float64", "complete")


def test_small_values_keep_their_digits():
    block = np.array([[2.0, 1], [1, 2]])
    x = np.tile(scipy.linalg.block_diag(1e-100 * block, 1e100 * block), (16, 1, 1))
    w, _, alone = compiled(eigh_both_ways)(x)
    for values in w, alone, compiled(partial(svd_both_ways, full=False))(x)[1][:, ::-1]:
        same(values / [1e-100, 3e-100, 1e100, 3e100], np.ones((16, 4)))


def test_a_matrix_does_not_depend_on_its_neighbours():
    x = hard_matrices(7, 7, "float64")
    order = np.random.default_rng(0).permutation(len(x))
    for f in compiled(eigh_both_ways), compiled(partial(svd_both_ways, full=False)):
        for straight, shuffled in zip(f(x), f(x[order]), strict=True):
            assert (straight[order] == shuffled).all()


@pytest.mark.parametrize("build", [eigh_both_ways, partial(svd_both_ways, full=False)])
def test_signs_are_the_same_by_every_route(build):
    native = compiled(build)
    for x in rand(16, 14, 14), rand(2, 14, 14), np.tile([[2.0, 1], [1, 2]], (16, 1, 1)):
        same(native(x), compiled(build, mode=REFERENCE)(x), rtol=1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nlinalg_gives_one_matrix_numpys_signs(dtype):
    f = compiled(lambda x: [*nlinalg.eigh(x), *nlinalg.eigh(x, "U"), *nlinalg.svd(x, False)], dtype, rank=2)
    for n in 5, 101, 256:
        x = rand(n, n, dtype=dtype)
        same(f(x), [*np.linalg.eigh(x), *np.linalg.eigh(x, "U"), *np.linalg.svd(x, False)], rtol=1e-6)


def test_threads_share_a_stack_and_the_vectors_of_one_matrix():
    with sg.change_flags(threads=3):
        f = compiled(eigh_both_ways)
        for x in rand(7, LARGE, LARGE), rand(1, 90, 90), rand(2, 256, 256):
            check_eigh(f, x)
        check_qr(compiled(linalg.qr), rand(2, 260, 256))


def test_sizes_that_change_on_every_call():
    f = compiled(lambda x: [*eigh_both_ways(x), *linalg.qr(x)])
    for step in range(16):
        x = rand(2 + step % 2, 14 + step, 14 + step)
        w, _, _, q, r = f(x)
        same([w, q @ r], [np.linalg.eigvalsh(x), x])


@pytest.mark.parametrize("mode", [None, REFERENCE])
@pytest.mark.parametrize("build", [eigh_both_ways, svd_both_ways])
def test_nan_fails_and_infinity_spreads(device, build, mode):
    f = compiled(build, "float32", mode=mode)
    for n in 7, LARGE:
        x = rand(32, n, n, dtype="float32")
        clean = f(x)
        x[5, 2, 1] = -np.inf
        for got, want in zip(f(x), clean, strict=True):
            want[5] = np.nan
            same(got, want)
        x[[9, 12], 1, 1] = np.nan
        with pytest.raises(LinAlgError, match="matrix 9 of the stack did not converge"):
            f(x)


@pytest.mark.parametrize("mode", [None, REFERENCE])
def test_the_other_triangle_is_not_read(mode):
    for n in 3, LARGE:
        x = rand(16, n, n)
        spoilt = np.where(np.tri(n, dtype=bool), x, np.nan)
        same(compiled(eigh_both_ways, mode=mode)(spoilt)[::2], [np.linalg.eigvalsh(x)] * 2)


def test_errors_name_the_matrix_and_the_sizes():
    x = rand(2, 3, 4, 4)
    x[1, 2, 3, 0] = np.nan
    with pytest.raises(LinAlgError, match=r"matrix \(1, 2\) of the stack"):
        run(linalg.pinv, x)
    with pytest.raises(LinAlgError, match="the matrix did not converge"):
        run(lambda a: nlinalg.eigh(a)[1], x[1, 2])
    with pytest.raises(LinAlgError, match="a has 3 rows and 4 columns"):
        run(linalg.eigvalsh, x[0, :, :3])
    with pytest.raises(TypeError, match="expected a matrix, or a stack"):
        linalg.svd(T.dvector())
    with pytest.raises(ValueError, match="UPLO must be"):
        linalg.eigh(T.dmatrix(), "X")
    with pytest.raises(ValueError, match="give only one"):
        linalg.pinv(T.dmatrix(), 0.1, rtol=0.1)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 0, 3), (2, LARGE, 0), (16, 1, 1), (16, 4, 1)])
def test_matrices_with_no_elements_or_one_column(shape):
    def everything(module, x):
        u, s, vt = module.svd(x)
        return [u @ u.mT, s, vt @ vt.mT, *module.qr(x, "complete"), module.pinv(x)]

    x = rand(*shape)
    same(run(partial(everything, linalg), x), everything(np.linalg, x))


def test_only_what_is_used_is_computed_and_only_once():
    [x] = variables(rand(2, 3, 3))

    def decompositions(*outputs):
        names = op_names(sg.function([x], list(outputs)))
        return [name for name in names if name.startswith(("Eig", "SVD", "QR"))]

    assert decompositions(linalg.eigh(x).eigenvalues) == ["Eigvalsh"]
    assert decompositions(linalg.qr(x).R) == ["QRIncomplete"]
    for values, name in (linalg.eigvalsh(x), "Eigh"), (linalg.svdvals(x), "SVD"):
        assert decompositions(values, sg.grad((values**3).sum(), x)) == [name]


def test_nothing_returns_to_python(monkeypatch):
    x, b = T.dtensor3(), T.dmatrix()
    outputs = [linalg.eigh(x)[1], linalg.svd(x).U, linalg.qr(x).Q, linalg.pinv(x), slinalg.eigvalsh(x, b)]
    f = sg.function([x, b], sg.grad(sum((out**3).sum() for out in outputs), x))
    monkeypatch.setattr(decompose.MatrixFunction, "perform", lambda *_: pytest.fail("it ran in Python"))
    assert len(f.program.segments) == 1
    assert np.isfinite(f(rand(2, 14, 14), np.eye(14))).all()


def test_inside_a_scan(device):
    def build(xs, q):
        return sg.scan(lambda x, q: linalg.eigh(x + q).eigenvectors, xs, q)[0]

    for n in 3, 25:
        xs = rand(4, n, n)
        same(run(build, xs, np.eye(n)), run(build, xs, np.eye(n), mode=REFERENCE), rtol=1e-8)


def test_complex_matrices():
    x = rand(2, 4, 3) + 1j * rand(2, 4, 3, seed=1)
    square = x[:, :3] + x[:, :3].mT.conj()

    def build(x, square):
        return [*linalg.svd(x, False), *linalg.svd(transposed(x), False), *linalg.svd(square, hermitian=True)]

    results = run(build, x, square)
    for k, want in enumerate([x, x.mT, square]):
        u, s, vt = results[3 * k : 3 * k + 3]
        same((u * s[:, None]) @ vt, want)
    got = run(lambda x, square: [linalg.pinv(x), linalg.pinv(square, hermitian=True), linalg.qr(x).R], x, square)
    same(got, [np.linalg.pinv(x), np.linalg.pinv(square), np.linalg.qr(x).R])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_pseudo_inverse_finds_the_rank(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (200, 5, 2)) @ rng.integers(-3, 4, (200, 2, 4))
    same(run(linalg.pinv, x.astype(dtype)), np.linalg.pinv(x, 1e-10), rtol=1e-4)


def test_numpys_other_arguments():
    def everything(module, x):
        u, s, vt = module.svd(x, hermitian=True)
        cut = module.pinv(x, rtol=np.array([0.1, 0.5]))
        return [s, (u * s[:, None]) @ vt, cut, module.pinv(x, 0.3, True), *module.qr(x[..., 1:], "raw")]

    for x in rand(2, 3, 3), rand(2, 14, 14):
        same(run(partial(everything, linalg), x), everything(np.linalg, x))


def test_gradients_of_huge_and_tiny_matrices():
    x = rand(2, 4, 3, dtype="float32")
    f = compiled(lambda a: sg.grad((linalg.svd(a, False).U ** 3).sum(), a), "float32")
    for scale in np.float32([2.0**80, 2.0**-80]):
        same(f(x * scale) * scale, f(x))
