"""Hold complex values in LLVM's vectors. Their arithmetic was split into that of their parts by kernel/pairs.py.

A complex value of n lanes is a vector of 2n floats, with each real part before its imaginary part, as in memory. So a
contiguous load or store is one instruction, and shuffles are needed only where the parts go separate ways.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symgraph.device.cpu.printer import Printer, Stride, Value, literal
from symgraph.dtype import COMPLEX64, FLOAT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Instr
from symgraph.kernel.expr import COMBINE
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.pairs import conversion


def _flat(value: Value) -> Value:
    """A complex value as the floats that it is."""
    return Value(value.name, value.dtype.part, 2 * value.lanes)


def _whole(floats: Value, dtype: DType) -> Value:
    return Value(floats.name, dtype, floats.lanes // 2)


class PairPrinter(Printer):
    """A printer that also takes complex values."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: dict[Value, tuple[Value, Value]] = {}  # of the values that `pair` made

    def shuffle(self, a: Value, b: Value, picks: Iterable[int]) -> Value:
        """Elements of two real vectors of one type. Those of `b` are numbered after those of `a`."""
        numbers = [f"i32 {k}" for k in picks]
        return self.let(f"shufflevector {a}, {b}, <{len(numbers)} x i32> <{', '.join(numbers)}>", a.dtype, len(numbers))

    def end_to_end(self, pieces: Sequence[Value]) -> Value:
        """Real vectors as one. Their number is a power of two."""
        while len(pieces) > 1:
            neighbours = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in neighbours]
        return pieces[0]

    def _doubled(self, mask: Value, lanes: int) -> Value:
        """The mask of the floats in so many complex lanes."""
        if mask.lanes == 1:
            return self.spread(mask, 2 * lanes)
        return self.shuffle(mask, mask, [k // 2 for k in range(2 * lanes)])

    # Arithmetic

    def compute(self, instr: Instr, args: Sequence[Value]) -> Value:
        if instr.op is opcodes.PAIR:
            return self.pair(args[0], args[1], instr.dtype)
        if instr.op is opcodes.REAL:
            return self.part(args[0], 0)
        if instr.op is opcodes.IMAG:
            return self.part(args[0], 1)
        return super().compute(instr, args)

    def pair(self, real: Value, imag: Value, dtype: DType) -> Value:
        lanes = max(real.lanes, imag.lanes)
        if lanes == 1:
            return _whole(self.insert(self.spread(real, 2), imag, 1), dtype)
        picks = [k + offset for k in range(lanes) for offset in (0, lanes)]
        parts = self.spread(real, lanes), self.spread(imag, lanes)
        value = _whole(self.shuffle(*parts, picks), dtype)
        self._parts[value] = parts
        return value

    def part(self, value: Value, which: int) -> Value:
        if value in self._parts:
            return self._parts[value][which]
        floats = _flat(value)
        if value.lanes == 1:
            return self.lane(floats, which)
        return self.shuffle(floats, floats, range(which, floats.lanes, 2))

    def op(self, op: Opcode, *args: Value) -> Value:
        dtype = args[0].dtype
        if not dtype.is_complex:
            return super().op(op, *args)
        lanes = max([arg.lanes for arg in args])
        floats = [_flat(self.spread(arg, lanes)) for arg in args]
        return _whole(self._product(*floats) if op is opcodes.MUL else super().op(op, *floats), dtype)

    def _product(self, a: Value, b: Value) -> Value:
        """The arithmetic of `complex.multiply`, with shuffles only between the two parts of each number."""
        places = range(a.lanes)
        by_real = self.op(opcodes.MUL, a, self.shuffle(b, b, [k & ~1 for k in places]))
        swapped = self.shuffle(a, a, [k ^ 1 for k in places])
        by_imag = self.op(opcodes.MUL, swapped, self.shuffle(b, b, [k | 1 for k in places]))
        difference = self.op(opcodes.SUB, by_real, by_imag)
        total = self.op(opcodes.ADD, by_real, by_imag)
        return self.shuffle(difference, total, [k + k % 2 * a.lanes for k in places])

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype.is_complex and dtype.is_complex:
            return _whole(super().cast(_flat(value), dtype.part), dtype)
        if value.dtype.is_complex or dtype.is_complex:
            return self.inline(conversion(dtype), value)
        return super().cast(value, dtype)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if a.dtype.is_complex and condition.lanes > 1:
            lanes = condition.lanes
            sides = [_flat(self.spread(side, lanes)) for side in (a, b)]
            return _whole(super().select(self._doubled(condition, lanes), *sides), a.dtype)
        return super().select(condition, a, b)

    # Lanes

    def spread(self, value: Value, lanes: int) -> Value:
        if not value.dtype.is_complex or value.lanes == lanes:
            return super().spread(value, lanes)
        return _whole(self.shuffle(_flat(value), _flat(value), [0, 1] * lanes), value.dtype)

    def lane(self, vector: Value, lane: Value | int) -> Value:
        if not vector.dtype.is_complex or vector.lanes == 1:
            return super().lane(vector, lane)
        assert isinstance(lane, int)
        return self._slice(vector, lane, 1)

    def _slice(self, vector: Value, first: int, lanes: int) -> Value:
        if not vector.dtype.is_complex:
            return super()._slice(vector, first, lanes)
        return _whole(super()._slice(_flat(vector), 2 * first, 2 * lanes), vector.dtype)

    # Memory

    def gather(self, pointers: Sequence[Value], dtype: DType) -> Value:
        if not dtype.is_complex:
            return super().gather(pointers, dtype)
        pieces = [_flat(self.load(pointer, dtype)) for pointer in pointers]
        if dtype is COMPLEX64 and len(pointers) > 1:  # each moves as one double
            doubles = Value("poison", FLOAT64, len(pointers))
            for k, piece in enumerate(pieces):
                doubles = self.insert(doubles, self.let(f"bitcast {piece} to double", FLOAT64), k)
            return self.convert("bitcast", doubles, dtype)
        return _whole(self.end_to_end(pieces), dtype)

    def load(
        self, pointer: Value, dtype: DType, stride: Stride = 0, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        if not dtype.is_complex:
            return super().load(pointer, dtype, stride, lanes, mask)
        if lanes == 1:
            value = _whole(super().load(self._guarded(pointer, mask), dtype.part, 1, 2), dtype)
        elif stride == 1 and pointer.lanes == 1:
            floats = None if mask is None else self._doubled(mask, lanes)
            return _whole(super().load(pointer, dtype.part, 1, 2 * lanes, floats), dtype)
        else:
            value = self.gather(self._pointers(pointer, stride, dtype, lanes, mask), dtype)
        return value if mask is None else self.select(mask, value, literal(0, dtype))

    def store(
        self, pointer: Value, value: Value, stride: Stride = 0, mask: Value | None = None, combine: str | None = None
    ) -> None:
        _, dtype, lanes = value
        if not dtype.is_complex:
            super().store(pointer, value, stride, mask, combine)
            return
        if lanes > 1 and not (stride == 1 and pointer.lanes == 1):
            self.scatter(self._pointers(pointer, stride, dtype, lanes, mask), value, combine)
            return
        if lanes == 1:
            pointer = self._guarded(pointer, mask)
            mask = None
        if combine is not None:
            value = self.inline(COMBINE[combine], self.load(pointer, dtype, stride, lanes, mask), value)
        super().store(pointer, _flat(value), 1, None if mask is None else self._doubled(mask, lanes))
