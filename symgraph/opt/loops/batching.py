"""Do one step's work for all steps at once, along a new leading axis."""

from __future__ import annotations

from collections.abc import Container, Mapping

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.ops.dot import Dot, dot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.nnet.softmax import LogSumExp, Normalizing
from symgraph.ops.reduce import CAReduce
from symgraph.ops.shape import Shape_i, patternbroadcast, reshape, swapaxes
from symgraph.ops.subtensor import ARRAY, SCALAR, Cut, Reading, Subtensor, reader
from symgraph.ops.type import as_tensor_variable, is_tensor


def can_batch(node: Apply, varying: Container[Variable]) -> bool:
    """Whether `batched` knows the node, given which of its inputs differ by step."""
    op = node.op
    varies = [x in varying for x in node.inputs]
    if not any(varies) or not all(is_tensor(x) and x.type.device is None for x in (*node.inputs, *node.outputs)):
        return False
    if isinstance(op, Reading):
        if varies[0]:  # the same part of each step's array
            return isinstance(op, Subtensor) and not any(varies[1:])
        return op.idx_list in ((SCALAR,), (ARRAY,))  # each step's rows of one table
    if isinstance(op, Dot):
        return not all(varies)
    return isinstance(op, Elemwise | DimShuffle | CAReduce | LogSumExp | Normalizing)


def batched(variable: Variable, known: dict[Variable, Variable], fixed: Mapping[Variable, Variable]) -> Variable:
    """The stack of a body's `variable`. `known` has the stacks so far, and `fixed` the values of the constants."""
    for node in toposort([variable], known):
        inputs = [as_tensor_variable(known[x] if x in known else fixed.get(x, x)) for x in node.inputs]
        stack = _batched_node(node, inputs, first_varies=node.inputs[0] in known)
        out = as_tensor_variable(node.outputs[0])
        known[out] = patternbroadcast(stack, (False, *out.broadcastable))
    return known[variable]


def _batched_node(node: Apply, inputs: Tensors, *, first_varies: bool) -> Tensor:
    op = node.op
    x = inputs[0]
    dtype = as_tensor_variable(node.outputs[0]).dtype
    if isinstance(op, DimShuffle):
        return x.dimshuffle([0, *[k if k == "x" else k + 1 for k in op.new_order]])
    if isinstance(op, CAReduce | LogSumExp):
        return _batched_reduction(op, x, as_tensor_variable(node.outputs[0]))
    if isinstance(op, Normalizing):
        return type(op)(op.axis if op.axis < 0 else op.axis + 1)(x)
    if isinstance(op, Reading):
        reading = Subtensor((Cut(), *op.idx_list)) if first_varies else reader([ARRAY])
        return reading(*inputs)
    if isinstance(op, Dot):
        return dot(x, inputs[1]) if first_varies else _times_each(x, inputs[1])
    assert isinstance(op, Elemwise), "`can_batch` accepts no others"
    return op.apply_to(op.make_node(*inputs).inputs, dtype).outputs[0]  # a quotient keeps the floatX of its time


def _batched_reduction(op: CAReduce | LogSumExp, stack: Tensor, out: Tensor) -> Tensor:
    """The op is copied, since each kind of reduction has a constructor of its own."""
    shifted = object.__new__(type(op))
    vars(shifted).update(vars(op), axis=tuple(k + 1 for k in op.axes))
    return shifted.apply_to([stack], out.dtype).outputs[0]


def _times_each(x: Tensor, stack: Tensor) -> Tensor:
    """The stack of dot(x, stack[t]). It is worked out transposed, so that the axis of steps leads."""
    rows = stack if stack.ndim == 2 else swapaxes(stack, 1, 2)
    product = dot(rows, x.T)
    return swapaxes(product, 1, 2) if product.ndim == 3 else product


def summed_products(left: Variable, right: Variable) -> Tensor:
    """The sum of dot(left[t], right[t]), as one product."""

    def joined(stack: Variable) -> Tensor:
        return reshape(stack, [Shape_i(0)(stack) * Shape_i(1)(stack), Shape_i(2)(stack)])

    return dot(joined(swapaxes(left, 1, 2)).T, joined(right))
