"""The exponential of each matrix of a stack, by scaling and squaring.

Al-Mohy and Higham, "A new scaling and squaring algorithm for the matrix exponential" (2009), always with the Padé
approximant of degree 13, so that the values decide nothing but the number of squarings.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgraph.dtype import BOOL, INT32, INT64, DType
from symgraph.kernel.algorithms import factor
from symgraph.kernel.algorithms.matmul import matmul
from symgraph.kernel.algorithms.scaling import limits
from symgraph.kernel.expr import Expr, call, const, index, maximum, where
from symgraph.kernel.lowering import Element, Lowering
from symgraph.kernel.view import View

DEGREE = 13
REACH = 4.25  # the norm up to which the approximant is exact in float64
TERMS = [math.comb(DEGREE, k) / math.perm(2 * DEGREE, k) for k in range(DEGREE + 1)]  # of its numerator
ERROR_POWER = 2 * DEGREE + 1  # that of the first term of its error
ERROR_TERM = 1 / (math.comb(2 * DEGREE, DEGREE) * math.factorial(ERROR_POWER))
HEADROOM = 32  # bits by which a column's sum may exceed the largest float


def _log2(x: Expr) -> Expr:
    return call("log", x) / math.log(2)


def _halved(x: Expr, times: Expr) -> Expr:
    """x / 2**times, exactly. It takes two factors, since one might be below the normal numbers."""
    info = limits(x.dtype)
    for part in times >> 1, times - (times >> 1):
        exponent = (info.maxexp - 1 - part).cast(INT64 if x.dtype.size == 8 else INT32)
        x = x * (exponent << info.nmant).bitcast(x.dtype)
    return x


def _lesser(estimate: Expr, bound: Expr) -> Expr:
    """`bound`, also if the estimate has overflowed to NaN."""
    return where(estimate < bound, estimate, bound)


def _log2_norms(ctx: Lowering, a: View) -> View:
    """Those of the largest column sum of each matrix."""
    sums = ctx.reduce(a.shape, [1], "add", lambda *at: abs(a[at]) * 2.0**-HEADROOM)
    largest = ctx.reduce(sums.shape, [1], "maximum", lambda *at: sums[at])
    return ctx.map(largest.shape, lambda m: _log2(largest[m]) + HEADROOM)


def _even_powers(ctx: Lowering, a: View) -> tuple[View, View, View]:
    second = matmul(ctx, a, a)
    fourth = matmul(ctx, second, second)
    return second, fourth, matmul(ctx, fourth, second)


def _halvings(ctx: Lowering, a: View) -> View:
    """An int32 for each matrix, which is 0 if that is not finite. Too many would cost accuracy, as would too few."""
    count, n, _ = a.shape
    norms = _log2_norms(ctx, a)

    def to_reach(log2_size: Expr) -> Expr:
        return maximum(call("ceil", log2_size - math.log2(REACH)), 0)

    enough = ctx.map([count], lambda m: where(norms[m] < math.inf, to_reach(norms[m]), 0))

    # The powers of a matrix that is far from normal grow more slowly than its norm suggests.
    _, fourth, sixth = (_log2_norms(ctx, power) for power in _even_powers(ctx, a))
    fewer = ctx.map([count], lambda m: _lesser(to_reach(maximum(fourth[m] / 4, sixth[m] / 6)), enough[m]))

    # But if that is by cancellation, their rounding errors do not.
    sizes = ctx.map(a.shape, lambda m, i, j: abs(_halved(a[m, i, j], fewer[m].cast(INT32))))
    sums = ctx.full((count, n), 1, a.dtype)
    with ctx.loop(ERROR_POWER):
        ctx.assign(sums, ctx.reduce(a.shape, [1], "add", lambda m, i, j: sums[m, i] * sizes[m, i, j]))
    growth = ctx.reduce(sums.shape, [1], "maximum", lambda *at: sums[at])

    def halvings(m: Expr) -> Expr:
        tolerance = float(limits(a.dtype).eps) / 2
        excess = _log2(growth[m]) - (norms[m] - fewer[m]) + math.log2(ERROR_TERM / tolerance)
        more = maximum(call("ceil", excess / (2 * DEGREE)), 0)
        return _lesser(fewer[m] + more, enough[m]).cast(INT32)

    return ctx.map([count], halvings)


def _approximant(ctx: Lowering, a: View) -> View:
    powers = _even_powers(ctx, a)

    def combination(terms: Sequence[float], at: Sequence[Expr]) -> Expr:
        return sum((power[at] * term for power, term in zip(powers, terms, strict=True)), const(0, a.dtype))

    def polynomial(terms: Sequence[float]) -> View:
        """That of a @ a which has these seven terms."""
        high = matmul(ctx, powers[-1], ctx.map(a.shape, lambda *at: combination(terms[4:], at)))

        def element(*at: Expr) -> Expr:
            return high[at] + combination(terms[1:4], at) + at[1].eq(at[2]).cast(a.dtype) * terms[0]

        return ctx.map(a.shape, element)

    even = polynomial(TERMS[::2])
    odd = matmul(ctx, a, polynomial(TERMS[1::2]))
    denominator = ctx.map(a.shape, lambda *at: even[at] - odd[at])
    twice_odd = ctx.map(a.shape, lambda *at: 2 * odd[at])
    change = factor.solve(ctx, factor.lu(ctx, denominator), twice_odd, on_error="nan")
    return ctx.map(a.shape, lambda m, i, j: change[m, i, j] + i.eq(j).cast(a.dtype))


def _most_halvings(dtype: DType) -> int:
    return int(limits(dtype).maxexp) + HEADROOM


def exponential(ctx: Lowering, a: View) -> View:
    """`a` has one batch axis. A matrix that is not finite gives NaN, but for what its being triangular settles."""
    halvings = _halvings(ctx, a)
    is_upper = ctx.reduce(a.shape, [1, 2], "and", lambda m, i, j: (i <= j) | a[m, i, j].eq(0))
    is_lower = ctx.reduce(a.shape, [1, 2], "and", lambda m, i, j: (i >= j) | a[m, i, j].eq(0))

    def mended(element: Element, squarings: Expr) -> View:
        """The zeros and the diagonal of a triangular matrix are known exactly, after any number of squarings."""

        def exact(m: Expr, i: Expr, j: Expr) -> Expr:
            diagonal = call("exp", _halved(a[m, i, j], maximum(halvings[m] - squarings, 0)))
            is_zero = (is_upper[m] & (i > j)) | (is_lower[m] & (i < j))
            return where(is_zero, 0, where((is_upper[m] | is_lower[m]) & i.eq(j), diagonal, element(m, i, j)))

        return ctx.map(a.shape, exact)

    root = _approximant(ctx, ctx.map(a.shape, lambda m, i, j: _halved(a[m, i, j], halvings[m])))
    result = mended(lambda *at: root[at], const(0, INT32))
    done = ctx.full((), False, BOOL)
    with ctx.loop(_most_halvings(a.dtype), done) as step:
        squarings = index(step).cast(INT32) + 1
        square = matmul(ctx, result, result)

        def squared(m: Expr, i: Expr, j: Expr) -> Expr:
            return where(squarings <= halvings[m], square[m, i, j], result[m, i, j])

        ctx.assign(result, mended(squared, squarings))
        ctx.assign(done, ctx.reduce(halvings.shape, [0], "and", lambda m: halvings[m] <= squarings))
    return result
