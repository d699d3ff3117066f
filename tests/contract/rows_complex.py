"""Complex numbers, in both dtypes. tests/ops/test_complex.py checks the gradients of these formulas."""

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from tests.contract.row import Row
from tests.helpers import rand

DTYPES = ("complex64", "complex128")
J = np.complex64(1j)  # Python's own would widen complex64
PLACES = np.array([2, 0, 2, -1, 1])
DISTINCT = np.array([2, 0])


def numbers(*shape, dtype="complex128", seed=0):
    return (rand(*shape, seed=seed) + 1j * rand(*shape, seed=seed + 10)).astype(dtype)


def arithmetic(xp, z, w):
    chosen = xp.where(xp.real(z) > 0, z, w)
    return [z + w, z - w, z * w, z / w, -z, z**2, z * (2 * J - 1), z * xp.real(w), xp.conj(z), abs(z), chosen]


def named(names):
    return lambda xp, z: [getattr(xp, name)(z) for name in names.split()]


def orders(xp, z, w):
    return [z < w, z >= w, xp.isnan(z), xp.isinf(z), xp.maximum(z, w), z.argmax(1)]


def casts(xp, z):
    return [x.astype(dtype) for x in (z, xp.real(z), xp.real(z).astype("int8")) for dtype in DTYPES]


def reductions(xp, z):
    return [z.sum(1), z.prod(1), z.max(1), z.cumsum(0)]


def moves(xp, z, w):
    return [z[::-1, 1::2], z[PLACES], xp.concatenate([z, w], 1)]


def writes(xp, z, w):
    if xp is T:
        return [T.inc_subtensor(z[PLACES], w), T.set_subtensor(z[DISTINCT], w[:2])]
    added = z.copy()
    np.add.at(added, PLACES, w)
    placed = z.copy()
    placed[DISTINCT] = w[:2]
    return [added, placed]


def products(xp, a, b):
    return [a @ b, a @ b[:, 0]]


def recurrence(xp, z, w):
    if xp is T:
        return [sg.scan(lambda row, state: state * w + row, z, T.ones_like(w))[0]]
    states = [np.ones_like(w)]
    for row in z:
        states.append(states[-1] * w + row)
    return [np.array(states[1:])]


# A formula is given `T` or NumPy, and then inputs of these shapes.
FORMULAS = {
    "arithmetic": (arithmetic, (3, 5), (3, 5)),
    "functions": (named("exp log sqrt tanh angle"), (3, 5)),
    "orders": (orders, (3, 5), (3, 5)),
    "casts": (casts, (3, 5)),
    "reductions": (reductions, (3, 5)),
    "moves": (moves, (3, 5), (3, 2)),
    "writes": (writes, (3, 4), (5, 4)),
    "products": (products, (3, 5), (5, 2)),
    "scan": (recurrence, (4, 3), (3,)),
}


def row(name, dtype):
    formula, *shapes = FORMULAS[name]
    inputs = [numbers(*shape, dtype=dtype, seed=k) for k, shape in enumerate(shapes)]
    return Row(f"{name} {dtype}", lambda *xs: formula(T, *xs), lambda *xs: formula(np, *xs), inputs, gradients=0)


ROWS = [row(name, dtype) for dtype in DTYPES for name in FORMULAS]
