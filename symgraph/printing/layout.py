"""Lay boxes out in rows, so that arrows point down, seldom cross and go around boxes. The work is near linear."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

GAP = 16  # the room beside a box
LANE = 7  # the room for an arrow that passes through a row
MOST_LANES = 40_000  # over all rows; the longest arrows beyond that are drawn straight
SWEEPS = 4


class Layout(NamedTuple):
    """Each box's row and centre. `lanes[k]` is where the arrows from box `k` pass through each of the next rows."""

    rows: list[int]
    centres: list[float]
    lanes: list[list[float]]


def _rows(sources: Sequence[Sequence[int]], readers: Sequence[Sequence[int]]) -> list[int]:
    """As high as can be; then a box sinks towards its readers, if that shortens more arrows than it lengthens."""
    rows: list[int] = []
    for above in sources:
        rows.append(1 + max((rows[k] for k in above), default=-1))
    for k in reversed(range(len(rows))):
        tethers = {j for j in sources[k] if sources[j] or len(readers[j]) > 1}
        if readers[k] and len(tethers) <= len(readers[k]):
            rows[k] = min(rows[j] for j in readers[k]) - 1
    return rows


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _spread(wanted: Sequence[float], widths: Sequence[float]) -> list[float]:
    """The centres nearest to `wanted`, in order and without overlap. Neighbours that collide move as one block."""
    offsets = []
    edge = 0.0
    blocks: list[tuple[float, int]] = []  # the sum of the shifts that its members want, and their number
    for centre, width in zip(wanted, widths, strict=True):
        offsets.append(edge + width / 2)
        edge += width
        total = centre - offsets[-1]
        count = 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier_total, earlier_count = blocks.pop()
            total += earlier_total
            count += earlier_count
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    return [offset + shift for offset, shift in zip(offsets, shifts, strict=True)]


def layout(sources: Sequence[Sequence[int]], box_widths: Sequence[float]) -> Layout:
    """`sources[k]` lists the earlier boxes that box `k` reads."""
    count = len(sources)
    readers: list[list[int]] = [[] for _ in sources]
    for k, above in enumerate(sources):
        for j in dict.fromkeys(above):
            readers[j].append(k)
    rows = _rows(sources, readers)

    # A lane is a thin box in each row that it crosses. All the arrows from one box share it.
    spans = [max((rows[j] for j in readers[k]), default=rows[k] + 1) - rows[k] - 1 for k in range(count)]
    widths = [width + GAP for width in box_widths]
    lanes = [range(0)] * count
    up: list[list[int]] = [[] for _ in sources]
    for k in sorted(range(count), key=spans.__getitem__):
        if len(rows) + spans[k] <= count + MOST_LANES:
            lanes[k] = range(len(rows), len(rows) + spans[k])
            rows += range(rows[k] + 1, rows[k] + 1 + spans[k])
            widths += [LANE] * spans[k]
            up += [[j] for j in [k, *lanes[k]][:-1]]
        for j in readers[k]:
            crossed = rows[j] - rows[k] - 1
            up[j].append(lanes[k][crossed - 1] if crossed and lanes[k] else k)
    down: list[list[int]] = [[] for _ in rows]
    members: list[list[int]] = [[] for _ in range(max(rows, default=0) + 1)]
    for k, row in enumerate(rows):
        members[row].append(k)
        for j in up[k]:
            down[j].append(k)

    centres = [0.0] * len(rows)
    both = [above + below for above, below in zip(up, down, strict=True)]
    for sweep, neighbours in enumerate([up, down] * SWEEPS + [both] * SWEEPS):
        for line in reversed(members) if sweep % 2 else members:
            wanted = {k: _mean([centres[j] for j in neighbours[k] or [k]]) for k in line}
            line.sort(key=wanted.__getitem__)
            for k, centre in zip(line, _spread([wanted[k] for k in line], [widths[k] for k in line]), strict=True):
                centres[k] = centre
    return Layout(rows[:count], centres[:count], [[centres[j] for j in lane] for lane in lanes])
