"""The normal form of a loop: (carries, sequences, constants) gives (final carries, stacks)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.graph.basic import Constant, Variable, toposort
from symgraph.graph.walk import substitute


class Body(NamedTuple):
    """One step, as a closed graph that is never changed.

    It reads `carries`, one of the `elements` of each sequence, and `constants`. It gives the carries' `updates` and
    the values to be `stacked`. A true `stop` makes the step the last; the first carry then counts the steps.
    """

    carries: tuple[Any, ...]
    elements: tuple[Any, ...]
    constants: tuple[Any, ...]
    updates: tuple[Any, ...]
    stacked: tuple[Any, ...]
    stop: Any = None

    @property
    def inputs(self) -> list[Any]:
        return [*self.carries, *self.elements, *self.constants]

    @property
    def outputs(self) -> list[Any]:
        return [*self.updates, *self.stacked, *([] if self.stop is None else [self.stop])]

    def split_inputs(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """One item for each input, as those for the carries, the elements and the constants."""
        first, second = len(self.carries), len(self.carries) + len(self.elements)
        return values[:first], values[first:second], values[second:]

    def split_outputs(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Any]:
        """One item for each output, as those for the updates, the stacked values and the stop flag."""
        first, second = len(self.updates), len(self.updates) + len(self.stacked)
        return values[:first], values[first:second], values[second] if len(values) > second else None

    def with_graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Body:
        carries, elements, constants = map(tuple, self.split_inputs(inputs))
        updates, stacked, stop = self.split_outputs(outputs)
        return Body(carries, elements, constants, tuple(updates), tuple(stacked), stop)


def dependents(outputs: Sequence[Variable], sources: Sequence[Variable], stop: Any = ()) -> set[Variable]:
    """`sources`, and the variables under `outputs` that depend on any of them."""
    found = set(sources)
    for node in toposort(outputs, stop):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def cut_invariants(body: Body) -> tuple[Body, list[Variable]]:
    """A body that computes only what varies by step, and the variables for which its new constants stand."""
    varying = dependents(body.outputs, [*body.carries, *body.elements], set(body.constants))
    nodes = toposort(body.outputs, skip=lambda node: node.outputs[0] not in varying)
    read = dict.fromkeys([*(x for node in nodes for x in node.inputs), *body.outputs])
    fixed = [x for x in read if x not in varying and not is_number(x)]
    constants = [x.type.make_variable(x.name) for x in fixed]
    outputs = substitute(body.outputs, dict(zip(fixed, constants, strict=True)))
    closed = body._replace(constants=tuple(constants))
    return closed.with_graph(closed.inputs, outputs), fixed


def is_number(x: Any) -> bool:
    """A constant scalar, which stays in the body for rewrites to see."""
    return isinstance(x, Constant) and all(getattr(x.type, "broadcastable", [False]))
