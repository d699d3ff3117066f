"""Algebra. The rewrites tagged "unsafe" can hide a NaN or an infinity."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import Writing
from symgraph.opt.folding import SIMPLIFY
from symgraph.opt.match import equals, in_place_of, made_by, used_once
from symgraph.opt.registry import rewrite


@rewrite([math.plus, math.sub], *SIMPLIFY, tags=["local_add_canonizer"])
def local_add_specialize(fgraph: FunctionGraph, node: Apply) -> Any:
    """x + 0, x - 0 and 0 - x."""
    a, b = node.inputs
    if equals(b, 0):
        return in_place_of(node, a, b)
    if equals(a, 0):
        return in_place_of(node, b if node.op == math.plus else -math.cast(b, node.outputs[0].dtype), a)
    return None


@rewrite([math.times, math.true_div], *SIMPLIFY, tags=["local_mul_canonizer"])
def local_mul_specialize(fgraph: FunctionGraph, node: Apply) -> Any:
    """x * 1, x * -1, x / 1 and x / -1."""
    for x, factor in [node.inputs, node.inputs[::-1]][: 2 if node.op == math.times else 1]:
        if (value := uniform_value(factor)) is not None and (value == 1 or value == -1):
            x = math.cast(x, node.outputs[0].dtype)
            return in_place_of(node, x if value == 1 else -x, factor)
    return None


@rewrite([math.true_div], "specialize")
def local_div_to_mul(fgraph: FunctionGraph, node: Apply) -> Any:
    """Dividing by a power of two is exactly multiplying by its inverse, which is quicker."""
    (x, divisor), dtype = node.inputs, node.outputs[0].dtype
    value = uniform_value(divisor)
    if value is None or dtype not in ("float32", "float64") or not 2.0**-64 < abs(float(value)) < 2.0**64:
        return None
    exact = abs(np.frexp(float(value))[0]) == 0.5
    return in_place_of(node, math.cast(x, dtype) * np.asarray(1 / float(value), dtype), divisor) if exact else None


@rewrite([math.times], *SIMPLIFY, tags=["unsafe"])
def local_mul_zero(fgraph: FunctionGraph, node: Apply) -> Any:
    return in_place_of(node, 0, *node.inputs) if any(equals(x, 0) for x in node.inputs) else None


@rewrite([math.true_div], *SIMPLIFY, tags=["unsafe"])
def local_zero_div(fgraph: FunctionGraph, node: Apply) -> Any:
    return in_place_of(node, 0, *node.inputs) if equals(node.inputs[0], 0) else None


@rewrite([math.sub, math.true_div], *SIMPLIFY, tags=["unsafe"])
def local_self_cancel(fgraph: FunctionGraph, node: Apply) -> Any:
    """x - x and x / x."""
    a, b = node.inputs
    return in_place_of(node, int(node.op == math.true_div), a) if a is b else None


@rewrite([math.neg], *SIMPLIFY)
def local_neg_neg(fgraph: FunctionGraph, node: Apply) -> Any:
    return (made_by(node.inputs[0], math.neg) or [None])[0]


@rewrite([math.switch], *SIMPLIFY)
def local_useless_switch(fgraph: FunctionGraph, node: Apply) -> Any:
    condition, a, b = node.inputs
    if (value := uniform_value(condition)) is not None:
        return in_place_of(node, a if value else b, condition, b if value else a)
    return in_place_of(node, a, condition) if a is b else None


@rewrite([math.pow], *SIMPLIFY, tags=["local_pow_canonicalize"])
def local_pow_specialize(fgraph: FunctionGraph, node: Apply) -> Any:
    """Small whole powers by multiplying, and half powers by the square root."""
    base, exponent = node.inputs
    value, dtype = uniform_value(exponent), node.outputs[0].dtype
    if value is None or value.dtype.kind == "c" or not abs(float(value)) <= 16:
        return None
    power, x = float(value), math.cast(base, dtype)
    if (power % 1 and abs(power) != 0.5) or (power < 0 and np.dtype(dtype).kind not in "fc"):
        return None
    result = math.sqrt(x) if power % 1 else x if power else 1
    for bit in bin(int(abs(power)))[3:]:
        result = math.sqr(result) * x if bit == "1" else math.sqr(result)
    return in_place_of(node, math.inv(result) if power < 0 else result, exponent, *[base] * (not power))


def _sparse_term(fgraph: FunctionGraph, x: Any, like: Any) -> Any:
    """For x = scale * (zeros with a part added to): the write, and its value times the scale."""
    scale = None
    if (factors := made_by(x, math.times)) and used_once(fgraph, x):
        scale, x = factors if all(factors[0].broadcastable) else factors[::-1]
        if not all(scale.broadcastable):
            return None
    inputs = made_by(x, Writing)
    if (
        inputs
        and x.type == like.type
        and used_once(fgraph, x)
        and equals(inputs[0], 0)
        and not x.owner.op.set_instead_of_inc
    ):
        return x.owner, inputs[1] if scale is None else inputs[1] * scale.dimshuffle(())
    return None


@rewrite([math.plus, math.sub], "specialize", tags=["unsafe"])
def local_IncSubtensor_serialize(fgraph: FunctionGraph, node: Apply) -> Any:
    """a + (zeros with a part added to) adds to that part of a, so that a sparse update stays sparse."""
    out = node.outputs[0]
    for base, term in [node.inputs, node.inputs[::-1]][: 2 if node.op == math.plus else 1]:
        if base.type == out.type and (found := _sparse_term(fgraph, term, out)):
            write, value = found
            return write.op(
                math.second(write.inputs[0], base), value if node.op == math.plus else -value, *write.inputs[2:]
            )
    return None
