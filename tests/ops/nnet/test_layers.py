"""Activations, norms, dropout, conv1d and attention, against their formulas in NumPy."""

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.dtype import DTYPES
from symgraph.graph.walk import ancestors
from symgraph.tensor import nnet
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import rand, run, same, variables

PYTHON = sg.Mode("py", None)


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def norm(x, axis, epsilon, centred):
    x = x - x.mean(axis, keepdims=True) if centred else x
    return x / np.sqrt((x**2).mean(axis, keepdims=True) + epsilon)


def conv(x, w, pad=(0, 0), stride=1, dilation=1):
    x = np.pad(x, [(0, 0), (0, 0), pad])
    windows = np.lib.stride_tricks.sliding_window_view(x, (w.shape[2] - 1) * dilation + 1, 2)
    return np.einsum("nctk,fck->nft", windows[:, :, ::stride, ::dilation], w[..., ::-1])


def attend(q, k, v, added=0, scale=None):
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    weights = np.exp(q @ k.mT * (scale or q.shape[-1] ** -0.5) + added)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def hiding(visible):
    return np.where(visible, 0, -np.inf)


X, W, B = 3 * rand(2, 3, 7), rand(7, seed=1), rand(7, seed=2)
FILTERS = rand(4, 3, 3, seed=1)
QKV = rand(2, 4, 3, 5), rand(2, 2, 6, 5, seed=1), rand(2, 2, 6, 2, seed=2)
HOLES = (rand(2, 1, 3, 6, seed=3) > 0) & np.array([[True], [False], [True]])  # the second query sees nothing
ADDED = hiding(HOLES) + rand(3, 6, seed=4)

LAYERS = {
    "gelu": (nnet.gelu, lambda x: x * scipy.special.ndtr(x), [X]),
    "gelu by tanh": (lambda x: nnet.gelu(x, "tanh"), gelu_tanh, [X]),
    "silu": (nnet.silu, lambda x: x / (1 + np.exp(-x)), [X]),
    "layer_norm": (nnet.layer_norm, lambda x, w, b: norm(x, -1, 1e-5, True) * w + b, [X, W, B]),
    "layer_norm of two axes": (
        lambda x, w: nnet.layer_norm(x, w, 0.1, axis=(-1, 0), epsilon=0.1),
        lambda x, w: norm(x, (0, 2), 0.1, True) * w[:, None] + 0.1,
        [X, rand(2, 7)],
    ),
    "rms_norm": (nnet.rms_norm, lambda x, w: norm(x, -1, 1e-6, False) * w, [X, W]),
    "rms_norm of channels": (
        lambda x, w: nnet.rms_norm(x, w, 1),
        lambda x, w: norm(x, 1, 1e-6, False) * w[:, None],
        [X, W[:3]],
    ),
    "conv1d": (nnet.conv1d, conv, [X, FILTERS]),
    "conv1d, padded": (
        lambda x, w: nnet.conv1d(x, w, border_mode=(2, 1), subsample=2),
        lambda x, w: conv(x, w, (2, 1), 2),
        [X, FILTERS],
    ),
    "conv1d, causal": (
        lambda x, w: nnet.conv1d(x, w, border_mode="causal", subsample=3, filter_dilation=2),
        lambda x, w: conv(x, w, (4, 0), 3, 2),
        [X, FILTERS],
    ),
    "attention": (nnet.attention, attend, QKV),
    "attention of matrices": (
        lambda *x: nnet.attention(*x, scale=0.3),
        lambda *x: attend(*x, scale=0.3),
        [x[0, 0] for x in QKV],
    ),
    "attention, masked": (lambda *x: nnet.attention(*x, HOLES), lambda *x: attend(*x, hiding(HOLES)), QKV),
    "attention, added and causal": (
        lambda *x: nnet.attention(*x, ADDED.astype("float32"), causal=True, offset=3),
        lambda *x: attend(*x, ADDED.astype("float32") + hiding(np.tri(3, 6, 3))),
        QKV,
    ),
    "attention, causal from before the keys": (
        lambda *x: nnet.attention(*x, causal=True, offset=-1),
        lambda *x: attend(*x, hiding(np.tri(3, 6, -1))),
        QKV,
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(name):
    layer, formula, values = LAYERS[name]
    weights = rand(*formula(*values).shape, seed=5)
    steps = [1e-6 * rand(*x.shape, seed=6) for x in values]
    with sg.change_flags(floatX="float32"):
        result, *grads = run(lambda *x: [layer(*x), *sg.grad((layer(*x) * weights).sum(), x)], *values)
    same(result, formula(*values))
    for k, gradient in enumerate(grads):
        ahead, behind = (formula(*values[:k], values[k] + s * steps[k], *values[k + 1 :]) for s in (1, -1))
        same(2e6 * (gradient * steps[k]).sum(), 1e6 * ((ahead - behind) * weights).sum(), 1e-7)


@pytest.mark.parametrize("name", ["gelu", "layer_norm", "conv1d, causal", "attention, added and causal"])
def test_on_every_device(name, device):
    layer, formula, values = LAYERS[name]
    same(run(layer, *[x.astype("float32") for x in values]), formula(*values))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [row for row in DTYPES.values() if row.is_float and row.size < 8])
def test_narrow_floats_are_kept(name, dtype):
    layer, formula, values = LAYERS[name]
    values = [x.astype(dtype.numpy) for x in values]
    inputs = variables(*values)
    result = layer(*inputs)
    grads = sg.grad(result.sum(), inputs)
    assert {x.dtype for x in (result, *grads)} == {dtype}
    assert "float64" not in {x.dtype for x in ancestors([result, *grads])}
    got = sg.function(inputs, result, PYTHON)(*values)
    same(got.astype("float64"), formula(*[x.astype("float64") for x in values]), 2e-5 if dtype.size == 4 else 2e-2)


def test_half_floats_do_not_overflow_inside():
    x = np.float16([[300, -300], [400, 400]])
    same(run(nnet.rms_norm, x), [[1, -1], [1, 1]])
    same(run(nnet.layer_norm, x), [[1, -1], [0, 0]])
    same(run(lambda x: nnet.attention(x, x, x), x), x)


def test_the_tails_of_the_activations():
    x = np.array([-30, -8.0])
    np.testing.assert_allclose(run(nnet.gelu, x), x * scipy.special.ndtr(x), rtol=1e-12)
    far = np.float32([-1e30, 1e30])
    for layer in nnet.gelu, nnet.silu, lambda x: nnet.gelu(x, True):
        same(run(lambda x: [layer(x), sg.grad(layer(x).sum(), x)], far), [[0, 1e30], [0, 1]])  # noqa: B023


def test_a_hidden_key_may_be_anything():
    q, k, v = (x[0, 0].copy() for x in QKV)
    k[-1] = np.nan
    same(run(lambda *x: nnet.attention(*x, np.arange(6) < 5), q, k, v), attend(q, k[:5], v[:5]))


def test_attention_broadcasts_and_keeps_sizes():
    q = T.tensor("float64", shape=(None, 4, 1, 5))
    k, v = T.tensor("float64", shape=(1, 1, None, 5)), T.tensor("float64", shape=(1, 1, None, 2))
    result = nnet.attention(q, k, v, causal=True, offset=k.shape[2] - 1)
    assert (result.type.shape, result.broadcastable) == ((None, 4, 1, 2), (False, False, True, False))
    values = QKV[0][:, :, :1], QKV[1][:1, :1], QKV[2][:1, :1]
    same(sg.function([q, k, v], result)(*values), attend(*values))


@pytest.mark.parametrize("rng", [lambda: MRG_RandomStreams(1), lambda: RandomStreams(1), lambda: 1, lambda: None])
def test_dropout(rng):
    x = T.fmatrix()
    y = nnet.dropout(x, 0.2, rng())
    f = sg.function([x], [y, sg.grad(y.sum(), x)])
    value, gradient = f(np.full((100, 100), 2, "float32"))
    assert value.dtype == gradient.dtype == "float32"
    assert set(value.flat) == {0, 2.5} and abs((value == 0).mean() - 0.2) < 0.03
    same(gradient, value / 2)
    assert (f(np.full((100, 100), 2, "float32"))[0] != value).any()


def test_dropout_options(device):
    x, rate, training = T.fmatrix(), T.dscalar(), T.scalar(dtype="bool")
    f = sg.function([x, rate, training], nnet.dropout(x, rate, 0, training, shared_axes=0))
    ones = np.ones((3, 200), "float32")
    dropped = f(ones, 0.5, True)
    assert dropped.dtype == "float32" and set(dropped.flat) == {0, 2} and (dropped == dropped[0]).all()
    same([f(ones, 0.5, False), f(ones, 0, True), f(ones * np.nan, 1, True)], [ones, ones, 0 * ones])
    assert nnet.dropout(x, 0) is x and nnet.dropout(x, training=False) is x
    assert nnet.dropout(T.frow(), 0.5).type == T.frow and nnet.dropout(T.vector(dtype="float16")).dtype == "float16"


M, T4 = T.dmatrix(), T.dtensor4()


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: nnet.gelu(M, "erf"), ValueError, "approximate must be"),
        (lambda: nnet.layer_norm(T4, M), ValueError, "the rank of weight must be 1 like the normalised axes"),
        (lambda: nnet.rms_norm(M, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda: nnet.dropout(M, 1.5), ValueError, "rate must be from 0 to 1"),
        (lambda: nnet.dropout(M, 0.5, np.random.default_rng(0)), TypeError, "rng must be a stream"),
        (lambda: nnet.conv1d(M, M), TypeError, "rank 3, got 2 and 2"),
        (lambda: nnet.attention(T4, M, M), ValueError, "they have 4, 2 and 2"),
        (lambda: nnet.attention(M, M, M, T.imatrix()), TypeError, "of bools or of floats, not int32"),
        (lambda: nnet.attention(M, M, M, T4), ValueError, "the mask has rank 4"),
        (lambda: run(nnet.attention, QKV[0][:, :3], *QKV[1:]), ValueError, "3 heads of queries .* among 2 heads"),
        (
            lambda: nnet.attention(*[T.tensor(shape=(heads, None, None)) for heads in (4, 3, 3)]),
            ValueError,
            "attention: 4 heads of queries .* among 3 heads",
        ),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
