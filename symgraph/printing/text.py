"""Graphs as text."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, TextIO, TypeAlias

from symgraph.compile.function import Function
from symgraph.compile.profile_text import duration
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.shared import SharedVariable
from symgraph.printing.describe import (
    InnerGraph,
    Showable,
    device_of,
    in_place,
    inner_graph,
    numbered,
    output_suffix,
    profile_of,
    roots_of,
    timed_steps,
)

Labels: TypeAlias = dict[Apply | Variable, str]


def _letters(number: int) -> str:
    """A, B ... Z, BA, BB ..."""
    text = ""
    while number or not text:
        number, letter = divmod(number, 26)
        text = chr(65 + letter) + text
    return text


IDS: dict[str, Callable[[object, int], str]] = {
    "CHAR": lambda thing, count: _letters(count),
    "int": lambda thing, count: str(count),
    "id": lambda thing, count: str(id(thing)),
    "": lambda thing, count: "",
}


class Trees:
    """Writes graphs as indented lines. `notes` holds what else to say of a variable."""

    def __init__(
        self, depth: int, ids: str, *, stop_on_name: bool, typed: bool, done: Labels | None, labels: Labels | None
    ) -> None:
        self.depth = depth
        self.make_id = IDS[ids]
        self.stop_on_name = stop_on_name
        self.typed = typed
        self.done = {} if done is None else done
        self.labels = {} if labels is None else labels
        self.notes: dict[Variable, list[str]] = {}
        self.with_bodies: deque[tuple[Apply, InnerGraph]] = deque()

    def note(self, variable: Variable, text: str) -> None:
        self.notes.setdefault(variable, []).append(text)

    def label(self, thing: Apply | Variable) -> str:
        if thing not in self.labels:
            self.labels[thing] = self.make_id(thing, len(self.labels))
        return f" [id {self.labels[thing]}]" if self.labels[thing] else ""

    def line(self, variable: Variable) -> str:
        node = variable.owner
        text = str(variable) if node is None else f"{node.op}{output_suffix(variable)}"
        text += self.label(node or variable)
        if self.typed:
            text += f" <{variable.type}>"
        if node is not None and variable.name:
            text += f" {variable.name!r}"
        notes = list(self.notes.get(variable, ()))
        if variable.type.device is not None:
            notes.append(f"on {device_of(variable)}")
        return f"{text} ({', '.join(notes)})" if notes else text

    def _stops(self, variable: Variable, level: int) -> bool:
        """Whether to leave out what the variable is computed from."""
        is_named_input = bool(self.stop_on_name and level and variable.name)
        return variable.owner in self.done or level + 1 == self.depth or is_named_input

    def lines(self, roots: Sequence[Variable], margin: str = "") -> Iterator[str]:
        stack = [(root, 0) for root in reversed(roots)]
        while stack and self.depth:
            variable, level = stack.pop()
            node = variable.owner
            text = margin + " |" * level + self.line(variable)
            if node is None or self._stops(variable, level):
                yield f"{text} ..." if node and node.inputs else text
                continue
            yield text
            self.done[node] = self.labels[node]
            if body := inner_graph(node.op):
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


def _times(thing: Showable, numbers: Mapping[Apply, int]) -> dict[Apply, str]:
    """For each node of a profiled function, the time of its steps, and the other nodes that share that."""
    profile = profile_of(thing)
    if profile is None:
        return {}
    times = {}
    for node, entries in timed_steps(profile).items():
        times[node] = f"{duration(profile.per_call(sum(entry.seconds for entry in entries)))} per call"
        sharing = {
            numbers[other] for entry in entries for other in entry.nodes if other in numbers and other is not node
        }
        if sharing:
            times[node] += f" shared with {' '.join(f'#{number}' for number in sorted(sharing))}"
    return times


def _annotate(trees: Trees, thing: Showable) -> None:
    """Note what only a compiled graph can tell: each node's number, its time, and what it overwrites."""
    if not isinstance(thing, Function | FunctionGraph):
        return
    numbers = numbered(roots_of(thing))
    times = _times(thing, numbers)
    for node, number in numbers.items():
        for variable in node.outputs:
            trees.note(variable, f"#{number}")
            if node in times:
                trees.note(variable, times[node])
    if isinstance(thing, Function):
        for new, old in in_place(thing).items():
            trees.note(new, f"in place of {old}")


def _note_clients(trees: Trees, roots: Sequence[Variable]) -> None:
    for node in reversed(toposort(roots)):
        for position, variable in enumerate(node.inputs):
            reader = trees.label(node) or f" {node.op}"
            trees.note(variable, f"input {position} of{reader}")


def _note_storage(trees: Trees, roots: Sequence[Variable]) -> None:
    for variable in {*roots, *(x for node in toposort(roots) for x in node.inputs)}:
        if isinstance(variable, SharedVariable | Constant):
            value = variable.data if isinstance(variable, Constant) else variable.container.value
            if hasattr(value, "shape"):
                trees.note(variable, f"holds {value.shape}")


def debugprint(
    obj: Showable,
    depth: int = -1,
    print_type: bool = False,
    file: TextIO | Literal["str"] | None = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: Labels | None = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: Labels | None = None,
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
    roots = roots_of(obj)
    trees = Trees(depth, ids, stop_on_name=stop_on_name, typed=print_type, done=done, labels=used_ids)
    for thing in obj if isinstance(obj, list | tuple) else [obj]:
        _annotate(trees, thing)
    if print_clients:
        _note_clients(trees, roots)
    if print_storage:
        _note_storage(trees, roots)
    text = "".join(f"{line}\n" for part in (trees.lines(roots), trees.bodies()) for line in part)
    if file == "str":
        return text
    (file or sys.stdout).write(text)
    return None
