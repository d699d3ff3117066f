"""Stable sorts, selection and binary search along the last axis, for every device. NaN is largest, as in NumPy.

Elements become integer keys, which a device's own routine sorts. One that has none uses a merge sort.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, along, const, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import A, Routine
from symgraph.kernel.view import View

# The elements that one thread merges in a pass; powers of two.
FINE_TILE = 16
COARSE_TILE = 4096

LANES = 16  # where kernels are vectorised, the size of a group is a multiple of this
FRACTION_BITS = {INT32: 23, INT64: 52}  # of the float that has such a key


@dataclass(eq=False, repr=False)
class Sort(Routine[A]):
    """Put each row of the dense int32 or int64 `keys` in ascending order. A binder may decline any call."""

    name = "sort"
    reads: ClassVar = {}
    writes: ClassVar = {"keys": 1}
    batch_axes = 1

    keys: A

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class ArgSort(Routine[A]):
    """Fill each row of the int64 `order` with the positions of the smallest of that row of `keys`, smallest first.

    `keys` are int32 or int64, and equal ones keep their order. Both are dense, and the rows of `order` may be the
    shorter. If `bits` is given, every key fits a signed integer of so many. A binder may decline any call.
    """

    name = "argsort"
    reads: ClassVar = {"keys": 1}
    writes: ClassVar = {"order": 1}
    batch_axes = 1

    keys: A
    order: A
    _: KW_ONLY
    bits: int | None = None

    def needs_workspace(self) -> bool:
        return True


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


def search(k: Builder, length: Dim, is_before: Callable[[Expr], Expr]) -> Expr:
    """`bisect` from 0 to `length`, in steps that every point takes alike, so that many can wait for memory at once."""
    steps = dim.apply(int.bit_length, length)
    passed = k.local(const(0, INT64))
    with k.loop(0, index(steps), steps) as step:
        known = passed.get()
        further = minimum(known + (const(1, INT64) << (index(steps - 1) - step)), index(length))
        passed.set(where(is_before(further - 1), further, known))
    return passed.get()


# Keys


def _key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.size > 4 else INT32


def _widened(x: Expr) -> Expr:
    return x.cast(FLOAT64 if x.dtype.size > 4 else FLOAT32)


def _mirrored(pattern: Expr) -> Expr:
    """The bits of a float, with those of a negative one counting the other way. It is its own inverse."""
    top = pattern.dtype.bits - 1
    return pattern ^ ((pattern >> top) & ((1 << top) - 1))


def _turn(dtype: DType) -> int:
    """How many NaNs have a sign. Their keys wrap round from the bottom to the top."""
    return (1 << FRACTION_BITS[dtype]) - 1


def _exact_key(x: Expr) -> Expr:
    """A signed integer that sorts as `x` does, and holds all of it: the zeros differ, and so do NaNs."""
    dtype = _key_dtype(x.dtype)
    if x.is_float:
        return _mirrored(_widened(x).bitcast(dtype)) - _turn(dtype)
    if x.dtype in (UINT32, UINT64):
        return x.cast(dtype) ^ -(1 << (dtype.bits - 1))
    return x.cast(dtype)


def _from_key(key: Expr, dtype: DType) -> Expr:
    if dtype.is_float:
        return _mirrored(key + _turn(key.dtype)).bitcast(FLOAT64 if dtype.size > 4 else FLOAT32).cast(dtype)
    if dtype in (UINT32, UINT64):
        key ^= -(2 ** (dtype.bits - 1))
    return key.cast(dtype)


def _key(x: Expr) -> Expr:
    """A signed integer that sorts as `x` does, and is the same for elements that tie."""
    if not x.is_float:
        return _exact_key(x)
    x = _widened(x)
    dtype = _key_dtype(x.dtype)
    magnitude = abs(x).bitcast(dtype)
    return where(x.ne(x), 2 ** (dtype.bits - 1) - 1, where(x < 0, -magnitude, magnitude))


def _as_rows(ctx: Lowering, x: View) -> View:
    return ctx.reshape(x, [dim.product(x.shape[:-1]), x.shape[-1]])


# Sorts


def sort(ctx: Lowering, x: View) -> View:
    """`x` with its last axis in order."""
    if not ctx.target.supports(Sort, _key_dtype(x.dtype)):
        return _merge_sort(ctx, [x], x.shape[-1])[0]
    keys = ctx.map(x.shape, lambda *i: _exact_key(x[i]))
    rows = _as_rows(ctx, keys)
    with ctx.aside() as merged:
        ctx.assign(rows, _merge_sort(ctx, [rows], x.shape[-1])[0])
    ctx.invoke(Sort(rows), merged)
    if x.dtype.is_float:
        _restore_ties(ctx, x, keys)
    return ctx.map(x.shape, lambda *i: _from_key(keys[i], x.dtype))


def _restore_ties(ctx: Lowering, x: View, keys: View) -> None:
    """Zeros tie whatever their sign, as do all NaNs. Put their sorted keys back in the order that they came in."""
    floats = FLOAT64 if x.dtype.size > 4 else FLOAT32
    first_zero = _exact_key(const(-0.0, floats))
    first_nan = _exact_key(const(math.inf, floats)) + 1

    def is_odd(*i: Expr) -> Expr:
        key = _exact_key(x[i])
        return (key.eq(first_zero) | (key >= first_nan)).cast(key.dtype)

    any_odd = ctx.reduce(x.shape, range(x.ndim), "or", is_odd)
    length = index(x.shape[-1])
    with ctx.kernel(x.shape[:-1]) as k, k.when(any_odd[()].ne(0)):

        def search(key: Expr) -> Expr:
            return bisect(k, const(0, INT64), length, lambda at: k.read(keys, [*k.index, at]) < key)

        def restore(start: Expr, stop: Expr, belongs: Callable[[Expr], Expr]) -> None:
            with k.when(start + 1 < stop):
                differ = k.read(keys, [*k.index, start]).ne(k.read(keys, [*k.index, stop - 1]))
                place = k.local(start)
                with k.loop(0, where(differ, length, 0)) as at:
                    here = place.get()
                    k.break_if(here >= stop)
                    value = _widened(x[[*k.index, at]])
                    k.store(keys, [*k.index, here], _exact_key(value))  # one that does not belong is written over
                    place.set(here + belongs(value).cast(INT64))

        restore(search(first_zero), search(first_zero + 2), lambda value: value.eq(0))
        restore(search(first_nan), length, lambda value: value.ne(value))


def argsort(ctx: Lowering, x: View) -> View:
    """The positions that put the last axis of `x` in order."""
    return _first_positions(ctx, ctx.map(x.shape, lambda *i: _key(x[i])), x.shape[-1], x.dtype)


def _first_positions(ctx: Lowering, keys: View, keep: Dim, source: DType) -> View:
    """Where the `keep` smallest of the dense `keys` are, smallest first. They are those of elements of `source`."""

    def merged() -> View:
        return _merge_sort(ctx, [keys, ctx.map(keys.shape, lambda *i: i[-1])], keep)[1]

    if not ctx.target.supports(ArgSort, INT64):
        return merged()
    order = ctx.empty([*keys.shape[:-1], keep], INT64)
    with ctx.aside() as fallback:
        ctx.assign(order, merged())
    bits = 8 * source.size + 1 if source.is_discrete and source.size < 4 else None
    ctx.invoke(ArgSort(_as_rows(ctx, keys), _as_rows(ctx, order), bits=bits), fallback)
    return order


# Selection


def select(ctx: Lowering, x: View, count: Dim, largest: Dim) -> View:
    """The positions of the `count` smallest elements along the last axis, or if `largest` is 1 of the largest.

    The best comes first, and of equals the earliest. A long row is cut into groups. Only the `count` groups with the
    best champions can hold a winner, so one pass leaves those, and the end of the row that filled no group.
    """
    *lines, length = x.shape
    last = x.ndim - 1
    size = dim.maximum(dim.apply(_group_size, length, count, LANES if ctx.target.vectorises else 1), 1)
    groups = length // size
    picks = dim.minimum(count, groups)
    grouped = groups * size
    picked = picks * size

    def key(value: Expr) -> Expr:
        plain = _key(value)
        return plain ^ index(-largest).cast(plain.dtype)

    in_row = along(last).times(size).plus(along(last + 1))
    members = x.reindex([*lines, groups, size], [*map(along, range(last)), in_row])
    champions = ctx.reduce(members.shape, [last + 1], "minimum", lambda *i: key(members[i]))
    chosen = sort(ctx, _first_positions(ctx, champions, picks, x.dtype))  # in the row's order, for the sake of ties

    candidates = ctx.empty([*lines, picked + length - grouped], champions.dtype)
    with ctx.kernel([*lines, picks, size]) as k:
        *line, pick, within = k.index
        k.store(candidates, [*line, pick * size + within], key(members[[*line, chosen[[*line, pick]], within]]))
    with ctx.kernel([*lines, length - grouped]) as k:
        *line, at = k.index
        k.store(candidates, [*line, at + picked], key(x[[*line, at + grouped]]))
    best = _first_positions(ctx, candidates, count, x.dtype)

    def position(*i: Expr) -> Expr:
        at = best[i]
        pick = at // index(size)
        is_picked = at < index(picked)
        group = chosen.load([*i[:last], pick], is_picked)
        return at + where(is_picked, group - pick, index(groups - picks)) * index(size)

    return ctx.map(best.shape, position)


def _group_size(length: int, count: int, unit: int) -> int:
    """That which makes the champions about as many as the candidates. If too few would drop out, no group fits."""
    ratio = length // max(count, 1)
    if ratio < 4 * max(unit, 2):
        return length + 1
    return max(math.isqrt(ratio) // unit, 1) * unit


# The merge sort


def _merge_sort(ctx: Lowering, arrays: Sequence[View], keep: Dim) -> list[View]:
    """The first `keep` elements of every array, once its last axis is ordered by the values of the first."""
    front = [ctx.copy(x) for x in arrays]
    back = [ctx.empty(x.shape, x.dtype) for x in arrays]
    with ctx.loop(dim.maximum(dim.apply(_double_passes, arrays[0].shape[-1]), 0)) as counter:
        _merge(ctx, front, back, index(counter.times(2)), index(keep))
        _merge(ctx, back, front, index(counter.times(2)) + 1, index(keep))
    return [x.narrow(x.ndim - 1, 0, keep) for x in front]


def _double_passes(length: int) -> int:
    return (max(length - 1, 0).bit_length() + 1) // 2


def _merge(ctx: Lowering, sources: Sequence[View], targets: Sequence[View], level: Expr, keep: Expr) -> None:
    """Merge neighbouring runs of 2**level elements, of which only the first `keep` count, and are in order.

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
            left_end = minimum(middle, start + keep)
            end = minimum(middle + minimum(width, keep), length)
            stop = minimum(minimum(first + piece, length), start + keep)
            # When the left run stands at `at`, the right one stands at `middle + first - at`.
            split = bisect(
                k,
                maximum(start, first - (end - middle)),
                where(first < stop, minimum(first, left_end), start),
                lambda at: ~precedes(key(middle + first - at - 1), key(at)),
            )
            left = k.local(split)
            with k.loop(first, stop) as out:
                i = left.get()
                j = middle + out - i
                has_left = i < left_end
                has_right = j < end
                right_is_less = precedes(key(where(has_right, j, start)), key(where(has_left, i, start)))
                from_right = ~has_left | (has_right & right_is_less)
                for source, target in zip(sources, targets, strict=True):
                    k.store(target, [*line, out], source[[*line, where(from_right, j, i)]])
                left.set(i + (~from_right).cast(INT64))
