"""`eigh`, `svd` and `qr` of a stack with one batch axis: by our own kernels or by a library, as suits its sizes.

Both give the same results, but for rounding. Eigenvalues rise and singular values fall. A matrix with an infinity gives
nothing but NaN, and one with a NaN fails. QR never fails, and has LAPACK's signs.

LAPACK's signs of eigenvectors and singular vectors depend on each step that it took, so no other code can have them.
Unless `lapack_signs` asks for those, the first of the largest elements of each vector is made positive.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import FLOAT64, INT32, INT64, DType
from symgraph.kernel.algorithms import small_spectra
from symgraph.kernel.algorithms.scaling import roomy_exponent, scale_for
from symgraph.kernel.algorithms.stacks import LINE, Lanes, across, turned
from symgraph.kernel.decompositions import Geqrf, Gesdd, Orgqr, Syevd
from symgraph.kernel.expr import Expr, const, index, where
from symgraph.kernel.lowering import Element, Lowering
from symgraph.kernel.view import View

NOT_CONVERGED = "did not converge, as happens if it holds a NaN."

# The most elements in the largest matrix that a lane works on.
MOST_IN_LANES = 64 * 64  # beyond this, a block of lanes leaves the cache
MOST_UNFILLED = 24 * 24  # with too few matrices to fill a block for each thread
MOST_MASKED = 12 * 12  # with two or three, which cost as much as a whole register. One alone needs no vectors.
GPU_ELEMENTS = 16  # for each matrix of the stack: a thread is slow, and only many of them outrun a library


def _suits_lanes(ctx: Lowering, x: View, elements: Dim) -> Dim:
    """1 or 0."""
    count = x.shape[0]
    if ctx.target.fine_grained:
        return dim.at_most(elements, dim.minimum(GPU_ELEMENTS * count, MOST_IN_LANES))
    fills = dim.at_most(LINE // x.dtype.size * ctx.target.threads, count)
    otherwise = dim.select(dim.less(1, count) * dim.at_most(count, 3), MOST_MASKED, MOST_UNFILLED)
    return dim.at_most(elements, dim.select(fills, MOST_IN_LANES, otherwise))


@contextmanager
def _in_lanes(ctx: Lowering, chosen: Dim, x: View, weight: int) -> Iterator[Lanes]:
    """A kernel for the sizes that make `chosen` 1. It takes about `weight` times n**3 additions for each matrix."""
    count, m, n = x.shape
    with ctx.only_if(chosen), across(ctx, count, x.dtype, weight * (m + 2) * (n + 2) * dim.minimum(m, n)) as k:
        yield k


class _Prepared(NamedTuple):
    """A stack as LAPACK wants it: by columns, finite, and far from overflow and underflow."""

    columns: View
    sizes: View  # of the largest element of each matrix as it was given

    @staticmethod
    def of(ctx: Lowering, x: View, element: Element, dtype: DType) -> _Prepared:
        count, m, n = x.shape
        sizes = ctx.reduce(x.shape, [1, 2], "maximum", lambda *at: abs(element(*at)), dtype)

        def scaled(item: Expr, j: Expr, i: Expr) -> Expr:
            return where(sizes[item] < math.inf, element(item, i, j).cast(dtype) * _scale(sizes[item]), 0)

        return _Prepared(ctx.map((count, n, m), scaled), sizes)

    def one(self, item: Expr) -> Expr:
        """1, or NaN if the matrix was not finite."""
        return where(self.sizes[item] < math.inf, const(1, self.sizes.dtype), math.nan)

    def finish(self, ctx: Lowering, found: View, info: View, values: View, failed: View) -> None:
        """Turn the values that LAPACK `found`, and its `info`, into the results."""
        with ctx.kernel(values.shape) as k:
            item, _ = k.index
            value = found[k.index] / _scale(self.sizes[item]) * self.one(item)
            k.store(values, k.index, value.cast(values.dtype))
        with ctx.kernel(failed.shape) as k:
            size = self.sizes[k.index]
            k.store(failed, k.index, (info[k.index].ne(0) | size.ne(size)).cast(INT32))

    def signs(self, ctx: Lowering, vectors: View) -> View:
        """`one` for each column of each matrix, with the sign of the first of its largest elements."""
        _, rows, _ = vectors.shape
        largest = ctx.reduce(vectors.shape, [1], "maximum", lambda *at: abs(vectors[at]))

        def code(item: Expr, i: Expr, j: Expr) -> Expr:  # twice the row, plus 1 if its element is negative
            element = vectors[item, i, j]
            is_large = abs(element) >= largest[item, j] * small_spectra.NEARLY
            return where(is_large, (2 * i).cast(INT32) + (element < 0).cast(INT32), index(2 * rows).cast(INT32))

        first = ctx.reduce(vectors.shape, [1], "minimum", code)
        return ctx.map(first.shape, lambda item, j: where((first[item, j] & 1).eq(0), self.one(item), -self.one(item)))


def _scale(size: Expr) -> Expr:
    """What a matrix of this size is multiplied by. An ordinary one is left as it is."""
    exponent = roomy_exponent(size.dtype)
    is_ordinary = (size >= 2.0 ** (-exponent // 2)) & (size <= 2.0**exponent)
    return where(is_ordinary, 1, scale_for(size, exponent))


def _put(ctx: Lowering, target: View, source: View, factor: Element) -> None:
    """Copy a stack, with each column multiplied by `factor(item, column)`."""
    with ctx.kernel(target.shape) as k:
        item, _, j = k.index
        k.store(target, k.index, (source[k.index] * factor(item, j)).cast(target.dtype))


def _library_dtype(x: View, lapack_signs: bool) -> DType:
    """NumPy works in float64, and fewer digits would take other steps."""
    return FLOAT64 if lapack_signs else x.dtype


def eigh(ctx: Lowering, x: View, lower: bool, values: View, vectors: View | None, lapack_signs: bool) -> View:
    """Fill `values` and any `vectors`, from one triangle of `x`. It gives an int32 for each matrix: 1 if it failed."""
    count, n, _ = x.shape
    failed = ctx.empty([count], INT32)
    small = 0 if lapack_signs else _suits_lanes(ctx, x, n * n)
    if small != 0:
        with _in_lanes(ctx, small, x, 2 if vectors is None else 5) as k:
            small_spectra.eigh(k, x, lower, values, vectors, failed)

    def element(item: Expr, i: Expr, j: Expr) -> Expr:
        return where(i >= j if lower else i <= j, x[item, i, j], 0)

    with ctx.only_if(dim.equal(small, 0)):
        a = _Prepared.of(ctx, x, element, _library_dtype(x, lapack_signs))
        found = ctx.empty(values.shape, a.columns.dtype)
        info = ctx.full([count], 0, INT64)
        ctx.invoke(Syevd(a.columns, found, info, lower=lower, vectors=vectors is not None))
        a.finish(ctx, found, info, values, failed)
        if vectors is not None and lapack_signs:
            _put(ctx, vectors, turned(a.columns), lambda item, j: a.one(item))
        elif vectors is not None:
            signs = a.signs(ctx, turned(a.columns))
            _put(ctx, vectors, turned(a.columns), lambda item, j: signs[item, j])
    return failed


def _identities(ctx: Lowering, shape: tuple[Dim, Dim, Dim], dtype: DType) -> View:
    """These are the vectors of an empty matrix, for which LAPACK does nothing."""
    return ctx.map(shape, lambda item, i, j: i.eq(j).cast(dtype))


def svd(ctx: Lowering, x: View, values: View, vectors: tuple[View, View] | None, lapack_signs: bool) -> View:
    """Likewise for singular values. `vectors` are the stacks of U and of V, whose shapes say how many are wanted."""
    count, m, n = x.shape
    u_columns, v_columns = (0, 0) if vectors is None else (side.shape[2] for side in vectors)
    failed = ctx.empty([count], INT32)
    elements = dim.maximum(m * n, dim.maximum(m * u_columns, n * v_columns))
    small = 0 if lapack_signs else _suits_lanes(ctx, x, elements)
    if small != 0:
        with _in_lanes(ctx, small, x, 3 if vectors is None else 10) as k:
            small_spectra.svd(k, x, values, vectors, failed)

    with ctx.only_if(dim.equal(small, 0)):
        a = _Prepared.of(ctx, x, lambda *at: x[at], _library_dtype(x, lapack_signs))
        dtype = a.columns.dtype
        found = ctx.empty(values.shape, dtype)
        u = turned(_identities(ctx, (count, u_columns, m), dtype))
        v = _identities(ctx, (count, n, v_columns), dtype)
        info = ctx.full([count], 0, INT64)
        ctx.invoke(Gesdd(a.columns, found, turned(u), v, info))
        a.finish(ctx, found, info, values, failed)
        if vectors is not None and lapack_signs:
            for target, source in zip(vectors, (u, v), strict=True):
                _put(ctx, target, source, lambda item, j: a.one(item))
        elif vectors is not None:
            # The longer vector of a pair decides the sign, or if they are as long the one in U.
            is_wide = index(m) < index(n)
            of_u = a.signs(ctx, u)
            of_v = a.signs(ctx, v)
            _put(ctx, vectors[0], u, lambda *at: where(is_wide, of_v.load(at, is_wide), of_u[at]))
            _put(ctx, vectors[1], v, lambda *at: where(is_wide, of_v[at], of_u.load(at, ~is_wide)))
    return failed


def qr(ctx: Lowering, x: View, q: View | None, r: View, taus: View | None) -> None:
    """Fill `r` and any `q`, which may be complete. If `taus` are wanted, the reflectors stay in `r`."""
    count, m, n = x.shape
    small = _suits_lanes(ctx, x, m * dim.maximum(n, 0 if q is None else q.shape[2]))
    with _in_lanes(ctx, small, x, 1) as k:
        small_spectra.qr(k, x, q, r, taus)

    with ctx.only_if(dim.equal(small, 0)):
        columns = ctx.copy(turned(x))
        found = ctx.empty((count, dim.minimum(m, n)), x.dtype)
        ctx.invoke(Geqrf(columns, found))
        with ctx.kernel(r.shape) as each:
            item, i, j = each.index
            element = columns[item, j, i]
            each.store(r, each.index, where(j >= i, element, 0) if taus is None else element)
        if taus is not None:
            ctx.assign(taus, found)
        if q is not None:

            def start(item: Expr, j: Expr, i: Expr) -> Expr:
                return where(j < n, columns.load((item, j, i), j < n), i.eq(j).cast(x.dtype))

            product = ctx.map(turned(q).shape, start)
            ctx.invoke(Orgqr(found, product))
            ctx.assign(q, turned(product))
