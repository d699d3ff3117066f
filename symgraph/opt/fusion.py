"""Fuse chains of Elemwise nodes into one node of a Composite."""

from __future__ import annotations

from typing import TypeAlias, TypeGuard

from symgraph.graph.basic import Apply, Constant, building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.sizes import size_nodes
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.scalar import Composite, Number
from symgraph.ops.tensor_op import is_node_of
from symgraph.opt.registry import rewrite

MOST_OPS = 48
MOST_INPUTS = 16

ElemwiseNode: TypeAlias = Apply[Elemwise, Tensor]


class Cluster:
    """Nodes, last first, of which only the first is read from outside."""

    def __init__(self, root: ElemwiseNode) -> None:
        self.nodes = [root]
        self.inputs = set(_arrays(root))
        self.output = root.outputs[0]

    def take(self, node: ElemwiseNode) -> bool:
        """Add a node that only the cluster reads, if it has the same axes and there is room."""
        [result] = node.outputs
        if result.broadcastable != self.output.broadcastable or len(self.nodes) >= MOST_OPS:
            return False
        inputs = (self.inputs - {result}).union(_arrays(node))
        if len(inputs) > MOST_INPUTS:
            return False
        self.nodes.append(node)
        self.inputs = inputs
        return True

    def fused(self) -> Tensor:
        """The output, from one node."""
        nodes = self.nodes[::-1]
        made = [node.outputs[0] for node in nodes]
        inputs = list(dict.fromkeys(x for node in nodes for x in _arrays(node) if x not in made))
        if not inputs:
            return self.output
        positions = {x: k for k, x in enumerate([*inputs, *made])}

        def operand(x: Tensor) -> int | Number:
            if x in positions:
                return positions[x]
            assert isinstance(x, Constant), "all else is an input or a step's result"
            return Number(x.data.tobytes(), x.dtype)

        steps = [(node.op.scalar_op, node.outputs[0].dtype, tuple(map(operand, node.inputs))) for node in nodes]
        building.line = self.nodes[0].line
        return Apply(Elemwise(Composite(len(inputs), steps)), inputs, [self.output.clone()]).outputs[0]


def _arrays(node: ElemwiseNode) -> list[Tensor]:
    """The inputs other than constant numbers, which a Composite holds itself."""
    return [x for x in node.inputs if not (isinstance(x, Constant) and all(x.broadcastable))]


def _can_fuse(node: Apply) -> TypeGuard[ElemwiseNode]:
    if not is_node_of(node, Elemwise) or type(node.op) is not Elemwise or isinstance(node.op.scalar_op, Composite):
        return False
    return node.op.scalar_op.lowers([x.dtype for x in node.inputs], node.outputs[0].dtype)


@rewrite(None, "fusion", tags=["local_elemwise_fusion"])
def elemwise_fusion(fgraph: FunctionGraph) -> None:
    """A node joins the cluster that holds all its readers."""
    nodes = fgraph.toposort()
    on_sizes = size_nodes(nodes)
    cluster_of: dict[Apply | str, Cluster] = {}  # by reader, as `fgraph.clients` names them
    clusters = []
    for node in reversed(nodes):
        if node in on_sizes or not _can_fuse(node):
            continue
        cluster, *others = {cluster_of.get(reader) for reader, _ in fgraph.clients[node.outputs[0]]}
        if others or cluster is None or not cluster.take(node):
            cluster = Cluster(node)
            clusters.append(cluster)
        cluster_of[node] = cluster
    for cluster in reversed(clusters):
        if len(cluster.nodes) > 1:
            fgraph.replace(cluster.output, cluster.fused(), "elemwise_fusion")
