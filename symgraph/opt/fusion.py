"""Fuse chains of Elemwise nodes into one node of a Composite."""

from __future__ import annotations

from typing import Any

from symgraph.graph.basic import Apply, Constant, building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.sizes import size_nodes
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scalar import Composite, Number
from symgraph.opt.registry import rewrite

MOST_OPS, MOST_INPUTS = 48, 16


class Cluster:
    """Nodes, last first, of which only the first is read from outside."""

    def __init__(self, root: Apply) -> None:
        self.nodes = [root]
        self.inputs = _arrays(root)

    def take(self, node: Apply) -> bool:
        inputs = (self.inputs - {node.outputs[0]}) | _arrays(node)
        same_shape = node.outputs[0].type.broadcastable == self.nodes[0].outputs[0].type.broadcastable
        if not same_shape or len(self.nodes) >= MOST_OPS or len(inputs) > MOST_INPUTS:
            return False
        self.nodes.append(node)
        self.inputs = inputs
        return True

    def fused(self) -> Any:
        nodes = self.nodes[::-1]
        made = [node.outputs[0] for node in nodes]
        inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in made and not _is_number(x)))
        number = {x: k for k, x in enumerate([*inputs, *made])}
        steps = [
            (
                node.op.scalar_op,
                node.outputs[0].dtype,
                tuple(number[x] if x in number else Number(x.data.tobytes(), x.dtype) for x in node.inputs),
            )
            for node in nodes
        ]
        building.line = self.nodes[0].line
        return (
            Apply(Elemwise(Composite(len(inputs), steps)), inputs, [made[-1].clone()]).outputs[0]
            if inputs
            else made[-1]
        )


def _is_number(x: Any) -> bool:
    return isinstance(x, Constant) and all(x.broadcastable)


def _arrays(node: Apply) -> set[Any]:
    return {x for x in node.inputs if not _is_number(x)}


def _can_fuse(node: Apply) -> bool:
    if type(node.op) is not Elemwise or isinstance(node.op.scalar_op, Composite):
        return False
    return node.op.scalar_op.lowers([x.dtype for x in node.inputs], node.outputs[0].dtype)


@rewrite(None, "fusion", tags=["local_elemwise_fusion"])
def elemwise_fusion(fgraph: FunctionGraph) -> None:
    """A node joins the cluster that holds all its readers."""
    nodes = fgraph.toposort()
    floating = size_nodes(nodes)
    cluster_of: dict[Any, Cluster] = {}
    clusters = []
    for node in reversed(nodes):
        fgraph.rewrite_steps += 1
        if node not in floating and _can_fuse(node):
            [cluster, *others] = {cluster_of.get(reader) for reader, _ in fgraph.clients[node.outputs[0]]}
            if others or cluster is None or not cluster.take(node):
                clusters.append(cluster := Cluster(node))
            cluster_of[node] = cluster
    for cluster in reversed(clusters):
        if len(cluster.nodes) > 1:
            fgraph.replace(cluster.nodes[0].outputs[0], cluster.fused(), "elemwise_fusion")
