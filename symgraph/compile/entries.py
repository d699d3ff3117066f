"""The rows of a profile, and their totals by line and by op."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symgraph.compile import limits
from symgraph.errors import Line
from symgraph.graph.basic import Apply, ArrayType
from symgraph.ops.scan.op import is_loop


def family(node: Apply) -> str:
    """The op's name without its settings. One that is named after the user's function or loop keeps that."""
    name, _, rest = str(node.op).partition("{")
    return f"{name}{{{rest}" if rest[:-1].isidentifier() and "Elemwise" not in name else name


def caption(node: Apply, room: int) -> str:
    """The op's name without the words that most ops share, and without settings for which there is no room."""
    text = str(node.op)
    for wrapper in ("GpuElemwise{", "Elemwise{", "Composite{"):
        if text.startswith(wrapper) and text.endswith("}"):
            text = text[len(wrapper) : -1].removesuffix(",no_inplace")
    name, _, settings = text.partition("{")
    if "=" in settings and len(text) > room:
        text = name
    return text if len(text) <= room else text[: room - 3] + "..."


def is_slight(node: Apply) -> bool:
    """Whether it works only on shapes and single numbers."""
    kinds = [variable.type for variable in (*node.inputs, *node.outputs)]
    return node.op.reads_shape_only or all(isinstance(kind, ArrayType) and all(kind.broadcastable) for kind in kinds)


@dataclass(eq=False)
class Entry:
    """The totals of one step: a kernel, a library call, a loop or a Python op. Its `nodes` share its time.

    `loops` are those that it runs in, outermost first. If there are any, its time is an estimate.
    """

    kind: str
    device: str
    nodes: Sequence[Apply]
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0  # that it must read and write, counting each element once
    flops: dict[str, int] = field(default_factory=dict)  # of its matrix products and convolutions, by dtype
    loops: Sequence[Apply] = ()

    @property
    def name(self) -> str:
        ops = dict.fromkeys(str(node.op) for node in self.nodes)
        return f"{self.kind}: {', '.join(ops)}"

    @property
    def main_nodes(self) -> list[Apply]:
        """Those that it is known by: not the loops around it, nor work on single numbers, if there are others."""
        nodes = [node for node in self.nodes if node not in self.loops] or list(self.nodes)
        return [node for node in nodes if not is_slight(node)] or nodes

    @property
    def lines(self) -> list[Line]:
        """The user's lines that built its nodes. A loop's own counts only if no line of its body does."""
        nodes = self.main_nodes
        nodes = [node for node in nodes if not is_loop(node)] or nodes
        return sorted({line for node in nodes if node.line for line in (node.line, *node.line.fused)})

    @property
    def ops(self) -> list[str]:
        return sorted(set(map(family, self.main_nodes)))


class Efficiency(NamedTuple):
    """The `share` of a device's `limit`, "GEMM" or "memory", that some steps reached."""

    share: float
    limit: str

    def __str__(self) -> str:
        if self.share > 1:
            return f">100% of {self.limit}"
        return f"{self.share:.0%} of {self.limit}" if self.share >= 0.01 else f"<1% of {self.limit}"


def efficiency(entries: Iterable[Entry]) -> Efficiency | None:
    """The least time that the limits allow, over the time taken. None if no work was counted."""
    least = {"GEMM": 0.0, "memory": 0.0}
    seconds = 0.0
    for entry in entries:
        rates = {dtype: limits.gemm_limit(entry.device, dtype) for dtype in entry.flops}
        computing = sum(entry.flops[dtype] / rate for dtype, rate in rates.items() if rate)
        bandwidth = limits.memory_limit(entry.device) if entry.bytes else None
        moving = entry.bytes / bandwidth if bandwidth else 0
        is_in_cache = moving > entry.seconds
        if computing > moving or (computing and is_in_cache):
            least["GEMM"] += computing
        else:
            least["memory"] += moving
        seconds += entry.seconds
    if not (seconds and any(least.values())):
        return None
    return Efficiency(sum(least.values()) / seconds, max(least, key=least.__getitem__))


class Total(NamedTuple):
    """The `entries` that have the same lines, or the same ops. No measured time is divided among several totals."""

    entries: list[Entry]

    @property
    def seconds(self) -> float:
        return sum(entry.seconds for entry in self.entries)

    @property
    def lines(self) -> list[Line]:
        return sorted({line for entry in self.entries for line in entry.lines})

    @property
    def ops(self) -> list[str]:
        return sorted({name for entry in self.entries for name in entry.ops})

    @property
    def is_estimate(self) -> bool:
        return any(entry.loops for entry in self.entries)

    @property
    def efficiency(self) -> Efficiency | None:
        return efficiency(self.entries)


def totals(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[Total]:
    """The slowest first."""
    groups: dict[Hashable, Total] = {}
    for entry in entries:
        groups.setdefault(key(entry), Total([])).entries.append(entry)
    return sorted(groups.values(), key=lambda total: -total.seconds)
