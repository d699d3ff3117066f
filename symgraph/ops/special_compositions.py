"""The functions of scipy.special that are short compositions of other ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.math import cast, eq, exp, expm1, floor, isinf, isnan, like, log, log1p, sgn, switch
from symgraph.ops.methods import Axes, Tensor, TensorLike
from symgraph.ops.nnet import softmax as rows
from symgraph.ops.rows import strong_mul
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.special import betainc, betaincc, betaln, gammainc, gammaincc, gammaln, xlogx, xlogy0
from symgraph.ops.stable.functions import peak_of, shifted_exp
from symgraph.ops.type import as_tensor_variable


def _floats(name: str, *values: TensorLike) -> list[Tensor]:
    """The values in the float dtype of the result. A Python number takes the dtype of the tensors beside it."""
    tensors = [as_tensor_variable(value) for value in values]
    typed = [x for x, value in zip(tensors, values, strict=True) if type(value) not in (int, float)]
    dtypes = [x.dtype for x in typed or tensors]
    try:
        dtype = real_floating(*dtypes).result
    except TypeError as error:
        raise TypeError(f"{name}: {error}; the inputs are {', '.join(dtypes)}.") from None
    model = cast(tensors[0], dtype)
    return [
        as_tensor_variable(like(value, model)) if isinstance(value, int | float) else cast(x, dtype)
        for x, value in zip(tensors, values, strict=True)
    ]


def logit(p: TensorLike) -> Tensor:
    """log(p / (1 - p)), the inverse of `expit`."""
    [p] = _floats("logit", p)
    return switch(abs(p - 0.5) < 0.25, log1p((p * 2 - 1) / (1 - p)), log(p) - log1p(-p))


def xlogy(x: TensorLike, y: TensorLike) -> Tensor:
    """x * log(y), and 0 where x is 0 and y is not NaN."""
    x, y = _floats("xlogy", x, y)
    return switch(isnan(y), y, xlogy0(x, y))


def xlog1py(x: TensorLike, y: TensorLike) -> Tensor:
    """x * log1p(y), and 0 where x is 0 and y is not NaN."""
    x, y = _floats("xlog1py", x, y)
    return switch(isnan(y), y, strong_mul(x, log1p(y)))


def entr(x: TensorLike) -> Tensor:
    """-x * log(x), which is 0 at 0 and minus infinity below."""
    [x] = _floats("entr", x)
    return switch(x < 0, like(-math.inf, x), -xlogx(x))


def rel_entr(x: TensorLike, y: TensorLike) -> Tensor:
    """x * log(x / y): 0 where x is 0, and infinite outside the domain."""
    x, y = _floats("rel_entr", x, y)
    ratio = x / y
    is_extreme = (ratio < like(1e-37, x)) | isinf(ratio)
    logarithm = switch(abs(ratio - 1) < 0.5, log1p((x - y) / y), switch(is_extreme, log(x) - log(y), log(ratio)))
    value = switch((x < 0) | (y < 0), like(math.inf, x), strong_mul(x, logarithm))
    return switch(isnan(x) | isnan(y), like(math.nan, x), value)


def kl_div(x: TensorLike, y: TensorLike) -> Tensor:
    """x * log(x / y) - x + y, which is infinite outside the domain."""
    x, y = _floats("kl_div", x, y)
    entropy = rel_entr(x, y)
    return switch((x < 0) | (y < 0) | eq(y, 0), entropy, entropy + (y - x))


def exprel(x: TensorLike) -> Tensor:
    """(exp(x) - 1) / x, which is 1 at 0."""
    [x] = _floats("exprel", x)
    series = as_tensor_variable(like(0, x))
    for k in reversed(range(14)):  # near 0 the quotient's slope would cancel
        series = series * x + like(1 / math.factorial(k + 1), x)
    return switch(abs(x) < 0.25, series, switch(eq(x, math.inf), x, expm1(x) / x))


def gammasgn(x: TensorLike) -> Tensor:
    """The sign of `gamma`, and NaN where that has none."""
    [x] = _floats("gammasgn", x)
    sign = switch((1 / x > 0) | (x > 0), like(1, x), switch(eq(x, 0), -1, 1 - floor(x) % 2 * 2))
    return switch(isnan(x) | ((x < 0) & eq(x, floor(x))), like(math.nan, x), sign)


def beta(a: TensorLike, b: TensorLike) -> Tensor:
    """gamma(a) * gamma(b) / gamma(a + b), from `betaln`."""
    a, b = _floats("beta", a, b)
    sign = gammasgn(a) * gammasgn(b) * gammasgn(a + b)
    return switch(isnan(sign), 1, sign) * exp(betaln(a, b))


def multigammaln(a: TensorLike, d: int) -> Tensor:
    """The logarithm of the gamma function of dimension `d`. It is NaN unless a > (d - 1) / 2."""
    if not hasattr(d, "__index__") or isinstance(d, Tensor) or operator.index(d) < 1:
        raise ValueError(f"multigammaln: d must be a positive int, not {d!r}.")
    [a] = _floats("multigammaln", a)
    shifted = a[..., None] - cast([j / 2 for j in range(d)], a.dtype)
    total = gammaln(shifted).sum(-1) + like(d * (d - 1) / 4 * math.log(math.pi), a)
    return switch(a > like((d - 1) / 2, a), total, like(math.nan, a))


# Distributions


def chdtr(v: TensorLike, x: TensorLike) -> Tensor:
    """The chance that a chi-squared variable with `v` degrees of freedom is at most `x`."""
    v, x = _floats("chdtr", v, x)
    return gammainc(v / 2, x / 2)


def chdtrc(v: TensorLike, x: TensorLike) -> Tensor:
    """The chance that it exceeds `x`."""
    v, x = _floats("chdtrc", v, x)
    return gammaincc(v / 2, x / 2)


def pdtr(k: TensorLike, m: TensorLike) -> Tensor:
    """The chance that a Poisson variable of mean `m` is at most `k`."""
    k, m = _floats("pdtr", k, m)
    return gammaincc(switch(k < 0, -1, floor(k) + 1), m)


def pdtrc(k: TensorLike, m: TensorLike) -> Tensor:
    """The chance that it exceeds `k`."""
    k, m = _floats("pdtrc", k, m)
    return gammainc(switch(k < 0, -1, floor(k) + 1), m)


def stdtr(df: TensorLike, t: TensorLike) -> Tensor:
    """The chance that a variable of Student's distribution, with a finite `df` degrees of freedom, is at most `t`."""
    df, t = _floats("stdtr", df, t)
    half = like(0.5, t)
    square = t * t
    is_inner = square < df
    outside = switch(
        is_inner, betaincc(half, df / 2, square / (df + square)), betainc(df / 2, half, df / (df + square))
    )
    # At 0 the chain rule would meet an infinite slope times 0, so the first terms of the series stand in.
    centre = half + t * exp(-betaln(df / 2, half)) / df**half * (1 - (df + 1) / df * square / 6)
    is_central = square * (1 + 1 / df) < like(1e-9, t)
    return switch(df > 0, switch(is_central, centre, switch(t < 0, outside / 2, 1 - outside / 2)), like(math.nan, t))


# Sums of exponentials. As in SciPy, they take all axes unless told otherwise.


def logsumexp(
    a: TensorLike, axis: Axes = None, b: TensorLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """log(sum(b * exp(a))), without overflow. With `return_sign`, that of the sum's size, and its sign."""
    if b is None:
        [a] = _floats("logsumexp", a)
        size = rows.logsumexp(a, axis, keepdims)
        return (size, switch(isnan(size), size, size > -math.inf)) if return_sign else size
    a, b = _floats("logsumexp", a, b)
    exponents = switch(eq(b, 0), like(-math.inf, a), a)
    peak = peak_of(exponents.max(axis, keepdims=True))
    # A term of weight 0 adds nothing, but it has a slope by its weight.
    total = strong_mul(b, shifted_exp(a, peak)).sum(axis, keepdims=True)
    size = log(abs(total) if return_sign else total) + peak
    kept = [k for k in range(size.ndim) if keepdims or k not in normalize_axes(axis, size.ndim)]
    return (size.dimshuffle(kept), sgn(total).dimshuffle(kept)) if return_sign else size.dimshuffle(kept)


def log_softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """x - logsumexp(x), over `axis`."""
    [x] = _floats("log_softmax", x)
    return _over_axes(rows.logsoftmax, x, axis)


def softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """exp(x), scaled to sum to 1 over `axis`."""
    [x] = _floats("softmax", x)
    return _over_axes(rows.softmax, x, axis)


def _over_axes(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: Axes) -> Tensor:
    """A function along one axis, along several as if they were one."""
    axes = normalize_axes(axis, x.ndim)
    if len(axes) == 1:
        return function(x, axes[0])
    order = [k for k in range(x.ndim) if k not in axes] + list(axes)
    moved = x.dimshuffle(*order, "x")
    result = function(moved.flatten(x.ndim - len(axes) + 1), -1).reshape(moved.shape, moved.ndim)
    return patternbroadcast(result, moved.broadcastable).dimshuffle([order.index(k) for k in range(x.ndim)])
