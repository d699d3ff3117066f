"""A whole graph as a callable."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symgraph.graph.basic import Constant, Variable
from symgraph.graph.interpret import Interpreter
from symgraph.link.code import Options, generate
from symgraph.link.partition import Segment, partition
from symgraph.link.thunks import NativeThunk, PythonThunk, checked_run


class Reference:
    """The reference linker: one `perform` for each node, and no kernels."""

    overwritten: Sequence[int] = ()
    only: NativeThunk | None = None

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], run: Any = checked_run) -> None:
        self.outputs, self.interpreter = list(outputs), Interpreter(inputs, outputs, run)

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
        last_use = {v: k for k, segment in enumerate(self.segments) for v in (*segment.inputs, *segment.outputs)}
        self._steps = [
            (
                thunk,
                [cells[v] for v in segment.inputs],
                [cells[v] for v in segment.outputs],
                [cells[v] for v in (*segment.inputs, *segment.outputs) if last_use[v] == k and v not in read_at_end],
            )
            for k, (thunk, segment) in enumerate(zip(self.thunks, self.segments, strict=True))
        ]
        # Only a kernel's result is known to be new; a Python op may return a view of anything.
        fresh = {v for s in self.segments if s.device for v in s.outputs}
        self._results: list[tuple[int, Any]] = []
        for variable in outputs:
            self._results.append((cells[variable], None if variable in fresh else variable.type.copy_value))
            fresh.discard(variable)
        self.only = self._sole_thunk(inputs, outputs)

    def _thunk(self, segment: Segment, updates: Mapping[Variable, Variable], options: Options) -> Callable[..., Any]:
        if segment.device is None:
            return PythonThunk(segment.nodes[0], segment.inputs)
        return NativeThunk(generate(segment, updates, options))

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
        for thunk, sources, targets, dead in self._steps:
            for k, value in zip(targets, thunk([cells[k] for k in sources]), strict=True):
                cells[k] = value
            for k in dead:
                cells[k] = None
        return [cells[k] if copy is None else copy(cells[k]) for k, copy in self._results]
