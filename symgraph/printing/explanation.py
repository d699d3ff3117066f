"""`explain`: what the compiler did to a function, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from symgraph.compile.function import Function
from symgraph.device.cpu.device import CPU
from symgraph.errors import Line
from symgraph.gpu.type import GpuFromHost, HostFromGpu, Transfer
from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.fgraph import OUTPUT
from symgraph.graph.op import has_kernels
from symgraph.graph.shared import SharedVariable
from symgraph.kernel.steps import Kernel
from symgraph.link.partition import site
from symgraph.ops.ifelse import IfElse
from symgraph.ops.scalar import Composite
from symgraph.printing.describe import body_of, counted, device_of, numbered, output_names, shortened
from symgraph.printing.history import History, Origin
from symgraph.printing.listing import all_steps, mention


def _obstacle(node: Apply) -> str:
    """Why a node that runs in Python has no kernel."""
    body = body_of(node.op)
    inner = [other for other in toposort(body.outputs if body else []) if not other.op.lowers(other, CPU.target())]
    if inner:
        return f"its body holds {inner[0].op}, which has no kernel" + f" ({inner[0].line})" * bool(inner[0].line)
    if not has_kernels(node.op):
        return "the op has no `lower` method"
    types = dict.fromkeys(str(v.type) for v in (*node.inputs, *node.outputs))
    return f"the op has no kernel for these settings and types: {', '.join(types)}"


def _is_composite(node: Apply) -> bool:
    return isinstance(getattr(node.op, "scalar_op", None), Composite)


class Explanation:
    """Print it, or read its parts. The nodes are those of `function.maker.fgraph`.

    `rewrites` lists each firing in order, with its `name`, `before`, `after`, `line` and `in_loop`.
    `fused` lists the nodes of each kernel that fuses several ops. `on_host` maps each node that missed a GPU, or
    runs in Python, to the reason. `transfers` maps each transfer to its cause.
    """

    def __init__(self, function: Function) -> None:
        self.function, self._graph = function, function.maker.fgraph
        self._history, self._numbers = History(function), numbered(self._graph.outputs)
        self._results = output_names(function)
        self.rewrites = self._history.rewrites
        kernels = [step for step, _ in all_steps(function) if isinstance(step, Kernel)]
        groups = [kernel.nodes for kernel in kernels if len(kernel.nodes) > 1 or any(map(_is_composite, kernel.nodes))]
        self.fused = [list(nodes) for nodes in dict.fromkeys(map(tuple, groups))]
        self.on_host = {node: reason for node in self._numbers if (reason := self._host_reason(node))}
        self.transfers = {node: self._cause(node) for node in self._numbers if isinstance(node.op, Transfer)}

    def lines(self, node: Apply) -> list[Line]:
        """All the lines of the user's code that an optimised node stands for."""
        return sorted(self._origin(node).lines)

    def rewrites_of(self, node: Apply) -> list[int]:
        """The positions in `rewrites` of the latest that led to an optimised node."""
        return list(self._origin(node).rewrites)

    def _origin(self, node: Apply) -> Origin:
        return self._history.origin(node) if node in self._numbers else self._history.origin_in_body(node)

    def _host_reason(self, node: Apply) -> str | None:
        if device_of(node) != "cpu":
            return None
        reason = getattr(node.tag, "host_reason", None)
        if site(node) is None and not isinstance(node.op, IfElse):
            return f"{reason}; " * bool(reason) + f"it runs in Python, as {_obstacle(node)}"
        return reason

    def _cause(self, node: Apply) -> str:
        readers = [
            f"the result {self._results[k]!r}" if reader is OUTPUT else mention(reader, self._numbers)
            for reader, k in self._graph.clients[node.outputs[0]]
        ]
        more = f" and {len(readers) - 3} more" * (len(readers) > 3)
        verb = {GpuFromHost: "uploads", HostFromGpu: "downloads"}.get(type(node.op), "copies")
        return f"{verb} {self._source(node.inputs[0])}, for {', '.join(readers[:3])}{more}"

    def _source(self, x: Variable) -> str:
        if x.owner is not None:
            return f"the output of {mention(x.owner, self._numbers)}"
        kind = "shared variable" if isinstance(x, SharedVariable) else "constant" if hasattr(x, "data") else "argument"
        return f"the {kind} {x}"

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
                yield f"  {k}. {entry.name}{' in a loop' * entry.in_loop}" + f", at {entry.line}" * bool(entry.line)
                yield from (f"      before: {entry.before}", f"      after:  {entry.after}")
        yield from ["", "Fused into one kernel:"] * bool(self.fused)
        for nodes in self.fused:
            yield from self._entry(", ".join(mention(node, self._numbers) for node in nodes), *nodes)
        for title, reasons in (("On the host:", self.on_host), ("Transfers:", self.transfers)):
            yield from ["", title] * bool(reasons)
            for node, reason in reasons.items():
                yield from self._entry(f"#{self._numbers[node]} {shortened(node.op, 80)}: {reason}", node)

    def __repr__(self) -> str:
        return "\n".join(self._text())


def explain(function: Any) -> Explanation:
    """What the compiler did to a function: its rewrites, fusions, host fallbacks and transfers. Print the result."""
    if not isinstance(function, Function):
        raise TypeError(f"explain: expected a compiled function, not {function!r}.")
    return Explanation(function)
