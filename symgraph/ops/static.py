"""What can be known of a variable's value while the graph is being built."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph import dim
from symgraph.errors import NotScalarConstantError
from symgraph.graph.basic import Constant, Variable, toposort
from symgraph.graph.op import run_node
from symgraph.ops.type import TensorType, as_tensor_variable

_MOST_NODES = 64  # so that asking is cheap however large the graph is


def _nearby(variable: Variable, follow: Any) -> list[Any]:
    budget = iter(range(_MOST_NODES))
    return toposort([variable], skip=lambda node: not follow(node) or next(budget, None) is None)


def static_elements(variable: Any) -> list[int | None] | None:
    """The elements of an integer scalar or vector, with None for each unknown one; None if even its length is."""
    known: dict[Variable, Any] = {}

    def elements(v: Variable) -> Any:
        if isinstance(v, Constant) and np.asarray(v.data).dtype.kind in "iub" and np.size(v.data) <= _MOST_NODES:
            return [int(n) for n in np.ravel(v.data)]
        if v.owner is not None and getattr(v.owner.op, "reads_shape_only", False):
            pattern = getattr(v.owner.inputs[0].type, "broadcastable", (False,) * v.owner.inputs[0].type.ndim)
            return v.owner.op.as_sizes(v.owner, [[1 if one else dim.symbol("?") for one in pattern]])
        if known.get(v) is None and isinstance(v.type, TensorType) and all(v.type.broadcastable):
            return [dim.symbol("?")]
        return known.get(v)

    def follow(node: Any) -> bool:
        return node.op.is_size_arithmetic(node) and not getattr(node.op, "reads_shape_only", False)

    for node in _nearby(variable, follow):
        inputs = [elements(v) for v in node.inputs]
        if None not in inputs:
            known[node.outputs[0]] = node.op.as_sizes(node, inputs)
            if known[node.outputs[0]] is None and hasattr(node.op, "scalar_op"):
                known[node.outputs[0]] = [dim.symbol("?") for _ in max(inputs, key=len)]
    found = elements(variable)
    return None if found is None else [n if isinstance(n, int) else None for n in found]


def get_vector_length(v: Any) -> int:
    """The length of a vector, if the graph shows it; otherwise ValueError."""
    v = as_tensor_variable(v)
    if v.ndim != 1:
        raise TypeError(f"Expected a vector, but {v} has {v.ndim} dimensions.")
    found = v.data if isinstance(v, Constant) else static_elements(v)
    if found is None:
        raise ValueError(f"The length of {v} is not known until the function runs.")
    return len(found)


def uniform_value(variable: Any) -> Any:
    """The 0-d array that every element of a variable equals, seen through copies and fills; else None."""
    for _ in range(_MOST_NODES):
        if isinstance(variable, Constant):
            data = variable.data
            if not (isinstance(data, np.ndarray) and data.size):
                return None
            first = np.array(data.flat[0])
            return first if data.size == 1 or data.tobytes() == first.tobytes() * data.size else None
        node = variable.owner
        if node is None or (source := getattr(node.op, "repeats_input", None)) is None:
            return None
        variable = node.inputs[source]
    return None


def get_scalar_constant_value(v: Any) -> Any:
    """The one number that `v` holds everywhere, as a 0-d array; NotScalarConstantError if that is not known."""
    if v is None:
        raise NotScalarConstantError("None is not a number.")
    v = as_tensor_variable(v)
    values: dict[Variable, Any] = {}
    for node in _nearby(v, lambda node: hasattr(node.op, "scalar_op") and not hasattr(node.op, "axis")):
        inputs = [values.get(x, uniform_value(x)) for x in node.inputs]
        if all(value is not None for value in inputs):
            ones = (1,) * node.outputs[0].type.ndim
            values[node.outputs[0]] = run_node(node, [value.reshape(ones) for value in inputs])[0].reshape(())
    if (value := values.get(v, uniform_value(v))) is not None:
        return value
    if "int" in v.dtype and len(found := set(static_elements(v) or [None])) == 1 and None not in found:
        return np.array(found.pop(), v.dtype)
    raise NotScalarConstantError(f"{v} is not a constant.")
