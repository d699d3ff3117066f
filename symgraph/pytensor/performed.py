"""The op that runs one of PyTensor's nodes by that node's own `perform`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import pytensor.graph.basic as theirs
from pytensor.compile.ops import DeepCopyOp
from pytensor.tensor.random.op import RandomVariable

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Cell, Op
from symgraph.pytensor.variables import is_dense, is_scalar, stand_in


class FallbackWarning(UserWarning):
    """A part of a graph runs in Python."""


class Performed(Op):
    """Stands for the op of `original`, which is a node of PyTensor's."""

    def __init__(self, original: theirs.Apply) -> None:
        if not isinstance(original.op, RandomVariable | DeepCopyOp):  # draws are meant to be NumPy's own
            message = f"symgraph has no rule for {original.op}, so runs its `perform` in Python."
            warnings.warn(message, FallbackWarning, stacklevel=2)
        original.op.prepare_node(original, None, None, "py")
        self.original = original
        self._scalars = [k for k, x in enumerate(original.inputs) if is_scalar(x)]
        destroyed = {k for positions in original.op.destroy_map.values() for k in positions}
        self._destroyed = [k for k in destroyed if is_dense(original.inputs[k])]

    def __str__(self) -> str:
        return str(self.original.op)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [stand_in(x) for x in self.original.outputs])

    def do_constant_folding(self, node: Apply) -> bool:
        return False  # PyTensor has folded what may be

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        values = list(inputs)
        for k in self._scalars:
            values[k] = values[k][()]
        for k in self._destroyed:
            values[k] = copy.copy(values[k])
        self.original.op.perform(self.original, values, output_storage)
