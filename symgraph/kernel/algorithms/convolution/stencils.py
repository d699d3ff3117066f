"""Convolutions with too few filters in a group to fill the tile of a product. Lanes are neighbouring pixels."""

from __future__ import annotations

import math
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from symgraph.dtype import INT64, DType
from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Sliding
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import Expr, const, fma, minimum
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import NO_MEMORY, Command, Launch, Operand, Region
from symgraph.kernel.planned import Planning

FEW_FILTERS = 4
MOST_UNROLLED = 7  # rows of a window
SUMS = 8  # vectors of them, enough to hide the latency of a multiplication
PLENTY = 8  # positions along an axis, for threads to share


def suits(sliding: Sliding) -> bool:
    return sliding.out.dtype.is_float and typical(sliding.filter_count) <= FEW_FILTERS


def _with_rows(sliding: Sliding) -> Sliding:
    """With at least two spatial axes."""
    if len(sliding.window) > 1:
        return sliding

    def widened(x: Region) -> Region:
        return x.seen_as((*x.shape[:SPATIAL], 1, x.shape[-1]), (*x.strides[:SPATIAL], 0, x.strides[-1]))

    images, filters, out = map(widened, (sliding.images, sliding.filters, sliding.out))
    return Sliding(images, filters, out, (1, *sliding.stride), (1, *sliding.dilation))


class _Rows(NamedTuple):
    """What a kernel has written out in full along the axis before the last."""

    results: int
    taps: int
    stride: int
    dilation: int


def _unrolled_taps(sliding: Sliding) -> int:
    taps = sliding.window[-2]
    return int(taps) if taps <= MOST_UNROLLED else 1


@cache
def _correlation_body(factors: DType, result: DType, rows: _Rows, loops: int) -> Body:
    """Each point computes a few rows, one block of columns after another. Rows of the images serve several of them.

    The last block along either axis overlaps the one before, rather than overhang.
    """
    k = BodyBuilder()
    dtype = result.compute
    images, filters, out = map(k.operand, (factors, factors, result))
    row = minimum(k.position(), k.word(INT64))
    blocks, width, last_column = (k.word(INT64) for _ in range(3))
    image_across, image_down, out_across, out_down, filter_down = (k.word(INT64) for _ in range(5))
    with k.loop(0, blocks) as block:
        column = minimum(block * width, last_column)
        sums = [k.local(const(0, dtype)) for _ in range(rows.results)]
        pixel = row * rows.stride * image_down + column * image_across
        tap: Expr = const(0, INT64)
        with ExitStack() as nest:
            for _ in range(loops):
                step = nest.enter_context(k.loop(0, k.word(INT64)))
                pixel += step * k.word(INT64)
                tap += step * k.word(INT64)
            for t in range(rows.taps):
                weight = filters[tap + filter_down * t].cast(dtype)
                for r, total in enumerate(sums):
                    value = images[pixel + image_down * (r * rows.stride + t * rows.dilation)].cast(dtype)
                    total.set(fma(value, weight, total.get()))
        for r, total in enumerate(sums):
            k.store(out, (row + r) * out_down + column * out_across, total.get().cast(result))
    return k.body()


def _block(planning: Planning, sliding: Sliding) -> tuple[int, int]:
    """The rows and columns that a kernel computes at once."""
    *_, height, width = sliding.pixels
    if not planning.target.vectorises:
        return 1, width
    lanes = planning.target.vector_bytes // sliding.out.dtype.size
    most = SUMS
    if width >= 2 * lanes:
        width = 2 * lanes
        most = SUMS // 2
    elif width >= lanes:
        width = lanes
    turns = -(-typical(height) // most)
    rows = -(-typical(height) // turns)
    return (rows if rows <= height else 1), width


def _threads_first(launch: Launch, candidates: int) -> Launch:
    """Lead with the first of the leading axes that is long enough to share out."""
    long = [axis for axis in range(candidates) if typical(launch.extents[axis]) >= PLENTY]
    first = long[0] if long else max(range(candidates), key=lambda axis: typical(launch.extents[axis]))
    order = [first, *[axis for axis in range(len(launch.extents)) if axis != first]]
    operands = [each._replace(strides=tuple([each.strides[axis] for axis in order])) for each in launch.operands]
    return launch._replace(extents=tuple([launch.extents[axis] for axis in order]), operands=operands)


def correlate(planning: Planning, sliding: Sliding) -> list[Command]:
    sliding = _with_rows(sliding)
    images, filters, out = sliding.images, sliding.filters, sliding.out
    *planes, height, width = sliding.pixels
    results, columns = _block(planning, sliding)
    rows = _Rows(results, _unrolled_taps(sliding), sliding.stride[-2], sliding.dilation[-2])

    counts = [sliding.channels, *sliding.window[:-2], sliding.window[-2] // rows.taps, sliding.window[-1]]
    steps = zip(counts, [images.strides[2], *sliding.tap_steps], filters.strides[2:], strict=True)
    loops = [loop for loop in steps if loop[0] != 1]
    words = [height - results, -(-width // columns), columns, width - columns]
    words += sliding.pixel_steps[-1], images.strides[-2], out.strides[-1], out.strides[-2], filters.strides[-2]
    words += [word for loop in loops for word in loop]

    still = [0] * len(planes)
    extents = sliding.batch, sliding.groups, *planes, -(-height // results), sliding.filter_count, columns
    operands = [
        images.walked(*images.strides[:2], *sliding.pixel_steps[:-2], 0, 0, sliding.pixel_steps[-1]),
        filters.walked(0, filters.strides[0], *still, 0, filters.strides[1], 0),
        out.walked(*out.strides[:2], *out.strides[SPATIAL:-2], 0, out.strides[2], out.strides[-1]),
        Operand(NO_MEMORY, 0, 0, (0, 0, *still, results, 0, 0)),
    ]
    body = _correlation_body(images.dtype, out.dtype, rows, len(loops))
    trips = -(-width // columns) * math.prod([count for count, _, _ in loops])
    launch = Launch(body, extents, operands, words, planning.nodes, trips=trips)
    return [_threads_first(launch, len(extents) - 2)]


@cache
def _gradient_body(factors: DType, result: DType, taps: int, keeps_order: bool) -> Body:
    """A sum for each of a column of taps. A local makes the loops stay in the order given."""
    k = BodyBuilder()
    gradient = k.operand(factors)[0].cast(result.compute)
    if keeps_order:
        gradient = k.keep(gradient)
    pixels = [k.operand(factors)[0].cast(result.compute) for _ in range(taps)]
    for pixel in pixels:
        k.reduce(k.operand(result), "add", gradient * pixel)
    return k.body()


def filter_gradient(planning: Planning, sliding: Sliding) -> list[Command]:
    sliding = _with_rows(sliding)
    images, filters, out = sliding.images, sliding.filters, sliding.out
    taps = _unrolled_taps(sliding)
    window = [*sliding.window[:-2], sliding.window[-2] // taps, sliding.window[-1]]
    still = [0] * len(window)

    extents = *filters.shape[:SPATIAL], *window, sliding.batch, *sliding.pixels
    operands = [out.walked(out.strides[1], out.strides[2], 0, *still, out.strides[0], *out.strides[SPATIAL:])]
    walk = images.strides[1], 0, images.strides[2], *sliding.tap_steps, images.strides[0], *sliding.pixel_steps
    operands += [images.moved(t * sliding.tap_steps[-2]).walked(*walk) for t in range(taps)]
    operands += [filters.moved(t * filters.strides[-2]).walked(*filters.strides, 0, *still) for t in range(taps)]
    body = _gradient_body(out.dtype, filters.dtype, taps, planning.target.vectorises)
    return [Launch(body, extents, operands, [], planning.nodes)]
