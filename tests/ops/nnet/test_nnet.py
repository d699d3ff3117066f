"""What the contract's rows leave out: kinks, overflow, options and refusals."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.nnet import bn
from symgraph.tensor.nnet.ctc import ctc
from symgraph.tensor.nnet.neighbours import images2neibs, neibs2images
from tests.helpers import rand, run, same


def slope(function):
    return lambda x: sg.grad(function(x).sum(), x)


def test_activations_at_their_kinks_and_extremes():
    x = np.array([-1000.0, 0, 1000])
    functions = [nnet.relu, lambda x: nnet.relu(x, 0.5), nnet.elu]
    same(run(lambda x: [slope(f)(x) for f in functions], x), [[0, 0.5, 1], [0.5, 0.75, 1], [0, 1, 1]])
    for function in (nnet.relu, nnet.elu, nnet.selu, nnet.hard_sigmoid, nnet.softsign):
        assert function(T.fvector()).dtype == "float32"


def test_losses_stay_finite():
    def build(x):
        losses = [nnet.binary_crossentropy(nnet.sigmoid(x), 0), nnet.sigmoid_binary_crossentropy(x, 0)]
        losses.append(nnet.categorical_crossentropy(nnet.softmax(x), np.array([0])))
        return [*losses, *(sg.grad(loss.sum(), x) for loss in losses)]

    expected = [[[0, 800]], [[0, 800]], [1600], [[0, 1]], [[0, 1]], [[-1, 1]]]
    same(run(build, np.array([[-800.0, 800]])), expected)


def test_class_labels_are_checked():
    with pytest.raises(TypeError, match="integers of rank 1"):
        nnet.categorical_crossentropy(T.matrix(), T.vector())
    with pytest.raises(IndexError):
        run(nnet.categorical_crossentropy, np.full((2, 2), 0.5), np.array([0, 2]))


def test_softmax_loss_with_bias():
    x, b, labels = rand(2, 3), rand(3, seed=1), np.array([2, 0])
    p = softmax(x + b, 1)
    same(run(nnet.crossentropy_softmax_1hot_with_bias, x, b, labels), [-np.log(p[[0, 1], labels]), p])


def test_confusion_matrix():
    got = run(nnet.confusion_matrix, np.array([2, 0, 2, 5]), np.array([0, 0, 2, 2]))
    same(got, [[[1, 0, 0], [1, 1, 0], [0, 1, 0]], [0, 2, 5]])


def test_running_averages_keep_their_types_and_use_the_unbiased_variance():
    x, ones = rand(4, 3, 5), np.ones(3)
    mean, variance = sg.shared(ones), sg.shared(ones.reshape(1, 3, 1))
    out, _, _, new_mean, new_variance = bn.batch_normalization_train(
        x, ones, ones, "spatial", 1e-4, 0.25, mean, variance
    )
    sg.function([], out, updates={mean: new_mean, variance: new_variance})()
    same(mean.get_value(), 0.75 + 0.25 * x.mean((0, 2)))
    same(variance.get_value(), 0.75 + 0.25 * x.var((0, 2), ddof=1, keepdims=True))
    with pytest.raises(ValueError, match="gamma must have rank 3 or 1"):
        bn.batch_normalization_train(x, np.ones((3, 5)), ones, "spatial")


@pytest.mark.parametrize(
    ("mode", "pads", "edge"),
    [("ignore_borders", 0, "constant"), ("half", 1, "constant"), ("full", 2, "constant"), ("wrap_centered", 1, "wrap")],
)
def test_images2neibs(mode, pads, edge):
    x = rand(2, 2, 5, 6)
    padded = np.pad(x, [(0, 0), (0, 0), (pads, pads), (pads, pads)], edge)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2].reshape(-1, 9)
    same(run(lambda x: images2neibs(x, (3, 3), (2, 2), mode), x), expected)


def test_neibs2images_undoes_images2neibs():
    def round_trip(mode):
        return lambda x: neibs2images(images2neibs(x, (2, 3), mode=mode), (2, 3), x.shape, mode)

    x = rand(2, 2, 5, 6)
    same(run(round_trip("valid"), x[:, :, :4]), x[:, :, :4])
    same(run(round_trip("ignore_borders"), x), x * (np.arange(5) < 4)[:, None])
    with pytest.raises(TypeError, match="fit exactly"):
        run(lambda x: images2neibs(x, (2, 3)), x)


def test_h_softmax():
    x, w1, b1, w2, b2 = rand(4, 3), rand(3, 2, seed=1), rand(2), rand(2, 3, 4, seed=2), rand(2, 4, seed=3)
    expected = (softmax(x @ w1 + b1, 1)[:, :, None] * softmax(np.einsum("nf,cfo->nco", x, w2) + b2, 2)).reshape(4, 8)
    target = np.array([6, 0, 3, 4])
    got = run(lambda x: [nnet.h_softmax(x, 4, 7, 2, 4, w1, b1, w2, b2, t) for t in (None, target)], x)
    same(got, [expected[:, :7], expected[np.arange(4), target]])


def every_alignment(activations, labels):
    total, p = 0.0, softmax(activations, 1)
    for path in itertools.product(range(p.shape[1]), repeat=len(p)):
        if [k for k, _ in itertools.groupby(path) if k] == [k for k in labels if k >= 0]:
            total += p[range(len(p)), path].prod()
    return -np.log(total) if total else np.inf


def test_ctc_sums_over_every_alignment():
    x, lengths = rand(5, 5, 3) * 3, np.array([5, 4, 3, 5, 2])
    labels = np.array([[1, 2, 1], [2, 2, -1], [1, -1, -1], [-1, -1, -1], [1, 1, -1]])

    def costs(x):
        return np.array([every_alignment(x[:n, k], labels[k]) for k, n in enumerate(lengths)])

    got, gradient = run(lambda x, *rest: [cost := ctc(x, *rest), sg.grad(cost.sum(), x)], x, labels, lengths)
    same(got, costs(x))
    step = rand(*x.shape, seed=1) * 1e-5
    same((gradient * step).sum() * 1e5, (costs(x + step)[:4] - costs(x - step)[:4]).sum() * 1e5 / 2, 1e-6)
    with pytest.raises(ValueError, match="input length"):
        run(ctc, x, labels, lengths + 1)
