"""Attention is found however it is spelled, and gives what NumPy and hand-written gradients give."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel.algorithms import attention
from symgraph.tensor import nnet
from tests.helpers import op_names, rand, same


def reference(q, k, v, g, visible=True, fill=-np.inf, added=0.0):
    """The output, and the gradients of q, k and v if `g` is the output's. The scores are halved."""
    q, k, v, g = (x.astype("float64") for x in (q, k, v, g))
    p = softmax(np.where(visible, q @ k.mT / 2 + added, fill), -1)
    dp = g @ v.mT
    ds = np.where(visible, p * (dp - (p * dp).sum(-1, keepdims=True)), 0) / 2
    return [p @ v, ds @ k, ds.mT @ q, p.mT @ g]


def operands(rows, columns, batch=(2, 3), dtype="float32"):
    shapes = (rows, 9), (columns, 9), (columns, 7), (rows, 7)
    return [3 * rand(*batch, *shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def variables(*values):
    return [T.tensor(x.dtype.name, [size == 1 for size in x.shape]) for x in values]


def with_gradients(build, *values):
    q, k, v, g, *extras = inputs = variables(*values)
    out = build(q, k, v, *extras)
    return sg.function(inputs, [out, *sg.grad(None, [q, k, v], known_grads={out: g})])


def is_fused(f):
    names = {name.removeprefix("Gpu") for name in op_names(f)}
    return "Attention" in names and names.isdisjoint(["Softmax", "Dot", "BatchedDot", "StackedDot"])


def in_order(q, k):
    return T.arange(k.shape[-2])[None, :] <= T.arange(q.shape[-2])[:, None]


def heads_second(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = T.einsum("bihd,bjhd->bijh", q, k) * 0.5
    seen = in_order(q.swapaxes(1, 2), k.swapaxes(1, 2))[None, :, :, None]
    return T.einsum("bijh,bjhd->bhid", nnet.softmax(T.where(seen, scores, -np.inf), axis=2), v)


def transposed(q, k, v):
    return (v.mT @ nnet.softmax(T.where(in_order(q, k).T, k @ q.mT / 2, -np.inf), axis=-2)).mT


def flattened(q, k, v):
    scores = T.where(in_order(q, k), q @ k.mT / 2, -np.inf)
    return nnet.softmax(scores.reshape((-1, scores.shape[-1]))).reshape(scores.shape) @ v


def flattened_by_sizes(q, k, v):
    scores = T.where(in_order(q, k), q @ k.mT / 2, -np.inf)
    b, h, rows, columns = (scores.shape[axis] for axis in range(4))
    return nnet.softmax(scores.reshape((b * h * rows, columns))).reshape((b, h, rows, columns)) @ v


def ones_below(q, k):
    return T.tril(T.ones((q.shape[-2], k.shape[-2]), q.dtype))


CAUSAL = {
    "where": lambda q, k, v: nnet.softmax(T.where(in_order(q, k), q @ k.mT / 2, -np.inf), axis=-1) @ v,
    "added": lambda q, k, v: nnet.softmax(q / 2 @ k.mT + (ones_below(q, k) - 1) * 1e9, axis=-1) @ v,
    "einsum": heads_second,
    "transposed": transposed,
    "flattened": flattened,
    "flattened by sizes": flattened_by_sizes,
    "layer": lambda q, k, v: nnet.attention(q, k, v, causal=True, scale=0.5),
}


@pytest.mark.parametrize("spelling", CAUSAL)
def test_each_spelling(spelling):
    f = with_gradients(CAUSAL[spelling], *operands(2, 2))
    assert is_fused(f)
    for rows, columns in (5, 7), (70, 131), (101, 33):
        values = operands(rows, columns)
        same(f(*values), reference(*values, np.tri(rows, columns, dtype=bool)), rtol=1e-4)


def test_a_flattened_softmax_keeps_its_own_rows_and_its_own_gradient():
    x, g = T.dtensor3s("x", "g")
    value, slope = rand(2, 3, 4), rand(2, 3, 4, seed=1)
    longer = nnet.softmax(x.reshape((-1, x.shape[1] * x.shape[2]))).reshape(x.shape)
    across = nnet.softmax(x.reshape((-1, x.shape[1]))).reshape(x.shape)
    expected = [softmax(value.reshape(-1, n), -1).reshape(2, 3, 4) for n in (12, 3)]
    same(sg.function([x], [longer, across])(value), expected)

    matrix = nnet.softmax(x.reshape((-1, x.shape[2])))
    by_matrix = sg.grad((matrix.reshape(x.shape) * g).sum(), matrix)
    same(sg.function([x, g], by_matrix)(value, slope), slope.reshape(6, 4))


@pytest.mark.parametrize("batch", [(), (3,)], ids=["dot", "batched_dot"])
def test_lower_ranks_in_doubles(batch):
    product = T.batched_dot if batch else T.dot
    values = operands(37, 50, batch, "float64")
    f = with_gradients(lambda q, k, v: product(nnet.softmax(product(q, k.mT) / 2, axis=-1), v), *values)
    assert is_fused(f)
    same(f(*values), reference(*values))


@pytest.mark.parametrize("fill", [-np.inf, -1e9, -3.0])
def test_any_mask_on_each_device(fill, device, monkeypatch):
    monkeypatch.setattr(attention, "FEWEST_ON_GPUS", 1)
    values = operands(75, 110, (2, 2))
    rows, columns = np.ogrid[:75, :110]
    visible = np.stack([abs(rows + 20 - columns) < 9, (rows + columns) % 50 == 0])[:, None]
    if np.isfinite(fill):
        visible[:, :, 40] = False  # this row's weights are all equal
    level = np.array(fill, "float32")
    f = with_gradients(
        lambda q, k, v, seen, level: nnet.softmax(T.where(seen, q @ k.mT / 2, level), axis=-1) @ v,
        *values,
        visible,
        level,
    )
    assert is_fused(f)
    same(f(*values, visible, level), reference(*values, visible, fill), rtol=1e-4)


def test_padding_and_a_bias():
    values = operands(40, 90)
    padding = np.float32(np.arange(90) >= np.array([[90], [17]]))[:, None, None] * np.float32(-1e9)
    bias = rand(3, 40, 90, dtype="float32")
    f = with_gradients(lambda q, k, v, a, b: nnet.softmax(q @ k.mT / 2 + a + b, axis=-1) @ v, *values, padding, bias)
    assert is_fused(f)
    same(f(*values, padding, bias), reference(*values, added=padding + bias.astype("float64")), rtol=1e-4)


def test_shared_keys():
    q, k, v, g = operands(40, 50)
    k, v = k[:, :1], v[:, :1]
    f = with_gradients(CAUSAL["where"], q, k, v, g)
    out, dq, dk, dv = reference(q, k, v, g, np.tri(40, 50, dtype=bool))
    assert is_fused(f)
    same(f(q, k, v, g), [out, dq, dk.sum(1, keepdims=True), dv.sum(1, keepdims=True)], rtol=1e-4)


def test_scores_that_are_not_finite():
    q, k, v, _ = operands(40, 64)
    q[0, 0, 3] = np.nan
    visible = np.ones((40, 64), bool)
    visible[7] = False
    inputs = variables(q, k, v, visible)
    f = sg.function(
        inputs, nnet.softmax(T.where(inputs[3], inputs[0] @ inputs[1].mT * 50, -np.inf), axis=-1) @ inputs[2]
    )
    with np.errstate(invalid="ignore"):
        wanted = softmax(np.where(visible, q.astype("float64") @ k.mT * 50, -np.inf), -1) @ v
    assert is_fused(f) and np.isnan(wanted).sum() == 7 * 7
    same(f(q, k, v, visible), wanted, rtol=2e-3)


def test_a_causal_mask_skips_the_tiles_that_it_empties():
    """A NaN that no tile reads reaches no result, though 0 times it would."""
    q, k, v, g = operands(64, 300)
    wanted = reference(q, k, v, g, np.tri(64, 300, dtype=bool))
    v[:, :, 200:] = np.nan
    same(with_gradients(CAUSAL["where"], q, k, v, g)(q, k, v, g), wanted, rtol=1e-4)


def test_memory_grows_with_the_length_and_not_its_square():
    f = with_gradients(CAUSAL["added"], *operands(2, 2, (2,)))
    values = operands(2048, 2048, (2,))
    f(*values)
    sg.device.cpu.runtime.release_arena()
    tracemalloc.start()
    f(*values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 2**18 < peak < 2048 * 2048 / 2


def test_weights_with_other_uses_are_left_alone():
    q, k, v, _ = operands(40, 50)
    x, y, z = inputs = variables(q, k, v)
    weights = nnet.softmax(x @ y.mT / 2, axis=-1)
    p = softmax(q @ k.mT / 2, -1)
    for other, wanted in [(weights, p), ((weights + 1) @ z, (p + 1) @ v), ((weights**2).sum(-1), (p**2).sum(-1))]:
        f = sg.function(inputs, [weights @ z, other])
        assert not is_fused(f)
        same(f(q, k, v), [p @ v, wanted], rtol=1e-4)


def test_weights_that_are_applied_twice():
    q, k, v, _ = operands(40, 40)
    x, y, z = inputs = variables(q, k, v)
    weights = nnet.softmax(x @ y.mT / 2, axis=-1)
    p = softmax(q @ k.mT / 2, -1)
    same(sg.function(inputs, weights @ (weights @ z))(q, k, v), p @ p @ v, rtol=1e-4)


def test_second_derivatives():
    values = operands(17, 33, (2,), "float64")[:3]
    sg.gradient.verify_grad(
        lambda q, k, v: sg.grad((CAUSAL["where"](q, k, v) ** 2).sum(), q),
        [x / 3 for x in values],
        n_tests=1,
        rng=np.random.RandomState(0),
    )


def test_sizes_that_do_not_fit_are_refused():
    q, k, v, g = operands(40, 50)
    f = with_gradients(CAUSAL["where"], q, k, v, g)
    with pytest.raises(ValueError, match=r"(?s)\(2, 3, 49, 7\).*test_attention\.py"):
        f(q, k, v[:, :, :49], g)
    with pytest.raises(ValueError, match="not aligned"):
        f(q[..., :8], k, v, g)


@pytest.mark.parametrize("widens", [False, True], ids=["all in halves", "softmax in float32"])
def test_halves(widens):
    def build(q, k, v):
        scores = (q @ k.mT).astype("float32" if widens else "float16") / 2
        return nnet.softmax(T.where(in_order(q, k), scores, np.float16(-np.inf)), axis=-1).astype("float16") @ v

    values = operands(40, 50, dtype="float16")
    f = with_gradients(build, *values)
    assert is_fused(f)
    for got, wanted in zip(f(*values), reference(*values, np.tri(40, 50, dtype=bool)), strict=True):
        assert got.dtype == "float16"
        np.testing.assert_allclose(got, wanted, atol=2.0**-9 * abs(wanted).max())
