"""Solves and Cholesky factorisations on a device, under the names of the libraries that do them."""

from __future__ import annotations

from symgraph.dim import Dims, Require, Shapes
from symgraph.gpu.place import LIBRARY_OPS
from symgraph.gpu.twins import StandIn, node_on_device
from symgraph.gpu.type import as_gpuarray_variable, infer_context_name
from symgraph.kernel.algorithms import factor
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Call, Potrf
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.link.in_place import InPlaceOp, WorkingCopy
from symgraph.link.lower import GraphLowering
from symgraph.ops.linalg.decompose import eigh, qr, svd
from symgraph.ops.linalg.solve import TRIANGULAR, Cholesky, Solve, TriangleFlag, matrix_inverse, one_of
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.tensor_op import Node, TensorOp

__all__ = [
    "GpuCholesky", "GpuCublasTriangularSolve", "GpuCusolverSolve", "GpuMagmaEigh", "gpu_cholesky", "gpu_matrix_inverse",
    "gpu_qr", "gpu_solve", "gpu_solve_lower_triangular", "gpu_solve_upper_triangular", "gpu_svd",
]  # fmt: skip

TRANS = ("N", "T", "C")  # arrays on a device are real, so "C" is "T"


class LibraryOp(StandIn, TensorOp):
    """Means what the op `host` means. A device that lacks the library borrows the host's for large matrices."""

    host: Solve | Cholesky
    on_error = "raise"

    def make_node(self, *inputs: TensorLike) -> Node:
        name = infer_context_name(*inputs)
        node = self.host.make_node(*inputs)
        op = self.labelled(False) if isinstance(self, InPlaceOp) else self  # only the linker can tell
        return node_on_device(op, [as_gpuarray_variable(x, name) for x in node.inputs], node.outputs, name)

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        return self.host.shapes(require, *inputs)

    def lowers(self, node: Node, device: Target) -> bool:
        return self.host.lowers(node, device) and super().lowers(node, device)


def _note(ctx: Lowering, copy: WorkingCopy) -> None:
    assert isinstance(ctx, GraphLowering), "only the linker lowers nodes"
    ctx.working_copies.append(copy)


class GpuCusolverSolve(LibraryOp, InPlaceOp):
    """`GpuCusolverSolve()(A, b)` is the x of A x = b, or with `trans` "T" or "C" of A.T x = b.

    A "symmetric" `A_structure` tries Cholesky on the lower triangle of one A first. All else is LU.
    In a compiled graph, `inplace` shows that A's own memory holds the factors. Arguments are never destroyed.
    """

    __props__ = ("A_structure", "trans", "inplace", "on_error")
    host: Solve

    def __init__(
        self, A_structure: str = "general", trans: str = "N", inplace: bool = False, on_error: str = "raise"
    ) -> None:
        self.on_error = on_error
        self.A_structure = A_structure
        self.trans = one_of(self, "trans", trans, TRANS)
        self.inplace = bool(inplace)
        self.host = Solve(
            "general" if A_structure in TRIANGULAR else A_structure, trans=trans != "N", on_error=on_error
        )

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View) -> View:
        has_potrf = ctx.target.supports(Potrf, a.dtype) and not ctx.target.borrows(Potrf, a.dtype)
        symmetric = self.A_structure == "symmetric" and has_potrf
        x = self.host.lower_to(ctx, node, a, b, symmetric=symmetric)
        factors = factor.lu(ctx, a, symmetric)  # those that the solve has just used
        # A symmetric solve keeps the matrix, in case Cholesky fails.
        _note(ctx, WorkingCopy(node, a.buffer, factors.lu.buffer, keeps_operand=symmetric))
        return x


class GpuCublasTriangularSolve(TriangleFlag, LibraryOp):
    """The same, by substitution, for the `lower` or upper triangle of A. The other is not read."""

    __props__ = ("is_lower", "trans", "on_error")
    host: Solve

    def __init__(self, lower: bool = True, trans: str = "N", on_error: str = "raise") -> None:
        self.on_error = on_error
        self.is_lower = bool(lower)
        self.trans = one_of(self, "trans", trans, TRANS)
        self.host = Solve("lower_triangular" if lower else "upper_triangular", trans=trans != "N", on_error=on_error)

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View) -> View:
        return self.host.lower_to(ctx, node, a, b)


class GpuCholesky(TriangleFlag, LibraryOp, InPlaceOp):
    """`slinalg.Cholesky` on a device. `inplace` is as for GpuCusolverSolve."""

    __props__ = ("is_lower", "inplace", "on_error")
    host: Cholesky

    def __init__(self, lower: bool = True, inplace: bool = False, on_error: str = "raise") -> None:
        self.is_lower = bool(lower)
        self.inplace = bool(inplace)
        self.on_error = on_error
        self.host = Cholesky(lower, on_error)

    def lower_to(self, ctx: Lowering, node: Node, a: View) -> View:
        first = len(ctx.steps)
        root = self.host.lower_to(ctx, node, a)
        for step in ctx.steps[first:]:
            if isinstance(step, Call) and isinstance(step.routine, Potrf):
                _note(ctx, WorkingCopy(node, a.buffer, step.routine.a.buffer))
        return root


def _solver(structure: str, trans: str, on_error: str = "raise") -> LibraryOp:
    if structure in ("lower", "lower_triangular"):
        return GpuCublasTriangularSolve(lower=True, trans=trans, on_error=on_error)
    if structure in ("upper", "upper_triangular"):
        return GpuCublasTriangularSolve(lower=False, trans=trans, on_error=on_error)
    return GpuCusolverSolve(structure, trans, on_error=on_error)


def _for_solve(op: Solve) -> LibraryOp:
    return _solver(op.A_structure, "T" if op.trans else "N", op.on_error)


def _for_cholesky(op: Cholesky) -> LibraryOp:
    return GpuCholesky(op.is_lower, on_error=op.on_error)


LIBRARY_OPS[Solve] = _for_solve
LIBRARY_OPS[Cholesky] = _for_cholesky


def gpu_solve(A: TensorLike, b: TensorLike, A_structure: str = "general", trans: str = "N") -> Tensor:
    """The x of A x = b on a device. A triangular `A_structure` may be spelt "lower" or "upper" too."""
    return _solver(A_structure, trans)(A, b)


def gpu_solve_lower_triangular(A: TensorLike, b: TensorLike, trans: str = "N") -> Tensor:
    """`gpu_solve` for the lower triangle of A."""
    return gpu_solve(A, b, "lower", trans)


def gpu_solve_upper_triangular(A: TensorLike, b: TensorLike, trans: str = "N") -> Tensor:
    """`gpu_solve` for the upper triangle of A."""
    return gpu_solve(A, b, "upper", trans)


def gpu_cholesky(A: TensorLike, lower: bool = True) -> Tensor:
    """The Cholesky factor of A, on a device."""
    return GpuCholesky(lower)(A)


def _beside(a: TensorLike, results: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    """A variable, or a list of them, on the device of `a`."""
    name = infer_context_name(a)
    if isinstance(results, list):
        return [as_gpuarray_variable(x, name) for x in results]
    return as_gpuarray_variable(results, name)


def gpu_matrix_inverse(a: TensorLike) -> Tensor:
    """The inverse of `a`, on a device."""
    return as_gpuarray_variable(matrix_inverse(a), infer_context_name(a))


def gpu_svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Tensor | list[Tensor]:
    """`nlinalg.svd`, with its results on a device."""
    return _beside(a, svd(a, full_matrices, compute_uv))


def gpu_qr(a: TensorLike, complete: bool = True) -> Tensor | list[Tensor]:
    """The reduced Q and R, or unless `complete` only R, on a device."""
    return _beside(a, qr(a, "reduced" if complete else "r"))


class GpuMagmaEigh:
    """`nlinalg.eigh`, with its results on a device. Without `compute_v`, only the values."""

    def __init__(self, UPLO: str = "L", compute_v: bool = True) -> None:
        self.UPLO = one_of(self, "UPLO", UPLO, ("L", "U"))
        self.compute_v = compute_v

    def __call__(self, a: TensorLike) -> Tensor | list[Tensor]:
        results = eigh(a, self.UPLO)
        return _beside(a, results if self.compute_v else results[0])
