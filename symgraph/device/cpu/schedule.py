"""Choose how a CPU runs a launch: how wide its vectors are, how they are loaded, and how it is cut up for threads.

Extents and strides may be formulas (kernel/formulas.py). A `Variant` must hold only true ints.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from symgraph.device.cpu import jit
from symgraph.device.cpu.cells import Cells
from symgraph.device.cpu.layouts import MAX_CHUNKS
from symgraph.device.cpu.nest import LARGE, SHORT, Nest, is_reread, last_two_swapped
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.shuffles import GROUP, MOST_SPACED, Turn
from symgraph.device.cpu.template import (
    SLACK,
    STRIDED,
    Blocks,
    Variant,
    can_vectorise,
    is_any_or_all,
    search_condition,
    widest,
)
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body
from symgraph.kernel.formulas import smaller, typical, varies
from symgraph.kernel.plan import Launch, Region, Scratch, Tiling, copy

# Work and costs are counted in additions.
GRAIN = 200_000  # the least work that is worth a chunk of its own
LIGHT = 150  # a body that costs less is worth running on two registers at a time
NARROW_LANES = 32  # for bytes. With so many a masked step is too slow to compile, so the loop must overlap.
ROW = 64  # in a row shorter than this, the lanes that the partial step wastes matter
LONG = 256  # a reduction of this many points is long
MOST_TURNED = 16  # bytes for each point, in all of a kernel's buffers
SAME_SET = 2048  # lines a multiple of this many bytes apart compete for a few places in the L1 cache
TILE_ELEMENTS = 8192  # a few arrays of this many stay in the L2 cache


# Threads


def work(launch: Launch) -> int:
    """A guess at the additions in a launch."""
    trips = typical(launch.trips) if launch.body.has_loops else 1
    return _points(launch.extents) * launch.body.cost * trips


def _points(extents: Sequence[int]) -> int:
    return math.prod(map(typical, extents))


def nest_work(nest: Nest) -> int:
    return work(nest.launch) * (nest.cells.points if nest.cells else 1)


def chunk_rows(rows: int, total_work: int, multiple: int = 1, per_thread: int = 4) -> int:
    """The rows in each chunk. Several chunks for a thread let the others make up for a slow one."""
    total_work = typical(total_work)
    if total_work < 2 * GRAIN:
        return rows
    threads = runtime().threads()
    if threads == 1:
        return rows
    chunks = min(total_work // GRAIN, per_thread * threads, MAX_CHUNKS)
    if chunks > threads:
        chunks -= chunks % threads
    return -(-rows // (chunks * multiple)) * multiple


def step(nest: Nest) -> int:
    """The rows of loop 0 in each chunk."""
    launch = nest.launch
    rows = launch.extents[0]
    if launch.body.scatters and not launch.leading_disjoint:
        return rows
    if len(launch.extents) == 1:
        multiple = 64  # so that chunks share no vector or cache line
        if launch.body.has_loops and typical(rows) < 8 * multiple and _writes_apart(launch):  # a point may be much work
            multiple = 16 if typical(rows) >= ROW else _few_lanes(typical(rows))
    elif (nest.vector == 0 and not launch.body.explicit) or (nest.blocks and len(launch.extents) == 2):
        multiple = SLACK
    else:
        multiple = 8 if reduces_rows(launch) else 1
    return chunk_rows(rows, nest_work(nest), multiple)


def _writes_apart(launch: Launch) -> bool:
    """Whether neighbouring rows of loop 0 write to different cache lines, as far as their strides tell."""
    return not any(0 < abs(typical(launch.operands[k].strides[0])) < 16 for k in launch.body.writes)


def reduces_rows(launch: Launch) -> bool:
    """Whether different rows of loop 0 add to one result, so that each chunk needs a partial one."""
    return any(not launch.operands[k].strides[0] for k in launch.body.reductions)


def _has_rows_side_by_side(launch: Launch) -> bool:
    """Whether some array is transposed, so that its neighbours are along axis 0."""
    ends = [(abs(typical(each.strides[0])), abs(typical(each.strides[-1]))) for each in launch.operands]
    return any(0 < first <= MOST_SPACED < last for first, last in ends)


def tiling(rows: int, launches: Sequence[Launch]) -> Tiling | None:
    """How to run a chain so that a tile stays in the cache from kernel to kernel. None if that would gain nothing."""
    per_row = max(_points(launch.extents[1:]) for launch in launches)
    total = sum(map(work, launches))
    if typical(rows) * per_row <= 2 * TILE_ELEMENTS and total < 2 * GRAIN:
        return None
    if total >= 2 * GRAIN and typical(rows) < 2 * runtime().threads():
        return None  # each kernel alone can be shared out more evenly
    tile = max(1, TILE_ELEMENTS // per_row)
    if tile < ROW and any(map(_has_rows_side_by_side, launches)):
        return None  # a tile would use a few elements of each cache line
    if tile > 16:
        tile -= tile % 16  # whole vectors, should the rows be the vector loop
    step = chunk_rows(rows, total)
    if typical(step) < 8 and any(map(reduces_rows, launches)):
        return None  # partial results for each chunk would cost more than the rows themselves
    return Tiling(smaller(tile, step), step)


# The order of operands in memory


def packed(nest: Nest, scratch: Scratch) -> tuple[Nest, list[Launch]]:
    """Copy each strided operand that is read again for every row, so that the vector loop finds it contiguous.

    It returns the launch on the copies, and the launches that make them.
    """
    launch, vector, _, cells = nest
    body = launch.body
    if body.explicit or cells or _points(launch.extents) < TILE_ELEMENTS:
        return nest, []
    loads = [instr for instr in body.instrs if instr.op is opcodes.LOAD]
    indirect = {load.operand for load in loads if not load.is_direct}
    operands = list(launch.operands)
    copies = []
    for k in sorted({load.operand for load in loads} - indirect):
        strides = operands[k].strides
        dtype = body.dtypes[k]
        if dtype is None or not is_reread(launch, k) or -1 <= typical(strides[vector]) <= 1 or k in body.writes:
            continue
        order = [axis for axis, stride in enumerate(strides) if stride and axis != vector] + [vector]
        target = scratch.dense([launch.extents[axis] for axis in order], dtype)
        source = operands[k]._replace(strides=tuple([strides[axis] for axis in order]))
        copies.append(copy(Region(source, target.shape, dtype), target, launch.nodes))
        by_axis = dict(zip(order, target.at.strides, strict=True))
        operands[k] = target.at._replace(strides=tuple([by_axis.get(axis, 0) for axis in range(len(strides))]))
    return nest._replace(launch=launch._replace(operands=operands)), copies


# Lanes


def variant(nest: Nest, whole: bool, fewest_rows: int) -> Variant:
    """What the launch's kernel is specialised on.

    `whole` says that one call will cover all of loop 0, and each will cover at least `fewest_rows` of it.
    """
    launch, vector, blocks, cells = nest
    if cells:
        return _over_cells(launch, cells)
    body = launch.body
    rank = len(launch.extents)
    points = _points(launch.extents)
    length = launch.extents[vector]
    is_cut = vector == 0  # chunks and tiles may make the vector loop any length
    is_swapped = blocks is not None and blocks.swapped
    nested = last_two_swapped(launch) if is_swapped else launch
    depths = tuple([_depth(operand.strides) for operand in nested.operands])
    partial = tuple([k for k in body.reductions if _is_revisited(nested, k, blocks, whole)])

    turned = _turned(launch, vector) if blocks and all(blocks.sizes) else {}
    strides = [operand.strides[vector] for operand in launch.operands]
    for k in partial:
        strides[k] = _partial_stride(launch, k, vector)
    classes = tuple([1 if k in turned else _class(body, k, stride, points) for k, stride in enumerate(strides)])

    can_overlap = not (is_cut or body.explicit or body.scatters)
    is_fitted = can_overlap and points > TILE_ELEMENTS and not varies(length)
    lanes, short = _lanes_for(body, classes, length, fitted=is_fitted)
    if lanes > 1 and body.cost < LIGHT and _stores_in_loop(body):
        lanes, short = _lanes_for_lines(launch, vector, lanes, short)
    is_narrow = not blocks and _is_narrow(body, classes) and points > TILE_ELEMENTS and length >= LONG
    if is_narrow and (not is_cut or fewest_rows >= NARROW_LANES):
        lanes = NARROW_LANES
        can_overlap = True
    steps = 0
    if (
        body.explicit and lanes > 1 and (whole or not is_cut) and not varies(length)
    ):  # its masked copy would be slow to compile
        steps = next((n for n in (1, 2) if length == n * lanes), 0)
    return Variant(
        rank=rank,
        vector=_other_of_last_two(rank, vector) if is_swapped else vector,
        lanes=lanes,
        short=short and not steps,
        classes=classes,
        depths=depths,
        partial=partial,
        overlaps=can_overlap and not short and (not blocks or lanes <= SLACK),
        steps=steps,
        blocks=blocks,
        turned=tuple(turned.items()),
        woven=_woven(launch, classes) if lanes > 1 else (),
        seldom=_searches(body) and _reduced_points(launch) >= LONG,
    )


def _over_cells(launch: Launch, cells: Cells) -> Variant:
    rank = len(launch.extents)
    depths = [rank if cells.moves(k) else _depth(operand.strides) for k, operand in enumerate(launch.operands)]
    classes = tuple([STRIDED if pitch else 0 for pitch in cells.pitches])
    return Variant(rank, rank - 1, lanes=1, short=False, classes=classes, depths=tuple(depths), partial=(), cells=cells)


def _other_of_last_two(rank: int, loop: int) -> int:
    return rank - 2 if loop == rank - 1 else rank - 1


def _is_revisited(nested: Launch, reduction: int, blocks: Blocks | None, whole: bool) -> bool:
    """Whether an outer loop, another block or another call comes back to a total, so it cannot stay in registers."""
    strides = nested.operands[reduction].strides
    depth = _depth(strides)
    if 0 in strides[:depth] or (depth == 0 and not whole):
        return True
    if blocks and depth == len(strides) - 1:
        return blocks.swapped or nested.extents[-1] > blocks.sizes[1]
    return False


def _partial_stride(launch: Launch, reduction: int, loop: int) -> int:
    """Partial results are dense, in the order of the launch's loops, whatever the order of the final ones."""
    strides = launch.operands[reduction].strides
    later = [launch.extents[axis] for axis in range(loop + 1, len(strides)) if strides[axis]]
    return math.prod(later) if strides[loop] else 0


def _depth(strides: Sequence[int]) -> int:
    depth = len(strides)
    while depth and not strides[depth - 1]:
        depth -= 1
    return depth


def _class(body: Body, operand: int, stride: int, points: int) -> int:
    """A small stride is compiled in. Where few points would gain, only the common ones are."""
    if 0 <= typical(stride) <= 1:
        return int(stride)
    dtype = body.dtypes[operand]
    if dtype is None or dtype.is_complex or operand in body.reductions or (stride != 0 and varies(stride)):
        return STRIDED
    if -1 <= stride <= 2 or (0 < stride <= MOST_SPACED and points >= LARGE):
        return int(stride)
    return STRIDED


def _turned(launch: Launch, vector: int) -> dict[int, Turn]:
    """The operands that lie in rows along the block's other loop, and that it is quickest to transpose."""
    body = launch.body
    across = _other_of_last_two(len(launch.extents), vector)
    columns = launch.extents[across]
    turned: dict[int, Turn] = {}
    room = MOST_TURNED
    for k, operand in enumerate(launch.operands):
        dtype = body.dtypes[k]
        pitch = operand.strides[vector]
        if dtype is None or dtype.size > min(room, GROUP // 2) or operand.strides[across] != 1 or -1 <= pitch <= 1:
            continue
        touches = [instr for instr in body.instrs if instr.operand == k]
        if len(touches) != 1 or not touches[0].is_direct:
            continue
        is_spaced = 0 < pitch <= MOST_SPACED
        if is_spaced and k not in body.writes:
            continue
        if is_spaced and pitch == columns:
            turned[k] = Turn(dtype.size, int(pitch), dense=True)
        else:
            width = next((n for n in (16, 8, 4) if n * dtype.size <= GROUP and n <= columns), 2)
            turned[k] = Turn(dtype.size, width, dense=False)
        room -= dtype.size
    return turned


def _woven(launch: Launch, classes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """Groups of n stores, each at a stride of n and one element after the last."""
    body = launch.body
    stores = [k for k, store in body.writes.items() if store.is_direct and 2 <= classes[k] <= MOST_SPACED]
    if len(stores) < 2 or body.explicit:
        return ()
    groups: list[tuple[int, ...]] = []
    for first in stores:
        start = launch.operands[first]
        group = [first]
        for gap in range(1, classes[first]):
            wanted = start._replace(offset=start.offset + gap)
            group += [k for k in stores if launch.operands[k] == wanted and body.dtypes[k] is body.dtypes[first]][:1]
        if len(group) == classes[first] and not any(k in taken for taken in groups for k in group):
            groups.append(tuple(group))
    return tuple(groups)


@lru_cache(512)
def _searches(body: Body) -> bool:
    return is_any_or_all(body) or any(search_condition(body, each) is not None for each in body.reductions.values())


def _reduced_points(launch: Launch) -> int:
    """How many points there are for each element of the first reduction."""
    strides = launch.operands[min(launch.body.reductions)].strides
    return _points([extent for extent, stride in zip(launch.extents, strides, strict=True) if not stride])


def _lanes_for(body: Body, classes: tuple[int, ...], length: int, fitted: bool) -> tuple[int, bool]:
    """The lanes for a loop, and whether it is too short for a whole step. `fitted` ones suit many short rows."""
    if length == 1:
        return 1, False
    register, lanes = _lanes(body, classes)
    if fitted and length < ROW and (length >= register or not body.reductions):
        if length % lanes == 0:
            return lanes, False
        return next(n for n in (32, 16, 8, 4, 2, 1) if n <= register and n <= length), False
    if typical(length) >= lanes and length >= lanes:  # a short loop's code is right for any length
        return lanes, False
    return (lanes if body.has_loops and typical(length) > register else register), True


@lru_cache(512)
def _stores_in_loop(body: Body) -> bool:
    blocks = []
    for instr in body.instrs:
        if instr.op.opens_block:
            blocks.append(instr.op)
        elif instr.op is opcodes.END:
            blocks.pop()
        elif instr.op.writes and opcodes.FOR in blocks:
            return True
    return False


def _lanes_for_lines(launch: Launch, vector: int, lanes: int, short: bool) -> tuple[int, bool]:
    """Likewise where each lane writes a line of its own, as in a running sum. A mask would slow every step of that."""
    length = typical(launch.extents[vector])
    pitches = []  # in bytes
    for operand, dtype in launch.body.dtypes.items():
        stride = typical(launch.operands[operand].strides[vector])
        if dtype is not None and abs(stride) > (1 if operand in launch.body.writes else MOST_SPACED):
            pitches.append(stride * dtype.size)
    if pitches and length < ROW:
        lanes, short = min(lanes, _few_lanes(length)), False
    elif length <= SHORT:
        lanes, short = min(lanes, next(n for n in (4, 2, 1) if length % n == 0)), False
    if any(pitch % SAME_SET == 0 for pitch in pitches):
        lanes = min(lanes, 2)
    return lanes, short


def _few_lanes(length: int) -> int:
    """Enough to hide the latency of an addition. They divide `length`, and leave two threads something each."""
    return next(n for n in (4, 2, 1) if n == 1 or (length % n == 0 and length >= 2 * n))


@lru_cache(512)
def _lanes(body: Body, classes: tuple[int, ...]) -> tuple[int, int]:
    """The lanes in one register, and in one step of a long loop. Two registers at a time hide latency."""
    if body.explicit and not can_vectorise(body, classes):
        return 1, 1
    if _is_masked_edge(body, classes):
        return 1, 1
    register = jit.host().register_bits // 8 // widest(body)
    offsets = [instr.args[0] for instr in body.instrs if instr.op in (opcodes.LOAD, opcodes.SCATTER)]
    gathers = max(classes, default=0) > 1 or any(offset is not None for offset in offsets)
    if body.has_loops or (body.cost < LIGHT and not gathers):
        return register, 2 * register
    return register, register


def _is_masked_edge(body: Body, classes: tuple[int, ...]) -> bool:
    """Whether it does little but masked loads, each lane alone, for which vectors would only be slower to compile."""
    if body.explicit or body.reductions or body.cost >= LIGHT:
        return False
    strides = {kind for k, kind in enumerate(classes) if body.dtypes[k] is not None}
    is_masked = all(instr.args[1] is not None for instr in body.instrs if instr.op is opcodes.LOAD)
    return is_masked and strides - {0} == {STRIDED}


@lru_cache(512)
def _is_narrow(body: Body, classes: tuple[int, ...]) -> bool:
    """Whether it is light and contiguous, and all its values are of one or two bytes."""
    if body.explicit or body.scatters or body.cost >= LIGHT or not set(classes) <= {0, 1}:
        return False
    return all(instr.dtype.size <= 2 for instr in body.instrs if instr.op not in (opcodes.ARG, opcodes.CONST))
