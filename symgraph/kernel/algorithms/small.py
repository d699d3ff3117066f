"""Our own LU, Cholesky and substitution for stacks of small matrices, a lane for each.

Every stack has one batch axis. LU factors lie as `Getrf` leaves them, so that either side can use the other's.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from symgraph.dim import Dim
from symgraph.dtype import BOOL, INT32, INT64
from symgraph.kernel.algorithms.stacks import Lanes, Own, across, turned
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

GROUP = 4
Span: TypeAlias = "tuple[Expr | Dim, Expr | Dim]"  # the first position, and the one after the last


class Triangle(NamedTuple):
    """The part of a matrix that one substitution reads."""

    lower: bool
    unit: bool = False  # the diagonal is taken to be 1


class System(NamedTuple):
    """A stack of systems that are solved by substitution with each of some triangles of `a` in turn.

    Rows are swapped as `pivots` say before that, or if not `pivots_first` are swapped back after it.
    The solution is NaN where `failed` is given and true.
    """

    a: View
    triangles: Sequence[Triangle]
    pivots: View | None = None
    pivots_first: bool = True
    failed: View | None = None


def _less_products(
    k: Builder, starts: Sequence[Expr], a: Own, rows: Sequence[Expr], b: Own, column: Expr, span: Span
) -> list[Expr]:
    """Each of `starts`, less the products of its row of `a` and one column of `b` over the positions in `span`."""
    totals = [k.local(start) for start in starts]
    with k.loop(*span) as p:
        factor = -b[p, column]
        for total, row in zip(totals, rows, strict=True):
            total.set(fma(a[row, p], factor, total.get()))
    return [total.get() for total in totals]


def _in_groups(k: Builder, start: Expr | int, stop: Dim) -> Iterator[list[Expr]]:
    """Two loops that cover a range, GROUP positions at a time and then singly. Sums in a group overlap in time."""
    if stop == 1 and isinstance(start, int):
        yield [const(0, INT64)]
        return
    groups = (index(stop) - start) // GROUP
    with k.loop(0, groups) as group:
        yield [group * GROUP + start + offset for offset in range(GROUP)]
    with k.loop(groups * GROUP + start, stop) as position:
        yield [position]


def lu(ctx: Lowering, stack: View, packed: View, pivots: View, singular: View) -> None:
    """Crout's order, a column at a time, which keeps each sum in a register."""
    count, n, _ = stack.shape
    with across(ctx, count, stack.dtype, work=n * n * (n + 8)) as k:
        a = k.scratch((n, n), stack.dtype)
        k.assign(a.T, k.matrix(stack))
        is_singular = k.local(const(False, BOOL))
        with k.loop(0, n) as j:
            with k.loop(1, j) as i:
                [a[i, j]] = _less_products(k, [a[i, j]], a, [i], a, j, (0, i))
            largest = k.local(const(-1, a.dtype))
            best = k.local(j.cast(INT32))
            for rows in _in_groups(k, j, n):
                elements = _less_products(k, [a[i, j] for i in rows], a, rows, a, j, (0, j))
                for i, element in zip(rows, elements, strict=True):
                    a[i, j] = element
                    is_larger = (abs(element) > largest.get()) | element.ne(element)  # a NaN must not pass for 0
                    largest.set(where(is_larger, abs(element), largest.get()))
                    best.set(where(is_larger, i.cast(INT32), best.get()))
            k.matrix(pivots)[j] = best.get() + 1
            with k.when(j < index(n - 1)):
                _swap_rows(k, a, j, best.get())
            pivot = a[j, j]
            is_singular.set(is_singular.get() | pivot.eq(0))
            divisor = k.keep(where(pivot.eq(0), 1, pivot))
            with k.loop(j + 1, n) as i:
                a[i, j] = a[i, j] / divisor
        k.assign(k.matrix(packed), a.T)
        k.matrix(singular)[()] = is_singular.get()


def _swap_rows(k: Builder, a: Own, one: Expr, other: Expr) -> None:
    with k.loop(0, a.shape[1]) as column:
        first = a[one, column]
        second = a[other, column]
        a[other, column] = first
        a[one, column] = second


def determinant_of_two(ctx: Lowering, stack: View, out: View) -> None:
    """The product of the two pivots, which unlike the plain formula overflows only if the determinant does."""
    with ctx.kernel(out.shape) as k:
        [m] = k.index
        swaps = abs(stack[m, 0, 1]) > abs(stack[m, 0, 0])
        pivot, beside = _swapped(swaps, stack[m, 0, 0], stack[m, 0, 1])
        below, corner = _swapped(swaps, stack[m, 1, 0], stack[m, 1, 1])
        rest = fma(-beside / where(pivot.eq(0), 1, pivot), below, corner)
        k.store(out, m, where(swaps, -pivot, pivot) * rest + 0)  # no -0


def _swapped(condition: Expr, one: Expr, other: Expr) -> tuple[Expr, Expr]:
    return where(condition, other, one), where(condition, one, other)


def cholesky(ctx: Lowering, stack: View, roots: View, failed: View) -> None:
    """Lower triangles give lower triangular `roots`. That of a matrix that is not positive definite is all NaN."""
    count, n, _ = stack.shape
    with across(ctx, count, stack.dtype, work=n * n * (n + 8)) as k:
        a = k.matrix(stack)
        root = k.scratch((n, n), stack.dtype)
        is_definite = k.local(const(True, BOOL))
        with k.loop(0, n) as j:
            [square] = _less_products(k, [a[j, j]], root, [j], root.T, j, (0, j))
            is_definite.set(is_definite.get() & (square > 0))
            root[j, j] = pivot = call("sqrt", square)
            with k.loop(j + 1, n) as i:
                [rest] = _less_products(k, [a[i, j]], root, [i], root.T, j, (0, j))
                root[i, j] = rest / pivot
        succeeded = is_definite.get()
        zero = k.keep(where(succeeded, const(0, a.dtype), math.nan))
        out = k.matrix(roots)
        with k.loop(0, n) as i:
            with k.loop(0, i + 1) as j:
                out[i, j] = where(succeeded, root[i, j], zero)
            with k.loop(i + 1, n) as j:
                out[i, j] = zero
        k.matrix(failed)[()] = ~succeeded


def _substitute(k: Builder, a: Own, x: Own, triangle: Triangle) -> None:
    """Replace the columns of `x`. They are the inner loop, since none waits for another."""
    n, columns = x.shape
    with k.loop(0, n) as step:
        i = step if triangle.lower else index(n - 1) - step
        known = (0, i) if triangle.lower else (i + 1, n)
        pivot = None if triangle.unit else a[i, i]
        for group in _in_groups(k, 0, columns):
            rests = _less_products(k, [x[i, column] for column in group], x.T, group, a.T, i, known)
            for column, rest in zip(group, rests, strict=True):
                x[i, column] = rest if pivot is None else rest / pivot


def solve_by_matrices(ctx: Lowering, system: System, b: View, out: View) -> None:
    """A lane for each matrix, which takes all its right-hand sides."""
    count, n, columns = b.shape
    with across(ctx, count, b.dtype, work=n * (n + 8) * (columns + 2)) as k:
        a = _read_triangles(k, k.matrix(system.a), system.triangles)
        order = None if system.pivots is None else _order(k, k.matrix(system.pivots))
        x = k.scratch((columns, n), b.dtype).T
        with k.loop(0, n) as i:
            source = order[i] if order is not None and system.pivots_first else i
            with k.loop(0, columns) as column:
                x[i, column] = k.matrix(b)[source, column]
        for triangle in system.triangles:
            _substitute(k, a, x, triangle)
        failed = None if system.failed is None else k.matrix(system.failed)[()]
        with k.loop(0, n) as i:
            target = order[i] if order is not None and not system.pivots_first else i
            with k.loop(0, columns) as column:
                element = x[i, column]
                k.matrix(out)[target, column] = element if failed is None else where(failed, math.nan, element)


def _read_triangles(k: Lanes, a: Own, triangles: Sequence[Triangle]) -> Own:
    if len(triangles) > 1:
        return k.copy(a)
    n = a.shape[0]
    copy = k.scratch(a.shape, a.dtype)
    with k.loop(0, n) as i, k.loop(0, i + 1) if triangles[0].lower else k.loop(i, n) as j:
        copy[i, j] = a[i, j]
    return copy


def _order(k: Lanes, pivots: Own) -> Own:
    """The row that the swaps bring to each place."""
    [n] = pivots.shape
    order = k.scratch([n], INT32)
    with k.loop(0, n) as i:
        order[i] = i.cast(INT32)
    with k.loop(0, n) as i:
        other = pivots[i] - 1
        displaced = order[i]
        order[i] = order[other]
        order[other] = displaced
    return order


def solve_by_columns(ctx: Lowering, system: System, b: View, out: View) -> None:
    """A thread for each right-hand side, which works where the result lies."""
    count, n, columns = b.shape
    with ctx.kernel((count, columns)) as k:
        m, column = k.index
        x = Own(k, turned(out).shuffle([0, 1, 2, "x"]), (m, column))

        def swap(i: Expr) -> None:
            assert system.pivots is not None
            _swap_rows(k, x, i, system.pivots[m, i].cast(INT64) - 1)

        with k.loop(0, n) as i:
            x[i, 0] = b[m, i, column]
        if system.pivots is not None and system.pivots_first:
            with k.loop(0, n) as i:
                swap(i)
        for triangle in system.triangles:
            _substitute(k, Own(k, system.a, (m,)), x, triangle)
        if system.pivots is not None and not system.pivots_first:
            with k.loop(0, n) as i:
                swap(index(n - 1) - i)
        if system.failed is not None:
            with k.when(system.failed[m]), k.loop(0, n) as i:
                x[i, 0] = math.nan
