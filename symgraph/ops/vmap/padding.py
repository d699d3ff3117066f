"""What can be read, with no loop over the examples, from the results of a scan that stops at different steps."""

from __future__ import annotations

from symgraph.graph.basic import Apply
from symgraph.ops.join import stack
from symgraph.ops.math import maximum, second
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Shape, Shape_i
from symgraph.ops.subtensor import WHOLE, Cut, Subtensor
from symgraph.ops.vmap.examples import Padded


def read_padded(node: Apply, x: Padded) -> Tensor | Padded | None:
    """The stack of the output of a node whose one input is `x`; None if the spare rows would be in the way."""
    op = node.op
    sizes = [x.lengths, *[Shape_i(axis)(x.stack) for axis in range(2, x.stack.ndim)]]
    if isinstance(op, Shape_i):
        return sizes[op.i]
    if isinstance(op, Shape):
        return stack([second(x.lengths, size) for size in sizes], axis=1)
    if type(op) is not Subtensor or not op.idx_list:
        return None
    rows, *rest = op.idx_list
    if rows == -1:
        return Subtensor((WHOLE, -1, *rest))(x.stack)
    if isinstance(rows, Cut) and rows.stop is None and rows.step is None:
        dropped = rows.start or 0
        if isinstance(dropped, int) and 0 <= dropped < x.fewest:  # each example keeps its last row
            kept = Subtensor((WHOLE, rows, *rest))(x.stack)
            return Padded(kept, maximum(x.lengths - dropped, 0), x.fewest - dropped)
    return None
