"""Quotients, remainders and powers that must be exact, against NumPy."""

import numpy as np
import pytest

import symgraph.tensor as T
from tests.helpers import run

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_division_never_traps(device, dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, 2, 7, *([-1, -2, -7] if info.min else [])], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda a, b: [a // b, a % b], a, b), [a // b, a % b])


def test_float_division_and_remainder_follow_numpy(device):
    edges = np.array([0.0, -0.0, 1, -1, 0.1, 7.5, -7.5, 1e300, np.inf, -np.inf, np.nan])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda a, b: [a // b, a % b], a, b), [a // b, a % b])


def of_every_length(rng, dtype, count):
    bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return bits >> np.sort(rng.integers(0, np.iinfo(dtype).bits, count)).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_quotients_are_exact(dtype):
    """Multiples of the divisor and their neighbours are where a reciprocal would go wrong."""
    rng = np.random.default_rng(0)
    a = of_every_length(rng, dtype, 300)
    b = of_every_length(rng, dtype, 100)[:, None]
    seven = np.array(7, dtype)
    with np.errstate(all="ignore"):
        a = np.hstack([a // b * b + np.array(step).astype(dtype) for step in (-1, 0, 1)] + [a + b * 0])
        own = np.broadcast_to(b, a.shape).copy()
        np.testing.assert_array_equal(run(lambda a, b: [a // b, a % b], a, own), [a // b, a % b])
        by_row = run(lambda a, b: [a // b[:, None], a % b[:, None]], a, b[:, 0])
        np.testing.assert_array_equal(by_row, [a // b, a % b])
        np.testing.assert_array_equal(run(lambda a: [a // seven, a % seven], a), [a // 7, a % 7])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_remainders_are_exact(dtype):
    rng = np.random.default_rng(0)
    a, b = np.frombuffer(rng.bytes(40_000 * np.dtype(dtype).itemsize), dtype).reshape(2, -1)
    with np.errstate(all="ignore"):
        whole = np.rint(2 ** rng.uniform(0, 60, a.size)).astype(dtype)
        tiny = np.finfo(dtype).smallest_subnormal * whole
        a, b = np.hstack([(a, b), (b * whole, b), (a, tiny), (rng.permutation(tiny), tiny)])
        np.testing.assert_array_equal(run(T.mod, a, b), a % b)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_integer_powers_wrap(device, dtype):
    rng = np.random.default_rng(0)
    base = rng.permutation(of_every_length(rng, dtype, 200))
    exponent = rng.permutation(of_every_length(rng, dtype, 200)) & np.iinfo(dtype).max
    np.testing.assert_array_equal(run(T.pow, base, exponent), base**exponent)
