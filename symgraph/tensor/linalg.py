"""`numpy.linalg` with gradients, and the triangular solves of `scipy.linalg`. Leading axes are batch axes."""

from numpy.linalg import LinAlgError as LinAlgError

from symgraph.ops.linalg.matrix import tensorinv, tensorsolve
from symgraph.ops.linalg.norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from symgraph.ops.linalg.standard import (
    cho_solve,
    cholesky,
    cross,
    det,
    diagonal,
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
    "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "inv", "matmul", "matrix_norm", "matrix_power",
    "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "slogdet", "solve", "solve_triangular",
    "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
