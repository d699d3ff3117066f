"""Products, softmax and normalisation."""

from __future__ import annotations

import math

import symgraph.tensor as T
from symgraph.onnx.loading.broadcasting import broadcast
from symgraph.onnx.loading.call import Call, axis_of, rule
from symgraph.onnx.loading.rules.indexing import as_rows
from symgraph.onnx.loading.rules.shapes import framed
from symgraph.onnx.pieces import along, like, sliced, widened
from symgraph.ops.methods import Tensor
from symgraph.tensor import linalg, nnet


@rule("MatMul")
def matmul(c: Call, a: Tensor, b: Tensor) -> Tensor:
    if min(a.ndim, b.ndim) > 2:
        a, b = broadcast(c, a, b, own_axes=2)
    return T.matmul(a, b)


@rule("Gemm")
def gemm(
    c: Call,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    **old: int,
) -> Tensor:
    product = T.dot(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    result = _scaled(product, alpha)
    if bias is not None and beta:
        result = T.add(*broadcast(c, result, _scaled(bias, beta)))
    return T.cast(result, a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * (like(factor, x) if x.type.element.is_float else T.constant(factor, dtype="float64"))


@rule("Einsum")
def einsum(c: Call, *operands: Tensor, equation: str) -> Tensor:
    marked = [T.addbroadcast(x, *[axis for axis, size in enumerate(c.shape(x)) if size == 1]) for x in operands]
    return T.cast(T.einsum(equation.replace(" ", ""), *marked), operands[0].dtype)


@rule("Det")
def det(c: Call, x: Tensor) -> Tensor:
    return T.cast(linalg.det(widened(x)), x.dtype)


@rule("Softmax", "LogSoftmax")
def softmax(c: Call, x: Tensor, *, axis: int | None = None) -> Tensor:
    rows, axis = as_rows(c, x, axis)
    result = nnet.softmax(rows, axis) if c.op == "Softmax" else nnet.logsoftmax(rows, axis)
    return result if rows is x else result.reshape(c.sizes(x))


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keepdims=True)
    return mean, T.sqr(x - mean).mean(axes, keepdims=True)


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return T.inv(T.sqrt(variance + like(epsilon, variance)))


def _affine(c: Call, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    result = T.mul(*broadcast(c, x, like(scale, x)))
    return result if bias is None else T.add(*broadcast(c, result, like(bias, x)))


@rule("LayerNormalization")
def layer_norm(
    c: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    """The function body takes the variance as a difference of means, which cancels."""
    wide = widened(x)
    mean, variance = _moments(wide, tuple(range(axis_of(axis, x.ndim), x.ndim)))
    factor = _inverse_root(variance, epsilon)
    result = _affine(c, (wide - mean) * factor, scale, bias)
    return [T.cast(result, x.dtype), T.cast(mean, "float32"), T.cast(factor, "float32")]


@rule("InstanceNormalization")
def instance_norm(c: Call, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    wide = widened(x)
    mean, variance = _moments(wide, tuple(range(2, x.ndim)))
    normal = (wide - mean) * _inverse_root(variance, epsilon)
    return T.cast(_affine(c, normal, along(scale, 1, x.ndim), along(bias, 1, x.ndim)), x.dtype)


@rule("BatchNormalization")
def batch_norm(
    c: Call,
    x: Tensor,
    *parameters: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> list[Tensor]:
    wide = widened(x)
    scale, bias, mean, variance = [along(like(p, wide), min(1, x.ndim - 1), x.ndim) for p in parameters]
    running = []
    if training_mode:
        mean, variance = _moments(wide, (0, *range(2, x.ndim)))
        for old, new in zip(parameters[2:], [mean, variance], strict=True):
            running.append(old * like(momentum, old) + like(new.flatten(), old) * like(1 - momentum, old))
    result = _affine(c, T.sub(*broadcast(c, wide, mean)), scale * _inverse_root(variance, epsilon), bias)
    return [T.cast(result, x.dtype), *running]


@rule("LpNormalization")
def lp_normalization(c: Call, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = widened(x)
    total = {1: T.abs_, 2: T.sqr}[p](wide).sum(axis, keepdims=True)
    total = T.switch(T.eq(total, 0), like(1, wide), total)
    return T.cast(wide / (total if p == 1 else T.sqrt(total)), x.dtype)


@rule("LRN")
def local_response_norm(
    c: Call, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = widened(x)
    widths = [(math.floor((size - 1) / 2), math.ceil((size - 1) / 2))] + [(0, 0)] * (x.ndim - 2)
    squares = framed(c, T.sqr(wide), widths, 0)
    total = T.add(*[sliced(squares, 1, k, k + c.size(x, 1)) for k in range(size)])
    return T.cast(wide * (total * like(alpha / size, wide) + like(bias, wide)) ** like(-beta, wide), x.dtype)
