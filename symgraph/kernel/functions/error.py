"""The error function, the normal distribution and their inverses, for every device."""

from __future__ import annotations

import math

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, fma, where
from symgraph.kernel.functions import fitted
from symgraph.kernel.functions.elementary import FORMATS, by_width, clamp, economised, fused, polynomial
from symgraph.kernel.functions.stepwise import Stepwise, branch

_ROOT_PI = math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)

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


def _erfcx_positive(x: Expr) -> Expr:
    centre, coefficients = _ERFCX[x.dtype]
    t = where(x > 1e20, 1, fma(x / (x + centre), 2, -1))  # in this form it rounds least near 0, where it matters most
    return polynomial(t, coefficients) * 0.5 / (x + 0.5)


def _gaussian(x: Expr, factor: float) -> Expr:
    """exp(factor * x**2), for a power of two. The square's rounding error, which it would magnify, is put back."""
    x = clamp(abs(x), None, 40)
    scaled = x * factor
    square = scaled * x
    return call("exp" if factor > 0 else "decay", square) * (1 + fused(scaled, x, -square))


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
    """A fourth root of erfc is near enough to a polynomial to need no exponential."""
    t = clamp(abs(x), None, 3.93 if x.dtype is FLOAT32 else 5.93) - 1
    root = polynomial(t, fitted.ERF_TAIL[x.dtype])
    square = root * root
    return where(abs(x) < 1, _erf_near_zero(x), call("copysign", fma(-square, square, 1), x))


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


def _erfinv_over(k: Builder, gap: Expr) -> Expr:
    """erfinv(x) / x, for each x whose `gap`, 1 - x * x, is no less than a float's can be."""
    a, b, coefficients = _ERFINV[gap.dtype]
    logarithm = call("log", gap)
    tails = where(gap.eq(0), math.inf, polynomial(a / (12 - logarithm) - b, coefficients))
    return branch(k, logarithm < -5, tails, polynomial(-1.5 - logarithm, fitted.ERFINV[gap.dtype]))


@Stepwise
def erfinv(k: Builder, x: Expr) -> Expr:
    """Gaussian draws depend on its speed."""
    return x * _erfinv_over(k, (1 - x) * (1 + x))


def _far_inverse_erfc(q: Expr) -> Expr:
    """Halley's method on log erfc refines a rough guess."""
    target = call("log", q)
    y = call("sqrt", -target - call("log", target * -math.pi) * 0.5)
    for _ in range(by_width(q, 1, 2)):
        scaled = _erfcx_positive(y)
        step = (call("log", scaled) - fma(y, y, target)) * scaled * (_ROOT_PI / 2)
        y = y + step / (1 + step * ((1 / _ROOT_PI) / scaled - y))
    return where(q.eq(0), math.inf, y)


@Stepwise
def erfcinv(k: Builder, x: Expr) -> Expr:
    q = where(x > 1, 2 - x, x)
    far = call("copysign", _far_inverse_erfc(q), 1 - x)
    ratio = _erfinv_over(k, fused(-x, x, x + x))
    return branch(k, q < 2.0 ** -FORMATS[x.dtype].mantissa, far, fused(-x, ratio, ratio))


# The normal distribution. Composed of the functions above, its tails would magnify the rounding of x / sqrt(2).


def _mills(x: Expr) -> Expr:
    """The tail beyond |x|, over exp(-x**2 / 2)."""
    return _erfcx_positive(abs(x) * _ROOT_HALF) * 0.5


def ndtr(x: Expr) -> Expr:
    tail = _gaussian(x, -0.5) * _mills(x)
    return where(x > 0, 1 - tail, tail)


def log_ndtr(x: Expr) -> Expr:
    mills = _mills(x)
    return where(x > 0, call("log1p", _gaussian(x, -0.5) * -mills), fma(x * -0.5, x, call("log", mills)))


def normal_density(x: Expr) -> Expr:
    return _gaussian(x, -0.5) * (_ROOT_HALF / _ROOT_PI)


def log_ndtr_slope(x: Expr) -> Expr:
    mills = _mills(x)
    gaussian = _gaussian(x, -0.5)
    return where(x > 0, gaussian, 1) * (_ROOT_HALF / _ROOT_PI) / where(x > 0, fma(-gaussian, mills, 1), mills)
