"""Remove the ops that matter only while a graph is built, so that other rewrites see through them."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.autodiff.gradient_ops import ViewOp
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.mention import Mention
from symgraph.opt.registry import rewrite


@rewrite([OpFromGraph], "unplace", "canonicalize", tags=["fast_compile"])
def inline_ofg_expansion(fgraph: FunctionGraph, node: Apply[OpFromGraph]) -> Sequence[Variable]:
    """The second phase is for a loop's body, which skips the first."""
    return node.op.expand(node.inputs)


@rewrite([ViewOp, Mention], "unplace", "canonicalize", tags=["fast_compile"])
def local_view_op(fgraph: FunctionGraph, node: Apply) -> Sequence[Variable]:
    return node.inputs[:1]
