"""The PTX interpreter against NumPy and SciPy. NVIDIA's maths library exercises most of the instruction set."""

import numpy as np
import pytest
from scipy import special

from tests.cudasim.bare import download, kernel, launch, run, upload

FUNCTIONS = {
    **{name: getattr(np, name) for name in "exp expm1 log log1p log2 sin cos tan tanh sqrt cbrt floor rint".split()},
    **{"atan": np.arctan, "asinh": np.arcsinh, "erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln},
}


def evaluate(expressions, ctype, x, y):
    """A row for each expression of `x` and `y`."""
    stores = "".join(f"out[{k * len(x)} + i] = {text};" for k, text in enumerate(expressions))
    function = kernel(f"{ctype} x = xs[i], y = ys[i]; {stores}", f"{ctype}* xs, {ctype}* ys, {ctype}* out")
    out = upload(np.zeros(len(expressions) * len(x), x.dtype))
    launch(function, 1, len(x), upload(x), upload(y), out)
    return download(out, len(expressions) * len(x), x.dtype).reshape(-1, len(x))


@pytest.mark.parametrize(("ctype", "dtype"), [("float", "float32"), ("double", "float64")])
def test_maths_library(ctype, dtype):
    x = np.array([0, 1e-30, 0.3, -0.7, 1.5, 2.5, -7.25, 30, 1e6, 1e22, np.inf, np.nan], dtype)
    y = np.linspace(-2.5, 3, len(x), dtype=dtype)
    got = evaluate([*(f"{name}(x)" for name in FUNCTIONS), "pow(x, y)", "fmod(x, y)", "atan2(x, y)"], ctype, x, y)
    x, y = x.astype("float64"), y.astype("float64")
    with np.errstate(all="ignore"):
        want = np.array([*(f(x) for f in FUNCTIONS.values()), x**y, np.fmod(x, y), np.arctan2(x, y)]).astype(dtype)
    np.testing.assert_allclose(got, want, rtol=16 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize(
    ("ctype", "dtype"),
    [("signed char", "int8"), ("unsigned short", "uint16"), ("int", "int32"), ("unsigned long long", "uint64")],
)
def test_integers(ctype, dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 40), dtype)
    y = (y >> 3) | 1
    expected = {
        "x * y - x": x * y - x,
        "x / y": (x - np.fmod(x, y)) // y,
        "x % 7": np.fmod(x, 7),
        "x >> (y & 7)": x >> (y & 7),
        "x < y ? x : ~y": np.where(x < y, x, ~y),
        "(x >> 2) & 15": (x >> 2) & 15,
        "(double)x / 4": np.trunc(x / 4).astype(dtype),
    }
    np.testing.assert_array_equal(evaluate(expected, ctype, x, y), list(expected.values()))


def test_shuffles_and_votes():
    lanes = np.arange(64)
    total = "float v = x[i]; for (int s = 16; s; s /= 2) v += __shfl_xor_sync(~0u, v, s); x[i] = v;"
    assert (run(total, lanes) == lanes.reshape(2, 32).sum(1).repeat(32)).all()
    assert (run("x[i] = __shfl_down_sync(~0u, x[i], 3, 8);", lanes) == np.where(lanes % 8 < 5, lanes + 3, lanes)).all()
    assert (run("x[i] = __shfl_up_sync(~0u, x[i], 1);", lanes) == np.where(lanes % 32, lanes - 1, lanes)).all()
    assert (run("x[i] = __popc(__ballot_sync(~0u, x[i] < 40));", lanes) == np.repeat([32, 8], 32)).all()


def test_lanes_that_loop_for_different_times_meet_again():
    body = "float v = 0; for (int k = 0; k < x[i]; k++) v += k; x[i] = __shfl_xor_sync(~0u, v, 1);"
    n = np.arange(64) ^ 1
    assert (run(body, np.arange(64)) == n * (n - 1) // 2).all()
