"""Choose which kernels of a row chain become one launch, and what they keep in shared memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

from symgraph.device.gpu_schedule import LARGE, Grid, is_wide, kept_axes, packing, permuted, words_of
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.gpu_chain import Fused
from symgraph.kernel.gpu_template import BLOCK, WARP, Variant
from symgraph.kernel.plan import NO_MEMORY, Launch, Operand, Rows, simplify

MOST_OPERANDS = 56  # OpenCL promises only 1,024 bytes of parameters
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
        inner = simplify(permuted(launch, range(depth, len(launch.extents))))
        kept = kept_axes(inner)
        inner = permuted(inner, kept + [axis for axis in range(len(inner.extents)) if axis not in kept])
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
    lanes = 1 if length == 1 else 8 if length <= WARP else WARP if length <= 2 * BLOCK else BLOCK
    teams, spare = BLOCK // lanes, shared_memory - _for_totals(stages)
    if spare < 0 or not _pays(stages, depth, lanes, most_groups):
        return None

    others = [launch for launch in chain.launches if not any(launch is member for member in run)]
    private -= {operand.slot for launch in others for operand in launch.operands}
    rooms = [0, *(room for room in ROOMS if room <= spare and lanes > 1)]
    moves, used = _house(stages, depth, private, rooms[-1] // teams)
    room = next(room for room in rooms if room // teams >= used)

    wide = any(is_wide(stage, most_groups) for stage in stages)
    words: list[int] = []
    variants, housed, bases, slots = [], [], [], []
    for stage in stages:
        housed.append(tuple([k for k, operand in enumerate(stage.operands) if operand.slot in moves]))
        operands = list(stage.operands)
        for k in housed[-1]:
            _, slot, offset, strides = operands[k]
            offset += moves[slot] // ITEMSIZE[stage.body.dtypes[k] or "int64"]
            operands[k] = Operand(NO_MEMORY, 0, offset, (0,) * depth + strides[depth:])
        kept, inner = len(kept_axes(stage)), _inner(stage, depth)
        special = packing(stage, inner) if rows * length >= LARGE else {}
        team = lanes if kept == depth else 1
        variants.append(Variant(kept, len(stage.extents) - kept, team, False, False, wide, False, **special))
        own_words, own_slots = words_of(stage._replace(operands=operands))
        slots += [len(words) + position for position in own_slots]
        words += own_words
        bases += [operand.base for operand in operands if operand.base != NO_MEMORY]
    fused = Fused(tuple(variants), depth, lanes, room, tuple(housed), run[0].guarded)
    nodes = list(dict.fromkeys(node for launch in run for node in launch.nodes))
    key = tuple([launch.body for launch in run]), fused
    return Grid(key, min(-(-rows // teams), most_groups), bases, words, run[0]._replace(nodes=nodes), slots)
