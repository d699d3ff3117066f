"""Finds the exponentials in a value, and takes them out of it: see `Split`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from math import inf, log

from symgraph.graph.basic import Apply, Variable
from symgraph.ops import math
from symgraph.ops.cumulative import CumOp, cumsum
from symgraph.ops.dot import Dot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.linalg.solve import Det, slogdet
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import LogSoftmax, Softmax
from symgraph.ops.reduce import CAReduce, Max, Min, Prod, Sum
from symgraph.ops.rows import strong_mul
from symgraph.ops.scan.op import Scan, stack_of
from symgraph.ops.shape import Shape_i
from symgraph.ops.special import erfc, log_erfc, log_half_erfc, log_ndtr, ndtr
from symgraph.ops.stable import split
from symgraph.ops.stable.analysis import Analysis, Steps
from symgraph.ops.stable.cancellation import Affines, scaled
from symgraph.ops.stable.functions import log_sigmoid, log_softplus, logaddexp
from symgraph.ops.stable.loops import Recipe, given_from_outside, rows_of, with_recipes
from symgraph.ops.stable.movers import Move, as_move, filled
from symgraph.ops.stable.split import Split, coefficient, exponential, log_magnitude, logarithm, nan_where, number_like
from symgraph.ops.static import is_single
from symgraph.ops.tensor_op import Node
from symgraph.ops.type import as_tensor_variable, is_tensor

_ONE = Split()
_MOST_FACTORS = 32

# The functions that are exponentials in one of their tails.
ATOMS: dict[Elemwise, Callable[[Tensor], Split | None]] = {
    math.exp: exponential,
    math.exp2: lambda x: exponential(scaled(x, log(2))),
    math.expm1: lambda x: split.total(exponential(x), Split(scale=-1), x),
    math.cosh: lambda x: Split(logaddexp(x, -x), scale=0.5, large=True),
    math.sinh: lambda x: _halved(split.total(exponential(x), exponential(-x)._replace(scale=-1), x)),
    math.sigmoid: lambda x: Split(log_sigmoid(x), small=True),
    math.softplus: lambda x: Split(log_softplus(x), small=True),
    math.tanh_slope: lambda x: Split(log_sigmoid(x + x) + log_sigmoid(x * -2), scale=4, small=True),
    erfc: lambda x: Split(log_erfc(x), small=True),
    ndtr: lambda x: Split(log_ndtr(x), small=True),
}


def _halved(x: Split | None) -> Split | None:
    return x and split.times_number(x, 0.5)


def _converted(x: Split, dtype: str) -> Split:
    exponent, factor, direct = [
        part if part is None else math.cast(part, dtype) for part in (x.exponent, x.factor, x.log)
    ]
    return x._replace(exponent=exponent, factor=factor, log=direct)


class Exponentials(Analysis[Split]):
    """Gives the `Split` of a value that may overflow or round to zero because of an exponential; else None."""

    def __init__(self, affines: Affines) -> None:
        super().__init__(affines.scope)
        self.affines = affines

    def rule(self, x: Tensor) -> Steps[Split]:
        node = self.scope.maker(x)
        if node is None:
            return None
        op = node.op
        if move := as_move(x, node, self.scope):
            if stack := stack_of(x):
                loop, position = stack
                yield move.sources[0]
                if opened := (yield from self.opened(loop)):
                    return (yield rows_of(opened, position))
            return (yield from self._moved(x, move))
        if isinstance(op, Elemwise):
            return (yield from self._elementwise(x, node, op))
        if isinstance(op, CAReduce) and type(op) in (Sum, Prod, Max, Min):
            found = yield node.inputs[0]
            return found and _reduced(op, found, node.inputs[0], x.dtype)
        if isinstance(op, Softmax) and type(op) is Softmax:
            return Split(LogSoftmax(op.axis)(*node.inputs), small=True)
        if isinstance(op, CumOp) and type(op) is CumOp and op.mode == "mul":
            found = yield node.inputs[0]
            if found is None or found.sign <= 0:
                return None
            return Split(
                cumsum(filled(logarithm(found, x), node.inputs[0]), op.axis), large=found.large, small=found.small
            )
        if type(op) is Dot:
            return (yield from self._weighted_sum(*node.inputs))
        if type(op) is Det:
            sign, size = slogdet.results(*node.inputs)
            return Split(size, sign, signed=True, large=True, small=True)
        return None

    def opened(self, loop: Apply[Scan]) -> Generator[Tensor, Split | None, Apply[Scan] | None]:
        """An equal loop that takes the exponentials itself, for those inputs of its body that have been asked about."""
        recipes = {}
        for inner, given in given_from_outside(loop).items():
            found = (yield given) if inner in self.answers and is_tensor(given) else None
            if found is not None:
                recipes[inner] = self._recipe(found, as_tensor_variable(given))
        return with_recipes(loop, recipes) if recipes else None

    def _recipe(self, x: Split, model: Tensor) -> Recipe:
        if (odds := self._log_odds(x)) is not None:
            return Recipe(lambda odds: scaled(math.sigmoid(odds), x.scale), [odds])
        if x.sign > 0 or x.exponent is None:
            return Recipe(math.exp, [logarithm(x, model)])
        return Recipe(lambda factor, exponent: factor * math.exp(exponent), [coefficient(x, model), x.exponent])

    def _operands(self, operands: list[Tensor], dtype: str) -> Generator[Tensor, Split | None, list[Split] | None]:
        """A split in `dtype` for each, plain ones too; None if all are plain."""
        found = []
        for operand in operands:
            found.append((yield operand))
        if not any(found):
            return None
        pairs = zip(operands, found, strict=True)
        return [_converted(answer, dtype) if answer else self._plain(operand, dtype) for operand, answer in pairs]

    def _plain(self, x: Tensor, dtype: str) -> Split:
        number = self.scope.number(x)
        if number is not None and abs(number) < inf:
            return Split(scale=number)
        return Split(factor=math.cast(x, dtype), signed=not _is_count(x))

    def _elementwise(self, x: Tensor, node: Node, op: Elemwise) -> Steps[Split]:
        first = node.inputs[0]
        if op in ATOMS:
            return ATOMS[op](math.cast(first, x.dtype))
        if op in (math.plus, math.sub):
            return (yield from self._sum(x, node))
        if op in (math.pow, math.sqr, math.sqrt):
            return (yield from self._power(x, node))
        if op == math.times and (same := self._as_quotient(node)) is not None:
            return (yield same)
        if op not in (math.times, math.true_div, math.inv, math.neg, math.abs_, math.maximum, math.minimum, math.clip):
            return None
        parts = yield from self._operands(node.inputs, x.dtype)
        if parts is None:
            return None
        a = parts[0]
        b = parts[-1]
        if op == math.times:
            return self._as_normal_tail(split.product(a, b))
        if op in (math.true_div, math.inv):
            dividend = _ONE if op == math.inv else a
            return self._as_normal_tail(split.quotient(dividend, b, self.scope)) if b.scale else None
        if op == math.neg:
            return split.times_number(a, -1)
        if op == math.abs_:
            size = a._replace(scale=abs(a.scale))
            return size._replace(factor=math.abs_(a.factor)) if a.signed else size
        return _bounded(op, parts, x)

    def _as_quotient(self, node: Node) -> Tensor | None:
        """a / b, for a * (1 / b), so that a softmax is known however it is divided."""
        for a, inverse in (node.inputs, node.inputs[::-1]):
            maker = self.scope.maker(inverse)
            if maker is None:
                continue
            if maker.op == math.inv or (maker.op == math.true_div and self.scope.number(maker.inputs[0]) == 1):
                return math.cast(a, node.outputs[0].dtype) / maker.inputs[-1]
        return None

    def _as_normal_tail(self, x: Split) -> Split:
        """The logarithm of erfc / 2 nears 0, where adding log(1 / 2) to that of erfc would leave no digits."""
        node = self.scope.maker(x.exponent) if x.scale == 0.5 and x.exponent is not None else None
        return x._replace(exponent=log_half_erfc(*node.inputs), scale=1) if node and node.op == log_erfc else x

    def _log_odds(self, x: Split) -> Tensor | None:
        """The argument, if x is a constant times a sigmoid or a softmax, however that was written."""
        return None if x.exponent is None or x.factor is not None else self.affines.log_odds(x.exponent)

    def _sum(self, x: Tensor, node: Node) -> Steps[Split]:
        affine = self.affines(x)
        if affine and affine.function != math.exp and (same := affine.without_offset(x.dtype)) is not None:
            return (yield same)
        parts = yield from self._operands(node.inputs, x.dtype)
        if parts is None:
            return None
        for position, (part, operand) in enumerate(zip(parts, node.inputs, strict=True)):
            # One exponential that scales a whole array is a parameter, not worth an exponential for each element.
            if part.signed and part.exponent is not None and is_single(part.exponent) and not is_single(operand):
                parts[position] = Split(factor=math.cast(operand, x.dtype), signed=True)
        a, b = parts
        if node.op == math.sub:
            b = split.times_number(b, -1)
        for constant, other in ((a, b), (b, a)):
            if constant.is_zero:  # as Python's `sum` begins
                return None if other.exponent is None else other
            is_complement = constant == Split(scale=-other.scale)
            if is_complement and (odds := self._log_odds(other)) is not None:
                return Split(log_sigmoid(-odds), scale=constant.scale, small=True)
        if node.op == math.sub and (same := self._inside_move(*node.inputs)) is not None:
            return (yield math.cast(same, x.dtype))
        return split.total(a, b, x)

    def _inside_move(self, constant: Tensor, x: Tensor) -> Tensor | None:
        """constant - x, as an arrangement of differences. Parts that were joined may each cancel in their own way."""
        number = self.scope.number(constant)
        node = None if number is None else self.scope.maker(x)
        move = None if node is None else as_move(x, node, self.scope)
        if move is None or number is None:
            return None
        return move.again([math.like(number, source) - source for source in move.sources])

    def _weighted_sum(self, a: Tensor, b: Tensor) -> Steps[Split]:
        """A product with a vector. Any other would need an exponential for each multiplication."""
        if min(a.ndim, b.ndim) > 1 or a.broadcastable[-1] != b.broadcastable[0]:
            return None
        if not (yield from self._operands([x for x in (a, b) if x.ndim == max(a.ndim, b.ndim)], a.dtype)):
            return None
        return (yield (a * b.T).sum(-1))

    def _power(self, x: Tensor, node: Node) -> Steps[Split]:
        base = node.inputs[0]
        found = yield base
        if node.op == math.pow:
            power = math.cast(node.inputs[1], x.dtype)
            number = self.scope.number(node.inputs[1])
        else:
            number = 2.0 if node.op == math.sqr else 0.5
            power = number_like(number, x)
        if found is None:
            constant = self.scope.number(base)
            return exponential(scaled(power, log(constant))) if constant and 0 < constant < inf else None
        found = _converted(found, x.dtype)
        if number == -1 and found.scale:
            return split.quotient(_ONE, found, self.scope)
        large = number is None or (found.large if number > 0 else found.small)
        small = number is None or (found.small if number > 0 else found.large)
        if found.sign > 0:
            return Split(strong_mul(power, logarithm(found, x)), large=large, small=small)
        if number is None or found.exponent is None:
            return None
        result = Split(found.exponent * power, coefficient(found, x) ** power, signed=True, is_sum=found.is_sum)
        if found.log is not None:
            result = result._replace(log=log_magnitude(found, x) * power + nan_where(math.isnan(result.factor), x))
        # A power of a signed sum is a residual's square or a norm. Only a logarithm gains by looking into it.
        return result if found.is_sum else result._replace(large=large, small=small)

    def _moved(self, x: Tensor, move: Move) -> Steps[Split]:
        is_alone = len(move.sources) == 1
        dtype = move.sources[0].dtype if is_alone else x.dtype
        parts = yield from self._operands(list(move.sources), dtype)
        if parts is None:
            return None
        scale = parts[0].scale if is_alone else 1  # several parts each take their own into their factors
        if is_alone:
            parts = [parts[0]._replace(scale=1)]
        pairs = [(part, math.cast(source, dtype)) for part, source in zip(parts, move.sources, strict=True)]
        signed = any(part.sign <= 0 for part, _ in pairs)
        exponent = move.again([number_like(0, y) if part.exponent is None else part.exponent for part, y in pairs])
        factor = None
        direct = None
        if any(part.factor is not None or part.scale != 1 for part, _ in pairs):
            factor = move.again([coefficient(part, y) for part, y in pairs])
            if not signed or any(part.log is not None for part, _ in pairs):
                direct = move.again([log_magnitude(part, y) for part, y in pairs])
        return Split(
            exponent,
            factor,
            scale,
            direct,
            signed,
            large=any(part.large for part in parts),
            small=any(part.small for part in parts),
            is_sum=any(part.is_sum for part in parts),
        )


def _is_count(x: Tensor) -> bool:
    """Whether x is a product of sizes, such as the divisor of a mean."""
    factors: list[Variable] = [x]
    for factor in factors:
        node = factor.owner
        if node is None or not is_tensor(factor) or not is_single(factor) or len(factors) > _MOST_FACTORS:
            return False
        if node.op in (math.times, math.CASTS[factor.dtype]) or isinstance(node.op, DimShuffle):
            factors += node.inputs
        elif not isinstance(node.op, Shape_i):
            return False
    return True


def _reduced(op: CAReduce, x: Split, source: Tensor, dtype: str) -> Split | None:
    if x.exponent is None or not (x.large or x.small):
        return None
    if isinstance(op, Sum):
        return _converted(split.summed(x, op.axes, source), dtype)
    if x.sign > 0:
        logarithms = filled(logarithm(x, source), source)
        exponent = logarithms.sum(op.axes) if isinstance(op, Prod) else op(logarithms)
        return Split(math.cast(exponent, dtype), large=x.large, small=x.small)
    if not isinstance(op, Prod):
        return None
    exponent = filled(x.exponent, source).sum(op.axes, dtype)
    return x._replace(
        exponent=exponent, factor=op(filled(coefficient(x, source), source)), scale=1, log=None, signed=True
    )


def _bounded(op: Elemwise, parts: list[Split], model: Tensor) -> Split | None:
    """`maximum`, `minimum` and `clip` commute with the logarithm. A bound on a side makes that side safe as written."""
    if not all(part.sign > 0 or part.is_zero for part in parts):
        return None
    x, bound = parts[:2]
    if op == math.minimum:
        small = x.small or bound.small
        large = x.large and bound.large
    else:
        small = all(part.small or part.is_zero for part in (x, bound))
        large = (x.large or bound.large) and (op == math.maximum or parts[2].large)
    if not (small or large):
        return None
    return Split(op(*[logarithm(part, model) for part in parts]), large=large, small=small)
