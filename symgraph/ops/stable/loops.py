"""Moving the last step of an exponential into a loop that reads it, so that a logarithm of what it reads sees that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.walk import substitute
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.scan.heads import without_head
from symgraph.ops.scan.op import Scan
from symgraph.ops.stable.movers import filled
from symgraph.ops.type import as_tensor_variable


class Recipe(NamedTuple):
    """A value as an elementwise `function` of `parts`."""

    function: Callable[..., Tensor]
    parts: Tensors


def given_from_outside(loop: Apply[Scan]) -> dict[Variable, Variable]:
    """For each element and constant of the body, the node's input."""
    body = loop.op.body
    _, sequences, constants = body.split_inputs(loop.inputs[1:])
    return dict(zip([*body.elements, *body.constants], [*sequences, *constants], strict=True))


def with_recipes(loop: Apply[Scan], recipes: Mapping[Variable, Recipe]) -> Apply[Scan]:
    """An equal loop, which is given the parts of these elements and constants, and puts them together itself."""
    body = loop.op.body
    outer = given_from_outside(loop)
    inputs: dict[Variable, Variable] = {}
    rebuilt: dict[Variable, Variable] = {}
    element_count = 0
    for inner, given in outer.items():
        if inner in recipes:
            function, parts = recipes[inner]
            placeholders = [inner.type() for _ in parts]
            rebuilt[inner] = function(*placeholders)
            for placeholder, part in zip(placeholders, parts, strict=True):
                inputs[placeholder] = filled(part, as_tensor_variable(given))
        else:
            inputs[inner] = given
        if inner in body.elements:
            element_count = len(inputs)
    order = tuple(inputs)
    new = body._replace(elements=order[:element_count], constants=order[element_count:])
    op = loop.op.but(body=new.with_graph(new.inputs, substitute(body.outputs, rebuilt)), heads=loop.op.heads)
    starts = loop.inputs[: 1 + len(body.carries)]
    return Apply(op, [*starts, *inputs.values()], [output.type() for output in loop.outputs])


def rows_of(loop: Apply[Scan], position: int) -> Tensor:
    """What the steps gave at a position among the stacked values."""
    stack = loop.op.body.split_outputs(loop.outputs).stacked[position]
    return as_tensor_variable(without_head(stack, loop.op.head(position)))
