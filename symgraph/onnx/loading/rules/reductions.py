"""Sums, extremes and the like along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import symgraph.tensor as T
from symgraph.onnx.loading.call import RULES, Call, Ints, Rule, rule
from symgraph.onnx.pieces import highest, lowest, sliced, widened
from symgraph.ops.arrays.axes import flip
from symgraph.ops.methods import Tensor

Reduction: TypeAlias = Callable[[Tensor, tuple[int, ...], bool], Tensor]


def _sum(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return T.sum(x, axes, keepdims=keepdims)


REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: _sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: T.sqrt(_sum(T.sqr(x), axes, keep)),
    "ReduceLogSum": lambda x, axes, keep: T.log(_sum(x, axes, keep)),
    "ReduceLogSumExp": T.logsumexp,
    "ReduceMax": lambda x, axes, keep: T.max(x, axes, keep, ties="share", initial=lowest(x)),
    "ReduceMean": lambda x, axes, keep: T.mean(x, axes, keepdims=keep),
    "ReduceMin": lambda x, axes, keep: T.min(x, axes, keep, ties="share", initial=highest(x)),
    "ReduceProd": lambda x, axes, keep: T.prod(x, axes, keepdims=keep),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(T.sqr(x), axes, keep),
}


def _reduction(function: Reduction) -> Rule:
    def reduce(
        c: Call, x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        is_empty = axes is None or (isinstance(axes, Tensor) and c.shape(axes) == (0,))
        chosen = [] if axes is None or is_empty else c.axes(axes, x.ndim)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        return T.cast(function(widened(x), tuple(sorted(set(chosen))), bool(keepdims)), x.dtype)

    return reduce


RULES.update({name: _reduction(function) for name, function in REDUCTIONS.items()})


@rule("ArgMax", "ArgMin")
def arg_extreme(c: Call, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    find = T.argmax if c.op == "ArgMax" else T.argmin
    if not select_last_index:
        return find(x, axis, bool(keepdims))
    return c.size(x, axis) - 1 - find(flip(x, axis), axis, bool(keepdims))


@rule("CumSum", "CumProd")
def cumulative(c: Call, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    [number] = c.axes(axis, x.ndim)
    accumulate, start = (T.cumsum, T.zeros_like) if c.op == "CumSum" else (T.cumprod, T.ones_like)
    if reverse:
        x = flip(x, number)
    if exclusive:
        x = T.set_subtensor(sliced(start(x), number, 1, None), sliced(x, number, None, -1))
    totals = accumulate(x, number)
    return flip(totals, number) if reverse else totals
