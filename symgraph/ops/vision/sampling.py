"""Bilinear sampling and its gradients.

Each op takes `order`: how often the interpolation is differentiated along x and along y. Then the gradient of any of
the three ops is made of the three again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.vision.arguments import as_floats, promote, require_like

Order: TypeAlias = tuple[int, int]
Number = TypeVar("Number", Expr, np.ndarray)

CORNERS = (0, 0), (0, 1), (1, 0), (1, 1)  # (row, column) from the top left
LONGEST_SIDE = 2**30  # kernels hold a pixel's coordinates as int32


def _weights(fraction: Number, scale: Number | float, order: int) -> tuple[Number, Number]:
    """The weights of the pixels before and after a coordinate, or a derivative of them. NaN stays NaN."""
    if order == 0:
        return 1 - fraction, fraction
    slope = fraction * 0 + (scale if order == 1 else 0)
    return -slope, slope


class ArraySpan:
    """The two `pixels` around each coordinate along one axis, with -1 for one outside the image."""

    def __init__(self, coordinate: np.ndarray, size: int) -> None:
        self.scale = (size - 1) / 2
        with np.errstate(all="ignore"):
            at = np.clip((coordinate + 1) * self.scale, -2, size)
        before = np.floor(at)
        self.fraction: np.ndarray = at - before
        self.pixels = [np.where((side >= 0) & (side < size), side, -1).astype("int64") for side in (before, before + 1)]

    def weights(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        return _weights(self.fraction, self.scale, order)


class ArrayCorners:
    """The four pixels around each point of a grid. `offsets` are flat positions, with -1 for a pixel outside."""

    def __init__(self, grid: np.ndarray, height: int, width: int) -> None:
        self.across = ArraySpan(grid[:, :1], width)
        self.down = ArraySpan(grid[:, 1:], height)
        corners = [(self.down.pixels[row], self.across.pixels[column]) for row, column in CORNERS]
        self.offsets = [np.where((y < 0) | (x < 0), -1, y * width + x) for y, x in corners]

    def weights(self, order: Order) -> list[np.ndarray]:
        across = self.across.weights(order[0])
        down = self.down.weights(order[1])
        return [down[row] * across[column] for row, column in CORNERS]


def _interpolate(x: np.ndarray, grid: np.ndarray, order: Order) -> np.ndarray:
    batch, channels, height, width = x.shape
    corners = ArrayCorners(grid, height, width)
    pixels = np.pad(x.reshape(batch, channels, height * width), [(0, 0), (0, 0), (0, 1)])  # offset -1 reads a zero
    n, c = np.indices((batch, channels, 1, 1), sparse=True)[:2]
    terms = (weight * pixels[n, c, at] for weight, at in zip(corners.weights(order), corners.offsets, strict=True))
    return np.asarray(sum(terms))


class PixelPair:
    """Two neighbouring pixels along one axis, from `start`: those around a coordinate, moved into the image.

    A pixel is `used` if it is still one of those around the coordinate.
    """

    def __init__(self, coordinate: Expr, size: Dim) -> None:
        end = index(size).cast(coordinate.dtype)
        self.scale = (end - 1) * 0.5
        at = (coordinate + 1) * self.scale
        at = where(at < -2, -2, where(at > end, end, at))  # still outside, but finite
        floor = call("floor", at)
        self.fraction = at - floor
        before = where(floor.eq(floor), floor, -2).cast("int32")  # NaN counts as outside
        self.start = maximum(minimum(before, index(size - 2).cast("int32")), 0)
        self.step = dim.minimum(size - 1, 1)  # from the first pixel to the second
        moved = self.start - before
        self.still = moved.eq(0)
        self.used = [self.still | moved.eq(1), (self.still | moved.eq(-1)) & (index(size) > 1)]

    def weights(self, order: int) -> list[Expr]:
        before, after = _weights(self.fraction, self.scale, order)
        return [where(self.still, before, after), where(self.still, after, before)]


class Neighbourhood:
    """The 2 by 2 pixels for one point of a kernel over (N, Ho, Wo). They are in the image, so loads need no mask."""

    def __init__(self, k: Builder, grid: View, image_shape: Sequence[Dim]) -> None:
        n, i, j = k.index
        _, channels, height, width = image_shape
        self.width = width
        self.across = PixelPair(grid[n, 0, i, j], width)
        self.down = PixelPair(grid[n, 1, i, j], height)
        self.offset = k.keep(self.down.start.cast("int64") * width + self.across.start.cast("int64"))
        self.used = [self.down.used[row] & self.across.used[column] for row, column in CORNERS]
        self.channels = dim.select(height * width, channels, 0)  # those that have any pixels

    def corners(self, flat: View) -> list[View]:
        """Views of an image (N, C, H*W), each of which has one corner at `offset`."""
        shifts = (row * self.down.step * self.width + column * self.across.step for row, column in CORNERS)
        return [flat.narrow(2, shift, flat.shape[2]) for shift in shifts]

    def weights(self, order: Order) -> list[Expr]:
        across = self.across.weights(order[0])
        down = self.down.weights(order[1])
        return [down[row] * across[column] for row, column in CORNERS]


def _blend(weights: Sequence[Expr], values: Sequence[Expr], used: Sequence[Expr]) -> Expr:
    values = [where(counts, value, 0) for counts, value in zip(used, values, strict=True)]
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = fma(weight, value, total)
    return total


def flat_pixels(ctx: Lowering, x: View) -> View:
    """`x` as (N, C, H*W). For a dense `x` this is a view, through which a kernel may write."""
    batch, channels, height, width = x.shape
    return ctx.reshape(x, (batch, channels, height * width))


def _samples_shape(require: Require, x: Dims, grid: Dims) -> Dims:
    """Check the shapes of an image and a grid, and give that of their samples."""
    images, channels, height, width = x
    message = "x of shape {} needs a grid of shape ({}, 2, Ho, Wo), not {}."
    batch = require.same(images, grid[0], message, x, images, grid)
    require.same(grid[1], 2, message, x, images, grid)
    require(dim.less(dim.maximum(height, width), LONGEST_SIDE), "x of shape {} has a side too long to sample.", x)
    return batch, channels, *grid[2:]


class Bilinear(TensorOp):
    """What the three ops share. `steeper` holds the orders that are one higher along x, and along y."""

    __props__ = ("order",)

    def __init__(self, order: Order = (0, 0)) -> None:
        along_x, along_y = order
        self.order = order
        self.steeper = (along_x + 1, along_y), (along_x, along_y + 1)

    def __str__(self) -> str:
        name = type(self).__name__
        return f"{name}{{order={self.order}}}" if any(self.order) else name


class BilinearSample(Bilinear):
    """`(x, grid)` gives `x` at the grid's points."""

    def make_node(self, x: TensorLike, grid: TensorLike) -> Node:
        x = as_floats("BilinearSample", "x", x, "(N, C, H, W)")
        grid = as_floats("BilinearSample", "grid", grid, "(N, 2, Ho, Wo)")
        x, grid = promote(x, grid)
        return self.apply_to([x, grid], x.dtype)

    def shapes(self, require: Require, x: Dims, grid: Dims) -> Shapes:
        return [_samples_shape(require, x, grid)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, grid = inputs
        output_storage[0][0] = _interpolate(x, grid, self.order)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, grid = inputs
        return _sampling_gradients(x, grid, output_grads[0], self.order)

    def lower_to(self, ctx: Lowering, node: Node, x: View, grid: View) -> View:
        out = ctx.empty(ctx.shapes[0], x.dtype)
        flat = flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            n, i, j = k.index
            window = Neighbourhood(k, grid, x.shape)
            weights = [k.keep(weight) for weight in window.weights(self.order)]
            used = [k.keep(counts) for counts in window.used]
            with k.loop(0, window.channels) as c:
                values = [corner[n, c, window.offset] for corner in window.corners(flat)]
                k.store(out, (n, c, i, j), _blend(weights, values, used))
            with k.loop(window.channels, x.shape[1]) as c:  # an image without pixels gives 0, or NaN for NaN
                k.store(out, (n, c, i, j), weights[0] * 0)
        return out


class BilinearSpread(Bilinear, SizedOp):
    """`(g, grid, N, C, H, W)` gives the gradient for the image: each sample's is added to its corners."""

    first_size = 2

    def make_node(self, g: Tensor, grid: Tensor, *shape: Tensor) -> Node:
        g, grid = promote(g, grid)
        pattern = *g.broadcastable[:2], False, False
        return self.apply_to([g, grid, *shape], g.dtype, broadcastable=dict(enumerate(pattern)))

    def shapes(self, require: Require, g: Dims, grid: Dims, *_: Dims) -> Shapes:
        x = tuple([require.size(self.first_size + axis) for axis in range(4)])
        require_like(require, g, _samples_shape(require, x, grid))
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        g, grid, *sizes = inputs
        batch, channels, height, width = (int(size) for size in sizes)
        corners = ArrayCorners(grid, height, width)
        out = np.zeros((batch, channels, height * width + 1), g.dtype)  # offset -1 writes to the spare element
        n, c = np.indices((batch, channels, 1, 1), sparse=True)[:2]
        for at, weight in zip(corners.offsets, corners.weights(self.order), strict=True):
            np.add.at(out, (n, c, at), g * weight)
        output_storage[0][0] = out[..., :-1].reshape(batch, channels, height, width).copy()

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        g, grid = inputs[:2]
        [x] = output_grads
        return self.with_sizes([BilinearSample(self.order)(x, grid), BilinearSlope(self.order)(x, grid, g)], inputs)

    def lower_to(self, ctx: Lowering, node: Node, g: View, grid: View, *_: None) -> View:
        [shape] = ctx.shapes
        out = ctx.full(shape, 0, g.dtype)
        flat = flat_pixels(ctx, out)
        with ctx.kernel((shape[0], *grid.shape[2:])) as k:
            n, i, j = k.index
            window = Neighbourhood(k, grid, shape)
            weights = [k.keep(weight) for weight in window.weights(self.order)]
            used = [k.keep(counts) for counts in window.used]
            with k.loop(0, window.channels) as c:
                for corner, weight, counts in zip(window.corners(flat), weights, used, strict=True):
                    # A CPU adds a zero faster than it skips one. On a GPU each add is atomic.
                    share = where(counts, g[n, c, i, j] * weight, 0)
                    mask = counts if ctx.target.atomic_scatters else None
                    k.scatter(corner, (n, c, window.offset), share, mask)
        return out


class BilinearSlope(Bilinear):
    """`(x, grid, g)` gives the gradient for the grid. On a whole pixel it is the derivative from the right."""

    def make_node(self, x: Tensor, grid: Tensor, g: Tensor) -> Node:
        x, grid, g = promote(x, grid, g)
        return self.apply_to([x, grid, g], grid.dtype)

    def shapes(self, require: Require, x: Dims, grid: Dims, g: Dims) -> Shapes:
        require_like(require, g, _samples_shape(require, x, grid))
        return [grid]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, grid, g = inputs
        slopes = [(g * _interpolate(x, grid, order)).sum(axis=1) for order in self.steeper]
        output_storage[0][0] = np.stack(slopes, axis=1)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, grid, g = inputs
        terms = []
        for axis, order in enumerate(self.steeper):
            scale = output_grads[0][:, axis, None]
            to_x, to_grid = _sampling_gradients(x, grid, g * scale, order)
            terms.append([to_x, to_grid, BilinearSample(order)(x, grid) * scale])
        return [along_x + along_y for along_x, along_y in zip(*terms, strict=True)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, grid: View, g: View) -> View:
        out = ctx.empty(ctx.shapes[0], grid.dtype)
        flat = flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            n, i, j = k.index
            window = Neighbourhood(k, grid, x.shape)
            totals = [k.local(const(0, x.dtype)) for _ in CORNERS]
            with k.loop(0, window.channels) as c:
                for total, corner in zip(totals, window.corners(flat), strict=True):
                    total.set(fma(g[n, c, i, j], corner[n, c, window.offset], total.get()))
            sums = [total.get() for total in totals]
            for axis, order in enumerate(self.steeper):
                k.store(out, (n, axis, i, j), _blend(window.weights(order), sums, window.used))
        return out


def _sampling_gradients(x: Tensor, grid: Tensor, g: Tensor, order: Order) -> tuple[Tensor, Tensor]:
    """The gradients for the image and the grid, given `g` for their samples."""
    sizes = [x.shape[axis] for axis in range(4)]
    return BilinearSpread(order)(g, grid, *sizes), BilinearSlope(order)(x, grid, g)


def bilinear_sample(x: TensorLike, grid: TensorLike) -> Tensor:
    """Interpolate `x` (N, C, H, W) at the points of `grid` (N, 2, Ho, Wo), giving (N, C, Ho, Wo).

    Channel 0 of the grid is x and channel 1 is y. -1 and 1 are the centres of the outer pixels, and pixels beyond
    the image count as 0. A NaN coordinate gives NaN.
    """
    return BilinearSample()(x, grid)
