"""Time each command of a plan, by the device's own clock."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.device.base import Device
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import Entry, Table
from symgraph.device.cuda.api import cu
from symgraph.device.cuda.context import Resource
from symgraph.device.cuda.replay import Uncaptured
from symgraph.kernel.plan import Command, Plan, Routine


class Stopwatch:
    """`count` marks, each set when the device gets to it."""

    def __init__(self, device: Any, count: int) -> None:
        self.device = device
        self.marks: Any = [None] * count

    def encode(self, encoder: Any, number: int) -> Sequence[Any]:
        raise NotImplementedError

    def read(self) -> list[float]:
        """The seconds from the first mark to each, in the latest run."""
        raise NotImplementedError


class HostWatch(Stopwatch):
    def __init__(self, device: Any, count: int) -> None:
        self.marks = np.zeros((count, 2), "int64")  # timespecs

    def encode(self, encoder: Table, number: int) -> Sequence[Entry]:
        clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
        arguments = [
            word for value in (time.CLOCK_MONOTONIC, self.marks[number].ctypes.data) for word in (0, 0, 0, value, 0)
        ]
        return [Entry(runtime().addresses["foreign"], encoder.words([clock, -1, 2, *arguments]), 1, 1)]

    def read(self) -> list[float]:
        return ((self.marks - self.marks[0]) @ [1, 1e-9]).tolist()


class OpenClWatch(Stopwatch):
    def encode(self, encoder: Any, number: int) -> Sequence[Any]:
        def mark(bound: Any) -> None:
            self.marks[number] = self.device.cl.enqueue_marker(self.device.queue)

        return [mark]

    def read(self) -> list[float]:
        self.device.synchronize()
        return [(event.profile.end - self.marks[0].profile.end) * 1e-9 for event in self.marks]


class CudaWatch(Stopwatch):
    def encode(self, encoder: Any, number: int) -> Sequence[Any]:
        with self.device.current:
            event = self.marks[number] = Resource(self.device, cu.EventCreate(0), cu.EventDestroy)
        return [Uncaptured(lambda bound: cu.EventRecord(event.handle, self.device.stream))]

    def read(self) -> list[float]:
        with self.device.current:
            self.device.synchronize()
            return [cu.EventElapsedTime(self.marks[0].handle, event.handle) * 1e-3 for event in self.marks]


def with_marks(plan: Plan, device: Device) -> tuple[Plan, Stopwatch]:
    """The plan with a mark before each command and after the last."""
    kinds = {"cpu": HostWatch, "opencl": OpenClWatch, "cuda": CudaWatch}
    watch = kinds[getattr(device, "kind", "cpu")](device, len(plan.commands) + 1)
    commands: list[Command] = []
    for number in range(len(plan.commands) + 1):
        options = {"binder": lambda encoder, call, number=number: watch.encode(encoder, number)}
        commands += [Routine("mark", [], options, list, ()), *plan.commands[number : number + 1]]
    first_commit = None if plan.first_commit is None else 2 * plan.first_commit
    return plan._replace(commands=commands, first_commit=first_commit), watch
