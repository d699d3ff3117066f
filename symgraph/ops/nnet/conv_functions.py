"""The functions that users call to convolve, and the shapes that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph.ops.alloc import eye
from symgraph.ops.checks import bad
from symgraph.ops.dot import matmul
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.nnet.conv import (
    AbstractConv,
    AbstractConv2d,
    AbstractConv2d_gradInputs,
    AbstractConv2d_gradWeights,
    AbstractConv3d,
    AbstractConv3d_gradInputs,
    AbstractConv3d_gradWeights,
    BorderMode,
    ShapeHint,
    Steps,
    axis_padding,
    border,
    per_axis,
    steps,
)
from symgraph.ops.shape import Shape_i, flatten, reshape
from symgraph.ops.type import as_tensor_variable

PartialShape: TypeAlias = Tensor | Sequence[Integer | None]  # the batch and the channels may be None
MaybeSize: TypeAlias = int | Tensor | None

TUNING = ("unroll_", "verbose", "version", "direction_")  # how the names of the older conv2d's tuning options start


def conv1d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: ShapeHint = None,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: int | Steps = 1,
    filter_flip: bool = True,
    filter_dilation: int | Steps = 1,
    num_groups: int = 1,
) -> Tensor:
    """`conv2d` for (batch, channels, time) and (filters, channels / num_groups, taps).

    `border_mode` may also be one (before, after) pair, or "causal": no output then depends on a later input.
    """
    input = as_tensor_variable(input)
    filters = as_tensor_variable(filters)
    if (input.ndim, filters.ndim) != (3, 3):
        raise bad("conv1d", f"expected two tensors of rank 3, got {input.ndim} and {filters.ndim}", TypeError)
    strides, dilation = [[n] if isinstance(n, int | np.integer) else n for n in (subsample, filter_dilation)]
    is_causal = isinstance(border_mode, str) and border_mode == "causal"
    if is_causal:
        border_mode = "full"  # the filters' length need not be known yet
    elif isinstance(border_mode, tuple | list) and len(border_mode) == 2:
        border_mode = [border_mode]  # type: ignore[list-item]  # anything but a pair of sizes is refused there
    op = AbstractConv(1, input_shape, filter_shape, border_mode, strides, filter_flip, dilation, num_groups)
    result = op(input, filters)
    if not is_causal:
        return result
    [stride] = op.subsample
    return result[:, :, : (Shape_i(2)(input) + (stride - 1)) // stride]


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: ShapeHint = None,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    filter_flip: bool = True,
    image_shape: ShapeHint = None,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Tensor:
    """Convolve (batch, channels, rows, columns) with (filters, channels / num_groups, rows, columns).

    `border_mode` pads with zeros: "valid" (none), "full", "half" (half the filter), a size, or for each axis a size
    or a (before, after) pair. `subsample` is the stride. Without `filter_flip` it is a cross-correlation.
    `unshared` filters have shape (filters, output rows, output columns, channels / num_groups, rows, columns).
    The shape arguments are hints, which nothing needs.
    """
    hint = image_shape if input_shape is None else input_shape
    op = AbstractConv2d(hint, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    if unshared:
        return _unshared(op, as_tensor_variable(input), as_tensor_variable(filters))
    return op(input, filters)


def _unshared(op: AbstractConv2d, images: Tensor, filters: Tensor) -> Tensor:
    """One-hot filters unfold each channel into its patches, which are then weighted pixel by pixel."""
    if (images.ndim, filters.ndim) != (4, 6):
        raise TypeError(f"conv2d: unshared needs ranks 4 and 6, not {images.ndim} and {filters.ndim}.")
    batch, channels, height, width = (Shape_i(k)(images) for k in range(4))
    count, rows, columns, _, down, across = (Shape_i(k)(filters) for k in range(6))
    groups = op.num_groups
    taps = down * across

    unfold = AbstractConv2d(
        border_mode=op.border_mode,
        subsample=op.subsample,
        filter_flip=op.filter_flip,
        filter_dilation=op.filter_dilation,
    )
    planes = reshape(images, [batch * channels, 1, height, width])
    one_hot = reshape(eye(taps, dtype=images.dtype), [taps, 1, down, across])
    patches = unfold(planes, one_hot)

    depth = channels // groups * taps
    patches = reshape(patches, [batch, groups, depth, Shape_i(2)(patches), Shape_i(3)(patches)])
    weights = reshape(flatten(filters, 4), [groups, count // groups, rows, columns, depth])
    products = matmul(patches.dimshuffle(1, 3, 4, 0, 2), weights.dimshuffle(0, 2, 3, 4, 1))
    return reshape(products.dimshuffle(3, 0, 4, 1, 2), [batch, count, rows, columns])


def conv3d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: ShapeHint = None,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1, 1),
    num_groups: int = 1,
) -> Tensor:
    """`conv2d` for (batch, channels, depth, rows, columns)."""
    op = AbstractConv3d(input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return op(input, filters)


def _last(shape: PartialShape, count: int) -> list[Integer | None]:
    return [shape[axis] for axis in range(-count, 0)]


def conv2d_grad_wrt_inputs(
    output_grad: TensorLike,
    filters: TensorLike,
    input_shape: PartialShape,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for its input. Only the spatial sizes of `input_shape` are needed."""
    op = AbstractConv2d_gradInputs(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(filters, output_grad, _last(input_shape, 2))


def conv2d_grad_wrt_weights(
    input: TensorLike,
    output_grad: TensorLike,
    filter_shape: PartialShape,
    input_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for its filters. Only the spatial sizes of `filter_shape` are needed."""
    op = AbstractConv2d_gradWeights(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(input, output_grad, _last(filter_shape, 2))


def conv3d_grad_wrt_inputs(
    output_grad: TensorLike,
    filters: TensorLike,
    input_shape: PartialShape,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `conv3d` for its input. Only the spatial sizes of `input_shape` are needed."""
    op = AbstractConv3d_gradInputs(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(filters, output_grad, _last(input_shape, 3))


def conv3d_grad_wrt_weights(
    input: TensorLike,
    output_grad: TensorLike,
    filter_shape: PartialShape,
    input_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `conv3d` for its filters. Only the spatial sizes of `filter_shape` are needed."""
    op = AbstractConv3d_gradWeights(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(input, output_grad, _last(filter_shape, 3))


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: PartialShape,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    input_dilation: Steps = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
) -> Tensor:
    """The transpose of the `conv2d`, with stride `input_dilation`, from `output_shape` to the shape of `input`."""
    return conv2d_grad_wrt_inputs(
        input,
        filters,
        output_shape,
        filter_shape,
        border_mode,
        input_dilation,
        filter_flip,
        filter_dilation,
        num_groups,
    )


def separable_conv2d(
    input: TensorLike,
    depthwise_filters: TensorLike,
    pointwise_filters: TensorLike,
    num_channels: int,
    input_shape: ShapeHint = None,
    depthwise_filter_shape: ShapeHint = None,
    pointwise_filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
) -> Tensor:
    """Convolve each of `num_channels` channels with its own filters, then mix them with filters of size 1."""
    depthwise = AbstractConv2d(
        input_shape, depthwise_filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_channels
    )
    pointwise = AbstractConv2d(kshp=pointwise_filter_shape, filter_flip=filter_flip)
    return pointwise(depthwise(input, depthwise_filters), pointwise_filters)


def separable_conv3d(
    input: TensorLike,
    depthwise_filters: TensorLike,
    pointwise_filters: TensorLike,
    num_channels: int,
    input_shape: ShapeHint = None,
    depthwise_filter_shape: ShapeHint = None,
    pointwise_filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = None,
    filter_flip: bool = True,
    filter_dilation: Steps = None,
) -> Tensor:
    """Convolve each of `num_channels` channels with its own filters, then mix them with filters of size 1."""
    depthwise = AbstractConv3d(
        input_shape, depthwise_filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_channels
    )
    pointwise = AbstractConv3d(kshp=pointwise_filter_shape, filter_flip=filter_flip)
    return pointwise(depthwise(input, depthwise_filters), pointwise_filters)


def causal_conv1d(
    input: TensorLike,
    filters: TensorLike,
    filter_shape: Sequence[int],
    input_shape: ShapeHint = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
) -> Tensor:
    """Convolve (batch, channels, time) with (filters, channels, taps), so that no output depends on a later input."""
    input = as_tensor_variable(input)
    filters = as_tensor_variable(filters)
    if (input.ndim, filters.ndim) != (3, 3):
        raise ValueError(f"causal_conv1d: expected two tensors of rank 3, got {input.ndim} and {filters.ndim}.")
    past = (filter_shape[2] - 1) * filter_dilation
    op = AbstractConv(
        convdim=1,
        border_mode=[(past, 0)],
        subsample=[subsample],
        filter_flip=filter_flip,
        filter_dilation=[filter_dilation],
        num_groups=num_groups,
    )
    return op(input, filters)


def signal_conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: ShapeHint = None,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
) -> Tensor:
    """Convolve a matrix, or each of a stack, with a filter, or each of a stack. The stacks' axes lead the result."""
    images = as_tensor_variable(input)
    filters = as_tensor_variable(filters)
    if not {images.ndim, filters.ndim} <= {2, 3}:
        raise TypeError(f"signal.conv.conv2d: expected ranks 2 or 3, got {images.ndim} and {filters.ndim}.")
    op = AbstractConv2d(border_mode=border_mode, subsample=subsample)
    result = op(_with_one_channel(images), _with_one_channel(filters))
    stacks = [axis for axis, x in enumerate((images, filters)) if x.ndim == 3]
    return result.dimshuffle([*stacks, 2, 3])


def _with_one_channel(x: Tensor) -> Tensor:
    return x.dimshuffle("x", "x", 0, 1) if x.ndim == 2 else x.dimshuffle(0, "x", 1, 2)


def legacy_conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: ShapeHint = None,
    filter_shape: ShapeHint = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    **tuning: object,
) -> Tensor:
    """`conv2d` with its older signature. Its tuning options, such as `unroll_batch`, have no effect."""
    if unknown := [name for name in tuning if not name.startswith(TUNING)]:
        raise TypeError(f"nnet.conv.conv2d: the option {unknown[0]} is not supported; see nnet.conv2d.")
    return conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)


def get_conv_output_shape(
    image_shape: Sequence[MaybeSize],
    kernel_shape: Sequence[MaybeSize],
    border_mode: BorderMode,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
) -> tuple[MaybeSize, ...]:
    """The shape of a convolution's result. Sizes may be integers, variables, or None where unknown."""
    convdim = len(image_shape) - 2
    modes = per_axis(border(border_mode, convdim), convdim)
    dilation = steps("filter_dilation", filter_dilation, convdim)
    shape = [image_shape[0], kernel_shape[0]]
    for axis in range(-convdim, 0):
        length = image_shape[axis]
        taps = kernel_shape[axis]
        if length is None or taps is None:
            shape.append(None)
            continue
        span = (taps - 1) * dilation[axis] + 1
        before, after = axis_padding(modes[axis], span)
        shape.append((length + before + after - span) // subsample[axis] + 1)
    return tuple(shape)
