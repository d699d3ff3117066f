"""Complex numbers.

The rows of gradients take each complex input as two real ones and give each output's parts, so finite differences
check what passes through the complex values between. The others take and give complex arrays as they are.
"""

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


def whole(name, formula, *shapes, reference=None):
    """A row for each dtype. `formula` is given `T` or NumPy, and then the inputs."""
    for dtype in DTYPES:
        inputs = [numbers(*shape, dtype=dtype, seed=k) for k, shape in enumerate(shapes)]
        on_arrays = reference or (lambda *xs: formula(np, *xs))
        yield Row(f"{name} {dtype}", lambda *xs: formula(T, *xs), on_arrays, inputs, gradients=0)


def differentiated(name, formula, *shapes, reference=None, gradients=2):
    def in_parts(function, join, xp):
        def wrapped(*parts):
            results = function(*[join(x, y) for x, y in zip(parts[::2], parts[1::2], strict=True)])
            return [part(result) for result in results for part in (xp.real, xp.imag)]

        return wrapped

    build = in_parts(lambda *zs: formula(T, *zs), T.complex, T)
    on_arrays = in_parts(reference or (lambda *zs: formula(np, *zs)), lambda x, y: x + 1j * y, np)
    inputs = [rand(*shape, seed=k + part) for k, shape in enumerate(shapes) for part in (0, 10)]
    yield Row(f"{name} gradients", build, on_arrays, inputs, gradients, special_values=False, gpu_gradients=0)


def both(name, formula, *shapes, reference=None, gradients=2):
    yield from whole(name, formula, *shapes, reference=reference)
    yield from differentiated(name, formula, *shapes, reference=reference, gradients=gradients)


def arithmetic(xp, z, w):
    chosen = xp.where(xp.real(z) > 0, z, w)
    return [z + w, z - w, z * w, z / w, -z, 1 / z, z**2, z * (2 * J - 1), z * xp.real(w), xp.conj(z), abs(z), chosen]


def named(names):
    return lambda xp, z: [getattr(xp, name)(z) for name in names.split()]


def orders(xp, z, w):
    return [z < w, z >= w, xp.isnan(z), xp.isinf(z), xp.maximum(z, w), z.any(), z.all(0), z.argmax(1), z.argmin()]


def casts(xp, z):
    parts = [xp.real(z), xp.real(z).astype("int8")]
    return [x.astype(dtype) for x in (z, *parts) for dtype in DTYPES]


def reductions(xp, z):
    return [z.sum(), z.sum(0), z.sum(1), z.mean(0), z.prod(1), z.max(0), z.min(), z.var(1), z.std()]


def moves(xp, z, w):
    return [z.T, z[::-1, 1::2], z[PLACES], z[:, PLACES], xp.concatenate([z, w], 1), z.T.reshape((-1,)), xp.tril(z)]


def writes(xp, z, w):
    return [
        T.inc_subtensor(z[PLACES], w),
        T.set_subtensor(z[DISTINCT], w[:2]),
        T.set_subtensor(z[1:], w[0]),
        T.inc_subtensor(z[:, 1], 2j),
    ]


def written(z, w):
    added, placed, filled, shifted = (z.copy() for _ in range(4))
    np.add.at(added, PLACES, w)
    placed[DISTINCT] = w[:2]
    filled[1:] = w[0]
    shifted[:, 1] += 2j
    return [added, placed, filled, shifted]


def products(xp, a, b):
    return [a @ b, a @ b[:, 0], a[0] @ b, a[0] @ b[:, 0], xp.outer(a[0], b[0]), a[:, :2] + J * (a @ b), a.conj() @ a.T]


def recurrence(xp, z, w):
    return [sg.scan(lambda row, state: state * w + row, z, T.ones_like(w))[0]]


def recurred(z, w):
    states = [np.ones_like(w)]
    for row in z:
        states.append(states[-1] * w + row)
    return [np.array(states[1:])]


ROWS = [
    *both("arithmetic", arithmetic, (3, 5), (3, 5)),
    *both("row and column", lambda xp, z, w: [z * w, z / w], (1, 5), (3, 1)),
    *both("0-d", lambda xp, z, w: [z * w + J], (), ()),
    *both("exponentials", named("exp exp2 expm1 log log2 log10 log1p sqrt angle"), (3, 5)),
    *differentiated("circular", named("sin cos tan sinh cosh tanh"), (3, 5)),
    *differentiated("inverse", named("arcsin arccos arctan arcsinh arccosh arctanh"), (3, 5), gradients=1),
    *differentiated("power", lambda xp, z, w: [z**w, z**3, z**-0.5], (3, 5), (3, 5), gradients=1),
    *both("sign", lambda xp, z: [T.sgn(z)], (3, 5), reference=lambda z: [z / abs(z)]),
    *whole("orders", orders, (3, 5), (3, 5)),
    *whole("casts", casts, (3, 5)),
    *both("reductions", reductions, (3, 5)),
    *both("running", lambda xp, z: [z.cumsum(0), z.cumsum(), z.cumprod(1)], (3, 5)),
    *both("moves", moves, (3, 5), (3, 2)),
    *both("writes", writes, (3, 4), (5, 4), reference=written),
    *both("products", products, (3, 5), (5, 2)),
    *both("stacked products", lambda xp, a, b: [a @ b], (2, 3, 5), (2, 5, 4)),
    *both("scan", recurrence, (4, 3), (3,), reference=recurred),
]
