"""Pooling against a plain loop over the windows."""

import itertools

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.signal.pool import Pool, max_pool_2d_same_size, pool_2d, pool_3d
from tests.helpers import rand, run, same

MODES = ["max", "sum", "average_inc_pad", "average_exc_pad"]


def spans(length, size, stride, pad, ignore_border):
    """The (start, stop) of each window along an axis, counted from the first real element."""
    if ignore_border:
        return [(start, start + size) for start in range(-pad, length + pad - size + 1, stride)]
    starts = [start for start in range(0, length, stride) if start == 0 or start - stride + size < length]
    return [(start, min(start + size, length)) for start in starts]


def reference(x, g, ws, stride, pad, ignore_border, mode):
    """The pooled x, and its gradient when each result has the weight g(shape)."""
    axes = tuple(range(-len(ws), 0))
    edges = [spans(*sizes, ignore_border) for sizes in zip(x.shape[-len(ws) :], ws, stride, pad, strict=True)]
    out, gradient = np.zeros((*x.shape[: -len(ws)], *map(len, edges))), np.zeros(x.shape)
    weights = g(*out.shape)
    for at, window in zip(np.ndindex(*map(len, edges)), itertools.product(*edges), strict=True):
        inside = (..., *(slice(max(start, 0), stop) for start, stop in window))
        part = x[inside]
        counts = {
            "sum": 1,
            "average_inc_pad": np.prod(np.diff(window)),
            "average_exc_pad": np.prod(part.shape[axes[0] :]),
        }
        slope = part == part.max(axes, keepdims=True) if mode == "max" else 1 / counts[mode]
        out[..., *at] = part.max(axes) if mode == "max" else part.sum(axes) * slope
        gradient[inside] += slope * np.expand_dims(weights[..., *at], axes)
    return out, weights, gradient


def check(x, ws, stride, pad, ignore_border, modes=MODES, linker=None):
    expected = [reference(x, rand, ws, stride, pad, ignore_border, mode) for mode in modes]

    def build(x, g):
        outs = [(pool_2d if len(ws) == 2 else pool_3d)(x, ws, ignore_border, stride, pad, mode) for mode in modes]
        return [*outs, *(sg.grad(None, x, known_grads={out: g}) for out in outs)]

    same(run(build, x, expected[0][1], mode=linker), [item[k] for k in (0, 2) for item in expected])
    assert tuple(Pool.out_shape(x.shape, ws, ignore_border, stride, pad, len(ws))) == expected[0][0].shape


TIES = np.round(rand(2, 7, 13) * 2) - 3  # below the padding's zero, and with many equal maxima


@pytest.mark.parametrize("linker", [None, sg.Mode("py")], ids=["kernels", "numpy"])
@pytest.mark.parametrize(
    "window",
    [
        ((2, 3), (2, 3), (0, 0), True),
        ((2, 3), (2, 3), (0, 0), False),
        ((3, 2), (2, 2), (2, 1), True),
        ((2, 10), (3, 2), (0, 0), False),
        ((9, 2), (1, 1), (0, 0), True),
    ],
    ids=["tiled", "partial", "padded", "gaps and long", "too large"],
)
def test_pool_2d(window, linker):
    check(TIES, *window, linker=linker)


def test_pool_3d_on_each_device(device):
    check(TIES, (2, 3, 2), (2, 2, 2), (0, 1, 0), True, ["max", "average_exc_pad"])


def test_window_given_when_called():
    x, ws = T.dtensor3(), T.lvector()
    f = sg.function([x, ws], pool_2d(x, ws, True))
    same(f(TIES, [3, 4]), TIES[:, :6, :12].reshape(2, 2, 3, 3, 4).max((2, 4)))
    with pytest.raises(ValueError, match="window of 0"):
        f(TIES, [0, 1])


def test_bad_options_are_refused():
    with pytest.raises(NotImplementedError, match="ignore_border"):
        pool_2d(T.matrix(), (2, 2), False, pad=(1, 1))
    with pytest.raises(ValueError, match="padding 2"):
        pool_2d(T.matrix(), (2, 2), True, pad=(2, 0))
    with pytest.raises(ValueError, match="mode must be"):
        pool_2d(T.matrix(), (2, 2), mode="mean")
    with pytest.raises(ValueError, match="ws must have 2"):
        pool_2d(T.matrix(), (2, 2, 2))


def test_max_pool_same_size():
    x = np.array([[1.0, 5, 2, 0, 9], [3, 4, 8, 7, 9]])
    same(run(lambda x: max_pool_2d_same_size(x, (2, 2)), x), [[0, 5, 0, 0, 0], [0, 0, 8, 0, 0]])
