"""A base for ops that are one call to NumPy or SciPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.ops.type import TensorType


class HostOp(Op):
    """An op whose method `compute` takes the inputs' values, and returns that of its output or a sequence of them."""

    __props__: tuple[str, ...] = ()
    compute: Any

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        results = self.compute(*inputs)
        results = [results] if len(node.outputs) == 1 else results
        for cell, out, value in zip(output_storage, node.outputs, results, strict=True):
            dense = isinstance(out.type, TensorType)
            cell[0] = np.asarray(value, out.type.dtype) if dense else out.type.filter(value, allow_downcast=True)
