"""A mode that checks the compiler: every rewrite and every kernel, against NumPy, on each call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph.compile.mode import MODES, Mode
from symgraph.errors import built_at
from symgraph.graph.basic import Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op, defines
from symgraph.link.program import Program
from symgraph.link.thunks import checked_run
from symgraph.ops.alloc import AllocEmpty
from symgraph.opt.registry import REWRITES

__all__ = ["BadOptimization", "BadThunkOutput", "DebugMode", "DebugModeError"]

TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "complex64": 1e-3, "float64": 1e-7, "complex128": 1e-7}
STABILISED = 5e-2  # those rewrites exist because the expression as written loses its digits


class DebugModeError(Exception):
    """DebugMode found a value that changed."""


class BadOptimization(DebugModeError):
    """A rewrite changed a value."""


class BadThunkOutput(DebugModeError):
    """A kernel disagrees with its op's `perform`."""


class Replacement(NamedTuple):
    rewrite: str
    old: Variable
    new: Variable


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

    def __init__(self, optimizer: Any = "fast_run", **ignored: Any) -> None:
        super().__init__("cvm", optimizer)

    def optimize(self, fgraph: FunctionGraph) -> None:
        fgraph.on_replace = History(fgraph)
        super().optimize(fgraph)

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Any:
        return Checked(fgraph, self)


class Checked:
    overwritten: Sequence[int] = ()
    only = None

    def __init__(self, fgraph: FunctionGraph, mode: Mode) -> None:
        self.fgraph, self.options = fgraph, mode.options
        self.replacements = fgraph.on_replace.replacements if isinstance(fgraph.on_replace, History) else []
        self.program = Program(fgraph.inputs, fgraph.outputs, None, self.options)

    def __str__(self) -> str:
        return str(self.program)

    def record_into(self, profile: Any) -> None:
        self.program.record_into(profile)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        results = self.program(arrays)
        roots = [*(variable for _, *pair in self.replacements for variable in pair), *self.fgraph.outputs]
        values = _values(dict(zip(self.fgraph.inputs, arrays, strict=True)), roots)
        for rewrite, old, new in self.replacements:
            loose = rewrite in REWRITES and REWRITES[rewrite].phases == ("stabilize",)
            if change := _difference(values[old], values[new], STABILISED * loose, may_mend=True):
                replaced = f"it replaced {old.owner} with {new.owner or new}"
                raise BadOptimization(
                    f"The rewrite {rewrite} changed a value: {replaced}. {change}{built_at(old.owner)}"
                )
        for output, result in zip(self.fgraph.outputs, results, strict=True):
            if change := _difference(values[output], result):
                raise self._blame(output, change, values, arrays)
        return results

    def _blame(self, variable: Variable, change: str, values: dict[Variable, Any], arrays: Any) -> BadThunkOutput:
        """Walk back to a value that comes out wrong although all its inputs come out right."""
        waiting = list(variable.owner.inputs)
        while waiting:
            if (source := waiting.pop()).owner is not None and values[source] is not None:
                [got] = Program(self.fgraph.inputs, [source], None, self.options)(arrays)
                if earlier := _difference(values[source], got):
                    variable, change, waiting = source, earlier, list(source.owner.inputs)
        node = variable.owner
        return BadThunkOutput(
            f"The kernel that computes {node.op} disagrees with its perform. {change}{built_at(node)}"
        )


def _values(values: dict[Variable, Any], roots: Sequence[Variable]) -> dict[Variable, Any]:
    """Every variable under `roots`, by `perform`. None where it has no value, as in a branch that is not taken."""
    nodes = toposort(roots, values)
    values |= {x: x.data for x in (*roots, *(x for node in nodes for x in node.inputs)) if isinstance(x, Constant)}
    for node in nodes:
        inputs, results = [values[x] for x in node.inputs], [None] * len(node.outputs)
        known = all(value is not None for value in inputs) or defines(node.op, Op.lazy_inputs)
        if known and not isinstance(node.op, AllocEmpty):
            try:
                results = checked_run(node, inputs)
            except Exception:  # had it mattered, the kernels would have raised it first
                results = [None] * len(node.outputs)
        values.update(zip(node.outputs, results, strict=True))
    return values


def _difference(want: Any, got: Any, tolerance: float = 0.0, may_mend: bool = False) -> str | None:
    """A sentence on where two values differ by more than rounding."""
    if not (hasattr(want, "dtype") and hasattr(got, "dtype")):
        return None
    want, got = (value.toarray() if hasattr(value, "toarray") else np.asarray(value) for value in (want, got))
    if want.shape != got.shape:
        return f"The shape should be {want.shape}, but is {got.shape}."
    wrong = want != got
    if want.dtype.name in TOLERANCES:
        tolerance, finite = max(tolerance, TOLERANCES[want.dtype.name]), np.isfinite(want)
        scale = max(float(np.abs(want[finite]).max(initial=0)), 1e-2)  # sums cancel, so small elements are less exact
        wrong = ~np.isclose(got, want, 0, tolerance * scale, equal_nan=True) & (finite | (not may_mend))
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"Element {at} should be {want[at]}, but is {got[at]}."


MODES["DebugMode"] = MODES["DEBUG_MODE"] = DebugMode
