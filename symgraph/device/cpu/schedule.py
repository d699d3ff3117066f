"""Choose how a CPU runs a launch: which loop is vectorised, how wide, and how it is cut up for threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from symgraph.device.cpu import jit
from symgraph.device.cpu.runtime import MAX_CHUNKS, runtime
from symgraph.device.cpu.template import STRIDED, Variant, can_vectorise, widest
from symgraph.kernel.body import Body
from symgraph.kernel.plan import ARENA, NO_MEMORY, Launch, Operand, Region, Scratch, Tiling, copy
from symgraph.kernel.view import dense_strides

GRAIN = 200_000  # the least work, in additions, that is worth a chunk of its own
SHORT = 5  # an inner loop this short would leave most lanes idle
ROW = 64  # in a row shorter than this, the last, masked step matters
MASKED_STORE = 20  # what one costs before AVX-512, in additions
REREAD = 8  # an operand that is read this many times repays being copied into a better order
TILE_ELEMENTS = 8192  # a few arrays of this many stay in the L2 cache


def work(launch: Launch) -> int:
    """A guess at the additions in a launch."""
    return math.prod(launch.extents) * launch.body.cost * (launch.trips if launch.body.has_loops else 1)


def chunk_rows(rows: int, total_work: int, multiple: int = 1, per_thread: int = 4) -> int:
    """The rows in each chunk. Several chunks for a thread let the others make up for a slow one."""
    if total_work < 2 * GRAIN or (threads := runtime().threads()) == 1:
        return rows
    chunks = min(total_work // GRAIN, per_thread * threads, MAX_CHUNKS)
    chunks -= chunks % threads if chunks > threads else 0
    return -(-rows // (chunks * multiple)) * multiple


def reduces_rows(launch: Launch) -> bool:
    """Whether different rows of loop 0 add to one result, so that each chunk needs a partial one."""
    return any(not launch.operands[k].strides[0] for k in launch.body.reductions)


@lru_cache(512)
def _lanes(body: Body, classes: tuple[int, ...]) -> tuple[int, int]:
    """The lanes in one register, and in one step of a long loop. Two registers at a time hide latency."""
    if body.explicit and not can_vectorise(body, classes):
        return 1, 1
    register = jit.host().register_bits // 8 // widest(body)
    gathers = STRIDED in classes or any(i.op in ("load", "scatter") and i.args[0] is not None for i in body.instrs)
    return register, register * (2 if body.has_loops or (body.cost < 150 and not gathers) else 1)


def _strided(launch: Launch, axis: int) -> int:
    return sum(operand.base != NO_MEMORY and not 0 <= operand.strides[axis] <= 1 for operand in launch.operands)


def _even_lanes(launch: Launch, vector: int, register: int) -> int | None:
    """For a light kernel on many short rows, lanes that divide a row, if those are quicker than masking its end."""
    body, length = launch.body, launch.extents[vector]
    if body.reductions or body.explicit or jit.host().register_bits > 256:
        return None
    if not (math.prod(launch.extents) > TILE_ELEMENTS and length < ROW and length % (2 * register)):
        return None
    lanes = next(n for n in (8, 4, 2, 1) if n <= register and not length % n)
    extra_steps = length // lanes + -length // register
    return lanes if extra_steps * body.cost <= MASKED_STORE * len(body.writes) else register


def long_loop_last(launch: Launch, keep_first: bool = False) -> Launch:
    """Where a sum runs down a long loop and keeps a short inner one, swap the two, so that the long one vectorises."""
    body, extents = launch.body, launch.extents
    if len(extents) < 2 + keep_first or body.scatters or body.explicit or not extents[-1] <= SHORT < extents[-2]:
        return launch
    kept = [(bool(launch.operands[k].strides[-2]), bool(launch.operands[k].strides[-1])) for k in body.reductions]
    if (False, True) not in kept or (True, False) in kept:
        return launch

    def swapped(items: tuple[int, ...]) -> tuple[int, ...]:
        return *items[:-2], items[-1], items[-2]

    operands = [operand._replace(strides=swapped(operand.strides)) for operand in launch.operands]
    return launch._replace(extents=swapped(extents), operands=operands)


def packed(launch: Launch, vector: int, scratch: Scratch) -> tuple[Launch, list[Launch]]:
    """Copy each strided operand that is read again for every row, so that the vector loop finds it contiguous."""
    body, operands = launch.body, list(launch.operands)
    copies: list[Launch] = []
    if body.explicit or launch.extents[0] < REREAD or math.prod(launch.extents) < TILE_ELEMENTS:
        return launch, copies
    loads = [instr for instr in body.instrs if instr.op == "load"]
    for k in sorted({load.attr for load in loads} - {load.attr for load in loads if load.args != (None, None)}):
        strides, dtype = operands[k].strides, body.dtypes[k]
        if dtype and not strides[0] and not 0 <= strides[vector] <= 1 and k not in body.writes:
            order = [axis for axis, stride in enumerate(strides) if stride and axis != vector] + [vector]
            shape = tuple([launch.extents[axis] for axis in order])
            target = Operand(ARENA, 0, scratch.take(math.prod(shape), dtype), dense_strides(shape))
            source = operands[k]._replace(strides=tuple([strides[axis] for axis in order]))
            copies.append(copy(Region(source, shape, dtype), Region(target, shape, dtype), launch.nodes))
            steps = dict(zip(order, target.strides, strict=True))
            operands[k] = target._replace(strides=tuple([steps.get(axis, 0) for axis in range(len(strides))]))
    return launch._replace(operands=operands), copies


def vector_loop(launch: Launch) -> int:
    """The innermost loop, unless it is short or strided and a loop outside it, which no sum runs down, is not."""
    extents, last = launch.extents, len(launch.extents) - 1
    sums = [launch.operands[k].strides for k in launch.body.reductions]
    kept = [axis for axis in range(last) if extents[axis] > SHORT and all(strides[axis] for strides in sums)]
    if kept and (extents[last] <= SHORT or _strided(launch, kept[-1]) == 0 < _strided(launch, last)):
        return kept[-1]
    return last


def variant(launch: Launch, vector: int, whole: bool) -> Variant:
    """`whole` says that one call will cover all of loop 0."""
    body, extents, operands = launch.body, launch.extents, launch.operands
    classes = tuple([int(s) if 0 <= (s := operand.strides[vector]) <= 1 else STRIDED for operand in operands])
    depths = []
    for operand in operands:
        depth = len(extents)
        while depth and not operand.strides[depth - 1]:
            depth -= 1
        depths.append(depth)
    partial = [k for k in body.reductions if 0 in operands[k].strides[: depths[k]] or not (depths[k] or whole)]
    register, lanes = (1, 1) if extents[vector] == 1 else _lanes(body, classes)
    short = extents[vector] < lanes
    lanes = register if short and not (body.has_loops and extents[vector] > register) else lanes
    if even := _even_lanes(launch, vector, register):
        lanes, short = even, False
    return Variant(len(extents), vector, lanes, short, classes, tuple(depths), tuple(partial))


def tiling(rows: int, launches: Sequence[Launch]) -> Tiling | None:
    per_row = max(math.prod(launch.extents[1:]) for launch in launches)
    total = sum(map(work, launches))
    if rows * per_row <= 2 * TILE_ELEMENTS and total < 2 * GRAIN:
        return None
    tile = max(1, TILE_ELEMENTS // per_row)
    tile -= tile % 16 if tile > 16 else 0
    step = chunk_rows(rows, total)
    if step < 8 and any(map(reduces_rows, launches)):
        return None  # partial results for each chunk would cost more than the rows themselves
    return Tiling(min(tile, step), step)
