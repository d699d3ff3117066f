"""Fit the polynomials of symgraph/kernel/functions/fitted.py, with mpmath.

    python -m tests.kernel.functions.fit [NAME ...]

Each is the shortest whose weighted error is within its tolerance, which is given in units of the dtype's epsilon. It is
a least-squares fit at Chebyshev nodes, which is close to the minimax one.
"""

import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

from symgraph.kernel.functions import fitted

NODES = 90


class Fit(NamedTuple):
    meaning: str
    function: Callable
    low: float
    high: float | tuple[float, float]  # a pair gives one for each dtype
    weight: Callable | None = None  # what an error is multiplied by; without it, errors are relative
    tolerance: float = 0.1
    dtypes: tuple[str, ...] = ("float32", "float64")
    rational: bool = False


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def binet(m):
    return mp.loggamma(m) - (m - 0.5) * mp.log(m) + m - mp.log(2 * mp.pi) / 2


def erfinv_over(t):
    x = mp.sqrt(-mp.expm1(-t - 1.5))
    return mp.erfinv(x) / x


def scaled_bessel(order, x):
    return mp.besseli(order, x) * mp.exp(-x)


def far_bessel(order, t):
    x = 16 / (t + 1)
    return scaled_bessel(order, x) * mp.sqrt(x)


def bessel_gap(x):
    return scaled_bessel(0, x) - scaled_bessel(1, x)


def near_gap(t):
    x = 8 * (1 + t) / (3 - t)
    return bessel_gap(x) * (x + 1)


def hankel(order, z):
    """The factors of the cosine and the sine in a Bessel function at x = 8 / sqrt(z). The second is times x."""
    x = 8 / mp.sqrt(z)
    scaled = mp.hankel1(order, x) * mp.expj((2 * order + 1) * mp.pi / 4 - x) * mp.sqrt(mp.pi * x / 2)
    return scaled.real, scaled.imag * x


FITS = {
    "EXP2": Fit("(2**r - 1) / r", lambda r: mp.expm1(r * mp.ln2) / r, -0.5, 0.5, lambda r: r / 2**r, 0.2),
    "EXP2_FOR_POWER": Fit(
        "The same, in float64 for a float32 result", lambda r: mp.expm1(r * mp.ln2) / r, -0.5, 0.5,
        lambda r: r / 2**r, 0.03, ("float32",),
    ),
    "LOG2_FOR_POWER": Fit(
        "2 atanh(s) / (s log 2) in s * s, likewise", of_root(lambda s: 2 * mp.atanh(s) / s / mp.ln2), 0, 0.0295,
        None, 0.0005, ("float32",),
    ),
    "LOG_TAIL": Fit(
        "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5 in s * s",
        of_root(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5), 0, 0.0295,
        lambda z: z * z / 2, 2**-15, ("float64",),
    ),
    "LOG": Fit(
        "(log(1 + f) - f) / f**2", lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.4143,
        lambda f: f * f / mp.log1p(f), 0.1, ("float32",),
    ),
    "ATAN": Fit(
        "(atan(t) - t) / t**3 in t * t", of_root(lambda t: (mp.atan(t) - t) / t**3), 0, (1, 0.25), lambda z: z, 0.2
    ),
    "ASIN": Fit("(asin(t) - t) / t**3 in t * t", of_root(lambda t: (mp.asin(t) - t) / t**3), 0, 0.25, lambda z: z),
    "ERF_TAIL": Fit(
        "erfc(1 + t)**(1 / 4), until erf rounds to 1", lambda t: mp.erfc(1 + t) ** 0.25, 0, (2.93, 4.93),
        lambda t: 4 * mp.erfc(1 + t) ** 0.75, 0.12,
    ),
    "ERFINV": Fit("erfinv(x) / x in -log(1 - x * x) - 1.5, for all but the tails", erfinv_over, -1.5, 3.5, None, 0.3),
    "BINET": Fit(
        "m times what Stirling's formula leaves of log gamma(m), in 1 / m", lambda t: binet(1 / t) / t, 0, 1,
        None, 0.01, ("float64",), rational=True,
    ),
    "PSI": Fit(
        "(log(m) - psi(m) - 1 / 2m) m**2, in 1 / m", lambda t: (-mp.log(t) - mp.psi(0, 1 / t) - t / 2) / t**2, 0, 1,
        lambda t: t * t, rational=True,
    ),
    "TRI_GAMMA": Fit(
        "(tri_gamma(m) - 1 / m - 1 / 2m**2) m**3, in 1 / m", lambda t: (mp.psi(1, 1 / t) - t - t * t / 2) / t**3, 0, 1,
        lambda t: t * t, rational=True,
    ),
    "I0E": Fit("i0e(x) sqrt(x) from 8 up, in 16 / x - 1", lambda t: far_bessel(0, t), -1, 1, None, 0.3),
    "I1E": Fit("The same for i1e", lambda t: far_bessel(1, t), -1, 1, None, 0.3),
    "FAR_GAP": Fit(
        "(i0e(x) - i1e(x)) x**1.5, likewise", lambda t: (far_bessel(0, t) - far_bessel(1, t)) * 16 / (t + 1), -1, 1,
        None, 0.5,
    ),
    "NEAR_GAP": Fit("(i0e(x) - i1e(x)) (x + 1) up to 8, in 4 x / (x + 8) - 1", near_gap, -1, 1, None, 0.5),
    "J0_NEAR": Fit("j0(x) in x * x / 32 - 1", lambda t: mp.j0(mp.sqrt(32 * (t + 1))), -1, 1, lambda t: 1),
    "J1_NEAR": Fit(
        "j1(x) / x, likewise", lambda t: mp.j1(mp.sqrt(32 * (t + 1))) / mp.sqrt(32 * (t + 1)), -1, 1, lambda t: 8
    ),
    "J0_P": Fit("Hankel's P for j0, in 64 / x**2", lambda z: hankel(0, z)[0], 0, 1),
    "J1_P": Fit("The same for j1", lambda z: hankel(1, z)[0], 0, 1),
    "J0_Q": Fit("x times Hankel's Q for j0, likewise", lambda z: hankel(0, z)[1], 0, 1, lambda z: 0.125),
    "J1_Q": Fit("The same for j1", lambda z: hankel(1, z)[1], 0, 1, lambda z: 0.125),
}  # fmt: skip


def least_squares(rows, targets):
    columns = list(zip(*rows, strict=True))
    normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
    return list(mp.lu_solve(normal, mp.matrix([mp.fdot(a, targets) for a in columns])))


def attempt(points, terms, rational):
    """A numerator, a denominator and their worst error. A quotient is fitted as p - f q, reweighted by the last q."""
    below = [mp.mpf(1)]
    for _ in range(4 if rational else 1):
        rows = []
        targets = []
        for x, value, weight in points:
            scale = weight / mp.polyval(below[::-1], x)
            powers = [scale * x**k for k in range(terms)]
            rows.append(powers + [-value * power for power in powers[1:] if rational])
            targets.append(value * scale)
        solution = least_squares(rows, targets)
        above = solution[:terms]
        below = [mp.mpf(1), *solution[terms:]]
    errors = [(mp.polyval(above[::-1], x) / mp.polyval(below[::-1], x) - value) * weight for x, value, weight in points]
    return above, below, max(map(abs, errors))


def shortest(name, fit, dtype):
    high = fit.high[dtype == "float64"] if isinstance(fit.high, tuple) else fit.high
    nodes = [fit.low + (high - fit.low) * (1 + mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    values = map(fit.function, nodes)
    points = [(x, y, fit.weight(x) if fit.weight else 1 / y) for x, y in zip(nodes, values, strict=True)]
    allowed = fit.tolerance * float(np.finfo(dtype).eps)
    terms = 2
    while True:
        above, below, error = attempt(points, terms, fit.rational)
        if error <= allowed:
            break
        terms += max(1, int(mp.log(error / allowed, 1000)))
    print(name, dtype, terms, "terms; their sizes sum to", mp.nstr(sum(map(abs, above)), 3))
    parts = [tuple(map(float, part)) for part in (above, below)]
    return tuple(parts) if fit.rational else parts[0]


def main(names):
    mp.mp.dps = 110
    lines = ['"""Coefficients from the constant up, by dtype. They are written by tests/kernel/functions/fit.py."""']
    lines += ["", "# fmt: off"]
    for name, fit in FITS.items():
        if name in names:
            table = {dtype: shortest(name, fit, dtype) for dtype in fit.dtypes}
        else:
            table = getattr(fitted, name)
        kind = "tuple[tuple[float, ...], tuple[float, ...]]" if fit.rational else "tuple[float, ...]"
        lines += [f"# {fit.meaning}{', as a quotient' * fit.rational}", f"{name}: dict[str, {kind}] = {{"]
        for dtype, numbers in table.items():
            lines += textwrap.wrap(f'"{dtype}": {numbers},', 120, initial_indent=" " * 4, subsequent_indent=" " * 8)
        lines += ["}"]
    Path(fitted.__file__).write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main(sys.argv[1:] or FITS)
