"""Convolution and pooling.

Runtimes have ONNX's own ops for those only in float32, and with fixed windows. Otherwise the windows are gathered.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import symgraph.tensor as T
from symgraph.graph.op import Op
from symgraph.onnx.exporting.nodes import Call, rule, standard, typed, vector, worked
from symgraph.onnx.exporting.rules.indexing import gather
from symgraph.onnx.pieces import Size, is_number, larger, like, lowest, product, sliced
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.conv import (
    AbstractConv,
    AbstractConv_gradInputs,
    AbstractConv_gradWeights,
    BaseAbstractConv,
    axis_padding,
    per_axis,
)
from symgraph.ops.nnet.pool import Pool
from symgraph.ops.nnet.windows import SIZES, WindowMax, WindowOp, WindowSpread, WindowSum
from symgraph.ops.tensor_op import made_by


class Axis(NamedTuple):
    """The windows along one axis of an array, which has `length` elements."""

    number: int
    length: Size
    taps: Size
    stride: Size
    dilation: int
    before: Size
    after: Size

    @property
    def padded(self) -> Size:
        return self.length + self.before + self.after

    @property
    def windows(self) -> Size:
        return larger((self.padded - (self.taps - 1) * self.dilation - 1) // self.stride + 1, 0)

    def places(self) -> Tensor:
        """A row for each window."""
        return T.shape_padright(T.arange(self.windows) * self.stride) + T.arange(self.taps) * self.dilation


def _padded(x: Tensor, axes: Sequence[Axis], value: float = 0) -> Tensor:
    widths = [width for side in zip(*[(a.before, a.after) for a in axes], strict=True) for width in side]
    if all(is_number(width, 0) for width in widths):
        return x
    numbers = [axis.number for axis in axes]
    pattern = [flag and k not in numbers for k, flag in enumerate(x.broadcastable)]
    return standard("Pad", x, vector(widths), like(value, x), vector(numbers), gives=typed(x.dtype, pattern))


def _gathered(x: Tensor, axes: Sequence[Axis], value: float = 0) -> Tensor:
    """Each of `axes` becomes two: the windows, and the places in one."""
    x = _padded(x, axes, value)
    for axis in reversed(axes):
        x = gather(x, axis.places(), axis.number)
    return x


def _scattered(c: Call[Op], windows: Tensor, axis: Axis) -> Tensor:
    """The transpose of `_gathered`."""
    sizes = c.sizes(windows)
    zeros = T.zeros([*sizes[: axis.number], axis.padded, *sizes[axis.number + 2 :]], windows.dtype)
    total = T.inc_subtensor(zeros[(*[slice(None)] * axis.number, axis.places())], windows)
    return sliced(total, axis.number, axis.before, axis.before + axis.length)


def _pads(axes: Sequence[Axis]) -> list[Size] | None:
    """As an attribute, if they are known."""
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    return pads if all(isinstance(pad, int) for pad in pads) else None


# Convolution


def _conv_axes(op: BaseAbstractConv, lengths: Sequence[Size], taps: Sequence[Size]) -> list[Axis]:
    axes = []
    for k, mode in enumerate(per_axis(op.border_mode, op.convdim)):
        dilation = op.filter_dilation[k]
        before, after = axis_padding(mode, (taps[k] - 1) * dilation + 1)
        axes.append(Axis(2 + k, lengths[k], taps[k], op.subsample[k], dilation, before, after))
    return axes


def _flipped(op: BaseAbstractConv, filters: Tensor) -> Tensor:
    return filters[:, :, *[slice(None, None, -1)] * op.convdim] if op.filter_flip else filters


def _options(op: BaseAbstractConv) -> dict[str, object]:
    return {"strides": op.subsample, "dilations": op.filter_dilation, "group": op.num_groups}


def _columns(c: Call[BaseAbstractConv], images: Tensor, axes: Sequence[Axis]) -> Tensor:
    """(batch, group, what one filter meets, window)."""
    groups = c.op.num_groups
    windows = _gathered(images, axes)
    windows = windows.dimshuffle(0, 1, *range(3, windows.ndim, 2), *range(2, windows.ndim, 2))
    depth = product([c.size(images, 1) // groups, *[axis.taps for axis in axes]])
    return windows.reshape([c.size(images, 0), groups, depth, product([axis.windows for axis in axes])])


def _in_groups(c: Call[BaseAbstractConv], x: Tensor, axis: int) -> Tensor:
    """With the channels on `axis` as (group, channel), and the later axes as one."""
    sizes = c.sizes(x)
    groups = c.op.num_groups
    return worked(x).reshape([*sizes[:axis], groups, sizes[axis] // groups, product(sizes[axis + 1 :])])


@rule(AbstractConv)
def convolution(c: Call[BaseAbstractConv], images: Tensor, filters: Tensor) -> Tensor:
    axes = _conv_axes(c.op, c.sizes(images)[2:], c.sizes(filters)[2:])
    images = worked(images)
    filters = _flipped(c.op, worked(filters))
    if images.dtype != "float32":
        rows = T.matmul(_in_groups(c, filters, 0), _columns(c, images, axes))
        return rows.reshape([c.size(images, 0), c.size(filters, 0), *[axis.windows for axis in axes]])
    pads = _pads(axes)
    images = images if pads else _padded(images, axes)
    return standard("Conv", images, filters, gives=typed("float32", images.ndim), pads=pads, **_options(c.op))


@rule(AbstractConv_gradWeights)
def filter_gradient(c: Call[BaseAbstractConv], images: Tensor, gradient: Tensor, window: Tensor) -> Tensor:
    taps = [c.integer(window[k]) for k in range(c.op.convdim)]
    columns = _columns(c, worked(images), _conv_axes(c.op, c.sizes(images)[2:], taps))
    sums = T.matmul(_in_groups(c, gradient, 1), columns.mT).sum(0, dtype=columns.dtype)
    return _flipped(c.op, sums.reshape([c.size(gradient, 1), c.size(images, 1) // c.op.num_groups, *taps]))


@rule(AbstractConv_gradInputs)
def image_gradient(c: Call[BaseAbstractConv], filters: Tensor, gradient: Tensor, image: Tensor) -> Tensor:
    rank = c.op.convdim
    axes = _conv_axes(c.op, [c.integer(image[k]) for k in range(rank)], c.sizes(filters)[2:])
    channels = c.size(filters, 1) * c.op.num_groups
    filters = _flipped(c.op, worked(filters))
    if filters.dtype == "float32":
        extra = [stride - 1 for stride in c.op.subsample]  # for pixels past the last window
        model = typed("float32", gradient.ndim)
        result = standard(
            "ConvTranspose", worked(gradient), filters, gives=model, output_padding=extra, **_options(c.op)
        )
        return result[:, :, *[slice(axis.before, axis.before + axis.length) for axis in axes]]
    columns = T.matmul(_in_groups(c, filters, 0).mT, _in_groups(c, gradient, 1))
    result = columns.reshape([c.size(gradient, 0), channels, *[a.taps for a in axes], *c.sizes(gradient)[2:]])
    result = result.dimshuffle(0, 1, *[axis for k in range(rank) for axis in (2 + rank + k, 2 + k)])
    for axis in axes:
        result = _scattered(c, result, axis)
    return result


# Pooling


def _pool_axis(c: Call[Op], op: WindowOp, x: Tensor, window: Sequence[Tensor]) -> Axis:
    """A partial window at the end is a whole one, of which the rest is padding."""
    taps, stride, pad = map(c.integer, window)
    length = c.size(x, op.axis)
    after = pad
    if not op.ignore_border:
        [count] = Pool.out_shape([length], [taps], False, [stride], ndim=1)
        after = larger((count - 1) * stride + taps - length, 0)
    return Axis(op.axis % x.ndim, length, taps, stride, 1, pad, after)


def _as_pool(c: Call[WindowOp], x: Tensor, window: Sequence[Tensor]) -> Tensor | None:
    """One MaxPool or AveragePool, for this op and those of its kind just before it."""
    is_max = isinstance(c.op, WindowMax)
    axes = [_pool_axis(c, c.op, x, window)]
    while (node := made_by(x, type(c.op))) and len(node.inputs) == 1 + SIZES and 2 <= node.op.axis < axes[0].number:
        x = node.inputs[0]
        axes.insert(0, _pool_axis(c, node.op, x, node.inputs[1:]))
    x = worked(x)
    is_fixed = all(isinstance(axis.taps, int) and isinstance(axis.stride, int) for axis in axes)
    if x.dtype != "float32" or not is_fixed or axes[0].number < 2 or x.ndim > 5:
        return None
    pooled = {axis.number: axis for axis in axes}
    every = [pooled.get(k, Axis(k, 0, taps=1, stride=1, dilation=1, before=0, after=0)) for k in range(2, x.ndim)]
    pads = _pads(every)
    options = {"kernel_shape": [a.taps for a in every], "strides": [a.stride for a in every], "pads": pads}
    x = x if pads else _padded(x, axes, lowest(x) if is_max else 0)
    if is_max:
        return standard("MaxPool", x, gives=typed(x.dtype, x.ndim), **options)
    means = standard("AveragePool", x, gives=typed(x.dtype, x.ndim), count_include_pad=1, **options)
    return means * like(product([axis.taps for axis in axes]), x)


def _at_tops(values: Tensor, axis: Axis, x: Tensor, top: Tensor) -> Tensor:
    """Windows of `values`, with zeros wherever `x` is not its window's `top`."""
    is_top = T.eq(_gathered(worked(x), [axis]), T.shape_padaxis(top, axis.number + 1))
    return T.switch(is_top, values, like(0, values))


@rule(WindowMax)
def window_max(c: Call[WindowOp], x: Tensor, *window: Tensor) -> Tensor:
    if (pooled := _as_pool(c, x, window)) is not None:
        return pooled
    axis = _pool_axis(c, c.op, x, window)
    return _gathered(worked(x), [axis], lowest(x)).max(axis.number + 1)


@rule(WindowSum)
def window_sum(c: Call[WindowOp], values: Tensor, *inputs: Tensor) -> Tensor:
    selection, window = inputs[:-SIZES], inputs[-SIZES:]
    if not selection and (pooled := _as_pool(c, values, window)) is not None:
        return pooled
    axis = _pool_axis(c, c.op, values, window)
    windows = _gathered(worked(values), [axis])
    return (_at_tops(windows, axis, *selection) if selection else windows).sum(axis.number + 1)


@rule(WindowSpread)
def window_spread(c: Call[WindowOp], gradient: Tensor, x: Tensor, *inputs: Tensor) -> Tensor:
    axis = _pool_axis(c, c.op, x, inputs[-SIZES:])
    shares = T.shape_padaxis(worked(gradient), axis.number + 1)
    return _scattered(c, _at_tops(shares, axis, x, inputs[0]) if len(inputs) > SIZES else shares, axis)
