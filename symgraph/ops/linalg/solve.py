"""The LU and Cholesky family: solves, inverses and determinants, which run natively."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.algorithms import factor
from symgraph.kernel.expr import Expr, call, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.arrange import tril, triu
from symgraph.ops.autodiff.markers import grad_not_implemented, is_disconnected
from symgraph.ops.dot import dot, outer
from symgraph.ops.elemwise import output
from symgraph.ops.math import cast, eq, isnan, switch
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.type import as_tensor_variable, complex_dtypes, discrete_dtypes, upcast

TRIANGULAR = ("lower_triangular", "upper_triangular")
MATRIX_STRUCTURES = ("general", "symmetric", *TRIANGULAR, "hermitian", "banded", "diagonal", "toeplitz")


def one_of(op: Any, name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{type(op).__name__}: {name} must be one of {', '.join(map(repr, choices))}; not {value!r}.")
    return value


def operands(op: Any, a: Any, *others: Any) -> list[Any]:
    """A matrix, and any other vectors or matrices, in a dtype that LAPACK has. Integers become float64."""
    inputs = [as_tensor_variable(x) for x in (a, *others)]
    if inputs[0].ndim != 2 or any(x.ndim not in (1, 2) for x in inputs):
        wanted = "a matrix, then a vector or a matrix" if others else "a matrix"
        raise TypeError(f"{op}: expected {wanted}; got ranks {[x.ndim for x in inputs]}.")
    dtype = upcast(*(x.dtype for x in inputs))
    return [cast(x, "float64" if dtype in discrete_dtypes else upcast(dtype, "float32")) for x in inputs]


def check_square(a: Any) -> Any:
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError(factor.NOT_SQUARE.format(a.shape))
    return a


def depth(x: Any) -> Any:
    """How far below the diagonal each element of the matrix `x` lies."""
    return shape_padright(arange(Shape_i(0)(x))) - arange(Shape_i(1)(x))


def triangle(x: Any, lower: bool) -> Any:
    return tril(x) if lower else triu(x)


def half_triangle(x: Any, lower: bool) -> Any:
    """A triangle of `x`, with its diagonal halved."""
    return switch(eq(depth(x), 0), x / 2, triangle(x, lower))


def mirrored(x: Any, lower: bool) -> Any:
    """The symmetric matrix that one triangle of `x` stands for."""
    return switch(depth(x) >= 0 if lower else depth(x) <= 0, x, x.T)


def folded(gradient: Any, lower: bool) -> Any:
    """The gradient of a symmetric matrix, as that of the one triangle that was read."""
    return half_triangle(gradient + gradient.T, lower)


def for_real_matrices(method: Any) -> Any:
    """Marks an `L_op` whose formula would be wrong for a complex matrix."""

    @wraps(method)
    def L_op(op: Op, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        if inputs[0].dtype in complex_dtypes:
            return [grad_not_implemented(op, k, x, "The matrix is complex.") for k, x in enumerate(inputs)]
        return method(op, inputs, outputs, output_grads)

    return L_op


class Factoring(Op):
    """An op that runs on any device whose library has the routines that it uses."""

    def _routines(self) -> factor.Routines:
        raise NotImplementedError

    def lowers(self, node: Apply, device: Any) -> bool:
        return factor.available(device, self._routines(), node.inputs[0].type.dtype) and super().lowers(node, device)


class Solve(Factoring):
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
        self.lower_triangle = A_structure == "lower_triangular"
        self.trans = bool(trans)

    def make_node(self, A: Any, b: Any) -> Apply:
        A, b = operands(self, A, b)
        return Apply(self, [A, b], [b.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        a, b = inputs
        if len(check_square(a)) != len(b):
            raise ValueError(factor.MISFIT.format(a.shape, b.shape))
        if self.A_structure not in TRIANGULAR:
            output_storage[0][0] = np.linalg.solve(a.T if self.trans else a, b)
            return
        from scipy.linalg import solve_triangular

        output_storage[0][0] = solve_triangular(a, b, int(self.trans), self.lower_triangle, check_finite=False)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[1:]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        # The same A, not its transpose, so that whatever the rewrites do both solves find one factorisation.
        b_grad = Solve(self.A_structure, trans=not self.trans)(inputs[0], cast(output_grads[0], inputs[0].dtype))
        left, right = (outputs[0], -b_grad) if self.trans else (-b_grad, outputs[0])
        a_grad = outer(left, right) if b_grad.ndim == 1 else dot(left, right.T)
        return [triangle(a_grad, self.lower_triangle) if self.A_structure in TRIANGULAR else a_grad, b_grad]

    def _routines(self) -> factor.Routines:
        return factor.FOR_TRIANGULAR if self.A_structure in TRIANGULAR else factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Apply, a: View, b: View, symmetric: bool = False) -> View:
        ctx.same(factor.side(ctx, a), b.shape[0], factor.MISFIT, a.shape, b.shape)
        system, columns = a.T if self.trans else a, b if b.ndim == 2 else b.shuffle([0, "x"])
        if self.A_structure in TRIANGULAR:
            x = factor.solve_triangular(ctx, system, columns, self.lower_triangle != self.trans)
        else:
            x = factor.solve(ctx, factor.lu(ctx, a, symmetric), columns, self.trans)
        return x.shuffle(range(b.ndim))


class Cholesky(Factoring):
    """The triangular L of x = L L.T, or unless `lower` the U of x = U.T U. Only that triangle of x is read.

    If x is not positive definite, `on_error` says whether to "raise" LinAlgError or give a matrix of "nan".
    """

    __props__ = ("is_lower", "on_error")

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        self.is_lower, self.on_error = bool(lower), one_of(self, "on_error", on_error, ("raise", "nan"))

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x = check_square(inputs[0])
        try:
            root = np.linalg.cholesky(x, upper=not self.is_lower)
        except np.linalg.LinAlgError:
            root = np.full_like(x, np.nan)
        if np.isnan(root).any():
            if self.on_error == "raise":
                raise np.linalg.LinAlgError(factor.INDEFINITE)
            root[...] = np.nan
        output_storage[0][0] = root

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        """Murray, "Differentiation of the Cholesky decomposition" (2016), equation 9."""
        root, g = (x if self.is_lower else x.T for x in (outputs[0], output_grads[0]))
        back = Solve("lower_triangular", trans=True)
        gradient = folded(back(root, back(root, half_triangle(dot(root.T, g), True)).T), self.is_lower)
        return [switch(isnan(root), root, gradient) if self.on_error == "nan" else gradient]

    def _routines(self) -> factor.Routines:
        return factor.FOR_CHOLESKY

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        factor.side(ctx, x)
        return factor.cholesky(ctx, x, self.on_error) if self.is_lower else factor.cholesky(ctx, x.T, self.on_error).T


class MatrixInverse(Factoring):
    """The inverse of a square matrix."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.linalg.inv(check_square(inputs[0]))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [-dot(outputs[0].T, dot(output_grads[0], outputs[0].T))]

    def _routines(self) -> factor.Routines:
        return factor.FOR_SOLVE

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        # The rows of the inverse solve x.T row = e, so they come out in order.
        factors = factor.lu(ctx, x)
        return factor.solve(ctx, factors, ctx.map(x.shape, lambda i, j: i.eq(j).cast(x.dtype)), transposed=True).T


class Det(Factoring):
    """The determinant of a square matrix. Its gradient needs the inverse, so raises if the matrix is singular."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [output(x.dtype, ())])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(np.linalg.det(check_square(inputs[0])))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [()]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0] * outputs[0] * matrix_inverse(inputs[0]).T]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        # A plain product could overflow on its way to a result that does not.
        sign, logarithm = _sign_and_logarithm(ctx, x)
        return ctx.map((), lambda: sign[()] * call("exp", logarithm[()]).cast(x.dtype))


class SLogDet(Factoring):
    """The sign of a determinant and the logarithm of its size, which do not overflow."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        [x] = operands(self, x)
        return Apply(self, [x], [output(x.dtype, ()), output(real_dtype(x), ())])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0], output_storage[1][0] = map(np.asarray, np.linalg.slogdet(check_square(inputs[0])))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(), ()]

    @for_real_matrices
    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], g = inputs, output_grads[1]
        return [zeros_like(x) if is_disconnected(g) else g * matrix_inverse(x).T]

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> list[View]:
        sign, logarithm = _sign_and_logarithm(ctx, x)
        return [sign, ctx.cast(logarithm, x.dtype)]


def real_dtype(x: Any) -> str:
    return np.finfo(x.dtype).dtype.name


def _sign_and_logarithm(ctx: Lowering, x: View) -> tuple[View, View]:
    terms = factor.determinant_terms(ctx, x)

    def sign(i: Expr) -> Expr:
        return where(terms[i] > 0, 1, where(terms[i] < 0, -1, abs(terms[i])))

    logarithm = ctx.reduce(terms.shape, [0], "add", lambda i: call("log", abs(terms[i]).cast("float64")))
    return ctx.reduce(terms.shape, [0], "mul", sign), logarithm


solve = Solve()
solve_symmetric = Solve("symmetric")
solve_lower_triangular = Solve("lower_triangular")
solve_upper_triangular = Solve("upper_triangular")
cholesky = Cholesky()
matrix_inverse = MatrixInverse()
det = Det()
slogdet = SLogDet()
