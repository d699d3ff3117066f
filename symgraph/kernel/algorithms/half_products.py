"""Matrix products with an operand that was widened from float16 or bfloat16.

A product with few rows takes as long as its matrix takes to read, so it reads the halves themselves. A large one
widens them and calls the library.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import ClassVar, TypeVar

from symgraph.dtype import DType
from symgraph.kernel.algorithms.matmul import matmul, squeezed_empty, tiled
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import fma
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Command, Invocation, Launch, Operand, Region, copy, fill
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call, Gemm
from symgraph.kernel.view import View

A = TypeVar("A")

HEIGHT = 4  # rows that share each load of the matrix
DEPTH = 8  # rows of the matrix that a CPU reads side by side
FEW_ROWS = 16  # beyond these the library makes up for the widening
FEW_ROWS_ACROSS = 24
LONG = 32  # a matrix with shorter lines leaves too many lanes idle
SMALL = 4096  # multiplications; below this, one kernel beats several launches
LARGE = 40_000  # and below this, a library gains nothing on that kernel

BATCH, ROW, COLUMN = range(3)


def product(
    ctx: Lowering, x: View, y: View, alpha: View | None = None, into: View | None = None, any_alpha: bool = False
) -> View:
    """Like `matmul`, which it is unless an operand was cast from halves."""
    batch, m, k = map(ctx.facts.find, x.shape)
    n = ctx.facts.find(y.shape[COLUMN])
    left = x.before_widening()
    right = y.before_widening()
    if (left is x and right is y) or m == n == 1 or k == 1:
        return matmul(ctx, x, y, alpha, into, any_alpha=any_alpha)
    out = into or squeezed_empty(ctx, (batch, m, n), x.dtype)
    add = into is not None
    with ctx.aside() as fallback:
        tiled(ctx, Gemm(left, right, alpha, out, add=add))
    # A cast from before a loop serves all its steps. Any other is dropped, unless something else reads it.
    ready_x = x if x.buffer.depth < ctx.depth else left
    ready_y = y if y.buffer.depth < ctx.depth else right
    routine = HalfGemm(left, right, ready_x, ready_y, alpha, out, add=add, any_alpha=any_alpha)
    ctx.steps.append(Call(routine, ctx.node, fallback))
    return out


@dataclass(eq=False, repr=False)
class HalfGemm(Planned[A]):
    """`Gemm`, where x or y holds halves. `ready_x` and `ready_y` are the same values, perhaps widened already."""

    name = "half_gemm"
    reads: ClassVar = {"x": 2, "y": 2, "ready_x": 2, "ready_y": 2, "alpha": 0}
    writes: ClassVar = {"out": 2}
    batch_axes = 1

    x: A
    y: A
    ready_x: A
    ready_y: A
    alpha: A | None
    out: A
    _: KW_ONLY
    add: bool = False
    any_alpha: bool = False

    def commands(self: HalfGemm[Region], planning: Planning) -> list[Command]:
        x, y, out = self.x, self.y, self.out
        _, m, n = out.shape
        if m * n * x.shape[COLUMN] < SMALL:
            return planning.fallback()
        if x.dtype.is_half and (n < m or not y.dtype.is_half):  # the larger matrix of halves is the one to stream
            x, y, out = y.transposed(), x.transposed(), out.transposed()
        is_across = planning.target.vectorises and y.shape[COLUMN] > 1 and y.at.strides[COLUMN] == 1
        is_few = x.shape[ROW] <= (FEW_ROWS_ACROSS if is_across else FEW_ROWS)
        if is_few and y.shape[COLUMN if is_across else ROW] >= LONG:
            stream = _Stream(planning, x, y, out.dtype)
            parts = stream.across_rows() if is_across else stream.along_columns()
            return [*stream.launches, _finish(planning, parts, self.alpha, out, self.add)]
        if m * n * x.shape[COLUMN] < LARGE or not planning.target.supports(Gemm, out.dtype):
            return planning.fallback()
        copies: list[Command] = []
        x, y = (_widened(planning, operand, out.dtype, copies) for operand in (self.ready_x, self.ready_y))
        gemm = Gemm(x, y, self.alpha, self.out, add=self.add, any_alpha=self.any_alpha)
        return [*copies, Invocation(gemm, planning.fallback, planning.nodes)]


def _widened(planning: Planning, x: Region, dtype: DType, commands: list[Command]) -> Region:
    """`x` in `dtype`, laid out as it is: the library takes a matrix either way up, and one that the batch repeats."""
    if x.dtype is dtype:
        return x
    if x.at.strides[ROW] == 1 and x.at.strides[COLUMN] > 1:
        return _widened(planning, x.transposed(), dtype, commands).transposed()
    is_repeated = x.at.strides[BATCH] == 0
    wide = planning.room((1, *x.shape[ROW:]) if is_repeated else x.shape, dtype)
    commands.append(copy(x, wide, planning.nodes))
    return Region(_walk(wide, 0, 0, *wide.at.strides[ROW:]), x.shape, dtype) if is_repeated else wide


def _walk(region: Region, start: int, *strides: int) -> Operand:
    return region.at._replace(offset=region.at.offset + start, strides=strides)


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
        self.height = HEIGHT if m >= HEIGHT else int(m)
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
            terms = [start + p for p in range(depth)]
            operands = [_walk(y, p * down, y_batch, depth * down, 0, 1) for p in terms]
            operands += [_walk(x, r * k + p, self.rows * k, depth, height * k, 0) for p in terms for r in range(height)]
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
            columns = [start + c for c in range(width)]
            operands = [_walk(y, j * across, y_batch, width * across, 0, down) for j in columns]
            operands += [_walk(x, r * k, rows * k, 0, height * k, 1) for r in range(height)]
            for j in columns:
                operands += [_walk(sums, j * rows + r, n * rows, width * rows, height, 0) for r in range(height)]
            body = _along_body(y.dtype, self.dtype, height, width)
            self.launches.append(Launch(body, (batch, count, self.tiles, k), operands, [], self.planning.nodes))
        return [sums.transposed()]


@cache
def _across_body(half: DType, dtype: DType, height: int, depth: int) -> Body:
    """Its locals make it a kernel whose loops stay in the order given, so that `y` is read only once."""
    k = BodyBuilder()
    first, *others = [k.operand(half)[0].cast(dtype) for _ in range(depth)]
    totals = [k.keep(k.operand(dtype)[0] * first) for _ in range(height)]
    for weight in others:
        totals = [k.keep(fma(k.operand(dtype)[0], weight, total)) for total in totals]
    for total in totals:
        k.reduce(k.operand(dtype), "add", total)
    return k.body()


@cache
def _along_body(half: DType, dtype: DType, height: int, width: int) -> Body:
    k = BodyBuilder()
    weights = [k.operand(half)[0].cast(dtype) for _ in range(width)]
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
