"""The LU and Cholesky family: solves, inverses and determinants, which run natively."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.kernel.algorithms import factor
from symgraph.kernel.expr import call
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.arrange import tril, triu
from symgraph.ops.autodiff.markers import grad_not_implemented, is_disconnected
from symgraph.ops.dot import dot, outer
from symgraph.ops.ifelse import ifelse
from symgraph.ops.math import cast, eq, isnan, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.rows import weighted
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
        if self.on_error == "raise":
            return [gradient]
        return [switch(isnan(root), weighted(abs(g).sum(), root), gradient)]  # a failure that is not used costs nothing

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
    """The determinant of a square matrix."""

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
        return [weighted(output_grads[0], cofactors(inputs[0]))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        sign, logarithm = factor.sign_and_logarithm(ctx, factor.lu(ctx, x))
        return ctx.map((), lambda: sign[()] * call("exp", logarithm[()]).cast(x.dtype))


class Cofactors(Factoring):
    """The transposed adjugate, which is the gradient of `Det`. The matrix may be singular."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [square(require, x)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        try:
            inverse = np.linalg.inv(x)
        except np.linalg.LinAlgError:
            output_storage[0][0] = _cofactors_by_svd(x)
            return
        sign, logarithm = np.linalg.slogdet(x)
        root = np.exp(logarithm / 2)  # the determinant itself may not fit
        output_storage[0][0] = inverse.T * root * (root * sign)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        [z] = outputs
        g = cast(output_grads[0], x.dtype)
        inverse = z / det(x)  # transposed
        by_inverse = (z * g).sum() * inverse - dot(dot(z, g.T), inverse)
        # Those two terms cancel by about the condition number. They may take a third of the digits.
        squared_condition = sqr(abs(x)).mean() * sqr(abs(inverse)).sum()
        is_regular = squared_condition <= np.finfo(x.dtype).eps ** (-2 / 3)
        return [ifelse(is_regular, by_inverse, CofactorsSlope()(x, g))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return factor.cofactors(ctx, x)


class CofactorsSlope(TensorOp):
    """`op(x, direction)`: the derivative of `Cofactors` at a matrix that may be singular. It runs on the host."""

    __props__ = ()

    def make_node(self, x: TensorLike, direction: TensorLike) -> Node:
        inputs = operands(self, x, direction)
        return self.apply_to(inputs, inputs[0].dtype)

    def shapes(self, require: Require, x: Dims, direction: Dims) -> Shapes:
        require.same(square(require, x)[0], square(require, direction)[0], factor.MISFIT, x, direction)
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = _cofactors_by_svd(*inputs)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """The determinant's third derivative needs the inverse after all."""
        x, direction = inputs
        [g] = output_grads
        inverse = matrix_inverse(x)
        a = dot(inverse, direction)
        b = dot(inverse, g)
        trace_a = (inverse.T * direction).sum()
        trace_b = (inverse.T * g).sum()
        mixed = dot(a, b) + dot(b, a) - trace_a * b - trace_b * a
        third = (trace_a * trace_b - (a * b.T).sum()) * inverse + dot(mixed, inverse)
        return [det(x) * third.T, self(x, g)]


def _cofactors_by_svd(x: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
    """The cofactors, or their derivative in a `direction`. At a diagonal matrix both are plain products."""
    if not np.isfinite(x).all():
        return np.full_like(x, np.nan)
    u, values, vt = np.linalg.svd(x)
    if direction is None:
        inner = np.diag(_products_of_others(values))
    else:
        turned = u.conj().T @ direction @ vt.conj().T
        on_diagonal = np.eye(len(x), dtype=bool)
        without_two = np.where(on_diagonal, 0, _products_of_others(np.where(on_diagonal, 1, values)))
        inner = np.diag(without_two @ turned.diagonal()) - without_two * turned.T
    return np.asarray(np.linalg.det(u @ vt) * u.conj() @ inner @ vt.conj(), x.dtype)


def _products_of_others(values: np.ndarray) -> np.ndarray:
    """For each of some values that are not negative, the product of the rest along the last axis."""
    with np.errstate(divide="ignore"):
        logarithms = np.log(values.astype("float64"))
    total = np.zeros_like(logarithms)
    total[..., 1:] += logarithms[..., :-1].cumsum(-1)
    total[..., :-1] += logarithms[..., :0:-1].cumsum(-1)[..., ::-1]
    return np.asarray(np.exp(total))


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
        return [zeros_like(x) if is_disconnected(g) else weighted(g, matrix_inverse(x).T)]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        sign, logarithm = factor.sign_and_logarithm(ctx, factor.lu(ctx, x))
        return [sign, ctx.cast(logarithm, x.dtype)]


solve = Solve()
solve_symmetric = Solve("symmetric")
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
cholesky = Cholesky()
matrix_inverse = MatrixInverse()
det = Det()
cofactors = Cofactors()
slogdet = SLogDet()
