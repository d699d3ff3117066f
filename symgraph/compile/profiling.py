"""What `function(..., profile=True)` records."""

from __future__ import annotations

import json
import os
import sys
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TextIO

import numpy as np

from symgraph import forks
from symgraph.compile import profile_text, workload
from symgraph.compile.entries import Entry, Total, totals
from symgraph.compile.marking import Marked, Span
from symgraph.compile.state import Arguments
from symgraph.compile.workload import Held
from symgraph.device.base import Arrays, Results
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.kernel.plan import Nodes, Plan, Port
from symgraph.link.stepping import SteppingThunk
from symgraph.link.stretches import StretchThunk
from symgraph.link.thunks import ChoiceThunk, NativeThunk, Run, Thunk, preparation
from symgraph.ops.scan.op import is_loop

EVENTS = 100_000  # the newest are kept for the trace
ROWS = 12  # of each table that is printed


class _Event(NamedTuple):
    entry: Entry
    start: float
    seconds: float


class Profile:
    """Where a function's time and memory went. `print` it, or `save_trace` for Perfetto.

    `entries` has the totals of each step over all `calls`, the slowest first, and `by_line` and `by_op` add those up.
    `overhead` is the part of `seconds` that lay between steps. `binds` counts the plans made for new shapes, and
    `recompilations` those that needed further kernels; their time is in `compile_seconds`, which is by phase.
    `uploaded`, `downloaded` and `peak_memory` are bytes, and `alive_at_peak` lists the arrays behind the last.

    A step's first run on new shapes also pays for loading code and touching memory. Once it has run on them again,
    the first is counted as no longer than the second.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.calls = 0
        self.compile_seconds: dict[str, float] = defaultdict(float)
        self.binds = self.recompilations = self.segments = 0
        self.uploaded = self.downloaded = self.transfers = self.peak_memory = 0
        self.alive_at_peak: list[Held] = []
        self._entries: dict[tuple[object, ...], Entry] = {}  # by kind, loops and nodes
        self._between = Entry("overhead", "cpu", [])
        self._events: deque[_Event] = deque(maxlen=EVENTS)
        self._first_runs: dict[object, float] = {}  # the seconds of each that is yet to be repeated
        self._recorded = 0.0  # all the seconds that steps were seen to take
        self._own_seconds = 0.0  # spent in recording
        self._passed: dict[Variable, tuple[Callable[[], object], Held]] = {}  # this call's results so far, weakly
        self._lock = forks.renewed_lock()  # calls take turns, or they would share their clocks

    @property
    def seconds(self) -> float:
        """The time of all calls."""
        return self.overhead + sum(entry.seconds for entry in self._entries.values())

    @property
    def overhead(self) -> float:
        return self._between.seconds

    @property
    def is_cold(self) -> bool:
        """Whether some time is that of a first run, which has not been repeated."""
        return any(key is not self._between for key in self._first_runs)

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
    def by_line(self) -> list[Total]:
        """A total for each line of the user's, and for each set of lines that were fused. The slowest is first."""
        return totals(self.entries, lambda entry: tuple(entry.lines))

    @property
    def by_op(self) -> list[Total]:
        """A total for each kind of op, and for each set of ops that were fused. The slowest is first."""
        return totals(self.entries, lambda entry: tuple(entry.ops))

    @property
    def node_seconds(self) -> dict[Apply, float]:
        """Each step's time divided equally among its nodes, which is only a guess. A loop gets that of its body."""
        found: dict[Apply, float] = defaultdict(float)
        for entry in self.entries:
            nodes = entry.loops[:1] or entry.nodes
            inner = {node for outer in nodes if is_loop(outer) for node in toposort(outer.op.outputs)}
            nodes = [node for node in nodes if node not in inner]
            for node in nodes:
                found[node] += entry.seconds / len(nodes)
        return dict(found)

    def per_call(self, total: float) -> float:
        """The mean for one call of a total over all."""
        return total / max(self.calls, 1)

    # Recording

    def _now(self) -> float:
        """A clock that stands still while plans are made, and while the profile is written."""
        return time.perf_counter() - preparation.seconds - self._own_seconds

    @contextmanager
    def _writing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._own_seconds += time.perf_counter() - began

    def _entry(self, kind: str, device: str, nodes: Sequence[Apply], loops: Sequence[Apply] = ()) -> Entry:
        key = kind, tuple(loops), *nodes
        if key not in self._entries:
            self._entries[key] = Entry(kind, device, nodes, loops=loops)
        return self._entries[key]

    def _add(self, entry: Entry, start: float, seconds: float, size: int) -> None:
        entry.calls += 1
        entry.seconds += seconds
        entry.bytes += size
        self._recorded += seconds
        self._events.append(_Event(entry, start, seconds))

    def _settle(self, key: object, entry: Entry, seconds: float, is_first: bool) -> None:
        """Remember a first run of `key`, or take from the entry what that took beyond this later one."""
        if is_first:
            self._first_runs[key] = max(seconds, self._first_runs.get(key, 0))
        elif key in self._first_runs:
            excess = max(self._first_runs.pop(key) - seconds, 0)
            entry.seconds -= excess
            self.compile_seconds["warming up"] += excess

    def _note_memory(self, size: int, arrays: Sequence[Held]) -> None:
        """A step holds `size` bytes, among them `arrays`, beside what earlier ones have passed on."""
        earlier = {id(value): held for alive, held in self._passed.values() if (value := alive()) is not None}
        size += sum(held.bytes for held in earlier.values())
        if size > self.peak_memory:
            self.peak_memory = size
            self.alive_at_peak = sorted([*earlier.values(), *arrays], key=lambda held: -held.bytes)

    def _pass_on(self, variables: Sequence[Variable], values: Sequence[object], given: Sequence[object]) -> None:
        for variable, value in zip(variables, values, strict=False):
            if isinstance(value, np.ndarray | GpuArray) and not _is_among(value, given):
                held = Held(variable.owner, value.dtype.name, value.shape, value.nbytes)
                self._passed[variable] = weakref.ref(value), held

    def record(self, kind: str, device: str, nodes: Sequence[Apply], start: float, seconds: float, size: int) -> None:
        """Add one run of a step, which read and wrote `size` bytes."""
        self._add(self._entry(kind, device, nodes), start, seconds, size)

    def timed_call(self, run: Callable[[Arguments], Results], arrays: Arguments) -> Results:
        """Return `run(arrays)`, and count it as a call. Binding and compiling are not part of its time."""
        with self._lock:
            binds = preparation.binds
            recompilations = preparation.recompilations
            preparing = preparation.seconds
            self._passed.clear()
            began = self._now() - self._recorded
            results = run(arrays)
            between = max(self._now() - self._recorded - began, 0)
            self.calls += 1
            self._between.seconds += between
            self._settle(self._between, self._between, between, is_first=preparation.binds > binds)
            self.binds += preparation.binds - binds
            self.recompilations += preparation.recompilations - recompilations
            self.compile_seconds["kernels"] += preparation.seconds - preparing
            return results

    def timed_node(self, node: Apply, run: Callable[..., Results], *arguments: Any) -> Results:
        """Return `run(*arguments)`, and record it as the work of `node`. The last argument is the node's inputs."""
        reason = getattr(node.tag, "host_reason", None)
        return self._timed(self._entry(f"Python ({reason})" if reason else "Python", "cpu", [node]), run, *arguments)

    def _timed(self, entry: Entry, run: Callable[..., Results], *arguments: Any) -> Results:
        binds = preparation.binds
        start = time.perf_counter()
        began = self._now()
        results = run(*arguments)
        seconds = self._now() - began
        with self._writing():
            self._add(entry, start, seconds, sum(getattr(value, "nbytes", 0) for value in (*arguments[-1], *results)))
            self._settle(entry, entry, seconds, is_first=preparation.binds > binds or entry.calls == 1)
            self._pass_on(entry.nodes[0].outputs, results, arguments[-1])
            self._note_memory(0, [])
        return results

    def watch(self, thunk: Thunk) -> Run:
        """The thunk, recording into this profile."""
        if isinstance(thunk, ChoiceThunk):  # it only passes values on
            return thunk
        if isinstance(thunk, NativeThunk):
            self.segments += 1
            thunk.prepare = lambda plan, sizes: Timed(plan, sizes, thunk, self)
            return thunk
        node = thunk.node
        if isinstance(thunk, StretchThunk):
            self.segments += 1
            native = thunk.native
            native.prepare = lambda plan, sizes: Timed(plan, sizes, native, self, loop=node)
            return thunk
        if isinstance(thunk, SteppingThunk):
            device = thunk.native.code.device.name
            return lambda arrays: self._timed(self._entry("loop", device, [node]), thunk, arrays)
        return lambda arrays: self.timed_node(node, thunk, arrays)

    # Reading

    def __str__(self) -> str:
        return profile_text.text(self, ROWS)

    def summary(self, file: TextIO | None = None, rows: int | None = ROWS) -> None:
        """Print the tables, each with at most `rows` rows. None prints them all."""
        print(profile_text.text(self, rows), file=file or sys.stdout)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the newest steps in the Trace Event format, which Perfetto opens. Each device is a track."""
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
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": trace}, file)


def _is_among(value: object, given: Sequence[object]) -> bool:
    """Whether a result is one of the arguments, or NumPy's view of one."""
    if isinstance(value, np.ndarray):
        return any(isinstance(other, np.ndarray) and np.may_share_memory(value, other) for other in given)
    return any(value is other for other in given)


class Timed:
    """An executable that reads the device's clock between commands, and records into a profile.

    `loop` is the graph's own node, if the thunk runs a copy of it.
    """

    def __init__(
        self, plan: Plan, sizes: Sequence[int], thunk: NativeThunk, profile: Profile, loop: Apply | None = None
    ) -> None:
        self.plan = plan
        self.profile = profile
        self.code = thunk.code
        self.marked = Marked(plan, self.code.device, workload.arithmetic(thunk.planner, sizes))
        self.executable = self.code.device.prepare(self.marked.plan)
        self._originals = {} if loop is None else dict.fromkeys(self.code.segment.nodes, loop)
        alive = workload.alive_at_peak(thunk.planner, sizes, plan)
        self._alive = [held._replace(node=self._original(held.node)) if held.node else held for held in alive]
        fresh = sum(workload.size_of(out) for out in plan.outputs if out.reuses is None)
        self._memory = plan.arena + sum(plan.annexes) + fresh
        self._entries: dict[Span, Entry] = {}

    def _original(self, node: Apply) -> Apply:
        return self._originals.get(node, node)

    def __call__(self, arrays: Arrays, slots: Sequence[int]) -> Results:
        profile = self.profile
        began = time.perf_counter()
        results = self.executable(arrays, slots)
        if isinstance(self.code.device, GpuContext):  # the wait is part of the call, and reading the marks is not
            self.code.device.synchronize()
        with profile._writing():
            for span, start, seconds in self.marked.times(self.marked.stopwatch.read()):
                self._record(span, began + start, seconds)
            profile._note_memory(self._memory, self._alive)
            fresh = [k for k, port in enumerate(self.plan.outputs) if port.reuses is None]
            if not self._originals:
                profile._pass_on([self.code.segment.outputs[k] for k in fresh], [results[k] for k in fresh], ())
            if not self.code.target.shares_host_memory:
                uploads = _host_sizes(self.plan.inputs)
                downloads = _host_sizes(self.plan.outputs)
                profile.transfers += len(uploads) + len(downloads)
                profile.uploaded += sum(uploads)
                profile.downloaded += sum(downloads)
        return results

    def _record(self, span: Span, start: float, seconds: float) -> None:
        is_first = span not in self._entries
        if is_first:
            nodes = list(map(self._original, span.nodes))
            loops = list(map(self._original, span.loops))
            self._entries[span] = self.profile._entry(span.kind, self.code.device.name, nodes, loops)
        entry = self._entries[span]
        self.profile._add(entry, start, seconds, span.bytes)
        self.profile._settle(span, entry, seconds, is_first)
        for flops, dtype in span.arithmetic:
            entry.flops[dtype] = entry.flops.get(dtype, 0) + flops

    def resized(self, unknowns: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> None:
        """A profile counts bytes, so it has a plan for each size."""

    def shortcut(self, arrays: Arrays) -> None:
        return None

    def sources(self) -> list[tuple[Nodes, str]]:
        return self.executable.sources()


def _host_sizes(ports: Iterable[Port | None]) -> list[int]:
    return [workload.size_of(port) for port in ports if port is not None and port.on_host]
