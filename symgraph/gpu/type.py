"""Variables whose values live on a device, and the ops that move values there and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.device.cuda.exchange import adopted
from symgraph.device.gpu.array import GpuArray
from symgraph.device.registry import get_context, list_contexts
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.methods import DTypeLike
from symgraph.ops.type import (
    Pattern,
    Sizes,
    TensorConstant,
    TensorSharedVariable,
    TensorType,
    TensorVariable,
    as_tensor_variable,
    shared_pattern,
)

__all__ = [
    "GpuArrayConstant", "GpuArraySharedVariable", "GpuArrayType", "GpuArrayVariable", "GpuFromHost", "GpuToGpu",
    "HostFromGpu", "as_gpuarray_variable", "get_context", "gpuarray_shared_constructor", "host_from_gpu",
    "infer_context_name", "list_contexts",
]  # fmt: skip

UNSET: Any = "<unset>"


class GpuArrayType(TensorType):
    """Like TensorType, for GpuArrays in the context named `context_name`. Host data is uploaded."""

    def __init__(
        self,
        dtype: DTypeLike,
        broadcastable: Pattern | None = None,
        context_name: str | None = None,
        name: str | None = None,
        shape: Sizes | None = None,
    ) -> None:
        super().__init__(dtype, broadcastable, name, shape)
        self.context_name = context_name
        self.device = self.context = get_context(context_name)
        if self.dtype not in self.device.dtypes:
            raise TypeError(f"{self.device} has no arrays of dtype {self.dtype}.")

    @classmethod
    def like(cls, kind: TensorType, context_name: str | None) -> GpuArrayType:
        """The type of the same values in the context named `context_name`."""
        return cls(kind.dtype, kind.broadcastable, context_name, shape=kind.shape if kind.has_sizes else None)

    def _like(self, dtype: DTypeLike, broadcastable: Pattern, shape: Sizes | None) -> GpuArrayType:
        return GpuArrayType(dtype, broadcastable, self.context_name, shape=shape)

    def on_host(self) -> TensorType:
        return TensorType(self.dtype, self.broadcastable, shape=self.shape if self.has_sizes else None)

    def _equal_but_for_sizes(self, other: TensorType) -> bool:
        if not (isinstance(other, GpuArrayType) and super()._equal_but_for_sizes(other)):
            return False
        return self.context_name == other.context_name and self.device == other.device

    def __repr__(self) -> str:
        return self.name or f"GpuArrayType<{self.context_name}>({self.dtype}, {self._axes()})"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(value := adopted(value), GpuArray):
            return GpuArray.from_host(self.device, self.on_host().filter(value, strict, allow_downcast))
        if value.context is not self.device:
            advice = "Copy it with `array.to(context)`."
            raise TypeError(f"{self} is on {self.device}, but the array is on {value.context}. {advice}")
        if value.dtype != self.dtype:
            if strict or not (allow_downcast or np.can_cast(value.dtype, self.dtype)):
                raise TypeError(f"{self} cannot hold an array of {value.dtype}.")
            value = value.astype(self.dtype)
        self.check_shape(value.shape)
        return value

    def convert_variable(self, variable: Any) -> Any:
        if variable.type == self:
            return variable
        host = self.on_host().convert_variable(variable)
        return None if host is None else _placed(host, self)

    def to_host(self, variable: Variable) -> Any:
        return host_from_gpu(variable)

    def make_variable(self, name: str | None = None) -> Any:
        return GpuArrayVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return GpuArrayConstant(self, value, name)

    def signature(self, value: Any) -> Any:
        return super().signature(np.asarray(value))


class GpuArrayVariable(TensorVariable):
    """A symbolic array on a device."""


class GpuArrayConstant(TensorConstant):
    """A fixed array on a device."""


class GpuArraySharedVariable(TensorSharedVariable):
    """A shared array that lives on a device."""

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """The value as a NumPy array, or with `return_internal_type` as a GpuArray."""
        with self.container.lock:
            return super().get_value(borrow) if return_internal_type else np.asarray(self.container.value)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        new_value = adopted(new_value)
        super().set_value(new_value, borrow or not isinstance(new_value, GpuArray))  # an upload is already a copy


def gpuarray_shared_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[Any] | None = None,
    target: str | None = UNSET,
    shape: Sizes | None = None,
) -> GpuArraySharedVariable:
    """A shared variable in the context named `target`. By default integer scalars (counters) stay on the host."""
    if target == "cpu" or not isinstance(value, GpuArray | np.ndarray | np.generic | float | int):
        raise TypeError("a device variable needs an array or a number")
    value = (value if borrow else value.copy()) if isinstance(value, GpuArray) else np.asarray(value)
    if target == UNSET and isinstance(value, GpuArray):
        target = name_of(value.context)
    elif target == UNSET:
        if config.device == "cpu" or not config.gpuarray.move_shared or (not value.ndim and value.dtype.kind != "f"):
            raise TypeError("it stays on the host")
        target = None
    kind = GpuArrayType(value.dtype, shared_pattern(value.ndim, broadcastable, shape), target, shape=shape)
    return GpuArraySharedVariable(name, kind, value, strict, allow_downcast)


def name_of(context: Any) -> str | None:
    """A name that graphs know `context` by. Any device's own name will do."""
    names = sorted(list_contexts(), key=lambda name: name is not None)
    return next((name for name in names if get_context(name) is context), context.name)


class Transfer(Op):
    """Moves a value. Inside a device's segment that is no work: the segment uploads and downloads for itself."""

    __props__: tuple[str, ...] = ("context_name",)

    def __init__(self, context_name: str | None = None) -> None:
        self.context_name = context_name

    def __str__(self) -> str:
        return type(self).__name__ + f"<{self.context_name}>" * bool(self.__props__)

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor_variable(x)
        if (x.type.device is None) != isinstance(self, GpuFromHost):
            raise TypeError(f"{self}: cannot take {x}, of type {x.type}.")
        return Apply(self, [x], [self._type(x.type).make_variable()])

    def _type(self, source: Any) -> TensorType:
        return GpuArrayType.like(source, self.context_name)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = node.outputs[0].type.filter(np.asarray(inputs[0]))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def do_constant_folding(self, node: Apply) -> bool:
        return isinstance(self, HostFromGpu)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return list(output_grads)  # gradients are built on the host, and placed with the rest

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        return x


class GpuFromHost(Transfer):
    """Upload to the context named `context_name`."""


class GpuToGpu(Transfer):
    """Copy to the context named `context_name`."""


class HostFromGpu(Transfer):
    """Download."""

    __props__ = ()

    def _type(self, source: Any) -> TensorType:
        return source.on_host()


host_from_gpu = HostFromGpu()


def _source(x: Any) -> Any:
    """The device variable that `x` is, or was downloaded from; else `x`."""
    return x.owner.inputs[0] if x.owner and isinstance(x.owner.op, HostFromGpu) else x


def _placed(x: Any, kind: GpuArrayType) -> Any:
    x = _source(x)
    if x.type == kind:
        return x
    op = (GpuFromHost if x.type.device is None else GpuToGpu)(kind.context_name)
    return Apply(op, [x], [kind.make_variable()]).outputs[0] if config.compute_test_value == "off" else op(x)


def as_gpuarray_variable(x: Any, context_name: str | None) -> Any:
    """`x` in the context named `context_name`, through a transfer if need be."""
    if isinstance(x, GpuArray):
        x = GpuArrayConstant(GpuArrayType(x.dtype, [n == 1 for n in x.shape], name_of(x.context)), x.copy())
    x = x if isinstance(x, Variable) and isinstance(x.type, TensorType) else as_tensor_variable(x)
    return _placed(x, GpuArrayType.like(x.type, context_name))


def infer_context_name(*variables: Any) -> str | None:
    """The context of the first variable that has one, else the default."""
    sources = (_source(x) for x in variables if isinstance(x, Variable))
    return next((x.type.context_name for x in sources if x.type.device is not None), None)


def transfer(x: Any, target: str | None) -> Any:
    """`x` in the context named `target`, or for "cpu" on the host."""
    return as_tensor_variable(x) if target == "cpu" else as_gpuarray_variable(x, target)
