"""Choose how a GPU runs a launch: which axes go to threads, how many share a reduction, and how memory is read."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgraph.device.gpu.chain_template import Fused
from symgraph.device.gpu.template import BLOCK, STRIDED, TILE, WARP, Custom, Variant, direct, is_intricate
from symgraph.dim import ceil_div
from symgraph.dtype import INT64
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body
from symgraph.kernel.formulas import larger, smaller, typical
from symgraph.kernel.plan import NO_MEMORY, Launch, Scratch, partials, simplify

LARGE = 1 << 15  # points; below it the launch costs more than the memory traffic, so one plain variant serves
TRIPS = 4  # packs for each thread of a team: fewer, and the work is mostly that of combining the totals
WAVES = 8  # the largest launches take this many times the groups that fill a device, so that all finish together
MOST_TILED = 3  # tiles of float64 that fit any device's shared memory; of complex128 one does
PACK_BYTES = 16  # the widest load

# What a kernel is compiled from: a Body and its Variant, or a tuple of bodies and their Custom.
KernelKey: TypeAlias = tuple[Any, Variant | Custom]


class Limits(NamedTuple):
    """What a schedule must keep to."""

    groups: int  # so many keep the device busy
    block: int  # threads in a group, which is a power of two
    shared_memory: int  # bytes for a group
    wide_atomics: bool  # there are atomics of 64 bits


class GridLaunch(NamedTuple):
    """One launch of a compiled kernel, over `groups` groups of `block` threads."""

    key: KernelKey
    groups: int
    bases: list[int]  # of its operands in memory
    words: list[int]  # laid out as template.py says
    slots: Sequence[int]  # where among the words each operand's slot is; its offset follows
    launch: Launch  # as scheduled; for a chain, its first stage with the nodes of all
    block: int = BLOCK


class Packing(NamedTuple):
    """How neighbouring threads walk memory: the fields of a Variant that have these names."""

    inner: int = -1
    classes: tuple[int, ...] = ()
    pack: int = 1
    tiled: tuple[int, ...] = ()


UNPACKED = Packing()  # code that is not specialised on strides


def element_size(body: Body, operand: int) -> int:
    """The bytes in an operand's element. An index counts as an int64."""
    return (body.dtypes[operand] or INT64).size


def memory_bases(launch: Launch) -> list[int]:
    return [operand.base for operand in launch.operands if operand.base != NO_MEMORY]


# Axes


def permuted(launch: Launch, order: Sequence[int]) -> Launch:
    """The launch with only the axes in `order`, in that order."""
    operands = [operand._replace(strides=tuple([operand.strides[a] for a in order])) for operand in launch.operands]
    return launch._replace(extents=tuple([launch.extents[axis] for axis in order]), operands=operands)


def kept_axes(launch: Launch) -> list[int]:
    """The axes whose points may go to different threads with no reduction between them."""
    axes = range(len(launch.extents))
    if launch.body.reductions:
        result = launch.operands[next(iter(launch.body.reductions))]
        return [axis for axis in axes if result.strides[axis]]
    # One thread takes all the points that might collide, if their order must be fixed.
    return list(axes[: launch.leading_disjoint] if launch.ordered else axes)


def _leading(axes: Sequence[int], launch: Launch) -> list[int]:
    """An order of the launch's axes that starts with `axes`."""
    return [*axes, *[axis for axis in range(len(launch.extents)) if axis not in axes]]


def kept_first(launch: Launch) -> Launch:
    return permuted(launch, _leading(kept_axes(launch), launch))


# Memory


def packing(launch: Launch, inner: int) -> Packing:
    """For neighbouring threads that walk the axis `inner`, PACK_BYTES at a time if they can."""
    body = launch.body
    extent = typical(launch.extents[inner])
    strides = [operand.strides[inner] for operand in launch.operands]
    classes = tuple([int(stride) if typical(stride) in (0, 1) or stride == 0 else STRIDED for stride in strides])
    plain = direct(body)
    sizes = [element_size(body, k) for k in plain if classes[k] == 1]
    longest = 16 if body.cost < 8 else 4  # the body is written out for each element of a pack
    pack = min(PACK_BYTES // max(sizes), longest) if sizes else 1
    writes_in_place = all(k in plain or k in body.reductions for k in body.writes)
    heavy = body.cost > 400 or len(sizes) > 16  # arithmetic is the limit, and registers are short
    ragged = extent % pack != 0 and extent < 8 * pack
    if body.explicit or heavy or ragged or not writes_in_place:
        pack = 1
    return Packing(inner=inner, classes=classes, pack=pack)


class _Transpose(NamedTuple):
    order: list[int]  # of the axes; the one that reads follow and the one that writes follow come last
    tiled: tuple[int, ...]  # the operands to turn


def _transpose(launch: Launch) -> _Transpose | None:
    """How to tile a map that reads across the way it writes. None for any other launch."""
    body = launch.body
    operands = launch.operands
    plain = direct(body)
    if body.explicit or not body.writes or not plain.issuperset(body.writes):
        return None
    long_axes = [axis for axis, extent in enumerate(launch.extents) if typical(extent) >= TILE // 2]
    written = operands[next(iter(body.writes))]
    for across in long_axes:
        if written.strides[across] != 1:
            continue
        crossing = [k for k in sorted(plain) if k not in body.writes and abs(operands[k].strides[across]) > 1]
        for down in long_axes:
            if tiled := [k for k in crossing if abs(operands[k].strides[down]) == 1]:
                others = [axis for axis in range(len(launch.extents)) if axis not in (down, across)]
                most = MOST_TILED if all(element_size(body, k) <= INT64.size for k in tiled) else 1
                return _Transpose(order=[*others, down, across], tiled=tuple(tiled[:most]))
    return None


def is_wide(launch: Launch, most_groups: int, other_reaches: Collection[int] = ()) -> bool:
    """Whether a position might pass 2**31, counting the last step of a grid-stride loop."""
    reaches = [math.prod(launch.extents), *other_reaches]
    for operand in launch.operands:
        if operand.base != NO_MEMORY:
            reaches.append(sum(abs(s) * n for s, n in zip(operand.strides, launch.extents, strict=True)))
    return larger(*reaches) + 32 * BLOCK * WAVES * most_groups >= 2**31


# Threads


def team_size(packs: int, block: int) -> int:
    """How many threads share a row of so many packs, where rows are plenty. It is a power of two."""
    wanted = ceil_div(typical(packs), TRIPS)
    return min(max(8, 1 << (wanted - 1).bit_length()), block)


def _reduction_lanes(results: int, length: int, columns: bool) -> int:
    """How many threads share each of so many `results`, which combine `length` points each."""
    if columns:
        return 8 if results >= 4 * WARP else WARP
    most_for_a_warp = 4 * BLOCK if results >= WARP else 2 * WARP
    return WARP if length <= most_for_a_warp else BLOCK


def capped(groups: int, most_groups: int) -> int:
    """How many groups to launch for the work of so many; they loop over the rest."""
    return larger(smaller(groups, most_groups), smaller(groups // 2, WAVES * most_groups))


class _Spread(NamedTuple):
    """How a launch's points are spread over threads."""

    launch: Launch  # with its kept axes first
    kept: int  # how many those are
    teams: int  # each takes one result, or one pack of them
    lanes: int  # threads in a team
    length: int  # the points, or packs, that a team walks
    columns: bool
    packing: Packing


def _spread(launch: Launch, block: int) -> _Spread:
    """`launch` must be simplified, so that memory runs along its last axis."""
    last = len(launch.extents) - 1
    points = math.prod(launch.extents)
    kept = kept_axes(launch)
    transpose = _transpose(launch) if typical(points) >= LARGE and block > TILE else None
    order = _leading(kept, launch) if transpose is None else transpose.order
    launch = permuted(launch, order)
    teams = math.prod(launch.extents[: len(kept)])
    length = points // teams

    lanes = 1
    columns = False
    if launch.body.reductions and typical(length) > 8:
        columns = last in kept and typical(teams) >= 8
        lanes = min(_reduction_lanes(typical(teams), typical(length), columns), block)

    threads_take_kept = columns or lanes == 1  # neighbouring threads take neighbouring results
    threads_follow_memory = (last in kept) == threads_take_kept
    packed = UNPACKED
    if transpose is not None:
        packed = packing(launch, last)._replace(pack=1, tiled=transpose.tiled)
        tiles = math.prod(launch.extents[:-2]) * math.prod(ceil_div(n, TILE) for n in launch.extents[-2:])
        teams = block * tiles
    elif typical(points) >= LARGE and threads_follow_memory:
        packed = packing(launch, order.index(last))
        if last in kept:
            teams = ceil_div(teams, packed.pack)
        else:
            length = ceil_div(length, packed.pack)
            lanes = min(lanes, team_size(length, block))
    return _Spread(launch, kept=len(kept), teams=teams, lanes=lanes, length=length, columns=columns, packing=packed)


# Launches


def words_of(launch: Launch, parts: int, part_strides: Mapping[int, int]) -> tuple[list[int], list[int]]:
    """A launch's words, and the positions of the slots among them."""
    words = [*launch.extents, parts]
    slots = []
    for k, operand in enumerate(launch.operands):
        slots.append(len(words))
        words += (operand.slot, operand.offset, part_strides.get(k, 0), *operand.strides)
    words += [bits - 2**64 if typical(bits) >= 2**63 else bits for bits in launch.words]  # as int64
    return words, slots


def room_for_totals(stages: Iterable[Launch], block: int) -> int:
    """The most shared memory that the reductions of one kernel's stages take."""
    arrays = set()  # stages share one for each position among their reductions and each dtype
    for stage in stages:
        for position, k in enumerate(stage.body.reductions):
            arrays.add((position, stage.body.accumulator(k)))
    return block * sum(dtype.size for _, dtype in arrays)


def grids(launch: Launch, scratch: Scratch, limits: Limits) -> list[GridLaunch]:
    """The launch, then whatever finishes its reductions."""
    body = launch.body
    wide = [instr for instr in body.instrs if instr.op is opcodes.SCATTER and instr.dtype.part.size == 8]
    lacking = [instr for instr in wide if not (instr.combine == "add" and instr.dtype.is_integer)]
    if limits.wide_atomics or not lacking:
        return _grids(launch, scratch, limits)
    only_sets = all(instr in wide and instr.combine is None for instr in body.instrs if instr.op.writes)
    if only_sets and not launch.ordered:  # so it can run twice
        return [grid for half in (0, 1) for grid in _grids(launch, scratch, limits, half)]
    return _grids(launch._replace(ordered=True), scratch, limits)


def _grids(launch: Launch, scratch: Scratch, limits: Limits, half: int | None = None) -> list[GridLaunch]:
    most_groups = limits.groups
    if launch.ordered:
        launch = permuted(launch, _leading(launch.disjoint_axes, launch))
        launch = launch._replace(leading_disjoint=len(launch.disjoint_axes))
    spread = _spread(simplify(launch), limits.block)
    launch = spread.launch
    groups = ceil_div(spread.teams * spread.lanes, limits.block)

    # A reduction with too few results to fill the device is cut into parts.
    parts = 1
    if spread.lanes > 1:
        parts = max(1, min(most_groups // typical(groups), typical(spread.length) // (8 * spread.lanes)))
    part_strides = {}
    finishing: list[GridLaunch] = []
    if parts > 1:
        operands = list(launch.operands)
        for k in launch.body.reductions:
            room = partials(launch, k, parts, scratch)
            operands[k] = room.operand
            part_strides[k] = room.size
            finishing += grids(room.finish, scratch, limits)
        launch = launch._replace(operands=operands)

    variant = Variant(
        kept=spread.kept,
        reduced=len(launch.extents) - spread.kept,
        lanes=spread.lanes,
        columns=spread.columns,
        partial=parts > 1,
        wide=is_wide(launch, most_groups, [stride * (parts + 1) for stride in part_strides.values()]),
        guarded=launch.guarded,
        inner=spread.packing.inner,
        classes=spread.packing.classes,
        pack=spread.packing.pack,
        tiled=spread.packing.tiled,
        spares_registers=is_intricate(launch.body),
        block=limits.block,
        take_turns=room_for_totals([launch], limits.block) > limits.shared_memory,
        half=half,
    )
    words, slots = words_of(launch, parts, part_strides)
    grid = GridLaunch(
        key=(launch.body, variant),
        groups=groups if variant.spares_registers else capped(groups * parts, most_groups),
        bases=memory_bases(launch),
        words=words,
        slots=slots,
        launch=launch,
        block=limits.block,
    )
    return [grid, *finishing]


def chain_grid(stages: Sequence[Launch], fused: Fused, groups: int) -> GridLaunch:
    """One launch for several stages, whose parameters and words follow one another."""
    words: list[int] = []
    slots = []
    for stage in stages:
        own_words, own_slots = words_of(stage, parts=1, part_strides={})
        slots += [len(words) + position for position in own_slots]
        words += own_words
    nodes = list(dict.fromkeys(node for stage in stages for node in stage.nodes))
    return GridLaunch(
        key=(tuple([stage.body for stage in stages]), fused),
        groups=groups,
        bases=[base for stage in stages for base in memory_bases(stage)],
        words=words,
        slots=slots,
        launch=stages[0]._replace(nodes=nodes),
        block=fused.stages[0].block,
    )


def operand_count(launches: Sequence[Launch]) -> int:
    return sum(len(launch.operands) for launch in launches)
