"""Use a factorisation directly, rather than the inverse or the determinant made from it."""

from __future__ import annotations

from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.dot import Dot
from symgraph.ops.linalg.solve import Det, MatrixInverse, Solve, slogdet
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.tensor_op import Node, made_by
from symgraph.opt.match import argument, operands, used_once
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


@rewrite([math.log], "stabilize")
def local_log_det(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """log(det(x)) and log(abs(det(x))), without the determinant, which soon overflows."""
    [x] = node.inputs
    under_abs = argument(x, math.abs_)
    determinant = made_by(x if under_abs is None else under_abs, Det)
    if determinant is None or determinant.inputs[0].type.element.is_complex:
        return None
    sign, logarithm = slogdet.results(determinant.inputs[0])
    return logarithm + math.log(sign) if under_abs is None else logarithm


@rewrite([math.times], "stabilize")
def local_log_det_grad(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """The gradients of those hold g / det * det and g / abs(det) * sgn(det) * det, which are both g."""
    x, determinant = node.inputs
    if made_by(determinant, Det) is None:
        return None
    factors = operands(x, math.times)
    through_abs = bool(factors) and argument(factors[1], math.sgn) is determinant
    quotient = operands(factors[0] if through_abs else x, math.true_div)
    if not quotient:
        return None
    g, divisor = quotient
    cancelled = argument(divisor, math.abs_) if through_abs else divisor
    return math.cast(g, node.outputs[0].dtype) if cancelled is determinant else None
