"""A state's output is a slice of a buffer that starts with the initial state, since Theano's programs undo that slice.

Such a buffer is a stack with a *head*. Compiled loops have none: a rewrite gives the slice's readers the plain stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symgraph.graph.basic import Apply, Variable
from symgraph.ops.autodiff.markers import NullType, disconnected, is_disconnected
from symgraph.ops.ifelse import guarded, sum_of, unguarded
from symgraph.ops.join import join
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.gradient import loop_gradient
from symgraph.ops.shape import patternbroadcast, shape_padleft
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import Cut, IncSubtensor, Subtensor
from symgraph.ops.tensor_op import Gradients, is_node_of, made_by
from symgraph.ops.type import as_tensor_variable

if TYPE_CHECKING:
    from symgraph.ops.scan.op import Scan


def without_head(buffer: Variable, head: Sequence[int]) -> Variable:
    """The rows that the steps gave."""
    return Subtensor((Cut(len(head)),))(buffer) if head else buffer


def drops_head(reader: object, head: Sequence[int]) -> bool:
    """Whether a reader of a buffer is the node that `without_head` makes."""
    return is_node_of(reader, Subtensor) and reader.op.idx_list == (Cut(len(head)),)


def with_head(stack: Variable, head: Sequence[int], loop: Apply) -> Tensor:
    """The buffer, made of a plain stack and the loop's inputs."""
    rows = [shape_padleft(loop.inputs[1 + position]) for position in head]
    return patternbroadcast(join(0, *rows, stack), as_tensor_variable(stack).broadcastable)


def _through_slice(gradient: Variable, buffer: Variable, head: Sequence[int]) -> Variable | None:
    """The gradient of the steps' rows, if it is all that has reached the buffer."""
    guard, [bare] = unguarded([gradient])
    padding = made_by(bare, IncSubtensor)
    if padding is None or padding.op.idx_list != (Cut(len(head)),):
        return None
    zeros, rows = padding.inputs
    is_whole = padding.op.exact and rows.broadcastable == padding.out.broadcastable
    if not is_whole or uniform_value(zeros) != 0:
        return None
    return guarded(guard, rows, without_head(buffer, head))


def buffers_gradient(
    op: Scan, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
) -> Gradients:
    """`loop_gradient`, for a loop with heads. One whose slices alone were read has that of the plain loop."""
    body = op.body
    grads = list(output_grads)
    of_starts: list[tuple[int, Variable]] = []
    for k, head in enumerate(op.heads, len(body.carries)):
        if not head or is_disconnected(grads[k]):
            continue
        rows = _through_slice(grads[k], outputs[k], head)
        if rows is None:
            whole = as_tensor_variable(grads[k])
            of_starts += [(position, whole[row]) for row, position in enumerate(head)]
            rows = without_head(whole, head)
        grads[k] = rows

    results = list(loop_gradient(op, inputs, outputs, grads))
    live = [feeders for feeders, g in zip(op.influences, grads, strict=True) if not is_disconnected(g)]
    for position, carry in enumerate(body.carries):
        if not any(carry in feeders for feeders in live):  # it reaches only a head
            results[position] = disconnected()
    for position, term in of_starts:
        found = results[position]
        if found is None or is_disconnected(found):
            results[position] = term
        elif not isinstance(found.type, NullType):
            results[position] = sum_of(found, term)
    return results
