"""GpuArray: a strided array in device memory. Its arithmetic is attached in gpu/gpuarray.py."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.pool import Memory
from symgraph.dtype import as_dtype
from symgraph.kernel import plan
from symgraph.kernel.view import dense_strides


class Flags(dict[str, bool]):
    """An array's flags, by key (`flags["C_CONTIGUOUS"]`) or attribute (`flags.c_contiguous`)."""

    def __getattr__(self, name: str) -> bool:
        if name.upper() not in self:
            raise AttributeError(name)
        return self[name.upper()]


class GpuArray:
    """An array on a device, with NumPy's shape, strides (in bytes) and basic indexing. `np.asarray` downloads it."""

    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 10.0

    def __init__(
        self, context: GpuContext, memory: Memory, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: Any
    ) -> None:
        self.context, self.memory, self.offset = context, memory, offset
        self.shape, self._strides, self.dtype = tuple(shape), tuple(strides), np.dtype(dtype)

    @classmethod
    def empty(cls, context: GpuContext, shape: Any, dtype: Any, order: str = "C") -> GpuArray:
        return cls.allocator(context, shape, dtype, order)()

    @classmethod
    def allocator(cls, context: GpuContext, shape: Any, dtype: Any, order: str = "C") -> Callable[[], GpuArray]:
        """`empty`, with its checks and arithmetic done once for many arrays."""
        dtype = np.dtype(dtype)
        shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if any(size < 0 for size in shape) or order not in ("C", "F"):
            raise ValueError(f"Cannot make an array of shape {shape} and order {order!r}.")
        if dtype.name not in context.dtypes or not dtype.isnative:
            raise TypeError(f"{context.name} has no arrays of dtype {dtype}.")
        steps = dense_strides(shape) if order == "C" else dense_strides(shape[::-1])[::-1]
        size, strides = math.prod(shape) * dtype.itemsize, tuple([step * dtype.itemsize for step in steps])
        return lambda: cls(context, context.take(size), 0, shape, strides, dtype)

    @classmethod
    def from_host(cls, context: GpuContext, value: Any, order: str = "C") -> GpuArray:
        value = np.asarray(value)
        array = cls.empty(context, value.shape, value.dtype.name, order)
        if value.size:
            context.upload(array.memory, 0, np.require(value if order == "C" else value.T, array.dtype, ["C", "A"]))
        return array

    # Layout

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: self.transpose())

    @property
    def strides(self) -> tuple[int, ...]:
        return self._strides

    @strides.setter
    def strides(self, strides: Sequence[int]) -> None:
        strides = tuple(map(operator.index, strides))
        if len(strides) != self.ndim or any(stride % self.itemsize for stride in strides):
            raise ValueError(f"Strides {strides} do not suit shape {self.shape} and items of {self.itemsize} bytes.")
        low, high = self._with(self.shape, strides).span()
        if self.size and (low < 0 or high > self.memory.size):
            raise ValueError(f"Strides {strides} reach bytes {low} to {high} of an allocation of {self.memory.size}.")
        self._strides = strides

    def span(self) -> tuple[int, int]:
        """The first byte of its memory that the array touches, and one past the last."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self._strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.offset + low, self.offset + high + self.itemsize

    @property
    def flags(self) -> Flags:
        flags = self._outline().flags
        c, f = flags.c_contiguous, flags.f_contiguous
        return Flags(C_CONTIGUOUS=c, F_CONTIGUOUS=f, FORC=c or f, ALIGNED=True, WRITEABLE=True)

    def _outline(self) -> np.ndarray:
        """A NumPy array of the same layout over no memory, to do the index arithmetic. It must never be read."""
        return as_strided(np.empty(1, self.dtype), self.shape, self._strides)

    def _with(self, shape: Sequence[int], strides: Sequence[int], moved: int = 0) -> GpuArray:
        return type(self)(self.context, self.memory, self.offset + moved, shape, strides, self.dtype)

    def view(self, cls: type[GpuArray] | None = None) -> GpuArray:
        return (cls or type(self))(self.context, self.memory, self.offset, self.shape, self._strides, self.dtype)

    def transpose(self, *axes: Any) -> GpuArray:
        turned = self._outline().transpose(*axes)
        return self._with(turned.shape, turned.strides)

    def reshape(self, *shape: Any, order: str = "C") -> GpuArray:
        dense = self if self.flags[f"{order}_CONTIGUOUS"] else self.copy(order)
        reshaped = dense._outline().reshape(*shape, order=order)  # type: ignore[call-overload]
        return dense._with(reshaped.shape, reshaped.strides)

    def __getitem__(self, key: Any) -> GpuArray:
        key = key if isinstance(key, tuple) else (key,)
        for item in key:
            if isinstance(item, bool) or not (
                item is None or item is ... or isinstance(item, int | np.integer | slice)
            ):
                raise IndexError(f"A GpuArray takes integers, slices, None and ..., not {item!r}. See take1.")
        whole = self._outline()
        part = whole[key if ... in key else (*key, ...)]
        return self._with(part.shape, part.strides, part.ctypes.data - whole.ctypes.data if part.size else 0)

    def __len__(self) -> int:
        return len(self._outline())

    def __iter__(self) -> Iterator[GpuArray]:
        return (self[k] for k in range(len(self)))

    # Copies

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if not isinstance(value, GpuArray):
            value = GpuArray.from_host(self.context, np.asarray(value, self.dtype))
        same_context(self, value)
        value = value.copy() if may_share_memory(target, value) else value
        source = value._with(target.shape, np.broadcast_to(value._outline(), target.shape).strides)
        if target.size:
            regions = [
                plan.Region(
                    plan.Operand(base, 0, 0, tuple(s // a.itemsize for s in a.strides)), a.shape, as_dtype(a.dtype)
                )
                for base, a in enumerate((source, target), 1)
            ]
            inputs: list[Any] = [plan.Port(t.shape, t.dtype, False) for t in regions]
            self.context.prepare(plan.Plan([plan.copy(*regions)], 0, inputs, [], [], 0, 0, []))([source, target], ())

    def astype(self, dtype: Any, order: str = "A", copy: bool = True) -> GpuArray:
        if order in ("A", "K"):
            order = "F" if self.flags.f_contiguous and not self.flags.c_contiguous else "C"
        if not copy and np.dtype(dtype) == self.dtype and self.flags[f"{order}_CONTIGUOUS"]:
            return self
        result = self.empty(self.context, self.shape, dtype, order)
        result[...] = self
        return result

    def copy(self, order: str = "C") -> GpuArray:
        return self.astype(self.dtype, order)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> GpuArray:
        return self.copy()

    def to(self, context: GpuContext) -> GpuArray:
        """A copy on another device."""
        return self.copy() if context is self.context else self.from_host(context, np.asarray(self))

    transfer = to

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A GpuArray cannot become a NumPy array without a copy.")
        flags = self.flags
        if not flags.c_contiguous:
            return self.T.__array__(dtype).T if flags.f_contiguous else self.copy().__array__(dtype)
        result = np.empty(self.shape, self.dtype)
        if self.size:
            self.context.check_process()
            self.context.download([(result, self.memory, self.offset)])
        return result.astype(dtype or self.dtype, copy=False)

    def read(self, dst: np.ndarray) -> None:
        """Download into `dst`."""
        dst[...] = np.asarray(self._like(dst))

    def write(self, src: np.ndarray) -> None:
        """Upload `src`."""
        self._like(src)[...] = src

    def _like(self, other: np.ndarray) -> GpuArray:
        if (other.shape, other.dtype) != (self.shape, self.dtype):
            raise ValueError(f"Expected {self.dtype} of shape {self.shape}, got {other.dtype} of shape {other.shape}.")
        return self

    def sync(self) -> None:
        """Wait until the array has been computed."""
        self.context.synchronize()

    def item(self, *position: int) -> Any:
        return np.asarray(self).item(*position)

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"The truth value of an array of shape {self.shape} is ambiguous.")
        return bool(self.size and self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return f"gpuarray.{np.asarray(self)!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_host, (self.context, np.asarray(self))


def may_share_memory(a: Any, b: Any) -> bool:
    """Whether two arrays might overlap."""
    if not (isinstance(a, GpuArray) and isinstance(b, GpuArray) and a.size and b.size) or a.context is not b.context:
        return False
    addressed = isinstance(a.memory.handle, int)  # then two imports of one array are seen to overlap
    gap = b.memory.handle - a.memory.handle if addressed else 0
    return (addressed or a.memory is b.memory) and a.span()[0] < b.span()[1] + gap and b.span()[0] + gap < a.span()[1]


def same_context(*arrays: GpuArray) -> GpuContext:
    for other in arrays[1:]:
        if other.context is not arrays[0].context:
            names = f"{arrays[0].context.name} and {other.context.name}"
            raise ValueError(f"These arrays are on different devices, {names}. Copy one with `b = b.to(a.context)`.")
    return arrays[0].context
