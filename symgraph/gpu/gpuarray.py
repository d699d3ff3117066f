"""Concrete arrays on a device, with the API of `pygpu.gpuarray`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
from numpy.lib.array_utils import normalize_axis_index

from symgraph.device.cuda import api, exchange
from symgraph.device.cuda.exchange import from_dlpack
from symgraph.device.gpu import user_kernel
from symgraph.device.gpu.array import GpuArray, array_class, as_ints, may_share_memory
from symgraph.device.gpu.context import GpuContext, entered
from symgraph.device.gpu.layout import as_order
from symgraph.device.gpu.typecodes import ElementLike, as_element
from symgraph.device.registry import get_context, open_device
from symgraph.errors import ContextNotDefined, DeviceError
from symgraph.gpu import arithmetic
from symgraph.ops import join
from symgraph.ops.methods import Tensor

__all__ = [
    "GpuArray", "GpuArrayException", "GpuContext", "GpuKernel", "SIZE", "SSIZE", "UnsupportedException", "array",
    "array_split", "asarray", "ascontiguousarray", "asfortranarray", "concatenate", "count_devices", "count_platforms",
    "dsplit", "dstack", "dtype_to_ctype", "empty", "from_dlpack", "from_gpudata", "get_default_context", "hsplit",
    "hstack", "init", "may_share_memory", "ndgpuarray", "set_default_context", "split", "vsplit", "vstack", "zeros",
]  # fmt: skip

GpuArrayException = UnsupportedException = DeviceError
ndgpuarray = GpuArray
SIZE = "uint64"  # the type of ga_size
SSIZE = "int64"  # and of ga_ssize

ArrayLike: TypeAlias = GpuArray | npt.ArrayLike
ShapeLike: TypeAlias = int | Sequence[int]
Cuts: TypeAlias = int | Sequence[int]  # a number of sections, or the indices between them

_default_context: GpuContext | None = None


def init(dev: str, **tuning: object) -> GpuContext:
    """The context of a device such as `cuda0` or `opencl0:1`. pygpu's tuning options are accepted and ignored."""
    return open_device(dev)


def count_platforms(kind: str) -> int:
    """How many platforms `kind`, "opencl" or "cuda", has."""
    return len(_device_counts(kind))


def count_devices(kind: str, platform: int) -> int:
    """How many devices a platform has."""
    return _device_counts(kind)[platform]


def _device_counts(kind: str) -> list[int]:
    """How many devices each platform has."""
    if kind == "opencl":
        from symgraph.device.opencl import context as opencl  # a driver loads on first use

        return [len(devices) for devices in opencl.devices()]
    if kind == "cuda":
        return [api.device_count()]
    raise ValueError(f"There is no driver of kind {kind!r}.")


def set_default_context(ctx: GpuContext | None) -> None:
    """Choose where new arrays go. None goes back to the flag `device`."""
    global _default_context
    _default_context = ctx


def get_default_context() -> GpuContext | None:
    """Where new arrays go, if anywhere."""
    if entered.contexts:
        return entered.contexts[-1]
    try:
        return _default_context or get_context(None)
    except ContextNotDefined:
        return None


def _context(context: GpuContext | None) -> GpuContext:
    context = context or get_default_context()
    if not isinstance(context, GpuContext):
        raise TypeError("An array needs a context: pass one, set the flag `device`, or call set_default_context.")
    return context


def empty(
    shape: ShapeLike,
    dtype: ElementLike = "float64",
    order: str | None = "C",
    context: GpuContext | None = None,
    cls: type[GpuArray] | None = None,
) -> GpuArray:
    """An array whose contents are undefined."""
    return array_class(cls).empty(_context(context), shape, dtype, order)


def zeros(
    shape: ShapeLike,
    dtype: ElementLike = "float64",
    order: str | None = "C",
    context: GpuContext | None = None,
    cls: type[GpuArray] | None = None,
) -> GpuArray:
    """An array of zeros."""
    result = empty(shape, dtype, order, context, cls)
    result[...] = 0
    return result


def array(
    proto: ArrayLike,
    dtype: ElementLike | None = None,
    copy: bool = True,
    order: str | None = None,
    ndmin: int = 0,
    context: GpuContext | None = None,
    cls: type[GpuArray] | None = None,
) -> GpuArray:
    """A device array with the contents of `proto`, which may be another library's CUDA array."""
    source = exchange.adopted(proto)
    order = as_order(order, "A")
    element = None if dtype is None else as_element(dtype)
    if not isinstance(source, GpuArray):
        host = np.array(source, element, copy=None, ndmin=ndmin)
        return array_class(cls).from_host(_context(context), host, order)
    result = source.reshape((1,) * (ndmin - source.ndim) + source.shape) if ndmin > source.ndim else source
    if context is not None and context is not source.context:
        result = result.to(context)
        copy = False  # that was one
    if element is None:
        element = source.dtype
    if copy or order in ("C", "F") or element != source.dtype:
        result = result.astype(element, order, copy=copy)
    return result if cls in (None, type(result)) else result.view(cls)


def asarray(
    a: ArrayLike, dtype: ElementLike | None = None, order: str | None = "A", context: GpuContext | None = None
) -> GpuArray:
    """Like `array`, with no copy unless one is needed."""
    return array(a, dtype, copy=False, order=order, context=context)


def ascontiguousarray(a: ArrayLike, dtype: ElementLike | None = None, context: GpuContext | None = None) -> GpuArray:
    """`asarray` in C order, of rank at least 1."""
    return array(a, dtype, copy=False, order="C", ndmin=1, context=context)


def asfortranarray(a: ArrayLike, dtype: ElementLike | None = None, context: GpuContext | None = None) -> GpuArray:
    """`asarray` in Fortran order, of rank at least 1."""
    return array(a, dtype, copy=False, order="F", ndmin=1, context=context)


def concatenate(arys: Sequence[ArrayLike], axis: int = 0, context: GpuContext | None = None) -> GpuArray:
    """Join arrays along an axis."""
    if not len(arys):
        raise ValueError("There are no arrays to concatenate.")
    return arithmetic.compute(_join, [asarray(a, context=context) for a in arys], axis=axis)


def _join(*tensors: Tensor, axis: int) -> Tensor:
    return join.join(axis, *tensors)


def vstack(tup: Sequence[ArrayLike], context: GpuContext | None = None) -> GpuArray:
    """Join arrays along axis 0, taking vectors as rows."""
    return concatenate([array(a, copy=False, ndmin=2, context=context) for a in tup], 0)


def hstack(tup: Sequence[ArrayLike], context: GpuContext | None = None) -> GpuArray:
    """Join arrays along axis 1, or vectors end to end."""
    arrays = [array(a, copy=False, ndmin=1, context=context) for a in tup]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1))


def dstack(tup: Sequence[ArrayLike], context: GpuContext | None = None) -> GpuArray:
    """Join arrays along axis 2."""
    arrays = [array(a, copy=False, ndmin=2, context=context) for a in tup]
    return concatenate([a[..., None] if a.ndim == 2 else a for a in arrays], 2)


def array_split(ary: GpuArray, indices_or_sections: Cuts, axis: int = 0) -> list[GpuArray]:
    """Views of `ary`, cut at the given indices or into so many nearly equal sections."""
    return _cut(np.array_split, ary, indices_or_sections, axis)


def split(ary: GpuArray, indices_or_sections: Cuts, axis: int = 0) -> list[GpuArray]:
    """Like `array_split`, but sections must be equal."""
    return _cut(np.split, ary, indices_or_sections, axis)


def _cut(
    cutter: Callable[[np.ndarray, Cuts], list[np.ndarray]], ary: GpuArray, cuts: Cuts, axis: int
) -> list[GpuArray]:
    """NumPy's `cutter` is given the positions along the axis, so its rules and errors are ours."""
    before = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    views = []
    for positions in cutter(np.arange(ary.shape[axis]), cuts):
        part = slice(positions[0], positions[-1] + 1) if positions.size else slice(0)
        views.append(ary[(*before, part)])
    return views


def vsplit(ary: GpuArray, indices_or_sections: Cuts) -> list[GpuArray]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: GpuArray, indices_or_sections: Cuts) -> list[GpuArray]:
    """`split` along axis 1, or along a vector."""
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


def dsplit(ary: GpuArray, indices_or_sections: Cuts) -> list[GpuArray]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)


def from_gpudata(
    data: int,
    offset: int,
    dtype: ElementLike,
    shape: ShapeLike,
    context: GpuContext | None = None,
    strides: Sequence[int] | None = None,
    writable: bool = True,
    base: object = None,
    cls: type[GpuArray] | None = None,
) -> GpuArray:
    """An array at the CUDA address `data + offset`, which `base` keeps valid. `writable` is ignored."""
    context = _context(context)
    if not context.has_addresses:
        raise DeviceError(f"{context} has no addresses: from_gpudata is for CUDA.")
    return exchange.borrow(context, int(data) + offset, as_ints(shape), strides, as_element(dtype), base).view(cls)


def dtype_to_ctype(dtype: ElementLike) -> str:
    """The name of a dtype in the source of a GpuKernel."""
    name = as_element(dtype).name
    if name not in user_kernel.CTYPES:
        raise ValueError(f"Kernels have no type for {name}.")
    return user_kernel.CTYPES[name]


class GpuKernel(user_kernel.UserKernel):
    """The kernel `name` of `source`: CUDA C, OpenCL C, or either through pygpu's macros.

    `types` has GpuArray for each pointer and a dtype for each scalar. pygpu's `have_double` and the like are ignored.
    """

    def __init__(
        self,
        source: str | bytes,
        name: str | bytes,
        types: Sequence[type[GpuArray] | ElementLike],
        context: GpuContext | None = None,
        **features: object,
    ) -> None:
        super().__init__(user_kernel.as_text(source), user_kernel.as_text(name), types, _context(context))

    def __reduce__(self) -> tuple[type[GpuKernel], tuple[object, ...]]:
        return type(self), (self.source, self.name, self.types, self.context)
