"""Choose which kernels of a row chain become one launch, and what they keep in registers and shared memory.

A run is some consecutive kernels of a chain. As stages of one launch they share their first `depth` axes, which number
the rows. A private slot is that of a buffer which only the chain uses.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from symgraph.device.gpu.chain_template import Fused
from symgraph.device.gpu.schedule import (
    LARGE,
    PACK_BYTES,
    TRIPS,
    UNPACKED,
    GridLaunch,
    Limits,
    Packing,
    capped,
    chain_grid,
    element_size,
    is_wide,
    kept_axes,
    kept_first,
    operand_count,
    packing,
    permuted,
    room_for_totals,
    team_size,
)
from symgraph.device.gpu.template import BLOCK, WARP, Variant, direct
from symgraph.dim import ceil_div
from symgraph.dtype import DType
from symgraph.kernel.formulas import larger, smaller, typical
from symgraph.kernel.plan import NO_MEMORY, Launch, Operand, Rows, simplify

MOST_OPERANDS = 48  # with more, their addresses spill registers; and OpenCL promises only 1,024 bytes of parameters
REGISTERS = 256  # bytes of rows that a thread may hold
ROOMS = (72, 144)  # bytes of shared memory for a thread; with the first, a multiprocessor holds all the groups it can
LONG_ROW = 16 * BLOCK  # points


def runs(chain: Rows) -> Iterator[list[Launch]]:
    """The chain in order, cut at each kernel that reduces across rows or scatters, which needs a grid of its own."""
    run: list[Launch] = []
    for launch in chain.launches:
        alone = not _keeps(launch, 0) or launch.body.scatters
        if run and (alone or operand_count([*run, launch]) > MOST_OPERANDS):
            yield run
            run = []
        if alone:
            yield [launch]
        else:
            run.append(launch)
    if run:
        yield run


def _keeps(launch: Launch, axis: int) -> bool:
    """Whether the launch reduces nothing along `axis`."""
    return all(launch.operands[k].strides[axis] for k in launch.body.reductions)


class _Span(NamedTuple):
    """The bytes from `low` up to `high`."""

    low: int
    high: int

    def overlaps(self, other: _Span) -> bool:
        return self.low < other.high and other.low < self.high


def _span(launch: Launch, k: int, first_axis: int = 0) -> _Span:
    """The bytes that operand k touches along the axes from `first_axis` on."""
    operand = launch.operands[k]
    low = high = operand.offset
    for extent, stride in zip(launch.extents[first_axis:], operand.strides[first_axis:], strict=True):
        reach = (extent - 1) * stride
        low += smaller(reach, 0)
        high += larger(reach, 0)
    size = element_size(launch.body, k)
    return _Span(low * size, (high + 1) * size)


def _hull(spans: Sequence[_Span]) -> _Span:
    return _Span(smaller(*[span.low for span in spans]), larger(*[span.high for span in spans]))


# Which axes number the rows


def _separates(run: Sequence[Launch], axis: int, private: Collection[int]) -> bool:
    """Whether values pass between kernels only at equal positions along `axis`, as the chain promises for axis 0."""
    for launch in run:
        if len(launch.extents) <= axis or launch.extents[axis] != run[0].extents[axis] or not _keeps(launch, axis):
            return False
    return all(_stays_in_step(run, writer, k, axis, private) for writer in run for k in writer.body.writes)


def _stays_in_step(run: Sequence[Launch], writer: Launch, w: int, axis: int, private: Collection[int]) -> bool:
    """Whether what `writer` puts in its operand w at one position along `axis` is touched at no other."""
    written = writer.operands[w]
    whole = _span(writer, w)
    still = (0, *private)  # slots that are 0 throughout, so that their operands' offsets can be compared
    steps = []
    for launch in run:
        for k, operand in enumerate(launch.operands):
            if operand.base != written.base:
                continue
            if operand.slot != written.slot and not (operand.slot in still and written.slot in still):
                return False
            if _span(launch, k).overlaps(whole):
                if operand.strides[axis] != written.strides[axis]:
                    return False
                steps.append(_span(launch, k, axis + 1))
    step = _hull(steps)
    return step.high - step.low <= abs(written.strides[axis]) * writer.body.writes[w].dtype.size


class _Stages(NamedTuple):
    """A run's kernels, with their axes in order: rows, other kept ones, reduced ones."""

    launches: list[Launch]
    depth: int  # how many row axes remain once they are merged
    rows: int
    length: int  # the most points that a stage has in a row

    @property
    def is_large(self) -> bool:
        return typical(self.rows * self.length) >= LARGE


def _stages(run: Sequence[Launch], private: Collection[int]) -> _Stages:
    depth = 1
    while _separates(run, depth, private):
        depth += 1
    # Row axes merge only if they do so for the operands of every kernel.
    heads = [permuted(launch, range(depth)) for launch in run]
    every_operand = [operand for head in heads for operand in head.operands]
    outer = simplify(heads[0]._replace(operands=every_operand), keep_first=True)
    outer_operands = iter(outer.operands)
    launches = []
    length = 0
    for launch in run:
        inner = kept_first(simplify(permuted(launch, range(depth, len(launch.extents)))))
        operands = [own._replace(strides=next(outer_operands).strides + own.strides) for own in inner.operands]
        launches.append(launch._replace(extents=outer.extents + inner.extents, operands=operands))
        length = larger(length, math.prod(inner.extents))
    return _Stages(launches, depth=len(outer.extents), rows=math.prod(outer.extents), length=length)


# Teams


def _inner(stage: Launch, depth: int) -> int:
    """The axis along which a team's threads lie."""
    kept = len(kept_axes(stage))
    return kept - 1 if kept > depth else len(stage.extents) - 1


def _lanes(stages: _Stages, pack: int) -> int:
    """How many threads share a row."""
    if stages.length == 1:
        return 1
    if typical(stages.length) <= WARP:
        return 8
    if pack > 1:
        return team_size(ceil_div(stages.length, pack), BLOCK)
    most_for_a_warp = 2 * BLOCK if stages.is_large else 2 * WARP
    return WARP if typical(stages.length) <= most_for_a_warp else BLOCK


def _pays(stages: _Stages, lanes: int, most_groups: int) -> bool:
    """Small work saves launches. Large work must also fill the device, and read memory in order."""
    if not stages.is_large and stages.length <= LONG_ROW:
        return True
    if lanes == 1 or (stages.length > LONG_ROW and 32 * stages.rows < most_groups):
        return False
    depth = stages.depth
    for stage in stages.launches:
        kept = len(kept_axes(stage))
        reduces_to_several = depth < kept < len(stage.extents)
        if reduces_to_several and math.prod(stage.extents[depth:kept]) < lanes:  # some threads would have no result
            return False
        inner = _inner(stage, depth)
        strides = [abs(operand.strides[inner]) for operand in stage.operands if operand.base != NO_MEMORY]
        if stage.extents[inner] > 1 and max(strides) > 2:
            return False
    return True


# Registers


class _Use(NamedTuple):
    """One operand of one stage, each by its number."""

    stage: int
    operand: int


def _trips(length: int, lanes: int, pack: int) -> int:
    """How many packs each thread must hold for a team to hold a row. 0 if rows are not to be held."""
    if pack > 1:
        for trips in (TRIPS, 2 * TRIPS):
            if trips * lanes * pack >= length:
                return trips
    return 0


def _whole_rows(stages: _Stages, packs: Sequence[int]) -> dict[tuple[Operand, DType | None], list[_Use]]:
    """The arrays that stages walk a whole row at a time, each thread meeting the same elements every time."""
    depth = stages.depth
    uses: dict[tuple[Operand, DType | None], list[_Use]] = {}
    for number, stage in enumerate(stages.launches):
        if stage.extents[depth:] != (stages.length,) or packs[number] != max(packs):
            continue
        for k in sorted(direct(stage.body)):
            operand = stage.operands[k]
            if operand.strides[depth] == 1 and any(operand.strides[:depth]):
                uses.setdefault((operand, stage.body.dtypes[k]), []).append(_Use(number, k))
    return uses


def _may_be_written(stages: _Stages, use: _Use, private: Collection[int]) -> bool:
    reader = stages.launches[use.stage]
    operand = reader.operands[use.operand]
    span = _span(reader, use.operand)
    for stage in stages.launches:
        for k in stage.body.writes:
            written = stage.operands[k]
            if written.base != operand.base:
                continue
            comparable = operand.slot == 0 and written.slot in (0, *private)
            if not comparable or _span(stage, k).overlaps(span):
                return True
    return False


def _hold(stages: _Stages, packs: Sequence[int], private: Collection[int], trips: int) -> list[dict[int, int]]:
    """For each stage, the operands whose row stays in registers, and the number of those registers.

    Inputs that no stage writes qualify, and so do private values that are used in no other way. The most used go first.
    """
    held: list[dict[int, int]] = [{} for _ in stages.launches]
    slots = [operand.slot for stage in stages.launches for operand in stage.operands]
    spare = REGISTERS
    for number, uses in enumerate(sorted(_whole_rows(stages, packs).values(), key=len, reverse=True)):
        first = uses[0]
        stage = stages.launches[first.stage]
        slot = stage.operands[first.operand].slot
        if slot in private:
            qualifies = len(uses) == slots.count(slot)
        else:
            qualifies = not _may_be_written(stages, first, private)
        size = trips * max(packs) * element_size(stage.body, first.operand)
        if qualifies and size <= spare:
            spare -= size
            for use in uses:
                held[use.stage][use.operand] = number
    return held


# Shared memory


class _Housing(NamedTuple):
    """Where private rows lie in a team's shared memory."""

    moves: dict[int, int]  # by slot, the bytes to add to its operands' offsets
    used: int  # bytes


def _house(stages: _Stages, private: Collection[int], room: int) -> _Housing:
    """Take each private slot whose row fits in `room`, smallest first."""
    spans: dict[int, list[_Span]] = {}
    for stage in stages.launches:
        for k, operand in enumerate(stage.operands):
            if operand.slot in private:
                spans.setdefault(operand.slot, []).append(_span(stage, k, stages.depth))
    hulls = {slot: _hull(own) for slot, own in spans.items()}
    sizes = [(ceil_div(hull.high - hull.low, PACK_BYTES) * PACK_BYTES, slot) for slot, hull in hulls.items()]
    moves = {}
    used = 0
    for size, slot in sorted(sizes):
        if used + size <= room:
            moves[slot] = used - hulls[slot].low
            used += size
    return _Housing(moves, used)


def _housed(stage: Launch, moves: Mapping[int, int]) -> tuple[int, ...]:
    """The stage's operands that lie in shared memory."""
    return tuple([k for k, operand in enumerate(stage.operands) if operand.slot in moves])


def _moved(stage: Launch, depth: int, moves: Mapping[int, int]) -> Launch:
    """The stage with those operands at their offsets there, which are the same for every row."""
    operands = list(stage.operands)
    for k in _housed(stage, moves):
        old = operands[k]
        offset = old.offset + moves[old.slot] // element_size(stage.body, k)
        operands[k] = Operand(NO_MEMORY, slot=0, offset=offset, strides=(0,) * depth + old.strides[depth:])
    return stage._replace(operands=operands)


# The launch


def _variant(stage: Launch, depth: int, lanes: int, packed: Packing, wide: bool, block: int) -> Variant:
    kept = len(kept_axes(stage))
    return Variant(
        kept=kept,
        reduced=len(stage.extents) - kept,
        lanes=lanes if kept == depth else 1,  # the team shares a result only if a row has just one
        wide=wide,
        inner=packed.inner,
        classes=packed.classes,
        pack=packed.pack,
        block=block,
    )


def fuse(chain: Rows, run: Sequence[Launch], limits: Limits) -> GridLaunch | None:
    """One launch for a run of the chain's kernels, unless they are better off apart."""
    if len(run) == 1:
        return None
    private = {slot for slot, _ in chain.private}
    stages = _stages(run, private)
    launches = stages.launches
    depth = stages.depth
    packings = [packing(stage, _inner(stage, depth)) if stages.is_large else UNPACKED for stage in launches]
    packs = [packed.pack for packed in packings]
    lanes = min(_lanes(stages, max(packs)), limits.block)
    teams = limits.block // lanes
    spare = limits.shared_memory - room_for_totals(launches, limits.block)
    if spare < 0 or not _pays(stages, lanes, limits.groups):
        return None

    # What only this run uses goes to registers if it can, and otherwise to shared memory.
    others = [launch for launch in chain.launches if not any(launch is member for member in run)]
    private -= {operand.slot for launch in others for operand in launch.operands}
    trips = _trips(stages.length, lanes, max(packs))
    held = _hold(stages, packs, private, trips) if trips else []
    for number, own in enumerate(held):
        private -= {launches[number].operands[k].slot for k in own}
    rooms = [0]
    if lanes > 1:
        rooms += [room * limits.block for room in ROOMS if room * limits.block <= spare]
    housing = _house(stages, private, rooms[-1] // teams)

    wide = any(is_wide(stage, limits.groups) for stage in launches)
    variants = [
        _variant(stage, depth, lanes, packed, wide, limits.block)
        for stage, packed in zip(launches, packings, strict=True)
    ]
    fused = Fused(
        stages=tuple(variants),
        rows=depth,
        lanes=lanes,
        room=min(room for room in rooms if room // teams >= housing.used),
        private=tuple([_housed(stage, housing.moves) for stage in launches]),
        guarded=run[0].guarded,
        trips=trips,
        held=tuple([tuple(own.items()) for own in held]),
    )
    moved = [_moved(stage, depth, housing.moves) for stage in launches]
    return chain_grid(moved, fused, groups=capped(ceil_div(stages.rows, teams), limits.groups))
