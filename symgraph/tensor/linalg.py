"""`numpy.linalg` with gradients, and the triangular solves of `scipy.linalg`. Leading axes are batch axes."""

from numpy.linalg import LinAlgError as LinAlgError

from symgraph.ops.linalg.matrix import tensorinv, tensorsolve
from symgraph.ops.linalg.norms import cond, lstsq, matrix_norm, matrix_rank, norm, vector_norm
from symgraph.ops.linalg.spectral import eigh, eigvalsh, pinv, qr, svd, svdvals
from symgraph.ops.linalg.standard import (
    cho_solve,
    cholesky,
    cross,
    det,
    diagonal,
    eig,
    eigvals,
    inv,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    slogdet,
    solve,
    solve_triangular,
    tensordot,
    trace,
    vecdot,
)

__all__ = [
    "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq",
    "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv",
    "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip
