"""Lay out temporaries in one block of memory, reusing the space of those that have died."""

from __future__ import annotations

import bisect

from symgraph.kernel.plan import aligned


class Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, size: int) -> tuple[int, int]:
        """The first gap that fits, else new space at the end."""
        size = aligned(max(size, 1))
        for position, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.size:
                self._gaps[position : position + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
        return start, start + size

    def free(self, block: tuple[int, int]) -> None:
        start, end = block
        first = last = bisect.bisect(self._gaps, block)
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
