"""Reading and writing parts of tensors."""

from __future__ import annotations

from collections.abc import Sequence

import symgraph.tensor as T
from symgraph.graph.op import Op
from symgraph.onnx.exporting.nodes import Call, rule, standard, typed, vector, worked
from symgraph.onnx.pieces import Size, product
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.arrays.axes import moveaxis
from symgraph.ops.methods import Tensor
from symgraph.ops.subtensor import ARRAY, Indexing, Reading, Writing, fill_in, reader
from symgraph.ops.vision.sampling import BilinearSample

FARTHEST = 2**62  # ONNX Runtime gives the very largest integers a meaning of their own


def gather(x: Tensor, at: Size, axis: int) -> Tensor:
    indices = T.cast(at, "int64")
    pattern = [*x.broadcastable[:axis], *indices.broadcastable, *x.broadcastable[axis + 1 :]]
    return standard("Gather", x, indices, gives=typed(x.dtype, pattern), axis=axis)


def _cut(c: Call[Op], x: Tensor, axis: int, part: slice) -> Tensor:
    if part == slice(None):
        return x
    step = 1 if part.step is None else part.step
    is_forward = step > 0

    def either(ahead: Size, back: Size) -> Size:
        if isinstance(is_forward, Tensor):
            return T.switch(is_forward, ahead, back)
        return ahead if is_forward else back

    start = either(0, -1) if part.start is None else part.start
    stop = either(FARTHEST, -FARTHEST) if part.stop is None else part.stop
    if is_forward is not True and part.start is not None and not (isinstance(start, int) and start >= -1):
        # Going backwards from before the axis, ONNX takes the first element, and Python none.
        stop = either(stop, T.switch(T.lt(start, -c.size(x, axis)), 0, stop))
    bounds = [max(-FARTHEST, min(n, FARTHEST)) if isinstance(n, int) else n for n in (start, stop, axis, step)]
    pattern = [flag and k != axis for k, flag in enumerate(x.broadcastable)]
    return standard("Slice", x, *[vector([n]) for n in bounds], gives=typed(x.dtype, pattern))


@rule(Reading)
def read(c: Call[Indexing], x: Tensor, *indices: Tensor) -> Tensor:
    """Slices and integers first make a window, from which any arrays then gather."""
    items = fill_in(c.op.idx_list, iter([index if index.ndim else c.integer(index) for index in indices]))
    arrays: dict[int, Tensor] = {}
    axis = 0
    for entry, item in zip(c.op.idx_list, items, strict=True):
        if item is None:
            x = T.shape_padaxis(x, axis)
        elif isinstance(item, slice):
            x = _cut(c, x, axis, item)
        elif entry == ARRAY:
            arrays[axis] = T.cast(item, "int64")
        else:
            x = gather(x, item, axis)
            continue
        axis += 1
    if not arrays:
        return x
    first = c.op.first_array_axis()
    if list(arrays) == [first]:
        return gather(x, arrays[first], first)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    points = _stacked(list(arrays.values()))
    rank = points.ndim - 1
    found = standard("GatherND", x.dimshuffle([*arrays, *others]), points, gives=typed(x.dtype, rank + len(others)))
    rest = range(rank, found.ndim)
    return found.dimshuffle([*rest[:first], *range(rank), *rest[first:]])


def _stacked(arrays: Sequence[Tensor]) -> Tensor:
    """The arrays along a new last axis. ONNX's Add broadcasts them by their sizes, as indexing does."""
    zeros = T.zeros_like(T.add(*arrays))
    return T.concatenate([T.shape_padright(array + zeros) for array in arrays], -1)


@rule(Writing)
def write(c: Call[Writing], x: Tensor, y: Tensor, *indices: Tensor) -> Tensor:
    """Reading the same part of an array of positions shows where each value goes."""
    shape = T.shape(x)
    numbered = standard("Reshape", T.arange(product(c.sizes(x))), shape, gives=typed("int64", x.ndim), allowzero=1)
    places = reader(c.op.idx_list)(numbered, *indices)
    values = standard("Expand", worked(y), T.shape(places), gives=typed(worked(y).dtype, places.ndim))
    reduction = "none" if c.op.set_instead_of_inc else "add"
    flat = standard("ScatterElements", flattened(worked(x)), flattened(places), flattened(values), reduction=reduction)
    return standard("Reshape", flat, shape, gives=typed(flat.dtype, x.ndim), allowzero=1)


def flattened(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else standard("Reshape", x, vector([-1]), gives=typed(x.dtype, 1))


@rule(T.Nonzero)
def nonzero(c: Call[Op], flags: Tensor, count: Tensor) -> Tensor:
    return standard("NonZero", flags, gives=c.out)


@rule(T.ExtractDiag)
def diagonal(c: Call[T.ExtractDiag], x: Tensor) -> Tensor:
    op = c.op
    rows, columns = op.axes(x.ndim)
    steps = T.arange(T.minimum(c.size(x, rows) - op.row, c.size(x, columns) - op.column))
    return moveaxis(x, (rows, columns), (-2, -1))[..., steps + op.row, steps + op.column]


@rule(T.AllocDiag)
def alloc_diagonal(c: Call[T.AllocDiag], x: Tensor) -> Tensor:
    op = c.op
    *others, length = c.sizes(x)
    side = length + abs(op.offset)
    steps = T.arange(length)
    square = T.set_subtensor(T.zeros([*others, side, side], x.dtype)[..., steps + op.row, steps + op.column], x)
    return moveaxis(square, (-2, -1), op.axes(square.ndim))


@rule(BilinearSample)
def bilinear_sample(c: Call[BilinearSample], x: Tensor, grid: Tensor) -> Tensor:
    if any(c.op.order):
        raise UnsupportedError("ONNX has no such op.")
    x = worked(x)
    grid = worked(grid)
    if x.dtype == "float32":
        return standard("GridSample", x, grid.transpose(0, 2, 3, 1), gives=typed(x.dtype, 4), align_corners=1)
    taps: list[list[tuple[Tensor, Tensor]]] = []
    for axis, coordinate in [(2, grid[:, 1]), (3, grid[:, 0])]:
        last = c.size(x, axis) - 1
        at = (coordinate + 1) / 2 * last
        taps.append([])
        for place in (T.floor(at), T.floor(at) + 1):
            weight = T.switch((place < 0) | (place > last), 0, 1 - abs(at - place))
            taps[-1].append((T.clip(T.cast(place, "int64"), 0, last), T.shape_padright(weight)))
    images = T.arange(c.size(x, 0)).dimshuffle(0, "x", "x")
    terms = [x[images, :, row, column] * down * across for row, down in taps[0] for column, across in taps[1]]
    return T.add(*terms).transpose(0, 3, 1, 2)
