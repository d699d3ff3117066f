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


def _untangled(a: Expr, b: Expr, factor: Expr) -> tuple[Expr, Expr]:
    """A real line of length 2 h is transformed as h complex numbers. This turns that transform's elements k and h - k
    into twice the line's own, and also goes the other way. Going forwards, `factor` is -i exp(-i pi k / h).
    """
    even = a + conjugate(b)
    odd = _times(a - conjugate(b), factor)
    return even + odd, conjugate(even - odd)


class _Mover:
    """What the kernels that move a block have in common. At each point they take `sides` runs of `run` neighbours.

    Their operands are the array; the work array; where the block starts in the array; and a table with a row for each
    point. For each side that holds the run's offset in the array, and then each element's in the work array.
    Their words scale the two parts.
    """

    def __init__(self, dtype: DType, lanes: int, run: int) -> None:
        self.k = k = BodyBuilder()
        self.part = dtype.part
        self.run = run
        self.array = k.operand(dtype)
        self.work = _Work(k, k.operand(self.part), lanes)
        self.start = k.operand(INT64)[0]
        self.offsets = k.operand(INT64)
        self.scales = [k.word(self.part) for _ in range(2 if dtype.is_complex else 1)]

    def in_array(self, side: int) -> list[Expr]:
        first = self.start + self.offsets[_at(side * (self.run + 1))]
        return [first, *(first + j for j in range(1, self.run))]

    def in_work(self, side: int) -> list[Expr]:
        return [self.offsets[_at(side * (self.run + 1) + 1 + j)] for j in range(self.run)]

    def scaled(self, z: Expr) -> Expr:
        return pair(z.real * self.scales[0], z.imag * self.scales[-1])

    def take(self, side: int = 0) -> list[Expr]:
        return [self.scaled(self.k.read(self.array, at)) for at in self.in_array(side)]

    def give(self, values: Sequence[Expr], side: int = 0) -> None:
        for at, value in zip(self.in_array(side), values, strict=True):
            self.k.store(self.array, at, self.scaled(value).cast(self.array.dtype))

    def take_work(self, side: int = 0) -> list[Expr]:
        return [self.work.read(at) for at in self.in_work(side)]

    def give_work(self, values: Sequence[Expr], side: int = 0) -> None:
        for at, value in zip(self.in_work(side), values, strict=True):
            self.work.write(at, value)

    def untangled(self, low: Sequence[Expr], high: Sequence[Expr]) -> list[list[Expr]]:
        """`_untangled` for two runs that mirror each other. It takes one more operand, the factors."""
        factors = self.k.operand(self.part)
        sides: list[list[Expr]] = [[], []]
        for j, (a, b) in enumerate(zip(low, reversed(high), strict=True)):
            own, mirrored = _untangled(a, b, _constant(factors, j))
            sides[0].append(own)
            sides[1].insert(0, mirrored)
        return sides


@cache
def load(dtype: DType, lanes: int, run: int) -> Body:
    mover = _Mover(dtype, lanes, run)
    mover.give_work(mover.take())
    return mover.k.body()


@cache
def load_half_spectrum(dtype: DType, lanes: int, run: int) -> Body:
    mover = _Mover(dtype, lanes, run)
    low = mover.take(0)
    high = mover.take(1)
    is_first = mover.in_work(0)[0].eq(0)  # the first and last frequencies of a real line are real
    low[0] = pair(low[0].real, where(is_first, 0, low[0].imag))
    high[-1] = pair(high[-1].real, where(is_first, 0, high[-1].imag))
    for side, values in enumerate(mover.untangled(low, high)):
        mover.give_work(values, side)
    return mover.k.body()


@cache
def store(dtype: DType, lanes: int, run: int) -> Body:
    mover = _Mover(dtype, lanes, run)
    mover.give(mover.take_work())
    return mover.k.body()


@cache
def store_product(dtype: DType, lanes: int, run: int) -> Body:
    """More operands are the factors for the results, and the offsets among them of the block and of each element."""
    mover = _Mover(dtype, lanes, run)
    values = mover.take_work()
    factors = mover.k.operand(values[0].dtype)
    start = mover.k.operand(INT64)[0]
    offsets = mover.k.operand(INT64)
    mover.give([_times(value, factors[start + offsets[_at(j)]]) for j, value in enumerate(values)])
    return mover.k.body()


@cache
def store_half_spectrum(dtype: DType, lanes: int, run: int) -> Body:
    mover = _Mover(dtype, lanes, run)
    for side, values in enumerate(mover.untangled(mover.take_work(0), mover.take_work(1))):
        mover.give(values, side)
    return mover.k.body()


# Whole arrays, for lines that do not go through one chain


@cache
def untangling(dtype: DType) -> Body:
    """operand 3 = the first of what `_untangled` gives for the others"""
    k = BodyBuilder()
    value, _ = _untangled(*[k.operand(dtype)[0] for _ in range(3)])
    k.store(k.operand(dtype), 0, value)
    return k.body()


@cache
def product(source: DType, dtype: DType) -> Body:
    """operand 2 = operand 0 * operand 1"""
    k = BodyBuilder()
    value = k.operand(source)[0].cast(dtype) * k.operand(dtype)[0]
    k.store(k.operand(dtype), 0, value)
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
