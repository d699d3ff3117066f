"""Fold sums and scalings of a matrix product into the product itself."""

from __future__ import annotations

from typing import NamedTuple

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.dot import BatchedDot, Dot, Gemm
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.methods import Tensor
from symgraph.ops.static import is_single
from symgraph.ops.tensor_op import Node, made_by
from symgraph.ops.type import constant
from symgraph.opt.match import both_orders, operands, used_once
from symgraph.opt.registry import rewrite


class Term(NamedTuple):
    """An operand of a sum, `whole`, as a scalar times a matrix."""

    whole: Tensor
    scale: Tensor
    matrix: Tensor


def _term(fgraph: FunctionGraph, whole: Tensor) -> Term:
    if used_once(fgraph, whole):
        for scale, matrix in both_orders(operands(whole, math.times)):
            if is_single(scale) and matrix.type.agrees_with(whole.type):
                return Term(whole, math.cast(scale.dimshuffle(()), whole.dtype), matrix)
    return Term(whole, constant(1, dtype=whole.dtype), whole)


@rewrite([math.plus, math.sub], "blas", tags=["BlasOpt"])
def gemm_optimizer(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """beta * z + alpha * dot(x, y), where nothing else reads the product."""
    [out] = node.outputs
    if out.dtype not in (FLOAT32, FLOAT64) or out.ndim != 2:
        return None
    if not all(x.type.agrees_with(out.type) for x in node.inputs):
        return None
    left, right = [_term(fgraph, x) for x in node.inputs]
    if node.op == math.sub:
        right = right._replace(scale=-right.scale)
    for term, other in ((right, left), (left, right)):
        product = made_by(term.matrix, Dot)
        if product is not None and used_once(fgraph, term.matrix) and used_once(fgraph, term.whole):
            return Gemm()(other.matrix, term.scale, *product.inputs, other.scale)
    return None


@rewrite([DimShuffle], "specialize", tags=["BlasOpt"])
def local_lift_transpose_through_dot(fgraph: FunctionGraph, node: Apply[DimShuffle, Tensor]) -> Tensor | None:
    """(x y)' is y' x', which is written in the order that its reader wants."""
    [x] = node.inputs
    order = node.op.new_order
    product: Apply[Dot | BatchedDot, Tensor] | None = None
    if order == (1, 0):
        product = made_by(x, Dot)
    elif order == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2):
        product = made_by(x, BatchedDot)
    if product is None or x.ndim != len(order) or not used_once(fgraph, x):
        return None
    left, right = product.inputs
    return product.op(right.dimshuffle(order), left.dimshuffle(order))
