"""Batch normalisation, from elementwise ops and means, which the linker fuses."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.ops import math
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.scalar import floating
from symgraph.ops.shape import Shape_i, addbroadcast, patternbroadcast
from symgraph.ops.type import as_tensor_variable


def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Any:
    """(inputs - mean) * (gamma / std) + beta. The two modes, "low_mem" and "high_mem", compile alike."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f'batch_normalization: mode must be "low_mem" or "high_mem", not {mode!r}.')
    return (as_tensor_variable(inputs) - mean) * (as_tensor_variable(gamma) / std) + beta


def _axes(x: Any, axes: Any) -> tuple[int, ...]:
    if isinstance(axes, str) and axes in ("per-activation", "spatial"):
        return (0,) if axes == "per-activation" else (0, *range(2, x.ndim))
    if not isinstance(axes, tuple | list | range | np.ndarray) or not len(axes):
        raise ValueError(f'batch normalisation: axes must be "per-activation", "spatial" or some axes, not {axes!r}.')
    return normalize_axes(axes, x.ndim)


def _aligned(x: Any, axes: tuple[int, ...], **parameters: Any) -> list[Any]:
    """Parameters that broadcast against x. Each has x's rank, or lacks the normalised axes."""
    kept = [k for k in range(x.ndim) if k not in axes]
    aligned = []
    for name, value in parameters.items():
        value = as_tensor_variable(value)
        if value.ndim == x.ndim:
            aligned.append(addbroadcast(value, *axes))
        elif value.ndim == len(kept):
            aligned.append(value.dimshuffle([kept.index(k) if k in kept else "x" for k in range(x.ndim)]))
        else:
            raise ValueError(f"batch normalisation: {name} must have rank {x.ndim} or {len(kept)}, not {value.ndim}.")
    return aligned


def _like(value: Any, model: Any, axes: tuple[int, ...]) -> Any:
    """A statistic in the rank that `model` was given in."""
    if as_tensor_variable(model).ndim == value.ndim:
        return value
    return value.dimshuffle([k for k in range(value.ndim) if k not in axes])


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Any, ...]:
    """Normalise by the batch's own statistics along `axes`: "per-activation" (0), "spatial" (all but 1), or a tuple.

    Returns the result, the mean and 1 / sqrt(variance + epsilon); then, if running averages are given, their new
    values. The running variance averages the unbiased estimate.
    """
    x = as_tensor_variable(inputs)
    axes, dtype = _axes(x, axes), floating(x.dtype)[1]
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_normalization_train: give both running_mean and running_var, or neither.")
    scale, shift = _aligned(x, axes, gamma=gamma, beta=beta)
    mean = x.mean(axes, keepdims=True, dtype=dtype)
    centred = x - mean
    variance = math.sqr(centred).mean(axes, keepdims=True)
    invstd = math.inv(math.sqrt(variance + _number(epsilon, dtype)))
    results = [centred * (scale * invstd) + shift, _like(mean, gamma, axes), _like(invstd, gamma, axes)]
    if running_mean is not None:
        count = math.cast(math.mul(*[Shape_i(k)(x) for k in axes]), dtype)
        factor = _number(running_average_factor, dtype)
        olds = _aligned(x, axes, running_mean=running_mean, running_var=running_var)
        news = mean, variance * (count / (count - 1))
        for given, old, new in zip(map(as_tensor_variable, (running_mean, running_var)), olds, news, strict=True):
            average = _like(old * (1 - factor) + new * factor, given, axes)
            results.append(patternbroadcast(average, given.broadcastable))
    return tuple(results)


def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: Any = 1e-4
) -> Any:
    """Normalise by a given mean and variance; `axes` is as in `batch_normalization_train`."""
    x = as_tensor_variable(inputs)
    gamma, beta, mean, var = _aligned(x, _axes(x, axes), gamma=gamma, beta=beta, mean=mean, var=var)
    return batch_normalization(x, gamma, beta, mean, math.sqrt(var + _number(epsilon, floating(x.dtype)[1])))


def _number(value: Any, dtype: str) -> Any:
    return np.asarray(value, dtype) if np.isscalar(value) else math.cast(value, dtype)
