"""Products with so few rows that they take as long as their matrix takes to read. It is read once, where it lies.

The lines that are read side by side are taken from far apart, so that each continues the one before it. A prefetcher
then follows a few long streams, which is half as fast again as starting anew on every group of neighbouring lines.
"""

from __future__ import annotations

from functools import cache

from symgraph.dtype import DType
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import fma
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Launch, Operand, Region, copy, fill
from symgraph.kernel.planned import Planning
from symgraph.kernel.routines import Gemm

HEIGHT = 4  # rows that share each load of the matrix
DEPTH = 8  # rows of the matrix that a CPU reads side by side
LONG = 32  # a matrix with shorter lines leaves too many lanes idle

BATCH, ROW, COLUMN = range(3)


def is_across(planning: Planning, y: Region) -> bool:
    """Whether lanes would be the columns of `y`, rather than its rows."""
    return planning.target.vectorises and typical(y.shape[COLUMN]) > 1 and typical(y.strides[COLUMN]) == 1


def streamed(planning: Planning, product: Gemm[Region]) -> list[Launch] | None:
    """The launches of a product with no empty axis. None if the lines of y are too short. Both may hold halves."""
    across = is_across(planning, product.y)
    if typical(product.y.shape[COLUMN if across else ROW]) < LONG:
        return None
    stream = _Stream(planning, product.x, product.y, product.out.dtype)
    parts = stream.across_rows() if across else stream.along_columns()
    return [*stream.launches, _finish(planning, parts, product.alpha, product.out, product.add)]


def _walk(region: Region, start: int, *strides: int) -> Operand:
    return region.moved(start).walked(*strides)


def _groups(length: int, size: int) -> list[tuple[int, int, int]]:
    """The start, count and size of the whole groups in `length`, and of the single items that are left."""
    whole = length // size
    return [group for group in ((0, whole, size), (whole * size, length % size, 1)) if group[1] > 0]


class _Stream:
    """Launches that read `y` once. The rows of `x` go in tiles, of which the last is filled up with zeros."""

    def __init__(self, planning: Planning, x: Region, y: Region, dtype: DType) -> None:
        self.planning = planning
        self.y = y
        self.dtype = dtype
        batch, m, k = x.shape
        self.height = min(typical(m), HEIGHT)
        self.tiles = -(-m // self.height)
        self.rows = self.tiles * self.height
        self.x = planning.room((batch, self.rows, k), dtype)
        self.launches = [copy(x, self.x._replace(shape=x.shape), planning.nodes)]
        if self.rows > m:
            spare = self.x.moved(m * k)._replace(shape=(batch, self.rows - m, k))
            self.launches.append(fill(spare, 0, planning.nodes))

    def across_rows(self) -> list[Region]:
        """Lanes are columns. A few rows of `y` at a time are read from end to end, and added to all the sums."""
        x, y, height = self.x, self.y, self.height
        batch, k, n = y.shape
        y_batch, down, _ = y.at.strides
        parts = []
        for start, count, depth in _groups(k, DEPTH):
            sums = self.planning.room((batch, self.rows, n), self.dtype)
            terms = [start + p * count for p in range(depth)]
            operands = [_walk(y, p * down, y_batch, down, 0, 1) for p in terms]
            operands += [_walk(x, r * k + p, self.rows * k, 1, height * k, 0) for p in terms for r in range(height)]
            operands += [_walk(sums, r * n, self.rows * n, 0, height * n, 1) for r in range(height)]
            body = _across_body(y.dtype, self.dtype, height, depth)
            self.launches.append(Launch(body, (batch, count, self.tiles, n), operands, [], self.planning.nodes))
            parts.append(sums)
        return parts

    def along_columns(self) -> list[Region]:
        """A plain reduction, in which each load serves a few rows of `x`, or a few columns of `y`."""
        x, y, height, rows = self.x, self.y, self.height, self.rows
        batch, k, n = y.shape
        y_batch, down, across = y.at.strides
        sums = self.planning.room((batch, n, rows), self.dtype)
        for start, count, width in _groups(n, HEIGHT // height if self.planning.target.vectorises else 1):
            columns = [start + c * count for c in range(width)]
            operands = [_walk(y, j * across, y_batch, across, 0, down) for j in columns]
            operands += [_walk(x, r * k, rows * k, 0, height * k, 1) for r in range(height)]
            for j in columns:
                operands += [_walk(sums, j * rows + r, n * rows, rows, height, 0) for r in range(height)]
            body = _along_body(y.dtype, self.dtype, height, width)
            self.launches.append(Launch(body, (batch, count, self.tiles, k), operands, [], self.planning.nodes))
        return [sums.transposed()]


@cache
def _across_body(stored: DType, dtype: DType, height: int, depth: int) -> Body:
    """Its locals make it a kernel whose loops stay in the order given, so that `y` is read only once."""
    k = BodyBuilder()
    first, *others = [k.operand(stored)[0].cast(dtype) for _ in range(depth)]
    totals = [k.keep(k.operand(dtype)[0] * first) for _ in range(height)]
    for weight in others:
        totals = [k.keep(fma(k.operand(dtype)[0], weight, total)) for total in totals]
    for total in totals:
        k.reduce(k.operand(dtype), "add", total)
    return k.body()


@cache
def _along_body(stored: DType, dtype: DType, height: int, width: int) -> Body:
    k = BodyBuilder()
    weights = [k.operand(stored)[0].cast(dtype) for _ in range(width)]
    factors = [k.operand(dtype)[0] for _ in range(height)]
    for weight in weights:
        for factor in factors:
            k.reduce(k.operand(dtype), "add", factor * weight)
    return k.body()


def _finish(planning: Planning, parts: list[Region], alpha: Region | None, out: Region, add: bool) -> Launch:
    operands = [*(part.at for part in parts), out.at]
    if alpha is not None:
        operands.append(_walk(alpha, 0, 0, 0, 0))
    return Launch(_finish_body(out.dtype, len(parts), alpha is not None, add), out.shape, operands, [], planning.nodes)


@cache
def _finish_body(dtype: DType, parts: int, scaled: bool, add: bool) -> Body:
    """The operands are the partial sums, the result, and perhaps the scale."""
    k = BodyBuilder()
    first, *others = [k.operand(dtype)[0] for _ in range(parts)]
    value = sum(others, first)
    out = k.operand(dtype)
    if scaled:
        value *= k.operand(dtype)[0]
    k.store(out, 0, value + out[0] if add else value)
    return k.body()
