"""LU and Cholesky factorisations, and the solves that use them, for one matrix or a stack.

Small matrices go to our own kernels and large ones to a library, as their sizes turn out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from symgraph import dim
from symgraph.dim import Dim, Dims
from symgraph.dtype import BOOL, INT32, INT64
from symgraph.kernel.algorithms import small
from symgraph.kernel.algorithms.small import System, Triangle
from symgraph.kernel.algorithms.stacks import LINE, flat, merged, parted, require_each, turned
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Routine, Trsm
from symgraph.kernel.target import Target
from symgraph.kernel.view import View

SINGULAR = "is singular."
INDEFINITE = "is not positive definite."

# What the functions below need of a target's library. A symmetric `lu` also needs what `cholesky` does.
Routines: TypeAlias = Sequence[type[Routine[View]]]
FOR_LU: Routines = (Getrf,)
FOR_SOLVE: Routines = (Getrf, Getrs)
FOR_TRIANGULAR: Routines = (Trsm,)
FOR_CHOLESKY: Routines = (Potrf,)

SMALL = 48  # rows, or right-hand sides; a CPU's library is quicker for more
MOST_FOR_A_THREAD = 128  # rows, on a GPU
CALL_ELEMENTS = 256  # a GPU's thread factors a matrix of so many elements for each library call that it saves


class Factors(NamedTuple):
    """An LU factorisation, as `Getrf` leaves it. Each array has one batch axis, which stands for those of `batch`."""

    lu: View
    pivots: View  # counted from 1
    singular: View
    batch: Dims
    transposed: bool = False  # these are the factors of each matrix's transpose


def available(target: Target, routines: Routines, dtype: str) -> bool:
    return all(target.supports(routine, dtype) for routine in routines)


def _own(ctx: Lowering, routine: type[Routine[View]], stack: View) -> Dim:
    """1 if a lane for each matrix is quicker than the routine, else 0.

    What is known to be one matrix goes to a device's own library whatever its size, and so compiles nothing.
    """
    count, n, _ = stack.shape
    if count == 1 and not ctx.target.borrows(routine, stack.dtype):
        return 0
    if ctx.target.vectorises:
        return dim.at_most(n, SMALL) * dim.at_most(LINE // stack.dtype.size, count)
    return dim.at_most(n, MOST_FOR_A_THREAD) * dim.at_most(n * n, CALL_ELEMENTS * count)


def _otherwise(condition: Dim) -> Dim:
    return dim.equal(condition, 0)


def _new_info(ctx: Lowering, stack: View) -> View:
    """Empty for empty matrices, so that the call is skipped."""
    count, n, _ = stack.shape
    return ctx.empty([count, dim.minimum(n, 1)], INT32)


def _has_zero_pivot(ctx: Lowering, stack: View) -> View:
    return ctx.reduce(stack.shape[:2], [1], "or", lambda m, i: stack[m, i, i].eq(0))


def _require_regular(ctx: Lowering, batch: Dims, stack: View, singular: View) -> None:
    """A pivot that is NaN is no failure: it spreads, as it does through any other op."""
    if stack.shape[0] == 1:  # in one launch
        require_each(ctx, batch, lambda m, i: stack[m, i, i].ne(0), SINGULAR, stack.shape[1])
    else:
        require_each(ctx, batch, lambda m: ~singular[m], SINGULAR)


# LU


def lu(ctx: Lowering, a: View, symmetric: bool = False, unless: Dim = 0) -> Factors:
    """The factors of `a`. Every op that asks about these matrices or their transposes gets the same ones.

    The caller will not read them for the sizes that make `unless` 1, so they are then made only if another asks.
    """
    symmetric = symmetric and a.ndim == 2
    key = "lu", symmetric, frozenset([_identity(a), _identity(turned(a))])
    factorise = partial(_lu_by_cholesky, ctx, a) if symmetric else partial(_lu, ctx, a, _otherwise(unless))
    first, skipped, factors = ctx.once(key, lambda: (a, unless, factorise()))
    if skipped not in (0, unless):
        ctx.once((key, "skipped"), lambda: _fill(ctx, flat(ctx, first, 2), factors, skipped))
    return factors._replace(batch=a.shape[:-2], transposed=_identity(first) != _identity(a))


def _identity(a: View) -> tuple[object, ...]:
    """What tells stacks apart, which batch axes of size 1 do not."""
    batch = [axis for axis in range(a.ndim - 2) if a.shape[axis] != 1]
    squeezed = a.shuffle([*batch, a.ndim - 2, a.ndim - 1])
    return squeezed.access, squeezed.shape


def _lu(ctx: Lowering, a: View, needed: Dim) -> Factors:
    stack = flat(ctx, a, 2)
    pivots = ctx.empty(stack.shape[:2], INT32)
    if _own(ctx, Getrf, stack) == 0:
        packed = flat(ctx, ctx.copy(a), 2)
        _getrf(ctx, None, packed, pivots)
        return Factors(packed, pivots, _has_zero_pivot(ctx, packed), a.shape[:-2])
    factors = Factors(ctx.empty(stack.shape, a.dtype), pivots, ctx.empty(stack.shape[:1], BOOL), a.shape[:-2])
    _fill(ctx, stack, factors, needed)
    return factors


def _fill(ctx: Lowering, stack: View, factors: Factors, needed: Dim) -> None:
    """Write the factors, for the sizes that make `needed` 1."""
    own = _own(ctx, Getrf, stack)
    with ctx.only_if(needed * own):
        small.lu(ctx, stack, factors.lu, factors.pivots, factors.singular)
    with ctx.only_if(needed * _otherwise(own)):
        ctx.assign(factors.lu, stack)
        _getrf(ctx, None, factors.lu, factors.pivots)
        ctx.assign(factors.singular, _has_zero_pivot(ctx, factors.lu))


def _getrf(ctx: Lowering, needed: View | None, a: View, pivots: View) -> None:
    routine = Getrf(needed, a, pivots, _new_info(ctx, a))
    if not ctx.target.lu_hides_nan:
        ctx.invoke(routine)
        return
    spoilt = ctx.reduce(a.shape, [1, 2], "or", lambda m, i, j: a[m, i, j].ne(a[m, i, j]))
    ctx.invoke(routine)
    with ctx.kernel(a.shape[:2]) as k:
        m, i = k.index
        with k.when(spoilt[m]):
            k.store(a, (m, i, i), math.nan)


def _lu_by_cholesky(ctx: Lowering, a: View) -> Factors:
    """L L.T is also (L / d) (d L.T), for the diagonal d of L: an LU factorisation that needed no pivoting."""
    roots, failed = _potrf(ctx, a)
    root = roots.pick(0, 0)

    def element(i: Expr, j: Expr) -> Expr:
        factored = where(j > i, root[j, i] / root[i, i], root[i, j] * root[j, j])
        return where(failed[0, 0].eq(0), factored, a[i, j])

    packed = flat(ctx, ctx.map(a.shape, element), 2)
    pivots = ctx.map(packed.shape[:2], lambda _, i: (i + 1).cast(INT32))
    _getrf(ctx, failed, packed, pivots)
    return Factors(packed, pivots, _has_zero_pivot(ctx, packed), ())


# Solves


def solve(ctx: Lowering, factors: Factors, b: View, transposed: bool = False, on_error: str = "raise") -> View:
    """The x of a x = b, or of a.T x = b, for matrices whose sizes have been checked.

    For a singular matrix, `on_error` says whether to "raise" or give "nan".
    """
    failed = _failures(ctx, factors, on_error)
    return _as_columns(ctx, factors.batch, b, partial(_getrs, ctx, factors, transposed, failed))


def _failures(ctx: Lowering, factors: Factors, on_error: str) -> View | None:
    """The matrices whose results are to be NaN."""
    if on_error == "nan":
        return factors.singular
    check = partial(_require_regular, ctx, factors.batch, factors.lu, factors.singular)
    ctx.once(("regular", factors.pivots.buffer), check)
    return None


def _as_columns(ctx: Lowering, batch: Dims, b: View, solver: Callable[[View], View]) -> View:
    """Call `solver` with one matrix of right-hand sides for each matrix of a stack, however many of `b` share that."""
    rank = max(len(batch), b.ndim - 2)
    batch = (*[1] * (rank - len(batch)), *batch)
    b = b.shuffle([*["x"] * (rank + 2 - b.ndim), *range(b.ndim)])
    b = b.broadcast([*[b.shape[axis] if size == 1 else size for axis, size in enumerate(batch)], *b.shape[rank:]])
    own = [axis for axis in range(rank) if batch[axis] != 1]
    shared = [axis for axis in range(rank) if batch[axis] == 1]
    groups = own, [rank], [*shared, rank + 1]
    return parted(ctx, solver(merged(ctx, b, groups)), groups, b.shape)


def _getrs(ctx: Lowering, factors: Factors, transposed: bool, failed: View | None, b: View) -> View:
    transposed = transposed != factors.transposed

    def by_library() -> View:
        rows = ctx.copy(turned(b))
        ctx.invoke(Getrs(factors.lu, factors.pivots, rows, transposed=transposed))
        return turned(rows)

    # The factors are those of the transpose, and lie transposed.
    triangles = Triangle(lower=True, unit=transposed), Triangle(lower=False, unit=not transposed)
    system = System(turned(factors.lu) if transposed else factors.lu, triangles, factors.pivots, transposed, failed)
    return _substitute(ctx, system, b, Getrs, by_library)


def _substitute(
    ctx: Lowering, system: System, b: View, routine: type[Routine[View]], by_library: Callable[[], View]
) -> View:
    def masked(x: View) -> View:
        failed = system.failed
        return x if failed is None else ctx.map(x.shape, lambda m, i, j: where(failed[m], math.nan, x[m, i, j]))

    own = _own(ctx, routine, system.a)
    if own == 0:
        return masked(by_library())
    out = ctx.empty(b.shape, b.dtype)
    if ctx.target.vectorises:
        own = own * dim.at_most(b.shape[2], SMALL)
    with ctx.only_if(own):
        (small.solve_by_matrices if ctx.target.vectorises else small.solve_by_columns)(ctx, system, b, out)
    with ctx.only_if(_otherwise(own)):
        ctx.assign(out, masked(by_library()))
    return out


def solve_triangular(ctx: Lowering, a: View, b: View, lower: bool, on_error: str = "raise") -> View:
    """The x of a x = b, reading only one triangle of `a`."""
    stack = flat(ctx, a, 2)
    key = frozenset([_identity(a), _identity(turned(a))])
    singular = ctx.once(("zero pivot", key), partial(_has_zero_pivot, ctx, stack))
    if on_error == "raise":
        ctx.once(("regular", key), partial(_require_regular, ctx, a.shape[:-2], stack, singular))
    system = System(stack, [Triangle(lower)], failed=singular if on_error == "nan" else None)

    def by_library(columns: View) -> View:
        x = ctx.copy(columns)
        with ctx.aside() as with_copy:
            ctx.invoke(Trsm(ctx.copy(stack), x, lower=lower))
        ctx.invoke(Trsm(stack, x, lower=lower), fallback=with_copy)
        return x

    def solver(columns: View) -> View:
        return _substitute(ctx, system, columns, Trsm, partial(by_library, columns))

    return _as_columns(ctx, a.shape[:-2], b, solver)


def _identities(ctx: Lowering, stack: View) -> View:
    return ctx.map(stack.shape[1:], lambda i, j: i.eq(j).cast(stack.dtype)).broadcast(stack.shape)


def inverse(ctx: Lowering, a: View, on_error: str = "raise") -> View:
    factors = lu(ctx, a)
    by_rows = _own(ctx, Getrs, factors.lu) == 0  # a library leaves each solution as a row, so it solves a.T row = e
    x = _getrs(ctx, factors, by_rows, _failures(ctx, factors, on_error), _identities(ctx, factors.lu))
    return _unflat(ctx, turned(x) if by_rows else x, factors.batch)


def _unflat(ctx: Lowering, x: View, batch: Dims) -> View:
    groups = [range(len(batch)), *[[len(batch) + axis] for axis in range(x.ndim - 1)]]
    return parted(ctx, x, groups, (*batch, *x.shape[1:]))


# Determinants


def sign_and_logarithm(ctx: Lowering, factors: Factors) -> tuple[View, View]:
    """Those of each determinant, the second in float64. A plain product could overflow on its way to a result."""

    def term(m: Expr, i: Expr) -> Expr:
        pivot = factors.lu[m, i, i]
        return where(factors.pivots[m, i].cast(INT64).eq(i + 1), pivot, -pivot)

    terms = ctx.map(factors.pivots.shape, term)

    def sign(*at: Expr) -> Expr:
        return where(terms[at] > 0, 1, where(terms[at] < 0, -1, abs(terms[at])))

    logarithm = ctx.reduce(terms.shape, [1], "add", lambda *at: call("log", abs(terms[at]).cast("float64")))
    signs = ctx.reduce(terms.shape, [1], "mul", sign)
    return _unflat(ctx, signs, factors.batch), _unflat(ctx, logarithm, factors.batch)


def determinant(ctx: Lowering, a: View) -> View:
    """That of each matrix. With two rows, to store the factors would take much longer than to find them."""
    stack = flat(ctx, a, 2)
    two_rows = 0 if stack.shape[0] == 1 else dim.equal(stack.shape[1], 2) * _own(ctx, Getrf, stack)
    factors = lu(ctx, a, unless=two_rows)._replace(batch=stack.shape[:1])

    def by_factors() -> View:
        sign, logarithm = sign_and_logarithm(ctx, factors)
        return ctx.map(sign.shape, lambda m: sign[m] * call("exp", logarithm[m]).cast(a.dtype))

    if two_rows == 0:
        return _unflat(ctx, by_factors(), a.shape[:-2])
    out = ctx.empty(stack.shape[:1], a.dtype)
    with ctx.only_if(two_rows):
        small.determinant_of_two(ctx, stack, out)
    with ctx.only_if(_otherwise(two_rows)):
        ctx.assign(out, by_factors())
    return _unflat(ctx, out, a.shape[:-2])


def cofactors(ctx: Lowering, a: View) -> View:
    """The determinant times the transposed inverse, which has a limit at a singular matrix.

    With both from one factorisation, the error of a tiny pivot cancels. If a pivot is 0, the triangle U that holds it
    is taken out of the factors, and its adjugate takes the place of the identity that is solved for.
    """
    factors = lu(ctx, a)
    packed = factors.lu  # U is its lower triangle, transposed
    singular = factors.singular
    shape = packed.shape
    regular = ctx.map(shape, lambda m, i, j: where(singular[m] & (j <= i), i.eq(j).cast(a.dtype), packed[m, i, j]))
    adjugates = ctx.map(shape, lambda _, i, j: i.eq(j).cast(a.dtype))
    with ctx.kernel(shape[:2]) as k, k.when(singular[k.index[0]]):
        _adjugate_row(k, packed, adjugates)
    without_u = Factors(regular, factors.pivots, singular, shape[:1])
    columns = _getrs(ctx, without_u, False, None, turned(adjugates))
    sign, logarithm = sign_and_logarithm(ctx, without_u)
    root = ctx.map(shape[:1], lambda m: call("exp", logarithm[m] / 2).cast(a.dtype))  # the determinant may not fit
    unscaled = columns if factors.transposed else turned(columns)
    result = ctx.map(shape, lambda m, i, j: unscaled[m, i, j] * root[m] * (root[m] * sign[m]))
    return _unflat(ctx, result, factors.batch)


def _adjugate_row(k: Builder, packed: View, rows: View) -> None:
    """Turn a row e of the identity into the y of y U = det(U) e: substitution that multiplies where it would divide."""
    m, row = k.index
    earlier_pivots = k.local(const(1, rows.dtype))
    with k.loop(0, rows.shape[2]) as i:
        pivot = k.keep(packed[m, i, i])
        element = k.local(where(i.eq(row), earlier_pivots.get(), 0))
        with k.loop(row, i) as j:
            known = k.read(rows, (m, row, j))
            element.set(element.get() - known * packed[m, i, j])
            k.store(rows, (m, row, j), known * pivot)
        k.store(rows, (m, row, i), element.get())
        earlier_pivots.set(earlier_pivots.get() * pivot)


# Cholesky


def _potrf(ctx: Lowering, a: View) -> tuple[View, View]:
    if ctx.target.potrf_keeps_zeros:
        roots = flat(ctx, ctx.map(a.shape, lambda *at: where(at[-1] <= at[-2], a[at], 0)), 2)
    else:
        roots = flat(ctx, ctx.copy(a), 2)
    info = _new_info(ctx, roots)
    ctx.invoke(Potrf(roots, info))
    return roots, info


def _cholesky_in_turn(ctx: Lowering, a: View, on_error: str) -> tuple[View, View]:
    """The factors, and which matrices have none."""
    roots, info = _potrf(ctx, a)
    count, n, _ = roots.shape
    has_rows = index(n) > 0

    def fails(m: Expr) -> Expr:
        """Libraries differ on whether NaN is a failure. It always spreads to the last element."""
        succeeded = info.load((m, 0), has_rows).eq(0) & (roots.load((m, n - 1, n - 1), has_rows) > 0)
        return has_rows & ~succeeded

    failed = ctx.map([count], fails)
    if on_error == "raise" and ctx.target.potrf_keeps_zeros:
        return roots, failed

    def element(m: Expr, i: Expr, j: Expr) -> Expr:
        value = where(j <= i, roots[m, i, j], 0)
        return where(failed[m], math.nan, value) if on_error == "nan" else value

    return ctx.map(roots.shape, element), failed


def cholesky(ctx: Lowering, a: View, lower: bool, on_error: str) -> View:
    """The triangular L of a = L L.T, or its transpose. If there is none, `on_error` says to "raise" or give "nan"."""

    def as_lower(x: View) -> View:
        return x if lower else turned(x)

    stack = as_lower(flat(ctx, a, 2))
    own = _own(ctx, Potrf, stack)
    if own == 0:
        roots, failed = _cholesky_in_turn(ctx, as_lower(a), on_error)
    else:
        roots = as_lower(ctx.empty(stack.shape, a.dtype))
        failed = ctx.empty(stack.shape[:1], BOOL)
        with ctx.only_if(own):
            small.cholesky(ctx, stack, roots, failed)
        with ctx.only_if(_otherwise(own)):
            for target, source in zip((roots, failed), _cholesky_in_turn(ctx, stack, on_error), strict=True):
                ctx.assign(target, source)
    if on_error == "raise":
        require_each(ctx, a.shape[:-2], lambda m: ~failed[m], INDEFINITE)
    return _unflat(ctx, as_lower(roots), a.shape[:-2])
