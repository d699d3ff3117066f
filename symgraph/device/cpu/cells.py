"""Kernels whose innermost loops are all short, such as pixels of three colours or tiny matrices.

Those loops make a *cell*, and a vector has a lane for each point of a few cells. Their sizes and strides are compiled
in, so each operand is one contiguous load or store and a constant shuffle.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

from symgraph.device.cpu.printer import Printer, Value, literal
from symgraph.device.cpu.shuffles import as_stored, shuffle
from symgraph.dtype import BOOL, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body
from symgraph.kernel.expr import COMBINE
from symgraph.kernel.plan import Launch

MOST_POINTS = 64  # in a cell
MOST_COLUMNS = 12  # a longer innermost loop fills vectors well enough alone
MOST_REDUCED = 8  # and a longer one is quicker to transpose than to reduce by shuffles
FEWEST_ROWS = 16  # cells along the loop outside them
MOST_COST = 24  # of the body, which is compiled for each register of a step
MOST_BYTES = 320  # of one value in a step
SPARSEST = 4  # elements that may be loaded for each point


class Cells(NamedTuple):
    """Where each operand's elements lie. The launch that goes with it has lost the loops of a cell."""

    rows: int  # cells in a whole step
    pitches: tuple[int, ...]  # from one cell to the next
    patterns: tuple[tuple[int, ...], ...]  # the offset of each point within a cell

    @property
    def points(self) -> int:
        return len(self.patterns[0])

    def moves(self, operand: int) -> bool:
        return self.pitches[operand] != 0 or any(self.patterns[operand])

    def offsets(self, operand: int, rows: int) -> list[int]:
        """That of each lane, in a step of so many cells."""
        return [row * self.pitches[operand] + offset for row in range(rows) for offset in self.patterns[operand]]


def as_cells(launch: Launch) -> tuple[Launch, Cells] | None:
    """The launch over its cells, if it has some that suit."""
    body = launch.body
    extents = launch.extents
    if extents[-1] > (MOST_REDUCED if body.reductions else MOST_COLUMNS) or not _suits(body):
        return None
    first = len(extents) - 1  # of the cell's loops
    while first > 1 and extents[first - 1] < FEWEST_ROWS:
        first -= 1
    points = math.prod(extents[first:])
    if points > MOST_POINTS or extents[first - 1] < FEWEST_ROWS:
        return None
    if any(abs(stride) > SPARSEST * points for operand in launch.operands for stride in operand.strides[first - 1 :]):
        return None
    if any(0 in launch.operands[k].strides[:first] for k in body.reductions):  # a total must end within its cell
        return None

    places = list(product(*map(range, extents[first:])))
    patterns = []
    for operand in launch.operands:
        strides = list(map(int, operand.strides[first:]))
        patterns.append(tuple([sum(map(int.__mul__, place, strides)) for place in places]))
    pitches = tuple([int(operand.strides[first - 1]) for operand in launch.operands])
    if any(max(pattern) - min(pattern) >= SPARSEST * points for pattern in patterns):
        return None
    if not all(_is_dense(patterns[k], pitches[k]) for k in body.writes):
        return None
    operands = [operand._replace(strides=operand.strides[:first]) for operand in launch.operands]
    cells = Cells(_rows_in_step(body, len(places)), pitches, tuple(patterns))
    return launch._replace(extents=extents[:first], operands=operands), cells


@lru_cache(512)
def _suits(body: Body) -> bool:
    for instr in body.instrs:
        is_plain = instr.op.is_pure or instr.is_direct or instr.op is opcodes.REDUCE
        if not is_plain or instr.dtype.is_complex:
            return False
    return body.cost <= MOST_COST


def _is_dense(pattern: Sequence[int], pitch: int) -> bool:
    """Whether the cells cover their memory with no gaps, and the points of one share its elements evenly."""
    counts = {pattern.count(offset) for offset in pattern}
    return len(set(pattern)) == max(pattern) - min(pattern) + 1 == abs(pitch) and len(counts) == 1


def _rows_in_step(body: Body, points: int) -> int:
    """As few as fill whole registers."""
    values = [instr.dtype for instr in body.instrs if instr.op not in (opcodes.ARG, opcodes.CONST)]
    narrowest = min(dtype.size for dtype in body.dtypes.values() if dtype is not None)
    most_lanes = min(MOST_BYTES // max(dtype.size for dtype in values), 64 if BOOL in values else 96)
    register = min(16, 32 // narrowest)
    rows = register if body.reductions else register // math.gcd(points, register)
    while rows > 1 and rows * points > most_lanes:
        rows //= 2
    return rows


# Printing. `offsets` gives the element of each lane.


def _picked(printer: Printer, value: Value, picks: Sequence[int]) -> Value:
    if len(picks) == 1:
        return printer.lane(value, picks[0])
    if value.lanes == 1:
        return printer.spread(value, len(picks))
    return value if list(picks) == list(range(value.lanes)) else shuffle(printer, value, value, picks)


def index(printer: Printer, place: Value, offsets: Sequence[int]) -> Value:
    steps = Value(f"<{', '.join(str(literal(offset)) for offset in offsets)}>", INT64, len(offsets))
    return printer.op(opcodes.ADD, place, steps)


def load(printer: Printer, pointer: Value, dtype: DType, offsets: Sequence[int]) -> Value:
    low = min(offsets)
    span = printer.load(printer.advance(pointer, literal(low), dtype), as_stored(dtype), 1, max(offsets) - low + 1)
    value = _picked(printer, span, [offset - low for offset in offsets])
    return printer.cast(value, BOOL) if dtype is BOOL else value


def store(
    printer: Printer, pointer: Value, dtype: DType, offsets: Sequence[int], value: Value, combine: str | None
) -> None:
    """Lanes that share an element are combined."""
    value = printer.spread(value, len(offsets))
    lanes: dict[int, list[int]] = {offset: [] for offset in sorted(offsets)}
    for lane, offset in enumerate(offsets):
        lanes[offset].append(lane)
    bytewise = printer.cast(value, as_stored(value.dtype))  # vectors of bits shuffle badly
    terms = [
        printer.cast(_picked(printer, bytewise, picks), value.dtype) for picks in zip(*lanes.values(), strict=True)
    ]
    if combine == "add":
        terms.insert(0, literal(0, value.dtype))  # as every other sum starts, which settles the sign of a zero
    total = terms[0] if combine is None else reduce(lambda a, b: printer.inline(COMBINE[combine], a, b), terms)
    printer.store(printer.advance(pointer, literal(min(offsets)), dtype), printer.cast(total, dtype), 1)
