"""The ops behind indexing: reading a part of a tensor, and setting or adding to one.

An op's `idx_list` has an entry for each item in the brackets: an int, None (a new axis), a Cut, SCALAR or ARRAY.
SCALAR and ARRAY, inside a Cut too, stand for the node's next input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import Affine, along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import check_fit, range_length, require_fit, zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output, unbroadcast_gradient
from symgraph.ops.math import cast
from symgraph.ops.type import as_tensor_variable

SCALAR, ARRAY = "int", "array"


class Cut(NamedTuple):
    """A slice that can be hashed."""

    start: Any = None
    stop: Any = None
    step: Any = None

    def __str__(self) -> str:
        return ":".join("" if part is None else str(part) for part in (self if self.step is not None else self[:2]))


def fill_in(idx_list: Sequence[Any], values: Iterator[Any]) -> list[Any]:
    """The entries, with `values` in place of the markers, and slices in place of Cuts."""

    def one(entry: Any) -> Any:
        return next(values) if isinstance(entry, str) else entry

    return [slice(*map(one, entry)) if isinstance(entry, Cut) else one(entry) for entry in idx_list]


def _cut(ctx: Lowering, cut: slice, size: Any) -> tuple[Any, Any, Any]:
    """The start, length and step of a slice, by Python's rules."""
    step = 1 if cut.step is None else cut.step
    ctx.require(dim.equal(dim.equal(step, 0), 0), "a slice's step cannot be 0.")
    backwards = dim.less(step, 0)
    low, high = -backwards, size - backwards

    def bound(value: Any, default: Any) -> Any:
        if value is None:
            return default
        return dim.select(dim.less(value, 0), dim.maximum(value + size, low), dim.minimum(value, high))

    start = bound(cut.start, dim.select(backwards, high, low))
    length = range_length(start, bound(cut.stop, dim.select(backwards, low, high)), step)
    if cut.start is None and cut.stop is None and step == -1:
        length = size
    if not isinstance(step, int) or abs(step) >= 2**24:  # an unused step must not overflow a stride
        step = dim.select(dim.less(1, length), step, 1)
    return start, length, step


class Part(NamedTuple):
    """An indexed part: `view` is cut and picked, but still has the axes that arrays index."""

    view: View
    arrays: dict[int, View]  # by axis of `view`; each has the shape that they broadcast to
    first: int  # where that shape comes among the result's axes
    shape: tuple[Any, ...]

    def position(self, point: Sequence[Any]) -> list[Any]:
        count = len(point) - self.view.ndim + len(self.arrays)
        rest = iter([*point[: self.first], *point[self.first + count :]])
        chosen = point[self.first : self.first + count]
        return [self.arrays[k].element(chosen) if k in self.arrays else next(rest) for k in range(self.view.ndim)]


class Indexing(Op):
    """The inputs from `first_index` on fill the markers in `idx_list`."""

    __props__: tuple[str, ...] = ("idx_list",)
    first_index = 1

    def __init__(self, idx_list: Sequence[Any]) -> None:
        self.idx_list = tuple(Cut(e.start, e.stop, e.step) if isinstance(e, slice) else e for e in idx_list)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{', '.join(map(str, self.idx_list))}}}"

    def _markers(self) -> list[str]:
        parts = [part for entry in self.idx_list for part in (entry if isinstance(entry, Cut) else [entry])]
        return [part for part in parts if isinstance(part, str)]

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return [k for k, marker in enumerate(self._markers(), self.first_index) if marker == SCALAR]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k < self.first_index] for k in range(len(node.inputs))]

    def _arrays_go_first(self) -> bool:
        """NumPy's rule: the arrays' axes come first if slices or new axes separate the arrays and integers."""
        chosen = [k for k, entry in enumerate(self.idx_list) if entry is not None and not isinstance(entry, Cut)]
        return chosen[-1] - chosen[0] >= len(chosen)

    def _pattern(self, x: Any, indices: Sequence[Any]) -> list[bool]:
        """Which axes of the indexed part are broadcastable."""
        axes = iter(x.broadcastable)
        pattern: list[bool] = []
        arrays, first = [], None
        for entry, value in zip(self.idx_list, fill_in(self.idx_list, iter(indices)), strict=True):
            one = entry is None or next(axes)
            if entry is None or isinstance(entry, Cut):
                whole = entry is None or (
                    entry.start in (None, 0) and entry.stop in (None, 1) and entry.step in (None, 1)
                )
                pattern.append(one and (whole or entry == Cut(step=-1)))
            else:
                first = len(pattern) if first is None else first
                arrays += [value.broadcastable] if entry == ARRAY else []
        if arrays:
            first, rank = 0 if self._arrays_go_first() else first, max(map(len, arrays))
            pattern[first:first] = map(all, zip(*((True,) * (rank - len(p)) + p for p in arrays), strict=True))
        return [*pattern, *axes]

    def _key(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return (*fill_in(self.idx_list, (int(v) if np.ndim(v) == 0 else v for v in values)), ...)

    def _part(self, ctx: Lowering, node: Apply, x: View, views: Sequence[Any]) -> Part:
        given = zip(views, node.inputs[self.first_index :], strict=True)
        entries = fill_in(self.idx_list, (ctx.size(variable) if view is None else view for view, variable in given))
        shape: list[Any] = []
        position: list[Any] = []
        arrays, first = {}, None
        for entry in [*entries, *[slice(None)] * (x.ndim - sum(entry is not None for entry in entries))]:
            if entry is None:
                shape.append(1)
                continue
            axis, size = len(position), x.shape[len(position)]
            if isinstance(entry, slice):
                start, length, step = _cut(ctx, entry, size)
                position.append(Affine(start, ((len(shape), step),)))
                shape.append(length)
                continue
            first = len(shape) if first is None else first
            if isinstance(entry, View):
                arrays[len(shape)] = entry, size, axis
                position.append(along(len(shape)))
                shape.append(size)
            else:
                message = f"index {{}} is out of bounds for axis {axis} with size {{}}."
                ctx.require(dim.at_most(-size, entry) * dim.less(entry, size), message, entry, size, kind=IndexError)
                position.append(dim.select(dim.less(entry, 0), entry + size, entry))
        view = x.reindex(shape, position)
        if not arrays:
            return Part(view, {}, 0, view.shape)
        checked = {k: ctx.indices(*entry) for k, entry in arrays.items()}
        common, first = _broadcast_shape(ctx, list(checked.values())), 0 if self._arrays_go_first() else first or 0
        rest = [size for k, size in enumerate(shape) if k not in arrays]
        spread = {k: _spread(ctx, indices, common) for k, indices in checked.items()}
        return Part(view, spread, first, (*rest[:first], *common, *rest[first:]))


def _broadcast_shape(ctx: Lowering, arrays: Sequence[View]) -> list[Any]:
    """Index arrays broadcast by their sizes at run time, as in NumPy."""
    common: list[Any] = [1] * max(array.ndim for array in arrays)
    for array in arrays:
        for axis, size in enumerate(map(ctx.facts.find, array.shape), len(common) - array.ndim):
            if common[axis] == 1:
                common[axis] = size
            elif size not in (1, common[axis]):
                fits = dim.equal(size, common[axis]) + dim.equal(size, 1) + dim.equal(common[axis], 1)
                ctx.require(
                    fits, "index arrays of shapes {} and {} differ.", tuple(common), array.shape, kind=IndexError
                )
                common[axis] = dim.select(dim.equal(size, 1), common[axis], size)
    return common


def _spread(ctx: Lowering, array: View, shape: Sequence[Any]) -> View:
    position = [
        along(axis).times(1 if ctx.facts.find(size) == shape[axis] else dim.equal(dim.equal(size, 1), 0))
        for axis, size in enumerate(array.shape, len(shape) - array.ndim)
    ]
    return array.reindex(shape, position)


class Reading(Indexing):
    def make_node(self, x: Any, *indices: Any) -> Apply:
        x, inputs = as_tensor_variable(x), [as_tensor_variable(index) for index in indices]
        return Apply(self, [x, *inputs], [output(x.dtype, self._pattern(x, inputs))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = inputs[0][self._key(inputs[1:])]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [g], (x, *indices) = output_grads, inputs
        return [writer(self.idx_list)(zeros_like(x, g.dtype), g, *indices), *(disconnected() for _ in indices)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, *indices: Any) -> View:
        part = self._part(ctx, node, x, indices)
        return ctx.map(part.shape, lambda *i: part.view[part.position(i)]) if part.arrays else part.view


class Subtensor(Reading):
    """Index with integers, slices and None."""

    repeats_input = 0

    def is_size_arithmetic(self, node: Apply) -> bool:
        return (
            node.inputs[0].type.ndim == 1 and len(node.inputs) == len(self.idx_list) == 1 and None not in self.idx_list
        )

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        [entry], [sizes] = fill_in(self.idx_list, iter(())), inputs
        return (
            list(sizes[entry])
            if isinstance(entry, slice)
            else [sizes[entry]]
            if -len(sizes) <= entry < len(sizes)
            else None
        )


class AdvancedSubtensor(Reading):
    """Index with integer arrays, among anything else."""


class AdvancedSubtensor1(AdvancedSubtensor):
    """Take the rows that one integer array lists."""

    def __init__(self, idx_list: Sequence[Any] = (ARRAY,)) -> None:
        super().__init__(idx_list)


class Writing(Indexing):
    """A copy of x in which y has been added to, or with `set_instead_of_inc` has replaced, the indexed part."""

    __props__ = ("idx_list", "set_instead_of_inc")
    first_index = 2

    def __init__(
        self, idx_list: Sequence[Any] = (ARRAY,), inplace: bool = False, set_instead_of_inc: bool = False
    ) -> None:
        super().__init__(idx_list)
        self.set_instead_of_inc = bool(set_instead_of_inc)

    def __str__(self) -> str:
        return super().__str__().replace("{", "{Set; " if self.set_instead_of_inc else "{Inc; ", 1)

    def make_node(self, x: Any, y: Any, *indices: Any) -> Apply:
        x, y, *inputs = (as_tensor_variable(value) for value in (x, y, *indices))
        if y.ndim > (rank := len(self._pattern(x, inputs))):
            raise TypeError(f"{self}: the indexed part has {rank} dimensions, but the value has {y.ndim}.")
        return Apply(self, [x, cast(y, x.dtype), *inputs], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        result, y, key = inputs[0].copy(), inputs[1], self._key(inputs[2:])
        check_fit(y.shape, node.inputs[1].type.broadcastable, result[key].shape)
        if self.set_instead_of_inc:
            result[key] = y
        elif any(isinstance(item, np.ndarray) for item in key):
            np.add.at(result, key, np.broadcast_to(y, result[key].shape))
        else:
            result[key] += y
        output_storage[0][0] = result

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [g], (_, y, *indices) = output_grads, inputs
        kept = writer(self.idx_list, True)(g, 0, *indices) if self.set_instead_of_inc else g
        return [kept, unbroadcast_gradient(reader(self.idx_list)(g, *indices), y), *(disconnected() for _ in indices)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, y: View, *indices: Any) -> View:
        out = ctx.copy(x)
        part = self._part(ctx, node, out, indices)
        require_fit(ctx, y, node.inputs[1].type.broadcastable, part.shape)
        with ctx.kernel(part.shape) as k:
            value = y.element(k.index)
            if part.arrays:
                k.scatter(part.view, part.position(k.index), value, add=not self.set_instead_of_inc)
            else:
                k.store(part.view, k.index, value if self.set_instead_of_inc else part.view[k.index] + value)
        return out


class IncSubtensor(Writing):
    """Write to a part chosen by integers and slices."""


class AdvancedIncSubtensor(Writing):
    """Write to a part chosen by integer arrays. Where an index repeats, additions add up."""


class AdvancedIncSubtensor1(AdvancedIncSubtensor):
    """Write to the rows that one integer array lists."""


def _family(idx_list: Sequence[Any]) -> int:
    return 2 if tuple(idx_list) == (ARRAY,) else int(ARRAY in idx_list)


advanced_subtensor1 = AdvancedSubtensor1()
advanced_inc_subtensor1 = AdvancedIncSubtensor1()
advanced_set_subtensor1 = AdvancedIncSubtensor1(set_instead_of_inc=True)


def reader(idx_list: Sequence[Any]) -> Reading:
    return (Subtensor, AdvancedSubtensor, AdvancedSubtensor1)[_family(idx_list)](idx_list)


def writer(idx_list: Sequence[Any], set_instead_of_inc: bool = False) -> Writing:
    kind = (IncSubtensor, AdvancedIncSubtensor, AdvancedIncSubtensor1)[_family(idx_list)]
    return kind(idx_list, set_instead_of_inc=set_instead_of_inc)
