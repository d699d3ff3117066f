"""Folds a model's arithmetic on shapes as it is loaded.

Exporters pick sizes out of shapes and put them together again, by way of slices, joins and even transposes. Each such
result becomes a plain list of the scalars that it holds, which the linker works out before any kernel runs.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

import symgraph.tensor as T
from symgraph import dim
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.op import run_node
from symgraph.onnx.sizes import MOST_ELEMENTS, Sizes
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import MakeVector
from symgraph.ops.subtensor import Reading

_MOVERS = (MakeVector, Reading, T.Alloc, T.DimShuffle, T.Join, T.Rebroadcast, T.Reshape, T.Split)


class Folder:
    """It numbers the scalars, and runs each op that only moves elements on arrays of those numbers."""

    def __init__(self, known: Sizes) -> None:
        self.known = known
        self._scalars: list[Tensor] = []
        self._numbers: dict[Variable, np.ndarray] = {}

    def __call__(self, x: Tensor) -> Tensor:
        """`x` as a constant, a scalar or a list of scalars, if it can be one."""
        if (value := self.known.value(x)) is not None:
            return x if isinstance(x, Constant) else T.constant(value, dtype=x.dtype)
        if x.ndim > 1 or not self._is_small(x):
            return x
        for node in toposort([x], self._numbers, skip=lambda node: not self._moves_sizes(node)):
            self._move(node)
        if x not in self._numbers:
            return x
        scalars = [self._scalars[number] for number in self._numbers[x].flat]
        return MakeVector(x.dtype)(*scalars) if x.ndim else scalars[0]

    def _is_small(self, x: Variable) -> bool:
        if not isinstance(x, Tensor) or x.dtype not in ("int32", "int64"):
            return False
        count = dim.product(self.known.shape(x))
        return isinstance(count, int) and count <= MOST_ELEMENTS

    def _moves_sizes(self, node: Apply) -> bool:
        return isinstance(node.op, _MOVERS) and all(map(self._is_small, node.outputs))

    def _move(self, node: Apply) -> None:
        moved = range(len(node.inputs) if isinstance(node.op, MakeVector) else 1)
        if isinstance(node.op, T.Join):
            moved = range(1, len(node.inputs))
        inputs = [self._numbered(x) if k in moved else self.known.value(x) for k, x in enumerate(node.inputs)]
        if not any(value is None for value in inputs):
            with suppress(ValueError, IndexError):  # a call raises it again
                self._numbers.update(zip(node.outputs, map(np.asarray, run_node(node, inputs)), strict=True))

    def _numbered(self, x: Variable) -> np.ndarray | None:
        """An array of data is not taken apart, unlike one that was computed from sizes."""
        if not (isinstance(x, Tensor) and self._is_small(x)):
            return None
        if x not in self._numbers:
            shape = dim.ints(self.known.shape(x))
            if (value := self.known.value(x)) is not None:
                scalars: list[Tensor] = [T.constant(number, dtype=x.dtype) for number in value.flat]
            elif not x.ndim:
                scalars = [x]
            elif x.ndim == 1 and x.owner is not None and x.owner.op.is_size_arithmetic(x.owner):
                scalars = [x[k] for k in range(shape[0])]
            else:
                return None
            self._numbers[x] = len(self._scalars) + np.arange(len(scalars), dtype=x.dtype).reshape(shape)
            self._scalars += scalars
        return np.asarray(self._numbers[x])
