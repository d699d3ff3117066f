"""Write native functions whose loops are no kernel's, such as those of a blocked matrix product.

`Int` and `Pointer` print an instruction for each operator that is applied to them, so such code reads like Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from symgraph.device.cpu import jit, template
from symgraph.device.cpu.pairs import PairPrinter
from symgraph.device.cpu.printer import POINTER, Value, literal
from symgraph.dtype import INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.opcodes import Opcode

Number: TypeAlias = "Int | int"

_FOREVER = 2**62


def _value(number: Number) -> Value:
    return literal(number) if isinstance(number, int) else number.value


class Int:
    """An int64, or the bool that comparing two gives. Division is for numbers that are not negative."""

    def __init__(self, function: Function, value: Value) -> None:
        self.function = function
        self.value = value

    def _apply(self, op: Opcode, a: Number, b: Number) -> Int:
        return Int(self.function, self.function.op(op, _value(a), _value(b)))

    def _unsigned(self, instruction: str, divisor: Number) -> Int:
        return Int(self.function, self.function.let(f"{instruction} {self.value}, {_value(divisor).name}", INT64))

    def __add__(self, other: Number) -> Int:
        return self._apply(opcodes.ADD, self, other)

    def __sub__(self, other: Number) -> Int:
        return self._apply(opcodes.SUB, self, other)

    def __mul__(self, other: Number) -> Int:
        return self._apply(opcodes.MUL, self, other)

    def __floordiv__(self, other: Number) -> Int:
        return self._unsigned("udiv", other)

    def __mod__(self, other: Number) -> Int:
        return self._unsigned("urem", other)

    def __and__(self, other: Number) -> Int:
        return self._apply(opcodes.AND, self, other)

    def __or__(self, other: Number) -> Int:
        return self._apply(opcodes.OR, self, other)

    def __lt__(self, other: Number) -> Int:
        return self._apply(opcodes.LT, self, other)

    def __le__(self, other: Number) -> Int:
        return self._apply(opcodes.LE, self, other)

    def __gt__(self, other: Number) -> Int:
        return self._apply(opcodes.LT, other, self)

    def __ge__(self, other: Number) -> Int:
        return self._apply(opcodes.LE, other, self)

    def __invert__(self) -> Int:
        return Int(self.function, self.function.negated(self.value))

    def eq(self, other: Number) -> Int:
        return self._apply(opcodes.EQ, self, other)

    def ne(self, other: Number) -> Int:
        return self._apply(opcodes.NE, self, other)

    def choose(self, a: Number, b: Number) -> Int:
        """`a` if this holds, else `b`."""
        return Int(self.function, self.function.select(self.value, _value(a), _value(b)))

    def at_most(self, limit: Number) -> Int:
        return (self < limit).choose(self, limit)


class Pointer:
    """The address of an element. Indexing is for words; `load` and `store` move vectors of any dtype."""

    def __init__(self, function: Function, value: Value, dtype: DType) -> None:
        self.function = function
        self.value = value
        self.dtype = dtype

    def __add__(self, elements: Number) -> Pointer:
        return Pointer(self.function, self.function.advance(self.value, _value(elements), self.dtype), self.dtype)

    def __getitem__(self, position: Number) -> Int:
        return Int(self.function, (self + position).load())

    def __setitem__(self, position: Number, word: Number) -> None:
        (self + position).store(_value(word))

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        return self.function.load(self.value, self.dtype, 1, lanes, mask)

    def store(self, value: Value) -> None:
        self.function.store(self.value, value, 1)

    def prefetch(self) -> None:
        """Start to bring its line into the cache. The address need not be valid."""
        self.function.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.function.lines.append(f"call void @llvm.prefetch.p0({self.value}, i32 0, i32 3, i32 1)")

    def as_dtype(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.value, dtype)


class Variable:
    """An int64 that loops and branches may change. It lasts until the end of the block that made it."""

    def __init__(self, function: Function, first: Number) -> None:
        self.function = function
        self.set(first)

    def get(self) -> Int:
        return Int(self.function, self.function.state[self])

    def set(self, number: Number) -> None:
        self.function.state[self] = _value(number)


class Function(PairPrinter):
    """A function that returns nothing. Its parameters are each a word, and come in the order of their declaration."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._parameters: list[Value] = []

    def _parameter(self, dtype: DType) -> Value:
        self._parameters.append(Value(f"%p{len(self._parameters)}", dtype))
        return self._parameters[-1]

    def takes_int(self) -> Int:
        return Int(self, self._parameter(INT64))

    def takes_pointer(self, dtype: DType = INT64) -> Pointer:
        return Pointer(self, self._parameter(POINTER), dtype)

    def number(self, value: int) -> Int:
        return Int(self, literal(value))

    def address(self, word: Int, dtype: DType = INT64) -> Pointer:
        return Pointer(self, self.convert("inttoptr", word.value, POINTER), dtype)

    def either(self, condition: Int, a: Pointer, b: Pointer) -> Pointer:
        return Pointer(self, self.select(condition.value, a.value, b.value), a.dtype)

    def on_stack(self, count: int, dtype: DType = INT64) -> Pointer:
        """Room for so many elements. Ask for it before any loop or branch."""
        return Pointer(self, self.let(f"alloca [{count * dtype.size} x i8], align 64", POINTER), dtype)

    def call(self, callee: Function | Pointer, *arguments: Pointer | Number) -> None:
        """Call a function of the same module, or the one at an address."""
        values = [each.value if isinstance(each, Pointer) else _value(each) for each in arguments]
        target = f"@{callee.name}" if isinstance(callee, Function) else callee.value.name
        self.lines.append(f"call void {target}({', '.join(map(str, values))})")

    @contextmanager
    def provided(self, condition: Int) -> Iterator[None]:
        with self.when(condition.value):
            yield

    @contextmanager
    def range(self, start: Number, stop: Number, step: int = 1) -> Iterator[Int]:
        with self.loop(_value(start), _value(stop), step, plain=True) as counter:
            yield Int(self, counter)

    @contextmanager
    def until(self, start: Number, stop: Number) -> Iterator[Variable]:
        """Repeat the block, which must move the variable on, for as long as that is below `stop`."""
        position = Variable(self, start)
        with self.range(0, _FOREVER):
            self.leave_if((position.get() >= stop).value)
            yield position
        del self.state[position]

    @contextmanager
    def steps(self, start: Number, stop: Number, step: Int) -> Iterator[Int]:
        """Like `range`, for a step that is not a constant."""
        with self.until(start, stop) as position:
            here = position.get()
            yield here
            position.set(here + step)

    def text(self) -> str:
        head = f"define void @{self.name}({', '.join(map(str, self._parameters))}) #0 {{"
        return "\n".join([head, *self.lines, "ret void", "}"])


class Loaded:
    """A function that is compiled when its address is first asked for. That is valid for as long as this lives."""

    def __init__(self, function: Function, helpers: Sequence[Function] = ()) -> None:
        parts: dict[str, None] = {}
        for each in (function, *helpers):
            parts[each.text()] = None
            parts |= each.declarations
        self.name = function.name
        self.source = "\n".join([*parts, template.attributes(jit.host().register_bits), ""])
        self.library: jit.Library | None = None

    @property
    def address(self) -> int:
        if self.library is None:
            compile_together([self])
        assert self.library is not None
        return self.library[self.name]


def compile_together(functions: Sequence[Loaded]) -> None:
    """Compile them side by side. No two may have one name."""
    with jit.lock:
        if new := [each for each in dict.fromkeys(functions) if each.library is None]:
            library = jit.load([each.source for each in new], [each.name for each in new])
            for each in new:
                each.library = library
