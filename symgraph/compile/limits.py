"""How fast a device can go, measured with our own GEMM and with a pass over a large array, once in each process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from symgraph.device.base import Device, Executable
from symgraph.device.cpu.device import CPU
from symgraph.device.registry import get_context
from symgraph.dtype import as_dtype
from symgraph.graph.basic import Variable, on_behalf_of, toposort
from symgraph.kernel.plan import Plan, Stopwatch
from symgraph.kernel.target import Target
from symgraph.link.code import Options, generate
from symgraph.link.partition import Segment
from symgraph.link.thunks import NativeThunk
from symgraph.ops.dot import Dot
from symgraph.ops.type import TensorType

SIDES = (64, 128, 256, 512, 1024, 2048, 4096)  # of square matrices
ROW = 4096  # words
ROWS = (2**3, 2**6, 2**9, 2**11, 2**13)  # up to 256 MiB, which few caches hold
ENOUGH = 0.02  # seconds; once a run takes this long, no larger size is tried
RUNS = 3


class _Trial:
    """One op on a device, timed by the device's own clock, so that transfers do not count."""

    def __init__(self, device: Device, inputs: list[Variable], output: Variable) -> None:
        self.device = device
        self.thunk = NativeThunk(generate(Segment(device, toposort([output]), inputs, [output]), {}, Options()))
        self.thunk.prepare = self._prepare
        self.stopwatch: Stopwatch

    def _prepare(self, plan: Plan, sizes: Sequence[int]) -> Executable:
        self.stopwatch = self.device.stopwatch(len(plan.commands) + 1)
        return self.device.prepare(plan.with_marks(self.stopwatch))

    def shortest(self, arrays: Sequence[np.ndarray]) -> tuple[float, float]:
        """The least seconds of a few runs: on the device, and as the host waited for them."""
        on_device = []
        waited = []
        for _ in range(RUNS):
            began = time.perf_counter()
            self.thunk(arrays)
            on_device.append(self.stopwatch.read()[-1])
            waited.append(time.perf_counter() - began)
        return min(on_device), min(waited)

    def rates(self, sizes: Iterable[int], make: Callable[[int], tuple[list[np.ndarray], int]]) -> list[float]:
        """The work done in a second at each of growing `sizes`. `make` gives the arguments for one, and its work."""
        rates = []
        for size in sizes:
            try:
                arrays, work = make(size)
                seconds, waited = self.shortest(arrays)
            except MemoryError:
                break
            if seconds > 0:
                rates.append(work / seconds)
            if seconds > ENOUGH or waited > 5 * ENOUGH:
                break
        return rates


def _device(name: str) -> Device:
    return CPU if name == CPU.name else get_context(name)


def gemm_limit(device: str, dtype: str) -> float | None:
    """The operations in a second of the quickest square product. None if that cannot be measured."""
    return _gemm_limit(device, dtype, _device(device).target())


def memory_limit(device: str) -> float | None:
    """The bytes read in a second from the largest array that was tried. None if that cannot be measured."""
    return _memory_limit(device, _device(device).target())


@cache
def _gemm_limit(device: str, dtype: str, target: Target) -> float | None:
    """`target` holds the flags that the result depends on, such as the threads."""

    def make(side: int) -> tuple[list[np.ndarray], int]:
        return [np.ones((side, side), as_dtype(dtype).numpy)] * 2, 2 * side**3

    with on_behalf_of(None, rewriting=True):
        x, y = (TensorType(dtype, (False, False)).make_variable() for _ in range(2))
        product = Dot()(x, y)
    try:
        return max(_Trial(_device(device), [x, y], product).rates(SIDES, make), default=None)
    except RuntimeError:  # the driver failed, or Python is shutting down and will start no thread to compile
        return None


@cache
def _memory_limit(device: str, target: Target) -> float | None:
    def make(rows: int) -> tuple[list[np.ndarray], int]:
        array = np.ones((rows, ROW), "int64")
        return [array], math.prod(array.shape) * array.itemsize

    with on_behalf_of(None, rewriting=True):
        x = TensorType("int64", (False, False)).make_variable()
        totals = x.sum(axis=1)
    try:
        rates = _Trial(_device(device), [x], totals).rates(ROWS, make)
    except RuntimeError:
        return None
    return rates[-1] if rates else None
