"""Device memory, recycled. Every user of it is on one in-order queue, so a block is reusable as soon as it is freed."""

from __future__ import annotations

import gc
import heapq
import itertools
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, final

from typing_extensions import TypeVar

# A driver's handle to memory: an address on CUDA, a buffer object on OpenCL. Code that serves any driver leaves it out.
H = TypeVar("H", default=Any)


@final
class Memory(Generic[H]):
    """A block of `size` bytes. It returns to its pool when the last reference goes.

    With no pool it is borrowed, and `owner` is whatever keeps it valid. `age` is its rank among the pool's allocations.
    """

    read_only = False  # the owner says so

    def __init__(
        self, handle: H, size: int, pool: MemoryPool[H] | None = None, owner: object = None, age: int = 0
    ) -> None:
        self.handle = handle
        self.size = size
        self.pool = pool
        self.owner = owner
        self.age = age

    def __del__(self) -> None:
        if self.pool is not None:  # no driver call, since the collector may run at any moment
            self.pool.returned.append((self.size, self.age, self.handle))


@lru_cache(4096)
def _bucket(size: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar requests share blocks."""
    step = max(256, 1 << max(size.bit_length() - 4, 0))
    return max(1, -(-size // step)) * step


class MemoryPool(Generic[H]):
    """Keeps freed blocks for reuse. If more than `keep` bytes lie idle and none fits, it gives them all back.

    The oldest free block of a size goes first, so that a repeated call meets the same addresses, as a graph needs.
    `allocate` must raise MemoryError when the device is full.
    """

    def __init__(
        self, allocate: Callable[[int], H], release: Callable[[H], None], keep: int, lock: threading.RLock
    ) -> None:
        self._allocate = allocate
        self._release = release
        self._keep = keep
        self._lock = lock
        self._ages = itertools.count()
        self._free: dict[int, list[tuple[int, H]]] = {}  # heaps of (age, handle), by bucket
        self.returned: list[tuple[int, int, H]] = []  # the (size, age, handle) of blocks on their way to those heaps
        self.held = 0  # bytes taken from the driver, in use or not

    def take(self, size: int) -> Memory[H]:
        bucket = _bucket(size)
        with self._lock:
            self._collect()
            if blocks := self._free.get(bucket):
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
            heapq.heappush(self._free.setdefault(_bucket(size), []), (age, handle))

    def idle(self) -> int:
        """The bytes that are held but not in use."""
        with self._lock:
            self._collect()
            return sum(bucket * len(blocks) for bucket, blocks in self._free.items())

    def trim(self) -> None:
        """Give every unused block back to the driver."""
        with self._lock:
            self._collect()
            for bucket, blocks in list(self._free.items()):
                while blocks:
                    _, handle = blocks.pop()
                    self._release(handle)
                    self.held -= bucket
