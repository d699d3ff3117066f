"""Run a plan on a GPU by queueing its launches one by one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.device.base import Arrays, KernelStore, Results, Shortcut
from symgraph.device.gpu import borrowed, rows, sequence, stepping, template
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import Download, GpuContext, KernelArgument
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.schedule import GridLaunch, Limits, grids
from symgraph.device.gpu.template import ERROR, SLOTS, Custom, Variant
from symgraph.dtype import INT64, UINT8, as_dtype
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.formulas import steady, typical, varies
from symgraph.kernel.plan import (
    ARENA,
    FIRST_INPUT,
    Command,
    Invocation,
    Launch,
    Mark,
    Nodes,
    Operand,
    Plan,
    Port,
    Region,
    Repeat,
    Rows,
    Scratch,
    aligned,
    copy,
)
from symgraph.kernel.routines import Routine
from symgraph.kernel.view import dense_strides

WORD = 8  # bytes
FIRST_SLOT = SLOTS + 1  # the word of the frame that holds slot 1; slot 0 stays 0
MOST_GARBAGE = 64  # a call that leaves more waits for the device, which lets the driver dispose of it

# Memory and a byte offset into it. A call makes one for each of its arrays, so it is a plain tuple.
Location: TypeAlias = tuple[Memory, int]


class CallState(NamedTuple):
    """What differs from one call of a plan to the next."""

    bases: list[Location]
    shifts: list[int]  # what the host adds to each slot


Action: TypeAlias = Callable[[CallState], None]  # queues some work


class QueueStopwatch:
    """A GPU's stopwatch, whose marks take their place in its queue."""

    def mark(self, number: int) -> Action:
        """The action that notes the time of one mark."""
        raise NotImplementedError

    def read(self) -> list[float]:
        """The seconds from the first mark to each, in the latest run."""
        raise NotImplementedError


class Pace:
    """How many steps of a loop to queue before waiting for them. Ctrl-C cannot take back what is queued."""

    BURST = 0.1  # seconds
    FEWEST = 8  # steps
    GROWTH = 4  # from one burst to the next, at most

    def __init__(self, context: GpuContext) -> None:
        self.context = context
        self.steps = self.FEWEST

    def wait(self, start: float) -> None:
        """Finish the burst that began at `start`, and fit the next to the time it took."""
        self.context.synchronize()
        growth = min(self.GROWTH, self.BURST / (time.perf_counter() - start))
        self.steps = max(self.FEWEST, int(self.steps * growth))


class Words:
    """Words for a device, of which some may be formulas."""

    def __init__(self, words: Sequence[int]) -> None:
        self._array = np.array(list(map(typical, words)), INT64)
        self._positions = [position for position, word in enumerate(words) if varies(word)]
        self._formulas = [words[position] for position in self._positions]

    def current(self) -> np.ndarray:
        """A copy, for the sizes of the call that is under way."""
        words = self._array.copy()
        if self._positions:
            words[self._positions] = list(map(typical, self._formulas))
        return words


class _Output(NamedTuple):
    port: Port
    outbox: int | None  # where one for the host is computed: see `_room`
    allocate: Callable[[], GpuArray | np.ndarray]


@cache
def _add_body() -> Body:
    """operand 0 += operand 1"""
    k = BodyBuilder()
    total = k.operand(INT64)
    amount = k.operand(INT64)
    k.store(total, 0, total[0] + amount[0])
    return k.body()


def _bytes(port: Port) -> int:
    return math.prod(port.shape) * port.dtype.size


def _room(scratch: Scratch, port: Port | None, limit: int | None) -> int | None:
    """The byte offset in the arena of room for the device's copy of a host array; 0 if the port needs none.

    None if the arena would then pass the `limit`, so that the copy needs an allocation of its own.
    """
    if port is None or not port.on_host or port.reuses is not None:
        return 0
    if limit is not None and scratch.next + aligned(_bytes(port)) > limit:
        return None
    return scratch.take(_bytes(port), UINT8)


def _uploaded(context: GpuContext, value: np.ndarray) -> Memory:
    """A dense copy, of any dtype that kernels can read."""
    return GpuArray.from_host(context, np.ascontiguousarray(value).reshape(-1).view(UINT8)).memory


def _is_guarded(commands: Sequence[Command]) -> bool:
    """Whether some kernel or loop tests the frame's error."""
    loops = [command for command in commands if isinstance(command, Repeat)]
    launches = [command for command in commands if isinstance(command, Launch)]
    launches += [launch for command in commands if isinstance(command, Rows) for launch in command.launches]
    return any(launch.guarded for launch in launches) or any(x.stop or _is_guarded(x.body) for x in loops)


def _layout(
    array: GpuArray | np.ndarray,
) -> tuple[tuple[int, ...], tuple[int, ...], np.dtype[np.generic], GpuContext | None]:
    context = array.context if isinstance(array, GpuArray) else None
    return array.shape, array.strides, array.dtype, context


class Queue:
    """A plan as a list of actions, which is the `Executable` of a GPU.

    The frame is memory that every kernel is given: it holds a failed check's three words, then the slots. Calls share
    it, since they take turns on the device's queue. The table holds the words of every launch.

    A driver's subclass may override `invoke` for its libraries, `grid_action` to pass words another way, `repeat` or
    `looped` to run loops faster, `waiting`, `locate` and `narrowed`.
    """

    def __init__(self, plan: Plan, context: GpuContext) -> None:
        self.plan = plan
        self.context = context
        self.limits = Limits(context.groups, context.block, context.lmemsize, context.dialect.wide_atomics)
        self.steps_alone = stepping.can_step_alone(plan)
        self.reads_frame = bool(plan.slots or plan.failures or self.steps_alone or _is_guarded(plan.commands))
        self.frame = context.take(WORD * (FIRST_SLOT + plan.slots)) if self.reads_frame else context.placeholder()
        self._frame_holds: Sequence[int] | None = None  # the slots in it, if it is fit for another call
        self._constants = [(_uploaded(context, constant), 0) for constant in plan.constants]
        self._frame_base = 1 + len(plan.inputs) + len(plan.constants) + len(plan.outputs) + len(plan.annexes)

        self.actions: list[Action] = []
        self._encode_plan()
        while limits := self.narrowed():
            self.limits = limits
            self._encode_plan()

        # The device's copies of host arrays lie in the arena, above all that commands use.
        above = Scratch(steady(self.scratch.end))
        self._inboxes = [_room(above, port, context.largest_allocation) for port in plan.inputs]
        self._outputs = [
            _Output(port, _room(above, port, context.largest_allocation), self._allocator(port))
            for port in plan.outputs
        ]
        self._arena_size = above.end
        if plan.sheet is not None:
            plan.sheet.seal()
        if self.steps_alone:
            self.actions = self._step_after_step(self.actions)

        self.kernels = self.kernel_store().get([grid.key for grid in self.grids])
        self.table = None
        if self.words:
            words = Words(self.words)
            self.table = GpuArray.from_host(context, words.current())
            self._uploads.append((self.table.memory, words))
            if self.steps_alone:
                self._extra_bases[self._table_position] = self.table.memory, 0

    def _encode_plan(self) -> None:
        self.scratch = Scratch(self.plan.arena)
        self.grids: list[GridLaunch] = []
        self.words: list[int] = []
        self._uploads: list[tuple[Memory, Words]] = []  # what new sizes change in the device's memory
        self._extra_bases = [(self.frame, 0)]  # they follow the plan's own
        self._saves = self.encode(self.plan.saves)
        self.actions = self.encode(self.plan.commands)
        self._restores = self.encode(self.plan.restores)

    def narrowed(self) -> Limits | None:
        """Lower limits to encode the plan for, if some kernel of `grids` turns out not to run as it is."""
        return None

    def kernel_store(self) -> KernelStore[Variant | Custom]:
        return self.context.kernels

    def _allocator(self, port: Port) -> Callable[[], GpuArray | np.ndarray]:
        if port.on_host:
            return partial(np.empty, port.shape, port.dtype.numpy)
        if any(map(varies, port.shape)):
            return lambda: GpuArray.empty(self.context, tuple(map(int, port.shape)), port.dtype)
        return GpuArray.allocator(self.context, tuple(map(int, port.shape)), port.dtype)

    # Encoding

    def constant(self, value: np.ndarray) -> Region:
        """A copy of `value` that lasts as long as the queue."""
        base = self._frame_base + len(self._extra_bases)
        self._extra_bases.append((_uploaded(self.context, value), 0))
        at = Operand(base, slot=0, offset=0, strides=dense_strides(value.shape))
        return Region(at, value.shape, as_dtype(value.dtype))

    def encode(self, commands: Sequence[Command], times: int = 1) -> list[Action]:
        """The actions of commands that a call runs so many `times`."""
        actions: list[Action] = []
        for command in sequence.joined(commands, times, self.scratch, self.limits):
            self.scratch.reset()
            if isinstance(command, GridLaunch):
                actions += self.actions_of([command])
            elif isinstance(command, Launch):
                actions += self.launch(command)
            elif isinstance(command, Invocation):
                called = None if self.needs_kernels(command) else self.invoke(command)
                actions += self.encode(command.fallback()) if called is None else called
            elif isinstance(command, Repeat):
                actions += self.repeat(command)
            elif isinstance(command, Rows):
                actions += self.chain(command)
            else:
                actions.append(self._mark(command))
        return actions

    def needs_kernels(self, call: Invocation[Routine[Region]]) -> bool:
        """Whether only the device will know the routine's sizes, so that no library can run it."""
        return (
            self.steps_alone and self.plan.sheet is not None and stepping.differs_by_step(call.routine, self.plan.sheet)
        )

    @staticmethod
    def _mark(mark: Mark) -> Action:
        assert isinstance(mark.stopwatch, QueueStopwatch)
        return mark.stopwatch.mark(mark.number)

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action] | None:
        """The actions of a library routine; None declines it. A device that has libraries asks its binders."""
        return self._borrow(call) if borrowed.is_borrowed(call.routine) else None

    def _borrow(self, call: Invocation[Routine[Region]]) -> list[Action]:
        """The operands go by way of the arena, where their places do not depend on slots."""
        routine = call.routine
        on_host = borrowed.OnHost(call)
        operands = routine.operands()
        staged = {name: self.scratch.dense(region.shape, region.dtype) for name, region in operands.items()}
        sent = [name for name, region in operands.items() if 0 not in region.shape]
        returned = [name for name in sent if name in routine.writes]

        def action(state: CallState) -> None:
            memory, start = state.bases[ARENA]
            offsets = {name: start + int(region.at.offset) * region.dtype.size for name, region in staged.items()}
            arrays = {name: np.empty(region.shape, region.dtype.numpy) for name, region in staged.items()}
            self.context.download([(arrays[name], memory, offsets[name]) for name in sent])
            on_host(list(arrays.values()))
            for name in returned:
                self.context.upload(memory, offsets[name], arrays[name])

        before = [step for name in sent for step in self.launch(copy(operands[name], staged[name], call.nodes))]
        after = [step for name in returned for step in self.launch(copy(staged[name], operands[name], call.nodes))]
        return [*before, self.waiting(action), *after]

    def waiting(self, action: Action) -> Action:
        """What to queue for an action in which the host waits for the device."""
        return action

    def chain(self, chain: Rows) -> list[Action]:
        actions: list[Action] = []
        for run in rows.runs(chain):
            fused = rows.fuse(chain, run, self.limits)
            actions += self.encode(run) if fused is None else self.actions_of([fused])
        return actions

    def launch(self, launch: Launch) -> list[Action]:
        return self.actions_of(grids(launch, self.scratch, self.limits))

    def actions_of(self, chosen: Sequence[GridLaunch]) -> list[Action]:
        """An action for each. Their kernels are compiled together, once the whole plan is encoded."""
        if self.steps_alone:  # groups loop over whatever is left
            chosen = [
                grid._replace(groups=2 * typical(grid.groups)) if self._moves(grid.groups) else grid for grid in chosen
            ]
        self.grids += chosen
        return [self.grid_action(grid) for grid in chosen]

    def _moves(self, number: int) -> bool:
        return self.plan.sheet is not None and self.plan.sheet.moves(number)

    @staticmethod
    def pointers(state: CallState, grid: GridLaunch) -> list[KernelArgument]:
        """A kernel's first arguments: the memory and byte offset of each operand."""
        arguments: list[KernelArgument] = []
        for base in grid.bases:
            memory, offset = state.bases[base]
            arguments += (memory, np.int64(offset))
        return arguments

    def grid_action(self, grid: GridLaunch) -> Action:
        """The action that launches one kernel, which reads its words from the table."""
        first_word = np.int64(len(self.words))
        self.words += grid.words

        def action(state: CallState) -> None:
            assert self.table is not None
            arguments = self.pointers(state, grid)
            arguments += (self.table.memory, first_word, self.frame)
            self.context.launch(self.kernels[grid.key], int(grid.groups), grid.block, arguments, grid.launch.nodes)

        return action

    # Loops

    def repeat(self, loop: Repeat) -> list[Action]:
        body = self.encode(loop.body, loop.times) + self.advance(loop, 1)
        return self.restoring(loop, [self.looped(body, loop.times, loop.stop)])

    def _step_after_step(self, step: list[Action]) -> list[Action]:
        """See stepping.py. The sheet must be sealed."""
        sheet = self.plan.sheet
        assert sheet is not None and self.plan.stepping is not None
        sources, slots = self.plan.stepping
        body = stepping.next_step(sheet, sources, self.words, dict(enumerate(slots, FIRST_SLOT)))
        table = self.constant(np.zeros(1, INT64)).at.base  # it holds the place of the true one, which is not complete
        stop = Operand(table, slot=0, offset=WORD * (len(self.words) - 1), strides=())
        self._table_position = table - self._frame_base
        operands = [Operand(base, slot=0, offset=0, strides=()) for base in (FIRST_INPUT, self._frame_base, table)]
        return [self.looped(step + self.launch(Launch(body, (), operands, [])), stepping.MOST_STEPS, stop)]

    def _slots(self) -> Region:
        at = Operand(self._frame_base, slot=0, offset=FIRST_SLOT, strides=(1,))
        return Region(at, (self.plan.slots,), INT64)

    def advance(self, loop: Repeat, steps: int) -> list[Action]:
        """Move the slots on by `steps` runs of the loop."""
        if not loop.advances:
            return []
        amounts = [0] * self.plan.slots
        for slot, amount in loop.advances:
            amounts[slot - 1] = steps * amount
        words = Words(amounts)
        operands = [self._slots().at, self.constant(words.current()).at]
        if any(map(varies, amounts)):
            self._uploads.append((self._extra_bases[-1][0], words))
        return self.launch(Launch(_add_body(), extents=(len(amounts),), operands=operands, words=[], nodes=loop.nodes))

    def restoring(self, loop: Repeat, actions: list[Action]) -> list[Action]:
        """The loop's `actions`, after which the slots are as they were."""
        if not loop.advances:
            return actions
        saved = self.constant(np.zeros(self.plan.slots, INT64))
        save = self.launch(copy(self._slots(), saved))
        restore = self.launch(copy(saved, self._slots()))
        return [*save, *actions, *restore]

    def looped(self, body: Sequence[Action], times: int, stop: Operand | None) -> Action:
        """The action that takes `body` so many `times`, but not once the flag `stop` is set."""
        pace = Pace(self.context)

        def is_stopped(state: CallState) -> bool:
            if stop is None:
                return False
            flag = np.zeros(1, bool)
            memory, offset = state.bases[stop.base]
            self.context.download([(flag, memory, offset + int(stop.offset))])
            return bool(flag[0])

        def action(state: CallState) -> None:
            start = time.perf_counter()
            queued = 0
            for _ in range(times):
                if queued == pace.steps:
                    pace.wait(start)
                    start = time.perf_counter()
                    queued = 0
                if is_stopped(state):
                    break
                for step in body:
                    step(state)
                if stop is None:
                    queued += 1

        return action

    # Running

    def __call__(self, arrays: Arrays, slots: Sequence[int]) -> Results:
        plan = self.plan
        context = self.context
        context.check_process()
        with context.current:
            arena = context.take(int(self._arena_size)) if self._arena_size else self.frame
            bases: list[Location] = [(arena, 0)]
            for k, port in enumerate(plan.inputs):
                if port is None:
                    bases.append((self.frame, 0))  # no command reads it, so any fixed place will do
                elif port.on_host:
                    inbox = self._box(port, arena, self._inboxes[k])
                    if 0 not in port.shape:
                        context.upload(*inbox, np.asarray(arrays[k], port.dtype, "C"))
                    bases.append(inbox)
                else:
                    bases.append(self.locate(k, arrays[k]))
            bases += self._constants
            outputs, downloads = self._make_outputs(arrays, bases)
            for size in plan.annexes:
                bases.append((context.take(int(size)), 0))

            slots = tuple(slots)
            if self.reads_frame and self._frame_holds != slots:
                self._set_slots(slots)
            self._frame_holds = None  # an error may leave anything there

            state = CallState(bases + self._extra_bases, [0] * (1 + plan.slots))
            for action in self._saves:
                action(state)
            try:
                self._run(state, downloads)
            except BaseException:
                if self._restores:
                    self._set_slots(slots)  # a loop may have been cut short
                    for action in self._restores:
                        action(state)
                raise
            self._frame_holds = None if self.steps_alone else slots
            return outputs

    def _box(self, port: Port, arena: Memory, offset: int | None) -> Location:
        """Where the device's copy of a host array lies, given what `_room` said."""
        return (self.context.take(int(_bytes(port))), 0) if offset is None else (arena, int(offset))

    def _set_slots(self, slots: Sequence[int]) -> None:
        frame = np.zeros(FIRST_SLOT + self.plan.slots, "int64")
        frame[FIRST_SLOT : FIRST_SLOT + len(slots)] = slots
        self.context.upload(self.frame, 0, frame)

    def _run(self, state: CallState, downloads: list[Download]) -> None:
        for action in self.actions:
            action(state)
        if self.plan.failures:
            error = np.zeros(3, "int64")
            self.context.download([*downloads, (error, self.frame, WORD * ERROR)])
            if error[0]:
                raise self.plan.error(*error.tolist())
        elif downloads or len(self.context.garbage) > MOST_GARBAGE:
            self.context.download(downloads)

    def resized(self, unknowns: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> Results | None:
        assert self.plan.sheet is not None
        if not self.plan.sheet.evaluate(unknowns):
            return None
        self.context.check_process()
        with self.context.current:
            for memory, words in self._uploads:
                self.context.upload(memory, 0, words.current())
        return self(arrays, slots)

    def locate(self, position: int, array: GpuArray) -> Location:
        """Where commands find a device input."""
        return array.memory, array.offset

    def _make_outputs(self, arrays: Arrays, bases: list[Location]) -> tuple[Results, list[Download]]:
        """Add the outputs' bases. Returns the arrays, and the downloads that will fill those on the host."""
        outputs: Results = []
        downloads: list[Download] = []
        for port, outbox, allocate in self._outputs:
            out = allocate() if port.on_host or port.reuses is None else arrays[port.reuses]
            outputs.append(out)
            if isinstance(out, GpuArray):
                bases.append((out.memory, out.offset))
                continue
            location = self._box(port, bases[ARENA][0], outbox) if port.reuses is None else bases[1 + port.reuses]
            bases.append(location)
            if out.size:
                downloads.append((out, *location))
        return outputs, downloads

    def shortcut(self, arrays: Arrays) -> Shortcut:
        classes = list(map(type, arrays))
        layouts = list(map(_layout, arrays))

        def run(*arguments: object) -> Results | None:
            given: Arrays = arguments  # they are arrays if their classes match
            if list(map(type, given)) == classes and list(map(_layout, given)) == layouts:
                return self(given, ())
            return None

        return run

    def sources(self) -> list[tuple[Nodes, str]]:
        dialect = self.context.dialect
        return [(grid.launch.nodes, template.module([("kernel0", *grid.key)], dialect)) for grid in self.grids]
