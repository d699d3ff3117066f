"""Choose how a CPU runs a launch: which loop is vectorised, how wide, and how it is cut up for threads.

Extents, strides and whatever is worked out from them may really be `Traced` (trace.py), while a blueprint is made.
Each comparison of one is then a guard that later sizes must pass, so compare only what the choice depends on.
`int`, `range`, an index or a hash ties the blueprint to one value, and a `Variant` must hold only true ints.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from symgraph.device.cpu import jit
from symgraph.device.cpu.layouts import MAX_CHUNKS
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.template import STRIDED, Variant, can_vectorise, widest
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body
from symgraph.kernel.plan import NO_MEMORY, Launch, Region, Scratch, Tiling, copy

# Work and costs are counted in additions.
GRAIN = 200_000  # the least work that is worth a chunk of its own
LIGHT = 150  # a body that costs less is worth running on two registers at a time
SHORT = 5  # an inner loop this short would leave most lanes idle
ROW = 64  # in a row shorter than this, the last, masked step matters
MASKED_STORE = 20  # what one costs before AVX-512
REREAD = 8  # an operand that is read this many times repays being copied into a better order
TILE_ELEMENTS = 8192  # a few arrays of this many stay in the L2 cache


# Threads


def work(launch: Launch) -> int:
    """A guess at the additions in a launch."""
    trips = launch.trips if launch.body.has_loops else 1
    return math.prod(launch.extents) * launch.body.cost * trips


def chunk_rows(rows: int, total_work: int, multiple: int = 1, per_thread: int = 4) -> int:
    """The rows in each chunk. Several chunks for a thread let the others make up for a slow one."""
    if total_work < 2 * GRAIN:
        return rows
    threads = runtime().threads()
    if threads == 1:
        return rows
    chunks = min(total_work // GRAIN, per_thread * threads, MAX_CHUNKS)
    if chunks > threads:
        chunks -= chunks % threads
    return -(-rows // (chunks * multiple)) * multiple


def reduces_rows(launch: Launch) -> bool:
    """Whether different rows of loop 0 add to one result, so that each chunk needs a partial one."""
    return any(not launch.operands[k].strides[0] for k in launch.body.reductions)


def tiling(rows: int, launches: Sequence[Launch]) -> Tiling | None:
    """How to run a chain so that a tile stays in the cache from kernel to kernel. None if that would gain nothing."""
    per_row = max(math.prod(launch.extents[1:]) for launch in launches)
    total = sum(map(work, launches))
    if rows * per_row <= 2 * TILE_ELEMENTS and total < 2 * GRAIN:
        return None
    tile = max(1, TILE_ELEMENTS // per_row)
    if tile > 16:
        tile -= tile % 16  # whole vectors, should the rows be the vector loop
    step = chunk_rows(rows, total)
    if step < 8 and any(map(reduces_rows, launches)):
        return None  # partial results for each chunk would cost more than the rows themselves
    return Tiling(min(tile, step), step)


# The order of loops, and of operands in memory


def long_loop_last(launch: Launch, keep_first: bool = False) -> Launch:
    """Where a sum runs down a long loop and keeps a short inner one, swap the two, so that the long one vectorises."""
    body = launch.body
    extents = launch.extents
    movable = len(extents) - 1 if keep_first else len(extents)
    if movable < 2 or body.scatters or body.explicit or not extents[-1] <= SHORT < extents[-2]:
        return launch
    gains = False
    for k in body.reductions:
        strides = launch.operands[k].strides
        keeps_long = bool(strides[-2])
        keeps_short = bool(strides[-1])
        if keeps_long and not keeps_short:  # this sum is best left as it is
            return launch
        if keeps_short and not keeps_long:
            gains = True
    if not gains:
        return launch
    operands = [operand._replace(strides=_last_two_swapped(operand.strides)) for operand in launch.operands]
    return launch._replace(extents=_last_two_swapped(extents), operands=operands)


def _last_two_swapped(items: tuple[int, ...]) -> tuple[int, ...]:
    return *items[:-2], items[-1], items[-2]


def vector_loop(launch: Launch) -> int:
    """The innermost loop, unless it is short or strided and a loop outside it, which no sum runs down, is not."""
    extents = launch.extents
    last = len(extents) - 1
    sums = [launch.operands[k].strides for k in launch.body.reductions]
    others = [axis for axis in range(last) if extents[axis] > SHORT and all(strides[axis] for strides in sums)]
    if not others:
        return last
    other = others[-1]
    if extents[last] <= SHORT or (not _is_strided(launch, other) and _is_strided(launch, last)):
        return other
    return last


def _is_strided(launch: Launch, axis: int) -> bool:
    """Whether a vector along the axis would have to gather or scatter some operand."""
    for operand in launch.operands:
        if operand.base != NO_MEMORY and not 0 <= operand.strides[axis] <= 1:
            return True
    return False


def packed(launch: Launch, vector: int, scratch: Scratch) -> tuple[Launch, list[Launch]]:
    """Copy each strided operand that is read again for every row, so that the vector loop finds it contiguous.

    It returns the launch on the copies, and the launches that make them.
    """
    body = launch.body
    if body.explicit or launch.extents[0] < REREAD or math.prod(launch.extents) < TILE_ELEMENTS:
        return launch, []
    loads = [instr for instr in body.instrs if instr.op is opcodes.LOAD]
    indirect = {load.operand for load in loads if not load.is_direct}
    operands = list(launch.operands)
    copies = []
    for k in sorted({load.operand for load in loads} - indirect):
        strides = operands[k].strides
        dtype = body.dtypes[k]
        if dtype is None or strides[0] or 0 <= strides[vector] <= 1 or k in body.writes:
            continue
        order = [axis for axis, stride in enumerate(strides) if stride and axis != vector] + [vector]
        target = scratch.dense([launch.extents[axis] for axis in order], dtype)
        source = operands[k]._replace(strides=tuple([strides[axis] for axis in order]))
        copies.append(copy(Region(source, target.shape, dtype), target, launch.nodes))
        by_axis = dict(zip(order, target.at.strides, strict=True))
        operands[k] = target.at._replace(strides=tuple([by_axis.get(axis, 0) for axis in range(len(strides))]))
    return launch._replace(operands=operands), copies


# Lanes


def variant(launch: Launch, vector: int, whole: bool) -> Variant:
    """What the launch's kernel is specialised on. `whole` says that one call will cover all of loop 0."""
    body = launch.body
    rank = len(launch.extents)
    classes = []
    depths = []
    for operand in launch.operands:
        stride = operand.strides[vector]
        classes.append(int(stride) if 0 <= stride <= 1 else STRIDED)
        depth = rank
        while depth and not operand.strides[depth - 1]:
            depth -= 1
        depths.append(depth)

    # A total can stay in registers until it is complete, unless an outer loop or another call comes back to it.
    partial = []
    for k in body.reductions:
        revisited = 0 in launch.operands[k].strides[: depths[k]]
        if revisited or (depths[k] == 0 and not whole):
            partial.append(k)

    length = launch.extents[vector]
    register, lanes = (1, 1) if length == 1 else _lanes(body, tuple(classes))
    short = length < lanes
    if short and not (body.has_loops and length > register):
        lanes = register
    if even := _even_lanes(launch, length, register):
        lanes = even
        short = False
    return Variant(rank, vector, lanes, short, tuple(classes), tuple(depths), tuple(partial))


@lru_cache(512)
def _lanes(body: Body, classes: tuple[int, ...]) -> tuple[int, int]:
    """The lanes in one register, and in one step of a long loop. Two registers at a time hide latency."""
    if body.explicit and not can_vectorise(body, classes):
        return 1, 1
    register = jit.host().register_bits // 8 // widest(body)
    offsets = [instr.args[0] for instr in body.instrs if instr.op in (opcodes.LOAD, opcodes.SCATTER)]
    gathers = STRIDED in classes or any(offset is not None for offset in offsets)
    if body.has_loops or (body.cost < LIGHT and not gathers):
        return register, 2 * register
    return register, register


def _even_lanes(launch: Launch, length: int, register: int) -> int | None:
    """For a light kernel on many short rows, lanes that divide a row, if those are quicker than masking its end."""
    body = launch.body
    if body.reductions or body.explicit or jit.host().register_bits > 256:
        return None
    if not (math.prod(launch.extents) > TILE_ELEMENTS and length < ROW and length % (2 * register)):
        return None
    lanes = next(n for n in (8, 4, 2, 1) if n <= register and not length % n)
    masked_steps = -(-length // register)
    extra_steps = length // lanes - masked_steps
    return lanes if extra_steps * body.cost <= MASKED_STORE * len(body.writes) else register
