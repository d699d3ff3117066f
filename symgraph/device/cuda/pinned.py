"""Transfers between host and device, through page-locked memory so that they are truly queued."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from symgraph.device.cuda.api import cu, untimed_event
from symgraph.kernel.plan import aligned

HALF = 4 << 20  # bytes


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view("uint8")


def pinned_bytes(size: int) -> np.ndarray:
    """New page-locked memory. It lasts until it is given to cuMemFreeHost."""
    address = int(cu.MemHostAlloc(size, 0))
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class PinnedRing:
    """Uploads fill one half of a ring while the device drains the other. A third part receives downloads."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.memory = pinned_bytes(3 * HALF)
        self.address: int = self.memory.ctypes.data
        self.drained = [untimed_event(), untimed_event()]  # for each half
        self.reset()

    def reset(self) -> None:
        """Note that the stream is idle."""
        self.half = 0  # the one being filled
        self.used = 0  # its bytes
        self.wrapped = False  # the other half may still be draining

    def _room(self, size: int) -> int:
        """The offset of `size` bytes that no queued upload reads."""
        if self.used + size > HALF:
            cu.EventRecord(self.drained[self.half], self.stream)
            if self.wrapped:
                cu.EventSynchronize(self.drained[1 - self.half])
            self.half = 1 - self.half
            self.used = 0
            self.wrapped = True
        start = self.half * HALF + self.used
        self.used += aligned(size)
        return start

    def upload(self, target: int, source: np.ndarray) -> None:
        """Queue a copy of `source` to the device address `target`."""
        data = _bytes(source)
        for done in range(0, len(data), HALF):
            piece = data[done : done + HALF]
            start = self._room(len(piece))
            self.memory[start : start + len(piece)] = piece
            cu.MemcpyHtoDAsync(target + done, self.address + start, len(piece), self.stream)

    def download(self, copies: Sequence[tuple[np.ndarray, int]]) -> None:
        """Fill each array from its device address, and wait for the stream once."""
        start = 2 * HALF
        landed = []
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
