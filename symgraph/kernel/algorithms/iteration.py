"""Implicit QR iteration on small tridiagonal and bidiagonal matrices, a lane for each.

Each sweep chases a bulge down the last block that has not split off, until the value at its foot has converged. Lanes
go through the same loops. One that has finished, or whose block starts further down, turns by an angle of exactly
zero, so a matrix's results do not depend on its neighbours.

The methods are those of LAPACK's steqr and bdsqr: see Golub and Van Loan, "Matrix Computations", sections 8.3 and 8.6,
and for the sweep with no shift Demmel and Kahan, "Accurate singular values of bidiagonal matrices" (1990).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from symgraph.dtype import BOOL, DType
from symgraph.kernel import opcodes
from symgraph.kernel.algorithms.scaling import limits, roomy_exponent
from symgraph.kernel.algorithms.stacks import Lanes, Own
from symgraph.kernel.expr import Expr, call, const, fma, index, maximum, minimum, where

PATIENCE = 12  # sweeps for one value, after which it need be accurate only beside the largest
MOST_SWEEPS = 100  # for one value


class Band(NamedTuple):
    """A matrix of n rows, scaled to `roomy_exponent`. Element i of `links` joins rows i - 1 and i; 0 and n are zero."""

    diagonal: Own
    links: Own

    @staticmethod
    def below_diagonal(k: Lanes, a: Own) -> Band:
        """That of a matrix with at least as many columns as rows."""
        n, _ = a.shape
        band = Band(k.scratch([n], a.dtype), k.scratch([n + 1], a.dtype))
        band.links[0] = 0
        band.links[n] = 0
        with k.loop(0, n) as i:
            band.diagonal[i] = a[i, i]
            with k.when(i > 0):
                band.links[i] = a[i, i - 1]
        return band


class Rotation(NamedTuple):
    """What takes a pair of numbers to (length, 0)."""

    cosine: Expr
    sine: Expr
    length: Expr

    def turn(self, x: Expr, y: Expr) -> tuple[Expr, Expr]:
        return fma(self.cosine, x, self.sine * y), fma(self.cosine, y, -self.sine * x)

    def turn_columns(self, k: Lanes, vectors: Own | None, column: Expr) -> None:
        """Apply it to this column and the next."""
        if vectors is None:
            return
        kept = Rotation(k.keep(self.cosine), k.keep(self.sine), self.length)
        with k.loop(0, vectors.shape[0]) as i:
            vectors[i, column], vectors[i, column + 1] = kept.turn(vectors[i, column], vectors[i, column + 1])


def _least_square(dtype: DType) -> float:
    """A sum of squares below this may have lost digits to underflow. After scaling, such numbers are negligible."""
    return float(limits(dtype).tiny / limits(dtype).eps)


def _rotation(x: Expr, y: Expr, wanted: Expr) -> Rotation:
    square = fma(x, x, y * y)
    turns = wanted & (square > _least_square(x.dtype))
    length = call("sqrt", square)
    return Rotation(where(turns, x / length, 1), where(turns, y / length, 0), where(turns, length, x))


def _split(k: Lanes, band: Band, last: Expr, sweeps: Expr) -> Expr:
    """Set negligible links to zero, and give the first row of the block that ends at `last`.

    The row is a float, so that its lanes line up with those of the elements.
    """
    diagonal, links = band
    dtype = diagonal.dtype
    epsilon = float(limits(dtype).eps)
    is_slow = (sweeps >= PATIENCE) & links[last].ne(0)
    relative = k.keep(where(is_slow, const((8 * epsilon) ** 2, dtype), epsilon**2))
    beside_largest = const((epsilon * 2.0 ** roomy_exponent(dtype)) ** 2, dtype)
    absolute = k.keep(where(is_slow, beside_largest, 4 * _least_square(dtype)))
    first = k.local(const(0, dtype))
    with k.loop(1, last + 1) as i:
        link = links[i]
        is_negligible = link * link <= fma(relative, abs(diagonal[i - 1] * diagonal[i]), absolute)
        links[i] = where(is_negligible, 0, link)
        first.set(where(is_negligible, i.cast(dtype), first.get()))
    return first.get()


def _iterate(k: Lanes, band: Band, sweep: Callable[[Expr, Expr], None]) -> Expr:
    """Call `sweep(first, last)` until the band is diagonal, and say whether that happened."""
    [n] = band.diagonal.shape
    remainder = k.local(const(0, band.diagonal.dtype))
    with k.loop(1, n) as step:
        last = index(n) - step
        with k.loop(0, MOST_SWEEPS) as sweeps:
            first = _split(k, band, last, sweeps)
            k.emit(Expr(opcodes.SETTLE, BOOL, (band.links[last].eq(0),)))
            sweep(first, last)
        remainder.set(remainder.get() + abs(band.links[last]))
    return remainder.get().eq(0)


def diagonalise_symmetric(k: Lanes, band: Band, vectors: Own | None) -> Expr:
    """Leave the eigenvalues on the diagonal, turn the columns of `vectors` alike, and say whether it converged."""
    diagonal, links = band
    dtype = diagonal.dtype

    def sweep(first: Expr, last: Expr) -> None:
        # Wilkinson's shift is the foot less this. Subtracted in two parts, it is not lost between close values.
        foot = diagonal[last]
        link = links[last]
        half_gap = (diagonal[last - 1] - foot) * 0.5
        radius = call("sqrt", fma(half_gap, half_gap, link * link))
        correction = k.keep(link * (link / (half_gap + call("copysign", radius, half_gap))))

        # What a rotation hands to the next: the link that it left, the shares of the next link, and a change to make.
        pending = k.local(const(0, dtype))
        cosine = k.local(const(1, dtype))
        sine = k.local(const(1, dtype))
        moved = k.local(const(0, dtype))
        with k.loop(0, last) as i:
            row = i.cast(dtype)
            is_inside = row >= first
            upper = diagonal[i] - moved.get()
            below = links[i + 1]
            kept = cosine.get() * below
            lead = where(row > first, pending.get(), upper - foot + correction)
            rotation = _rotation(lead, sine.get() * below, is_inside)
            links[i] = where(row > first, rotation.length, links[i])
            mixed = fma(diagonal[i + 1] - upper, rotation.sine, 2 * rotation.cosine * kept)
            change = rotation.sine * mixed
            diagonal[i] = upper + change
            moved.set(change)
            pending.set(fma(rotation.cosine, mixed, -kept))
            cosine.set(rotation.cosine)
            sine.set(where(is_inside, rotation.sine, 1))
            rotation.turn_columns(k, vectors, i)
        diagonal[last] = foot - moved.get()
        links[last] = pending.get()

    return _iterate(k, band, sweep)


def _smaller_singular_value(upper: Expr, link: Expr, lower: Expr) -> Expr:
    """That of a bidiagonal matrix of two rows."""
    a = abs(upper)
    b = abs(lower)
    twice_larger = call("sqrt", fma(a + b, a + b, link * link)) + call("sqrt", fma(a - b, a - b, link * link))
    return 2 * a * (b / twice_larger)


def diagonalise_upper(k: Lanes, band: Band, left: Own | None, right: Own | None) -> Expr:
    """Likewise for an upper bidiagonal matrix, whose singular values are left on the diagonal with either sign."""
    diagonal, links = band
    dtype = diagonal.dtype

    def sweep(first: Expr, last: Expr) -> None:
        foot = diagonal[last]
        head = k.local(foot)
        smallest = k.local(abs(foot))
        largest = k.local(abs(foot))
        with k.loop(0, last) as i:
            element = where(i.cast(dtype) >= first, diagonal[i], foot)
            head.set(where(i.cast(dtype).eq(first), element, head.get()))
            smallest.set(minimum(abs(element), smallest.get()))
            largest.set(maximum(abs(element), largest.get()))
        # A shift cannot get past a diagonal element that is all but zero. A sweep with none takes that to the foot.
        is_unshifted = k.keep(smallest.get() <= largest.get() * limits(dtype).eps)
        shift = _smaller_singular_value(diagonal[last - 1], links[last], foot)
        size = abs(head.get())
        first_lead = k.keep(where(is_unshifted, head.get(), size - shift))
        first_weight = k.keep(where(is_unshifted, 1, head.get() / (size + shift)))

        # The next rotation of columns clears `bulge` into `lead`. They are the row above, divided by `factor`.
        lead = k.local(const(0, dtype))
        bulge = k.local(const(0, dtype))
        factor = k.local(const(1, dtype))
        with k.loop(0, last) as i:
            row = i.cast(dtype)
            is_inside = row >= first
            goes_on = row > first
            link = links[i + 1]
            lower = diagonal[i + 1]
            next_link = links[i + 2]

            x = where(goes_on, lead.get(), first_lead)
            of_columns = _rotation(x, where(goes_on, bulge.get(), link * first_weight), is_inside)
            links[i] = where(goes_on, of_columns.length * factor.get(), links[i])
            upper, link = of_columns.turn(diagonal[i], link)
            link = where(is_unshifted & is_inside, 0, link)
            corner = of_columns.cosine * lower

            of_rows = _rotation(upper, of_columns.sine * lower, is_inside)
            link, lower = of_rows.turn(link, corner)
            diagonal[i] = of_rows.length
            diagonal[i + 1] = lower
            links[i + 1] = link
            links[i + 2] = of_rows.cosine * next_link
            lead.set(where(is_unshifted, corner, link))
            bulge.set(where(is_unshifted, next_link, of_rows.sine * next_link))
            factor.set(where(is_unshifted, of_rows.sine, 1))

            of_columns.turn_columns(k, right, i)
            of_rows.turn_columns(k, left, i)

    return _iterate(k, band, sweep)
