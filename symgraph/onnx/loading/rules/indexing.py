"""Reading and writing parts of tensors."""

from __future__ import annotations

from collections.abc import Sequence

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, Ints, axis_of, rule
from symgraph.onnx.pieces import Size, along, is_number, larger, like, product, sliced
from symgraph.ops.methods import Tensor

_ENDLESS = 2**31 - 1  # exporters write this or more for the end of an axis


@rule("Slice")
def slice_(c: Call, x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    firsts = c.elements(starts)
    chosen = range(len(firsts)) if axes is None else c.axes(axes, x.ndim)
    strides = [1] * len(firsts) if steps is None else c.elements(steps)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, firsts, c.elements(ends), strides, strict=True):
        is_forward = isinstance(step, int) and step > 0
        if not is_forward:
            start = larger(start, -c.size(x, axis))  # going backwards from before the axis still takes its first
        key[axis] = slice(
            None if is_forward and is_number(start, 0) else start,
            None if is_forward and isinstance(end, int) and end >= _ENDLESS else end,
            None if is_number(step, 1) else step,
        )
    return x[tuple(key)]


@rule("Gather")
def gather(c: Call, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    known = c.known.value(indices)
    if known is not None and x.ndim == 1 and known.shape == (1,):  # so that one size of a shape is still a size
        return T.shape_padleft(x[int(known[0])])
    index = int(known) if known is not None and not known.ndim else indices
    return x[(*[slice(None)] * axis, index)]


def _positions(c: Call, indices: Tensor, axes: Sequence[int], rank: int) -> list[Tensor]:
    return [along(T.arange(c.size(indices, axis)), axis, rank) for axis in axes]


def _element_key(c: Call, indices: Tensor, axis: int) -> list[Tensor]:
    key = _positions(c, indices, range(indices.ndim), indices.ndim)
    key[axis] = indices
    return key


def _tuple_key(c: Call, indices: Tensor, batch_axes: int = 0) -> list[Tensor]:
    """For indices whose last axis lists coordinates."""
    count = c.size(indices, -1)
    if not isinstance(count, int):
        count = c.value(indices).shape[-1]
    return [*_positions(c, indices, range(batch_axes), indices.ndim - 1), *[indices[..., k] for k in range(count)]]


@rule("GatherElements")
def gather_elements(c: Call, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[tuple(_element_key(c, indices, axis))]


@rule("GatherND")
def gather_nd(c: Call, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x[tuple(_tuple_key(c, indices, batch_dims))]


@rule("ScatterElements", "Scatter")
def scatter_elements(
    c: Call, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(c, x, _element_key(c, indices, axis), updates, reduction)


@rule("ScatterND")
def scatter_nd(c: Call, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(c, x, _tuple_key(c, indices), updates, reduction)


def _scatter(c: Call, x: Tensor, key: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction in ("none", "add"):
        return T.inc_subtensor(x[tuple(key)], updates, set_instead_of_inc=reduction == "none")
    if reduction == "mean":
        counts = T.inc_subtensor(T.ones_like(x, "int64")[tuple(key)], 1)
        return T.cast(T.inc_subtensor(T.cast(x, "float64")[tuple(key)], updates) / counts, x.dtype)
    combine = {"mul": T.mul, "max": T.maximum, "min": T.minimum}[reduction]
    places = T.arange(product(c.sizes(x))).reshape(c.sizes(x))[tuple(key)].flatten()
    order = T.argsort(places)
    places = places[order]
    values = updates.flatten()[order]
    # Sorted, the updates of one place are neighbours. Each takes in those before it, twice as many at each round.
    count = c.size(values, 0)
    for power in range(count.bit_length() if isinstance(count, int) else 31):
        earlier = T.arange(count) - 2**power
        at = T.maximum(earlier, 0)
        values = T.switch((earlier >= 0) & T.eq(places[at], places), combine(values[at], values), values)
    totals = values[T.searchsorted(places, places, side="right") - 1]
    flat = x.flatten()
    return T.set_subtensor(flat[places], combine(flat[places], totals)).reshape(c.sizes(x))


@rule("TensorScatter")
def tensor_scatter(
    c: Call, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    key = _positions(c, update, range(axis + 1), axis + 1)
    if starts is not None:
        key[axis] = key[axis] + along(starts, 0, axis + 1)
    if mode == "circular":
        key[axis] = key[axis] % c.size(cache, axis)
    return T.set_subtensor(cache[tuple(key)], update)


@rule("Compress")
def compress(c: Call, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return T.take(x, T.flatnonzero(condition), axis)


@rule("NonZero")
def nonzero(c: Call, x: Tensor) -> Tensor:
    return T.Nonzero()(x if x.ndim else T.shape_padleft(x))


@rule("OneHot")
def one_hot(c: Call, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count: Size = c.integer(depth)
    axis = axis_of(axis, indices.ndim + 1)
    chosen = T.shape_padaxis(T.cast(indices, "int64"), axis)
    is_on = T.eq(T.switch(chosen < 0, chosen + count, chosen), along(T.arange(count), axis, chosen.ndim))
    values = c.setting(values)
    return T.switch(is_on, values[1], values[0])


@rule("ReverseSequence")
def reverse_sequence(c: Call, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps = along(T.arange(c.size(x, time_axis)), time_axis, 2)
    ends = along(T.cast(lengths, "int64"), batch_axis, 2)
    key = _positions(c, x, range(2), 2)
    key[time_axis] = T.switch(steps < ends, ends - 1 - steps, steps)
    return x[tuple(key)]


@rule("TopK")
def top_k(c: Call, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    count = c.integer(k)
    kth = larger(count, 1)  # `argtopk` refuses 0
    positions = T.argtopk(x, kth if largest else -kth, axis)
    if not (isinstance(count, int) and count):
        positions = sliced(positions, axis, None, count)
    return [gather_elements(c, x, positions, axis=axis), positions]


@rule("Unique")
def unique(c: Call, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    if axis is None:
        x = x.flatten()
    axis = axis_of(axis or 0, x.ndim)
    values, firsts, inverse, counts = T.extra_ops.Unique(True, True, True, axis if x.ndim > 1 else None).results(x)
    if sorted:
        return [values, firsts, inverse, counts]
    order = T.argsort(firsts)
    return [T.take(values, order, axis), firsts[order], T.argsort(order)[inverse], counts[order]]


@rule("Hardmax")
def hardmax(c: Call, x: Tensor, *, axis: int | None = None) -> Tensor:
    rows, axis = as_rows(c, x, axis)
    is_first = T.eq(T.argmax(rows, axis, keepdims=True), along(T.arange(c.size(rows, axis)), axis, rows.ndim))
    chosen = T.switch(is_first, like(1, x), like(0, x))
    return chosen if rows is x else chosen.reshape(c.sizes(x))


def as_rows(c: Call, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """What a softmax works on, and along which axis. Before opset 13, that stood for all the axes from it on."""
    if c.opset >= 13:
        return x, axis_of(-1 if axis is None else axis, x.ndim)
    axis = axis_of(min(1, x.ndim - 1) if axis is None else axis, x.ndim)
    sizes = c.sizes(x)
    return x if axis == x.ndim - 1 else x.reshape([*sizes[:axis], product(sizes[axis:])]), axis
