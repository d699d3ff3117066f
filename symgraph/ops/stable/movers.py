"""The ops that only move or select elements, and so commute with every elementwise function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from symgraph.graph.basic import Apply, toposort
from symgraph.ops import math, subtensor
from symgraph.ops.alloc import Alloc
from symgraph.ops.autodiff.gradient_ops import GradScale, ViewOp
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.checkpoint import Checkpoint
from symgraph.ops.diagonal import ExtractDiag
from symgraph.ops.elemwise import NARROW, DimShuffle, pad_left
from symgraph.ops.ifelse import IfElse
from symgraph.ops.join import Join, Split
from symgraph.ops.mention import Mention
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.scan.op import Scan, stack_of
from symgraph.ops.shape import Assert, MakeVector, Rebroadcast, Reshape, SpecifyShape, WithSizes
from symgraph.ops.stable.analysis import Scope
from symgraph.ops.static import is_single
from symgraph.ops.tensor_op import Node
from symgraph.ops.ties import GradShare
from symgraph.ops.type import as_tensor_variable, constant

# Classes are matched exactly, since a user's subclass may compute or differentiate in its own way.
_OF_FIRST_INPUT = frozenset([
    Alloc, Assert, ExtractDiag, GradScale, GradShare, Mention, Rebroadcast, Reshape, SpecifyShape, Split, ViewOp,
    WithSizes, subtensor.AdvancedSubtensor, subtensor.AdvancedSubtensor1, subtensor.Subtensor,
])  # fmt: skip
_WRITERS = frozenset([subtensor.AdvancedIncSubtensor, subtensor.AdvancedIncSubtensor1, subtensor.IncSubtensor])


class Move(NamedTuple):
    """A variable as an arrangement of the elements of `sources`.

    `again` arranges other values in the same way. Each has its source's rank, but may be broadcastable on more axes.
    """

    sources: Tensors
    again: Callable[[Tensors], Tensor]


def filled(value: Tensor, model: Tensor) -> Tensor:
    """`value`, with the dtype and the shape of `model`."""
    value = math.cast(value, model.dtype)
    return value if value.broadcastable == model.broadcastable else math.spread(model, value)


def as_move(x: Tensor, node: Node, scope: Scope) -> Move | None:
    """How `node` arranges x, if that is all that it does."""
    op = node.op
    if found := stack_of(x):
        loop, position = found
        return _stacking(x, loop, position, scope)
    if type(op) is DimShuffle:
        return Move(node.inputs, lambda values: values[0].dimshuffle(op.new_order))
    if op in (math.identity, math.CASTS[x.dtype], NARROW.get(x.dtype)):
        return Move(node.inputs, lambda values: math.cast(values[0], x.dtype))
    if op in (math.switch, math.second, math.spread):
        return Move(node.inputs[1:], lambda values: math.cast(op(node.inputs[0], *values), x.dtype))
    if op in (math.plus, math.sub):
        return _with_constant_array(node, scope)
    if isinstance(op, OpFromGraph) and _is_only_a_name(op):
        inner = op.expand(node.inputs)[node.outputs.index(x)]
        scope.expanded += toposort([inner], set(node.inputs))
        return Move([as_tensor_variable(inner)], lambda values: values[0])
    positions = _moved_inputs(x, node)
    if not positions:
        return None

    def again(values: Tensors) -> Tensor:
        inputs = list(node.inputs)
        for position, value in zip(positions, values, strict=True):
            inputs[position] = filled(value, inputs[position])
        copy = Apply(op, inputs, [output.type() for output in node.outputs])
        return copy.outputs[node.outputs.index(x)]

    return Move([node.inputs[position] for position in positions], again)


def _with_constant_array(node: Node, scope: Scope) -> Move | None:
    """ones_like(y) - x is 1 - x, repeated to the shape of y."""
    for position, array in enumerate(node.inputs):
        number = None if is_single(array) else scope.uniform(array)
        if number is not None:
            inputs = list(node.inputs)
            inputs[position] = constant(number, dtype=array.dtype)
            return Move([node.op(*inputs)], partial(_repeated, array))
    return None


def _repeated(model: Tensor, values: Tensors) -> Tensor:
    return math.second(model, values[0])


def _is_only_a_name(op: OpFromGraph) -> bool:
    overrides = (op.overrides, op.rop_overrides)
    return type(op) in (OpFromGraph, Checkpoint) and op.pattern is None and all(isinstance(x, str) for x in overrides)


def _moved_inputs(x: Tensor, node: Node) -> Sequence[int]:
    op = node.op
    if type(op) in _OF_FIRST_INPUT:
        return [0]
    if type(op) in _WRITERS and isinstance(op, subtensor.Writing) and op.set_instead_of_inc:
        return [0, 1]
    if type(op) is Join:
        return range(1, len(node.inputs))
    if type(op) is MakeVector:
        return range(len(node.inputs))
    if isinstance(op, IfElse) and type(op) is IfElse and op.live is None:
        position = 1 + node.outputs.index(x)
        return [position, position + op.n_outs]
    return []


def _stacking(rows: Tensor, loop: Apply[Scan], position: int, scope: Scope) -> Move | None:
    """The source is a variable of the loop's body, and arranging another means stacking that too."""
    body = loop.op.body
    if loop.op.last or body.split_outputs(loop.outputs).stacked[position] in scope.kept:
        return None
    source = as_tensor_variable(body.stacked[position])
    if source in body.constants:  # the same at every step
        given = as_tensor_variable(loop.inputs[1 + body.inputs.index(source)])
        return Move([given], lambda values: filled(pad_left(values[0], rows.ndim), rows))

    def again(values: Tensors) -> Tensor:
        family = scope.extensions.setdefault(loop, [loop])
        op = family[-1].op
        stacked = (*op.body.stacked, filled(values[0], source))
        longer = op.but(body=op.body._replace(stacked=stacked), heads=[*op.heads, ()])
        outputs = [output.type() for output in longer.make_node(*loop.inputs).outputs]
        family.append(Apply(longer, loop.inputs, outputs))
        scope.extensions[family[-1]] = family
        stack = as_tensor_variable(outputs[-1])
        scope.stacked_alike.append((rows, stack))
        return stack

    return Move([source], again)
