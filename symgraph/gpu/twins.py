"""Twins: the names that host ops take on a device. A twin inherits its shape, gradient and lowering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.gpu.type import UNSET, GpuArrayType, as_gpuarray_variable, infer_context_name
from symgraph.graph.basic import Apply, Constant
from symgraph.graph.op import Op
from symgraph.ops import alloc, diagonal, dot, elemwise, join, reduce, shape, subtensor
from symgraph.ops.nnet import softmax
from symgraph.ops.type import as_tensor_variable

_TWINS: dict[type, Any] = {}


class Twin(Op):
    """The op `host`, run in the context named `context_name`. Its arguments are those of the host op."""

    host_class: Any
    host: Any
    context_name: str | None

    def __init_subclass__(cls) -> None:
        cls.host_class = cls.__bases__[-1]
        _TWINS.setdefault(cls.host_class, cls)

    def __init__(self, *args: Any, context_name: str | None = UNSET, **options: Any) -> None:
        self._become(self.host_class(*args, **options), context_name)

    def _become(self, host: Any, context_name: str | None) -> None:
        vars(self).update(vars(host), host=host, context_name=context_name)

    def _props(self) -> tuple[Any, ...]:
        return self.host, self.context_name

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash(self._props())

    def __str__(self) -> str:
        return f"Gpu{self.host}"

    def __reduce__(self) -> tuple[Any, ...]:
        return twin_of, (self.host, self.context_name), vars(self)

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        name = infer_context_name(*inputs) if self.context_name == UNSET else self.context_name
        node = self.host.make_node(*inputs, **options)
        sizes = node.op.size_inputs(node)
        moved = [
            x if k in sizes or isinstance(x, Constant) else as_gpuarray_variable(x, name)
            for k, x in enumerate(node.inputs)
        ]
        return twin_node(node, moved, name, self if (node.op, name) == (self.host, self.context_name) else None)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        self.host.perform(node, [np.asarray(value) for value in inputs], output_storage)
        for out, cell in zip(node.outputs, output_storage, strict=True):
            cell[0] = out.type.filter(cell[0], allow_downcast=True)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.host.L_op([*map(as_tensor_variable, inputs)], [*map(as_tensor_variable, outputs)], output_grads)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def is_size_arithmetic(self, node: Apply) -> bool:
        return False


def twin_class(host_class: type) -> Any:
    """The twin of an op class. Any op that has `lower` gets one, a user's too."""
    return _TWINS.get(host_class) or type(f"Gpu{host_class.__name__}", (Twin, host_class), {"__doc__": Twin.__doc__})


def twin_of(host: Op, context_name: str | None) -> Any:
    twin = object.__new__(twin_class(type(host)))
    twin._become(host, context_name)
    return twin


def twin_node(node: Apply, inputs: Sequence[Any], context_name: str | None, op: Op | None = None) -> Apply:
    outputs = [GpuArrayType.like(out.type, context_name).make_variable() for out in node.outputs]
    return Apply(op or twin_of(node.op, context_name), inputs, outputs)


class GpuAlloc(Twin, alloc.Alloc):
    """`alloc` on a device. `memset_0` promises that every bit of the value is 0."""

    memset_0 = False

    def __init__(self, context_name: str | None = None, memset_0: bool = False) -> None:
        super().__init__(context_name=context_name)
        self.memset_0 = memset_0

    def _props(self) -> tuple[Any, ...]:
        return *super()._props(), self.memset_0

    def __str__(self) -> str:
        return f"GpuAlloc<{self.context_name}>" + "{memset_0=True}" * self.memset_0


class GpuAllocEmpty(Twin, alloc.AllocEmpty):
    """A device array whose contents are undefined."""

    def __init__(self, dtype: Any, context_name: str | None = None) -> None:
        super().__init__(dtype, context_name=context_name)


GpuAllocDiag = twin_class(diagonal.AllocDiag)
GpuExtractDiag = twin_class(diagonal.ExtractDiag)
GpuARange = twin_class(alloc.ARange)
GpuElemwise = twin_class(elemwise.Elemwise)
GpuDimShuffle = twin_class(elemwise.DimShuffle)
GpuReshape = twin_class(shape.Reshape)
GpuJoin = twin_class(join.Join)
GpuSplit = twin_class(join.Split)
GpuCAReduce = twin_class(reduce.CAReduce)
GpuSum = twin_class(reduce.Sum)
GpuArgmax = twin_class(reduce.Argmax)
GpuSubtensor = twin_class(subtensor.Subtensor)
GpuIncSubtensor = twin_class(subtensor.IncSubtensor)
GpuAdvancedSubtensor = twin_class(subtensor.AdvancedSubtensor)
GpuAdvancedSubtensor1 = twin_class(subtensor.AdvancedSubtensor1)
GpuAdvancedIncSubtensor = twin_class(subtensor.AdvancedIncSubtensor)
GpuAdvancedIncSubtensor1 = twin_class(subtensor.AdvancedIncSubtensor1)
GpuDot = twin_class(dot.Dot)
GpuGemm = twin_class(dot.Gemm)
GpuBatchedDot = twin_class(dot.BatchedDot)
GpuSoftmax = twin_class(softmax.Softmax)
GpuLogSoftmax = twin_class(softmax.LogSoftmax)
