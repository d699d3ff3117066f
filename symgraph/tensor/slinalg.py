"""Solves, the Cholesky factorisation, and the rest of what SciPy's `linalg` adds to NumPy's."""

from symgraph.ops.linalg.decompose import Eigvalsh, eigvalsh
from symgraph.ops.linalg.exponential import Expm, expm
from symgraph.ops.linalg.matrix import kron
from symgraph.ops.linalg.solve import (
    MATRIX_STRUCTURES,
    Cholesky,
    Solve,
    cholesky,
    solve,
    solve_lower_triangular,
    solve_symmetric,
    solve_upper_triangular,
)

__all__ = [
    "Cholesky", "Eigvalsh", "Expm", "MATRIX_STRUCTURES", "Solve", "cholesky", "eigvalsh", "expm", "kron", "solve",
    "solve_lower_triangular", "solve_symmetric", "solve_upper_triangular",
]  # fmt: skip
