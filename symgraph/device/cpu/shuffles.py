"""Move elements that do not lie side by side with whole loads and stores, and put them in order in registers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgraph.device.cpu.printer import POINTER, Printer, Value, literal
from symgraph.dtype import BOOL, INT64, UINT8, DType, as_dtype
from symgraph.kernel.opcodes import ADD, AND, LE, LT, MUL, SUB

MOST_SPACED = 4  # elements from one lane to the next, beyond which it is as quick to load each alone
GROUP = 16  # the bytes of a register within which any shuffle is cheap


def shuffle(printer: Printer, a: Value, b: Value, picks: Iterable[int]) -> Value:
    """Lanes of `a` and `b`, which are numbered end to end."""
    numbers = [f"i32 {pick}" for pick in picks]
    return printer.let(f"shufflevector {a}, {b}, <{len(numbers)} x i32> <{', '.join(numbers)}>", a.dtype, len(numbers))


def _joined(printer: Printer, parts: Sequence[Value]) -> Value:
    """Vectors of one type end to end. The last is repeated until their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffle(printer, a, b, range(2 * a.lanes)) for a, b in pairs]
    return parts[0]


def _moved(printer: Printer, pointer: Value, elements: int, dtype: DType) -> Value:
    return printer.advance(pointer, literal(elements), dtype) if elements else pointer


def as_stored(dtype: DType) -> DType:
    return UINT8 if dtype is BOOL else dtype


def load_spaced(printer: Printer, pointer: Value, dtype: DType, stride: int, lanes: int) -> Value:
    """Load lanes that are -1 or a few elements apart. It reads the gaps, but nothing beyond the first or last."""
    stored = as_stored(dtype)
    if stride == -1:
        backwards = printer.load(_moved(printer, pointer, 1 - lanes, dtype), stored, 1, lanes)
        value = shuffle(printer, backwards, backwards, reversed(range(lanes)))
        return printer.cast(value, BOOL) if dtype is BOOL else value

    piece = min(lanes, (GROUP if stride % 2 else 2 * GROUP) // dtype.size)
    half = piece // 2
    if half < 2:
        return printer.load(pointer, dtype, stride, lanes)
    # A piece comes from two loads: one starts with its first element, and the other ends with its last.
    width = 1 << ((half - 1) * stride).bit_length()
    second = (piece - 1) * stride + 1 - width
    picks = [k * stride if k < half else width + k * stride - second for k in range(piece)]
    pieces = []
    for start in range(0, lanes * stride, piece * stride):
        a, b = [printer.load(_moved(printer, pointer, start + at, dtype), stored, 1, width) for at in (0, second)]
        pieces.append(shuffle(printer, a, b, picks))
    value = _joined(printer, pieces)
    return printer.cast(value, BOOL) if dtype is BOOL else value


def load_every_other(printer: Printer, pointer: Value, dtype: DType, mask: Value) -> Value:
    """Load lanes that are 2 elements apart. It reads neither the gaps nor the lanes that are masked off."""
    lanes = mask.lanes
    wide_mask = shuffle(
        printer, mask, Value("zeroinitializer", BOOL, lanes), [k // 2 + k % 2 * lanes for k in range(2 * lanes)]
    )
    both = printer.load(pointer, dtype, 1, 2 * lanes, wide_mask)
    return shuffle(printer, both, both, range(0, 2 * lanes, 2))


def woven(printer: Printer, values: Sequence[Value]) -> Value:
    """The first lane of each value, then the second of each, and so on."""
    lanes = values[0].lanes
    whole = _joined(printer, [printer.cast(value, as_stored(value.dtype)) for value in values])
    return shuffle(printer, whole, whole, [k * lanes + lane for lane in range(lanes) for k in range(len(values))])


def store_backwards(printer: Printer, pointer: Value, value: Value, dtype: DType) -> None:
    """Store lanes at a stride of -1."""
    value = printer.cast(value, as_stored(value.dtype))
    backwards = shuffle(printer, value, value, reversed(range(value.lanes)))
    printer.store(_moved(printer, pointer, 1 - value.lanes, dtype), backwards, 1)


# Transposing a block


class Turn(NamedTuple):
    """A transposing copy between rows of an array and a buffer that holds their columns, a tile at a time."""

    size: int  # of an element, in bytes
    width: int  # the columns in a tile: a power of two that fits a GROUP, unless it is `dense`
    dense: bool  # the rows have just `width` elements and no gaps, and are to be written

    @property
    def height(self) -> int:
        """The rows in a tile."""
        return max(GROUP // self.size, min(8, 2 * GROUP // self.size))


def turn(printer: Printer, kind: Turn, inward: bool, *arguments: Value) -> None:
    """Copy an array's rows to the buffer's columns, or if not `inward` back again.

    The arguments are the array and its pitch, the buffer and its pitch, and the array's rows and columns.
    """
    name = f"turn.{'in' if inward else 'out'}.{kind.size}.{kind.width}{'.dense' if kind.dense else ''}"
    printer.declarations[_Turner(kind, inward).function(name)] = None
    printer.lines.append(f"call void @{name}({', '.join(map(str, arguments))})")


class _Turner(Printer):
    """Writes the function for a `Turn`. A last tile overlaps the one before, so none is partial."""

    ARRAY = Value("%array", POINTER)
    PITCH = Value("%pitch", INT64)
    BUFFER = Value("%buffer", POINTER)
    BUFFER_PITCH = Value("%buffer_pitch", INT64)
    ROWS = Value("%rows", INT64)
    COLUMNS = Value("%columns", INT64)

    def __init__(self, kind: Turn, inward: bool) -> None:
        super().__init__()
        self.kind = kind
        self.inward = inward
        self.dtype = as_dtype(f"float{8 * kind.size}" if kind.size >= 4 else f"uint{8 * kind.size}")
        self.group = GROUP // kind.size

    def function(self, name: str) -> str:
        height = self.kind.height
        width = self.kind.width
        fits = self.op(AND, self.op(LE, literal(height), self.ROWS), self.op(LE, literal(width), self.COLUMNS))
        with self.when(fits), self.loop(literal(0), self.ROWS, height, plain=True) as row:
            row = self.pulled_back(row, self.ROWS, height)
            if self.kind.dense:
                self.weave(*self.corners(row, literal(0)))
            else:
                with self.loop(literal(0), self.COLUMNS, width, plain=True) as column:
                    corners = self.corners(row, self.pulled_back(column, self.COLUMNS, width))
                    (self.tile_in if self.inward else self.tile_out)(*corners)
        with self.when(self.negated(fits)):
            self.one_by_one()
        parameters = self.ARRAY, self.PITCH, self.BUFFER, self.BUFFER_PITCH, self.ROWS, self.COLUMNS
        head = f"define internal void @{name}({', '.join(map(str, parameters))}) #0 {{"
        return "\n".join([head, *self.lines, "ret void", "}"])

    def pulled_back(self, start: Value, stop: Value, length: int) -> Value:
        last = self.op(SUB, stop, literal(length))
        return self.select(self.op(LT, start, last), start, last)

    def corners(self, row: Value, column: Value) -> tuple[Value, Value]:
        """Where one element is in the array, and in the buffer."""
        in_array = self.op(ADD, self.op(MUL, row, self.PITCH), column)
        in_buffer = self.op(ADD, self.op(MUL, column, self.BUFFER_PITCH), row)
        return self.advance(self.ARRAY, in_array, self.dtype), self.advance(self.BUFFER, in_buffer, self.dtype)

    def lines_from(self, first: Value, pitch: Value, count: int) -> list[Value]:
        return [self.advance(first, self.op(MUL, pitch, literal(k)), self.dtype) for k in range(count)]

    def one_by_one(self) -> None:
        with self.loop(literal(0), self.ROWS, plain=True) as row, self.loop(literal(0), self.COLUMNS, plain=True) as at:
            array, buffer = self.corners(row, at)
            source, target = (array, buffer) if self.inward else (buffer, array)
            self.store(target, self.load(source, self.dtype))

    def zipped(self, vectors: list[Value], times: int) -> list[Value]:
        """Interleave the first half of the vectors with the second, within each group of lanes.

        That rotates the bits of each element's position by one, so doing it log2(n) times transposes n rows.
        """
        lanes = vectors[0].lanes
        half = self.group // 2
        low = [start + k + side for start in range(0, lanes, self.group) for k in range(half) for side in (0, lanes)]
        high = [pick + half for pick in low]
        middle = len(vectors) // 2
        for _ in range(times):
            pairs = zip(vectors[:middle], vectors[middle:], strict=True)
            vectors = [shuffle(self, a, b, picks) for a, b in pairs for picks in (low, high)]
        return vectors

    def rows_in_vector(self, number: int) -> list[int]:
        """The rows of a tile that share one vector, when it is in the array's order."""
        count = self.group // self.kind.width
        return [start + number * count + k for start in range(0, self.kind.height, self.group) for k in range(count)]

    def load_columns(self, buffer: Value) -> list[Value]:
        columns = self.lines_from(buffer, self.BUFFER_PITCH, self.kind.width)
        return [self.load(column, self.dtype, 1, self.kind.height) for column in columns]

    def tile_in(self, array: Value, buffer: Value) -> None:
        width = self.kind.width
        rows = [self.load(row, self.dtype, 1, width) for row in self.lines_from(array, self.PITCH, self.kind.height)]
        vectors = [_joined(self, [rows[k] for k in self.rows_in_vector(number)]) for number in range(width)]
        columns = self.zipped(vectors, self.group.bit_length() - 1)
        for pointer, column in zip(self.lines_from(buffer, self.BUFFER_PITCH, width), columns, strict=True):
            self.store(pointer, column, 1)

    def tile_out(self, array: Value, buffer: Value) -> None:
        width = self.kind.width
        rows = self.lines_from(array, self.PITCH, self.kind.height)
        for number, vector in enumerate(self.zipped(self.load_columns(buffer), width.bit_length() - 1)):
            for k, row in enumerate(self.rows_in_vector(number)):
                self.store(rows[row], shuffle(self, vector, vector, range(k * width, (k + 1) * width)), 1)

    def weave(self, array: Value, buffer: Value) -> None:
        self.store(array, woven(self, self.load_columns(buffer)), 1)
