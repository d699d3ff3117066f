"""Share arrays with other CUDA libraries, with no copy: __cuda_array_interface__ and DLPack, both ways.

NumPy does DLPack's bookkeeping. It is shown an array at the device's address, which is never read, and the device
named in the capsule is rewritten on the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

from symgraph.device.cuda.api import CudaError, cu, driver
from symgraph.device.cuda.context import LEGACY_STREAM, CudaContext, Resource
from symgraph.device.gpu.array import GpuArray, element_on
from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.layout import packed_strides
from symgraph.device.gpu.pool import Memory
from symgraph.device.registry import open_device
from symgraph.dlpack import (
    DL_CUDA,
    DL_CUDA_MANAGED,
    DL_OPENCL,
    HOST,
    capsule_of,
    from_capsule,
    is_read_only,
    to_capsule,
)
from symgraph.dtype import BFLOAT16

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from typing_extensions import CapsuleType

NO_STREAM = -1  # as DLPack has it

_ON_CUDA = (DL_CUDA, DL_CUDA_MANAGED)

Interface: TypeAlias = dict[str, Any]  # an __array_interface__ or a __cuda_array_interface__
T = TypeVar("T")


class Producer(Protocol):
    """Another library's array that offers DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __dlpack__(self, *, stream: int | None = ..., max_version: tuple[int, int] | None = ...) -> CapsuleType: ...


# Our arrays, for other libraries


def gpudata(array: GpuArray) -> int:
    """The address of the first element on CUDA; the cl_mem on OpenCL."""
    if array.context.has_addresses:
        return int(array.memory.handle) + array.offset
    if array.offset:
        raise TypeError("An OpenCL buffer cannot stand for a view that starts inside it: copy the array.")
    return int(array.memory.handle.int_ptr)


def base_data(array: GpuArray) -> int:
    """The cl_mem that holds an OpenCL array, `offset` bytes in."""
    if array.context.has_addresses:
        raise AttributeError(f"An array on {array.context} has no OpenCL buffer: see `gpudata`.")
    return int(array.memory.handle.int_ptr)


def base(array: GpuArray) -> object:
    """What keeps borrowed memory valid. None if the memory is ours."""
    owner = array.memory.owner
    return owner.handle if isinstance(owner, Resource) else None


def _interface(array: GpuArray) -> Interface:
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (gpudata(array), array.memory.read_only),
        "strides": None if array.flags.c_contiguous else array.strides,
    }


def cuda_array_interface(array: GpuArray) -> Interface:
    """The consumer must wait on `stream`, and keep the array alive."""
    if not isinstance(array.context, CudaContext):
        raise AttributeError(f"An array on {array.context} has no __cuda_array_interface__.")
    if array.dtype.name == BFLOAT16:
        raise AttributeError("__cuda_array_interface__ cannot describe bfloat16: use DLPack.")
    interface = _interface(array)
    interface["stream"] = array.context.compute_stream
    if not array.size:
        interface["data"] = (0, False)
    return interface


def dlpack_device(array: GpuArray) -> tuple[int, int]:
    """The kind and number of the array's device, as DLPack counts them."""
    if isinstance(array.context, CudaContext):
        return DL_CUDA, array.context.ordinal
    return DL_OPENCL, int(array.context.name.rpartition(":")[2])


def to_dlpack(
    array: GpuArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> CapsuleType:
    """A capsule whose contents are ready for work queued on `stream`."""
    context = array.context
    own = dlpack_device(array)
    wanted = own if dl_device is None else tuple(dl_device)
    if wanted == HOST and copy is not False:
        return to_capsule(np.asarray(array), HOST, max_version, is_copy=True)
    if not isinstance(context, CudaContext) or wanted != own:
        raise BufferError(f"An array on {context} cannot be shared with the DLPack device {wanted}.")
    if copy:
        array = array.copy()
    if stream != NO_STREAM:
        context.order(context.compute_stream, stream or LEGACY_STREAM)
    holder = SimpleNamespace(__array_interface__=_interface(array), memory=array.memory)
    return to_capsule(np.asarray(holder).view(array.dtype), own, max_version, is_copy=bool(copy))


# Other libraries' arrays, for us


def _open(ordinal: int) -> CudaContext:
    context = open_device(f"cuda{ordinal}")
    assert isinstance(context, CudaContext)
    return context


def borrow(
    context: GpuContext,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: DTypeLike,
    owner: object,
    read_only: bool = False,
) -> GpuArray:
    """An array over foreign memory. `owner` is kept until the device has finished with it."""
    element = element_on(context, dtype)
    if 0 in shape:
        return GpuArray.empty(context, shape, element)
    strides = strides or packed_strides(tuple(shape), element.itemsize, "C")
    misaligned = any(count % element.itemsize for count in (address, *strides))
    if min(shape, default=1) < 0 or len(strides) != len(shape) or misaligned:
        raise ValueError(f"Address {address:#x}, shape {shape} and strides {strides} do not suit items of {element}.")
    # With a negative stride, the memory starts below the address.
    low, high = GpuArray(context, Memory(address, size=0), 0, shape, strides, element).span()
    memory = Memory(address + low, size=high - low, owner=Resource(context, owner, dispose=lambda _: None))
    memory.read_only = read_only
    return GpuArray(context, memory, -low, shape, strides, element)


def from_dlpack(source: Producer) -> GpuArray:
    """A view of a CUDA array that has `__dlpack__`, such as one from PyTorch, CuPy or JAX."""
    kind, number = source.__dlpack_device__()
    if kind not in _ON_CUDA:
        raise BufferError(f"Only CUDA memory can be shared, not that of DLPack device {int(kind)}. Use `asarray`.")
    context = _open(number)
    capsule = capsule_of(source, stream=context.compute_stream)
    read_only = is_read_only(capsule)
    holder = SimpleNamespace(array=from_capsule(capsule))
    interface = holder.array.__array_interface__
    address, _ = interface["data"]
    return borrow(context, address, interface["shape"], interface["strides"], holder.array.dtype, holder, read_only)


def _from_interface(source: object, interface: Interface) -> GpuArray:
    address, read_only = interface["data"]
    stream = interface.get("stream")
    if interface.get("mask") is not None or stream == 0:
        raise ValueError("A __cuda_array_interface__ can have no mask, and its stream cannot be 0.")
    context = _open(_ordinal(address) if address else 0)  # an empty array has no address
    if stream is not None:
        context.order(stream, context.compute_stream)
    shape = tuple(interface["shape"])
    return borrow(context, address, shape, interface.get("strides"), interface["typestr"], source, bool(read_only))


def _ordinal(address: int) -> int:
    try:
        cu.Init(0)
        return int(cu.PointerGetAttribute(driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
    except CudaError as error:
        raise ValueError(f"The address {address:#x} is not in any GPU's memory: {error}") from None


def adopted(value: T) -> T | GpuArray:
    """A GpuArray that views `value`, if that is another library's CUDA array; else `value`."""
    if isinstance(value, GpuArray | np.ndarray | type):
        return value
    foreign: Any = value
    if hasattr(foreign, "__dlpack_device__") and foreign.__dlpack_device__()[0] in _ON_CUDA:
        return from_dlpack(foreign)
    interface = getattr(foreign, "__cuda_array_interface__", None)
    return value if interface is None else _from_interface(value, interface)
