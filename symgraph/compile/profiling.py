"""What `function(..., profile=True)` records."""

from __future__ import annotations

import json
import math
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symgraph.device.base import Device
from symgraph.graph.basic import Apply
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.plan import Command, Invocation, Launch, Mark, Plan, Repeat, Rows
from symgraph.link.thunks import NativeThunk

EVENTS = 100_000  # the newest are kept for the trace


@dataclass
class Entry:
    """The totals of one kernel, library call, loop or Python op."""

    kind: str
    device: str
    nodes: Sequence[Apply]
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0  # that it must read and write, counting each element once

    @property
    def name(self) -> str:
        return f"{self.kind}: {', '.join(dict.fromkeys(str(node.op) for node in self.nodes))}"


class Profile:
    """Where a function's time went, over all its calls. `print` it, or `save_trace` for Perfetto.

    `entries` has the totals of each command, `node_seconds` shares them out among the nodes of the optimised graph,
    and `compile_seconds` is by phase. `uploaded`, `downloaded` and `peak_memory` are bytes.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name, self.calls, self.seconds = name, 0, 0.0
        self.compile_seconds: dict[str, float] = defaultdict(float)
        self.uploaded = self.downloaded = self.transfers = self.peak_memory = 0
        self._entries: dict[Any, Entry] = {}
        self._events: deque[tuple[Entry, float, float]] = deque(maxlen=EVENTS)
        self._lock = threading.RLock()  # calls take turns, or they would share their clocks

    # Theano's names for the totals.
    fct_callcount = property(lambda self: self.calls)
    fct_call_time = property(lambda self: self.seconds)

    @property
    def entries(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: -entry.seconds)

    @property
    def node_seconds(self) -> dict[Apply, float]:
        totals: dict[Apply, float] = defaultdict(float)
        for entry in self.entries:
            for node in entry.nodes:
                totals[node] += entry.seconds / len(entry.nodes)
        return dict(totals)

    def record(self, kind: str, device: str, nodes: Sequence[Apply], start: float, seconds: float, size: int) -> None:
        entry = self._entries.setdefault((kind, *nodes), Entry(kind, device, nodes))
        entry.calls, entry.seconds, entry.bytes = entry.calls + 1, entry.seconds + seconds, entry.bytes + size
        self._events.append((entry, start, seconds))

    def timed_call(self, run: Callable[[Any], Any], arrays: Any) -> Any:
        """Kernels compile in the first call that needs them, which is not counted as its time."""
        with self._lock:
            began = time.perf_counter() - self.compile_seconds["kernels"]
            results = run(arrays)
            self.calls += 1
            self.seconds += time.perf_counter() - self.compile_seconds["kernels"] - began
            return results

    def timed_node(self, node: Apply, run: Callable[..., Any], *arguments: Any) -> Any:
        began = time.perf_counter()
        results = run(*arguments)
        size = sum(getattr(value, "nbytes", 0) for value in (*arguments[-1], *results))
        reason = getattr(node.tag, "host_reason", None)
        self.record("Python" + f" ({reason})" * bool(reason), "cpu", [node], began, time.perf_counter() - began, size)
        return results

    def watch(self, thunk: Any) -> Callable[[Any], Any]:
        """The thunk, recording into this profile."""
        if isinstance(thunk, NativeThunk):
            thunk.prepare = lambda plan: Timed(plan, thunk.code.device, self)
            return thunk
        return thunk if hasattr(thunk, "needs") else lambda arrays: self.timed_node(thunk.node, thunk, arrays)

    def __str__(self) -> str:
        phases = ", ".join(f"{phase} {1e3 * s:.1f}" for phase, s in self.compile_seconds.items() if s >= 5e-5)
        lines = [
            f"{self.name or 'function'}: {self.calls} calls, {1e6 * self.seconds / max(self.calls, 1):.1f} us each",
            f"compiling, in ms: {phases}",
            f"transfers: {self.transfers}, {self.uploaded} bytes up and {self.downloaded} down",
            f"peak memory of temporaries and outputs: {self.peak_memory} bytes",
            f"{'share':>6} {'us/call':>10} {'calls':>7} {'GB/s':>7}  {'device':10} what",
        ]
        total = sum(entry.seconds for entry in self.entries) or 1
        for entry in self.entries:
            rate, line = entry.bytes / max(entry.seconds, 1e-9) / 1e9, entry.nodes[-1].line if entry.nodes else None
            where = f"  [{os.path.basename(line.file)}:{line.number}]" if line else ""
            name = entry.name if len(entry.name) <= 90 else f"{entry.name[:87]}..."
            figures = (
                f"{entry.seconds / total:6.1%} {1e6 * entry.seconds / entry.calls:10.1f} {entry.calls:7} {rate:7.1f}"
            )
            lines.append(f"{figures}  {entry.device:10} {name}{where}")
        return "\n".join(lines)

    def summary(self, file: Any = None) -> None:
        """Print the table."""
        print(self, file=file or sys.stdout)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the newest commands in the Trace Event format, which Perfetto opens. Each device is a track."""
        events, tracks = list(self._events), dict.fromkeys(entry.device for entry in self.entries)
        numbers, origin = {name: k for k, name in enumerate(tracks, 1)}, min((e[1] for e in events), default=0)
        trace = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": k, "args": {"name": n}} for n, k in numbers.items()
        ]
        for entry, start, seconds in events:
            lines = list(dict.fromkeys(str(node.line) for node in entry.nodes if node.line))
            times = {"ts": 1e6 * (start - origin), "dur": 1e6 * seconds}
            trace.append(
                {
                    "ph": "X",
                    "name": entry.name,
                    "pid": 1,
                    "tid": numbers[entry.device],
                    "args": {"lines": lines},
                    **times,
                }
            )
        with open(path, "w") as file:
            json.dump({"traceEvents": trace}, file)


class Timed:
    """An executable that reads the device's clock between commands."""

    def __init__(self, plan: Plan, device: Device, profile: Profile) -> None:
        began = time.perf_counter()
        self.watch = device.stopwatch(len(plan.commands) + 1)
        self.executable = device.prepare(plan.with_marks(self.watch))
        profile.compile_seconds["kernels"] += time.perf_counter() - began
        self.plan, self.device, self.profile, self.sources = plan, device, profile, self.executable.sources
        fresh = sum(_size(out) for out in plan.outputs if out.reuses is None)
        profile.peak_memory = max(profile.peak_memory, plan.arena + fresh)
        self.sizes = [_traffic(command) for command in plan.commands]

    def __call__(self, arrays: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        began, profile = time.perf_counter(), self.profile
        results = self.executable(arrays, slots)
        marks = self.watch.read()
        for k, command in enumerate(self.plan.commands):
            kind = command.routine.name if isinstance(command, Invocation) else _KINDS[type(command)]
            profile.record(
                kind, self.device.name, command.nodes, began + marks[k], marks[k + 1] - marks[k], self.sizes[k]
            )
        if not self.device.traits.shares_host_memory:
            up, down = (
                [_size(a) for a in arrays if a and a.on_host] for arrays in (self.plan.inputs, self.plan.outputs)
            )
            profile.transfers += len(up) + len(down)
            profile.uploaded, profile.downloaded = profile.uploaded + sum(up), profile.downloaded + sum(down)
        return results

    def shortcut(self, arrays: Sequence[Any]) -> None:
        return None


_KINDS = {Launch: "kernel", Rows: "row chain", Repeat: "loop"}


def _size(array: Any) -> int:
    return math.prod(array.shape) * ITEMSIZE[array.dtype]


def _traffic(command: Command) -> int:
    if isinstance(command, Invocation):
        return sum(map(_size, command.routine.operands().values()))
    if isinstance(command, Mark):
        return 0
    if isinstance(command, Repeat):
        return command.times * sum(map(_traffic, command.body))
    launches, private = (command.launches, dict(command.private)) if isinstance(command, Rows) else ([command], {})
    touched: dict[Any, int] = {}
    for launch in launches:
        for k, operand in enumerate(launch.operands):
            if (dtype := launch.body.dtypes[k]) and operand.slot not in private:
                count = math.prod(n for n, stride in zip(launch.extents, operand.strides, strict=True) if stride)
                touched[operand[:3], k in launch.body.writes] = count * ITEMSIZE[dtype]
    return sum(touched.values())
