"""Matrix products with an operand that was widened from float16 or bfloat16.

A product with few rows takes as long as its matrix takes to read, so it reads the halves themselves. Any other widens
them and calls the library. Which it is depends on sizes, so each way is a loop that runs once or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from symgraph import dim
from symgraph.dim import Dim
from symgraph.kernel.algorithms.matmul import matmul
from symgraph.kernel.expr import Expr, fma, index, minimum
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import Buffer, View, reduction

HEIGHT = 4  # rows that share each load of the matrix
DEPTH = 8  # rows of the matrix that a CPU reads side by side
FEW_ROWS = 12  # beyond these the library makes up for the widening
FEW_ROWS_ACROSS = 24
LONG = 32  # a matrix with shorter lines leaves too many lanes idle

Finish = Callable[[View, View], None]  # puts sums, which may have spare rows, into a view of the result


def product(
    ctx: Lowering, x: View, y: View, alpha: View | None = None, into: View | None = None, any_alpha: bool = False
) -> View:
    """Like `matmul`, which it is unless an operand was cast from halves."""
    batch, m, k = map(ctx.facts.find, x.shape)
    n = ctx.facts.find(y.shape[2])
    left = x.before_widening()
    right = y.before_widening()
    if (left is x and right is y) or m == n == 1 or k == 1:
        return matmul(ctx, x, y, alpha, into, any_alpha=any_alpha)
    out = into or ctx.empty((batch, m, n), x.dtype)

    def finish(target: View, sums: View) -> None:
        with ctx.kernel(target.shape) as kernel:
            value = sums[kernel.index]
            if alpha is not None:
                value *= alpha[()]
            kernel.store(target, kernel.index, value if into is None else value + target[kernel.index])

    few_rows: Dim = 0
    few_columns: Dim = 0
    if right is not y:
        few_rows = _stream(ctx, 1 if left is x else dim.at_most(m, n), left, right, out, finish)
    if left is not x:
        rows, matrix, turned = [view.shuffle([0, 2, 1]) for view in (right, left, out)]
        few_columns = _stream(ctx, 1 if right is y else dim.less(n, m), rows, matrix, turned, finish)
    with ctx.loop(1 - few_rows - few_columns):
        x, y = _widened_again(ctx, x), _widened_again(ctx, y)
        matmul(ctx, x, y, alpha, out, add=into is not None, any_alpha=any_alpha)
    return out


def _widened_again(ctx: Lowering, wide: View) -> View:
    """The same view of a cast of its own, which is made only if the enclosing branch runs."""
    narrow = wide.buffer.widened_from
    if narrow is None or wide.buffer.depth < ctx.depth - 1:  # one from before a loop serves all its steps
        return wide
    if narrow.ndim < 2:
        return View(ctx.copy(narrow, wide.dtype).buffer, wide.shape, wide.position)
    # The library takes a matrix either way up, so one that lies column by column is not turned.
    *_, rows, columns = narrow.shape
    is_turned = dim.equal(narrow.strides[-2], 1) * dim.less(1, rows)
    dense = ctx.empty(narrow.shape, wide.dtype).buffer
    strides = [*dense.strides[:-2], dim.select(is_turned, 1, columns), dim.select(is_turned, rows, 1)]
    alias = Buffer(wide.dtype, narrow.shape, strides=strides)
    alias.parent = dense
    ctx.assign(alias.view(), narrow)
    return View(alias, wide.shape, wide.position)


def _stream(ctx: Lowering, wanted: Dim, x: View, y: View, out: View, finish: Finish) -> Dim:
    """Multiply by reading `y` once, if that is `wanted` and `x` has few rows. Returns whether it is done."""
    _, m, k = map(ctx.facts.find, x.shape)
    n = ctx.facts.find(y.shape[2])
    lies_in_rows = dim.equal(y.strides[2], 1) * dim.less(1, n)
    is_long = dim.at_most(LONG, dim.select(lies_in_rows, n, k)) * dim.less(0, k)
    across = lies_in_rows if ctx.target.vectorises else 0
    applies = wanted * is_long * dim.at_most(m, dim.select(across, FEW_ROWS_ACROSS, FEW_ROWS))
    for height, fits in ((1, dim.equal(m, 1)), (HEIGHT, dim.less(1, m))):
        for add_up, suits in ((_across_rows, across), (_along_columns, 1 - across)):
            if (holds := applies * fits * suits) != 0:
                with ctx.loop(holds):
                    _by_tiles(ctx, x, y, out, height, add_up, finish)
    return applies


def _by_tiles(
    ctx: Lowering,
    x: View,
    y: View,
    out: View,
    height: int,
    add_up: Callable[[Lowering, View, View], View],
    finish: Finish,
) -> None:
    """Group the rows of `x` in tiles, of which the last repeats a row if it must, and take each through `y`."""
    batch, m, k = x.shape
    count = 1 if height == 1 else dim.ceil_div(m, height)

    def element(b: Expr, tile: Expr, r: Expr, p: Expr) -> Expr:
        row = 0 if height == 1 else minimum(tile * height + r, index(m - 1))
        return x[b, row, p].cast(out.dtype)

    finish(out, add_up(ctx, ctx.map((batch, count, height, k), element), y))


def _in_groups(ctx: Lowering, length: Dim, size: int) -> Iterator[tuple[Dim, Dim, int]]:
    """The start, count and size of the whole groups in `length`, and of what is left. Each is a branch."""
    whole = length // size
    for start, count, each in ((0, whole, size), (whole * size, length % size, 1)):
        if count != 0:
            with ctx.loop(dim.less(0, count)):
                yield start, count, each


def _across_rows(ctx: Lowering, tiles: View, y: View) -> View:
    """Lanes are columns. A few rows of `y` at a time are read from end to end, and added to all the sums."""
    batch, count, height, k = tiles.shape
    assert isinstance(height, int)
    n = y.shape[2]
    parts = ctx.full((2, batch, count * height, n), 0, tiles.dtype)  # from the whole groups of rows, and the rest
    for part, (start, groups, depth) in enumerate(_in_groups(ctx, k, DEPTH)):
        with ctx.kernel((batch, groups, count, n)) as kernel:
            b, group, tile, j = kernel.index
            terms = [group * depth + start + p for p in range(depth)]
            weights = [kernel.keep(y[b, p, j].cast(tiles.dtype)) for p in terms[:1]]  # this also fixes the loops' order
            weights += [y[b, p, j].cast(tiles.dtype) for p in terms[1:]]
            totals = [tiles[b, tile, r, terms[0]] * weights[0] for r in range(height)]
            for p, weight in zip(terms[1:], weights[1:], strict=True):
                totals = [kernel.keep(fma(tiles[b, tile, r, p], weight, totals[r])) for r in range(height)]
            for r, total in enumerate(totals):
                access, _ = parts.locate((part, b, tile * height + r, j))
                kernel.emit(reduction(access, "add", total))
    return ctx.map(parts.shape[1:], lambda *i: parts[0, *i] + parts[1, *i])


def _along_columns(ctx: Lowering, tiles: View, y: View) -> View:
    """A plain reduction, in which a few columns of `y` share each load of a single row, or a tile's rows a column."""
    batch, count, height, k = tiles.shape
    assert isinstance(height, int)
    n = y.shape[2]
    sums = ctx.empty((batch, n, count * height), tiles.dtype)
    for start, groups, width in _in_groups(ctx, n, HEIGHT // height if ctx.target.vectorises else 1):
        with ctx.kernel((batch, groups, count, k)) as kernel:
            b, group, tile, p = kernel.index
            for j in [group * width + start + c for c in range(width)]:
                weight = y[b, p, j].cast(sums.dtype)
                for r in range(height):
                    access, _ = sums.locate((b, j, tile * height + r))
                    kernel.emit(reduction(access, "add", tiles[b, tile, r, p] * weight))
    return sums.shuffle([0, 2, 1])
