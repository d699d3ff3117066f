"""Move neighbouring elements together, where each lane has its own far-off row.

Such lanes are otherwise gathered one element at a time. If a body reads or stores `x[at]`, `x[at + 1]` and so on, a
group of bytes from each row makes a square of floats, which is transposed in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from symgraph.device.cpu.pairs import PairPrinter
from symgraph.device.cpu.printer import Value, literal
from symgraph.device.cpu.shuffles import GROUP
from symgraph.dtype import DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, Instr


def _split_offset(body: Body, touch: Instr) -> tuple[int | None, int]:
    """The position of a value, and the constant that the offset adds to it."""
    offset = body.source(touch, 0)
    if offset.op is opcodes.ADD and body.source(offset, 1).op is opcodes.CONST:
        return offset.args[0], body.source(offset, 1).bits
    return touch.args[0], 0


@lru_cache(256)
def find_runs(body: Body) -> dict[int, tuple[int, ...]]:
    """For each read or store in a run, the positions of them all, which are in the order of their elements.

    The operand must be only read or only stored, so that a run's members can all be moved to one place.
    """
    if not body.explicit or any(instr.op.opens_block for instr in body.instrs):
        return {}
    runs = {}
    for operand, dtype in body.dtypes.items():
        if dtype is None or not dtype.is_continuous or dtype.is_half:
            continue
        touches = {k: instr for k, instr in enumerate(body.instrs) if instr.operand == operand}
        if {instr.op for instr in touches.values()} not in ({opcodes.READ}, {opcodes.STORE}):
            continue
        if any(instr.args[0] is None or instr.args[1] is not None for instr in touches.values()):
            continue
        positions = list(touches)
        length = GROUP // dtype.size
        for start in range(0, len(positions), length):
            run = tuple(positions[start : start + length])
            offsets = [_split_offset(body, touches[k]) for k in run]
            base, first = offsets[0]
            if offsets == [(base, first + k) for k in range(length)]:
                runs.update(dict.fromkeys(run, run))
    return runs


def transposed(printer: PairPrinter, vectors: list[Value]) -> list[Value]:
    """Transpose the square that the vectors have in each group of lanes."""
    side = len(vectors)
    lanes = vectors[0].lanes
    low = [start + k + other for start in range(0, lanes, side) for k in range(side // 2) for other in (0, lanes)]
    high = [pick + side // 2 for pick in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [printer.shuffle(a, b, picks) for a, b in pairs for picks in (low, high)]
    return vectors


def _rows(printer: PairPrinter, first: Value, stride: Value, dtype: DType, lanes: int) -> list[Value]:
    return [printer.advance(first, printer.op(opcodes.MUL, stride, literal(k)), dtype) for k in range(lanes)]


def load_run(printer: PairPrinter, first: Value, stride: Value, dtype: DType, lanes: int) -> list[Value]:
    """The values of a run. `first` points to its first element in lane 0."""
    side = GROUP // dtype.part.size
    rows = [printer.load(row, dtype.part, 1, side) for row in _rows(printer, first, stride, dtype, lanes)]
    columns = transposed(printer, [printer.end_to_end(rows[k::side]) for k in range(side)])
    if not dtype.is_complex:
        return columns
    return [printer.pair(real, imag, dtype) for real, imag in zip(columns[::2], columns[1::2], strict=True)]


def store_run(printer: PairPrinter, first: Value, stride: Value, values: Sequence[Value]) -> None:
    _, dtype, lanes = values[0]
    columns = [printer.part(value, which) for value in values for which in range(2)] if dtype.is_complex else values
    side = len(columns)
    vectors = transposed(printer, list(columns))
    for lane, row in enumerate(_rows(printer, first, stride, dtype, lanes)):
        vector = vectors[lane % side]
        start = lane - lane % side
        printer.store(row, printer.shuffle(vector, vector, range(start, start + side)), 1)
