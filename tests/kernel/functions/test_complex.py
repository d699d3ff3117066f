"""Functions of complex numbers in kernels: accuracy against mpmath, and NumPy's cuts and special values."""

import itertools

import mpmath
import numpy as np
import pytest

import symgraph
import symgraph.tensor as T

DTYPES = ["complex64", "complex128"]
FUNCTIONS = {
    "sqrt": mpmath.sqrt,
    "exp": mpmath.exp,
    "expm1": mpmath.expm1,
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "log10": mpmath.log10,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
    "tan": mpmath.tan,
    "sinh": mpmath.sinh,
    "cosh": mpmath.cosh,
    "tanh": mpmath.tanh,
    "arcsin": mpmath.asin,
    "arccos": mpmath.acos,
    "arctan": mpmath.atan,
    "arcsinh": mpmath.asinh,
    "arccosh": mpmath.acosh,
    "arctanh": mpmath.atanh,
    "abs": abs,
    "sgn": mpmath.sign,
}
PERIODIC = {"exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, np.inf, -np.inf, np.nan]


def in_kernels(build, *arrays):
    inputs = [T.vector(dtype=array.dtype.name) for array in arrays]
    f = symgraph.function(inputs, build(*inputs))
    assert [type(thunk).__name__ for thunk in f.program.thunks] == ["NativeThunk"]
    return f(*arrays)


def grid(parts, dtype):
    return np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)


def sizes(dtype):
    """From the least subnormal to the largest float."""
    info = np.finfo(dtype)
    roots = [np.sqrt(info.tiny) / 3, np.sqrt(info.max) * 3]
    return [info.smallest_subnormal * 3, info.tiny, *roots, info.eps / 3, 0.7, 1.3, 3 / info.eps, info.max * 0.9]


def assert_accurate(got, exact, units, *arguments):
    """Within so many `units` of rounding of the magnitude, wherever both parts fit the dtype."""
    info = np.finfo(got.dtype)
    for k, (value, wanted) in enumerate(zip(got, exact, strict=True)):
        if max(abs(wanted.real), abs(wanted.imag)) < float(info.max):
            bound = units * (float(info.eps) * abs(wanted) + float(info.smallest_subnormal))
            assert abs(mpmath.mpc(complex(value)) - wanted) <= bound, (
                [x[k] for x in arguments],
                value,
                complex(wanted),
            )


def assert_same_parts(got, wanted, *arguments, signed=True):
    """Each part is close, or is the same special value. The sign of a zero counts where `signed` holds."""
    for part in (np.real, np.imag):
        close = np.isclose(part(got), part(wanted), rtol=1e-5, atol=0, equal_nan=True)
        close &= ~np.asarray(signed) | np.isnan(part(wanted)) | (np.signbit(part(got)) == np.signbit(part(wanted)))
        assert close.all(), [*(x[~close][:5] for x in arguments), got[~close][:5], wanted[~close][:5]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, dtype):
    info = np.finfo(dtype)
    steep = np.log(info.max) + 0.2
    parts = [1e-9, 0.7, 1.5707, 25, 50, 85, steep] if name in PERIODIC else sizes(dtype)
    random = np.random.default_rng(0).normal(size=(40, 2)) @ [1, 1j]
    hard = [1 + 1e-30j, 1e-30 + 1j, -1 + 1e-4j, 1.0001 - 1e-6j, np.exp(1e-3j), np.exp(2j)]
    finite = np.concatenate([grid([*parts, *np.negative(parts[::2])], dtype), random, hard]).astype(dtype)
    special = grid(SPECIAL, dtype)
    got = in_kernels(abs if name == "abs" else getattr(T, name), np.concatenate([finite, special]))

    with mpmath.workprec(200 if name in PERIODIC else 4 * info.maxexp):
        exact = [mpmath.mpc(FUNCTIONS[name](mpmath.mpc(complex(z)))) for z in finite]
        assert_accurate(got[: len(finite)], exact, 5, finite)

    with np.errstate(all="ignore"):
        wanted = getattr(np, "sign" if name == "sgn" else name)(special)
    got = got[len(finite) :]
    if name == "expm1":  # NumPy's is a plain formula, which makes NaNs of infinities
        kept = np.isfinite(special)
        assert_same_parts(got[kept], wanted[kept], special[kept], signed=False)
        return
    # C leaves some signs open, when a part is NaN or an angle is infinite.
    signed = np.isfinite(special) if name in PERIODIC else ~np.isnan(special)
    unsigned = [np.where(signed, x, abs(np.real(x)) + 0j) for x in (got, wanted)]
    for x, source in zip(unsigned, (got, wanted), strict=True):
        x.imag = np.where(signed, np.imag(source), abs(np.imag(source)))
    assert_same_parts(*unsigned, special)


@pytest.mark.parametrize("dtype", DTYPES)
def test_division_spans_the_whole_range(dtype):
    numbers = grid([0, *sizes(dtype)], dtype)[1:]
    picks = np.random.default_rng(1).integers(len(numbers), size=(2, 1500))
    a = np.concatenate([numbers[picks[0]], numbers])
    b = np.concatenate([-numbers[picks[1]].conj(), numbers])
    got = in_kernels(T.true_div, a, b)
    with mpmath.workprec(200):
        assert_accurate(
            got, [mpmath.mpc(complex(x)) / mpmath.mpc(complex(y)) for x, y in zip(a, b, strict=True)], 3, a, b
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_on_special_values(dtype):
    numbers = grid([0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan], dtype)
    a, b = (x.ravel() for x in np.meshgrid(numbers, numbers))

    def results(xp, x, y):
        orders = [x < y, x <= y, x > y, x >= y, xp.isnan(x), xp.isinf(x), xp.maximum(x, y), xp.minimum(x, y)]
        return [x + y, x - y, x * y, x / y, -x, xp.conj(x), xp.angle(x), *orders]

    got = in_kernels(lambda x, y: [*results(T, x, y), T.eq(x, y), T.neq(x, y)], a, b)
    with np.errstate(all="ignore"):
        wanted = [*results(np, a, b), a == b, a != b]
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        assert_same_parts(ours + 0.0, theirs + 0.0, a, b, signed=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers(dtype):
    bases = np.array([0, 1, -1, 1j, 2 - 1j, complex(-4, 0.0), complex(-4, -0.0), 0.3 + 0.8j], dtype)
    exponents = np.array([0, 1, 2, 3, 4, 12, -1, -6, 0.5, -1.5, 1j, 2 - 0.5j], dtype)
    a, b = (x.ravel() for x in np.meshgrid(bases, exponents))
    got = in_kernels(T.pow, a, b)
    with np.errstate(all="ignore"):
        wanted = a**b
    np.testing.assert_allclose(got, wanted, rtol=16 * np.finfo(dtype).eps)
    whole = np.isin(b, [0, 1, 2, 3, 4, 12]) & (a == np.round(a))
    np.testing.assert_array_equal(got[whole], wanted[whole])
