"""`theano.sandbox.cuda`, where it differs from the later back end: it had one device, float32 and no dilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np
from numpy.typing import ArrayLike

from symgraph import gpu
from symgraph import tensor as T
from symgraph.compat import cudnn
from symgraph.compat.dnn import Border, dnn_available
from symgraph.compat.gpu_ops import on_device
from symgraph.device.cuda.api import device_count
from symgraph.device.gpu.array import GpuArray, ShapeLike
from symgraph.errors import DeviceError
from symgraph.graph.op import Op
from symgraph.graph.shared import SharedVariable, shared
from symgraph.ops.alloc import AllocEmpty
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.type import Pattern

__all__ = [
    "CudaNdarray", "CudaNdarrayType", "GpuAlloc", "GpuAllocEmpty", "GpuCAReduce", "GpuOp", "as_cuda_ndarray_variable",
    "float32_shared_constructor", "gpu_alloc", "gpu_alloc_empty", "gpu_from_host", "use",
]  # fmt: skip


@property  # type: ignore[misc]  # of the legacy module
def cuda_available(module: object) -> bool:
    """Whether a GPU is in use, or `use` would find one."""
    try:
        return dnn_available() or device_count() > 0
    except DeviceError:
        return False


def use(
    device: str,
    force: bool = False,
    default_to_move_computation_to_gpu: bool = True,
    move_shared_float32_to_gpu: bool = True,
    enable_cuda: bool = True,
    test_driver: bool = True,
) -> None:
    """Make `device`, such as "gpu0", the default."""
    gpu.use(device, force, default_to_move_computation_to_gpu, move_shared_float32_to_gpu)


# Variables and arrays


class _Respelt(type):
    """The class of a class that is its base with other arguments. It makes, and recognises, instances of the base."""

    build: Callable[..., object]

    def __call__(cls, *args: object, **options: object) -> object:
        if "build" not in vars(cls):  # a user's subclass
            return super().__call__(*args, **options)
        return cls.build(*args, **options)

    def __instancecheck__(cls, value: object) -> bool:
        if "build" not in vars(cls):
            return super().__instancecheck__(value)
        return isinstance(value, cls.__bases__)


class CudaNdarrayType(gpu.GpuArrayType, metaclass=_Respelt):
    """`CudaNdarrayType(broadcastable)`: float32 on the default device."""

    @staticmethod
    def build(broadcastable: Pattern, name: str | None = None, dtype: str | None = None) -> T.TensorType:
        if dtype not in (None, "float32"):
            raise TypeError(f"A CudaNdarrayType holds float32, not {dtype}. GpuArrayType takes other dtypes.")
        kind = gpu.GpuArrayType if dnn_available() else T.TensorType
        return kind("float32", broadcastable, name=name)


class CudaNdarray(GpuArray, metaclass=_Respelt):
    """`CudaNdarray(values)`: a float32 array on the default device."""

    @staticmethod
    def build(values: ArrayLike) -> GpuArray:
        return GpuArray.from_host(gpu.get_context(None), np.asarray(values, "float32"))

    @staticmethod
    def zeros(shape: ShapeLike) -> GpuArray:
        array = GpuArray.empty(gpu.get_context(None), shape, "float32")
        array[...] = 0
        return array


def float32_shared_constructor(
    value: ArrayLike,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Pattern | None = None,
    target: str = "gpu",
) -> SharedVariable:
    """A shared variable on the default device, whatever the flags say of new ones."""
    where = None if dnn_available() and target == "gpu" else "cpu"
    variable: SharedVariable = shared(
        value, name, strict, allow_downcast, borrow=borrow, broadcastable=broadcastable, target=where
    )
    return variable


@on_device
def as_cuda_ndarray_variable(x: TensorLike | GpuArray) -> Tensor:
    """`x` on its device, or else on the default one."""
    return (
        gpu.as_gpuarray_variable(x, gpu.infer_context_name(x)) if isinstance(x, GpuArray) else T.as_tensor_variable(x)
    )


# Ops


class GpuOp(Op):
    """The base of users' ops on a device. One needs a `perform` or a `make_thunk`: C code is never used."""


class GpuAlloc(gpu.GpuAlloc, metaclass=_Respelt):
    """`GpuAlloc(memset_0)`."""

    @staticmethod
    def build(memset_0: bool = False) -> gpu.GpuAlloc:
        return gpu.GpuAlloc(None, memset_0)


class GpuAllocEmpty(gpu.GpuAllocEmpty, metaclass=_Respelt):
    """`GpuAllocEmpty()`, for float32."""

    @staticmethod
    def build() -> Op:
        return gpu.GpuAllocEmpty("float32") if dnn_available() else AllocEmpty("float32")


class GpuCAReduce(gpu.GpuCAReduce, metaclass=_Respelt):
    """`GpuCAReduce(reduce_mask, scalar_op)`: the mask has a 1 for each axis to reduce."""

    @staticmethod
    def build(reduce_mask: Sequence[int], scalar_op: ScalarOp) -> gpu.GpuCAReduce:
        return gpu.GpuCAReduce(scalar_op, [axis for axis, reduced in enumerate(reduce_mask) if reduced])


gpu_alloc = on_device(T.alloc)
gpu_alloc_empty = on_device(AllocEmpty("float32").__call__)
gpu_from_host = gpu.GpuFromHost(None)


# cuDNN


class GpuDnnConvDesc(cudnn.GpuDnnConvDesc):
    """The options of a convolution. It is called on the shapes of the images and the filters."""

    def __init__(
        self,
        border_mode: Border,
        subsample: Sequence[int] = (1, 1),
        conv_mode: str = "conv",
        precision: str = "float32",
    ) -> None:
        super().__init__(border_mode, subsample, None, conv_mode, precision)


class GpuDnnSoftmax(cudnn.GpuDnnSoftmax):
    """Softmax over images whose channels are axis 1 in the `tensor_format` "bc01", and last in "b01c"."""

    def __init__(self, tensor_format: str, algo: str, mode: str) -> None:
        if tensor_format not in ("bc01", "b01c"):
            raise ValueError(f"GpuDnnSoftmax: tensor_format must be 'bc01' or 'b01c', not {tensor_format!r}.")
        super().__init__(algo, mode)
        self.channel_axis = tensor_format.index("c")


def _undilated(function: Callable[..., Tensor], position: int) -> Callable[..., Tensor]:
    """`function` without its argument `dilation`, which is at `position`."""

    @wraps(function)
    def older(*args: object, **options: object) -> Tensor:
        if len(args) > position:
            args = (*args[:position], None, *args[position:])
        return function(*args, **options)

    return older


dnn_conv = _undilated(cudnn.dnn_conv, 4)
dnn_gradinput = _undilated(cudnn.dnn_gradinput, 5)
dnn_gradweight = _undilated(cudnn.dnn_gradweight, 5)
dnn_conv3d = _undilated(cudnn.dnn_conv3d, 4)
