"""Ops that only the host can run, rewritten as those that have kernels where they are bound for a device."""

from __future__ import annotations

from symgraph.config import config
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.ops import math
from symgraph.ops.alloc import arange, ones_like, zeros, zeros_like
from symgraph.ops.cumulative import cumsum, diff
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.indexing import flatnonzero, set_subtensor, take
from symgraph.ops.join import join
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.interface import scan
from symgraph.ops.shape import flatten, patternbroadcast
from symgraph.ops.sort import Unique, argsort
from symgraph.ops.sparse.math import AddSS
from symgraph.ops.sparse.methods import Sparse
from symgraph.ops.sparse.structure import csm_data, pattern_of, with_data
from symgraph.opt.registry import rewrite

TAGS = ["fast_compile", "gpuarray"]


@rewrite([AddSS], "unplace", tags=TAGS)
def add_stored_values(fgraph: FunctionGraph, node: Apply[Op, Sparse]) -> Sparse | None:
    """A sum of matrices that have the structure of one on a device keeps that, so a step of training stays there.

    SciPy would drop the entries that come to 0.
    """
    x, y = node.inputs
    model, is_transposed = pattern_of(x)
    if model.type.device is None or pattern_of(y) != (model, is_transposed) or node.out.type.element.is_bool:
        return None
    return with_data(x, csm_data(x) + csm_data(y))


def _order_of_rows(rows: Tensor) -> Tensor:
    """The positions that sort the rows of a matrix: a stable sort by each column, from the last."""

    def by_column(column: Tensor, order: Tensor) -> Tensor:
        return order[argsort(column[order])]

    count = rows.shape[0]
    blank = zeros([math.eq(rows.shape[1], 0).astype("int64"), count], rows.dtype)  # so that there is a last step
    columns = patternbroadcast(join(0, rows.T[::-1], blank), [False, False])
    orders, _ = scan(by_column, columns, patternbroadcast(arange(count), [False]))
    last: Tensor = orders[-1]
    return last


def composed_unique(node: Apply[Unique, Tensor]) -> list[Tensor]:
    """Its results, from sorts and prefix sums. As in NumPy, NaNs are one element, but slices with them differ."""
    op = node.op
    [x] = node.inputs
    axis = normalize_axis(op.axis or 0, x.ndim)
    if x.ndim == 1:
        order = argsort(x)
        ordered = x[order]
        differs = math.neq(ordered[1:], ordered[:-1]) & ~math.isnan(ordered[:-1])
    else:
        rows = flatten(x.dimshuffle([axis, *(k for k in range(x.ndim) if k != axis)]), 2)
        order = _order_of_rows(rows)
        ordered = rows[order]
        differs = math.neq(ordered[1:], ordered[:-1]).any(1)
    is_new = join(0, ones_like(order[:1], "bool"), differs)
    starts = flatnonzero(is_new)
    results = [take(x, order[starts], axis)]
    if op.return_index:
        results.append(order[starts])
    if op.return_inverse:
        results.append(set_subtensor(zeros_like(order)[order], cumsum(is_new) - 1))
    if op.return_counts:
        results.append(diff(join(0, starts, order.shape)))
    return [patternbroadcast(new, old.broadcastable) for new, old in zip(results, node.outputs, strict=True)]


@rewrite([Unique], "unplace", tags=TAGS)
def unique_by_sorting(fgraph: FunctionGraph, node: Apply[Unique, Tensor]) -> list[Tensor] | None:
    """The host then waits only for the number of distinct elements."""
    moves = config.device != "cpu" and config.gpuarray.move_computation
    is_bound = moves or any(x.type.device is not None for x in fgraph.inputs)
    return composed_unique(node) if is_bound and type(node.op) is Unique else None
