"""Eigenvalues, singular values and QR, for one matrix or a stack.

`Eig`, and every op on complex matrices, runs on the host through NumPy. The rest have kernels.

Each gradient is built from ops that have gradients, so they go to any order. Those of eigenvectors and singular
vectors need the values of the vectors that are used to be distinct from all others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.graph.basic import Constant
from symgraph.kernel.algorithms import spectra
from symgraph.kernel.algorithms.small_spectra import NEARLY
from symgraph.kernel.algorithms.stacks import failure, flat, require_each, turned
from symgraph.kernel.decompositions import DECOMPOSITIONS
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, grad_not_implemented, is_disconnected
from symgraph.ops.dot import matmul
from symgraph.ops.elemwise import unbroadcast_gradient
from symgraph.ops.host import HostOp
from symgraph.ops.join import concatenate
from symgraph.ops.linalg.composed import Composed, composition_lowers, lower_composition
from symgraph.ops.linalg.solve import (
    Solve,
    TriangleFlag,
    cholesky,
    depth,
    folded,
    for_real_matrices,
    mirrored,
    one_of,
    operands,
    real_dtype,
    solve_lower_triangular,
    solve_upper_triangular,
)
from symgraph.ops.linalg.stacks import Signature, StackOp, each_matrix, parse, transposed
from symgraph.ops.math import eq, isinf, isnan, minimum, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.rows import divided
from symgraph.ops.shape import Shape_i, shape_padaxis, shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node
from symgraph.ops.type import as_tensor_variable, upcast


class MatrixFunction(HostOp[Tensor], StackOp):
    """A function of each matrix of a stack, which NumPy or SciPy can compute."""

    def _node(self, inputs: Tensors, *dtypes: str) -> Node:
        """A node in whose outputs only batch axes may be broadcastable."""
        cores = self.cores([x.ndim for x in inputs]).inputs
        batch_rank = max(x.ndim - len(core) for x, core in zip(inputs, cores, strict=True))
        return self.apply_to(inputs, *dtypes, broadcastable={batch_rank: False, batch_rank + 1: False})

    def derived_sizes(self, sizes: dict[str, Dim]) -> dict[str, Dim]:
        return {"k": dim.minimum(sizes["m"], sizes["n"])} if "m" in sizes else {}


class Decomposing(MatrixFunction):
    """One that kernels and LAPACK share, if it has one real matrix.

    `fixed_signs` makes the first of the largest elements of each vector positive, on every device. Otherwise vectors
    have the signs that NumPy gives them, which only the host's LAPACK can do. A GPU that has a library of its own fixes
    the signs all the same, so that they do not depend on that library's version.
    """

    fixed_signs = False

    def __str__(self) -> str:
        return super().__str__().replace(", fixed_signs=False", "")

    def _wants_lapack_signs(self) -> bool:
        return False

    def _has_lapack_signs(self, device: Target) -> bool:
        return self._wants_lapack_signs() and device.shares_host_memory

    def lowers(self, node: Node, device: Target) -> bool:
        dtype = node.inputs[0].type.element
        if not all(device.supports(routine, dtype) for routine in DECOMPOSITIONS):
            return False
        if self._wants_lapack_signs() and any(device.borrows(routine, dtype) for routine in DECOMPOSITIONS):
            return False
        return super().lowers(node, device)


# Parts of gradients


def as_row(values: Tensor) -> Tensor:
    """What scales the columns of each matrix by its vector of `values`."""
    return shape_padaxis(values, values.ndim - 1)


def _down(x: Tensor) -> Tensor:
    """The sums down the columns, as a row."""
    return x.sum(-2, keepdims=True)


def _or_zeros(gradient: Tensor, variable: Tensor) -> Tensor:
    return zeros_like(variable) if is_disconnected(gradient) else gradient


def over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal and where x is, as for a vector that is not used."""
    on_diagonal = eq(depth(x), 0)
    return switch(on_diagonal, 0, divided(x, switch(on_diagonal, 1, as_row(values) - shape_padright(values))))


def _leading_columns(q: Tensor, gradient: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The first columns of the orthogonal `q` and their gradient. The others turn only to stay orthogonal to them."""
    first = q[..., :count]
    others = q[..., count:]
    if is_disconnected(gradient):
        return first, gradient
    return first, gradient[..., :count] - matmul(others, matmul(transposed(gradient[..., count:]), first))


def _shorter_side(x: Tensor) -> Tensor:
    return minimum(Shape_i(x.ndim - 2)(x), Shape_i(x.ndim - 1)(x))


# Parts of `compute` and `lower_to`


def iterated(function: Callable[[np.ndarray], Sequence[np.ndarray]], x: np.ndarray) -> list[np.ndarray]:
    """`function(x)`, which fails for a matrix with a NaN, and gives only NaN for one with an infinity."""
    has_nan = np.isnan(x).any((-2, -1))
    if has_nan.any():
        raise failure(has_nan.shape, int(has_nan.argmax()), spectra.NOT_CONVERGED)
    is_infinite = np.isinf(x).any((-2, -1))
    results = list(each_matrix(function, np.where(is_infinite[..., None, None], 0, x), spectra.NOT_CONVERGED))
    for result in results:
        result[is_infinite] = np.nan
    return results


def _triangle(x: np.ndarray, lower: bool) -> np.ndarray:
    return np.tril(x) if lower else np.triu(x)


def _signs(vectors: np.ndarray) -> np.ndarray:
    """A row of what makes the first of the largest elements of each column positive."""
    if not vectors.size:
        return np.ones((*vectors.shape[:-2], 1, vectors.shape[-1]), vectors.dtype)
    sizes = abs(vectors)
    first = (sizes >= NEARLY * sizes.max(-2, keepdims=True)).argmax(-2, keepdims=True)
    return np.asarray(np.sign(np.take_along_axis(vectors, first, -2)).conj())


def _new_outputs(ctx: Lowering, x: View) -> tuple[list[View], list[View]]:
    """Room for the results, and the same with one batch axis."""
    outputs = [ctx.empty(shape, x.dtype) for shape in ctx.shapes]
    return outputs, [flat(ctx, out, out.ndim - x.ndim + 2) for out in outputs]


def _require_converged(ctx: Lowering, x: View, failed: View) -> None:
    require_each(ctx, x.shape[:-2], lambda item: failed[item].eq(0), spectra.NOT_CONVERGED)


# The ops


class Eig(MatrixFunction):
    """The eigenvalues and right eigenvectors of a square matrix. Those of a real one are real, unless `as_complex`."""

    __props__: tuple[str, ...] = ("as_complex",)
    signature = "(n,n)->(n),(n,n)"
    as_complex = False

    def __init__(self, as_complex: bool = False) -> None:
        self.as_complex = bool(as_complex)

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        dtype = upcast(x.dtype, "complex64") if self.as_complex else x.dtype
        return self._node([x], dtype, dtype)

    def compute(self, x: np.ndarray) -> Arrays:
        values, vectors = each_matrix(np.linalg.eig, x, "did not converge, or holds infs or NaNs.")
        if np.iscomplexobj(x) or self.as_complex:
            return values, vectors
        is_complex = np.asarray(values.imag.any(-1))  # the dtype says nothing: from NumPy 2.5 it is always complex
        if is_complex.any():
            fault = "has complex eigenvalues: cast it to a complex dtype first."
            raise failure(is_complex.shape, int(is_complex.argmax()), fault)
        return values.real, vectors.real

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        w, v = outputs
        w_grad, v_grad = output_grads
        if self.as_complex and not is_disconnected(v_grad):
            return [grad_not_implemented(self, 0, inputs[0], "The eigenvectors are complex.")]
        inner = switch(eq(depth(v), 0), as_row(_or_zeros(w_grad, w)), 0)
        if not is_disconnected(v_grad):  # the vectors keep their length
            inner += over_gaps(matmul(transposed(v), v_grad - v * _down(v * v_grad)), w)
        return [Solve(trans=True)(v, matmul(inner, transposed(v)))]


class Eigh(Decomposing, Eig):
    """The rising eigenvalues and the eigenvectors of a symmetric matrix, from its triangle `UPLO`: "L" or "U"."""

    __props__ = ("UPLO", "fixed_signs")

    def __init__(self, UPLO: str = "L", fixed_signs: bool = False) -> None:
        self.UPLO = one_of(self, "UPLO", UPLO, ("L", "U"))
        self.fixed_signs = bool(fixed_signs)

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], real_dtype(x), x.dtype)

    def compute(self, x: np.ndarray) -> Arrays:
        lower = self.UPLO == "L"
        values, vectors = iterated(lambda a: np.linalg.eigh(a, "L" if lower else "U"), _triangle(x, lower))
        return values, vectors * _signs(vectors) if self.fixed_signs else vectors

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        w, v = outputs
        w_grad, v_grad = output_grads
        left = v * as_row(_or_zeros(w_grad, w))
        if not is_disconnected(v_grad):
            left += Resolvent()(mirrored(inputs[0], self.UPLO == "L"), w, v, v_grad)
        return [folded(matmul(left, transposed(v)), self.UPLO == "L")]

    def _wants_lapack_signs(self) -> bool:
        return not self.fixed_signs

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        outputs, (values, vectors) = _new_outputs(ctx, x)
        lapack_signs = self._has_lapack_signs(ctx.target)
        failed = spectra.eigh(ctx, flat(ctx, x, 2), self.UPLO == "L", values, vectors, lapack_signs)
        _require_converged(ctx, x, failed)
        return outputs


class Resolvent(Composed, MatrixFunction):
    """`op(a, w, v, g)`, for a symmetric `a` and its `eigh`: column j is pinv(w[j] - a) times column j of `g`.

    It is computed from all the eigenvectors, but is a function of `a` and the j-th alone, and its gradient says so.
    That keeps unused vectors, whose values may repeat, out of derivatives of every order.
    """

    signature = "(n,n),(n),(n,n),(n,n)->(n,n)"
    argument_names = ("a", "w", "v", "g")

    def make_node(self, a: Tensor, w: Tensor, v: Tensor, g: Tensor) -> Node:
        inputs = operands(self, a, w, v, g)
        return self._node(inputs, inputs[0].dtype)

    def compute(self, a: np.ndarray, w: np.ndarray, v: np.ndarray, g: np.ndarray) -> np.ndarray:
        parts = np.where(np.eye(w.shape[-1], dtype=bool), 0, v.mT @ g)
        parts = parts / np.where(parts == 0, 1, w[..., None, :] - w[..., None])
        return np.broadcast_arrays(v @ parts, a)[0].copy()

    def composition(self, inputs: Tensors) -> Tensors:
        _, w, v, g = inputs
        return [matmul(v, over_gaps(matmul(transposed(v), g), w))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, w, v, g = inputs
        [y_grad] = output_grads
        y = _finite_where_unused(outputs[0], y_grad)
        back = _finite_where_unused(self(a, w, v, y_grad), g)
        v_grad = -back * _down(v * g) - y * _down(v * y_grad)
        gradients = matmul(back, transposed(y)), -(back * y).sum(-2), v_grad, back
        return list(map(unbroadcast_gradient, gradients, inputs))


def _finite_where_unused(x: Tensor, partner: Tensor) -> Tensor:
    """`x`, with 0 for what is not finite in the columns where `partner` is all zeros."""
    return switch((isnan(x) | isinf(x)) & eq(partner, 0).all(-2, keepdims=True), 0, x)


def as_ordinary(a: Tensor, b: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    """The matrix whose eigenvalues are the w of a v = w b v, and the L of b = L L.T. Its eigenvectors are L.T v."""
    root = cholesky(mirrored(b, lower))
    return solve_lower_triangular(root, transposed(solve_lower_triangular(root, mirrored(a, lower)))), root


class Eigvalsh(TriangleFlag, Decomposing):
    """The rising w of a v = w b v, for a symmetric `a` and a positive definite `b`, which is the identity if None."""

    __props__ = ("is_lower",)
    misfit = "wrong b dimensions: " + StackOp.misfit

    def __init__(self, lower: bool = True) -> None:
        self.is_lower = bool(lower)

    def cores(self, ranks: Sequence[int]) -> Signature:
        return parse("(n,n)->(n)" if len(ranks) == 1 else "(n,n),(n,n)->(n)")

    def make_node(self, a: TensorLike, b: TensorLike | None = None) -> Node:
        if b is None or (isinstance(b, Constant) and b.data is None):
            inputs = operands(self, a)
        else:
            inputs = operands(self, a, b)
        return self._node(inputs, real_dtype(inputs[0]))

    def compute(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        a = _triangle(a, self.is_lower)
        if b is not None:
            root = each_matrix(np.linalg.cholesky, as_hermitian(b, self.is_lower), "is not positive definite.")
            a = np.linalg.solve(root, np.linalg.solve(root, as_hermitian(a, self.is_lower)).mT.conj())
        return iterated(lambda x: [np.linalg.eigvalsh(x, "L" if self.is_lower else "U")], a)[0]

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [g] = output_grads
        if len(inputs) == 1:
            _, v = Eigh("L" if self.is_lower else "U", fixed_signs=True).results(*inputs)
        else:
            ordinary, root = as_ordinary(inputs[0], inputs[1], self.is_lower)
            v = solve_upper_triangular(transposed(root), Eigh(fixed_signs=True).results(ordinary)[1])
        gradients = []
        for x, scale in zip(inputs, (g, -g * outputs[0]), strict=False):
            gradients.append(unbroadcast_gradient(folded(matmul(v * as_row(scale), transposed(v)), self.is_lower), x))
        return gradients

    def composition(self, inputs: Tensors) -> Tensors:
        """The values of a pair are those of one matrix."""
        a, b = inputs
        ordinary, _ = as_ordinary(a, b, self.is_lower)
        return [Eigvalsh()(ordinary)]

    def lowers(self, node: Node, device: Target) -> bool:
        if len(node.inputs) == 2 and not composition_lowers(self.composition, node, device):
            return False
        return super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: Node, x: View, b: View | None = None) -> list[View]:
        if b is not None:
            return lower_composition(self.composition, ctx, node, [x, b])
        outputs, [values] = _new_outputs(ctx, x)
        _require_converged(ctx, x, spectra.eigh(ctx, flat(ctx, x, 2), self.is_lower, values, None, lapack_signs=False))
        return outputs


def as_hermitian(x: np.ndarray, lower: bool) -> np.ndarray:
    """The matrices that one triangle of each stands for."""
    is_read = _triangle(np.ones(x.shape[-2:], bool), lower)
    return np.where(is_read, x, x.mT.conj())


class SVD(Decomposing):
    """The U, s and V.T of x = U diag(s) V.T, or without `compute_uv` only s."""

    __props__ = ("full_matrices", "compute_uv", "fixed_signs")

    def __init__(self, full_matrices: bool = True, compute_uv: bool = True, fixed_signs: bool = False) -> None:
        self.full_matrices = bool(full_matrices)
        self.compute_uv = bool(compute_uv)
        self.fixed_signs = bool(fixed_signs)

    def cores(self, ranks: Sequence[int]) -> Signature:
        if not self.compute_uv:
            return parse("(m,n)->(k)")
        return parse("(m,n)->(m,m),(k),(n,n)" if self.full_matrices else "(m,n)->(m,k),(k),(k,n)")

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        if not self.compute_uv:
            return self._node([x], real_dtype(x))
        return self._node([x], x.dtype, real_dtype(x), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray | Arrays:
        if not self.compute_uv:
            return iterated(lambda a: [np.linalg.svd(a, compute_uv=False)], x)[0]
        u, s, vt = iterated(lambda a: np.linalg.svd(a, self.full_matrices), x)
        if self.fixed_signs:
            long, short = (vt.mT, u) if x.shape[-2] < x.shape[-1] else (u, vt.mT)
            signs = _signs(long)
            long *= signs
            short *= signs[..., : s.shape[-1]].conj()
        return u, s, vt

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        if not self.compute_uv:
            u, _, vt = SVD(full_matrices=False, fixed_signs=True).results(x)
            return [matmul(u * as_row(output_grads[0]), vt)]
        u, s, vt = outputs
        u_grad, s_grad, vt_grad = output_grads
        v = transposed(vt)
        v_grad = vt_grad if is_disconnected(vt_grad) else transposed(vt_grad)
        if self.full_matrices:
            u, u_grad = _leading_columns(u, u_grad, _shorter_side(x))
            v, v_grad = _leading_columns(v, v_grad, _shorter_side(x))
        left = u * as_row(_or_zeros(s_grad, s))
        if not is_disconnected(u_grad):
            left += self._through_vectors(u, u_grad, s)
        gradient = matmul(left, transposed(v))
        if not is_disconnected(v_grad):
            gradient += matmul(u, transposed(self._through_vectors(v, v_grad, s)))
        return [gradient]

    @staticmethod
    def _through_vectors(u: Tensor, gradient: Tensor, s: Tensor) -> Tensor:
        """What turning one side's vectors adds: within their span, and out of it."""
        within = matmul(transposed(u), gradient)
        turn = over_gaps(within, s)
        share = divided(as_row(s), as_row(s) + shape_padright(s))  # gaps between squares could overflow
        return matmul(u, (turn + transposed(turn)) * share) + divided(gradient - matmul(u, within), as_row(s))

    def _wants_lapack_signs(self) -> bool:
        return self.compute_uv and not self.fixed_signs

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        outputs, stacks = _new_outputs(ctx, x)
        if self.compute_uv:
            u, values, vt = stacks
            failed = spectra.svd(ctx, flat(ctx, x, 2), values, (u, turned(vt)), self._has_lapack_signs(ctx.target))
        else:
            failed = spectra.svd(ctx, flat(ctx, x, 2), stacks[0], None, lapack_signs=False)
        _require_converged(ctx, x, failed)
        return outputs


class QRFull(Decomposing):
    """The Q and R of x = Q R, as `numpy.linalg.qr` gives them in the `mode` "reduced", "complete" or "raw"."""

    __props__ = ("mode",)

    def __init__(self, mode: str = "reduced") -> None:
        if mode == "full":  # an older name
            mode = "reduced"
        self.mode = one_of(self, "mode", mode, ("reduced", "complete", "raw"))

    def cores(self, ranks: Sequence[int]) -> Signature:
        results = {"reduced": "(m,k),(k,n)", "complete": "(m,m),(m,n)", "raw": "(n,m),(k)", "r": "(k,n)"}
        return parse(f"(m,n)->{results[self.mode]}")

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], x.dtype, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray | Arrays:
        if self.mode == "raw":
            return np.linalg.qr(x, "raw")
        return np.linalg.qr(x, "complete" if self.mode == "complete" else "reduced")

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        q, r = outputs
        if self.mode == "raw":
            return [grad_not_implemented(self, 0, x, 'Use the mode "reduced".')]
        k = _shorter_side(x)
        q_grad, r_grad = map(_or_zeros, output_grads, outputs)
        if self.mode == "complete":
            q, q_grad = _leading_columns(q, q_grad, k)
            r = r[..., :k, :]
            r_grad = r_grad[..., :k, :]
        # The first k columns of x decide q. Any others are only multiplied by it.
        q_grad += matmul(x[..., k:], transposed(r_grad[..., k:]))
        inner = matmul(r[..., :k], transposed(r_grad[..., :k])) - matmul(transposed(q_grad), q)
        first = solve_upper_triangular(r[..., :k], transposed(q_grad + matmul(q, mirrored(inner, lower=True))))
        return [concatenate([transposed(first), matmul(q, r_grad[..., k:])], axis=x.ndim - 1)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        outputs, stacks = _new_outputs(ctx, x)
        if self.mode == "raw":
            spectra.qr(ctx, flat(ctx, x, 2), None, turned(stacks[0]), taus=stacks[1])
        else:
            spectra.qr(ctx, flat(ctx, x, 2), None if self.mode == "r" else stacks[0], stacks[-1], taus=None)
        return outputs


class QRIncomplete(QRFull):
    """Only the R of x = Q R."""

    def __init__(self, mode: str = "r") -> None:
        self.mode = one_of(self, "mode", mode, ("r",))

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.qr(x, "r"))

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return QRFull().L_op(inputs, QRFull().results(*inputs), [disconnected(), *output_grads])


eig = Eig()


def _is_stack(a: TensorLike) -> bool:
    return as_tensor_variable(a).ndim > 2


def eigh(a: TensorLike, UPLO: str = "L") -> list[Tensor]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. Only one triangle is read.

    The vectors of one matrix have NumPy's signs. Those of a stack, and all on CUDA, have the signs of `linalg.eigh`.
    """
    return Eigh(UPLO, fixed_signs=_is_stack(a)).results(a)


def eigvalsh(a: TensorLike, b: TensorLike | None = None, lower: bool = True) -> Tensor:
    """The rising eigenvalues of a symmetric matrix, or with a positive definite `b` the w of a v = w b v."""
    return Eigvalsh(lower)(a, b)


def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Tensor | list[Tensor]:
    """`numpy.linalg.svd`: U, s and V.T, or without `compute_uv` only s.

    The vectors of one matrix have NumPy's signs. Those of a stack, and all on CUDA, have the signs of `linalg.svd`.
    """
    return SVD(full_matrices, compute_uv, fixed_signs=compute_uv and _is_stack(a))(a)


def qr(a: TensorLike, mode: str = "reduced") -> Tensor | list[Tensor]:
    """`numpy.linalg.qr`: Q and R, or in the mode "r" only R."""
    op = QRIncomplete(mode) if mode == "r" else QRFull(mode)
    return op(a)
