"""Run a plan on a GPU by queueing its launches one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph.config import config
from symgraph.device.array import GpuArray
from symgraph.device.context import GpuContext
from symgraph.device.gpu_schedule import Grid, grids
from symgraph.device.pool import Memory
from symgraph.kernel import gpu_template
from symgraph.kernel.gpu_template import BLOCK, ERROR, SLOTS
from symgraph.kernel.plan import Command, Launch, Plan, Repeat, Routine, Scratch


class Bound(NamedTuple):
    """The state of one call: (memory, byte offset) for each base, the frame, and the host's copy of the slots."""

    bases: list[Any]
    frame: Memory
    slots: np.ndarray


Action = Callable[[Bound], None]


class Queue:
    """A plan as a list of actions. A library routine's binder is given this and the Routine, and returns actions."""

    def __init__(self, plan: Plan, context: GpuContext) -> None:
        self.plan, self.context = plan, context
        self.scratch = Scratch(plan.arena)
        self.grids: list[Grid] = []
        self.words: list[int] = []
        self.actions = self.encode(plan.commands)
        self.kernels = context.kernels.get([grid.key for grid in self.grids])
        self.table = GpuArray.from_host(context, np.array(self.words, "int64"))
        self.constants = [GpuArray.from_host(context, constant) for constant in plan.constants]

    def encode(self, commands: Sequence[Command]) -> list[Action]:
        actions: list[Action] = []
        for command in commands:
            self.scratch.reset()
            if isinstance(command, Launch):
                actions += self.launch(command)
            elif isinstance(command, Routine):
                called = self.context.library[command.name](self, command)
                actions += self.encode(command.fallback()) if called is None else called
            else:
                actions += [self.repeat(command)] if isinstance(command, Repeat) else self.encode(command.launches)
        return actions

    def launch(self, launch: Launch) -> list[Action]:
        return [self._action(grid) for grid in grids(launch, self.scratch, self.context.groups)]

    def _action(self, grid: Grid) -> Action:
        first_word = np.int64(len(self.words))
        self.words += grid.words
        self.grids.append(grid)

        def action(bound: Bound) -> None:
            arguments = [part for base in grid.bases for part in bound.bases[base]]
            arguments += (self.table.memory, first_word, bound.frame)
            self.context.launch(self.kernels[grid.key], grid.groups, BLOCK, arguments, grid.launch.nodes)

        return action

    def repeat(self, loop: Repeat) -> Action:
        body, context, stop = self.encode(loop.body), self.context, np.zeros(1, bool)

        def action(bound: Bound) -> None:
            start = bound.slots.copy()
            for _ in range(loop.times):
                for step in body:
                    step(bound)
                if loop.stop is not None:
                    memory, offset = bound.bases[loop.stop.base]
                    context.download(stop, memory, int(offset) + loop.stop.offset)
                    if stop[0]:
                        break
                for slot, amount in loop.advances:
                    bound.slots[slot] += amount
                context.upload(bound.frame, 8 * SLOTS, bound.slots)
            bound.slots[:] = start
            context.upload(bound.frame, 8 * SLOTS, bound.slots)

        return action

    def __call__(self, arrays: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        plan, context = self.plan, self.context
        with context.lock:
            inputs = [
                spec and (GpuArray.from_host(context, array) if spec.on_host else array)
                for spec, array in zip(plan.inputs, arrays, strict=True)
            ]
            outputs = [
                GpuArray.empty(context, out.shape, out.dtype) if out.reuses is None else arrays[out.reuses]
                for out in plan.outputs
            ]
            frame = np.zeros(SLOTS + 1 + plan.slots, "int64")
            frame[SLOTS + 1 : SLOTS + 1 + len(slots)] = slots
            bases: list[Any] = [(context.take(self.scratch.end), np.int64(0))]
            bases += [
                None if a is None else (a.memory, np.int64(a.offset)) for a in (*inputs, *self.constants, *outputs)
            ]
            bound = Bound(bases, GpuArray.from_host(context, frame).memory, frame[SLOTS:])
            for action in self.actions:
                action(bound)
                if config.gpuarray.sync:
                    context.synchronize()
            if plan.failures:
                context.download(frame, bound.frame, 0)
                if frame[ERROR]:
                    raise plan.error(*frame[ERROR : ERROR + 3].tolist())
            return [np.asarray(a) if out.on_host else a for out, a in zip(plan.outputs, outputs, strict=True)]

    def shortcut(self, arrays: Sequence[Any]) -> None:
        return None

    def sources(self) -> list[tuple[Sequence[Any], str]]:
        dialect = self.context.dialect
        return [(grid.launch.nodes, gpu_template.module([("kernel0", *grid.key)], dialect)) for grid in self.grids]
