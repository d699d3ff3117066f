"""The ops behind indexing: reading a part of a tensor, and setting or adding to one.

An op's `idx_list` has an entry for each item in the brackets: an int, None (a new axis), a Cut, SCALAR or ARRAY.
SCALAR and ARRAY are markers: inside a Cut too, each stands for the node's next input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgraph import dim, ops
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import FLOAT32, INT64, UINT64
from symgraph.graph.basic import Variable
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.scattering import set_whole
from symgraph.kernel.expr import Affine, Expr, along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import fitted_gradient, is_nonzero, range_length, require_fit, stretched, zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable

SCALAR = "int"
ARRAY = "array"
OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}."
_FARTHEST = 2**62  # no axis is this long, and a size can be added to it in an int64
_LONGEST_STEP = 2**24  # a shorter step cannot overflow a stride

Bound: TypeAlias = int | str | None  # the string is a marker
Value = TypeVar("Value")


class Cut(NamedTuple):
    """A slice that can be hashed."""

    start: Bound = None
    stop: Bound = None
    step: Bound = None

    def __str__(self) -> str:
        parts = self[:2] if self.step is None else self
        return ":".join("" if part is None else str(part) for part in parts)

    def keeps_broadcastable(self) -> bool:
        """Whether it plainly takes all of an axis of size 1."""
        if self == REVERSED:
            return True
        return self.start in (None, 0) and self.stop in (None, 1) and self.step in (None, 1)


WHOLE = Cut()
REVERSED = Cut(step=-1)
Entry: TypeAlias = Bound | Cut


def fill_in(idx_list: Sequence[Entry], values: Iterator[Value]) -> list[int | slice | Value | None]:
    """The entries, with `values` in place of the markers, and slices in place of Cuts."""

    def filled(entry: Bound) -> int | Value | None:
        return next(values) if isinstance(entry, str) else entry

    return [slice(*map(filled, entry)) if isinstance(entry, Cut) else filled(entry) for entry in idx_list]


class Span(NamedTuple):
    """The positions that a slice takes from an axis."""

    start: Dim
    length: Dim
    step: Dim


def _span(require: Require, size: Dim, start: Dim | None, stop: Dim | None, step: Dim | None) -> Span:
    """A slice of an axis, by Python's rules."""
    step = 1 if step is None else _clamped(step)
    if start is None and stop is None and step in (1, -1):
        return Span(0 if step == 1 else size - 1, size, step)
    require(is_nonzero(step), "a slice's step cannot be 0.")
    backwards = dim.less(step, 0)
    low = -backwards
    high = size - backwards

    def inside(bound: Dim) -> Dim:
        bound = _clamped(bound)
        if dim.is_natural(bound):
            return dim.minimum(bound, high)
        return dim.select(dim.less(bound, 0), dim.maximum(bound + size, low), dim.minimum(bound, high))

    first = dim.select(backwards, high, low) if start is None else inside(start)
    end = dim.select(backwards, low, high) if stop is None else inside(stop)
    length = range_length(first, end, step)
    if not isinstance(step, int) or abs(step) >= _LONGEST_STEP:
        step = dim.select(dim.less(1, length), step, 1)  # an unused step must not overflow a stride
    return Span(first, length, step)


def _clamped(number: Dim) -> Dim:
    return max(-_FARTHEST, min(number, _FARTHEST)) if isinstance(number, int) else number


def _pick(require: Require, size: Dim, at: Dim, axis: int) -> Dim:
    """The position of an integer index, which may count from the end."""
    from_end = dim.less(at, 0)
    passed = dim.select(from_end, -1 - at, at)  # how many elements lie between it and the end that it counts from
    require(dim.less(passed, size), OUT_OF_BOUNDS, at, axis, size, kind=IndexError)
    return at + from_end * size


def _broadcast_shape(require: Require, arrays: Sequence[Dims]) -> Dims:
    """Index arrays broadcast by their sizes at run time, as in NumPy."""
    common: list[Dim] = [1] * max(map(len, arrays))
    for shape in arrays:
        for axis, size in enumerate(map(require.simplest, shape), len(common) - len(shape)):
            so_far = common[axis]
            if so_far == 1:
                common[axis] = size
            elif size not in (1, so_far):
                fits = dim.equal(size, so_far) + dim.equal(size, 1) + dim.equal(so_far, 1)
                require(fits, "index arrays of shapes {} and {} differ.", tuple(common), shape, kind=IndexError)
                if not isinstance(so_far, int):  # a known size other than 1 stands, whatever it meets
                    common[axis] = dim.select(dim.equal(size, 1), so_far, size)
    return tuple(common)


def _signed(positions: np.ndarray) -> np.ndarray:
    """NumPy would take the largest unsigned integers for negative ones, and count them from the end."""
    return np.minimum(positions, _FARTHEST).astype(INT64) if positions.dtype == UINT64.numpy else positions


class Location(NamedTuple):
    """Where an indexed part lies. Slices and integers make a window on the tensor, from which arrays gather."""

    window: Dims  # it still has all of each axis that an array indexes
    position: list[Affine | Dim]  # for each axis of the tensor, in terms of the window's
    gathered: dict[int, int]  # for each array, from the window's axis to the tensor's
    common: Dims  # the shape that the arrays broadcast to
    first: int  # where that shape comes among the part's axes
    shape: Dims  # the part's


class Part(NamedTuple):
    """An indexed part, as kernels reach it."""

    window: View
    arrays: dict[int, View]  # by axis of the window; each has been checked, and spread to the common shape
    location: Location

    def position(self, point: Sequence[Expr]) -> list[Expr]:
        """Where in the window a point of the part lies."""
        first = self.location.first
        end = first + len(self.location.common)
        rest = iter([*point[:first], *point[end:]])
        return [
            self.arrays[axis].element(point[first:end]) if axis in self.arrays else next(rest)
            for axis in range(self.window.ndim)
        ]


class Indexing(TensorOp):
    """The inputs from `first_index` on fill the markers in `idx_list`."""

    __props__: tuple[str, ...] = ("idx_list",)
    first_index = 1
    batches_size_inputs = True
    takes_halves = True

    def __init__(self, idx_list: Sequence[Entry | slice]) -> None:
        self.idx_list: tuple[Entry, ...] = tuple(
            [Cut(entry.start, entry.stop, entry.step) if isinstance(entry, slice) else entry for entry in idx_list]
        )

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{', '.join(map(str, self.idx_list))}}}"

    def _markers(self) -> list[str]:
        parts = [part for entry in self.idx_list for part in (entry if isinstance(entry, Cut) else [entry])]
        return [part for part in parts if isinstance(part, str)]

    def size_inputs(self, node: Node) -> Sequence[int]:
        if len(node.inputs) == self.first_index:
            return ()
        return [k for k, marker in enumerate(self._markers(), self.first_index) if marker == SCALAR]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k < self.first_index] for k in range(len(node.inputs))]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Sequence[Variable] | None:
        return ops.vmap.indexing.batch_indexing(self, node, batch)

    def _picks(self) -> list[int]:
        """Which entries are integers or arrays."""
        return [k for k, entry in enumerate(self.idx_list) if entry is not None and not isinstance(entry, Cut)]

    def first_array_axis(self) -> int:
        """NumPy's rule: the arrays' axes come first if slices or new axes separate the arrays and integers."""
        picks = self._picks()
        adjacent = picks[-1] - picks[0] < len(picks)
        return picks[0] if adjacent else 0

    def _check_rank(self, ndim: int) -> None:
        if len(self.idx_list) - self.idx_list.count(None) > ndim:
            raise IndexError(f"{self}: too many indices for a tensor of {ndim} dimensions.")

    def _locate(self, require: Require, x: Dims, indices: Sequence[Dims]) -> Location:
        """Where the part lies in a tensor of shape `x`, given the shape of each index."""
        inputs = iter(range(self.first_index, self.first_index + len(indices)))

        def number(entry: int | str) -> Dim:
            return require.size(next(inputs)) if isinstance(entry, str) else int(entry)

        window: list[Dim] = []
        position: list[Affine | Dim] = []
        gathered: dict[int, int] = {}
        arrays: list[Dims] = []
        for entry in self.idx_list:
            axis = len(position)
            if entry is None:
                window.append(1)
            elif isinstance(entry, Cut):
                span = _span(require, x[axis], *[None if bound is None else number(bound) for bound in entry])
                position.append(Affine(span.start, ((len(window), span.step),)))
                window.append(span.length)
            elif entry == ARRAY:
                arrays.append(indices[next(inputs) - self.first_index])
                gathered[len(window)] = axis
                position.append(along(len(window)))
                window.append(x[axis])
            else:
                position.append(_pick(require, x[axis], number(entry), axis))
        for size in x[len(position) :]:
            position.append(along(len(window)))
            window.append(size)

        common = _broadcast_shape(require, arrays) if arrays else ()
        first = self.first_array_axis() if arrays else 0
        rest = [size for axis, size in enumerate(window) if axis not in gathered]
        shape = (*rest[:first], *common, *rest[first:])
        return Location(tuple(window), position, gathered, common, first, shape)

    def _key(self, indices: Arrays) -> tuple[int | slice | np.ndarray | EllipsisType | None, ...]:
        """What NumPy takes in brackets. The ellipsis makes it give an array even for a single element."""
        values: list[int | np.ndarray] = [_signed(index) if np.ndim(index) else int(index) for index in indices]
        return (*fill_in(self.idx_list, iter(values)), ...)

    def _part(self, ctx: Lowering, x: View, indices: Sequence[View | None]) -> Part:
        location = self._locate(ctx.rule, x.shape, [() if index is None else index.shape for index in indices])
        given = [index for index in indices if index is not None]
        # As in NumPy, an array that another broadcasts away to nothing may hold anything.
        none_taken = dim.equal(dim.product(location.common), 0) if len(given) > 1 else 0
        arrays = {}
        for (window_axis, axis), array in zip(location.gathered.items(), given, strict=True):
            checked = ctx.indices(array, x.shape[axis], axis, unless=none_taken if array.ndim else 0)
            arrays[window_axis] = stretched(ctx, checked, location.common)
        return Part(x.reindex(location.window, location.position), arrays, location)


class Reading(Indexing):
    """The indexed part of a tensor."""

    def make_node(self, x: TensorLike, *indices: TensorLike) -> Node:
        x = as_tensor_variable(x)
        inputs = [as_tensor_variable(index) for index in indices]
        self._check_rank(x.ndim)
        doubtful = self._doubtful_axes(inputs) if True in x.broadcastable else ()
        return self.apply_to([x, *inputs], x.dtype, broadcastable=dict.fromkeys(doubtful, False))

    def _doubtful_axes(self, indices: Tensors) -> list[int]:
        """The part's axes that, as in Theano, are not broadcastable even where their slices can only give size 1."""
        array_rank = max([index.ndim for index in indices], default=0)
        first = self.first_array_axis() if array_rank else 0
        kept = [entry for entry in self.idx_list if entry is None or isinstance(entry, Cut)]
        doubtful = [k for k, entry in enumerate(kept) if entry is not None and not entry.keeps_broadcastable()]
        return [k if k < first else k + array_rank for k in doubtful]

    def shapes(self, require: Require, x: Dims, *indices: Dims) -> Shapes:
        return [self._locate(require, x, indices).shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0][self._key(inputs[1:])]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, *indices = inputs
        [g] = output_grads
        added = writer(self.idx_list, exact=True)(zeros_like(x, g.dtype), g, *indices)
        return [added, *(disconnected() for _ in indices)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, *indices: View | None) -> View:
        part = self._part(ctx, x, indices)
        if not part.arrays:
            return part.window
        return ctx.map(ctx.shapes[0], lambda *i: part.window[part.position(i)])


class Subtensor(Reading):
    """Index with integers, slices and None."""

    repeats_input: int | None = 0

    def __init__(self, idx_list: Sequence[Entry | slice]) -> None:
        super().__init__(idx_list)
        if SCALAR in self.idx_list:  # a rewrite that saw through it, to a fill, would drop the check of the index
            self.repeats_input = None

    def is_size_arithmetic(self, node: Node) -> bool:
        """One constant integer or slice, on a vector."""
        if len(node.inputs) != 1 or node.inputs[0].type.ndim != 1:
            return False
        return len(self.idx_list) == 1 and self.idx_list[0] is not None

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim] | None:
        entry = self._key([])[0]
        [sizes] = inputs
        if isinstance(entry, slice):
            return None if entry.step == 0 else list(sizes[entry])
        assert isinstance(entry, int | np.integer)
        return [sizes[entry]] if -len(sizes) <= entry < len(sizes) else None


class AdvancedSubtensor(Reading):
    """Index with integer arrays, among anything else."""


class AdvancedSubtensor1(AdvancedSubtensor):
    """Take the rows that one integer array lists."""

    def __init__(self, idx_list: Sequence[Entry | slice] = (ARRAY,)) -> None:
        super().__init__(idx_list)


class Writing(Indexing):
    """A copy of x in which y has been added to, or with `set_instead_of_inc` has replaced, the indexed part.

    y is repeated along any axis of length 1. An `exact` write, such as a gradient's, repeats only the axes that are
    broadcastable by type. The linker then knows the others to be as long as the part's, and can fuse more.
    """

    __props__ = ("idx_list", "set_instead_of_inc", "exact")
    first_index = 2
    exact = False

    def __init__(
        self,
        idx_list: Sequence[Entry | slice] = (ARRAY,),
        inplace: bool = False,
        set_instead_of_inc: bool = False,
        exact: bool = False,
    ) -> None:
        super().__init__(idx_list)
        self.set_instead_of_inc = bool(set_instead_of_inc)
        self.exact = exact

    def __str__(self) -> str:
        return super().__str__().replace("{", "{Set; " if self.set_instead_of_inc else "{Inc; ", 1)

    def make_node(self, x: TensorLike, y: TensorLike, *indices: TensorLike) -> Node:
        x = as_tensor_variable(x)
        y = as_tensor_variable(y)
        inputs = [as_tensor_variable(index) for index in indices]
        self._check_rank(x.ndim)
        array_rank = max([index.ndim for index in inputs], default=0)
        rank = x.ndim + self.idx_list.count(None) - len(self._picks()) + array_rank
        if y.ndim > rank:
            raise TypeError(f"{self}: the indexed part has {rank} dimensions, but the value has {y.ndim}.")
        return self.apply_to([x, cast(y, x.dtype), *inputs], x.dtype)

    def shapes(self, require: Require, x: Dims, y: Dims, *indices: Dims) -> Shapes:
        part = self._locate(require, tuple(map(require.simplest, x)), indices)
        require_fit(require, 1, y, part.shape, self.exact)
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, y, *indices = inputs
        adds_halves = node.outputs[0].type.element.is_half and not self.set_instead_of_inc
        result = x.astype(FLOAT32) if adds_halves else x.copy()
        y = y.astype(result.dtype, copy=False)
        key = self._key(indices)
        if self.set_instead_of_inc:
            result[key] = y
        elif any(isinstance(item, np.ndarray) for item in key):
            spread = np.broadcast_to(y, result[key].shape)
            np.add.at(result, key, spread)  # type: ignore[arg-type]  # NumPy's stubs leave out slices
        else:
            result[key] += y
        output_storage[0][0] = result.astype(x.dtype, copy=False)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        _, y, *indices = inputs
        [g] = output_grads
        kept = writer(self.idx_list, set_instead_of_inc=True)(g, 0, *indices) if self.set_instead_of_inc else g
        written = fitted_gradient(reader(self.idx_list)(g, *indices), y, self.exact)
        return [kept, written, *(disconnected() for _ in indices)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, y: View, *indices: View | None) -> View:
        out = ctx.copy(x)
        part = self._part(ctx, out, indices)
        y = stretched(ctx, y, part.location.shape)
        if x.dtype.is_half and part.arrays and not self.set_instead_of_inc:
            _scatter_add_halves(ctx, part, y)
            return out
        if part.arrays and self.set_instead_of_inc and out.dtype.is_complex and ctx.target.atomic_scatters:
            set_whole(ctx, part.window, part.position, y)
            return out
        with ctx.kernel(part.location.shape) as k:
            value = y[k.index]
            if part.arrays:
                k.scatter(part.window, part.position(k.index), value, add=not self.set_instead_of_inc)
            elif self.set_instead_of_inc:
                k.store(part.window, k.index, value)
            else:
                wide = x.dtype.compute
                k.store(part.window, k.index, (part.window[k.index].cast(wide) + value.cast(wide)).cast(x.dtype))
        return out


def _scatter_add_halves(ctx: Lowering, part: Part, y: View) -> None:
    """Add up in a float32 copy of the window, of which only the indexed elements are ever touched."""
    window = part.window
    sums = ctx.empty(window.shape, FLOAT32)
    with ctx.kernel(y.shape) as k:
        at = part.position(k.index)
        k.scatter(sums, at, window[at].cast(FLOAT32), add=False)
    with ctx.kernel(y.shape) as k:
        k.scatter(sums, part.position(k.index), y[k.index].cast(FLOAT32))
    with ctx.kernel(y.shape) as k:
        at = part.position(k.index)
        k.scatter(window, at, sums[at].cast(window.dtype), add=False)


class IncSubtensor(Writing):
    """Write to a part chosen by integers and slices."""


class AdvancedIncSubtensor(Writing):
    """Write to a part chosen by integer arrays. Where an index repeats, additions add up."""


class AdvancedIncSubtensor1(AdvancedIncSubtensor):
    """Write to the rows that one integer array lists."""


advanced_subtensor1 = AdvancedSubtensor1()
advanced_inc_subtensor1 = AdvancedIncSubtensor1()
advanced_set_subtensor1 = AdvancedIncSubtensor1(set_instead_of_inc=True)


def reader(idx_list: Sequence[Entry]) -> Reading:
    """The op that reads this part."""
    if ARRAY not in idx_list:
        return Subtensor(idx_list)
    return AdvancedSubtensor1(idx_list) if len(idx_list) == 1 else AdvancedSubtensor(idx_list)


def writer(idx_list: Sequence[Entry], set_instead_of_inc: bool = False, exact: bool = False) -> Writing:
    """The op that adds to this part, or sets it."""
    kind: type[Writing] = IncSubtensor
    if ARRAY in idx_list:
        kind = AdvancedIncSubtensor1 if len(idx_list) == 1 else AdvancedIncSubtensor
    return kind(idx_list, set_instead_of_inc=set_instead_of_inc, exact=exact)
