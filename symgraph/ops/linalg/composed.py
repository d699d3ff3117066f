"""Kernels for an op that is, for real matrices, a small graph of other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgraph.graph.basic import on_behalf_of, toposort
from symgraph.graph.op import is_users_op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.methods import Tensors
from symgraph.ops.tensor_op import Node, TensorOp

Composition: TypeAlias = Callable[[Tensors], Tensors]  # from a node's inputs to its outputs


def _graph(composition: Composition, node: Node) -> tuple[Tensors, Tensors]:
    """New inputs like those of the node, and the outputs. An error in any of its nodes names this one's line."""
    with on_behalf_of(node.line, rewriting=True):  # there are no test values
        inputs = [x.type.on_host().make_variable() for x in node.inputs]
        return inputs, composition(inputs)


def composition_lowers(composition: Composition, node: Node, device: Target) -> bool:
    """A user's subclass may compute something else."""
    if is_users_op(node.op) or node.inputs[0].type.element.is_complex:
        return False
    _, outputs = _graph(composition, node)
    return all(inner.op.lowers(inner, device) for inner in toposort(outputs))


def lower_composition(composition: Composition, ctx: Lowering, node: Node, views: Sequence[View]) -> list[View]:
    """A result is repeated along any batch axes that only an unread input has."""
    results = ctx.inline(*_graph(composition, node), views)
    return [view.broadcast(shape) for view, shape in zip(results, ctx.shapes, strict=True)]


class Composed(TensorOp):
    """An op whose kernels are those of its `composition`. List it before the op's other bases."""

    def composition(self, inputs: Tensors) -> Tensors:
        """The outputs, from ops that have kernels."""
        raise NotImplementedError

    def lowers(self, node: Node, device: Target) -> bool:
        return super().lowers(node, device) and composition_lowers(self.composition, node, device)

    def lower_to(self, ctx: Lowering, node: Node, *views: View) -> list[View]:
        return lower_composition(self.composition, ctx, node, views)
