"""Windows that slide along one axis: their sum or maximum, and its transpose. Pooling takes one axis at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import COMBINE, Expr, along, from_bits, identity, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.shape import as_size
from symgraph.ops.type import as_tensor_variable

UNROLLED = 8  # a window known to be no longer than this needs no loop
INVALID = "a window of {} with stride {} and padding {} is impossible: it needs 0 <= padding < window, 0 < stride."


def window_count(length: Dim, size: Dim, stride: Dim, pad: Dim, ignore_border: bool) -> Dim:
    """How many windows there are. Unless the border is ignored, a last partial one covers what the others leave."""
    if ignore_border:
        return dim.maximum((length + 2 * pad - size) // stride + 1, 0)
    return dim.minimum(dim.ceil_div(length, stride), dim.ceil_div(dim.maximum(length - size, 0), stride) + 1)


class Windows(NamedTuple):
    """Where the windows lie along `axis`. The sizes are ints in `perform`, and Dims in `lower`."""

    axis: int
    length: Any
    size: Any
    stride: Any
    pad: Any
    number: Any
    inside: bool  # every window lies within the array

    @property
    def valid(self) -> Dim:
        return dim.at_most(0, self.pad) * dim.less(self.pad, self.size) * dim.less(0, self.stride)

    def resized(self, shape: Sequence[Any], length: Any) -> tuple[Any, ...]:
        return (*shape[: self.axis], length, *shape[self.axis + 1 :])

    def padded_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        reach = dim.maximum(self.pad + self.length, (self.number - 1) * self.stride + self.size)
        return self.resized(shape, self.length if self.inside else reach)

    def interior(self) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(self.pad, self.pad + self.length))

    def slices(self) -> Iterator[tuple[slice, ...]]:
        """For each place in a window, the index of that element of every window in a padded array."""
        for start in range(self.size):
            yield (*[slice(None)] * self.axis, slice(start, start + self.number * self.stride, self.stride))

    def pad_array(self, x: Any, value: Any) -> Any:
        padded = np.full(self.padded_shape(x.shape), value, x.dtype)
        padded[self.interior()] = x
        return padded

    def pad_view(self, ctx: Lowering, x: View, value: Any) -> View:
        if self.inside:
            return x
        padded = ctx.full(self.padded_shape(x.shape), value, x.dtype)
        ctx.assign(padded.narrow(self.axis, self.pad, self.length), x)
        return padded

    def view(self, padded: View) -> View:
        """The windows of a padded array: `axis` counts them, and a new axis after it walks each."""
        axis, shape = self.axis, padded.shape
        position = [along(k + (k > axis)) for k in range(padded.ndim)]
        position[axis] = along(axis).times(self.stride).plus(along(axis + 1))
        return padded.reindex((*shape[:axis], self.number, self.size, *shape[axis + 1 :]), position)

    def at(self, window: Sequence[Any], place: Any) -> tuple[Any, ...]:
        return (*window[: self.axis + 1], place, *window[self.axis + 1 :])

    def window_of(self, position: Sequence[Any]) -> tuple[Any, ...]:
        return (*position[: self.axis + 1], *position[self.axis + 2 :])


class WindowOp(Op):
    """Its last three inputs are the size, stride and padding of the windows along `axis`."""

    __props__ = ("axis", "ignore_border")

    def __init__(self, axis: int, ignore_border: bool) -> None:
        self.axis, self.ignore_border = axis, bool(ignore_border)

    def make_node(self, *inputs: Any) -> Apply:
        arrays, sizes = [as_tensor_variable(x) for x in inputs[:-3]], [as_size(x, self) for x in inputs[-3:]]
        pattern = [one and k != self.axis for k, one in enumerate(arrays[0].broadcastable)]
        return Apply(self, [*arrays, *sizes], [output(arrays[0].dtype, pattern)])

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return range(len(node.inputs) - 3, len(node.inputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k < len(node.inputs) - 3] for k in range(len(node.inputs))]

    def _grads(self, gradient: Any, inputs: Sequence[Any]) -> list[Any]:
        """The other arrays only select elements, so the result is constant between their steps."""
        return [gradient, *[None] * (len(inputs) - 4), *(disconnected() for _ in range(3))]

    def _windows(self, length: Dim, size: Dim, stride: Dim, pad: Dim) -> Windows:
        number = window_count(length, size, 1 if stride == 0 else stride, pad, self.ignore_border)
        return Windows(self.axis, length, size, stride, pad, number, self.ignore_border and pad == 0)

    def _on_host(self, x: Any, sizes: Sequence[Any]) -> Windows:
        windows = self._windows(x.shape[self.axis], *map(int, sizes))
        if not windows.valid:
            raise ValueError(INVALID.format(*map(int, sizes)))
        return windows

    def _on_device(self, ctx: Lowering, node: Apply, x: View) -> Windows:
        sizes = [ctx.size(size) for size in node.inputs[-3:]]
        windows = self._windows(ctx.facts.find(x.shape[self.axis]), *sizes)
        ctx.require(windows.valid, INVALID, *sizes)
        return windows


def _lowest(dtype: str) -> Any:
    return -np.inf if dtype[0] == "f" else from_bits(identity("maximum", dtype), dtype)


def _combine(ctx: Lowering, windows: Windows, shape: Sequence[Dim], combine: str, element: Any) -> View:
    """Combine `element(window, place)` over the places of each window, for an input of `shape`."""
    shape = windows.resized(shape, windows.number)
    if isinstance(windows.size, int) and 0 < windows.size <= UNROLLED:
        return ctx.map(shape, lambda *i: reduce(COMBINE[combine], [element(i, k) for k in range(windows.size)]))
    place = windows.axis + 1
    return ctx.reduce(
        windows.at(shape, windows.size), [place], combine, lambda *i: element(windows.window_of(i), i[place])
    )


class WindowMax(WindowOp):
    """`op(x, size, stride, pad)`: the largest element of each window. All that equal it get its gradient."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        windows = self._on_host(inputs[0], inputs[-3:])
        padded = windows.pad_array(inputs[0], _lowest(inputs[0].dtype.name))
        output_storage[0][0] = reduce(np.maximum, [padded[places] for places in windows.slices()])

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        spread = WindowSpread(self.axis, self.ignore_border)
        return self._grads(spread(output_grads[0], inputs[0], outputs[0], *inputs[-3:]), inputs)

    def lower_to(self, ctx: Lowering, node: Apply, x: View, *_: None) -> View:
        windows = self._on_device(ctx, node, x)
        values = windows.view(windows.pad_view(ctx, x, _lowest(x.dtype)))
        return _combine(ctx, windows, x.shape, "maximum", lambda i, place: values[windows.at(i, place)])


class WindowSum(WindowOp):
    """`op(v, [x, top], size, stride, pad)`: the sum of each window of v; with x, only where x equals that one's top."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        windows, (v, *selection) = self._on_host(inputs[0], inputs[-3:]), inputs[:-3]
        padded = windows.pad_array(v, 0)
        terms = [padded[places] for places in windows.slices()]
        if selection:
            x, top = windows.pad_array(selection[0], 0), selection[1]
            terms = [np.where(x[places] == top, padded[places], 0) for places in windows.slices()]
        output_storage[0][0] = reduce(np.add, terms)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        spread = WindowSpread(self.axis, self.ignore_border)
        return self._grads(spread(output_grads[0], *(inputs[1:-3] or inputs[:1]), *inputs[-3:]), inputs)

    def lower_to(self, ctx: Lowering, node: Apply, v: View, x: View | None, top: View | None, *_: None) -> View:
        windows = self._on_device(ctx, node, v)
        if x is not None:
            _same_shape(ctx, v.shape, x.shape)
        values = windows.view(windows.pad_view(ctx, v, 0))
        keep = _selector(ctx, windows, x, top)
        return _combine(ctx, windows, v.shape, "add", lambda i, place: keep(values[windows.at(i, place)], i, place))


class WindowSpread(WindowOp):
    """`op(g, x, [top], size, stride, pad)`: the transpose of WindowSum, in the shape of x."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        windows, (g, x, *top) = self._on_host(inputs[1], inputs[-3:]), inputs[:-3]
        if g.shape != (expected := windows.resized(x.shape, windows.number)):
            raise ValueError(MISFIT.format(g.shape, expected))
        padded = windows.pad_array(x, 0)
        total = np.zeros(padded.shape, g.dtype)
        for places in windows.slices():
            total[places] += np.where(padded[places] == top[0], g, 0) if top else g
        output_storage[0][0] = total[windows.interior()]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[1]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        selection = inputs[1:3] if len(inputs) == 6 else []
        return self._grads(WindowSum(self.axis, self.ignore_border)(output_grads[0], *selection, *inputs[-3:]), inputs)

    def lower_to(self, ctx: Lowering, node: Apply, g: View, x: View, top: View | None, *_: None) -> View:
        windows = self._on_device(ctx, node, x)
        _same_shape(ctx, g.shape, windows.resized(x.shape, windows.number))
        keep, shape = _selector(ctx, windows, x, top), windows.padded_shape(x.shape)
        if isinstance(windows.size, int) and windows.size == windows.stride and 0 < windows.size <= UNROLLED:
            # The windows tile the array, so each element is written once, and only what they leave is cleared.
            total, covered = ctx.empty(shape, g.dtype), windows.number * windows.size
            rest = total.narrow(self.axis, covered, shape[self.axis] - covered)
            ctx.assign(rest, ctx.full(rest.shape, 0, g.dtype))
            with ctx.kernel(g.shape) as k:
                for place in range(windows.size):
                    k.store(windows.view(total), windows.at(k.index, place), keep(g[k.index], k.index, place))
        else:
            total = ctx.full(shape, 0, g.dtype)
            target = windows.view(total)
            with ctx.kernel(target.shape) as k:
                window = windows.window_of(k.index)
                k.scatter(target, k.index, keep(g[window], window, k.index[self.axis + 1]))
        return total.narrow(self.axis, windows.pad, windows.length)


MISFIT = "an input has shape {}, where {} was expected."


def _same_shape(ctx: Lowering, given: Sequence[Dim], expected: Sequence[Dim]) -> None:
    for a, b in zip(given, expected, strict=True):
        ctx.same(a, b, MISFIT, tuple(given), tuple(expected))


def _selector(ctx: Lowering, windows: Windows, x: View | None, top: View | None) -> Any:
    """A function that clears a value unless x, at that place of that window, is the window's top."""
    if x is None or top is None:
        return lambda value, window, place: value
    _same_shape(ctx, top.shape, windows.resized(x.shape, windows.number))
    values = windows.view(windows.pad_view(ctx, x, 0))

    def keep(value: Expr, window: Sequence[Expr], place: Any) -> Expr:
        return where(values[windows.at(window, place)].eq(top[window]), value, 0)

    return keep
