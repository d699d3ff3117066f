"""Products, convolutions and attention in halves run on tensor cores, and products take their bias and activation."""

from contextlib import contextmanager
from types import SimpleNamespace

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import pytest
from scipy.special import softmax

import symgraph as sg
import symgraph.tensor as T
from symgraph import optim
from symgraph.device.cuda.device import CudaDevice, traits_of
from symgraph.gpu import GpuArrayType, gpuarray
from symgraph.kernel.algorithms import unfolding
from symgraph.kernel.algorithms.tensor_cores import Activation, FinishedGemm
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import leaves
from symgraph.link.code import Options, generate
from symgraph.ops.dot import Gemm
from symgraph.tensor import nnet
from tests import cudasim
from tests.helpers import rand, same, variables

SPACING = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-19}  # near 1; for float32, of a sum's errors
KINDS = "half_products", "tf32_products", "full_products", "epilogues"


class Uncounted:
    def __getattr__(self, kind):
        pytest.skip("the values are right, but only the simulator counts products")


@contextmanager
def products():
    """Afterwards, how many of each kind the libraries ran."""
    if not cudasim.active():
        yield Uncounted()
        return
    seen = SimpleNamespace()
    count = cudasim.library().cudasimCounter
    before = {kind: count(kind.encode()) for kind in KINDS}
    yield seen
    vars(seen).update({kind: count(kind.encode()) - total for kind, total in before.items()})


def wide(*values):
    return [np.asarray(value).astype("float64") for value in values]


def close(got, wanted, roundings=1):
    """To within so many roundings, of the size of the largest value."""
    for one, other in zip(got, wanted, strict=True):
        assert one.shape == other.shape
        error = roundings * SPACING[one.dtype.name] * np.nanmax(abs(other), initial=0)
        np.testing.assert_allclose(*wide(one, other), rtol=0, atol=error)


def calls(f, target=CudaDevice.traits):
    """The routines that the function would call on a CUDA device. It needs none."""
    steps = [generate(thunk.code.segment, {}, Options(), target).steps for thunk in f.program.thunks]
    return [step.routine for each in steps for step in leaves(each) if isinstance(step, Call)]


# Products


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_products_of_halves(half, cuda):
    shapes = (2, 3, 20, 300), (2, 3, 300, 17), (300, 17), (20, 17)
    values = [rand(*shape, dtype=half, seed=seed) for seed, shape in enumerate(shapes)]

    def results(x, y, w, z):
        x32, w32 = x.astype("float32"), w.astype("float32")
        return [x @ y, x @ w, x[0] @ y[1], x[0, 0, ::-1] @ w, x[1, 1, 2] @ w, z.T @ x[0, 1], x32[0] @ w32]

    x, y, w, z = inputs = variables(*values)
    gemm = Gemm()(z, np.float32(0.5), x[1, 0], w, np.float32(2))
    f = sg.function(inputs, [*results(*inputs), gemm])
    with products() as seen:
        got = f(*values)
    x, y, w, z = wide(*values)
    close(got, [*results(x, y, w, z), 2 * z + 0.5 * x[1, 0] @ w], roundings=0.51)
    assert [each.dtype.name for each in got] == [half] * 6 + ["float32", half]
    assert (seen.half_products, seen.full_products) == (6 + 1 + 3 + 5, 0)


def test_a_product_of_halves_whose_sizes_change(cuda):
    half = "bfloat16"
    a, b = T.matrix(dtype=half), T.matrix(dtype=half)
    f = sg.function([a, b], a @ b)
    for m, k, n in (0, 9, 4), (3, 0, 4), (3, 9, 1), (33, 130, 8), (34, 131, 9), (35, 132, 10):
        a, b = rand(m, k, dtype=half), rand(k, n, dtype=half, seed=1)
        close([f(a, b)], [np.matmul(*wide(a, b))], roundings=0.51)


def test_a_long_sum_is_never_rounded_in_parts(cuda, monkeypatch):
    """Its first half is 257, which bfloat16 cannot hold, and its second takes 256 away."""
    monkeypatch.setattr(unfolding, "MOST_ELEMENTS", 64 * 320)
    column = np.repeat([1, -1], 320)
    column[257:320] = column[576:] = 0
    ones, y = np.ones((1, 1, 64, 640), "bfloat16"), np.tile(column[:, None], (1, 1, 1, 48)).astype("bfloat16")
    a, b, bias = inputs = variables(ones, y, y[0, 0, 0])
    f = sg.function(inputs, [a @ b, a[0, 0, 1:] @ b[0, 0], a[0, 0] @ b[0, 0] + bias])
    assert [set(wide(x)[0].flat) for x in f(ones, y, y[0, 0, 0])] == [{1}, {1}, {2}]


def test_halves_are_not_copied_to_float32():
    x, w = T.tensor3(dtype="bfloat16"), T.matrix(dtype="bfloat16")
    images, filters = (T.tensor4(dtype="bfloat16") for _ in range(2))
    convolved = nnet.conv2d(images, filters, border_mode="half")
    outputs = [x @ w, x @ x.mT, convolved, sg.grad(None, filters, known_grads={convolved: images})]
    routines = calls(sg.function([x, w, images, filters], outputs))
    assert len(routines) == 4
    assert {view.dtype for routine in routines for view in routine.operands().values()} == {"bfloat16"}


def test_what_is_not_exactly_halves_stays_in_float32():
    a, b, c = T.matrix(dtype="bfloat16"), T.matrix(dtype="float16"), T.fmatrix()
    outputs = [a @ b, c @ a.astype("float32"), (a.astype("float32") * 3) @ a.astype("float32"), a.astype("float64") @ a]
    assert "tensor_gemm" not in {routine.name for routine in calls(sg.function([a, b, c], outputs))}


def test_cards_before_ampere():
    turing = traits_of(CudaDevice.traits, (7, 5))
    for half, names in ("float16", {"tensor_gemm"}), ("bfloat16", {"half_gemm"}):
        x = T.matrix(dtype=half)
        assert {routine.name for routine in calls(sg.function([x], x @ x), turing)} == names
    x = T.tensor3(dtype="float16")
    f = sg.function([x], nnet.attention(x, x, x))
    assert "tensor_sweep" in {routine.name for routine in calls(f)}
    assert "tensor_sweep" not in {routine.name for routine in calls(f, turing)}


def test_tf32_is_settled_when_a_function_is_made(cuda):
    value = np.full((2, 2, 64, 64), 1 + 2.0**-12, "float32")
    x, bias = T.ftensor4(), T.fvector()
    outputs = [x @ x, x[0, 0] @ x[0, 1], x[0, 1] @ x[1, 0] + bias, x[0, 0].astype("float64") @ x[0, 1]]
    exact = sg.function([x, bias], outputs)
    with sg.change_flags(tf32=True):
        rounding = sg.function([x, bias], outputs)
        unrounded = exact(value, np.zeros(64, "float32"))
    with products() as seen:
        rounded = rounding(value, np.zeros(64, "float32"))
    same([each.max() for each in unrounded], [64 * (1 + 2.0**-12) ** 2] * 4, rtol=1e-5)
    same([each.max() for each in rounded], [64, 64, 64, 64 * (1 + 2.0**-12) ** 2], rtol=1e-5)
    assert (seen.tf32_products, seen.full_products) == (6, 1)


@pytest.mark.parametrize(("groups", "stride", "window"), [(1, 2, 3), (1, 1, 1), (8, 1, 3)])
def test_convolutions_of_halves(groups, stride, window, cuda):
    side = -(-7 // stride)
    shapes = (3, 8, 7, 7), (16, 8 // groups, window, window), (3, 16, side, side)
    values = [rand(*shape, dtype="bfloat16", seed=seed) for seed, shape in enumerate(shapes)]

    def results(*values, **options):
        images, filters, g = inputs = variables(*values)
        out = nnet.conv2d(images, filters, border_mode="half", subsample=(stride, stride), num_groups=groups)
        gradients = sg.grad(None, [images, filters], known_grads={out: g})
        return sg.function(inputs, [out, *gradients], **options)(*values)

    with sg.change_flags(device="cpu"):
        wanted = results(*wide(*values), mode=sg.Mode("py"))
    with products() as seen:
        close(results(*values), wanted, roundings=0.51)
    assert (seen.half_products, seen.full_products) == (3 if groups == 1 else 0, 0)


# Bias and activation


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


SPELLINGS = {
    Activation.NONE: [lambda x: x],
    Activation.RELU: [nnet.relu, lambda x: T.maximum(0, x), lambda x: T.switch(x < 0, 0, x)],
    Activation.RELU_WITHOUT_NAN: [lambda x: T.switch(x > 0, x, 0)],
    Activation.GELU: [
        lambda x: nnet.gelu(x, approximate=True),
        lambda x: x * (1 + T.tanh(np.float32(0.7978845608) * (x + np.float32(0.044715) * x**3))) / 2,
    ],
    None: [
        nnet.gelu,
        nnet.silu,
        lambda x: x * (x > 0),  # which is NaN at -inf
        lambda x: T.clip(x, 0, 1e30),
        lambda x: nnet.relu(x, 0.01),
        lambda x: T.switch(T.eq(x, 3.7), 0, nnet.relu(x)),
    ],
}


def test_which_formulas_are_an_epilogue():
    x, w, b = T.ftensor3(), T.fmatrix(), T.fvector()

    def epilogues(*outputs):
        f = sg.function([x, w, b], outputs, on_unused_input="ignore")
        return [(r.bias is not None, r.activation) for r in calls(f) if isinstance(r, FinishedGemm)]

    for activation, spellings in SPELLINGS.items():
        for spelling in spellings:
            assert epilogues(spelling(x @ w + b)) == ([(True, activation)] if activation else [])
    product = x[0] @ w
    assert epilogues(nnet.relu(product)) == [(False, Activation.RELU)]
    assert epilogues(T.exp(b) + product) == epilogues(b + x @ w) == [(True, Activation.NONE)]
    assert epilogues(product, product + b) == []
    assert (True, Activation.RELU) not in epilogues(product + b, nnet.relu(product + b))
    for other in product + b[:, None], product + w, product[:, ::-1] + b, product[::2] + b, nnet.relu(product) + b:
        assert epilogues(other) == []


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_epilogues_mean_what_the_graph_does(dtype, cuda):
    """The two simulated devices differ in what their ReLU makes of NaN, and in the digits of their GELU."""
    values = [rand(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate([(4, 2, 32, 24), (24, 40)])]
    bias = rand(40, dtype="float32")
    values[0][:, 1, 5, 3] = np.nan
    for name in {cuda.name, "cuda1"} if cudasim.active() else {cuda.name}:
        with sg.change_flags(device=name):
            x, w, b = inputs = variables(*values, bias)
            outputs = [each[0](x[k] @ w + b.astype(dtype)) for k, each in enumerate(list(SPELLINGS.values())[:4])]
            f = sg.function(inputs, outputs)
        x, w, b = wide(*values, bias.astype(dtype))
        h = x @ w + b
        wanted = [h[0], np.maximum(h[1], 0), np.where(h[2] > 0, h[2], 0), tanh_gelu(h[3])]
        for _ in range(3):
            close(f(*values, bias), wanted, roundings=1.5)
        if cudasim.active():
            with products() as seen:
                f(*values, bias)
            assert seen.epilogues == (2 if (name, dtype) == ("cuda1", "float32") else 3)


def test_an_epilogue_at_any_alignment(cuda):
    x, w, b = (GpuArrayType("float16", [False] * rank)() for rank in (2, 2, 1))
    f = sg.function([x, w, b], T.dot(x, w.T) + b)
    store = rand(4000, dtype="float16")
    on_device = gpuarray.array(store)

    def operands(array, start):
        return array[start:][: 64 * 24].reshape((64, 24)), array[-40 * 24 :].reshape((40, 24)), array[2 * start :][:40]

    for start, epilogues in (0, 1), (2, 1), (1, 0):
        x, w, b = wide(*operands(store, start))
        with products() as seen:
            close([np.asarray(f(*operands(on_device, start)))], [x @ w.T + b])
        assert seen.epilogues == epilogues


# Attention


def attention_by_hand(q, k, v, g, visible, added=0.0):
    """The output, and the gradients of q, k and v if `g` is the output's."""
    q, k, v, g = wide(q, k, v, g)
    scale = q.shape[-1] ** -0.5
    p = softmax(np.where(visible, q @ k.mT * scale + added, -np.inf), -1)
    dp = g @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * scale
    return [p @ v, ds @ k, ds.mT @ q, p.mT @ g]


def attention_operands(half, rows, columns, depth, width, batch=(2,)):
    shapes = (rows, depth), (columns, depth), (columns, width), (rows, width)
    return [(2 * rand(*batch, *shape, seed=seed)).astype(half) for seed, shape in enumerate(shapes)]


def with_gradients(build, *values):
    q, k, v, g, *extras = inputs = variables(*values)
    out = build(q, k, v, *extras)
    return sg.function(inputs, [out, *sg.grad(None, [q, k, v], known_grads={out: g})])


def sweeps(f):
    return [routine.softmax for routine in calls(f) if routine.name == "tensor_sweep"]


def test_causal_attention(cuda):
    values = attention_operands("bfloat16", 141, 230, 64, 64, batch=(1, 1))
    f = with_gradients(lambda *x: nnet.attention(*x, causal=True), *values)
    assert sweeps(f) == [True, False, False]
    wanted = attention_by_hand(*values, np.tri(141, 230, dtype=bool))
    values[2][..., 141:, :] = np.nan  # no tile of the output's reads these
    with products() as seen:
        got = f(*values)
    close(got[:2], wanted[:2], roundings=2)
    close([x[..., :128, :] for x in got[2:]], [x[..., :128, :] for x in wanted[2:]], roundings=2)
    assert seen.half_products == seen.full_products == 0


@pytest.mark.parametrize("sizes", [(19, 70, 123, 117), (3, 70, 64, 64)], ids=str)
def test_attention_spelled_in_halves(sizes, cuda):
    rows, columns, depth, _ = sizes
    values = attention_operands("float16", *sizes)
    bias = rand(2, rows, columns, dtype="float16")
    visible = rand(rows, columns) < 0.5
    visible[:, :5] = False

    def build(q, k, v, visible, bias):
        scores = q @ k.mT * np.float16(depth**-0.5) + bias
        return nnet.softmax(T.where(visible, scores, np.float16(-np.inf)), axis=-1) @ v

    f = with_gradients(build, *values, visible, bias)
    assert sweeps(f) == [True, False, False]
    with products() as seen:
        close(f(*values, visible, bias), attention_by_hand(*values, visible, *wide(bias)), roundings=4)
    assert (seen.half_products, seen.full_products) == (2 * 7 if rows < 16 else 0, 0)  # few rows have stored scores


def test_which_attention_may_round_its_weights():
    q, k, v, _ = values = attention_operands("bfloat16", 2, 2, 2, 2)

    def mixed(q, k, v):
        return nnet.softmax((q @ k.mT).astype("float32") / 8, axis=-1).astype(v.dtype) @ v

    assert sweeps(with_gradients(mixed, *values)) == [True, False, False]
    inputs = variables(q, k, v)
    assert sweeps(sg.function(inputs, nnet.attention(*[x.astype("float32") for x in inputs]))) == []


# All together


def transformer_loss(tokens, labels, parameters, dtype):
    embedding, positions, gain, mixing, projection, up, up_bias, down, down_bias = (p.astype(dtype) for p in parameters)
    x = embedding[tokens] + positions
    batch, length = tokens.shape[0], tokens.shape[1]
    q, k, v = ((nnet.layer_norm(x, gain) @ mixing[k]).reshape((batch, length, 2, 64)).swapaxes(1, 2) for k in range(3))
    x = x + nnet.attention(q, k, v, causal=True).swapaxes(1, 2).reshape((batch, length, 128)) @ projection
    x = x + (nnet.gelu(nnet.layer_norm(x) @ up + up_bias, approximate=True) @ down + down_bias)
    logits = (x @ embedding.T).astype(parameters[0].dtype).reshape((batch * length, -1))
    return nnet.categorical_crossentropy(nnet.softmax(logits), labels.flatten()).mean()


def test_a_warm_training_step_of_a_transformer(cuda):
    shapes = (24, 32), (20, 32), (32,), (3, 32, 128), (128, 32), (32, 64), (64,), (64, 32), (32,)
    start = [0.3 * rand(*shape, seed=seed) + (seed == 2) for seed, shape in enumerate(shapes)]
    batch = np.random.default_rng(0).integers(24, size=(2, 2, 20))

    def trainer(kept, computed, **options):
        parameters = [sg.shared(value.astype(kept)) for value in start]
        tokens, labels = T.lmatrices(2)
        loss = transformer_loss(tokens, labels, parameters, computed)
        updates = optim.adam(loss, parameters, 3e-3)
        return sg.function([tokens, labels], loss, updates=updates, **options), parameters

    with sg.change_flags(device="cpu"):
        reference, wanted = trainer("float64", "float64", mode=sg.Mode("py"))
    step, parameters = trainer("float32", "bfloat16")
    same([step(*batch) for _ in range(3)], [reference(*batch) for _ in range(3)], rtol=3e-3)
    with cudasim.counting() as seen, products() as ran:
        same(step(*batch), reference(*batch), rtol=3e-3)
    assert (seen.graph_launches, seen.launches, seen.library_calls, seen.allocations) == (1, 0, 0, 0)
    assert (seen.downloads, seen.syncs) == (2, 1)  # the loss, and whether an index was out of bounds
    assert (ran.half_products, ran.full_products) == (3 * 7, 0)
    assert sweeps(step) == [True, False, False]
    for first, parameter, other in zip(start, parameters, wanted, strict=True):
        moved = other.get_value() - first
        assert np.linalg.norm(parameter.get_value() - first - moved) < 0.15 * np.linalg.norm(moved)
