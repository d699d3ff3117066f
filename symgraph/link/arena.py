"""Lay out temporaries in one block of memory, reusing the space of those that have died."""

from __future__ import annotations

import bisect

from symgraph.kernel.plan import aligned


class Arena:
    """Hands out the blocks of one plan's temporaries, each a (start, end) in bytes. It holds no memory itself.

    `size` is what the device must provide for a call. Like all of binding, this may be run on `Traced` ints.
    """

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # in order, and never adjacent

    def take(self, size: int) -> tuple[int, int]:
        """The first gap that fits, or that can grow because it is at the end; else new space."""
        size = aligned(max(size, 1))
        for position, (start, end) in enumerate(self._gaps):
            room = end - start
            if room >= size or end == self.size:
                if room > size:
                    self._gaps[position] = start + size, end
                else:
                    del self._gaps[position]
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
        return start, start + size

    def free(self, block: tuple[int, int]) -> None:
        """Make a gap of the block, joined to any gap on either side."""
        gaps = self._gaps
        start, end = block
        position = bisect.bisect(gaps, block)
        if position > 0:
            earlier_start, earlier_end = gaps[position - 1]
            if earlier_end == start:
                start = earlier_start
                position -= 1
                del gaps[position]
        if position < len(gaps):
            later_start, later_end = gaps[position]
            if later_start == end:
                end = later_end
                del gaps[position]
        gaps.insert(position, (start, end))
