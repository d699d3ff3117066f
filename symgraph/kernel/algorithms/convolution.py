"""Convolution and its two gradients, in any number of dimensions, as matrix products.

A few images at a time are unfolded into a matrix with a row for each filter tap and a column for each output pixel.
An image too large for that goes a few rows at a time, so scratch memory is bounded.
On a CPU each thread takes its own part of the batch through all these steps, so that the matrix stays in its cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel.algorithms.matmul import matmul
from symgraph.kernel.expr import Affine, along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View, dense_strides

CACHED_ELEMENTS = 2**16  # a CPU wants the unfolded matrix to stay in its cache,
FEWEST_COLUMNS = 256  # unless that leaves too few columns to repay packing the filters
MOST_ELEMENTS = 2**24  # the bound on scratch memory, which a GPU uses in full
ROW_GAP = 16  # rows that lay a power of two apart would compete for the same few cache lines


class Geometry(NamedTuple):
    """The sizes of a convolution. `channels` and `filters` count those of one group."""

    batch: Dim
    groups: int
    channels: Dim
    filters: Dim
    image: tuple[Dim, ...]
    window: tuple[Dim, ...]
    out: tuple[Dim, ...]
    padding: tuple[tuple[Dim, Dim], ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    flip: bool

    @property
    def padded(self) -> tuple[Dim, ...]:
        return tuple(size + before + after for size, (before, after) in zip(self.image, self.padding, strict=True))

    @property
    def taps(self) -> Dim:
        return self.channels * dim.product(self.window)


def forward(ctx: Lowering, sizes: Geometry, images: View, filters: View) -> View:
    """The convolution, as (batch, groups * filters, *out)."""
    images = _padded(ctx, sizes, images)
    weights = _filter_matrix(ctx, sizes, filters)
    out = ctx.empty((sizes.batch, sizes.groups * sizes.filters, *sizes.out), images.dtype)
    with _chunks(ctx, sizes, _cut(ctx, sizes), images.dtype) as chunk:
        ctx.assign(chunk.unfolded, chunk.patches(images))
        matmul(ctx, weights, chunk.columns, into=chunk.product, add=False)
        ctx.assign(chunk.pixels(out), chunk.result)
    return out


def filter_gradient(ctx: Lowering, sizes: Geometry, images: View, gradient: View) -> View:
    """The gradient of the filters, given that of the output. Each part of the batch keeps a total of its own."""
    images = _padded(ctx, sizes, images)
    cut = _cut(ctx, sizes)
    totals = ctx.full((cut.parts, sizes.groups, sizes.filters, sizes.taps), 0, images.dtype)
    with _chunks(ctx, sizes, cut, images.dtype) as chunk:
        ctx.assign(chunk.unfolded, chunk.patches(images))
        ctx.assign(chunk.result, chunk.pixels(gradient))
        matmul(ctx, chunk.product, chunk.columns.shuffle((0, 2, 1)), into=totals.pick(0, chunk.part))
    shape = sizes.groups * sizes.filters, sizes.channels, *sizes.window
    if cut.parts == 1:
        return ctx.reshape(totals, shape)
    totals = ctx.reshape(totals, (cut.parts, *shape))
    return ctx.reduce(totals.shape, [0], "add", lambda *i: totals[i])


def image_gradient(ctx: Lowering, sizes: Geometry, filters: View, gradient: View) -> View:
    """The gradient of the images, given that of the output."""
    weights = _filter_matrix(ctx, sizes, filters).shuffle((0, 2, 1))
    total = ctx.full((sizes.batch, sizes.groups, sizes.channels, *sizes.padded), 0, filters.dtype)
    with _chunks(ctx, sizes, _cut(ctx, sizes), filters.dtype) as chunk:
        ctx.assign(chunk.result, chunk.pixels(gradient))
        matmul(ctx, weights, chunk.product, into=chunk.columns, add=False)
        chunk.fold(ctx, total)
    return _interior(sizes, ctx.reshape(total, (sizes.batch, sizes.groups * sizes.channels, *sizes.padded)))


def _filter_matrix(ctx: Lowering, sizes: Geometry, filters: View) -> View:
    return ctx.reshape(filters, (sizes.groups, sizes.filters, sizes.taps))


def _interior(sizes: Geometry, padded: View) -> View:
    for axis, (size, (before, _)) in enumerate(zip(sizes.image, sizes.padding, strict=True), 2):
        padded = padded.narrow(axis, before, size)
    return padded


def _padded(ctx: Lowering, sizes: Geometry, images: View) -> View:
    """The images among their zeros, as (batch, groups, channels, *padded)."""
    padded = images
    if sizes.padded != sizes.image:
        padded = ctx.full((*images.shape[:2], *sizes.padded), 0, images.dtype)
        ctx.assign(_interior(sizes, padded), images)
    shape = (sizes.batch, sizes.groups, sizes.channels, *sizes.padded)
    channel = along(1).times(sizes.channels).plus(along(2))
    return padded.reindex(shape, [along(0), channel, *map(along, range(3, len(shape)))])


class ImageChunk(NamedTuple):
    """The output pixels, (images, *out), from `first_image` and `first_row` on; and scratch arrays for them."""

    sizes: Geometry
    part: Affine
    first_image: Affine
    first_row: Affine
    unfolded: View  # (groups, channels, *window, images, *out)
    columns: View  # the same, as a matrix for each group
    result: View  # (groups, filters, images, *out)
    product: View  # likewise

    def _walk(self, first_axis: int) -> list[Affine]:
        images, rows, *rest = (along(first_axis + k) for k in range(1 + len(self.sizes.out)))
        return [images.plus(self.first_image), rows.plus(self.first_row), *rest]

    def pixels(self, out: View) -> View:
        """This chunk of an array like the output, in the shape of `result`."""
        image, *pixel = self._walk(2)
        return out.reindex(self.result.shape, [image, along(0).times(self.sizes.filters).plus(along(1)), *pixel])

    def patches(self, padded: View) -> View:
        """What each tap sees at each pixel, in the shape of `unfolded`."""
        sizes = self.sizes
        image, *pixel = self._walk(2 + len(sizes.window))
        position = [image, along(0), along(1)]
        for k, (size, stride, dilation) in enumerate(zip(sizes.window, sizes.stride, sizes.dilation, strict=True)):
            tap = Affine(size - 1).plus(along(2 + k).times(-1)) if sizes.flip else along(2 + k)
            position.append(pixel[k].times(stride).plus(tap.times(dilation)))
        return padded.reindex(self.unfolded.shape, position)

    def fold(self, ctx: Lowering, padded: View) -> None:
        """Add each element of `unfolded` to the pixel that it stands for."""
        images = 2 + len(self.sizes.window)  # the axis that walks them
        rank = self.unfolded.ndim
        order = [0, 1, images, *range(2, images), *range(images + 1, rank)]  # no two images or channels collide
        source = self.unfolded.shuffle(order)
        target = self.patches(padded).shuffle(order)
        with ctx.kernel(target.shape) as k:
            k.scatter(target, k.index, source[k.index])


class Division(NamedTuple):
    """The parts of the batch, and the images and rows in a chunk. Each divides its whole, so all chunks are alike."""

    parts: Dim
    images: Dim
    rows: Dim


def _cut(ctx: Lowering, sizes: Geometry) -> Division:
    height, *rest = sizes.out
    pixels = dim.product(sizes.out)
    depth = sizes.groups * dim.maximum(sizes.taps, sizes.filters)
    threads = ctx.target.threads
    wanted = dim.maximum(CACHED_ELEMENTS, depth * FEWEST_COLUMNS) if ctx.target.private_cache else MOST_ELEMENTS
    parts = 1 if threads == 1 else dim.apply(part_count, sizes.batch, pixels, depth, sizes.filters, threads)
    rows = dim.apply(chunk_size, height, dim.product(rest) * depth, wanted, parts)
    images = dim.apply(chunk_size, sizes.batch // parts, pixels * depth, wanted, parts)
    return Division(parts, dim.select(dim.equal(rows, height), images, 1), rows)


def _scratch(ctx: Lowering, sizes: Geometry, cut: Division, lines: tuple[Dim, ...], dtype: DType) -> tuple[View, View]:
    """An array of (parts, groups, *lines, *pixels of a chunk), and the same as a matrix for each part and group."""
    pixels = cut.images, cut.rows, *sizes.out[1:]
    width = dim.product(pixels)
    matrix = ctx.empty((cut.parts, sizes.groups, dim.product(lines), width + ROW_GAP), dtype)
    position = along(0), along(1), _flat(lines, 2), _flat(pixels, 2 + len(lines))
    return matrix.reindex((cut.parts, sizes.groups, *lines, *pixels), position), matrix.narrow(3, 0, width)


@contextmanager
def _chunks(ctx: Lowering, sizes: Geometry, cut: Division, dtype: DType) -> Iterator[ImageChunk]:
    """Repeat the block for each chunk."""
    share = sizes.batch // cut.parts
    unfolded, columns = _scratch(ctx, sizes, cut, (sizes.channels, *sizes.window), dtype)
    result, product = _scratch(ctx, sizes, cut, (sizes.filters,), dtype)
    with (
        ctx.parallel(cut.parts) as part,
        ctx.loop(share // cut.images) as image,
        ctx.loop(sizes.out[0] // cut.rows) as row,
    ):
        yield ImageChunk(
            sizes,
            part,
            first_image=part.times(share).plus(image.times(cut.images)),
            first_row=row.times(cut.rows),
            unfolded=unfolded.pick(0, part),
            columns=columns.pick(0, part),
            result=result.pick(0, part),
            product=product.pick(0, part),
        )


def _flat(shape: tuple[Dim, ...], first_axis: int) -> Affine:
    """The position in C order of the point that the axes from `first_axis` on walk."""
    return Affine(0, tuple((axis, step) for axis, step in enumerate(dense_strides(shape), first_axis) if step != 0))


def _divisors(total: int) -> list[int]:
    small = [count for count in range(1, math.isqrt(total) + 1) if total % count == 0]
    return sorted({*small, *(total // count for count in small)})


@lru_cache(1024)
def part_count(batch: int, pixels: int, depth: int, filters: int, threads: int) -> int:
    """The fewest equal parts that keep the threads busy. If there are none it is 1, and threads share each step."""
    for parts in _divisors(batch):
        columns = batch // parts * pixels
        turns = -(-parts // threads)
        worthwhile = columns >= FEWEST_COLUMNS and columns * depth >= CACHED_ELEMENTS // 4
        if not worthwhile or turns > 4 or parts * depth * filters > MOST_ELEMENTS:
            break
        if parts >= 0.8 * turns * threads:
            return parts
    return 1


@lru_cache(1024)
def chunk_size(total: int, each: int, wanted: int, parts: int) -> int:
    """How many of `total` items to take at a time, so that at `each` elements apiece they come nearest `wanted`."""
    if total <= 0 or each <= 0:
        return max(total, 1)
    counts = [count for count in _divisors(total) if count == 1 or parts * count * each <= MOST_ELEMENTS]
    return min(counts, key=lambda count: abs(math.log(count * each / wanted)))
