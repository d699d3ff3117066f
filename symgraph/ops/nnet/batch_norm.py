"""Batch normalisation, from elementwise ops and means, which the linker fuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph.ops import math
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.halves import rounded_once
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.softmax import as_float
from symgraph.ops.scalar import floating
from symgraph.ops.shape import Shape_i, addbroadcast, patternbroadcast
from symgraph.ops.type import as_tensor_variable

NormalizedAxes: TypeAlias = str | Sequence[int] | np.ndarray


@rounded_once
def batch_normalization(
    inputs: TensorLike, gamma: TensorLike, beta: TensorLike, mean: TensorLike, std: TensorLike, mode: str = "low_mem"
) -> Tensor:
    """(inputs - mean) * (gamma / std) + beta. The two modes, "low_mem" and "high_mem", compile alike."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f'batch_normalization: mode must be "low_mem" or "high_mem", not {mode!r}.')
    x = as_tensor_variable(inputs)
    if as_tensor_variable(mean).type.element.is_discrete:  # a difference of unsigned integers would wrap
        x = as_float(x)
    return (x - mean) * (as_tensor_variable(gamma) / std) + beta


def _axes(x: Tensor, axes: NormalizedAxes) -> tuple[int, ...]:
    if isinstance(axes, str) and axes in ("per-activation", "spatial"):
        return (0,) if axes == "per-activation" else (0, *range(2, x.ndim))
    if not isinstance(axes, tuple | list | range | np.ndarray) or not len(axes):
        raise ValueError(f'batch normalisation: axes must be "per-activation", "spatial" or some axes, not {axes!r}.')
    return normalize_axes(axes, x.ndim)


def _aligned(x: Tensor, axes: tuple[int, ...], **parameters: TensorLike) -> list[Tensor]:
    """Parameters that broadcast against x. Each has x's rank, or lacks the normalised axes."""
    kept = [k for k in range(x.ndim) if k not in axes]
    aligned = []
    for name, given in parameters.items():
        value = as_tensor_variable(given)
        if value.ndim == x.ndim:
            aligned.append(addbroadcast(value, *axes))
        elif value.ndim == len(kept):
            aligned.append(value.dimshuffle([kept.index(k) if k in kept else "x" for k in range(x.ndim)]))
        else:
            raise ValueError(f"batch normalisation: {name} must have rank {x.ndim} or {len(kept)}, not {value.ndim}.")
    return aligned


def _in_rank_of(value: Tensor, model: TensorLike, axes: tuple[int, ...]) -> Tensor:
    """A statistic in the rank that `model` was given in."""
    if as_tensor_variable(model).ndim == value.ndim:
        return value
    return value.dimshuffle([k for k in range(value.ndim) if k not in axes])


@rounded_once
def batch_normalization_train(
    inputs: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    axes: NormalizedAxes = "per-activation",
    epsilon: TensorLike = 1e-4,
    running_average_factor: TensorLike = 0.1,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
) -> tuple[Tensor, ...]:
    """Normalise by the batch's own statistics along `axes`: "per-activation" (0), "spatial" (all but 1), or a tuple.

    Returns the result, the mean and 1 / sqrt(variance + epsilon); then, if running averages are given, their new
    values. The running variance averages the unbiased estimate.
    """
    x = as_tensor_variable(inputs)
    over = _axes(x, axes)
    _, dtype = floating(x.dtype)
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_normalization_train: give both running_mean and running_var, or neither.")
    scale, shift = _aligned(x, over, gamma=gamma, beta=beta)
    mean = x.mean(over, keepdims=True, dtype=dtype)
    centred = x - mean
    variance = math.sqr(centred).mean(over, keepdims=True)
    invstd = math.inv(math.sqrt(variance + _number(epsilon, dtype)))
    results = centred * (scale * invstd) + shift, _in_rank_of(mean, gamma, over), _in_rank_of(invstd, gamma, over)
    if running_mean is None or running_var is None:
        return results

    count = math.cast(math.mul(*[Shape_i(axis)(x) for axis in over]), dtype)
    unbiased = variance * (count / (count - 1))
    factor = _number(running_average_factor, dtype)

    def updated(given: TensorLike, old: Tensor, new: Tensor) -> Tensor:
        average = _in_rank_of(new * factor + old * (1 - factor), given, over)
        return patternbroadcast(average, as_tensor_variable(given).broadcastable)

    old_mean, old_variance = _aligned(x, over, running_mean=running_mean, running_var=running_var)
    return *results, updated(running_mean, old_mean, mean), updated(running_var, old_variance, unbiased)


@rounded_once
def batch_normalization_test(
    inputs: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    mean: TensorLike,
    var: TensorLike,
    axes: NormalizedAxes = "per-activation",
    epsilon: TensorLike = 1e-4,
) -> Tensor:
    """Normalise by a given mean and variance; `axes` is as in `batch_normalization_train`."""
    x = as_tensor_variable(inputs)
    gamma, beta, mean, var = _aligned(x, _axes(x, axes), gamma=gamma, beta=beta, mean=mean, var=var)
    _, dtype = floating(x.dtype)
    return batch_normalization(x, gamma, beta, mean, math.sqrt(var + _number(epsilon, dtype)))


def _number(value: TensorLike, dtype: str) -> np.ndarray | Tensor:
    return np.asarray(value, dtype) if np.isscalar(value) else math.cast(value, dtype)
