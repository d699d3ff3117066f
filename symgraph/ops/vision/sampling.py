"""Bilinear sampling and its gradients.

Each op takes `order`: how often the interpolation is differentiated along x and along y. Then the gradient of any of
the three ops is made of the three again.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import output
from symgraph.ops.shape import SizedOp
from symgraph.ops.vision.arguments import Immediately, as_floats, promote, require_like

CORNERS = tuple(product(range(2), repeat=2))  # (row, column) from the top left


def _weights(fraction: Any, scale: Any, order: int) -> tuple[Any, Any]:
    """The weights of the pixels before and after a coordinate, or a derivative of them. NaN stays NaN."""
    if order == 0:
        return 1 - fraction, fraction
    slope = fraction * 0 + (scale if order == 1 else 0)
    return -slope, slope


class ArrayCorners:
    """The four pixels around each point of a grid. `offsets` are flat positions, with -1 for a pixel outside."""

    def __init__(self, grid: Any, height: int, width: int) -> None:
        (self.across, columns), (self.down, rows) = self._split(grid[:, :1], width), self._split(grid[:, 1:], height)
        self.offsets = [
            np.where((rows[m] < 0) | (columns[n] < 0), -1, rows[m] * width + columns[n]) for m, n in CORNERS
        ]

    @staticmethod
    def _split(coordinate: Any, size: int) -> tuple[tuple[Any, float], list[Any]]:
        scale = (size - 1) / 2
        with np.errstate(all="ignore"):
            at = np.clip((coordinate + 1) * scale, -2, size)
        before = np.floor(at)
        sides = [np.where((pixel >= 0) & (pixel < size), pixel, -1).astype("int64") for pixel in (before, before + 1)]
        return (at - before, scale), sides

    def weights(self, order: tuple[int, int]) -> list[Any]:
        across, down = _weights(*self.across, order[0]), _weights(*self.down, order[1])
        return [down[m] * across[n] for m, n in CORNERS]


class Span:
    """Two neighbouring pixels along one axis, from `start`: those around a coordinate, moved into the image.

    A pixel is `used` if it is still one of those around the coordinate.
    """

    def __init__(self, coordinate: Expr, size: dim.Dim) -> None:
        end = index(size).cast(coordinate.dtype)
        self.scale = (end - 1) * 0.5
        at = (coordinate + 1) * self.scale
        at = where(at < -2, -2, where(at > end, end, at))  # still outside, but finite
        floor = call("floor", at)
        self.fraction, before = at - floor, where(floor.eq(floor), floor, -2).cast("int32")
        self.start = maximum(minimum(before, index(size - 2).cast("int32")), 0)
        self.step = dim.minimum(size - 1, 1)  # from the first pixel to the second
        moved = self.start - before
        self.still = moved.eq(0)
        self.used = [self.still | moved.eq(1), (self.still | moved.eq(-1)) & (index(size) > 1)]

    def weights(self, order: int) -> list[Expr]:
        before, after = _weights(self.fraction, self.scale, order)
        return [where(self.still, before, after), where(self.still, after, before)]


class Window:
    """The 2 by 2 pixels for one point of a kernel over (N, Ho, Wo). They are in the image, so loads need no mask."""

    def __init__(self, k: Builder, grid: View, shape: Sequence[dim.Dim]) -> None:
        (n, i, j), (_, channels, height, self.width) = k.index, shape
        self.across, self.down = Span(grid[n, 0, i, j], self.width), Span(grid[n, 1, i, j], height)
        self.offset = k.keep(self.down.start.cast("int64") * self.width + self.across.start.cast("int64"))
        self.used = [self.down.used[row] & self.across.used[column] for row, column in CORNERS]
        self.channels = dim.select(height * self.width, channels, 0)  # those that have any pixels

    def corners(self, flat: View) -> list[View]:
        """Views of an image (N, C, H*W), each of which has one corner at `offset`."""
        shifts = (row * self.down.step * self.width + column * self.across.step for row, column in CORNERS)
        return [flat.narrow(2, shift, flat.shape[2]) for shift in shifts]

    def weights(self, order: tuple[int, int]) -> list[Expr]:
        across, down = self.across.weights(order[0]), self.down.weights(order[1])
        return [down[row] * across[column] for row, column in CORNERS]


def _blend(weights: Sequence[Expr], values: Sequence[Expr], used: Sequence[Expr]) -> Expr:
    values = [where(counts, value, 0) for counts, value in zip(used, values, strict=True)]
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = fma(weight, value, total)
    return total


def _interpolate(x: Any, grid: Any, order: tuple[int, int]) -> Any:
    batch, channels, height, width = x.shape
    corners = ArrayCorners(grid, height, width)
    pixels = np.pad(x.reshape(batch, channels, height * width), [(0, 0), (0, 0), (0, 1)])  # offset -1 reads a zero
    n, c = np.indices((batch, channels, 1, 1), sparse=True)[:2]
    return sum(weight * pixels[n, c, at] for weight, at in zip(corners.weights(order), corners.offsets, strict=True))


class Bilinear(Op):
    __props__ = ("order",)

    def __init__(self, order: tuple[int, int] = (0, 0)) -> None:
        self.order = order
        self.steeper = (order[0] + 1, order[1]), (order[0], order[1] + 1)

    def __str__(self) -> str:
        return type(self).__name__ + f"{{order={self.order}}}" * any(self.order)

    def result_shape(self, ctx: Any, x: Any, grid: Any) -> tuple[Any, ...]:
        """Check the shapes of `x` and `grid`, and give that of their samples."""
        for got, wanted in (grid[0], x[0]), (grid[1], 2):
            ctx.same(got, wanted, "x of shape {} needs a grid of shape ({}, 2, Ho, Wo), not {}.", x, x[0], grid)
        ctx.require(dim.less(dim.maximum(*x[2:]), 2**30), "x of shape {} has a side too long to sample.", x)
        return *x[:2], *grid[2:]


def flat_pixels(ctx: Lowering, x: View) -> View:
    """`x` as (N, C, H*W). For a dense `x` this is a view, through which a kernel may write."""
    return ctx.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))


class BilinearSample(Bilinear):
    """`(x, grid)` gives `x` at the grid's points."""

    def make_node(self, x: Any, grid: Any) -> Apply:
        x = as_floats("BilinearSample", "x", x, "(N, C, H, W)")
        x, grid = promote(x, as_floats("BilinearSample", "grid", grid, "(N, 2, Ho, Wo)"))
        return Apply(self, [x, grid], [output(x.dtype, x.broadcastable[:2] + grid.broadcastable[2:])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        self.result_shape(Immediately, inputs[0].shape, inputs[1].shape)
        output_storage[0][0] = _interpolate(inputs[0], inputs[1], self.order)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(*shapes[0][:2], *shapes[1][2:])]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, grid), [g] = inputs, output_grads
        return [BilinearSpread(self.order).onto(x, g, grid), BilinearSlope(self.order)(x, grid, g)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, grid: View) -> View:
        out, flat = ctx.empty(self.result_shape(ctx, x.shape, grid.shape), x.dtype), flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            (n, i, j), window = k.index, Window(k, grid, x.shape)
            weights, used = [*map(k.keep, window.weights(self.order))], [*map(k.keep, window.used)]
            with k.loop(0, window.channels) as c:
                values = [corner[n, c, window.offset] for corner in window.corners(flat)]
                k.store(out, (n, c, i, j), _blend(weights, values, used))
            with k.loop(window.channels, x.shape[1]) as c:
                k.store(out, (n, c, i, j), weights[0] * 0)
        return out


class BilinearSpread(Bilinear, SizedOp):
    """`(g, grid, N, C, H, W)` gives the gradient for the image: each sample's is added to its corners."""

    first_size = 2

    def onto(self, x: Any, g: Any, grid: Any) -> Any:
        return self(g, grid, *(x.shape[axis] for axis in range(4)))

    def make_node(self, g: Any, grid: Any, *shape: Any) -> Apply:
        g, grid = promote(g, grid)
        return Apply(self, [g, grid, *shape], [output(g.dtype, [*g.broadcastable[:2], False, False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        g, grid, shape = *inputs[:2], tuple(map(int, inputs[2:]))
        require_like(Immediately, g.shape, self.result_shape(Immediately, shape, grid.shape))
        corners = ArrayCorners(grid, *shape[2:])
        out, (n, c) = np.zeros((*shape[:2], shape[2] * shape[3] + 1), g.dtype), np.indices(g.shape, sparse=True)[:2]
        for at, weight in zip(corners.offsets, corners.weights(self.order), strict=True):
            np.add.at(out, (n, c, at), g * weight)
        output_storage[0][0] = out[..., :-1].reshape(shape).copy()

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs[2:]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (g, grid), [x] = inputs[:2], output_grads
        return self.with_sizes([BilinearSample(self.order)(x, grid), BilinearSlope(self.order)(x, grid, g)], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, g: View, grid: View, *_: None) -> View:
        shape = tuple(map(ctx.size, node.inputs[2:]))
        require_like(ctx, g.shape, self.result_shape(ctx, shape, grid.shape))
        out = ctx.full(shape, 0, g.dtype)
        flat = flat_pixels(ctx, out)
        with ctx.kernel((shape[0], *grid.shape[2:])) as k:
            (n, i, j), window = k.index, Window(k, grid, shape)
            weights, used = [*map(k.keep, window.weights(self.order))], [*map(k.keep, window.used)]
            with k.loop(0, window.channels) as c:
                for corner, weight, counts in zip(window.corners(flat), weights, used, strict=True):
                    # A CPU adds a zero faster than it skips one. On a GPU each add is atomic.
                    share = where(counts, g[n, c, i, j] * weight, 0)
                    mask = counts if ctx.target.atomic_scatters else None
                    k.scatter(corner, (n, c, window.offset), share, mask)
        return out


class BilinearSlope(Bilinear):
    """`(x, grid, g)` gives the gradient for the grid. On a whole pixel it is the derivative from the right."""

    def make_node(self, x: Any, grid: Any, g: Any) -> Apply:
        x, grid, g = promote(x, grid, g)
        return Apply(self, [x, grid, g], [output(grid.dtype, grid.broadcastable)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x, grid, g = inputs
        require_like(Immediately, g.shape, self.result_shape(Immediately, x.shape, grid.shape))
        output_storage[0][0] = np.stack([(g * _interpolate(x, grid, order)).sum(1) for order in self.steeper], 1)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[1]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, grid, g), terms = inputs, []
        for axis, order in enumerate(self.steeper):
            scale = output_grads[0][:, axis, None]
            to_x, to_grid = BilinearSample(order).L_op([x, grid], None, [g * scale])
            terms.append([to_x, to_grid, BilinearSample(order)(x, grid) * scale])
        return [along_x + along_y for along_x, along_y in zip(*terms, strict=True)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, grid: View, g: View) -> View:
        require_like(ctx, g.shape, self.result_shape(ctx, x.shape, grid.shape))
        out, flat = ctx.empty(grid.shape, grid.dtype), flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            (n, i, j), window = k.index, Window(k, grid, x.shape)
            totals = [k.local(const(0, x.dtype)) for _ in CORNERS]
            with k.loop(0, window.channels) as c:
                for total, corner in zip(totals, window.corners(flat), strict=True):
                    total.set(fma(g[n, c, i, j], corner[n, c, window.offset], total.get()))
            sums = [total.get() for total in totals]
            for axis, order in enumerate(self.steeper):
                k.store(out, (n, axis, i, j), _blend(window.weights(order), sums, window.used))
        return out


def bilinear_sample(x: Any, grid: Any) -> Any:
    """Interpolate `x` (N, C, H, W) at the points of `grid` (N, 2, Ho, Wo), giving (N, C, Ho, Wo).

    Channel 0 of the grid is x and channel 1 is y. -1 and 1 are the centres of the outer pixels, and pixels beyond
    the image count as 0. A NaN coordinate gives NaN.
    """
    return BilinearSample()(x, grid)
