"""From what users write in brackets to the indexing ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply, Constant
from symgraph.kernel.algorithms.prefix import prefix
from symgraph.kernel.expr import index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange
from symgraph.ops.elemwise import DimShuffle, normalize_axis, output
from symgraph.ops.math import clip, eq, neq
from symgraph.ops.shape import Assert, Reshape, Shape_i, SizedOp, flatten
from symgraph.ops.subtensor import ARRAY, SCALAR, Cut, Reading, reader, writer
from symgraph.ops.type import as_tensor_variable, constant, integer_dtypes


class Nonzero(SizedOp):
    """The positions of the elements that are not zero: a row for each axis, a column for each element.

    The node's second input counts them, so that this one number is all that a device sends to the host.
    """

    __props__ = ()

    def make_node(self, a: Any, count: Any = None) -> Apply:
        a = as_tensor_variable(a)
        if not a.ndim:
            raise ValueError(f"{self}: expected at least one dimension.")
        a = a if a.dtype == "bool" else neq(a, 0)
        return Apply(self, [a, a.sum() if count is None else count], [output("int64", [False, False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.array(np.nonzero(inputs[0]), "int64")

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[node.inputs[0].type.ndim, node.inputs[1]]]

    def lower_to(self, ctx: Lowering, node: Apply, a: View, _: None) -> View:
        count = ctx.natural(ctx.size(node.inputs[1]))
        flags = ctx.reshape(ctx.cast(a, "int64"), [dim.product(a.shape)])
        ranks = ctx.reshape(prefix(ctx, [flags], 0, lambda p, q: [p[0] + q[0]])[0], a.shape)
        out = ctx.empty([a.ndim, count], "int64")
        with ctx.kernel(a.shape) as k:
            rank = ranks[k.index]
            for axis, at in enumerate(k.index):
                k.store(out, (axis, rank - 1), at, a[k.index] & (rank <= index(count)))
        return out


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """For each axis, a vector of the positions of the elements that are not zero."""
    matrix = Nonzero()(a)
    return matrix if return_matrix else tuple(matrix[k] for k in range(matrix.owner.inputs[0].ndim))


def flatnonzero(a: Any) -> Any:
    """The positions, in the flattened array, of the elements that are not zero."""
    return nonzero(flatten(a))[0]


def nonzero_values(a: Any) -> Any:
    """The elements that are not zero, as a vector."""
    return flatten(a)[flatnonzero(a)]


def _as_index(item: Any) -> Any:
    """None, Ellipsis, a slice, a Python int, or an integer or bool variable."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    empty = isinstance(item, list | tuple) and not item
    value = constant(item, dtype="int64") if empty else as_tensor_variable(item)
    if isinstance(item, bool) or not (value.dtype in integer_dtypes or (value.dtype == "bool" and value.ndim)):
        raise TypeError(f"An index must be of integers, or an array of bools; {item} is {value.type}.")
    return int(value.data) if isinstance(value, Constant) and not value.ndim else value


def _mask_positions(x: Any, axis: int, mask: Any) -> list[Any]:
    fits = [eq(Shape_i(k)(mask), Shape_i(axis + k)(x)) for k in range(mask.ndim)]
    return list(
        nonzero(Assert("a boolean index must have the shape of the axes that it indexes.", IndexError)(mask, *fits))
    )


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`, by NumPy's rules. As in the NumPy of Theano's time, a list that holds a slice counts as a tuple."""
    if isinstance(key, list) and any(item is None or item is ... or isinstance(item, slice) for item in key):
        key = tuple(key)
    x, items = as_tensor_variable(x), [_as_index(item) for item in (key if isinstance(key, tuple) else [key])]

    def width(item: Any) -> int:
        return 0 if item is None or item is ... else item.ndim if getattr(item, "dtype", "") == "bool" else 1

    spare = x.ndim - sum(map(width, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"Too many indices for {x}, which has {x.ndim} dimensions: {key}.")
    entries: list[Any] = []
    inputs: list[Any] = []

    def entry(item: Any, arrays: bool) -> Any:
        if item is None or isinstance(item, int):
            return item
        if not arrays and (not hasattr(item, "ndim") or item.ndim):
            raise TypeError(f"A slice's bounds must be integer scalars, not {item}.")
        inputs.append(item)
        return ARRAY if item.ndim else SCALAR

    axis = 0
    for item in items:
        if item is ...:
            entries += [Cut()] * spare
        elif isinstance(item, slice):
            entries.append(Cut(*(entry(_as_index(part), False) for part in (item.start, item.stop, item.step))))
        else:
            is_mask = getattr(item, "dtype", "") == "bool"
            entries += [entry(part, True) for part in (_mask_positions(x, axis, item) if is_mask else [item])]
        axis += spare if item is ... else width(item)
    while entries and entries[-1] == Cut():
        entries.pop()
    return reader(entries)(x, *inputs)


def inc_subtensor(
    x: Any, y: Any, inplace: bool = False, set_instead_of_inc: bool = False, tolerate_inplace_aliasing: bool = False
) -> Any:
    """`inc_subtensor(a[i], y)` is a copy of `a` with `y` added to that part. Repeated indices add up."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    op = x.owner and x.owner.op
    if y.ndim > x.ndim:
        raise TypeError(f"The indexed part has {x.ndim} dimensions, but the value has {y.ndim}.")
    if isinstance(op, Reading):
        return writer(op.idx_list, set_instead_of_inc)(x.owner.inputs[0], y, *x.owner.inputs[1:])
    if isinstance(op, DimShuffle | Reshape):  # the part was rearranged, so arrange the value back
        inner, value = x.owner.inputs[0], x.zeros_like(y.dtype) + y
        if isinstance(op, Reshape):
            return inc_subtensor(inner, value.reshape(inner.shape), inplace, set_instead_of_inc)
        return inc_subtensor(inner, op.L_op([inner], [x], [value])[0], inplace, set_instead_of_inc)
    raise TypeError(f"The first argument must be the result of indexing, such as a[i]; got {x}.")


def set_subtensor(x: Any, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False) -> Any:
    """`set_subtensor(a[i], y)` is a copy of `a` with that part replaced by `y`."""
    return inc_subtensor(x, y, set_instead_of_inc=True)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
    """The elements at `indices` along `axis`, or of the flattened array. `mode` is raise, wrap or clip."""
    a, indices = flatten(a) if axis is None else as_tensor_variable(a), as_tensor_variable(indices)
    axis = normalize_axis(axis or 0, a.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be raise, wrap or clip, not {mode!r}.")
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else clip(indices, 0, a.shape[axis] - 1)
    return getitem(a, (*[slice(None)] * axis, indices.astype("int8") if indices.dtype == "bool" else indices))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    """At each place of `indices`, the element of `arr` at that index along `axis`. The other axes broadcast."""
    arr, indices = flatten(arr) if axis is None else as_tensor_variable(arr), as_tensor_variable(indices)
    axis = normalize_axis(0 if axis is None else axis, arr.ndim)
    if indices.ndim != arr.ndim:
        raise ValueError(f"take_along_axis: the array has {arr.ndim} dimensions, but the indices {indices.ndim}.")

    def own(k: int) -> Any:
        positions = constant([0]) if arr.broadcastable[k] else arange(Shape_i(k)(arr))
        return positions.dimshuffle([0 if other == k else "x" for other in range(arr.ndim)])

    return arr[tuple(indices if k == axis else own(k) for k in range(arr.ndim))]
