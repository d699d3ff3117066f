"""Activation functions and losses."""

from __future__ import annotations

from typing import overload

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.kernel import expr
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.join import concatenate
from symgraph.ops.math import like
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.softmax import as_float, softmax
from symgraph.ops.rows import divided, masked_mul, row, strong_mul
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.sort import sort
from symgraph.ops.stable.functions import log_sigmoid
from symgraph.ops.type import as_tensor_variable


def _softsign_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    divisor = 1 + abs(x.astype(z.dtype))
    return divided(divided(g, divisor), divisor)


_relu = row(
    "relu",
    nin=1,
    rule=real_floating,
    numpy=lambda x: np.maximum(x, 0),
    emit=lambda x: expr.where(x < 0, 0, x),
    gradient=lambda z, g, x: masked_mul(g, (math.sgn(x.astype(z.dtype)) + 1) * like(0.5, z)),
)
softsign = row(
    "softsign",
    nin=1,
    rule=real_floating,
    numpy=lambda x: x / (1 + np.abs(x)),
    emit=lambda x: x / (abs(x) + 1),
    gradient=_softsign_gradient,
)


@overload
def relu(x: np.ndarray, alpha: float = 0) -> np.ndarray: ...  # type: ignore[overload-overlap]
@overload
def relu(x: TensorLike, alpha: TensorLike = 0) -> Tensor: ...
def relu(x: TensorLike, alpha: TensorLike = 0) -> Tensor | np.ndarray:
    """x where it is positive, else alpha * x. At 0 the gradient is midway between the two slopes.

    As in Theano, that of an array is an array.
    """
    if isinstance(x, np.ndarray) and not isinstance(alpha, Variable):
        floats = x.astype(real_floating(x.dtype.name).result)
        slope = np.asarray(alpha, floats.dtype)
        return np.asarray(np.maximum(floats, 0) + slope * np.where(slope == 0, 0, np.minimum(floats, 0)))
    x = as_float(x)
    if isinstance(alpha, int | float) and alpha == 0:
        return _relu(x)
    return -(alpha * _relu(-x)) + _relu(x)  # a learned alpha is met first, as in Theano


def elu(x: TensorLike, alpha: TensorLike = 1) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    x = as_tensor_variable(x)
    return math.switch(x > 0, x, alpha * math.expm1(x))


def selu(x: TensorLike) -> Tensor:
    """The scaled `elu` of self-normalising networks (Klambauer and others, 2017)."""
    x = as_tensor_variable(x)
    scale = as_tensor_variable(like(1.0507009873554805, x))
    return scale * elu(x, alpha=like(1.6732632423543772, x))


def hard_sigmoid(x: TensorLike) -> Tensor:
    """0.2 * x + 0.5, clipped to [0, 1]."""
    x = as_tensor_variable(x)
    return math.clip(x * like(0.2, x) + like(0.5, x), 0, 1)


def binary_crossentropy(output: TensorLike, target: TensorLike) -> Tensor:
    """-(target * log(output) + (1 - target) * log(1 - output)), for each element. 0 * log(0) counts as 0."""
    output = as_tensor_variable(output)
    target = as_tensor_variable(target)
    return -(strong_mul(target, math.log(output)) + strong_mul(1.0 - target, math.log(1.0 - output)))


def sigmoid_binary_crossentropy(output: TensorLike, target: TensorLike) -> Tensor:
    """`binary_crossentropy(sigmoid(output), target)`, finite for every finite `output`."""
    output = as_float(output)
    target = as_tensor_variable(target)
    return -(masked_mul(log_sigmoid(output), target) + masked_mul(log_sigmoid(-output), 1.0 - target))


def categorical_crossentropy(coding_dist: TensorLike, true_dist: TensorLike) -> Tensor:
    """-sum(true * log(coding)) along the last axis. `true_dist` may instead hold each row's class, as an integer."""
    coding = as_tensor_variable(coding_dist)
    true = as_tensor_variable(true_dist)
    if true.ndim == coding.ndim:
        return -strong_mul(true, math.log(coding)).sum(axis=-1)
    if true.ndim != coding.ndim - 1 or not true.type.element.is_integer:
        expected = f"rank {coding.ndim}, or be integers of rank {coding.ndim - 1}"
        raise TypeError(f"categorical_crossentropy: the targets must have {expected}; they are a {true.type}.")
    rows = [shape_padright(arange(Shape_i(k)(coding)), true.ndim - 1 - k) for k in range(true.ndim)]
    return -math.log(coding[*rows, true])


def softmax_with_bias(x: TensorLike, b: TensorLike) -> Tensor:
    """softmax(x + b)."""
    return softmax(as_tensor_variable(x) + b)


def crossentropy_softmax_1hot(x: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    """The cross-entropy of softmax(x) for the classes `y_idx`, and that softmax."""
    probabilities = softmax(x)
    return [categorical_crossentropy(probabilities, y_idx), probabilities]


def crossentropy_softmax_1hot_with_bias(x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    """`crossentropy_softmax_1hot` of x + b."""
    return crossentropy_softmax_1hot(as_tensor_variable(x) + b, y_idx)


def confusion_matrix(actual: TensorLike, pred: TensorLike) -> list[Tensor]:
    """The count of each actual class (row) by predicted class (column), and the sorted classes that occur."""
    actual = as_tensor_variable(actual)
    pred = as_tensor_variable(pred)
    if (actual.ndim, pred.ndim) != (1, 1):
        raise ValueError(f"confusion_matrix: expected two vectors, got ranks {actual.ndim} and {pred.ndim}.")
    labels = sort(concatenate([actual, pred]))
    is_new = math.neq(labels[1:], labels[:-1])
    classes = concatenate([labels[:1], labels[1:][is_new]])
    rows, columns = (math.cast(math.eq(shape_padright(x), classes), "int64") for x in (actual, pred))
    return [rows.T @ columns, classes]
