"""Convolution and its two gradients, in any number of dimensions, as matrix products.

A few images at a time are unfolded into a matrix with a row for each filter tap and a column for each output pixel.
An image too large for that goes a few rows at a time, so scratch memory is bounded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.kernel.expr import Affine, along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.matmul import matmul
from symgraph.kernel.view import View

CACHED_ELEMENTS = 2**17  # a CPU wants the unfolded matrix to stay in its cache,
FEWEST_COLUMNS = 512  # unless that leaves too few columns to repay packing the filters
MOST_ELEMENTS = 2**24  # the bound on scratch memory, which a GPU uses in full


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
    images, weights = _padded(ctx, sizes, images), _filter_matrix(ctx, sizes, filters)
    out = ctx.empty((sizes.batch, sizes.groups * sizes.filters, *sizes.out), images.dtype)
    with _chunks(ctx, sizes) as chunk:
        product = matmul(ctx, weights, chunk.unfold(ctx, _by_group(sizes, images)))
        target = chunk.pixels(out)
        ctx.assign(target, ctx.reshape(product, target.shape))
    return out


def filter_gradient(ctx: Lowering, sizes: Geometry, images: View, gradient: View) -> View:
    images = _padded(ctx, sizes, images)
    total = ctx.full((sizes.groups, sizes.filters, sizes.taps), 0, images.dtype)
    with _chunks(ctx, sizes) as chunk:
        columns = chunk.unfold(ctx, _by_group(sizes, images))
        matmul(ctx, chunk.matrix(ctx, gradient), columns.shuffle((0, 2, 1)), into=total)
    return ctx.reshape(total, (sizes.groups * sizes.filters, sizes.channels, *sizes.window))


def image_gradient(ctx: Lowering, sizes: Geometry, filters: View, gradient: View) -> View:
    weights = _filter_matrix(ctx, sizes, filters).shuffle((0, 2, 1))
    total = ctx.full((sizes.batch, sizes.groups, sizes.channels, *sizes.padded), 0, filters.dtype)
    with _chunks(ctx, sizes) as chunk:
        chunk.fold(ctx, matmul(ctx, weights, chunk.matrix(ctx, gradient)), total)
    return _interior(sizes, ctx.reshape(total, (sizes.batch, sizes.groups * sizes.channels, *sizes.padded)))


def _filter_matrix(ctx: Lowering, sizes: Geometry, filters: View) -> View:
    return ctx.reshape(filters, (sizes.groups, sizes.filters, sizes.taps))


def _interior(sizes: Geometry, padded: View) -> View:
    for axis, (size, (before, _)) in enumerate(zip(sizes.image, sizes.padding, strict=True), 2):
        padded = padded.narrow(axis, before, size)
    return padded


def _padded(ctx: Lowering, sizes: Geometry, images: View) -> View:
    if sizes.padded == sizes.image:
        return images
    padded = ctx.full((*images.shape[:2], *sizes.padded), 0, images.dtype)
    ctx.assign(_interior(sizes, padded), images)
    return padded


def _by_group(sizes: Geometry, images: View) -> View:
    """Images as (batch, groups, channels, *image)."""
    shape = (sizes.batch, sizes.groups, sizes.channels, *images.shape[2:])
    channel = along(1).times(sizes.channels).plus(along(2))
    return images.reindex(shape, [along(0), channel, *map(along, range(3, len(shape)))])


class Chunk(NamedTuple):
    """The output pixels of shape `extents`, (images, *out), that start at the image and row `origin`."""

    sizes: Geometry
    extents: tuple[Dim, ...]
    origin: tuple[Affine, Affine]

    def _walk(self, first_axis: int) -> list[Affine]:
        axes = [along(first_axis + k) for k in range(len(self.extents))]
        return [axes[0].plus(self.origin[0]), axes[1].plus(self.origin[1]), *axes[2:]]

    def pixels(self, out: View) -> View:
        """This chunk of an array shaped like the output, as (groups, filters, *extents)."""
        sizes, (image, *pixel) = self.sizes, self._walk(2)
        channel = along(0).times(sizes.filters).plus(along(1))
        return out.reindex((sizes.groups, sizes.filters, *self.extents), [image, channel, *pixel])

    def patches(self, padded: View) -> View:
        """What each tap sees at each pixel, as (groups, channels, *window, *extents)."""
        sizes = self.sizes
        image, *pixel = self._walk(2 + len(sizes.window))
        position = [image, along(0), along(1)]
        for k, (size, stride, dilation) in enumerate(zip(sizes.window, sizes.stride, sizes.dilation, strict=True)):
            tap = Affine(size - 1).plus(along(2 + k).times(-1)) if sizes.flip else along(2 + k)
            position.append(pixel[k].times(stride).plus(tap.times(dilation)))
        return padded.reindex((sizes.groups, sizes.channels, *sizes.window, *self.extents), position)

    def matrix(self, ctx: Lowering, out: View) -> View:
        shape = self.sizes.groups, self.sizes.filters, dim.product(self.extents)
        return ctx.reshape(ctx.copy(self.pixels(out)), shape)

    def unfold(self, ctx: Lowering, padded: View) -> View:
        shape = self.sizes.groups, self.sizes.taps, dim.product(self.extents)
        return ctx.reshape(ctx.copy(self.patches(padded)), shape)

    def fold(self, ctx: Lowering, columns: View, padded: View) -> None:
        """The transpose of `unfold`: add each element of `columns` to the pixel that it stands for."""
        target = self.patches(padded)
        images = target.ndim - len(self.extents)
        order = [0, 1, images, *range(2, images), *range(images + 1, target.ndim)]  # no two images or channels collide
        source, target = ctx.reshape(columns, target.shape).shuffle(order), target.shuffle(order)
        with ctx.kernel(target.shape) as k:
            k.scatter(target, k.index, source[k.index])


@contextmanager
def _chunks(ctx: Lowering, sizes: Geometry) -> Iterator[Chunk]:
    """Repeat the block for each chunk. Their sizes divide the whole, so that every step has the same shape."""
    height, *rest = sizes.out
    choose = _gpu_count if ctx.device.queued else _cpu_count
    depth = sizes.groups * dim.maximum(sizes.taps, sizes.filters)
    rows = dim.apply(choose, height, dim.product(rest), depth)
    images = dim.select(dim.equal(rows, height), dim.apply(choose, sizes.batch, dim.product(sizes.out), depth), 1)
    with ctx.loop(sizes.batch // images) as image, ctx.loop(height // rows) as row:
        yield Chunk(sizes, (images, rows, *rest), (image.times(images), row.times(rows)))


@lru_cache(1024)
def _cpu_count(total: int, columns: int, depth: int) -> int:
    return _divisor(total, columns * depth, max(CACHED_ELEMENTS, FEWEST_COLUMNS * depth))


@lru_cache(1024)
def _gpu_count(total: int, columns: int, depth: int) -> int:
    return _divisor(total, columns * depth, MOST_ELEMENTS)


def _divisor(total: int, each: int, wanted: int) -> int:
    """How many of `total` items to take at a time, so that at `each` elements apiece they come nearest `wanted`."""
    if total <= 0 or each <= 0:
        return max(total, 1)
    small = [count for count in range(1, math.isqrt(total) + 1) if total % count == 0]
    counts: Sequence[int] = [*small, *(total // count for count in small)]
    counts = [count for count in counts if count == 1 or count * each <= MOST_ELEMENTS]
    return min(counts, key=lambda count: abs(math.log(count * each / wanted)))
