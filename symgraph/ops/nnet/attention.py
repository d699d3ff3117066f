"""Scaled dot-product attention, from two products and a softmax."""

from __future__ import annotations

import numpy as np

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.arrays.arguments import in_dtype
from symgraph.ops.checks import bad, checked_size
from symgraph.ops.dot import matmul
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.nnet.softmax import softmax
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import (
    Shape_i,
    as_size,
    join_axes,
    patternbroadcast,
    shape_padaxis,
    shape_padright,
    split_axis,
    swapaxes,
)
from symgraph.ops.type import as_tensor_variable


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: TensorLike | None = None,
    offset: Integer = 0,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value (Vaswani and others, 2017).

    `query` is (..., heads, queries, depth), `key` is (..., groups, keys, depth) and `value` is (..., groups, keys,
    width). The number of groups divides that of heads, and each group serves that many neighbouring heads. Matrices
    are one head. `scale` is 1 / sqrt(depth) by default.

    `mask` broadcasts to (..., heads, queries, keys). It is of bools, true where a query may see a key, or of floats
    to add. If `causal`, query i sees no key after i + `offset`; so with a cache, `offset` is the number of earlier
    keys. A query that sees no key gives zeros, and passes back no gradient.
    """
    query, key, value = inputs = [as_tensor_variable(x) for x in (query, key, value)]
    if query.ndim < 2 or not query.ndim == key.ndim == value.ndim:
        ranks = f"{query.ndim}, {key.ndim} and {value.ndim}"
        raise bad("attention", f"query, key and value must have one rank, at least 2; they have {ranks}")
    dtype = real_floating(*[x.dtype for x in inputs]).result
    query, key, value = [math.cast(x, dtype) for x in inputs]
    wide = query.type.element.compute  # the scores of half floats may overflow, and their exponentials need digits

    if scale is None:
        scale = math.inv(math.sqrt(math.cast(Shape_i(query.ndim - 1)(query), wide)))
    query = math.cast(query, wide) * in_dtype(scale, wide)
    key = math.cast(key, wide)
    value = math.cast(value, wide)
    masks = [] if mask is None else [_checked_mask(as_tensor_variable(mask), query.ndim)]
    diagonal = as_size(offset, "attention") if causal else None
    if query.ndim == 2:
        return math.cast(_attend(query, key, value, masks, diagonal), dtype)

    # The heads of a group get an axis of their own, along which its keys and values are repeated.
    axis = query.ndim - 3
    heads = Shape_i(axis)(query)
    groups = Shape_i(axis)(key)
    each = heads // groups
    fault = "{} heads of queries cannot be shared out among {} heads of keys and values"
    each = checked_size(each, math.eq(each * groups, heads), "attention", fault, heads, groups)
    grouped, *masks = [_in_groups(x, groups, each, key.broadcastable[axis]) for x in (query, *masks)]
    result = _attend(grouped, shape_padaxis(key, -3), shape_padaxis(value, -3), masks, diagonal)
    pattern = [*result.broadcastable[:axis], query.broadcastable[axis], *result.broadcastable[-2:]]
    return math.cast(patternbroadcast(join_axes(result, axis), pattern), dtype)


def _in_groups(x: Tensor, groups: Tensor, each: Tensor, is_one_group: bool) -> Tensor:
    """With the axis of heads as two."""
    axis = x.ndim - 3
    if x.broadcastable[axis] or is_one_group:
        return shape_padaxis(x, axis)
    pattern = [*x.broadcastable[:axis], False, *x.broadcastable[axis:]]
    return patternbroadcast(split_axis(x, axis, groups, each), pattern)


def _attend(query: Tensor, key: Tensor, value: Tensor, masks: Tensors, diagonal: Tensor | None) -> Tensor:
    scores = matmul(query, swapaxes(key, -1, -2))
    visible = None
    for mask in masks:
        scores, visible = _with_mask(scores, mask)
    if diagonal is not None:
        in_order = _in_order(scores, diagonal)
        visible = in_order if visible is None else visible & in_order
    if visible is None:
        return matmul(softmax(scores, -1), value)

    sees_any = visible.any(-1, keepdims=True)
    hidden_score = math.switch(sees_any, in_dtype(-np.inf, scores.dtype), 0)  # a row of -inf would have no softmax
    weights = softmax(math.switch(visible, scores, hidden_score), -1)
    return math.switch(sees_any, matmul(weights, value), 0)


def _checked_mask(mask: Tensor, rank: int) -> Tensor:
    if mask.ndim > rank:
        raise bad("attention", f"the mask has rank {mask.ndim}, but the scores only {rank}")
    if not (mask.type.element.is_bool or mask.type.element.is_float):
        advice = "for one of zeros and ones, pass mask > 0"
        raise bad("attention", f"the mask must be of bools or of floats, not {mask.dtype}; {advice}", TypeError)
    return as_tensor_variable(mask, ndim=rank)


def _with_mask(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The scores with what the mask adds to them, and where it lets them count."""
    if mask.type.element.is_bool:
        return scores, mask
    added = math.cast(mask, scores.dtype)
    return scores + added, math.neq(added, in_dtype(-np.inf, scores.dtype))


def _in_order(scores: Tensor, offset: Tensor) -> Tensor:
    """For each query and each key, whether the key comes no later."""
    queries = arange(Shape_i(scores.ndim - 2)(scores))
    keys = arange(Shape_i(scores.ndim - 1)(scores))
    return patternbroadcast(math.le(keys, shape_padright(queries) + offset), scores.broadcastable[-2:])
