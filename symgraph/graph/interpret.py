"""Run a graph one `perform` at a time. This is the oracle for everything faster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from symgraph.errors import MissingInputError
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.op import run_node

NodeRunner: TypeAlias = Callable[[Apply, Sequence[object]], Sequence[object]]


class Interpreter:
    """A callable from the values of `inputs` to those of `outputs`. It computes only the inputs that an op needs."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], run: NodeRunner = run_node) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.run = run
        given = set(inputs)
        reads = [variable for node in toposort(outputs, given) for variable in node.inputs]
        self.readers = dict(Counter([*reads, *outputs]))
        for variable in self.readers:
            if variable.owner is None and variable not in given and not isinstance(variable, Constant):
                raise MissingInputError(f"The variable {variable} is needed, but is not among the inputs.")
        self.constants: dict[Variable, object] = {v: v.data for v in self.readers if isinstance(v, Constant)}

    def __call__(self, arguments: Sequence[object]) -> list[Any]:
        values = self.constants | dict(zip(self.inputs, arguments, strict=True))
        readers = dict(self.readers)
        done: set[Apply] = set()
        stack = _makers(self.outputs, values)
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
                continue
            known = [values.get(variable) for variable in node.inputs]
            needed = [node.inputs[k] for k in node.op.lazy_inputs(node, known)]
            if missing := _makers(needed, values):
                stack += missing
                continue
            for output, value in zip(node.outputs, self.run(node, known), strict=True):
                values.setdefault(output, value)
            done.add(node)
            for variable in node.inputs:
                readers[variable] -= 1
                if not readers[variable]:
                    values.pop(variable, None)
        return [values[output] for output in self.outputs]


def _makers(variables: Sequence[Variable], known: Container[Variable]) -> list[Apply]:
    """The nodes that compute those of `variables` that are not yet known, in the order for a stack."""
    return [variable.owner for variable in reversed(variables) if variable not in known and variable.owner]
