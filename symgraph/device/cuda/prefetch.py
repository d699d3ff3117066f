"""Uploads on a second CUDA stream."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.device.cuda.api import Handle, cu, untimed_event
from symgraph.device.cuda.context import NON_BLOCKING, CudaContext
from symgraph.device.cuda.pinned import pinned_bytes
from symgraph.device.gpu.prefetch import HostBuffer, Prefetcher


class CudaPrefetcher(Prefetcher[int, Handle]):
    """Each buffer has one event, which is recorded again after each of its uploads."""

    context: CudaContext

    def __init__(self, context: CudaContext) -> None:
        super().__init__(context)
        with context.current:
            self.stream = int(cu.StreamCreate(NON_BLOCKING))

    def grow(self, buffer: HostBuffer[Handle], size: int) -> None:
        old = buffer.host
        buffer.host = pinned_bytes(size)
        if old.size:
            cu.MemFreeHost(old.ctypes.data)

    def queue_copies(self, copies: Sequence[tuple[int, np.ndarray]], spare_event: Handle | None) -> Handle:
        self.context.order(self.context.compute_stream, self.stream)
        for target, staged in copies:
            cu.MemcpyHtoDAsync(target, staged.ctypes.data, staged.nbytes, self.stream)
        event = untimed_event() if spare_event is None else spare_event
        cu.EventRecord(event, self.stream)
        return event

    def wait_on_host(self, event: Handle) -> None:
        cu.EventSynchronize(event)

    def wait_on_device(self, event: Handle) -> None:
        cu.StreamWaitEvent(self.context.compute_stream, event, 0)
