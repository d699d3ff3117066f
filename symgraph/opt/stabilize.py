"""Rewrites that keep results finite where the expression as written would overflow or lose everything."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.nnet.softmax import LogSoftmax, Softmax, logsumexp
from symgraph.ops.reduce import Sum
from symgraph.ops.subtensor import Reading, Writing, reader
from symgraph.opt.match import equals, in_place_of, made_by
from symgraph.opt.registry import rewrite

REACH = 4  # how deep a product is searched for factors that cancel


def _is_one(x: Any) -> bool:
    return all(x.broadcastable) and equals(x, 1)


def _one_plus(x: Any) -> Any:
    """y, if x is 1 + y."""
    terms = made_by(x, math.plus) or ()
    return next((b for a, b in (terms, terms[::-1]) if _is_one(a)), None) if terms else None


def _one_minus(x: Any) -> Any:
    terms = made_by(x, math.sub)
    return terms[1] if terms and _is_one(terms[0]) else None


def _argument(x: Any, op: Any) -> Any:
    return None if x is None else (made_by(x, op) or [None])[0]


def _widened(x: Any, node: Apply) -> Any:
    return math.cast(x, node.outputs[0].dtype)


@rewrite([math.log], "stabilize")
def local_log1p(fgraph: FunctionGraph, node: Apply) -> Any:
    """log(1 + x) and log(1 - x)."""
    if (x := _one_plus(node.inputs[0])) is not None and x.dtype[0] == "f":
        return in_place_of(node, math.log1p(_widened(x, node)))
    if (x := _one_minus(node.inputs[0])) is not None and x.dtype[0] == "f":
        return in_place_of(node, math.log1p(-_widened(x, node)))
    return None


@rewrite([math.sub], "stabilize")
def local_expm1(fgraph: FunctionGraph, node: Apply) -> Any:
    x = _argument(node.inputs[0], math.exp)
    return in_place_of(node, math.expm1(_widened(x, node))) if x is not None and _is_one(node.inputs[1]) else None


@rewrite([math.log1p], "stabilize")
def local_log1pexp_to_softplus(fgraph: FunctionGraph, node: Apply) -> Any:
    x = _argument(node.inputs[0], math.exp)
    return None if x is None or x.dtype[0] == "c" else in_place_of(node, math.softplus(x))


@rewrite([math.sub], "stabilize")
def local_1msigmoid(fgraph: FunctionGraph, node: Apply) -> Any:
    """1 - sigmoid(x) is sigmoid(-x), where it is a logarithm's argument or a divisor, and so must not round to 0."""
    x, out = _argument(_one_minus(node.outputs[0]), math.sigmoid), node.outputs[0]
    if x is None or not any(
        (getattr(n, "op", None), k) in ((math.log, 0), (math.true_div, 1)) for n, k in fgraph.clients[out]
    ):
        return None
    return in_place_of(node, math.sigmoid(-_widened(x, node)))


@rewrite([math.true_div, math.inv], "stabilize", tags=["local_inv_1_plus_exp"])
def local_exp_over_1_plus_exp(fgraph: FunctionGraph, node: Apply) -> Any:
    """1 / (1 + exp(x)) and exp(x) / (1 + exp(x)) are sigmoids."""
    e = _one_plus(node.inputs[-1])
    if (x := _argument(e, math.exp)) is None or x.dtype[0] == "c":
        return None
    if node.op == math.inv or _is_one(node.inputs[0]):
        return in_place_of(node, math.sigmoid(-_widened(x, node)))
    return in_place_of(node, math.sigmoid(_widened(x, node))) if node.inputs[0] is e else None


@rewrite([math.log], "stabilize")
def local_logsigm_to_softplus(fgraph: FunctionGraph, node: Apply) -> Any:
    x = _argument(node.inputs[0], math.sigmoid)
    return None if x is None else in_place_of(node, -math.softplus(-_widened(x, node)))


@rewrite([math.log], "stabilize")
def local_logsoftmax(fgraph: FunctionGraph, node: Apply) -> Any:
    """log(softmax(x)), also where a part of the softmax is picked first."""
    [p] = node.inputs
    picked = made_by(p, Reading)
    whole = picked[0] if picked else p
    if not made_by(whole, Softmax):
        return None
    result = LogSoftmax(whole.owner.op.axis)(whole.owner.inputs[0])
    return p.owner.op(result, *picked[1:]) if picked else result


@rewrite([math.log], "stabilize")
def local_log_sum_exp(fgraph: FunctionGraph, node: Apply) -> Any:
    [outer] = node.inputs
    total = (made_by(outer, DimShuffle) or [outer])[0]
    x = _argument(_argument(total, Sum), math.exp)
    # What logsumexp builds is already safe, and must not be rewritten again.
    if x is None or x.dtype[0] == "c" or getattr(total.tag, "shifted", False):
        return None
    result = logsumexp(x, total.owner.op.axis)
    return in_place_of(node, result if total is outer else outer.owner.op(result))


@rewrite([math.log], "stabilize")
def local_log_add(fgraph: FunctionGraph, node: Apply) -> Any:
    """log(exp(a) + exp(b))."""
    a, b = (_argument(term, math.exp) for term in made_by(node.inputs[0], math.plus) or (None, None))
    if a is None or b is None or node.outputs[0].dtype[0] == "c":
        return None
    a, b = _widened(a, node), _widened(b, node)
    return in_place_of(node, math.maximum(a, b) + math.softplus(math.switch(math.eq(a, b), 0, -abs(a - b))))


@rewrite([math.times, math.true_div], "stabilize", tags=["unsafe", "local_div_switch_sink"])
def local_mul_switch_sink(fgraph: FunctionGraph, node: Apply) -> Any:
    """switch(c, a, 0) * y is switch(c, a * y, 0): the gradient of a branch that is not taken may be NaN."""
    for position, x in enumerate(node.inputs[: 2 if node.op == math.times else 1]):
        negated = made_by(x, math.neg)
        if (parts := made_by(negated[0] if negated else x, math.switch)) and x.dtype[0] == "f":
            for zero, live in ((1, 2), (2, 1)):
                if all(parts[zero].broadcastable) and equals(parts[zero], 0):
                    value = math.cast(parts[live], x.dtype)
                    operands, branches = list(node.inputs), list(parts)
                    operands[position] = -value if negated else value
                    branches[live] = node.op(*operands)
                    return in_place_of(node, math.switch(*branches))
    return None


class Product(NamedTuple):
    negative: bool
    above: list[Any]
    below: list[Any]

    def build(self, dtype: str) -> Any:
        factors = [math.cast(x, dtype) for x in self.above] or [math.cast(1, dtype)]
        result = reduce(math.true_div, self.below, reduce(math.times, factors))
        return -result if self.negative else result


def _factors(root: Any) -> Product:
    negative, sides = False, ([], [])  # type: ignore[var-annotated]
    stack = [(root, 0, 0)]
    while stack:
        x, side, depth = stack.pop()
        op = x.owner.op if x.owner and depth < REACH and x.dtype == root.dtype else None
        if op in (math.times, math.true_div, math.neg, math.inv):
            negative ^= op == math.neg
            flips = [op == math.inv, op == math.true_div]
            stack += [
                (y, side ^ flip, depth + (op != math.neg)) for y, flip in zip(x.owner.inputs, flips, strict=False)
            ]
        else:
            sides[side].insert(0, x)
    return Product(negative, *sides)


def _cancelled(x: Any, factor: Any, depth: int = 0) -> Any:
    """x * factor with a division by `factor` taken out of x, through sums and scatters; None if x has none."""
    if x.owner is None or depth > REACH or x.dtype[0] != "f":
        return None
    op, inputs = x.owner.op, x.owner.inputs
    if op == math.second:  # what is left of adding zeros
        new = _cancelled(inputs[1], factor, depth + 1)
        return None if new is None else op(inputs[0], new)
    if op in (math.plus, math.sub):
        terms = [_cancelled(term, factor, depth + 1) for term in inputs]
        if terms == [None, None]:
            return None
        return op(*(old * factor if new is None else new for old, new in zip(inputs, terms, strict=True)))
    if isinstance(op, Writing) and not op.set_instead_of_inc and equals(inputs[0], 0) and x.type == factor.type:
        for divisor in _factors(inputs[1]).below:  # the gradient of log(factor[indices])
            if divisor.owner and (divisor.owner.op, *divisor.owner.inputs) == (
                reader(op.idx_list),
                factor,
                *inputs[2:],
            ):
                return op(inputs[0], _cancelled(inputs[1], divisor, depth + 1), *inputs[2:])
        return None
    product = _factors(x)
    if any(factor is y for y in product.below):
        product.below.remove(factor)
        result = product.build(x.dtype)
        return result if result.broadcastable == (x * factor).broadcastable else math.second(factor, result)
    for position, y in enumerate(product.above):
        if y is not x and (new := _cancelled(y, factor, depth + 1)) is not None:
            product.above[position] = new
            return product.build(x.dtype)
    return None


def _stable_complement(fgraph: FunctionGraph, x: Any) -> Any:
    """The graph's sigmoid(-z), if it has one and x is 1 - sigmoid(z)."""
    found = _argument(_one_minus(x), math.sigmoid)
    for op in (math.neg, math.sigmoid):
        readers = fgraph.clients.get(found, ())
        found = next((node.outputs[0] for node, _ in readers if getattr(node, "op", None) == op), None)
    return found if found is not None and found.type == x.type else None


@rewrite([math.times], "stabilize", tags=["unsafe", "local_logsoftmax_grad", "local_sigm_times_exp"])
def local_cancel_probability(fgraph: FunctionGraph, node: Apply) -> Any:
    """(g / p) * p, where p is a sigmoid, softmax or exp that may have rounded to 0: the gradient of log(p)."""
    for x, p in (node.inputs, node.inputs[::-1]):
        p = _stable_complement(fgraph, p) or p
        if p.owner and (p.owner.op in (math.sigmoid, math.exp) or isinstance(p.owner.op, Softmax)):
            if (result := _cancelled(x, p)) is not None:
                return in_place_of(node, result)
    return None


def _are_opposite(a: Any, b: Any) -> bool:
    return _argument(a, math.neg) is b or _argument(b, math.neg) is a


@rewrite([math.times], "stabilize")
def local_softplus_grad(fgraph: FunctionGraph, node: Apply) -> Any:
    """(g / (1 + exp(x))) * exp(x), the gradient of log(1 + exp(x)), is g * sigmoid(x).

    So is what an earlier rewrite makes of it when g is 1: sigmoid(-x) * exp(x).
    """
    for x, e in (node.inputs, node.inputs[::-1]):
        if (z := _argument(e, math.exp)) is not None and z.dtype[0] == "f":
            if quotient := made_by(x, math.true_div):
                if _one_plus(quotient[1]) is e:
                    return in_place_of(node, quotient[0] * math.sigmoid(z))
            elif (w := _argument(x, math.sigmoid)) is not None and _are_opposite(w, z):
                return in_place_of(node, math.sigmoid(z))
    return None


@rewrite([math.times], "stabilize")
def local_log_sum_exp_grad(fgraph: FunctionGraph, node: Apply) -> Any:
    """(g / sum(exp(x))) * exp(x), the gradient of log(sum(exp(x))), is g * exp(x - logsumexp(x))."""
    for scale, e in (node.inputs, node.inputs[::-1]):
        quotient = (made_by(scale, DimShuffle) or [scale])[0]
        x, parts = _argument(e, math.exp), made_by(quotient, math.true_div)
        if x is None or parts is None or x.dtype[0] != "f":
            continue
        total = (made_by(parts[1], DimShuffle) or [parts[1]])[0]
        if _argument(total, Sum) is not e or getattr(total.tag, "shifted", False):
            continue
        order = list(range(total.ndim))  # where the sum's axes end up must be where they came from
        for shuffled, source in ((parts[1], total), (scale, quotient)):
            order = order if shuffled is source else [k if k == "x" else order[k] for k in shuffled.owner.op.new_order]
        axes, kept = total.owner.op.axis, iter(range(total.ndim))
        if order == ["x" if k in axes else next(kept) for k in range(x.ndim)]:
            g = parts[0] if scale is quotient else parts[0].dimshuffle(scale.owner.op.new_order)
            return in_place_of(node, g * math.exp(x - logsumexp(x, axes, keepdims=True)))
    return None
