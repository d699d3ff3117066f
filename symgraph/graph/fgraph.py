"""FunctionGraph: a graph that the compiler owns and rewrites."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Final, Literal, Protocol, TypeAlias

from symgraph.config import get_flag
from symgraph.errors import MissingInputError, RewriteError, built_at
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.walk import substitute

__all__ = ["FunctionGraph"]

OUTPUT: Final = "output"  # stands in a client where the reader is the graph's own output list
REWRITE_FLAGS = ("device", "floatX", "contexts", "gpuarray.move_computation")

Client: TypeAlias = tuple[Apply | Literal["output"], int]  # a reader, and the position at which it reads


class Selection(Protocol):
    """A choice of rewrites."""

    def selects(self, name: str) -> bool: ...


class FunctionGraph:
    """The nodes between `inputs` and `outputs`, with each variable's readers.

    `clients[variable]` is an ordered set of (node, position) pairs. Equal constants are one variable.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], clone: bool = True) -> None:
        if isinstance(clone, Sequence):  # it would be read as false, and the user's graph rewritten
            raise TypeError(f"FunctionGraph: the third argument is `clone`, not a list of features; got {clone!r}.")
        began = time.perf_counter()
        if clone:
            copies = {variable: variable.clone() for variable in inputs}
            inputs = list(copies.values())
            outputs = substitute(outputs, copies, copy_all=True)
        self.inputs = list(inputs)
        self.clients: dict[Variable, dict[Client, None]] = {variable: {} for variable in inputs}
        self.apply_nodes: dict[Apply, None] = {}
        self.on_change: Callable[[Apply], None] | None = None  # hears of each node that is new or has new inputs
        self.on_replace: Callable[[Variable, Variable, str | None], None] | None = None
        self.on_place: Callable[[Mapping[Variable, Variable]], None] | None = None  # hears what each has become
        self.on_inner: Callable[[FunctionGraph], None] | None = None  # hears of a loop's body before it is rewritten
        self.flags = {name: get_flag(name) for name in REWRITE_FLAGS}  # so that its rewriting can be repeated
        self.phases = [("copy", began)]  # of compiling, each with the time that it began
        self.query: Selection | None = None  # the running rewrites, so that inner graphs can be given the same
        self.is_fusing = False  # a new node then does the work of those that it replaces, so takes their lines too
        self._constants: dict[Hashable, Constant] = {}
        self.outputs = [self._adopt(output) for output in outputs]
        self.output_types = [output.type for output in outputs]  # as they were before any rewrite
        for position, output in enumerate(self.outputs):
            self.clients[output][OUTPUT, position] = None

    @property
    def variables(self) -> list[Variable]:
        return list(self.clients)

    def readers(self, variable: Variable) -> list[Apply]:
        """The nodes that read a variable, once for each time that they do. The output list is not among them."""
        return [node for node, _ in self.clients[variable] if isinstance(node, Apply)]

    def begin(self, phase: str) -> None:
        """Note the time at which a phase of compiling begins."""
        self.phases.append((phase, time.perf_counter()))

    def toposort(self) -> list[Apply]:
        """The nodes, each after those that it reads."""
        return toposort(self.outputs)

    def replace(self, old: Variable, new: Variable, reason: str | None = None) -> None:
        """Make every reader of `old` read `new`, and drop the nodes that are no longer needed."""
        if not new.type.agrees_with(old.type):
            raise RewriteError(f"{reason}: cannot replace {old} of type {old.type} with {new} of type {new.type}.")
        readers = list(self.clients.get(old, ()))
        if new is old or not readers:
            return
        if self.on_replace:
            self.on_replace(old, new, reason)
        made = None if new in self.clients else new.owner
        new = self._adopt(new)
        for reader in readers:
            node, position = reader
            del self.clients[old][reader]
            self.clients[new][reader] = None
            if isinstance(node, Apply):
                node.inputs[position] = new
                if self.on_change:
                    self.on_change(node)
            else:
                self.outputs[position] = new
        dropped = self._prune(old)
        if self.is_fusing and made is not None and made.line is not None:
            made.line = made.line.fused_with(node.line for node in dropped if node.line)

    replace_validate = replace  # Theano's name: types are all that there is to check

    def replace_outputs(self, outputs: Sequence[Variable]) -> None:
        """Compute `outputs` instead, and drop the nodes that are no longer needed."""
        before = self.outputs
        self.outputs = [self._adopt(output) for output in outputs]
        for position, (old, new) in enumerate(zip(before, self.outputs, strict=True)):
            del self.clients[old][OUTPUT, position]
            self.clients[new][OUTPUT, position] = None
        for old in before:
            self._prune(old)

    def _adopt(self, root: Variable) -> Variable:
        for node in toposort([root], self.clients):
            self.apply_nodes[node] = None
            for position, variable in enumerate(node.inputs):
                if variable not in self.clients:
                    variable = node.inputs[position] = self._adopt_leaf(variable, node)
                self.clients[variable][node, position] = None
            for output in node.outputs:
                self.clients[output] = {}
            if self.on_change:
                self.on_change(node)
        return root if root in self.clients else self._adopt_leaf(root, None)

    def _adopt_leaf(self, variable: Variable, reader: Apply | None) -> Variable:
        if not isinstance(variable, Constant):
            needed = f"{reader.op} needs" if reader else "An output is"
            where = built_at(reader) or built_at(variable)
            raise MissingInputError(f"{needed} the variable {variable}, which is not among the inputs.{where}")
        variable = self._constants.setdefault(variable.signature(), variable)
        self.clients.setdefault(variable, {})
        return variable

    def _prune(self, variable: Variable) -> list[Apply]:
        """Drop the variable's node if nothing reads it, and likewise its sources. Returns those dropped."""
        dropped = []
        stack = [variable]
        while stack:
            node = stack.pop().owner
            if node is None or node not in self.apply_nodes:
                continue
            if not any(self.clients[output] for output in node.outputs):
                del self.apply_nodes[node]
                dropped.append(node)
                for output in node.outputs:
                    del self.clients[output]
                for position, source in enumerate(node.inputs):
                    del self.clients[source][node, position]
                    stack.append(source)
        return dropped
