"""Apply rewrites until none fits, in time linear in the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from symgraph.errors import RewriteError
from symgraph.graph.basic import Apply, Variable, building, on_behalf_of
from symgraph.graph.fgraph import FunctionGraph, Selection
from symgraph.graph.op import Op
from symgraph.opt.registry import PHASES, REWRITES, Rewrite

BUDGET = 40  # replacements for each node, beyond which rewrites must be undoing each other
LEAST_BUDGET = 1000
FUSING = ("blas", "fusion")  # the phases that make one node of several


def optimize(fgraph: FunctionGraph, query: Selection, phases: Sequence[str] = PHASES) -> None:
    """In each phase, run the chosen rewrites of the whole graph once, and then those of nodes until none fits."""
    chosen = [entry for entry in list(REWRITES.values()) if query.selects(entry.name)]
    merge = query.selects("merge")
    fgraph.query = query
    with on_behalf_of(None, rewriting=True):
        for phase in phases:
            fgraph.begin(phase)
            fgraph.is_fusing = phase in FUSING
            due = [entry for entry in chosen if phase in entry.phases]
            for entry in due:
                if entry.tracks is None:
                    entry.function(fgraph)
            local = [entry for entry in due if entry.tracks]
            if local or (merge and phase == "canonicalize"):
                Worklist(fgraph, phase, local, merge=merge).run()


class Worklist:
    """Visits nodes inputs first, and again whenever their inputs change. New nodes are settled before their readers."""

    def __init__(self, fgraph: FunctionGraph, phase: str, rewrites: Sequence[Rewrite], *, merge: bool) -> None:
        self.fgraph = fgraph
        self.phase = phase
        self.rewrites = rewrites
        self.merge = merge
        self.stack = fgraph.toposort()[::-1]
        self.pending = set(self.stack)
        self.changed: list[Apply] = []
        self.seen: dict[Hashable, Apply] = {}  # by op and inputs
        self.by_op: dict[Op, list[Rewrite]] = {}
        self.fired: Counter[str] = Counter()
        self.budget = BUDGET * len(self.stack) + LEAST_BUDGET

    def run(self) -> None:
        self.fgraph.on_change = self.changed.append
        try:
            while self.stack:
                node = self.stack.pop()
                self.pending.discard(node)
                if node in self.fgraph.apply_nodes:
                    self.visit(node)
                    if self.changed:
                        self.push_changed()
        finally:
            self.fgraph.on_change = None

    def push_changed(self) -> None:
        fresh = [node for node in dict.fromkeys(self.changed) if node not in self.pending]
        self.pending.update(fresh)
        self.stack += reversed(fresh)
        self.changed.clear()

    def visit(self, node: Apply) -> None:
        """Merge the node with an equal one, or else apply the first rewrite that fits."""
        if self.merge and node.op.mergeable:
            key = node.op, *node.inputs
            earlier = self.seen.get(key)
            if earlier is not None and self.can_merge(earlier, node):
                self.replace(node, earlier.outputs, "merge")
                return
            self.seen[key] = node
        building.line = node.line
        for entry in self.candidates(node.op):
            result = entry.function(self.fgraph, node)
            if result is None or result is False:
                continue
            outputs = [result] if isinstance(result, Variable) else list(result)
            if outputs != node.outputs:
                self.replace(node, outputs, entry.name)
                return

    def can_merge(self, earlier: Apply, node: Apply) -> bool:
        """`earlier` had the node's op and inputs when it was visited, but may since have changed or gone."""
        if earlier is node or earlier not in self.fgraph.apply_nodes:
            return False
        if earlier.inputs != node.inputs or len(earlier.outputs) != len(node.outputs):
            return False
        return all(a.type.agrees_with(b.type) for a, b in zip(earlier.outputs, node.outputs, strict=True))

    def candidates(self, op: Op) -> list[Rewrite]:
        found = self.by_op.get(op)
        if found is None:
            found = self.by_op[op] = [entry for entry in self.rewrites if entry.looks_at(op, self.phase)]
        return found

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
