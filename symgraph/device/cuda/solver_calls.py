"""What every call of cuSOLVER needs: a handle, workspaces, and integers of the width that it takes.

It stays outside graphs. Workspaces lie in the arena, so a call allocates nothing. A kernel checks `info`, so the host
need not wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Argument, Staging
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import FLOAT32, FLOAT64, INT32, UINT8, DType
from symgraph.kernel import plan
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Routine

CUSOLVER = "nvmath.bindings.cusolverDn"
CUSOLVER_COMMON = "nvmath.bindings.cusolver"
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1}  # the values of cudaDataType
WORKSPACE_ALIGNMENT = 256  # bytes, as cudaMalloc gives


class Library:
    """A context's handle, and the default options. It is never captured, so it stays on the compute stream."""

    def __init__(self, context: CudaContext) -> None:
        cusolver = bindings(CUSOLVER)
        self.handle = new_handle(cusolver, "cuSOLVER")
        cusolver.set_stream(self.handle, context.compute_stream)
        self.options: int = cusolver.create_params()
        self.jacobi_options: int = cusolver.create_gesvdj_info()


class Each(NamedTuple):
    """An argument that is the next item of `stack` in each of a series of calls."""

    stack: Region


class Solver(Staging):
    """Builds the actions of one routine. A function whose name starts with x is of the 64-bit interface."""

    def __init__(self, queue: Replay, call: Invocation[Routine[Region]]) -> None:
        super().__init__(queue, call)
        self.library = queue.context.kept(Library)
        self.data_type = DATA_TYPES[call.routine.written()[0].dtype]

    def read_as(self, region: Region, dtype: DType) -> Region:
        """A dense copy in another dtype."""
        converted = self.queue.scratch.dense(region.shape, dtype)
        self.before += self.queue.launch(plan.copy(region, converted, self.call.nodes))
        return converted

    def write_as(self, region: Region, dtype: DType, read: bool = False) -> Region:
        """What the library is to write in another dtype. With `read`, it starts with the same contents."""
        converted = self.read_as(region, dtype) if read else self.queue.scratch.dense(region.shape, dtype)
        self.copy_after(converted, region)
        return converted

    def copy_after(self, source: Region, target: Region) -> None:
        self.after += self.queue.launch(plan.copy(source, target, self.call.nodes))

    def unread_info(self) -> Region:
        """For a function that reports only bad arguments, as its status does."""
        return self.queue.scratch.dense([1], INT32)

    def _leading(self, name: str) -> list[int]:
        """The arguments that a function starts with."""
        return [self.library.handle, self.library.options] if name.startswith("x") else [self.library.handle]

    def _buffer_sizes(self, name: str, arguments: Sequence[Argument | Each]) -> list[int]:
        """Arrays have no address yet, and need none. No formula gives the answer, so a class has just these sizes."""
        values = [0 if isinstance(argument, Region | Each) else int(argument) for argument in arguments]
        function = getattr(bindings(CUSOLVER), f"{name}_buffer_size")
        context = self.queue.context
        with context.current:
            try:
                sizes = function(*self._leading(name), *values)
            except bindings(CUSOLVER_COMMON).cuSOLVERError as error:  # as for a matrix that is too large
                raise context.failure(self.call.routine.name, self.call.nodes, error) from None
        return list(sizes) if isinstance(sizes, tuple) else [sizes]

    def _room(self, size: int) -> Region:
        room = self.queue.scratch.dense([size + WORKSPACE_ALIGNMENT], UINT8)
        return room.moved(-room.at.offset % WORKSPACE_ALIGNMENT)

    def workspaces(self, name: str, *arguments: Argument | Each) -> list[Argument]:
        """For a 64-bit function: room on the device and its bytes, then the same on the host."""
        on_device, on_host = self._buffer_sizes(name, arguments)
        return [self._room(on_device), on_device, np.empty(on_host, UINT8), on_host]

    def workspace(self, name: str, dtype: DType, *arguments: Argument | Each) -> list[Argument]:
        """For a 32-bit function: room on the device, and its length in elements."""
        [length] = self._buffer_sizes(name, arguments)
        return [self._room(length * dtype.size), length]

    def calls(self, name: str, *arguments: Argument | Each) -> Action:
        """Call a function once, or if any argument is an `Each`, for each item. All use the same workspace."""
        function = getattr(bindings(CUSOLVER), name)
        leading = self._leading(name)
        stacks = {position: x.stack for position, x in enumerate(arguments) if isinstance(x, Each)}
        firsts = [x.stack if isinstance(x, Each) else x for x in arguments]
        count = next((stack.shape[0] for stack in stacks.values()), 1)

        def action(state: CallState) -> None:
            values = self.values(state, firsts)
            for _ in range(count):
                function(*leading, *values)
                for position, stack in stacks.items():
                    values[position] += stack.strides[0] * stack.dtype.size

        return action

    def finish(self, *actions: Action) -> list[Action]:
        """The actions, between the copies that they need."""

        def in_order(state: CallState) -> None:
            for action in actions:
                action(state)

        return self.around(in_order, capturable=False)
