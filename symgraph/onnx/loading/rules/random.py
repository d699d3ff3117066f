"""Random draws. Each call of a function draws again, and the numbers are not those of another runtime."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, rule
from symgraph.onnx.pieces import Size, like, scalar
from symgraph.onnx.standard import UnsupportedError, dtype_of
from symgraph.ops.methods import Tensor
from symgraph.ops.rng.streams import MRG_RandomStreams

_SEEDS = 2**31 - 2


def _stream(c: Call, seed: float | None) -> MRG_RandomStreams:
    if c.in_loop:
        raise UnsupportedError("a random draw inside a loop is not supported.")
    return MRG_RandomStreams(1 + (np.random.randint(_SEEDS) if seed is None else hash(seed) % _SEEDS))


def _layout(c: Call, model: Tensor | None, shape: Sequence[int], dtype: int) -> tuple[Sequence[Size], str]:
    if model is None:
        return shape, dtype_of(dtype) if dtype else "float32"
    return c.sizes(model), dtype_of(dtype) if dtype else model.dtype


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    c: Call,
    model: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    sizes, name = _layout(c, model, shape, dtype)
    return T.cast(_stream(c, seed).uniform(tuple(sizes), low, high, dtype=name), name)


@rule("RandomNormal", "RandomNormalLike")
def normal(
    c: Call,
    model: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    sizes, name = _layout(c, model, shape, dtype)
    return T.cast(_stream(c, seed).normal(tuple(sizes), mean, scale, dtype=name), name)


@rule("Multinomial")
def multinomial(c: Call, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """The largest of the logits, each with Gumbel noise."""
    rows, classes = c.sizes(logits)
    draws = _stream(c, seed).uniform((rows, sample_size, classes), dtype="float32")
    return T.cast(T.argmax(logits.dimshuffle(0, "x", 1) - T.log(-T.log(draws)), 2), dtype_of(dtype))


@rule("Dropout")
def dropout(
    c: Call,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
) -> list[Tensor]:
    if training is None or not c.value(training):
        return [x, T.ones_like(x, "bool" if c.opset >= 10 else x.dtype)]
    rate = scalar(ratio) if isinstance(ratio, Tensor) else like(0.5, x)
    is_kept = _stream(c, seed).uniform(tuple(c.sizes(x)), dtype="float32") >= rate
    return [T.switch(is_kept, x / like(1 - rate, x), like(0, x)), is_kept]
