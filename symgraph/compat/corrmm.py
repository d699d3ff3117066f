"""Theano's correlations by matrix products: convolutions whose filters are not flipped. They build ordinary ops."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.compat.dnn import Border
from symgraph.compat.gpu_ops import on_device
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.nnet import conv
from symgraph.ops.type import as_tensor_variable

__all__ = [
    "GpuCorr3dMM", "GpuCorr3dMM_gradInputs", "GpuCorr3dMM_gradWeights", "GpuCorrMM", "GpuCorrMM_gradInputs",
    "GpuCorrMM_gradWeights",
]  # fmt: skip


class _Correlation:
    """The options of `conv2d`. `pad` is the older name of a `border_mode` that gives sizes."""

    convdim = 2

    def __init__(
        self,
        border_mode: Border = "valid",
        subsample: conv.Steps = None,
        filter_dilation: conv.Steps = None,
        num_groups: int = 1,
        unshared: bool = False,
        *,
        pad: Border | None = None,
    ) -> None:
        self.border_mode = conv.border(border_mode, self.convdim)
        if pad is not None and (padding := conv.border(pad, self.convdim)) != "valid":
            if self.border_mode != "valid":
                raise ValueError(f"{type(self).__name__}: give either border_mode={border_mode!r} or pad={pad!r}.")
            self.border_mode = padding
        self.subsample = conv.steps("subsample", subsample, self.convdim)
        self.filter_dilation = conv.steps("filter_dilation", filter_dilation, self.convdim)
        self.num_groups = num_groups
        self.unshared = unshared

    def _op(self, make: conv.MakeOp) -> conv.BaseAbstractConv:
        return make(filter_flip=False, **{name: getattr(self, name) for name in _OPTIONS})

    def _modes(self) -> tuple[str | conv.Padding, ...]:
        """Each axis's border, for working out a shape that was left out. With strides, several shapes would fit."""
        if set(self.subsample) != {1}:
            raise ValueError(f"{type(self).__name__}: with subsample={self.subsample}, the shape must be given.")
        return conv.per_axis(self.border_mode, self.convdim)


_OPTIONS = ("border_mode", "subsample", "filter_dilation", "num_groups", "unshared")


class GpuCorrMM(_Correlation):
    """`op(images, filters)`."""

    @on_device
    def __call__(self, img: TensorLike, kern: TensorLike) -> Tensor:
        return self._op(conv.family(self.convdim).forward)(img, kern)


class GpuCorrMM_gradInputs(_Correlation):
    """`op(filters, output gradient, image size)`: the gradient for the images."""

    @on_device
    def __call__(self, kern: TensorLike, topgrad: TensorLike, shape: Sequence[Integer] | None = None) -> Tensor:
        kern = as_tensor_variable(kern)
        topgrad = as_tensor_variable(topgrad)
        if shape is None:
            shape = [self._length(axis, mode, kern, topgrad) for axis, mode in enumerate(self._modes())]
        return self._op(conv.family(self.convdim).to_images)(kern, topgrad, shape)

    def _length(self, axis: int, mode: str | conv.Padding, filters: Tensor, gradient: Tensor) -> Tensor:
        span = (filters.shape[2 + axis] - 1) * self.filter_dilation[axis] + 1
        before, after = conv.axis_padding(mode, span)
        return gradient.shape[2 + axis] - 1 + span - before - after


class GpuCorrMM_gradWeights(_Correlation):
    """`op(images, output gradient, window)`: the gradient for the filters."""

    @on_device
    def __call__(self, img: TensorLike, topgrad: TensorLike, shape: Sequence[Integer] | None = None) -> Tensor:
        img = as_tensor_variable(img)
        topgrad = as_tensor_variable(topgrad)
        if shape is None:
            shape = [self._taps(axis, mode, img, topgrad) for axis, mode in enumerate(self._modes())]
        return self._op(conv.family(self.convdim).to_filters)(img, topgrad, shape)

    def _taps(self, axis: int, mode: str | conv.Padding, images: Tensor, gradient: Tensor) -> Tensor:
        if mode == "half":
            raise ValueError(f"{type(self).__name__}: with border_mode='half', the shape must be given.")
        growth = gradient.shape[2 + axis] - images.shape[2 + axis]
        if mode == "full":
            reach = growth
        else:
            before, after = conv.axis_padding(mode, growth)  # which is fixed, whatever the span
            reach = before + after - growth
        return reach // self.filter_dilation[axis] + 1


class GpuCorr3dMM(GpuCorrMM):
    """`GpuCorrMM` over three axes."""

    convdim = 3


class GpuCorr3dMM_gradInputs(GpuCorrMM_gradInputs):
    """`GpuCorrMM_gradInputs` over three axes."""

    convdim = 3


class GpuCorr3dMM_gradWeights(GpuCorrMM_gradWeights):
    """`GpuCorrMM_gradWeights` over three axes."""

    convdim = 3
