"""Run a graph one `perform` at a time. This is the oracle for everything faster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgraph.errors import MissingInputError
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.op import run_node


class Interpreter:
    """A callable from the values of `inputs` to those of `outputs`.

    An op with a `lazy_inputs(node, values)` method is asked which inputs it needs, given those known so far
    (None for the rest), until it needs no more.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        run: Callable[[Apply, Sequence[Any]], Sequence[Any]] = run_node,
    ) -> None:
        self.inputs, self.outputs, self.run = list(inputs), list(outputs), run
        given = set(inputs)
        self.readers: dict[Variable, int] = {}
        for variable in [*(v for node in toposort(outputs, given) for v in node.inputs), *outputs]:
            self.readers[variable] = self.readers.get(variable, 0) + 1
            if variable.owner is None and variable not in given and not isinstance(variable, Constant):
                raise MissingInputError(f"The variable {variable} is needed, but is not among the inputs.")
        self.constants: dict[Variable, Any] = {v: v.data for v in self.readers if isinstance(v, Constant)}

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        values: dict[Variable, Any] = {**self.constants, **dict(zip(self.inputs, arguments, strict=True))}
        readers, done = dict(self.readers), set()
        stack = [output.owner for output in reversed(self.outputs) if output not in values]
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
                continue
            needed = node.inputs
            if hasattr(node.op, "lazy_inputs"):
                needed = [node.inputs[k] for k in node.op.lazy_inputs(node, [values.get(v) for v in node.inputs])]
            if missing := [variable.owner for variable in needed if variable not in values]:
                stack += reversed(missing)
                continue
            for output, value in zip(node.outputs, self.run(node, [values.get(v) for v in node.inputs]), strict=True):
                values.setdefault(output, value)
            done.add(node)
            for variable in node.inputs:
                readers[variable] -= 1
                if not readers[variable]:
                    values.pop(variable, None)
        return [values[output] for output in self.outputs]
