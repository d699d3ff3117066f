"""The batching rule of Scan: one loop, whose every step is taken for all the examples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.graph.walk import substitute
from symgraph.ops.alloc import zeros
from symgraph.ops.math import plus, switch
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import Shape_i, patternbroadcast, swapaxes
from symgraph.ops.type import TensorType, as_tensor_variable, constant
from symgraph.ops.vmap.examples import Padded
from symgraph.ops.vmap.graph import Batcher, is_stackable, whole_graph


def stack_like(x: Variable) -> Tensor:
    """A new input that stands for the stack of `x`."""
    kind = as_tensor_variable(x).type
    return TensorType(kind.dtype, (False, *kind.broadcastable), shape=(None, *kind.shape))(x.name)


class _Step(NamedTuple):
    """A body for all the examples. `inputs` stand for the old body's, and the new body's last constant is the size."""

    graph: Batcher
    inputs: list[Variable]


def _batched_step(body: Body, mapped: set[Variable]) -> _Step | None:
    """A carry is added to `mapped` once a step makes it differ by example. None if something cannot be stacked."""
    while all(map(is_stackable, mapped)):
        stacks: dict[Variable, Variable] = {x: stack_like(x) for x in mapped}
        graph = Batcher(TensorType("int64", ())("examples"), stacks)
        graph.visit(body.outputs)
        if any(x in graph.unstacked for x in body.outputs):
            return None
        reached = {carry for carry, update in zip(body.carries, body.updates, strict=True) if update in graph.mapped}
        if reached <= mapped:
            return _Step(graph, [stacks.get(x, x) for x in body.inputs])
        mapped |= reached
    return None


def batch_loop(op: Scan, node: Apply, batch: Batch) -> Sequence[Variable] | None:
    body = op.body
    if batch.mapped[0]:  # the number of steps
        return None
    step = _batched_step(body, {x for x, flag in zip(body.inputs, batch.mapped[1:], strict=True) if flag})
    if step is None:
        return None
    if body.stop not in step.graph.mapped:
        return _outputs(op, node.inputs, step, whole_graph(batch))
    if op.truncate > 0 or op.last or not op.trimmed or not all(map(is_stackable, [*body.carries, *body.elements])):
        return None
    return _until_all_stop(op, node, batch)


def _outputs(op: Scan, inputs: Sequence[Variable], step: _Step, outer: Batcher) -> list[Variable]:
    """Those of the loop that repeats `step`. A stop flag that differs by example must hold for all."""
    body = op.body
    graph = step.graph

    def fitted(source: Batcher, x: Variable, is_stack: bool) -> Variable:
        return source.stack(x) if is_stack else source.value(x)

    updates = [fitted(graph, x, carry in graph.mapped) for carry, x in zip(body.carries, body.updates, strict=True)]
    # A stack that begins with the starting values of mapped carries is mapped too.
    by_example = [
        x in graph.mapped or any(body.carries[position] in graph.mapped for position in op.head(k))
        for k, x in enumerate(body.stacked)
    ]
    stacked = [fitted(graph, x, flag) for x, flag in zip(body.stacked, by_example, strict=True)]
    stop = None if body.stop is None else as_tensor_variable(graph.value(body.stop)).all()
    carries, elements, constants = body.split_inputs(step.inputs)
    new = Body(tuple(carries), tuple(elements), (*constants, graph.size), tuple(updates), tuple(stacked), stop)

    values = []
    for inner, x in zip(body.inputs, inputs[1:], strict=True):
        value = fitted(outer, x, inner in graph.mapped)
        values.append(swapaxes(value, 0, 1) if inner in graph.mapped and inner in body.elements else value)
    loop = op.but(body=new, heads=op.heads)
    finals, stacks, _ = new.split_outputs(loop.results(outer.value(inputs[0]), *values, outer.size))
    return [*finals, *[swapaxes(x, 0, 1) if flag else x for x, flag in zip(stacks, by_example, strict=True)]]


def _until_all_stop(op: Scan, node: Apply, batch: Batch) -> Sequence[Variable] | None:
    """An example that has stopped takes its last step again and again, which cannot fail and gives the same outputs."""
    starts, sequences, constants = op.body.split_inputs(node.inputs[1:])
    body, first_values = _repeating_last_step(op.body, starts, sequences)
    step = _batched_step(body, {x for x, flag in zip(op.body.inputs, batch.mapped[1:], strict=True) if flag})
    if step is None:
        return None
    heads = [[1 + position for position in head] for head in op.heads]
    inputs = [node.inputs[0], *first_values, *sequences, *constants]
    results = _outputs(op.but(body=body, heads=heads), inputs, step, whole_graph(batch))

    _, *finals = results[: 1 + len(starts)]
    counts = as_tensor_variable(finals[0])
    stacks = [as_tensor_variable(x) for x in results[len(body.carries) :]]
    for k, stack in enumerate(stacks):
        if stack.ndim == as_tensor_variable(node.outputs[len(starts) + k]).ndim:  # the rows are the same for all
            stacks[k] = stack = whole_graph(batch).repeated(stack)
        head = len(op.head(k))
        whole_graph(batch).padded[stack] = Padded(stack, counts + head, fewest=1 + head)
    return [*finals, *stacks]


def _repeating_last_step(
    body: Body, starts: Sequence[Variable], sequences: Sequence[Variable]
) -> tuple[Body, list[Variable]]:
    """A body that may go on after it has stopped, and the starting values of its carries.

    Those are: the count of all steps; the results that the old carries would have; the old carries, held at the
    values that they had before the last step; the elements of that step; and whether it has been taken.
    """
    zero = constant(0, dtype="int64")
    steps = zero.type("steps")
    has_stopped = TensorType("bool", ())("stopped")
    held = [x.type(x.name) for x in body.elements]
    elements = [switch(has_stopped, old, new) for old, new in zip(held, body.elements, strict=True)]
    updates, stacked, stop = body.split_outputs(
        substitute(body.outputs, dict(zip(body.elements, elements, strict=True)))
    )
    assert stop is not None

    def like(x: Variable, carry: Variable) -> Tensor:
        return patternbroadcast(x, as_tensor_variable(carry).broadcastable)

    results = [like(new, carry) for carry, new in zip(body.carries, updates, strict=True)]
    kept = [like(switch(stop, carry, new), carry) for carry, new in zip(body.carries, results, strict=True)]
    finals = [x.type(x.name) for x in body.carries]
    longer = body._replace(
        carries=(steps, *finals, *body.carries, *held, has_stopped),
        updates=(plus(steps, 1), *updates, *kept, *elements, stop),
        stacked=tuple(stacked),
        stop=stop,
    )
    rows = [as_tensor_variable(x) for x in sequences]
    blanks = [zeros([Shape_i(axis)(x) for axis in range(1, x.ndim)], x.dtype) for x in rows]
    return longer, [zero, *starts, *starts, *map(like, blanks, held), constant(False, dtype="bool")]
