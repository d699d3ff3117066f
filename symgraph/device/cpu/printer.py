"""Print kernel instructions as LLVM IR with explicit vectors. The loops around them are in template.py."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from symgraph.kernel.body import Instr, expansion
from symgraph.kernel.expr import COMBINE, ITEMSIZE, Expr, bits
from symgraph.kernel.functions import elementary
from symgraph.kernel.functions.special import SPECIAL
from symgraph.kernel.functions.trigonometry import BOUNDED, LIMIT

TYPES = {"bool": "i1", "float32": "float", "float64": "double", "ptr": "ptr"}
TYPES |= {dtype: f"i{8 * size}" for dtype, size in ITEMSIZE.items() if "int" in dtype}

# The instruction for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {name: name for name in ("fabs", "floor", "ceil", "trunc", "rint", "sqrt", "copysign")}
_INTRINSICS["fma"] = "fmuladd"
_EXPANDED = elementary.PORTABLE | elementary.VECTORISED | SPECIAL


class Value(NamedTuple):
    """An SSA value. One of a single lane stands for the same number in every lane."""

    name: str
    dtype: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return TYPES[self.dtype] if self.lanes == 1 else f"<{self.lanes} x {TYPES[self.dtype]}>"

    @property
    def mangled(self) -> str:
        scalar = {"float32": "f32", "float64": "f64", "ptr": "p0"}.get(self.dtype, TYPES[self.dtype])
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(pattern: int, dtype: str = "int64") -> Value:
    if dtype[0] == "f":
        return Value(f"bitcast (i{8 * ITEMSIZE[dtype]} {pattern} to {TYPES[dtype]})", dtype)
    return Value(str(pattern), dtype)


def lane_numbers(lanes: int, first: int = 0, dtype: str = "int64") -> Value:
    return Value("<" + ", ".join(f"{TYPES[dtype]} {first + k}" for k in range(lanes)) + ">", dtype, lanes)


class Printer:
    """Writes one function. `state` holds mutable values, for which loops and branches get their phi nodes."""

    def __init__(self) -> None:
        self.lines: list[str] = ["entry:", "%spare = alloca i64"]  # where lanes that are masked off load and store
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self.state: dict[Any, Value] = {}
        self._exits: list[list[tuple[str, dict[Any, Value]]]] = []
        self._labels = 0

    def let(self, text: str, dtype: str, lanes: int = 1) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(name, dtype, lanes)

    def invoke(self, function: str, result: Value | None, *args: Value) -> Value:
        """Call an external function that returns the type of `result`."""
        returns = result.type if result else "void"
        self.declarations[f"declare {returns} @{function}({', '.join(arg.type for arg in args)}) nounwind"] = None
        text = f"call {returns} @{function}({', '.join(map(str, args))})"
        if result is None:
            self.lines.append(text)
            return args[0]
        return self.let(text, result.dtype, result.lanes)

    # Arithmetic

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.name[0] != "%":
            return Value(f"splat ({value})", value.dtype, lanes)
        one = self.insert(Value("poison", value.dtype, lanes), value, 0)
        return self.let(f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer", *one[1:])

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        return self.let(f"insertelement {vector}, {value}, i32 {lane}", *vector[1:])

    def lane(self, vector: Value, lane: Value | int) -> Value:
        at = literal(lane) if isinstance(lane, int) else lane
        return vector if vector.lanes == 1 else self.let(f"extractelement {vector}, {at}", vector.dtype)

    def convert(self, how: str, value: Value, dtype: str) -> Value:
        return self.let(f"{how} {value} to {Value('', dtype, value.lanes).type}", dtype, value.lanes)

    def cast(self, value: Value, dtype: str) -> Value:
        source = value.dtype
        if TYPES[source] == TYPES[dtype]:
            return value._replace(dtype=dtype)
        if dtype == "bool":
            return self.op("ne", value, literal(0, source))
        widens = source == "bool" or ITEMSIZE[dtype] > ITEMSIZE[source]
        if dtype[0] == "f":
            how = {"f": "fpext" if widens else "fptrunc", "i": "sitofp"}.get(source[0], "uitofp")
            return self.convert(how, value, dtype)
        if source[0] == "f":  # out of range the result is arbitrary, but it must be one number
            wide = dtype if dtype == "uint64" else "int64" if dtype in ("uint32", "int64") else "int32"
            whole = self.convert("fptoui" if wide == "uint64" else "fptosi", value, wide)
            return self.cast(self.let(f"freeze {whole}", wide, value.lanes), dtype)
        return self.convert(("sext" if source[0] == "i" else "zext") if widens else "trunc", value, dtype)

    def op(self, op: str, *args: Value) -> Value:
        if op in _EXPANDED:
            return self.inline(_EXPANDED[op], *args)
        lanes = max(arg.lanes for arg in args)
        if op == "select":
            a, b = self.spread(args[1], lanes), self.spread(args[2], lanes)
            return self.let(f"select {args[0]}, {a}, {b}", a.dtype, lanes)
        a, *rest = [self.spread(arg, lanes) for arg in args]
        if op in _BINARY:
            how = _BINARY[op]["fi".find(a.dtype[0])]
            return self.let(f"{how} {a}, {rest[0].name}", "bool" if "cmp" in how else a.dtype, lanes)
        if op == "neg":
            text = f"fneg {a}" if a.dtype[0] == "f" else f"sub {a.type} zeroinitializer, {a.name}"
            return self.let(text, a.dtype, lanes)
        if op in _INTRINSICS:
            return self.invoke(f"llvm.{_INTRINSICS[op]}.{a.mangled}", a, a, *rest)
        function = op + "f" * (a.dtype == "float32")
        return self._bounded(op, function, a) if op in BOUNDED else self._library(function, [a, *rest])

    def _bounded(self, op: str, function: str, x: Value) -> Value:
        """Our own expression, and the library's `function` for the rare lanes that are too large for it."""
        self.state[op] = own = self.inline(BOUNDED[op], x)
        large = self.op("lt", literal(bits(LIMIT, x.dtype), x.dtype), self.op("fabs", x))
        with self.when(self.across_lanes("or", large)):
            self.state[op] = self.op("select", large, self._library(function, [x]), own)
        return self.state.pop(op)

    def _library(self, function: str, args: list[Value]) -> Value:
        """Call the C library for each lane, through a helper that keeps the kernel short."""
        first = args[0]
        if first.lanes == 1:
            return self.invoke(function, first, *args)
        helper, name = Printer(), f"{function}.{first.mangled}"
        params = [first._replace(name=f"%p{k}") for k in range(len(args))]
        result = first._replace(name="poison")
        for k in range(first.lanes):
            result = helper.insert(result, helper._library(function, [helper.lane(p, k) for p in params]), k)
        head = f"define internal {first.type} @{name}({', '.join(map(str, params))}) #0 {{"
        self.declarations |= {**helper.declarations, "\n".join([head, *helper.lines, f"ret {result}", "}"]): None}
        return self.let(f"call {first.type} @{name}({', '.join(map(str, args))})", *first[1:])

    def pure(self, instr: Instr, args: Sequence[Value]) -> Value:
        if instr.op == "const":
            return literal(instr.attr, instr.dtype)
        if instr.op == "cast":
            return self.cast(args[0], instr.dtype)
        return self.convert("bitcast", args[0], instr.dtype) if instr.op == "bitcast" else self.op(instr.op, *args)

    def inline(self, function: Callable[..., Expr], *args: Value) -> Value:
        values: list[Value] = []
        for instr in expansion(function, *(arg.dtype for arg in args)):
            values.append(
                args[instr.attr] if instr.op == "param" else self.pure(instr, [values[k] for k in instr.args])
            )
        return values[-1]

    def across_lanes(self, combine: str, value: Value) -> Value:
        while value.lanes > 1:
            half = value.lanes // 2
            low, high = (
                self.lane(value, first)
                if half == 1
                else self.let(
                    f"shufflevector {value}, {value}, {lane_numbers(half, first, 'int32')}", value.dtype, half
                )
                for first in (0, half)
            )
            value = self.inline(COMBINE[combine], low, high)
        return value

    # Memory. A place is a pointer and a stride from lane to lane: 0, 1, a Value, or None for a vector of pointers.

    def advance(self, pointer: Value, elements: Value, dtype: str) -> Value:
        lanes = max(pointer.lanes, elements.lanes)
        return self.let(f"getelementptr i{8 * ITEMSIZE[dtype]}, {pointer}, {elements}", "ptr", lanes)

    def _pointers(self, pointer: Value, stride: Any, dtype: str, lanes: int, mask: Value | None) -> list[Value]:
        if stride:
            step = literal(1) if stride == 1 else stride
            if mask is None and pointer.lanes == 1:
                return [self.advance(pointer, self.op("mul", step, literal(k)), dtype) for k in range(lanes)]
            pointer = self.advance(pointer, self.op("mul", step, lane_numbers(lanes)), dtype)
        if mask is not None:
            pointer = self.op("select", mask, pointer, Value("%spare", "ptr"))
        return [self.lane(pointer, k) for k in range(lanes)]

    def gather(self, pointers: Sequence[Value], dtype: str) -> Value:
        stored = "uint8" if dtype == "bool" else dtype
        value = Value("poison", stored, len(pointers))
        for k, at in enumerate(pointers):
            value = self.insert(value, self.load(at, 0, stored, 1, None), k)
        return self.cast(value, dtype)

    def scatter(self, pointers: Sequence[Value], value: Value, combine: str | None) -> None:
        for k, at in enumerate(pointers):
            self.store(at, 0, self.lane(value, k), None, combine)

    def load(self, pointer: Value, stride: Any, dtype: str, lanes: int, mask: Value | None) -> Value:
        stored, size = "uint8" if dtype == "bool" else dtype, ITEMSIZE[dtype]
        value = Value("poison", stored, lanes)
        if lanes == 1 or (stride == 1 and pointer.lanes == 1 and mask is None):
            at = pointer if mask is None else self.op("select", mask, pointer, Value("%spare", "ptr"))
            value = self.let(f"load {value.type}, {at}, align {size}", stored, lanes)
        elif stride == 1 and pointer.lanes == 1 and mask is not None and size >= 4:
            args = pointer, literal(size, "int32"), self.spread(mask, lanes), value._replace(name="zeroinitializer")
            return self.invoke(f"llvm.masked.load.{value.mangled}.p0", value, *args)
        else:
            value = self.gather(self._pointers(pointer, stride, dtype, lanes, mask), dtype)
        value = self.cast(value, dtype)
        return value if mask is None else self.op("select", mask, value, literal(0, dtype))

    def store(self, pointer: Value, stride: Any, value: Value, mask: Value | None, combine: str | None = None) -> None:
        """Write lanes in order; with `combine`, into what is there."""
        dtype, lanes, size = value.dtype, value.lanes, ITEMSIZE[value.dtype]
        if lanes > 1 and not (stride == 1 and pointer.lanes == 1 and (mask is None or size >= 4)):
            self.scatter(self._pointers(pointer, stride, dtype, lanes, mask), value, combine)
            return
        if lanes == 1 and mask is not None:
            pointer, mask = self.op("select", mask, pointer, Value("%spare", "ptr")), None
        if combine:
            value = self.inline(COMBINE[combine], self.load(pointer, stride, dtype, lanes, mask), value)
        value = self.cast(value, "uint8") if dtype == "bool" else value
        if mask is None:
            self.lines.append(f"store {value}, {pointer}, align {size}")
        else:
            args = value, pointer, literal(size, "int32"), self.spread(mask, lanes)
            self.invoke(f"llvm.masked.store.{value.mangled}.p0", None, *args)

    # Control flow

    def _label(self) -> str:
        self._labels += 1
        return f"b{self._labels}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def _branch(self, condition: Value, otherwise: str) -> tuple[str, dict[Any, Value]]:
        """Go on if `condition` holds. Returns the edge that leaves for `otherwise`."""
        edge, onward = (self.block, dict(self.state)), self._label()
        self.lines.append(f"br {condition}, label %{onward}, label %{otherwise}")
        self._start(onward)
        return edge

    def _join(self, label: str, edges: list[tuple[str, dict[Any, Value]]]) -> None:
        self._start(label)
        self.state = dict(edges[0][1])
        for key, value in self.state.items():
            if any(state[key] != value for _, state in edges):
                sources = ", ".join(f"[{state[key].name}, %{block}]" for block, state in edges)
                self.state[key] = self.let(f"phi {value.type} {sources}", *value[1:])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        after = self._label()
        skipped = self._branch(condition, after)
        yield
        self.lines.append(f"br label %{after}")
        self._join(after, [skipped, (self.block, self.state)])

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1, plain: bool = False) -> Iterator[Value]:
        """A `plain` loop is compiled as written. Its step is hidden from LLVM's strength reduction, which is slow."""
        head, after, before = self._label(), self._label(), self.block
        self.lines.append(f"br label %{head}")
        self._start(head)
        self.state[head] = start
        first = len(self.lines)
        for key, value in self.state.items():
            self.state[key] = self.let(f"phi {value.type} [{value.name}, %{before}]", *value[1:])
        keys, counter = list(self.state), self.state[head]
        self._exits.append([(after, {}), self._branch(self.op("lt", counter, stop), after)])
        yield counter
        amount = self.let(f"freeze {literal(step)}", "int64") if plain else literal(step)
        self.state[head] = self.op("add", counter, amount)
        for position, key in enumerate(keys, first):
            self.lines[position] += f", [{self.state[key].name}, %{self.block}]"
        self.lines.append(f"br label %{head}")
        self._join(after, self._exits.pop()[1:])
        del self.state[head]

    def leave_if(self, condition: Value) -> None:
        exits = self._exits[-1]
        exits.append(self._branch(self.op("xor", condition, literal(1, "bool")), exits[0][0]))
