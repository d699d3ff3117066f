"""Helpers for writing rewrites. To match a class of ops rather than one op, there is `ops.tensor_op.made_by`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.inferred_sizes import SizeFormula
from symgraph.ops.math import cast, second
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import SpecifyShape, WithSizes, patternbroadcast
from symgraph.ops.static import is_single, uniform_value
from symgraph.ops.tensor_op import Node, made_by
from symgraph.ops.type import as_tensor_variable

_MOST_NODES = 64  # so that looking for a check is cheap however large the graph is


def _applies(node: Apply, op: Op[Tensor]) -> TypeGuard[Node]:
    return node.op == op


def operands(variable: Variable, op: Op[Tensor]) -> Tensors:
    """What `op` was applied to, if it made `variable`; else nothing."""
    node = variable.owner
    return node.inputs if node is not None and _applies(node, op) else ()


def argument(variable: Variable | None, op: Op[Tensor]) -> Tensor | None:
    """x, if `variable` is `op(x)`. None gives None, so that calls can be nested."""
    found = () if variable is None else operands(variable, op)
    return found[0] if found else None


def both_orders(pair: Tensors) -> tuple[Tensors, ...]:
    """The operands of a commutative op, as they are and swapped. No operands give no orders."""
    return (pair, pair[::-1]) if pair else ()


def unshuffled(x: Tensor) -> Tensor:
    """What x is a DimShuffle of; else x."""
    shuffle = made_by(x, DimShuffle)
    return x if shuffle is None else shuffle.inputs[0]


def equals(variable: Variable, number: float) -> bool:
    """Whether every element is known to be `number`."""
    value = uniform_value(variable)
    return value is not None and bool(value == number)


def cannot_fail(x: Tensor) -> bool:
    """Whether x is plainly free of checks: an input or a constant, perhaps with new axes."""
    return unshuffled(x).owner is None


def used_once(fgraph: FunctionGraph, variable: Variable) -> bool:
    return len(fgraph.clients.get(variable, ())) == 1


def checks_sizes(variable: Variable) -> bool:
    """Whether it is the result of a check on sizes, or arithmetic on such a result. It must then stay in the graph."""
    nodes = [variable.owner]
    for node in nodes:
        if node is None:
            continue
        if isinstance(node.op, SpecifyShape | WithSizes) or (isinstance(node.op, SizeFormula) and node.op.conditions):
            return True
        if len(nodes) < _MOST_NODES and node.op.is_size_arithmetic(node):
            nodes += [x.owner for x in node.inputs]
    return False


def with_inputs(node: Node, inputs: Sequence[Tensor]) -> Tensor:
    """The node's op on other inputs, with a result of the same type.

    Calling the op could give other broadcastable axes, where a size has since become the constant 1.
    """
    return Apply(node.op, inputs, [node.outputs[0].clone()]).outputs[0]


def in_place_of(node: Node, new: TensorLike, *dropped: Tensor) -> Tensor:
    """`new`, with the dtype and shape of an elementwise node's output.

    It is also broadcast against the inputs that it does not read, `dropped`, whose sizes must still agree.
    """
    old = node.outputs[0]
    result = cast(as_tensor_variable(new, ndim=old.ndim), old.dtype)
    for source in dropped:
        if not (is_single(source) and cannot_fail(source)):
            result = second(source, result)
    return patternbroadcast(result, old.broadcastable)
