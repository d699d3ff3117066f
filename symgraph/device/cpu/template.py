"""The CPU's loops around a kernel body: nested loops, one of them vectorised, with reductions kept in registers.

The last two loops may run in `Blocks`, and short innermost ones may be the lanes of a vector (cells.py).

Every kernel is `void (i64* words, i64* frame, i64 begin, i64 end, i64 chunk)`, and runs rows begin to end of loop 0.
`words` holds the extents; then an `OperandWords` and the strides for each operand; then the body's own.
Bases and slots are positions in `frame`, the only thing that changes from call to call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from symgraph.device.cpu import cells, runs, shuffles
from symgraph.device.cpu.cells import Cells
from symgraph.device.cpu.layouts import FrameWords, OperandWords
from symgraph.device.cpu.pairs import PairPrinter
from symgraph.device.cpu.printer import POINTER, Stride, Value, lane_numbers, literal
from symgraph.device.cpu.shuffles import Turn
from symgraph.dtype import BOOL, INT32, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import UNUSED, Body, Instr
from symgraph.kernel.dispatch import Dispatcher
from symgraph.kernel.expr import COMBINE, identity
from symgraph.kernel.opcodes import ADD, AND, LT, MUL, NE, SUB

STRIDED = 99  # the class of a stride along the vector loop that is not compiled in. Any other class is the stride.
SMALLEST_MODULE = 6000  # characters; a shorter one would not repay a thread
SLACK = 16  # a last block this short joins the one before

_SETTLED_BY = {"or": True, "maximum": True, "and": False, "minimum": False}  # a reduction of bools

_ERROR = FrameWords._fields.index("error")  # the two values of the failed check follow it
_BASE = OperandWords._fields.index("base")
_SLOT = OperandWords._fields.index("slot")
_OFFSET = OperandWords._fields.index("offset")
_CHUNK_STRIDE = OperandWords._fields.index("chunk_stride")
_STRIDES = len(OperandWords._fields)


class Blocks(NamedTuple):
    """The launch's last two loops run a block at a time."""

    sizes: tuple[int, int]  # the length of a block along each; 0 for the whole loop
    swapped: bool = False  # within a block, the first of the two is innermost


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it.

    Loops are numbered as they are nested, which is as in the launch unless `blocks` swaps the last two.
    """

    rank: int
    vector: int  # which loop is vectorised
    lanes: int
    short: bool  # that loop is too short to be worth a second, unmasked copy of the body
    classes: tuple[int, ...]  # for each operand, its stride class
    depths: tuple[int, ...]  # and how many loops it takes to fix its position
    partial: tuple[int, ...]  # the reductions that add to partial results in memory
    overlaps: bool = False  # the vector loop has at least `lanes` points, so its partial step can overlap a whole one
    steps: int = 0  # if not 0, the vector loop is just so many whole steps, so the body needs no masked copy
    blocks: Blocks | None = None
    cells: Cells | None = None  # then the last loop is the vector loop, and counts them
    turned: tuple[tuple[int, Turn], ...] = ()  # operands of which each block is transposed, through a buffer
    woven: tuple[tuple[int, ...], ...] = ()  # groups of stored operands, each of which fills the gaps of the others
    seldom: bool = False  # it reduces long runs, so a test that skips work is likely to come out as it did last time


class _Address(NamedTuple):
    """Where a read or a write goes."""

    pointer: Value
    stride: Stride
    lanes: int
    mask: Value | None


class _Write(NamedTuple):
    instr: Instr
    at: _Address
    value: Value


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


def search_condition(body: Body, reduce: Instr) -> int | None:
    """For a reduction of `where(condition, value, the identity)`, as in a search, the position of the condition."""
    value = body.source(reduce, 2)
    if value.op is not opcodes.SELECT or not value.dtype.is_integer or reduce.combine not in ("minimum", "maximum"):
        return None
    otherwise = body.source(value, 2)
    is_identity = otherwise.op is opcodes.CONST and otherwise.bits == identity(reduce.combine, value.dtype)
    return value.args[0] if is_identity else None


def only_reduction(body: Body) -> Instr | None:
    """The body's one statement, if that is a reduction."""
    effects = [instr for instr in body.instrs if instr.op.is_statement]
    return effects[0] if len(effects) == 1 and effects[0].op is opcodes.REDUCE else None


def is_any_or_all(body: Body) -> bool:
    """Whether it does nothing but find if any or all of its points are true, which one point can settle."""
    reduce = only_reduction(body)
    return reduce is not None and body.accumulator(reduce.operand) is BOOL and reduce.combine in _SETTLED_BY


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


class Template(PairPrinter, Dispatcher[Value]):
    """Writes the LLVM function for one variant of a body.

    Each instruction goes in the outermost loop where its value is fixed. A `place` is an operand's pointer at the
    current point, or for an index its value.
    """

    def __init__(self, body: Body, variant: Variant) -> None:
        PairPrinter.__init__(self)
        Dispatcher.__init__(self, body)
        self.variant = variant
        self.levels = _levels(body, variant)
        self.runs = runs.find_runs(body)
        self.in_runs: dict[int, Value] = {}  # what was read early, or is yet to be stored
        self.own_words = self.first_word(len(variant.classes))
        self.axes = list(range(variant.rank))  # the launch's number for each loop
        if variant.blocks and variant.blocks.swapped:
            self.axes[-2:] = self.axes[-1], self.axes[-2]
        self.ranges: list[tuple[Value, Value]] = []  # where each loop starts and stops, within the current block
        self.buffers: dict[int, Value] = {}  # of the turned operands
        self.unwoven: dict[int, _Write] = {}  # stores that wait for the rest of their group
        self.put_off: list[_Write] = []  # those of an overlapping step, which wait for the steps that it overlaps
        self.strides: list[list[Value]] = []  # by operand, then by loop
        self.places: list[Value] = []
        self.offsets: dict[int, list[int]] = {}  # in a step over cells, each lane's element of the operands that move
        self.leaves_on_find = False  # the innermost loop is a search that has nothing more to find after that
        self.tail: Value | None = None  # the lanes that count, if some may not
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
        for operand, kind in self.variant.turned:
            size = self.capacity(self.variant.rank - 2) * self.capacity(self.variant.rank - 1) * kind.size
            self.buffers[operand] = self.let(f"alloca [{size} x i8], align 64", POINTER)
        rows = Value("%begin", INT64), Value("%end", INT64)
        self.ranges = [(literal(0), self.word(axis)) if axis else rows for axis in self.axes]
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
        variant = self.variant
        if loop == variant.vector and variant.classes[operand] not in (0, STRIDED):
            return literal(variant.classes[operand])
        if operand in self.buffers and loop >= variant.rank - 2:
            return literal(self.capacity(variant.vector))
        return self.given_stride(operand, loop)

    def given_stride(self, operand: int, loop: int) -> Value:
        return self.word(self.first_word(operand) + _STRIDES + self.axes[loop])

    def level(self, level: int, places: list[Value], tail: Value | None) -> None:
        """Everything inside `level` loops."""
        reductions = [operand for operand in self.body.reductions if self.variant.depths[operand] == level]
        if self.variant.cells:  # they are complete within a step
            reductions = []
        for operand in reductions:
            dtype = self.body.accumulator(operand)
            start = literal(identity(self.body.combine(operand), dtype), dtype)
            self.state["total", operand] = self.spread(start, self.variant.lanes)
        self.places = places
        self.tail = tail
        for position, own_level in enumerate(self.levels):
            if own_level == level:
                self.dispatch(position)
        if self.variant.blocks and level == self.variant.rank - 2:
            self.blocked_loops(places)
        elif level < self.variant.rank:
            self.loops(level, places, tail)
        for operand in reductions:
            self.write_total(operand, places[operand], tail)

    def write_total(self, operand: int, place: Value, tail: Value | None) -> None:
        total = self.state.pop(("total", operand))
        combine = self.body.combine(operand)
        stride = self.lane_stride(operand)
        if stride == 0:
            total = self.across_lanes(combine, total)
        if stride == 0 or self.variant.overlaps:  # other lanes hold the identity, and the next step is theirs
            tail = None
        if operand in self.variant.partial:
            self.store(place, total, stride, tail, combine)
        else:
            self.store(place, self.cast(total, self.body.reductions[operand].dtype), stride, tail)

    def loops(self, level: int, places: list[Value], tail: Value | None) -> None:
        """Loop number `level`: its whole steps, and if it is the vector loop a masked one for what is left."""
        variant = self.variant

        def inside(counter: Value, tail: Value | None) -> None:
            moved = list(places)
            for k, strides in enumerate(self.strides):
                if level < len(strides) and (level != variant.vector or variant.classes[k] != 0):
                    moved[k] = self.move(k, places[k], self.op(MUL, counter, strides[level]))
            self.level(level + 1, moved, tail)

        def masked(counter: Value, left: Value) -> None:
            inside(counter, self.op(LT, lane_numbers(lanes, 0, INT32), self.cast(left, INT32)))

        start, stop = self.ranges[level]
        if variant.cells and level == variant.vector:
            for rows in dict.fromkeys([variant.cells.rows, 1]):  # whole steps, then one cell at a time
                moving = filter(variant.cells.moves, range(len(places)))
                self.offsets = {operand: variant.cells.offsets(operand, rows) for operand in moving}
                whole = self.op(SUB, stop, self.op(AND, self.op(SUB, stop, start), literal(rows - 1)))
                with self.loop(start, whole, rows, plain=True) as counter:
                    inside(counter, None)
                start = whole
            return
        lanes = variant.lanes if level == variant.vector else 1
        if lanes > 1 and variant.steps == 1:
            inside(start, tail)
            return
        if lanes > 1 and variant.short:
            with self.loop(start, stop, lanes, plain=True) as counter:
                masked(counter, self.op(SUB, stop, counter))
            return
        # Strength reduction saves a multiplication for each strided operand, which counts from the vector loop inwards.
        plain = level < variant.vector or (lanes > 1 and STRIDED not in variant.classes)

        def whole_steps(start: Value, stop: Value) -> None:
            with self.loop(start, stop, lanes, plain) as counter:
                may_leave = level == variant.rank - 1 and self.shares_one_total()
                self.leaves_on_find = may_leave and level == variant.vector and self.finds_first()
                inside(counter, tail)
                self.leaves_on_find = False
                if may_leave and is_any_or_all(self.body):
                    self.leave_if_settled()

        length = self.op(SUB, stop, start)
        if lanes == 1 or variant.steps:
            whole_steps(start, stop)
        elif variant.overlaps:
            # The partial step goes first, and stores last: an array may be overwritten by the kernel that reads it.
            first = self.op(ADD, self.op(AND, self.op(SUB, length, literal(1)), literal(lanes - 1)), literal(1))
            masked(start, first)
            whole_steps(self.op(ADD, start, first), stop)
            while self.put_off:
                self.write(self.put_off.pop())
        else:
            left_over = self.op(AND, length, literal(lanes - 1))
            whole = self.op(SUB, stop, left_over)
            whole_steps(start, whole)
            # After the whole steps one is left at most, and LLVM compiles a branch much faster than a loop.
            with self.when(self.op(LT, whole, stop)):
                masked(whole, left_over)

    # Leaving the innermost loop early

    def shares_one_total(self) -> bool:
        """Whether the body is a long search, of which all the lanes and steps of the innermost loop are part."""
        reduce = only_reduction(self.body) if self.variant.seldom else None
        if reduce is None:
            return False
        return self.variant.classes[reduce.operand] == 0 and self.variant.depths[reduce.operand] < self.variant.rank

    def finds_first(self) -> bool:
        """Whether it seeks the least index at which something holds, and that index rises along the vector loop."""
        [reduce] = self.body.reductions.values()
        if reduce.combine != "minimum" or search_condition(self.body, reduce) is None:
            return False
        found = self.body.source(self.body.source(reduce, 2), 1)
        return found.op is opcodes.INDEX and self.variant.classes[found.operand] == 1

    def leave_if_settled(self) -> None:
        [operand] = self.body.reductions
        total = self.state["total", operand]
        self.leave_if(self.any_lane(total if _SETTLED_BY[self.body.combine(operand)] else self.negated(total)))

    # Blocks

    def block_size(self, loop: int) -> int:
        assert self.variant.blocks is not None
        return self.variant.blocks.sizes[self.axes[loop] - self.variant.rank]

    def capacity(self, loop: int) -> int:
        """The most points that a block has along a loop."""
        return self.block_size(loop) + SLACK

    @contextmanager
    def each_block(self, loop: int) -> Iterator[None]:
        """Narrow the loop's range to one block after another."""
        size = self.block_size(loop)
        if not size:
            yield
            return
        start, stop = self.ranges[loop]
        slack = self.op(SUB, stop, literal(SLACK))
        limit = self.select(self.op(LT, start, slack), slack, self.op(ADD, start, literal(1)))
        with self.loop(start, limit, size, plain=True) as first:
            past = self.op(ADD, first, literal(size))
            self.ranges[loop] = first, self.select(self.op(LT, past, limit), past, stop)
            yield
        self.ranges[loop] = start, stop

    def blocked_loops(self, places: list[Value]) -> None:
        """The last two loops, of which one is the vector loop. Within them a turned operand is its buffer."""
        outer, inner = self.axes[-2:]
        with self.each_block(outer), self.each_block(inner):
            within = list(places)
            for operand, buffer in self.buffers.items():
                corner = self.op(ADD, *[self.op(MUL, self.ranges[k][0], self.strides[operand][k]) for k in (-2, -1)])
                within[operand] = self.move(operand, buffer, self.op(opcodes.NEG, corner))
            self.turn(places, inward=True)
            self.loops(self.variant.rank - 2, within, None)
            self.turn(places, inward=False)

    def turn(self, places: list[Value], inward: bool) -> None:
        """Fill the buffers of the turned operands that are read, or else empty those of the ones that are written."""
        vector = self.variant.vector
        [across] = set(self.axes[-2:]) - {vector}
        for operand, kind in self.variant.turned:
            if inward == (operand in self.body.writes):
                continue
            pitch = self.given_stride(operand, vector)
            corner = self.op(ADD, self.op(MUL, self.ranges[vector][0], pitch), self.ranges[across][0])
            counts = [self.op(SUB, stop, start) for start, stop in (self.ranges[vector], self.ranges[across])]
            array = self.move(operand, places[operand], corner), pitch
            shuffles.turn(self, kind, inward, *array, self.buffers[operand], self.strides[operand][across], *counts)

    # Values

    def on_const(self, instr: Instr) -> Value:
        return literal(instr.bits, instr.dtype)

    def on_arg(self, instr: Instr) -> Value:
        return self.word(self.own_words + instr.word, instr.dtype)

    def on_index(self, instr: Instr) -> Value:
        place = self.places[instr.operand]
        if offsets := self.offsets.get(instr.operand):
            return cells.index(self, place, offsets)
        stride = self.lane_stride(instr.operand)
        if stride == 0:
            return place
        steps = lane_numbers(self.variant.lanes)
        if isinstance(stride, Value):  # an index has no other class than 0, 1 or STRIDED
            steps = self.op(MUL, steps, stride)
        return self.op(ADD, place, steps)

    def on_compute(self, instr: Instr) -> Value:
        return self.compute(instr, self.arguments(instr))

    # Memory

    def needs_mask(self, instr: Instr) -> bool:
        """Whether some lanes must be kept from the memory that `instr` touches.

        In a step that overlaps, the lanes that do not count are points of the next step, so their memory is there.
        """
        if self.tail is None:
            return False
        return not (self.variant.overlaps and (instr.is_direct or not instr.op.writes))

    def lane_pointers(self, instr: Instr) -> list[Value] | None:
        """A pointer for each lane, if nothing but a vector of offsets tells them apart.

        Addresses made lane by lane fold into the memory instructions, and loads can share an offset's lanes.
        """
        offset = self.values.get(instr.args[0])
        if offset is None or offset.lanes == 1 or self.lane_stride(instr.operand) != 0:
            return None
        if instr.args[1] is not None or self.needs_mask(instr):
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
        if self.tail is not None and lanes > 1 and self.needs_mask(instr):
            mask = self.tail if mask is None else self.op(AND, self.tail, mask)
        return _Address(pointer, stride, lanes, mask)

    def run_at(self, at: _Address) -> tuple[int, ...]:
        """The run that the current instruction is in, if its elements can move together."""
        is_plain = isinstance(at.stride, Value) and at.mask is None and self.tail is None and at.pointer.lanes == 1
        return self.runs.get(self.current, ()) if is_plain and at.lanes >= 4 else ()

    def on_read(self, instr: Instr) -> Value:
        if offsets := self.offsets.get(instr.operand):
            return cells.load(self, self.places[instr.operand], instr.dtype, offsets)
        if (pointers := self.lane_pointers(instr)) is not None:
            return self.gather(pointers, instr.dtype)
        at = self.address(instr)
        if run := self.run_at(at):
            if self.current == run[0]:
                assert isinstance(at.stride, Value)
                values = runs.load_run(self, at.pointer, at.stride, instr.dtype, at.lanes)
                self.in_runs.update(zip(run, values, strict=True))
            return self.in_runs.pop(self.current)
        return self.read(at, instr.dtype)

    def read(self, at: _Address, dtype: DType) -> Value:
        if isinstance(at.stride, int) and at.stride not in (0, 1) and at.mask is None and at.pointer.lanes == 1:
            return shuffles.load_spaced(self, at.pointer, dtype, at.stride, at.lanes)
        if at.stride == 2 and at.mask is not None and at.pointer.lanes == 1 and dtype.is_float and dtype.size >= 4:
            return shuffles.load_every_other(self, at.pointer, dtype, self.spread(at.mask, at.lanes))
        return self.load(at.pointer, dtype, at.stride, at.lanes, at.mask)

    def on_write(self, instr: Instr) -> None:
        value = self.values[instr.args[2]]
        if offsets := self.offsets.get(instr.operand):
            cells.store(self, self.places[instr.operand], instr.dtype, offsets, value, instr.combine)
            return
        if (pointers := self.lane_pointers(instr)) is not None:
            self.scatter(pointers, value, instr.combine)
            return
        at = self.address(instr)
        value = self.spread(value, at.lanes)
        if run := self.run_at(at):
            self.in_runs[self.current] = value
            if self.current == run[-1]:
                assert isinstance(at.stride, Value)
                first = self.advance(at.pointer, literal(1 - len(run)), instr.dtype)
                runs.store_run(self, first, at.stride, [self.in_runs.pop(k) for k in run])
        elif self.tail is None or at.lanes == 1 or self.needs_mask(instr):
            self.write(_Write(instr, at, value))
        elif self.variant.vector == self.variant.rank - 1:
            self.put_off.append(_Write(instr, at, value))
        else:  # the lanes of the next step must stay as they are, since it may read them
            self.write(_Write(instr, at, self.select(self.tail, value, self.read(at, instr.dtype))))

    def write(self, write: _Write) -> None:
        instr, at, value = write
        is_whole = instr.is_direct and at.mask is None
        group = next((group for group in self.variant.woven if instr.operand in group), None)
        if is_whole and group:
            self.unwoven[instr.operand] = write
            if all(operand in self.unwoven for operand in group):
                writes = [self.unwoven.pop(operand) for operand in group]
                self.store(writes[0].at.pointer, shuffles.woven(self, [each.value for each in writes]), 1)
        elif is_whole and at.stride == -1:
            shuffles.store_backwards(self, at.pointer, value, instr.dtype)
        else:
            self.store(at.pointer, value, at.stride, at.mask, instr.combine)

    def on_reduce(self, instr: Instr) -> None:
        if self.offsets:
            self.on_write(instr)
            return
        key = "total", instr.operand
        with ExitStack() as stack:
            if self.variant.seldom and (condition := search_condition(self.body, instr)) is not None:
                stack.enter_context(self.when(self.any_lane(self.values[condition])))
                if self.leaves_on_find:
                    stack.callback(self.leave_if, self.truth())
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
        """Only the condition of a `settle` can differ between lanes. They leave together."""
        done = self.values[instr.args[0]]
        if done.lanes > 1 and self.tail is not None:
            done = self.op(opcodes.OR, done, self.negated(self.tail))
        self.leave_if(self.across_lanes("and", done))

    def on_end(self, instr: Instr) -> None:
        self.blocks.pop().close()


def widest(body: Body) -> int:
    """The size in bytes of the values that decide how many lanes fit a register."""
    data = [dtype.part for dtype in body.dtypes.values() if dtype is not None]
    floats = [dtype for dtype in data if dtype.is_float]
    return max(4, *(dtype.size for dtype in floats or data or [INT64]))


def module(kernels: Sequence[tuple[str, Body, Variant]], register_bits: int = 256) -> str:
    """LLVM IR that defines each named kernel."""
    [whole] = modules(kernels, register_bits, 1)
    return whole


def modules(kernels: Sequence[tuple[str, Body, Variant]], register_bits: int, most: int) -> list[str]:
    """The same as at most so many modules, of about equal length, to be compiled side by side."""
    texts = []
    for name, body, variant in kernels:
        template = Template(body, variant)
        texts.append((template.function(name), template.declarations))
    count = max(1, min(most, len(texts), sum(len(text) for text, _ in texts) // SMALLEST_MODULE))
    groups: list[dict[str, None]] = [{} for _ in range(count)]
    for text, declarations in sorted(texts, key=lambda each: -len(each[0])):
        shortest = min(groups, key=lambda parts: sum(map(len, parts)))
        shortest[text] = None
        shortest |= declarations
    return ["\n".join([*parts, attributes(register_bits), ""]) for parts in groups]


def attributes(register_bits: int) -> str:
    """The definition of `#0`, which every function that we print has."""
    widths = f'"min-legal-vector-width"="{register_bits}" "prefer-vector-width"="{register_bits}"'
    return f'attributes #0 = {{ nounwind "no-builtins" {widths} }}'
