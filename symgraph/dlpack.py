"""Arrays through DLPack capsules, bfloat16 included.

NumPy does the bookkeeping. It refuses bfloat16, so it is shown uint16, and the capsule is rewritten on the way.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from symgraph.dtype import BFLOAT16

if TYPE_CHECKING:
    from typing_extensions import CapsuleType

T = TypeVar("T")

# DLPack's numbers for kinds of device.
DL_CPU = 1
DL_CUDA = 2
DL_CUDA_HOST = 3
DL_OPENCL = 4
DL_CUDA_MANAGED = 13
HOST = (DL_CPU, 0)

_UNSIGNED = 1  # and for kinds of number
_BFLOAT = 4
_VERSIONED_HEADER = 32  # the bytes before the DLTensor in a capsule that has a version
_FLAGS = 24  # where among those its flags are
_READ_ONLY = 1
_IS_COPIED = 2

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _tensor_in(capsule: CapsuleType) -> _Tensor:
    name = _capsule_name(capsule)
    header = _VERSIONED_HEADER if name == b"dltensor_versioned" else 0
    return _Tensor.from_address(_capsule_pointer(capsule, name) + header)


def _flags_in(capsule: CapsuleType) -> ctypes.c_uint64:
    """Only a capsule that has a version has room for any."""
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return ctypes.c_uint64(0)
    return ctypes.c_uint64.from_address(_capsule_pointer(capsule, name) + _FLAGS)


def is_read_only(capsule: CapsuleType) -> bool:
    return bool(_flags_in(capsule).value & _READ_ONLY)


def to_capsule(
    array: np.ndarray, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool = False
) -> CapsuleType:
    """A capsule that says that the array's memory is on `device`."""
    is_bfloat16 = array.dtype.name == BFLOAT16
    capsule = (array.view("uint16") if is_bfloat16 else array).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.device[:] = device
    if is_bfloat16:
        tensor.code = _BFLOAT
    if is_copy:
        _flags_in(capsule).value |= _IS_COPIED
    return capsule


def from_capsule(capsule: CapsuleType) -> np.ndarray:
    """An array at the capsule's address. If that is a device's, the array must never be read."""
    tensor = _tensor_in(capsule)
    tensor.device[:] = HOST
    is_bfloat16 = tensor.code == _BFLOAT and tensor.bits == 16
    if is_bfloat16:
        tensor.code = _UNSIGNED
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return array.view(BFLOAT16.numpy) if is_bfloat16 else array


def capsule_of(source: Any, **options: object) -> CapsuleType:
    """What `source.__dlpack__` gives. PyTorch wants a tensor detached, and its lazy signs applied, first."""
    if getattr(source, "requires_grad", False):
        source = source.detach()
    if hasattr(source, "resolve_conj"):
        source = source.resolve_conj().resolve_neg()
    try:
        capsule: CapsuleType = source.__dlpack__(**options, max_version=(1, 0))
    except TypeError:  # a producer from before versions
        capsule = source.__dlpack__(**options)
    return capsule


def from_host_memory(value: T) -> T | np.ndarray:
    """A NumPy view of `value`, if that is another library's array in the host's memory; else `value`."""
    foreign: Any = value
    if isinstance(value, np.ndarray | type) or not hasattr(value, "__dlpack_device__"):
        return value
    if foreign.__dlpack_device__()[0] not in (DL_CPU, DL_CUDA_HOST):
        return value
    return from_capsule(capsule_of(foreign))
