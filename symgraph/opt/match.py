"""Helpers for writing rewrites."""

from __future__ import annotations

from typing import Any

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.math import cast, second
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.static import uniform_value
from symgraph.ops.type import as_tensor_variable


def made_by(variable: Any, op: Any) -> Any:
    """The inputs of the node that made `variable`, if its op is `op` or of the class `op`; else None."""
    node = variable.owner
    return node.inputs if node and (isinstance(node.op, op) if isinstance(op, type) else node.op == op) else None


def equals(variable: Any, number: float) -> bool:
    """Whether every element is known to be `number`."""
    value = uniform_value(variable)
    return value is not None and bool(value == number)


def used_once(fgraph: FunctionGraph, variable: Any) -> bool:
    return len(fgraph.clients.get(variable, ())) == 1


def in_place_of(node: Apply, new: Any, *shapes: Any) -> Any:
    """`new`, with the dtype and shape of an elementwise node's output.

    It is also broadcast against `shapes`: the inputs that it no longer reads, whose sizes must still agree.
    """
    old = node.outputs[0]
    new = cast(as_tensor_variable(new, ndim=old.ndim), old.dtype)
    for source in shapes:
        if not all(source.broadcastable):
            new = second(source, new)
    return patternbroadcast(new, old.broadcastable)
