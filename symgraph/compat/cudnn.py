"""The module `theano.gpuarray.dnn`. Each of cuDNN's ops is a callable that builds ordinary ones."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph import tensor as T
from symgraph.compat import dnn
from symgraph.compat.dnn import Border, dnn_available, dnn_present, flips
from symgraph.compat.gpu_ops import on_device
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.graph.shared import Generic
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.nnet import conv
from symgraph.ops.nnet.conv_functions import MaybeSize, get_conv_output_shape
from symgraph.ops.type import as_tensor_variable
from symgraph.tensor import nnet

__all__ = [
    "GpuDnnConv", "GpuDnnConvDesc", "GpuDnnConvGradI", "GpuDnnConvGradW", "GpuDnnPool", "GpuDnnSoftmax",
    "dnn_available", "dnn_batch_normalization_test", "dnn_batch_normalization_train", "dnn_conv", "dnn_conv3d",
    "dnn_gradinput", "dnn_gradinput3d", "dnn_gradweight", "dnn_gradweight3d", "dnn_pool", "dnn_present",
]  # fmt: skip

dnn_conv = on_device(dnn.dnn_conv)
dnn_conv3d = on_device(dnn.dnn_conv3d)
dnn_pool = on_device(dnn.dnn_pool)
dnn_batch_normalization_train = on_device(dnn.dnn_batch_normalization_train)
dnn_batch_normalization_test = on_device(dnn.dnn_batch_normalization_test)


class GpuDnnConvDesc(Op):
    """The options of a convolution. The ops that are given its output read them off it, so it never runs."""

    __props__ = ("border_mode", "subsample", "dilation", "conv_mode", "num_groups")

    def __init__(
        self,
        border_mode: Border,
        subsample: Sequence[int] = (1, 1),
        dilation: conv.Steps = None,
        conv_mode: str = "conv",
        precision: str | None = "float32",
        num_groups: int = 1,
    ) -> None:
        convdim = len(subsample)
        flips(conv_mode)
        self.border_mode = conv.border(border_mode, convdim)
        self.subsample = conv.steps("subsample", subsample, convdim)
        self.dilation = conv.steps("dilation", dilation, convdim)
        self.conv_mode = conv_mode
        self.precision = precision
        self.num_groups = num_groups

    def make_node(self, *shapes: TensorLike) -> Apply:
        return Apply(self, [as_tensor_variable(shape) for shape in shapes], [Generic()()])


def _spatial(x: Tensor) -> list[Tensor]:
    return [x.shape[axis] for axis in range(2, x.ndim)]


class _Convolution:
    """`op(a, b, output, desc, alpha, beta)` is `alpha * result + beta * output`. By default only its shape is read."""

    num_groups = 1

    def __init__(self, *hints: object, num_groups: int = 1, **more_hints: object) -> None:
        """`algo`, `inplace` and `workmem`, in whichever order a version had them, change no value."""
        self.num_groups = num_groups

    def _result(self, family: conv.Family, options: dict[str, object], a: Tensor, b: Tensor, output: Tensor) -> Tensor:
        raise NotImplementedError

    @on_device
    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        output: Tensor,
        desc: Variable,
        alpha: TensorLike | None = None,
        beta: TensorLike | None = None,
    ) -> Tensor:
        node = desc.owner if isinstance(desc, Variable) else None
        if node is None or not isinstance(node.op, GpuDnnConvDesc):
            raise TypeError(f"{type(self).__name__}: `desc` must be the output of a GpuDnnConvDesc, not {desc!r}.")
        output = as_tensor_variable(output)
        options = _options(node.op, max(self.num_groups, node.op.num_groups))
        result = self._result(conv.family(len(node.op.subsample)), options, a, b, output)
        result = T.specify_shape(result, [output.shape[axis] for axis in range(output.ndim)])
        dtype = result.dtype
        if alpha is not None:
            result = T.cast(alpha, dtype) * result
        if beta is not None:
            beta = T.cast(beta, dtype)
            result = result + beta * T.switch(T.eq(beta, 0), 0, output)  # which may be undefined, even NaN
        return result


def _options(desc: GpuDnnConvDesc, num_groups: int) -> dict[str, object]:
    return {
        "border_mode": desc.border_mode,
        "subsample": desc.subsample,
        "filter_flip": flips(desc.conv_mode),
        "filter_dilation": desc.dilation,
        "num_groups": num_groups,
    }


class GpuDnnConv(_Convolution):
    """`op(images, filters, output, desc)`: a convolution."""

    def _result(self, family: conv.Family, options: dict[str, object], a: Tensor, b: Tensor, output: Tensor) -> Tensor:
        return family.forward(**options)(a, b)

    @staticmethod
    def get_out_shape(
        ishape: Sequence[MaybeSize] | Tensor,
        kshape: Sequence[MaybeSize] | Tensor,
        border_mode: Border,
        subsample: Sequence[int],
        dilation: conv.Steps = None,
    ) -> tuple[MaybeSize, ...]:
        """The shape of the result."""
        axes = range(len(subsample) + 2)
        images = [ishape[axis] for axis in axes]
        filters = [kshape[axis] for axis in axes]
        return get_conv_output_shape(images, filters, border_mode, subsample, dilation)


class GpuDnnConvGradW(_Convolution):
    """`op(images, output gradient, output, desc)`: the gradient for filters of the shape of `output`."""

    def _result(self, family: conv.Family, options: dict[str, object], a: Tensor, b: Tensor, output: Tensor) -> Tensor:
        return family.to_filters(**options)(a, b, _spatial(output))


class GpuDnnConvGradI(_Convolution):
    """`op(filters, output gradient, output, desc)`: the gradient for images of the shape of `output`.

    That is a transposed convolution.
    """

    def _result(self, family: conv.Family, options: dict[str, object], a: Tensor, b: Tensor, output: Tensor) -> Tensor:
        return family.to_images(**options)(a, b, _spatial(output))


def _gradient(
    op: _Convolution, a: Tensor, b: Tensor, shape: Sequence[Integer] | Tensor, desc: GpuDnnConvDesc
) -> Tensor:
    output = T.zeros([shape[axis] for axis in range(len(desc.subsample) + 2)])
    return op(a, b, output, desc())


def _steps(subsample: Sequence[int] | None, x: TensorLike) -> Sequence[int]:
    return (1,) * (as_tensor_variable(x).ndim - 2) if subsample is None else subsample


def dnn_gradweight(
    img: Tensor,
    topgrad: Tensor,
    kerns_shp: Sequence[Integer] | Tensor,
    border_mode: Border = "valid",
    subsample: Sequence[int] | None = None,
    dilation: conv.Steps = None,
    conv_mode: str = "conv",
    precision: str | None = None,
    algo: str | None = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `dnn_conv` or `dnn_conv3d` for its filters."""
    desc = GpuDnnConvDesc(border_mode, _steps(subsample, topgrad), dilation, conv_mode, precision, num_groups)
    return _gradient(GpuDnnConvGradW(), img, topgrad, kerns_shp, desc)


def dnn_gradinput(
    kerns: Tensor,
    topgrad: Tensor,
    img_shp: Sequence[Integer] | Tensor,
    border_mode: Border = "valid",
    subsample: Sequence[int] | None = None,
    dilation: conv.Steps = None,
    conv_mode: str = "conv",
    precision: str | None = None,
    algo: str | None = None,
    num_groups: int = 1,
) -> Tensor:
    """The gradient of `dnn_conv` or `dnn_conv3d` for its images."""
    desc = GpuDnnConvDesc(border_mode, _steps(subsample, topgrad), dilation, conv_mode, precision, num_groups)
    return _gradient(GpuDnnConvGradI(), kerns, topgrad, img_shp, desc)


dnn_gradweight3d = dnn_gradweight
dnn_gradinput3d = dnn_gradinput


class GpuDnnPool:
    """`op(images, ws, stride, pad)`: `dnn_pool`."""

    def __init__(self, mode: str = "max") -> None:
        self.mode = mode

    def __call__(self, img: Tensor, ws: Sequence[int], stride: Sequence[int], pad: Sequence[int]) -> Tensor:
        return dnn_pool(img, ws, stride, self.mode, pad)


class GpuDnnSoftmax:
    """Softmax over axis 1 in the `mode` "channel", or over all axes but the first in "instance"."""

    channel_axis = 1

    def __init__(self, algo: str, mode: str) -> None:
        if algo not in ("fast", "accurate", "log") or mode not in ("channel", "instance"):
            raise ValueError(
                f"GpuDnnSoftmax: algo must be 'fast', 'accurate' or 'log', and mode 'channel' or 'instance'; "
                f"not {algo!r} and {mode!r}."
            )
        self.algo = algo
        self.mode = mode

    @on_device
    def __call__(self, x: TensorLike) -> Tensor:
        x = as_tensor_variable(x)
        normalize = nnet.logsoftmax if self.algo == "log" else nnet.softmax
        if self.mode == "channel":
            return normalize(x, axis=self.channel_axis)
        return normalize(x.flatten(2)).reshape(x.shape)
