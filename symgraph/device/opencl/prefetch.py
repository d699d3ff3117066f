"""Uploads on a second OpenCL queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from symgraph.device.gpu.prefetch import HostBuffer, Prefetcher

if TYPE_CHECKING:
    import pyopencl

    from symgraph.device.opencl.context import OpenClContext

# Those of a whole upload, in order. All are kept, since pyopencl waits for a copy when its event is dropped.
Events: TypeAlias = "list[pyopencl.Event]"


class OpenClPrefetcher(Prefetcher["pyopencl.Buffer", Events]):
    """The last of an upload's events stands for them all, since the queue keeps their order."""

    context: OpenClContext

    def __init__(self, context: OpenClContext) -> None:
        super().__init__(context)
        self.cl = context.cl
        self.queue: pyopencl.CommandQueue = self.cl.CommandQueue(context.handle)

    def grow(self, buffer: HostBuffer[Events], size: int) -> None:
        # OpenCL has no word for pinning, but drivers pin the mapping of a buffer that they allocate on the host.
        memory = self.cl.Buffer(self.context.handle, self.cl.mem_flags.ALLOC_HOST_PTR, size)
        access = self.cl.map_flags.READ | self.cl.map_flags.WRITE
        buffer.host, _ = self.cl.enqueue_map_buffer(self.queue, memory, access, 0, (size,), "uint8")

    def queue_copies(self, copies: Sequence[tuple[pyopencl.Buffer, np.ndarray]], spare_event: Events | None) -> Events:
        computed = self.cl.enqueue_marker(self.context.queue)
        self.context.queue.flush()
        events = [computed]
        for target, staged in copies:
            events.append(self.cl.enqueue_copy(self.queue, target, staged, wait_for=[computed], is_blocking=False))
        self.queue.flush()
        return events

    def wait_on_host(self, event: Events) -> None:
        event[-1].wait()

    def wait_on_device(self, event: Events) -> None:
        self.cl.enqueue_barrier(self.context.queue, wait_for=event[-1:])
