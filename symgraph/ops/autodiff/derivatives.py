"""Products with a Jacobian, all made from `grad`.

Each result is a variable, a list or a tuple, as the argument that it mirrors is. Hence the `Any`s here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symgraph.graph.basic import Variable, toposort
from symgraph.graph.op import has_hook
from symgraph.graph.walk import substitute
from symgraph.ops.autodiff.grad import KeyT, Terms, as_variable, check_choice, grad, report_disconnected, zero_gradient
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.builders import following_rop_overrides
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.listed import OneOrMany, listed, shaped_like
from symgraph.ops.math import add
from symgraph.ops.mention import mentioning
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import as_tensor_variable, is_tensor


def _seeds(name: str, variables: Sequence[Variable], values: Sequence[TensorLike]) -> Terms:
    """Pair variables with values of their rank. A variable that is listed twice gets the sum."""
    if len(variables) != len(values):
        raise ValueError(f"{name}: expected {len(variables)} evaluation points, got {len(values)}.")
    seeds = Terms()
    for variable, value in zip(variables, values, strict=True):
        point = as_variable(value)
        rank = len(pattern_of(variable))
        if len(pattern_of(point)) != rank:
            raise ValueError(f"{name}: {variable} has rank {rank}, but its point has {len(pattern_of(point))}.")
        seeds.add(variable, point)
    return seeds


def Lop(
    f: OneOrMany[Variable],
    wrt: OneOrMany[Variable],
    eval_points: TensorLike,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The vector `eval_points`, shaped like `f`, times the Jacobian of `f` with respect to `wrt`."""
    known = _seeds("Lop", listed(f), listed(eval_points))
    grads: list[Variable] = grad(None, listed(wrt), consider_constant, disconnected_inputs, known_grads=known)
    return shaped_like(wrt, [mentioning(gradient, [*known, *known.values()]) for gradient in grads])


def Rop(
    f: TensorLike,
    wrt: OneOrMany[Variable],
    eval_points: TensorLike,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """The Jacobian of `f` with respect to `wrt`, times the vector `eval_points`, which is shaped like `wrt`.

    `Lop` is linear in its vector, so its own gradient with respect to that vector gives this product. An op
    with an `R_op(inputs, eval_points)` method is asked instead. As in Theano, an output that does not depend on
    `wrt` counts as disconnected only if it is an input, a size or an index, or if an `R_op` under it gives None.
    """
    check_choice("disconnected_outputs", disconnected_outputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected, "zero", "none", "disconnected")
    given: list[TensorLike] = listed(f)
    outputs = [as_tensor_variable(x) for x in given]
    points = _seeds("Rop", listed(wrt), listed(eval_points))
    about = [*points, *points.values()]
    settled = _ask_r_ops(outputs, points)
    products = _forward(outputs, points, settled)
    for k, output in enumerate(outputs):
        if products[k] is not None:
            continue
        is_size_or_index = output.type.element.is_discrete and not made_by(output, Elemwise)
        if output.owner is None or is_size_or_index or _is_refused(output):
            message = f"Rop: the output {output} does not depend on the variables."
            report_disconnected(message, "disconnected_outputs", disconnected_outputs)
        if return_disconnected.lower() == "zero":
            products[k] = zero_gradient(output)
        elif return_disconnected.lower() == "disconnected":
            products[k] = disconnected()
    pairs = zip(products, outputs, strict=True)
    return shaped_like(f, [None if product is None else mentioning(product, [x, *about]) for product, x in pairs])


def _is_refused(output: Variable) -> bool:
    """Whether an op under `output` says by its `R_op` that it has no derivative."""
    for node in toposort([output]):
        if has_hook(node.op, "R_op"):
            zeros = [zero_gradient(x) if is_tensor(x) else None for x in node.inputs]
            if any(point is None for point in node.op.R_op(list(node.inputs), zeros)):
                return True
    return False


def _ask_r_ops(outputs: Sequence[Variable], points: Terms) -> list[Variable]:
    """Add to `points` the change in each output of an op that has an `R_op`, and return those outputs."""
    settled: list[Variable] = []
    for node in toposort(outputs, set(points)):
        if not has_hook(node.op, "R_op"):
            continue
        given = _forward(node.inputs, points, settled)
        if all(point is None for point in given):
            continue
        for output, point in zip(node.outputs, node.op.R_op(list(node.inputs), given), strict=True):
            if point is not None:
                points[output] = as_tensor_variable(point)
        settled += node.outputs
    return settled


def _backward(
    known: Mapping[Variable, Variable], wrt: Iterable[Variable], constants: Sequence[Variable] = ()
) -> list[Variable | None]:
    """The gradients that `known` leads to, with None for each that is disconnected."""
    grads: list[Variable | None] = grad(
        None, list(wrt), constants, "ignore", add_names=False, known_grads=known, return_disconnected="None"
    )
    return grads


def _forward(outputs: Sequence[Variable], points: Terms, settled: Sequence[Variable]) -> list[Variable | None]:
    """Each output's change along `points`, or None if it is disconnected. Nothing passes back through `settled`."""
    tensors: list[Variable] = [x for x in dict.fromkeys(outputs) if is_tensor(x)]
    zeros = [zero_gradient(x) for x in tensors]
    vectors = [zero.clone() for zero in zeros]  # a clone keeps the test value
    with following_rop_overrides():
        pulled_back = _backward(_seeds("Rop", tensors, vectors), points, settled)
    known = Terms()
    for gradient, point in zip(pulled_back, points.values(), strict=True):
        if gradient is not None:
            known.add(gradient, point)

    products: dict[Variable, Variable] = {}
    for x, zero, product in zip(tensors, zeros, _backward(known, vectors), strict=True):
        if product is not None:
            products[x] = product
        elif any(gradient is not None for gradient in _backward({x: zero}, points, settled)):
            products[x] = zero  # a step function
    # The vectors' values do not matter to the products, but those may read their shapes.
    closed = substitute(list(products.values()), dict(zip(vectors, zeros, strict=True)))
    found = dict(zip(products, closed, strict=True))
    return [found.get(x) for x in outputs]


def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Mapping[KeyT, TensorLike] | None = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[list[Tensor] | None, ...]:
    """Backpropagate from the known gradients `start`, from `cost` or from both, and stop at the variables `end`.

    It returns the gradients of `wrt` and those of `end`, which can start the next stage. `details` adds the two parts
    of those gradients, for `wrt` and then `end`: what came from `start`, and what from `cost`.
    """
    if cost is None and start is None:
        raise TypeError("subgraph_grad: give a cost, or start.")
    variables = [*wrt, *end]
    from_start = None if start is None else grad(None, variables, end, "ignore", known_grads=start)
    from_cost = None if cost is None else grad(cost, variables, end, "ignore")
    parts = [part for part in (from_start, from_cost) if part is not None]
    totals = [add(*terms) for terms in zip(*parts, strict=True)]
    results = totals[: len(wrt)], totals[len(wrt) :]
    return (*results, from_start, from_cost) if details else results
