"""Put marks between the commands of a plan, and say what work lies between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from symgraph.compile.workload import Arithmetic, parts, traffic
from symgraph.device.base import Device
from symgraph.errors import Blamed
from symgraph.graph.basic import Apply
from symgraph.kernel.plan import Command, Invocation, Launch, Mark, Plan, Repeat, Rows, Stopwatch
from symgraph.ops.scan.op import is_loop


@dataclass(eq=False)
class Span:
    """Neighbouring commands for the same nodes, between the marks `first` and `last`.

    A loop may have marks in its body too. Its `inner` spans then stand in for it, and `loops` lists those around each.
    """

    first: int
    last: int
    kind: str
    nodes: list[Apply]
    loops: tuple[Apply, ...]
    bytes: int
    calls_library: bool
    arithmetic: list[Arithmetic] = field(default_factory=list)
    inner: list[Span] = field(default_factory=list)


def _nodes(command: Command) -> list[Apply]:
    return list(dict.fromkeys(node for part in parts(command) for node in part.nodes if isinstance(node, Apply)))


def _loop_of(command: Command) -> Apply | None:
    """The user's loop that a command repeats the steps of."""
    node = command.nodes[0] if isinstance(command, Repeat) and command.times > 1 else None
    return node if isinstance(node, Apply) and is_loop(node) else None


def _kind(commands: Sequence[Command]) -> str:
    """An op's own loops, such as that over the pieces of a convolution, go by what they repeat."""
    kinds = []
    for command in commands:
        if _loop_of(command):
            return "loop"
        if isinstance(command, Repeat) and command.times == 1:
            return "branch"
        for part in parts(command):
            if isinstance(part, Invocation):
                kinds.append(part.routine.name)
            elif isinstance(part, Launch | Rows):
                kinds.append("kernel" if isinstance(part, Launch) else "row chain")
    return " + ".join(dict.fromkeys(kinds))


class Marked:
    """`plan` has marks of the `stopwatch` between its commands, and `spans` says what those enclose.

    On a device that queues its work, a mark would stop a loop from running by itself, so loops have none inside.
    """

    def __init__(self, plan: Plan, device: Device, arithmetic: Mapping[Blamed | None, Arithmetic]) -> None:
        self._opens_loops = not device.traits.queued
        bodies = [part.body for command in plan.commands for part in parts(command) if isinstance(part, Repeat)]
        self._marks = len(plan.commands) + 1
        spare = sum(len(body) + 1 for body in bodies) if self._opens_loops else 0
        self.stopwatch: Stopwatch = device.stopwatch(self._marks + spare)
        commands, self.spans = self._spans(plan.commands, first=0, loops=(), times=1)
        self.plan = plan._replace(commands=commands).with_marks(self.stopwatch)
        self._assign(arithmetic)

    def _is_opened(self, command: Command) -> bool:
        return self._opens_loops and isinstance(command, Repeat) and not command.parallel and bool(_loop_of(command))

    def _spans(
        self, commands: Sequence[Command], first: int, loops: tuple[Apply, ...], times: int
    ) -> tuple[list[Command], list[Span]]:
        """The commands with marks in their loops, and their spans. They run `times` times; 0 if that is not known."""
        marked: list[Command] = []
        spans = []
        for _, group in groupby(commands, lambda command: id(command) if _loop_of(command) else _nodes(command)):
            run = list(group)
            calls_library = any(isinstance(part, Invocation) for command in run for part in parts(command))
            size = sum(traffic(command, times) for command in run)
            start = first + len(marked)
            span = Span(start, start + len(run), _kind(run), _nodes(run[0]), loops, size, calls_library)
            if self._is_opened(run[0]):  # this recurses only as deep as the user's loops are nested
                run = [self._open(run[0], span, times)]
            marked += run
            spans.append(span)
        return marked, spans

    def _open(self, loop: Command, span: Span, times: int) -> Repeat:
        node = _loop_of(loop)
        assert isinstance(loop, Repeat) and node is not None
        first = self._marks
        self._marks += len(loop.body) + 1
        runs = times * loop.times if loop.stop is None else 0
        commands, span.inner = self._spans(loop.body, first, (*span.loops, node), runs)
        body: list[Command] = [Mark(self.stopwatch, first)]
        for number, command in enumerate(commands, first + 1):
            body += [command, Mark(self.stopwatch, number)]
        return loop._replace(body=body)

    def _assign(self, arithmetic: Mapping[Blamed | None, Arithmetic]) -> None:
        """A node's products go to the one of its spans that is likeliest to do them."""
        spans = list(self.spans)
        for span in spans:
            spans += span.inner
        ranked = sorted((span for span in spans if not span.inner), key=lambda span: (span.calls_library, span.bytes))
        homes: dict[Blamed | None, Span] = {node: span for span in ranked for node in span.nodes}
        for node, work in arithmetic.items():
            if node in homes:
                homes[node].arithmetic.append(work)

    def times(self, marks: Sequence[float]) -> Iterator[tuple[Span, float, float]]:
        """Each span of a run, with its start and its seconds. `marks` are what the stopwatch read.

        The marks in a loop keep only its last step, so the loop's time is divided as that step's was.
        """
        stack = [(span, marks[span.first], marks[span.last] - marks[span.first]) for span in reversed(self.spans)]
        while stack:
            span, start, seconds = stack.pop()
            if not span.inner:
                yield span, start, seconds
                continue
            lengths = [marks[part.last] - marks[part.first] for part in span.inner]
            if not sum(lengths):  # the step was shorter than a tick of the clock
                lengths = [1] * len(lengths)
            scale = seconds / sum(lengths)
            end = start + seconds
            for part, length in reversed(list(zip(span.inner, lengths, strict=True))):
                end -= scale * length
                stack.append((part, end, scale * length))
