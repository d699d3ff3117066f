"""LU and Cholesky factorisations and the solves that use them, as calls to a device's library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from numpy.linalg import LinAlgError

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import INT32, INT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Routine, Trsm
from symgraph.kernel.target import Target
from symgraph.kernel.view import View

NOT_SQUARE = "expected a square matrix, but the shape is {}."
MISFIT = "cannot solve a system of shape {} for a right-hand side of shape {}."
SINGULAR = "the matrix is singular."
INDEFINITE = "the matrix is not positive definite."

# What the functions below need of a target. A symmetric `lu` also needs what `cholesky` does.
Routines: TypeAlias = Sequence[type[Routine[View]]]
FOR_LU: Routines = (Getrf,)
FOR_SOLVE: Routines = (Getrf, Getrs)
FOR_TRIANGULAR: Routines = (Trsm,)
FOR_CHOLESKY: Routines = (Potrf,)


class Factors(NamedTuple):
    """An LU factorisation, as `Getrf` leaves it."""

    lu: View
    pivots: View  # counted from 1
    info: View  # not 0 if the matrix is singular; empty if the matrix is
    transposed: bool = False  # these are the factors of the matrix's transpose


def available(target: Target, routines: Routines, dtype: str) -> bool:
    return all(target.supports(routine, dtype) for routine in routines)


def side(ctx: Lowering, a: View) -> Dim:
    """The number of rows of `a`, which must be square."""
    return ctx.same(a.shape[0], a.shape[1], NOT_SQUARE, a.shape, kind=LinAlgError)


def _new_info(ctx: Lowering, n: Dim) -> View:
    """Empty for an empty matrix, so that the call and its check are both skipped."""
    return ctx.empty([dim.minimum(n, 1)], INT32)


def lu(ctx: Lowering, a: View, symmetric: bool = False) -> Factors:
    """The factors of `a`. Every op that asks about this matrix or its transpose gets the same ones."""
    n = side(ctx, a)
    key = "lu", symmetric, frozenset([a.access, a.T.access]), frozenset(a.shape)
    factorise = _lu_by_cholesky if symmetric else _lu
    first, factors = ctx.once(key, lambda: (a, factorise(ctx, a, n)))
    return factors._replace(transposed=first.access != a.access)


def _lu(ctx: Lowering, a: View, n: Dim) -> Factors:
    factors = Factors(ctx.copy(a), ctx.empty([n], INT32), _new_info(ctx, n))
    return _getrf(ctx, None, factors)


def _getrf(ctx: Lowering, needed: View | None, factors: Factors) -> Factors:
    a = factors.lu
    routine = Getrf(needed, a, factors.pivots, factors.info)
    if not ctx.target.lu_hides_nan:
        ctx.invoke(routine)
        return factors
    spoilt = ctx.reduce(a.shape, [0, 1], "or", lambda i, j: a[i, j].ne(a[i, j]))
    ctx.invoke(routine)
    with ctx.kernel(a.shape[:1]) as k, k.when(spoilt[()]):
        [i] = k.index
        k.store(a, (i, i), math.nan)
    return factors


def _lu_by_cholesky(ctx: Lowering, a: View, n: Dim) -> Factors:
    """L L.T is also (L / d) (d L.T), for the diagonal d of L: an LU factorisation that needed no pivoting."""
    root, failed = _potrf(ctx, a)

    def element(i: Expr, j: Expr) -> Expr:
        factored = where(j > i, root[j, i] / root[i, i], root[i, j] * root[j, j])
        return where(failed[0].eq(0), factored, a[i, j])

    factors = Factors(ctx.map([n, n], element), ctx.map([n], lambda i: (i + 1).cast(INT32)), ctx.copy(failed))
    return _getrf(ctx, failed, factors)


def _require_regular(ctx: Lowering, factors: Factors) -> None:
    # OpenBLAS also reports a pivot that is NaN, which should spread as it does through any other op.
    with ctx.kernel(factors.pivots.shape) as k:
        [i] = k.index
        k.check(factors.info[0].eq(0) | factors.lu[i, i].ne(0), LinAlgError, SINGULAR)


def solve(ctx: Lowering, factors: Factors, b: View, transposed: bool = False) -> View:
    """The x of a x = b, or of a.T x = b, for matrices whose sizes have been checked."""
    ctx.once(("regular", factors.info.buffer), partial(_require_regular, ctx, factors))
    rows = ctx.copy(b.T)
    ctx.invoke(Getrs(factors.lu, factors.pivots, rows, transposed=transposed != factors.transposed))
    return rows.T


def sign_and_logarithm(ctx: Lowering, factors: Factors) -> tuple[View, View]:
    """Those of the determinant, the second in float64. A plain product could overflow on its way to a result."""

    def term(i: Expr) -> Expr:
        pivot = factors.lu[i, i]
        return where(factors.pivots[i].cast(INT64).eq(i + 1), pivot, -pivot)

    terms = ctx.map(factors.pivots.shape, term)

    def sign(i: Expr) -> Expr:
        return where(terms[i] > 0, 1, where(terms[i] < 0, -1, abs(terms[i])))

    logarithm = ctx.reduce(terms.shape, [0], "add", lambda i: call("log", abs(terms[i]).cast("float64")))
    return ctx.reduce(terms.shape, [0], "mul", sign), logarithm


def cofactors(ctx: Lowering, a: View) -> View:
    """The determinant times the transposed inverse, which has a limit at a singular matrix.

    With both from one factorisation, the error of a tiny pivot cancels. If a pivot is 0, the triangle U that holds it
    is taken out of the factors, and its adjugate takes the place of the identity that is solved for.
    """
    factors = lu(ctx, a)
    packed = factors.lu  # U is its lower triangle, transposed
    singular = ctx.reduce(factors.pivots.shape, [0], "or", lambda i: packed[i, i].eq(0))
    regular = ctx.map(a.shape, lambda i, j: where(singular[()] & (j <= i), i.eq(j).cast(a.dtype), packed[i, j]))
    rows = ctx.map(a.shape, lambda i, j: i.eq(j).cast(a.dtype))
    with ctx.kernel(a.shape[:1]) as k, k.when(singular[()]):
        _adjugate_row(k, packed, rows)
    ctx.invoke(Getrs(regular, factors.pivots, rows, transposed=False))
    sign, logarithm = sign_and_logarithm(ctx, factors._replace(lu=regular))
    root = ctx.map((), lambda: call("exp", logarithm[()] / 2).cast(a.dtype))  # the determinant itself may not fit
    result = ctx.map(a.shape, lambda i, j: rows[i, j] * root[()] * (root[()] * sign[()]))
    return result.T if factors.transposed else result


def _adjugate_row(k: Builder, packed: View, rows: View) -> None:
    """Turn a row e of the identity into the y of y U = det(U) e: substitution that multiplies where it would divide."""
    [row] = k.index
    earlier_pivots = k.local(const(1, rows.dtype))
    with k.loop(0, rows.shape[1]) as i:
        pivot = k.keep(packed[i, i])
        element = k.local(where(i.eq(row), earlier_pivots.get(), 0))
        with k.loop(row, i) as j:
            known = k.read(rows, (row, j))
            element.set(element.get() - known * packed[i, j])
            k.store(rows, (row, j), known * pivot)
        k.store(rows, (row, i), element.get())
        earlier_pivots.set(earlier_pivots.get() * pivot)


def solve_triangular(ctx: Lowering, a: View, b: View, lower: bool) -> View:
    """The x of a x = b, reading only one triangle of `a`."""
    with ctx.kernel(b.shape[:1]) as k:
        [i] = k.index
        k.check(a[i, i].ne(0), LinAlgError, SINGULAR)
    x = ctx.copy(b)
    with ctx.aside() as with_copy:
        ctx.invoke(Trsm(ctx.copy(a), x, lower=lower))
    ctx.invoke(Trsm(a, x, lower=lower), fallback=with_copy)
    return x


def _potrf(ctx: Lowering, a: View) -> tuple[View, View]:
    root = ctx.copy(a)
    info = _new_info(ctx, side(ctx, a))
    ctx.invoke(Potrf(root, info))
    return root, info


def cholesky(ctx: Lowering, a: View, on_error: str) -> View:
    """The lower triangular L of a = L L.T. If there is none, `on_error` says whether to "raise" or give "nan"."""
    root, info = _potrf(ctx, a)
    # Libraries differ on whether NaN is a failure. It always spreads to the last element.
    last = root.shape[0] - 1
    succeeded = ctx.map(info.shape, lambda i: info[i].eq(0) & (root[last, last] > 0))
    if on_error == "nan":
        nan = const(math.nan, a.dtype)
        return ctx.map(root.shape, lambda i, j: where(succeeded[0], where(j <= i, root[i, j], 0), nan))
    with ctx.kernel(info.shape) as k:
        k.check(succeeded[k.index], LinAlgError, INDEFINITE)
    return ctx.map(root.shape, lambda i, j: where(j <= i, root[i, j], 0))
