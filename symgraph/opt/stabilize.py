"""Rewrites that keep results finite where the expression as written would overflow or lose everything."""

from __future__ import annotations

from functools import reduce
from typing import Literal, NamedTuple

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.graph.op import Op
from symgraph.ops import math
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import LogSoftmax, Softmax, logsumexp
from symgraph.ops.reduce import Sum
from symgraph.ops.subtensor import Reading, Writing, reader
from symgraph.ops.tensor_op import Node, is_node_of, made_by
from symgraph.opt.match import argument, both_orders, equals, in_place_of, is_single, operands, unshuffled, with_inputs
from symgraph.opt.registry import rewrite

REACH = 4  # how deep a product is searched for factors that cancel


def _is_number(x: Tensor, number: float) -> bool:
    return is_single(x) and equals(x, number)


def _one_plus(x: Tensor) -> Tensor | None:
    """y, if x is 1 + y."""
    for one, y in both_orders(operands(x, math.plus)):
        if _is_number(one, 1):
            return y
    return None


def _one_minus(x: Tensor) -> Tensor | None:
    """y, if x is 1 - y."""
    terms = operands(x, math.sub)
    return terms[1] if terms and _is_number(terms[0], 1) else None


def _real_exponent(e: Tensor | None) -> Tensor | None:
    """x, if e is exp(x) and x is not complex."""
    x = argument(e, math.exp)
    return None if x is None or x.type.element.is_complex else x


def _unshifted_sum(total: Tensor) -> Apply[Sum, Tensor] | None:
    """The Sum that made `total`. What logsumexp builds is already safe, and must not be rewritten again."""
    return None if getattr(total.tag, "shifted", False) else made_by(total, Sum)


def _widened(x: Tensor, node: Node) -> Tensor:
    return math.cast(x, node.outputs[0].dtype)


# Values


@rewrite([math.log], "stabilize")
def local_log1p(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """log(1 + x) and log(1 - x)."""
    x = _one_plus(node.inputs[0])
    if x is not None and x.type.element.is_float:
        return in_place_of(node, math.log1p(_widened(x, node)))
    x = _one_minus(node.inputs[0])
    if x is not None and x.type.element.is_float:
        return in_place_of(node, math.log1p(-_widened(x, node)))
    return None


@rewrite([math.sub], "stabilize")
def local_expm1(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """exp(x) - 1."""
    x = argument(node.inputs[0], math.exp)
    if x is None or not _is_number(node.inputs[1], 1):
        return None
    return in_place_of(node, math.expm1(_widened(x, node)))


@rewrite([math.log1p], "stabilize")
def local_log1pexp_to_softplus(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    x = _real_exponent(node.inputs[0])
    return None if x is None else in_place_of(node, math.softplus(x))


@rewrite([math.sub], "stabilize")
def local_1msigmoid(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """1 - sigmoid(x) is sigmoid(-x), where it is a logarithm's argument or a divisor, and so must not round to 0."""
    [out] = node.outputs
    x = argument(_one_minus(out), math.sigmoid)
    if x is None:
        return None
    for client, position in fgraph.clients[out]:
        if client != OUTPUT and (client.op, position) in ((math.log, 0), (math.true_div, 1)):
            return in_place_of(node, math.sigmoid(-_widened(x, node)))
    return None


@rewrite([math.true_div, math.inv], "stabilize", tags=["local_inv_1_plus_exp"])
def local_exp_over_1_plus_exp(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """1 / (1 + exp(x)) and exp(x) / (1 + exp(x)) are sigmoids."""
    e = _one_plus(node.inputs[-1])
    x = _real_exponent(e)
    if x is None:
        return None
    if node.op == math.inv or _is_number(node.inputs[0], 1):
        return in_place_of(node, math.sigmoid(-_widened(x, node)))
    return in_place_of(node, math.sigmoid(_widened(x, node))) if node.inputs[0] is e else None


@rewrite([math.log], "stabilize")
def local_logsigm_to_softplus(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    x = argument(node.inputs[0], math.sigmoid)
    return None if x is None else in_place_of(node, -math.softplus(-_widened(x, node)))


@rewrite([math.log], "stabilize")
def local_logsoftmax(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """log(softmax(x)), also where a part of the softmax is picked first."""
    [p] = node.inputs
    picking = made_by(p, Reading)
    softmax = made_by(p if picking is None else picking.inputs[0], Softmax)
    if softmax is None:
        return None
    result = LogSoftmax(softmax.op.axis)(softmax.inputs[0])
    return result if picking is None else with_inputs(picking, [result, *picking.inputs[1:]])


@rewrite([math.log], "stabilize")
def local_log_sum_exp(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """log(sum(exp(x))), also where the sum's axes are shuffled first."""
    [total] = node.inputs
    summing = _unshifted_sum(unshuffled(total))
    if summing is None or (x := _real_exponent(summing.inputs[0])) is None:
        return None
    result = logsumexp(x, summing.op.axes)
    shuffle = made_by(total, DimShuffle)
    return in_place_of(node, result if shuffle is None else shuffle.op(result))


@rewrite([math.log], "stabilize")
def local_log_add(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """log(exp(a) + exp(b))."""
    terms = operands(node.inputs[0], math.plus)
    if not terms:
        return None
    a, b = map(_real_exponent, terms)
    if a is None or b is None:
        return None
    a = _widened(a, node)
    b = _widened(b, node)
    gap = math.switch(math.eq(a, b), 0, -abs(a - b))  # equal infinities have no difference
    return in_place_of(node, math.maximum(a, b) + math.softplus(gap))


# Gradients


@rewrite([math.times, math.true_div], "stabilize", tags=["unsafe", "local_div_switch_sink"])
def local_mul_switch_sink(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> Tensor | None:
    """switch(c, a, 0) * y is switch(c, a * y, 0): the gradient of a branch that is not taken may be NaN."""
    factors = node.inputs if node.op == math.times else node.inputs[:1]
    for position, x in enumerate(factors):
        negated = argument(x, math.neg)
        choice = operands(x if negated is None else negated, math.switch)
        if not choice or not x.type.element.is_float:
            continue
        for zero, live in ((1, 2), (2, 1)):
            if _is_number(choice[zero], 0):
                value = math.cast(choice[live], x.dtype)
                inputs = list(node.inputs)
                inputs[position] = value if negated is None else -value
                branches = list(choice)
                branches[live] = node.op(*inputs)
                return in_place_of(node, math.switch(*branches))
    return None


class Product(NamedTuple):
    """The product of `above` over that of `below`, with a sign."""

    negative: bool
    above: list[Tensor]
    below: list[Tensor]

    def build(self, dtype: str) -> Tensor:
        factors = [math.cast(x, dtype) for x in self.above] or [math.cast(1, dtype)]
        result = reduce(math.true_div, self.below, reduce(math.times, factors))
        return -result if self.negative else result


class _Factor(NamedTuple):
    value: Tensor
    divides: bool = False
    depth: int = 0


def _as_product(root: Tensor) -> Product:
    """`root`, taken apart as far as `REACH`."""
    negative = False
    above: list[Tensor] = []
    below: list[Tensor] = []
    stack = [_Factor(root)]
    while stack:
        x, divides, depth = stack.pop()
        node = made_by(x, Elemwise) if depth < REACH and x.dtype == root.dtype else None
        if node is None or node.op not in (math.times, math.true_div, math.neg, math.inv):
            side = below if divides else above
            side.insert(0, x)
        elif node.op == math.neg:
            negative = not negative
            stack.append(_Factor(node.inputs[0], divides, depth))
        else:
            *first, last = node.inputs
            stack += [_Factor(y, divides, depth + 1) for y in first]
            stack.append(_Factor(last, divides if node.op == math.times else not divides, depth + 1))
    return Product(negative, above, below)


def _cancelled(x: Tensor, factor: Tensor, depth: int = 0) -> Tensor | None:
    """x * factor with a division by `factor` taken out of x, through sums and scatters; None if x has none."""
    node = x.owner
    if node is None or depth > REACH or not x.type.element.is_float:
        return None
    if fill := operands(x, math.second):  # what is left of adding zeros
        new = _cancelled(fill[1], factor, depth + 1)
        return None if new is None else math.second(fill[0], new)
    if is_node_of(node, Elemwise) and node.op in (math.plus, math.sub):
        return _cancelled_in_sum(node, factor, depth)
    if is_node_of(node, Writing):
        return _cancelled_in_scatter(node, factor, depth)
    return _cancelled_in_product(x, factor, depth)


def _cancelled_in_sum(node: Apply[Elemwise, Tensor], factor: Tensor, depth: int) -> Tensor | None:
    terms = [_cancelled(term, factor, depth + 1) for term in node.inputs]
    if all(term is None for term in terms):
        return None
    return node.op(*[old * factor if new is None else new for old, new in zip(node.inputs, terms, strict=True)])


def _cancelled_in_scatter(node: Apply[Writing, Tensor], factor: Tensor, depth: int) -> Tensor | None:
    """The gradient of log(factor[indices]) adds g / factor[indices] to that part of an array of zeros."""
    base, value, *indices = node.inputs
    if node.op.set_instead_of_inc or not equals(base, 0) or not node.outputs[0].type.agrees_with(factor.type):
        return None
    for divisor in _as_product(value).below:
        picking = divisor.owner
        if picking is not None and picking.op == reader(node.op.idx_list) and picking.inputs == [factor, *indices]:
            new = _cancelled(value, divisor, depth + 1)
            return None if new is None else node.op(base, new, *indices)
    return None


def _cancelled_in_product(x: Tensor, factor: Tensor, depth: int) -> Tensor | None:
    product = _as_product(x)
    if factor in product.below:
        product.below.remove(factor)
        result = product.build(x.dtype)
        return result if result.broadcastable == (x * factor).broadcastable else math.second(factor, result)
    for position, y in enumerate(product.above):
        if y is not x and (new := _cancelled(y, factor, depth + 1)) is not None:
            product.above[position] = new
            return product.build(x.dtype)
    return None


def _existing(fgraph: FunctionGraph, op: Op[Tensor], x: Tensor | None) -> Tensor | None:
    """The graph's op(x), if it has one."""
    if x is not None:
        for node in fgraph.readers(x):
            if is_node_of(node, Elemwise) and node.op == op:
                return node.outputs[0]
    return None


def _stable_form(fgraph: FunctionGraph, x: Tensor) -> Tensor:
    """The graph's sigmoid(-z), if it has one and x is 1 - sigmoid(z); else x."""
    z = argument(_one_minus(x), math.sigmoid)
    found = _existing(fgraph, math.sigmoid, _existing(fgraph, math.neg, z))
    return found if found is not None and found.type.agrees_with(x.type) else x


def _may_round_to_zero(p: Tensor) -> bool:
    node = p.owner
    return node is not None and (node.op in (math.sigmoid, math.exp) or isinstance(node.op, Softmax))


@rewrite([math.times], "stabilize", tags=["unsafe", "local_logsoftmax_grad", "local_sigm_times_exp"])
def local_cancel_probability(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """(g / p) * p, where p is a sigmoid, softmax or exp that may have rounded to 0: the gradient of log(p)."""
    for x, p in both_orders(node.inputs):
        p = _stable_form(fgraph, p)
        if _may_round_to_zero(p) and (result := _cancelled(x, p)) is not None:
            return in_place_of(node, result)
    return None


def _are_opposite(a: Tensor, b: Tensor) -> bool:
    return argument(a, math.neg) is b or argument(b, math.neg) is a


@rewrite([math.times], "stabilize")
def local_softplus_grad(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """(g / (1 + exp(x))) * exp(x), the gradient of log(1 + exp(x)), is g * sigmoid(x).

    So is what an earlier rewrite makes of it when g is 1: sigmoid(-x) * exp(x).
    """
    for scale, e in both_orders(node.inputs):
        x = argument(e, math.exp)
        if x is None or not x.type.element.is_float:
            continue
        quotient = operands(scale, math.true_div)
        if quotient and _one_plus(quotient[1]) is e:
            return in_place_of(node, quotient[0] * math.sigmoid(x))
        under_sigmoid = argument(scale, math.sigmoid)
        if under_sigmoid is not None and _are_opposite(under_sigmoid, x):
            return in_place_of(node, math.sigmoid(x))
    return None


def _restores_axes(summing: Apply[Sum, Tensor], *shuffled: Tensor) -> bool:
    """Whether the shuffles behind `shuffled`, taken in turn, put the axes of a sum back where they came from."""
    summed = summing.op.axes
    ndim = summing.inputs[0].ndim
    origins: list[int | Literal["x"]] = [k for k in range(ndim) if k not in summed]
    for x in shuffled:
        if shuffle := made_by(x, DimShuffle):
            origins = [k if k == "x" else origins[k] for k in shuffle.op.new_order]
    return origins == ["x" if k in summed else k for k in range(ndim)]


@rewrite([math.times], "stabilize")
def local_log_sum_exp_grad(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """(g / sum(exp(x))) * exp(x), the gradient of log(sum(exp(x))), is g * exp(x - logsumexp(x))."""
    for scale, e in both_orders(node.inputs):
        x = argument(e, math.exp)
        if x is None or not x.type.element.is_float:
            continue
        quotient = operands(unshuffled(scale), math.true_div)
        if not quotient:
            continue
        g, total = quotient
        summing = _unshifted_sum(unshuffled(total))
        if summing is None or summing.inputs[0] is not e or not _restores_axes(summing, total, scale):
            continue
        if shuffle := made_by(scale, DimShuffle):
            g = g.dimshuffle(shuffle.op.new_order)
        return in_place_of(node, g * math.exp(x - logsumexp(x, summing.op.axes, keepdims=True)))
    return None
