"""The prefix template: each element combined with all those before it along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import INT32, INT64
from symgraph.kernel.expr import Expr, index, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

# An associative function of two states, the earlier first. A state has an element of each array.
Combine = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]
T = TypeVar("T")

COUNTED_RUN = 32


def prefix(ctx: Lowering, arrays: Sequence[View], axis: int, combine: Combine) -> list[View]:
    """The running `combine` of arrays of one shape, along `axis`.

    Each line is walked once, unless the target is fine-grained. That gives a thread to each short run of a line, takes
    the prefix of the runs' totals in the same way, and combines the two. With runs of the cube root of the length, no
    thread walks more than that.
    """
    length = arrays[0].shape[axis]
    if not ctx.target.fine_grained:
        return _within_runs(ctx, arrays, axis, combine, dim.maximum(length, 1))
    run = dim.maximum(dim.apply(_cube_root, length), 16)
    levels = [_within_runs(ctx, arrays, axis, combine, run)]
    for size in (run, dim.maximum(length, 1)):
        totals = [x.narrow(axis, run - 1, x.shape[axis] // run, run) for x in levels[-1]]
        levels.append(_within_runs(ctx, totals, axis, combine, size))
    whole = levels.pop()
    while levels:
        whole = _after_runs(ctx, whole, levels.pop(), axis, combine, run)
    return whole


def true_positions(ctx: Lowering, flags: View, count: Dim) -> View:
    """Where the first `count` true elements of a vector are. Counting those in each run tells where its own go."""
    [length] = flags.shape
    whole = length // COUNTED_RUN
    counts = ctx.reduce([whole, COUNTED_RUN], [1], "add", lambda run, at: flags[run * COUNTED_RUN + at].cast(INT32))
    [ends] = prefix(ctx, [ctx.cast(counts, INT64)], 0, lambda earlier, later: [earlier[0] + later[0]])
    out = ctx.empty([count], INT64)
    with ctx.kernel([whole + 1]) as k:
        [run] = k.index
        is_whole = run < index(whole)
        place = k.local(ends.load(run - 1, run > 0))
        end = k.keep(where(is_whole, minimum(ends.load(run, is_whole), index(count)), index(count)))
        with k.loop(run * COUNTED_RUN, minimum(run * COUNTED_RUN + COUNTED_RUN, index(length)), COUNTED_RUN) as at:
            here = place.get()
            k.break_if(here >= end)
            k.store(out, here, at)  # that of a false element is written over
            place.set(here + flags[at].cast(INT64))
    return out


def _cube_root(length: int) -> int:
    return int(length ** (1 / 3)) + 1


def _moved(position: Sequence[T], axis: int, to: T) -> list[T]:
    return [to if k == axis else at for k, at in enumerate(position)]


def _within_runs(ctx: Lowering, arrays: Sequence[View], axis: int, combine: Combine, run: Dim) -> list[View]:
    """The prefix of each `run` elements on their own."""
    shape = arrays[0].shape
    outputs = [ctx.empty(shape, x.dtype) for x in arrays]
    with ctx.kernel(_moved(shape, axis, dim.ceil_div(shape[axis], run))) as k:

        def store(at: Expr, values: Sequence[Expr]) -> None:
            for out, value in zip(outputs, values, strict=True):
                k.store(out, _moved(k.index, axis, at), value)

        start = k.index[axis] * run
        first = [x[_moved(k.index, axis, start)] for x in arrays]
        store(start, first)
        state = [k.local(value) for value in first]
        with k.loop(start + 1, minimum(start + run, index(shape[axis])), run) as at:
            values = combine([local.get() for local in state], [x[_moved(k.index, axis, at)] for x in arrays])
            store(at, values)
            for local, value in zip(state, values, strict=True):
                local.set(value)
    return outputs


def _after_runs(
    ctx: Lowering, totals: Sequence[View], parts: Sequence[View], axis: int, combine: Combine, run: Dim
) -> list[View]:
    """Combine each run's own prefix with the total of the runs before it."""

    def element(which: int, *i: Expr) -> Expr:
        previous = i[axis] // index(run) - 1
        before = [x.load(_moved(i, axis, previous), previous >= 0) for x in totals]
        return where(previous >= 0, combine(before, [x[i] for x in parts])[which], parts[which][i])

    return [ctx.map(x.shape, partial(element, which)) for which, x in enumerate(parts)]
