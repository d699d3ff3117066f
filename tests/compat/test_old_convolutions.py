"""Convolutions as the programs of cuDNN's time spell them. Expected values are sums of NumPy slices."""

import itertools

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu import GpuArrayType
from tests.helpers import op_names, rand, run, same


def convolve(x, w, pad, stride, flip, dilation=1):
    """The result, and a function from its gradient to those for `x` and `w`."""
    axes = range(2, x.ndim)
    padded = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * len(axes))
    size = [(padded.shape[k] - (w.shape[k] - 1) * dilation - 1) // stride + 1 for k in axes]
    pairs = []
    for tap in itertools.product(*map(range, w.shape[2:])):
        pixels = [
            slice(t * dilation, t * dilation + (n - 1) * stride + 1, stride) for t, n in zip(tap, size, strict=True)
        ]
        pairs.append(((..., *pixels), (..., *[~t if flip else t for t in tap])))

    def gradients(g):
        to_x, to_w = np.zeros_like(padded), np.zeros_like(w)
        for pixels, weight in pairs:
            to_x[pixels] += np.einsum("bf...,fc->bc...", g, w[weight])
            to_w[weight] += np.tensordot(g, padded[pixels], [[0, *axes]] * 2)
        return to_x[..., *[slice(pad, pad + n) for n in x.shape[2:]]], to_w

    return sum(np.einsum("bc...,fc->bf...", padded[pixels], w[weight]) for pixels, weight in pairs), gradients


@pytest.mark.parametrize("conv_mode", ["conv", "cross"])
def test_a_transposed_convolution_and_its_gradients(theano, device, conv_mode):
    from theano.sandbox.cuda.basic_ops import gpu_alloc_empty, gpu_contiguous
    from theano.sandbox.cuda.dnn import GpuDnnConvDesc, GpuDnnConvGradI

    x, w = T.ftensor4(), T.ftensor4()
    small, filters = gpu_contiguous(x), gpu_contiguous(w)
    large = gpu_alloc_empty(small.shape[0], filters.shape[1], small.shape[2] * 2, small.shape[3] * 2)
    desc = GpuDnnConvDesc((2, 2), (2, 2), conv_mode)(large.shape, filters.shape)
    y = GpuDnnConvGradI()(filters, small, large, desc)
    assert isinstance(y.type, GpuArrayType) == (device != "cpu")
    f = sg.function([x, w], [y, *T.grad((y**2).sum() / 2, [x, w])])
    assert not [name for name in op_names(f) if "Contiguous" in name or "AllocEmpty" in name]

    a, b, flip = rand(2, 3, 2, 3, dtype="float32"), rand(3, 2, 5, 5, dtype="float32"), conv_mode == "conv"
    want, _ = convolve(np.zeros((2, 2, 4, 6)), b, 2, 2, flip)[1](a)
    to_x, gradients = convolve(want, b, 2, 2, flip)
    same(f(a, b), [want, to_x, gradients(a)[1]], 1e-4)


@pytest.mark.parametrize("rank, dilation", [(2, 2), (3, 1)])
def test_the_three_ops_scale_and_accumulate(theano, rank, dilation):
    from theano.gpuarray import dnn

    x, w = rand(2, 2, *[5] * rank), rand(3, 2, *[2] * rank, seed=1)
    y, gradients = convolve(x, w, 1, 2, False, dilation)
    g = rand(*y.shape, seed=2)
    to_x, to_w = gradients(g)
    options = (1, (2,) * rank, (dilation,) * rank, "cross")

    def build(x, w, g, zero):
        desc = dnn.GpuDnnConvDesc(*options)(w.shape)
        shape = dnn.GpuDnnConv.get_out_shape(x.shape, w.shape, desc.owner.op.border_mode, *options[1:3])
        return [
            dnn.GpuDnnConv(algo="small")(x, w, T.alloc(np.nan, *shape), desc, 2, zero),
            dnn.GpuDnnConvGradI()(w, g, x, desc, beta=3),
            dnn.GpuDnnConvGradW()(x, g, w, desc, alpha=0.5, beta=-1),
            dnn.dnn_gradinput(w, g, x.shape, *options),
            dnn.dnn_gradweight(x, g, (3, 2, *[2] * rank), *options),
        ]

    same(run(build, x, w, g, 0.0), [2 * y, to_x + 3 * x, to_w / 2 - w, to_x, to_w])


def test_the_old_back_end_has_conv_mode_where_the_later_has_dilation(theano):
    from theano.sandbox.cuda import dnn

    x, w = rand(1, 2, 4, 4), rand(3, 2, 2, 2, seed=1)
    y, gradients = convolve(x, w, 0, 1, False)
    options = ("valid", (1, 1), "cross")

    def build(x, w, g):
        back = [dnn.dnn_gradinput(w, g, x.shape, *options), dnn.dnn_gradweight(x, g, w.shape, *options)]
        return [dnn.dnn_conv(x, w, *options), *back]

    same(run(build, x, w, y), [y, *gradients(y)])


@pytest.mark.parametrize("rank, border, pad, dilation", [(2, "full", 4, 2), (2, 1, 1, 1), (3, "valid", 0, 1)])
def test_correlations_work_out_a_shape_that_is_left_out(theano, rank, border, pad, dilation):
    name = "GpuCorrMM" if rank == 2 else "GpuCorr3dMM"
    forward, to_images, to_filters = (
        getattr(theano.gpuarray.blas, name + suffix)(border, filter_dilation=(dilation,) * rank)
        for suffix in ("", "_gradInputs", "_gradWeights")
    )
    x, w = rand(1, 2, *[4] * rank), rand(3, 2, *[3] * rank, seed=1)
    y, gradients = convolve(x, w, pad, 1, False, dilation)
    same(run(lambda x, w, g: [forward(x, w), to_images(w, g), to_filters(x, g)], x, w, y), [y, *gradients(y)])


def test_softmax_over_channels_or_whole_images(theano):
    later, earlier = theano.gpuarray.dnn.GpuDnnSoftmax, theano.sandbox.cuda.dnn.GpuDnnSoftmax
    ops = [later("log", "channel"), later("fast", "instance"), earlier("b01c", "accurate", "channel")]
    x = rand(2, 3, 2, 4)
    want = [scipy.special.log_softmax(x, 1), scipy.special.softmax(x, (1, 2, 3)), scipy.special.softmax(x, 3)]
    same(run(lambda x: [op(x) for op in ops], x), want)


def test_mistakes_are_named(theano):
    from theano.gpuarray import blas, dnn

    x = T.dtensor4()
    with pytest.raises(TypeError, match="GpuDnnConv: `desc` must be the output of a GpuDnnConvDesc"):
        dnn.GpuDnnConv()(x, x, x, dnn.GpuDnnConvDesc("valid"))
    with pytest.raises(ValueError, match="conv_mode must be"):
        dnn.GpuDnnConvDesc("valid", conv_mode="same")
    with pytest.raises(ValueError, match="the shape must be given"):
        blas.GpuCorrMM_gradInputs(subsample=(2, 2))(x, x)
    with pytest.raises(ValueError, match="either border_mode='full' or pad=1"):
        blas.GpuCorrMM("full", pad=1)
    too_large = dnn.GpuDnnConv()(x, x, x, dnn.GpuDnnConvDesc("valid")(x.shape))
    with pytest.raises((ValueError, AssertionError), match="shape"):
        too_large.eval({x: rand(1, 1, 2, 2)})
