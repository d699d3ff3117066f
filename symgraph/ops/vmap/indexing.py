"""The batching rule of the indexing ops. An index that differs by example becomes an index array."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.op import Op
from symgraph.graph.walk import substitute
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.elemwise import pad_left
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.shape import Assert, Shape_i, as_int64, shape_padright
from symgraph.ops.subtensor import ARRAY, WHOLE, Cut, Entry, Indexing, Writing, reader, writer
from symgraph.ops.tensor_op import Node
from symgraph.ops.type import as_tensor_variable, constant
from symgraph.ops.vmap.graph import Batcher, whole_graph

_OVERHANGS = "vmap: a slice of fixed width reaches beyond an end of its axis for some example."
_BATCH = "batch"  # the name of that axis; the others are named by numbers and pairs

_ARITHMETIC: dict[Op, Callable[..., int]] = {
    math.plus: operator.add,
    math.sub: operator.sub,
    math.times: operator.mul,
    math.neg: operator.neg,
    math.CASTS["int64"]: int,
    math.CASTS["int32"]: int,
}


def common_distance(graph: Batcher, start: Tensor, stop: Tensor) -> Tensor | None:
    """`stop - start`, if its form shows it to be the same for all examples, as from `i * n` to `(i + 1) * n`."""

    def is_opaque(node: Apply) -> bool:
        if node.op not in _ARITHMETIC or node.out not in graph.mapped:
            return True
        return not all(as_tensor_variable(x).type.element.is_integer for x in node.inputs)

    nodes = toposort([start, stop], skip=is_opaque)
    computed = {node.out for node in nodes}
    terms = [x for x in dict.fromkeys([start, stop, *(x for node in nodes for x in node.inputs)]) if x not in computed]
    # The distance is a polynomial in the terms. One that depends on some changes when those are drawn again.
    numbers = random.Random(0)
    values = {x: int(x.data) if isinstance(x, Constant) else numbers.getrandbits(64) for x in terms}
    distances = set()
    for _ in range(2):
        values |= {x: numbers.getrandbits(64) for x in terms if x in graph.mapped}
        for node in nodes:
            values[node.out] = _ARITHMETIC[node.op](*[values[x] for x in node.inputs])
        distances.add(values[stop] - values[start])
    if len(distances) > 1:
        return None
    at_zero = {x: constant(0, dtype=as_tensor_variable(x).dtype) if x in graph.mapped else x for x in terms}
    first, last = substitute([start, stop], at_zero)
    return as_int64(graph.value(as_int64(last) - as_int64(first)))


def _window(graph: Batcher, cut: Cut, bounds: Sequence[Tensor], length: Tensor) -> Tensor | None:
    """The positions that a slice takes, with a row for each example; None unless all the rows are as long."""
    step = 1 if cut.step is None else cut.step
    if len(bounds) != 2 or not isinstance(step, int) or step < 1:
        return None
    width = common_distance(graph, *bounds)
    if width is None:
        return None
    start, stop = [as_int64(graph.stack(x)) for x in bounds]
    from_front = (start >= 0) & (stop >= 0) & (stop <= length)
    from_back = (start < 0) & (stop < 0) & (start >= -length)
    inside = (from_front | from_back) & math.eq(stop - start, width)
    return shape_padright(Assert(_OVERHANGS, IndexError)(start, inside.all())) + arange(0, width, step)


def batch_range(node: Node, batch: Batch[Tensor]) -> Tensors | None:
    """The rule of ARange, whose rows must be as long too."""
    start, stop, _ = node.inputs
    width = None if batch.mapped[2] else common_distance(whole_graph(batch), start, stop)
    if width is None:
        return None
    return [math.cast(shape_padright(batch.stacked(0)) + arange(0, width, batch.inputs[2]), node.out.dtype)]


class _Item(NamedTuple):
    """An entry of an index, its inputs, and the axis of the tensor at which it stands."""

    entry: Entry
    inputs: list[Tensor]
    axis: int


def _items(op: Indexing, indices: Sequence[Tensor]) -> list[_Item]:
    given = iter(indices)
    items = []
    axis = 0
    for entry in op.idx_list:
        parts = entry if isinstance(entry, Cut) else [entry]
        items.append(_Item(entry, [next(given) for part in parts if isinstance(part, str)], axis))
        axis += entry is not None
    return items


def _axes(op: Indexing, kept: Sequence[Hashable], gathered: Sequence[Hashable]) -> list[Hashable]:
    """The names of the indexed part's axes, given those that slices keep and those of the index arrays."""
    first = op.first_array_axis() if ARRAY in op.idx_list else 0
    return [*kept[:first], *gathered, *kept[first:]]


def _spread(stack: Tensor, names: Sequence[Hashable], gathered: Sequence[Hashable]) -> Tensor:
    """An index array whose axes have `names`, with all the axes that the arrays have together."""
    return stack.dimshuffle([names.index(name) if name in names else "x" for name in gathered])


def batch_indexing(op: Indexing, node: Node, batch: Batch[Tensor]) -> Sequence[Variable] | None:
    graph = whole_graph(batch)
    x = node.inputs[0]
    items = _items(op, node.inputs[op.first_index :])
    is_stack = batch.mapped[0] or isinstance(op, Writing)

    kept: list[Hashable] = [k for k, item in enumerate(items) if item.entry is None or isinstance(item.entry, Cut)]
    kept += [("rest", axis) for axis in range(sum(item.entry is not None for item in items), x.ndim)]
    rank = max([index.ndim for index in node.inputs[op.first_index :]], default=0)
    of_arrays: list[Hashable] = [("array", axis) for axis in range(rank)]
    wanted = [_BATCH, *_axes(op, kept, of_arrays)]

    entries: list[Entry] = []
    indices: list[Variable] = []
    varying = [k for k, item in enumerate(items) if not graph.mapped.isdisjoint(item.inputs)]
    if varying:
        windows = [k for k in varying if k in kept]
        kept = [name for name in kept if name not in windows]
        gathered = [_BATCH, *windows, *of_arrays]
        if is_stack:
            entries.append(ARRAY)
            indices.append(_spread(arange(batch.size), [_BATCH], gathered))
    else:
        kept = [_BATCH, *kept]
        gathered = of_arrays
        entries.append(WHOLE)
    for k, item in enumerate(items):
        if k not in varying:
            entries.append(item.entry)
            indices += map(graph.value, item.inputs)
            continue
        entries.append(ARRAY)
        if isinstance(item.entry, Cut):
            positions = _window(graph, item.entry, item.inputs, as_int64(graph.value(Shape_i(item.axis)(x))))
            if positions is None:
                return None
            indices.append(_spread(positions, [_BATCH, k], gathered))
        else:
            [index] = item.inputs
            indices.append(_spread(graph.stack(index), [_BATCH, *of_arrays[rank - index.ndim :]], gathered))

    found = _axes(reader(entries), kept, gathered)
    if not isinstance(op, Writing):
        return [reader(entries)(batch.inputs[0], *indices).dimshuffle([found.index(name) for name in wanted])]
    [value] = batch.of(pad_left(node.inputs[1], len(wanted) - 1)) if batch.mapped[1] else [batch.inputs[1]]
    value = pad_left(as_tensor_variable(value), len(wanted)).dimshuffle([wanted.index(name) for name in found])
    return [writer(entries, op.set_instead_of_inc, op.exact)(batch.stacked(0), value, *indices)]
