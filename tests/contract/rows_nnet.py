"""Convolution, pooling, activations and losses."""

from functools import partial

import numpy as np
from scipy import signal, special

import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.nnet import bn
from symgraph.tensor.signal.pool import pool_2d
from tests.contract.row import Row
from tests.helpers import rand

X, PROBABILITIES = rand(3, 4), special.softmax(rand(3, 4, seed=1), 1)


def convolve(x, w, mode):
    planes = [[sum(map(partial(signal.convolve, mode=mode, method="direct"), image, f)) for f in w] for image in x]
    sizes = [n + (k - 1) * (1 if mode == "full" else -1) for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    return np.reshape(planes, (len(x), len(w), *sizes))


def windows(x):
    return np.lib.stride_tricks.sliding_window_view(x, (2, 3), (-2, -1))[..., ::2, ::2, :, :]


def activations(x):
    below = np.expm1(np.minimum(x, 0))
    selu = 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * below)
    return [np.maximum(x, 0), np.where(x > 0, x, below), selu, x / (1 + abs(x)), np.clip(0.2 * x + 0.5, 0, 1)]


def normalized(x, gamma, beta):
    mean, invstd = x.mean(0), (x.var(0) + 1e-4) ** -0.5
    return [(x - mean) * invstd * gamma + beta, mean, invstd]


def block_product(w, h, inputs, b, outputs):
    return b[outputs] + np.einsum("nik,njiks->njs", h, w[inputs[:, None], outputs[:, :, None]])


def attended(q, k, v):
    return special.softmax(np.where(np.tri(q.shape[-2], k.shape[-2]), q @ k.mT, -np.inf), -1) @ v


ROWS = [
    Row(
        "attention",
        lambda q, k, v: nnet.softmax(T.where(T.tri(q.shape[-2], k.shape[-2]), q @ k.mT, -np.inf), axis=-1) @ v,
        attended,
        [rand(2, 3, 2), rand(2, 4, 2, seed=1), rand(2, 4, 3, seed=2)],
        gradients=1,
        empty=[rand(2, 0, 2), rand(2, 4, 2, seed=1), rand(2, 4, 3, seed=2)],
    ),
    Row(
        "conv2d",
        lambda x, w: nnet.conv2d(x, w, border_mode="full", subsample=(1, 2)),
        lambda x, w: convolve(x, w, "full")[..., ::2],
        [rand(2, 2, 3, 4), rand(3, 2, 2, 3, seed=1)],
        empty=[rand(0, 2, 3, 4), rand(3, 2, 2, 3)],
        special_values=False,  # padding is zeros, which an infinite weight turns to NaN
    ),
    Row("conv3d", nnet.conv3d, partial(convolve, mode="valid"), [rand(1, 2, 3, 3, 4), rand(2, 2, 2, 2, 2, seed=1)], 1),
    Row(
        "pool",
        lambda x: [pool_2d(x, (2, 3), True, (2, 2), mode=mode) for mode in ("max", "average_inc_pad")],
        lambda x: [windows(x).max((-2, -1)), windows(x).mean((-2, -1))],
        [rand(2, 5, 7)],
        empty=[rand(0, 5, 7)],
    ),
    Row(
        "activations",
        lambda x: [f(x) for f in (nnet.relu, nnet.elu, nnet.selu, nnet.softsign, nnet.hard_sigmoid)],
        activations,
        [X * 4],
    ),
    Row(
        "crossentropy",
        lambda p, t, k: [nnet.binary_crossentropy(p, t), *(nnet.categorical_crossentropy(p, y) for y in (t, k))],
        lambda p, t, k: [-t * np.log(p) - (1 - t) * np.log(1 - p), -(t * np.log(p)).sum(1), -np.log(p[range(3), k])],
        [PROBABILITIES, PROBABILITIES[::-1], np.array([3, 0, 1])],
        special_values=False,
    ),
    Row("batch_norm", lambda *x: list(bn.batch_normalization_train(*x)), normalized, [X, rand(4), rand(4, seed=1)]),
    Row(
        "sparse_block_dot",
        nnet.sparse_block_dot,
        block_product,
        [rand(3, 3, 2, 2), rand(2, 2, 2, seed=1), np.array([[0, 2], [1, 1]]), rand(3, 2), np.array([[2, 1], [0, 2]])],
        gradients=1,
    ),
]
