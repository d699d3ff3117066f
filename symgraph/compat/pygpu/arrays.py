"""The functions on arrays in which pygpu differs from `symgraph.gpu.gpuarray`, or goes beyond it."""

from __future__ import annotations

from symgraph.device.gpu.layout import as_order
from symgraph.device.gpu.typecodes import ElementLike
from symgraph.gpu import gpuarray
from symgraph.gpu.gpuarray import ArrayLike, GpuArray, GpuContext

VERSION = "0.7.6"  # the release of pygpu whose API this is


def array(
    proto: ArrayLike,
    dtype: ElementLike | None = None,
    copy: bool = True,
    order: str | None = None,
    ndmin: int = 0,
    context: GpuContext | None = None,
    cls: type[GpuArray] | None = None,
) -> GpuArray:
    """A device array with the contents of `proto`. Unless told "F", it uploads in C order, which kernels count on."""
    if not isinstance(proto, GpuArray) and as_order(order, "C") != "F":
        order = "C"
    return gpuarray.array(proto, dtype, copy, order, ndmin, context, cls)


def asarray(
    a: ArrayLike, dtype: ElementLike | None = None, order: str | None = "A", context: GpuContext | None = None
) -> GpuArray:
    """Like `array`, with no copy unless one is needed."""
    return array(a, dtype, copy=False, order=order, context=context)


def _one_or_all(arrays: list[GpuArray]) -> GpuArray | list[GpuArray]:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: ArrayLike) -> GpuArray | list[GpuArray]:
    """Each array, with a scalar as a vector."""
    return _one_or_all([array(a, copy=False, ndmin=1) for a in arys])


def atleast_2d(*arys: ArrayLike) -> GpuArray | list[GpuArray]:
    """Each array, with a scalar or a vector as a row."""
    return _one_or_all([array(a, copy=False, ndmin=2) for a in arys])


def atleast_3d(*arys: ArrayLike) -> GpuArray | list[GpuArray]:
    """Like `atleast_2d`, with a last axis added to each matrix."""
    arrays = [array(a, copy=False, ndmin=2) for a in arys]
    return _one_or_all([a[..., None] if a.ndim == 2 else a for a in arrays])
