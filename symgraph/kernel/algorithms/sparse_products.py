"""Products with compressed matrices: as routines where the device has those, and otherwise as kernels."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from symgraph import dim
from symgraph.dtype import INT32, INT64, DType
from symgraph.kernel.algorithms.compressed import Compressed, in_order
from symgraph.kernel.algorithms.sorting import bisect
from symgraph.kernel.expr import Expr, const, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import A, Routine
from symgraph.kernel.view import View

ENTRIES_FOR_A_COPY = 1  # for each row of a product and each thread, before threads add to copies of their own
LEAST_SHARED = 2**16  # multiplications in such a product


@dataclass(eq=False, repr=False)
class SparseProduct(Routine[A]):
    """out = x @ y, where x is compressed `by_row`, or else by column. A binder may decline any call.

    `indices` and `indptr` are int32. They are those of some matrix of this shape, even once a check has failed.
    """

    name = "sparse_product"
    reads: ClassVar = {"data": 1, "indices": 1, "indptr": 1, "y": 2}
    writes: ClassVar = {"out": 2}

    data: A
    indices: A
    indptr: A
    y: A
    out: A
    _: KW_ONLY
    by_row: bool

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class SampledProduct(Routine[A]):
    """out = the elements of x @ y.T that a matrix compressed by row stores. The rest is as for `SparseProduct`."""

    name = "sampled_product"
    reads: ClassVar = {"indices": 1, "indptr": 1, "x": 2, "y": 2}
    writes: ClassVar = {"out": 1}

    indices: A
    indptr: A
    x: A
    y: A
    out: A

    def needs_workspace(self) -> bool:
        return True


def _uses(ctx: Lowering, routine: type[Routine[View]], dtype: DType) -> bool:
    """A library may add with racing atomics."""
    return ctx.target.supports(routine, dtype) and not ctx.target.deterministic


def _structure(ctx: Lowering, x: Compressed) -> tuple[View, View]:
    """The indices and indptr for a library. If the check on `x` has failed, they are those of full lines instead."""
    if x.valid is None:
        return x.indices, x.indptr
    valid = x.valid
    width = index(dim.maximum(x.width, 1))

    def column(at: Expr) -> Expr:
        return where(valid[()], x.indices[at].cast(INT32), (at % width).cast(INT32))

    def start(line: Expr) -> Expr:
        full = where(line * width < index(x.entries), line * width, index(x.entries))
        return where(valid[()], x.indptr[line].cast(INT32), full.cast(INT32))

    return ctx.once(("structure", valid.buffer), lambda: (ctx.map([x.entries], column), ctx.map([x.lines + 1], start)))


# Sparse times dense


def product(ctx: Lowering, x: Compressed, y: View) -> View:
    """`x @ y`, in the dtype of the dense matrix `y`. Vectors run along its rows."""
    y = in_order(ctx, y)
    by_kernels = _gathered if x.by_row else _scattered
    if not _uses(ctx, SparseProduct, y.dtype):
        return by_kernels(ctx, x, y)
    out = ctx.empty([x.shape[0], y.shape[1]], y.dtype)
    routine = SparseProduct(ctx.cast(x.data, y.dtype), *_structure(ctx, x), y, out, by_row=x.by_row)
    with ctx.aside() as fallback:
        ctx.assign(out, by_kernels(ctx, x, y))
    ctx.invoke(routine, fallback)
    return out


def _gathered(ctx: Lowering, x: Compressed, y: View) -> View:
    out = ctx.empty([x.lines, y.shape[1]], y.dtype)
    with ctx.kernel(out.shape) as k:
        row, column = k.index
        total = k.local(const(0, y.dtype))
        with k.loop(*x.span(row), x.trips()) as at:
            total.set(total.get() + x.data[at].cast(y.dtype) * y[x.indices[at], column])
        k.store(out, k.index, total.get())
    return out


def _scattered(ctx: Lowering, x: Compressed, y: View) -> View:
    """Any column of `x` may add to any row. So each thread takes some columns, and has a result of its own."""
    threads = ctx.target.threads
    columns = y.shape[1]
    copies = dim.minimum(x.entries // dim.maximum(x.width * ENTRIES_FOR_A_COPY, 1), threads)
    copies = dim.select(dim.less(x.entries * columns, LEAST_SHARED), 1, dim.maximum(copies, 1))
    share = dim.ceil_div(x.lines, copies)
    sums = ctx.full([copies, x.width, columns], 0, y.dtype)
    with ctx.kernel([copies, share, columns]) as k:
        copy, within, column = k.index
        line = copy * share + within
        exists = line < index(x.lines)
        factor = k.keep(y.load([line, column], exists))
        with k.loop(*x.span(line, exists), x.trips()) as at:
            k.scatter(sums, [copy, x.indices[at], column], x.data[at].cast(y.dtype) * factor)
    return ctx.reduce(sums.shape, [0], "add", lambda *i: sums[i])


# Dense times dense, at some places


def sampled(ctx: Lowering, x: View, y: View, pattern: Compressed) -> View:
    """The elements of `x @ y.T` at the entries of `pattern`. The two matrices have one dtype."""
    if not pattern.by_row:
        x, y = y, x
    if not _uses(ctx, SampledProduct, x.dtype):
        return _row_products(ctx, x, y, pattern)
    out = ctx.empty([pattern.entries], x.dtype)
    routine = SampledProduct(*_structure(ctx, pattern), x, y, out)
    with ctx.aside() as fallback:
        ctx.assign(out, _row_products(ctx, x, y, pattern))
    ctx.invoke(routine, fallback)
    return out


def _row_products(ctx: Lowering, x: View, y: View, pattern: Compressed) -> View:
    lines = ctx.full([pattern.entries], 0, INT32)
    with pattern.each_entry(ctx) as (k, at, position):
        k.store(lines, at, position[0 if pattern.by_row else 1].cast(INT32))

    def term(at: Expr, inner: Expr) -> Expr:
        return x[lines[at], inner] * y[pattern.if_valid(pattern.indices[at]), inner]

    return ctx.reduce([pattern.entries, x.shape[1]], [1], "or" if x.dtype.is_bool else "add", term)


# Sparse times sparse


def dense_product(ctx: Lowering, x: Compressed, y: Compressed, dtype: str) -> View:
    """`x @ y` as a dense matrix."""
    if y.by_row:
        return _by_entries(ctx, x, y, dtype)
    if not x.by_row:
        return _by_entries(ctx, y.transposed(), x.transposed(), dtype).T
    return _by_elements(ctx, x, y, dtype)


def _by_entries(ctx: Lowering, x: Compressed, y: Compressed, dtype: str) -> View:
    """Each entry of `x` adds a multiple of a row of `y`."""
    out = ctx.full([x.shape[0], y.shape[1]], 0, dtype)
    with x.each_entry(ctx) as (k, at, (row, inner)):
        factor = k.keep(x.data[at].cast(dtype))
        with k.loop(*y.span(inner.cast(INT64)), x.trips() * y.trips()) as other:
            k.scatter(out, [row, y.indices[other]], factor * y.data[other].cast(dtype))
    return out


def _by_elements(ctx: Lowering, x: Compressed, y: Compressed, dtype: str) -> View:
    """Each entry in a row of `x` seeks its partner in a column of `y`."""
    out = ctx.empty([x.lines, y.lines], dtype)
    with ctx.kernel(out.shape) as k:
        row, column = k.index
        start, stop = map(k.keep, y.span(column))
        total = k.local(const(0, dtype))
        with k.loop(*x.span(row), x.trips()) as at:
            inner = k.keep(x.indices[at].cast(INT64))
            other = bisect(k, start, stop, lambda middle: y.indices[middle].cast(INT64) < inner)
            with k.when(other < stop), k.when(y.indices[other].cast(INT64).eq(inner)):
                total.set(total.get() + x.data[at].cast(dtype) * y.data[other].cast(dtype))
        k.store(out, k.index, total.get())
    return out
