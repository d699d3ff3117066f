"""Inverses, determinants, decompositions and norms, as in NumPy's `linalg`."""

from symgraph.ops.diagonal import AllocDiag, ExtractDiag, alloc_diag, diag, trace
from symgraph.ops.linalg.decompose import SVD, Eig, Eigh, QRFull, QRIncomplete, eig, eigh, qr, svd
from symgraph.ops.linalg.least_squares import MatrixPinv, lstsq, pinv
from symgraph.ops.linalg.matrix import (
    TensorInv,
    TensorSolve,
    extract_diag,
    matrix_dot,
    matrix_power,
    norm,
    tensorinv,
    tensorsolve,
)
from symgraph.ops.linalg.solve import Det, MatrixInverse, SLogDet, det, matrix_inverse, slogdet

__all__ = [
    "AllocDiag", "Det", "Eig", "Eigh", "ExtractDiag", "MatrixInverse", "MatrixPinv", "QRFull", "QRIncomplete",
    "SLogDet", "SVD", "TensorInv", "TensorSolve", "alloc_diag", "det", "diag", "eig", "eigh", "extract_diag", "lstsq",
    "matrix_dot", "matrix_inverse", "matrix_power", "norm", "pinv", "qr", "slogdet", "svd", "tensorinv", "tensorsolve",
    "trace",
]  # fmt: skip
