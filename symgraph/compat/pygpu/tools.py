"""`pygpu.tools`: descriptions of a kernel's arguments, and their common layout."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from symgraph.compat.pygpu.dtypes import Element, dtype_of
from symgraph.device.gpu import layout
from symgraph.device.gpu.layout import Ints
from symgraph.gpu.gpuarray import ArrayLike, GpuArray, dtype_to_ctype

__all__ = ["Argument", "ArrayArg", "ScalarArg", "as_argument", "check_args", "lru_cache", "prod"]

T = TypeVar("T")


@dataclass(unsafe_hash=True)
class Argument:
    """A named argument of a ReductionKernel."""

    dtype: Element
    name: str

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype)

    def ctype(self) -> str:
        """The C type of the value, or of each element."""
        return dtype_to_ctype(self.dtype)

    def isarray(self) -> bool:
        return isinstance(self, ArrayArg)

    def decltype(self) -> str:
        """The C type of the parameter."""
        return f"GLOBAL_MEM {self.ctype()} *" if self.isarray() else self.ctype()

    def expr(self) -> str:
        """The C expression for its value at one position."""
        return f"{self.name}[i]" if self.isarray() else self.name

    def spec(self) -> type[GpuArray] | Element:
        """Its entry in a GpuKernel's `types`."""
        return GpuArray if self.isarray() else self.dtype


class ArrayArg(Argument):
    """An array on the device."""


class ScalarArg(Argument):
    """A number that is passed by value."""


def as_argument(obj: ArrayLike, name: str) -> Argument:
    """The description that fits a value."""
    kind = ArrayArg if isinstance(obj, GpuArray) else ScalarArg
    return kind(dtype_of(obj), name)


def common_shape(shapes: Sequence[Ints], *, broadcast: bool, pad: bool) -> Ints:
    """The shape that arrays share. With `pad` they may lack leading axes, and with `broadcast` have axes of size 1."""
    if not shapes:
        raise TypeError("A kernel needs an array among its arguments.")
    rank = max(map(len, shapes))
    if not pad and any(len(shape) != rank for shape in shapes):
        raise ValueError(f"The arrays must have one rank, but their shapes are {list(shapes)}.")
    padded = {(1,) * (rank - len(shape)) + shape for shape in shapes}
    if not broadcast and len(padded) > 1:
        raise ValueError(f"Without `broadcast` the arrays must have one shape, not {list(shapes)}.")
    return np.broadcast_shapes(*shapes)


class CommonLayout(NamedTuple):
    """How to walk some arguments together. A scalar has None for its strides and its offset."""

    size: int
    ndim: int
    shape: Ints
    strides: tuple[Ints | None, ...]
    offsets: tuple[int | None, ...]


def check_args(args: Sequence[object], collapse: bool | None = False, broadcast: bool = False) -> CommonLayout:
    """The layout that the arrays among `args` share; with `collapse` (or None for it), in the fewest axes."""
    arrays = {k: value for k, value in enumerate(args) if isinstance(value, GpuArray)}
    shape = common_shape([array.shape for array in arrays.values()], broadcast=broadcast, pad=False)
    strides = [_repeating_strides(array, shape) for array in arrays.values()]
    if collapse or collapse is None:
        if math.prod(shape) == 1:  # it keeps an axis, if it has any
            shape, strides = shape[:1], [steps[:1] for steps in strides]
        else:
            shape, strides = layout.collapse(shape, strides)
    by_position = dict(zip(arrays, strides, strict=True))
    return CommonLayout(
        size=math.prod(shape),
        ndim=len(shape),
        shape=shape,
        strides=tuple(by_position.get(k) for k in range(len(args))),
        offsets=tuple(arrays[k].offset if k in arrays else None for k in range(len(args))),
    )


def _repeating_strides(array: GpuArray, shape: Ints) -> Ints:
    """Zero along the axes that are repeated to give `shape`, but not along others of size 1."""
    axes = zip(array.shape, shape, array.strides, strict=True)
    return tuple(stride if size == wanted else 0 for size, wanted, stride in axes)


def prod(iterable: Iterable[int]) -> int:
    """The product of some numbers."""
    return math.prod(iterable)


class _Cached(Generic[T]):
    """functools' cache, with its counts as attributes."""

    def __init__(self, function: Callable[..., T], maxsize: int) -> None:
        functools.update_wrapper(self, function)
        self.maxsize = maxsize
        self._cached = functools.lru_cache(maxsize)(function)
        self.clear = self._cached.cache_clear

    def __call__(self, *key: Hashable) -> T:
        return self._cached(*key)

    def __get__(self, instance: Hashable, owner: type | None = None) -> Callable[..., T]:
        return self if instance is None else MethodType(self, instance)

    @property
    def hits(self) -> int:
        return self._cached.cache_info().hits

    @property
    def misses(self) -> int:
        return self._cached.cache_info().misses


def lru_cache(maxsize: int = 20) -> Callable[[Callable[..., T]], _Cached[T]]:
    """A decorator that keeps the latest results of a function or a method."""
    return lambda function: _Cached(function, maxsize)
