"""A stable merge sort and binary search, for every device. NaN is the largest value, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgraph import dim
from symgraph.dtype import INT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, const, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

# The elements that one thread merges in a pass; powers of two.
FINE_TILE = 16
COARSE_TILE = 4096


def precedes(a: Expr, b: Expr) -> Expr:
    """Whether `a` sorts before `b`. They have one dtype, or else one is uint64 and the other signed."""
    if a.dtype.is_signed and b.dtype.is_unsigned:
        return (a < 0) | (a.cast(b.dtype) < b)
    if a.dtype.is_unsigned and b.dtype.is_signed:
        return (b > 0) & (a < b.cast(a.dtype))
    if a.is_float:
        return (a < b) | (b.ne(b) & a.eq(a))
    return a < b


def bisect(k: Builder, low: Expr, high: Expr, is_before: Callable[[Expr], Expr]) -> Expr:
    """The first position from `low` at which `is_before` fails, or `high`. Once it fails it must keep failing."""
    first, last = k.local(low), k.local(high)
    with k.loop(0, 64):
        start, stop = first.get(), last.get()
        k.break_if(start >= stop)
        middle = (start + stop) >> 1
        before = is_before(middle)
        first.set(where(before, middle + 1, start))
        last.set(where(before, stop, middle))
    return first.get()


def merge_sort(ctx: Lowering, arrays: Sequence[View]) -> list[View]:
    """Order the last axis of every array by the values of the first."""
    front = [ctx.copy(x) for x in arrays]
    back = [ctx.empty(x.shape, x.dtype) for x in arrays]
    with ctx.loop(dim.maximum(dim.apply(_double_passes, arrays[0].shape[-1]), 0)) as counter:
        _merge(ctx, front, back, index(counter.times(2)))
        _merge(ctx, back, front, index(counter.times(2)) + 1)
    return front


def _double_passes(length: int) -> int:
    return (max(length - 1, 0).bit_length() + 1) // 2


def _merge(ctx: Lowering, sources: Sequence[View], targets: Sequence[View], level: Expr) -> None:
    """Merge neighbouring sorted runs of 2**level elements.

    Each thread fills one tile of the result. A search tells it how much of the left run comes before that tile.
    """
    keys = sources[0]
    tile = FINE_TILE if ctx.target.fine_grained else COARSE_TILE
    size = keys.shape[-1]
    with ctx.kernel([*keys.shape[:-1], dim.ceil_div(size, tile)]) as k:
        *line, number = k.index
        length = index(size)
        width = const(1, INT64) << level

        def key(at: Expr) -> Expr:
            return keys[[*line, at]]

        # A tile holds either many pairs of runs, or a part of one pair.
        piece = minimum(width * 2, tile)
        tile_end = minimum(number * tile + tile, length)
        with k.loop(0, (tile_end - number * tile + piece - 1) // piece) as count:
            first = number * tile + count * piece
            start = first & -(width * 2)
            middle = minimum(start + width, length)
            end = minimum(start + width * 2, length)
            # When the left run stands at `at`, the right one stands at `middle + first - at`.
            split = bisect(
                k,
                maximum(start, first - (end - middle)),
                minimum(first, middle),
                lambda at: ~precedes(key(middle + first - at - 1), key(at)),
            )
            left = k.local(split)
            last = end - 1
            with k.loop(first, minimum(first + piece, length)) as out:
                i = left.get()
                j = middle + out - i
                right_is_less = precedes(key(minimum(j, last)), key(minimum(i, last)))
                from_right = (i >= middle) | ((j < end) & right_is_less)
                for source, target in zip(sources, targets, strict=True):
                    k.store(target, [*line, out], source[[*line, where(from_right, j, i)]])
                left.set(i + (~from_right).cast(INT64))
