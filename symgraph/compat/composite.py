"""`theano.scalar.Composite`, which programs build from a graph of scalars."""

from __future__ import annotations

import typing
from collections.abc import Container, Sequence

import numpy as np

from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import scalar
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.math import cast, second
from symgraph.ops.methods import Tensor
from symgraph.ops.type import TensorType
from symgraph.ops.user_scalar import PythonScalarOp
from symgraph.opt.registry import rewrite


def _steps(output: Tensor, inputs: Container[Variable]) -> list[Apply[Elemwise, Tensor]]:
    return typing.cast(list[Apply[Elemwise, Tensor]], toposort([output], inputs))


class _AlsoFused(type):
    """Programs also use the class to find the nodes that fusion made."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or (cls is Composite and isinstance(instance, scalar.Composite))


class Composite(PythonScalarOp, metaclass=_AlsoFused):
    """The scalar op that computes one of `outputs` from `inputs`. As in Theano, only a subclass has a gradient."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        if len(outputs) != 1:
            raise TypeError(f"Composite: a scalar op must have one output, not {len(outputs)}.")
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.nin = len(inputs)
        for node in FunctionGraph(inputs, outputs).apply_nodes:  # which also checks that no input is missing
            if not isinstance(node.op, Elemwise) or any(getattr(x.type, "ndim", None) != 0 for x in node.inputs):
                raise TypeError(f"Composite: the graph may hold only scalar ops on scalars, and {node} is not one.")

    def output_types(self, kinds: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.expand([kind() for kind in kinds]).type]

    def expand(self, inputs: Sequence[Tensor]) -> Tensor:
        """The graph, applied to tensors of any rank and dtype."""
        new = dict(zip(self.inputs, inputs, strict=True))
        for node in _steps(self.outputs[0], new):
            new[node.out] = node.op(*[new.get(x, x) for x in node.inputs])
        return new.get(self.outputs[0], self.outputs[0])

    def compute(self, arrays: Sequence[np.ndarray], dtype: str) -> np.ndarray:
        variables = [TensorType(array.dtype, ())() for array in arrays]
        output = self.expand(variables)
        values = dict(zip(variables, arrays, strict=True))

        def value(x: Tensor) -> np.ndarray:
            return x.data if isinstance(x, Constant) else values[x]

        for node in _steps(output, ()):
            values[node.out] = node.op.scalar_op.compute([value(x) for x in node.inputs], node.out.dtype)
        return np.broadcast_arrays(value(output), *arrays)[0].astype(dtype)


@rewrite([Elemwise], "unplace", tags=["fast_compile"])
def expand_composite(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> list[Tensor] | None:
    """Its ops have kernels, and are fused again."""
    op = node.op.scalar_op
    if Composite not in type(op).__mro__:
        return None
    assert isinstance(op, Composite)
    result = op.expand(node.inputs)
    for x in node.inputs:  # one that the graph ignores still broadcasts
        result = second(x, result)
    return [cast(result, node.out.dtype)]
