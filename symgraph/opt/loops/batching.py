"""Do one step's work for all steps at once, along a new leading axis."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.ops.dot import Dot, dot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.nnet.softmax import Normalizing
from symgraph.ops.reduce import CAReduce
from symgraph.ops.shape import Shape_i, patternbroadcast, reshape, swapaxes
from symgraph.ops.subtensor import ARRAY, SCALAR, Cut, Reading, Subtensor, reader
from symgraph.ops.type import TensorType


def can_batch(node: Apply, varying: Container[Variable]) -> bool:
    """Whether `batched` knows the node, given which of its inputs differ by step."""
    op, flags = node.op, [x in varying for x in node.inputs]
    if not any(flags) or not all(isinstance(x.type, TensorType) for x in (*node.inputs, *node.outputs)):
        return False
    if isinstance(op, Reading):  # a part of each step's array, or each step's rows of one table
        return (isinstance(op, Subtensor) and not any(flags[1:])) or (
            op.idx_list in ((SCALAR,), (ARRAY,)) and not flags[0]
        )
    return not all(flags) if isinstance(op, Dot) else isinstance(op, Elemwise | DimShuffle | CAReduce | Normalizing)


def batched(variable: Variable, known: dict[Any, Any], fixed: Mapping[Any, Any]) -> Any:
    """The stack of a body's `variable`. `known` has the stacks so far, and `fixed` the values of the constants."""
    for node in toposort([variable], known):
        inputs = [known[x] if x in known else fixed.get(x, x) for x in node.inputs]
        stack, [out] = _batched_node(node, inputs, node.inputs[0] in known), node.outputs
        known[out] = patternbroadcast(stack, (False, *out.broadcastable))
    return known[variable]


def _batched_node(node: Apply, inputs: Sequence[Any], first_varies: bool) -> Any:
    op, x = node.op, inputs[0]
    if isinstance(op, DimShuffle):
        return x.dimshuffle([0, *(k if isinstance(k, str) else k + 1 for k in op.new_order)])
    if isinstance(op, CAReduce):
        like = object.__new__(type(op))
        vars(like).update(vars(op), axis=tuple(k + 1 for k in op.axis))
        return Apply(like, [x], [node.outputs[0].type.clone(None, (False, *node.outputs[0].broadcastable))()]).out
    if isinstance(op, Normalizing):
        return type(op)(op.axis + (op.axis >= 0))(x)
    if isinstance(op, Reading):
        return (Subtensor((Cut(), *op.idx_list)) if first_varies else reader([ARRAY]))(*inputs)
    if isinstance(op, Dot) and not first_varies:
        y = inputs[1]
        product = dot(y if y.ndim == 2 else swapaxes(y, 1, 2), x.T)
        return swapaxes(product, 1, 2) if product.ndim == 3 else product
    return dot(*inputs) if isinstance(op, Dot) else op(*inputs)


def summed_products(left: Any, right: Any) -> Any:
    """The sum of dot(left[t], right[t]), as one product."""

    def joined(stack: Any) -> Any:
        return reshape(stack, [Shape_i(0)(stack) * Shape_i(1)(stack), Shape_i(2)(stack)])

    return dot(joined(swapaxes(left, 1, 2)).T, joined(right))
