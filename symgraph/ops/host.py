"""A base for ops that are one call to NumPy or SciPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, VariableT
from symgraph.graph.op import Cell, Op
from symgraph.ops.tensor_op import ShapedOp
from symgraph.ops.type import TensorType


class HostOp(ShapedOp[VariableT]):
    """An op that gives `compute` in place of `perform`. One between tensors derives from `TensorOp` too."""

    __props__: tuple[str, ...] = ()

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """The value of the output, or a sequence of them if there are several. Each is converted to its type.

        An op names its own inputs in place of `*inputs`. Its shape rule has already checked their sizes.
        """
        raise NotImplementedError(f"{self} has no compute method.")

    def perform(self, node: Apply[Op, VariableT], inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        results = self.compute(*inputs)
        if len(node.outputs) == 1:
            results = [results]
        for cell, output, value in zip(output_storage, node.outputs, results, strict=True):
            if isinstance(output.type, TensorType):
                cell[0] = np.asarray(value, output.type.dtype)
            else:
                cell[0] = output.type.filter(value, allow_downcast=True)
