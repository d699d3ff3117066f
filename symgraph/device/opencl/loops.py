"""Enqueue a loop's steps on an OpenCL device from native code, so that no step goes through Python."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from symgraph.device.cpu import jit
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, Bound, Pace, Queue
from symgraph.device.gpu.schedule import Grid
from symgraph.device.gpu.template import BLOCK
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Operand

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


class Natives(NamedTuple):
    play: Any
    launch: int
    read: int
    library: jit.Library


@cache
def _natives(extension: str) -> Natives | None:
    """OpenCL's functions as pyopencl's extension module finds them: preloaded, or in the loader that it links to."""
    if os.name != "posix":
        return None
    names, process, module = (
        ("clEnqueueNDRangeKernel", "clEnqueueReadBuffer"),
        ctypes.CDLL(None),
        ctypes.CDLL(extension),
    )
    found: list[Any] = [getattr(process, name, None) or getattr(module, name, None) for name in names]
    if None in found:
        return None
    library = jit.load(_PLAYER, ["play"])
    play = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)(library["play"])
    launch, read = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found)
    return Natives(play, launch, read, library)


class Launching:
    """A launch. In a script it has a kernel object to itself, since arguments are state of that object."""

    def __init__(self, queue: Any, grid: Grid, first_word: int, action: Action) -> None:
        self.queue, self.grid, self.first_word, self.action = queue, grid, np.int64(first_word), action
        self.sizes = np.array([grid.groups * BLOCK, BLOCK], "int64")
        self.kernel: Any = None

    def __call__(self, bound: Bound) -> None:
        self.action(bound)

    def write(self, rows: list[list[int]], bound: Bound, natives: Natives) -> None:
        queue, sizes = self.queue, self.sizes.ctypes.data
        if self.kernel is None:
            compiled = queue.kernels[self.grid.key]
            self.kernel = queue.context.cl.Kernel(compiled.owner, compiled.handle.function_name)
        arguments = [*queue.pointers(bound, self.grid), queue.table.memory, self.first_word, queue.frame]
        for position, argument in enumerate(arguments):
            self.kernel.set_arg(position, argument.handle if type(argument) is Memory else argument)
        rows.append([natives.launch, queue.context.queue.int_ptr, self.kernel.int_ptr, 1, 0, sizes, sizes + 8, 0, 0, 0])


class Looping:
    """A loop whose body is launches and other loops."""

    def __init__(self, context: Any, natives: Natives, body: Sequence[Any], times: int, stop: Operand | None) -> None:
        self.context, self.natives, self.body, self.times, self.stop = context, natives, body, times, stop
        self.pace = Pace(context)  # in rows of the script
        self.tried = False

    def write(self, rows: list[list[int]], bound: Bound, natives: Natives) -> None:
        first = len(rows)
        for action in self.body:
            action.write(rows, bound, natives)
        if self.stop is not None:  # a blocking read of one byte, whose target is filled in once the script has a place
            memory, offset = bound.bases[self.stop.base]
            source = memory.handle.int_ptr, True, offset + self.stop.offset, 1
            rows.append([natives.read, self.context.queue.int_ptr, *source, 0, 0, 0, 0])
        rows.append([0, self.times, 0, first, *[0] * 6])

    def __call__(self, bound: Bound) -> None:
        rows: list[list[int]] = []
        self.write(rows, bound, self.natives)
        script, at = np.array(rows, "int64"), np.zeros(1, "int64")
        if not self.tried and self.stop is None and self.times > 1:
            for action in self.body:  # Python takes the first step ever, so that a refused launch names its node
                action(bound)
            self.tried, script[-1, 2] = True, 1
        for k in np.flatnonzero(script[:, 0] == self.natives.read):
            script[k, 6] = script[k + 1, 4:].ctypes.data
        while True:
            start = time.perf_counter()
            if status := self.natives.play(script.ctypes.data, len(script), at.ctypes.data, self.pace.steps):
                reason = self.context.cl.status_code.to_string(status, "error %d")
                raise DeviceError(f"{self.context.name} could not enqueue a step of a loop: {reason}.")
            if at[0] == len(script):
                return
            self.pace.wait(start)


class OpenClQueue(Queue):
    context: Any

    def grid_action(self, grid: Grid) -> Action:
        return Launching(self, grid, len(self.words), super().grid_action(grid))

    def looped(self, body: Sequence[Action], times: int, stop: Operand | None) -> Action:
        natives = _natives(self.context.cl._cl.__file__)
        if natives is None or not all(isinstance(action, Launching | Looping) for action in body):
            return super().looped(body, times, stop)
        return Looping(self.context, natives, body, times, stop)
