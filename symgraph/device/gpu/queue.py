"""Run a plan on a GPU by queueing its launches one by one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symgraph.device.gpu import rows as gpu_rows
from symgraph.device.gpu import sequence as gpu_sequence
from symgraph.device.gpu import template as gpu_template
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.schedule import Grid, grids
from symgraph.device.gpu.template import BLOCK, ERROR, SLOTS
from symgraph.dtype import INT64, as_dtype
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.plan import (
    ARENA,
    Command,
    Invocation,
    Launch,
    Mark,
    Operand,
    Plan,
    Port,
    Region,
    Repeat,
    Rows,
    Scratch,
    copy,
)
from symgraph.kernel.routines import Routine
from symgraph.kernel.view import dense_strides

# operand 0 += operand 1
_ADD = Body(
    [
        Instr("load", "int64", (None, None), 0),
        Instr("load", "int64", (None, None), 1),
        Instr("add", "int64", (0, 1), None),
        Instr("store", "int64", (None, None, 2), (0, None)),
    ]
)


class Bound(NamedTuple):
    """The state of one call: (memory, byte offset) for each base, and what the host adds to each slot."""

    bases: list[Any]
    shifts: list[int]


Action = Callable[[Bound], None]


class QueueStopwatch:
    """A GPU's stopwatch, whose marks take their place in its queue."""

    def mark(self, number: int) -> Action:
        raise NotImplementedError


class Pace:
    """How many steps of a loop to queue before waiting for them. Ctrl-C cannot take back what is queued."""

    BURST = 0.1  # seconds

    def __init__(self, context: GpuContext) -> None:
        self.context, self.steps = context, 8

    def wait(self, start: float) -> None:
        """Finish the burst that began at `start`, and fit the next to the time it took."""
        self.context.synchronize()
        self.steps = max(8, int(self.steps * min(4, self.BURST / (time.perf_counter() - start))))


def _layout(array: Any) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype, getattr(array, "context", None)


class Queue:
    """A plan as a list of actions.

    Calls share one frame, since they take turns on the device's queue.
    """

    def __init__(self, plan: Plan, context: GpuContext) -> None:
        self.plan, self.context = plan, context
        self.scratch = Scratch(plan.arena)
        self.grids: list[Grid] = []
        self.words: list[int] = []
        self.frame = context.take(8 * (SLOTS + 1 + plan.slots))
        self._frame_holds: Sequence[int] | None = None  # the slots in it, if it is fit for another call
        self._constants = [(GpuArray.from_host(context, constant).memory, 0) for constant in plan.constants]
        self._extra_bases = [(self.frame, 0)]  # they follow the plan's own
        self._frame_base = 1 + len(plan.inputs) + len(plan.constants) + len(plan.outputs)
        self.actions = self.encode(plan.commands)
        self.kernels = context.kernels.get([grid.key for grid in self.grids])
        self.table = GpuArray.from_host(context, np.array(self.words, "int64")) if self.words else None
        # The device's copies of host arrays lie in the arena, above all that commands use.
        above = Scratch(self.scratch.end)
        self._inboxes = [self._room(above, spec) for spec in plan.inputs]
        self._outboxes = [(spec, self._room(above, spec), self._allocator(spec)) for spec in plan.outputs]
        self._arena_size = above.end

    @staticmethod
    def _room(scratch: Scratch, spec: Port | None) -> int:
        if spec is None or not spec.on_host or spec.reuses is not None:
            return 0
        return scratch.take(math.prod(spec.shape) * ITEMSIZE[spec.dtype], "uint8")

    def _allocator(self, spec: Port) -> Callable[[], Any]:
        if spec.on_host:
            return partial(np.empty, spec.shape, np.dtype(spec.dtype))
        return GpuArray.allocator(self.context, spec.shape, spec.dtype)

    # Encoding

    def constant(self, value: np.ndarray) -> Region:
        """A copy of `value` that lasts as long as the queue."""
        self._extra_bases.append((GpuArray.from_host(self.context, value).memory, 0))
        base = self._frame_base + len(self._extra_bases) - 1
        return Region(Operand(base, 0, 0, dense_strides(value.shape)), value.shape, as_dtype(value.dtype))

    def encode(self, commands: Sequence[Command], times: int = 1) -> list[Action]:
        actions: list[Action] = []
        for command in gpu_sequence.joined(commands, times, self.scratch):
            self.scratch.reset()
            if isinstance(command, Grid):
                actions += self.actions_of([command])
            elif isinstance(command, Launch):
                actions += self.launch(command)
            elif isinstance(command, Invocation):
                called = self.invoke(command)
                actions += self.encode(command.fallback()) if called is None else called
            elif isinstance(command, Mark):
                assert isinstance(command.stopwatch, QueueStopwatch)
                actions.append(command.stopwatch.mark(command.number))
            else:
                actions += self.repeat(command) if isinstance(command, Repeat) else self.rows(command)
        return actions

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action] | None:
        """The actions of a library routine; None declines it. A device that has libraries asks its binders."""
        return None

    def rows(self, chain: Rows) -> list[Action]:
        actions = []
        for run in gpu_rows.runs(chain):
            fused = gpu_rows.fuse(chain, run, self.context.groups, self.context.lmemsize)
            actions += self.actions_of([fused]) if fused else self.encode(run)
        return actions

    def launch(self, launch: Launch) -> list[Action]:
        return self.actions_of(grids(launch, self.scratch, self.context.groups))

    def actions_of(self, chosen: Sequence[Grid]) -> list[Action]:
        self.grids += chosen
        return [self.grid_action(grid) for grid in chosen]

    @staticmethod
    def pointers(bound: Bound, grid: Grid) -> list[Any]:
        return [part for base in grid.bases for part in (bound.bases[base][0], np.int64(bound.bases[base][1]))]

    def grid_action(self, grid: Grid) -> Action:
        first_word = np.int64(len(self.words))
        self.words += grid.words

        def action(bound: Bound) -> None:
            assert self.table is not None
            arguments = [*self.pointers(bound, grid), self.table.memory, first_word, self.frame]
            self.context.launch(self.kernels[grid.key], grid.groups, BLOCK, arguments, grid.launch.nodes)

        return action

    # Loops

    def repeat(self, loop: Repeat) -> list[Action]:
        body = self.encode(loop.body, loop.times) + self.advance(loop, 1)
        return self.restoring([self.looped(body, loop.times, loop.stop)])

    def _slots(self) -> Region:
        return Region(Operand(self._frame_base, 0, SLOTS + 1, (1,)), (self.plan.slots,), INT64)

    def advance(self, loop: Repeat, steps: int) -> list[Action]:
        """Move the slots on by `steps` runs of the loop."""
        if not loop.advances:
            return []
        amounts = np.zeros(self.plan.slots, "int64")
        for slot, amount in loop.advances:
            amounts[slot - 1] = steps * amount
        return self.launch(Launch(_ADD, amounts.shape, [self._slots().at, self.constant(amounts).at], [], loop.nodes))

    def restoring(self, actions: list[Action]) -> list[Action]:
        """`actions`, after which the slots are as they were."""
        if not self.plan.slots:
            return actions
        saved = self.constant(np.zeros(self.plan.slots, "int64"))
        return [*self.launch(copy(self._slots(), saved)), *actions, *self.launch(copy(saved, self._slots()))]

    def looped(self, body: Sequence[Action], times: int, stop: Operand | None) -> Action:
        pace = Pace(self.context)

        def action(bound: Bound) -> None:
            stopped, start, queued = np.zeros(1, bool), time.perf_counter(), 0
            for _ in range(times):
                if queued == pace.steps:
                    pace.wait(start)
                    start, queued = time.perf_counter(), 0
                for step in body:
                    step(bound)
                if stop is None:
                    queued += 1
                    continue
                memory, offset = bound.bases[stop.base]
                self.context.download([(stopped, memory, offset + stop.offset)])
                if stopped[0]:
                    break

        return action

    # Running

    def __call__(self, arrays: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        plan, context = self.plan, self.context
        context.check_process()
        with context.current:
            arena = context.take(self._arena_size) if self._arena_size else self.frame
            bases: list[Any] = [(arena, 0)]
            for k, spec in enumerate(plan.inputs):
                if spec and spec.on_host and 0 not in spec.shape:
                    context.upload(arena, self._inboxes[k], np.asarray(arrays[k], spec.dtype, "C"))
                bases.append(spec and ((arena, self._inboxes[k]) if spec.on_host else self.base(k, arrays[k])))
            bases += self._constants
            outputs, copies = self._outputs(arrays, bases)
            slots = tuple(slots)
            if (plan.slots or plan.failures) and self._frame_holds != slots:
                frame = np.zeros(SLOTS + 1 + plan.slots, "int64")
                frame[SLOTS + 1 : SLOTS + 1 + len(slots)] = slots
                context.upload(self.frame, 0, frame)
            self._frame_holds = None
            bound = Bound(bases + self._extra_bases, [0] * (1 + plan.slots))
            for action in self.actions:
                action(bound)
            if plan.failures:
                copies.append((error := np.zeros(3, "int64"), self.frame, 8 * ERROR))
            if copies or len(context.garbage) > 64:
                context.download(copies)
            if plan.failures and error[0]:
                raise plan.error(*error.tolist())
            self._frame_holds = slots
            return outputs

    def base(self, position: int, array: GpuArray) -> tuple[Memory, int]:
        """Where commands find a device input."""
        return array.memory, array.offset

    def _outputs(self, arrays: Sequence[Any], bases: list[Any]) -> tuple[list[Any], list[Any]]:
        """Add the outputs' bases. Returns the arrays, and the downloads that will fill those on the host."""
        outputs, copies = [], []
        for spec, outbox, allocate in self._outboxes:
            if spec.on_host:
                out = allocate()
                bases.append((bases[ARENA][0], outbox) if spec.reuses is None else bases[1 + spec.reuses])
                copies += [(out, *bases[-1])] if out.size else []
            else:
                out = allocate() if spec.reuses is None else arrays[spec.reuses]
                bases.append((out.memory, out.offset))
            outputs.append(out)
        return outputs, copies

    def shortcut(self, arrays: Sequence[Any]) -> Callable[..., list[Any] | None]:
        kinds, layouts = list(map(type, arrays)), list(map(_layout, arrays))

        def run(*given: Any) -> list[Any] | None:
            alike = list(map(type, given)) == kinds and list(map(_layout, given)) == layouts
            return self(given, ()) if alike else None

        return run

    def sources(self) -> list[tuple[Sequence[Any], str]]:
        dialect = self.context.dialect
        return [(grid.launch.nodes, gpu_template.module([("kernel0", *grid.key)], dialect)) for grid in self.grids]
