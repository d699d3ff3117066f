"""Scaled dot-product attention, from two products and a softmax."""

from __future__ import annotations

import numpy as np

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.arrays.arguments import in_dtype
from symgraph.ops.checks import bad, checked_size
from symgraph.ops.dot import matmul
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.nnet.softmax import softmax
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import Shape_i, as_size, patternbroadcast, reshape, shape_padright, swapaxes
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
    scores = _by_groups(math.cast(query, wide) * in_dtype(scale, wide), swapaxes(math.cast(key, wide), -1, -2))

    visible = None
    if mask is not None:
        scores, visible = _with_mask(scores, as_tensor_variable(mask))
    if causal:
        in_order = _in_order(scores, as_size(offset, "attention"))
        visible = in_order if visible is None else visible & in_order
    if visible is None:
        return _by_groups(math.cast(softmax(scores, -1), dtype), value)

    sees_any = visible.any(-1, keepdims=True)
    hidden_score = math.switch(sees_any, in_dtype(-np.inf, wide), 0)  # a row of -inf would have no softmax
    weights = softmax(math.switch(visible, scores, hidden_score), -1)
    return math.switch(sees_any, _by_groups(math.cast(weights, dtype), value), 0)


def _by_groups(heads: Tensor, groups: Tensor) -> Tensor:
    """Each head's matrix times its group's. The heads of a group are laid end to end, so no group is copied."""
    if heads.ndim == 2:
        return matmul(heads, groups)
    *batch, head_count, rows, inner = [Shape_i(k)(heads) for k in range(heads.ndim)]
    group_count = Shape_i(groups.ndim - 3)(groups)
    each = head_count // group_count
    fault = "{} heads of queries cannot be shared out among {} heads of keys and values"
    each = checked_size(each, math.eq(each * group_count, head_count), "attention", fault, head_count, group_count)
    product = matmul(reshape(heads, [*batch, group_count, each * rows, inner]), groups)
    *batch, _, _, columns = [Shape_i(k)(product) for k in range(product.ndim)]
    pattern = [*product.broadcastable[:-3], *heads.broadcastable[-3:-1], groups.broadcastable[-1]]
    return patternbroadcast(reshape(product, [*batch, head_count, rows, columns]), pattern)


def _with_mask(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The scores with what the mask adds to them, and where it lets them count."""
    if mask.ndim > scores.ndim:
        raise bad("attention", f"the mask has rank {mask.ndim}, but the scores only {scores.ndim}")
    mask = as_tensor_variable(mask, ndim=max(mask.ndim, 1))
    if mask.type.element.is_bool:
        return scores, mask
    if not mask.type.element.is_float:
        advice = "for one of zeros and ones, pass mask > 0"
        raise bad("attention", f"the mask must be of bools or of floats, not {mask.dtype}; {advice}", TypeError)
    added = math.cast(mask, scores.dtype)
    return scores + added, math.neq(added, in_dtype(-np.inf, scores.dtype))


def _in_order(scores: Tensor, offset: Tensor) -> Tensor:
    """For each query and each key, whether the key comes no later."""
    queries = arange(Shape_i(scores.ndim - 2)(scores))
    keys = arange(Shape_i(scores.ndim - 1)(scores))
    return patternbroadcast(math.le(keys, shape_padright(queries) + offset), scores.broadcastable[-2:])
