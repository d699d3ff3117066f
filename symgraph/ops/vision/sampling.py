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
from symgraph.kernel.expr import Expr, call, const, fma, index, where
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


class Corners:
    """The four pixels around sampling points: lists of their `inside` flags and flat `offsets`, and their `weights`."""

    def __init__(self, x: Any, y: Any, height: Any, width: Any) -> None:
        (self.across, columns), (self.down, rows) = self.split(x, width), self.split(y, height)
        self.inside = [rows[m][0] & columns[n][0] for m, n in CORNERS]
        self.offsets = [rows[m][1] * width + columns[n][1] for m, n in CORNERS]

    def split(self, coordinate: Any, size: Any) -> tuple[Any, Any]:
        """(fraction, pixels for each unit of the grid), then (inside, position) of the pixels on either side."""
        scale = (size - 1) / 2
        with np.errstate(all="ignore"):
            at = np.clip((coordinate + 1) * scale, -2, size)
        before = np.floor(at)
        sides = [
            ((pixel >= 0) & (pixel < size), np.nan_to_num(pixel).astype("int64")) for pixel in (before, before + 1)
        ]
        return (at - before, scale), sides

    def weights(self, order: tuple[int, int]) -> list[Any]:
        across, down = _weights(*self.across, order[0]), _weights(*self.down, order[1])
        return [down[m] * across[n] for m, n in CORNERS]


class KernelCorners(Corners):
    """The same for one point of a kernel."""

    def split(self, coordinate: Expr, size: dim.Dim) -> tuple[Any, Any]:
        end = index(size).cast(coordinate.dtype)
        scale = (end - 1) * 0.5
        at = (coordinate + 1) * scale
        at = where(at < -2, -2, where(at > end, end, at))  # still outside, but finite
        before = call("floor", at)
        pixel = where(before.eq(before), before, -2).cast("int32").cast("int64")
        return (at - before, scale), [((p >= 0) & (p < size), p) for p in (pixel, pixel + 1)]

    def pixels(self, k: Builder, x: View) -> Any:
        """A function from image and channel to the corners' values, for a loop. `x` must be dense."""
        places = [(k.keep(offset), k.keep(inside)) for offset, inside in zip(self.offsets, self.inside, strict=True)]
        return lambda n, c: [x.load((n, c, offset), mask=inside) for offset, inside in places]


def _blend(weights: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = fma(weight, value, total)
    return total


def _interpolate(x: Any, grid: Any, order: tuple[int, int]) -> Any:
    batch, channels, height, width = x.shape
    corners = Corners(grid[:, :1], grid[:, 1:], height, width)
    pixels = np.pad(x.reshape(batch, channels, height * width), [(0, 0), (0, 0), (0, 1)])  # the last is "outside"
    n, c = np.indices((batch, channels, 1, 1), sparse=True)[:2]
    values = [
        pixels[n, c, np.where(inside, at, -1)] for inside, at in zip(corners.inside, corners.offsets, strict=True)
    ]
    return sum(weight * value for weight, value in zip(corners.weights(order), values, strict=True))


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
        return *x[:2], *grid[2:]


def flat_pixels(ctx: Lowering, x: View) -> View:
    """`x` as (N, C, H*W). For a dense `x` this is a view, through which a kernel may write."""
    return ctx.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))


def _corners(k: Builder, grid: View, shape: Sequence[dim.Dim]) -> KernelCorners:
    n, i, j = k.index
    return KernelCorners(grid[n, 0, i, j], grid[n, 1, i, j], *shape[2:])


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

    def lower(self, ctx: Lowering, node: Apply, x: View, grid: View) -> View:
        out, flat = ctx.empty(self.result_shape(ctx, x.shape, grid.shape), x.dtype), flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            (n, i, j), corners = k.index, _corners(k, grid, x.shape)
            weights, pixels = [*map(k.keep, corners.weights(self.order))], corners.pixels(k, flat)
            with k.loop(0, x.shape[1]) as c:
                k.store(out, (n, c, i, j), _blend(weights, pixels(n, c)))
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
        corners = Corners(grid[:, :1], grid[:, 1:], *shape[2:])
        out, (n, c) = np.zeros((*shape[:2], shape[2] * shape[3] + 1), g.dtype), np.indices(g.shape, sparse=True)[:2]
        for inside, at, weight in zip(corners.inside, corners.offsets, corners.weights(self.order), strict=True):
            np.add.at(out, (n, c, np.where(inside, at, -1)), g * weight)
        output_storage[0][0] = out[..., :-1].reshape(shape).copy()

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs[2:]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (g, grid), [x] = inputs[:2], output_grads
        return self.with_sizes([BilinearSample(self.order)(x, grid), BilinearSlope(self.order)(x, grid, g)], inputs)

    def lower(self, ctx: Lowering, node: Apply, g: View, grid: View, *_: None) -> View:
        shape = tuple(map(ctx.size, node.inputs[2:]))
        require_like(ctx, g.shape, self.result_shape(ctx, shape, grid.shape))
        out = ctx.full(shape, 0, g.dtype)
        flat = flat_pixels(ctx, out)
        with ctx.kernel((shape[0], *grid.shape[2:])) as k:
            (n, i, j), corners = k.index, _corners(k, grid, shape)
            parts = [[*map(k.keep, part)] for part in (corners.offsets, corners.weights(self.order), corners.inside)]
            with k.loop(0, shape[1]) as c:
                for offset, weight, inside in zip(*parts, strict=True):
                    k.scatter(flat, (n, c, offset), g[n, c, i, j] * weight, mask=inside)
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

    def lower(self, ctx: Lowering, node: Apply, x: View, grid: View, g: View) -> View:
        require_like(ctx, g.shape, self.result_shape(ctx, x.shape, grid.shape))
        out, flat = ctx.empty(grid.shape, grid.dtype), flat_pixels(ctx, x)
        with ctx.kernel((x.shape[0], *grid.shape[2:])) as k:
            (n, i, j), corners = k.index, _corners(k, grid, x.shape)
            pixels, totals = corners.pixels(k, flat), [k.local(const(0, x.dtype)) for _ in CORNERS]
            with k.loop(0, x.shape[1]) as c:
                for total, value in zip(totals, pixels(n, c), strict=True):
                    total.set(fma(g[n, c, i, j], value, total.get()))
            sums = [total.get() for total in totals]
            for axis, order in enumerate(self.steeper):
                k.store(out, (n, axis, i, j), _blend(corners.weights(order), sums))
        return out


def bilinear_sample(x: Any, grid: Any) -> Any:
    """Interpolate `x` (N, C, H, W) at the points of `grid` (N, 2, Ho, Wo), giving (N, C, Ho, Wo).

    Channel 0 of the grid is x and channel 1 is y. -1 and 1 are the centres of the outer pixels, and pixels beyond
    the image count as 0. A NaN coordinate gives NaN.
    """
    return BilinearSample()(x, grid)
