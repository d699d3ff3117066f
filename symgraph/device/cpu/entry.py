"""A table in memory, as a Python callable. Its native side is entry.ll."""

from __future__ import annotations

import array
from collections.abc import Sequence

import numpy as np

from symgraph.device.base import Arrays, Results, Shortcut
from symgraph.device.cpu.layouts import Closure, Descriptor, InputWords
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import Table
from symgraph.kernel.formulas import LIMIT
from symgraph.kernel.plan import Nodes

_INPUTS = Descriptor._fields.index("inputs")
_TRUSTS_INPUTS = Descriptor._fields.index("trusts_inputs")


class LoadedTable:
    """The CPU's `Executable`, and the last Python object on the way to a kernel: a call goes straight to `enter`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._run = runtime().function(Closure(descriptor=table.address, fail=table.fail, alive=table))

    def __call__(self, arrays: Arrays, slots: Sequence[int]) -> Results:
        return self._run(*arrays, *slots)

    def resized(self, unknowns: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> Results | None:
        if unknowns and (min(unknowns) < -LIMIT or max(unknowns) >= LIMIT):
            return None
        return self._run(*arrays, *unknowns, *slots)

    def shortcut(self, arrays: Arrays) -> Shortcut | None:
        """The same table behind another descriptor, which has `enter` compare each argument with one of `arrays`."""
        layouts = []
        for value in arrays:
            if type(value) is not np.ndarray:
                return None
            header = InputWords(dtype=id(value.dtype), rank=value.ndim)
            layouts.append(array.array("q", [*header, *value.shape, *value.strides]))
        inputs = array.array("q", [layout.buffer_info()[0] for layout in layouts])

        table = self._table
        descriptor = table.descriptor[:]
        descriptor[_INPUTS] = inputs.buffer_info()[0]
        descriptor[_TRUSTS_INPUTS] = False
        alive = table, descriptor, inputs, layouts, [value.dtype for value in arrays]
        return runtime().function(Closure(descriptor=descriptor.buffer_info()[0], fail=table.fail, alive=alive))

    def sources(self) -> list[tuple[Nodes, str]]:
        return self._table.sources()
