"""Convolution against SciPy, and its gradients against the identity <conv(x, w), g> = <x, dx> = <w, dw>."""

import numpy as np
import pytest
from scipy import signal

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.nnet import abstract_conv
from symgraph.tensor.signal import conv as signal_conv
from tests.helpers import rand, run, same, variables


def reference(x, w, border_mode="valid", subsample=None, filter_flip=True, filter_dilation=None, num_groups=1):
    rank = x.ndim - 2
    dilation = filter_dilation or (1,) * rank
    spans = [(n - 1) * d + 1 for n, d in zip(w.shape[2:], dilation, strict=True)]
    dilated = np.zeros((*w.shape[:2], *spans))
    dilated[..., *(slice(None, None, d) for d in dilation)] = w
    named = {"valid": [0] * rank, "full": [n - 1 for n in spans], "half": [n // 2 for n in spans]}
    pads = named.get(border_mode) or (border_mode if isinstance(border_mode, tuple) else [border_mode] * rank)
    x = np.pad(x, [(0, 0), (0, 0), *(pad if isinstance(pad, tuple) else (pad, pad) for pad in pads)])
    slide, channels = signal.convolve if filter_flip else signal.correlate, w.shape[1]
    starts = np.repeat(np.arange(num_groups) * channels, len(w) // num_groups)
    planes = [
        [
            sum(slide(image[first + c], kernel[c], "valid") for c in range(channels))
            for first, kernel in zip(starts, dilated, strict=True)
        ]
        for image in x
    ]
    return np.array(planes)[..., *(slice(None, None, s) for s in subsample or (1,) * rank)]


def check(x, w, mode=None, **options):
    expected = reference(x, w, **options)
    g = rand(*expected.shape, seed=2)

    def build(x, w, g):
        y = (nnet.conv2d if x.ndim == 4 else nnet.conv3d)(x, w, **options)
        return [y, *sg.grad(None, [x, w], known_grads={y: g})]

    y, dx, dw = run(build, x, w, g, mode=mode)
    same(y, expected)
    u, v = rand(*x.shape, seed=3), rand(*w.shape, seed=4)
    same((dx * u).sum(), (reference(u, w, **options) * g).sum(), 1e-9)
    same((dw * v).sum(), (reference(x, v, **options) * g).sum(), 1e-9)


EVERYTHING = dict(border_mode=((2, 0), 1), subsample=(2, 3), filter_dilation=(2, 1), num_groups=2)


@pytest.mark.parametrize("mode", [None, sg.Mode("py")], ids=["kernels", "numpy"])
@pytest.mark.parametrize(
    "options",
    [{}, dict(border_mode="full", filter_flip=False), dict(border_mode="half", filter_dilation=(1, 3)), EVERYTHING],
    ids=["valid", "full", "half", "everything"],
)
def test_conv2d(options, mode):
    check(rand(3, 4, 7, 11), rand(6, 4 // options.get("num_groups", 1), 3, 2, seed=1), mode, **options)


def test_conv2d_on_each_device(device):
    check(rand(3, 4, 7, 11), rand(6, 2, 3, 2, seed=1), **EVERYTHING)


def test_conv3d():
    check(rand(2, 2, 5, 4, 6), rand(3, 2, 2, 3, 2, seed=1), border_mode=1, subsample=(1, 2, 1))


@pytest.mark.parametrize("shape", [(12, 8, 20, 18), (2, 8, 76, 70)], ids=["images", "rows"])
@pytest.mark.parametrize("threads", [1, 2])
def test_large_inputs_go_in_chunks(shape, threads):
    with sg.config.change_flags(threads=threads):
        check(rand(*shape), rand(4, 4, 5, 3, seed=1), border_mode="half", num_groups=2)


@pytest.mark.parametrize("mode", [None, sg.Mode("py")], ids=["kernels", "numpy"])
def test_shapes_that_do_not_fit_are_refused(mode):
    x, w = T.dtensor4(), T.dtensor4()
    f = sg.function([x, w], nnet.conv2d(x, w), mode=mode)
    with pytest.raises(ValueError, match=r"channels of images of shape \(1, 2, 4, 4\)"):
        f(rand(1, 2, 4, 4), rand(1, 3, 2, 2))
    with pytest.raises(ValueError, match="impossible output size"):
        f(rand(1, 2, 4, 4), rand(1, 2, 7, 2))
    with pytest.raises(ValueError, match="but the gradient has"):
        run(lambda g, w: nnet.conv2d_transpose(g, w, (1, 2, 9, 9)), rand(1, 3, 4, 4), rand(3, 2, 2, 2), mode=mode)
    assert f(rand(0, 2, 4, 4), rand(3, 2, 2, 2)).shape == (0, 3, 3, 3)
    same(f(rand(1, 0, 4, 4), rand(3, 0, 2, 2)), np.zeros((1, 3, 3, 3)))


@pytest.mark.parametrize("options", [dict(border_mode="same"), dict(border_mode=-1), dict(subsample=(0, 1))])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nnet.conv2d(T.tensor4(), T.tensor4(), **options)


def test_output_shape():
    shape = abstract_conv.get_conv_output_shape((None, 3, 10, None), (5, 3, 3, 3), "half", (2, 2), (2, 1))
    assert shape == (None, 5, 5, None)


def test_separable_and_causal():
    x, depthwise, pointwise = rand(2, 2, 5, 6), rand(4, 1, 2, 3, seed=1), rand(3, 4, 1, 1, seed=2)
    got = run(lambda *inputs: nnet.separable_conv2d(*inputs, 2), x, depthwise, pointwise)
    same(got, reference(reference(x, depthwise, num_groups=2), pointwise))
    series, taps = rand(1, 1, 9), rand(1, 1, 3, seed=1)
    got = run(lambda x, w: abstract_conv.causal_conv1d(x, w, taps.shape), series, taps)
    same(got[0, 0], signal.lfilter(taps[0, 0], 1, series[0, 0]))


def test_unshared_filters():
    x, w = rand(2, 4, 4, 5), rand(6, 3, 2, 2, 2, 3, seed=1)
    options = dict(subsample=(1, 2), num_groups=2)
    expected = [[reference(x, w[:, i, j], **options)[:, :, i, j] for j in range(2)] for i in range(3)]
    same(run(lambda x, w: nnet.conv2d(x, w, unshared=True, **options), x, w), np.transpose(expected, (2, 3, 0, 1)))


def test_signal_conv2d_keeps_the_ranks_of_its_inputs():
    images, kernel = rand(2, 5, 4), rand(2, 3, seed=1)
    got = run(lambda x, w: [signal_conv.conv2d(y, w, border_mode="full") for y in (x, x[0])], images, kernel)
    expected = [signal.convolve2d(image, kernel) for image in images]
    same(got, [expected, expected[0]])


def test_bilinear_upsampling():
    x = np.array([[[[0.0, 6], [12, 18]]]])
    [v] = variables(x)
    twice, thrice = sg.function([v], [abstract_conv.bilinear_upsampling(v, ratio) for ratio in (2, 3)])(x)
    same(twice[0, 0], np.add.outer([0, 6, 12, 12], [0, 3, 6, 6]))
    same(thrice[0, 0], np.add.outer([0, 0, 4, 8, 12, 12], [0, 0, 2, 4, 6, 6]))
    same(
        run(lambda x: abstract_conv.bilinear_upsampling(x, frac_ratio=(3, 2)), x)[0, 0],
        np.add.outer([0, 4, 12], [0, 2, 6]),
    )
    same(abstract_conv.bilinear_kernel_2D((2, 3)).eval(), np.outer([1, 2, 1], [1, 2, 3, 2, 1]) / 6)
