"""Graphs as text."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.printing.describe import Body, body_of, device_of, in_place, numbered, roots_of, seconds_of


def _letters(number: int) -> str:
    """A, B ... Z, BA, BB ..."""
    text = ""
    while number or not text:
        number, letter = divmod(number, 26)
        text = chr(65 + letter) + text
    return text


IDS: dict[str, Any] = {
    "CHAR": lambda thing, count: _letters(count),
    "int": lambda thing, count: str(count),
    "id": lambda thing, count: str(id(thing)),
    "": lambda thing, count: "",
}


class Trees:
    """Writes graphs as indented lines. `notes` holds what else to say of a variable."""

    def __init__(self, depth: int, ids: str, stop_on_name: bool, done: Any, labels: Any, typed: bool) -> None:
        self.depth, self.make_id, self.stop_on_name, self.typed = depth, IDS[ids], stop_on_name, typed
        self.done: dict[Any, Any] = {} if done is None else done
        self.labels: dict[Any, str] = {} if labels is None else labels
        self.notes: dict[Variable, list[str]] = {}
        self.with_bodies: deque[tuple[Apply, Body]] = deque()

    def note(self, variable: Variable, text: str) -> None:
        self.notes.setdefault(variable, []).append(text)

    def label(self, thing: Any) -> str:
        if thing not in self.labels:
            self.labels[thing] = self.make_id(thing, len(self.labels))
        return f" [id {self.labels[thing]}]" if self.labels[thing] else ""

    def line(self, variable: Variable) -> str:
        node = variable.owner
        text = str(variable) if node is None else f"{node.op}{f'.{variable.index}' * (len(node.outputs) > 1)}"
        text += self.label(node or variable) + f" <{variable.type}>" * self.typed
        text += f" {variable.name!r}" * bool(node and variable.name)
        device = [f"on {device_of(variable)}"] * (variable.type.device is not None)
        notes = [*self.notes.get(variable, ()), *device]
        return f"{text} ({', '.join(notes)})" if notes else text

    def lines(self, roots: Sequence[Variable], margin: str = "") -> Iterator[str]:
        stack = [(root, 0) for root in reversed(roots)]
        while stack and self.depth:
            variable, level = stack.pop()
            node = variable.owner
            stops = node in self.done or level + 1 == self.depth or bool(self.stop_on_name and level and variable.name)
            yield margin + " |" * level + self.line(variable) + " ..." * bool(node and node.inputs and stops)
            if node is not None and not stops:
                self.done[node] = self.labels[node]
                if body := body_of(node.op):
                    self.with_bodies.append((node, body))
                stack += [(source, level + 1) for source in reversed(node.inputs)]

    def bodies(self) -> Iterator[str]:
        """The graphs inside the ops that have been written, and then those inside them."""
        while self.with_bodies:
            node, (outputs, names, roles) = self.with_bodies.popleft()
            for variable, role in [*roles.items(), *zip(outputs, names, strict=True)]:
                if role not in self.notes.get(variable, ()):  # nodes may share one body
                    self.note(variable, role)
            yield from ("", f"Inside {node.op}{self.label(node)}:")
            yield from self.lines(outputs, " > ")


def _annotate(trees: Trees, thing: Any) -> None:
    """Note what only a compiled graph can tell: each node's number, its time, and what it overwrites."""
    if not isinstance(thing, Function | FunctionGraph):
        return
    seconds = seconds_of(thing)
    for node, number in numbered(roots_of(thing)).items():
        for variable in node.outputs:
            trees.note(variable, f"#{number}")
            if node in seconds:
                trees.note(variable, f"{1e3 * seconds[node]:.3g} ms")
    for new, old in in_place(thing).items() if isinstance(thing, Function) else ():
        trees.note(new, f"in place of {old}")


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: dict[Any, Any] | None = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: dict[Any, str] | None = None,
) -> str | None:
    """Print a variable, node, graph, function or list of those as a tree, followed by the bodies of its loops.

    "..." marks a node whose inputs are left out: it was met before, or lies at `depth`, or has a name and
    `stop_on_name` is set. `file` is a stream, None for standard output, or "str" to get the text back. `ids` is "CHAR",
    "int", "id" or "". `print_storage` adds the shapes of constants and shared values, and `print_clients` each
    variable's readers. Calls that are given the same dicts as `done` and `used_ids` print as one.
    """
    if not isinstance(depth, int):
        raise TypeError(f"debugprint: depth must be an integer, not {depth!r}.")
    if ids not in IDS:
        raise ValueError(f"debugprint: ids must be one of {list(IDS)}, not {ids!r}.")
    roots, trees = roots_of(obj), Trees(depth, ids, stop_on_name, done, used_ids, print_type)
    for thing in obj if isinstance(obj, list | tuple) else [obj]:
        _annotate(trees, thing)
    nodes = toposort(roots) if print_storage or print_clients else []
    for node in reversed(nodes) if print_clients else ():
        for position, variable in enumerate(node.inputs):
            trees.note(variable, f"input {position} of{trees.label(node) or f' {node.op}'}")
    for variable in {*roots, *(x for node in nodes for x in node.inputs)} if print_storage else ():
        value: Any = variable.container.value if hasattr(variable, "container") else getattr(variable, "data", None)
        if hasattr(value, "shape"):
            trees.note(variable, f"holds {value.shape}")
    text = "".join(f"{line}\n" for part in (trees.lines(roots), trees.bodies()) for line in part)
    if file == "str":
        return text
    (file or sys.stdout).write(text)
    return None
