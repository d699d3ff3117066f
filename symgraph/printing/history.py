"""What the rewrites did to a function. Its graph is optimised again, so ordinary compiles record nothing."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from symgraph.compile.function import Function
from symgraph.compile.mode import Mode
from symgraph.config import change_flags
from symgraph.errors import Line
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.link.in_place import InPlaceOp, label
from symgraph.ops.scan.op import is_loop
from symgraph.printing.describe import all_nodes, brief, output_suffix, shortened
from symgraph.printing.formula import formula

LONGEST = 240  # characters in each side of a rewrite
REMEMBERED = 32  # rewrites for each node: the latest, so that a long chain of them stays linear


class Rewritten(NamedTuple):
    """One firing of a rewrite. `before` and `after` are formulas, in which v1, v2 ... stand for unnamed values."""

    name: str
    before: str
    after: str
    line: Line | None
    in_loop: bool

    @property
    def title(self) -> str:
        return f"{self.name} in a loop" if self.in_loop else self.name

    def __str__(self) -> str:
        return f"{self.name}: {self.before}  ->  {self.after}"


class Origin(NamedTuple):
    """The user's lines and names that a node stands for, and the positions of the rewrites that led to it."""

    lines: frozenset[Line]
    rewrites: tuple[int, ...] = ()
    names: frozenset[str] = frozenset()


class _Replacement(NamedTuple):
    """One that has been announced, but whose effect on the graph is not yet known."""

    graph: FunctionGraph
    old: Variable
    new: Variable
    rewrite: str
    made: list[Apply]


def original_graph(function: Function) -> FunctionGraph:
    """A copy of the function's graph as it was before any rewrite."""
    maker = function.maker
    inputs = [*(entry.variable for entry in maker.inputs), *maker.shared]
    return FunctionGraph(inputs, [*(out.variable for out in maker.outputs), *maker.updates.values()])


def _names(node: Apply) -> frozenset[str]:
    return frozenset(out.name for out in node.outputs if out.name)


def _own_origin(node: Apply) -> Origin:
    return Origin(frozenset([node.line, *node.line.fused] if node.line else []), names=_names(node))


def _written(root: Variable, nodes: Sequence[Apply], names: dict[Variable, str]) -> str:
    """`root` as a formula of the sorted `nodes`. Whatever else they read goes by name."""
    texts: dict[Variable, str] = {}

    def text(x: Variable) -> str:
        if x in texts or x.name is not None or isinstance(x, Constant):
            return texts.get(x) or brief(x)
        return names.setdefault(x, f"v{len(names) + 1}")

    for node in nodes:
        written = shortened(formula(node, [text(x) for x in node.inputs]), LONGEST)
        texts.update((out, written + output_suffix(out)) for out in node.outputs)
    return text(root)


def _leading_to(ends: set[Variable], starts: Iterable[Variable]) -> set[Apply]:
    """The nodes, two deep at most, between `starts` and `ends`: what a rewrite matched but others still read."""
    found: set[Apply] = set()
    for node in {x.owner for x in starts if x.owner and x not in ends}:
        inner = {x.owner for x in node.inputs if x.owner and x not in ends and ends.intersection(x.owner.inputs)}
        if inner or ends.intersection(node.inputs):
            found |= {node, *inner}
    return found


def _sides(old: Variable, gone: Sequence[Apply], new: Variable, made: Sequence[Apply]) -> tuple[str, str]:
    kept = {x for node in made for x in node.inputs} or {new}
    matched = {*gone, *_leading_to(kept, (x for node in gone for x in node.inputs))}
    names: dict[Variable, str] = {}
    before = _written(old, toposort([old], kept, lambda node: node not in matched), names)
    return before, _written(new, made, names)


def _likeness(old: Apply, node: Apply) -> tuple[bool, bool]:
    """How well an optimised node can stand for an original one of the same line."""
    same_pass = bool(old.line and node.line and old.line.is_gradient == node.line.is_gradient)
    return same_pass, isinstance(node.op, type(old.op))


class History:
    """`rewrites` in order, and the `origin` of each node of the function's optimised graph."""

    def __init__(self, function: Function) -> None:
        self.rewrites: list[Rewritten] = []
        self._origins: dict[Apply, Origin] = {}
        self._pending: _Replacement | None = None
        self._latest: tuple[Apply | None, str] | None = None  # the node last replaced, and by which rewrite
        self._in_body: list[int] = []  # rewrites of a loop's body, which belong to the loop that is built next
        self._by_op: dict[tuple[Op, Line | None], Origin] = {}  # bodies are copied, so their nodes go by op and line
        self._graph = graph = original_graph(function)
        named = [node for node in all_nodes(graph.outputs) if _names(node)]
        self._watch(graph)
        with change_flags(function.maker.fgraph.flags):
            Mode.optimize(function.maker.mode, graph)  # DebugMode's own would take over the hook
        self._settle()
        real = function.maker.fgraph.toposort()
        replayed = graph.toposort()
        for node, twin in zip(real, replayed, strict=False):
            if isinstance(node.op, InPlaceOp):  # linking set this, and is not replayed
                label(twin, node.op.inplace)
        if [str(node.op) for node in real] != [str(node.op) for node in replayed]:
            message = f"The rewrites have changed since {function} was compiled, so this history is not its own."
            warnings.warn(message, stacklevel=4)
            real = []
        self._origins = {node: self.origin(twin) for node, twin in zip(real, replayed, strict=False)}
        nodes = all_nodes(function.maker.fgraph.outputs)
        for node in nodes:
            self._origins.setdefault(node, self._by_op.get((node.op, node.line)) or _own_origin(node))
        self._place_lost_names(named, nodes)

    def origin(self, node: Apply) -> Origin:
        return self._origins.get(node) or _own_origin(node)

    def _place_lost_names(self, named: Sequence[Apply], nodes: Sequence[Apply]) -> None:
        """Bodies are copied and batched without any replacement, so their names go to a node from the same line."""
        placed = {name for node in nodes for name in self.origin(node).names}
        by_line: dict[Line | None, list[Apply]] = {}
        for node in nodes:
            for line in self.origin(node).lines:
                by_line.setdefault(line, []).append(node)
        for old in named:
            lost = _names(old) - placed
            if lost and old.line in by_line:
                heir = max(reversed(by_line[old.line]), key=partial(_likeness, old))
                self._origins[heir] = self.origin(heir)._replace(names=self.origin(heir).names | lost)

    def _watch(self, graph: FunctionGraph) -> None:
        graph.on_replace = partial(self._replacing, graph)
        graph.on_place = self._placing
        graph.on_inner = self._watch

    def _replacing(self, graph: FunctionGraph, old: Variable, new: Variable, reason: str | None) -> None:
        self._settle()
        self._pending = _Replacement(graph, old, new, reason or "unnamed", toposort([new], graph.clients))

    def _settle(self) -> None:
        """Record the last replacement, now that it is known which nodes it removed."""
        if self._pending is None:
            return
        graph, old, new, name, shown = self._pending
        self._pending = None
        gone = toposort([old], skip=lambda node: node is not old.owner and node in graph.apply_nodes)
        if not shown and name == "merge" and new.owner is not None:
            shown = [new.owner]
        inside = graph is not self._graph
        if self._latest != (old.owner, name):  # a node's outputs are replaced one by one, but in one firing
            self._latest = old.owner, name
            line = old.owner.line if old.owner else None
            self.rewrites.append(Rewritten(name, *_sides(old, gone, new, shown), line, inside))
        sources = [self.origin(node) for node in gone]
        lines = frozenset().union(*(source.lines for source in sources))
        rewrites = {len(self.rewrites) - 1}.union(*(source.rewrites for source in sources))
        if inside:
            self._in_body.append(len(self.rewrites) - 1)
        else:
            rewrites.update(self._in_body)
            self._in_body = []
        for node in shown:
            own = self.origin(node)
            is_hoisted = old.owner is not None and is_loop(old.owner) and node.line != old.owner.line
            latest = tuple(sorted(rewrites.union(own.rewrites))[-REMEMBERED:])
            self._origins[node] = Origin(own.lines if is_hoisted else own.lines | lines, latest, own.names)
        if new.owner is not None:
            own = self.origin(new.owner)
            names = own.names.union([old.name] if old.name else [], *(source.names for source in sources))
            self._origins[new.owner] = own._replace(names=names)
            if inside and name == "elemwise_fusion":
                self._by_op[new.owner.op, new.owner.line] = self._origins[new.owner]

    def _placing(self, homes: Mapping[Variable, Variable]) -> None:
        self._settle()
        for old, new in homes.items():  # inputs first, so a dropped transfer does not claim the node that it read
            if old.owner is not None and new.owner is not None:
                self._origins.setdefault(new.owner, self.origin(old.owner))
