"""Replay a plan's launches as CUDA graphs.

A graph freezes its addresses, so there is one for each set of them; the pool hands out the same blocks call after call.
Offsets that change between calls are read from the frame. Loops are unrolled, a stretch at a time.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from symgraph.config import config
from symgraph.device.binders import Binders
from symgraph.device.cuda.api import cu
from symgraph.device.cuda.context import CudaContext, Resource
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, Bound, Queue
from symgraph.device.gpu.schedule import Grid
from symgraph.device.gpu.template import BLOCK
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.plan import Command, Invocation, Launch, Plan, Region, Repeat, Rows
from symgraph.kernel.routines import Routine

GRAPHS = 8  # kept for each run of launches
UNROLLED = 1024  # launches in the graph of a loop
SERIAL_WORK = 500  # additions that one thread makes in the time of a launch
MOST_COPIED = 16 << 20  # bytes of an input; work on more than this hides the cost of launching it


class Uncaptured:
    """An action that must stay outside graphs, such as a cuSOLVER call or one that reads from the device."""

    def __init__(self, action: Action) -> None:
        self.action = action

    def __call__(self, bound: Bound) -> None:
        self.action(bound)


class Run:
    """Actions that are captured together."""

    def __init__(self, context: CudaContext, actions: list[Action]) -> None:
        self.context, self.actions = context, actions
        self.graphs: dict[tuple[int, ...], Resource] = {}
        self.missed: dict[tuple[int, ...], None] = {}

    def enqueue(self, bound: Bound) -> None:
        for action in self.actions:
            action(bound)

    def __call__(self, bound: Bound) -> None:
        if config.gpuarray.sync:
            return self.enqueue(bound)
        key = tuple([base[0].handle + base[1] for base in bound.bases if base])
        graph = self.graphs.pop(key, None)
        if graph is None:
            # The first run warms the libraries. Later, addresses must recur to push out those that have a graph.
            worthwhile = key in self.missed if len(self.graphs) >= GRAPHS else bool(self.missed)
            if not worthwhile:
                self.enqueue(bound)
                _remember(self.missed, key, None)
                return None
            graph = self.context.capture(lambda: self.enqueue(bound))
        _remember(self.graphs, key, graph)
        cu.GraphLaunch(graph.handle, self.context.stream)
        return None


def _remember(recent: dict, key: tuple[int, ...], value: Resource | None) -> None:
    recent[key] = value
    if len(recent) > GRAPHS:
        del recent[next(iter(recent))]


def _length(commands: Sequence[Command]) -> float:
    """About how many launches the commands unroll to, or take as long as."""
    total: float = 0
    for command in commands:
        if isinstance(command, Repeat):
            total += command.times * _length(command.body) if command.stop is None else math.inf
        elif isinstance(command, Launch) and command.body.has_loops and not command.extents:
            total += 1 + command.trips * command.body.cost // SERIAL_WORK
        else:
            total += len(command.launches) if isinstance(command, Rows) else 1
    return total


class Replay(Queue):
    context: CudaContext

    def __init__(self, plan: Plan, context: CudaContext, binders: Binders[Replay, Action]) -> None:
        self._binders = binders
        self.moving = set(range(1, plan.given_slots + 1))  # slots whose value a capture cannot know
        self._overwritten = {out.reuses for out in plan.outputs}
        self._addresses: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=GRAPHS // 2))  # each input's latest
        self._homes: dict[int, Memory] = {}
        super().__init__(plan, context)
        self.actions = self._runs(self.actions)

    def _runs(self, actions: Sequence[Action]) -> list[Action]:
        runs: list[Action] = []
        for uncaptured, group in groupby(actions, lambda action: isinstance(action, Uncaptured)):
            members = list(group)
            runs += members if uncaptured else [Run(self.context, members)]
        return runs

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action] | None:
        return self._binders.bind(self, call)

    def base(self, position: int, array: GpuArray) -> tuple[Memory, int]:
        """An input that keeps moving, such as a view of the next minibatch, is copied to one fixed place."""
        recent, address = self._addresses[position], array.memory.handle + array.offset
        settled = address in recent or len(recent) < GRAPHS // 2
        recent.append(address)
        if settled:
            return array.memory, array.offset
        low, high = array.span()
        if position in self._overwritten or not array.size or high - low > MOST_COPIED:
            return array.memory, array.offset
        if position not in self._homes or self._homes[position].size < high - low:
            self._homes[position] = self.context.take(high - low)
        home = self._homes[position]
        cu.MemcpyDtoDAsync(home.handle, array.memory.handle + low, high - low, self.context.stream)
        return home, array.offset - low

    def address(self, bound: Bound, region: Region) -> int:
        """Where a region starts. Its slot must not be `moving`."""
        (memory, start), at = bound.bases[region.at.base], region.at
        return memory.handle + start + (at.offset + bound.shifts[at.slot]) * ITEMSIZE[region.dtype]

    def grid_action(self, grid: Grid) -> Action:
        def action(bound: Bound) -> None:
            words = np.array(grid.words, "int64")  # passed by value, so that kernels read them as constants
            for position in grid.slots:
                words[position + 1] += bound.shifts[words[position]]
            arguments = [*self.pointers(bound, grid), words, self.frame]
            self.context.launch(self.kernels[grid.key], grid.groups, BLOCK, arguments, grid.launch.nodes)

        return action

    def repeat(self, loop: Repeat) -> list[Action]:
        if _length([loop]) <= UNROLLED:
            return self._unrolled(self.encode(loop.body, loop.times), loop, loop.times)
        self.moving.update(slot for slot, _ in loop.advances)
        body = self.encode(loop.body, loop.times)
        alone = loop.stop is not None or any(isinstance(action, Uncaptured) for action in body)
        stride = 1 if alone else max(1, int(UNROLLED // _length(loop.body)))
        stretch = body if stride == 1 else self._unrolled(body, loop, stride)
        stretches = self._runs([*stretch, *self.advance(loop, stride)])
        rest = self._unrolled(body, loop, loop.times % stride)
        return self.restoring([Uncaptured(self.looped(stretches, loop.times // stride, loop.stop)), *rest])

    def _unrolled(self, body: list[Action], loop: Repeat, times: int) -> list[Action]:
        """The host follows the loop's slots, and adds their shifts to the offsets that it passes."""

        def action(bound: Bound) -> None:
            shifted = bound._replace(shifts=list(bound.shifts))
            for _ in range(times):
                for step in body:
                    step(shifted)
                for slot, amount in loop.advances:
                    shifted.shifts[slot] += amount

        if not (times and body):
            return []
        return [Uncaptured(action) if any(isinstance(step, Uncaptured) for step in body) else action]
