"""The LU and Cholesky family: solves, inverses and determinants, of one matrix or a stack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TypeVar

import numpy as np

from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms import factor
from symgraph.kernel.algorithms.cofactors_slope import cofactors_slope
from symgraph.kernel.algorithms.stacks import failure, flat, turned
from symgraph.kernel.decompositions import Gesdd
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.arrange import tril, triu
from symgraph.ops.autodiff.markers import grad_not_implemented, is_disconnected
from symgraph.ops.dot import contract, matmul
from symgraph.ops.elemwise import pad_left, unbroadcast_gradient
from symgraph.ops.ifelse import ifelse
from symgraph.ops.linalg.stacks import Signature, StackOp, parse, transposed
from symgraph.ops.math import cast, eq, isnan, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.rows import weighted
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

TRIANGULAR = ("lower_triangular", "upper_triangular")
MATRIX_STRUCTURES = ("general", "symmetric", *TRIANGULAR, "hermitian", "banded", "diagonal", "toeplitz")
ON_ERROR = ("raise", "nan")

T = TypeVar("T")
OpT = TypeVar("OpT", bound=TensorOp)


def one_of(op: object, name: str, value: T, choices: Sequence[T]) -> T:
    if value not in choices:
        raise ValueError(f"{type(op).__name__}: {name} must be one of {', '.join(map(repr, choices))}; not {value!r}.")
    return value


def operands(op: TensorOp, a: TensorLike, *others: TensorLike) -> list[Tensor]:
    """Matrices and vectors, stacked if the op takes stacks, in a dtype that LAPACK has. Integers become float64."""
    inputs = [as_tensor_variable(x) for x in (a, *others)]
    if isinstance(op, StackOp):
        op.check_ranks(inputs)
    elif inputs[0].ndim != 2 or any(x.ndim not in (1, 2) for x in inputs):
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


def depth(x: Tensor) -> Tensor:
    """How far below the diagonal each element of a matrix of `x` lies."""
    return shape_padright(arange(Shape_i(x.ndim - 2)(x))) - arange(Shape_i(x.ndim - 1)(x))


def triangle(x: Tensor, lower: bool) -> Tensor:
    return tril(x) if lower else triu(x)


def half_triangle(x: Tensor, lower: bool) -> Tensor:
    """A triangle of `x`, with its diagonal halved."""
    return switch(eq(depth(x), 0), x / 2, triangle(x, lower))


def mirrored(x: Tensor, lower: bool) -> Tensor:
    """The symmetric matrix that one triangle of `x` stands for."""
    is_read = depth(x) >= 0 if lower else depth(x) <= 0
    return switch(is_read, x, transposed(x))


def folded(gradient: Tensor, lower: bool) -> Tensor:
    """The gradient of a symmetric matrix, as that of the one triangle that was read."""
    return half_triangle(gradient + transposed(gradient), lower)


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


class Factoring(StackOp):
    """An op on square matrices that kernels and a device's library share. `on_error` is "raise" or "nan"."""

    signature = "(n,n)->(n,n)"
    on_error = "raise"

    def __str__(self) -> str:
        return super().__str__().replace(", on_error='raise'", "").replace("{on_error='raise'}", "")

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def _routines(self) -> factor.Routines:
        raise NotImplementedError

    def lowers(self, node: Node, device: Target) -> bool:
        return factor.available(device, self._routines(), node.inputs[0].type.dtype) and super().lowers(node, device)


def _without_singular(solver: Callable[[np.ndarray], np.ndarray], a: np.ndarray, on_error: str) -> np.ndarray:
    """`solver(a)`, which gives a stack of matrices, with any that are singular treated as `on_error` says."""
    try:
        return solver(a)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(a).sign == 0
    return _for_regular(solver, a, singular, on_error)


def _for_regular(
    solver: Callable[[np.ndarray], np.ndarray], a: np.ndarray, singular: np.ndarray, on_error: str
) -> np.ndarray:
    if not singular.any():
        return solver(a)
    if on_error == "raise":
        raise failure(singular.shape, int(singular.argmax()), factor.SINGULAR)
    singular = singular[..., None, None]
    return np.where(singular, np.nan, solver(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)))


def _substitution(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    from scipy.linalg import solve_triangular

    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = np.broadcast_to(a, batch + a.shape[-2:])
    x = np.broadcast_to(b, batch + b.shape[-2:]).copy()
    for at in np.ndindex(batch):
        x[at] = solve_triangular(a[at], x[at], lower=lower, check_finite=False)
    return x


def _unless_unused(value: Tensor, gradient: Tensor) -> Tensor:
    """`value`, with 0 for the NaN of each matrix whose `gradient` is 0: a failure that is not used costs nothing."""
    used = abs(gradient).sum((-2, -1), keepdims=True, dtype=real_dtype(gradient))
    return switch(isnan(value), weighted(used, value), value)


def _summed_products(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """`left @ right.mT`, summed over the batch axes that repeat `like`, as a part of the product."""
    rank = left.ndim - 2
    pattern = pad_left(like, left.ndim).broadcastable
    own = [axis for axis in range(rank) if not pattern[axis]]
    shared = [axis for axis in range(rank) if pattern[axis] and not left.broadcastable[axis]]
    if not shared:
        product = left * transposed(right) if left.broadcastable[-1] else matmul(left, transposed(right))
        return unbroadcast_gradient(product, like)
    order = [*own, rank, *shared, rank + 1]
    summed = range(len(own) + 1, len(order))
    product = contract(left.dimshuffle(order), right.dimshuffle(order), [summed, summed], batch=len(own))
    batch = [own.index(axis) if axis in own else "x" for axis in range(rank + 2 - like.ndim, rank)]
    return product.dimshuffle([*batch, len(own), len(own) + 1])


class Solve(TriangleFlag, Factoring):
    """`Solve()(A, b)` is the x of A x = b, or with `trans` of A.T x = b. A and b may be stacks of matrices.

    As in NumPy, b is a vector only if its rank is 1. A triangular `A_structure` reads only that triangle. The others
    all use LU with pivoting. If A is singular, `on_error` says whether to "raise" LinAlgError or give an x of "nan".
    `lower`, `overwrite_A` and `overwrite_b` change nothing: buffers are assigned by the linker.
    """

    __props__ = ("A_structure", "trans", "on_error")
    signature = "(n,n),(n,k)->(n,k)"
    misfit = "cannot solve a system of shape {{}} for a right-hand side of shape {{}}: a has {{}} rows, and b {{}}."

    def __init__(
        self,
        A_structure: str = "general",
        lower: bool = False,
        overwrite_A: bool = False,
        overwrite_b: bool = False,
        trans: bool = False,
        on_error: str = "raise",
    ) -> None:
        self.A_structure = one_of(self, "A_structure", A_structure, MATRIX_STRUCTURES)
        self.is_lower = bool(lower)
        self.lower_triangle = A_structure == "lower_triangular"
        self.trans = bool(trans)
        self.on_error = one_of(self, "on_error", on_error, ON_ERROR)

    def cores(self, ranks: Sequence[int]) -> Signature:
        return parse("(n,n),(n)->(n)" if ranks[1] == 1 else self.signature)

    def make_node(self, A: TensorLike, b: TensorLike) -> Node:  # type: ignore[override]
        A, b = operands(self, A, b)
        return self.apply_to([A, b], b.dtype)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        a, b = inputs
        columns = b[:, None] if b.ndim == 1 else b
        if self.trans:
            a = a.swapaxes(-1, -2)
        if self.A_structure in TRIANGULAR:
            solver = partial(_substitution, b=columns, lower=self.lower_triangle != self.trans)
            x = _for_regular(solver, a, (a.diagonal(0, -2, -1) == 0).any(-1), self.on_error)
        else:
            x = _without_singular(lambda a: np.linalg.solve(a, columns), a, self.on_error)
        output_storage[0][0] = x[..., 0] if b.ndim == 1 else x

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, b = inputs
        [x] = outputs
        g = cast(output_grads[0], a.dtype)
        if b.ndim == 1:
            x = shape_padright(x)
            g = shape_padright(g)
        # The same A, not its transpose, so that whatever the rewrites do both solves find one factorisation.
        b_grad = Solve(self.A_structure, trans=not self.trans, on_error=self.on_error)(a, g)
        if self.on_error == "nan":
            b_grad = _unless_unused(b_grad, g)
            x = _unless_unused(x, g)
        a_grad = _summed_products(x, -b_grad, a) if self.trans else _summed_products(-b_grad, x, a)
        if self.A_structure in TRIANGULAR:
            a_grad = triangle(a_grad, self.lower_triangle)
        return [a_grad, unbroadcast_gradient(_only_column(b_grad) if b.ndim == 1 else b_grad, b)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Sequence[Tensor]:
        a, b = self.with_mapped_axis(node, batch)
        if node.inputs[1].ndim == 1 and batch.mapped[1]:  # a stack of vectors would be taken for a matrix
            return [_only_column(self(a, shape_padright(b)))]
        return [self(a, b)]

    def _routines(self) -> factor.Routines:
        return factor.FOR_TRIANGULAR if self.A_structure in TRIANGULAR else factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View, symmetric: bool = False) -> View:
        """An op that stands for this one passes `symmetric`, which says whether to try Cholesky before LU."""
        columns = b.shuffle([0, "x"]) if b.ndim == 1 else b
        if self.A_structure in TRIANGULAR:
            system = turned(a) if self.trans else a
            x = factor.solve_triangular(ctx, system, columns, self.lower_triangle != self.trans, self.on_error)
        else:
            x = factor.solve(ctx, factor.lu(ctx, a, symmetric), columns, self.trans, self.on_error)
        return x.shuffle(range(x.ndim - 1)) if b.ndim == 1 else x


def _only_column(x: Tensor) -> Tensor:
    return x.dimshuffle(range(x.ndim - 1))


class Cholesky(TriangleFlag, Factoring):
    """The triangular L of x = L L.T, or unless `lower` the U of x = U.T U. Only that triangle of x is read.

    If x is not positive definite, `on_error` says whether to "raise" LinAlgError or give a matrix of "nan".
    """

    __props__ = ("is_lower", "on_error")

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        self.is_lower = bool(lower)
        self.on_error = one_of(self, "on_error", on_error, ON_ERROR)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        root = self._root_or_nan(x)
        failed = np.isnan(root).any((-2, -1))
        if self.on_error == "raise" and failed.any():
            raise failure(failed.shape, int(failed.argmax()), factor.INDEFINITE)
        root[failed] = np.nan
        output_storage[0][0] = root

    def _root_or_nan(self, x: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(x, upper=not self.is_lower)
        except np.linalg.LinAlgError:
            return np.full_like(x, np.nan) if x.ndim == 2 else np.array([self._root_or_nan(each) for each in x])

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """Murray, "Differentiation of the Cholesky decomposition" (2016), equation 9."""
        [root] = outputs
        [g] = output_grads
        if not self.is_lower:
            root = transposed(root)
            g = transposed(g)
        back = Solve("lower_triangular", trans=True)
        inner = half_triangle(matmul(transposed(root), g), lower=True)
        gradient = folded(back(root, transposed(back(root, inner))), self.is_lower)
        if self.on_error == "raise":
            return [gradient]
        return [switch(isnan(root), _unless_unused(root, g), gradient)]

    def _routines(self) -> factor.Routines:
        return factor.FOR_CHOLESKY

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return factor.cholesky(ctx, x, self.is_lower, self.on_error)


class MatrixInverse(Factoring):
    """The inverse of a square matrix. If there is none, `on_error` says whether to "raise" or give "nan"."""

    __props__ = ("on_error",)

    def __init__(self, on_error: str = "raise") -> None:
        self.on_error = one_of(self, "on_error", on_error, ON_ERROR)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = _without_singular(np.linalg.inv, inputs[0], self.on_error)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [g] = output_grads
        inverse = transposed(outputs[0] if self.on_error == "raise" else _unless_unused(outputs[0], g))
        return [-matmul(inverse, matmul(g, inverse))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return factor.inverse(ctx, x, self.on_error)


class Det(Factoring):
    """The determinant of a square matrix."""

    __props__ = ()
    signature = "(n,n)->()"

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.asarray(np.linalg.det(inputs[0]))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [weighted(shape_padright(output_grads[0], 2), cofactors(inputs[0]))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return factor.determinant(ctx, x)


def _total(x: Tensor) -> Tensor:
    """The sum of each matrix, with its axes kept."""
    return x.sum((-2, -1), keepdims=True)


class Cofactors(Factoring):
    """The transposed adjugate, which is the gradient of `Det`. The matrix may be singular."""

    __props__ = ()

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = _cofactors(inputs[0])

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        [z] = outputs
        g = cast(output_grads[0], x.dtype)
        inverse = z / shape_padright(det(x), 2)  # transposed
        by_inverse = _total(z * g) * inverse - matmul(matmul(z, transposed(g)), inverse)
        # Those two terms cancel by about the condition number. They may take a third of the digits.
        squared_condition = sqr(abs(x)).mean((-2, -1)) * sqr(abs(inverse)).sum((-2, -1))
        is_regular = squared_condition <= np.finfo(x.dtype).eps ** (-2 / 3)
        return [ifelse(is_regular.all(), by_inverse, CofactorsSlope()(x, g))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return factor.cofactors(ctx, x)


class CofactorsSlope(StackOp):
    """`op(x, direction)`: the derivative of `Cofactors` at a matrix that may be singular."""

    __props__ = ()
    signature = "(n,n),(n,n)->(n,n)"
    argument_names = ("x", "direction")

    def make_node(self, x: TensorLike, direction: TensorLike) -> Node:
        inputs = operands(self, x, direction)
        return self.apply_to(inputs, inputs[0].dtype)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = _cofactors_by_svd(*np.broadcast_arrays(*inputs))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """The determinant's third derivative needs the inverse after all."""
        x, direction = inputs
        [g] = output_grads
        inverse = matrix_inverse(x)
        a = matmul(inverse, direction)
        b = matmul(inverse, g)
        trace_a = _total(transposed(inverse) * direction)
        trace_b = _total(transposed(inverse) * g)
        mixed = matmul(a, b) + matmul(b, a) - trace_a * b - trace_b * a
        third = (trace_a * trace_b - _total(a * transposed(b))) * inverse + matmul(mixed, inverse)
        x_grad = shape_padright(det(x), 2) * transposed(third)
        return [unbroadcast_gradient(x_grad, x), unbroadcast_gradient(self(x, g), direction)]

    def lowers(self, node: Node, device: Target) -> bool:
        routines: factor.Routines = (Gesdd, *factor.FOR_LU)
        return factor.available(device, routines, node.inputs[0].type.dtype) and super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: Node, x: View, direction: View) -> View:
        [shape] = ctx.shapes
        stacks = [flat(ctx, view.broadcast(shape), 2) for view in (x, direction)]
        return ctx.reshape(cofactors_slope(ctx, *stacks), shape)


def _cofactors(x: np.ndarray) -> np.ndarray:
    sign, logarithm = [np.asarray(part)[..., None, None] for part in np.linalg.slogdet(x)]
    root = np.exp(logarithm / 2)  # the determinant itself may not fit
    result = np.asarray(_without_singular(np.linalg.inv, x, "nan").swapaxes(-1, -2) * root * (root * sign))
    singular = sign[..., 0, 0] == 0
    result[singular] = _cofactors_by_svd(x[singular])
    return result


def _cofactors_by_svd(x: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
    """The cofactors, or their derivative in a `direction`. At a diagonal matrix both are plain products."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, values, vt = np.linalg.svd(np.where(is_finite, x, 0))
    on_diagonal = np.eye(x.shape[-1], dtype=bool)
    if direction is None:
        inner = np.where(on_diagonal, _products_of_others(values)[..., None], 0)
    else:
        turned = u.conj().swapaxes(-1, -2) @ direction @ vt.conj().swapaxes(-1, -2)
        without_two = np.where(on_diagonal, 0, _products_of_others(np.where(on_diagonal, 1, values[..., None, :])))
        diagonal = without_two @ turned.diagonal(0, -2, -1)[..., None]
        inner = np.where(on_diagonal, diagonal, 0) - without_two * turned.swapaxes(-1, -2)
    result = np.linalg.det(u @ vt)[..., None, None] * u.conj() @ inner @ vt.conj()
    return np.asarray(np.where(is_finite, result, np.nan), x.dtype)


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
    signature = "(n,n)->(),()"

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype, real_dtype(x))

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        sign, logarithm = np.linalg.slogdet(inputs[0])
        output_storage[0][0] = np.asarray(sign)
        output_storage[1][0] = np.asarray(logarithm)

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """A singular matrix has a value, which is -inf. So its gradient is NaN where that is used, and no error."""
        [x] = inputs
        _, g = output_grads
        if is_disconnected(g):
            return [zeros_like(x)]
        return [weighted(shape_padright(g, 2), transposed(MatrixInverse("nan")(x)))]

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
