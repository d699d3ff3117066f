"""Our own elementary functions, in units in the last place, against NumPy's extended precision."""

import re
from functools import cache

import numpy as np
import pytest

import symgraph.tensor as T
from symgraph.device.cpu.printer import Printer, Value
from symgraph.dtype import DTYPES
from symgraph.kernel import opcodes
from symgraph.kernel.expr import call
from symgraph.kernel.functions.table import ON_CPUS
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scalar import ScalarOp, floating
from tests.helpers import missing_tool, run


def kernel_function(name):
    """An opcode as an op, whether or not a public one uses it."""
    op = ScalarOp(f"test_{name}", 1, floating, getattr(np, name), lambda x: call(name, x), None)
    del ScalarOp.registry[op.name]  # which lists the library's own
    return Elemwise(op)


FUNCTIONS = {
    "exp": (T.exp, np.exp, 2),
    "log": (T.log, np.log, 2),
    "expm1": (T.expm1, np.expm1, 4),
    "log1p": (T.log1p, np.log1p, 4),
    "tanh": (T.tanh, np.tanh, 4),
    "exp2": (T.exp2, np.exp2, 1.5),
    "log2": (T.log2, np.log2, 1.5),
    "log10": (T.log10, np.log10, 1.5),
    "cbrt": (kernel_function("cbrt"), np.cbrt, 1),
    "sin": (T.sin, np.sin, 2.5),
    "cos": (T.cos, np.cos, 2.5),
    "tan": (T.tan, np.tan, 4),
    "arcsin": (T.arcsin, np.arcsin, 2.5),
    "arccos": (T.arccos, np.arccos, 2),
    "arctan": (T.arctan, np.arctan, 2),
    "sinh": (T.sinh, np.sinh, 3),
    "cosh": (T.cosh, np.cosh, 2),
    "arcsinh": (T.arcsinh, np.arcsinh, 2.5),
    "arccosh": (T.arccosh, np.arccosh, 2.5),
    "arctanh": (T.arctanh, np.arctanh, 2.5),
    "round": (lambda x: T.round(x, mode="half_away_from_zero"), lambda x: np.trunc(x + np.copysign(0.5, x)), 0),
    "sigmoid": (T.nnet.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    "softplus": (T.nnet.softplus, lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 4),
}


PAIRS = {"pow": (T.pow, np.power, 1.1), "arctan2": (T.arctan2, np.arctan2, 2.5), "hypot": (T.hypot, np.hypot, 2)}


@cache
def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(100_000 * info.bits // 8), dtype)
    edges = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], "float64"))
    ranges = [rng.uniform(-limit, limit, 50_000) for limit in (1e-3, 1, 4, 25, 110, 760)]
    near = [centre + rng.uniform(-1, 1, 10_000) * width for centre in (*edges, 1, -1) for width in (1e-4, 0.7)]
    special = [
        0,
        np.inf,
        np.nan,
        1,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        info.eps,
        np.nextafter(info.dtype.type(0.5), 0),
    ]
    return np.concatenate([any_bits, *ranges, *near, special, np.negative(special), [-0.0]], dtype=dtype)


def check_ulps(ours, reference, limit, *inputs):
    dtype = inputs[0].dtype
    if np.finfo(np.longdouble).nmant <= np.finfo(dtype).nmant:
        missing_tool("this platform has no extended precision to compare with")
    got = run(ours, *inputs)
    with np.errstate(all="ignore"):
        exact = reference(*[x.astype(np.longdouble) for x in inputs])
        rounded = exact.astype(dtype)
        ulps = np.abs(got - exact) / np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 2))
    ordinary = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    assert ulps[ordinary].max() <= limit, [x[ordinary][ulps[ordinary].argmax()] for x in inputs]
    np.testing.assert_array_equal(np.signbit(got[ordinary]), np.signbit(rounded[ordinary]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype):
    check_ulps(*FUNCTIONS[name], samples(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PAIRS)
def test_error_in_ulps_of_two_arguments(name, dtype):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    x = rng.choice(samples(dtype), 60_000)
    with np.errstate(all="ignore"):
        in_range = rng.uniform(np.log(info.smallest_subnormal), np.log(info.max), x.size) / np.log(np.abs(x))
        partners = [rng.permutation(x), in_range, x * rng.uniform(-3, 3, x.size), rng.integers(-9, 9, x.size)]
        edges = [0, np.inf, np.nan, 0.5, 1, 2, 3, 2.5, info.max, info.tiny, info.smallest_subnormal, 1 / info.eps + 1]
        grid = np.meshgrid(*[np.array([*edges, *np.negative(edges), -0.0], dtype)] * 2)
        first = np.concatenate([x, np.abs(x), x, x, grid[0].ravel()], dtype=dtype)
        second = np.concatenate([*partners, grid[1].ravel()], dtype=dtype)
        first, second = first * 1, second * 1  # which makes every NaN a quiet one
    check_ulps(*PAIRS[name], first, second)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_that_is_a_float_is_exact(dtype):
    bits = np.finfo(dtype).nmant + 1
    cases = [(base, n, base**n) for base in range(2, 200) for n in range(40) if base**n < 2**bits]
    base, n, power = np.array(cases, dtype).T
    np.testing.assert_array_equal(run(T.pow, base, n), power)
    np.testing.assert_array_equal(run(T.log10, power[base == 10]), n[base == 10])
    np.testing.assert_array_equal(run(T.log2, power[base == 2]), n[base == 2])
    np.testing.assert_array_equal(run(T.exp2, n[base == 2]), power[base == 2])
    np.testing.assert_array_equal(run(T.hypot, base * 3, base * 4), base * 5)
    quarter = np.array([1, -1], dtype)
    np.testing.assert_array_equal(run(T.arctan, quarter), np.arctan(quarter))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_huge_angles_reach_the_c_library(dtype):
    for name in ON_CPUS:
        row = opcodes.FUNCTIONS[name]
        if dtype in row.dtypes:
            printer = Printer()
            printer.op(row, *[Value("%x", DTYPES[dtype], 8)] * len(row.operands))
            called = re.findall(r"(?m)^declare \w+ @(\w+?)f?\(", "\n".join(printer.declarations))
            assert set(called) <= {"sin", "cos", "tan"}, name
    assert {"pow", "atan2", "gamma", "fmod", "betainc"} <= set(ON_CPUS)
