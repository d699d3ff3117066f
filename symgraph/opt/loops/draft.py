"""A Scan node taken apart, to be edited and put together again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.walk import ancestors
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import WithSizes
from symgraph.ops.tensor_op import made_by

Loop: TypeAlias = Apply[Scan]


def loop_outputs(op: Scan, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of a new loop, on inputs that hold values which an old loop's body was known to accept.

    Rewrites may have left their types with other sizes than the body's, but converting them would check nothing new.
    """
    node = op.make_node(*inputs)
    for position, given in enumerate(inputs):
        conversion = made_by(node.inputs[position], WithSizes)
        if conversion is not None and node.inputs[position] is not given:
            node.inputs[position] = conversion.inputs[0]
    return node.outputs


def rebuilt(
    outputs: Sequence[Variable], replacements: Mapping[Variable, Variable], copy_all: bool = False
) -> list[Variable]:
    """Like `substitute`, for replacements that hold the same values, and so need no conversion of their sizes."""
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        if copy_all or any(x in new for x in node.inputs):
            copy = Apply(
                node.op, [new.get(x, x) for x in node.inputs], [x.clone() for x in node.outputs], line=node.line
            )
            for old, output in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(old, output)
    return [new.get(x, x) for x in outputs]


class Results(NamedTuple):
    """A loop's outputs, by the variables of the old body that they come from."""

    finals: dict[Variable, Variable]  # for a carry, its final value
    stacks: dict[Variable, Variable]

    def in_order(self, body: Body) -> list[Variable | None]:
        """What replaces each output of a loop of that body; None for those that were not built."""
        return [*map(self.finals.get, body.carries), *map(self.stacks.get, body.stacked)]


class Draft:
    """`outer` gives the node's input for each of the body's; `updates` gives each carry's next value."""

    def __init__(self, node: Loop) -> None:
        self.op = node.op
        self.body = body = node.op.body
        self.steps = node.inputs[0]
        self.outer = dict(zip(body.inputs, node.inputs[1:], strict=True))
        self.updates = dict(zip(body.carries, body.updates, strict=True))
        self.elements = list(body.elements)
        whole = {x for k, x in enumerate(body.stacked) if k not in self.op.last}
        self.last = set(body.stacked) - whole  # of these, only the last step's value is kept

    def add_sequence(self, like: Variable, sequence: Variable) -> Variable:
        """A new input of the body, of the type of `like`, that walks `sequence`."""
        element = like.type.make_variable(like.name)
        self.elements.append(element)
        self.outer[element] = sequence
        return element

    def build(
        self,
        finals: Sequence[Variable],
        stacked: Sequence[Variable],
        replace: Mapping[Variable, Variable] | None = None,
    ) -> Results:
        """The final values of the carries `finals` and the stacks of `stacked`, from a loop that does nothing else.

        `replace` swaps variables in the body.
        """
        stacked = list(dict.fromkeys(stacked))
        stop = self.body.stop
        read = list(stacked)
        if stop is not None:
            read.append(stop)
            finals = [*finals, self.body.carries[0]]  # which counts the steps
        old = [*self.updates.values(), *read]
        new = dict(zip(old, rebuilt(old, replace or {}), strict=True))
        updates = {carry: new[update] for carry, update in self.updates.items()}

        needed = _needed([*finals, *[new[x] for x in read]], updates)
        moving = {*updates, *self.elements}
        carries = tuple([x for x in updates if x in needed])
        body = Body(
            carries=carries,
            elements=tuple([x for x in self.elements if x in needed]),
            constants=tuple([x for x in self.outer if x in needed and x not in moving]),
            updates=tuple([updates[x] for x in carries]),
            stacked=tuple([new[x] for x in stacked]),
            stop=None if stop is None else new[stop],
        )
        op = self.op.but(body=body, last=[k for k, x in enumerate(stacked) if x in self.last])
        outputs = loop_outputs(op, [self.steps, *[self.outer[x] for x in body.inputs]])
        final_values, stacks, _ = body.split_outputs(outputs)
        return Results(
            finals=dict(zip(carries, final_values, strict=True)),
            stacks=dict(zip(stacked, stacks, strict=True)),
        )


def _needed(roots: list[Variable], updates: Mapping[Variable, Variable]) -> set[Variable]:
    """What `roots` depend on, in this step or through a carry in an earlier one."""
    needed: set[Variable] = set()
    while roots:
        fresh = [x for x in ancestors(roots, needed) if x not in needed]
        needed.update(fresh)
        roots = [updates[x] for x in fresh if x in updates]
    return needed
