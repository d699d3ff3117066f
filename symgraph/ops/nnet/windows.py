"""Windows that slide along one axis: their sum or maximum, and its transpose. Pooling takes one axis at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import DType, as_dtype
from symgraph.graph.batch import Batch
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import COMBINE, Expr, along, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import as_size
from symgraph.ops.tensor_op import Arrays, Gradients, Node, OnArrays, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable

UNROLLED = 8  # a window known to be no longer than this needs no loop
SIZES = 3  # the inputs that follow a window op's arrays: the size, the stride and the padding
INVALID = "a window of {} with stride {} and padding {} is impossible: it needs 0 <= padding < window, 0 < stride."
MISFIT = "an input has shape {}, where {} was expected."

T = TypeVar("T")
Place: TypeAlias = Expr | int  # a position within a window
Reader: TypeAlias = Callable[[View], Expr]  # an array's element at one place of one window
Term: TypeAlias = Callable[[Reader, Sequence[Expr]], Expr]  # what that place gives to the window at this position


def window_count(length: Dim, size: Dim, stride: Dim, pad: Dim, ignore_border: bool) -> Dim:
    """How many windows there are. Unless the border is ignored, a last partial one covers what the others leave."""
    if ignore_border:
        return dim.maximum((length + 2 * pad - size) // stride + 1, 0)
    to_cover = dim.ceil_div(dim.maximum(length - size, 0), stride) + 1
    return dim.minimum(dim.ceil_div(length, stride), to_cover)


def _few(size: Dim) -> range | None:
    return range(size) if isinstance(size, int) and 0 < size <= UNROLLED else None


def _is_below(position: Expr, length: Dim) -> Expr:
    return (position >= 0) & (position < index(length))


class Stretch(NamedTuple):
    """Positions along an axis. At a border, what they touch may lie beyond its ends."""

    start: Dim
    length: Dim
    is_border: bool


class Windows(NamedTuple):
    """Where the windows lie along `axis`, which has `length` elements."""

    axis: int
    length: Dim
    size: Dim
    stride: Dim
    pad: Dim
    number: Dim
    inside: bool  # every window lies within the array

    def _resized(self, shape: Sequence[Dim], length: Dim) -> Dims:
        return (*shape[: self.axis], length, *shape[self.axis + 1 :])

    def pooled_shape(self, shape: Sequence[Dim]) -> Dims:
        return self._resized(shape, self.number)

    def padded_shape(self, shape: Sequence[Dim]) -> Dims:
        if self.inside:
            return self._resized(shape, self.length)
        reach = (self.number - 1) * self.stride + self.size
        return self._resized(shape, dim.maximum(self.pad + self.length, reach))

    # On arrays

    def _along_axis(self, part: slice) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, part)

    def interior(self) -> tuple[slice, ...]:
        return self._along_axis(slice(self.pad, self.pad + self.length))

    def slices(self) -> Iterator[tuple[slice, ...]]:
        """For each place in a window, the index of that element of every window in a padded array."""
        size, stride, number = dim.ints([self.size, self.stride, self.number])
        for start in range(size):
            yield self._along_axis(slice(start, start + number * stride, stride))

    def pad_array(self, x: np.ndarray, value: float) -> np.ndarray:
        padded = np.full(dim.ints(self.padded_shape(x.shape)), value, x.dtype)
        padded[self.interior()] = x
        return padded

    # In kernels

    def pad_view(self, ctx: Lowering, x: View, value: float) -> View:
        if self.inside:
            return x
        padded = ctx.full(self.padded_shape(x.shape), value, x.dtype)
        ctx.assign(padded.narrow(self.axis, self.pad, self.length), x)
        return padded

    def view(self, padded: View) -> View:
        """The windows of a padded array: `axis` counts them, and a new axis after it walks each."""
        before = [along(k) for k in range(self.axis)]
        within = along(self.axis).times(self.stride).plus(along(self.axis + 1))
        after = [along(k + 1) for k in range(self.axis + 1, padded.ndim)]
        return padded.reindex(self.at(self.pooled_shape(padded.shape), self.size), [*before, within, *after])

    def at(self, window: Sequence[T], place: T) -> tuple[T, ...]:
        """The position in `view` of one place of one window."""
        return (*window[: self.axis + 1], place, *window[self.axis + 1 :])

    def window_of(self, position: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*position[: self.axis + 1], *position[self.axis + 2 :])

    def unrolled(self) -> range | None:
        """The places of a window, if they are known to be few."""
        return _few(self.size)

    def moved(self, position: Sequence[Expr], to: Expr) -> tuple[Expr, ...]:
        return (*position[: self.axis], to, *position[self.axis + 1 :])

    def stretches(self, ctx: Lowering, count: Dim, first: Dim, stop: Dim) -> list[Stretch]:
        """Cut `count` positions into those from `first` to `stop`, which stay in bounds, and the borders.

        Only vectors gain from that, since with no mask they can load and store whole.
        """
        if not ctx.target.vectorises:
            return [Stretch(0, count, is_border=True)]
        first = dim.minimum(first, count)
        stop = dim.maximum(first, dim.minimum(stop, count))
        parts = [Stretch(first, stop - first, False), Stretch(0, first, True), Stretch(stop, count - stop, True)]
        return [part for part in parts if part.length != 0]

    def walk(self, ctx: Lowering, shape: Sequence[Dim], stretch: Stretch) -> AbstractContextManager[Builder]:
        """A kernel over one stretch of `axis`, and all of the other axes."""
        return ctx.kernel(self._resized(shape, stretch.length))


class WindowOp(TensorOp):
    """Its last three inputs are the size, stride and padding of the windows along `axis`."""

    __props__ = ("axis", "ignore_border")

    def __init__(self, axis: int, ignore_border: bool) -> None:
        self.axis = axis
        self.ignore_border = bool(ignore_border)

    def make_node(self, *inputs: TensorLike) -> Node:
        arrays = [as_tensor_variable(x) for x in inputs[:-SIZES]]
        sizes = [as_size(x, self) for x in inputs[-SIZES:]]
        flags = dict(enumerate(arrays[0].broadcastable))
        flags[self.axis] = False
        return self.apply_to([*arrays, *sizes], arrays[0].dtype, broadcastable=flags)

    def size_inputs(self, node: Node) -> Sequence[int]:
        return range(len(node.inputs) - SIZES, len(node.inputs))

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        sizes = self.size_inputs(node)
        return [[k not in sizes] for k in range(len(node.inputs))]

    def _grads(self, gradient: Tensor, inputs: Tensors) -> Gradients:
        """The other arrays only select elements, so the result is constant between their steps."""
        return [gradient, *(None for _ in inputs[1:-SIZES]), *(disconnected() for _ in range(SIZES))]

    def _windows(self, require: Require, x: Dims, input_count: int) -> Windows:
        """The windows over an array of shape `x`."""
        size, stride, pad = [require.size(k) for k in range(input_count - SIZES, input_count)]
        require(dim.at_most(0, pad) * dim.less(pad, size) * dim.less(0, stride), INVALID, size, stride, pad)
        length = require.simplest(x[self.axis])
        divisor = 1 if stride == 0 else stride  # the rule must go on after that check has failed
        number = window_count(length, size, divisor, pad, self.ignore_border)
        return Windows(self.axis, length, size, stride, pad, number, inside=self.ignore_border and pad == 0)

    def _on_host(self, node: Node, inputs: Arrays, x: np.ndarray) -> Windows:
        return self._windows(OnArrays(node, inputs), x.shape, len(inputs))

    def _on_device(self, ctx: Lowering, node: Node, x: View) -> Windows:
        return self._windows(ctx.rule, x.shape, len(node.inputs))

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        arrays = [batch.stacked(position) for position in range(node.nin - SIZES)]
        return [type(self)(self.axis + 1, self.ignore_border)(*arrays, *batch.inputs[-SIZES:])]


def _same_shape(require: Require, given: Dims, expected: Dims) -> None:
    for a, b in zip(given, expected, strict=True):
        require.same(a, b, MISFIT, given, expected)


def _lowest(dtype: DType) -> float:
    if dtype.is_float:
        return -np.inf
    return -(2 ** (dtype.bits - 1)) if dtype.is_signed else 0


def _combine(ctx: Lowering, windows: Windows, arrays: Sequence[View], combine: str, padding: float, term: Term) -> View:
    """Combine `term` over the places of each window of the arrays, which have one shape."""
    pooled = windows.pooled_shape(arrays[0].shape)
    places = windows.unrolled()
    if places is None:
        views = {x: windows.view(windows.pad_view(ctx, x, padding)) for x in arrays}
        shape = windows.at(pooled, windows.size)
        return ctx.reduce(
            shape, [windows.axis + 1], combine, lambda *i: term(lambda x: views[x][i], windows.window_of(i))
        )

    def element(x: View, window: Sequence[Expr], place: int, is_border: bool) -> Expr:
        at = window[windows.axis] * windows.stride + (place - windows.pad)
        if not is_border:
            return x[windows.moved(window, at)]
        is_there = _is_below(at, windows.length)
        return where(is_there, x.load(windows.moved(window, at), is_there), padding)

    def total(window: Sequence[Expr], is_border: bool) -> Expr:
        readers = [partial(element, window=window, place=place, is_border=is_border) for place in places]
        return reduce(COMBINE[combine], [term(read, window) for read in readers])

    if windows.inside or not ctx.target.vectorises:  # a map can be fused with what reads it
        return ctx.map(pooled, lambda *i: total(i, is_border=not windows.inside))
    out = ctx.empty(pooled, arrays[0].dtype)
    divisor = 1 if windows.stride == 0 else windows.stride  # which the shape rule refuses
    first = dim.ceil_div(windows.pad, divisor)
    stop = (windows.length + windows.pad - windows.size) // divisor + 1
    for stretch in windows.stretches(ctx, windows.number, first, stop):
        with windows.walk(ctx, pooled, stretch) as k:
            window = windows.moved(k.index, k.index[windows.axis] + stretch.start)
            k.store(out, window, total(window, stretch.is_border))
    return out


def _gathered_spread(ctx: Lowering, windows: Windows, g: View, x: View, top: View | None) -> View:
    """Each element adds up the windows that hold it. A point takes one stride of the padded axis, so they are known."""
    size, stride = dim.ints([windows.size, windows.stride])
    out = ctx.empty(x.shape, g.dtype)
    reach = windows.length + windows.pad
    first = dim.maximum(dim.ceil_div(windows.pad, stride), (size - 1) // stride)
    stop = dim.minimum(windows.number, reach // stride)
    for stretch in windows.stretches(ctx, dim.ceil_div(reach, stride), first, stop):
        with windows.walk(ctx, x.shape, stretch) as k:
            latest = k.index[windows.axis] + stretch.start  # the last window that starts in this stride, or before
            for phase in range(stride):
                at = latest * stride + (phase - windows.pad)
                element = windows.moved(k.index, at)
                is_there = _is_below(at, windows.length) if stretch.is_border else None
                terms = []
                for place in range(phase, size, stride):
                    number = latest - place // stride
                    window = windows.moved(k.index, number)
                    exists = _is_below(number, windows.number) if stretch.is_border else None
                    term = g.load(window, exists)
                    if top is not None:
                        term = where(x.load(element, is_there).eq(top.load(window, exists)), term, 0)
                    terms.append(term)
                k.store(out, element, reduce(COMBINE["add"], terms) if terms else 0, is_there)
    return out


def _scattered_spread(ctx: Lowering, windows: Windows, g: View, x: View, top: View | None) -> View:
    total = ctx.full(windows.padded_shape(x.shape), 0, g.dtype)
    target = windows.view(total)
    values = windows.view(windows.pad_view(ctx, x, 0))
    with ctx.kernel(target.shape) as k:
        window = windows.window_of(k.index)
        k.scatter(target, k.index, g[window] if top is None else where(values[k.index].eq(top[window]), g[window], 0))
    return total.narrow(windows.axis, windows.pad, windows.length)


class WindowMax(WindowOp):
    """`op(x, size, stride, pad)`: the largest element of each window. All that equal it get its gradient."""

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        x = inputs[0]
        return [self._windows(require, x, len(inputs)).pooled_shape(x)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x = inputs[0]
        windows = self._on_host(node, inputs, x)
        padded = windows.pad_array(x, _lowest(as_dtype(x.dtype)))
        output_storage[0][0] = reduce(np.maximum, [padded[places] for places in windows.slices()])

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, *sizes = inputs
        spread = WindowSpread(self.axis, self.ignore_border)
        return self._grads(spread(output_grads[0], x, outputs[0], *sizes), inputs)

    def lower_to(self, ctx: Lowering, node: Node, x: View, *_: None) -> View:
        windows = self._on_device(ctx, node, x)
        return _combine(ctx, windows, [x], "maximum", _lowest(as_dtype(x.dtype)), lambda read, _: read(x))


class WindowSum(WindowOp):
    """`op(v, [x, top], size, stride, pad)`: the sum of each window of v; with x, only where x equals that one's top."""

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        v, *selection = inputs[:-SIZES]
        windows = self._windows(require, v, len(inputs))
        if selection:
            x, top = selection
            _same_shape(require, v, x)
            _same_shape(require, top, windows.pooled_shape(x))
        return [windows.pooled_shape(v)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        v, *selection = inputs[:-SIZES]
        windows = self._on_host(node, inputs, v)
        padded = windows.pad_array(v, 0)
        if selection:
            x, top = selection
            x = windows.pad_array(x, 0)
            terms = [np.where(x[places] == top, padded[places], 0) for places in windows.slices()]
        else:
            terms = [padded[places] for places in windows.slices()]
        output_storage[0][0] = reduce(np.add, terms)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        v, *selection = inputs[:-SIZES]
        spread = WindowSpread(self.axis, self.ignore_border)
        return self._grads(spread(output_grads[0], *(selection or [v]), *inputs[-SIZES:]), inputs)

    def lower_to(self, ctx: Lowering, node: Node, v: View, x: View | None, top: View | None, *_: None) -> View:
        windows = self._on_device(ctx, node, v)
        if x is None or top is None:
            return _combine(ctx, windows, [v], "add", 0, lambda read, _: read(v))
        return _combine(ctx, windows, [v, x], "add", 0, lambda read, i: where(read(x).eq(top[i]), read(v), 0))


class WindowSpread(WindowOp):
    """`op(g, x, [top], size, stride, pad)`: the transpose of WindowSum, in the shape of x."""

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        g, x, *top = inputs[:-SIZES]
        pooled = self._windows(require, x, len(inputs)).pooled_shape(x)
        for shape in (g, *top):
            _same_shape(require, shape, pooled)
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        g, x, *top = inputs[:-SIZES]
        windows = self._on_host(node, inputs, x)
        padded = windows.pad_array(x, 0)
        total = np.zeros(padded.shape, g.dtype)
        for places in windows.slices():
            total[places] += np.where(padded[places] == top[0], g, g.dtype.type(0)) if top else g
        output_storage[0][0] = total[windows.interior()]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        _, x, *top = inputs[:-SIZES]
        selection = [x, *top] if top else []
        gather = WindowSum(self.axis, self.ignore_border)
        return self._grads(gather(output_grads[0], *selection, *inputs[-SIZES:]), inputs)

    def lower_to(self, ctx: Lowering, node: Node, g: View, x: View, top: View | None, *_: None) -> View:
        windows = self._on_device(ctx, node, x)
        spread = _gathered_spread if windows.unrolled() and _few(windows.stride) else _scattered_spread
        return spread(ctx, windows, g, x, top)
