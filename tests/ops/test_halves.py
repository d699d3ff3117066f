"""float16 and bfloat16: how they are rounded, what they promote to, and how they travel."""

import pickle
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile.nanguardmode import NanGuardMode
from symgraph.device.cpu import jit, template
from symgraph.device.cpu.device import CPU, Cpu
from symgraph.dlpack import HOST, to_capsule
from symgraph.gpu import gpuarray
from symgraph.graph.basic import toposort
from symgraph.kernel.body import copy_body
from symgraph.kernel.plan import Invocation
from symgraph.tensor import nnet
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.signal.pool import pool_2d
from symgraph.testing import Case
from tests.contract.table import ROWS
from tests.helpers import rand, run, variables

REFERENCE = sg.Mode("py", None)


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return request.param


def identical(got, want):
    """The same dtype and values, down to the signs of zeros."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype
    with np.errstate(invalid="ignore"):
        got, want = got.astype("float64"), want.astype("float64")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def every(half, step=1):
    return np.arange(0, 2**16, step, dtype="uint16").view(half)


def around_ties(half, dtype, step=1):
    """Numbers at, just below and just above the middle of neighbouring halves; and what each must become."""
    lower = np.arange(0, int(np.array(np.inf, half).view("uint16")), dtype="uint16")[::-step]
    low, high = (pattern.view(half).astype("float64") for pattern in (lower, lower + 1))
    high[0] = 2.0 ** ml_dtypes.finfo(half).maxexp  # where the next would lie, were it not infinity
    middle = ((low + high) / 2).astype(dtype)
    numbers = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    wanted = np.concatenate([lower, lower + lower % 2, lower + 1]).view(half)
    odd = np.array([np.nan, np.inf, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal], dtype)
    numbers = np.concatenate([numbers, odd])
    wanted = np.concatenate([wanted, np.array([np.nan, np.inf, np.inf, 0], half)])
    return np.concatenate([numbers, -numbers]), np.concatenate([wanted, -wanted])


# Rounding


def test_casts_round_once_to_nearest_even(half, device):
    step = 1 if device == "cpu" else 37
    (single, from_single), (double, from_double) = (around_ties(half, dtype, step) for dtype in "fd")
    halves = every(half, step)
    for mode in (None, REFERENCE):
        got = run(
            lambda a, b, c: [a.astype(half), b.astype(half), c.astype("float32")], single, double, halves, mode=mode
        )
        for one, want in zip(got, [from_single, from_double, halves.astype("float32")], strict=True):
            identical(one, want)
    identical(T.constant(double, dtype=half).data, from_double)


def test_float16_needs_no_instructions_of_its_own(monkeypatch):
    plain = jit.host()._replace(converts_float16=False)
    monkeypatch.setattr(jit, "host", lambda: plain)
    monkeypatch.setattr(CPU, "kernels", Cpu().kernels)
    variant = template.Variant(1, 0, 8, False, (1, 1), (1, 1), ())
    assert "half" not in template.module([("narrow", copy_body("float32", "float16"), variant)])
    numbers, wanted = around_ties("float16", "float32")
    identical(run(lambda x: x.astype("float16"), numbers), wanted)
    identical(run(lambda x: x.astype("float32"), every("float16")), every("float16").astype("float32"))


def test_large_integers_round_once(device):
    numbers = [sign * (2**k + 2 ** (k - 8) + nudge) for k in range(9, 63) for nudge in (-1, 0, 1) for sign in (1, -1)]
    steps = [2 ** (abs(n).bit_length() - 8) for n in numbers]
    wanted = np.array([float(round(Fraction(n, step)) * step) for n, step in zip(numbers, steps, strict=True)])
    for mode in (None, REFERENCE):
        identical(run(lambda x: x.astype("bfloat16"), np.array(numbers), mode=mode), wanted.astype("bfloat16"))


def test_a_formula_is_rounded_once_but_a_cast_always_rounds(half, device):
    x, y = rand(200, dtype=half), rand(200, dtype=half, seed=1)
    a, b = x.astype("float32"), y.astype("float32")
    got = run(lambda x, y: [(x + y - x) / 3, (x.astype("float32") / 3).astype(half) - y, T.eq(x * y, y * y)], x, y)
    identical(got[0], ((a + b - a) / 3).astype(half))
    identical(got[1], ((a / 3).astype(half).astype("float32") - b).astype(half))
    identical(got[2], x * y == y * y)


def test_an_overflow_that_is_tested_for_is_found():
    assert run(lambda x: T.isinf(x * x), np.array([300, 2], "float16")).tolist() == [True, False]
    assert run(lambda x: T.sqrt(x * x), np.array([300], "float16")) == 300


def test_the_largest_of_a_formula_gets_the_gradient(half):
    x = rand(4, 50, dtype=half)
    assert run(lambda x: sg.grad(T.tanh(x * 0.7).max(1).sum(), x), x).astype("float32").any(1).all()


# Accumulation


def test_sums_are_made_in_float32(half, device):
    def totals(x, rows):
        repeated = sg.grad((x[0] + x.zeros_like()).sum(), x)[0]
        return [x.sum(), T.cumsum(x)[-1], x @ x, T.inc_subtensor(x[rows], x)[0], repeated]

    for mode in (None, REFERENCE):
        got = run(totals, np.ones(3008, half), np.zeros(3008, "int64"), mode=mode)
        identical(got, np.full(5, 3008, half))


def test_a_loops_gradient_is_summed_in_float32(half):
    def slope(w, x):
        states, _ = sg.scan(lambda item, state: state * 0 + item * w, x, x[0])
        return sg.grad(states.sum(), w)

    identical(run(slope, np.ones((), half), np.ones(3008, half)), np.array(3008, half))


def test_statistics_do_not_overflow_on_the_way():
    def statistics(x):
        normalised, *_ = nnet.bn.batch_normalization_train(x.T, x[:, 0].ones_like(), x[:, 0].zeros_like())
        return [
            x.std(),
            x.norm(2),
            abs(x).mean(),
            pool_2d(abs(x) * 30, (1, 4), True, mode="average_exc_pad"),
            normalised,
        ]

    got = run(statistics, np.array([[1000, -1000, 1000, -1000]], "float16"))
    for one, want in zip(got, [1000, 2000, 1000, [[30000]], [[1], [-1], [1], [-1]]], strict=True):
        identical(one, np.array(want, "float16"))


# Products


@pytest.mark.parametrize(("half", "turned"), [("float16", ""), ("bfloat16", "weights"), ("float16", "product")])
def test_products_with_cast_weights(half, turned, device):
    sizes = [(1, 43, 37), (5, 32, 70), (30, 33, 40), (3, 0, 40), (0, 40, 40), (2, 3, 4), (1, 5, 64)]
    sizes += [(1, 700, 600), (7, 600, 701)] if device == "cpu" else []
    x, w = T.ftensor3(), T.tensor3(dtype=half)
    wide = w.astype("float32") if turned != "weights" else w.swapaxes(1, 2).astype("float32")
    batched = (wide.swapaxes(1, 2) @ x.swapaxes(1, 2)).swapaxes(1, 2) if turned == "product" else x @ wide
    mode = sg.Mode("cvm", "fast_run").excluding("BlasOpt")
    f = sg.function([x, w], batched, mode)
    for m, k, n in sizes:
        left, right = rand(2, m, k, dtype="float32"), rand(2, k, n, dtype=half, seed=1)
        given = right.swapaxes(1, 2).copy() if turned == "weights" else right
        np.testing.assert_allclose(f(left, given), left.astype("float64") @ right.astype("float64"), atol=1e-4)


def test_a_scaled_product_of_halves_inside_a_loop(half):
    def last_state(x, w):
        wide = w.astype("float32")
        return sg.scan(lambda item, state: item + 0.125 * (state @ wide), x, x[0])[0][-1]

    w = rand(40, 40, dtype=half)
    for rows in (1, 3, 30):
        x = rand(4, rows, 40, dtype="float32")
        state = x[0]
        for item in x:
            state = item + 0.125 * (state @ w.astype("float64"))
        np.testing.assert_allclose(run(last_state, x, w), state, atol=1e-5)


def test_few_rows_read_the_halves_themselves(half):
    w = rand(256, 256, dtype=half)
    inputs = variables(rand(1, 256, dtype="float32"), w)
    [thunk] = sg.function(inputs, inputs[0] @ inputs[1].astype("float32")).program.thunks
    for rows, is_widened in ((1, False), (4, False), (100, False), (300, True)):
        sizes, *_ = thunk.planner.evaluate([rand(rows, 256, dtype="float32"), w])
        plan = thunk.planner.bind(sizes)
        assert (plan.arena >= 4 * w.size) == is_widened
        assert any(isinstance(command, Invocation) for command in plan.commands) == (rows > 4)


# Dtypes


def test_promotion(half):
    x = T.vector(dtype=half)
    other = "bfloat16" if half == "float16" else "float16"
    wanted = {"bool": half, "uint8": half, "int16": "float32", "int32": "float64", other: "float32"}
    wanted |= {"float32": "float32", "float64": "float64", "complex64": "complex64"}
    assert {dtype: (x + T.vector(dtype=dtype)).dtype for dtype in wanted} == wanted
    assert (x * np.float32(2)).dtype == "float32" and half in T.float_dtypes
    assert {result.dtype for result in (x * 2, np.multiply(x, 0.1), nnet.relu(x), nnet.gelu(x))} == {half}


def test_python_numbers_do_not_widen_bfloat16():
    x = T.vector(dtype="bfloat16")
    kept = [x * 0.1, 1e-9 + x, x / 100000, x**0.5, T.switch(x > 0, x, -1e9), T.clip(x, 0.1, 1000)]
    assert {result.dtype for result in kept} == {"bfloat16"}


def test_python_numbers_widen_float16_as_in_theano():
    x = T.vector(dtype="float16")
    assert [(x * number).dtype for number in (0.5, 0.1, 1000, 10**6)] == ["float32", "float64", "float32", "float64"]


def test_python_numbers_hide_no_stable_form_and_widen_no_gradient(half):
    def with_slope(x):
        y = T.log(T.add(0.3, T.exp(x)))
        return [y, sg.grad(y.sum(), x), sg.grad(sg.grad(T.sqr(x * 0.3).sum(), x).sum(), x), T.add(x, 0.5, x)]

    with sg.change_flags(floatX="float16" if half == "float16" else "float64"):
        got = run(with_slope, np.array([30, 200], half))
    assert {one.dtype.name for one in got} == {half}
    np.testing.assert_allclose(np.array(got, "float64"), [[30, 200], [1, 1], [0.18, 0.18], [60.5, 400.5]], rtol=1e-2)


def test_python_numbers_keep_their_range():
    for mode in (None, REFERENCE):
        with sg.change_flags(floatX="float16"):
            got = run(lambda x: x * 131072.0, np.array([2.0**-20], "float16"), mode=mode)
        identical(got, np.array([0.125], "float16"))


def test_floatx_may_be_a_half(half):
    with sg.change_flags(floatX=half):
        x, wide = T.vector(), T.fvector()
        results = [x * 0.1, T.ones(3), T.ivector() / 2, nnet.softmax(x), x.mean(), MRG_RandomStreams().normal((2,))]
        assert {result.dtype for result in results} == {half}
        assert (wide * 0.1).eval({wide: [1]}) == np.float32(0.1)
        identical((x + 1).eval({x: [0.5]}), np.array([1.5], half))


def test_an_input_is_not_narrowed_silently(half):
    kind = T.vector(dtype=half).type
    for value in (np.ones(2, "float32"), np.ones(2, "bfloat16" if half == "float16" else "float16"), [0.1]):
        with pytest.raises(TypeError, match="losing precision"):
            kind.filter(value)
    assert T.fvector().type.filter(np.ones(2, half)).dtype == "float32"


def test_every_op_with_kernels_for_float32_has_them_for_halves(half):
    def on_host(row, dtype):
        inputs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in map(np.asarray, row.inputs)]
        case = Case(row.name, row.build, row.reference, inputs, 0, None, False, None)
        return {str(node.op) for node in toposort(case.outputs) if not node.op.lowers(node, Cpu.traits)}

    for name, row in ROWS.items():
        if name.startswith(("elementwise", "nnet", "tensor", "loops", "vision")):
            assert len(on_host(row, half)) <= len(on_host(row, "float32")), name


def test_uniform_numbers_stay_inside_their_bounds(half):
    sample = MRG_RandomStreams().uniform((50000,), dtype=half).eval().astype("float64")
    assert sample.min() > 0 and sample.max() < 1 and abs(sample.mean() - 0.5) < 0.01


def test_a_shared_half_is_updated_in_place(half, device):
    start = rand(6, 40, dtype=half)
    w, rows = sg.shared(start), T.lvector()
    sg.function([rows], [], updates={w: T.inc_subtensor(w[rows], 0.25)})([1, 4, 1])
    want = start.astype("float32")
    want[[1, 4]] += [[0.5], [0.25]]
    identical(w.get_value(), want.astype(half))


def test_the_checking_modes(half):
    x = rand(3, 4, dtype=half)
    got = run(lambda x: nnet.softmax(T.exp(x) * 0.3 + x).sum(1), x, mode="DebugMode")
    np.testing.assert_allclose(got.astype("float64"), 1, atol=0.01)
    with pytest.raises(AssertionError, match="made a NaN"):
        run(T.log, x, mode=NanGuardMode())
    sg.gradient.verify_grad(lambda x: T.tanh(x) @ x.T, [x])
    with pytest.raises(sg.errors.GradientError):
        sg.gradient.verify_grad(lambda x: sg.gradient.grad_scale(x, 2), [x])


# Travel


def test_gpu_arrays(half, gpu):
    value = rand(4, 6, dtype=half)
    array = gpuarray.array(value)
    identical(array.T[::2].copy(), value.T[::2])
    identical(array * 0.5 + array, (value.astype("float32") * 1.5).astype(half))
    identical(array.astype("float64").astype(half), value)
    identical(pickle.loads(pickle.dumps(array)), value)
    identical(gpuarray.zeros(3, half), np.zeros(3, half))


LOAD = """
import os, pickle, sys
import symgraph as sg
os.chdir(sys.argv[1])
assert "ml_dtypes" not in sys.modules
x = pickle.load(open("variable.pickle", "rb"))
print(sg.function([x], x + x).maker.fgraph.outputs[0].dtype, x.type.value_zeros(1))
for f in (sg.load("model.sg"), pickle.load(open("model.pickle", "rb"))):
    print(f([1, 2]).dtype, f([1, 2]).astype("float64").tolist())
"""


def test_bfloat16_is_saved_and_pickled_and_imported_only_then(tmp_path):
    x, w = T.vector(dtype="bfloat16"), sg.shared(np.array([3, 0.5], "bfloat16"))
    f = sg.function([x], x * w * 257.0 + ml_dtypes.bfloat16(8))
    sg.save(f, tmp_path / "model.sg")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(f))
    (tmp_path / "variable.pickle").write_bytes(pickle.dumps(x))
    done = subprocess.run([sys.executable, "-c", LOAD, tmp_path], capture_output=True, text=True)
    assert done.stdout == "bfloat16 [0]\n" + "bfloat16 [780.0, 264.0]\n" * 2, done.stderr


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return HOST

    def __dlpack__(self, max_version=None):
        return to_capsule(self.array, HOST, max_version)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bfloat16"])
def test_any_dlpack_array_makes_a_shared_tensor(dtype, device):
    value = np.arange(6).reshape(2, 3).astype(dtype).T
    w = sg.shared(Foreign(value))
    assert isinstance(w.type, T.TensorType) and (w.type.device is None) == (device == "cpu")
    identical((w + w).eval(), value + value)
    w.set_value(Foreign(value[::-1]))
    identical(w.get_value(), value[::-1])
    assert not np.shares_memory(w.get_value(borrow=True), value)
