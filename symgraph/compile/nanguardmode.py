"""A mode that stops at the first NaN or infinity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgraph.compile.mode import MODES, Mode
from symgraph.errors import built_at, node_error
from symgraph.graph.basic import Apply
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import InnerGraphOp
from symgraph.link.program import Reference
from symgraph.link.thunks import checked_run
from symgraph.ops.alloc import AllocEmpty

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
        optimizer: Any = "default",
        linker: str | None = None,
    ) -> None:
        super().__init__("py", optimizer)
        self.query = self.query._replace(exclude=self.query.exclude | {"fusion"})
        self.checks = {"a NaN": nan_is_error, "an infinity": inf_is_error, f"a number beyond {BIG:g}": big_is_error}

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Reference:
        return Reference(fgraph.inputs, fgraph.outputs, self._run)

    def _fault(self, value: Any) -> str | None:
        array = value.data if hasattr(value, "indptr") else np.asarray(value) if hasattr(value, "dtype") else None
        if array is None or array.dtype.kind not in "fc":
            return None
        tests = np.isnan(array), np.isinf(array), np.abs(array) > np.float64(BIG)
        for (what, wanted), found in zip(self.checks.items(), tests, strict=True):
            if wanted and found.any():
                return f"{what} at element {tuple(np.argwhere(found)[0].tolist())}"
        return None

    def _run(self, node: Apply, inputs: Sequence[Any]) -> list[Any]:
        for variable, value in zip(node.inputs, inputs, strict=True):
            # Constants may well hold infinities, as masks or bounds.
            if variable.owner is None and not hasattr(variable, "data") and (fault := self._fault(value)):
                raise AssertionError(f"The input {variable} has {fault}.{built_at(variable)}")
        if isinstance(node.op, InnerGraphOp):
            cells: list[list[Any]] = [[None] for _ in node.outputs]
            node.op.linked(lambda ins, outs: Reference(ins, outs, self._run))(node, inputs, cells)
            return [out.type.filter(cell[0]) for out, cell in zip(node.outputs, cells, strict=True)]
        results = checked_run(node, inputs)
        if not isinstance(node.op, AllocEmpty) and node.op.repeats_input is None:
            for fault in filter(None, map(self._fault, results)):
                raise node_error(AssertionError, node, f"made {fault}, from inputs {', '.join(map(_range, inputs))}.")
        return results


def _range(value: Any) -> str:
    if not (isinstance(value, np.ndarray) and value.size and value.dtype.kind != "c"):
        return type(value).__name__
    return f"{value.item():g}" if value.size == 1 else f"of shape {value.shape} in [{value.min():g}, {value.max():g}]"


MODES["NanGuardMode"] = NanGuardMode
