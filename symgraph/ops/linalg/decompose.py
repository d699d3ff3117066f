"""Eigenvalues, singular values, QR and what rests on them. These run on the host, through NumPy and SciPy.

Each gradient is built from ops that have gradients, so they go to any order. Those of eigenvectors and singular
vectors need the values to be distinct.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, grad_not_implemented, is_disconnected
from symgraph.ops.diagonal import diag
from symgraph.ops.dot import dot
from symgraph.ops.elemwise import output
from symgraph.ops.host import HostOp
from symgraph.ops.join import concatenate
from symgraph.ops.linalg.solve import (
    Solve,
    check_square,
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
from symgraph.ops.math import abs_, cast, eq, minimum, switch
from symgraph.ops.shape import shape_padright
from symgraph.ops.type import as_tensor_variable


def _array(dtype: str, rank: int) -> Any:
    return output(dtype, [False] * rank)


def _or_zeros(gradient: Any, variable: Any) -> Any:
    return zeros_like(variable) if is_disconnected(gradient) else gradient


def _over_gaps(x: Any, values: Any) -> Any:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    on_diagonal = eq(depth(x), 0)
    return switch(on_diagonal, 0, x / switch(on_diagonal, 1, values - shape_padright(values)))


def _leading_columns(q: Any, gradient: Any, count: Any) -> tuple[Any, Any]:
    """The first columns of the orthogonal `q` and their gradient. The others turn only to stay orthogonal to them."""
    first, others = q[:, :count], q[:, count:]
    if is_disconnected(gradient):
        return first, gradient
    return first, gradient[:, :count] - dot(others, dot(gradient[:, count:].T, first))


class Eig(HostOp):
    """The eigenvalues and right eigenvectors of a square matrix. For complex ones, give a complex matrix."""

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [_array(x.dtype, 1), _array(x.dtype, 2)])

    def compute(self, x: Any) -> Any:
        values, vectors = np.linalg.eig(check_square(x))
        if np.iscomplexobj(x):
            return values, vectors
        if values.imag.any():  # the dtype says nothing: from NumPy 2.5 it is always complex
            raise np.linalg.LinAlgError("the matrix has complex eigenvalues: cast it to a complex dtype first.")
        return values.real, vectors.real

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[0][:1], shapes[0]]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (w, v), (w_grad, v_grad) = outputs, output_grads
        inner = diag(_or_zeros(w_grad, w))
        if not is_disconnected(v_grad):  # the vectors keep their length
            inner += _over_gaps(dot(v.T, v_grad - v * (v * v_grad).sum(0)), w)
        return [Solve(trans=True)(v, dot(inner, v.T))]


class Eigh(Eig):
    """The rising eigenvalues and the eigenvectors of a symmetric matrix, from its triangle `UPLO`: "L" or "U"."""

    __props__ = ("UPLO",)

    def __init__(self, UPLO: str = "L") -> None:
        self.UPLO = one_of(self, "UPLO", UPLO, ("L", "U"))

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [_array(real_dtype(x), 1), _array(x.dtype, 2)])

    def compute(self, x: Any) -> Any:
        return np.linalg.eigh(check_square(x), self.UPLO)

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (w, v), (w_grad, v_grad) = outputs, output_grads
        left = v * _or_zeros(w_grad, w)
        if not is_disconnected(v_grad):
            left += dot(v, _over_gaps(dot(v.T, v_grad), w))
        return [folded(dot(left, v.T), self.UPLO == "L")]


class Eigvalsh(HostOp):
    """The rising w of a v = w b v, for a symmetric `a` and a positive definite `b`, which is the identity if None."""

    __props__ = ("is_lower",)

    def __init__(self, lower: bool = True) -> None:
        self.is_lower = bool(lower)

    def make_node(self, a: Any, b: Any = None) -> Apply:
        absent = b is None or getattr(b, "data", 0) is None
        inputs = operands(self, a) if absent else operands(self, a, *operands(self, b))
        return Apply(self, inputs, [_array(real_dtype(inputs[0]), 1)])

    def compute(self, *matrices: Any) -> Any:
        from scipy.linalg import eigvalsh

        return eigvalsh(*map(check_square, matrices), lower=self.is_lower)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[0][:1]]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (a, *b), [g] = (mirrored(x, self.is_lower) for x in inputs), output_grads
        if not b:
            v = eigh(a)[1]
            return [folded(dot(v * g, v.T), self.is_lower)]
        root = cholesky(b[0])
        v = solve_upper_triangular(root.T, eigh(solve_lower_triangular(root, solve_lower_triangular(root, a).T))[1])
        return [folded(dot(v * scale, v.T), self.is_lower) for scale in (g, -g * outputs[0])]


class SVD(HostOp):
    """The U, s and V.T of x = U diag(s) V.T, or without `compute_uv` only s."""

    __props__ = ("full_matrices", "compute_uv")

    def __init__(self, full_matrices: Any = True, compute_uv: Any = True) -> None:
        self.full_matrices, self.compute_uv = bool(full_matrices), bool(compute_uv)

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        s = _array(real_dtype(x), 1)
        return Apply(self, [x], [_array(x.dtype, 2), s, _array(x.dtype, 2)] if self.compute_uv else [s])

    def compute(self, x: Any) -> Any:
        return np.linalg.svd(x, self.full_matrices, self.compute_uv)  # type: ignore[call-overload]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        [(m, n)] = shapes
        k = minimum(m, n)
        if not self.compute_uv:
            return [(k,)]
        return [(m, m), (k,), (n, n)] if self.full_matrices else [(m, k), (k,), (k, n)]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        if not self.compute_uv:
            u, _, vt = SVD(full_matrices=False)(*inputs)
            return [dot(u * output_grads[0], vt)]
        (u, s, vt), (u_grad, s_grad, vt_grad) = outputs, output_grads
        v, v_grad = vt.T, vt_grad if is_disconnected(vt_grad) else vt_grad.T
        if self.full_matrices:
            (u, u_grad), (v, v_grad) = _leading_columns(u, u_grad, s.size), _leading_columns(v, v_grad, s.size)
        gradient = dot(u * _or_zeros(s_grad, s), v.T)
        if not is_disconnected(u_grad):
            gradient += dot(self._through_vectors(u, u_grad, s), v.T)
        if not is_disconnected(v_grad):
            gradient += dot(u, self._through_vectors(v, v_grad, s).T)
        return [gradient]

    @staticmethod
    def _through_vectors(u: Any, gradient: Any, s: Any) -> Any:
        """What turning one side's vectors adds: within their span, and out of it."""
        within = dot(u.T, gradient)
        return dot(u, _over_gaps(within - within.T, s * s)) * s + (gradient - dot(u, within)) / s


class QRFull(HostOp):
    """The Q and R of x = Q R, as `numpy.linalg.qr` gives them in the `mode` "reduced", "complete" or "raw"."""

    __props__ = ("mode",)

    def __init__(self, mode: str = "reduced") -> None:
        self.mode = one_of(self, "mode", "reduced" if mode == "full" else mode, ("reduced", "complete", "raw"))

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [_array(x.dtype, 2), _array(x.dtype, 1 if self.mode == "raw" else 2)])

    def compute(self, x: Any) -> Any:
        return np.linalg.qr(x, self.mode)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        [(m, n)] = shapes
        k = m if self.mode == "complete" else minimum(m, n)
        return [(n, m), (k,)] if self.mode == "raw" else [(m, k), (k, n)]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], (q, r) = inputs, outputs
        if self.mode == "raw":
            return [grad_not_implemented(self, 0, x, 'Use the mode "reduced".')]
        k = minimum(x.shape[0], x.shape[1])
        q_grad, r_grad = map(_or_zeros, output_grads, outputs)
        (q, q_grad), r, r_grad = _leading_columns(q, q_grad, k), r[:k], r_grad[:k]
        # The first k columns of x decide q. Any others are only multiplied by it.
        q_grad += dot(x[:, k:], r_grad[:, k:].T)
        inner = mirrored(dot(r[:, :k], r_grad[:, :k].T) - dot(q_grad.T, q), lower=True)
        first = solve_upper_triangular(r[:, :k], (q_grad + dot(q, inner)).T).T
        return [concatenate([first, dot(q, r_grad[:, k:])], axis=1)]


class QRIncomplete(QRFull):
    """Only the R of x = Q R."""

    def __init__(self, mode: str = "r") -> None:
        self.mode = one_of(self, "mode", mode, ("r",))

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [_array(x.dtype, 2)])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return super().infer_shape(node, shapes)[1:]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return QRFull().L_op(inputs, QRFull()(*inputs), [disconnected(), *output_grads])


class MatrixPinv(HostOp):
    """The Moore-Penrose pseudo-inverse. Its gradient holds where the rank does not change."""

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [output(x.dtype, x.broadcastable[::-1])])

    def compute(self, x: Any) -> Any:
        return np.linalg.pinv(x, max(x.shape) * np.finfo(x.dtype).eps)  # the default cut-off suits only float64

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[0][::-1]]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], [z], g = inputs, outputs, output_grads[0].T
        right, left = dot(dot(g, z), z.T), dot(z.T, dot(z, g))
        return [right - dot(x, dot(z, right)) + left - dot(dot(left, z), x) - dot(dot(z.T, g.T), z.T)]


class lstsq(HostOp):
    """`lstsq()(x, y, rcond)` is `numpy.linalg.lstsq`: the solution, the residuals, the rank and the singular values."""

    def make_node(self, x: Any, y: Any, rcond: Any = -1) -> Apply:
        (x, y), rcond = operands(self, x, y), cast(as_tensor_variable(rcond), "float64")
        if rcond.ndim:
            raise TypeError(f"{self}: rcond must be a scalar, but its rank is {rcond.ndim}.")
        real = real_dtype(x)
        outputs = [_array(x.dtype, y.ndim), _array(real, 1), _array("int64", 0), _array(real, 1)]
        return Apply(self, [x, y, rcond], outputs)

    def compute(self, x: Any, y: Any, rcond: Any) -> Any:
        return np.linalg.lstsq(x, y, float(rcond))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True] * 4, [True, True, False, False], [False] * 4]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        x, y, rcond = inputs
        if not all(is_disconnected(output_grads[k]) for k in (1, 3)):
            return [grad_not_implemented(self, k, v, "Only the solution has one.") for k, v in enumerate(inputs)]
        columns, w, g = (shape_padright(v, 2 - v.ndim) for v in (y, outputs[0], output_grads[0]))
        y_grad = self(x.T, g, rcond)[0]
        x_grad = dot(columns - dot(x, w), self(x, y_grad, rcond)[0].T) - dot(y_grad, w.T)
        x_grad += dot(self(x.T, w, rcond)[0], (g - dot(x.T, y_grad)).T)
        return [x_grad, y_grad if y.ndim == 2 else y_grad[:, 0], disconnected()]


class Expm(HostOp):
    """The exponential of a square matrix."""

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [x.type()])

    def compute(self, x: Any) -> Any:
        from scipy.linalg import expm

        return expm(check_square(x))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        """The derivative along g is a corner of the exponential of [[x, g], [0, x]]."""
        x, [g] = inputs[0].T, output_grads
        scale, n = 1 + abs_(g).sum(), x.shape[0]  # a large g would cost accuracy
        block = concatenate([concatenate([x, g / scale], 1), concatenate([zeros_like(x), x], 1)])
        return [self(block)[:n, n:] * scale]


eig = Eig()
pinv = MatrixPinv()
expm = Expm()


def eigh(a: Any, UPLO: str = "L") -> Any:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. Only one triangle is read."""
    return Eigh(UPLO)(a)


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Any:
    """The rising eigenvalues of a symmetric matrix, or with a positive definite `b` the w of a v = w b v."""
    return Eigvalsh(lower)(a, b)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """`numpy.linalg.svd`: U, s and V.T, or without `compute_uv` only s."""
    return SVD(full_matrices, compute_uv)(a)


def qr(a: Any, mode: str = "reduced") -> Any:
    """`numpy.linalg.qr`: Q and R, or in the mode "r" only R."""
    return (QRIncomplete if mode == "r" else QRFull)(mode)(a)
