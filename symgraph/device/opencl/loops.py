"""Enqueue a loop's steps on an OpenCL device from native code, so that no step goes through Python."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from symgraph.device.cpu import jit
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, CallState, Pace, Queue
from symgraph.device.gpu.schedule import GridLaunch
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Operand

if TYPE_CHECKING:
    import pyopencl

    from symgraph.device.opencl.context import OpenClContext

# A script is rows of ten words. A row is a function and its arguments; or 0, then the times to run a loop, the runs
# so far, the loop's first row and its stop flag. `play` runs up to `fuel` rows from `*at`, or until one fails.
_PLAYER = """
define i32 @play(ptr %script, i64 %length, ptr %at, i64 %fuel) {
entry:
  br label %next
next:
  %used = phi i64 [0, %entry], [%spent, %call], [%spent, %again]
  %k = load i64, ptr %at
  %inside = icmp slt i64 %k, %length
  %fuelled = icmp slt i64 %used, %fuel
  %go = and i1 %inside, %fuelled
  br i1 %go, label %fetch, label %paused
fetch:
  %spent = add i64 %used, 1
  %after = add i64 %k, 1
  %row = getelementptr [10 x i64], ptr %script, i64 %k
  %words = load [10 x i64], ptr %row
  WORDS
  %is_loop = icmp eq i64 %w0, 0
  br i1 %is_loop, label %again, label %call
call:
  store i64 %after, ptr %at
  %function = inttoptr i64 %w0 to ptr
  %status = call i32 %function(i64 %w1, i64 %w2, i64 %w3, i64 %w4, i64 %w5, i64 %w6, i64 %w7, i64 %w8, i64 %w9)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %failed
again:
  %runs = add i64 %w2, 1
  %more = icmp slt i64 %runs, %w1
  %running = icmp eq i64 %w4, 0
  %back = and i1 %more, %running
  %kept = select i1 %back, i64 %runs, i64 0
  %counter = getelementptr i64, ptr %row, i64 2
  store i64 %kept, ptr %counter
  %target = select i1 %back, i64 %w3, i64 %after
  store i64 %target, ptr %at
  br label %next
failed:
  ret i32 %status
paused:
  ret i32 0
}
""".replace("WORDS", "\n  ".join(f"%w{k} = extractvalue [10 x i64] %words, {k}" for k in range(10)))


Row: TypeAlias = list[int]

# The words of a row that are read or set once the script is an array.
_FUNCTION = 0
_RUNS = 2  # of a loop
_STOPPED = 4  # of a loop
_READ_TARGET = 6  # of clEnqueueReadBuffer

_NO_EVENTS = (0, 0, 0)  # the last arguments of both functions: none to wait for, and none wanted


class Natives(NamedTuple):
    """The player, and the addresses of the functions that scripts call."""

    play: Callable[[int, int, int, int], int]
    launch: int  # clEnqueueNDRangeKernel
    read: int  # clEnqueueReadBuffer
    library: jit.Library  # keeps `play` loaded


def _address(name: str, libraries: Sequence[ctypes.CDLL]) -> int | None:
    """Where the first of the libraries to have a function has it."""
    for library in libraries:
        if hasattr(library, name):
            return ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return None


@cache
def _natives(extension: str) -> Natives | None:
    """OpenCL's functions as pyopencl's extension module finds them: preloaded, or in the loader that it links to."""
    if os.name != "posix":
        return None
    libraries = [ctypes.CDLL(None), ctypes.CDLL(extension)]
    launch = _address("clEnqueueNDRangeKernel", libraries)
    read = _address("clEnqueueReadBuffer", libraries)
    if launch is None or read is None:
        return None
    library = jit.load(_PLAYER, ["play"])
    play = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)(library["play"])
    return Natives(play=play, launch=launch, read=read, library=library)


class ScriptedLaunch:
    """A launch. In a script it has a kernel object to itself, since arguments are state of that object."""

    def __init__(self, queue: ScriptedQueue, grid: GridLaunch, first_word: int, action: Action) -> None:
        self.queue = queue
        self.grid = grid
        self.first_word = np.int64(first_word)
        self.action = action
        self.sizes = np.array([0, grid.block], "int64")  # threads in all, and in a group
        self.kernel: pyopencl.Kernel | None = None

    def __call__(self, state: CallState) -> None:
        self.action(state)

    def write(self, rows: list[Row], state: CallState, natives: Natives) -> None:
        """Set the kernel's arguments, and add its row."""
        queue = self.queue
        if self.kernel is None:
            compiled = queue.kernels[self.grid.key]
            self.kernel = queue.context.cl.Kernel(compiled.owner, compiled.handle.function_name)
        assert self.kernel is not None and queue.table is not None
        arguments = queue.pointers(state, self.grid)
        arguments += (queue.table.memory, self.first_word, queue.frame)
        for position, argument in enumerate(arguments):
            self.kernel.set_arg(position, argument.handle if type(argument) is Memory else argument)
        self.sizes[0] = self.grid.groups * self.grid.block
        sizes = self.sizes.ctypes.data
        ranges = (1, 0, sizes, sizes + 8)  # one axis, with no offset
        rows.append([natives.launch, queue.context.queue.int_ptr, self.kernel.int_ptr, *ranges, *_NO_EVENTS])


class ScriptedLoop:
    """A loop whose body is launches and other loops."""

    def __init__(
        self,
        context: OpenClContext,
        natives: Natives,
        body: Sequence[ScriptedLaunch | ScriptedLoop],
        times: int,
        stop: Operand | None,
    ) -> None:
        self.context = context
        self.natives = natives
        self.body = body
        self.times = times
        self.stop = stop
        self.pace = Pace(context)  # in rows of the script
        self.tried = False  # Python has taken a step

    def write(self, rows: list[Row], state: CallState, natives: Natives) -> None:
        """Add the body's rows, then one that reads the stop flag if there is one, then the one that loops."""
        first = len(rows)
        for action in self.body:
            action.write(rows, state, natives)
        if self.stop is not None:  # a blocking read of one byte, whose target is filled in once the script has a place
            memory, offset = state.bases[self.stop.base]
            source = (memory.handle.int_ptr, True, offset + self.stop.offset, 1)
            rows.append([natives.read, self.context.queue.int_ptr, *source, 0, *_NO_EVENTS])
        rows.append([0, self.times, 0, first, 0, 0, 0, 0, 0, 0])

    def __call__(self, state: CallState) -> None:
        rows: list[Row] = []
        self.write(rows, state, self.natives)
        script = np.array(rows, "int64")
        if not self.tried and self.stop is None and self.times > 1:
            for action in self.body:  # Python takes the first step ever, so that a refused launch names its node
                action(state)
            self.tried = True
            script[-1, _RUNS] = 1
        for k in np.flatnonzero(script[:, _FUNCTION] == self.natives.read):
            script[k, _READ_TARGET] = script[k + 1, _STOPPED:].ctypes.data
        at = np.zeros(1, "int64")
        while True:
            start = time.perf_counter()
            if status := self.natives.play(script.ctypes.data, len(script), at.ctypes.data, self.pace.steps):
                reason = self.context.cl.status_code.to_string(status, "error %d")
                raise DeviceError(f"{self.context.name} could not enqueue a step of a loop: {reason}.")
            if at[0] == len(script):
                return
            self.pace.wait(start)


class ScriptedQueue(Queue):
    """A Queue whose loops are played by native code, where that can find OpenCL's functions."""

    context: OpenClContext

    def grid_action(self, grid: GridLaunch) -> Action:
        first_word = len(self.words)  # before the grid's own are added
        return ScriptedLaunch(self, grid, first_word, super().grid_action(grid))

    def looped(self, body: Sequence[Action], times: int, stop: Operand | None) -> Action:
        natives = _natives(self.context.cl._cl.__file__)
        scripted = [action for action in body if isinstance(action, ScriptedLaunch | ScriptedLoop)]
        is_branch = stop is not None and times == 1  # a script reads the flag only after a step
        if natives is None or len(scripted) < len(body) or is_branch:
            return super().looped(body, times, stop)
        return ScriptedLoop(self.context, natives, scripted, times, stop)
