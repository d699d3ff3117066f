"""Householder reflections of small matrices, a lane for each.

A reflector is I - tau v v.T. As in LAPACK, whose signs these have, v starts with a 1, and the rest of it is kept in
the part of a column that it has turned to zeros.
"""

from __future__ import annotations

from typing import NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel.algorithms.scaling import roomy_exponent, scale_for
from symgraph.kernel.algorithms.stacks import Lanes, Own
from symgraph.kernel.expr import Expr, call, const, fma, index, maximum, where


def by_columns(k: Lanes, rows: Dim, columns: Dim, dtype: DType) -> Own:
    """A private matrix whose columns are contiguous, since the inner loops run down them."""
    return k.scratch((columns, rows), dtype).T


def copy_by_columns(k: Lanes, source: Own) -> Own:
    return k.copy(source.T).T


class Reflector(NamedTuple):
    """One whose v has its 1 in row `top`, and the rest below that in a `column` of `holder`."""

    holder: Own
    top: Expr
    column: Expr
    tau: Expr

    def apply(self, k: Lanes, target: Own, first: Expr) -> None:
        """Reflect the columns of `target` from `first` on."""
        rows, columns = target.shape
        with k.loop(first, columns) as j:
            head = target[self.top, j]
            total = k.local(head)
            with k.loop(self.top + 1, rows) as i:
                total.set(fma(self.holder[i, self.column], target[i, j], total.get()))
            weight = k.keep(-self.tau * total.get())
            target[self.top, j] = head + weight
            with k.loop(self.top + 1, rows) as i:
                target[i, j] = fma(self.holder[i, self.column], weight, target[i, j])


def eliminate(k: Lanes, a: Own, top: Expr, column: Expr, taus: Own) -> Reflector:
    """Clear a column below the row `top`, and reflect the columns to its right. The tau goes to `taus[column]`."""
    rows, _ = a.shape
    zero = const(0, a.dtype)
    largest = k.local(zero)
    with k.loop(top + 1, rows) as i:
        largest.set(maximum(abs(a[i, column]), largest.get()))
    is_clear = largest.get().eq(0)
    old = a[top, column]
    scale = k.keep(scale_for(maximum(abs(old), largest.get()), roomy_exponent(a.dtype)))

    head = old * scale
    squares = k.local(head * head)
    with k.loop(top + 1, rows) as i:
        element = a[i, column] * scale
        squares.set(fma(element, element, squares.get()))
    new = -call("copysign", call("sqrt", squares.get()), head)
    a[top, column] = where(is_clear, old, new / scale)
    tau = k.keep(where(is_clear, zero, (new - head) / new))
    taus[column] = tau
    factor = k.keep(where(is_clear, zero, 1 / (head - new)))
    with k.loop(top + 1, rows) as i:
        a[i, column] = a[i, column] * scale * factor

    reflector = Reflector(a, top, column, tau)
    reflector.apply(k, a, column + 1)
    return reflector


def product(k: Lanes, holder: Own, taus: Own, columns: Dim, below: int = 0) -> Own:
    """The first `columns` of the product of the reflectors in `holder`, whose 1s lie so far `below` its diagonal."""
    rows, _ = holder.shape
    [count] = taus.shape
    q = by_columns(k, rows, columns, holder.dtype)
    with k.each(columns, rows) as (j, i):
        q[i, j] = i.eq(j).cast(holder.dtype)
    with k.loop(0, count) as step:
        column = index(count - 1) - step
        Reflector(holder, column + below, column, taus[column]).apply(k, q, column + below)
    return q


def triangularise(k: Lanes, a: Own) -> Own:
    """Replace `a` with R and the reflectors of Q, and return their taus."""
    count = dim.minimum(*a.shape)
    taus = k.scratch([count], a.dtype)
    with k.loop(0, count) as j:
        eliminate(k, a, j, j, taus)
    return taus


def tridiagonalise(k: Lanes, a: Own) -> Own:
    """Replace the symmetric `a` with the diagonal and subdiagonal of Q.T a Q, and Q's reflectors. Return their taus."""
    count = dim.maximum(a.shape[0] - 2, 0)
    taus = k.scratch([count], a.dtype)
    with k.loop(0, count) as j:
        eliminate(k, a, j + 1, j, taus).apply(k, a.T, j + 1)
    return taus


def bidiagonalise(k: Lanes, a: Own) -> tuple[Own, Own]:
    """Replace the tall `a` with the diagonal and superdiagonal of Q.T a P, and return the taus of Q and of P.

    Q's reflectors are left below those diagonals, and P's above.
    """
    _, columns = a.shape
    left = k.scratch([columns], a.dtype)
    right = k.scratch([dim.maximum(columns - 2, 0)], a.dtype)
    with k.loop(0, columns) as j:
        eliminate(k, a, j, j, left)
        with k.when(j < right.shape[0]):
            eliminate(k, a.T, j + 1, j, right)
    return left, right
