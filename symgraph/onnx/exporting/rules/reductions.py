"""Sums, extremes, softmax, running totals and sorts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import symgraph.tensor as T
from symgraph.graph.op import Op
from symgraph.onnx.exporting.nodes import (
    Call,
    Standard,
    converted,
    ordered,
    rule,
    standard,
    typed,
    vector,
    worked,
    working,
)
from symgraph.onnx.exporting.rules.shapes import for_axis
from symgraph.onnx.pieces import Size, like, product
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.arrays.axes import expand_dims, moveaxis
from symgraph.ops.cumulative import CumOp, Recurrence
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import LogSoftmax, LogSumExp, Softmax, peak_along
from symgraph.ops.reduce import Any_
from symgraph.ops.scan.interface import scan
from symgraph.ops.sort import ArgSortOp, ArgTopK, SearchsortedOp, SortOp, Unique

REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}


def _reduced(kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    pattern = [flag for axis, flag in enumerate(x.broadcastable) if axis not in axes]
    return standard(kind, x, vector(axes), gives=typed(x.dtype, pattern), keepdims=0) if axes else x


@rule(T.CAReduce)
def reduce(c: Call[T.CAReduce], x: Tensor) -> Tensor:
    name = c.op.scalar_op.name
    axes = c.op.axes
    if isinstance(c.op, T.All | Any_) or (c.out.dtype == "bool" and name != "xor"):
        flags = converted(x, "bool")
        if name in ("and_", "mul", "minimum"):
            return T.eq(_reduced("ReduceSum", converted(~flags, "int64"), axes), 0)
        return _reduced("ReduceSum", converted(flags, "int64"), axes) > 0
    if name in ("maximum", "minimum"):
        found = _reduced(REDUCTIONS[name], ordered(x), axes)
        return found + np.int64(-(2**63)) if x.dtype == "uint64" else found
    if name in REDUCTIONS:
        return _reduced(REDUCTIONS[name], converted(x, working(c.out.dtype)), axes)
    if name not in ("and_", "or_", "xor"):
        raise UnsupportedError("ONNX has no such reduction.")
    bits = like(1, typed("int64", 0)) << T.arange(64)
    counts = T.neq(T.shape_padright(converted(x, "int64")) & bits, 0).sum(axes)
    is_set = {"and_": T.eq(counts, product([c.size(x, axis) for axis in axes])), "or_": counts > 0, "xor": counts % 2}
    return T.dot(converted(is_set[name], "int64"), bits)


@rule(T.Argmax)
def argmax(c: Call[T.Argmax], x: Tensor) -> Tensor:
    axes = list(c.op.axes)
    if len(axes) != 1:
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        sizes = c.sizes(x)
        x = x.dimshuffle(kept + axes).reshape([*[sizes[k] for k in kept], product([sizes[k] for k in axes])])
        axes = [len(kept)]
    return standard("ArgMax", ordered(x), gives=c.out, axis=axes[0], keepdims=0)


@rule(Softmax, LogSoftmax)
def softmax(c: Call[Softmax | LogSoftmax], x: Tensor) -> Tensor:
    return standard("Softmax" if isinstance(c.op, Softmax) else "LogSoftmax", worked(x), axis=c.op.axis)


@rule(LogSumExp)
def log_sum_exp(c: Call[LogSumExp], x: Tensor) -> Tensor:
    """Runtimes' own ReduceLogSumExp does not always survive an infinity."""
    x = worked(x)
    peak = peak_along(x, c.op.axes)
    return T.log(T.exp(x - expand_dims(peak, tuple(c.op.axes))).sum(c.op.axes)) + peak


@rule(CumOp)
def cumulative(c: Call[CumOp], x: Tensor) -> Tensor:
    axis = normalize_axis(c.op.axis, x.ndim)
    if c.op.mode == "add":
        return standard("CumSum", worked(x), T.constant(axis, dtype="int64"))
    rows = moveaxis(worked(x), axis, 0)
    products, _ = scan(T.mul, rows, T.patternbroadcast(T.ones(c.sizes(rows)[1:], rows.dtype), rows.broadcastable[1:]))
    return moveaxis(products, 0, axis)


@rule(Recurrence)
def recurrence(c: Call[Recurrence], factors: Tensor, terms: Tensor) -> Tensor:
    rows = [T.unbroadcast(moveaxis(x, c.op.axis, 0), *range(x.ndim)) for x in (factors, terms)]
    start = T.unbroadcast(T.zeros(c.sizes(rows[1])[1:], terms.dtype), *range(terms.ndim - 1))
    totals, _ = scan(lambda a, b, y: T.switch(T.eq(y, 0), y, a * y) + b, rows, start)
    return moveaxis(totals, 0, c.op.axis)


def _first(x: Tensor, count: Size, axis: int, largest: bool) -> Tensor:
    """The positions of the largest or the smallest elements, in order. TopK puts the earlier of two equals first."""
    keys = ordered(x)
    if keys.type.element.is_float:
        keys = T.switch(T.isnan(keys), like(np.inf, keys), keys)
    models = [typed(keys.dtype, x.ndim), typed("int64", x.ndim)]
    return Standard("TopK", {"axis": axis, "largest": int(largest)}).on([keys, vector([count])], models)[1]


@rule(SortOp, ArgSortOp)
def sort(c: Call[Op], x: Tensor, axis: Tensor) -> list[Tensor]:
    def along(number: int) -> list[Tensor]:
        order = _first(x, c.size(x, number), number, largest=False)
        return [order if isinstance(c.op, ArgSortOp) else standard("GatherElements", x, order, axis=number)]

    return for_axis(c, axis, x.ndim, along)


@rule(ArgTopK)
def top_k(c: Call[ArgTopK], x: Tensor, kth: Tensor) -> Tensor:
    count = c.integer(kth)
    if isinstance(count, int):
        return _first(x, abs(count), c.op.axis, largest=count > 0)
    return T.switch(count > 0, *[_first(x, abs(count), c.op.axis, largest) for largest in (True, False)])


@rule(SearchsortedOp)
def search_sorted(c: Call[SearchsortedOp], x: Tensor, values: Tensor) -> Tensor:
    """A stable sort of both together shows how many of `x` come before each value."""
    flat = values.flatten()
    is_left = c.op.side == "left"
    order = T.argsort(T.concatenate([flat, x] if is_left else [x, flat]))
    count = c.size(flat, 0) if is_left else c.size(x, 0)
    passed = T.cumsum(order >= count if is_left else order < count)[T.argsort(order)]
    return (passed[:count] if is_left else passed[count:]).reshape(c.sizes(values))


@rule(Unique)
def unique(c: Call[Unique], x: Tensor) -> list[Tensor]:
    op = c.op
    wide = converted(x, "float64" if x.type.element.is_float else "int64")
    models = [wide, *[typed("int64", 1)] * 3]
    values, *extras = Standard("Unique", {"axis": op.axis} if x.ndim > 1 else {}).on([wide], models)
    wanted = [op.return_index, op.return_inverse, op.return_counts]
    return [values, *[extra for extra, is_wanted in zip(extras, wanted, strict=True) if is_wanted]]
