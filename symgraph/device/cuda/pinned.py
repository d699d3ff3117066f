"""Transfers between host and device, through page-locked memory so that they are truly queued."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from symgraph.device.cuda.api import cu, driver
from symgraph.kernel.plan import aligned

HALF = 4 << 20  # bytes


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view("uint8")


class Pinned:
    """Uploads fill one half of a ring while the device drains the other. A third part receives downloads."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.address = int(cu.MemHostAlloc(3 * HALF, 0))
        self.memory = np.ctypeslib.as_array((ctypes.c_uint8 * (3 * HALF)).from_address(self.address))
        self.drained = [cu.EventCreate(driver().CUevent_flags.CU_EVENT_DISABLE_TIMING) for _ in range(2)]
        self.reset()

    def reset(self) -> None:
        """Note that the stream is idle."""
        self.half, self.used, self.wrapped = 0, 0, False

    def _room(self, size: int) -> int:
        if self.used + size > HALF:
            cu.EventRecord(self.drained[self.half], self.stream)
            if self.wrapped:
                cu.EventSynchronize(self.drained[1 - self.half])
            self.half, self.used, self.wrapped = 1 - self.half, 0, True
        start = self.half * HALF + self.used
        self.used += aligned(size)
        return start

    def upload(self, target: int, source: np.ndarray) -> None:
        data = _bytes(source)
        for done in range(0, len(data), HALF):
            piece = data[done : done + HALF]
            start = self._room(len(piece))
            self.memory[start : start + len(piece)] = piece
            cu.MemcpyHtoDAsync(target + done, self.address + start, len(piece), self.stream)

    def download(self, copies: Sequence[tuple[np.ndarray, int]]) -> None:
        """Fill each array from its device address, and wait for the stream once."""
        start, landed = 2 * HALF, []
        try:
            for target, source in copies:
                if start + target.nbytes > 3 * HALF:  # the driver pipelines large copies well by itself
                    cu.MemcpyDtoHAsync(target.ctypes.data, source, target.nbytes, self.stream)
                else:
                    cu.MemcpyDtoHAsync(self.address + start, source, target.nbytes, self.stream)
                    landed.append((target, self.memory[start : start + target.nbytes]))
                    start += aligned(target.nbytes)
        finally:  # no copy may outlive its target
            cu.StreamSynchronize(self.stream)
        self.reset()
        for target, data in landed:
            _bytes(target)[:] = data
