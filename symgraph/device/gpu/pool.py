"""Device memory, recycled. Every user of it is on one in-order queue, so a block is reusable as soon as it is freed."""

from __future__ import annotations

import gc
import heapq
import itertools
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any


class Memory:
    """A block of `size` bytes. It returns to its pool when the last reference goes; with no pool, `owner` has it."""

    def __init__(self, handle: Any, size: int, pool: Pool | None = None, owner: Any = None, age: int = 0) -> None:
        self.handle, self.size, self.pool, self.owner, self.age = handle, size, pool, owner, age

    def __del__(self) -> None:
        if self.pool is not None:  # no driver call, since the collector may run at any moment
            self.pool.returned.append((self.size, self.age, self.handle))


@lru_cache(4096)
def _bucket(size: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar requests share blocks."""
    step = max(256, 1 << max(size.bit_length() - 4, 0))
    return max(1, -(-size // step)) * step


class Pool:
    """`allocate` raises MemoryError when the device is full.

    The oldest free block of a size goes first, so that a repeated call meets the same addresses, as a graph needs.
    """

    def __init__(
        self, allocate: Callable[[int], Any], release: Callable[[Any], None], keep: int, lock: Any = None
    ) -> None:
        self._allocate, self._release, self._keep = allocate, release, keep
        self.free: dict[int, list[tuple[int, Any]]] = {}  # heaps of (age, handle), by size
        self.returned: list[tuple[int, int, Any]] = []
        self._ages = itertools.count()
        self.held = 0  # bytes taken from the driver, in use or not
        self._lock = lock or threading.RLock()

    def take(self, size: int) -> Memory:
        bucket = _bucket(size)
        with self._lock:
            self._collect()
            if blocks := self.free.get(bucket):
                age, handle = heapq.heappop(blocks)
                return Memory(handle, size, self, age=age)
            if self.idle() > self._keep:
                self.trim()
            try:
                handle = self._allocate(bucket)
            except MemoryError:
                gc.collect()  # dead functions hold their arrays in cycles
                self.trim()
                handle = self._allocate(bucket)
            self.held += bucket
            return Memory(handle, size, self, age=next(self._ages))

    def _collect(self) -> None:
        while self.returned:
            size, age, handle = self.returned.pop()
            heapq.heappush(self.free.setdefault(_bucket(size), []), (age, handle))

    def idle(self) -> int:
        with self._lock:
            self._collect()
            return sum(bucket * len(blocks) for bucket, blocks in self.free.items())

    def trim(self) -> None:
        """Give every unused block back to the driver."""
        with self._lock:
            self._collect()
            for bucket, blocks in list(self.free.items()):
                while blocks:
                    self._release(blocks.pop()[1])
                    self.held -= bucket
