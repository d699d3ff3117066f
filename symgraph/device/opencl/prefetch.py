"""Uploads on a second OpenCL queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.device.gpu.prefetch import Buffer, Prefetcher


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
