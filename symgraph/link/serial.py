"""Compile a loop's launches into one kernel for one thread.

The launches are run here symbolically, point by point. Their indices fold to numbers, so each element of an array
that they write becomes a variable, and what is left is straight-line code for one step.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

from symgraph.dtype import BOOL, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, Instr, flatten
from symgraph.kernel.builder import Builder, Local
from symgraph.kernel.dispatch import Dispatcher
from symgraph.kernel.expr import COMBINE, Expr, Numeral, argument, call, const, from_bits, index
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.plan import NO_MEMORY, Operand
from symgraph.kernel.steps import Assertion, Kernel
from symgraph.kernel.view import Access, Buffer, Touch

MOST_TRACED = 30_000  # instructions run here
SMALL = 64  # a larger integer may be a length, so is passed rather than compiled in

Value: TypeAlias = Expr | int  # indices and conditions that are known are Python ints

_FOLDED_DTYPES = (INT64, BOOL)
_FOLDS: dict[Opcode, Callable[..., int]] = {
    opcodes.ADD: operator.add,
    opcodes.SUB: operator.sub,
    opcodes.MUL: operator.mul,
    opcodes.NEG: operator.neg,
    opcodes.FLOORDIV: lambda a, b: a // b if b else 0,
    opcodes.MOD: lambda a, b: a % b if b else 0,
    opcodes.AND: operator.and_,
    opcodes.OR: operator.or_,
    opcodes.XOR: operator.xor,
    opcodes.LT: operator.lt,
    opcodes.LE: operator.le,
    opcodes.EQ: operator.eq,
    opcodes.NE: operator.ne,
}


class LoopArray(NamedTuple):
    """An array that the loop's launches touch."""

    dtype: DType
    lasting: bool  # it is read after the loop


class RelativeLaunch(NamedTuple):
    """A launch as the key of a cache. An operand's base is a position among the loop's arrays."""

    body: Body
    extents: tuple[int, ...]
    operands: tuple[Operand, ...]
    words: tuple[int, ...]


class Anchor(NamedTuple):
    """Where an operand's offsets are counted from."""

    base: int
    slot: int


class Serial(NamedTuple):
    """A whole loop as one body. Among its `operands`, base NO_MEMORY with slot 0 is the number of steps."""

    body: Body
    operands: list[Anchor]
    words: list[int]
    held: int  # the bytes that it keeps in registers from step to step


class _Unsuitable(Exception):
    """The launches have control flow that depends on data, or are too long."""


class _Indexed(Exception):
    """An array is indexed by data, so has to stay in memory."""

    def __init__(self, base: int) -> None:
        self.base = base


@lru_cache(256)
def serial_loop(
    launches: Sequence[RelativeLaunch],
    arrays: Sequence[LoopArray],
    advances: Sequence[tuple[int, int]],
    stop: Operand | None,
) -> Serial | None:
    """The kernel that repeats `launches`, as a Repeat would. None if there can be none."""
    moves = dict(advances)
    written = {launch.operands[k].base for launch in launches for k in launch.body.writes}
    in_memory = set()
    for base in written:
        slots = {operand.slot for launch in launches for operand in launch.operands if operand.base == base}
        if len(slots) > 1 or not slots.isdisjoint(moves):
            in_memory.add(base)
    while True:
        try:
            return _Tracer(arrays, moves, written, in_memory).trace(launches, stop)
        except _Indexed as error:
            in_memory.add(error.base)
        except _Unsuitable:
            return None


def _lifted(value: Value, dtype: DType) -> Expr:
    if isinstance(value, Expr):
        return value
    return const(value, dtype) if abs(value) <= SMALL else argument(value, dtype)


def _slot(slot: int) -> Expr:
    """What a slot holds as the kernel starts. Slot 0 stands for the number of steps."""
    return index(slot)


class _Tracer:
    """Builds the kernel from statements `before` the loop, and those `inside` it. A `place` is one element."""

    def __init__(
        self, arrays: Sequence[LoopArray], advances: dict[int, int], written: set[int], in_memory: set[int]
    ) -> None:
        self.arrays = arrays
        self.advances = advances
        self.written = written
        self.in_memory = in_memory
        self.before = Builder((), None)
        self.inside = Builder((), None)
        self.buffers: dict[Anchor, Buffer] = {}
        self.values: dict[Operand, Value] = {}  # the elements that are variables
        self.locals: dict[Operand, Expr] = {}  # the declarations of those of them that pass from step to step
        self.traced = 0

    def trace(self, launches: Sequence[RelativeLaunch], stop: Operand | None) -> Serial:
        body, places, words = flatten(self.kernel(launches, stop))
        origins = {buffer: origin for origin, buffer in self.buffers.items()}
        operands = []
        for buffer, at in places:
            assert isinstance(at.start, int)
            operands.append(Anchor(NO_MEMORY, at.start) if buffer is None else origins[buffer])
        codes = [word for word in words if isinstance(word, int)]  # all of them, since they come from launches
        held = sum(effect.dtype.size for effect in self.before.effects if effect.op is opcodes.READ)
        return Serial(body, operands, codes, held)

    def kernel(self, launches: Sequence[RelativeLaunch], stop: Operand | None) -> Kernel:
        with self.inside.loop(0, _slot(0)) as self.counter:
            if stop is not None:
                self.inside.break_if(_lifted(self.load(stop), BOOL))
            for launch in launches:
                _Points(self, launch).run()
            for place, declaration in self.locals.items():
                Local(self.inside, declaration).set(_lifted(self.values[place], declaration.dtype))
        after = Builder((), None)
        for place, declaration in self.locals.items():
            if self.arrays[place.base].lasting:
                self.write(after, place, Local(after, declaration).get())
        return Kernel((), [*self.before.effects, *self.inside.effects, *after.effects], (), explicit=True)

    def position(self, place: Operand, start: Expr | None) -> Expr | None:
        """`start` plus the place's offset at this step; None for nothing."""
        terms = []
        if place.slot in self.advances:
            terms.append(self.counter * _lifted(self.advances[place.slot], INT64))
        if start is not None:
            terms.append(start)
        if place.offset:
            terms.append(_lifted(place.offset, INT64))
        return reduce(lambda a, b: call(opcodes.ADD, a, b), terms) if terms else None

    def access(self, place: Operand) -> Access:
        origin = Anchor(place.base, place.slot)
        if origin not in self.buffers:
            self.buffers[origin] = Buffer(self.arrays[place.base].dtype, ())
        return Access(self.buffers[origin], ())

    def read(self, builder: Builder, place: Operand, offset: Expr | None = None, mask: Expr | None = None) -> Expr:
        return builder.emit(Touch(opcodes.READ, self.access(place), (self.position(place, offset), mask)))

    def write(
        self, builder: Builder, place: Operand, value: Value, offset: Expr | None = None, mask: Expr | None = None
    ) -> None:
        args = self.position(place, offset), mask, _lifted(value, self.arrays[place.base].dtype)
        builder.emit(Touch(opcodes.STORE, self.access(place), args))

    def is_variable(self, place: Operand, offset: Expr | None, mask: Expr | None) -> bool:
        direct = offset is None and mask is None and place.slot not in self.advances
        if place.base in self.written and place.base not in self.in_memory and not direct:
            raise _Indexed(place.base)
        return direct and place.base not in self.in_memory

    def declaration(self, place: Operand) -> Expr:
        if place not in self.locals:
            start = self.read(self.before, place)
            self.locals[place] = self.before.emit(Expr(opcodes.LOCAL, start.dtype, (start,)))
        return self.locals[place]

    def load(self, place: Operand, offset: Expr | None = None, mask: Expr | None = None) -> Value:
        changes = place.base in self.written
        if not self.is_variable(place, offset, mask):
            if changes:
                return self.read(self.inside, place, offset, mask)
            return Touch(opcodes.LOAD, self.access(place), (self.position(place, offset), mask))
        if place not in self.values:
            if changes:
                self.values[place] = Local(self.inside, self.declaration(place)).get()
            else:
                self.values[place] = self.read(self.before, place)
        return self.values[place]

    def store(self, place: Operand, value: Value, offset: Expr | None = None, mask: Expr | None = None) -> None:
        if not self.is_variable(place, offset, mask):
            self.write(self.inside, place, value, offset, mask)
            return
        if self.arrays[place.base].lasting:
            self.declaration(place)
        self.values[place] = value


class _Target(NamedTuple):
    """What a read or a write touches, with all that is known folded into `place`."""

    place: Operand
    offset: Expr | None
    mask: Expr | None


class _Points(Dispatcher[Value]):
    """Runs one launch's body at each of its points. A block is repeated or skipped by setting `current`."""

    def __init__(self, tracer: _Tracer, launch: RelativeLaunch) -> None:
        super().__init__(launch.body)
        self.tracer = tracer
        self.launch = launch
        self.places: list[Operand] = []  # each operand's element at this point
        self.totals: dict[tuple[int, Operand], Expr] = {}  # by a reduction's operand and element
        self.blocks: list[int] = []  # where each open block starts

    def run(self) -> None:
        for point in itertools.product(*map(range, self.launch.extents)):
            self.places = [
                Operand(x.base, x.slot, x.offset + sum(map(operator.mul, point, x.strides)), ())
                for x in self.launch.operands
            ]
            self.run_point()
        for (_, place), total in self.totals.items():
            self.tracer.store(place, total.cast(self.tracer.arrays[place.base].dtype))

    def run_point(self) -> None:
        position = 0
        while position < len(self.body.instrs):
            self.tracer.traced += 1
            if self.tracer.traced > MOST_TRACED:
                raise _Unsuitable
            self.dispatch(position)
            position = self.current + 1

    def known(self, position: int | None) -> int:
        """A value on which control flow depends."""
        value = self.values[position]
        if isinstance(value, Expr):
            raise _Unsuitable
        return value

    def expressions(self, instr: Instr) -> tuple[Expr, ...]:
        return tuple(map(_lifted, self.arguments(instr), self.argument_dtypes(instr)))

    # Values

    def on_const(self, instr: Instr) -> Value:
        return self.number(instr, instr.bits)

    def on_arg(self, instr: Instr) -> Value:
        return self.number(instr, self.launch.words[instr.word])

    def number(self, instr: Instr, bits: int) -> Value:
        if instr.dtype in _FOLDED_DTYPES:
            return int(from_bits(bits, instr.dtype))
        return Numeral(instr.op, instr.dtype, bits)

    def on_index(self, instr: Instr) -> Value:
        place = self.places[instr.operand]
        position = self.tracer.position(place, _slot(place.slot)) if place.slot else None
        return place.offset if position is None else position

    def on_compute(self, instr: Instr) -> Value:
        op = instr.op
        args = self.arguments(instr)
        if isinstance(args[0], int):
            if op is opcodes.SELECT:
                return args[1] if args[0] else args[2]
            if op is opcodes.CAST and instr.dtype is INT64:
                return args[0]
            if op is opcodes.CAST and instr.dtype is BOOL:
                return int(args[0] != 0)
            if op in _FOLDS and all(isinstance(arg, int) for arg in args):
                result = int(_FOLDS[op](*args))
                if abs(result) < 2**63:
                    return result
        return Expr(op, instr.dtype, self.expressions(instr))

    # Memory

    def target(self, instr: Instr) -> _Target | None:
        """None if the mask is known to be false."""
        place = self.places[instr.operand]
        offset = self.values.get(instr.args[0])
        mask = self.values.get(instr.args[1])
        if isinstance(mask, int):
            if not mask:
                return None
            mask = None
        if isinstance(offset, int):
            return _Target(place._replace(offset=place.offset + offset), None, mask)
        return _Target(place, offset, mask)

    def on_read(self, instr: Instr) -> Value:
        target = self.target(instr)
        return const(0, instr.dtype) if target is None else self.tracer.load(*target)

    def on_write(self, instr: Instr) -> None:
        target = self.target(instr)
        if target is None:
            return
        value = self.values[instr.args[2]]
        if instr.combine is not None:
            old = self.tracer.load(*target)
            value = COMBINE[instr.combine](_lifted(old, instr.dtype), _lifted(value, instr.dtype))
        self.tracer.store(target.place, value, target.offset, target.mask)

    def on_reduce(self, instr: Instr) -> None:
        key = instr.operand, self.places[instr.operand]
        value = _lifted(self.values[instr.args[2]], self.body.accumulator(instr.operand))
        if key in self.totals:
            value = COMBINE[self.body.combine(instr.operand)](self.totals[key], value)
        self.totals[key] = value

    def on_check(self, instr: Instr) -> None:
        self.tracer.inside.emit(Assertion(self.launch.words[instr.word], self.expressions(instr)))

    # Locals and blocks

    def on_local(self, instr: Instr) -> Value:
        return self.values[instr.args[0]]

    def on_get(self, instr: Instr) -> Value:
        return self.values[instr.args[0]]

    def on_set(self, instr: Instr) -> None:
        self.values[instr.args[0]] = self.values[instr.args[1]]

    def on_for(self, instr: Instr) -> Value:
        start, stop = map(self.known, instr.args)
        self.enter_if(start < stop)
        return start

    def on_if(self, instr: Instr) -> None:
        self.enter_if(self.known(instr.args[0]) != 0)

    def enter_if(self, holds: bool) -> None:
        if holds:
            self.blocks.append(self.current)
        else:
            self.current = _end(self.body.instrs, self.current)

    def on_break(self, instr: Instr) -> None:
        if self.known(instr.args[0]):
            start = self.blocks.pop()
            while self.body.instrs[start].op is not opcodes.FOR:
                start = self.blocks.pop()
            self.current = _end(self.body.instrs, start)

    def on_end(self, instr: Instr) -> None:
        start = self.blocks[-1]
        opening = self.body.instrs[start]
        if opening.op is opcodes.FOR and self.known(start) + 1 < self.known(opening.args[1]):
            self.values[start] = self.known(start) + 1
            self.current = start
        else:
            self.blocks.pop()


def _end(instrs: Sequence[Instr], start: int) -> int:
    """Where the block that opens at `start` ends."""
    position = start
    depth = 1
    while depth:
        position += 1
        if instrs[position].op.opens_block:
            depth += 1
        elif instrs[position].op is opcodes.END:
            depth -= 1
    return position
