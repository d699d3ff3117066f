"""Arithmetic on values that are held as factor * exp(exponent), where the exponential itself is never computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import copysign, inf, log, nan
from typing import NamedTuple

from symgraph.ops import math
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import LogSoftmax, LogSumExp, Softmax, logsumexp, peak_along
from symgraph.ops.reduce import Max, restore_axes
from symgraph.ops.rows import strong_mul
from symgraph.ops.stable.analysis import Scope
from symgraph.ops.stable.cancellation import scaled
from symgraph.ops.stable.functions import gap, log1mexp, log_sigmoid, logaddexp, peak_of, shifted_exp
from symgraph.ops.stable.movers import filled
from symgraph.ops.tensor_op import is_node_of
from symgraph.ops.type import constant

_MOST_TERMS = 8  # each partial sum is built anew, so a longer sum is taken in groups


class Split(NamedTuple):
    """`scale * factor * exp(exponent)`. A part that is None is left out; the others are tensors of one dtype and rank.

    A plain value has no exponent, and a constant has only a scale.
    """

    exponent: Tensor | None = None
    factor: Tensor | None = None
    scale: float = 1
    log: Tensor | None = None  # for a sum: log |all but the scale|, by an op made for it
    signed: bool = False  # the factor may be zero or negative
    large: bool = False  # as written, the value may overflow
    small: bool = False  # as written, it may round to zero
    is_sum: bool = False
    terms: tuple[Tensor, ...] = ()  # while it is nothing but a short positive sum: the logarithm of each term

    @property
    def sign(self) -> float:
        """1 or -1, or 0 if it is not known."""
        return 0 if self.signed or not 0 < abs(self.scale) < inf else copysign(1, self.scale)

    @property
    def is_residual(self) -> bool:
        """Whether it holds a sum whose sign is not known."""
        return self.is_sum and self.signed

    @property
    def is_zero(self) -> bool:
        return self.scale == 0 and self.exponent is None and self.factor is None


def exponential(exponent: Tensor) -> Split:
    return Split(exponent, large=True, small=True)


def number_like(number: float, model: Tensor) -> Tensor:
    return constant(number, ndim=model.ndim, dtype=model.dtype)


# Leaving the split form


def logarithm(x: Split, model: Tensor) -> Tensor:
    """log(x), with the dtype and rank of `model`."""
    if x.sign > 0:
        return log_magnitude(x, model)
    rest = coefficient(x, model)
    if x.log is not None:
        return log_magnitude(x, model) + nan_where(rest < 0, model)
    return math.log(rest) if x.exponent is None else x.exponent + math.log(rest)


def log_magnitude(x: Split, model: Tensor) -> Tensor:
    """log |x|."""
    unscaled = _unscaled_log(x)
    if abs(x.scale) == 1 and unscaled is not None:
        return unscaled
    of_scale = number_like(log(abs(x.scale)) if x.scale else -inf, model)
    return of_scale if unscaled is None else unscaled + of_scale


def _unscaled_log(x: Split) -> Tensor | None:
    if x.log is not None or x.factor is None:
        return x.exponent if x.log is None else x.log
    return _plus(x.exponent, math.log(math.abs_(x.factor) if x.signed else x.factor))


def nan_where(condition: Tensor, model: Tensor) -> Tensor:
    """NaN where the expression as written has no value, and else 0. Adding it changes no derivative."""
    return math.switch(condition, math.like(nan, model), 0)


def coefficient(x: Split, model: Tensor) -> Tensor:
    """All but the exponential."""
    return number_like(x.scale, model) if x.factor is None else scaled(x.factor, x.scale)


def value(x: Split, scope: Scope) -> Tensor:
    assert x.exponent is not None
    return _times_coefficient(x, _exp(x.exponent, scope))


def _times_coefficient(x: Split, y: Tensor) -> Tensor:
    """A factor of zero is a mask, which must hide an exponential that has overflowed."""
    return scaled(y if x.factor is None else strong_mul(x.factor, y), x.scale)


def _exp(exponent: Tensor, scope: Scope) -> Tensor:
    node = scope.maker(exponent)
    if node is not None and node.op == log_sigmoid:
        return math.sigmoid(*node.inputs)
    if node is not None and type(node.op) is LogSoftmax:
        return Softmax(node.op.axis)(*node.inputs)
    return math.exp(exponent)


# Products


def _combined(op: Elemwise, a: Tensor | None, b: Tensor | None) -> Tensor | None:
    if a is None or b is None:
        return b if a is None else a
    return op(a, b)


def _plus(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return _combined(math.plus, a, b)


def _minus(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return -b if a is None and b is not None else _combined(math.sub, a, b)


def times_number(x: Split, number: float) -> Split:
    return x._replace(scale=x.scale * number)


def _without_factor(x: Split) -> Split:
    """A positive sum, as the exponential of its logarithm."""
    return x if x.log is None or x.signed else x._replace(exponent=x.log, factor=None, log=None)


def _joined_logs(a: Split, b: Split, join: Callable[[Tensor | None, Tensor | None], Tensor | None]) -> Tensor | None:
    """The `log` of a product or a quotient, if it holds a sum."""
    return None if a.log is None and b.log is None else join(_unscaled_log(a), _unscaled_log(b))


def product(a: Split, b: Split) -> Split:
    if a.exponent is None:
        a, b = b, a
    if b.exponent is None:
        if b.factor is None:
            return times_number(a, b.scale)
        a = _without_factor(a)
    return Split(
        exponent=_plus(a.exponent, b.exponent),
        factor=_combined(math.times, a.factor, b.factor),
        scale=a.scale * b.scale,
        log=_joined_logs(a, b, _plus),
        signed=a.signed or b.signed,
        large=a.large or b.large,
        small=a.small or b.small,
        is_sum=a.is_sum or b.is_sum,
    )


def quotient(a: Split, b: Split, scope: Scope) -> Split:
    """The scale of b must not be 0."""
    if b.exponent is None and b.factor is None:
        return times_number(a, 1 / b.scale)
    whole = _without_factor(b)
    share = None if whole.exponent is None else _log_share(a.exponent, whole.exponent, scope)
    if share is not None:
        a = a._replace(exponent=share, log=None, large=False, small=True)
        b = Split(factor=whole.factor, scale=b.scale, signed=b.signed)
    factor = a.factor
    if b.factor is not None:
        factor = math.inv(b.factor) if factor is None else factor / b.factor
    return Split(
        exponent=_minus(a.exponent, b.exponent),
        factor=factor,
        scale=a.scale / b.scale,
        log=_joined_logs(a, b, _minus),
        signed=a.signed or b.signed,
        large=a.large or b.small,
        small=a.small or b.large,
        is_sum=a.is_sum,
    )


def _log_share(term: Tensor | None, total: Tensor, scope: Scope) -> Tensor | None:
    """term - total, if exp(term) is a term of the sum exp(total): a sigmoid or a softmax. None stands for 0."""
    dtype = total.dtype
    term = None if term is None else _uncast(term, scope)
    total = _uncast(total, scope)
    node = scope.maker(total)
    if node is None:
        return None
    if node.op in (math.softplus, logaddexp):
        terms = [None, *node.inputs][-2:]
        for own, other in (terms, terms[::-1]):
            if term is (own if own is None else _uncast(own, scope)):
                lead = _minus(own, other)
                assert lead is not None, "a sum has a term other than 1"
                return log_sigmoid(math.cast(lead, dtype))
    summing = _restored(total, LogSumExp, scope)
    if summing is None or _uncast(summing.x, scope) is not term:
        return None
    axes = summing.axes
    scores = math.cast(_unshifted(summing.x, axes, scope), dtype)
    if len(axes) == 1:
        return LogSoftmax(axes[0] - scores.ndim)(scores)
    shifted = scores - restore_axes(peak_along(scores, axes), axes)
    return shifted - logsumexp(shifted, axes, keepdims=True)


def _uncast(x: Tensor, scope: Scope) -> Tensor:
    while (node := scope.maker(x)) is not None and node.op == math.CASTS[x.dtype]:
        [x] = node.inputs
    return x


class _Reduced(NamedTuple):
    x: Tensor
    axes: tuple[int, ...]


def _restored(result: Tensor, kind: type[LogSumExp | Max], scope: Scope) -> _Reduced | None:
    """What was reduced, if `result` is a reduction of this kind with the axes that it dropped put back."""
    shuffle = scope.maker(result)
    if not is_node_of(shuffle, DimShuffle):
        return None
    node = scope.maker(shuffle.inputs[0])
    if not is_node_of(node, kind):
        return None
    [x] = node.inputs
    kept = iter(range(x.ndim))
    order = tuple(["x" if axis in node.op.axes else next(kept) for axis in range(x.ndim)])
    return _Reduced(x, node.op.axes) if shuffle.op.new_order == order else None


def _unshifted(x: Tensor, axes: tuple[int, ...], scope: Scope) -> Tensor:
    """The scores of a softmax, without what was done to them by hand and the op does anyway."""
    node = scope.maker(x)
    if node is None:
        return x
    scores = node.inputs[0]
    is_shifted = node.op == math.sub and _restored(node.inputs[1], Max, scope) == (scores, axes)
    is_normalised = type(node.op) is LogSoftmax and (node.op.axis % x.ndim,) == axes
    return scores if is_shifted or is_normalised else x


# Sums. The largest exponent is taken out as a constant, which changes no derivative of the whole.


def _live_exponent(x: Split, model: Tensor) -> Tensor:
    """The exponent, and -inf where the factor is 0."""
    exponent = number_like(0, model) if x.exponent is None else x.exponent
    if x.factor is None:
        return exponent
    return math.switch(math.eq(x.factor, 0), math.like(-inf, model), exponent)


def _shifted(x: Split, peak: Tensor) -> Tensor:
    """x / exp(peak)."""
    return _times_coefficient(x, shifted_exp(0 if x.exponent is None else x.exponent, peak))


def _is_one(x: Split) -> bool:
    return x.exponent is None and x.factor is None and x.scale == 1


def _log_terms(x: Split, model: Tensor) -> list[Tensor]:
    if x.log is None or x.scale != 1 or not 0 < len(x.terms) < _MOST_TERMS:
        return [logarithm(x, model)]
    return [math.cast(term, model.dtype) for term in x.terms]


def total(a: Split, b: Split, model: Tensor) -> Split | None:
    """a + b, or None if that is safe as written."""
    signs = a.sign * b.sign
    large = a.large or b.large
    small = (a.small and b.small) or signs < 0
    if not (large or small):
        return None
    sign = a.sign if signs > 0 else 1
    if signs < 0:
        first, second = (a, b) if a.sign > 0 else (b, a)
        return _difference(log_magnitude(first, model), log_magnitude(second, model), large)
    direct = None
    terms: tuple[Tensor, ...] = ()
    if signs > 0:
        a = times_number(a, sign)
        b = times_number(b, sign)
        terms = (*_log_terms(a, model), *_log_terms(b, model))
        if len(terms) > 2:  # the rounding of a large partial sum would show in the derivatives
            top = peak_of(reduce(math.maximum, terms))
            direct = top + reduce(logaddexp, [term - top for term in terms])
        elif _is_one(a) or _is_one(b):
            direct = math.softplus(logarithm(b if _is_one(a) else a, model))
        else:
            direct = logaddexp(*terms)
    peak = peak_of(math.maximum(_live_exponent(a, model), _live_exponent(b, model)))
    factor = _shifted(a, peak) + _shifted(b, peak)
    return Split(peak, factor, sign, direct, signed=not signs, large=large, small=small, is_sum=True, terms=terms)


def _difference(a: Tensor, b: Tensor, large: bool) -> Split:
    """exp(a) - exp(b), which keeps its digits when the two are close."""
    larger = math.maximum(a, b)
    peak = peak_of(larger)
    factor = math.expm1(a - peak) - math.expm1(b - peak)
    direct = larger + log1mexp(-abs(gap(a, b)))
    return Split(peak, factor, log=direct, signed=True, large=large, small=True, is_sum=True)


def summed(x: Split, axes: Sequence[int], model: Tensor) -> Split:
    """The sum along `axes` of x, which is the split of `model`."""
    unscaled = x._replace(scale=1)
    direct = None if x.signed else LogSumExp(axes)(filled(logarithm(unscaled, model), model))
    peak = peak_along(filled(_live_exponent(x, model), model), axes)
    factor = filled(_shifted(unscaled, restore_axes(peak, axes)), model).sum(axes)
    return x._replace(exponent=peak, factor=factor, log=direct, is_sum=True, terms=())
