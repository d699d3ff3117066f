"""Concrete arrays on a device, with the API of `pygpu.gpuarray`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from symgraph.device import opencl
from symgraph.device.array import GpuArray, may_share_memory, same_context
from symgraph.device.context import GpuContext, entered
from symgraph.device.registry import get_context, open_device
from symgraph.errors import ContextNotDefined, DeviceError
from symgraph.gpu.place import place
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.graph.basic import on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.program import Program
from symgraph.ops import join, math, methods, reduce

__all__ = [
    "GpuArray", "GpuArrayException", "GpuContext", "array", "asarray", "ascontiguousarray", "asfortranarray",
    "concatenate", "count_devices", "count_platforms", "empty", "get_default_context", "init", "may_share_memory",
    "set_default_context", "zeros",
]  # fmt: skip

GpuArrayException = DeviceError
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
    if kind != "opencl":
        raise ValueError(f"There is no driver of kind {kind!r}.")
    return opencl.devices()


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
    """A device array with the contents of `proto`."""
    if not isinstance(proto, GpuArray):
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


def _attach() -> None:
    members: dict[str, Any] = {"take1": lambda self, idx: _compute(_rows, [self, asarray(idx, context=self.context)])}
    for name, function in methods.BINARY.items():
        if name != "divmod":
            members[f"__{name}__"], members[f"__r{name}__"] = _arithmetic(function), _arithmetic(function, True)
            members[f"__i{name}__"] = _arithmetic(function, in_place=True)
    members |= {
        f"__{name}__": _arithmetic(op) for name, op in (methods.COMPARISONS | {"eq": math.eq, "ne": math.neq}).items()
    }
    for name, function in {"neg": math.neg, "abs": math.abs_, "invert": math.invert}.items():
        members[f"__{name}__"] = lambda self, function=function: _compute(function, [self])
    members |= {name: _reduction(getattr(reduce, name)) for name in ("sum", "prod", "max", "min", "all", "any")}
    for name, member in members.items():
        setattr(GpuArray, name, member)


_attach()
