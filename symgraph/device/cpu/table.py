"""Encode a plan as the table of words that the native runtime walks."""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgraph.device.base import KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cpu import jit, schedule
from symgraph.device.cpu import template as cpu_template
from symgraph.device.cpu.entry import Loaded
from symgraph.device.cpu.runtime import MAX_ARGUMENTS, MAX_CHUNKS, runtime
from symgraph.device.cpu.stopwatch import HostStopwatch
from symgraph.kernel.plan import (
    NO_MEMORY,
    Command,
    Invocation,
    Launch,
    Mark,
    Plan,
    Region,
    Repeat,
    Rows,
    Scratch,
    partials,
    simplify,
)

FIRST_BASE = 5  # where the frame's addresses start, with the arena's
QUICK = 50_000  # less work than this is over before another Python thread could use the GIL
POLL_WORK = 200_000_000  # a loop looks for Ctrl-C after about this much


class Entry(NamedTuple):
    function: Any  # an address, or the (body, variant) of a kernel that may be yet to compile
    words: int
    extent: int
    step: int
    nodes: Sequence[Any] = ()


class Walk(NamedTuple):
    """A pointer argument of a foreign function, which moves `stride` elements for each row."""

    region: Region
    stride: int = 0


class Chunk(Enum):
    """An argument of a foreign function that differs from chunk to chunk."""

    ROWS = "the number of rows"


ROWS = Chunk.ROWS
Argument: TypeAlias = Region | Walk | Chunk | int | str | np.generic


class Table:
    """A plan as native memory. The layouts are described in commands.ll, entry.ll and template.py."""

    def __init__(self, plan: Plan, kernels: KernelStore[cpu_template.Variant], binders: Binders[Table, Entry]) -> None:
        self.plan, self.binders = plan, binders
        self.scratch = Scratch(plan.arena)
        self.work = 0
        self._on_worker = False  # what is being encoded runs on a thread of the pool, so is not cut up, nor polls
        self.alive: list[Any] = []  # everything that the words point to
        self._tables: list[tuple[array.array[int], list[Entry]]] = []
        self._first_output = FIRST_BASE + 1 + len(plan.inputs) + len(plan.constants)
        self._before_slots = self._first_output + len(plan.outputs) - 1
        self._length = self._before_slots + 1 + plan.slots
        entries = self.encode(plan.commands[: plan.first_commit])
        if plan.first_commit is not None:
            if self.work > QUICK:  # the last moment at which Ctrl-C can leave every shared variable as it was
                entries.append(Entry(runtime().addresses["poll_signals"], 0, 1, 1))
            entries += self.encode(plan.commands[plan.first_commit :])
        top = self.table(entries)
        compiled = kernels.get(
            [e.function for _, entries in self._tables for e in entries if type(e.function) is tuple]
        )
        for words, entries in self._tables:
            for k, entry in enumerate(entries):
                words[1 + 4 * k] = compiled[entry.function].handle if type(entry.function) is tuple else entry.function
        self.alive.append(compiled)

        frame = [0] * self._length
        for k, constant in enumerate(plan.constants, FIRST_BASE + 1 + len(plan.inputs)):
            frame[k] = constant.ctypes.data
        specs = [
            self.words([id(np.dtype(out.dtype)), len(out.shape), -1 if out.reuses is None else out.reuses, *out.shape])
            for out in plan.outputs
        ]
        descriptor = [
            *(top, self._length, self.scratch.end, self.work > QUICK),
            *(len(plan.inputs), plan.given_slots, len(plan.outputs)),
            *(self.words(frame), self._before_slots + 1, self._first_output),
            *(self.words([spec is not None for spec in plan.inputs]), self.words(specs), True),
        ]
        self.alive.append(plan.constants)
        self.words(descriptor)

    def load(self) -> Loaded:
        return Loaded(self.alive[-1], 0, self.alive, self.fail, self.sources)

    def fail(self, code: int, first: int, second: int) -> None:
        raise self.plan.error(code, first, second)

    def sources(self) -> list[tuple[Sequence[Any], str]]:
        kernels = [e for _, entries in self._tables for e in entries if type(e.function) is tuple]
        bits = jit.host().register_bits
        return [(e.nodes, cpu_template.module([("kernel", e.function[0], e.function[1])], bits)) for e in kernels]

    # Memory

    def words(self, values: Iterable[int]) -> int:
        """The address of a lasting copy of `values`."""
        self.alive.append(array.array("q", values))
        return self.alive[-1].buffer_info()[0]

    def table(self, entries: list[Entry]) -> int:
        if self._on_worker:
            entries = [entry._replace(step=entry.extent) for entry in entries]
        address = self.words([len(entries), *(word for entry in entries for word in (0, *entry[1:4]))])
        self._tables.append((self.alive[-1], entries))
        return address

    def _slot(self, slot: int) -> int:
        return slot and self._before_slots + slot

    def _pairs(self, pairs: Sequence[tuple[int, int]]) -> list[int]:
        return [len(pairs), *(word for slot, amount in pairs for word in (self._slot(slot), amount))]

    # Commands

    def encode(self, commands: Sequence[Command]) -> list[Entry]:
        entries: list[Entry] = []
        for command in commands:
            self.scratch.reset()
            if isinstance(command, Launch):
                entries += self.launch(command)
            elif isinstance(command, Invocation):
                called = self.binders.bind(self, command)
                entries += self.encode(command.fallback()) if called is None else called
            elif isinstance(command, Mark):
                entries.append(self._mark(command))
            else:
                entries += self._repeat(command) if isinstance(command, Repeat) else self._rows(command)
        return entries

    def launch(self, launch: Launch) -> list[Entry]:
        launch = schedule.long_loop_last(simplify(launch))
        rows = step = launch.extents[0]
        if launch.leading_disjoint or not launch.body.scatters:
            multiple = 64 if len(launch.extents) == 1 else 8 if schedule.reduces_rows(launch) else 1
            step = schedule.chunk_rows(rows, schedule.work(launch), multiple)
        before, entry, after = self._kernel(launch, -(-rows // step), step >= rows)
        return [*before, entry._replace(extent=rows, step=step), *after]

    def _kernel(self, launch: Launch, chunks: int, whole: bool) -> tuple[list[Entry], Entry, list[Entry]]:
        """The entries that prepare for a kernel, its own, and those that finish its reductions."""
        self.work += schedule.work(launch)
        vector = schedule.vector_loop(launch)
        launch, copies = schedule.packed(launch, vector, self.scratch)
        variant = schedule.variant(launch, vector, whole)
        before, after, words = [entry for copy in copies for entry in self.launch(copy)], [], list(launch.extents)
        for k, operand in enumerate(launch.operands):
            gap = 0
            if k in variant.partial:
                shared = not operand.strides[0]  # otherwise chunks write different elements, and need only one part
                operand, size, start, finish = partials(launch, k, chunks if shared else 1, self.scratch)
                gap = size * shared
                before += self.launch(start)
                after += self._finish(finish)
            base = 0 if operand.base == NO_MEMORY else FIRST_BASE + operand.base
            words += (base, self._slot(operand.slot), operand.offset, gap, *operand.strides)
        words += [word - (word >> 63 << 64) for word in launch.words]
        return before, Entry((launch.body, variant), self.words(words), 0, 0, launch.nodes), after

    def _finish(self, launch: Launch) -> list[Entry]:
        """Combine partial results. The parts stay the innermost loop, so that this needs no partials itself."""
        kept = [operand._replace(strides=operand.strides[:-1]) for operand in launch.operands]
        outer = simplify(launch._replace(extents=launch.extents[:-1], operands=kept))
        operands = [
            new._replace(strides=(*new.strides, old.strides[-1]))
            for new, old in zip(outer.operands, launch.operands, strict=True)
        ]
        launch = outer._replace(extents=(*outer.extents, launch.extents[-1]), operands=operands)
        _, entry, _ = self._kernel(launch, 1, True)  # it reads each element once, so has nothing to pack
        return [entry._replace(extent=launch.extents[0], step=launch.extents[0])]

    def _rows(self, chain: Rows) -> list[Entry]:
        before, inside, after = [], [], []
        for launch in chain.launches:
            launch = schedule.long_loop_last(simplify(launch, keep_first=True), keep_first=True)
            first, entry, last = self._kernel(launch, -(-chain.rows // chain.tiling.step), whole=False)
            inside.append(entry._replace(extent=launch.extents[0] // chain.rows))
            before += first
            after += last
        words = self.words([self.table(inside), chain.tiling.rows, self._length, *self._pairs(chain.private)])
        return [
            *before,
            Entry(runtime().addresses["chain"], words, chain.rows, chain.tiling.step, chain.nodes),
            *after,
        ]

    def _repeat(self, loop: Repeat) -> list[Entry]:
        if loop.parallel and loop.times <= MAX_CHUNKS and not self._on_worker:
            return self._share(loop)
        outside = self.work
        body = self.encode(loop.body)
        each = self.work - outside + 200 * (len(body) + 1)
        self.work = outside + each * loop.times + QUICK  # polling needs the GIL to have been released
        stop = (0, self.words([0])) if loop.stop is None else (FIRST_BASE + loop.stop.base, loop.stop.offset)
        patience = loop.times + 1 if self._on_worker else 1 + POLL_WORK // each
        words = self.words([self.table(body), patience, *stop, *self._pairs(loop.advances)])
        return [Entry(runtime().addresses["repeat"], words, loop.times, loop.times, loop.nodes)]

    def _share(self, loop: Repeat) -> list[Entry]:
        runtime().threads()  # the pool must have its size, even if no kernel inside asks for it
        outside, self._on_worker = self.work, True
        words = self.words([self.table(self.encode(loop.body)), self._length, *self._pairs(loop.advances)])
        self.work, self._on_worker = outside + (self.work - outside) * loop.times, False
        return [Entry(runtime().addresses["share"], words, loop.times, 1, loop.nodes)]

    def _mark(self, mark: Mark) -> Entry:
        assert isinstance(mark.stopwatch, HostStopwatch)
        function, arguments = mark.stopwatch.mark(mark.number)
        words = self._foreign_words(function, -1, [_by_value(argument) for argument in arguments])
        return Entry(runtime().addresses["foreign"], words, 1, 1)

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """What the block encodes will seldom run, so does not count as work."""
        work = self.work
        yield
        self.work = work

    def if_ordinary(self, number: Region, entries: list[Entry], otherwise: list[Entry]) -> Entry:
        """Run `entries` if the float `number` is finite and not zero."""
        words = self.words([self.table(entries), self.table(otherwise), *self._pointer(number, 0)])
        return Entry(runtime().addresses["if_ordinary"], words, 1, 1)

    def foreign(
        self,
        function: int,
        arguments: Sequence[Argument],
        work: int,
        nodes: Sequence[Any],
        rows: int = 1,
        step: int = 1,
    ) -> Entry:
        """A call to a Fortran function, once for each row unless an argument is ROWS. Each is passed by address."""
        self.work += work
        passed = [self._by_address(value) for value in arguments]
        passed += [_by_value(len(value)) for value in arguments if isinstance(value, str)]  # Fortran's hidden lengths
        rows_at = next((k for k, value in enumerate(arguments) if value is ROWS), -1)
        return Entry(runtime().addresses["foreign"], self._foreign_words(function, rows_at, passed), rows, step, nodes)

    def _foreign_words(self, function: int, rows_at: int, passed: Sequence[Sequence[int]]) -> int:
        if len(passed) > MAX_ARGUMENTS:
            raise ValueError(f"A foreign function can take {MAX_ARGUMENTS} arguments, but was given {len(passed)}.")
        return self.words([function, rows_at, len(passed), *(word for argument in passed for word in argument)])

    def _pointer(self, region: Region, stride: int) -> tuple[int, ...]:
        at, size = region.at, region.dtype.size
        return FIRST_BASE + at.base, self._slot(at.slot), size, at.offset * size, stride * size

    def _by_address(self, value: Argument) -> tuple[int, ...]:
        if isinstance(value, Region):
            return self._pointer(value, 0)
        if isinstance(value, Walk):
            return self._pointer(value.region, value.stride)
        if isinstance(value, np.generic):
            word = int.from_bytes(value.tobytes(), "little", signed=True)
        elif isinstance(value, str):
            word = ord(value)
        else:
            word = 0 if value is ROWS else value
        return _by_value(self.words([word]))


def _by_value(word: int) -> tuple[int, ...]:
    """A foreign function's argument that depends on no base, slot or row."""
    return 0, 0, 0, word, 0
