"""Products with a Jacobian, and whole Jacobians, all made from `grad`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from symgraph.config import config
from symgraph.errors import DisconnectedInputError
from symgraph.graph.basic import toposort
from symgraph.graph.op import Op, defines
from symgraph.graph.walk import substitute
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.autodiff.grad import Terms, check_choice, grad
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.math import add, eq
from symgraph.ops.scan.interface import scan
from symgraph.ops.shape import flatten, reshape
from symgraph.ops.type import TensorType, as_tensor_variable, discrete_dtypes


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shaped_like(model: Any, results: Sequence[Any]) -> Any:
    return tuple(results) if isinstance(model, tuple) else list(results) if isinstance(model, list) else results[0]


def _seeds(name: str, variables: Sequence[Any], values: Sequence[Any]) -> Terms:
    """Pair variables with values of their rank. A variable that is listed twice gets the sum."""
    if len(variables) != len(values):
        raise ValueError(f"{name}: expected {len(variables)} evaluation points, got {len(values)}.")
    seeds = Terms()
    for variable, value in zip(variables, values, strict=True):
        value = value if hasattr(value, "type") else as_tensor_variable(value)
        if value.type.ndim != variable.type.ndim:
            raise ValueError(f"{name}: {variable} has rank {variable.type.ndim}, but its point has {value.type.ndim}.")
        seeds[variable] = seeds[variable] + value if variable in seeds else value
    return seeds


def Lop(f: Any, wrt: Any, eval_points: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """The vector `eval_points`, shaped like `f`, times the Jacobian of `f` with respect to `wrt`."""
    known = _seeds("Lop", _listed(f), _listed(eval_points))
    return grad(None, wrt, consider_constant, disconnected_inputs, known_grads=known)


def Rop(
    f: Any, wrt: Any, eval_points: Any, disconnected_outputs: str = "raise", return_disconnected: str = "zero"
) -> Any:
    """The Jacobian of `f` with respect to `wrt`, times the vector `eval_points`, which is shaped like `wrt`.

    `Lop` is linear in its vector, so its own gradient with respect to that vector gives this product. An op
    with an `R_op(inputs, eval_points)` method is asked instead.
    """
    check_choice("disconnected_outputs", disconnected_outputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected, "zero", "none", "disconnected")
    outputs, points = [as_tensor_variable(x) for x in _listed(f)], _seeds("Rop", _listed(wrt), _listed(eval_points))
    settled: list[Any] = []
    for node in toposort(outputs, set(points)):
        if defines(node.op, Op.R_op):  # from here on its outputs count as variables with points of their own
            given = _forward(node.inputs, points, settled)
            if any(point is not None for point in given):
                pairs = zip(node.outputs, node.op.R_op(list(node.inputs), given), strict=True)
                points |= {x: as_tensor_variable(point) for x, point in pairs if point is not None}
                settled += node.outputs
    products = _forward(outputs, points, settled)
    for k, x in enumerate(outputs):
        if products[k] is None:
            products[k] = _disconnected(x, _zeros(x), disconnected_outputs, return_disconnected)
    return _shaped_like(f, products)


def _zeros(x: Any) -> Any:
    return zeros_like(x, config.floatX if x.dtype in discrete_dtypes else None)


def _forward(outputs: Sequence[Any], points: Mapping[Any, Any], settled: Sequence[Any]) -> list[Any]:
    """Each output's change along `points`, or None if it is disconnected. Nothing passes back through `settled`."""
    tensors = [x for x in dict.fromkeys(outputs) if isinstance(x.type, TensorType)]
    zeros = [_zeros(x) for x in tensors]
    vectors = [zero.clone() for zero in zeros]  # a clone keeps the test value
    reached = grad(None, list(points), settled, "ignore", False, _seeds("Rop", tensors, vectors), "None")
    pairs = [(g, point) for g, point in zip(reached, points.values(), strict=True) if g is not None]
    known = _seeds("Rop", [g for g, _ in pairs], [point for _, point in pairs])
    products = {}
    for x, zero, product in zip(tensors, zeros, grad(None, vectors, None, "ignore", False, known, "None"), strict=True):
        if product is not None:
            products[x] = product
        elif any(g is not None for g in grad(None, list(points), settled, "ignore", False, {x: zero}, "None")):
            products[x] = zero  # a step function
    # The vectors' values no longer matter, but the graph may still read their shapes.
    found = dict(
        zip(products, substitute(list(products.values()), dict(zip(vectors, zeros, strict=True))), strict=True)
    )
    return [found.get(x) for x in outputs]


def _disconnected(output: Any, zero: Any, action: str, result: str) -> Any:
    message = f"Rop: the output {output} does not depend on the variables."
    if action == "raise":
        raise DisconnectedInputError(f"{message}\nPass disconnected_outputs='ignore' to get zeros.")
    if action == "warn":
        warnings.warn(message, stacklevel=3)
    return {"zero": zero, "none": None, "disconnected": disconnected()}[result.lower()]


def jacobian(expression: Any, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """The gradient of each element of `expression`. Its axes come first, and then those of the variable."""
    expression = as_tensor_variable(expression)
    if not expression.ndim:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    flat, variables = flatten(expression), _listed(wrt)
    positions = arange(flat.shape[0])
    rows, _ = scan(
        lambda i: Lop(flat, variables, eq(positions, i), consider_constant, disconnected_inputs), [positions]
    )
    results = zip(_listed(rows), variables, strict=True)
    return _shaped_like(wrt, [reshape(result, [*expression.shape, *x.shape]) for result, x in results])


def hessian(cost: Any, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """The second derivatives of the scalar `cost` with respect to `wrt`, or to each of a list on its own."""
    variables = _listed(wrt)
    slopes = zip(grad(cost, variables, consider_constant, disconnected_inputs), variables, strict=True)
    return _shaped_like(wrt, [jacobian(slope, x, consider_constant, "ignore") for slope, x in slopes])


def subgraph_grad(
    wrt: Sequence[Any],
    end: Sequence[Any],
    start: Mapping[Any, Any] | None = None,
    cost: Any = None,
    details: bool = False,
) -> Any:
    """Backpropagate from the known gradients `start`, from `cost` or from both, and stop at the variables `end`.

    It returns the gradients of `wrt` and those of `end`, which can start the next stage. `details` adds the two parts
    of those gradients, for `wrt` and then `end`: what came from `start`, and what from `cost`.
    """
    if cost is None and start is None:
        raise TypeError("subgraph_grad: give a cost, or start.")
    variables = [*wrt, *end]
    parts = [
        None if start is None else grad(None, variables, end, "ignore", known_grads=start),
        None if cost is None else grad(cost, variables, end, "ignore"),
    ]
    totals = [add(*terms) for terms in zip(*(part for part in parts if part is not None), strict=True)]
    return (totals[: len(wrt)], totals[len(wrt) :], *parts * details)
