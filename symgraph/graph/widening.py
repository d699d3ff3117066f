"""How an op that knows nothing of float16 and bfloat16 runs on them.

It is shown the same node in float32. Its inputs are widened, and each result is rounded once. In kernels both casts
fuse with the op's own work. An op that does better itself sets `Op.takes_halves`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgraph.dtype import FLOAT32, HALVES, convert
from symgraph.graph.basic import Apply, Constant, Variable, dense_type
from symgraph.kernel.algorithms.unwidening import widen
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

__all__ = ["has_halves", "lower_widened", "perform_widened", "widen"]


def _half_of(variable: Variable) -> str | None:
    """The dtype of a tensor of halves."""
    kind = dense_type(variable)
    return kind.dtype if kind is not None and kind.dtype in HALVES else None


def has_halves(node: Apply) -> bool:
    return any(map(_half_of, node.inputs)) or any(map(_half_of, node.outputs))


def _in_float32(variable: Variable) -> Variable:
    kind: Any = variable.type
    wide = kind.clone(dtype=FLOAT32)
    made: Variable = wide.make_constant(variable.data) if isinstance(variable, Constant) else wide.make_variable()
    return made


def _widened(node: Apply) -> Apply:
    """A stand-in for the node, which belongs to no graph."""
    wide = copy.copy(node)
    wide.inputs = [_in_float32(x) if _half_of(x) else x for x in node.inputs]
    wide.outputs = [_in_float32(out) if _half_of(out) else out for out in node.outputs]
    return wide


def perform_widened(node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
    given = [convert(value, FLOAT32) if _half_of(x) else value for x, value in zip(node.inputs, inputs, strict=True)]
    node.op.perform(_widened(node), given, storage)
    for out, cell in zip(node.outputs, storage, strict=True):
        if half := _half_of(out):
            cell[0] = out.type.filter(convert(np.asarray(cell[0]), half))


def lower_widened(lower: Callable[..., object], ctx: Lowering, node: Apply, inputs: Sequence[View | None]) -> object:
    """`lower` is the op's hook. What it should not have returned is passed on, for the linker to report."""
    given = [widen(ctx, view, FLOAT32) if view is not None and view.dtype.is_half else view for view in inputs]
    result = lower(ctx, _widened(node), *given)
    results = list(result) if isinstance(result, list | tuple) else [result]
    views = [view for view in results if isinstance(view, View)]
    if not len(views) == len(results) == len(node.outputs):
        return result
    return [ctx.cast(view, _half_of(out) or view.dtype) for out, view in zip(node.outputs, views, strict=True)]
