"""A mode that checks the compiler: every rewrite and every kernel, against NumPy, on each call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgraph.compile.mode import MODES, Mode, Optimizer
from symgraph.compile.state import Arguments
from symgraph.device.base import Results
from symgraph.dtype import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, HALVES, widened
from symgraph.errors import built_at
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op, defines
from symgraph.link.program import Program, Recorder
from symgraph.link.thunks import NativeThunk, checked_run
from symgraph.ops.alloc import AllocEmpty
from symgraph.ops.sparse.type import is_sparse_value
from symgraph.opt.registry import REWRITES

__all__ = ["BadOptimization", "BadThunkOutput", "DebugMode", "DebugModeError"]

TOLERANCES: dict[str, float] = {
    BFLOAT16: 8e-2, FLOAT16: 1e-2, FLOAT32: 1e-3, COMPLEX64: 1e-3, FLOAT64: 1e-7, COMPLEX128: 1e-7,
}  # fmt: skip
STABILISED = 5e-2  # those rewrites exist because the expression as written loses its digits

Expected: TypeAlias = dict[Variable, object]  # by `perform`; None where there is no value, as in a branch not taken


class DebugModeError(Exception):
    """DebugMode found a value that changed."""


class BadOptimization(DebugModeError):
    """A rewrite changed a value."""


class BadThunkOutput(DebugModeError):
    """A kernel disagrees with its op's `perform`."""


class Replacement(NamedTuple):
    """What one rewrite did to one variable."""

    rewrite: str
    old: Variable
    new: Variable

    def check(self, expected: Expected, rounding: float) -> None:
        stabilises = self.rewrite in REWRITES and REWRITES[self.rewrite].phases == ("stabilize",)
        tolerance = max(STABILISED if stabilises else 0.0, rounding)
        change = _difference(expected[self.old], expected[self.new], tolerance, may_mend=True)
        if change:
            node = self.old.owner
            replaced = f"it replaced {node} with {self.new.owner or self.new}"
            raise BadOptimization(f"The rewrite {self.rewrite} changed a value: {replaced}. {change}{built_at(node)}")


class History:
    """Every replacement in a graph, on copies that later rewrites cannot alter."""

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.copies: dict[Variable, Variable] = {variable: variable for variable in fgraph.inputs}
        self.replacements: list[Replacement] = []

    def __call__(self, old: Variable, new: Variable, rewrite: str | None) -> None:
        for node in toposort([old, new], self.copies):
            copy = node.clone_with_new_inputs([self.copies.get(x, x) for x in node.inputs])
            self.copies.update(zip(node.outputs, copy.outputs, strict=True))
        if rewrite != "merge":
            self.replacements.append(Replacement(str(rewrite), self.copies[old], self.copies.get(new, new)))


class DebugMode(Mode):
    """Run the kernels beside the reference linker, and raise an error that names the rewrite or kernel at fault.

    A rewrite may turn a NaN or infinity into anything. Ops run several times, so their side effects repeat.
    """

    def __init__(self, optimizer: Optimizer = "fast_run", **ignored: object) -> None:
        super().__init__("cvm", optimizer)

    def optimize(self, fgraph: FunctionGraph) -> None:
        fgraph.on_replace = History(fgraph)
        super().optimize(fgraph)

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Checked:
        return Checked(fgraph, self)


class Checked:
    """A program whose every call is checked. It overwrites no input, since `perform` must read them afterwards."""

    overwritten: Sequence[int] = ()
    only: NativeThunk | None = None

    def __init__(self, fgraph: FunctionGraph, mode: Mode) -> None:
        self.fgraph = fgraph
        self.options = mode.options
        self.replacements = fgraph.on_replace.replacements if isinstance(fgraph.on_replace, History) else []
        self.program = self._link(fgraph.outputs)

    def _link(self, outputs: Sequence[Variable]) -> Program:
        return Program(self.fgraph.inputs, outputs, options=self.options)

    def __str__(self) -> str:
        return str(self.program)

    def record_into(self, profile: Recorder) -> None:
        self.program.record_into(profile)

    def __call__(self, arrays: Arguments) -> Results:
        results = self.program(arrays)
        rewritten = [variable for step in self.replacements for variable in (step.old, step.new)]
        expected: Expected = dict(zip(self.fgraph.inputs, arrays, strict=True))
        _perform_all([*rewritten, *self.fgraph.outputs], expected)
        rounding = _rounding_of_halves(rewritten)
        for replacement in self.replacements:
            replacement.check(expected, rounding.get(replacement.old, 0.0))
        for output, result in zip(self.fgraph.outputs, results, strict=True):
            if change := _difference(expected[output], result):
                raise self._blame(output, change, expected, arrays)
        return results

    def _blame(self, output: Variable, change: str, expected: Expected, arrays: Arguments) -> BadThunkOutput:
        """Walk back to a value that comes out wrong although all its inputs come out right."""
        node = output.owner
        if node is None:
            return BadThunkOutput(f"The output {output} was not passed through unchanged. {change}")
        waiting = list(node.inputs)
        while waiting:
            source = waiting.pop()
            if source.owner is None or expected[source] is None:
                continue
            [got] = self._link([source])(arrays)
            if earlier := _difference(expected[source], got):
                node = source.owner
                change = earlier
                waiting = list(node.inputs)
        return BadThunkOutput(
            f"The kernel that computes {node.op} disagrees with its perform. {change}{built_at(node)}"
        )


def _rounding_of_halves(roots: Sequence[Variable]) -> dict[Variable, float]:
    """For each variable, the tolerance of the coarsest half computed on the way to it, which fusion need not round."""
    found: dict[Variable, float] = {}
    for node in toposort(roots):
        inherited = max((found.get(x, 0.0) for x in node.inputs), default=0.0)
        for output in node.outputs:
            dtype = output.type.dtype if isinstance(output.type, ArrayType) else None
            found[output] = max(inherited, TOLERANCES[dtype] if dtype in HALVES else 0.0)
    return found


def _perform_all(roots: Sequence[Variable], expected: Expected) -> None:
    """Add every variable under `roots` to `expected`, which starts with the inputs."""
    nodes = toposort(roots, expected)
    read = [x for node in nodes for x in node.inputs]
    expected.update({x: x.data for x in (*roots, *read) if isinstance(x, Constant)})
    for node in nodes:
        results = _perform(node, [expected[x] for x in node.inputs])
        if results is None:
            expected.update(dict.fromkeys(node.outputs))
        else:
            expected.update(zip(node.outputs, results, strict=True))


def _perform(node: Apply, inputs: Arguments) -> Results | None:
    """None if the node's outputs have no definite values."""
    if isinstance(node.op, AllocEmpty):
        return None
    if any(value is None for value in inputs) and not defines(node.op, Op.lazy_inputs):
        return None
    try:
        return checked_run(node, inputs)
    except Exception:  # had it mattered, the kernels would have raised it first
        return None


def _as_array(value: Any) -> np.ndarray | None:
    """None for a value that is not some kind of array."""
    if not hasattr(value, "dtype"):
        return None
    return np.asarray(value.toarray() if is_sparse_value(value) else value)


def _difference(wanted: object, found: object, tolerance: float = 0.0, may_mend: bool = False) -> str | None:
    """A sentence on where two values differ by more than rounding. With `may_mend`, only finite ones must be kept."""
    want = _as_array(wanted)
    got = _as_array(found)
    if want is None or got is None:
        return None
    if want.shape != got.shape:
        return f"The shape should be {want.shape}, but is {got.shape}."
    if want.dtype.name in TOLERANCES:
        tolerance = max(tolerance, TOLERANCES[want.dtype.name])
        want = widened(want)
        got = widened(got)
        finite = np.isfinite(want)
        scale = max(float(np.abs(want[finite]).max(initial=0)), 1e-2)  # sums cancel, so small elements are less exact
        wrong = ~np.isclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)
        if may_mend:
            wrong = wrong & finite
    else:
        wrong = want != got
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"Element {at} should be {want[at]}, but is {got[at]}."


MODES["DebugMode"] = MODES["DEBUG_MODE"] = DebugMode
