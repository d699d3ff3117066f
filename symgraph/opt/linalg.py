"""Use a factorisation directly, rather than the inverse or the determinant made from it."""

from __future__ import annotations

from typing import Any

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.dot import Dot
from symgraph.ops.linalg.solve import Det, MatrixInverse, Solve, slogdet
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.type import complex_dtypes
from symgraph.opt.match import made_by, used_once
from symgraph.opt.registry import rewrite


@rewrite([Dot], "stabilize")
def inv_as_solve(fgraph: FunctionGraph, node: Apply) -> Any:
    """A product with an inverse that nothing else needs is a solve, which is quicker and more accurate."""
    left, right = node.inputs
    if (inverted := made_by(left, MatrixInverse)) and used_once(fgraph, left):
        solution = Solve()(*inverted, right)
    elif (inverted := made_by(right, MatrixInverse)) and used_once(fgraph, right):
        solution = Solve(trans=True)(*inverted, left.T).T
    else:
        return None
    return patternbroadcast(solution, node.outputs[0].broadcastable)


@rewrite([math.log], "stabilize")
def local_log_det(fgraph: FunctionGraph, node: Apply) -> Any:
    """log(det(x)) and log(abs(det(x))), without the determinant, which soon overflows."""
    inside = made_by(node.inputs[0], math.abs_)
    matrix = made_by((inside or node.inputs)[0], Det)
    if not matrix or matrix[0].dtype in complex_dtypes:
        return None
    sign, logarithm = slogdet(*matrix)
    return logarithm if inside else logarithm + math.log(sign)


@rewrite([math.times], "stabilize")
def local_log_det_grad(fgraph: FunctionGraph, node: Apply) -> Any:
    """The gradients of those hold g / det * det and g / abs(det) * sgn(det) * det, which are both g."""
    quotient, determinant = node.inputs
    if not made_by(determinant, Det):
        return None
    signed = made_by(quotient, math.times)
    through_abs = signed and made_by(signed[1], math.sgn) == [determinant]
    parts = made_by(signed[0] if through_abs else quotient, math.true_div)
    if parts and (made_by(parts[1], math.abs_) if through_abs else parts[1:]) == [determinant]:
        return math.cast(parts[0], node.outputs[0].dtype)
    return None
