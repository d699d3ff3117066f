"""Joining arrays, and cutting them apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.ops.alloc import alloc, arange, ones
from symgraph.ops.arrays.arguments import as_array, in_dtype, known_length, need_rank, sizes
from symgraph.ops.arrays.axes import as_3d, moveaxis
from symgraph.ops.checks import bad, checked_size
from symgraph.ops.elemwise import as_int, normalize_axis
from symgraph.ops.indexing import cut, flatnonzero, set_subtensor, take, with_axis
from symgraph.ops.join import Split, join, stack
from symgraph.ops.math import cast, eq, switch
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike
from symgraph.ops.shape import Assert, as_int64, flatten, shape_padright
from symgraph.ops.sort import argsort

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "delete", "dsplit", "dstack", "hsplit", "hstack",
    "insert", "unstack", "vsplit", "vstack",
]  # fmt: skip


def _parts(caller: str, arrays: Sequence[TensorLike] | Tensor, dtype: DTypeLike = None) -> list[Tensor]:
    parts = [as_array(x) for x in (unstack(arrays) if isinstance(arrays, Tensor) else arrays)]
    if not parts:
        raise bad(caller, "there is nothing to join")
    return parts if dtype is None else [cast(x, dtype) for x in parts]


def _same_rank(caller: str, parts: list[Tensor]) -> list[Tensor]:
    ranks = [x.ndim for x in parts]
    if len(set(ranks)) > 1:
        raise bad(caller, f"the arrays must have one rank, but have {ranks}")
    return parts


def _joined(caller: str, axis: Integer, parts: list[Tensor]) -> Tensor:
    need_rank(caller, parts[0], 1)
    return join(axis, *_same_rank(caller, parts))


def concat(arrays: Sequence[TensorLike], /, axis: Integer | None = 0, *, dtype: DTypeLike = None) -> Tensor:
    """Join arrays along an axis that they have; with None, flattened."""
    parts = _parts("concat", arrays, dtype)
    return join(0, *map(flatten, parts)) if axis is None else _joined("concat", axis, parts)


def stacked(arrays: Sequence[TensorLike], axis: int = 0, *, dtype: DTypeLike = None) -> Tensor:
    """NumPy's `stack`."""
    return stack(_same_rank("stack", _parts("stack", arrays, dtype)), axis=axis)


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """`arr` followed by `values` along `axis`, or both flattened."""
    return concat([arr, values], axis)


def hstack(tup: Sequence[TensorLike], *, dtype: DTypeLike = None) -> Tensor:
    """Join along axis 1, or vectors end to end."""
    parts = [as_array(x, 1) for x in _parts("hstack", tup, dtype)]
    return _joined("hstack", 0 if parts[0].ndim == 1 else 1, parts)


def vstack(tup: Sequence[TensorLike], *, dtype: DTypeLike = None) -> Tensor:
    """Join along axis 0. A vector is a row."""
    return _joined("vstack", 0, [as_array(x, 2) for x in _parts("vstack", tup, dtype)])


def dstack(tup: Sequence[TensorLike]) -> Tensor:
    """Join along axis 2, after `atleast_3d`."""
    return _joined("dstack", 2, [as_3d(x) for x in _parts("dstack", tup)])


def column_stack(tup: Sequence[TensorLike]) -> Tensor:
    """Join along axis 1. A vector is a column."""
    parts = [as_array(x, 1) for x in _parts("column_stack", tup)]
    return _joined("column_stack", 1, [shape_padright(x) if x.ndim == 1 else x for x in parts])


def block(arrays: TensorLike) -> Tensor:
    """An array from nested lists of blocks. The innermost lists join along the last axis."""
    depth = 0
    level: list[TensorLike] = [arrays]
    while lists := [item for item in level if isinstance(item, list)]:
        if len(lists) < len(level) or not all(lists):
            raise bad("block", "every block must lie at one depth of lists, none of which is empty")
        level = [item for items in lists for item in items]
        depth += 1
    return _assembled(arrays, depth, max(depth, *[as_array(x).ndim for x in level]))


def _assembled(arrays: TensorLike, depth: int, ndim: int) -> Tensor:
    if not isinstance(arrays, list):
        return as_array(arrays, ndim)
    return join(-depth, *[_assembled(item, depth - 1, ndim) for item in arrays])


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, whose size must be known as the graph is built."""
    x = as_array(x)
    need_rank("unstack", x, 1)
    axis = normalize_axis(axis, x.ndim)
    return tuple([x[*[slice(None)] * axis, k] for k in range(known_length("unstack", x, axis))])


def _split(caller: str, ary: TensorLike, places: TensorLike, axis: int, must_divide: bool) -> list[Tensor]:
    x = as_array(ary)
    axis = normalize_axis(axis, x.ndim)
    if isinstance(places, Tensor) and places.ndim:
        places = unstack(places)
    if isinstance(places, Sequence) or (isinstance(places, np.ndarray) and places.ndim):
        bounds: list[Integer | None] = [None, *places, None]
        return [cut(x, axis, bounds[k], bounds[k + 1]) for k in range(len(bounds) - 1)]
    count = as_int(places, f"{caller}: the number of sections")
    if count < 1:
        raise bad(caller, f"the number of sections must be positive, not {count}")
    length = sizes(x)[axis]
    if must_divide:
        fault = "an axis of size {} does not divide into {} equal sections"
        lengths = [checked_size(length // count, eq(length % count, 0), caller, fault, length, count)] * count
    else:
        lengths = [(length + (count - 1 - k)) // count for k in range(count)]
    return Split(count).results(x, axis, lengths)


def split(ary: TensorLike, indices_or_sections: TensorLike, axis: int = 0) -> list[Tensor]:
    """NumPy's `split`: into this many equal parts, or before each of these positions."""
    return _split("split", ary, indices_or_sections, axis, must_divide=True)


def array_split(ary: TensorLike, indices_or_sections: TensorLike, axis: int = 0) -> list[Tensor]:
    """Cut `ary` into this many parts, the longer ones first; or before each of these positions."""
    return _split("array_split", ary, indices_or_sections, axis, must_divide=False)


def hsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """Cut along axis 1, or a vector along its own: into this many equal parts, or before each of these positions."""
    return _split("hsplit", ary, indices_or_sections, 1 if as_array(ary).ndim > 1 else 0, must_divide=True)


def vsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """Like `hsplit`, along axis 0."""
    need_rank("vsplit", as_array(ary), 2)
    return _split("vsplit", ary, indices_or_sections, 0, must_divide=True)


def dsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """Like `hsplit`, along axis 2."""
    return _split("dsplit", ary, indices_or_sections, 2, must_divide=True)


def delete(arr: TensorLike, obj: TensorLike | slice, axis: int | None = None) -> Tensor:
    """`arr` without the slices along `axis`, or the elements, that the index `obj` selects."""
    x, axis = with_axis(as_array(arr), axis)
    everything = ones([sizes(x)[axis]], "bool")
    index = list(obj) if isinstance(obj, tuple) else obj
    return take(x, flatnonzero(set_subtensor(everything[index], False)), axis)


def insert(arr: TensorLike, obj: TensorLike | slice, values: TensorLike, axis: int | None = None) -> Tensor:
    """`arr` with `values` put in before the position or positions `obj` of `axis`, or of the flattened array."""
    x, axis = with_axis(as_array(arr), axis)
    shape = sizes(x)
    length = shape[axis]
    places = arange(length)[obj] if isinstance(obj, slice) else as_array(obj)
    need_rank("insert", places, 0, 1)
    if not places.type.element.is_integer:
        raise bad("insert", f"the positions must be integers, not {places.dtype}", TypeError)
    new = as_array(in_dtype(values, x.dtype), x.ndim)
    if not places.ndim:
        new = moveaxis(new, 0, axis)
    places = as_array(as_int64(places), 1)
    in_range = ((places >= -length) & (places <= length)).all()
    places = Assert("insert: a position is out of bounds.", IndexError)(
        switch(places < 0, places + length, places), in_range
    )
    count = switch(eq(places.shape[0], 1), sizes(new)[axis], places.shape[0])
    new = alloc(new, *shape[:axis], count, *shape[axis + 1 :])
    # A stable sort puts each new slice before the old one that has its position.
    return take(join(axis, new, x), argsort(join(0, alloc(places, count), arange(length))), axis)
