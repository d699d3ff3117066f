"""Algebra. The rewrites tagged "unsafe" can hide a NaN or an infinity, or change the sign of a zero."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.dot import BatchedDot, Dot
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.nnet.conv import BaseAbstractConv
from symgraph.ops.nnet.windows import WindowMax
from symgraph.ops.rows import masked_mul, strong_div, strong_mul
from symgraph.ops.static import is_single, uniform_value
from symgraph.ops.subtensor import Writing
from symgraph.ops.tensor_op import Node, made_by
from symgraph.opt.folding import SIMPLIFY
from symgraph.opt.match import argument, both_orders, equals, in_place_of, operands, used_once
from symgraph.opt.registry import rewrite

LARGEST_POWER = 16  # that is worked out by multiplying


def _orders(node: Node) -> tuple[Tensors, ...]:
    """The two operands, and if the op is commutative also swapped."""
    return both_orders(node.inputs) if node.op in (math.plus, math.times) else (node.inputs,)


def _without_zero(node: Node, is_neutral: Callable[[np.ndarray, int], bool]) -> Tensor | None:
    """x + 0, x - 0 and 0 - x, if `is_neutral` accepts the zero, given its value and its position."""
    for position in (1, 0):
        zero = node.inputs[position]
        value = uniform_value(zero)
        if value is not None and value == 0 and is_neutral(value, position):
            x = math.cast(node.inputs[1 - position], node.outputs[0].dtype)
            return in_place_of(node, -x if node.op == math.sub and position == 0 else x, zero)
    return None


@rewrite([math.plus, math.sub], *SIMPLIFY, tags=["local_add_canonizer"])
def local_add_specialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Among floats, only adding -0.0 and taking away 0.0 leave the sign of a zero as it is."""
    element = node.outputs[0].type.element

    def is_neutral(zero: np.ndarray, position: int) -> bool:
        is_taken_away = node.op == math.sub and position == 1
        return element.is_discrete or (element.is_float and bool(np.signbit(zero)) != is_taken_away)

    return _without_zero(node, is_neutral)


@rewrite([math.plus, math.sub], *SIMPLIFY, tags=["unsafe", "local_add_canonizer", "local_add_specialize"])
def local_add_any_zero(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    return _without_zero(node, lambda zero, position: True)


@rewrite([strong_mul, masked_mul, strong_div], *SIMPLIFY, tags=["local_mul_switch_sink", "local_div_switch_sink"])
def local_strong_zero(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """With a known operand, a product or quotient that absorbs infinities is zero, or an ordinary one."""
    for position, x in enumerate(node.inputs):
        value = uniform_value(x)
        if value is None:
            continue
        if value == 0 and (position == 0 or node.op == masked_mul):
            return in_place_of(node, 0, *node.inputs)
        if value != 0 and np.isfinite(value):
            a, b = [math.cast(y, node.outputs[0].dtype) for y in node.inputs]
            return a / b if node.op == strong_div else a * b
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


def _known_power(node: Node) -> float | None:
    value = uniform_value(node.inputs[1])
    return None if value is None or np.iscomplexobj(value) else float(value)


@rewrite([math.pow], *SIMPLIFY, tags=["local_pow_canonicalize"])
def local_pow_specialize(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Small whole powers by multiplying."""
    base, exponent = node.inputs
    dtype = node.outputs[0].type.element
    power = _known_power(node)
    if power == 0:
        return in_place_of(node, 1, exponent, base)
    if power == -1 and dtype.is_continuous:
        return in_place_of(node, math.inv(math.cast(base, dtype)), exponent)
    if power is None or not (power.is_integer() and 0 < power <= LARGEST_POWER):
        return None
    return in_place_of(node, _whole_power(math.cast(base, dtype), int(power)), exponent)


@rewrite([math.pow], *SIMPLIFY, tags=["unsafe", "local_pow_canonicalize", "local_pow_specialize"])
def local_pow_by_inverse_or_root(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """The inverse of a power flushes subnormal results to 0, and a square root differs at -0.0 and -inf."""
    base, exponent = node.inputs
    dtype = node.outputs[0].type.element
    power = _known_power(node)
    if power is None or dtype.is_discrete:
        return None
    if abs(power) == 0.5:
        result = math.sqrt(math.cast(base, dtype))
    elif power.is_integer() and -LARGEST_POWER <= power < 0:
        result = _whole_power(math.cast(base, dtype), int(-power))
    else:
        return None
    return in_place_of(node, math.inv(result) if power < 0 else result, exponent)


@rewrite([math.sigmoid_slope, math.tanh_slope], "specialize", tags=["unsafe"])
def local_slope_from_activation(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """A hidden layer's activation is stored for the next layer's gradient anyway.

    Taking the slope from it, and not from its argument, halves that memory. Slopes below the dtype's epsilon become 0.
    """
    [x] = node.inputs
    function = math.sigmoid if node.op == math.sigmoid_slope else math.tanh
    activations = [reader.out for reader in fgraph.readers(x) if reader.op == function]
    readers = [reader for activation in activations for reader in fgraph.readers(activation)]
    if not any(isinstance(reader.op, Dot | BatchedDot | BaseAbstractConv | WindowMax) for reader in readers):
        return None
    z = function(x)
    return z * (1 - z) if function == math.sigmoid else 1 - math.sqr(z)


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
