"""Algebra. The rewrites tagged "unsafe" can hide a NaN or an infinity."""

from __future__ import annotations

import numpy as np

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import Writing
from symgraph.ops.tensor_op import Node, made_by
from symgraph.opt.folding import SIMPLIFY
from symgraph.opt.match import argument, both_orders, equals, in_place_of, is_single, operands, used_once
from symgraph.opt.registry import rewrite

LARGEST_POWER = 16  # that is worked out by multiplying


def _orders(node: Node) -> tuple[Tensors, ...]:
    """The two operands, and if the op is commutative also swapped."""
    return both_orders(node.inputs) if node.op in (math.plus, math.times) else (node.inputs,)


@rewrite([math.plus, math.sub], *SIMPLIFY, tags=["local_add_canonizer"])
def local_add_specialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """x + 0, x - 0 and 0 - x."""
    a, b = node.inputs
    if equals(b, 0):
        return in_place_of(node, a, b)
    if equals(a, 0):
        result = b if node.op == math.plus else -math.cast(b, node.outputs[0].dtype)
        return in_place_of(node, result, a)
    return None


@rewrite([math.times, math.true_div], *SIMPLIFY, tags=["local_mul_canonizer"])
def local_mul_specialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """x * 1, x * -1, x / 1 and x / -1."""
    for x, factor in _orders(node):
        value = uniform_value(factor)
        if value is not None and (value == 1 or value == -1):
            x = math.cast(x, node.outputs[0].dtype)
            return in_place_of(node, x if value == 1 else -x, factor)
    return None


@rewrite([math.true_div], "specialize")
def local_div_to_mul(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Dividing by a power of two is exactly multiplying by its inverse, which is quicker."""
    x, divisor = node.inputs
    dtype = node.outputs[0].dtype
    value = uniform_value(divisor)
    if value is None or dtype not in (FLOAT32, FLOAT64):
        return None
    size = abs(float(value))
    mantissa, _ = np.frexp(size)
    if mantissa != 0.5 or not 2.0**-64 < size < 2.0**64:
        return None
    return in_place_of(node, math.cast(x, dtype) * np.asarray(1 / float(value), dtype), divisor)


@rewrite([math.times], *SIMPLIFY, tags=["unsafe"])
def local_mul_zero(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    return in_place_of(node, 0, *node.inputs) if any(equals(x, 0) for x in node.inputs) else None


@rewrite([math.true_div], *SIMPLIFY, tags=["unsafe"])
def local_zero_div(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    return in_place_of(node, 0, *node.inputs) if equals(node.inputs[0], 0) else None


@rewrite([math.sub, math.true_div], *SIMPLIFY, tags=["unsafe"])
def local_self_cancel(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """x - x and x / x."""
    a, b = node.inputs
    if a is not b:
        return None
    return in_place_of(node, 1 if node.op == math.true_div else 0, a)


@rewrite([math.neg], *SIMPLIFY)
def local_neg_neg(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    return argument(node.inputs[0], math.neg)


@rewrite([math.switch], *SIMPLIFY)
def local_useless_switch(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """A switch whose condition is known, or whose branches are one."""
    condition, a, b = node.inputs
    value = uniform_value(condition)
    if value is None:
        return in_place_of(node, a, condition) if a is b else None
    taken, other = (a, b) if value else (b, a)
    return in_place_of(node, taken, condition, other)


def _whole_power(x: Tensor, power: int) -> Tensor:
    """Square and multiply, for a power of 1 or more."""
    result = x
    for bit in f"{power:b}"[1:]:
        result = math.sqr(result)
        if bit == "1":
            result = result * x
    return result


@rewrite([math.pow], *SIMPLIFY, tags=["local_pow_canonicalize"])
def local_pow_specialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Small whole powers by multiplying, and half powers by the square root."""
    base, exponent = node.inputs
    dtype = node.outputs[0].type.element
    value = uniform_value(exponent)
    if value is None or np.iscomplexobj(value):
        return None
    power = float(value)
    if power == 0:
        return in_place_of(node, 1, exponent, base)
    if power < 0 and dtype.is_discrete:
        return None
    if abs(power) == 0.5:
        result = math.sqrt(math.cast(base, dtype))
    elif power.is_integer() and abs(power) <= LARGEST_POWER:
        result = _whole_power(math.cast(base, dtype), int(abs(power)))
    else:
        return None
    return in_place_of(node, math.inv(result) if power < 0 else result, exponent)


def _part_added_to_zeros(fgraph: FunctionGraph, x: Tensor) -> Apply[Writing, Tensor] | None:
    write = made_by(x, Writing)
    if write is None or write.op.set_instead_of_inc:
        return None
    return write if used_once(fgraph, x) and equals(write.inputs[0], 0) else None


def _sparse_term(fgraph: FunctionGraph, x: Tensor) -> tuple[Apply[Writing, Tensor], Tensor] | None:
    """For x = scale * (zeros with a part added to): the write, and its value times the scale."""
    factors = operands(x, math.times)
    if not (factors and used_once(fgraph, x)):
        write = _part_added_to_zeros(fgraph, x)
        return None if write is None else (write, write.inputs[1])
    scale, sparse = factors if is_single(factors[0]) else factors[::-1]
    write = _part_added_to_zeros(fgraph, sparse) if is_single(scale) else None
    return None if write is None else (write, write.inputs[1] * scale.dimshuffle(()))


@rewrite([math.plus, math.sub], "specialize", tags=["unsafe"])
def local_IncSubtensor_serialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """a + (zeros with a part added to) adds to that part of a, so that a sparse update stays sparse."""
    kind = node.outputs[0].type
    for base, term in _orders(node):
        found = _sparse_term(fgraph, term)
        if found is None:
            continue
        write, value = found
        if base.type.agrees_with(kind) and write.outputs[0].type.agrees_with(kind):
            zeros, _, *indices = write.inputs
            return write.op(math.second(zeros, base), value if node.op == math.plus else -value, *indices)
    return None
