"""`eigh`, `svd` and `qr` of small matrices, a lane for each. spectra.py says what they give, and when they are used."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from symgraph import dim
from symgraph.dtype import INT32, INT64
from symgraph.kernel.algorithms import reflectors
from symgraph.kernel.algorithms.iteration import Band, diagonalise_symmetric, diagonalise_upper
from symgraph.kernel.algorithms.scaling import roomy_exponent, scale_for
from symgraph.kernel.algorithms.stacks import Lanes, Own
from symgraph.kernel.expr import Expr, along, call, const, index, maximum, where
from symgraph.kernel.view import View

NEARLY = 0.99  # of a vector's largest size. The first element that reaches this is made positive.


class _Scaled(NamedTuple):
    """A private copy of a matrix, multiplied by a power of two. It is all zeros if the matrix was not finite."""

    matrix: Own
    back: Expr  # what undoes the scaling, or NaN if the matrix was not finite
    one: Expr  # likewise, 1 or NaN
    has_nan: Expr


def _scaled(k: Lanes, a: Own) -> _Scaled:
    """Scale a private array in place."""
    largest = k.local(const(0, a.dtype))
    with k.each(*a.T.shape) as at:
        largest.set(maximum(abs(a.T[at]), largest.get()))
    size = largest.get()
    is_finite = k.keep(size < math.inf)
    scale = k.keep(scale_for(size, roomy_exponent(a.dtype)))
    with k.each(*a.T.shape) as at:
        a.T[at] = where(is_finite, a.T[at] * scale, 0)
    one = k.keep(where(is_finite, const(1, a.dtype), math.nan))
    return _Scaled(a, k.keep(one / scale), one, size.ne(size))


def _place(k: Lanes, keys: Own, j: Expr, before: Callable[[Expr, Expr], Expr]) -> Expr:
    """Where key `j` belongs in a stable sort."""
    own = keys[j]
    place = k.local(const(0, keys.dtype))
    with k.loop(0, keys.shape[0]) as i:
        other = keys[i]
        is_earlier = before(other, own) | (~before(own, other) & (i < j))
        place.set(place.get() + where(is_earlier, const(1, keys.dtype), 0))
    return k.keep(place.get().cast(INT32).cast(INT64))


def _sign(k: Lanes, vectors: Own, j: Expr, one: Expr) -> Expr:
    """`one`, with the sign of the first of the largest elements of column `j`."""
    rows, _ = vectors.shape
    largest = k.local(const(0, vectors.dtype))
    with k.loop(0, rows) as i:
        size = abs(vectors[i, j])
        largest.set(where(size > largest.get(), size, largest.get()))
    enough = k.keep(largest.get() * NEARLY)
    first = k.local(const(1, vectors.dtype))
    with k.loop(0, rows) as step:
        element = vectors[index(rows - 1) - step, j]
        first.set(where(abs(element) >= enough, element, first.get()))
    return k.keep(call("copysign", one, first.get()))


def _put_column(k: Lanes, target: Own, place: Expr, vectors: Own, j: Expr, sign: Expr) -> None:
    with k.loop(0, vectors.shape[0]) as i:
        target[i, place] = vectors[i, j] * sign


def eigh(k: Lanes, x: View, lower: bool, values: View, vectors: View | None, failed: View) -> None:
    given = k.matrix(x) if lower else k.matrix(x).T
    n, _ = given.shape
    a = reflectors.by_columns(k, n, n, x.dtype)
    with k.loop(0, n) as i, k.loop(0, i + 1) as j:
        a[i, j] = a[j, i] = given[i, j]
    scaled = _scaled(k, a)
    taus = reflectors.tridiagonalise(k, a)
    band = Band.below_diagonal(k, a)
    z = None if vectors is None else reflectors.product(k, a, taus, n, below=1)
    converged = diagonalise_symmetric(k, band, z)

    k.matrix(failed)[()] = (scaled.has_nan | ~converged).cast(INT32)
    with k.loop(0, n) as j:
        place = _place(k, band.diagonal, j, lambda p, q: p < q)
        k.matrix(values)[place] = band.diagonal[j] * scaled.back
        if z is not None and vectors is not None:
            _put_column(k, k.matrix(vectors), place, z, j, _sign(k, z, j, scaled.one))


def _tall(x: View) -> View:
    """Each matrix of a stack, transposed if it turns out to be wide."""
    count, m, n = x.shape
    is_wide = dim.less(m, n)
    is_tall = dim.equal(is_wide, 0)
    row = along(1).times(is_tall).plus(along(2).times(is_wide))
    column = along(2).times(is_tall).plus(along(1).times(is_wide))
    return x.reindex((count, dim.maximum(m, n), dim.minimum(m, n)), [along(0), row, column])


def svd(k: Lanes, x: View, values: View, vectors: tuple[View, View] | None, failed: View) -> None:
    """`vectors` are the stacks of U and of V, whose shapes say how many are wanted."""
    scaled = _scaled(k, reflectors.copy_by_columns(k, k.matrix(_tall(x))))
    a = scaled.matrix
    _, n = a.shape
    left_taus, right_taus = reflectors.bidiagonalise(k, a)
    band = Band.below_diagonal(k, a.T)
    left = right = None
    if vectors is not None:
        left = reflectors.product(k, a, left_taus, dim.maximum(vectors[0].shape[2], vectors[1].shape[2]))
        right = reflectors.product(k, a.T, right_taus, n, below=1)
    converged = diagonalise_upper(k, band, left, right)

    k.matrix(failed)[()] = (scaled.has_nan | ~converged).cast(INT32)
    is_wide = index(x.shape[1]) < index(x.shape[2])
    with k.loop(0, n if left is None else left.shape[1]) as j:
        place = k.local(j)
        flip = k.local(const(1, x.dtype))
        with k.when(j < n):
            place.set(_place(k, band.diagonal, j, lambda p, q: abs(p) > abs(q)))
            flip.set(call("copysign", flip.get(), band.diagonal[j]))
            k.matrix(values)[place.get()] = abs(band.diagonal[j]) * scaled.back
        if vectors is None or left is None or right is None:
            return
        # The longer vector of a pair decides the sign, or if they are as long the one in U.
        sign = _sign(k, left, j, scaled.one)
        for applies, (long, short) in ((~is_wide, vectors), (is_wide, vectors[::-1])):
            with k.when(applies):
                _put_column(k, k.matrix(long), place.get(), left, j, sign)
                with k.when(j < n):
                    _put_column(k, k.matrix(short), place.get(), right, j, k.keep(sign * flip.get()))


def qr(k: Lanes, x: View, q: View | None, r: View, taus: View | None) -> None:
    """If `taus` are wanted, then the reflectors stay below the diagonal of `r`."""
    a = reflectors.copy_by_columns(k, k.matrix(x))
    own_taus = reflectors.triangularise(k, a)
    if q is not None:
        k.assign(k.matrix(q), reflectors.product(k, a, own_taus, q.shape[2]))
    if taus is not None:
        k.assign(k.matrix(taus), own_taus)
    with k.each(*r.shape[1:]) as (i, j):
        k.matrix(r)[i, j] = where(j >= i, a[i, j], 0) if taus is None else a[i, j]
