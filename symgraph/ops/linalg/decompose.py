"""Eigenvalues, singular values, QR and what rests on them. These run on the host, through NumPy and SciPy.

Each gradient is built from ops that have gradients, so they go to any order. Those of eigenvectors and singular
vectors need the values of the vectors that are used to be distinct from all others.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.basic import Constant
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, grad_not_implemented, is_disconnected
from symgraph.ops.diagonal import diag
from symgraph.ops.dot import dot
from symgraph.ops.host import HostOp
from symgraph.ops.join import concatenate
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
    square,
)
from symgraph.ops.math import abs_, cast, eq, isinf, isnan, minimum, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.rows import divided
from symgraph.ops.shape import shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node, TensorOp
from symgraph.ops.type import as_tensor_variable


class OnHost(HostOp[Tensor], TensorOp):
    """A function of matrices that NumPy or SciPy computes. With `lowers` and `lower_to` it would have kernels too."""

    def _node(self, inputs: Tensors, *dtypes: str) -> Node:
        """A node whose outputs have no broadcastable axes."""
        return self.apply_to(inputs, *dtypes, broadcastable={0: False, 1: False})


def _or_zeros(gradient: Tensor, variable: Tensor) -> Tensor:
    return zeros_like(variable) if is_disconnected(gradient) else gradient


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal and where x is, as for a vector that is not used."""
    on_diagonal = eq(depth(x), 0)
    return switch(on_diagonal, 0, divided(x, switch(on_diagonal, 1, values - shape_padright(values))))


def _leading_columns(q: Tensor, gradient: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The first columns of the orthogonal `q` and their gradient. The others turn only to stay orthogonal to them."""
    first = q[:, :count]
    others = q[:, count:]
    if is_disconnected(gradient):
        return first, gradient
    return first, gradient[:, :count] - dot(others, dot(gradient[:, count:].T, first))


class Eig(OnHost):
    """The eigenvalues and right eigenvectors of a square matrix. For complex ones, give a complex matrix."""

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], x.dtype, x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        x = square(require, x)
        return [x[:1], x]

    def compute(self, x: np.ndarray) -> Arrays:
        values, vectors = np.linalg.eig(x)
        if np.iscomplexobj(x):
            return values, vectors
        if values.imag.any():  # the dtype says nothing: from NumPy 2.5 it is always complex
            raise np.linalg.LinAlgError("the matrix has complex eigenvalues: cast it to a complex dtype first.")
        return values.real, vectors.real

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        w, v = outputs
        w_grad, v_grad = output_grads
        inner = diag(_or_zeros(w_grad, w))
        if not is_disconnected(v_grad):  # the vectors keep their length
            inner += _over_gaps(dot(v.T, v_grad - v * (v * v_grad).sum(0)), w)
        return [Solve(trans=True)(v, dot(inner, v.T))]


class Eigh(Eig):
    """The rising eigenvalues and the eigenvectors of a symmetric matrix, from its triangle `UPLO`: "L" or "U"."""

    __props__ = ("UPLO",)

    def __init__(self, UPLO: str = "L") -> None:
        self.UPLO = one_of(self, "UPLO", UPLO, ("L", "U"))

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], real_dtype(x), x.dtype)

    def compute(self, x: np.ndarray) -> Arrays:
        return np.linalg.eigh(x, "L" if self.UPLO == "L" else "U")

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        w, v = outputs
        w_grad, v_grad = output_grads
        left = v * _or_zeros(w_grad, w)
        if not is_disconnected(v_grad):
            left += Resolvent()(mirrored(inputs[0], self.UPLO == "L"), w, v, v_grad)
        return [folded(dot(left, v.T), self.UPLO == "L")]


class Resolvent(OnHost):
    """`op(a, w, v, g)`, for a symmetric `a` and its `eigh`: column j is pinv(w[j] - a) times column j of `g`.

    It is computed from all the eigenvectors, but is a function of `a` and the j-th alone, and its gradient says so.
    That keeps unused vectors, whose values may repeat, out of derivatives of every order.
    """

    def make_node(self, a: Tensor, w: Tensor, v: Tensor, g: Tensor) -> Node:
        inputs = operands(self, a, w, v, g)
        return self._node(inputs, inputs[0].dtype)

    def shapes(self, require: Require, a: Dims, w: Dims, v: Dims, g: Dims) -> Shapes:
        return [v]

    def compute(self, a: np.ndarray, w: np.ndarray, v: np.ndarray, g: np.ndarray) -> np.ndarray:
        parts = v.T @ g
        np.fill_diagonal(parts, 0)
        np.divide(parts, w - w[:, None], out=parts, where=parts != 0)
        return np.asarray(v @ parts)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, w, v, g = inputs
        [y_grad] = output_grads
        y = _finite_where_unused(outputs[0], y_grad)
        back = _finite_where_unused(self(a, w, v, y_grad), g)
        return [dot(back, y.T), -(back * y).sum(0), -back * (v * g).sum(0) - y * (v * y_grad).sum(0), back]


def _finite_where_unused(x: Tensor, partner: Tensor) -> Tensor:
    """`x`, with 0 for what is not finite in the columns where `partner` is all zeros."""
    return switch((isnan(x) | isinf(x)) & eq(partner, 0).all(0), 0, x)


class Eigvalsh(TriangleFlag, OnHost):
    """The rising w of a v = w b v, for a symmetric `a` and a positive definite `b`, which is the identity if None."""

    __props__ = ("is_lower",)

    def __init__(self, lower: bool = True) -> None:
        self.is_lower = bool(lower)

    def make_node(self, a: TensorLike, b: TensorLike | None = None) -> Node:
        if b is None or (isinstance(b, Constant) and b.data is None):
            inputs = operands(self, a)
        else:
            inputs = operands(self, a, *operands(self, b))
        return self._node(inputs, real_dtype(inputs[0]))

    def shapes(self, require: Require, a: Dims, b: Dims | None = None) -> Shapes:
        side, _ = square(require, a)
        if b is not None:
            other, _ = square(require, b)
            side = require.same(side, other, "wrong b dimensions {}, should be {}", b, a)
        return [(side,)]

    def compute(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        from scipy.linalg import eigvalsh

        values: np.ndarray = eigvalsh(a, b, lower=self.is_lower)
        return values

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, *b = (mirrored(x, self.is_lower) for x in inputs)
        [g] = output_grads
        if not b:
            _, v = eigh(a)
            return [folded(dot(v * g, v.T), self.is_lower)]
        # With b = root root.T, the problem becomes an ordinary one.
        root = cholesky(b[0])
        _, ordinary = eigh(solve_lower_triangular(root, solve_lower_triangular(root, a).T))
        v = solve_upper_triangular(root.T, ordinary)
        return [folded(dot(v * scale, v.T), self.is_lower) for scale in (g, -g * outputs[0])]


class SVD(OnHost):
    """The U, s and V.T of x = U diag(s) V.T, or without `compute_uv` only s."""

    __props__ = ("full_matrices", "compute_uv")

    def __init__(self, full_matrices: bool = True, compute_uv: bool = True) -> None:
        self.full_matrices = bool(full_matrices)
        self.compute_uv = bool(compute_uv)

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        if not self.compute_uv:
            return self._node([x], real_dtype(x))
        return self._node([x], x.dtype, real_dtype(x), x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        m, n = x
        k = dim.minimum(m, n)
        if not self.compute_uv:
            return [(k,)]
        return [(m, m), (k,), (n, n)] if self.full_matrices else [(m, k), (k,), (k, n)]

    def compute(self, x: np.ndarray) -> np.ndarray | Arrays:
        if not self.compute_uv:
            return np.linalg.svd(x, compute_uv=False)
        return np.linalg.svd(x, self.full_matrices)

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        if not self.compute_uv:
            u, _, vt = SVD(full_matrices=False).results(*inputs)
            return [dot(u * output_grads[0], vt)]
        u, s, vt = outputs
        u_grad, s_grad, vt_grad = output_grads
        v = vt.T
        v_grad = vt_grad if is_disconnected(vt_grad) else vt_grad.T
        if self.full_matrices:
            u, u_grad = _leading_columns(u, u_grad, s.size)
            v, v_grad = _leading_columns(v, v_grad, s.size)
        gradient = dot(u * _or_zeros(s_grad, s), v.T)
        if not is_disconnected(u_grad):
            gradient += dot(self._through_vectors(u, u_grad, s), v.T)
        if not is_disconnected(v_grad):
            gradient += dot(u, self._through_vectors(v, v_grad, s).T)
        return [gradient]

    @staticmethod
    def _through_vectors(u: Tensor, gradient: Tensor, s: Tensor) -> Tensor:
        """What turning one side's vectors adds: within their span, and out of it."""
        within = dot(u.T, gradient)
        turn = _over_gaps(within, s * s)
        return dot(u, turn + turn.T) * s + divided(gradient - dot(u, within), s)


class QRFull(OnHost):
    """The Q and R of x = Q R, as `numpy.linalg.qr` gives them in the `mode` "reduced", "complete" or "raw"."""

    __props__ = ("mode",)

    def __init__(self, mode: str = "reduced") -> None:
        if mode == "full":  # an older name
            mode = "reduced"
        self.mode = one_of(self, "mode", mode, ("reduced", "complete", "raw"))

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], x.dtype, x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        m, n = x
        k = m if self.mode == "complete" else dim.minimum(m, n)
        return [(n, m), (k,)] if self.mode == "raw" else [(m, k), (k, n)]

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
        k = minimum(x.shape[0], x.shape[1])
        q_grad, r_grad = map(_or_zeros, output_grads, outputs)
        q, q_grad = _leading_columns(q, q_grad, k)
        r = r[:k]
        r_grad = r_grad[:k]
        # The first k columns of x decide q. Any others are only multiplied by it.
        q_grad += dot(x[:, k:], r_grad[:, k:].T)
        inner = mirrored(dot(r[:, :k], r_grad[:, :k].T) - dot(q_grad.T, q), lower=True)
        first = solve_upper_triangular(r[:, :k], (q_grad + dot(q, inner)).T).T
        return [concatenate([first, dot(q, r_grad[:, k:])], axis=1)]


class QRIncomplete(QRFull):
    """Only the R of x = Q R."""

    def __init__(self, mode: str = "r") -> None:
        self.mode = one_of(self, "mode", mode, ("r",))

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self._node([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        _, r = super().shapes(require, x)
        return [r]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.qr(x, "r"))

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return QRFull().L_op(inputs, QRFull().results(*inputs), [disconnected(), *output_grads])


class MatrixPinv(OnHost):
    """The Moore-Penrose pseudo-inverse. Its gradient holds where the rank does not change."""

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x[::-1]]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(x, max(x.shape) * np.finfo(x.dtype).eps)  # the default cut-off suits only float64

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        [z] = outputs
        g = output_grads[0].T
        right = dot(dot(g, z), z.T)
        left = dot(z.T, dot(z, g))
        return [right - dot(x, dot(z, right)) + left - dot(dot(left, z), x) - dot(dot(z.T, g.T), z.T)]


class lstsq(OnHost):
    """`lstsq()(x, y, rcond)` is `numpy.linalg.lstsq`: the solution, the residuals, the rank and the singular values."""

    def make_node(self, x: TensorLike, y: TensorLike, rcond: TensorLike = -1) -> Node:
        x, y = operands(self, x, y)
        rcond = cast(as_tensor_variable(rcond), "float64")
        if rcond.ndim:
            raise TypeError(f"{self}: rcond must be a scalar, but its rank is {rcond.ndim}.")
        real = real_dtype(x)
        return self._node([x, y, rcond], x.dtype, real, "int64", real)

    def shapes(self, require: Require, x: Dims, y: Dims, rcond: Dims) -> Shapes:
        rows = require.same(x[0], y[0], "Incompatible dimensions: {} and {}.", x, y, kind=np.linalg.LinAlgError)
        residuals = require.unknown()  # there are none unless x is tall and has full rank
        return [(x[1], *y[1:]), (residuals,), (), (dim.minimum(rows, x[1]),)]

    def compute(self, x: np.ndarray, y: np.ndarray, rcond: np.ndarray) -> Sequence[np.ndarray | np.integer]:
        return np.linalg.lstsq(x, y, float(rcond))

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True] * 4, [True, True, False, False], [False] * 4]

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, y, rcond = inputs
        solution_grad, residuals_grad, _, values_grad = output_grads
        if not (is_disconnected(residuals_grad) and is_disconnected(values_grad)):
            return [grad_not_implemented(self, k, v, "Only the solution has one.") for k, v in enumerate(inputs)]

        def solution(a: Tensor, b: Tensor) -> Tensor:
            return self.results(a, b, rcond)[0]

        columns, w, g = (shape_padright(v, 2 - v.ndim) for v in (y, outputs[0], solution_grad))
        y_grad = solution(x.T, g)
        x_grad = dot(columns - dot(x, w), solution(x, y_grad).T) - dot(y_grad, w.T)
        x_grad += dot(solution(x.T, w), (g - dot(x.T, y_grad)).T)
        return [x_grad, y_grad if y.ndim == 2 else y_grad[:, 0], disconnected()]


class Expm(OnHost):
    """The exponential of a square matrix."""

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [square(require, x)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        from scipy.linalg import expm

        result: np.ndarray = expm(x)
        return result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """The derivative along g is a corner of the exponential of [[x, g], [0, x]]."""
        x = inputs[0].T
        [g] = output_grads
        n = x.shape[0]
        scale = 1 + abs_(g).sum()  # a large g would cost accuracy
        block = concatenate([concatenate([x, g / scale], 1), concatenate([zeros_like(x), x], 1)])
        return [self(block)[:n, n:] * scale]


eig = Eig()
pinv = MatrixPinv()
expm = Expm()


def eigh(a: TensorLike, UPLO: str = "L") -> list[Tensor]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. Only one triangle is read."""
    return Eigh(UPLO).results(a)


def eigvalsh(a: TensorLike, b: TensorLike | None = None, lower: bool = True) -> Tensor:
    """The rising eigenvalues of a symmetric matrix, or with a positive definite `b` the w of a v = w b v."""
    return Eigvalsh(lower)(a, b)


def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Tensor | list[Tensor]:
    """`numpy.linalg.svd`: U, s and V.T, or without `compute_uv` only s."""
    return SVD(full_matrices, compute_uv)(a)


def qr(a: TensorLike, mode: str = "reduced") -> Tensor | list[Tensor]:
    """`numpy.linalg.qr`: Q and R, or in the mode "r" only R."""
    op = QRIncomplete(mode) if mode == "r" else QRFull(mode)
    return op(a)
