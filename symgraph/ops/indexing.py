"""From what users write in brackets to the indexing ops."""

from __future__ import annotations

from types import EllipsisType
from typing import Literal, TypeAlias, overload

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import INT64, UINT64
from symgraph.errors import user_line
from symgraph.graph.basic import Constant, building
from symgraph.kernel.algorithms.prefix import true_positions
from symgraph.kernel.expr import call, index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import alloc, arange
from symgraph.ops.elemwise import DimShuffle, normalize_axis
from symgraph.ops.math import cast, clip, eq, neq
from symgraph.ops.methods import Index, IndexItem, Integer, Tensor, TensorLike
from symgraph.ops.shape import Assert, Reshape, Shape_i, SizedOp, WithSizes, as_int64, flatten, patternbroadcast
from symgraph.ops.subtensor import ARRAY, OUT_OF_BOUNDS, SCALAR, WHOLE, Bound, Cut, Entry, Reading, reader, writer
from symgraph.ops.tensor_op import Arrays, Node, Storage, made_by
from symgraph.ops.type import as_tensor_variable, constant, plain_value, shapes_agree

_MASK_MISFIT = "a boolean index must have the shape of the axes that it indexes."

# One item in the brackets. A tensor is of integers, or is a mask: an array of bools.
_Item: TypeAlias = Tensor | int | slice | EllipsisType | None


def with_axis(x: TensorLike, axis: Integer | None) -> tuple[Tensor, int]:
    """`x` and an axis of it, counted from the front. As in NumPy, None means the only axis of the flattened array."""
    if axis is None:
        return flatten(x), 0
    x = as_tensor_variable(x)
    return x, normalize_axis(axis, x.ndim)


class Nonzero(SizedOp):
    """The positions of the elements that are not zero: a row for each axis, a column for each element.

    The node's second input counts them, so that this one number is all that a device sends to the host.
    """

    __props__ = ()

    def make_node(self, a: TensorLike, count: TensorLike | None = None) -> Node:
        a = as_tensor_variable(a)
        if not a.ndim:
            raise ValueError(f"{self}: expected at least one dimension.")
        flags = a if a.type.element.is_bool else neq(a, 0)
        count = flags.sum() if count is None else as_tensor_variable(count)
        return self.apply_to([flags, count], "int64", broadcastable={0: False, 1: False})

    def shapes(self, require: Require, a: Dims, _: Dims) -> Shapes:
        return [[len(a), require.natural(require.size(1))]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.array(np.nonzero(inputs[0]), "int64")

    def lower_to(self, ctx: Lowering, node: Node, a: View, _: None) -> View:
        found = true_positions(ctx, ctx.reshape(a, [dim.product(a.shape)]), ctx.shapes[0][1])
        if a.ndim == 1:
            return found.shuffle(["x", 0])
        out = ctx.empty(ctx.shapes[0], INT64)
        with ctx.kernel(found.shape) as k:
            rest = found[k.index]
            for axis in range(a.ndim - 1, 0, -1):
                size = index(a.shape[axis])
                outer = call("quot", rest, size)
                k.store(out, (axis, *k.index), rest - outer * size)
                rest = outer
            k.store(out, (0, *k.index), rest)
        return out


@overload
def nonzero(a: TensorLike, return_matrix: Literal[False] = False) -> tuple[Tensor, ...]: ...
@overload
def nonzero(a: TensorLike, return_matrix: Literal[True]) -> Tensor: ...
@overload
def nonzero(a: TensorLike, return_matrix: bool) -> Tensor | tuple[Tensor, ...]: ...
def nonzero(a: TensorLike, return_matrix: bool = False) -> Tensor | tuple[Tensor, ...]:
    """For each axis, a vector of the positions of the elements that are not zero."""
    a = as_tensor_variable(a)
    matrix = Nonzero()(a)
    return matrix if return_matrix else tuple([matrix[axis] for axis in range(a.ndim)])


def flatnonzero(a: TensorLike) -> Tensor:
    """The positions, in the flattened array, of the elements that are not zero."""
    return nonzero(flatten(a))[0]


def nonzero_values(a: TensorLike) -> Tensor:
    """The elements that are not zero, as a vector."""
    return flatten(a)[flatnonzero(a)]


def _is_structure(item: object) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _as_item(item: IndexItem) -> _Item:
    if item is None or isinstance(item, slice | EllipsisType) or type(item) is int:
        return item
    is_empty = isinstance(item, list | tuple) and not item
    value = constant(item, dtype="int64") if is_empty else as_tensor_variable(item)
    is_mask = value.type.element.is_bool and value.ndim > 0
    if not (is_mask or value.type.element.is_integer):
        raise TypeError(f"An index must be of integers, or an array of bools; {item} is {value.type}.")
    return int(value.data) if isinstance(value, Constant) and not value.ndim else value


def _as_items(key: Index) -> list[_Item]:
    """As in the NumPy of Theano's time, a list that holds a slice counts as a tuple."""
    if isinstance(key, tuple) or (isinstance(key, list) and any(map(_is_structure, key))):
        return [_as_item(item) for item in key]
    return [_as_item(key)]  # type: ignore[arg-type]  # any other sequence is one array, or is refused there


def _width(item: _Item) -> int:
    """How many axes an item indexes, not counting those that an ellipsis stands for."""
    if item is None or item is ...:
        return 0
    if isinstance(item, Tensor) and item.type.element.is_bool:
        return item.ndim
    return 1


def _mask_positions(x: Tensor, axis: int, mask: Tensor) -> tuple[Tensor, ...]:
    """The integer arrays that take the place of a mask on the axes from `axis` on."""
    if x.type.has_sizes or mask.type.has_sizes:
        own = mask.data.shape if isinstance(mask, Constant) else mask.type.shape
        indexed = x.type.shape[axis : axis + mask.ndim]
        if not shapes_agree(own, indexed):
            raise IndexError(f"A boolean index of shape {own} does not fit axes of sizes {indexed}.\nAt {user_line()}")
    fits = [eq(Shape_i(k)(mask), Shape_i(axis + k)(x)) for k in range(mask.ndim)]
    return nonzero(Assert(_MASK_MISFIT, IndexError)(mask, *fits))


def _check_constant_positions(x: Tensor, axis: int, positions: np.ndarray) -> None:
    """The shape rule sees only how many positions there are. Those known already can be held to a known size."""
    size = x.type.shape[axis]
    if size is None or not positions.size or building.rewriting:
        return
    for at in (int(positions.max()), int(positions.min())):
        if not -size <= at < size:
            raise IndexError(f"{OUT_OF_BOUNDS.format(at, axis, size)}\nAt {user_line()}")


def getitem(x: TensorLike, key: Index) -> Tensor:
    """`x[key]`, by NumPy's rules."""
    x = as_tensor_variable(x)
    items = _as_items(key)
    spare = x.ndim - sum(map(_width, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"Too many indices for {x}, which has {x.ndim} dimensions: {key}.")
    entries: list[Entry] = []
    inputs: list[Tensor] = []

    def marker(value: Tensor) -> str:
        inputs.append(value)
        return ARRAY if value.ndim else SCALAR

    def bound(given: IndexItem) -> Bound:
        value = _as_item(given)
        if value is None or isinstance(value, int):
            return value
        if not isinstance(value, Tensor) or value.ndim:
            raise TypeError(f"A slice's bounds must be integer scalars, not {value}.")
        return marker(value)

    axis = 0
    for item in items:
        if item is None or isinstance(item, int):
            entries.append(item)
        elif isinstance(item, slice):
            entries.append(Cut(bound(item.start), bound(item.stop), bound(item.step)))
        elif isinstance(item, EllipsisType):
            entries.extend(WHOLE for _ in range(spare))
            axis += spare
        elif item.type.element.is_bool:
            entries.extend(map(marker, _mask_positions(x, axis, item)))
        else:
            if x.type.has_sizes and isinstance(item, Constant):
                _check_constant_positions(x, axis, item.data)
            entries.append(marker(item))
        axis += _width(item)
    while entries and entries[-1] == WHOLE:
        entries.pop()
    return reader(entries)(x, *inputs)


def cut(x: Tensor, axis: int, *bounds: Integer | None) -> Tensor:
    """`x` sliced along one axis. `bounds` are the arguments of `slice`."""
    return getitem(x, (*[slice(None)] * axis, slice(*bounds)))


def inc_subtensor(
    x: TensorLike,
    y: TensorLike,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Tensor:
    """`inc_subtensor(a[i], y)` is a copy of `a` with `y` added to that part. Repeated indices add up."""
    x = as_tensor_variable(x)
    y = as_tensor_variable(plain_value(y) if x.type.element.is_bool else y)
    if y.ndim > x.ndim:
        raise TypeError(f"The indexed part has {x.ndim} dimensions, but the value has {y.ndim}.")
    if read := made_by(x, Reading):
        whole, *indices = read.inputs
        return writer(read.op.idx_list, set_instead_of_inc)(whole, y, *indices)
    # If the part has been rearranged since, arrange the value back.
    value = alloc(y, *x.shape)
    value = patternbroadcast(value, x.broadcastable)
    if reshaped := made_by(x, Reshape):
        part = reshaped.inputs[0]
        value = value.reshape(part.shape)
    elif shuffled := made_by(x, DimShuffle):
        [part] = shuffled.inputs
        order = shuffled.op.new_order
        value = value.dimshuffle([order.index(axis) if axis in order else "x" for axis in range(part.ndim)])
    else:
        raise TypeError(f"The first argument must be the result of indexing, such as a[i]; got {x}.")
    return inc_subtensor(part, value, set_instead_of_inc=set_instead_of_inc)


def set_subtensor(
    x: TensorLike, y: TensorLike, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Tensor:
    """`set_subtensor(a[i], y)` is a copy of `a` with that part replaced by `y`."""
    return inc_subtensor(x, y, set_instead_of_inc=True)


def wrapped_into(positions: Tensor, size: Tensor) -> Tensor:
    """`positions` modulo the int64 `size`. With uint64 that would otherwise be worked out in floats."""
    if positions.dtype == UINT64:
        return cast(positions % cast(size, UINT64), INT64)
    return positions % size


def take(a: TensorLike, indices: TensorLike, axis: Integer | None = None, mode: str = "raise") -> Tensor:
    """The elements at `indices` along `axis`, or of the flattened array. `mode` is raise, wrap or clip."""
    a, axis = with_axis(a, axis)
    indices = as_tensor_variable(indices)
    if mode != "raise" and a.type.has_sizes and isinstance(indices, Constant) and indices.ndim:
        indices = WithSizes(indices.data.shape)(indices)  # arithmetic on constants alone keeps no sizes
    if mode == "wrap":
        indices = wrapped_into(indices, a.shape[axis])
    elif mode == "clip":
        indices = clip(as_int64(indices) if indices.type.element.is_unsigned else indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"take: mode must be raise, wrap or clip, not {mode!r}.")
    if indices.type.element.is_bool:  # here they are the positions 0 and 1, and no mask
        indices = indices.astype("int8")
    return getitem(a, (*[slice(None)] * axis, indices))


def take_along_axis(arr: TensorLike, indices: TensorLike, axis: Integer | None = -1) -> Tensor:
    """At each place of `indices`, the element of `arr` at that index along `axis`. The other axes broadcast."""
    x, axis = with_axis(arr, axis)
    indices = as_tensor_variable(indices)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: the array has {x.ndim} dimensions, but the indices {indices.ndim}.")
    return x[tuple([indices if k == axis else all_positions(x, k) for k in range(x.ndim)])]


def all_positions(x: Tensor, axis: int) -> Tensor:
    """The positions along one axis of `x`, ready to broadcast along the others."""
    positions = constant([0]) if x.broadcastable[axis] else arange(Shape_i(axis)(x))
    return positions.dimshuffle([0 if k == axis else "x" for k in range(x.ndim)])
