"""Lay out temporaries in one block of memory, reusing the space of those that have died."""

from __future__ import annotations

import bisect
from typing import NamedTuple

from symgraph.kernel.formulas import Sheet, larger, typical
from symgraph.kernel.plan import aligned


class Block(NamedTuple):
    """The bytes of a temporary. `low` and `high` are its `start` and `end` in the call that the plan is made for."""

    low: int
    high: int
    start: int
    end: int
    floors: list[int]  # the end of each block that has lain just below it


class Arena:
    """Hands out the blocks of one plan's temporaries. It holds no memory itself.

    Each goes in the first gap that fits. If sizes are formulas, that settles only the order of the blocks, and each
    starts where the highest of those below it ends.
    """

    def __init__(self, sheet: Sheet | None = None) -> None:
        self.sheet = sheet
        self._live: list[Block] = []  # in order
        self._all: list[Block] = []

    def take(self, size: int) -> Block:
        size = aligned(larger(size, 1))
        room = typical(size)
        low = 0
        position = 0
        for above in self._live:
            if above.low - low >= room:
                break
            low = above.high
            position += 1
        start = low if self.sheet is None else self.sheet.promise(low)
        block = Block(low, low + room, start, start + size, [self._live[position - 1].end] if position else [])
        if position < len(self._live):
            self._live[position].floors.append(block.end)
        self._live.insert(position, block)
        self._all.append(block)
        return block

    def free(self, block: Block) -> None:
        del self._live[bisect.bisect_left(self._live, block.low, key=lambda each: each.low)]

    def finish(self) -> int:
        """What the device must provide for a call. If there is a sheet, no block may be taken after this."""
        if self.sheet is None:
            return max([block.high for block in self._all], default=0)
        for block in self._all:
            self.sheet.fulfil(block.start, larger(0, *block.floors))
        return larger(0, *[block.end for block in self._all])
