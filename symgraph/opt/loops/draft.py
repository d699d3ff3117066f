"""A Scan node taken apart, to be edited and put together again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.walk import ancestors, substitute
from symgraph.ops.scan.body import Body


class Draft:
    """`outer` gives the node's input for each of the body's; `updates` gives each carry's next value."""

    def __init__(self, node: Apply) -> None:
        self.op, self.steps, self.body = node.op, node.inputs[0], node.op.body
        self.outer: dict[Any, Any] = dict(zip(self.body.inputs, node.inputs[1:], strict=True))
        self.updates: dict[Any, Any] = dict(zip(self.body.carries, self.body.updates, strict=True))
        self.elements: list[Any] = list(self.body.elements)
        self.last = set(self.body.stacked) - {x for k, x in enumerate(self.body.stacked) if k not in self.op.last}

    def add_sequence(self, like: Any, sequence: Any) -> Any:
        """A new input of the body, of the type of `like`, that walks `sequence`."""
        self.elements.append(element := like.type.make_variable(like.name))
        self.outer[element] = sequence
        return element

    def build(
        self, finals: Sequence[Variable], stacked: Sequence[Variable], replace: Mapping[Any, Any] | None = None
    ) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The final values of the carries `finals` and the stacks of `stacked`, from a loop that does nothing else.

        `replace` swaps variables in the body.
        """
        stacked, stop = list(dict.fromkeys(stacked)), [] if self.body.stop is None else [self.body.stop]
        old = [*self.updates.values(), *stacked, *stop]
        new = dict(zip(old, substitute(old, replace or {}), strict=True))
        counter = self.body.carries[: len(stop)]
        needed = self._needed([*finals, *counter, *(new[x] for x in (*stacked, *stop))], new)
        carries = [x for x in self.updates if x in needed]
        elements = [x for x in self.elements if x in needed]
        constants = [x for x in self.outer if x in needed and x not in self.updates and x not in elements]
        updates, values = (tuple(map(new.get, part)) for part in (map(self.updates.get, carries), stacked))
        body = Body(tuple(carries), tuple(elements), tuple(constants), updates, values, new.get(self.body.stop))
        op = self.op.but(body=body, last=[k for k, x in enumerate(stacked) if x in self.last])
        outputs = op.make_node(self.steps, *map(self.outer.get, body.inputs)).outputs
        return dict(zip(carries, outputs, strict=False)), dict(zip(stacked, outputs[len(carries) :], strict=True))

    def _needed(self, roots: list[Variable], new: Mapping[Any, Any]) -> Collection[Variable]:
        needed: set[Variable] = set()
        while roots:
            fresh = [x for x in ancestors(roots, needed) if x not in needed]
            needed.update(fresh)
            roots = [new[self.updates[x]] for x in fresh if x in self.updates]
        return needed

    def outputs(self, finals: Mapping[Any, Any], stacks: Mapping[Any, Any]) -> list[Any]:
        """What replaces each output of the old node; None for those that were not built."""
        return [*map(finals.get, self.body.carries), *map(stacks.get, self.body.stacked)]
