"""The kernels of the CPU's Fourier transforms, which fourier.py puts together.

Each works on a block of lines, a lane for each. A block's *work array* holds, for each position along the lines, the
real parts of all its lanes and then the imaginary parts. So butterflies need no shuffles, whatever the length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from symgraph.dtype import INT64, DType
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import Expr, const, fma, pair, where
from symgraph.kernel.functions.complex import conjugate, scaled
from symgraph.kernel.view import View


def _at(offset: int) -> Expr:
    return const(offset, INT64)


class _Work(NamedTuple):
    """A block's work array. Offsets count floats."""

    k: BodyBuilder
    view: View
    lanes: int

    def read(self, offset: Expr) -> Expr:
        return pair(self.k.read(self.view, offset), self.k.read(self.view, offset + self.lanes))

    def write(self, offset: Expr, value: Expr) -> None:
        self.k.store(self.view, offset, value.real)
        self.k.store(self.view, offset + self.lanes, value.imag)


def _constant(table: View, position: int) -> Expr:
    """A complex number from a table of floats, so that each part is loaded straight into all lanes."""
    return pair(table[_at(2 * position)], table[_at(2 * position + 1)])


# Small transforms


def _times(a: Expr, b: Expr) -> Expr:
    return pair(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))


def _quarter_turn(z: Expr) -> Expr:
    """z * -i"""
    return pair(z.imag, -z.real)


def _plus_multiple(total: Expr, z: Expr, factor: float) -> Expr:
    return pair(fma(z.real, factor, total.real), fma(z.imag, factor, total.imag))


def _of_odd_length(values: Sequence[Expr]) -> list[Expr]:
    """Results k and n - k share their cosine terms, and have opposite sine terms."""
    n = len(values)
    half = range(1, n // 2 + 1)
    sums = {j: values[j] + values[n - j] for j in half}
    differences = {j: values[j] - values[n - j] for j in half}
    results = [sum(sums.values(), values[0])] * n
    for k in half:
        cosines = values[0]
        sines = scaled(differences[1], math.sin(math.tau * k / n))
        for j in half:
            angle = math.tau * (j * k % n) / n
            cosines = _plus_multiple(cosines, sums[j], math.cos(angle))
            if j > 1:
                sines = _plus_multiple(sines, differences[j], math.sin(angle))
        results[k] = cosines + _quarter_turn(sines)
        results[n - k] = cosines - _quarter_turn(sines)
    return results


def _transformed(values: Sequence[Expr]) -> list[Expr]:
    """The forward transform of 2, 4, 8 or an odd number of values."""
    n = len(values)
    if n % 2:
        return _of_odd_length(values)
    evens = _transformed(values[::2])
    odds = _transformed(values[1::2])
    for k, z in enumerate(odds):
        eighths = 8 * k // n
        if eighths >= 2:
            z = _quarter_turn(z)
        odds[k] = scaled(z + _quarter_turn(z), math.sqrt(0.5)) if eighths % 2 else z
    pairs = list(zip(evens, odds, strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


@cache
def butterfly(part: DType, lanes: int, radix: int) -> Body:
    """Join `radix` transforms into one, in place.

    The operands are the work array and the twiddle factors. The word says how far apart the elements are.
    """
    k = BodyBuilder()
    work = _Work(k, k.operand(part), lanes)
    twiddles = k.operand(part)
    spacing = k.word(INT64)
    places = [spacing * j for j in range(radix)]
    values = [work.read(place) for place in places]
    values[1:] = [_times(value, _constant(twiddles, j)) for j, value in enumerate(values[1:])]
    for place, value in zip(places, _transformed(values), strict=True):
        work.write(place, value)
    return k.body()


# Into the work array, and out of it


class _Mover:
    """What the kernels that move a block have in common.

    Their operands are the array; the work array; where the block starts in the array; and a table with a row for each
    point along the lines, of offsets into the array and into the work array. Their words scale the two parts.
    """

    def __init__(self, dtype: DType, lanes: int) -> None:
        self.k = k = BodyBuilder()
        self.part = dtype.part
        self.array = k.operand(dtype)
        self.work = _Work(k, k.operand(self.part), lanes)
        self.start = k.operand(INT64)[0]
        self.offsets = k.operand(INT64)
        self.scales = k.word(self.part), k.word(self.part)

    def in_array(self, which: int = 0) -> Expr:
        return self.start + self.offsets[_at(2 * which)]

    def in_work(self, which: int = 0) -> Expr:
        return self.offsets[_at(2 * which + 1)]

    def scaled(self, z: Expr) -> Expr:
        return pair(z.real * self.scales[0], z.imag * self.scales[1])

    def take(self, which: int = 0) -> Expr:
        return self.scaled(self.k.read(self.array, self.in_array(which)))

    def give(self, value: Expr, which: int = 0) -> None:
        self.k.store(self.array, self.in_array(which), self.scaled(value).cast(self.array.dtype))

    def untangled(self, a: Expr, b: Expr) -> list[Expr]:
        """A real line of length 2 h is transformed as h complex numbers. This turns that transform's elements k and
        h - k into twice the line's own, and also goes the other way. It takes one more operand: -i exp(-i pi k / h).
        """
        even = a + conjugate(b)
        odd = _times(a - conjugate(b), _constant(self.k.operand(self.part), 0))
        return [even + odd, conjugate(even - odd)]


@cache
def load(dtype: DType, lanes: int) -> Body:
    mover = _Mover(dtype, lanes)
    mover.work.write(mover.in_work(), mover.take())
    return mover.k.body()


@cache
def load_half_spectrum(dtype: DType, lanes: int) -> Body:
    mover = _Mover(dtype, lanes)
    is_end = mover.in_work().eq(0)  # the first and last frequencies of a real line are real
    given = [mover.take(which) for which in range(2)]
    values = mover.untangled(*[pair(z.real, where(is_end, 0, z.imag)) for z in given])
    for which, value in enumerate(values):
        mover.work.write(mover.in_work(which), value)
    return mover.k.body()


@cache
def store(dtype: DType, lanes: int, has_factors: bool) -> Body:
    """With `has_factors`, two more operands are the factors for the results and where the block starts among them."""
    mover = _Mover(dtype, lanes)
    value = mover.work.read(mover.in_work())
    if has_factors:
        factors = mover.k.operand(dtype)
        value = _times(value, factors[mover.k.operand(INT64)[0]])
    mover.give(value)
    return mover.k.body()


@cache
def store_half_spectrum(dtype: DType, lanes: int) -> Body:
    mover = _Mover(dtype, lanes)
    given = [mover.work.read(mover.in_work(which)) for which in range(2)]
    for which, value in enumerate(mover.untangled(*given)):
        mover.give(value, which)
    return mover.k.body()


@cache
def product(source: DType, factor: DType, target: DType) -> Body:
    """operand 2 = operand 0 * operand 1, or the real part of that"""
    k = BodyBuilder()
    value = k.operand(source)[0].cast(factor) * k.operand(factor)[0]
    k.store(k.operand(target), 0, value.cast(target))
    return k.body()


@cache
def conjugation(dtype: DType) -> Body:
    """operand 1 = the conjugate of operand 0"""
    k = BodyBuilder()
    value = conjugate(k.operand(dtype)[0])
    k.store(k.operand(dtype), 0, value)
    return k.body()


@cache
def real_part(dtype: DType) -> Body:
    """operand 1 = the real part of operand 0, as a complex number"""
    k = BodyBuilder()
    value = k.operand(dtype)[0].real
    k.store(k.operand(dtype), 0, value.cast(dtype))
    return k.body()
