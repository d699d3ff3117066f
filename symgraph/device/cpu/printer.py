"""Print kernel instructions as LLVM IR with explicit vectors. The loops around them are in template.py."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from symgraph.device.cpu import jit
from symgraph.device.cpu.lanes import Lanes
from symgraph.dtype import BOOL, FLOAT16, FLOAT32, INT32, INT64, UINT8, UINT32, UINT64, DType, Kind
from symgraph.kernel import opcodes
from symgraph.kernel.body import Instr, expansion
from symgraph.kernel.expr import COMBINE
from symgraph.kernel.functions import halves
from symgraph.kernel.functions.stepwise import Function
from symgraph.kernel.functions.table import ON_CPUS, ON_VECTORS
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.pairs import part_bits


class _Pointer(DType):
    """The type of an address, which no tensor has."""

    kind = Kind.UNSIGNED
    llvm = "ptr"


class _Half(DType):
    """float16 as LLVM's conversions take it. Everywhere else it is 16 bits."""

    kind = Kind.FLOAT
    llvm = "half"


POINTER = _Pointer("ptr")
_HALF = _Half("half")


class _Binary(NamedTuple):
    """LLVM's instruction for each kind of operand. Bools count as unsigned."""

    floats: str | None = None
    signed: str | None = None
    unsigned: str | None = None

    def on(self, dtype: DType) -> str | None:
        if dtype.is_float:
            return self.floats
        return self.signed if dtype.is_signed else self.unsigned


_BINARY = {
    opcodes.ADD: _Binary("fadd", "add", "add"),
    opcodes.SUB: _Binary("fsub", "sub", "sub"),
    opcodes.MUL: _Binary("fmul", "mul", "mul"),
    opcodes.DIV: _Binary("fdiv"),
    opcodes.QUOT: _Binary(signed="sdiv", unsigned="udiv"),
    opcodes.REM: _Binary(signed="srem", unsigned="urem"),
    opcodes.AND: _Binary(signed="and", unsigned="and"),
    opcodes.OR: _Binary(signed="or", unsigned="or"),
    opcodes.XOR: _Binary(signed="xor", unsigned="xor"),
    opcodes.SHL: _Binary(signed="shl", unsigned="shl"),
    opcodes.SHR: _Binary(signed="ashr", unsigned="lshr"),
    opcodes.LT: _Binary("fcmp olt", "icmp slt", "icmp ult"),
    opcodes.LE: _Binary("fcmp ole", "icmp sle", "icmp ule"),
    opcodes.EQ: _Binary("fcmp oeq", "icmp eq", "icmp eq"),
    opcodes.NE: _Binary("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    opcodes.FABS: "fabs",
    opcodes.FLOOR: "floor",
    opcodes.CEIL: "ceil",
    opcodes.TRUNC: "trunc",
    opcodes.RINT: "rint",
    opcodes.SQRT: "sqrt",
    opcodes.COPYSIGN: "copysign",
    opcodes.FMA: "fmuladd",
    opcodes.FUSED: "fma",
}
_HEAVY = 100  # a function that costs this much is compiled once for a module, and called
_THROUGH = {UINT64: UINT64, INT64: INT64, UINT32: INT64}  # what a float becomes on its way to each; else int32


class Value(NamedTuple):
    """An SSA value. One of a single lane stands for the same number in every lane."""

    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        if self.dtype.is_complex:  # see pairs.py
            return f"<{2 * self.lanes} x {self.dtype.llvm}>"
        return f"{self.dtype.llvm}" if self.lanes == 1 else f"<{self.lanes} x {self.dtype.llvm}>"

    @property
    def mangled(self) -> str:
        """The type of a number, as the names of intrinsics spell it."""
        scalar = f"f{self.dtype.bits}" if self.dtype.is_float else f"{self.dtype.llvm}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Stride: TypeAlias = int | Value  # elements from one lane to the next: 0, 1, or a number known only at run time

_SPARE = Value("%spare", POINTER)  # where lanes that are masked off load and store


class _Edge(NamedTuple):
    """A jump from the end of `block`, with the mutable values as they were there."""

    block: str
    state: dict[Hashable, Value]


class _OpenLoop(NamedTuple):
    after: str  # the label that follows it
    exits: list[_Edge]


def literal(pattern: int, dtype: DType = INT64) -> Value:
    if dtype.is_complex:
        real, imag = [literal(part, dtype.part) for part in part_bits(pattern, dtype)]
        return Value(f"<{real}, {imag}>", dtype)
    if dtype.is_float and not dtype.is_half:
        return Value(f"bitcast (i{dtype.bits} {pattern} to {dtype.llvm})", dtype)
    return Value(str(pattern), dtype)


def lane_numbers(lanes: int, first: int = 0, dtype: DType = INT64) -> Value:
    return Value("<" + ", ".join(f"{dtype.llvm} {first + k}" for k in range(lanes)) + ">", dtype, lanes)


def _stored(dtype: DType) -> DType:
    return UINT8 if dtype is BOOL else dtype


def _is_contiguous(pointer: Value, stride: Stride) -> bool:
    return stride == 1 and pointer.lanes == 1


class Printer:
    """Writes one function. `state` holds mutable values, for which loops and branches get their phi nodes."""

    def __init__(self) -> None:
        self.lines: list[str] = ["entry:", f"{_SPARE.name} = alloca [2 x i64]"]
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self.state: dict[Hashable, Value] = {}
        self._loops: list[_OpenLoop] = []
        self._labels = 0
        self._expanding: set[tuple[Opcode, DType]] = set()

    def let(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(name, dtype, lanes)

    def _call(self, function: str, returns: str, args: Sequence[Value]) -> str:
        """Declare an external function, and give the text of a call."""
        self.declarations[f"declare {returns} @{function}({', '.join(arg.type for arg in args)}) nounwind"] = None
        return f"call {returns} @{function}({', '.join(map(str, args))})"

    def invoke(self, function: str, like: Value, *args: Value) -> Value:
        """Call an external function that returns the type of `like`."""
        return self.let(self._call(function, like.type, args), like.dtype, like.lanes)

    # Arithmetic

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.dtype, lanes)
        one = self.insert(Value("poison", value.dtype, lanes), value, 0)
        return self.let(f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer", one.dtype, lanes)

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        return self.let(f"insertelement {vector}, {value}, i32 {lane}", vector.dtype, vector.lanes)

    def lane(self, vector: Value, lane: Value | int) -> Value:
        if vector.lanes == 1:
            return vector
        at = literal(lane) if isinstance(lane, int) else lane
        return self.let(f"extractelement {vector}, {at}", vector.dtype)

    def convert(self, how: str, value: Value, dtype: DType) -> Value:
        return self.let(f"{how} {value} to {Value('', dtype, value.lanes).type}", dtype, value.lanes)

    def cast(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if source is not dtype and (source.is_half or dtype.is_half):
            return self._cast_half(value, dtype)
        if source.llvm == dtype.llvm:
            return Value(value.name, dtype, value.lanes)
        if dtype is BOOL:
            return self.op(opcodes.NE, value, literal(0, source))
        widens = source is BOOL or dtype.size > source.size
        if source.is_float and dtype.is_float:
            return self.convert("fpext" if widens else "fptrunc", value, dtype)
        if dtype.is_float:
            return self.convert("sitofp" if source.is_signed else "uitofp", value, dtype)
        if source.is_float:  # out of range the result is arbitrary, but it must be one number
            wide = _THROUGH.get(dtype, INT32)
            whole = self.convert("fptosi" if wide.is_signed else "fptoui", value, wide)
            return self.cast(self.let(f"freeze {whole}", wide, value.lanes), dtype)
        if widens:
            return self.convert("sext" if source.is_signed else "zext", value, dtype)
        return self.convert("trunc", value, dtype)

    def _cast_half(self, value: Value, dtype: DType) -> Value:
        if {value.dtype, dtype} != {FLOAT16, FLOAT32} or not jit.host().converts_float16:
            return self.inline(halves.conversion(dtype), value)
        if dtype is FLOAT32 and value.lanes == 1:  # alone, x86 would wait for whatever its register last held
            words = self.insert(Value("zeroinitializer", UINT32, 4), self.convert("zext", value, UINT32), 0)
            return self.lane(self._cast_half(self.let(f"bitcast {words} to <8 x i16>", FLOAT16, 8), dtype), 0)
        if dtype is FLOAT32:
            return self.convert("fpext", self.convert("bitcast", value, _HALF), dtype)
        return self.convert("bitcast", self.convert("fptrunc", value, _HALF), dtype)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        lanes = max(condition.lanes, a.lanes, b.lanes)
        return self.let(f"select {condition}, {self.spread(a, lanes)}, {self.spread(b, lanes)}", a.dtype, lanes)

    def negated(self, condition: Value) -> Value:
        return self.op(opcodes.XOR, condition, literal(1, BOOL))

    def truth(self) -> Value:
        return literal(1, BOOL)

    def any_lane(self, condition: Value) -> Value:
        if condition.lanes == 1:
            return condition
        packed = self.let(f"bitcast {condition} to i{condition.lanes}", INT64)
        return self.let(f"icmp ne i{condition.lanes} {packed.name}, 0", BOOL)

    def op(self, op: Opcode, *args: Value) -> Value:
        """Apply one of `opcodes.FUNCTIONS`."""
        lanes = max([arg.lanes for arg in args])
        function = (ON_CPUS if lanes == 1 else ON_VECTORS).get(op)
        if function is not None and (op, args[0].dtype) not in self._expanding:
            return self._own(op, function, args) if op.cost < _HEAVY else self._heavy(op, function, args)
        a, *rest = [self.spread(arg, lanes) for arg in args]
        if op in _BINARY:
            return self.let(f"{_BINARY[op].on(a.dtype)} {a}, {rest[0].name}", BOOL if op.compares else a.dtype, lanes)
        if op is opcodes.NEG:
            text = f"fneg {a}" if a.dtype.is_float else f"sub {a.type} zeroinitializer, {a.name}"
            return self.let(text, a.dtype, lanes)
        if op in _INTRINSICS:
            return self.invoke(f"llvm.{_INTRINSICS[op]}.{a.mangled}", a, a, *rest)
        return self._library(a.dtype.maths_name(op), [a, *rest])

    def _own(self, op: Opcode, function: Function, args: Sequence[Value]) -> Value:
        self._expanding.add((op, args[0].dtype))
        value = self.inline(function, *args)
        self._expanding.remove((op, args[0].dtype))
        return value

    def _heavy(self, op: Opcode, function: Function, args: Sequence[Value]) -> Value:
        lanes = max([arg.lanes for arg in args])
        args = [self.spread(arg, lanes) for arg in args]
        return self._through(f"own.{op}", args, lambda helper, params: helper._own(op, function, params))

    def _through(self, name: str, args: Sequence[Value], write: Callable[[Printer, list[Value]], Value]) -> Value:
        """Call a helper whose value has the type of its arguments. `write` prints it, the first time."""
        first = args[0]
        name = f"{name}.{first.mangled}"
        params = [first._replace(name=f"%p{k}") for k in range(len(args))]
        head = f"define internal {first.type} @{name}({', '.join(map(str, params))}) #0 {{"
        if not any(text.startswith(head) for text in self.declarations):
            helper = Printer()
            result = write(helper, params)
            self.declarations |= helper.declarations
            self.declarations["\n".join([head, *helper.lines, f"ret {result}", "}"])] = None
        return self.let(f"call {first.type} @{name}({', '.join(map(str, args))})", first.dtype, first.lanes)

    def _library(self, function: str, args: list[Value]) -> Value:
        """Call the C library for each lane, through a helper that keeps the kernel short."""
        first = args[0]
        if first.lanes == 1:
            return self.invoke(function, first, *args)

        def each_lane(helper: Printer, params: list[Value]) -> Value:
            result = first._replace(name="poison")
            for k in range(first.lanes):
                value = helper._library(function, [helper.lane(param, k) for param in params])
                result = helper.insert(result, value, k)
            return result

        return self._through(function, args, each_lane)

    def compute(self, instr: Instr, args: Sequence[Value]) -> Value:
        """An instruction whose role is COMPUTE."""
        if instr.op is opcodes.CAST:
            return self.cast(args[0], instr.dtype)
        if instr.op is opcodes.BITCAST:
            return self.convert("bitcast", args[0], instr.dtype)
        if instr.op is opcodes.SELECT:
            return self.select(*args)
        return self.op(instr.op, *args)

    def inline(self, function: Function, *args: Value) -> Value:
        """Apply a function of expressions."""
        values: list[Value] = []
        lanes = Lanes(self, max([arg.lanes for arg in args]))
        for instr in expansion(function, *[arg.dtype for arg in args]):
            if instr.op is opcodes.ARG:
                values.append(args[instr.word])
            elif instr.op is opcodes.CONST:
                values.append(literal(instr.bits, instr.dtype))
            elif instr.op.is_statement:
                values.append(lanes.statement(instr, values))
            else:
                values.append(self.compute(instr, [values[k] for k in instr.args if k is not None]))
        lanes.forget()
        return values[-1]

    def across_lanes(self, combine: str, value: Value) -> Value:
        """Reduce a vector to one number."""
        while value.lanes > 1:
            half = value.lanes // 2
            value = self.inline(COMBINE[combine], self._slice(value, 0, half), self._slice(value, half, half))
        return value

    def _slice(self, vector: Value, first: int, lanes: int) -> Value:
        if lanes == 1:
            return self.lane(vector, first)
        return self.let(f"shufflevector {vector}, {vector}, {lane_numbers(lanes, first, INT32)}", vector.dtype, lanes)

    # Memory. Lane k is at `pointer`, which may itself be a vector, plus k times `stride`.

    def advance(self, pointer: Value, elements: Value, dtype: DType) -> Value:
        lanes = max(pointer.lanes, elements.lanes)
        return self.let(f"getelementptr i{dtype.bits}, {pointer}, {elements}", POINTER, lanes)

    def _guarded(self, pointer: Value, mask: Value | None) -> Value:
        return pointer if mask is None else self.select(mask, pointer, _SPARE)

    def _pointers(self, pointer: Value, stride: Stride, dtype: DType, lanes: int, mask: Value | None) -> list[Value]:
        if stride != 0:
            step = literal(stride) if isinstance(stride, int) else stride
            if mask is None and pointer.lanes == 1:
                return [self.advance(pointer, self.op(opcodes.MUL, step, literal(k)), dtype) for k in range(lanes)]
            pointer = self.advance(pointer, self.op(opcodes.MUL, step, lane_numbers(lanes)), dtype)
        pointer = self._guarded(pointer, mask)
        return [self.lane(pointer, k) for k in range(lanes)]

    def gather(self, pointers: Sequence[Value], dtype: DType) -> Value:
        value = Value("poison", _stored(dtype), len(pointers))
        for k, pointer in enumerate(pointers):
            value = self.insert(value, self.load(pointer, value.dtype), k)
        return self.cast(value, dtype)

    def scatter(self, pointers: Sequence[Value], value: Value, combine: str | None) -> None:
        for k, pointer in enumerate(pointers):
            self.store(pointer, self.lane(value, k), combine=combine)

    def load(
        self, pointer: Value, dtype: DType, stride: Stride = 0, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        """Lanes that are masked off get 0."""
        zeros = Value("zeroinitializer", _stored(dtype), lanes)
        contiguous = _is_contiguous(pointer, stride)
        if lanes == 1 or (contiguous and mask is None):
            value = self.let(
                f"load {zeros.type}, {self._guarded(pointer, mask)}, align {dtype.size}", zeros.dtype, lanes
            )
        elif contiguous and mask is not None and dtype.size >= 4:
            args = pointer, literal(dtype.size, INT32), self.spread(mask, lanes), zeros
            return self.invoke(f"llvm.masked.load.{zeros.mangled}.p0", zeros, *args)
        elif contiguous and mask is not None and dtype.is_half and lanes >= 4:
            return self._load_halves(pointer, dtype, self.spread(mask, lanes))
        else:
            value = self.gather(self._pointers(pointer, stride, dtype, lanes, mask), dtype)
        value = self.cast(value, dtype)
        return value if mask is None else self.select(mask, value, literal(0, dtype))

    def _pairs(self, mask: Value) -> tuple[Value, Value]:
        """A mask for pairs of lanes, since none can be had for 16 bits; and whether it splits any pair."""
        lanes = mask.lanes // 2
        picks = [", ".join(f"i32 {2 * k + side}" for k in range(lanes)) for side in (0, 1)]
        even, odd = (self.let(f"shufflevector {mask}, {mask}, <{lanes} x i32> <{x}>", BOOL, lanes) for x in picks)
        return self.op(opcodes.AND, even, odd), self.any_lane(self.op(opcodes.XOR, even, odd))

    def _load_halves(self, pointer: Value, dtype: DType, mask: Value) -> Value:
        whole, is_split = self._pairs(mask)
        zeros = Value("zeroinitializer", INT32, whole.lanes)
        words = self.invoke(f"llvm.masked.load.{zeros.mangled}.p0", zeros, pointer, literal(2, INT32), whole, zeros)
        self.state["halves"] = self.let(f"bitcast {words} to <{mask.lanes} x i16>", dtype, mask.lanes)
        with self.when(is_split):
            gathered = self.gather(self._pointers(pointer, 1, dtype, mask.lanes, mask), dtype)
            self.state["halves"] = self.select(mask, gathered, literal(0, dtype))
        return self.state.pop("halves")

    def _store_halves(self, pointer: Value, value: Value, mask: Value) -> None:
        whole, is_split = self._pairs(mask)
        words = self.let(f"bitcast {value} to <{whole.lanes} x i32>", INT32, whole.lanes)
        args = words, pointer, literal(2, INT32), whole
        self.lines.append(self._call(f"llvm.masked.store.{words.mangled}.p0", "void", args))
        with self.when(is_split):
            self.scatter(self._pointers(pointer, 1, value.dtype, value.lanes, mask), value, None)

    def store(
        self, pointer: Value, value: Value, stride: Stride = 0, mask: Value | None = None, combine: str | None = None
    ) -> None:
        """Write lanes in order; with `combine`, into what is there."""
        _, dtype, lanes = value
        at_once = _is_contiguous(pointer, stride) and (mask is None or dtype.size >= 4)
        if dtype.is_half and lanes >= 4 and mask is not None and _is_contiguous(pointer, stride):
            self._store_halves(pointer, value, self.spread(mask, lanes))
            return
        if lanes > 1 and not at_once:
            self.scatter(self._pointers(pointer, stride, dtype, lanes, mask), value, combine)
            return
        if lanes == 1:
            pointer = self._guarded(pointer, mask)
            mask = None
        if combine is not None:
            value = self.inline(COMBINE[combine], self.load(pointer, dtype, stride, lanes, mask), value)
        value = self.cast(value, _stored(dtype))
        if mask is None:
            self.lines.append(f"store {value}, {pointer}, align {dtype.size}")
        else:
            args = value, pointer, literal(dtype.size, INT32), self.spread(mask, lanes)
            self.lines.append(self._call(f"llvm.masked.store.{value.mangled}.p0", "void", args))

    # Control flow

    def _label(self) -> str:
        self._labels += 1
        return f"b{self._labels}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def _branch(self, condition: Value, otherwise: str) -> _Edge:
        """Go on if `condition` holds. Returns the edge that leaves for `otherwise`."""
        edge = _Edge(self.block, dict(self.state))
        onward = self._label()
        self.lines.append(f"br {condition}, label %{onward}, label %{otherwise}")
        self._start(onward)
        return edge

    def _join(self, label: str, edges: list[_Edge]) -> None:
        self._start(label)
        self.state = dict(edges[0].state)
        for key, value in self.state.items():
            if any(edge.state[key] != value for edge in edges):
                sources = ", ".join(f"[{edge.state[key].name}, %{edge.block}]" for edge in edges)
                self.state[key] = self.let(f"phi {value.type} {sources}", value.dtype, value.lanes)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        after = self._label()
        skipped = self._branch(condition, after)
        yield
        self.lines.append(f"br label %{after}")
        self._join(after, [skipped, _Edge(self.block, self.state)])

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1, plain: bool = False) -> Iterator[Value]:
        """A `plain` loop is compiled as written. Its step is hidden from LLVM's strength reduction, which is slow."""
        before = self.block
        head = self._label()
        after = self._label()
        self.lines.append(f"br label %{head}")
        self._start(head)
        self.state[head] = start
        phis = {}  # the line of each, which is finished once the body is
        for key, value in self.state.items():
            phis[key] = len(self.lines)
            self.state[key] = self.let(f"phi {value.type} [{value.name}, %{before}]", value.dtype, value.lanes)
        counter = self.state[head]
        self._loops.append(_OpenLoop(after, [self._branch(self.op(opcodes.LT, counter, stop), after)]))
        yield counter
        amount = self.let(f"freeze {literal(step)}", INT64) if plain else literal(step)
        self.state[head] = self.op(opcodes.ADD, counter, amount)
        for key, line in phis.items():
            self.lines[line] += f", [{self.state[key].name}, %{self.block}]"
        self.lines.append(f"br label %{head}")
        self._join(after, self._loops.pop().exits)
        del self.state[head]

    def leave_if(self, condition: Value) -> None:
        """Leave the innermost loop."""
        loop = self._loops[-1]
        loop.exits.append(self._branch(self.negated(condition), loop.after))
