"""Apply rewrites until none fits, in time linear in the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from symgraph.errors import RewriteError
from symgraph.graph.basic import Apply, Variable, building, on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.opt.registry import PHASES, REWRITES, Query, Rewrite

BUDGET = 40  # replacements for each node, beyond which rewrites must be undoing each other


def optimize(fgraph: FunctionGraph, query: Query, phases: Sequence[str] = PHASES) -> None:
    chosen = [entry for entry in list(REWRITES.values()) if query.selects(entry.name)]
    merge, fgraph.query = query.selects("merge"), query
    with on_behalf_of(None, rewriting=True):
        for phase in phases:
            fgraph.begin(phase)
            due = [entry for entry in chosen if phase in entry.phases]
            for entry in due:
                if entry.tracks is None:
                    entry.function(fgraph)
            local = [entry for entry in due if entry.tracks]
            if local or (merge and phase == "canonicalize"):
                Worklist(fgraph, phase, local, merge).run()


class Worklist:
    """Visits nodes inputs first, and again whenever their inputs change. New nodes are settled before their readers."""

    def __init__(self, fgraph: FunctionGraph, phase: str, rewrites: Sequence[Rewrite], merge: bool) -> None:
        self.fgraph, self.phase, self.rewrites, self.merge = fgraph, phase, rewrites, merge
        self.stack = fgraph.toposort()[::-1]
        self.pending = set(self.stack)
        self.changed: list[Apply] = []
        self.seen: dict[Any, Apply] = {}
        self.by_op: dict[Any, list[Rewrite]] = {}
        self.fired: Counter[str] = Counter()
        self.budget = BUDGET * len(self.stack) + 1000

    def run(self) -> None:
        self.fgraph.on_change = self.changed.append
        try:
            while self.stack:
                node = self.stack.pop()
                self.pending.discard(node)
                if node in self.fgraph.apply_nodes:
                    self.fgraph.rewrite_steps += 1
                    self.visit(node)
                    fresh = [other for other in dict.fromkeys(self.changed) if other not in self.pending]
                    self.pending.update(fresh)
                    self.stack += reversed(fresh)
                    self.changed.clear()
        finally:
            self.fgraph.on_change = None

    def visit(self, node: Apply) -> None:
        if self.merge and node.op.mergeable:
            key = node.op, *node.inputs
            twin = self.seen.get(key)
            if twin is not node and twin in self.fgraph.apply_nodes and twin.inputs == node.inputs:
                if [v.type for v in twin.outputs] == [v.type for v in node.outputs]:
                    self.replace(node, twin.outputs, "merge")
                    return
            self.seen[key] = node
        building.line = node.line
        for entry in self.candidates(node.op):
            result = entry.function(self.fgraph, node)
            if result is not None and result is not False:
                outputs = [result] if isinstance(result, Variable) else list(result)
                if outputs != node.outputs:
                    self.replace(node, outputs, entry.name)
                    return

    def candidates(self, op: Any) -> list[Rewrite]:
        if op not in self.by_op:
            matches: Callable[[Any], bool] = lambda t: isinstance(op, t) if isinstance(t, type) else op == t  # noqa: E731
            self.by_op[op] = [entry for entry in self.rewrites if any(map(matches, entry.tracks or ()))]
        return self.by_op[op]

    def replace(self, node: Apply, outputs: Sequence[Variable], name: str) -> None:
        if len(outputs) != len(node.outputs):
            raise RewriteError(f"{name} gave {len(outputs)} outputs for {node}, which has {len(node.outputs)}.")
        for old, new in zip(node.outputs, outputs, strict=True):
            self.fgraph.replace(old, new, name)
        self.fired[name] += 1
        self.budget -= 1
        if self.budget < 0:
            busiest = ", ".join(f"{label} ({count} times)" for label, count in self.fired.most_common(3))
            raise RewriteError(f"The phase {self.phase} does not end. Most applied: {busiest}.")
