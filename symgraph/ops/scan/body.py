"""The normal form of a loop: (carries, sequences, constants) gives (final carries, stacks)."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, toposort
from symgraph.graph.walk import substitute
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.ifelse import demands

ItemT = TypeVar("ItemT")


class ByInput(NamedTuple, Generic[ItemT]):
    """One item for each input of a body, in groups."""

    carries: Sequence[ItemT]
    elements: Sequence[ItemT]
    constants: Sequence[ItemT]


class ByOutput(NamedTuple, Generic[ItemT]):
    """One item for each output of a body, in groups."""

    updates: Sequence[ItemT]
    stacked: Sequence[ItemT]
    stop: ItemT | None


class Body(NamedTuple):
    """One step, as a closed graph that is never changed.

    It reads `carries`, one of the `elements` of each sequence, and `constants`. It gives the carries' `updates` and
    the values to be `stacked`. A true `stop` makes the step the last; the first carry then counts the steps.

    An update's type may know other sizes than its carry's. The loop checks that the two have one shape.
    """

    carries: tuple[Variable, ...]
    elements: tuple[Variable, ...]
    constants: tuple[Variable, ...]
    updates: tuple[Variable, ...]
    stacked: tuple[Variable, ...]
    stop: Variable | None = None

    @property
    def inputs(self) -> list[Variable]:
        return [*self.carries, *self.elements, *self.constants]

    @property
    def outputs(self) -> list[Variable]:
        outputs = [*self.updates, *self.stacked]
        if self.stop is not None:
            outputs.append(self.stop)
        return outputs

    def split_inputs(self, values: Sequence[ItemT]) -> ByInput[ItemT]:
        """One item for each input, as those for the carries, the elements and the constants."""
        first = len(self.carries)
        second = first + len(self.elements)
        return ByInput(values[:first], values[first:second], values[second:])

    def split_outputs(self, values: Sequence[ItemT]) -> ByOutput[ItemT]:
        """One item for each output, as those for the updates, the stacked values and the stop flag, if given."""
        first = len(self.updates)
        second = first + len(self.stacked)
        stop = values[second] if len(values) > second else None
        return ByOutput(values[:first], values[first:second], stop)

    def with_graph(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Body:
        carries, elements, constants = self.split_inputs(inputs)
        updates, stacked, stop = self.split_outputs(outputs)
        return Body(tuple(carries), tuple(elements), tuple(constants), tuple(updates), tuple(stacked), stop)


def dependents(
    outputs: Iterable[Variable], sources: Iterable[Variable], stop: Container[Variable] = ()
) -> set[Variable]:
    """`sources`, and the variables under `outputs` that depend on any of them."""
    found = set(sources)
    for node in toposort(outputs, stop):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _cannot_fail(node: Apply) -> bool:
    if isinstance(node.op, Elemwise):
        return sum(False in x.type.broadcastable for x in node.inputs if isinstance(x.type, ArrayType)) < 2
    is_transfer = len(node.inputs) == 1 and node.inputs[0].type.device is not None
    return is_transfer or isinstance(node.op, DimShuffle) or node.op.reads_shape_only


def _in_steps(body: Body, own: Container[Apply] | None) -> set[Variable]:
    """What varies by step, and what must wait for a step to take its branch, because it could fail."""
    nodes = toposort(body.outputs, set(body.constants))
    varying = dependents(body.outputs, [*body.carries, *body.elements], set(body.constants))
    waiting: set[Variable] = set()
    for node in demands(nodes, body.outputs):
        may_fail = (own is None or node in own) and not _cannot_fail(node)
        if may_fail or not waiting.isdisjoint(node.inputs):
            waiting.update(node.outputs)
    return varying | waiting


def cut_invariants(body: Body, own: Container[Apply] | None = None) -> tuple[Body, list[Variable]]:
    """A body that computes only what it must at each step, and the variables for which its new constants stand.

    `own` are the nodes that belong to the step, if not all do. The others are the outer graph's, so always leave.
    """
    varying = _in_steps(body, own)
    nodes = toposort(body.outputs, skip=lambda node: node.outputs[0] not in varying)
    read = dict.fromkeys([*(x for node in nodes for x in node.inputs), *body.outputs])
    fixed = [x for x in read if x not in varying and not is_number(x)]
    constants = [x.type.make_variable(x.name) for x in fixed]
    outputs = substitute(body.outputs, dict(zip(fixed, constants, strict=True)))
    closed = body._replace(constants=tuple(constants))
    return closed.with_graph(closed.inputs, outputs), fixed


def is_number(x: Variable) -> bool:
    """A constant scalar, which stays in the body for rewrites to see."""
    return isinstance(x, Constant) and isinstance(x.type, ArrayType) and all(x.type.broadcastable)
