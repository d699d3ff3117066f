"""Variables whose values live on a device, and the ops that move values there and back."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from typing import Final

import numpy as np

from symgraph.config import config
from symgraph.device.cuda.exchange import adopted
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import get_context, list_contexts
from symgraph.dim import Dims, Require, Shapes
from symgraph.dlpack import from_host_memory
from symgraph.dtype import as_dtype
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Cell
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Gradients, Node, TensorOp, made_by
from symgraph.ops.type import (
    Pattern,
    Sizes,
    TensorConstant,
    TensorSharedVariable,
    TensorType,
    TensorVariable,
    as_tensor_variable,
    can_hold,
    is_tensor,
    shared_pattern,
)

__all__ = [
    "GpuArrayConstant", "GpuArraySharedVariable", "GpuArrayType", "GpuArrayVariable", "GpuFromHost", "GpuToGpu",
    "HostFromGpu", "as_gpuarray_variable", "get_context", "gpuarray_shared_constructor", "host_from_gpu",
    "infer_context_name", "list_contexts",
]  # fmt: skip

UNSET: Final = "<unset>"  # no context was named, not even the default, which is None


class GpuArrayType(TensorType):
    """Like TensorType, for GpuArrays in the context named `context_name`. Host data is uploaded."""

    device: GpuContext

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

    def filter(self, value: object, strict: bool = False, allow_downcast: bool | None = None) -> GpuArray:
        value = adopted(value)
        if not isinstance(value, GpuArray):
            return GpuArray.from_host(self.device, self.on_host().filter(value, strict, allow_downcast))
        if value.context is not self.device:
            advice = "Copy it with `array.to(context)`."
            raise TypeError(f"{self} is on {self.device}, but the array is on {value.context}. {advice}")
        if value.dtype != self.dtype:
            if strict or not (allow_downcast or can_hold(self.dtype, value.dtype)):
                raise TypeError(f"{self} cannot hold an array of {value.dtype}.")
            value = value.astype(self.dtype)
        self.check_shape(value.shape)
        return value

    def convert_variable(self, variable: Variable) -> Tensor | None:
        if is_tensor(variable) and variable.type == self:
            return variable
        host = self.on_host().convert_variable(variable)
        return None if host is None else _placed(host, self)

    def to_host(self, variable: Tensor) -> Tensor:
        return host_from_gpu(variable)

    def make_variable(self, name: str | None = None) -> GpuArrayVariable:
        return GpuArrayVariable(self, name=name)

    def make_constant(self, value: object, name: str | None = None) -> GpuArrayConstant:
        return GpuArrayConstant(self, value, name)

    def signature(self, value: GpuArray | np.ndarray) -> Hashable:
        return super().signature(np.asarray(value))


class GpuArrayVariable(TensorVariable):
    """A symbolic array on a device."""

    type: GpuArrayType


class GpuArrayConstant(TensorConstant):
    """A fixed array on a device."""


class GpuArraySharedVariable(TensorSharedVariable):
    """A shared array that lives on a device."""

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray | GpuArray:
        """The value as a NumPy array, or with `return_internal_type` as a GpuArray."""
        with self.container.lock:
            if not return_internal_type:
                return np.asarray(self.container.value)
            array: GpuArray = super().get_value(borrow)
            return array

    def set_value(self, new_value: object, borrow: bool = False) -> None:
        new_value = adopted(new_value)
        super().set_value(new_value, borrow or not isinstance(new_value, GpuArray))  # an upload is already a copy


def gpuarray_shared_constructor(
    value: object,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Pattern | None = None,
    target: str | None = UNSET,
    shape: Sizes | None = None,
) -> GpuArraySharedVariable:
    """A shared variable in the context named `target`. By default integer scalars (counters) stay on the host."""
    value = adopted(from_host_memory(value))
    if target == "cpu" or not isinstance(value, GpuArray | np.ndarray | np.generic | float | int):
        raise TypeError("a device variable needs an array or a number")
    array: GpuArray | np.ndarray
    if isinstance(value, GpuArray):
        array = value if borrow else value.copy()
        if target == UNSET:
            target = name_of(array.context)
    else:
        array = np.asarray(value)
        if target == UNSET:
            is_counter = array.ndim == 0 and not as_dtype(array.dtype).is_float
            if config.device == "cpu" or not config.gpuarray.move_shared or is_counter:
                raise TypeError("it stays on the host")
            target = None
    kind = GpuArrayType(array.dtype, shared_pattern(array.ndim, broadcastable, shape), target, shape=shape)
    return GpuArraySharedVariable(name, kind, array, strict, allow_downcast)


def name_of(context: GpuContext) -> str | None:
    """A name that graphs know `context` by: the default's if it is that, and at worst the device's own."""
    for name in sorted(list_contexts(), key=lambda name: name is not None):
        if get_context(name) is context:
            return name
    return context.name


def tensor_type(variable: Variable) -> TensorType:
    """The type of a variable that must be a tensor, on any device."""
    if not is_tensor(variable):
        raise TypeError(f"Expected a tensor, but {variable} has type {variable.type}.")
    return variable.type


class Transfer(TensorOp):
    """Moves a value. Inside a device's segment that is no work: the segment uploads and downloads for itself."""

    __props__: tuple[str, ...] = ("context_name",)
    takes_halves = True
    _reads_host = False

    def __init__(self, context_name: str | None = None) -> None:
        self.context_name = context_name

    def __str__(self) -> str:
        return f"{type(self).__name__}<{self.context_name}>"

    def make_node(self, x: TensorLike) -> Node:
        x = x if isinstance(x, Variable) else as_tensor_variable(x)
        if not is_tensor(x) or (x.type.device is None) != self._reads_host:
            raise TypeError(f"{self}: cannot take {x}, of type {x.type}.")
        return Apply(self, [x], [self._type(x.type).make_variable()])

    def _type(self, source: TensorType) -> TensorType:
        return GpuArrayType.like(source, self.context_name)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def perform(self, node: Node, inputs: Sequence[np.ndarray | GpuArray], output_storage: Sequence[Cell]) -> None:
        [value] = inputs
        kind = node.outputs[0].type
        if isinstance(value, GpuArray) and isinstance(kind, GpuArrayType):
            output_storage[0][0] = kind.filter(value.to(kind.context))
        else:
            output_storage[0][0] = kind.filter(np.asarray(value))

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return list(output_grads)  # gradients are built on the host, and placed with the rest

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return x


class GpuFromHost(Transfer):
    """Upload to the context named `context_name`."""

    _reads_host = True


class GpuToGpu(Transfer):
    """Copy to the context named `context_name`."""


class HostFromGpu(Transfer):
    """Download."""

    __props__ = ()

    def __str__(self) -> str:
        return type(self).__name__

    def _type(self, source: TensorType) -> TensorType:
        return source.on_host()

    def do_constant_folding(self, node: Node) -> bool:
        return True


host_from_gpu = HostFromGpu()


def _source(x: Tensor) -> Tensor:
    """The device variable that `x` is, or was downloaded from; else `x`."""
    download = made_by(x, HostFromGpu)
    return x if download is None else download.inputs[0]


def _placed(x: Tensor, kind: GpuArrayType) -> Tensor:
    x = _source(x)
    if x.type == kind:
        return x
    op = GpuFromHost(kind.context_name) if x.type.device is None else GpuToGpu(kind.context_name)
    if config.compute_test_value != "off":
        return op(x)
    return Apply(op, [x], [kind.make_variable()]).outputs[0]


def as_gpuarray_variable(x: TensorLike | GpuArray, context_name: str | None) -> Tensor:
    """`x` in the context named `context_name`, through a transfer if need be."""
    if isinstance(x, GpuArray):
        kind = GpuArrayType(x.dtype, [size == 1 for size in x.shape], name_of(x.context))
        x = GpuArrayConstant(kind, x.copy())
    source = _source(x if isinstance(x, Variable) and is_tensor(x) else as_tensor_variable(x))
    return _placed(source, GpuArrayType.like(source.type, context_name))


def infer_context_name(*variables: object) -> str | None:
    """The context of the first variable that has one, else the default.

    Failing one that has, it looks back through ops of one input, so `exp(x).T` has the context of `x`.
    """
    nearest = deque(_source(x) if isinstance(x, Variable) and is_tensor(x) else x for x in variables)
    while nearest:
        x = nearest.popleft()
        if isinstance(x, GpuArray):
            return name_of(x.context)
        if isinstance(x, Variable):
            if isinstance(x.type, GpuArrayType):
                return x.type.context_name
            if x.owner is not None and len(x.owner.inputs) == 1:
                nearest.append(x.owner.inputs[0])
    return None


def transfer(x: TensorLike, target: str | None) -> Tensor:
    """`x` in the context named `target`, or for "cpu" on the host."""
    return as_tensor_variable(x) if target == "cpu" else as_gpuarray_variable(x, target)
