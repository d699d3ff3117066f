"""Random variables for every device: distributions built on the counter-based uniform op."""

from __future__ import annotations

from collections.abc import Sequence
from math import erf, exp, pi, sqrt
from typing import TypeAlias

import numpy as np

from symgraph.config import config
from symgraph.dtype import DTYPES, finfo
from symgraph.graph.basic import Variable
from symgraph.graph.shared import SharedVariable, shared
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.cumulative import cumsum
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.ops.shape import (
    Assert,
    Shape_i,
    as_size,
    as_sizes,
    patternbroadcast,
    shape_padright,
    specify_shape,
)
from symgraph.ops.sort import argsort
from symgraph.ops.special import erfinv
from symgraph.ops.static import static_elements
from symgraph.ops.type import as_tensor_variable, dtype_name, upcast

Seed: TypeAlias = int | Sequence[int] | np.ndarray | None
Update: TypeAlias = tuple[SharedVariable, Variable]  # a state, and its next value

WITHIN_TWO = erf(sqrt(2))  # the share of a Gaussian within two standard deviations
TRUNCATED_STD = sqrt(1 - 4 * exp(-2) / sqrt(2 * pi) / WITHIN_TWO)  # and the standard deviation of that share

_NO_CLASS = "choice: a row of p has no positive weight, or has a NaN."
_TOO_FEW_CLASSES = "choice: without replacement, size must be from 0 to the number of classes of positive weight."


def sample_shape(size: TensorLike, ndim: int | None) -> list[Tensor]:
    """A sample's shape as scalars. `ndim` is needed only when `size` is a vector of unknown length."""
    if ndim is not None and isinstance(size, Tensor) and size.ndim == 1 and static_elements(size) is None:
        vector = specify_shape(size, [ndim])
        size = [vector[k] for k in range(ndim)]
    try:
        sizes = as_sizes(size, "random")
    except ValueError:
        raise ValueError(f"random: the length of the size {size} is not known, so pass ndim.") from None
    if ndim not in (None, len(sizes)):
        raise ValueError(f"random: ndim is {ndim}, but the size {size} has {len(sizes)} elements.")
    return sizes


def float_dtype(dtype: DTypeLike, *parameters: TensorLike) -> str:
    """`dtype`, which by default holds floatX and the parameters."""
    return dtype_name(dtype or upcast(config.floatX, *(as_tensor_variable(x).dtype for x in parameters)))


def note_state(sample: Tensor, update: Update) -> None:
    """Give a random variable the two attributes through which programs reach its state."""
    sample.update = update
    sample.rng, _ = update


class MRG_RandomStreams:
    """A source of random variables that run on any device and fuse into the kernels that use them.

    Each variable has its own state, the shared variable `variable.rng`, which advances once for each call of a function
    that uses it. The generator is Philox; the name is the one that existing programs import.
    `nstreams` and `use_cuda` are accepted and have no effect.
    """

    def __init__(self, seed: Seed = 12345, use_cuda: bool | None = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[Update] = []
        self.seed(seed)

    def seed(self, seed: Seed = None) -> None:
        """Restart every variable as if this object had been made with `seed`: an integer, or a sequence of them."""
        seed = self.default_instance_seed if seed is None else seed
        try:
            self._entropy = np.random.SeedSequence(seed).entropy
        except (TypeError, ValueError):
            raise ValueError(f"A seed must be one or more non-negative integers, not {seed!r}.") from None
        for number, (state, _) in enumerate(self.state_updates):
            state.set_value(self._first_state(number))

    def updates(self) -> list[Update]:
        """Each variable's state and its next value. Functions apply these by default."""
        return list(self.state_updates)

    def _first_state(self, number: int) -> np.ndarray:
        [key] = np.random.SeedSequence(self._entropy, spawn_key=[number]).generate_state(1, "uint64")
        return np.array([key, 0], "uint64")

    def _unit(self, shape: Sequence[TensorLike], dtype: str) -> Tensor:
        """A new uniform variable in (0, 1), with a state of its own."""
        state = shared(self._first_state(len(self.state_updates)))
        state.tag.is_rng = True
        sample = PhiloxUniform("float64" if dtype == "float64" else "float32")(state, *shape)
        state.default_update = state + np.array([0, 1], "uint64")
        self.state_updates.append((state, state.default_update))
        return sample

    def _result(self, sample: Tensor, dtype: DTypeLike, rank: int) -> Tensor:
        """Finish a variable that was built on the newest state."""
        if sample.ndim != rank:
            raise ValueError(f"random: a parameter has rank {sample.ndim}, but the size only {rank}.")
        sample = math.cast(sample, dtype)
        note_state(sample, self.state_updates[-1])
        return sample

    def uniform(
        self,
        size: TensorLike,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
    ) -> Tensor:
        """Numbers between `low` and `high`, which broadcast against `size`."""
        shape = sample_shape(size, ndim)
        dtype = _real(float_dtype(dtype, low, high))
        unit = self._unit(shape, dtype)
        low, high = _parameters(unit.dtype, low, high)
        sample = unit * (high - low) + low
        if DTYPES[dtype].is_half:
            sample = _kept_inside(sample, math.minimum(low, high), math.maximum(low, high), dtype)
        return self._result(sample, dtype, len(shape))

    def normal(
        self,
        size: TensorLike,
        avg: TensorLike = 0.0,
        std: TensorLike = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
        truncate: bool = False,
    ) -> Tensor:
        """Gaussian numbers; with `truncate`, only those within 2 * `std` of `avg`."""
        shape = sample_shape(size, ndim)
        dtype = _real(float_dtype(dtype, avg, std))
        unit = self._unit(shape, dtype)
        avg, std, reach = _parameters(unit.dtype, avg, std, WITHIN_TWO if truncate else 1)
        standard = erfinv((2 * unit - 1) * reach) * math.like(sqrt(2), unit)
        return self._result(standard * std + avg, dtype, len(shape))

    def truncated_normal(
        self,
        size: TensorLike,
        avg: TensorLike = 0.0,
        std: float | np.ndarray | Tensor = 1.0,
        ndim: int | None = None,
        dtype: DTypeLike = None,
        nstreams: int | None = None,
    ) -> Tensor:
        """A truncated `normal`, widened so that its own standard deviation is `std`."""
        return self.normal(size, avg, std / TRUNCATED_STD, ndim, float_dtype(dtype, avg, std), truncate=True)

    def binomial(
        self,
        size: TensorLike | None = None,
        n: TensorLike = 1,
        p: TensorLike = 0.5,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
    ) -> Tensor:
        """The successes in `n` trials of probability `p`, whose shape is the default `size`. Time grows with `n`."""
        shape = sample_shape(as_tensor_variable(p).shape if size is None else size, ndim)
        precision = "float32" if dtype == "float32" else float_dtype(None, p)
        is_single = isinstance(n, int) and n == 1
        unit = self._unit(shape if is_single else [n, *shape], precision)
        [chance] = _parameters(unit.dtype, p)
        successes = unit < chance
        return self._result(successes if is_single else successes.sum(0), dtype, len(shape))

    def multinomial(
        self,
        size: TensorLike | None = None,
        n: TensorLike = 1,
        pvals: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
    ) -> Tensor:
        """How often each class comes up in `n` trials, for each row of the weights `pvals`."""
        if size is not None or ndim is not None:
            raise ValueError("multinomial: the shape is that of pvals, so size and ndim must be None.")
        weights = _weights(pvals, "multinomial", "pvals")
        *rows, classes = (Shape_i(k)(weights) for k in range(weights.ndim))
        chosen = _classes_at(self._unit([n, *rows], weights.dtype), weights)
        counts = math.eq(shape_padright(chosen), arange(classes)).sum(0)
        return self._result(patternbroadcast(counts, weights.broadcastable), dtype, weights.ndim)

    def choice(
        self,
        size: TensorLike = 1,
        a: TensorLike | None = None,
        replace: bool = True,
        p: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
    ) -> Tensor:
        """For each row of the weights `p`, `size` classes; or, given the vector `a`, its elements at those.

        Only a class of positive weight is ever chosen. If a row has too few of those, the call raises ValueError.
        """
        weights = _weights(p, "choice", "p")
        *rows, classes = (Shape_i(k)(weights) for k in range(weights.ndim))
        if replace:
            chosen = _classes_at(self._unit([*rows, size], weights.dtype), weights[..., None, :])
            chosen = Assert(_NO_CLASS, ValueError)(chosen, (chosen < classes).all())
        else:
            count = as_size(size, "choice")
            # Each class waits an exponential time whose rate is its weight, and the first to arrive are taken.
            # The time itself would overflow for a tiny weight. Its logarithm is inf or NaN only for an impossible one.
            times = math.log(-math.log(self._unit([*rows, classes], weights.dtype))) - math.log(weights)
            enough = (count >= 0) & (count <= classes) & (count <= (weights > 0).sum(-1)).all()
            chosen = Assert(_TOO_FEW_CLASSES, ValueError)(argsort(times)[..., :count], enough)
        if a is not None:
            chosen = as_tensor_variable(a)[chosen]
        return self._result(chosen, dtype, weights.ndim)

    def multinomial_wo_replacement(
        self,
        size: TensorLike | None = None,
        n: TensorLike = 1,
        pvals: TensorLike | None = None,
        ndim: int | None = None,
        dtype: DTypeLike = "int64",
        nstreams: int | None = None,
    ) -> Tensor:
        """`choice` of `n` classes, without replacement."""
        return self.choice(n, replace=False, p=pvals, ndim=ndim, dtype=dtype)


def _kept_inside(sample: Tensor, low: Tensor, high: Tensor, half: str) -> Tensor:
    """A sample that does not reach either bound when it is rounded to `half`, as one in a few hundred would."""
    limits = finfo(half)
    reach = np.float32(float(limits.eps) / 2 * (1 + float(limits.eps)))
    least = np.float32(limits.smallest_subnormal)
    first = low + math.maximum(math.abs_(low) * reach, least)
    last = high - math.maximum(math.abs_(high) * reach, least)
    return math.switch(first <= last, math.clip(sample, first, last), sample)


def _weights(values: TensorLike | None, method: str, name: str) -> Tensor:
    if values is None or as_tensor_variable(values).ndim == 0:
        raise TypeError(f"{method}: {name} must hold the probability of each class along its last axis.")
    return math.cast(values, upcast("float32", as_tensor_variable(values).dtype))


def _classes_at(units: Tensor, weights: Tensor) -> Tensor:
    """The class that each uniform number picks from its row of `weights`; or one past the last, if none is possible."""
    classes = Shape_i(weights.ndim - 1)(weights)
    possible = weights > 0
    # A device may add in any order, so a running sum can move where a weight is 0. Those sums are left out.
    upper = math.switch(possible, cumsum(weights, -1), 0)
    points = shape_padright(units * upper.max(-1))
    reached = possible & (points <= upper)
    return math.switch(reached, arange(classes), classes).min(-1)


def _real(dtype: str) -> str:
    if not DTYPES[dtype].is_float:
        raise TypeError(f"random: this distribution needs a float dtype, not {dtype}.")
    return dtype


def _parameters(dtype: str, *values: TensorLike) -> list[Tensor]:
    return [
        math.cast(x, dtype) if isinstance(x, Variable) else as_tensor_variable(np.asarray(x, dtype)) for x in values
    ]
