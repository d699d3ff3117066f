"""Builds a loop from a step that reads outer variables freely, and keeps track of the sizes through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import symgraph.tensor as T
from symgraph import dim
from symgraph.dim import Dim, Dims
from symgraph.graph.basic import Constant, Variable, toposort
from symgraph.graph.walk import substitute
from symgraph.onnx.loading.call import Call
from symgraph.onnx.pieces import Size
from symgraph.onnx.sizes import free_size
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.ifelse import demands
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.op import Scan


class Step(NamedTuple):
    """What one step gives: the new states, the values to stack, and perhaps whether it is the last."""

    states: Sequence[Tensor]
    stacked: Sequence[Tensor]
    stop: Tensor | None = None


def repeat(
    c: Call,
    step: Callable[[Tensor, list[Tensor], list[Tensor]], Step],
    count: Size,
    starts: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The final states and the stacks of `step(number, states, elements)`. `reverse` starts from the last rows."""
    number = _stand_in(c, T.lscalar, ())
    states = [_stand_in(c, x.type, c.shape(x)) for x in starts]
    elements = [_stand_in(c, x[0].type, c.shape(x)[1:]) for x in sequences]
    result = step(number, states, elements)
    updates = [_as_state(c, new, old) for new, old in zip(result.states, states, strict=True)]
    inner = Body((number, *states), tuple(elements), (), (number + 1, *updates), tuple(result.stacked), result.stop)
    outer = _read_from_outside(inner)
    constants = tuple([x.type() for x in outer])
    outputs = substitute(inner.outputs, dict(zip(outer, constants, strict=True)))
    body = inner._replace(constants=constants).with_graph([*inner.inputs, *constants], outputs)
    op = Scan(body, reverse=reverse, name=c.op, trimmed=result.stop is not None)
    found = op.results(count, T.constant(0, dtype="int64"), *starts, *sequences, *outer)
    finals, stacks, _ = body.split_outputs([T.as_tensor_variable(x) for x in found])
    for final, start in zip(finals[1:], starts, strict=True):
        c.known.declare(final, c.shape(start))
    [rows] = c.known.elements(T.cast(count, "int64")) or ()
    if result.stop is not None or not dim.is_natural(rows):
        rows = free_size()
    for stack, value in zip(stacks, result.stacked, strict=True):
        c.known.declare(stack, (rows, *map(_lasting, c.shape(value))))
    return list(finals[1:]), list(stacks)


def _lasting(size: Dim) -> Dim:
    return size if dim.is_natural(size) else free_size()


def _stand_in(c: Call, make: Callable[[], Variable], shape: Dims) -> Tensor:
    x = T.as_tensor_variable(make())
    c.known.declare(x, shape)
    return x


def _as_state(c: Call, new: Tensor, old: Tensor) -> Tensor:
    grows = new.ndim != old.ndim
    for before, after in zip(c.shape(old), c.shape(new), strict=False):
        grows |= before != after and isinstance(c.known.simplest(after - before), int)
    if grows:
        raise UnsupportedError("a value that the loop carries changes its shape from step to step.")
    return T.patternbroadcast(new, old.broadcastable)


def _read_from_outside(body: Body) -> list[Variable]:
    """What the step reads that is the same at each. Work that only a branch needs stays in it, as it might fail."""
    nodes = toposort(body.outputs)
    in_branches = demands(nodes, body.outputs)
    inside = set(body.inputs)
    read = list(body.outputs)
    for node in nodes:
        if node in in_branches or not inside.isdisjoint(node.inputs):
            inside.update(node.outputs)
            read += node.inputs
    return [x for x in dict.fromkeys(read) if x not in inside and not isinstance(x, Constant)]
