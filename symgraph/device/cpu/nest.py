"""Choose the order of a launch's loops, which one is vectorised, and whether the last two run block by block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgraph.device.cpu.cells import Cells, as_cells
from symgraph.device.cpu.template import SLACK, Blocks, can_vectorise, widest
from symgraph.kernel.formulas import typical, varies
from symgraph.kernel.plan import NO_MEMORY, Launch, Operand, simplify

SHORT = 5  # an inner loop this short would leave most lanes idle
SHORT_SUM = 88  # a row of so few bytes is quicker to transpose than to reduce across the lanes
FEW = 16  # points along a loop; fewer do not fill a tile or a step
STREAMS = 32  # rows that can be walked side by side, as far as the prefetcher can follow
LARGE = 2048  # points, below which blocks are not worth their code
HUGE = 32768  # points, which repay code for their own inner sizes
IN_L1 = 8192  # points
WIDE = 4096  # columns, enough for each thread to have long runs of its own
LIGHT_SUM = 40  # the cost of a body, below which it matters whether its totals stay in registers
REREAD = 8  # an operand that is read this many times repays being copied into a better order


class Nest(NamedTuple):
    """A launch with its loops in order. Threads share out loop 0."""

    launch: Launch
    vector: int
    blocks: Blocks | None = None
    cells: Cells | None = None


def arranged(launch: Launch, keep_first: bool = False) -> Nest:
    """The best loops for a launch. With `keep_first`, loop 0 still starts with axis 0."""
    launch = simplify(launch, keep_first)
    body = launch.body
    is_free = len(launch.extents) > 1 and not body.explicit and not body.scatters
    is_huge = math.prod(map(typical, launch.extents)) >= HUGE
    if is_free and is_huge and not varies(launch.extents[-1]) and (found := as_cells(launch)):
        over_cells, cells = found
        return Nest(over_cells, len(over_cells.extents) - 1, cells=cells)

    # Any order is right, so formulas need no conditions. One more operand, an index, shows where each loop went.
    operands = [each._replace(strides=tuple(map(typical, each.strides))) for each in launch.operands]
    operands.append(Operand(NO_MEMORY, 0, 0, tuple(range(len(launch.extents)))))
    model = launch._replace(extents=tuple(map(typical, launch.extents)), operands=operands)
    nest = _chosen(model, fixed=1 if keep_first else 0) if is_free else plain(model)
    return nest._replace(launch=reordered(launch, nest.launch.operands[-1].strides))


def _chosen(launch: Launch, fixed: int) -> Nest:
    """So many loops, `fixed`, must stay where they are."""
    if _sums_columns(launch) and (nest := _for_columns(launch, fixed)):
        return nest
    if math.prod(launch.extents) < LARGE:
        return plain(launch)
    nest = _for_short_rows(launch) or _for_transposes(launch, fixed) or _for_few_rows(launch, fixed)
    return nest or _for_partial_results(plain(launch))


def plain(launch: Launch) -> Nest:
    """The loops as they are.

    The innermost is vectorised, unless it is short or strided and a loop outside it, which no sum runs down, is not.
    """
    extents = launch.extents
    last = len(extents) - 1
    sums = _sums(launch)
    others = [axis for axis in range(last) if extents[axis] > SHORT and all(strides[axis] for strides in sums)]
    if launch.body.has_loops:  # lanes must take one path, which the rows of a sparse matrix do not
        others = [axis for axis in others if can_vectorise(launch.body, _moves(launch, axis))]
    if others and (extents[last] <= SHORT or (_is_contiguous(launch, others[-1]) and _is_strided(launch, last))):
        return Nest(launch, others[-1])
    return Nest(launch, last)


def _moves(launch: Launch, axis: int) -> list[bool]:
    return [bool(operand.strides[axis]) for operand in launch.operands]


def reordered(launch: Launch, order: Sequence[int]) -> Launch:
    operands = [each._replace(strides=tuple([each.strides[axis] for axis in order])) for each in launch.operands]
    return launch._replace(extents=tuple([launch.extents[axis] for axis in order]), operands=operands)


def last_two_swapped(launch: Launch) -> Launch:
    last = len(launch.extents) - 1
    return reordered(launch, [*range(last - 1), last, last - 1])


def is_reread(launch: Launch, operand: int) -> bool:
    """Whether it is the same for each of many rows of loop 0."""
    return not launch.operands[operand].strides[0] and typical(launch.extents[0]) >= REREAD


def _sums(launch: Launch) -> list[tuple[int, ...]]:
    return [launch.operands[k].strides for k in launch.body.reductions]


def _is_strided(launch: Launch, axis: int) -> bool:
    """Whether a vector along the axis would have to gather or scatter some operand."""
    return any(operand.base != NO_MEMORY and not -1 <= operand.strides[axis] <= 1 for operand in launch.operands)


def _is_contiguous(launch: Launch, axis: int) -> bool:
    """Whether a vector along the axis is plain loads and stores. If only an index moves, it would be gathers."""
    moves_memory = any(operand.base != NO_MEMORY and operand.strides[axis] for operand in launch.operands)
    return moves_memory and not _is_strided(launch, axis)


# Reductions down the loop before the last


def _sums_columns(launch: Launch) -> bool:
    """Whether some reduction keeps the last loop and not the one before it, and none does the opposite."""
    kept = {(bool(strides[-2]), bool(strides[-1])) for strides in _sums(launch)}
    return (False, True) in kept and (True, False) not in kept


def _for_columns(launch: Launch, fixed: int) -> Nest | None:
    """Walk down the columns, so that totals stay in registers: all the way, or else for a block of rows."""
    *outer, rows, columns = launch.extents
    down = len(outer)
    can_swap = down >= fixed
    fits = rows <= STREAMS or rows * columns <= IN_L1
    if columns <= SHORT:
        if fits and can_swap:
            return plain(last_two_swapped(launch))
        return Nest(launch, down, Blocks((512, 8), swapped=True)) if rows > SHORT else None
    if _is_strided(launch, down + 1):
        return None
    if fits and can_swap:
        return Nest(last_two_swapped(launch), down)
    if launch.body.cost >= LIGHT_SUM or rows * columns < LARGE:
        return None
    if columns >= WIDE and can_swap and not outer:  # threads take columns, and so need no partial results each
        return Nest(last_two_swapped(launch), down, Blocks((WIDE, 8)))
    return Nest(launch, down + 1, Blocks((8 if columns > 128 else 64, 0), swapped=True))


def _for_partial_results(nest: Nest) -> Nest:
    """Totals in memory lie in the order of the loops, so if they keep the last two, the vector loop should be last."""
    last = len(nest.launch.extents) - 1
    sums = _sums(nest.launch)
    if sums and nest.vector == last - 1 > 0 and all(strides[last] and not strides[0] for strides in sums):
        return Nest(last_two_swapped(nest.launch), last)
    return nest


# Short rows, and arrays that lie in different orders


def _for_short_rows(launch: Launch) -> Nest | None:
    """Give each row a lane."""
    *outer, rows, columns = launch.extents
    down = len(outer)
    kept = {(bool(strides[-2]), bool(strides[-1])) for strides in _sums(launch)}
    if rows < FEW or (False, True) in kept:
        return None
    if (True, False) in kept:
        return Nest(launch, down, Blocks((64, 32))) if columns * widest(launch.body) <= SHORT_SUM else None
    if columns > SHORT or (columns == 4 and launch.body.cost < LIGHT_SUM and not _is_strided(launch, down + 1)):
        return None
    return Nest(launch, down, Blocks((256, 8), swapped=True))


def _across(launch: Launch, first: int) -> int | None:
    """A loop from `first` on, along which some array lies closer together than along the last."""
    for k, operand in enumerate(launch.operands):
        if operand.base == NO_MEMORY or k in launch.body.reductions or -1 <= operand.strides[-1] <= 1:
            continue
        if is_reread(launch, k) and k not in launch.body.writes:  # it will be packed
            continue
        closest = len(launch.extents) - 1
        for axis in range(first, closest):
            if 0 < abs(operand.strides[axis]) < abs(operand.strides[closest]):
                closest = axis
        if closest != len(launch.extents) - 1:
            return closest
    return None


def _for_transposes(launch: Launch, fixed: int) -> Nest | None:
    """Walk blocks that are short enough along both loops for each cache line to be used up before it is lost."""
    last = len(launch.extents) - 1
    if fixed and any(strides[0] for strides in _sums(launch)):
        return None  # the next kernel of a chain may need a row's total, which blocks would leave to be finished later
    across = _across(launch, min(fixed, last - 1))
    if across is None:
        return None
    rows = launch.extents[across]
    columns = launch.extents[last]
    if rows < FEW and columns < FEW:
        return None
    launch = reordered(launch, [*[axis for axis in range(last) if axis != across], across, last])
    sums_columns = any(strides[-1] and not strides[-2] for strides in _sums(launch))
    if columns < FEW:
        return None if sums_columns else Nest(launch, last - 1, Blocks((128, FEW), swapped=not launch.body.reductions))
    sizes = (8, 256) if rows <= 8 else (64, 64)
    if rows < columns and rows < 8 * 64 and last == 1 and not fixed:  # threads take the longer loop
        return Nest(last_two_swapped(launch), 0, Blocks((sizes[1], sizes[0]), swapped=True))
    return Nest(launch, last, Blocks(sizes))


def _for_few_rows(launch: Launch, fixed: int) -> Nest | None:
    """Let threads share out the columns, where there are too few rows to go round."""
    if fixed or len(launch.extents) != 2 or launch.extents[0] >= FEW // 2 or launch.extents[1] < SLACK * WIDE:
        return None
    return Nest(last_two_swapped(launch), 0, Blocks((WIDE, 0), swapped=True))
