"""The functions of Theano's GPU back ends, as ordinary ops: they run wherever the rest of the graph does."""

from __future__ import annotations

from typing import Any

from symgraph.config import config
from symgraph.ops.type import as_tensor_variable
from symgraph.tensor import nnet
from symgraph.tensor.nnet import bn
from symgraph.tensor.signal import pool

__all__ = [
    "dnn_available", "dnn_batch_normalization_test", "dnn_batch_normalization_train", "dnn_conv", "dnn_conv3d",
    "dnn_pool", "dnn_present",
]  # fmt: skip


def dnn_available(context_name: str | None = None) -> bool:
    """Whether convolutions would run on a GPU."""
    return config.device != "cpu" or context_name is not None


dnn_available.msg = "the flag `device` is cpu"  # type: ignore[attr-defined]
dnn_present = dnn_available
on_gpu = property(lambda module: dnn_available())


def _flips(conv_mode: str) -> bool:
    if conv_mode not in ("conv", "cross"):
        raise ValueError(f"conv_mode must be 'conv' or 'cross', not {conv_mode!r}.")
    return conv_mode == "conv"


def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    dilation: Any = (1, 1),
    conv_mode: str = "conv",
    direction_hint: Any = None,
    workmem: Any = None,
    algo: Any = None,
    precision: Any = None,
    num_groups: int = 1,
) -> Any:
    """`conv2d`. The hints about cuDNN's algorithms are ignored."""
    options = dict(filter_flip=_flips(conv_mode), filter_dilation=dilation, num_groups=num_groups)
    return nnet.conv2d(img, kerns, border_mode=border_mode, subsample=subsample, **options)


def dnn_conv3d(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    dilation: Any = (1, 1, 1),
    conv_mode: str = "conv",
    direction_hint: Any = None,
    algo: Any = None,
    precision: Any = None,
    num_groups: int = 1,
) -> Any:
    """`conv3d`. The hints about cuDNN's algorithms are ignored."""
    options = dict(filter_flip=_flips(conv_mode), filter_dilation=dilation, num_groups=num_groups)
    return nnet.conv3d(img, kerns, border_mode=border_mode, subsample=subsample, **options)


def conv3d_time_first(
    signals: Any, filters: Any, signals_shape: Any = None, filters_shape: Any = None, border_mode: str = "valid"
) -> Any:
    """`conv3d` with time before channels, as the module conv3d2d had it."""
    swap = (0, 2, 1, 3, 4)
    return nnet.conv3d(signals.dimshuffle(swap), filters.dimshuffle(swap), border_mode=border_mode).dimshuffle(swap)


def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Any:
    """`pool_2d` or `pool_3d` without partial windows. As in cuDNN, the stride is 1 unless given."""
    rank = len(ws) if isinstance(ws, list | tuple) else img.ndim - 2
    mode = {"average": "average_inc_pad", "max_deterministic": "max"}.get(mode, mode)
    stride, pad = (1,) * rank if stride is None else stride, (0,) * rank if pad is None else pad
    return (pool.pool_3d if rank == 3 else pool.pool_2d)(img, ws, ignore_border=True, stride=stride, pad=pad, mode=mode)


def dnn_batch_normalization_train(
    inputs: Any, gamma: Any, beta: Any, mode: str = "per-activation", *args: Any, **options: Any
) -> Any:
    """`batch_normalization_train`, whose `axes` are here called `mode`."""
    return bn.batch_normalization_train(inputs, gamma, beta, mode, *args, **options)


def dnn_batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, mode: str = "per-activation", epsilon: float = 1e-4
) -> Any:
    """`batch_normalization_test`, whose `axes` are here called `mode`."""
    return bn.batch_normalization_test(inputs, gamma, beta, mean, var, mode, epsilon)


gpu_contiguous = as_tensor_variable  # kernels take any layout


class GpuCorrMM:
    """Correlation: a convolution whose filters are not flipped."""

    def __init__(
        self,
        border_mode: Any = "valid",
        subsample: Any = (1, 1),
        filter_dilation: Any = (1, 1),
        num_groups: int = 1,
        pad: Any = (0, 0),
    ) -> None:
        self.border_mode = border_mode if pad in (None, 0, (0, 0)) else pad
        self.subsample, self.filter_dilation, self.num_groups = subsample, filter_dilation, num_groups

    def __call__(self, img: Any, kern: Any) -> Any:
        geometry = self.border_mode, self.subsample, self.filter_dilation
        return dnn_conv(img, kern, *geometry, conv_mode="cross", num_groups=self.num_groups)
