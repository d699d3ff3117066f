"""The CPU's loops around a kernel body: nested loops, one of them vectorised, with reductions kept in registers.

Every kernel is `void (i64* words, i64* frame, i64 begin, i64 end, i64 chunk)`, and runs rows begin to end of loop 0.
`words` holds the extents; then base, slot, offset, chunk stride and the strides of each operand; then the body's own.
Bases and slots are positions in `frame`, the only thing that changes from call to call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.device.cpu.printer import Printer, Value, lane_numbers, literal
from symgraph.kernel.body import STATEMENTS, Body, Instr
from symgraph.kernel.expr import COMBINE, ITEMSIZE, identity
from symgraph.kernel.steps import READS, WRITES

ERROR = 1  # frame[1:4] are the code and the two values of a failed check
STRIDED = 2  # the stride classes along the vector loop are 0, 1 and this


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it."""

    rank: int
    vector: int  # which loop is vectorised
    lanes: int
    short: bool  # that loop is too short to be worth a second, unmasked copy of the body
    classes: tuple[int, ...]  # for each operand, its stride class
    depths: tuple[int, ...]  # and how many loops it takes to fix its position
    partial: tuple[int, ...]  # the reductions that add to partial results in memory


def can_vectorise(body: Body, classes: Sequence[int]) -> bool:
    """Whether all lanes take the same path through the body."""
    varies: list[bool] = []
    for instr in body.instrs:
        differs = any(varies[k] for k in instr.args if k is not None)
        if differs and instr.op in ("for", "if", "break"):
            return False
        moves = instr.op in (*READS, "index") and classes[instr.attr] != 0
        varies.append(differs or moves or instr.op == "local")
    return True


class Template(Printer):
    def __init__(self, body: Body, variant: Variant) -> None:
        super().__init__()
        self.body, self.variant = body, variant
        self.values: dict[int | None, Any] = {None: None}
        self.levels: list[int] = []  # how many loops enclose each instruction
        blocks = 0
        for instr in body.instrs:
            level = max((self.levels[k] for k in instr.args if k is not None), default=0)
            if instr.op in ("load", "index"):
                level = max(level, variant.depths[instr.attr])
            self.levels.append(variant.rank if instr.op in STATEMENTS or (blocks and instr.op == "load") else level)
            blocks += (instr.op in ("for", "if")) - (instr.op == "end")
        self.open: list[Any] = []
        self.strides: list[list[Value]] = []
        self.own_words = variant.rank + len(variant.classes) * (4 + variant.rank)

    def word(self, position: int) -> Value:
        return self.load(self.advance(Value("%words", "ptr"), literal(position), "int64"), 0, "int64", 1, None)

    def frame(self, position: Value) -> Value:
        return self.advance(Value("%frame", "ptr"), position, "int64")

    def dtype(self, operand: int) -> Any:
        return self.body.accumulator(operand) if operand in self.variant.partial else self.body.dtypes[operand]

    def move(self, operand: int, place: Value, elements: Value) -> Value:
        dtype = self.dtype(operand)
        return self.op("add", place, elements) if dtype is None else self.advance(place, elements, dtype)

    def function(self, name: str) -> str:
        rank, places = self.variant.rank, []
        self.extents = [Value("%end", "int64"), *(self.word(loop) for loop in range(1, rank))]
        for k, depth in enumerate(self.variant.depths):
            at = rank + k * (4 + rank)
            place = self.op("add", self.load(self.frame(self.word(at + 1)), 0, "int64", 1, None), self.word(at + 2))
            if k in self.variant.partial:
                place = self.op("add", place, self.op("mul", Value("%chunk", "int64"), self.word(at + 3)))
            if self.dtype(k) is not None:
                place = self.move(k, self.let(f"load ptr, {self.frame(self.word(at))}", "ptr"), place)
            places.append(place)
            unit = self.variant.classes[k] == 1
            self.strides.append(
                [literal(1) if unit and d == self.variant.vector else self.word(at + 4 + d) for d in range(depth)]
            )
        self.level(0, places, None)
        head = f"define void @{name}(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk) #0 {{"
        return "\n".join([head, *self.lines, "ret void", "}"])

    def level(self, level: int, places: list[Value], mask: Value | None) -> None:
        """Everything inside `level` loops. `mask` marks the lanes that lie before the end."""
        variant, body = self.variant, self.body
        reductions = {k: instr.attr[1] for k, instr in body.reductions.items() if variant.depths[k] == level}
        for k, combine in reductions.items():
            start = literal(identity(combine, body.accumulator(k)), body.accumulator(k))
            self.state["total", k] = self.spread(start, variant.lanes)
        for position, instr in enumerate(body.instrs):
            if self.levels[position] == level:
                self.values[position] = self.instruction(position, instr, places, mask)
        if level < variant.rank:
            self.loops(level, places, mask)
        for k, combine in reductions.items():
            total, stride = self.state.pop(("total", k)), self.lane_stride(k)
            total = self.cast(total if stride else self.across_lanes(combine, total), self.dtype(k))
            self.store(places[k], stride, total, mask if stride else None, combine if k in variant.partial else None)

    def loops(self, level: int, places: list[Value], mask: Value | None) -> None:
        def inside(counter: Value, mask: Value | None) -> None:
            moved = list(places)
            for k, strides in enumerate(self.strides):
                if level < len(strides) and (level != self.variant.vector or self.variant.classes[k]):
                    moved[k] = self.move(k, places[k], self.op("mul", counter, strides[level]))
            self.level(level + 1, moved, mask)

        start, stop = Value("%begin", "int64") if level == 0 else literal(0), self.extents[level]
        lanes, short = self.variant.lanes if level == self.variant.vector else 1, self.variant.short
        # Strength reduction saves a multiplication for each strided operand, which counts from the vector loop inwards.
        plain = level < self.variant.vector or (lanes > 1 and STRIDED not in self.variant.classes)
        if lanes == 1 or not short:
            whole = self.op("sub", stop, self.op("and", self.op("sub", stop, start), literal(lanes - 1)))
            with self.loop(start, whole, lanes, plain) as counter:
                inside(counter, mask)
            start = whole
        if lanes > 1:
            # After the whole steps one is left at most, and LLVM compiles a branch much faster than a loop.
            rest = self.loop(start, stop, lanes, plain=True) if short else self.when(self.op("lt", start, stop))
            with rest as step:
                counter = step or start
                left = self.cast(self.op("sub", stop, counter), "int32")
                inside(counter, self.op("lt", lane_numbers(lanes, 0, "int32"), left))

    def lane_stride(self, operand: int) -> Any:
        kind = self.variant.classes[operand] if self.variant.lanes > 1 else 0
        return self.strides[operand][self.variant.vector] if kind == STRIDED else kind

    def instruction(self, position: int, instr: Instr, places: list[Value], tail: Value | None) -> Any:
        op, args, lanes = instr.op, [self.values[k] for k in instr.args], self.variant.lanes
        if op == "arg":
            word = self.advance(Value("%words", "ptr"), literal(self.own_words + instr.attr), "int64")
            return self.load(word, 0, instr.dtype, 1, None)
        if op == "index":
            stride = self.lane_stride(instr.attr)
            if not stride:
                return places[instr.attr]
            steps = lane_numbers(lanes) if stride == 1 else self.op("mul", lane_numbers(lanes), stride)
            return self.op("add", places[instr.attr], steps)
        if op == "reduce":
            key = "total", instr.attr[0]
            total = self.inline(COMBINE[instr.attr[1]], self.state[key], args[2])
            self.state[key] = total if tail is None else self.op("select", tail, total, self.state[key])
        elif op in (*READS, *WRITES):
            return self.memory(instr, args, places, tail)
        elif op == "check":
            self.check(instr.attr, args, tail)
        elif op in ("local", "set"):
            self.state[position if op == "local" else instr.args[0]] = self.spread(args[-1], lanes)
        elif op == "get":
            return self.state[instr.args[0]]
        elif op in ("for", "if"):
            self.open.append(self.loop(*args) if op == "for" else self.when(*args))
            return self.open[-1].__enter__()
        elif op == "end":
            self.open.pop().__exit__(None, None, None)
        elif op == "break":
            self.leave_if(args[0])
        else:
            return self.pure(instr, args)
        return None

    def memory(self, instr: Instr, args: list[Any], places: list[Value], tail: Value | None) -> Value | None:
        operand, combine = (instr.attr, None) if instr.op in READS else instr.attr
        offset, mask, stride = args[0], args[1], self.lane_stride(operand)
        if offset is not None and offset.lanes > 1 and not stride and mask is None and tail is None:
            # Addresses made lane by lane fold into the memory instructions, and loads can share an offset's lanes.
            pointers = [self.advance(places[operand], self.lane(offset, k), instr.dtype) for k in range(offset.lanes)]
            if instr.op in READS:
                return self.gather(pointers, instr.dtype)
            self.scatter(pointers, args[2], combine)
            return None
        pointer = places[operand] if offset is None else self.advance(places[operand], offset, instr.dtype)
        lanes = self.variant.lanes if stride or combine else max(arg.lanes for arg in (pointer, *args) if arg)
        if tail is not None and lanes > 1:
            mask = tail if mask is None else self.op("and", tail, mask)
        if instr.op in READS:
            return self.load(pointer, stride, instr.dtype, lanes, mask)
        self.store(pointer, stride, self.spread(args[2], lanes), mask, combine)
        return None

    def check(self, word: int, args: list[Value], tail: Value | None) -> None:
        failed = self.op("xor", args[0], literal(1, "bool"))
        failed = failed if tail is None else self.op("and", failed, tail)
        lanes = self.let(f"zext i{failed.lanes} {self._as_integer(failed)} to i128", "int64").name
        lanes_failed = self.let(f"trunc i128 {lanes} to i64", "int64")
        with self.when(self.op("ne", lanes_failed, literal(0))):
            first = self.invoke("llvm.cttz.i64", lanes_failed, lanes_failed, literal(0, "bool"))
            record = self.word(self.own_words + word), self.lane(args[1], first), self.lane(args[2], first)
            for k, value in enumerate(record):
                self.store(self.frame(literal(ERROR + k)), 0, value, None)

    def _as_integer(self, mask: Value) -> str:
        return self.let(f"bitcast {mask} to i{mask.lanes}", "int64").name


def widest(body: Body) -> int:
    """The size in bytes of the values that decide how many lanes fit a register."""
    data = [instr.dtype for instr in body.instrs if instr.op in (*READS, *WRITES)]
    return max(4, *(ITEMSIZE[dtype] for dtype in [d for d in data if d[0] == "f"] or data or ["int64"]))


def module(kernels: Sequence[tuple[str, Body, Variant]], register_bits: int = 256) -> str:
    """LLVM IR that defines each named kernel."""
    parts: dict[str, None] = {}
    for name, body, variant in kernels:
        template = Template(body, variant)
        parts |= {template.function(name): None, **template.declarations}
    widths = f'"min-legal-vector-width"="{register_bits}" "prefer-vector-width"="{register_bits}"'
    return "\n".join([*parts, f'attributes #0 = {{ nounwind "no-builtins" {widths} }}', ""])
