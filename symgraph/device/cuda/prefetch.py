"""Uploads on a second CUDA stream."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.device.cuda.api import cu, driver
from symgraph.device.cuda.context import NON_BLOCKING
from symgraph.device.gpu.prefetch import Buffer, Prefetcher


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
