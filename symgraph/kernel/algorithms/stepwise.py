"""`Getrf` and `Potrf` for a device with no library, where a matrix is too large for one thread.

Each step of a loop eliminates a column of every matrix, with a thread for each element that changes.
"""

from __future__ import annotations

from symgraph.dtype import INT32, INT64
from symgraph.kernel.algorithms.stacks import turned
from symgraph.kernel.expr import call, const, fma, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View


def lu(ctx: Lowering, packed: View, pivots: View) -> None:
    a = turned(packed)
    count, n, _ = a.shape
    with ctx.loop(n) as counter:
        step = index(counter)
        with ctx.kernel([count]) as k:
            [m] = k.index
            largest = k.local(const(-1, a.dtype))
            best = k.local(step)
            with k.loop(step, n) as i:
                size = abs(a[m, i, step])
                is_larger = size > largest.get()
                largest.set(where(is_larger, size, largest.get()))
                best.set(where(is_larger, i, best.get()))
            k.store(pivots, (m, step), best.get().cast(INT32) + 1)

        with ctx.kernel([count, n]) as k:
            m, j = k.index
            other = pivots[m, step].cast(INT64) - 1
            first = k.read(a, (m, step, j))
            second = k.read(a, (m, other, j))
            k.store(a, (m, other, j), first)
            k.store(a, (m, step, j), second)

        with ctx.kernel([count, n]) as k:
            m, i = k.index
            with k.when(i > step):
                pivot = k.read(a, (m, step, step))
                k.store(a, (m, i, step), k.read(a, (m, i, step)) / where(pivot.eq(0), 1, pivot))

        with ctx.kernel([count, n, n]) as k:
            m, j, i = k.index
            with k.when((i > step) & (j > step)):
                update = fma(-k.read(a, (m, i, step)), k.read(a, (m, step, j)), k.read(a, (m, i, j)))
                k.store(a, (m, i, j), update)


def cholesky(ctx: Lowering, a: View, info: View) -> None:
    """`info` is 0. A pivot that is not positive makes the last element NaN, or is that element."""
    count, n, _ = a.shape
    ctx.assign(info, ctx.full(info.shape, 0, INT32))
    with ctx.loop(n) as counter:
        step = index(counter)
        pivots = ctx.map([count], lambda m: call("sqrt", a[m, step, step]))
        with ctx.kernel([count, n]) as k:
            m, i = k.index
            with k.when(i >= step):
                k.store(a, (m, i, step), where(i.eq(step), pivots[m], k.read(a, (m, i, step)) / pivots[m]))

        with ctx.kernel([count, n, n]) as k:
            m, i, j = k.index
            with k.when((j > step) & (j <= i)):
                update = fma(-k.read(a, (m, i, step)), k.read(a, (m, j, step)), k.read(a, (m, i, j)))
                k.store(a, (m, i, j), update)
