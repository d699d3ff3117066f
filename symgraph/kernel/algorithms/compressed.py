"""Sparse matrices that are compressed by row or by column. A *line* is one of those rows or columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import BOOL, INT32, INT64, UINT32
from symgraph.kernel.algorithms.sorting import bisect
from symgraph.kernel.builder import Builder
from symgraph.kernel.compound import Compound
from symgraph.kernel.expr import Expr, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

MALFORMED = "the sparse matrix is malformed."


class Compressed(Compound):
    """Line i has `data[indptr[i]:indptr[i + 1]]` at the same stretch of `indices`, which rise.

    Kernels run on after a failed check. They reach entries through `span`, which is empty unless all is `valid`.
    A matrix that is known to be sound has no such flag.
    """

    def __init__(
        self, shape: Sequence[Dim], by_row: bool, data: View, indices: View, indptr: View, valid: View | None = None
    ) -> None:
        super().__init__(shape, data.dtype)
        self.by_row = by_row
        self.data = data
        self.indices = indices
        self.indptr = indptr
        self.valid = valid
        self.lines, self.width = shape if by_row else shape[::-1]
        self.entries = indices.shape[0]

    def with_data(self, data: View) -> Compressed:
        return Compressed(self.shape, self.by_row, data, self.indices, self.indptr, self.valid)

    def transposed(self) -> Compressed:
        return Compressed(self.shape[::-1], not self.by_row, self.data, self.indices, self.indptr, self.valid)

    def parts(self, ctx: Lowering) -> Sequence[View]:
        outlines = [ctx.empty([0, size], BOOL) for size in self.shape]
        return [self.data, ctx.cast(self.indices, INT32), ctx.cast(self.indptr, INT32), *outlines]

    def trusted(self, ctx: Lowering) -> Compressed:
        ctx.same(self.data.shape[0], self.entries, MALFORMED)
        ctx.same(self.indptr.shape[0], self.lines + 1, MALFORMED)
        ctx.require(dim.less(dim.maximum(self.entries, dim.maximum(*self.shape)), 2**31), MALFORMED)
        ctx.require(dim.at_most(self.entries, self.lines * self.width), MALFORMED)
        return Compressed(self.shape, self.by_row, *[in_order(ctx, x) for x in (self.data, self.indices, self.indptr)])

    def checked(self, ctx: Lowering) -> Compressed:
        """What a device makes of it is not checked again, so there the order of the indices is checked too."""
        x = self.trusted(ctx)._in_bounds(ctx)
        return x if ctx.target.shares_host_memory else x._rising(ctx)

    def fully_checked(self, ctx: Lowering) -> Compressed:
        """Like `checked`, but on any device the call also raises if the indices of a line fall, or repeat."""
        return self.trusted(ctx)._in_bounds(ctx)._rising(ctx)

    def _valid_if(self, ctx: Lowering, holds: Expr, message: str) -> Compressed:
        valid = ctx.empty((), BOOL)
        with ctx.kernel(()) as k:
            k.check(holds, ValueError, message)
            k.store(valid, (), holds if self.valid is None else holds & self.valid[()])
        return Compressed(self.shape, self.by_row, self.data, self.indices, self.indptr, valid)

    def _in_bounds(self, ctx: Lowering) -> Compressed:
        def is_outside(at: Expr) -> Expr:
            position = self.indices[at]
            if position.dtype is INT32:  # a negative one is then large
                return (position.cast(UINT32) >= index(self.width).cast(UINT32)).cast(INT32)
            position = position.cast(INT64)
            return ((position < 0) | (position >= index(self.width))).cast(INT32)

        outside = ctx.reduce([self.entries], [0], "or", is_outside)
        falls = ctx.reduce([self.lines], [0], "or", lambda i: (self.indptr[i + 1] < self.indptr[i]).cast(INT32))
        ends = self.indptr[0].eq(0) & self.indptr[self.lines].cast(INT64).eq(index(self.entries))
        return self._valid_if(ctx, ends & (outside[()] | falls[()]).eq(0), MALFORMED)

    def _rising(self, ctx: Lowering) -> Compressed:
        """Indices may fall only where a line starts. Counting both needs no loop over a line, so runs in vectors."""

        def falls_at_start(line: Expr) -> Expr:
            start, stop = self.span(line)
            follows = (start > 0) & (start < stop)
            return (follows & (self.indices.load(start, follows) <= self.indices.load(start - 1, follows))).cast(INT32)

        pairs = dim.maximum(self.entries - 1, 0)
        falls = ctx.reduce([pairs], [0], "add", lambda at: (self.indices[at + 1] <= self.indices[at]).cast(INT32))
        allowed = ctx.reduce([self.lines], [0], "add", falls_at_start)
        return self._valid_if(ctx, falls[()].eq(allowed[()]), "the indices of the sparse matrix are out of order.")

    def if_valid(self, position: Expr) -> Expr:
        """An index or a pointer as an int64, or 0 if the matrix has failed its check."""
        return position.cast(INT64) if self.valid is None else where(self.valid[()], position.cast(INT64), 0)

    def span(self, line: Expr, exists: Expr | None = None) -> tuple[Expr, Expr]:
        """Where the entries of a line start and stop."""
        start, stop = [self.if_valid(self.indptr.load(at, exists)) for at in (line, line + 1)]
        return start, stop

    def trips(self) -> Dim:
        """The usual entries in a line, and one more for starting it."""
        return self.entries // dim.maximum(self.lines, 1) + 1

    @contextmanager
    def each_entry(self, ctx: Lowering) -> Iterator[tuple[Builder, Expr, Sequence[Expr]]]:
        """A kernel whose block runs for each entry. It is given the entry's number, and its row and column."""
        with ctx.kernel([self.lines]) as k:
            [line] = k.index
            with k.loop(*self.span(line), self.trips()) as at:
                yield k, at, (line, self.indices[at]) if self.by_row else (self.indices[at], line)

    def map(self, ctx: Lowering, dtype: str, element: Callable[[Expr, Sequence[Expr]], Expr]) -> Compressed:
        """The same structure, with values that are a function of each entry's value and its position."""
        data = ctx.empty([self.entries], dtype)
        with self.each_entry(ctx) as (k, at, position):
            k.store(data, at, element(self.data[at], position))
        return self.with_data(data)


def in_order(ctx: Lowering, x: View) -> View:
    """In C order, so that a computed index needs no multiplication, and a vector no gather."""
    return ctx.reshape(x, x.shape)


def to_dense(ctx: Lowering, x: Compressed) -> View:
    out = ctx.full(x.shape, 0, x.dtype)
    with x.each_entry(ctx) as (k, at, position):
        k.store(out, position, k.read(out, position) + x.data[at])
    return out


def line_numbers(ctx: Lowering, indptr: View, entries: Dim) -> View:
    """The line of each entry. `indptr` need not have been checked."""
    lines = dim.maximum(indptr.shape[0] - 1, 0)
    out = ctx.full([entries], 0, INT32)
    with ctx.kernel([lines]) as k:
        [line] = k.index
        start = maximum(indptr[line].cast(INT64), 0)
        stop = minimum(indptr[line + 1].cast(INT64), index(entries))
        with k.loop(start, stop, entries // dim.maximum(lines, 1) + 1) as at:
            k.store(out, at, line.cast(INT32))
    return out


def elements(ctx: Lowering, x: Compressed, rows: View, columns: View) -> View:
    """The element at each of some positions, which are in bounds."""
    lines, wanted = (rows, columns) if x.by_row else (columns, rows)
    out = ctx.empty(rows.shape, x.dtype)
    with ctx.kernel(rows.shape) as k:
        start, stop = x.span(lines[k.index])
        at = bisect(k, start, stop, lambda middle: x.indices[middle].cast(INT64) < wanted[k.index])
        inside = at < stop
        is_stored = inside & x.indices.load(at, inside).cast(INT64).eq(wanted[k.index])
        k.store(out, k.index, x.data.load(at, is_stored))
    return out
