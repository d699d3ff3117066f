"""The CPU's loops around a kernel body: nested loops, one of them vectorised, with reductions kept in registers.

Every kernel is `void (i64* words, i64* frame, i64 begin, i64 end, i64 chunk)`, and runs rows begin to end of loop 0.
`words` holds the extents; then an `OperandWords` and the strides for each operand; then the body's own.
Bases and slots are positions in `frame`, the only thing that changes from call to call.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from symgraph.device.cpu.layouts import FrameWords, OperandWords
from symgraph.device.cpu.printer import POINTER, Printer, Stride, Value, lane_numbers, literal
from symgraph.dtype import BOOL, INT32, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import UNUSED, Body, Instr
from symgraph.kernel.dispatch import Dispatcher
from symgraph.kernel.expr import COMBINE, identity
from symgraph.kernel.opcodes import ADD, AND, LT, MUL, NE, SUB

STRIDED = 2  # the stride classes along the vector loop are 0, 1 and this

_ERROR = FrameWords._fields.index("error")  # the two values of the failed check follow it
_BASE = OperandWords._fields.index("base")
_SLOT = OperandWords._fields.index("slot")
_OFFSET = OperandWords._fields.index("offset")
_CHUNK_STRIDE = OperandWords._fields.index("chunk_stride")
_STRIDES = len(OperandWords._fields)


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it."""

    rank: int
    vector: int  # which loop is vectorised
    lanes: int
    short: bool  # that loop is too short to be worth a second, unmasked copy of the body
    classes: tuple[int, ...]  # for each operand, its stride class
    depths: tuple[int, ...]  # and how many loops it takes to fix its position
    partial: tuple[int, ...]  # the reductions that add to partial results in memory


class _Address(NamedTuple):
    """Where a read or a write goes."""

    pointer: Value
    stride: Stride
    lanes: int
    mask: Value | None


def can_vectorise(body: Body, classes: Sequence[int]) -> bool:
    """Whether all lanes take the same path through the body."""
    varies: list[bool] = []
    for instr in body.instrs:
        differs = any(varies[k] for k in instr.args if k is not None)
        if differs and (instr.op.opens_block or instr.op is opcodes.BREAK):
            return False
        moves = instr.op.has_value and instr.operand != UNUSED and classes[instr.operand] != 0
        varies.append(differs or moves or instr.op is opcodes.LOCAL)
    return True


def _levels(body: Body, variant: Variant) -> list[int]:
    """How many loops enclose each instruction: as few as its value allows."""
    levels: list[int] = []
    blocks = 0
    for instr in body.instrs:
        op = instr.op
        if op.is_statement or (blocks and op is opcodes.LOAD):  # a block may be what keeps a load in bounds
            level = variant.rank
        else:
            level = max([levels[k] for k in instr.args if k is not None], default=0)
            if instr.operand != UNUSED:
                level = max(level, variant.depths[instr.operand])
        levels.append(level)
        if op.opens_block:
            blocks += 1
        elif op is opcodes.END:
            blocks -= 1
    return levels


class Template(Printer, Dispatcher[Value]):
    """Writes the LLVM function for one variant of a body.

    Each instruction goes in the outermost loop where its value is fixed. A `place` is an operand's pointer at the
    current point, or for an index its value.
    """

    def __init__(self, body: Body, variant: Variant) -> None:
        Printer.__init__(self)
        Dispatcher.__init__(self, body)
        self.variant = variant
        self.levels = _levels(body, variant)
        self.own_words = self.first_word(len(variant.classes))
        self.extents: list[Value] = []
        self.strides: list[list[Value]] = []  # by operand, then by loop
        self.places: list[Value] = []
        self.tail: Value | None = None  # the lanes that lie before the end, if some may not
        self.blocks: list[ExitStack] = []  # the body's own that are open

    def first_word(self, operand: int) -> int:
        return self.variant.rank + operand * (_STRIDES + self.variant.rank)

    def word(self, position: int, dtype: DType = INT64) -> Value:
        return self.load(self.advance(Value("%words", POINTER), literal(position), INT64), dtype)

    def frame(self, position: Value) -> Value:
        return self.advance(Value("%frame", POINTER), position, INT64)

    def dtype(self, operand: int) -> DType | None:
        """What an operand's memory holds; None for an index."""
        return self.body.accumulator(operand) if operand in self.variant.partial else self.body.dtypes[operand]

    def move(self, operand: int, place: Value, elements: Value) -> Value:
        dtype = self.dtype(operand)
        return self.op(ADD, place, elements) if dtype is None else self.advance(place, elements, dtype)

    def lane_stride(self, operand: int) -> Stride:
        kind = self.variant.classes[operand] if self.variant.lanes > 1 else 0
        return self.strides[operand][self.variant.vector] if kind == STRIDED else kind

    # The loops

    def function(self, name: str) -> str:
        self.extents = [Value("%end", INT64), *(self.word(loop) for loop in range(1, self.variant.rank))]
        places = []
        for operand, depth in enumerate(self.variant.depths):
            places.append(self.origin(operand))
            self.strides.append([self.stride(operand, loop) for loop in range(depth)])
        self.level(0, places, None)
        head = f"define void @{name}(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk) #0 {{"
        return "\n".join([head, *self.lines, "ret void", "}"])

    def origin(self, operand: int) -> Value:
        at = self.first_word(operand)
        slot = self.load(self.frame(self.word(at + _SLOT)), INT64)
        offset = self.op(ADD, slot, self.word(at + _OFFSET))
        if operand in self.variant.partial:
            offset = self.op(ADD, offset, self.op(MUL, Value("%chunk", INT64), self.word(at + _CHUNK_STRIDE)))
        if self.dtype(operand) is None:
            return offset
        base = self.let(f"load ptr, {self.frame(self.word(at + _BASE))}", POINTER)
        return self.move(operand, base, offset)

    def stride(self, operand: int, loop: int) -> Value:
        if loop == self.variant.vector and self.variant.classes[operand] == 1:
            return literal(1)
        return self.word(self.first_word(operand) + _STRIDES + loop)

    def level(self, level: int, places: list[Value], tail: Value | None) -> None:
        """Everything inside `level` loops."""
        reductions = [operand for operand in self.body.reductions if self.variant.depths[operand] == level]
        for operand in reductions:
            dtype = self.body.accumulator(operand)
            start = literal(identity(self.body.combine(operand), dtype), dtype)
            self.state["total", operand] = self.spread(start, self.variant.lanes)
        self.places = places
        self.tail = tail
        for position, own_level in enumerate(self.levels):
            if own_level == level:
                self.dispatch(position)
        if level < self.variant.rank:
            self.loops(level, places, tail)
        for operand in reductions:
            self.write_total(operand, places[operand], tail)

    def write_total(self, operand: int, place: Value, tail: Value | None) -> None:
        total = self.state.pop(("total", operand))
        combine = self.body.combine(operand)
        stride = self.lane_stride(operand)
        if stride == 0:
            total = self.across_lanes(combine, total)
            tail = None
        if operand in self.variant.partial:
            self.store(place, total, stride, tail, combine)
        else:
            self.store(place, self.cast(total, self.body.reductions[operand].dtype), stride, tail)

    def loops(self, level: int, places: list[Value], tail: Value | None) -> None:
        """Loop number `level`: its whole steps, then if it is the vector loop a masked one for what is left."""
        variant = self.variant

        def inside(counter: Value, tail: Value | None) -> None:
            moved = list(places)
            for k, strides in enumerate(self.strides):
                if level < len(strides) and (level != variant.vector or variant.classes[k] != 0):
                    moved[k] = self.move(k, places[k], self.op(MUL, counter, strides[level]))
            self.level(level + 1, moved, tail)

        def masked(counter: Value) -> None:
            left = self.cast(self.op(SUB, stop, counter), INT32)
            inside(counter, self.op(LT, lane_numbers(lanes, 0, INT32), left))

        start = Value("%begin", INT64) if level == 0 else literal(0)
        stop = self.extents[level]
        lanes = variant.lanes if level == variant.vector else 1
        if lanes > 1 and variant.short:
            with self.loop(start, stop, lanes, plain=True) as counter:
                masked(counter)
            return
        # Strength reduction saves a multiplication for each strided operand, which counts from the vector loop inwards.
        plain = level < variant.vector or (lanes > 1 and STRIDED not in variant.classes)
        left_over = self.op(AND, self.op(SUB, stop, start), literal(lanes - 1))
        whole = self.op(SUB, stop, left_over)
        with self.loop(start, whole, lanes, plain) as counter:
            inside(counter, tail)
        if lanes > 1:
            # After the whole steps one is left at most, and LLVM compiles a branch much faster than a loop.
            with self.when(self.op(LT, whole, stop)):
                masked(whole)

    # Values

    def on_const(self, instr: Instr) -> Value:
        return literal(instr.bits, instr.dtype)

    def on_arg(self, instr: Instr) -> Value:
        return self.word(self.own_words + instr.word, instr.dtype)

    def on_index(self, instr: Instr) -> Value:
        place = self.places[instr.operand]
        stride = self.lane_stride(instr.operand)
        if stride == 0:
            return place
        steps = lane_numbers(self.variant.lanes)
        if isinstance(stride, Value):
            steps = self.op(MUL, steps, stride)
        return self.op(ADD, place, steps)

    def on_compute(self, instr: Instr) -> Value:
        return self.compute(instr, self.arguments(instr))

    # Memory

    def lane_pointers(self, instr: Instr) -> list[Value] | None:
        """A pointer for each lane, if nothing but a vector of offsets tells them apart.

        Addresses made lane by lane fold into the memory instructions, and loads can share an offset's lanes.
        """
        offset = self.values.get(instr.args[0])
        if offset is None or offset.lanes == 1 or self.lane_stride(instr.operand) != 0:
            return None
        if instr.args[1] is not None or self.tail is not None:
            return None
        place = self.places[instr.operand]
        return [self.advance(place, self.lane(offset, k), instr.dtype) for k in range(offset.lanes)]

    def address(self, instr: Instr) -> _Address:
        pointer = self.places[instr.operand]
        offset = self.values.get(instr.args[0])
        if offset is not None:
            pointer = self.advance(pointer, offset, instr.dtype)
        stride = self.lane_stride(instr.operand)
        if stride != 0 or instr.combine is not None:
            lanes = self.variant.lanes
        else:
            lanes = max([self.values[k].lanes for k in instr.args if k is not None], default=1)
        mask = self.values.get(instr.args[1])
        if self.tail is not None and lanes > 1:
            mask = self.tail if mask is None else self.op(AND, self.tail, mask)
        return _Address(pointer, stride, lanes, mask)

    def on_read(self, instr: Instr) -> Value:
        if (pointers := self.lane_pointers(instr)) is not None:
            return self.gather(pointers, instr.dtype)
        at = self.address(instr)
        return self.load(at.pointer, instr.dtype, at.stride, at.lanes, at.mask)

    def on_write(self, instr: Instr) -> None:
        value = self.values[instr.args[2]]
        if (pointers := self.lane_pointers(instr)) is not None:
            self.scatter(pointers, value, instr.combine)
        else:
            at = self.address(instr)
            self.store(at.pointer, self.spread(value, at.lanes), at.stride, at.mask, instr.combine)

    def on_reduce(self, instr: Instr) -> None:
        key = "total", instr.operand
        total = self.inline(COMBINE[self.body.combine(instr.operand)], self.state[key], self.values[instr.args[2]])
        self.state[key] = total if self.tail is None else self.select(self.tail, total, self.state[key])

    def on_check(self, instr: Instr) -> None:
        """Record the values of the first lane that fails."""
        holds, first, second = self.arguments(instr)
        failed = self.negated(holds)
        if self.tail is not None:
            failed = self.op(AND, failed, self.tail)
        # LLVM has no cast between equal widths, so the way to 64 bits is through 128.
        packed = self.let(f"bitcast {failed} to i{failed.lanes}", INT64).name
        widened = self.let(f"zext i{failed.lanes} {packed} to i128", INT64).name
        failures = self.let(f"trunc i128 {widened} to i64", INT64)
        with self.when(self.op(NE, failures, literal(0))):
            lane = self.invoke("llvm.cttz.i64", failures, failures, literal(0, BOOL))
            record = self.word(self.own_words + instr.word), self.lane(first, lane), self.lane(second, lane)
            for k, value in enumerate(record):
                self.store(self.frame(literal(_ERROR + k)), value)

    # Locals, which `state` holds under the position of their declaration, and blocks

    def on_local(self, instr: Instr) -> None:
        self.state[self.current] = self.spread(self.values[instr.args[0]], self.variant.lanes)

    def on_get(self, instr: Instr) -> Value:
        return self.state[instr.args[0]]

    def on_set(self, instr: Instr) -> None:
        self.state[instr.args[0]] = self.spread(self.values[instr.args[1]], self.variant.lanes)

    def on_for(self, instr: Instr) -> Value:
        start, stop = self.arguments(instr)
        self.blocks.append(ExitStack())
        return self.blocks[-1].enter_context(self.loop(start, stop))

    def on_if(self, instr: Instr) -> None:
        self.blocks.append(ExitStack())
        self.blocks[-1].enter_context(self.when(self.values[instr.args[0]]))

    def on_break(self, instr: Instr) -> None:
        self.leave_if(self.values[instr.args[0]])

    def on_end(self, instr: Instr) -> None:
        self.blocks.pop().close()


def widest(body: Body) -> int:
    """The size in bytes of the values that decide how many lanes fit a register."""
    data = [dtype for dtype in body.dtypes.values() if dtype is not None]
    floats = [dtype for dtype in data if dtype.is_float]
    return max(4, *(dtype.size for dtype in floats or data or [INT64]))


def module(kernels: Sequence[tuple[str, Body, Variant]], register_bits: int = 256) -> str:
    """LLVM IR that defines each named kernel."""
    parts: dict[str, None] = {}
    for name, body, variant in kernels:
        template = Template(body, variant)
        parts[template.function(name)] = None
        parts |= template.declarations
    widths = f'"min-legal-vector-width"="{register_bits}" "prefer-vector-width"="{register_bits}"'
    return "\n".join([*parts, f'attributes #0 = {{ nounwind "no-builtins" {widths} }}', ""])
