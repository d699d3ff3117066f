"""Max pooling over regions of interest."""

from __future__ import annotations

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.kernel.expr import Expr, call, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import upcast
from symgraph.ops.vision.arguments import as_floats, as_pair, require_like
from symgraph.ops.vision.sampling import flat_pixels


def _array_bins(low: np.floating, high: np.floating, size: int, count: int) -> list[slice]:
    """The pixels in each bin of one box along one axis. Neighbouring bins may share one."""
    ends = np.clip(np.nan_to_num(np.array([low, high])), 0, 1) * size
    start = min(int(ends[0]), size - 1)
    stop = min(int(np.ceil(ends[1])), size)
    length = max(stop - start, 1)
    return [slice(start + k * length // count, start + dim.ceil_div((k + 1) * length, count)) for k in range(count)]


def _kernel_bins(ctx: Lowering, low: View, high: View, size: Dim, count: Dim) -> tuple[View, View]:
    """Where each bin of each box starts and stops along one axis, (N, R, count)."""

    def pixel(rounding: str, fraction: Expr) -> Expr:
        fraction = where(fraction > 0, minimum(fraction, 1), 0)  # NaN becomes 0
        return call(rounding, fraction * index(size).cast(fraction.dtype)).cast("int64")

    starts = ctx.empty((*low.shape, count), "int64")
    stops = ctx.empty((*low.shape, count), "int64")
    with ctx.kernel(starts.shape) as k:
        n, r, number = k.index
        start = minimum(pixel("floor", low[n, r]), index(size - 1))
        stop = minimum(pixel("ceil", high[n, r]), index(size))
        length = maximum(stop - start, 1)
        k.store(starts, k.index, start + number * length // count)
        k.store(stops, k.index, start + ((number + 1) * length + (count - 1)) // count)
    return starts, stops


class RoiPool(SizedOp):
    """`(x, boxes, P, Q)` gives the maxima, and for the gradient their flat positions in their channel."""

    __props__ = ()
    first_size = 2
    default_output = 0

    def make_node(self, x: TensorLike, boxes: TensorLike, rows: TensorLike, columns: TensorLike) -> Node:
        x = as_floats("RoiPool", "x", x, "(N, C, H, W)")
        boxes = as_floats("RoiPool", "boxes", boxes, "(N, R, 4)")
        bins = as_pair("RoiPool", "output_shape", (rows, columns))
        inputs = [x, cast(boxes, upcast(boxes.dtype, "float32")), *bins]
        return self.apply_to(inputs, x.dtype, "int64", broadcastable={0: False})

    def shapes(self, require: Require, x: Dims, boxes: Dims, *_: Dims) -> Shapes:
        images, channels, height, width = x
        message = "x of shape {} needs boxes of shape ({}, R, 4), not {}."
        batch = require.same(boxes[0], images, message, x, images, boxes)
        require.same(boxes[2], 4, message, x, images, boxes)
        bins = require.size(2), require.size(3)
        require(dim.less(0, dim.minimum(*bins)), "output_shape must be positive, not {}.", bins)
        regions = batch * boxes[1]
        has_pixels = dim.less(0, height * width) + dim.equal(regions, 0)
        require(has_pixels, "x must have shape (N, C, H, W) with at least one pixel, not {}.", x)
        shape = regions, channels, *bins
        return [shape, shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, boxes = inputs[:2]
        _, channels, height, width = x.shape
        shape = dim.ints(self.shapes_of(node, inputs)[0])
        out = np.empty(shape, x.dtype)
        winners = np.empty(shape, "int64")
        positions = np.arange(height * width).reshape(height, width)
        for region, (n, r) in enumerate(np.ndindex(boxes.shape[:2])):
            left, top, right, bottom = boxes[n, r]
            for i, rows in enumerate(_array_bins(top, bottom, height, shape[2])):
                for j, columns in enumerate(_array_bins(left, right, width, shape[3])):
                    inside = positions[rows, columns].ravel()
                    values = x[n, :, rows, columns].reshape(channels, len(inside))
                    out[region, :, i, j] = values.max(1)
                    winners[region, :, i, j] = inside[values.argmax(1)]
        output_storage[0][0] = out
        output_storage[1][0] = winners

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k == 0, False] for k in range(len(node.inputs))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, boxes = inputs[:2]
        slope = RoiPoolGrad()(output_grads[0], outputs[1], x.shape[0], boxes.shape[1], x.shape[2], x.shape[3])
        return self.with_sizes([slope, disconnected()], inputs)

    def lower_to(self, ctx: Lowering, node: Node, x: View, boxes: View, *_: None) -> list[View]:
        batch, channels, height, width = x.shape
        count = boxes.shape[1]
        shape = ctx.shapes[0]
        tops, bottoms = _kernel_bins(ctx, boxes.pick(2, 1), boxes.pick(2, 3), height, shape[2])
        lefts, rights = _kernel_bins(ctx, boxes.pick(2, 0), boxes.pick(2, 2), width, shape[3])
        out = ctx.empty(shape, x.dtype)
        winners = ctx.empty(shape, "int64")
        with ctx.kernel((batch, count, channels, *shape[2:])) as k:
            n, r, c, i, j = k.index
            top, left = tops[n, r, i], lefts[n, r, j]
            best = k.local(x[n, c, top, left])
            winner = k.local(top * width + left)
            with k.loop(top, bottoms[n, r, i]) as row, k.loop(left, rights[n, r, j]) as column:
                value = x[n, c, row, column]
                held = best.get()
                wins = ~(value <= held) & held.eq(held)  # the first NaN wins, and stays
                best.set(where(wins, value, held))
                winner.set(where(wins, row * width + column, winner.get()))
            place = n * count + r, c, i, j
            k.store(out, place, best.get())
            k.store(winners, place, winner.get())
        return [out, winners]


class RoiPoolGrad(SizedOp):
    """`(g, winners, N, R, H, W)` adds each element of `g` to the pixel that RoiPool took it from."""

    __props__ = ()
    first_size = 2

    def make_node(self, g: Tensor, winners: Tensor, *sizes: Tensor) -> Node:
        return self.apply_to([g, winners, *sizes], g.dtype, broadcastable={0: False, 2: False, 3: False})

    def shapes(self, require: Require, g: Dims, winners: Dims, *_: Dims) -> Shapes:
        require_like(require, g, winners)
        return [(require.size(2), g[1], require.size(4), require.size(5))]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        g, winners, *sizes = inputs
        batch, count, height, width = (int(size) for size in sizes)
        channels = g.shape[1]
        region, channel = np.indices((len(g), channels, 1, 1), sparse=True)[:2]
        out = np.zeros((batch, channels, height * width), g.dtype)
        np.add.at(out, (region // max(count, 1), channel, winners), g)
        output_storage[0][0] = out.reshape(batch, channels, height, width)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        g, winners, _, count, _, width = inputs
        image = (arange(g.shape[0]) // count)[:, None, None, None]
        channel = arange(g.shape[1])[:, None, None]
        picked = output_grads[0][image, channel, winners // width, winners % width]
        return self.with_sizes([picked, disconnected()], inputs)

    def lower_to(self, ctx: Lowering, node: Node, g: View, winners: View, *_: None) -> View:
        batch, channels = ctx.shapes[0][:2]
        count = ctx.rule.size(3)
        out = ctx.full(ctx.shapes[0], 0, g.dtype)
        flat = flat_pixels(ctx, out)
        with ctx.kernel((batch, channels, count, *g.shape[2:])) as k:
            n, c, r, i, j = k.index
            place = n * count + r, c, i, j
            k.scatter(flat, (n, c, winners[place]), g[place])
        return out


def roi_pool(x: TensorLike, boxes: TensorLike, output_shape: TensorLike) -> Tensor:
    """Max-pool each of `boxes` (N, R, 4) in `x` (N, C, H, W) to `output_shape` (P, Q), giving (N*R, C, P, Q).

    A box is left, top, right and bottom as fractions of the image. It is clamped to the image and to at least one
    pixel, and NaN counts as 0. The gradient goes to the first maximum of each bin; `boxes` has none.
    """
    return RoiPool()(x, boxes, *as_pair("roi_pool", "output_shape", output_shape))
