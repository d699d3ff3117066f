"""Solves and Cholesky factorisations on a device, under the names of the libraries that do them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from symgraph.gpu.place import REPLACEMENTS
from symgraph.gpu.twins import GpuDot, GpuElemwise, GpuGemm, Twin, twin_node
from symgraph.gpu.type import as_gpuarray_variable, infer_context_name
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.graph.op import Op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Potrf
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.linalg.decompose import eigh, qr, svd
from symgraph.ops.linalg.solve import TRIANGULAR, Cholesky, Solve, matrix_inverse, one_of
from symgraph.opt.match import made_by
from symgraph.opt.registry import rewrite

__all__ = [
    "GpuCholesky", "GpuCublasTriangularSolve", "GpuCusolverSolve", "GpuMagmaEigh", "gpu_cholesky", "gpu_matrix_inverse",
    "gpu_qr", "gpu_solve", "gpu_solve_lower_triangular", "gpu_solve_upper_triangular", "gpu_svd",
]  # fmt: skip

TRANS = ("N", "T", "C")  # arrays on a device are real, so "C" is "T"


class LibraryOp(Op):
    """Means what the op `host` means. On a device that lacks the library, its values visit the host."""

    host: Any
    perform, L_op, do_constant_folding = Twin.perform, Twin.L_op, Twin.do_constant_folding

    def make_node(self, *inputs: Any) -> Apply:
        name, node = infer_context_name(*inputs), self.host.make_node(*inputs)
        return twin_node(node, [as_gpuarray_variable(x, name) for x in node.inputs], name, self)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return self.host.infer_shape(node, shapes)

    def lowers(self, node: Apply, device: Target) -> bool:
        return self.host.lowers(node, device)

    def lower_to(self, ctx: Lowering, node: Apply, *views: View) -> View:
        return self.host._lower(ctx, node, *views)


class GpuCusolverSolve(LibraryOp):
    """`GpuCusolverSolve()(A, b)` is the x of A x = b, or with `trans` "T" or "C" of A.T x = b.

    A "symmetric" `A_structure` tries Cholesky on the lower triangle first. All else is LU, on all of A.
    `inplace` shows that A's memory will hold the factors. The compiler sets it; arguments are never destroyed.
    """

    __props__ = ("A_structure", "trans", "inplace")

    def __init__(self, A_structure: str = "general", trans: str = "N", inplace: bool = False) -> None:
        self.A_structure, self.trans, self.inplace = A_structure, one_of(self, "trans", trans, TRANS), bool(inplace)
        self.host = Solve("general" if A_structure in TRIANGULAR else A_structure, trans=trans != "N")

    def lowers(self, node: Apply, device: Target) -> bool:
        if self.A_structure == "symmetric" and not device.supports(Potrf, node.inputs[0].type.dtype):
            return False
        return super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: Apply, *views: View) -> View:
        return self.host.lower_to(ctx, node, *views, symmetric=self.A_structure == "symmetric")


class GpuCublasTriangularSolve(LibraryOp):
    """The same, by substitution, for the `lower` or upper triangle of A. The other is not read."""

    __props__ = ("is_lower", "trans")

    def __init__(self, lower: bool = True, trans: str = "N") -> None:
        self.is_lower, self.trans = bool(lower), one_of(self, "trans", trans, TRANS)
        self.host = Solve("lower_triangular" if lower else "upper_triangular", trans=trans != "N")


class GpuCholesky(LibraryOp):
    """`slinalg.Cholesky` on a device. `inplace` is as for GpuCusolverSolve."""

    __props__ = ("is_lower", "inplace", "on_error")

    def __init__(self, lower: bool = True, inplace: bool = False, on_error: str = "raise") -> None:
        self.is_lower, self.inplace, self.on_error = bool(lower), bool(inplace), on_error
        self.host = Cholesky(lower, on_error)


def _solver(structure: str, trans: str) -> LibraryOp:
    if structure in ("lower", "upper", *TRIANGULAR):
        return GpuCublasTriangularSolve(structure.startswith("lower"), trans)
    return GpuCusolverSolve(structure, trans)


def _place_solve(node: Apply, operands: Sequence[Any], name: Any) -> Any:
    return twin_node(node, operands, name, _solver(node.op.A_structure, "NT"[node.op.trans])).outputs


def _place_cholesky(node: Apply, operands: Sequence[Any], name: Any) -> Any:
    return twin_node(node, operands, name, GpuCholesky(node.op.is_lower, on_error=node.op.on_error)).outputs


REPLACEMENTS.update({Solve: _place_solve, Cholesky: _place_cholesky})


@rewrite([GpuCusolverSolve, GpuCholesky], "gpu_specialize", tags=["gpuarray", "inplace"])
def local_inplace_gpu_factorisation(fgraph: FunctionGraph, node: Apply) -> Any:
    """Show where the linker factors a matrix in its own memory: it is a temporary, and only its factors are needed."""
    op, a = node.op, node.inputs[0]
    if op.inplace or not (made_by(a, GpuElemwise) or made_by(a, GpuDot) or made_by(a, GpuGemm)):
        return None
    readers = fgraph.clients[a]
    if isinstance(op, GpuCholesky):
        dies = len(readers) == 1 and op.is_lower
    else:  # a symmetric solve keeps the matrix, in case Cholesky fails
        solves = [reader.op for reader, k in readers if reader is not OUTPUT and k == 0]
        dies = sum(isinstance(s, GpuCusolverSolve) and s.A_structure != "symmetric" for s in solves) == len(readers)
    if not dies:
        return None
    stamped = copy.copy(op)
    stamped.inplace = True
    return Apply(stamped, node.inputs, [node.outputs[0].clone()]).outputs


def gpu_solve(A: Any, b: Any, A_structure: str = "general", trans: str = "N") -> Any:
    """The x of A x = b on a device. A triangular `A_structure` may be spelt "lower" or "upper" too."""
    return _solver(A_structure, trans)(A, b)


def gpu_solve_lower_triangular(A: Any, b: Any, trans: str = "N") -> Any:
    """`gpu_solve` for the lower triangle of A."""
    return GpuCublasTriangularSolve(True, trans)(A, b)


def gpu_solve_upper_triangular(A: Any, b: Any, trans: str = "N") -> Any:
    """`gpu_solve` for the upper triangle of A."""
    return GpuCublasTriangularSolve(False, trans)(A, b)


def gpu_cholesky(A: Any, lower: bool = True) -> Any:
    """The Cholesky factor of A, on a device."""
    return GpuCholesky(lower)(A)


def _beside(a: Any, results: Any) -> Any:
    """A variable, or a list of them, on the device of `a`."""
    name = infer_context_name(a)
    if isinstance(results, list):
        return [as_gpuarray_variable(x, name) for x in results]
    return as_gpuarray_variable(results, name)


def gpu_matrix_inverse(a: Any) -> Any:
    """The inverse of `a`, on a device."""
    return _beside(a, matrix_inverse(a))


def gpu_svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """`nlinalg.svd`, computed on the host, with its results on a device."""
    return _beside(a, svd(a, full_matrices, compute_uv))


def gpu_qr(a: Any, complete: bool = True) -> Any:
    """The reduced Q and R, or unless `complete` only R: computed on the host, with the results on a device."""
    return _beside(a, qr(a, "reduced" if complete else "r"))


class GpuMagmaEigh:
    """`nlinalg.eigh`, computed on the host, with its results on a device. Without `compute_v`, only the values."""

    def __init__(self, UPLO: str = "L", compute_v: bool = True) -> None:
        self.UPLO, self.compute_v = one_of(self, "UPLO", UPLO, ("L", "U")), compute_v

    def __call__(self, a: Any) -> Any:
        results = eigh(a, self.UPLO)
        return _beside(a, results if self.compute_v else results[0])
