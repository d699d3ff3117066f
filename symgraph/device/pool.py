"""Device memory, recycled. Every user of it is on one in-order queue, so a block is reusable as soon as it is freed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class Memory:
    """A block of `size` bytes. It returns to its pool when the last reference goes; with no pool, `owner` has it."""

    def __init__(self, handle: Any, size: int, pool: Pool | None = None, owner: Any = None) -> None:
        self.handle, self.size, self.pool, self.owner = handle, size, pool, owner

    def __del__(self) -> None:
        if self.pool is not None:  # no driver call, since the collector may run at any moment
            self.pool.free.setdefault(_bucket(self.size), []).append(self.handle)


def _bucket(size: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar requests share blocks."""
    step = max(256, 1 << max(size.bit_length() - 4, 0))
    return max(1, -(-size // step)) * step


class Pool:
    """`allocate` raises MemoryError when the device is full."""

    def __init__(self, allocate: Callable[[int], Any], release: Callable[[Any], None], keep: int) -> None:
        self._allocate, self._release, self._keep = allocate, release, keep
        self.free: dict[int, list[Any]] = {}
        self.held = 0  # bytes taken from the driver, in use or not
        self._lock = threading.RLock()

    def take(self, size: int) -> Memory:
        bucket = _bucket(size)
        with self._lock:
            if blocks := self.free.get(bucket):
                return Memory(blocks.pop(), size, self)
            if self.idle() > self._keep:
                self.trim()
            try:
                handle = self._allocate(bucket)
            except MemoryError:
                self.trim()
                handle = self._allocate(bucket)
            self.held += bucket
            return Memory(handle, size, self)

    def idle(self) -> int:
        return sum(bucket * len(blocks) for bucket, blocks in list(self.free.items()))

    def trim(self) -> None:
        """Give every unused block back to the driver."""
        with self._lock:
            for bucket, blocks in list(self.free.items()):
                while blocks:
                    self._release(blocks.pop())
                    self.held -= bucket
