"""Uploads that overlap computation: a second queue, fed from two pinned buffers in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.pool import H, Memory
from symgraph.kernel.plan import aligned

E = TypeVar("E", default=Any)  # a driver's event: a point in a queue, which the host or another queue can wait for


class HostBuffer(Generic[E]):
    """Pinned host memory, and the latest upload from it."""

    def __init__(self) -> None:
        self.host: np.ndarray = np.empty(0, "uint8")
        self.done: E | None = None
        self.targets: list[Memory] = []  # kept from the pool, which knows only of the compute queue


class Prefetcher(Generic[H, E]):
    """While the device drains one buffer, the host fills the other. A driver provides the methods after `start`."""

    def __init__(self, context: GpuContext[H]) -> None:
        self.context = context
        self.buffers: list[HostBuffer[E]] = [HostBuffer(), HostBuffer()]

    def start(self, values: Sequence[np.ndarray]) -> Callable[[], list[GpuArray]]:
        """Begin to upload copies of `values`. The result gives the arrays, and makes later kernels wait for them."""
        with self.context.current:
            arrays = [GpuArray.empty(self.context, value.shape, value.dtype.name) for value in values]
            self.buffers.reverse()
            buffer = self.buffers[0]
            if buffer.done is not None:
                self.wait_on_host(buffer.done)
            *offsets, size = accumulate((aligned(value.nbytes) for value in values), initial=0)
            if size > buffer.host.size:
                self.grow(buffer, size)
            copies: list[tuple[H, np.ndarray]] = []
            for value, array, offset in zip(values, arrays, offsets, strict=True):
                if value.size:
                    staged = buffer.host[offset : offset + value.nbytes]
                    staged.view(array.dtype).reshape(value.shape)[...] = value
                    copies.append((array.memory.handle, staged))
            buffer.targets = [array.memory for array in arrays]
            done = buffer.done = self.queue_copies(copies, buffer.done)

        def finish() -> list[GpuArray]:
            with self.context.current:
                self.wait_on_device(done)
            return arrays

        return finish

    def grow(self, buffer: HostBuffer[E], size: int) -> None:
        """Replace `buffer.host` with `size` pinned bytes."""
        raise NotImplementedError

    def queue_copies(self, copies: Sequence[tuple[H, np.ndarray]], spare_event: E | None) -> E:
        """An event after the copies. They follow the kernels queued so far, which may still use recycled targets."""
        raise NotImplementedError

    def wait_on_host(self, event: E) -> None:
        """Return once `event` has happened."""
        raise NotImplementedError

    def wait_on_device(self, event: E) -> None:
        """Make the compute queue wait for `event`."""
        raise NotImplementedError
