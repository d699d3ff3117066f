"""Use a factorisation directly, rather than the inverse made from it."""

from __future__ import annotations

from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.dot import Dot
from symgraph.ops.linalg.solve import MatrixInverse, Solve
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.tensor_op import Node, made_by
from symgraph.opt.match import used_once
from symgraph.opt.registry import rewrite


@rewrite([Dot], "stabilize")
def inv_as_solve(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """A product with an inverse that nothing else needs is a solve, which is quicker and more accurate."""
    left, right = node.inputs
    if (inverse := made_by(left, MatrixInverse)) and used_once(fgraph, left):
        solution = Solve()(inverse.inputs[0], right)
    elif (inverse := made_by(right, MatrixInverse)) and used_once(fgraph, right):
        solution = Solve(trans=True)(inverse.inputs[0], left.T).T
    else:
        return None
    return patternbroadcast(solution, node.outputs[0].broadcastable)
