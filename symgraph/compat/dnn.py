"""The functions of Theano's GPU back ends, as ordinary ops: they run wherever the rest of the graph does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from symgraph.device.registry import list_contexts
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import Sizes
from symgraph.tensor import nnet
from symgraph.tensor.nnet import bn
from symgraph.tensor.signal import pool

__all__ = [
    "dnn_available", "dnn_batch_normalization_test", "dnn_batch_normalization_train", "dnn_conv", "dnn_conv3d",
    "dnn_pool", "dnn_present",
]  # fmt: skip

Border: TypeAlias = str | int | Sequence[int | tuple[int, int]]  # as `conv2d` takes it

_POOL_MODES = {"average": "average_inc_pad", "max_deterministic": "max"}  # where cuDNN's name differs


class _Availability:
    """A function with an attribute: programs print `dnn_available.msg` when the answer is no."""

    msg = "the flag `device` is cpu"

    def __call__(self, context_name: str | None = None) -> bool:
        """Whether there is a GPU for convolutions to run on: the one so named, or else the default."""
        return context_name is not None or None in list_contexts()


dnn_available = dnn_present = _Availability()


def flips(conv_mode: str) -> bool:
    """Whether cuDNN's `conv_mode` flips the filters."""
    if conv_mode not in ("conv", "cross"):
        raise ValueError(f"conv_mode must be 'conv' or 'cross', not {conv_mode!r}.")
    return conv_mode == "conv"


def dnn_conv(
    img: TensorLike,
    kerns: TensorLike,
    border_mode: Border = "valid",
    subsample: Sequence[int] = (1, 1),
    dilation: Sequence[int] | None = (1, 1),
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    workmem: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> Tensor:
    """`conv2d`. The hints about cuDNN's algorithms are ignored."""
    return nnet.conv2d(
        img,
        kerns,
        border_mode=border_mode,
        subsample=subsample,
        filter_flip=flips(conv_mode),
        filter_dilation=dilation,
        num_groups=num_groups,
    )


def dnn_conv3d(
    img: TensorLike,
    kerns: TensorLike,
    border_mode: Border = "valid",
    subsample: Sequence[int] = (1, 1, 1),
    dilation: Sequence[int] | None = (1, 1, 1),
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> Tensor:
    """`conv3d`. The hints about cuDNN's algorithms are ignored."""
    return nnet.conv3d(
        img,
        kerns,
        border_mode=border_mode,
        subsample=subsample,
        filter_flip=flips(conv_mode),
        filter_dilation=dilation,
        num_groups=num_groups,
    )


def conv3d_time_first(
    signals: Tensor,
    filters: Tensor,
    signals_shape: Sizes | None = None,
    filters_shape: Sizes | None = None,
    border_mode: str = "valid",
) -> Tensor:
    """`conv3d` with time before channels, as the module conv3d2d had it."""
    swap = (0, 2, 1, 3, 4)
    result = nnet.conv3d(signals.dimshuffle(swap), filters.dimshuffle(swap), border_mode=border_mode)
    return result.dimshuffle(swap)


def dnn_pool(
    img: Tensor,
    ws: Sequence[int],
    stride: Sequence[int] | None = None,
    mode: str = "max",
    pad: Sequence[int] | None = None,
) -> Tensor:
    """`pool_2d` or `pool_3d` without partial windows. As in cuDNN, the stride is 1 unless given."""
    rank = len(ws) if isinstance(ws, list | tuple) else img.ndim - 2
    if stride is None:
        stride = (1,) * rank
    if pad is None:
        pad = (0,) * rank
    function = pool.pool_3d if rank == 3 else pool.pool_2d
    return function(img, ws, ignore_border=True, stride=stride, pad=pad, mode=_POOL_MODES.get(mode, mode))


def dnn_batch_normalization_train(
    inputs: TensorLike, gamma: TensorLike, beta: TensorLike, mode: str = "per-activation", *args: Any, **options: Any
) -> tuple[Tensor, ...]:
    """`batch_normalization_train`, whose `axes` are here called `mode`."""
    return bn.batch_normalization_train(inputs, gamma, beta, mode, *args, **options)


def dnn_batch_normalization_test(
    inputs: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    mean: TensorLike,
    var: TensorLike,
    mode: str = "per-activation",
    epsilon: float = 1e-4,
) -> Tensor:
    """`batch_normalization_test`, whose `axes` are here called `mode`."""
    return bn.batch_normalization_test(inputs, gamma, beta, mean, var, mode, epsilon)
