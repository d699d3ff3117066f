"""Concrete arrays on a device, with the API of `pygpu.gpuarray`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symgraph.device.cuda import api, exchange
from symgraph.device.cuda.exchange import from_dlpack
from symgraph.device.gpu import user_kernel
from symgraph.device.gpu.array import GpuArray, may_share_memory, same_context
from symgraph.device.gpu.context import GpuContext, entered
from symgraph.device.opencl import context as opencl
from symgraph.device.registry import get_context, open_device
from symgraph.errors import ContextNotDefined, DeviceError
from symgraph.gpu.place import place
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.graph.basic import on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.program import Program
from symgraph.ops import dot, join, math, reduce

__all__ = [
    "GpuArray", "GpuArrayException", "GpuContext", "GpuKernel", "SIZE", "SSIZE", "UnsupportedException", "array",
    "array_split", "asarray", "ascontiguousarray", "asfortranarray", "concatenate", "count_devices", "count_platforms",
    "dsplit", "dstack", "dtype_to_ctype", "empty", "from_dlpack", "from_gpudata", "get_default_context", "hsplit",
    "hstack", "init", "may_share_memory", "ndgpuarray", "set_default_context", "split", "vsplit", "vstack", "zeros",
]  # fmt: skip

GpuArrayException = UnsupportedException = DeviceError
ndgpuarray = GpuArray
SIZE, SSIZE = "uint64", "int64"  # the types of ga_size and ga_ssize
_default: list[GpuContext | None] = [None]


def init(dev: str, **tuning: Any) -> GpuContext:
    """The context of a device such as `cuda0` or `opencl0:1`. pygpu's tuning options are accepted and ignored."""
    return open_device(dev)


def count_platforms(kind: str) -> int:
    """How many platforms `kind`, "opencl" or "cuda", has."""
    return len(_devices(kind))


def count_devices(kind: str, platform: int) -> int:
    """How many devices a platform has."""
    return len(_devices(kind)[platform])


def _devices(kind: str) -> list[list[Any]]:
    if kind not in ("cuda", "opencl"):
        raise ValueError(f"There is no driver of kind {kind!r}.")
    return opencl.devices() if kind == "opencl" else [list(range(api.device_count()))]


def set_default_context(ctx: GpuContext | None) -> None:
    """Choose where new arrays go. None goes back to the flag `device`."""
    _default[0] = ctx


def get_default_context() -> GpuContext | None:
    """Where new arrays go, if anywhere."""
    try:
        return entered.contexts[-1] if entered.contexts else _default[0] or get_context(None)
    except ContextNotDefined:
        return None


def _context(context: GpuContext | None) -> GpuContext:
    if not isinstance(context := context or get_default_context(), GpuContext):
        raise TypeError("An array needs a context: pass one, set the flag `device`, or call set_default_context.")
    return context


def empty(shape: Any, dtype: Any = "float64", order: str = "C", context: Any = None, cls: Any = None) -> GpuArray:
    """An array whose contents are undefined."""
    return (cls or GpuArray).empty(_context(context), shape, dtype, order)


def zeros(shape: Any, dtype: Any = "float64", order: str = "C", context: Any = None, cls: Any = None) -> GpuArray:
    """An array of zeros."""
    result = empty(shape, dtype, order, context, cls)
    result[...] = 0
    return result


def array(
    proto: Any,
    dtype: Any = None,
    copy: bool = True,
    order: str | None = None,
    ndmin: int = 0,
    context: Any = None,
    cls: Any = None,
) -> GpuArray:
    """A device array with the contents of `proto`, which may be another library's CUDA array."""
    if not isinstance(proto := exchange.adopted(proto), GpuArray):
        host = np.array(proto, dtype, copy=None, ndmin=ndmin)
        fortran = order == "F" or (order != "C" and host.flags.f_contiguous and not host.flags.c_contiguous)
        return (cls or GpuArray).from_host(_context(context), host, "F" if fortran else "C")
    result = proto[(None,) * (ndmin - proto.ndim)] if ndmin > proto.ndim else proto
    if context not in (None, proto.context):
        result, copy = result.to(context), False
    if copy or order in ("C", "F") or np.dtype(dtype or proto.dtype) != proto.dtype:
        result = result.astype(dtype or proto.dtype, order or "A", copy)
    return result.view(cls) if cls else result


def asarray(a: Any, dtype: Any = None, order: str = "A", context: Any = None) -> GpuArray:
    """Like `array`, with no copy unless one is needed."""
    return array(a, dtype, False, order, context=context)


def ascontiguousarray(a: Any, dtype: Any = None, context: Any = None) -> GpuArray:
    """`asarray` in C order, of rank at least 1."""
    return array(a, dtype, False, "C", 1, context)


def asfortranarray(a: Any, dtype: Any = None, context: Any = None) -> GpuArray:
    """`asarray` in Fortran order, of rank at least 1."""
    return array(a, dtype, False, "F", 1, context)


def concatenate(arys: Sequence[Any], axis: int = 0, context: Any = None) -> GpuArray:
    """Join arrays along an axis."""
    return _compute(_join, [asarray(a, context=context) for a in arys], (axis,))


def vstack(tup: Sequence[Any], context: Any = None) -> GpuArray:
    """Join arrays along axis 0, taking vectors as rows."""
    return concatenate([array(a, copy=False, ndmin=2, context=context) for a in tup], 0)


def hstack(tup: Sequence[Any], context: Any = None) -> GpuArray:
    """Join arrays along axis 1, or vectors end to end."""
    arrays = [array(a, copy=False, ndmin=1, context=context) for a in tup]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1))


def dstack(tup: Sequence[Any], context: Any = None) -> GpuArray:
    """Join arrays along axis 2."""
    arrays = [array(a, copy=False, ndmin=2, context=context) for a in tup]
    return concatenate([a[..., None] if a.ndim == 2 else a for a in arrays], 2)


def array_split(ary: GpuArray, indices_or_sections: Any, axis: int = 0) -> list[GpuArray]:
    """Views of `ary`, cut at the given indices or into so many nearly equal sections."""
    return _cut(np.array_split, ary, indices_or_sections, axis)


def split(ary: GpuArray, indices_or_sections: Any, axis: int = 0) -> list[GpuArray]:
    """Like `array_split`, but sections must be equal."""
    return _cut(np.split, ary, indices_or_sections, axis)


def _cut(cutter: Callable[..., Any], ary: GpuArray, cuts: Any, axis: int) -> list[GpuArray]:
    before = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    pieces = cutter(np.arange(ary.shape[axis]), cuts)
    return [ary[(*before, slice(piece[0], piece[-1] + 1) if piece.size else slice(0))] for piece in pieces]


def vsplit(ary: GpuArray, indices_or_sections: Any) -> list[GpuArray]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: GpuArray, indices_or_sections: Any) -> list[GpuArray]:
    """`split` along axis 1, or along a vector."""
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


def dsplit(ary: GpuArray, indices_or_sections: Any) -> list[GpuArray]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)


def from_gpudata(
    data: int,
    offset: int,
    dtype: Any,
    shape: Sequence[int],
    context: Any = None,
    strides: Sequence[int] | None = None,
    writable: bool = True,
    base: Any = None,
    cls: Any = None,
) -> GpuArray:
    """An array at the CUDA address `data + offset`, which `base` keeps valid. `writable` is ignored."""
    if (context := _context(context)).kind != "cuda":
        raise DeviceError(f"{context} has no addresses: from_gpudata is for CUDA.")
    return exchange.borrow(context, int(data) + offset, tuple(shape), strides, dtype, base).view(cls)


def dtype_to_ctype(dtype: Any) -> str:
    """The name of a dtype in the source of a GpuKernel."""
    if np.dtype(dtype).name not in user_kernel.CTYPES:
        raise ValueError(f"Kernels have no type for {np.dtype(dtype)}.")
    return user_kernel.CTYPES[np.dtype(dtype).name]


class GpuKernel(user_kernel.UserKernel):
    """The kernel `name` of `source`: CUDA C, OpenCL C, or either through pygpu's macros.

    `types` has GpuArray for each pointer and a dtype for each scalar. pygpu's `have_double` and the like are ignored.
    """

    def __init__(self, source: str, name: str, types: Sequence[Any], context: Any = None, **features: Any) -> None:
        super().__init__(source, name, types, _context(context))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.name, self.types, self.context)


def _join(*arguments: Any) -> Any:
    return join.join(arguments[-1], *arguments[:-1])


@lru_cache(256)
def _program(function: Callable[..., Any], context: str, types: tuple[Any, ...], options: tuple[Any, ...]) -> Program:
    inputs = [GpuArrayType(dtype, pattern, context)() for dtype, pattern in types]
    with on_behalf_of(None, rewriting=True):
        fgraph = FunctionGraph(inputs, [as_gpuarray_variable(function(*inputs, *options), context)])
        place(fgraph)
    return Program(fgraph.inputs, fgraph.outputs)


def _compute(function: Callable[..., Any], arrays: Sequence[GpuArray], options: tuple[Any, ...] = ()) -> GpuArray:
    """Apply a symbolic function to concrete arrays, whose axes of size 1 broadcast."""
    types = tuple((a.dtype.name, tuple(size == 1 for size in a.shape)) for a in arrays)
    return _program(function, same_context(*arrays).name, types, options)(arrays)[0]


def _arithmetic(function: Any, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    def method(self: GpuArray, other: Any) -> Any:
        if not isinstance(other, GpuArray):
            if not isinstance(other, np.ndarray | np.generic | int | float | list):
                return NotImplemented
            weak = type(other) in (bool, int, float)  # Python numbers adapt, as they do in NumPy
            other = array(other, np.result_type(self.dtype, other) if weak else None, context=self.context)
        result = _compute(function, [other, self] if reflected else [self, other])
        if in_place:
            self[...] = result
        return self if in_place else result

    return method


def _reduction(function: Any) -> Callable[..., Any]:
    return lambda self, axis=None: _compute(function, [self], (tuple(axis) if isinstance(axis, list) else axis,))


def _rows(x: Any, rows: Any) -> Any:
    return x[rows]


_BINARY = {
    "add": math.plus, "sub": math.sub, "mul": math.times, "truediv": math.true_div, "floordiv": math.int_div,
    "mod": math.mod, "pow": math.pow, "and": math.and_, "or": math.or_, "xor": math.xor, "matmul": dot.matmul,
}  # fmt: skip
_COMPARISONS = {"lt": math.lt, "le": math.le, "gt": math.gt, "ge": math.ge}


def _attach() -> None:
    members: dict[str, Any] = {"take1": lambda self, idx: _compute(_rows, [self, asarray(idx, context=self.context)])}
    for name, function in _BINARY.items():
        if name != "divmod":
            members[f"__{name}__"], members[f"__r{name}__"] = _arithmetic(function), _arithmetic(function, True)
            members[f"__i{name}__"] = _arithmetic(function, in_place=True)
    members |= {f"__{name}__": _arithmetic(op) for name, op in (_COMPARISONS | {"eq": math.eq, "ne": math.neq}).items()}
    for name, function in {"neg": math.neg, "abs": math.abs_, "invert": math.invert}.items():
        members[f"__{name}__"] = lambda self, function=function: _compute(function, [self])
    members |= {name: _reduction(getattr(reduce, name)) for name in ("sum", "prod", "max", "min", "all", "any")}
    members |= {
        "dot": lambda self, other: _compute(dot.dot, [self, asarray(other, context=self.context)]),
        "gpudata": property(exchange.gpudata),
        "__cuda_array_interface__": property(exchange.cuda_array_interface),
        "__dlpack__": exchange.to_dlpack,
        "__dlpack_device__": exchange.dlpack_device,
    }
    for name, member in members.items():
        setattr(GpuArray, name, member)


_attach()
