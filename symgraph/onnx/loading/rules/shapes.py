"""Ops that make tensors, read their shapes, or rearrange them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import symgraph.tensor as T
from symgraph.dim import Dims
from symgraph.onnx.loading.broadcasting import common_size
from symgraph.onnx.loading.call import Call, Ints, NotKnown, axis_of, rule
from symgraph.onnx.pieces import Size, is_number, larger, like, product, scalar, sliced
from symgraph.onnx.standard import UnsupportedError, dtype_of
from symgraph.ops.arrays.axes import expand_dims
from symgraph.ops.elemwise import pad_left
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import make_vector

_CONSTANT_DTYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


@rule("Constant")
def constant(c: Call, **attributes: np.ndarray | float | list[float]) -> Tensor:
    [(kind, value)] = attributes.items()
    if kind != "value" and kind not in _CONSTANT_DTYPES:
        raise UnsupportedError(f"a constant given by {kind} is not supported.")
    array = np.asarray(value, _CONSTANT_DTYPES.get(kind))
    return T.constant(array, dtype=array.dtype.name)


@rule("ConstantOfShape")
def constant_of_shape(c: Call, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    number = np.zeros((), "float32") if value is None else value.reshape(())
    return T.alloc(T.constant(number, dtype=number.dtype.name), *c.elements(shape))


@rule("Range")
def arange(c: Call, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, end, step = [scalar(c.setting(x)) for x in (start, limit, delta)]
    return T.arange(first, end, step, start.dtype)


@rule("EyeLike")
def eye_like(c: Call, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = c.sizes(x)
    return T.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@rule("Shape")
def shape(c: Call, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return make_vector(*c.sizes(x)[start:end])


@rule("Size")
def size(c: Call, x: Tensor) -> Tensor:
    return T.cast(product(c.sizes(x)), "int64")


@rule("Reshape")
def reshape(c: Call, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    """A 0 stands for the size that the axis had. But a size that was read from a shape means itself."""
    sizes = c.elements(shape)
    for axis, asked in enumerate([] if allowzero else sizes[: x.ndim]):
        if is_number(asked, 0):
            sizes[axis] = c.size(x, axis)
        elif isinstance(asked, Tensor) and not c.is_natural(asked):
            sizes[axis] = T.switch(T.eq(asked, 0), c.size(x, axis), asked)
    new = c.shape(T.reshape(x, sizes))
    if [size for size in new if size != 1] == [size for size in c.shape(x) if size != 1]:
        return expand_dims(T.squeeze(x, _ones(c.shape(x))), _ones(new))  # which sizes are followed through
    for axis, size in enumerate(new):
        if is_number(sizes[axis], -1) and isinstance(size, int):
            sizes[axis] = size
    return T.reshape(x, sizes)


def _ones(shape: Dims) -> tuple[int, ...]:
    return tuple([axis for axis, size in enumerate(shape) if size == 1])


@rule("Flatten")
def flatten(c: Call, x: Tensor, *, axis: int = 1) -> Tensor:
    sizes = c.sizes(x)
    return T.reshape(x, [product(sizes[:axis]), product(sizes[axis:])])


@rule("Squeeze")
def squeeze(c: Call, x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is not None:
        return T.squeeze(x, tuple(c.axes(axes, x.ndim)))
    sizes = c.shape(x)
    if 1 not in sizes and not all(isinstance(size, int) for size in sizes):
        raise NotKnown("it names no axes, so the rank of its result depends on free sizes.")
    return T.squeeze(x, _ones(sizes))


@rule("Unsqueeze")
def unsqueeze(c: Call, x: Tensor, axes: Ints) -> Tensor:
    return expand_dims(x, tuple(c.ints(axes)))


@rule("Transpose")
def transpose(c: Call, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return T.transpose(x, perm)


@rule("Expand")
def expand(c: Call, x: Tensor, shape: Tensor) -> Tensor:
    asked = c.elements(shape)
    x = pad_left(x, len(asked))
    asked = [1] * (x.ndim - len(asked)) + asked
    pairs = list(zip(c.sizes(x), asked, strict=True))
    sizes = [common_size(c, pair) for pair in pairs]
    if all(size is own for size, (own, _) in zip(sizes, pairs, strict=True)):
        return x
    return T.alloc(T.addbroadcast(x, *_ones(c.shape(x))), *sizes)


@rule("Tile")
def tile(c: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return T.tile(x, c.elements(repeats))


@rule("Concat")
def concat(c: Call, *parts: Tensor, axis: int = 1) -> Tensor:
    filled = [x for x in parts if c.shape(x) != (0,)] or list(parts)  # exporters start a list from an empty vector
    return T.concatenate(filled, axis) if len(filled) > 1 else filled[0]


@rule("Split")
def split(c: Call, x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    length = c.size(x, axis)
    if split is None:
        each = (length + (c.outputs - 1)) // c.outputs
        sizes = [each] * (c.outputs - 1) + [length - each * (c.outputs - 1)]
    else:
        sizes = c.elements(split)
    return T.Split(len(sizes)).results(x, axis_of(axis, x.ndim), sizes)


@rule("Pad")
def pad(
    c: Call,
    x: Tensor,
    pads: Ints = (),
    value: Tensor | float | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    paddings: Ints = (),
) -> Tensor:
    """A negative width cuts."""
    chosen = range(x.ndim) if axes is None else c.axes(axes, x.ndim)
    given = c.elements(paddings) or c.elements(pads)
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, given[: len(chosen)], given[len(chosen) :], strict=True):
        if c.is_natural(before) and c.is_natural(after):
            widths[axis] = (before, after)
            continue
        length = c.size(x, axis)
        x = sliced(x, axis, larger(-before, 0), larger(length - larger(-after, 0), 0))
        # A cut that is longer than the axis goes on into the padding at its other end.
        widths[axis] = (larger(before - larger(-after - length, 0), 0), larger(after - larger(-before - length, 0), 0))
    if mode != "constant":
        return T.pad(x, widths, mode)
    return framed(c, x, widths, scalar(c.setting(value)) if isinstance(value, Tensor) else value or 0)


def framed(c: Call, x: Tensor, widths: Sequence[tuple[Size, Size]], value: Tensor | float) -> Tensor:
    """`x` with so many of `value` before and after each of its last axes."""
    if all(is_number(width, 0) for pair in widths for width in pair):
        return x
    sizes = c.sizes(x)
    inside = [slice(None)] * x.ndim
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        if not (is_number(before, 0) and is_number(after, 0)):
            inside[axis] = slice(before, before + sizes[axis])
            sizes[axis] = sizes[axis] + (before + after)
    return T.set_subtensor(T.alloc(like(value, x), *sizes)[tuple(inside)], x)


@rule("Trilu")
def trilu(c: Call, x: Tensor, k: Tensor | int = 0, *, upper: int = 1) -> Tensor:
    rows = T.arange(c.size(x, -2)).dimshuffle(0, "x") + c.integer(k)
    columns = T.arange(c.size(x, -1))
    return T.switch(columns >= rows if upper else columns <= rows, x, like(0, x))


@rule("DepthToSpace")
def depth_to_space(c: Call, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, rows, columns = c.sizes(x)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape([batch, blocksize, blocksize, depth, rows, columns]).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape([batch, depth, blocksize, blocksize, rows, columns]).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape([batch, depth, rows * blocksize, columns * blocksize])


@rule("SpaceToDepth")
def space_to_depth(c: Call, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, rows, columns = c.sizes(x)
    blocks = x.reshape([batch, channels, rows // blocksize, blocksize, columns // blocksize, blocksize])
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape([batch, channels * blocksize**2, rows // blocksize, columns // blocksize])
