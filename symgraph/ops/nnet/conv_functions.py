"""The functions that users call to convolve, and the shapes that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgraph.ops.alloc import eye
from symgraph.ops.dot import matmul
from symgraph.ops.nnet.conv import (
    FAMILIES,
    AbstractConv,
    AbstractConv2d,
    AbstractConv3d,
    axis_padding,
    border,
    per_axis,
    steps,
)
from symgraph.ops.shape import Shape_i, flatten, reshape
from symgraph.ops.type import as_tensor_variable


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """Convolve (batch, channels, rows, columns) with (filters, channels / num_groups, rows, columns).

    `border_mode` pads with zeros: "valid" (none), "full", "half" (half the filter), a size, or for each axis a size
    or a (before, after) pair. `subsample` is the stride. Without `filter_flip` it is a cross-correlation.
    `unshared` filters have shape (filters, output rows, output columns, channels / num_groups, rows, columns).
    The shape arguments are hints, which nothing needs.
    """
    hint = image_shape if input_shape is None else input_shape
    op = AbstractConv2d(hint, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return _unshared(op, as_tensor_variable(input), as_tensor_variable(filters)) if unshared else op(input, filters)


def _unshared(op: AbstractConv2d, images: Any, filters: Any) -> Any:
    """One-hot filters unfold each channel into its patches, which are then weighted pixel by pixel."""
    if (images.ndim, filters.ndim) != (4, 6):
        raise TypeError(f"conv2d: unshared needs ranks 4 and 6, not {images.ndim} and {filters.ndim}.")
    batch, channels, height, width = (Shape_i(k)(images) for k in range(4))
    count, rows, columns, _, down, across = (Shape_i(k)(filters) for k in range(6))
    groups, taps = op.num_groups, down * across
    unfold = AbstractConv2d(None, None, op.border_mode, op.subsample, op.filter_flip, op.filter_dilation)
    planes = reshape(images, [batch * channels, 1, height, width])
    patches = unfold(planes, reshape(eye(taps, dtype=images.dtype), [taps, 1, down, across]))
    depth = channels // groups * taps
    patches = reshape(patches, [batch, groups, depth, Shape_i(2)(patches), Shape_i(3)(patches)])
    weights = reshape(flatten(filters, 4), [groups, count // groups, rows, columns, depth])
    products = matmul(patches.dimshuffle(1, 3, 4, 0, 2), weights.dimshuffle(0, 2, 3, 4, 1))
    return reshape(products.dimshuffle(3, 0, 4, 1, 2), [batch, count, rows, columns])


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Any:
    """`conv2d` for (batch, channels, depth, rows, columns)."""
    op = AbstractConv3d(input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return op(input, filters)


def _gradient_functions(convdim: int) -> tuple[Any, Any]:
    _, to_filters, to_images = FAMILIES[convdim]

    def wrt_inputs(
        output_grad: Any,
        filters: Any,
        input_shape: Any,
        filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
    ) -> Any:
        """The gradient of a convolution for its input. Only the spatial sizes of `input_shape` are needed."""
        op = to_images(input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
        return op(filters, output_grad, [input_shape[k] for k in range(-convdim, 0)])

    def wrt_weights(
        input: Any,
        output_grad: Any,
        filter_shape: Any,
        input_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
    ) -> Any:
        """The gradient of a convolution for its filters. Only the spatial sizes of `filter_shape` are needed."""
        op = to_filters(input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
        return op(input, output_grad, [filter_shape[k] for k in range(-convdim, 0)])

    for function in (wrt_inputs, wrt_weights):
        function.__name__ = function.__qualname__ = f"conv{convdim}d_grad_{function.__name__}"
    return wrt_inputs, wrt_weights


conv2d_grad_wrt_inputs, conv2d_grad_wrt_weights = _gradient_functions(2)
conv3d_grad_wrt_inputs, conv3d_grad_wrt_weights = _gradient_functions(3)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
) -> Any:
    """The transpose of the `conv2d`, with stride `input_dilation`, from `output_shape` to the shape of `input`."""
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups
    return conv2d_grad_wrt_inputs(input, filters, output_shape, filter_shape, *options)


def _separable(convdim: int) -> Any:
    def separable(
        input: Any,
        depthwise_filters: Any,
        pointwise_filters: Any,
        num_channels: int,
        input_shape: Any = None,
        depthwise_filter_shape: Any = None,
        pointwise_filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
    ) -> Any:
        """Convolve each of `num_channels` channels with its own filters, then mix them with filters of size 1."""
        convolve = FAMILIES[convdim][0]
        options = border_mode, subsample, filter_flip, filter_dilation, num_channels
        depthwise = convolve(input_shape, depthwise_filter_shape, *options)(input, depthwise_filters)
        return convolve(None, pointwise_filter_shape, filter_flip=filter_flip)(depthwise, pointwise_filters)

    separable.__name__ = separable.__qualname__ = f"separable_conv{convdim}d"
    return separable


separable_conv2d, separable_conv3d = _separable(2), _separable(3)


def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Sequence[int],
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
) -> Any:
    """Convolve (batch, channels, time) with (filters, channels, taps), so that no output depends on a later input."""
    input, filters = as_tensor_variable(input), as_tensor_variable(filters)
    if (input.ndim, filters.ndim) != (3, 3):
        raise ValueError(f"causal_conv1d: expected two tensors of rank 3, got {input.ndim} and {filters.ndim}.")
    past = (filter_shape[2] - 1) * filter_dilation
    op = AbstractConv(1, None, None, ((past, 0),), (subsample,), filter_flip, (filter_dilation,), num_groups)
    return op(input, filters)


def signal_conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
) -> Any:
    """Convolve a matrix, or each of a stack, with a filter, or each of a stack. The stacks' axes lead the result."""
    images, filters = as_tensor_variable(input), as_tensor_variable(filters)
    if not {images.ndim, filters.ndim} <= {2, 3}:
        raise TypeError(f"signal.conv.conv2d: expected ranks 2 or 3, got {images.ndim} and {filters.ndim}.")
    operands = [x.dimshuffle(("x", "x", 0, 1) if x.ndim == 2 else (0, "x", 1, 2)) for x in (images, filters)]
    result = AbstractConv2d(border_mode=border_mode, subsample=subsample)(*operands)
    return result.dimshuffle([k for k, x in enumerate((images, filters)) if x.ndim == 3] + [2, 3])


def legacy_conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **tuning: Any,
) -> Any:
    """`conv2d` with its older signature. Its tuning options, such as `unroll_batch`, have no effect."""
    if unknown := [name for name in tuning if not name.startswith(("unroll_", "verbose", "version", "direction_"))]:
        raise TypeError(f"nnet.conv.conv2d: the option {unknown[0]} is not supported; see nnet.conv2d.")
    return conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    """The shape of a convolution's result. Sizes may be integers, variables, or None where unknown."""
    convdim = len(image_shape) - 2
    modes, dilation = (
        per_axis(border(border_mode, convdim), convdim),
        steps("filter_dilation", filter_dilation, convdim),
    )
    shape = [image_shape[0], kernel_shape[0]]
    for k in range(-convdim, 0):
        if image_shape[k] is None or kernel_shape[k] is None:
            shape.append(None)
        else:
            span = (kernel_shape[k] - 1) * dilation[k] + 1
            before, after = axis_padding(modes[k], span)
            shape.append((image_shape[k] + before + after - span) // subsample[k] + 1)
    return tuple(shape)
