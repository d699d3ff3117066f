"""Uploads that overlap computation: a second queue, fed from two pinned buffers in turn."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from symgraph.device.cuda.api import cu, driver
from symgraph.device.cuda.context import NON_BLOCKING
from symgraph.device.gpu.array import GpuArray
from symgraph.kernel.plan import aligned


class Buffer:
    """Pinned host memory, and the latest upload from it."""

    def __init__(self) -> None:
        self.host = np.empty(0, "uint8")
        self.done: Any = None  # an event
        self.targets: list[Any] = []  # kept from the pool, which knows only of the compute queue


class Prefetcher:
    """While the device drains one buffer, the host fills the other."""

    def __init__(self, context: Any) -> None:
        self.context = context
        self.buffers = [Buffer(), Buffer()]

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
            copies = []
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

    def grow(self, buffer: Buffer, size: int) -> None:
        raise NotImplementedError

    def queue_copies(self, copies: Sequence[tuple[Any, np.ndarray]], spare_event: Any) -> Any:
        """An event after the copies. They follow the kernels queued so far, which may still use recycled targets."""
        raise NotImplementedError

    def wait_on_host(self, event: Any) -> None:
        raise NotImplementedError

    def wait_on_device(self, event: Any) -> None:
        raise NotImplementedError


class CudaPrefetcher(Prefetcher):
    def __init__(self, context: Any) -> None:
        super().__init__(context)
        with context.current:
            self.stream = int(cu.StreamCreate(NON_BLOCKING))

    def grow(self, buffer: Buffer, size: int) -> None:
        address, old = int(cu.MemHostAlloc(size, 0)), buffer.host
        buffer.host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        if old.size:
            cu.MemFreeHost(old.ctypes.data)

    def queue_copies(self, copies: Sequence[tuple[Any, np.ndarray]], spare_event: Any) -> Any:
        self.context.order(self.context.compute_stream, self.stream)
        for target, staged in copies:
            cu.MemcpyHtoDAsync(target, staged.ctypes.data, staged.nbytes, self.stream)
        event = cu.EventCreate(driver().CUevent_flags.CU_EVENT_DISABLE_TIMING) if spare_event is None else spare_event
        cu.EventRecord(event, self.stream)
        return event

    def wait_on_host(self, event: Any) -> None:
        cu.EventSynchronize(event)

    def wait_on_device(self, event: Any) -> None:
        cu.StreamWaitEvent(self.context.compute_stream, event, 0)


class OpenClPrefetcher(Prefetcher):
    def __init__(self, context: Any) -> None:
        super().__init__(context)
        self.cl = context.cl
        self.queue = self.cl.CommandQueue(context.handle)

    def grow(self, buffer: Buffer, size: int) -> None:
        # OpenCL has no word for pinning, but drivers pin the mapping of a buffer that they allocate on the host.
        memory = self.cl.Buffer(self.context.handle, self.cl.mem_flags.ALLOC_HOST_PTR, size)
        access = self.cl.map_flags.READ | self.cl.map_flags.WRITE
        buffer.host, _ = self.cl.enqueue_map_buffer(self.queue, memory, access, 0, (size,), "uint8")

    def queue_copies(self, copies: Sequence[tuple[Any, np.ndarray]], spare_event: Any) -> Any:
        events = [self.cl.enqueue_marker(self.context.queue)]
        self.context.queue.flush()
        for target, staged in copies:
            events.append(self.cl.enqueue_copy(self.queue, target, staged, wait_for=events[:1], is_blocking=False))
        self.queue.flush()
        return events  # all of them, since pyopencl waits for a copy when its event is dropped

    def wait_on_host(self, event: Any) -> None:
        event[-1].wait()

    def wait_on_device(self, event: Any) -> None:
        self.cl.enqueue_barrier(self.context.queue, wait_for=event[-1:])


@cache
def prefetcher(context: Any) -> Prefetcher:
    return {"cuda": CudaPrefetcher, "opencl": OpenClPrefetcher}[context.kind](context)
