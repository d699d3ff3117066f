"""Variables that a result is about, although its value does not need them, such as the point of a linear map's `Rop`.

`function` counts them as used, as Theano would, but does not demand or compute them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar, cast

from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.op import Cell, Op
from symgraph.ops.autodiff.markers import disconnected

VariableT = TypeVar("VariableT", bound=Variable)


class Mention(Op):
    """`(x, *others)` gives `x`. No compiled graph holds it."""

    __props__ = ()
    repeats_input = 0

    def make_node(self, x: Variable, *others: Variable) -> Apply:
        return Apply(self, [x, *others], [x.type()])

    def lazy_inputs(self, node: Apply, values: Sequence[object]) -> Sequence[int]:
        return (0,)

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0] for position in range(len(node.inputs))]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Sequence[Variable]:
        return [*output_grads, *(disconnected() for _ in inputs[1:])]


def mentioning(x: VariableT, others: Iterable[Variable]) -> VariableT:
    """`x`, as a variable whose graph also holds `others`."""
    kept = [other for other in dict.fromkeys(others) if other is not x and not isinstance(other, Constant)]
    if not kept:
        return x
    result = x.clone()  # with its test value, since the others need have none
    node: Apply = Apply(Mention(), [x, *kept], [result])
    return cast(VariableT, node.out)


def is_mention(node: Apply | None) -> bool:
    return node is not None and type(node.op) is Mention


def unmentioned(x: Variable) -> Variable:
    """The variable that `x` is, under any mentions."""
    while x.owner is not None and is_mention(x.owner):
        x = x.owner.inputs[0]
    return x


class Stripped(NamedTuple):
    """A graph's outputs without its mentions, and the variables that those named."""

    outputs: list[Variable]
    mentioned: list[Variable]


def without_mentions(outputs: Sequence[Variable], inputs: Iterable[Variable] = ()) -> Stripped:
    """Nodes that have no mention between them and `inputs` are shared."""
    given = set(inputs)
    new: dict[Variable, Variable] = {}
    mentioned = []
    for node in toposort(outputs, given):
        if is_mention(node):
            value, *others = [new.get(x, x) for x in node.inputs]
            new[node.out] = value
            mentioned += others
        elif any(x in new for x in node.inputs):
            copy = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs])
            new.update({old: x for old, x in zip(node.outputs, copy.outputs, strict=True) if old not in given})
    return Stripped([new.get(x, x) for x in outputs], mentioned)
