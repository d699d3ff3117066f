"""Lay out temporaries in as few allocations as a device allows, reusing the space of those that have died."""

from __future__ import annotations

import bisect
from typing import NamedTuple

from symgraph.kernel.formulas import Sheet, larger, typical
from symgraph.kernel.plan import aligned

FIRST_SHARE = 4  # the first bank has only this fraction of an allocation, since devices put their scratch above it


class Block(NamedTuple):
    """The bytes of a temporary. `low` and `high` are its `start` and `end` in the call that the plan is made for."""

    low: int
    high: int
    start: int
    end: int
    floors: list[int]  # the end of each block that has lain just below it
    bank: int


class _Bank:
    """The blocks in one allocation, of at most `capacity` bytes.

    Each goes in the first gap that fits. If sizes are formulas, that settles only the order of the blocks, and each
    starts where the highest of those below it ends.
    """

    def __init__(self, number: int, capacity: int | None, sheet: Sheet | None) -> None:
        self.number = number
        self.capacity = capacity
        self.sheet = sheet
        self._live: list[Block] = []  # in order
        self._all: list[Block] = []

    def take(self, size: int) -> Block | None:
        room = typical(size)
        low = 0
        position = 0
        for above in self._live:
            if above.low - low >= room:
                break
            low = above.high
            position += 1
        if self.capacity is not None and low + room > self.capacity:
            return None
        start = low if self.sheet is None else self.sheet.promise(low)
        block = Block(
            low, low + room, start, start + size, [self._live[position - 1].end] if position else [], self.number
        )
        if position < len(self._live):
            self._live[position].floors.append(block.end)
        self._live.insert(position, block)
        self._all.append(block)
        return block

    def free(self, block: Block) -> None:
        del self._live[bisect.bisect_left(self._live, block.low, key=lambda each: each.low)]

    def finish(self) -> int:
        if self.sheet is None:
            return max([block.high for block in self._all], default=0)
        for block in self._all:
            self.sheet.fulfil(block.start, larger(0, *block.floors))
        size = larger(0, *[block.end for block in self._all])
        if self.capacity is not None:
            self.sheet.require(size <= self.capacity)
        return size


class Arena:
    """Hands out the blocks of one plan's temporaries. It holds no memory itself.

    They all lie in bank 0, unless the device has a `limit` on the bytes of one allocation.
    """

    def __init__(self, sheet: Sheet | None = None, limit: int | None = None) -> None:
        self.sheet = sheet
        self._limit = None if limit is None else aligned(limit)
        self._banks = [_Bank(0, None if limit is None else limit // FIRST_SHARE, sheet)]

    def take(self, size: int) -> Block:
        """`size` must be within the limit."""
        size = aligned(larger(size, 1))
        for bank in self._banks:
            if block := bank.take(size):
                return block
        self._banks.append(_Bank(len(self._banks), self._limit, self.sheet))
        block = self._banks[-1].take(size)
        assert block is not None
        return block

    def free(self, block: Block) -> None:
        self._banks[block.bank].free(block)

    def finish(self) -> int:
        """The bytes that bank 0 needs for a call. If there is a sheet, no block may be taken after this."""
        return self._banks[0].finish()

    def finish_annexes(self) -> list[int]:
        """Likewise for the other banks."""
        return [bank.finish() for bank in self._banks[1:]]
