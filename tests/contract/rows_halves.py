"""An op of each family on float16 and on bfloat16. The references work in float64."""

import numpy as np
import scipy.signal
from ml_dtypes import bfloat16

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.signal.pool import pool_2d
from tests.contract.row import Row
from tests.helpers import rand

X, Y, ROWS_TAKEN = rand(3, 5), rand(3, 5, seed=1), np.array([2, 0, 2])
APART = np.random.default_rng(0).permutation(16).reshape(1, 1, 4, 4) - 8.0  # no step of a difference reorders these


def added(x, y, rows):
    np.add.at(x, rows, y)
    return x


def recurrence(x):
    states = [x[0]]
    for item in x:
        states.append(np.tanh(states[-1] * 0.5 + item))
    return np.stack(states[1:])


def rows(dtype):
    def row(name, build, reference, *inputs, gradients=1, **options):
        def in_float64(*arrays):
            return reference(*[x.astype("float64") if x.dtype == dtype else x for x in arrays])

        given = [x.astype(dtype) if x.dtype == "float64" else x for x in inputs]
        return Row(f"{name} in {dtype}", build, in_float64, given, gradients, quick_gradients=0, **options)

    return [
        row("formula", lambda x, y: T.tanh(x) * y + x / 3, lambda x, y: np.tanh(x) * y + x / 3, X, Y),
        row(
            "reductions",
            lambda x: [x.sum(0), x.prod(1), x.mean(), T.cumsum(x, 1), nnet.softmax(x)],
            lambda x: [x.sum(0), x.prod(1), x.mean(), x.cumsum(1), np.exp(x) / np.exp(x).sum(1, keepdims=True)],
            X,
            special_values=False,
        ),
        row(
            "order",
            lambda x: [T.sort(x), x.max(2), x.argmax(3), pool_2d(x, (2, 2), ignore_border=True)],
            lambda x: [np.sort(x), x.max(2), x.argmax(3), x.reshape(1, 1, 2, 2, 2, 2).max((3, 5))],
            APART,
        ),
        row(
            "indexing",
            lambda x, y, i: [T.inc_subtensor(x[i], y), T.concatenate([x[i].T, y.T[::-1]])],
            lambda x, y, i: [added(x.copy(), y, i), np.concatenate([x[i].T, y.T[::-1]])],
            X,
            Y,
            ROWS_TAKEN,
        ),
        row("products", T.dot, np.dot, rand(2, 40) / 4, rand(40, 33, seed=1), special_values=False),
        row(
            "convolution",
            nnet.conv2d,
            lambda x, w: scipy.signal.convolve2d(x[0, 0], w[0, 0], "valid")[None, None],
            rand(1, 1, 4, 5),
            rand(1, 1, 2, 3, seed=1),
            special_values=False,
        ),
        row("loop", lambda x: sg.scan(lambda a, h: T.tanh(h / 2 + a), x, x[0])[0], recurrence, X),
        row("casts", lambda x: x.astype("float32").astype(dtype), lambda x: x, X),
    ]


ROWS = [*rows(np.dtype("float16")), *rows(np.dtype(bfloat16))]
