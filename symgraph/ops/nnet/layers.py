"""The layers of today's networks, as compositions that the linker fuses.

Each gives the dtype of its input, whatever `floatX` is and whatever the dtype of a coefficient. Half floats are
widened to float32 inside, and rounded once.
"""

from __future__ import annotations

from math import pi, sqrt

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import math
from symgraph.ops.arrays.arguments import in_dtype
from symgraph.ops.checks import bad
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.math import like
from symgraph.ops.methods import Axes, Tensor, TensorLike
from symgraph.ops.nnet.softmax import as_float
from symgraph.ops.rng.host import RandomStreams
from symgraph.ops.rng.streams import MRG_RandomStreams
from symgraph.ops.shape import Shape_i, with_axes_of
from symgraph.ops.special import erfc

__all__ = ["dropout", "gelu", "layer_norm", "rms_norm", "silu"]


def widened(value: TensorLike) -> tuple[Tensor, str]:
    """Floats in the dtype that they are computed in, and the dtype to give back."""
    x = as_float(value)
    return math.cast(x, x.type.element.compute), x.dtype


def gelu(x: TensorLike, approximate: bool | str = False) -> Tensor:
    """x times the Gaussian distribution function of x (Hendrycks and Gimpel, 2016).

    With `approximate` True or "tanh", it is x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))).
    """
    if approximate not in (False, True, "none", "tanh"):
        raise bad("gelu", f'approximate must be a bool, "none" or "tanh", not {approximate!r}')
    x, dtype = widened(x)
    # 1 + tanh and 1 + erf have no digits left in the left tail. These forms do.
    if approximate in (True, "tanh"):
        slope = 2 * sqrt(2 / pi)
        gate = math.sigmoid(x * (math.sqr(x) * like(0.044715 * slope, x) + like(slope, x)))
    else:
        gate = erfc(x * like(-sqrt(0.5), x)) * like(0.5, x)
    return math.cast(x * gate, dtype)


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x), which is also called swish."""
    x, dtype = widened(x)
    return math.cast(x * math.sigmoid(x), dtype)


def _along(caller: str, name: str, value: TensorLike, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A weight or a bias, ready to meet `x`."""
    parameter = in_dtype(value, x.dtype)
    if parameter.ndim == len(axes):
        return parameter.dimshuffle([axes.index(k) if k in axes else "x" for k in range(x.ndim)])
    if parameter.ndim not in (0, x.ndim):
        ranks = f"{len(axes)} like the normalised axes, or {x.ndim} like x, or 0; not {parameter.ndim}"
        raise bad(caller, f"the rank of {name} must be {ranks}")
    return parameter


def _scaled_to_unit(
    caller: str, x: Tensor, weight: TensorLike | None, axes: tuple[int, ...], epsilon: TensorLike
) -> Tensor:
    mean_square = math.sqr(x).mean(axes, keepdims=True)
    scaled = x * math.inv(math.sqrt(mean_square + in_dtype(epsilon, x.dtype)))
    return scaled if weight is None else scaled * _along(caller, "weight", weight, x, axes)


def layer_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    axis: Axes = -1,
    epsilon: TensorLike = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * weight + bias, where the mean and the variance are along `axis`.

    `weight` and `bias` have the normalised axes, in the order of those of `x`; or all the axes, or none.
    """
    x, dtype = widened(x)
    axes = normalize_axes(axis, x.ndim)
    result = _scaled_to_unit("layer_norm", x - x.mean(axes, keepdims=True), weight, axes, epsilon)
    if bias is not None:
        result += _along("layer_norm", "bias", bias, x, axes)
    return math.cast(result, dtype)


def rms_norm(x: TensorLike, weight: TensorLike | None = None, axis: Axes = -1, epsilon: TensorLike = 1e-6) -> Tensor:
    """x / sqrt(mean(x ** 2) + epsilon) * weight, where the mean is along `axis`. `weight` is as for `layer_norm`."""
    x, dtype = widened(x)
    return math.cast(_scaled_to_unit("rms_norm", x, weight, normalize_axes(axis, x.ndim), epsilon), dtype)


def dropout(
    x: TensorLike,
    rate: float | Tensor = 0.5,
    rng: MRG_RandomStreams | RandomStreams | int | None = None,
    training: bool | Tensor = True,
    shared_axes: Axes = (),
) -> Tensor:
    """`x` with each element set to 0 with probability `rate`, and the rest divided by 1 - `rate`.

    Each call of a function draws again. `rng` is a stream or a seed; without it, `numpy.random` gives a seed.
    Unless `training`, which may be a scalar variable, the result is `x`. One draw serves all of `shared_axes`.
    """
    if not isinstance(rate, Variable) and not 0 <= rate <= 1:
        raise bad("dropout", f"rate must be from 0 to 1, not {rate}")
    is_off = not isinstance(training, Variable) and not training
    if is_off or (not isinstance(rate, Variable) and rate == 0):
        return as_float(x)
    x, dtype = widened(x)
    if rng is None:
        rng = int(np.random.randint(2**31 - 1))
    if isinstance(rng, int | np.integer):
        rng = MRG_RandomStreams(int(rng))
    if not isinstance(rng, MRG_RandomStreams | RandomStreams):
        raise bad("dropout", f"rng must be a stream such as MRG_RandomStreams, or a seed; not {rng!r}", TypeError)

    kept = in_dtype(1 - rate, x.dtype)
    if isinstance(training, Variable):
        kept = math.switch(training, kept, 1)
    shared = normalize_axes(shared_axes, x.ndim)
    shape = [1 if k in shared or one else Shape_i(k)(x) for k, one in enumerate(x.broadcastable)]
    is_kept = math.le(rng.uniform(shape, dtype="float32"), kept)
    result = math.switch(is_kept, x * math.inv(kept), 0)  # a product with the mask would keep a dropped NaN
    return math.cast(with_axes_of(result, x.type), dtype)
