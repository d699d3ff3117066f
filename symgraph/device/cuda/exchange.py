"""Share arrays with other CUDA libraries, with no copy: __cuda_array_interface__ and DLPack, both ways.

NumPy does DLPack's bookkeeping. It is shown an array at the device's address, which is never read, and the device
named in the capsule is rewritten on the way.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symgraph.device.cuda.api import CudaError, cu, driver
from symgraph.device.cuda.context import CudaContext, Resource
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.pool import Memory
from symgraph.device.registry import open_device
from symgraph.kernel.view import dense_strides

DL_CPU, DL_CUDA, DL_OPENCL, DL_CUDA_MANAGED = 1, 2, 4, 13
LEGACY_STREAM, NO_STREAM = 1, -1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_field(capsule: Any) -> Any:
    """The (type, number) of the DLTensor in a capsule. They follow its data pointer."""
    name = _capsule_name(capsule)
    header = 32 if name == b"dltensor_versioned" else 0
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + header + 8)


def gpudata(array: GpuArray) -> int:
    """The address of the first element on CUDA; the cl_mem on OpenCL."""
    if isinstance(array.context, CudaContext):
        return array.memory.handle + array.offset
    if array.offset:
        raise TypeError("An OpenCL buffer cannot stand for a view that starts inside it: copy the array.")
    return array.memory.handle.int_ptr


def _description(array: GpuArray) -> dict[str, Any]:
    strides = None if array.flags.c_contiguous else array.strides
    data = gpudata(array), False
    return {"version": 3, "shape": array.shape, "typestr": array.dtype.str, "data": data, "strides": strides}


def cuda_array_interface(array: GpuArray) -> dict[str, Any]:
    """The consumer must wait on `stream`, and keep the array alive."""
    if not isinstance(array.context, CudaContext):
        raise AttributeError(f"An array on {array.context} has no __cuda_array_interface__.")
    empty = {} if array.size else {"data": (0, False)}
    return _description(array) | empty | {"stream": array.context.compute_stream}


def dlpack_device(array: GpuArray) -> tuple[int, int]:
    if isinstance(array.context, CudaContext):
        return DL_CUDA, array.context.ordinal
    return DL_OPENCL, int(array.context.name.rpartition(":")[2])


def to_dlpack(
    array: GpuArray, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
) -> Any:
    """A capsule whose contents are ready for work queued on `stream`."""
    context, own = array.context, dlpack_device(array)
    if dl_device is not None and tuple(dl_device) == (DL_CPU, 0) and copy is not False:
        return np.asarray(array).__dlpack__(max_version=max_version)
    if not isinstance(context, CudaContext) or (dl_device is not None and tuple(dl_device) != own):
        raise BufferError(f"An array on {context} cannot be shared with the DLPack device {dl_device or own}.")
    array = array.copy() if copy else array
    if stream != NO_STREAM:
        context.order(context.compute_stream, stream or LEGACY_STREAM)
    holder = SimpleNamespace(__array_interface__=_description(array), memory=array.memory)
    capsule = np.asarray(holder).__dlpack__(max_version=max_version)
    _device_field(capsule)[:] = own
    return capsule


def borrow(context: Any, address: int, shape: Sequence[int], strides: Any, dtype: Any, owner: Any) -> GpuArray:
    """An array over foreign memory. `owner` is kept until the device has finished with it."""
    dtype = np.dtype(dtype)
    if dtype.name not in context.dtypes or not dtype.isnative:
        raise TypeError(f"{context.name} has no arrays of dtype {dtype}.")
    if 0 in shape:
        return GpuArray.empty(context, shape, dtype)
    strides = strides or [step * dtype.itemsize for step in dense_strides(shape)]
    if min(shape, default=1) < 0 or len(strides) != len(shape) or any(n % dtype.itemsize for n in (address, *strides)):
        raise ValueError(f"Address {address:#x}, shape {shape} and strides {strides} do not suit items of {dtype}.")
    array = GpuArray(context, Memory(address, 0), 0, shape, strides, dtype)
    low, high = array.span()
    array.memory = Memory(address + low, high - low, owner=Resource(context, owner, lambda _: None))
    array.offset = -low
    return array


def from_dlpack(source: Any) -> GpuArray:
    """A view of a CUDA array that has `__dlpack__`, such as one from PyTorch, CuPy or JAX."""
    kind, number = source.__dlpack_device__()
    if kind not in (DL_CUDA, DL_CUDA_MANAGED):
        raise BufferError(f"Only CUDA memory can be shared, not that of DLPack device {int(kind)}. Use `asarray`.")
    context: Any = open_device(f"cuda{number}")
    try:
        capsule = source.__dlpack__(stream=context.compute_stream, max_version=(1, 0))
    except TypeError:  # a producer from before versions
        capsule = source.__dlpack__(stream=context.compute_stream)
    _device_field(capsule)[:] = DL_CPU, 0
    holder = SimpleNamespace(array=np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))
    layout = holder.array.__array_interface__
    return borrow(context, layout["data"][0], layout["shape"], layout["strides"], layout["typestr"], holder)


def _from_interface(source: Any, layout: dict[str, Any]) -> GpuArray:
    address, stream = layout["data"][0], layout.get("stream")
    if layout.get("mask") is not None or stream == 0:
        raise ValueError("A __cuda_array_interface__ can have no mask, and its stream cannot be 0.")
    context: Any = open_device("cuda0") if not address else open_device(f"cuda{_ordinal(address)}")
    if stream is not None:
        context.order(stream, context.compute_stream)
    return borrow(context, address, tuple(layout["shape"]), layout.get("strides"), layout["typestr"], source)


def _ordinal(address: int) -> int:
    try:
        cu.Init(0)
        return cu.PointerGetAttribute(driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    except CudaError as error:
        raise ValueError(f"The address {address:#x} is not in any GPU's memory: {error}") from None


def adopted(value: Any) -> Any:
    """A GpuArray that views `value`, if that is another library's CUDA array; else `value`."""
    if isinstance(value, GpuArray | np.ndarray | type):
        return value
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (DL_CUDA, DL_CUDA_MANAGED):
        return from_dlpack(value)
    layout = getattr(value, "__cuda_array_interface__", None)
    return value if layout is None else _from_interface(value, layout)
