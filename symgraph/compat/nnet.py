"""What `theano.tensor.nnet` has beyond ours: ops that are composed here, and the shapes of a convolution's operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from symgraph import tensor as T
from symgraph.errors import NotScalarConstantError
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet import conv_functions
from symgraph.ops.nnet.conv import BorderMode, Steps, axis_padding, border, per_axis, steps
from symgraph.ops.nnet.conv_functions import MaybeSize

Shape: TypeAlias = Sequence[MaybeSize]


@dataclass(frozen=True)
class Prepend_scalar_to_each_row:
    """A matrix with one more column in front, which holds the scalar."""

    def __call__(self, val: TensorLike, mat: TensorLike) -> Tensor:
        mat = T.as_tensor_variable(mat, ndim=2)
        column = T.alloc(T.cast(T.as_tensor_variable(val, ndim=0), mat.dtype), mat.shape[0], 1)
        return T.concatenate([column, mat], axis=1)


@dataclass(frozen=True)
class Prepend_scalar_constant_to_each_row:
    """`Prepend_scalar_to_each_row` of one number."""

    val: float = 0

    def __call__(self, mat: TensorLike) -> Tensor:
        return prepend_scalar_to_each_row(self.val, mat)


prepend_scalar_to_each_row = Prepend_scalar_to_each_row()
prepend_0_to_each_row = Prepend_scalar_constant_to_each_row(0)
prepend_1_to_each_row = Prepend_scalar_constant_to_each_row(1)


def crossentropy_softmax_argmax_1hot_with_bias(x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    """Each row's cross-entropy, the softmax of x + b, and each row's likeliest class in the dtype of `y_idx`."""
    likeliest = T.argmax(T.add(x, b), axis=1).astype(T.as_tensor_variable(y_idx).dtype)
    return [*T.nnet.crossentropy_softmax_1hot_with_bias(x, b, y_idx), likeliest]


def crossentropy_softmax_max_and_argmax_1hot_with_bias(x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    """Each row's cross-entropy, the softmax of x + b, and each row's greatest probability and its class."""
    entropy, probabilities = T.nnet.crossentropy_softmax_1hot_with_bias(x, b, y_idx)
    return [entropy, probabilities, *T.max_and_argmax(probabilities, axis=-1)]


def crossentropy_softmax_max_and_argmax_1hot(x: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    """The same with no bias."""
    return crossentropy_softmax_max_and_argmax_1hot_with_bias(x, 0, y_idx)


def sparse_block_gemv(
    o: TensorLike, W: TensorLike, h: TensorLike, inputIdx: TensorLike, outputIdx: TensorLike
) -> Tensor:
    """`sparse_block_dot`, added to `o` rather than to rows of a bias."""
    W = T.as_tensor_variable(W)
    no_bias = T.zeros([W.shape[1], W.shape[3]], W.dtype)
    return T.add(o, T.nnet.blocksparse.sparse_block_dot(W, h, inputIdx, no_bias, outputIdx))


def sparse_block_outer(
    o: TensorLike, x: TensorLike, y: TensorLike, xIdx: TensorLike, yIdx: TensorLike, alpha: TensorLike = 1
) -> Tensor:
    """`o`, with alpha * outer(x[n, i], y[n, j]) added to its block [xIdx[n, i], yIdx[n, j]] for every n, i and j."""
    o, x, y, rows, columns = map(T.as_tensor_variable, (o, x, y, xIdx, yIdx))
    products = x.dimshuffle(0, 1, "x", 2, "x") * y.dimshuffle(0, "x", 1, "x", 2)
    blocks = o[rows.dimshuffle(0, 1, "x"), columns.dimshuffle(0, "x", 1)]
    return T.inc_subtensor(blocks, T.cast(products * alpha, o.dtype))


def abstract_conv2d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: BorderMode = "valid",
    subsample: Sequence[int] = (1, 1),
    filter_flip: bool = True,
    *args: Any,
    **options: Any,
) -> Tensor:
    """`conv2d`, less its argument `image_shape`: `filter_dilation` comes next."""
    leading = input, filters, input_shape, filter_shape, border_mode, subsample, filter_flip
    return conv_functions.conv2d(*leading, options.pop("image_shape", None), *args, **options)


def get_conv_gradinputs_shape(
    kernel_shape: Shape,
    top_shape: Shape,
    border_mode: BorderMode,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> tuple[MaybeSize, ...]:
    """The shape of the image whose convolution has `top_shape`, with None where several sizes would do."""
    convdim = len(subsample)
    modes = per_axis(border(border_mode, convdim), convdim)
    dilation = steps("filter_dilation", filter_dilation, convdim)
    channels = kernel_shape[1]
    shape = [top_shape[0], None if channels is None else channels * num_groups]
    for axis in range(-convdim, 0):
        taps = kernel_shape[axis]
        length = top_shape[axis]
        if taps is None or length is None or subsample[axis] != 1:
            shape.append(None)
            continue
        span = (taps - 1) * dilation[axis] + 1
        before, after = axis_padding(modes[axis], span)
        shape.append(length + span - 1 - before - after)
    return tuple(shape)


def get_conv_gradweights_shape(
    image_shape: Shape,
    top_shape: Shape,
    border_mode: BorderMode,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[MaybeSize, ...]:
    """The shape of the filters that turn `image_shape` into `top_shape`, with None where several sizes would do."""
    convdim = len(subsample)
    modes = per_axis(border(border_mode, convdim), convdim)
    dilation = steps("filter_dilation", filter_dilation, convdim)
    channels = image_shape[1]
    positions = top_shape[2:] if unshared else ()
    shape = [top_shape[1], *positions, None if channels is None else channels // num_groups]
    for axis in range(-convdim, 0):
        given = image_shape[axis]
        length = top_shape[axis]
        if given is None or length is None or subsample[axis] != 1 or modes[axis] == "half":
            shape.append(None)
        elif modes[axis] == "full":
            shape.append((length - given) // dilation[axis] + 1)
        else:
            padding: tuple[Any, Any] = axis_padding(modes[axis], 1)
            shape.append((given + sum(padding) - length) // dilation[axis] + 1)
    return tuple(shape)


def check_conv_gradinputs_shape(
    image_shape: Shape,
    kernel_shape: Shape,
    output_shape: Shape,
    border_mode: BorderMode,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
) -> bool:
    """Whether the convolution can have `output_shape`, as far as the sizes are known."""
    ranks = {len(image_shape), len(kernel_shape), len(output_shape), len(subsample) + 2}
    if len(ranks) > 1 or (filter_dilation is not None and len(filter_dilation) != len(subsample)):
        return False
    computed = conv_functions.get_conv_output_shape(image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return all(map(_may_be_equal, output_shape, computed))


def _may_be_equal(a: MaybeSize, b: MaybeSize) -> bool:
    try:
        return bool(T.get_scalar_constant_value(a) == T.get_scalar_constant_value(b))
    except NotScalarConstantError:
        return True
