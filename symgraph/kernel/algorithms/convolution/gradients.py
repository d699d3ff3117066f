"""The gradient of a convolution's images, which is also a transposed convolution.

Each pixel can gather what it is owed, or each pixel of the output can scatter what it owes. Gathering is a correlation
for each *phase*, which is the set of pixels that lie alike within a stride. It wastes work on the border's zeros.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from symgraph.dtype import DType
from symgraph.kernel.algorithms.convolution import choice, stencils
from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Sliding
from symgraph.kernel.algorithms.convolution.padding import among_zeros
from symgraph.kernel.algorithms.unfolding import MOST_ELEMENTS, contract
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.contraction import Axis, Contraction, Matrices
from symgraph.kernel.formulas import larger, typical
from symgraph.kernel.plan import Command, Launch, Region, copy, fill
from symgraph.kernel.planned import Planning, narrowed, pieces
from symgraph.kernel.view import dense_strides

MOST_PHASES = 8
MOST_SPREAD = 4  # pixels of the images for each of the output
CACHED_ELEMENTS = 2**19  # of what is yet to be scattered, on a CPU

# The time for each element, in multiplications.
PACK = 5
SCATTER = 24


def image_gradient(planning: Planning, sliding: Sliding, before: Sequence[int]) -> list[Command]:
    """Write `sliding.images`, which here lack their padding: so many zeros `before` each axis, and any number after."""
    if sliding.is_empty or 0 in sliding.images.shape:
        return [fill(sliding.images, 0, planning.nodes)]
    if stencils.suits(_exchanged(sliding)) and math.prod(sliding.stride) <= MOST_SPREAD:
        return _spread(planning, sliding, before)
    if _gathers(planning, sliding):
        return _gathered(planning, sliding, before)
    return _scattered(planning, sliding, before)


def _gathers(planning: Planning, sliding: Sliding) -> bool:
    phases = math.prod(sliding.stride)
    if phases > MOST_PHASES:
        return False
    channels = typical(sliding.channels)
    filters = typical(sliding.filter_count)
    if not planning.target.supports(Contraction, sliding.out.dtype):
        return typical(math.prod(sliding.window)) == 1
    waste = typical(math.prod(sliding.images.shape[SPATIAL:])) / (phases * typical(math.prod(sliding.pixels)))
    return waste * filters * (max(channels, stencils.FEW_FILTERS) + PACK) <= channels * (filters + SCATTER)


def _padded(planning: Planning, x: Region, before: Sequence[int], sizes: Sequence[int]) -> tuple[Region, Region]:
    """Room for `x` among zeros, and the part of it that is x's."""
    whole = inside = planning.room((*x.shape[:SPATIAL], *sizes), x.dtype)
    for axis, start in enumerate(before, SPATIAL):
        inside = inside.narrowed(axis, start, x.shape[axis])
    return whole, inside


def _exchanged(sliding: Sliding) -> Sliding:
    """With the filters' channels as filters, and so the other way round."""
    return sliding._replace(filters=sliding.filters.shuffled([0, 2, 1, *range(SPATIAL, len(sliding.filters.shape))]))


# Gathering


def _spread(planning: Planning, sliding: Sliding, before: Sequence[int]) -> list[Command]:
    """One correlation, of the gradient with zeros between its pixels. Stencils are quickest at a stride of 1."""
    filters = _exchanged(sliding).filters
    borders = []
    for axis, taps in enumerate(sliding.window):
        filters = filters.narrowed(SPATIAL + axis, taps - 1, taps, -1)
        borders.append((taps - 1) * sliding.dilation[axis] - before[axis])
    correlation = Sliding(sliding.out, filters, sliding.images, (1,) * len(borders), sliding.dilation)
    return among_zeros(planning, stencils.correlate, correlation, borders, sliding.stride)


class _Phase(NamedTuple):
    """Along one axis: the pixels `first`, `first + stride` and so on, and the taps that reach them, last first."""

    first: int
    pixels: int
    last_tap: int
    taps: int
    tap_step: int
    source: int  # the pixel of the output that the last tap joins to the first pixel; it may be in the border
    dilation: int


def _phases(size: int, window: int, before: int, stride: int, dilation: int) -> list[_Phase]:
    common = math.gcd(stride, dilation)
    tap_step = stride // common
    phases = []
    for first in range(stride):
        if first >= size:
            break
        reaching = [tap for tap in range(tap_step) if tap < window and (first + before - tap * dilation) % stride == 0]
        taps = -(-(window - reaching[0]) // tap_step) if reaching else 0
        last_tap = reaching[0] + (taps - 1) * tap_step if reaching else 0
        source = (first + before - last_tap * dilation) // stride
        phases.append(_Phase(first, -(-(size - first) // stride), last_tap, taps, tap_step, source, dilation // common))
    return phases


def _gathered(planning: Planning, sliding: Sliding, before: Sequence[int]) -> list[Command]:
    images = sliding.images
    axes = zip(images.shape[SPATIAL:], sliding.window, before, sliding.stride, sliding.dilation, strict=True)
    by_axis = [_phases(*axis) for axis in axes]

    borders = []
    sizes = []
    for phases, size in zip(by_axis, sliding.pixels, strict=True):
        reached = [phase for phase in phases if phase.taps]
        borders.append(larger(0, *[-phase.source for phase in reached]))
        ends = [phase.source + phase.pixels + (phase.taps - 1) * phase.dilation for phase in reached]
        sizes.append(borders[-1] + larger(size, *ends))
    commands: list[Command] = []
    gradient = sliding.out
    if tuple(sizes) != sliding.pixels:
        gradient, inside = _padded(planning, gradient, borders, sizes)
        commands += fill(gradient, 0, planning.nodes), copy(sliding.out, inside, planning.nodes)

    if any(not phase.taps for phases in by_axis for phase in phases):
        commands.append(fill(images, 0, planning.nodes))
    exchanged = _exchanged(sliding).filters
    for combined in itertools.product(*[[phase for phase in phases if phase.taps] for phases in by_axis]):
        source, filters, out = gradient, exchanged, images
        for axis, (phase, border, stride) in enumerate(zip(combined, borders, sliding.stride, strict=True), SPATIAL):
            source = source.narrowed(axis, border + phase.source, phase.pixels + (phase.taps - 1) * phase.dilation)
            filters = filters.narrowed(axis, phase.last_tap, phase.taps, -phase.tap_step)
            out = out.narrowed(axis, phase.first, phase.pixels, stride)
        dilation = tuple([phase.dilation for phase in combined])
        commands += choice.correlate(planning, Sliding(source, filters, out, (1,) * len(combined), dilation))
    return commands


# Scattering


@cache
def _scatter_body(dtype: DType) -> Body:
    k = BodyBuilder()
    value = k.operand(dtype)[0]
    k.scatter(k.operand(dtype), 0, value)
    return k.body()


def _scattered(planning: Planning, sliding: Sliding, before: Sequence[int]) -> list[Command]:
    """A product gives what each tap owes at each pixel, for a piece of the output at a time."""
    images = sliding.images
    sizes = []
    for axis, start in enumerate(before):
        reach = (sliding.pixels[axis] - 1) * sliding.stride[axis] + (sliding.window[axis] - 1) * sliding.dilation[axis]
        sizes.append(larger(reach + 1, start + images.shape[SPATIAL + axis]))
    is_padded = tuple(sizes) != images.shape[SPATIAL:]
    total, inside = _padded(planning, images, before, sizes) if is_padded else (images, images)
    commands: list[Command] = [fill(total, 0, planning.nodes)]

    lines = sliding.groups, sliding.channels, *sliding.window
    most = CACHED_ELEMENTS if planning.target.private_cache else MOST_ELEMENTS
    room = None
    for piece in pieces([sliding.batch, *sliding.pixels], max(most // typical(math.prod(lines)), 256)):
        gradient = narrowed(sliding.out, [0, *range(SPATIAL, len(images.shape))], piece)
        shape = *lines, *[span.length for span in piece]
        room = room or planning.room(shape, images.dtype)
        part = sliding._replace(images=total, out=gradient)
        moves = zip(piece, [total.strides[0], *part.pixel_steps], strict=True)
        part = part._replace(images=total.moved(sum([span.start * step for span, step in moves])))
        commands += _scatter_piece(planning, part, room.seen_as(shape, dense_strides(shape)))
    if is_padded:
        commands.append(copy(inside, images, planning.nodes))
    return commands


def _scatter_piece(planning: Planning, sliding: Sliding, owed: Region) -> list[Command]:
    """`owed` is room for (groups, channels, *window, batch, *pixels)."""
    images, filters, out = sliding.images.strides, sliding.filters.strides, sliding.out.strides
    batch_axis = 2 + len(sliding.window)
    rows = zip(owed.shape[1:batch_axis], filters[2:], owed.strides[1:batch_axis], strict=True)
    columns = zip(owed.shape[batch_axis:], [out[0], *out[SPATIAL:]], owed.strides[batch_axis:], strict=True)
    product = Matrices(
        sliding.filters,
        sliding.out,
        owed,
        batch=[Axis(sliding.groups, filters[0], out[1], owed.strides[0])],
        rows=[Axis(n, x=x, out=o) for n, x, o in rows],
        columns=[Axis(n, y=y, out=o) for n, y, o in columns],
        depth=[Axis(sliding.filter_count, x=filters[1], y=out[2])],
    )

    targets = sliding.images.seen_as(
        owed.shape, [*images[1:SPATIAL], *sliding.tap_steps, images[0], *sliding.pixel_steps]
    )
    apart = sorted([0, 1, batch_axis], key=lambda axis: -typical(owed.shape[axis]))  # no two of these collide
    taps = range(2, batch_axis)
    pixels = range(batch_axis + 1, len(owed.shape))
    # A load that overlaps a recent store waits for it. So a CPU goes through other images before the next tap.
    leading = 1 if planning.target.private_cache else len(apart)
    order = [*apart[:leading], *taps, *apart[leading:], *pixels]
    owed = owed.shuffled(order)
    scatter = Launch(
        _scatter_body(owed.dtype),
        owed.shape,
        [owed.at, targets.shuffled(order).at],
        [],
        planning.nodes,
        disjoint_axes=[order.index(axis) for axis in apart],
        leading_disjoint=leading,
        ordered=planning.target.deterministic,
    )
    return [*contract(planning, product), scatter]
