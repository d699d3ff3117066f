"""`explain`: what the compiler did to a function, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from symgraph.compile.function import Function
from symgraph.compile.profile_text import counted
from symgraph.device.cpu.device import CPU
from symgraph.device.registry import get_context
from symgraph.errors import Line
from symgraph.gpu.type import GpuFromHost, HostFromGpu, Transfer
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.shared import SharedVariable
from symgraph.kernel.steps import Kernel
from symgraph.kernel.target import Target
from symgraph.link.obstacles import because, can_run, obstacles
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.ifelse import IfElse
from symgraph.ops.scalar import Composite
from symgraph.ops.scan.op import Scan, is_loop
from symgraph.ops.vmap.examples import looped_op
from symgraph.printing.describe import device_of, graph_nodes, numbered, output_names, shortened
from symgraph.printing.history import History, Origin, Rewritten
from symgraph.printing.listing import all_steps, mention

VERBS: dict[type, str] = {GpuFromHost: "uploads", HostFromGpu: "downloads"}
NO_KERNEL = "it has no kernel for "  # how placement begins that reason; the GPU's name follows
MOST_READERS = 3  # named for each transfer


def _refused_by(node: Apply) -> Target | None:
    """For a node on the host: the CPU if Python has to run it, or else the GPU that had no kernel for it."""
    if isinstance(node.op, IfElse) or node.op.reads_shape_only:
        return None
    if not can_run(node, CPU.target()):
        return CPU.target()
    reason = getattr(node.tag, "host_reason", "")
    return get_context(reason.removeprefix(NO_KERNEL)).target() if reason.startswith(NO_KERNEL) else None


def _loops(outputs: Sequence[Variable]) -> list[Apply[Scan]]:
    """Those in the bodies of others too."""
    found = [node for node in toposort(outputs) if is_loop(node)]
    for node in found:
        found += [inner for inner in toposort(node.op.outputs) if is_loop(inner)]
    return found


def _is_composite(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Composite)


def _firing(number: int, entry: Rewritten) -> Iterator[str]:
    where = f", at {entry.line}" if entry.line else ""
    yield f"  {number}. {entry.title}{where}"
    yield f"      before: {entry.before}"
    yield f"      after:  {entry.after}"


class Explanation:
    """Print it, or read its parts. The nodes are those of `function.maker.fgraph`.

    `rewrites` lists each firing in order, with its `name`, `before`, `after`, `line` and `in_loop`.
    `fused` lists the nodes of each kernel that fuses several ops. `on_host` maps each node that missed a GPU, or
    runs in Python, to the reason. For those that lack a kernel, `culprits` has the nodes to blame, which for a loop
    lie in its body. `transfers` maps each transfer to its cause. `looped` maps each loop that `vmap` fell back on to
    the reason.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self._graph = function.maker.fgraph
        self._history = History(function)
        self._numbers = numbered(self._graph.outputs)
        self._results = output_names(function)
        self.rewrites = self._history.rewrites
        kernels = [graph_nodes(step.nodes) for step, _ in all_steps(function) if isinstance(step, Kernel)]
        groups = [nodes for nodes in kernels if len(nodes) > 1 or any(map(_is_composite, nodes))]
        self.fused = [list(nodes) for nodes in dict.fromkeys(map(tuple, groups))]
        self.on_host = {node: reason for node in self._numbers if (reason := self._host_reason(node))}
        self.culprits = {
            node: [obstacle.culprit for obstacle in obstacles(node, target)]
            for node in self.on_host
            if (target := _refused_by(node))
        }
        self.transfers = {node: self._cause(node) for node in self._numbers if isinstance(node.op, Transfer)}
        self.looped = {
            node: f"vmap runs {op} for one example at a time: it has no rule for these inputs, or sizes may differ"
            for node in _loops(self._graph.outputs)
            if (op := looped_op(node.op))
        }

    def lines(self, node: Apply) -> list[Line]:
        """All the lines of the user's code that an optimised node stands for."""
        return sorted(self._origin(node).lines)

    def rewrites_of(self, node: Apply) -> list[int]:
        """The positions in `rewrites` of the latest that led to an optimised node."""
        return list(self._origin(node).rewrites)

    def names(self, node: Apply) -> list[str]:
        """The names of the user's variables that an optimised node computes, or has absorbed."""
        return sorted(self._origin(node).names)

    def _origin(self, node: Apply) -> Origin:
        return self._history.origin(node)

    def _host_reason(self, node: Apply) -> str | None:
        if device_of(node) != "cpu":
            return None
        reason: str | None = getattr(node.tag, "host_reason", None)
        target = _refused_by(node)
        if target is None:
            return reason
        if target.name != CPU.name:
            return f"{reason}, as {because(node, target)}"
        in_python = f"it runs in Python, as {because(node, target)}"
        return f"{reason}; {in_python}" if reason else in_python

    def _cause(self, node: Apply) -> str:
        readers = [
            mention(reader, self._numbers) if isinstance(reader, Apply) else f"the result {self._results[k]!r}"
            for reader, k in self._graph.clients[node.outputs[0]]
        ]
        more = f" and {len(readers) - MOST_READERS} more" if len(readers) > MOST_READERS else ""
        verb = VERBS.get(type(node.op), "copies")
        return f"{verb} {self._source(node.inputs[0])}, for {', '.join(readers[:MOST_READERS])}{more}"

    def _source(self, x: Variable) -> str:
        if x.owner is not None:
            return f"the output of {mention(x.owner, self._numbers)}"
        if isinstance(x, SharedVariable):
            return f"the shared variable {x}"
        return f"the constant {x}" if isinstance(x, Constant) else f"the argument {x}"

    def _entry(self, title: str, *nodes: Apply) -> Iterator[str]:
        yield f"  {title}"
        yield from (f"      {line}" for line in sorted({line for node in nodes for line in self.lines(node)}))

    def _text(self) -> Iterator[str]:
        tally = ", ".join(f"{name} {n}" for name, n in Counter(entry.name for entry in self.rewrites).most_common())
        yield f"{counted(len(self.rewrites), 'rewrite')} left {counted(len(self._numbers), 'node')}. {tally}".strip()
        for is_merge, run in groupby(enumerate(self.rewrites), lambda pair: pair[1].name == "merge"):
            entries = list(run)
            if is_merge:  # before and after read the same
                yield f"  {entries[0][0]}. merge: {counted(len(entries), 'duplicate')} removed"
                continue
            for k, entry in entries:
                yield from _firing(k, entry)
        if self.fused:
            yield from ("", "Fused into one kernel:")
        for nodes in self.fused:
            yield from self._entry(", ".join(mention(node, self._numbers) for node in nodes), *nodes)
        for title, reasons in (("On the host:", self.on_host), ("Transfers:", self.transfers)):
            if reasons:
                yield from ("", title)
            for node, reason in reasons.items():
                yield from self._entry(f"#{self._numbers[node]} {shortened(node.op, 80)}: {reason}", node)
        if self.looped:
            yield from ("", "Not batched:")
        for node, reason in self.looped.items():
            yield from self._entry(reason, node)

    def __repr__(self) -> str:
        return "\n".join(self._text())


def explain(function: Function) -> Explanation:
    """What the compiler did to a function: its rewrites, fusions, host fallbacks and transfers. Print the result."""
    if not isinstance(function, Function):
        raise TypeError(f"explain: expected a compiled function, not {function!r}.")
    return Explanation(function)
