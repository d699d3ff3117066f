"""Max pooling over regions of interest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.kernel.expr import Expr, call, index, maximum, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.math import cast
from symgraph.ops.shape import SizedOp, is_one
from symgraph.ops.type import upcast
from symgraph.ops.vision.arguments import Immediately, as_floats, as_pair, require_like
from symgraph.ops.vision.sampling import flat_pixels


def _array_bins(low: Any, high: Any, size: int, count: int) -> list[slice]:
    low, high = np.clip(np.nan_to_num(np.array([low, high])), 0, 1) * size
    start = min(int(low), size - 1)
    length = max(min(int(np.ceil(high)), size) - start, 1)
    return [slice(start + k * length // count, start - (-(k + 1) * length // count)) for k in range(count)]


def _kernel_bins(ctx: Lowering, low: View, high: View, size: dim.Dim, count: dim.Dim) -> tuple[View, View]:
    """Where each bin of each box starts and stops along one axis, (N, R, count)."""

    def pixel(rounding: str, fraction: Expr) -> Expr:
        fraction = where(fraction > 0, minimum(fraction, 1), 0)  # NaN becomes 0
        return call(rounding, fraction * index(size).cast(fraction.dtype)).cast("int64")

    starts, stops = (ctx.empty((*low.shape, count), "int64") for _ in range(2))
    with ctx.kernel(starts.shape) as k:
        n, r, number = k.index
        start = minimum(pixel("floor", low[n, r]), index(size - 1))
        length = maximum(minimum(pixel("ceil", high[n, r]), index(size)) - start, 1)
        k.store(starts, k.index, start + number * length // count)
        k.store(stops, k.index, start + ((number + 1) * length + (count - 1)) // count)
    return starts, stops


class RoiPool(SizedOp):
    """`(x, boxes, P, Q)` gives the maxima, and for the gradient their flat positions in their channel."""

    __props__ = ()
    first_size = 2
    default_output = 0

    def make_node(self, x: Any, boxes: Any, rows: Any, columns: Any) -> Apply:
        x, boxes = as_floats("RoiPool", "x", x, "(N, C, H, W)"), as_floats("RoiPool", "boxes", boxes, "(N, R, 4)")
        sizes = as_pair("RoiPool", "output_shape", (rows, columns))
        pattern = [False, x.broadcastable[1], *map(is_one, sizes)]
        inputs = [x, cast(boxes, upcast(boxes.dtype, "float32")), *sizes]
        return Apply(self, inputs, [output(x.dtype, pattern), output("int64", pattern)])

    def _check(self, ctx: Any, x: Any, boxes: Any, bins: Any) -> None:
        for got, wanted in (boxes[0], x[0]), (boxes[2], 4):
            ctx.same(got, wanted, "x of shape {} needs boxes of shape ({}, R, 4), not {}.", x, x[0], boxes)
        ctx.require(dim.less(0, dim.minimum(*bins)), "output_shape must be positive, not {}.", bins)
        has_pixels = dim.less(0, x[2] * x[3]) + dim.equal(x[0] * boxes[1], 0)
        ctx.require(has_pixels, "x must have shape (N, C, H, W) with at least one pixel, not {}.", x)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x, boxes, bins = inputs[0], inputs[1], (int(inputs[2]), int(inputs[3]))
        self._check(Immediately, x.shape, boxes.shape, bins)
        batch, channels, height, width = x.shape
        shape = batch * boxes.shape[1], channels, *bins
        out, winners = np.empty(shape, x.dtype), np.empty(shape, "int64")
        positions = np.arange(height * width).reshape(height, width)
        for number, (n, r) in enumerate(np.ndindex(boxes.shape[:2])):
            left, top, right, bottom = boxes[n, r]
            for i, rows in enumerate(_array_bins(top, bottom, height, bins[0])):
                for j, columns in enumerate(_array_bins(left, right, width, bins[1])):
                    inside = positions[rows, columns].ravel()
                    values = x[n, :, rows, columns].reshape(channels, len(inside))
                    out[number, :, i, j], winners[number, :, i, j] = values.max(1), inside[values.argmax(1)]
        output_storage[0][0], output_storage[1][0] = out, winners

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        x, boxes = shapes[:2]
        return [(x[0] * boxes[1], x[1], *node.inputs[2:])] * 2

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False]] + [[False, False]] * 3

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        x, boxes = inputs[:2]
        slope = RoiPoolGrad()(output_grads[0], outputs[1], x.shape[0], boxes.shape[1], x.shape[2], x.shape[3])
        return [slope, disconnected(), disconnected(), disconnected()]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, boxes: View, *_: None) -> list[View]:
        bins, (batch, channels, height, width) = tuple(map(ctx.size, node.inputs[2:])), x.shape
        self._check(ctx, x.shape, boxes.shape, bins)
        tops, bottoms = _kernel_bins(ctx, boxes.pick(2, 1), boxes.pick(2, 3), height, bins[0])
        lefts, rights = _kernel_bins(ctx, boxes.pick(2, 0), boxes.pick(2, 2), width, bins[1])
        shape = batch * boxes.shape[1], channels, *bins
        out, winners = ctx.empty(shape, x.dtype), ctx.empty(shape, "int64")
        with ctx.kernel((batch, boxes.shape[1], channels, *bins)) as k:
            n, r, c, i, j = k.index
            top, left = tops[n, r, i], lefts[n, r, j]
            best, winner = k.local(x[n, c, top, left]), k.local(top * width + left)
            with k.loop(top, bottoms[n, r, i]) as row, k.loop(left, rights[n, r, j]) as column:
                value, held = x[n, c, row, column], best.get()
                wins = ~(value <= held) & held.eq(held)  # the first NaN wins, and stays
                best.set(where(wins, value, held))
                winner.set(where(wins, row * width + column, winner.get()))
            place = n * boxes.shape[1] + r, c, i, j
            k.store(out, place, best.get())
            k.store(winners, place, winner.get())
        return [out, winners]


class RoiPoolGrad(SizedOp):
    """`(g, winners, N, R, H, W)` adds each element of `g` to the pixel that RoiPool took it from."""

    __props__ = ()
    first_size = 2

    def make_node(self, g: Any, winners: Any, *sizes: Any) -> Apply:
        return Apply(self, [g, winners, *sizes], [output(g.dtype, [False, g.broadcastable[1], False, False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        g, winners, (batch, count, height, width) = *inputs[:2], map(int, inputs[2:])
        require_like(Immediately, g.shape, winners.shape)
        out, (number, channel) = (
            np.zeros((batch, g.shape[1], height * width), g.dtype),
            np.indices(g.shape, sparse=True)[:2],
        )
        np.add.at(out, (number // max(count, 1), channel, winners), g)
        output_storage[0][0] = out.reshape(batch, g.shape[1], height, width)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(node.inputs[2], shapes[0][1], *node.inputs[4:])]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        g, winners, _, count, _, width = inputs
        image, channel = (arange(g.shape[0]) // count)[:, None, None, None], arange(g.shape[1])[:, None, None]
        picked = output_grads[0][image, channel, winners // width, winners % width]
        return self.with_sizes([picked, disconnected()], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, g: View, winners: View, *_: None) -> View:
        require_like(ctx, g.shape, winners.shape)
        batch, count, height, width = map(ctx.size, node.inputs[2:])
        out = ctx.full((batch, g.shape[1], height, width), 0, g.dtype)
        flat = flat_pixels(ctx, out)
        with ctx.kernel((batch, g.shape[1], count, *g.shape[2:])) as k:
            n, c, r, i, j = k.index
            place = n * count + r, c, i, j
            k.scatter(flat, (n, c, winners[place]), g[place])
        return out


def roi_pool(x: Any, boxes: Any, output_shape: Any) -> Any:
    """Max-pool each of `boxes` (N, R, 4) in `x` (N, C, H, W) to `output_shape` (P, Q), giving (N*R, C, P, Q).

    A box is left, top, right and bottom as fractions of the image. It is clamped to the image and to at least one
    pixel, and NaN counts as 0. The gradient goes to the first maximum of each bin; `boxes` has none.
    """
    return RoiPool()(x, boxes, *as_pair("roi_pool", "output_shape", output_shape))
