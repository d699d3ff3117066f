"""The LU and Cholesky family: solves, inverses and determinants, which run natively."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.kernel.algorithms import factor
from symgraph.kernel.expr import Expr, call, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.arrange import tril, triu
from symgraph.ops.autodiff.markers import grad_not_implemented, is_disconnected
from symgraph.ops.dot import dot, outer
from symgraph.ops.math import cast, eq, isnan, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

TRIANGULAR = ("lower_triangular", "upper_triangular")
MATRIX_STRUCTURES = ("general", "symmetric", *TRIANGULAR, "hermitian", "banded", "diagonal", "toeplitz")

T = TypeVar("T")
OpT = TypeVar("OpT", bound=TensorOp)


def one_of(op: object, name: str, value: T, choices: Sequence[T]) -> T:
    if value not in choices:
        raise ValueError(f"{type(op).__name__}: {name} must be one of {', '.join(map(repr, choices))}; not {value!r}.")
    return value


def operands(op: TensorOp, a: TensorLike, *others: TensorLike) -> list[Tensor]:
    """A matrix, and any other vectors or matrices, in a dtype that LAPACK has. Integers become float64."""
    inputs = [as_tensor_variable(x) for x in (a, *others)]
    if inputs[0].ndim != 2 or any(x.ndim not in (1, 2) for x in inputs):
        wanted = "a matrix, then a vector or a matrix" if others else "a matrix"
        raise TypeError(f"{op}: expected {wanted}; got ranks {[x.ndim for x in inputs]}.")
    dtype = lapack_dtype(upcast(*(x.dtype for x in inputs)))
    return [cast(x, dtype) for x in inputs]


def lapack_dtype(dtype: str) -> str:
    return "float64" if DTYPES[dtype].is_discrete else upcast(dtype, "float32")


def real_dtype(x: Tensor) -> str:
    """The dtype of the real part of `x`, which is not discrete."""
    element = x.type.element
    return str(find_dtype(Kind.FLOAT, element.size // 2)) if element.is_complex else x.dtype


def square(require: Require, a: Dims) -> Dims:
    """Require a matrix to be square, and give its shape. Each size is known if either was."""
    rows, columns = a
    return (
        require.same(rows, columns, factor.NOT_SQUARE, a, kind=np.linalg.LinAlgError),
        require.same(columns, rows, factor.NOT_SQUARE, a, kind=np.linalg.LinAlgError),
    )


def depth(x: Tensor) -> Tensor:
    """How far below the diagonal each element of the matrix `x` lies."""
    return shape_padright(arange(Shape_i(0)(x))) - arange(Shape_i(1)(x))


def triangle(x: Tensor, lower: bool) -> Tensor:
    return tril(x) if lower else triu(x)


def half_triangle(x: Tensor, lower: bool) -> Tensor:
    """A triangle of `x`, with its diagonal halved."""
    return switch(eq(depth(x), 0), x / 2, triangle(x, lower))


def mirrored(x: Tensor, lower: bool) -> Tensor:
    """The symmetric matrix that one triangle of `x` stands for."""
    is_read = depth(x) >= 0 if lower else depth(x) <= 0
    return switch(is_read, x, x.T)


def folded(gradient: Tensor, lower: bool) -> Tensor:
    """The gradient of a symmetric matrix, as that of the one triangle that was read."""
    return half_triangle(gradient + gradient.T, lower)


def for_real_matrices(method: Callable[[OpT, Tensors, Tensors, Tensors], Gradients]) -> Callable[..., Gradients]:
    """Marks an `L_op` whose formula would be wrong for a complex matrix."""

    @wraps(method)
    def L_op(op: OpT, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        if inputs[0].type.element.is_complex:
            return [grad_not_implemented(op, k, x, "The matrix is complex.") for k, x in enumerate(inputs)]
        return method(op, inputs, outputs, output_grads)

    return L_op


class TriangleFlag:
    """For an op whose argument `lower` names a triangle. List it before the op's other bases.

    The flag is stored as `is_lower`, the name that pickles hold.
    """

    is_lower = False

    @property
    def lower(self) -> bool:
        return self.is_lower

    @lower.setter
    def lower(self, value: bool) -> None:
        self.is_lower = bool(value)


class Factoring(TensorOp):
    """An op that runs on any device whose library has the routines that it uses."""

    def _routines(self) -> factor.Routines:
        raise NotImplementedError

    def lowers(self, node: Node, device: Target) -> bool:
        return factor.available(device, self._routines(), node.inputs[0].type.dtype) and super().lowers(node, device)


class Solve(TriangleFlag, Factoring):
    """`Solve()(A, b)` is the x of A x = b, or with `trans` of A.T x = b, for a vector or a matrix b.

    A triangular `A_structure` reads only that triangle. The others all use LU with pivoting. `lower`, `overwrite_A` and
    `overwrite_b` change nothing: buffers are assigned by the linker.
    """

    __props__ = ("A_structure", "trans")

    def __init__(
        self,
        A_structure: str = "general",
        lower: bool = False,
        overwrite_A: bool = False,
        overwrite_b: bool = False,
        trans: bool = False,
    ) -> None:
        self.A_structure = one_of(self, "A_structure", A_structure, MATRIX_STRUCTURES)
        self.is_lower = bool(lower)
        self.lower_triangle = A_structure == "lower_triangular"
        self.trans = bool(trans)

    def make_node(self, A: TensorLike, b: TensorLike) -> Node:
        A, b = operands(self, A, b)
        return self.apply_to([A, b], b.dtype)

    def shapes(self, require: Require, a: Dims, b: Dims) -> Shapes:
        side, _ = square(require, a)
        return [(require.same(b[0], side, factor.MISFIT, a, b), *b[1:])]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        a, b = inputs
        if self.A_structure not in TRIANGULAR:
            output_storage[0][0] = np.linalg.solve(a.T if self.trans else a, b)
            return
        from scipy.linalg import solve_triangular

        output_storage[0][0] = solve_triangular(a, b, int(self.trans), self.lower_triangle, check_finite=False)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, _ = inputs
        [x] = outputs
        # The same A, not its transpose, so that whatever the rewrites do both solves find one factorisation.
        b_grad = Solve(self.A_structure, trans=not self.trans)(a, cast(output_grads[0], a.dtype))
        left, right = (x, -b_grad) if self.trans else (-b_grad, x)
        a_grad = outer(left, right) if b_grad.ndim == 1 else dot(left, right.T)
        if self.A_structure in TRIANGULAR:
            a_grad = triangle(a_grad, self.lower_triangle)
        return [a_grad, b_grad]

    def _routines(self) -> factor.Routines:
        return factor.FOR_TRIANGULAR if self.A_structure in TRIANGULAR else factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View, symmetric: bool = False) -> View:
        """An op that stands for this one passes `symmetric`, which says whether to try Cholesky before LU."""
        columns = b if b.ndim == 2 else b.shuffle([0, "x"])
        if self.A_structure in TRIANGULAR:
            system = a.T if self.trans else a
            x = factor.solve_triangular(ctx, system, columns, self.lower_triangle != self.trans)
        else:
            x = factor.solve(ctx, factor.lu(ctx, a, symmetric), columns, self.trans)
        return x.shuffle(range(b.ndim))


class Cholesky(TriangleFlag, Factoring):
    """The triangular L of x = L L.T, or unless `lower` the U of x = U.T U. Only that triangle of x is read.

    If x is not positive definite, `on_error` says whether to "raise" LinAlgError or give a matrix of "nan".
    """

    __props__ = ("is_lower", "on_error")

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        self.is_lower = bool(lower)
        self.on_error = one_of(self, "on_error", on_error, ("raise", "nan"))

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [square(require, x)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        try:
            root = np.linalg.cholesky(x, upper=not self.is_lower)
        except np.linalg.LinAlgError:
            root = np.full_like(x, np.nan)
        if np.isnan(root).any():
            if self.on_error == "raise":
                raise np.linalg.LinAlgError(factor.INDEFINITE)
            root[...] = np.nan
        output_storage[0][0] = root

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """Murray, "Differentiation of the Cholesky decomposition" (2016), equation 9."""
        [root] = outputs
        [g] = output_grads
        if not self.is_lower:
            root = root.T
            g = g.T
        back = Solve("lower_triangular", trans=True)
        inner = half_triangle(dot(root.T, g), lower=True)
        gradient = folded(back(root, back(root, inner).T), self.is_lower)
        return [switch(isnan(root), root, gradient) if self.on_error == "nan" else gradient]

    def _routines(self) -> factor.Routines:
        return factor.FOR_CHOLESKY

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        if self.is_lower:
            return factor.cholesky(ctx, x, self.on_error)
        return factor.cholesky(ctx, x.T, self.on_error).T


class MatrixInverse(Factoring):
    """The inverse of a square matrix."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [square(require, x)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.linalg.inv(inputs[0])

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [-dot(outputs[0].T, dot(output_grads[0], outputs[0].T))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        # The rows of the inverse solve x.T row = e, so they come out in order.
        factors = factor.lu(ctx, x)
        identity = ctx.map(x.shape, lambda i, j: i.eq(j).cast(x.dtype))
        return factor.solve(ctx, factors, identity, transposed=True).T


class Det(Factoring):
    """The determinant of a square matrix. Its gradient needs the inverse, so raises if the matrix is singular."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        square(require, x)
        return [()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.asarray(np.linalg.det(inputs[0]))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [output_grads[0] * outputs[0] * matrix_inverse(inputs[0]).T]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        # A plain product could overflow on its way to a result that does not.
        sign, logarithm = _sign_and_logarithm(ctx, x)
        return ctx.map((), lambda: sign[()] * call("exp", logarithm[()]).cast(x.dtype))


class SLogDet(Factoring):
    """The sign of a determinant and the logarithm of its size, which do not overflow."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype, real_dtype(x))

    def shapes(self, require: Require, x: Dims) -> Shapes:
        square(require, x)
        return [(), ()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        sign, logarithm = np.linalg.slogdet(inputs[0])
        output_storage[0][0] = np.asarray(sign)
        output_storage[1][0] = np.asarray(logarithm)

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        _, g = output_grads
        return [zeros_like(x) if is_disconnected(g) else g * matrix_inverse(x).T]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        sign, logarithm = _sign_and_logarithm(ctx, x)
        return [sign, ctx.cast(logarithm, x.dtype)]


def _sign_and_logarithm(ctx: Lowering, x: View) -> tuple[View, View]:
    terms = factor.determinant_terms(ctx, x)

    def sign(i: Expr) -> Expr:
        return where(terms[i] > 0, 1, where(terms[i] < 0, -1, abs(terms[i])))

    logarithm = ctx.reduce(terms.shape, [0], "add", lambda i: call("log", abs(terms[i]).cast("float64")))
    return ctx.reduce(terms.shape, [0], "mul", sign), logarithm


solve = Solve()
solve_symmetric = Solve("symmetric")
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
cholesky = Cholesky()
matrix_inverse = MatrixInverse()
det = Det()
slogdet = SLogDet()
