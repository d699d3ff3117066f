"""Sums such as 1 - sigmoid(x) and 1 + erf(x), which cancel where the function nears the constant."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

from symgraph.ops import math
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import LogSoftmax, logsumexp
from symgraph.ops.special import erf, erfc, ndtr
from symgraph.ops.stable.analysis import Analysis, Steps
from symgraph.ops.stable.functions import log1mexp, log_sigmoid
from symgraph.ops.stable.movers import as_move
from symgraph.ops.tensor_op import Node


class Identity(NamedTuple):
    """A constant plus f(x) is `scale * function(x)`."""

    scale: float
    function: Callable[[Tensor], Tensor]


# By f, and then by the constant.
IDENTITIES: dict[Elemwise, dict[float, Identity]] = {
    math.exp: {-1: Identity(1, math.expm1)},
    math.expm1: {1: Identity(1, math.exp)},
    math.sigmoid: {-1: Identity(-1, lambda x: math.sigmoid(-x)), -0.5: Identity(0.5, lambda x: math.tanh(x / 2))},
    math.tanh: {1: Identity(2, lambda x: math.sigmoid(x + x)), -1: Identity(-2, lambda x: math.sigmoid(x * -2))},
    math.tanh_slope: {0: Identity(1, math.tanh_slope)},
    erf: {1: Identity(1, lambda x: erfc(-x)), -1: Identity(-1, erfc)},
    erfc: {-1: Identity(-1, erf), -2: Identity(-1, lambda x: erfc(-x))},
    ndtr: {-1: Identity(-1, lambda x: ndtr(-x)), -0.5: Identity(0.5, lambda x: erf(scaled(x, 0.5**0.5)))},
}
_ARITHMETIC = (math.plus, math.sub, math.times, math.true_div, math.sqr, math.pow)


class Affine(NamedTuple):
    """`offset + scale * function(argument)`."""

    function: Elemwise
    argument: Tensor
    offset: float = 0
    scale: float = 1

    def is_just(self, function: Elemwise) -> bool:
        return self.function == function and self.offset == 0 and self.scale == 1

    def times(self, number: float) -> Affine:
        return self._replace(offset=self.offset * number, scale=self.scale * number)

    def without_offset(self, dtype: str) -> Tensor | None:
        """The same value with nothing to cancel, if an identity gives it."""
        identity = IDENTITIES.get(self.function, {}).get(self.offset / self.scale) if self.scale else None
        if identity is None:
            return None
        return scaled(identity.function(math.cast(self.argument, dtype)), self.scale * identity.scale)


def scaled(x: Tensor, number: float) -> Tensor:
    if abs(number) == 1:
        return x if number > 0 else -x
    return x * math.like(number, x)


class Affines(Analysis[Affine]):
    """Reads a variable as `log_sigmoid` or a function of `IDENTITIES`, scaled and offset by constants."""

    def log_odds(self, log_probability: Tensor) -> Tensor | None:
        """The argument, if a variable is a `log_sigmoid`."""
        found = self(log_probability)
        return found.argument if found and found.is_just(log_sigmoid) else None

    def rule(self, x: Tensor) -> Steps[Affine]:
        node = self.scope.maker(x)
        if node is None:
            return None
        op = node.op
        if isinstance(op, Elemwise) and (op in IDENTITIES or op == log_sigmoid):
            return Affine(op, math.cast(node.inputs[0], x.dtype))
        if isinstance(op, LogSoftmax) and type(op) is LogSoftmax:
            return Affine(log_sigmoid, _softmax_log_odds(node.inputs[0], op.axis, x))
        if op == math.neg:
            found = yield node.inputs[0]
            return found and found.times(-1)
        move = as_move(x, node, self.scope)
        if move is None:
            return (yield from self._arithmetic(node)) if op in _ARITHMETIC else None
        parts: list[Affine] = []
        for source in move.sources:
            found = yield source
            if found is None or (parts and found._replace(argument=parts[0].argument) != parts[0]):
                return None
            parts.append(found)
        return parts[0]._replace(argument=move.again([part.argument for part in parts]))

    def _arithmetic(self, node: Node) -> Steps[Affine]:
        op = node.op
        a = node.inputs[0]
        b = node.inputs[-1]
        number = self.scope.number(b)
        if op == math.sqr or (op == math.pow and number == 2) or (op == math.times and a is b):
            found = yield a
            return Affine(math.tanh_slope, found.argument, 1, -1) if found and found.is_just(math.tanh) else None
        constant_is_first = number is None
        if constant_is_first:
            number = self.scope.number(a)
        if number is None or op == math.pow:
            return None
        found = yield b if constant_is_first else a
        if found is None:
            return None
        if op == math.times:
            return found.times(number)
        if op == math.true_div:
            return None if constant_is_first or not number else found.times(1 / number)
        if op == math.sub and constant_is_first:
            found = found.times(-1)
        elif op == math.sub:
            number = -number
        return found._replace(offset=found.offset + number)


def _softmax_log_odds(x: Tensor, axis: int, logarithm: Tensor) -> Tensor:
    """The argument whose sigmoid is the softmax of x. A probability near 1 is compared with the sum of the others."""
    dominates = logarithm > log(0.75)
    others = logsumexp(math.switch(dominates, math.like(-inf, x), x), axis, keepdims=True)
    return math.switch(dominates, x - others, logarithm - log1mexp(logarithm))
