"""Encode a plan as the table of words that the native runtime walks. Any int in it may be a formula."""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.device.base import KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cpu import jit, schedule, sheets, template
from symgraph.device.cpu.layouts import (
    FIRST_BASE,
    MAX_ARGUMENTS,
    MAX_CHUNKS,
    MAX_VALUES,
    NOWHERE,
    WORD,
    AddressWords,
    AdvanceWords,
    ChainWords,
    Descriptor,
    EntryWords,
    ForeignWords,
    FrameWords,
    IfOrdinaryWords,
    ListWords,
    OperandWords,
    OutputWords,
    RepeatWords,
    ShareWords,
    SheetWords,
    Varying,
)
from symgraph.device.cpu.nest import Nest, arranged, plain
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.sheets import CopyWords, StepWords
from symgraph.device.cpu.stopwatch import HostStopwatch
from symgraph.device.cpu.template import Variant
from symgraph.dtype import DType, as_dtype
from symgraph.kernel.body import Body
from symgraph.kernel.formulas import Sheet, typical, varies
from symgraph.kernel.plan import (
    FIRST_INPUT,
    NO_MEMORY,
    Command,
    Invocation,
    Launch,
    Mark,
    Nodes,
    Operand,
    Plan,
    Region,
    Repeat,
    Rows,
    Scratch,
    Stepping,
    aligned,
    partials,
    simplify,
)
from symgraph.kernel.target import Target
from symgraph.kernel.view import dense_strides

# Work is counted in additions.
QUICK = 50_000  # less than this is over before another Python thread could use the GIL
POLL_WORK = 200_000_000  # a loop looks for Ctrl-C after about this much
STEPPING_ROOM = 4  # the arena of a loop's steps is made once, this many times what the first needs
ENTRY_WORK = 200  # what it takes to start a command

_EMPTY_FRAME = FrameWords()
_FIRST_FUNCTION = len(ListWords._fields) + EntryWords._fields.index("function")  # its position in a table
_ENTRY_LENGTH = len(EntryWords._fields)
_ROW, _ROWS, _CHUNK, _VALUES = map(Varying._fields.index, ("row", "rows", "chunk", "values"))


class Entry(NamedTuple):
    """A command on its way into a table, where it becomes an `EntryWords`. A `Launch` gives one or more."""

    function: int | tuple[Body, Variant]  # an address, or a kernel that may be yet to compile
    words: int  # the address of the function's own words
    extent: int = 1
    step: int = 1
    nodes: Nodes = ()


class _Launched(NamedTuple):
    """A kernel that a table names, and the word that is to hold its address."""

    kernel: tuple[Body, Variant]
    nodes: Nodes
    block: array.array[int]
    position: int


class Walk(NamedTuple):
    """A pointer argument of a foreign function, which moves `stride` elements for each row."""

    region: Region
    stride: int = 0


class Chunk(Enum):
    """An argument of a foreign function that differs from chunk to chunk."""

    ROWS = "the number of rows"
    FIRST_ROW = "the number of the first"


ROWS = Chunk.ROWS
FIRST_ROW = Chunk.FIRST_ROW


class Workspace(NamedTuple):
    """A pointer to scratch memory that no other thread is using. The routine must say that it `needs_workspace`."""

    length: int
    dtype: DType


class Value(NamedTuple):
    """An integer or a fixed address that is passed as it is, as C does."""

    number: int | Chunk


class Words(NamedTuple):
    """A pointer to an array of 64-bit words, such as a `char **`. Each holds what its argument would pass."""

    items: Sequence[Argument]


# A plain int, letter or NumPy number is passed by address, as Fortran does. So is ROWS.
Argument: TypeAlias = Region | Walk | Workspace | Value | Words | Chunk | int | str | np.generic


def _listed(items: Sequence[Sequence[int]]) -> list[int]:
    return [*ListWords(len(items)), *[word for item in items for word in item]]


class Table:
    """A `Plan` as native memory, which `LoadedTable` makes callable. Making one compiles any kernel that is new.

    Each command becomes entries in a list; a loop or a chain points to a list of its own. `address` is that of the
    `descriptor`, from which the runtime finds all the rest. The words are valid for as long as this object lives.
    """

    def __init__(
        self, plan: Plan, target: Target, kernels: KernelStore[Variant], binders: Binders[Table, Entry]
    ) -> None:
        self.plan = plan
        self.target = target
        self.binders = binders
        self.scratch = Scratch(plan.arena)
        self.work = 0
        self.blocks: list[array.array[int]] = []  # all the words
        self._constants: list[np.ndarray] = []
        self.on_worker = False  # what is being encoded runs on a thread of the pool, so is not cut up, nor polls
        self.before_loop: list[Entry] = []  # binders add what need run only once for the innermost loop
        self._launched: list[_Launched] = []
        self._patches: list[CopyWords] = []  # for each word that is a formula

        frame = [*_EMPTY_FRAME, *[0] * len(plan.inputs), *[constant.ctypes.data for constant in plan.constants]]
        first_output = len(frame)
        frame += [0] * len(plan.outputs)
        first_unknown = len(frame)
        frame += [0] * (0 if plan.sheet is None else len(plan.sheet.unknowns))
        first_slot = len(frame)
        self.own_slot = plan.slots + 1  # for the private buffers of a chain that a binder makes
        frame += [0] * self.own_slot
        self._frame_length = len(frame)
        self._slot_positions = [0, *range(first_slot, len(frame))]  # by the plan's number for the slot

        entries = self.encode([*plan.saves, *plan.commands[: plan.first_commit]])
        if plan.first_commit is not None:
            if self.work > QUICK:  # the last moment at which Ctrl-C can leave every shared variable as it was
                entries.append(Entry(runtime().commands["poll_signals"], words=0))
            entries += self.encode(plan.commands[plan.first_commit :])
        outermost = self.table(entries)
        restores = self.table(self.encode(plan.restores)) if plan.restores else 0
        arena_bytes = self.scratch.end
        sheet = self.words(SheetWords._make([0] * len(SheetWords._fields))) if plan.sheet else 0
        sheet_block = self.blocks[-1]
        if plan.sheet and plan.stepping:
            arena_bytes = STEPPING_ROOM * typical(arena_bytes) + 2**16
            plan.sheet.require(self.scratch.end <= arena_bytes)
            outermost = self._taking_steps(plan.stepping, outermost, sheet, first_unknown)

        self._compiled = kernels.get([launched.kernel for launched in self._launched])
        for launched in self._launched:
            launched.block[launched.position] = self._compiled[launched.kernel].handle

        outputs = []
        for port in plan.outputs:
            reuses = NOWHERE if port.reuses is None else port.reuses
            header = OutputWords(dtype=id(port.dtype.numpy), rank=len(port.shape), reuses=reuses)
            outputs.append(self.words([*header, *port.shape]))
        descriptor = Descriptor(
            table=outermost,
            frame=self.words(frame),
            frame_length=len(frame),
            first_slot=first_unknown,
            first_output=first_output,
            arena_bytes=arena_bytes,
            releases_gil=self.work > QUICK,
            input_count=len(plan.inputs),
            slot_count=first_slot - first_unknown + plan.given_slots,
            output_count=len(plan.outputs),
            inputs=self.words([port is not None for port in plan.inputs]),
            outputs=self.words(outputs),
            trusts_inputs=True,
            restores=restores,
            resize=sheets.resize().address if sheet else 0,
            sheet=sheet,
        )
        self.address = self.words(descriptor)
        self.descriptor = self.blocks[-1]
        if plan.sheet:
            sheet_block[:] = array.array("q", self._sealed(plan.sheet, first_unknown))

    def _taking_steps(self, stepping: Stepping, step: int, sheet: int, first_unknown: int) -> int:
        """A table that runs the table `step` for as many steps as it can."""
        header = StepWords(
            step, runtime().commands["run_table"], sheets.resize().address, sheet, FIRST_BASE + FIRST_INPUT
        )
        copies = [CopyWords(position, first_unknown + number) for number, position in stepping.sources.items()]
        return self.table([Entry(sheets.take_steps().address, self.words([*header, *_listed(copies)]))])

    def _sealed(self, sheet: Sheet, first_unknown: int) -> SheetWords:
        given = enumerate(self.plan.stepping.slots if self.plan.stepping else (), 1)
        slots = [CopyWords(sheet.cell(start), self._slot_positions[slot]) for slot, start in given]
        sheet.seal([copy.source for copy in (*self._patches, *slots)])
        return SheetWords(
            fits=0,
            first_unknown=first_unknown,
            unknown_count=len(sheet.unknowns),
            cells=self.words(sheet.values),
            lines=self.words(_listed(sheet.program)),
            patches=self.words(_listed(self._patches)),
            slots=self.words(_listed(slots)),
        )

    def fail(self, code: int, first: int, second: int) -> None:
        """The runtime calls this when a check has failed."""
        raise self.plan.error(code, first, second)

    def sources(self) -> list[tuple[Nodes, str]]:
        bits = jit.host().register_bits
        return [(each.nodes, template.module([("kernel", *each.kernel)], bits)) for each in self._launched]

    # Memory

    def words(self, values: Iterable[int]) -> int:
        """The address of a lasting copy of `values`."""
        if self.plan.sheet is None:
            self.blocks.append(array.array("q", values))
            return self.blocks[-1].buffer_info()[0]
        values = list(values)
        self.blocks.append(array.array("q", map(typical, values)))
        address, _ = self.blocks[-1].buffer_info()
        for position, value in enumerate(values, address // WORD):
            if varies(value):
                self._patches.append(CopyWords(self.plan.sheet.cell(value), position))
        return address

    def constant(self, value: np.ndarray) -> Region:
        """An array that lasts as long as the table. It is found from the frame's first word, which is 0."""
        value = np.require(value, requirements="C")
        if value.ctypes.data % value.itemsize:
            value = value.copy()
        self._constants.append(value)
        at = Operand(-FIRST_BASE, 0, value.ctypes.data // value.itemsize, dense_strides(value.shape))
        return Region(at, value.shape, as_dtype(value.dtype))

    def table(self, entries: Sequence[Entry]) -> int:
        """The address of a list of the entries. Kernels' addresses are left blank, to be compiled all together."""
        values: list[int] = [*ListWords(len(entries))]
        for function, words, extent, step, _ in entries:
            known = function if isinstance(function, int) else 0
            values += EntryWords(function=known, words=words, extent=extent, step=extent if self.on_worker else step)
        address = self.words(values)
        for k, entry in enumerate(entries):
            if not isinstance(entry.function, int):
                position = _FIRST_FUNCTION + k * _ENTRY_LENGTH
                self._launched.append(_Launched(entry.function, entry.nodes, self.blocks[-1], position))
        return address

    def _advances(self, pairs: Sequence[tuple[int, int]]) -> list[int]:
        values: list[int] = [*ListWords(len(pairs))]
        for slot, amount in pairs:
            values += AdvanceWords(slot=self._slot_positions[slot], amount=amount)
        return values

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
            elif isinstance(command, Rows):
                entries += self.chain(command)
            elif isinstance(command, Repeat):
                shared = command.parallel and command.times <= MAX_CHUNKS and not self.on_worker
                entries += [self._share(command)] if shared else self._repeat(command)
            else:
                entries.append(self._mark(command))
        return entries

    def launch(self, launch: Launch) -> list[Entry]:
        """A kernel whose loop 0 is cut into chunks, with what must come before and after it."""
        nest = arranged(launch)
        rows = nest.launch.extents[0]
        step = schedule.step(nest)
        before, entry, after = self._kernel(nest, rows, step, chunks=-(-rows // step), whole=step >= rows)
        return [*before, entry, *after]

    def _kernel(
        self, nest: Nest, extent: int, step: int, chunks: int, whole: bool
    ) -> tuple[list[Entry], Entry, list[Entry]]:
        """The entries that prepare for a kernel, its own, and those that finish its reductions.

        `extent` and `step` are for its own entry. `whole` says that one call will cover all of loop 0.
        """
        self.work += schedule.nest_work(nest)
        nest, copies = schedule.packed(nest, self.scratch)
        launch = nest.launch
        fewest_rows = (extent - 1) % step + 1 if step else 1  # in one call; a chain gives no step
        variant = schedule.variant(nest, whole, fewest_rows)
        before: list[Entry] = []
        after: list[Entry] = []
        for copy in copies:
            before += self.launch(copy)

        words = list(launch.extents)
        for k, operand in enumerate(launch.operands):
            chunk_stride = 0
            if k in variant.partial:
                shared = not operand.strides[0]  # otherwise chunks write different elements, and need only one part
                parts = partials(launch, k, chunks if shared else 1, self.scratch)
                operand = parts.operand
                chunk_stride = parts.size if shared else 0
                before += self.launch(parts.start)
                after.append(self._finish(parts.finish))
            base = 0 if operand.base == NO_MEMORY else FIRST_BASE + operand.base
            slot = self._slot_positions[operand.slot]
            words += OperandWords(base=base, slot=slot, offset=operand.offset, chunk_stride=chunk_stride)
            words += operand.strides
        for bits in launch.words:
            words.append(bits - 2**64 if typical(bits) >= 2**63 else bits)  # a block holds signed words
        return before, Entry((launch.body, variant), self.words(words), extent, step, launch.nodes), after

    def _finish(self, launch: Launch) -> Entry:
        """Combine partial results. The parts stay the innermost loop, so that this needs no partials itself."""
        kept = [operand._replace(strides=operand.strides[:-1]) for operand in launch.operands]
        outer = simplify(launch._replace(extents=launch.extents[:-1], operands=kept))
        operands = [
            new._replace(strides=(*new.strides, old.strides[-1]))
            for new, old in zip(outer.operands, launch.operands, strict=True)
        ]
        nest = plain(outer._replace(extents=(*outer.extents, launch.extents[-1]), operands=operands))
        rows = outer.extents[0]
        # It reads nothing twice, so packs nothing. Each row has results of its own, so a chunk finishes them.
        _, entry, _ = self._kernel(nest, rows, schedule.step(nest), chunks=1, whole=True)
        return entry

    def chain(self, chain: Rows) -> list[Entry]:
        chunks = -(-chain.rows // chain.tiling.step)
        before = []
        inside = []
        after = []
        for launch in chain.launches:
            nest = arranged(launch, keep_first=True)
            per_row = nest.launch.extents[0] // chain.rows
            first, entry, last = self._kernel(nest, per_row, step=0, chunks=chunks, whole=False)
            before += first
            inside.append(entry)
            after += last
        header = ChainWords(table=self.table(inside), tile_rows=chain.tiling.rows, frame_length=self._frame_length)
        words = self.words([*header, *self._advances(chain.private)])
        return [*before, Entry(runtime().commands["chain"], words, chain.rows, chain.tiling.step, chain.nodes), *after]

    def _repeat(self, loop: Repeat) -> list[Entry]:
        outside = self.work
        with self._inside_loop() as before:
            body = self.encode(loop.body)
        each_run = self.work - outside + ENTRY_WORK * (len(body) + 1)
        self.work = outside + each_run * typical(loop.times) + QUICK  # polling needs the GIL to have been released
        if loop.stop is None:
            base = 0
            offset = self.words([0])  # a flag that is never set
        else:
            base = FIRST_BASE + loop.stop.base
            offset = loop.stop.offset
        patience = loop.times + 1 if self.on_worker else 1 + POLL_WORK // each_run
        header = RepeatWords(table=self.table(body), patience=patience, stop_base=base, stop_offset=offset)
        words = self.words([*header, *self._advances(loop.advances)])
        return [*before, Entry(runtime().commands["repeat"], words, loop.times, loop.times, loop.nodes)]

    @contextmanager
    def _inside_loop(self) -> Iterator[list[Entry]]:
        """It gives the loop's `before_loop`, and afterwards frees the scratch memory that lasted through the loop."""
        outer = self.before_loop
        start = self.scratch.start
        self.before_loop = []
        yield self.before_loop
        self.before_loop = outer
        self.scratch.start = start

    def _share(self, loop: Repeat) -> Entry:
        runtime().threads()  # the pool must have its size, even if no kernel inside asks for it
        outside = self.work
        self.on_worker = True
        header = ShareWords(table=self.table(self.encode(loop.body)), frame_length=self._frame_length)
        self.on_worker = False
        self.work = outside + (self.work - outside) * typical(loop.times)
        words = self.words([*header, *self._advances(loop.advances)])
        return Entry(runtime().commands["share"], words, loop.times, 1, loop.nodes)

    def _mark(self, mark: Mark) -> Entry:
        assert isinstance(mark.stopwatch, HostStopwatch)
        function, arguments = mark.stopwatch.mark(mark.number)
        header = ForeignWords(function=function, each_row=True, seats=0)
        words = self._foreign_words(header, [AddressWords(offset=argument) for argument in arguments])
        return Entry(runtime().commands["foreign"], words)

    # For the binders of library routines

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """What the block encodes will seldom run, so does not count as work."""
        work = self.work
        yield
        self.work = work

    def if_ordinary(self, number: Region, entries: list[Entry], otherwise: list[Entry]) -> Entry:
        """Run `entries` if the float `number` is finite and not zero."""
        header = IfOrdinaryWords(usual=self.table(entries), unusual=self.table(otherwise))
        return Entry(runtime().commands["if_ordinary"], self.words([*header, *self._address(number)]))

    def foreign(
        self,
        function: int,
        arguments: Sequence[Argument],
        work: int,
        nodes: Nodes,
        rows: int = 1,
        step: int = 1,
        seats: int = 0,
    ) -> Entry:
        """A call to a native function, once for each row, or for each chunk if an argument holds ROWS.

        Nothing here checks the arguments against the function. `Calls` in calls.py does. For `seats`, see
        `ForeignWords`.
        """
        self.work += typical(work)
        # Fortran takes the length of each string by value, after all the rest.
        pending = [*arguments, *[Value(len(argument)) for argument in arguments if isinstance(argument, str)]]
        if len(pending) > MAX_ARGUMENTS:
            raise ValueError(f"A foreign function can take {MAX_ARGUMENTS} arguments, but was given {len(pending)}.")
        values = []
        for argument in pending:  # the words of an array join the end of the list
            if isinstance(argument, Chunk):
                argument = Words([Value(argument)])
            if isinstance(argument, Words):
                values.append(AddressWords(offset=WORD * len(pending), source=_VALUES, scale=1))
                pending += argument.items
            elif isinstance(argument, Workspace):
                values.append(self._workspace(argument, chunks=-(-rows // step)))
            else:
                values.append(self._argument(argument))
        each_row = not any(value.source == _ROWS for value in values)
        words = self._foreign_words(ForeignWords(function=function, each_row=each_row, seats=seats), values)
        return Entry(runtime().commands["foreign"], words, rows, step, nodes)

    def _argument(self, argument: Region | Walk | Value | int | str | np.generic) -> AddressWords:
        if isinstance(argument, Region):
            return self._address(argument)
        if isinstance(argument, Walk):
            return self._address(argument.region, _ROW, argument.stride)
        if isinstance(argument, Value):
            if isinstance(argument.number, Chunk):
                return AddressWords(source=_ROWS if argument.number is ROWS else _ROW, scale=1)
            return AddressWords(offset=argument.number)
        if isinstance(argument, np.generic):
            words = array.array("q", argument.tobytes().ljust(WORD, b"\0"))  # a complex128 takes two
            return AddressWords(offset=self.words(words))
        return AddressWords(offset=self.words([ord(argument) if isinstance(argument, str) else argument]))

    def _workspace(self, wanted: Workspace, chunks: int) -> AddressWords:
        if self.on_worker:
            raise ValueError("A routine that takes a workspace must say so in `needs_workspace`.")
        size = wanted.dtype.size
        stride = aligned(wanted.length * size) // size  # threads must not share a cache line
        return self._address(self.scratch.dense([chunks, stride], wanted.dtype), _CHUNK, stride)

    def _foreign_words(self, header: ForeignWords, values: Sequence[AddressWords]) -> int:
        if len(values) > MAX_VALUES:
            raise ValueError(f"A foreign function can take {MAX_VALUES} words in all, but was given {len(values)}.")
        words = [*header, *ListWords(len(values))]
        for value in values:
            words += value
        return self.words(words)

    def _address(self, region: Region, source: int = _ROW, stride: int = 0) -> AddressWords:
        """Where the region is, moved by `stride` elements for each of what `source` counts."""
        at = region.at
        size = region.dtype.size
        return AddressWords(
            base=FIRST_BASE + at.base,
            slot=self._slot_positions[at.slot],
            item_size=size,
            offset=at.offset * size,
            source=source,
            scale=stride * size,
        )
