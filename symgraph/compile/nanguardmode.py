"""A mode that stops at the first NaN or infinity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgraph.compile.mode import MODES, Mode, Optimizer
from symgraph.compile.state import Arguments
from symgraph.device.base import Results
from symgraph.dtype import is_continuous, widened
from symgraph.errors import built_at, node_error
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Cell, InnerGraphOp
from symgraph.link.program import Reference
from symgraph.link.thunks import checked_run
from symgraph.ops.alloc import AllocEmpty
from symgraph.ops.sparse.type import is_sparse_value

__all__ = ["NanGuardMode"]

BIG = 1e10


class NanGuardMode(Mode):
    """Raise AssertionError at the first node that makes a NaN, an infinity, or a number beyond 1e10 in size.

    The graph is rewritten as usual but not fused, and runs node by node on the host, inside loops too.
    """

    def __init__(
        self,
        nan_is_error: bool = True,
        inf_is_error: bool = True,
        big_is_error: bool = False,
        optimizer: Optimizer = "default",
        linker: str | None = None,
    ) -> None:
        super().__init__("py", optimizer)
        self.query = self.query._replace(exclude=self.query.exclude | {"fusion"})
        self.checks = {"a NaN": nan_is_error, "an infinity": inf_is_error, f"a number beyond {BIG:g}": big_is_error}

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Reference:
        return self._guarded(fgraph.inputs, fgraph.outputs)

    def _guarded(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Reference:
        return Reference(inputs, outputs, self._run)

    def _fault(self, value: object) -> str | None:
        """What is wrong with a value, and where."""
        array = _elements(value)
        if array is None or not is_continuous(array.dtype):
            return None
        tests = np.isnan(array), np.isinf(array), np.abs(array) > np.float64(BIG)  # in the order of `checks`
        for (what, is_error), found in zip(self.checks.items(), tests, strict=True):
            if is_error and found.any():
                return f"{what} at element {tuple(np.argwhere(found)[0].tolist())}"
        return None

    def _run(self, node: Apply, inputs: Arguments) -> Results:
        for variable, value in zip(node.inputs, inputs, strict=True):
            # Constants may well hold infinities, as masks or bounds.
            is_input = variable.owner is None and not isinstance(variable, Constant)
            if is_input and (fault := self._fault(value)):
                raise AssertionError(f"The input {variable} has {fault}.{built_at(variable)}")
        if isinstance(node.op, InnerGraphOp):
            cells: list[Cell] = [[None] for _ in node.outputs]
            perform = node.op.linked(self._guarded)
            perform(node, inputs, cells)
            return [out.type.filter(cell[0]) for out, cell in zip(node.outputs, cells, strict=True)]
        results = checked_run(node, inputs)
        if isinstance(node.op, AllocEmpty) or node.op.repeats_input is not None:  # it computes no number
            return results
        for result in results:
            if fault := self._fault(result):
                ranges = ", ".join(_range(value) for value in inputs)
                raise node_error(AssertionError, node, f"made {fault}, from inputs {ranges}.")
        return results


def _elements(value: Any) -> np.ndarray | None:
    """The numbers that a value stores. None if it is not some kind of array."""
    if is_sparse_value(value):
        return np.asarray(value.data)
    return widened(value) if hasattr(value, "dtype") else None


def _range(value: object) -> str:
    if not isinstance(value, np.ndarray) or not value.size or np.iscomplexobj(value):
        return type(value).__name__
    value = widened(value)
    if value.size == 1:
        return f"{value.item():g}"
    return f"of shape {value.shape} in [{value.min():g}, {value.max():g}]"


MODES["NanGuardMode"] = NanGuardMode
