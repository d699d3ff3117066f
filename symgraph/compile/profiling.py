"""What `function(..., profile=True)` records."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

from symgraph import forks
from symgraph.compile.state import Arguments
from symgraph.device.base import Arrays, Device, Results
from symgraph.dtype import DTYPES
from symgraph.graph.basic import Apply
from symgraph.kernel.plan import Command, Invocation, Launch, Mark, Nodes, Plan, Port, Region, Repeat, Rows
from symgraph.link.thunks import ChoiceThunk, NativeThunk, Run, Thunk

EVENTS = 100_000  # the newest are kept for the trace
NAME_WIDTH = 90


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
        ops = dict.fromkeys(str(node.op) for node in self.nodes)
        return f"{self.kind}: {', '.join(ops)}"


class _Event(NamedTuple):
    entry: Entry
    start: float
    seconds: float


class Profile:
    """Where a function's time went, over all its calls. `print` it, or `save_trace` for Perfetto.

    `entries` has the totals of each command, `node_seconds` shares them out among the nodes of the optimised graph,
    and `compile_seconds` is by phase. `uploaded`, `downloaded` and `peak_memory` are bytes.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.calls = 0
        self.seconds = 0.0
        self.compile_seconds: dict[str, float] = defaultdict(float)
        self.uploaded = self.downloaded = self.transfers = self.peak_memory = 0
        self._entries: dict[tuple[str | Apply, ...], Entry] = {}  # by kind and nodes
        self._events: deque[_Event] = deque(maxlen=EVENTS)
        self._lock = forks.renewed_lock()  # calls take turns, or they would share their clocks

    @property
    def fct_callcount(self) -> int:
        """Theano's name for `calls`."""
        return self.calls

    @property
    def fct_call_time(self) -> float:
        """Theano's name for `seconds`."""
        return self.seconds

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
        entry.calls += 1
        entry.seconds += seconds
        entry.bytes += size
        self._events.append(_Event(entry, start, seconds))

    def timed_call(self, run: Callable[[Arguments], Results], arrays: Arguments) -> Results:
        """Kernels compile in the first call that needs them, which is not counted as its time."""
        with self._lock:
            began = time.perf_counter() - self.compile_seconds["kernels"]
            results = run(arrays)
            self.calls += 1
            self.seconds += time.perf_counter() - self.compile_seconds["kernels"] - began
            return results

    def timed_node(self, node: Apply, run: Callable[..., Results], *arguments: Any) -> Results:
        """Return `run(*arguments)`, and record it as the work of `node`. The last argument is the node's inputs."""
        began = time.perf_counter()
        results = run(*arguments)
        seconds = time.perf_counter() - began
        size = sum(getattr(value, "nbytes", 0) for value in (*arguments[-1], *results))
        reason = getattr(node.tag, "host_reason", None)
        kind = f"Python ({reason})" if reason else "Python"
        self.record(kind, "cpu", [node], began, seconds, size)
        return results

    def watch(self, thunk: Thunk) -> Run:
        """The thunk, recording into this profile."""
        if isinstance(thunk, NativeThunk):
            device = thunk.code.device
            thunk.prepare = lambda plan: Timed(plan, device, self)
            return thunk
        if isinstance(thunk, ChoiceThunk):  # it only passes values on
            return thunk
        node = thunk.node
        return lambda arrays: self.timed_node(node, thunk, arrays)

    def __str__(self) -> str:
        phases = [f"{phase} {1e3 * seconds:.1f}" for phase, seconds in self.compile_seconds.items() if seconds >= 5e-5]
        lines = [
            f"{self.name or 'function'}: {self.calls} calls, {1e6 * self.seconds / max(self.calls, 1):.1f} us each",
            f"compiling, in ms: {', '.join(phases)}",
            f"transfers: {self.transfers}, {self.uploaded} bytes up and {self.downloaded} down",
            f"peak memory of temporaries and outputs: {self.peak_memory} bytes",
            f"{'share':>6} {'us/call':>10} {'calls':>7} {'GB/s':>7}  {'device':10} what",
        ]
        entries = self.entries
        total = sum(entry.seconds for entry in entries) or 1
        lines += [_table_row(entry, total) for entry in entries]
        return "\n".join(lines)

    def summary(self, file: TextIO | None = None) -> None:
        """Print the table."""
        print(self, file=file or sys.stdout)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the newest commands in the Trace Event format, which Perfetto opens. Each device is a track."""
        events = list(self._events)
        origin = min((event.start for event in events), default=0)
        devices = dict.fromkeys(entry.device for entry in self.entries)
        tracks = {device: number for number, device in enumerate(devices, 1)}
        trace = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": device}}
            for device, number in tracks.items()
        ]
        for entry, start, seconds in events:
            lines = dict.fromkeys(str(node.line) for node in entry.nodes if node.line)
            event = {
                "ph": "X",
                "name": entry.name,
                "pid": 1,
                "tid": tracks[entry.device],
                "args": {"lines": list(lines)},
                "ts": 1e6 * (start - origin),
                "dur": 1e6 * seconds,
            }
            trace.append(event)
        with open(path, "w") as file:
            json.dump({"traceEvents": trace}, file)


def _table_row(entry: Entry, total_seconds: float) -> str:
    share = entry.seconds / total_seconds
    microseconds = 1e6 * entry.seconds / entry.calls
    rate = entry.bytes / max(entry.seconds, 1e-9) / 1e9
    name = entry.name
    if len(name) > NAME_WIDTH:
        name = name[: NAME_WIDTH - 3] + "..."
    row = f"{share:6.1%} {microseconds:10.1f} {entry.calls:7} {rate:7.1f}  {entry.device:10} {name}"
    if entry.nodes and (line := entry.nodes[-1].line):
        row += f"  [{os.path.basename(line.file)}:{line.number}]"
    return row


class _Work(NamedTuple):
    """What a profile says of one command."""

    kind: str
    nodes: Sequence[Apply]
    bytes: int


class Timed:
    """An executable that reads the device's clock between commands."""

    def __init__(self, plan: Plan, device: Device, profile: Profile) -> None:
        began = time.perf_counter()
        self.stopwatch = device.stopwatch(len(plan.commands) + 1)
        self.executable = device.prepare(plan.with_marks(self.stopwatch))
        profile.compile_seconds["kernels"] += time.perf_counter() - began
        self.plan = plan
        self.device = device
        self.profile = profile
        self.work = [
            _Work(_kind(command), [node for node in command.nodes if isinstance(node, Apply)], _traffic(command))
            for command in plan.commands
        ]
        fresh = sum(_size(out) for out in plan.outputs if out.reuses is None)
        profile.peak_memory = max(profile.peak_memory, plan.arena + fresh)

    def __call__(self, arrays: Arrays, slots: Sequence[int]) -> Results:
        profile = self.profile
        began = time.perf_counter()
        results = self.executable(arrays, slots)
        marks = self.stopwatch.read()
        for k, work in enumerate(self.work):
            seconds = marks[k + 1] - marks[k]
            profile.record(work.kind, self.device.name, work.nodes, began + marks[k], seconds, work.bytes)
        if not self.device.traits.shares_host_memory:
            uploads = _host_sizes(self.plan.inputs)
            downloads = _host_sizes(self.plan.outputs)
            profile.transfers += len(uploads) + len(downloads)
            profile.uploaded += sum(uploads)
            profile.downloaded += sum(downloads)
        return results

    def resized(self, unknowns: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> None:
        """A profile counts bytes, so it has a plan for each size."""

    def shortcut(self, arrays: Arrays) -> None:
        return None

    def sources(self) -> list[tuple[Nodes, str]]:
        return self.executable.sources()


_KINDS = {Launch: "kernel", Rows: "row chain", Repeat: "loop"}


def _kind(command: Command) -> str:
    return command.routine.name if isinstance(command, Invocation) else _KINDS[type(command)]


def _size(array: Port | Region) -> int:
    return math.prod(array.shape) * array.dtype.size


def _host_sizes(ports: Iterable[Port | None]) -> list[int]:
    return [_size(port) for port in ports if port is not None and port.on_host]


def _traffic(command: Command) -> int:
    """The bytes that a command must read and write."""
    if isinstance(command, Invocation):
        return sum(map(_size, command.routine.operands().values()))
    if isinstance(command, Mark):
        return 0
    if isinstance(command, Repeat):
        return command.times * sum(map(_traffic, command.body))
    if isinstance(command, Rows):
        return _touched(command.launches, private_slots={slot for slot, _ in command.private})
    return _touched([command], private_slots=set())


def _touched(launches: Sequence[Launch], private_slots: set[int]) -> int:
    """An array counts once if it is read and once if it is written, whichever of the launches do so."""
    sizes = {}
    for launch in launches:
        for k, operand in enumerate(launch.operands):
            dtype = launch.body.dtypes[k]
            if dtype and operand.slot not in private_slots:
                count = math.prod(n for n, stride in zip(launch.extents, operand.strides, strict=True) if stride)
                is_written = k in launch.body.writes
                sizes[operand.base, operand.slot, operand.offset, is_written] = count * DTYPES[dtype].size
    return sum(sizes.values())
