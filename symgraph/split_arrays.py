"""Concrete arrays that live on several devices: a whole copy on each, or a shard on each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from symgraph.compile import function
from symgraph.compile.function import Function
from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import get_context
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.ops.methods import DTypeLike, Tensor
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.ops.special import erfinv
from symgraph.ops.type import tensor

__all__ = ["RandomState", "SplitArray", "elementwise", "scatter", "sum_across"]

ContextLike: TypeAlias = GpuContext | str | None  # a context, or its name
Operand: TypeAlias = "SplitArray | ArrayLike"
Size: TypeAlias = int | Sequence[int]


def as_context(context: ContextLike) -> GpuContext:
    return context if isinstance(context, GpuContext) else get_context(context)


def _as_axis(axis: int | None, ndim: int) -> int | None:
    return None if axis is None else normalize_axis_index(axis, ndim)


def _bounds(length: int, parts: int) -> list[tuple[int, int]]:
    """Where each shard starts and stops, as in `numpy.array_split`."""
    lengths = [len(range(k, length, parts)) for k in range(parts)]  # as if the rows were dealt out in turn
    return list(pairwise(accumulate(lengths, initial=0)))


def _along(axis: int, piece: slice) -> tuple[slice, ...]:
    """The index that takes `piece` of one axis."""
    return *(slice(None) for _ in range(axis)), piece


def host_shards(value: np.ndarray, parts: int, axis: int | None) -> list[np.ndarray]:
    """What each of `parts` devices is to hold of `value`."""
    if parts == 0:
        raise ValueError("A SplitArray needs at least one context.")
    if axis is None:
        return [value for _ in range(parts)]
    return np.array_split(value, parts, normalize_axis_index(axis, value.ndim))


class SplitArray:
    """One GpuArray on each of several contexts. `np.asarray` gathers them. Operators work shard by shard.

    If `split_axis` is None every shard is the whole array. Otherwise they are its pieces along that axis, with the
    sizes that `numpy.array_split` gives; some may be empty.
    """

    __array_ufunc__ = None  # so that NumPy leaves `ndarray + SplitArray` to this class

    def __init__(self, shards: Sequence[GpuArray], split_axis: int | None = None) -> None:
        self.shards = list(shards)
        if not self.shards or not all(isinstance(shard, GpuArray) for shard in self.shards):
            raise TypeError("A SplitArray is made of one or more GpuArrays. To split a NumPy array, use scatter.")
        first = self.shards[0]
        self.contexts = [shard.context for shard in self.shards]
        self.dtype = first.dtype
        self.ndim: int = first.ndim
        self.split_axis = _as_axis(split_axis, self.ndim)
        self.shape: tuple[int, ...] = first.shape
        if self.split_axis is not None:
            length = sum(shard.shape[self.split_axis] for shard in self.shards if shard.ndim == self.ndim)
            self.shape = self._resized(self.split_axis, length)
        self._check_shards()

    def _resized(self, axis: int, length: int) -> tuple[int, ...]:
        return *self.shape[:axis], length, *self.shape[axis + 1 :]

    def _check_shards(self) -> None:
        axis = self.split_axis
        if axis is None:
            shapes = [self.shape for _ in self.shards]
        else:
            shapes = [self._resized(axis, stop - start) for start, stop in _bounds(self.shape[axis], len(self.shards))]
        found = [(shard.dtype.name, shard.shape) for shard in self.shards]
        if found != [(self.dtype.name, shape) for shape in shapes]:
            raise ValueError(f"With split_axis={axis}, shards should be {self.dtype} of shapes {shapes}, not {found}.")

    def gather(self) -> np.ndarray:
        """The whole array, on the host."""
        if self.split_axis is None:
            return np.asarray(self.shards[0])
        return np.concatenate([np.asarray(shard) for shard in self.shards], self.split_axis)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A SplitArray cannot become a NumPy array without a copy.")
        return np.asarray(self.gather(), dtype)

    def resplit(self, axis: int | None) -> SplitArray:
        """The same values split along `axis`, or for None replicated. Splitting replicas makes views of them."""
        axis = _as_axis(axis, self.ndim)
        if axis == self.split_axis:
            return self
        if self.split_axis is not None or axis is None:
            return scatter(self.gather(), self.contexts, axis)
        bounds = _bounds(self.shape[axis], len(self.shards))
        views = [shard[_along(axis, slice(*ends))] for shard, ends in zip(self.shards, bounds, strict=True)]
        return SplitArray(views, axis)

    def sum(self, axis: int | None = None) -> SplitArray:
        """The sum along an axis, or all of them. Each device sums its shard, and if need be those are summed across."""
        axis = _as_axis(axis, self.ndim)
        sums = [shard.sum(axis) for shard in self.shards]
        if self.split_axis is None:
            return SplitArray(sums)
        if axis is None or axis == self.split_axis:
            return sum_across(sums)
        return SplitArray(sums, self.split_axis - 1 if axis < self.split_axis else self.split_axis)

    def __bool__(self) -> bool:
        return bool(self.gather())

    def __repr__(self) -> str:
        return f"SplitArray({self.dtype}, shape={self.shape}, split_axis={self.split_axis}, contexts={self.contexts})"

    # Operators

    def __neg__(self) -> SplitArray:
        return _by_shard(operator.neg, self)

    def __abs__(self) -> SplitArray:
        return _by_shard(operator.abs, self)

    def __invert__(self) -> SplitArray:
        return _by_shard(operator.invert, self)

    def __add__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.add, self, other)

    def __radd__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.add, other, self)

    def __sub__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.sub, self, other)

    def __rsub__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.sub, other, self)

    def __mul__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.mul, self, other)

    def __rmul__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.mul, other, self)

    def __truediv__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.truediv, self, other)

    def __rtruediv__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.truediv, other, self)

    def __floordiv__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.floordiv, other, self)

    def __mod__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.mod, self, other)

    def __rmod__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.mod, other, self)

    def __pow__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.pow, self, other)

    def __rpow__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.pow, other, self)

    def __and__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.and_, self, other)

    def __rand__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.and_, other, self)

    def __or__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.or_, self, other)

    def __ror__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.or_, other, self)

    def __xor__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.xor, self, other)

    def __rxor__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.xor, other, self)

    def __lt__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.lt, self, other)

    def __le__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.le, self, other)

    def __gt__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.gt, self, other)

    def __ge__(self, other: Operand) -> SplitArray:
        return _by_shard(operator.ge, self, other)

    def __eq__(self, other: Operand) -> SplitArray:  # type: ignore[override]  # elementwise, as in NumPy
        return _by_shard(operator.eq, self, other)

    def __ne__(self, other: Operand) -> SplitArray:  # type: ignore[override]  # elementwise, as in NumPy
        return _by_shard(operator.ne, self, other)


def scatter(value: ArrayLike, contexts: Sequence[ContextLike], axis: int | None = None) -> SplitArray:
    """Upload `value` to contexts, given as objects or names: split along `axis`, or for None replicated."""
    pieces = host_shards(np.asarray(value), len(contexts), axis)
    shards = [GpuArray.from_host(as_context(context), piece) for context, piece in zip(contexts, pieces, strict=True)]
    return SplitArray(shards, axis)


def sum_across(arrays: Sequence[GpuArray]) -> SplitArray:
    """The sum of one array from each device, replicated on them all. Replicas are equal bit for bit."""
    terms = SplitArray(arrays)  # checks that they are alike
    home, *others = terms.contexts
    total = functools.reduce(operator.add, (term.to(home) for term in terms.shards))
    return SplitArray([total, *(total.to(context) for context in others)])


def _common_contexts(arrays: Sequence[SplitArray]) -> list[GpuContext]:
    contexts = arrays[0].contexts
    for other in arrays:
        if other.contexts != contexts:
            raise ValueError(f"These arrays are on {contexts} and {other.contexts}. Use `scatter(b, a.contexts)`.")
    return contexts


def _spans(x: SplitArray, axis: int, shape: tuple[int, ...]) -> bool:
    """Whether `x` has all of an axis of `shape`, rather than being repeated along it. Axes count from the end."""
    return -axis <= x.ndim and x.shape[axis] == shape[axis]


def _common_axis(arrays: Sequence[SplitArray], shape: tuple[int, ...]) -> int | None:
    """The axis, counted from the end, along which an elementwise result of `shape` is split."""
    axes = set()
    for x in arrays:
        if x.split_axis is not None and _spans(x, x.split_axis - x.ndim, shape):
            axes.add(x.split_axis - x.ndim)
    if len(axes) > 1:
        raise ValueError(f"These arrays are split along different axes: {arrays}. Use `b.resplit(a.split_axis)`.")
    return axes.pop() if axes else None


def _by_shard(compute: Callable[..., GpuArray], *operands: Operand) -> SplitArray:
    """Call an elementwise function once for each device, on its part of each operand."""
    arrays = [x for x in operands if isinstance(x, SplitArray)]
    if not arrays or any(isinstance(x, GpuArray) for x in operands):
        raise TypeError("Expected SplitArrays, with or without host values. Use scatter to make one.")
    contexts = _common_contexts(arrays)
    shape = np.broadcast_shapes(*(x.shape if isinstance(x, SplitArray) else np.shape(x) for x in operands))
    axis = _common_axis(arrays, shape)
    parts = []
    for x in operands:
        if type(x) in (bool, int, float, complex):  # Python numbers adapt, as they do in NumPy
            x = np.asarray(x, np.result_type(*(array.dtype for array in arrays), x))
        if not isinstance(x, SplitArray):
            x = scatter(x, contexts)
        is_split = axis is not None and _spans(x, axis, shape)
        parts.append(x.resplit(axis if is_split else None).shards)
    return SplitArray([compute(*shards) for shards in zip(*parts, strict=True)], axis)


class _ShardType(NamedTuple):
    dtype: str
    broadcastable: tuple[bool, ...]


@functools.lru_cache(256)
def _compiled(build: Callable[..., Tensor], context: str, types: tuple[_ShardType, ...]) -> Function:
    inputs = [GpuArrayType(kind.dtype, kind.broadcastable, context)() for kind in types]
    return function(inputs, as_gpuarray_variable(build(*inputs), context), on_unused_input="ignore")


def elementwise(build: Callable[..., Tensor], *operands: Operand) -> SplitArray:
    """Apply a symbolic elementwise function, such as `T.tanh`, as one kernel on each device. Operands broadcast.

    It is compiled once for each `build`, so in a loop pass the same function rather than a new lambda.
    """

    def on_device(*shards: GpuArray) -> GpuArray:
        types = tuple(_ShardType(x.dtype.name, tuple(size == 1 for size in x.shape)) for x in shards)
        result: GpuArray = _compiled(build, shards[0].context.name, types)(*shards)
        return result

    return _by_shard(on_device, *operands)


@functools.lru_cache(64)
def _sampler(context: str, dtype: str, ndim: int, axis: int | None, gaussian: bool) -> Function:
    """Only the slice is computed: the kernel that reads it generates the numbers that it needs."""
    state = GpuArrayType("uint64", [False], context)()
    shift, scale = (tensor(dtype, ()) for _ in range(2))
    start, stop = (tensor("int64", ()) for _ in range(2))
    shape = [tensor("int64", ()) for _ in range(ndim)]
    standard = PhiloxUniform(dtype)(state, *shape)
    if axis is not None:
        standard = standard[_along(axis, slice(start, stop))]
    if gaussian:
        standard = erfinv(2 * standard - 1)
    sample = as_gpuarray_variable(shift + scale * standard, context)
    return function([state, shift, scale, start, stop, *shape], sample, on_unused_input="ignore")


class RandomState:
    """Random SplitArrays, generated on the devices.

    A value depends only on the seed, the number of the draw and its position in the whole array. So replicas agree,
    shards differ, and the number of devices changes nothing. With no seed, each object has a new one.
    """

    def __init__(self, contexts: Sequence[ContextLike], seed: int | Sequence[int] | None = None) -> None:
        self.contexts = [as_context(context) for context in contexts]
        [self._key] = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._draws = 0

    def uniform(
        self,
        low: float = 0.0,
        high: float = 1.0,
        size: Size = (),
        split_axis: int | None = None,
        dtype: DTypeLike = None,
    ) -> SplitArray:
        """Numbers between `low` and `high`. The dtype is floatX by default."""
        return self._draw(size, split_axis, dtype, shift=low, scale=high - low, gaussian=False)

    def normal(
        self,
        loc: float = 0.0,
        scale: float = 1.0,
        size: Size = (),
        split_axis: int | None = None,
        dtype: DTypeLike = None,
    ) -> SplitArray:
        """Gaussian numbers of mean `loc` and standard deviation `scale`."""
        return self._draw(size, split_axis, dtype, shift=loc, scale=scale * 2**0.5, gaussian=True)

    def _draw(
        self, size: Size, axis: int | None, dtype: DTypeLike, *, shift: float, scale: float, gaussian: bool
    ) -> SplitArray:
        shape = np.broadcast_shapes(size)
        number = np.dtype(dtype or config.floatX)
        axis = _as_axis(axis, len(shape))
        bounds = _bounds(0 if axis is None else shape[axis], len(self.contexts))
        state = np.array([self._key, self._draws], "uint64")
        shards = []
        for context, (start, stop) in zip(self.contexts, bounds, strict=True):
            sampler = _sampler(context.name, number.name, len(shape), axis, gaussian)
            shards.append(sampler(state, number.type(shift), number.type(scale), start, stop, *shape))
        self._draws += 1
        return SplitArray(shards, axis)
