"""A whole graph as a callable."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from symgraph.device.base import Results
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.interpret import Interpreter, NodeRunner
from symgraph.graph.op import InnerGraphOp
from symgraph.link.code import Options, generate
from symgraph.link.compounds import CompoundThunk, in_parts
from symgraph.link.in_place import label
from symgraph.link.partition import Segment, has_branches, has_compounds, partition, stretch_device
from symgraph.link.speculation import SpeculativeThunk, with_lengths
from symgraph.link.stepping import SteppingThunk, stepping_device
from symgraph.link.stretches import StretchThunk
from symgraph.link.thunks import ChoiceThunk, InnerGraphThunk, NativeThunk, PythonThunk, Run, Thunk, checked_run
from symgraph.ops.ifelse import IfElse
from symgraph.ops.scan.op import is_loop


class Recorder(Protocol):
    """What a program needs of a profile."""

    def watch(self, thunk: Thunk, /) -> Run:
        """What to call in place of the thunk, so that its work is recorded."""

    def timed_node(self, node: Apply, run: Callable[..., Any], /, *arguments: Any) -> Sequence[object]:
        """Return `run(*arguments)`, and record it as the work of `node`. The last argument is the node's inputs."""


class Runnable(Protocol):
    """What a mode links a graph into, and `function` runs: a `Program`, a `Reference`, or DebugMode's checker."""

    @property
    def only(self) -> NativeThunk | None:
        """The thunk that is the whole program, if there is one. It may be called in the program's place."""

    @property
    def overwritten(self) -> Sequence[int]:
        """The positions of the inputs that a call writes over, which the caller must own."""

    def __call__(self, arrays: Sequence[object], /) -> Results:
        """The outputs' values, given the inputs'. No output shares memory with another, or with an intact input."""

    def record_into(self, profile: Recorder, /) -> None:
        """Time every later call."""


class _HigherFloors:
    """What programs can do only with the help of higher floors. `symgraph/__init__.py` fills it in."""

    listing: Callable[[Program | Reference, bool | str], str]


higher_floors = _HigherFloors()


class Reference:
    """The reference linker: one `perform` for each node, and no kernels."""

    overwritten: Sequence[int] = ()
    only: NativeThunk | None = None

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], run: NodeRunner = checked_run) -> None:
        self.outputs = list(outputs)
        self.interpreter = Interpreter(inputs, outputs, run)

    def __call__(self, arrays: Sequence[object]) -> Results:
        values = self.interpreter(arrays)
        return [variable.type.copy_value(value) for variable, value in zip(self.outputs, values, strict=True)]

    def record_into(self, profile: Recorder) -> None:
        run = self.interpreter.run
        self.interpreter.run = lambda node, inputs: profile.timed_node(node, run, node, inputs)

    def listing(self, source: bool | str = False) -> str:
        """The nodes in running order. There are no kernels, so `source` adds nothing."""
        return higher_floors.listing(self, source)

    def __str__(self) -> str:
        return self.listing()


class _Stage:
    """A thunk in its program: the cells that it reads, those that it fills, and those that are then emptied."""

    __slots__ = ("dead", "run", "sources", "targets", "thunk")

    def __init__(self, thunk: Thunk, sources: list[int], targets: list[int], dead: list[int]) -> None:
        self.thunk = thunk
        self.run: Run = thunk  # or a profile's wrapper
        self.sources = sources
        self.targets = targets
        self.dead = dead


class Program:
    """A graph, cut into `segments`, with a thunk for each. A call passes values between them in a list of cells.

    `updates` maps an output's position to that of the input which it replaces. The caller must own the inputs listed
    in `overwritten`: their new values are written over them, once nothing can fail. Apart from that, no output shares
    memory with an input or another output.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[int, int] | None = None,
        options: Options = Options(),  # noqa: B008
    ) -> None:
        self.outputs = list(outputs)
        self.options = options
        self.segments = partition(inputs, outputs, options.compounds, options.speculates)
        replaceable = self._replaceable(inputs, updates or {})
        self.thunks = [self._thunk(segment, {}) for segment in self.segments[:-1]]
        self.thunks += [self._thunk(segment, replaceable) for segment in self.segments[-1:]]
        self.overwritten = self._overwritten(inputs)
        self.only = self._sole_thunk(inputs)

        cells = self._number_cells(inputs)
        self._start = [v.data if isinstance(v, Constant) else None for v in list(cells)[len(inputs) :]]
        self._stages: list[_Stage] = []
        self._lazy: dict[int, _Stage] = {}  # by cell, the stage that fills it on demand
        self._eager: list[_Stage] = []
        last_uses = _last_uses(self.segments, set(outputs))
        for thunk, segment, dead in zip(self.thunks, self.segments, last_uses, strict=True):
            sources = [cells[variable] for variable in segment.inputs]
            targets = [cells[variable] for variable in segment.outputs]
            stage = _Stage(thunk, sources, targets, [cells[variable] for variable in dead])
            self._stages.append(stage)
            if segment.lazy:
                self._lazy.update(dict.fromkeys(targets, stage))
            else:
                self._eager.append(stage)

        # Only a kernel's result is known to be new; a Python op may return a view of anything.
        fresh = {variable for segment in self.segments if segment.device for variable in segment.outputs}
        self._results: list[tuple[int, Callable[[object], object] | None]] = []  # a cell, and how to copy its value
        for variable in outputs:
            self._results.append((cells[variable], None if variable in fresh else variable.type.copy_value))
            fresh.discard(variable)

    def _replaceable(self, inputs: Sequence[Variable], updates: Mapping[int, int]) -> dict[Variable, Variable]:
        """For each output that the last segment may write over an input, that input."""
        exposed = set(self.outputs)
        for segment in self.segments:
            if segment.device is None:  # it may return a view of what it reads, which would then change under us
                exposed.update(segment.inputs)
        return {self.outputs[new]: inputs[old] for new, old in updates.items() if inputs[old] not in exposed}

    def _native(self, segment: Segment, replaceable: Mapping[Variable, Variable]) -> NativeThunk:
        is_compound = any(map(has_compounds, segment.nodes))
        code = generate(in_parts(segment) if is_compound else with_lengths(segment), replaceable, self.options)
        for node, inplace in code.in_place.items():
            label(node, inplace)
        if is_compound:
            return CompoundThunk(code, segment, partial(_without_compounds, segment, self.options))
        if segment.trims or any(map(has_branches, segment.nodes)):
            steered = self.options._replace(speculates=False)
            return SpeculativeThunk(code, segment, partial(Program, segment.inputs, segment.outputs, options=steered))
        return NativeThunk(code)

    def _thunk(self, segment: Segment, replaceable: Mapping[Variable, Variable]) -> Thunk:
        if segment.device is not None:
            return self._native(segment, replaceable)
        [node] = segment.nodes
        is_allowed = self.options.compounds or not has_compounds(node)
        is_allowed &= self.options.speculates or not has_branches(node)
        if is_loop(node) and is_allowed and (device := stretch_device(node)):
            return StretchThunk(node, segment.inputs, device, partial(self._native, replaceable={}))
        if is_loop(node) and not has_compounds(node) and (device := stepping_device(node)):
            return SteppingThunk(node, segment.inputs, device, self.options)
        if isinstance(node.op, IfElse):
            return ChoiceThunk(node, segment.inputs)
        if isinstance(node.op, InnerGraphOp):
            return InnerGraphThunk(node, segment.inputs, node.op.linked(partial(Program, options=self.options)))
        return PythonThunk(node, segment.inputs)

    def _overwritten(self, inputs: Sequence[Variable]) -> Sequence[int]:
        if not self.thunks or not isinstance(last := self.thunks[-1], NativeThunk):
            return []
        code = last.code
        reused = set(code.overwrites.values())
        gone = {variable for variable, buffer in zip(code.segment.inputs, code.inputs, strict=True) if buffer in reused}
        return [k for k, variable in enumerate(inputs) if variable in gone]

    def _sole_thunk(self, inputs: Sequence[Variable]) -> NativeThunk | None:
        """The thunk that is the whole program, taking its inputs and giving its outputs in order."""
        if len(self.thunks) != 1 or not isinstance(thunk := self.thunks[0], NativeThunk):
            return None
        if isinstance(thunk, SpeculativeThunk):  # a caller of its shortcut would not try the other way
            return None
        segment = thunk.code.segment
        return thunk if segment.inputs == list(inputs) and segment.outputs == self.outputs else None

    def _number_cells(self, inputs: Sequence[Variable]) -> dict[Variable, int]:
        """A cell for each variable that passes between thunks. The inputs' come first."""
        cells = {variable: k for k, variable in enumerate(inputs)}
        passed = [variable for segment in self.segments for variable in (*segment.inputs, *segment.outputs)]
        for variable in (*passed, *self.outputs):
            cells.setdefault(variable, len(cells))
        return cells

    def __call__(self, arrays: Sequence[object]) -> Results:
        if self.only is not None:
            return self.only(arrays)
        cells = [*arrays, *self._start]
        stages = self._on_demand(cells) if self._lazy else self._stages
        for stage in stages:
            run = stage.run
            for k, value in zip(stage.targets, run([cells[k] for k in stage.sources]), strict=True):
                cells[k] = value
            for k in stage.dead:
                cells[k] = None
        return [cells[k] if duplicate is None else duplicate(cells[k]) for k, duplicate in self._results]

    def _on_demand(self, cells: Sequence[object]) -> Iterator[_Stage]:
        """The stages to run, chosen as `cells` fill up: each lazy one just before the first that needs it."""
        done: set[_Stage] = set()
        stack = self._eager[::-1]
        while stack:
            stage = stack[-1]
            needed = stage.sources
            if isinstance(stage.thunk, ChoiceThunk):
                needed = [needed[k] for k in stage.thunk.needs([cells[k] for k in needed])]
            for k in needed:
                if k in self._lazy and self._lazy[k] not in done:
                    stack.append(self._lazy[k])
                    break
            else:
                done.add(stack.pop())
                yield stage

    def record_into(self, profile: Recorder) -> None:
        for stage in self._stages:
            stage.run = profile.watch(stage.thunk)

    def listing(self, source: bool | str = False) -> str:
        """Each segment's steps, with the nodes that they compute.

        `source` adds each kernel's code: True for its device's own language, or "llvm", "cuda" or "opencl".
        """
        return higher_floors.listing(self, source)

    def __str__(self) -> str:
        return self.listing()


def _without_compounds(segment: Segment, options: Options) -> Run:
    """Another way to run a segment whose kernels have refused a compound value."""
    if options.compounds:
        return Program(segment.inputs, segment.outputs, options=options._replace(compounds=False))
    return Reference(segment.inputs, segment.outputs)


def _last_uses(segments: Sequence[Segment], kept: Container[Variable]) -> list[list[Variable]]:
    """For each segment, the variables that nothing needs once it has run."""
    last: dict[Variable, int] = {}
    for k, segment in reversed(list(enumerate(segments))):
        latest = k
        if segment.lazy:  # it may run as late as its readers
            latest = max(last.get(variable, k) for variable in segment.outputs)
        for variable in (*segment.inputs, *segment.outputs):
            last[variable] = max(latest, last.get(variable, k))
    dead: list[list[Variable]] = [[] for _ in segments]
    for variable, k in last.items():
        if variable not in kept:
            dead[k].append(variable)
    return dead
