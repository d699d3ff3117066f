"""Fold sums and scalings of a matrix product into the product itself."""

from __future__ import annotations

from typing import Any

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.dot import BatchedDot, Dot, Gemm
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.type import constant
from symgraph.opt.match import made_by, used_once
from symgraph.opt.registry import rewrite


def _scaled(fgraph: FunctionGraph, term: Any) -> tuple[Any, Any]:
    """`term` as a scalar times a matrix."""
    if (factors := made_by(term, math.times)) and used_once(fgraph, term):
        for scale, matrix in (factors, factors[::-1]):
            if all(scale.broadcastable) and matrix.type == term.type:
                return math.cast(scale.dimshuffle(()), term.dtype), matrix
    return constant(1, dtype=term.dtype), term


@rewrite([math.plus, math.sub], "blas", tags=["BlasOpt"])
def gemm_optimizer(fgraph: FunctionGraph, node: Apply) -> Any:
    """beta * z + alpha * dot(x, y), where nothing else reads the product."""
    out = node.outputs[0]
    if out.dtype not in ("float32", "float64") or out.ndim != 2 or any(x.type != out.type for x in node.inputs):
        return None
    terms = [_scaled(fgraph, term) for term in node.inputs]
    if node.op == math.sub:
        terms[1] = -terms[1][0], terms[1][1]
    for position in (1, 0):
        (alpha, product), (beta, z) = terms[position], terms[1 - position]
        if made_by(product, Dot) and used_once(fgraph, product) and used_once(fgraph, node.inputs[position]):
            return Gemm()(z, alpha, *product.owner.inputs, beta)
    return None


@rewrite([DimShuffle], "specialize", tags=["BlasOpt"])
def local_lift_transpose_through_dot(fgraph: FunctionGraph, node: Apply) -> Any:
    """(x y)' is y' x', which is written in the order that its reader wants."""
    [product], order = node.inputs, node.op.new_order
    factors = made_by(product, Dot if order == (1, 0) else BatchedDot)
    if factors and order in ((1, 0), (0, 2, 1)) and product.ndim == len(order) and used_once(fgraph, product):
        return product.owner.op(*(factor.dimshuffle(order) for factor in reversed(factors)))
    return None
