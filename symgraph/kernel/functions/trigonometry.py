"""Sine and cosine as branch-free expressions, for arguments of moderate size."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from symgraph.dtype import FLOAT64, INT64
from symgraph.kernel import opcodes
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions.elementary import FORMATS, by_width, economised, polynomial
from symgraph.kernel.functions.stepwise import Function, Stepwise, branch
from symgraph.kernel.opcodes import Opcode

LIMIT = 2.0**20  # beyond it a printer calls the C library, which keeps as many bits of pi as the argument needs
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


@cache
def _pieces(count: int) -> list[float]:
    """pi / 2 as a sum. All but the last have 33 bits, so that their products with a count of turns are exact."""
    pieces = []
    rest = _HALF_PI
    for k in range(1, count):
        pieces.append(Fraction(math.floor(rest * 2 ** (33 * k - 1)), 2 ** (33 * k - 1)))
        rest -= pieces[-1]
    return [float(piece) for piece in (*pieces, rest)]


def _quadrant(r: Expr, turns: Expr) -> Expr:
    """sin(r + turns * pi / 2), for |r| up to pi / 4 and an integer `turns`."""
    z = r * r
    terms = by_width(r, 3, 6)
    odd = economised(tuple((-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(10)), 0.0, 0.62, terms)
    even = economised(tuple((-1) ** k / math.factorial(2 * k + 4) for k in range(10)), 0.0, 0.62, terms)
    sine = fma(r * z, polynomial(z, odd), r)
    cosine = fma(z, fma(z, polynomial(z, even), -0.5), 1)
    value = where((turns & 1).eq(0), sine, cosine)
    return where((turns & 2).eq(0), value, -value)


def _sine(x: Expr, extra_turns: int) -> Expr:
    r = x.cast(FLOAT64)
    shift = const(1.5 * 2.0**52, FLOAT64)  # adding it rounds to an integer, left in the low bits
    shifted = fma(r, 2 / math.pi, shift)
    for piece in _pieces(by_width(x, 2, 4)):
        r = fma(shifted - shift, -piece, r)
    turns = shifted.bitcast(INT64).cast(FORMATS[x.dtype].integer)
    return _quadrant(r.cast(x.dtype), turns + extra_turns)


@Stepwise
def sin(k: Builder, x: Expr) -> Expr:
    return branch(k, abs(x) > LIMIT, call("sin", x), where(x.eq(0), x, _sine(x, 0)))


@Stepwise
def cos(k: Builder, x: Expr) -> Expr:
    return branch(k, abs(x) > LIMIT, call("cos", x), _sine(x, 1))


def sin_pi(x: Expr, extra_turns: int = 0) -> Expr:
    """sin(pi x + extra_turns * pi / 2), which is exactly 0 where it should be."""
    x = x - call("rint", x * 0.5) * 2
    turns = call("rint", x * 2)
    return _quadrant((x - turns * 0.5) * math.pi, turns.cast(FORMATS[x.dtype].integer) + extra_turns)


VECTORISED: dict[Opcode, Function] = {opcodes.SIN: sin, opcodes.COS: cos}
