"""A whole graph as a callable."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import InnerGraphOp
from symgraph.link.code import Options, generate
from symgraph.link.partition import Segment, partition
from symgraph.link.thunks import NativeThunk, PythonThunk, checked_run
from symgraph.ops.ifelse import IfElse


class Reference:
    """The reference linker: one `perform` for each node, and no kernels."""

    overwritten: Sequence[int] = ()
    only: NativeThunk | None = None

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], run: Any = checked_run) -> None:
        self.outputs, self.interpreter = list(outputs), Interpreter(inputs, outputs, run)

    def record_into(self, profile: Any) -> None:
        run = self.interpreter.run
        self.interpreter.run = lambda node, inputs: profile.timed_node(node, run, node, inputs)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        return [v.type.copy_value(value) for v, value in zip(self.outputs, self.interpreter(arrays), strict=True)]


class Program:
    """Thunks, and the cells that pass values between them. No output shares memory with an input or another output.

    `updates` maps an output's position to that of the input which it replaces. The caller must own the inputs listed
    in `overwritten`: their new values are written over them, once nothing can fail.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[int, int] | None = None,
        options: Options = Options(),  # noqa: B008
    ) -> None:
        self.outputs, self.options = list(outputs), options
        self.segments = partition(inputs, outputs)
        read_at_end = set(outputs)
        # A Python op may return a view of what it reads, which would then change under the last segment.
        exposed = read_at_end.union(*(s.inputs for s in self.segments if s.device is None))
        replaced = {outputs[new]: inputs[old] for new, old in (updates or {}).items() if inputs[old] not in exposed}
        self.thunks = [self._thunk(s, replaced if s is self.segments[-1] else {}, options) for s in self.segments]
        self.overwritten: Sequence[int] = []
        if self.thunks and isinstance(last := self.thunks[-1], NativeThunk):
            old = set(last.code.overwrites.values())
            gone = {v for v, buffer in zip(last.code.segment.inputs, last.code.inputs, strict=True) if buffer in old}
            self.overwritten = [k for k, variable in enumerate(inputs) if variable in gone]

        cells = {variable: k for k, variable in enumerate(inputs)}
        for variable in [*(v for s in self.segments for v in (*s.inputs, *s.outputs)), *outputs]:
            cells.setdefault(variable, len(cells))
        self._start = [v.data if isinstance(v, Constant) else None for v in list(cells)[len(inputs) :]]
        dead = _last_uses(self.segments, read_at_end)
        self._steps = [
            (thunk, [cells[v] for v in segment.inputs], [cells[v] for v in segment.outputs], [cells[v] for v in done])
            for thunk, segment, done in zip(self.thunks, self.segments, dead, strict=True)
        ]
        self._lazy = {cells[v]: k for k, segment in enumerate(self.segments) if segment.lazy for v in segment.outputs}
        # Only a kernel's result is known to be new; a Python op may return a view of anything.
        fresh = {v for s in self.segments if s.device for v in s.outputs}
        self._results: list[tuple[int, Any]] = []
        for variable in outputs:
            self._results.append((cells[variable], None if variable in fresh else variable.type.copy_value))
            fresh.discard(variable)
        self.only = self._sole_thunk(inputs, outputs)

    def _thunk(self, segment: Segment, updates: Mapping[Variable, Variable], options: Options) -> Callable[..., Any]:
        if segment.device is not None:
            return NativeThunk(generate(segment, updates, options))
        node = segment.nodes[0]
        if isinstance(node.op, IfElse):
            return Choice(node, segment.inputs)
        if isinstance(node.op, InnerGraphOp):  # Python drives the op, but its inner graph is compiled
            op = copy.copy(node.op)
            op.perform = node.op.linked(partial(Program, options=options))
            node = node.clone_with_new_inputs(node.inputs)
            node.op = op
        return PythonThunk(node, segment.inputs)

    def _sole_thunk(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> NativeThunk | None:
        """The thunk that is the whole program, taking its inputs and giving its outputs in order."""
        if len(self.thunks) == 1 and isinstance(self.thunks[0], NativeThunk):
            if (self.segments[0].inputs, self.segments[0].outputs) == (list(inputs), list(outputs)):
                return self.thunks[0]
        return None

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        if self.only is not None:
            return self.only(arrays)
        cells = [*arrays, *self._start]
        for thunk, sources, targets, dead in self._on_demand(cells) if self._lazy else self._steps:
            for k, value in zip(targets, thunk([cells[k] for k in sources]), strict=True):
                cells[k] = value
            for k in dead:
                cells[k] = None
        return [cells[k] if duplicate is None else duplicate(cells[k]) for k, duplicate in self._results]

    def record_into(self, profile: Any) -> None:
        self._steps = [(profile.watch(thunk), *cells) for thunk, *cells in self._steps]  # type: ignore[misc]

    def _on_demand(self, cells: Sequence[Any]) -> Iterator[Any]:
        """The steps to run, chosen as `cells` fill up: each lazy one just before the first that needs it."""
        done: set[int] = set()
        stack = [k for k, segment in enumerate(self.segments) if not segment.lazy][::-1]
        while stack:
            thunk, sources, _, _ = step = self._steps[stack[-1]]
            if isinstance(thunk, Choice):
                sources = [sources[k] for k in thunk.needs([cells[k] for k in sources])]
            waiting = (self._lazy[k] for k in sources if k in self._lazy and self._lazy[k] not in done)
            if (earlier := next(waiting, None)) is not None:
                stack.append(earlier)
            else:
                done.add(stack.pop())
                yield step


class Choice:
    """The thunk of an IfElse, which passes on the values of one branch. Those of the other may be missing."""

    def __init__(self, node: Apply, inputs: Sequence[Variable]) -> None:
        self.node = node
        self._positions = [inputs.index(variable) for variable in node.inputs]

    def needs(self, arrays: Sequence[Any]) -> list[int]:
        return [self._positions[k] for k in self.node.op.lazy_inputs(self.node, [arrays[self._positions[0]]])]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        # A constant arrives on the host, whatever the device.
        return [out.type.filter(arrays[k]) for out, k in zip(self.node.outputs, self.needs(arrays)[1:], strict=True)]


def _last_uses(segments: Sequence[Segment], kept: set[Variable]) -> list[list[Variable]]:
    """For each segment, the variables that nothing needs once it has run. A lazy one may run as late as its readers."""
    last: dict[Variable, int] = {}
    for k, segment in reversed(list(enumerate(segments))):
        latest = max(last.get(v, k) for v in segment.outputs) if segment.lazy else k
        for variable in (*segment.inputs, *segment.outputs):
            last[variable] = max(latest, last.get(variable, k))
    found: list[list[Variable]] = [[] for _ in segments]
    for variable, k in last.items():
        found[k] += [variable] * (variable not in kept)
    return found
