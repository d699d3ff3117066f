"""Choose how a GPU runs a launch: which axes go to threads, how many share a reduction, and how memory is read."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from symgraph.device.gpu.template import BLOCK, STRIDED, TILE, WARP, Variant, direct
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.plan import NO_MEMORY, Launch, Scratch, partials, simplify

LARGE = 1 << 15  # points; below it the launch costs more than the memory traffic, so one plain variant serves
TRIPS = 4  # packs for each thread of a team: fewer, and the work is mostly that of combining the totals
WAVES = 8  # the largest launches take this many times the groups that fill a device, so that all finish together
MOST_TILED = 3  # tiles of float64 that fit any device's shared memory


class Grid(NamedTuple):
    """One kernel launch. `bases` are those of its operands in memory."""

    key: tuple[Any, Any]
    groups: int
    bases: list[int]
    words: list[int]
    launch: Launch
    slots: Sequence[int] = ()  # where among the words each operand's slot is; its offset follows


def permuted(launch: Launch, order: Sequence[int]) -> Launch:
    operands = [operand._replace(strides=tuple([operand.strides[a] for a in order])) for operand in launch.operands]
    return launch._replace(extents=tuple([launch.extents[axis] for axis in order]), operands=operands)


def kept_axes(launch: Launch) -> list[int]:
    """The axes whose points may go to different threads with no reduction between them."""
    body, axes = launch.body, range(len(launch.extents))
    if body.reductions:
        return [axis for axis in axes if launch.operands[next(iter(body.reductions))].strides[axis]]
    # One thread takes all the points that might collide, if their order must be fixed.
    return list(axes[: launch.leading_disjoint] if launch.ordered else axes)


def kept_first(launch: Launch) -> Launch:
    kept = kept_axes(launch)
    return permuted(launch, kept + [axis for axis in range(len(launch.extents)) if axis not in kept])


def packing(launch: Launch, inner: int) -> dict[str, Any]:
    """The fields of a Variant whose neighbouring threads walk the axis `inner`, 16 bytes at a time if they can."""
    body, extent = launch.body, launch.extents[inner]
    classes = tuple([s if 0 <= (s := operand.strides[inner]) <= 1 else STRIDED for operand in launch.operands])
    plain = direct(body)
    sizes = [ITEMSIZE[body.dtypes[k] or "int64"] for k in plain if classes[k] == 1]
    pack = min(16 // max(sizes), 16 if body.cost < 8 else 4) if sizes else 1
    writes_in_place = all(k in plain or k in body.reductions for k in body.writes)
    heavy = body.cost > 400 or len(sizes) > 16  # arithmetic is the limit, and registers are short
    if body.explicit or heavy or not writes_in_place or (extent % pack and extent < 8 * pack):
        pack = 1
    return {"inner": inner, "classes": classes, "pack": pack}


def team_size(packs: int) -> int:
    """How many threads share a row of so many packs, where rows are plenty."""
    return min(max(8, 1 << (-(-packs // TRIPS) - 1).bit_length()), BLOCK)


def _turned(launch: Launch) -> tuple[list[int], tuple[int, ...]] | None:
    """For a map that reads across the way it writes: its axes with those two last, and the operands to turn."""
    body, operands, plain = launch.body, launch.operands, direct(launch.body)
    if body.explicit or not body.writes or not plain.issuperset(body.writes):
        return None
    long = [axis for axis, extent in enumerate(launch.extents) if extent >= TILE // 2]
    written = operands[next(iter(body.writes))]
    for across in (axis for axis in long if written.strides[axis] == 1):
        crossing = [k for k in sorted(plain) if k not in body.writes and abs(operands[k].strides[across]) > 1]
        for down in long:
            if tiled := [k for k in crossing if abs(operands[k].strides[down]) == 1]:
                others = [axis for axis in range(len(launch.extents)) if axis not in (down, across)]
                return [*others, down, across], tuple(tiled[:MOST_TILED])
    return None


def is_wide(launch: Launch, most_groups: int, gaps: Collection[int] = ()) -> bool:
    """Whether a position might pass 2**31, counting the last step of a grid-stride loop."""
    memory = [operand.strides for operand in launch.operands if operand.base != NO_MEMORY]
    reaches = [sum(abs(s) * n for s, n in zip(strides, launch.extents, strict=True)) for strides in memory]
    return max([math.prod(launch.extents), *reaches, *gaps]) + 32 * BLOCK * WAVES * most_groups >= 2**31


def capped(groups: int, most_groups: int) -> int:
    """How many groups to launch for the work of so many; they loop over the rest."""
    return max(min(groups, most_groups), min(groups // 2, WAVES * most_groups))


def words_of(launch: Launch, parts: int = 1, gaps: dict[int, int] | None = None) -> tuple[list[int], list[int]]:
    """A launch's words, and the positions of the slots among them."""
    words, slots = [*launch.extents, parts], []
    for k, (_, slot, offset, strides) in enumerate(launch.operands):
        slots.append(len(words))
        words += (slot, offset, gaps.get(k, 0) if gaps else 0, *strides)
    return words + [word - (word >> 63 << 64) for word in launch.words], slots


def grids(launch: Launch, scratch: Scratch, most_groups: int) -> list[Grid]:
    """The launch, then whatever finishes its reductions."""
    if launch.ordered:
        others = [axis for axis in range(len(launch.extents)) if axis not in launch.disjoint_axes]
        launch = permuted(launch, [*launch.disjoint_axes, *others])._replace(leading_disjoint=len(launch.disjoint_axes))
    launch = simplify(launch)
    body, last, points = launch.body, len(launch.extents) - 1, math.prod(launch.extents)
    kept = kept_axes(launch)
    order = kept + [axis for axis in range(last + 1) if axis not in kept]
    order, tiled = (points >= LARGE and _turned(launch)) or (order, ())
    launch = permuted(launch, order)
    results = math.prod(launch.extents[: len(kept)])
    length = points // results
    lanes, columns = 1, False
    if body.reductions and length > 8:
        columns = last in kept and results >= 8
        short = length <= (4 * BLOCK if results >= WARP else 2 * WARP)
        lanes = (8 if results >= 4 * WARP else WARP) if columns else WARP if short else BLOCK

    special: dict[str, Any] = {}
    if tiled:
        special = packing(launch, last) | {"pack": 1, "tiled": tiled}
        results = BLOCK * math.prod(launch.extents[:-2]) * math.prod(-(-n // TILE) for n in launch.extents[-2:])
    elif points >= LARGE and (last in kept) == (columns or lanes == 1):
        special = packing(launch, order.index(last))
        if last in kept:
            results = -(-results // special["pack"])
        else:
            length = -(-length // special["pack"])
            lanes = min(lanes, team_size(length))
    groups = -(-results * lanes // BLOCK)
    parts = max(1, min(most_groups // groups, length // (8 * lanes))) if lanes > 1 else 1

    gaps, after, operands = {}, [], list(launch.operands)
    for k in body.reductions if parts > 1 else ():
        operands[k], gaps[k], _, finish = partials(launch, k, parts, scratch)
        after += grids(finish, scratch, most_groups)
    launch = launch._replace(operands=operands)
    wide = is_wide(launch, most_groups, [gap * (parts + 1) for gap in gaps.values()])
    variant = Variant(len(kept), len(order) - len(kept), lanes, columns, parts > 1, wide, launch.guarded, **special)
    words, slots = words_of(launch, parts, gaps)
    bases = [operand.base for operand in operands if operand.base != NO_MEMORY]
    return [Grid((body, variant), capped(groups * parts, most_groups), bases, words, launch, slots), *after]
