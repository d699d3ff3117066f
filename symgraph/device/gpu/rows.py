"""Choose which kernels of a row chain become one launch, and what they keep in registers and shared memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from symgraph.device.gpu.chain_template import Fused
from symgraph.device.gpu.schedule import (
    LARGE,
    TRIPS,
    Grid,
    capped,
    is_wide,
    kept_axes,
    kept_first,
    packing,
    permuted,
    team_size,
    words_of,
)
from symgraph.device.gpu.template import BLOCK, WARP, Variant, direct
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.plan import NO_MEMORY, Launch, Operand, Rows, simplify

MOST_OPERANDS = 56  # OpenCL promises only 1,024 bytes of parameters
REGISTERS = 256  # bytes of rows that a thread may hold
ROOMS = (18 << 10, 36 << 10)  # shared memory for a group; with the first, a multiprocessor holds all the groups it can


def runs(chain: Rows) -> Iterator[list[Launch]]:
    """The chain in order, cut at each kernel that reduces across rows, which needs a grid of its own."""
    run: list[Launch] = []
    for launch in chain.launches:
        alone = not _keeps(launch, 0) or launch.body.scatters
        if run and (alone or sum(len(member.operands) for member in (*run, launch)) > MOST_OPERANDS):
            yield run
            run = []
        if alone:
            yield [launch]
        else:
            run.append(launch)
    if run:
        yield run


def _keeps(launch: Launch, axis: int) -> bool:
    return all(launch.operands[k].strides[axis] for k in launch.body.reductions)


def _span(launch: Launch, k: int, first_axis: int) -> tuple[int, int]:
    """The bytes that operand k touches along the axes from `first_axis` on."""
    operand, size = launch.operands[k], ITEMSIZE[launch.body.dtypes[k] or "int64"]
    reaches = [(n - 1) * s for n, s in zip(launch.extents[first_axis:], operand.strides[first_axis:], strict=True)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return (operand.offset + low) * size, (operand.offset + high + 1) * size


def _separates(run: Sequence[Launch], axis: int, private: Collection[int]) -> bool:
    """Whether values pass between kernels only at equal positions along `axis`, as the chain promises for axis 0."""
    if any(len(a.extents) <= axis or a.extents[axis] != run[0].extents[axis] or not _keeps(a, axis) for a in run):
        return False
    touches = [(launch, k, operand) for launch in run for k, operand in enumerate(launch.operands)]
    for writer, w, written in touches:
        if w not in writer.body.writes:
            continue
        low, high = _span(writer, w, 0)
        spans: list[int] = []
        for launch, k, operand in touches:
            start, end = _span(launch, k, 0)
            comparable = operand.slot == written.slot or all(o.slot in (0, *private) for o in (operand, written))
            if operand.base == written.base and (not comparable or (start < high and low < end)):
                if not comparable or operand.strides[axis] != written.strides[axis]:
                    return False
                spans += _span(launch, k, axis + 1)
        if max(spans) - min(spans) > abs(written.strides[axis]) * ITEMSIZE[writer.body.writes[w].dtype]:
            return False
    return True


def _stages(run: Sequence[Launch], depth: int) -> tuple[int, list[Launch]]:
    """How many row axes remain once merged, and the kernels with axes in order: rows, other kept ones, reduced ones."""
    heads = [permuted(launch, range(depth)) for launch in run]
    rows = simplify(heads[0]._replace(operands=[operand for head in heads for operand in head.operands]), True)
    row_operands, stages = iter(rows.operands), []
    for launch in run:
        inner = kept_first(simplify(permuted(launch, range(depth, len(launch.extents)))))
        operands = [
            operand._replace(strides=next(row_operands).strides + operand.strides) for operand in inner.operands
        ]
        stages.append(launch._replace(extents=rows.extents + inner.extents, operands=operands))
    return len(rows.extents), stages


def _inner(stage: Launch, depth: int) -> int:
    """The axis along which a team's threads lie."""
    kept = len(kept_axes(stage))
    return (kept if kept > depth else len(stage.extents)) - 1


def _pays(stages: Sequence[Launch], depth: int, lanes: int, most_groups: int) -> bool:
    """Small work saves launches. Large work must also fill the device, and read memory in order."""
    rows, length = math.prod(stages[0].extents[:depth]), max(math.prod(s.extents[depth:]) for s in stages)
    if rows * length < LARGE and length <= 16 * BLOCK:
        return True
    if lanes == 1 or (length > 16 * BLOCK and 32 * rows < most_groups):
        return False
    for stage in stages:
        inner, kept = _inner(stage, depth), len(kept_axes(stage))
        if depth < kept < len(stage.extents) and math.prod(stage.extents[depth:kept]) < lanes:
            return False
        strides = [abs(operand.strides[inner]) for operand in stage.operands if operand.base != NO_MEMORY]
        if stage.extents[inner] > 1 and max(strides) > 2:
            return False
    return True


def _house(stages: list[Launch], depth: int, private: Collection[int], room: int) -> tuple[dict[int, int], int]:
    """For each private slot whose row fits in `room`, smallest first, the bytes to move it by; and the bytes used."""
    spans: dict[int, list[int]] = {}
    for stage in stages:
        for k, operand in enumerate(stage.operands):
            if operand.slot in private:
                spans.setdefault(operand.slot, []).extend(_span(stage, k, depth))
    moves, used = {}, 0
    for size, slot in sorted((-(-(max(ends) - min(ends)) // 16) * 16, slot) for slot, ends in spans.items()):
        if used + size <= room:
            moves[slot] = used - min(spans[slot])
            used += size
    return moves, used


def _hold(
    stages: Sequence[Launch], packs: Sequence[int], depth: int, private: Collection[int], trips: int
) -> list[dict[int, int]]:
    """For each stage, the operands whose row stays in registers, and the number of those registers.

    A thread must meet the same elements in each stage. Inputs that no stage writes qualify, and so do private values.
    """
    length, pack = max(math.prod(stage.extents[depth:]) for stage in stages), max(packs)
    uses: dict[Any, list[tuple[int, int]]] = {}
    touches: list[tuple[Launch, int]] = []
    for number, stage in enumerate(stages):
        touches += [(stage, k) for k in range(len(stage.operands))]
        for k in sorted(direct(stage.body)) if (stage.extents[depth:], packs[number]) == ((length,), pack) else ():
            if stage.operands[k].strides[depth] == 1 and any(stage.operands[k].strides[:depth]):
                uses.setdefault((stage.operands[k], stage.body.dtypes[k]), []).append((number, k))
    written = [(stage.operands[k], _span(stage, k, 0)) for stage, k in touches if k in stage.body.writes]
    held: list[dict[int, int]] = [{} for _ in stages]
    spare = REGISTERS
    for array, ((operand, dtype), places) in enumerate(sorted(uses.items(), key=lambda use: -len(use[1]))):
        if operand.slot in private:
            fits = len(places) == sum(stage.operands[k].slot == operand.slot for stage, k in touches)
        else:
            low, high = _span(stages[places[0][0]], places[0][1], 0)
            same = [(other.slot, span) for other, span in written if other.base == operand.base]
            still = all(slot in (0, *private) and (end <= low or high <= start) for slot, (start, end) in same)
            fits = still and not (same and operand.slot)
        if fits and (size := trips * pack * ITEMSIZE[dtype]) <= spare:
            spare -= size
            for number, k in places:
                held[number][k] = array
    return held


def _for_totals(stages: Sequence[Launch]) -> int:
    """The most shared memory that the stages' reductions take."""
    arrays = {(order, s.body.accumulator(k)) for s in stages for order, k in enumerate(s.body.reductions)}
    return BLOCK * sum(ITEMSIZE[dtype] for _, dtype in arrays)


def fuse(chain: Rows, run: Sequence[Launch], most_groups: int, shared_memory: int) -> Grid | None:
    """One launch for a run of the chain's kernels, unless they are better off apart."""
    if len(run) == 1:
        return None
    private, depth = {slot for slot, _ in chain.private}, 1
    while _separates(run, depth, private):
        depth += 1
    depth, stages = _stages(run, depth)
    rows, length = math.prod(stages[0].extents[:depth]), max(math.prod(s.extents[depth:]) for s in stages)
    specials = [packing(stage, _inner(stage, depth)) if rows * length >= LARGE else {} for stage in stages]
    packs = [special.get("pack", 1) for special in specials]
    if length > WARP and max(packs) > 1:
        lanes = team_size(-(-length // max(packs)))
    else:
        short = length <= 2 * (BLOCK if rows * length >= LARGE else WARP)
        lanes = 1 if length == 1 else 8 if length <= WARP else WARP if short else BLOCK
    teams, spare = BLOCK // lanes, shared_memory - _for_totals(stages)
    if spare < 0 or not _pays(stages, depth, lanes, most_groups):
        return None

    others = [launch for launch in chain.launches if not any(launch is member for member in run)]
    private -= {operand.slot for launch in others for operand in launch.operands}
    trips = next((n for n in (TRIPS, 2 * TRIPS) if max(packs) > 1 and n * lanes * max(packs) >= length), 0)
    held = _hold(stages, packs, depth, private, trips) if trips else []
    private -= {stage.operands[k].slot for stage, own in zip(stages, held, strict=False) for k in own}
    rooms = [0, *(room for room in ROOMS if room <= spare and lanes > 1)]
    moves, used = _house(stages, depth, private, rooms[-1] // teams)
    room = next(room for room in rooms if room // teams >= used)

    wide = any(is_wide(stage, most_groups) for stage in stages)
    variants, housed, moved = [], [], []
    for stage, special in zip(stages, specials, strict=True):
        housed.append(tuple([k for k, operand in enumerate(stage.operands) if operand.slot in moves]))
        operands = list(stage.operands)
        for k in housed[-1]:
            _, slot, offset, strides = operands[k]
            offset += moves[slot] // ITEMSIZE[stage.body.dtypes[k] or "int64"]
            operands[k] = Operand(NO_MEMORY, 0, offset, (0,) * depth + strides[depth:])
        moved.append(stage._replace(operands=operands))
        kept = len(kept_axes(stage))
        team = lanes if kept == depth else 1
        variants.append(Variant(kept, len(stage.extents) - kept, team, False, False, wide, False, **special))
    in_registers = tuple([tuple(own.items()) for own in held])
    fused = Fused(tuple(variants), depth, lanes, room, tuple(housed), run[0].guarded, trips, in_registers)
    return chain_grid(moved, fused, capped(-(-rows // teams), most_groups))


def chain_grid(stages: Sequence[Launch], fused: Fused, groups: int) -> Grid:
    words: list[int] = []
    slots = []
    for stage in stages:
        own_words, own_slots = words_of(stage)
        slots += [len(words) + position for position in own_slots]
        words += own_words
    bases = [operand.base for stage in stages for operand in stage.operands if operand.base != NO_MEMORY]
    nodes = list(dict.fromkeys(node for stage in stages for node in stage.nodes))
    key = tuple([stage.body for stage in stages]), fused
    return Grid(key, groups, bases, words, stages[0]._replace(nodes=nodes), slots)
