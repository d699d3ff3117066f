"""Solves, decompositions and functions of matrices."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

import symgraph.tensor as T
from symgraph.ops.linalg.decompose import Resolvent
from symgraph.ops.linalg.solve import CofactorsSlope, cofactors
from symgraph.tensor import nlinalg, slinalg
from tests.contract.row import Row
from tests.helpers import rand

A = rand(4, 4) + 3 * np.eye(4)[[2, 0, 3, 1]]  # it needs pivoting
DOMINANT = rand(4, 4, seed=1) + 3 * np.eye(4)
B, V = rand(4, 3, seed=2), rand(4, seed=3)
TALL, WIDE = rand(5, 3, seed=4), rand(3, 5, seed=5)
SPREAD = rand(4, 4, seed=6) / 2 + np.diag(
    [1.0, 3, 5, 7]
)  # distinct real eigenvalues; each triangle is positive definite
CUT = 1e-12  # the default is so small that rounding decides the rank of a deficient matrix, in NumPy too
NO_MATRIX, NO_COLUMNS, NO_ROWS = np.zeros((0, 0)), np.zeros((4, 0)), np.zeros((0, 3))

# What LAPACK does with NaN and infinity depends on the order of its work.
row = partial(Row, special_values=False)


def substitution(lower, trans):
    op = slinalg.Solve("lower_triangular" if lower else "upper_triangular", trans=trans)
    reference = partial(scipy.linalg.solve_triangular, lower=lower, trans=int(trans))
    return row(
        f"{op.A_structure}{'-trans' * trans}",
        lambda a, b, v: [op(a, b), op(a, v)],
        lambda a, b, v: [reference(a, b), reference(a, v)],
        [DOMINANT, B, V],
        empty=[NO_MATRIX, NO_ROWS, V[:0]],
    )


def like_numpy(name, inputs, function=None, **keywords):
    label = "-".join([name, "x".join(map(str, inputs[0].shape)), *map(str, keywords.values())])
    build = partial(function or getattr(nlinalg, name), **keywords)
    # Rounding alone settles the vectors of a matrix of rank 1. test_decompositions.py checks what is determined.
    is_determined = name not in ("svd", "qr") or keywords.get("mode") == "r" or keywords.get("compute_uv") is False
    return row(label, build, partial(getattr(np.linalg, name), **keywords), inputs, repeated_rows=is_determined)


def signed_by_first_row(name, x, **keywords):
    """The vectors of one matrix have NumPy's signs only on the host, where test_decompositions.py checks those."""

    def results(module, sign, x):
        parts = list(getattr(module, name)(x, **keywords))
        if name == "eigh":
            return [parts[0], parts[1] * sign(parts[1][0])]
        signs = sign(parts[0][0])
        return [parts[0] * signs, parts[1], parts[2] * signs[:, None]]

    signed = like_numpy(name, [x], **keywords)
    return replace(signed, build=partial(results, nlinalg, T.sgn), reference=partial(results, np.linalg, np.sign))


def norms(x, orders):
    return row(
        f"norm-{x.ndim}-{orders[0]}",
        lambda x: [nlinalg.norm(x, order) for order in orders],
        lambda x: [np.linalg.norm(x, order) for order in orders],
        [x],
    )


def null_projector(q):
    """The later columns of a full Q or U are not unique, but the space that they span is."""
    return q[:, 3:] @ q[:, 3:].T


def least_squares(x, y):
    solution, residuals, rank, values = np.linalg.lstsq(x, y)
    return [solution, residuals, np.int64(rank), values]


def cofactors_slope(a, direction):
    inverse = np.linalg.inv(a)
    return np.linalg.det(a) * (np.trace(inverse @ direction) * inverse - inverse @ direction @ inverse).T


def resolvent(a, g):
    shifted = [value * np.eye(len(a)) - (a + a.T) for value in np.linalg.eigvalsh(a + a.T)]
    return np.reshape([np.linalg.pinv(x, 1e-9) @ column for x, column in zip(shifted, g.T, strict=True)], g.shape).T


SOLVES = [
    row("solve", slinalg.solve, np.linalg.solve, [A, B], empty=[A, NO_COLUMNS]),
    row("solve-vector", slinalg.solve, np.linalg.solve, [A, V], empty=[NO_MATRIX, V[:0]]),
    row("solve-trans", slinalg.Solve(trans=True), lambda a, b: np.linalg.solve(a.T, b), [A, B[:, :1]]),
    row("solve-float32", slinalg.solve, np.linalg.solve, [A.astype("float32"), B.astype("float32")]),
    row("solve-1x1", slinalg.solve, np.linalg.solve, [A[:1, :1], B[:1]]),
    row("solve-integers", slinalg.solve, np.linalg.solve, [np.array([[0, 2], [3, 1]]), np.array([1, 5])]),
    row(
        "solve_symmetric",
        lambda a, b, v: [slinalg.solve_symmetric(a + a.T, v), slinalg.solve_symmetric(b + b.T, v)],
        lambda a, b, v: [np.linalg.solve(a + a.T, v), np.linalg.solve(b + b.T, v)],
        [SPREAD, A, V],
    ),
    *(substitution(lower, trans) for lower in (True, False) for trans in (False, True)),
    row("cholesky", slinalg.cholesky, np.linalg.cholesky, [SPREAD], empty=[NO_MATRIX]),
    row("cholesky-upper", slinalg.Cholesky(False, "nan"), scipy.linalg.cholesky, [SPREAD], empty=[NO_MATRIX]),
    row("matrix_inverse", nlinalg.matrix_inverse, np.linalg.inv, [A], empty=[NO_MATRIX]),
    row("det", nlinalg.det, np.linalg.det, [A], empty=[NO_MATRIX]),
    row("cofactors", cofactors, lambda a: np.linalg.det(a) * np.linalg.inv(a).T, [A], empty=[NO_MATRIX]),
    row("slogdet", nlinalg.slogdet, np.linalg.slogdet, [A[::-1]], empty=[NO_MATRIX]),
    row(
        "matrix_power",
        lambda a: [nlinalg.matrix_power(a, n) for n in (0, 1, 5, -2)],
        lambda a: [np.linalg.matrix_power(a, n) for n in (0, 1, 5, -2)],
        [A / 3],
    ),
    like_numpy("tensorinv", [A.reshape(4, 2, 2)], nlinalg.tensorinv, ind=1),
    row("tensorsolve", nlinalg.TensorSolve([0]), partial(np.linalg.tensorsolve, axes=[0]), [A.reshape(2, 4, 2), V]),
    Row("trace", nlinalg.trace, np.trace, [TALL], empty=[NO_ROWS]),
    Row("kron", slinalg.kron, np.kron, [B, rand(2, 1, 2)], empty=[NO_ROWS, rand(2, 1, 2)]),
    row("matrix_dot", nlinalg.matrix_dot, lambda *xs: np.linalg.multi_dot(xs), [A, B, WIDE]),
    norms(V, [None, 0, 1, 3, -0.7, np.inf, -np.inf]),
    norms(B, [None, "fro", 1, -1, np.inf, -np.inf]),
]
# Their kernels are slow to build for a GPU, where tests/gpu/test_spectra.py checks gradients in one function.
DECOMPOSITIONS = [
    row("cofactors' slope", CofactorsSlope(), cofactors_slope, [A, DOMINANT], empty=[NO_MATRIX, NO_MATRIX]),
    row("resolvent", lambda a, g: Resolvent()(a + a.T, *nlinalg.eigh(a + a.T), g), resolvent, [SPREAD, A]),
    norms(B, ["nuc", 2, -2]),
    row("eig", nlinalg.eig, lambda x: [np.real_if_close(part) for part in np.linalg.eig(x)], [SPREAD]),
    signed_by_first_row("eigh", SPREAD, UPLO="L"),
    signed_by_first_row("eigh", SPREAD, UPLO="U"),
    row("eigvalsh", slinalg.eigvalsh, np.linalg.eigvalsh, [SPREAD]),
    row("eigvalsh-pair", slinalg.Eigvalsh(False), partial(scipy.linalg.eigvalsh, lower=False), [A, SPREAD]),
    *(signed_by_first_row("svd", x, full_matrices=False) for x in (TALL, WIDE)),
    signed_by_first_row("svd", A),
    like_numpy("svd", [TALL], full_matrices=True, compute_uv=False),
    *(like_numpy("qr", [x], mode=mode) for x in (TALL, WIDE) for mode in ("reduced", "r")),
    row(
        "qr-raw",
        partial(nlinalg.qr, mode="raw"),
        partial(np.linalg.qr, mode="raw"),
        [TALL],
        gradients=0,
        repeated_rows=False,
    ),
    row(
        "null-spaces",
        lambda x: [null_projector(q) for q in (nlinalg.svd(x)[0], nlinalg.svd(x.T)[2].T, nlinalg.qr(x, "complete")[0])],
        lambda x: [np.eye(5) - x @ np.linalg.pinv(x)] * 3,
        [TALL],
    ),
    *(like_numpy("pinv", [x]) for x in (TALL, WIDE)),
    row("lstsq", partial(nlinalg.lstsq(), rcond=CUT), least_squares, [TALL, rand(5, 2)], gradients=0),
    row(
        "lstsq-solution",
        lambda x, y, v: [nlinalg.lstsq()(x, y, CUT)[0], nlinalg.lstsq()(x.T, v, CUT)[0]],
        lambda x, y, v: [np.linalg.lstsq(x, y, CUT)[0], np.linalg.lstsq(x.T, v, CUT)[0]],
        [TALL, rand(5, 2), V[:3]],
    ),
    row("expm", slinalg.expm, scipy.linalg.expm, [A / 2], empty=[NO_MATRIX]),
]
ROWS = SOLVES + [replace(entry, quick_gradients=0) for entry in DECOMPOSITIONS]
