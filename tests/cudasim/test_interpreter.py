"""The PTX interpreter against NumPy and SciPy. NVIDIA's maths library exercises most of the instruction set."""

import ml_dtypes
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


# The layouts below are those of the PTX ISA's "Matrix Fragments for mma.m16n8k16 with floating point type".
GROUP, IN_GROUP = np.divmod(np.arange(32)[:, None], 4)


def on_registers(body, *arrays):
    """The four words `d` of each lane. The lane's own row of each array is `x0`, `x1` and so on."""
    names = [f"x{k}" for k in range(len(arrays))]
    rows = "".join(f"{name} += i * {array[0].nbytes // 4};" for name, array in zip(names, arrays, strict=True))
    function = kernel(f"{rows} d += i * 4; {body}", ", ".join(f"unsigned* {name}" for name in (*names, "d")))
    out = upload(np.zeros(128, "uint32"))
    launch(function, 1, 32, *[upload(np.ascontiguousarray(array)) for array in arrays], out)
    return download(out, 128, "uint32").reshape(32, 4)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_mma(name, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(16, 16)).astype(dtype), rng.normal(size=(16, 8)).astype(dtype)
    c = rng.normal(size=(16, 8)).astype("float32")
    i = np.arange(8)
    of_a = GROUP + np.where(np.isin(i, [0, 1, 4, 5]), 0, 8), IN_GROUP * 2 + (i & 1) + np.where(i < 4, 0, 8)
    i = np.arange(4)
    of_b = IN_GROUP * 2 + (i & 1) + np.where(i < 2, 0, 8), GROUP
    of_c = GROUP + np.where(i < 2, 0, 8), IN_GROUP * 2 + (i & 1)
    body = f"""float *c = (float*)x2, *e = (float*)d;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32 "
            "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%10, %11, %12, %13}};"
            : "=f"(e[0]), "=f"(e[1]), "=f"(e[2]), "=f"(e[3])
            : "r"(x0[0]), "r"(x0[1]), "r"(x0[2]), "r"(x0[3]), "r"(x1[0]), "r"(x1[1]),
              "f"(c[0]), "f"(c[1]), "f"(c[2]), "f"(c[3]));"""
    got = on_registers(body, a[of_a], b[of_b], c[of_c]).view("float32")
    np.testing.assert_allclose(got, (a.astype("float64") @ b.astype("float64") + c)[of_c], atol=1e-6)

    pairs = np.float32([[1 + 2.0**-8, 1 + 3 * 2.0**-11], [-1e38, 1e-7], [np.inf, 0.1], [65519, -0.0]] * 8)
    body = f"""float* x = (float*)x0; asm("cvt.rn.{name}x2.f32 %0, %1, %2;" : "=r"(*d) : "f"(x[0]), "f"(x[1]));"""
    with np.errstate(over="ignore"):  # the first operand goes to the upper half
        assert (on_registers(body, pairs).view("uint16")[:, :2] == pairs[:, ::-1].astype(dtype).view("uint16")).all()


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix(trans):
    rows = np.arange(256, dtype="uint16").reshape(32, 8)
    body = f"""__shared__ uint4 rows[32]; rows[31 - i] = *(uint4*)x0; __syncthreads();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
            : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "r"((unsigned)__cvta_generic_to_shared(rows + i)));"""
    matrices = rows[::-1].reshape(4, 8, 8)
    wanted = (matrices.mT if trans else matrices)[:, GROUP, IN_GROUP * 2 + np.arange(2)].swapaxes(0, 1)
    assert (on_registers(body, rows).view("uint16").reshape(32, 4, 2) == wanted).all()
