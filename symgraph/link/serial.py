"""Compile a loop's launches into one kernel for one thread.

The launches are run here symbolically, point by point. Their indices fold to numbers, so each element of an array
that they write becomes a variable, and what is left is straight-line code for one step.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

from symgraph.kernel.body import Body, Instr, flatten
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import COMBINE, Affine, Expr, argument, call, const, from_bits, index
from symgraph.kernel.plan import NO_MEMORY, Launch, Operand
from symgraph.kernel.steps import READS, Kernel, Write
from symgraph.kernel.view import Access, Buffer

MOST_TRACED = 30_000  # instructions run here
SMALL = 64  # a larger integer may be a length, so is passed rather than compiled in

_FOLDS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "xor")}
_FOLDS |= {"and": operator.and_, "or": operator.or_}
_FOLDS |= {"floordiv": lambda a, b: b and a // b, "mod": lambda a, b: b and a % b}


class Array(NamedTuple):
    dtype: str
    lasting: bool  # it is read after the loop


class Serial(NamedTuple):
    """`operands` are (base, slot) pairs at offset 0, except that (NO_MEMORY, 0) is the number of steps."""

    body: Body
    operands: list[tuple[int, Any]]
    words: list[int]


class _Unsuitable(Exception):
    """The launches have control flow that depends on data, or are too long."""


class _Indexed(Exception):
    """An array is indexed by data, so has to stay in memory."""


@lru_cache(256)
def serial_loop(
    launches: Sequence[Launch], arrays: Sequence[Array], advances: Sequence[tuple[int, int]], stop: Operand | None
) -> Serial | None:
    """The kernel that repeats `launches`, as a Repeat would. An operand's base is a position in `arrays`."""
    written = {launch.operands[k].base for launch in launches for k in launch.body.writes}
    slots = [{x.slot for launch in launches for x in launch.operands if x.base == k} for k in range(len(arrays))]
    in_memory = {k for k in written if len(slots[k]) > 1 or not slots[k].isdisjoint(dict(advances))}
    while True:
        try:
            body, places, words = flatten(_Tracer(arrays, dict(advances), written, in_memory).kernel(launches, stop))
        except _Indexed as error:
            in_memory.add(error.args[0])
        except _Unsuitable:
            return None
        else:
            return Serial(body, [b.data if b else (NO_MEMORY, at.start) for b, at in places], words)


def _lifted(value: Any, dtype: str) -> Any:
    """Indices and conditions that are known are Python ints; this makes an expression of one."""
    return value if not isinstance(value, int) else (const if abs(value) <= SMALL else argument)(value, dtype)


def _slot(slot: int) -> Expr:
    """What a slot holds as the kernel starts. Slot 0 stands for the number of steps."""
    return index(Affine(slot))


class _Tracer:
    """Builds the kernel from statements `before` the loop, and those `inside` it."""

    def __init__(
        self, arrays: Sequence[Array], advances: dict[int, int], written: set[int], in_memory: set[int]
    ) -> None:
        self.arrays, self.advances, self.written, self.in_memory = arrays, advances, written, in_memory
        self.before, self.inside = Builder((), None), Builder((), None)
        self.counter = self.inside.emit("for", "int64", const(0, "int64"), _slot(0))
        self.buffers: dict[tuple[int, int], Buffer] = {}
        self.values: dict[Operand, Any] = {}  # the elements that are variables
        self.locals: dict[Operand, Expr] = {}  # those of them that pass from step to step
        self.traced = 0

    def kernel(self, launches: Sequence[Launch], stop: Operand | None) -> Kernel:
        if stop is not None:
            self.inside.break_if(self.load(stop, None, None))
        for launch in launches:
            totals: dict[tuple[int, Operand], Any] = {}
            for point in itertools.product(*map(range, launch.extents)):
                places = [
                    Operand(x.base, x.slot, x.offset + sum(map(operator.mul, point, x.strides)), ())
                    for x in launch.operands
                ]
                self.point(launch, places, totals)
            for (_, place), total in totals.items():
                self.store(place, None, None, total.cast(self.arrays[place.base].dtype))
        after = Builder((), None)
        for place, local in self.locals.items():
            self.inside.emit("set", local.dtype, local, _lifted(self.values[place], local.dtype))
            if self.arrays[place.base].lasting:
                self.write(after, place, None, None, after.emit("get", local.dtype, local))
        self.inside.emit("end", "bool")
        return Kernel((), [*self.before.effects, *self.inside.effects, *after.effects], (), explicit=True)

    # Memory

    def position(self, place: Operand, start: Expr | None) -> Any:
        """`start` plus the place's offset at this step; None for nothing."""
        moved = self.counter * _lifted(self.advances[place.slot], "int64") if place.slot in self.advances else None
        terms = [term for term in (moved, start, _lifted(place.offset or None, "int64")) if term is not None]
        return reduce(partial(call, "add"), terms) if terms else None

    def access(self, place: Operand) -> Access:
        if (key := place[:2]) not in self.buffers:
            self.buffers[key] = Buffer(self.arrays[place.base].dtype, ())
            self.buffers[key].data = key
        return Access(self.buffers[key], ())

    def read(self, builder: Builder, place: Operand, offset: Any = None, mask: Any = None) -> Expr:
        access = self.access(place)
        return builder.emit("read", access.buffer.dtype, self.position(place, offset), mask, attr=access)

    def write(self, builder: Builder, place: Operand, offset: Any, mask: Any, value: Any) -> None:
        access, dtype = self.access(place), self.arrays[place.base].dtype
        builder.emit("store", dtype, self.position(place, offset), mask, _lifted(value, dtype), attr=Write(access))

    def is_variable(self, place: Operand, offset: Any, mask: Any) -> bool:
        direct = offset is None and mask is None and place.slot not in self.advances
        if place.base in self.written and place.base not in self.in_memory and not direct:
            raise _Indexed(place.base)
        return direct and place.base not in self.in_memory

    def local(self, place: Operand) -> Expr:
        if place not in self.locals:
            start = self.read(self.before, place)
            self.locals[place] = self.before.emit("local", start.dtype, start)
        return self.locals[place]

    def load(self, place: Operand, offset: Any, mask: Any) -> Any:
        dtype, changes = self.arrays[place.base].dtype, place.base in self.written
        if not self.is_variable(place, offset, mask):
            if changes:
                return self.read(self.inside, place, offset, mask)
            return Expr("load", dtype, (self.position(place, offset), mask), self.access(place))
        if place not in self.values:
            self.values[place] = (
                self.inside.emit("get", dtype, self.local(place)) if changes else self.read(self.before, place)
            )
        return self.values[place]

    def store(self, place: Operand, offset: Any, mask: Any, value: Any) -> None:
        if not self.is_variable(place, offset, mask):
            self.write(self.inside, place, offset, mask, value)
            return
        if self.arrays[place.base].lasting:
            self.local(place)
        self.values[place] = value

    # Instructions

    def point(self, launch: Launch, places: Sequence[Operand], totals: dict[Any, Any]) -> None:
        instrs, values = launch.body.instrs, dict[Any, Any]({None: None})
        blocks: list[int] = []  # where each open block starts
        at = 0
        while at < len(instrs):
            instr = instrs[at]
            op, args = instr.op, [values[k] for k in instr.args]
            self.traced += 1
            if self.traced > MOST_TRACED or (op in ("for", "if", "break") and any(isinstance(a, Expr) for a in args)):
                raise _Unsuitable
            if op in ("for", "if"):
                values[at] = args[0]
                if args[0] < args[1] if op == "for" else args[0]:
                    blocks.append(at)
                else:
                    at = _end(instrs, at)
            elif op == "end":
                start = blocks[-1]
                if instrs[start].op == "for" and values[start] + 1 < values[instrs[start].args[1]]:
                    values[start] += 1
                    at = start
                else:
                    blocks.pop()
            elif op == "break":
                while args[0] and instrs[start := blocks.pop()].op != "for":
                    pass
                at = _end(instrs, start) if args[0] else at
            elif op in ("local", "get", "set"):
                values[instr.args[0] if op == "set" else at] = args[-1]
            elif op == "reduce":
                key, value = (instr.attr[0], places[instr.attr[0]]), _lifted(args[2], instrs[instr.args[2]].dtype)
                totals[key] = COMBINE[instr.attr[1]](totals[key], value) if key in totals else value
            elif op in (*READS, "store", "scatter"):
                values[at] = self.touch(instr, args, places)
            elif op == "index":
                place = places[instr.attr]
                values[at] = self.position(place, _slot(place.slot)) if place.slot else place.offset
            else:
                values[at] = self.compute(instr, args, [instrs[k].dtype for k in instr.args], launch.words)
            at += 1

    def touch(self, instr: Instr, args: Sequence[Any], places: Sequence[Operand]) -> Any:
        k, combine = (instr.attr, None) if instr.op in READS else instr.attr
        place, offset, mask = places[k], args[0], args[1]
        if isinstance(mask, int):
            if not mask:
                return const(0, instr.dtype)
            mask = None
        if isinstance(offset, int):
            place, offset = place._replace(offset=place.offset + offset), None
        if instr.op in READS:
            return self.load(place, offset, mask)
        value = args[2]
        if combine:
            value = COMBINE[combine](*(_lifted(x, instr.dtype) for x in (self.load(place, offset, mask), value)))
        return self.store(place, offset, mask, value)

    def compute(self, instr: Instr, args: Sequence[Any], dtypes: Sequence[str], words: Sequence[int]) -> Any:
        op, dtype = instr.op, instr.dtype
        if op in ("const", "arg"):
            pattern = instr.attr if op == "const" else words[instr.attr]
            return int(from_bits(pattern, dtype)) if dtype in ("int64", "bool") else Expr(op, dtype, (), pattern)
        if op == "select" and isinstance(args[0], int):
            return args[1] if args[0] else args[2]
        if op == "cast" and isinstance(args[0], int) and dtype in ("int64", "bool"):
            return args[0] if dtype == "int64" else int(args[0] != 0)
        if op in _FOLDS and all(isinstance(arg, int) for arg in args) and abs(result := _FOLDS[op](*args)) < 2**63:
            return int(result)
        operands = [_lifted(arg, kind) for arg, kind in zip(args, dtypes, strict=True)]
        if op == "check":
            return self.inside.emit(op, dtype, *operands, attr=words[instr.attr])
        return Expr(op, dtype, tuple(operands), instr.attr)


def _end(instrs: Sequence[Instr], start: int) -> int:
    """Where the block that opens at `start` ends."""
    depths = itertools.accumulate((instr.op in ("for", "if")) - (instr.op == "end") for instr in instrs[start:])
    return start + next(k for k, depth in enumerate(depths) if not depth)
