"""Replay a plan's launches as CUDA graphs.

A graph freezes its addresses, so there is one for each set of them; the pool hands out the same blocks call after call.
Offsets that change between calls are read from the frame. Loops are unrolled, a stretch at a time. A branch,
or a loop that may stop early, is a conditional node.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import TypeAlias, TypeVar

import numpy as np

from symgraph.config import config
from symgraph.device.base import KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cuda.api import cu
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.graphs import Condition, Graph, Graphs
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.dialects import CUDA_ON_TABLES
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, CallState, Location, Queue, Words
from symgraph.device.gpu.schedule import GridLaunch
from symgraph.device.gpu.template import BLOCK, Custom, Variant
from symgraph.dtype import BOOL
from symgraph.kernel.formulas import Sheet, typical, varies
from symgraph.kernel.plan import Command, Invocation, Launch, Operand, Plan, Region, Repeat, Rows
from symgraph.kernel.routines import Routine

GRAPHS = 8  # kept for each run of launches
RECENT = GRAPHS // 2  # the addresses of an input that are remembered
ATTEMPTS = 3  # captures that may be spoiled in a row, before a run of launches is left as it is
UNROLLED = 1024  # launches in the graph of a loop
SERIAL_WORK = 500  # additions that one thread makes in the time of a launch
MOST_COPIED = 16 << 20  # bytes of an input; work on more than this hides the cost of launching it

Addresses: TypeAlias = tuple[int, ...]  # of all a call's bases
T = TypeVar("T")


class Uncaptured:
    """An action that must stay outside graphs, such as a cuSOLVER call or one that reads from the device."""

    def __init__(self, action: Action) -> None:
        self.action = action

    def __call__(self, state: CallState) -> None:
        self.action(state)


def _any_uncaptured(actions: Sequence[Action]) -> bool:
    return any(isinstance(action, Uncaptured) for action in actions)


class Captured:
    """Consecutive actions that run as one graph, once their addresses have settled."""

    def __init__(self, context: CudaContext, actions: list[Action], sheet: Sheet | None) -> None:
        self.maker = context.kept(Graphs)
        self.spoiled = 0
        self.sheet = sheet  # a graph freezes its sizes too
        self.actions = actions
        self.graphs: dict[Addresses, Graph] = {}  # the latest used last
        self.missed: dict[Addresses, None] = {}  # those of recent calls that had no graph

    def enqueue(self, state: CallState) -> None:
        for action in self.actions:
            action(state)

    def __call__(self, state: CallState) -> None:
        if config.gpuarray.sync or self.maker.is_capturing:
            self.enqueue(state)
            return
        addresses = tuple([memory.handle + offset for memory, offset in state.bases])
        addresses += tuple(state.shifts)
        if self.sheet is not None:
            addresses += tuple(map(int, self.sheet.unknowns))
        graph = self.graphs.pop(addresses, None)
        if graph is None:
            # The first run warms the libraries. Later, addresses must recur to push out those that have a graph.
            must_recur = len(self.graphs) >= GRAPHS or self.sheet is not None
            worthwhile = addresses in self.missed if must_recur else bool(self.missed)
            if worthwhile and self.spoiled < ATTEMPTS:
                graph = self.maker.capture(lambda: self.enqueue(state))
                self.spoiled = self.spoiled + 1 if graph is None else 0
            if graph is None:
                self.enqueue(state)
                _remember(self.missed, addresses, None)
                return
        _remember(self.graphs, addresses, graph)
        self.maker.launch(graph)


def _remember(recent: dict[Addresses, T], addresses: Addresses, value: T) -> None:
    recent[addresses] = value
    if len(recent) > GRAPHS:
        del recent[next(iter(recent))]


def _length(commands: Sequence[Command]) -> float:
    """About how many launches the commands unroll to, or take as long as."""
    total: float = 0
    for command in commands:
        if isinstance(command, Repeat):
            runs = typical(command.times) if command.stop is None else 1
            total += runs * _length(command.body) + (0 if command.stop is None else 3)
        elif isinstance(command, Rows):
            total += len(command.launches)
        elif isinstance(command, Launch) and command.body.has_loops and not command.extents:
            total += 1 + typical(command.trips) * command.body.cost // SERIAL_WORK
        else:
            total += 1
    return total


def _kernels_on_tables(context: CudaContext) -> KernelStore[Variant | Custom]:
    return KernelStore(partial(context.build, dialect=CUDA_ON_TABLES))


class Replay(Queue):
    """A Queue whose actions are captured as graphs, and whose routines go to NVIDIA's libraries."""

    context: CudaContext

    def __init__(self, plan: Plan, context: CudaContext, binders: Binders[Replay, Action]) -> None:
        self._binders = binders
        self.moving = set(range(1, plan.given_slots + 1))  # slots whose value a capture cannot know
        self._overwritten = {out.reuses for out in plan.outputs}
        self._recent: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=RECENT))  # addresses, by input
        self._homes: dict[int, Memory[int]] = {}  # by input, the fixed place that it is copied to
        self._levels = 0  # of conditional nodes around what is being encoded
        self._graphs = context.kept(Graphs)
        self._graphs.expect(int(plan.stepping is not None))
        super().__init__(plan, context)
        self.actions = self._captured(self.actions)

    def kernel_store(self) -> KernelStore[Variant | Custom]:
        return self.context.kept(_kernels_on_tables) if self.steps_alone else super().kernel_store()

    def _captured(self, actions: Sequence[Action]) -> list[Action]:
        """The actions, with a `Captured` in place of each run of those that allow it."""
        result: list[Action] = []
        for uncaptured, run in groupby(actions, lambda action: isinstance(action, Uncaptured)):
            if uncaptured:
                result += run
            else:
                result.append(Captured(self.context, list(run), self.plan.sheet))
        return result

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action] | None:
        return self._binders.bind(self, call) if self._binders.has(call.routine) else super().invoke(call)

    def waiting(self, action: Action) -> Action:
        return Uncaptured(action)

    def locate(self, position: int, array: GpuArray) -> Location:
        """An input that keeps moving, such as a view of the next minibatch, is copied to one fixed place."""
        recent = self._recent[position]
        address = array.memory.handle + array.offset
        settled = address in recent or len(recent) < RECENT
        recent.append(address)
        if settled:
            return array.memory, array.offset
        low, high = array.span()
        size = high - low
        if position in self._overwritten or not array.size or size > MOST_COPIED:
            return array.memory, array.offset
        if position not in self._homes or self._homes[position].size < size:
            self._homes[position] = self.context.take(size)
        home = self._homes[position]
        cu.MemcpyDtoDAsync(home.handle, array.memory.handle + low, size, self.context.stream)
        return home, array.offset - low

    def address(self, state: CallState, region: Region) -> int:
        """Where a region starts. Its slot must not be `moving`."""
        at = region.at
        memory, start = state.bases[at.base]
        allocation: int = memory.handle
        return allocation + start + (at.offset + state.shifts[at.slot]) * region.dtype.size

    def grid_action(self, grid: GridLaunch) -> Action:
        """Words are passed by value, so that kernels read them as constants, unless the device changes them."""
        if self.steps_alone:
            return super().grid_action(grid)
        own = Words(grid.words)

        def action(state: CallState) -> None:
            words = own.current()
            for position in grid.slots:
                words[position + 1] += state.shifts[words[position]]
            arguments = self.pointers(state, grid)
            arguments += (words, self.frame)
            self.context.launch(self.kernels[grid.key], int(grid.groups), BLOCK, arguments, grid.launch.nodes)

        return action

    def repeat(self, loop: Repeat) -> list[Action]:
        """A short loop is unrolled whole. A long one replays the graph of a stretch of steps, then takes the rest."""
        if loop.stop is None and _length([loop]) <= UNROLLED:
            return self._unrolled(self.encode(loop.body, loop.times), loop, loop.times)
        self.moving.update(slot for slot, _ in loop.advances)
        is_conditional = loop.stop is not None or self._levels > 0
        self._levels += is_conditional
        self._graphs.expect(self._levels + self.steps_alone)
        body = self.encode(loop.body, loop.times)
        self._levels -= is_conditional
        steps = 1  # in a stretch
        if loop.stop is None and not _any_uncaptured(body):
            steps = max(1, int(UNROLLED // _length(loop.body)))
        unrolled = body if steps == 1 else self._unrolled(body, loop, steps)
        stretches = self.looped([*unrolled, *self.advance(loop, steps)], loop.times // steps, loop.stop)
        return self.restoring(loop, [stretches, *self._unrolled(body, loop, loop.times % steps)])

    def looped(self, body: Sequence[Action], times: int, stop: Operand | None) -> Action:
        """In a graph it is a conditional node. Until there is a graph, the host repeats the body's own.

        A loop with no flag, unless it is in such a node, is always left to the host, which need not wait for it.
        """
        by_host = super().looped(self._captured(body), times, stop)
        if _any_uncaptured(body) or (stop is None and not self._levels):
            return Uncaptured(by_host)
        counter = self.constant(np.zeros((), "int64"))

        def enqueue(state: CallState) -> None:
            for step in body:
                step(state)

        def action(state: CallState) -> None:
            if not self._graphs.is_capturing:
                by_host(state)
                return
            flag = 0 if stop is None else int(self.address(state, Region(stop, (), BOOL)))
            condition = Condition(int(times), flag, self.address(state, counter), self.frame)
            self._graphs.add_conditional(condition, partial(enqueue, state))

        return action

    def _unrolled(self, body: list[Action], loop: Repeat, times: int) -> list[Action]:
        """The host follows the loop's slots, and adds their shifts to the offsets that it passes."""
        if not body or (not varies(times) and not times):
            return []

        def action(state: CallState) -> None:
            shifted = state._replace(shifts=list(state.shifts))
            for _ in range(times):
                for step in body:
                    step(shifted)
                for slot, amount in loop.advances:
                    shifted.shifts[slot] += amount

        return [Uncaptured(action) if _any_uncaptured(body) else action]
