"""Special functions as branch-free expressions, for every device. Each computes all its cases, and selects one."""

from __future__ import annotations

import math
from collections.abc import Callable

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions.elementary import FORMATS, by_width, economised, polynomial
from symgraph.kernel.functions.trigonometry import sin_pi
from symgraph.kernel.opcodes import Opcode

_ROOT_PI = math.sqrt(math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)  # B2, B4, ...
_EULER = 0.5772156649015329

# For each dtype, c and the Chebyshev interpolant of (1 + 2x) erfcx(x) in t = (x - c) / (x + c), from mpmath.chebyfit.
_ERFCX = {
    FLOAT32: (2, (
        1.2769783815525286, -0.09276303881018705, -0.16603060433264322, 0.16403527327474507, -0.05421590087873781,
        -0.00794070690627213, 0.008700217212541207, 0.001040480801881112, -0.0014083577484941415,
        -0.0001824780150093975, 0.00016586757913220586,
    )),
    FLOAT64: (4, (
        1.2329951186255526, -0.1396211168405625, 0.015379652102610162, 0.0680970542546862, -0.10103906603585294,
        0.09373283499865172, -0.06633036582050367, 0.0371675155318432, -0.01619773397992426, 0.005031970032548695,
        -0.0007577737141838885, -0.00019925700412184815, 0.0001506231178516207, -2.439811794207995e-05,
        -1.1225140354449658e-05, 5.707239573693257e-06, 2.980596055322769e-07, -8.218020654813044e-07,
        7.111912428010423e-08, 1.0683442926744586e-07, -1.6357383982124768e-08, -1.2544825403855518e-08,
        1.5712153638319064e-09, 9.655408225482863e-10,
    )),
}  # fmt: skip


def _log(x: Expr) -> Expr:
    return call("log", x)


# The error function


def _erfcx_positive(x: Expr) -> Expr:
    centre, coefficients = _ERFCX[x.dtype]
    t = where(x > 1e20, 1, fma(x / (x + centre), 2, -1))  # in this form it rounds least near 0, where it matters most
    return polynomial(t, coefficients) * 0.5 / (x + 0.5)


def _gaussian(x: Expr, sign: int) -> Expr:
    """exp(sign * x**2), which would magnify the square's rounding error if that were not put back."""
    x = where(abs(x) > 32, 32, x)
    form = FORMATS[x.dtype]
    high = (x.bitcast(form.integer) & -(1 << (form.mantissa // 2 + 1))).bitcast(x.dtype)
    square = x * x
    lost = fma(x - high, x + high, high * high - square)
    if sign > 0:
        return call("exp", square) * (1 + lost)
    return call("decay", -square) * (1 - lost)


def _erf_near_zero(x: Expr) -> Expr:
    """For |x| up to 1."""
    series = [2 / _ROOT_PI * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(22)]
    series[0] -= 1  # x itself is added last, which rounds least
    return fma(x, polynomial(x * x, economised(tuple(series), 0.0, 1.0, by_width(x, 7, 13))), x)


def erfcx(x: Expr) -> Expr:
    tail = _erfcx_positive(abs(x))
    return where(x < 0, _gaussian(x, 1) * 2 - tail, tail)


def erfc(x: Expr) -> Expr:
    tail = _gaussian(x, -1) * _erfcx_positive(abs(x))
    return where(x < 0, 2 - tail, tail)


def erf(x: Expr) -> Expr:
    tail = call("decay", -(x * x)) * _erfcx_positive(abs(x))
    return where(abs(x) < 1, _erf_near_zero(x), call("copysign", 1 - tail, x))


def _inverse_erf(p: Expr, q: Expr) -> Expr:
    """The y for which erf(y) = p and erfc(y) = q, both from 0 to 1. Only the smaller of them need be accurate.

    Halley's method refines a rough guess: on erf near zero, and on log erfc in the tail.
    """
    w = _log(q * (1 + p))
    b = w * 0.5 + 2 / (math.pi * 0.147)
    tail = call("sqrt", call("sqrt", b * b - w / 0.147) - b)
    target = _log(q)
    centre = p * polynomial(p * p, [_ROOT_PI / 2 * c for c in (1, math.pi / 12, 7 * math.pi**2 / 480)])
    for _ in range(by_width(p, 1, 2)):
        step = (_erf_near_zero(centre) - p) * call("exp", centre * centre) * (_ROOT_PI / 2)
        centre = centre - step / (1 + centre * step)
        scaled = _erfcx_positive(tail)
        step = (_log(scaled) - (tail * tail + target)) * scaled * (_ROOT_PI / 2)
        tail = tail + step / (1 + step * ((1 / _ROOT_PI) / scaled - tail))
    return where(p < 0.5, centre, where(q.eq(0), math.inf, tail))


# For each dtype, a, b and the Chebyshev interpolant of erfinv(x) / x in t = a / (12 - log(1 - x * x)) - b.
_ERFINV = {
    FLOAT32: (42.0, 2.5, (
        2.0367808, -1.4557029, 0.25129035, 0.006396176, 0.094980955, -0.025903355, -0.03213561, -0.0029411386,
        0.016168166, 0.0019855723, -0.004963655, -0.00061279157, 0.00088448613,
    )),
    FLOAT64: (32.0, 5 / 3, (
        2.516988168148385, -2.1304436690317266, 0.5250872424607587, -0.27436299396434694, 0.29916659458887745,
        0.0232659467968193, 0.023525610461643448, -0.13729224690041075, -0.03143398549512617, 0.05099565938911455,
        0.06488473077872707, -0.013016870573677756, -0.03914413786702332, -0.01669492013431258, 0.0146152741418922,
        0.019758542413020695, 0.004464158214143822, -0.012607069488309298, -0.010873837874023493, 0.002890752876533557,
        0.009461461812220098, 0.0032127168153673526, -0.005091403537945962, -0.004993223556394612, 0.001537331961271261,
        0.0039799895394902664, 0.00011886555404722368, -0.0022228366673832595, -0.00039775875538011995,
        0.0009024572884384179, 0.00021124520191926697, -0.0002580663094238593, -5.597293998130051e-05,
        4.683571675013264e-05, 6.4478450966414975e-06, -4.113456292462036e-06,
    )),
}  # fmt: skip


def erfinv(x: Expr) -> Expr:
    """A float cannot lie very near 1, so one polynomial covers them all. Gaussian draws depend on its speed."""
    a, b, coefficients = _ERFINV[x.dtype]
    gap = (1 - x) * (1 + x)
    return x * where(gap.eq(0), math.inf, polynomial(a / (12 - call("log", gap)) - b, coefficients))


def erfcinv(x: Expr) -> Expr:
    return call("copysign", _inverse_erf(abs(1 - x), where(x > 1, 2 - x, x)), 1 - x)


# The gamma function


def _zeta_tail(s: int) -> float:
    """The sum of n**-s from n = 2 up, by the Euler-Maclaurin formula from n = 20."""
    terms = [float(n) ** -s for n in range(2, 20)] + [20.0 ** (1 - s) / (s - 1), 20.0**-s / 2]
    for k, number in enumerate(_BERNOULLI, 1):
        terms.append(number * math.comb(s + 2 * k - 2, 2 * k - 1) / (2 * k) * 20.0 ** (1 - s - 2 * k))
    return math.fsum(terms)


def _gammaln_positive(x: Expr) -> Expr:
    """Below 8.5, steps of one lead to a series around 2, which keeps the zeros at 1 and 2. Above, Stirling's series."""
    n = call("rint", x)
    t = x - n
    product = where(n.eq(0), x * (x + 1), where(n.eq(1), x, 1))
    for k in range(2, 8):
        product = where(n > k, product * (t + k), product)
    series = (1 - _EULER, *((-1) ** k * _zeta_tail(k) / k for k in range(2, 32)))
    near_two = t * polynomial(t, economised(series, -0.5, 0.5, by_width(x, 9, 19)))
    logarithm = _log(where(n > 8, x, product))
    stirling = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[: by_width(x, 2, 7)], 1)]
    inverse = 1 / x
    rest = fma(inverse, polynomial(inverse * inverse, stirling), math.log(2 * math.pi) / 2 - 0.5)
    return where(n > 8, fma(x - 0.5, logarithm - 1, rest), near_two + where(n < 2, -logarithm, logarithm))


def gammaln(x: Expr) -> Expr:
    positive = _gammaln_positive(abs(x))
    reflected = -_log(abs(x * sin_pi(x) / math.pi)) - positive
    # So near to 0 the two sides agree, and the product above would underflow.
    return where(abs(x).eq(math.inf), x, where(x < -1e-18, reflected, positive))


def _stepped_up(x: Expr, term: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    """Reflect x to the positive side and add enough for an asymptotic series. It sums `term(1 / x)` along the way."""
    x = where(x < 0, 1 - x, x)
    steps = by_width(x, 5, 10)
    total = const(0, x.dtype)
    for k in reversed(range(steps)):
        total = total + term(1 / (x + k))
    return x + steps, total


def _bernoulli(x: Expr) -> tuple[float, ...]:
    """The numbers that the asymptotic series need after `_stepped_up`."""
    return _BERNOULLI[: by_width(x, 3, 8)]


def psi(x: Expr) -> Expr:
    y, skipped = _stepped_up(x, lambda inverse: inverse)
    inverse = 1 / y
    series = polynomial(inverse * inverse, [b / (2 * k) for k, b in enumerate(_bernoulli(x), 1)])
    positive = _log(y) - fma(inverse, fma(inverse, series, 0.5), skipped)
    reflected = where(x.eq(call("rint", x)), math.nan, positive - math.pi * sin_pi(x, 1) / sin_pi(x))
    return where(x < 0, reflected, where(x.eq(0), -1 / x, positive))


def tri_gamma(x: Expr) -> Expr:
    y, skipped = _stepped_up(x, lambda inverse: inverse * inverse)
    inverse = 1 / y
    series = polynomial(inverse * inverse, _bernoulli(x))
    positive = fma(inverse, fma(inverse, fma(inverse, series, 0.5), 1), skipped)
    ratio = math.pi / sin_pi(x)
    return where(x.eq(-math.inf), math.inf, where(x < 0, ratio * ratio - positive, positive))


# Modified Bessel functions


def _bessel_i(order: int, x: Expr) -> Expr:
    """The power series, whose terms are all positive, and for large |x| the asymptotic one."""
    turn = by_width(x, 9, 20)
    near_terms = by_width(x, 17, 36)
    far_terms = by_width(x, 11, 26)
    near = [1 / (math.factorial(k) * math.factorial(k + order) * 2**order) for k in range(near_terms)]
    far = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, far_terms):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    a = abs(x)
    small = polynomial(a * a * 0.25, near)
    root = call("exp", a * 0.5)  # exp(a) would overflow before the result does
    large = polynomial(1 / a, far) / call("sqrt", a) * root * root
    if order == 1:  # which is odd
        return where(a < turn, small * x, call("copysign", large, x))
    return where(a < turn, small, large)


SPECIAL: dict[Opcode, Callable[[Expr], Expr]] = {
    opcodes.ERF: erf,
    opcodes.ERFC: erfc,
    opcodes.ERFCX: erfcx,
    opcodes.ERFINV: erfinv,
    opcodes.ERFCINV: erfcinv,
    opcodes.GAMMALN: gammaln,
    opcodes.PSI: psi,
    opcodes.TRI_GAMMA: tri_gamma,
    opcodes.I0: lambda x: _bessel_i(0, x),
    opcodes.I1: lambda x: _bessel_i(1, x),
}
