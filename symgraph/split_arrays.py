"""Concrete arrays that live on several devices: a whole copy on each, or a shard on each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from symgraph.compile import function
from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import get_context
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.ops.rng.streams import PhiloxUniform
from symgraph.ops.special import erfinv
from symgraph.ops.type import TensorType

__all__ = ["RandomState", "SplitArray", "elementwise", "scatter", "sum_across"]


def as_context(context: Any) -> GpuContext:
    return context if isinstance(context, GpuContext) else get_context(context)


def _bounds(length: int, parts: int) -> list[tuple[int, int]]:
    """Where each shard starts and stops, as in `numpy.array_split`."""
    return list(pairwise(accumulate((length // parts + (k < length % parts) for k in range(parts)), initial=0)))


def _cut(array: Any, axis: int, start: Any, stop: Any) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def host_shards(value: np.ndarray, parts: int, axis: int | None) -> list[np.ndarray]:
    if parts == 0:
        raise ValueError("A SplitArray needs at least one context.")
    return [value] * parts if axis is None else np.array_split(value, parts, normalize_axis_index(axis, value.ndim))


class SplitArray:
    """One GpuArray on each of several contexts. `np.asarray` gathers them. Operators work shard by shard.

    If `split_axis` is None every shard is the whole array. Otherwise they are its pieces along that axis, with the
    sizes that `numpy.array_split` gives; some may be empty.
    """

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that NumPy leaves `ndarray + SplitArray` to this class

    def __init__(self, shards: Sequence[GpuArray], split_axis: int | None = None) -> None:
        self.shards: list[Any] = list(shards)
        if not self.shards or not all(isinstance(shard, GpuArray) for shard in self.shards):
            raise TypeError("A SplitArray is made of one or more GpuArrays. To split a NumPy array, use scatter.")
        first = self.shards[0]
        self.contexts, self.dtype, self.ndim = [shard.context for shard in self.shards], first.dtype, first.ndim
        self.split_axis = axis = None if split_axis is None else normalize_axis_index(split_axis, first.ndim)
        self.shape, shapes = first.shape, [first.shape] * len(self.shards)
        if axis is not None:
            length = sum(shard.shape[axis] for shard in self.shards if shard.ndim == first.ndim)
            before, after = first.shape[:axis], first.shape[axis + 1 :]
            self.shape = (*before, length, *after)
            shapes = [(*before, stop - start, *after) for start, stop in _bounds(length, len(self.shards))]
        found = [(shard.dtype.name, shard.shape) for shard in self.shards]
        if found != [(first.dtype.name, shape) for shape in shapes]:
            raise ValueError(f"With split_axis={axis}, shards should be {first.dtype} of shapes {shapes}, not {found}.")

    def gather(self) -> np.ndarray:
        """The whole array, on the host."""
        if self.split_axis is None:
            return np.asarray(self.shards[0])
        return np.concatenate([np.asarray(shard) for shard in self.shards], self.split_axis)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A SplitArray cannot become a NumPy array without a copy.")
        return np.asarray(self.gather(), dtype)

    def resplit(self, axis: int | None) -> SplitArray:
        """The same values split along `axis`, or for None replicated. Splitting replicas makes views of them."""
        axis = None if axis is None else normalize_axis_index(axis, self.ndim)
        if axis == self.split_axis:
            return self
        if self.split_axis is not None or axis is None:
            return scatter(self.gather(), self.contexts, axis)
        bounds = _bounds(self.shape[axis], len(self.shards))
        return SplitArray([_cut(shard, axis, *ends) for shard, ends in zip(self.shards, bounds, strict=True)], axis)

    def sum(self, axis: int | None = None) -> SplitArray:
        """The sum along an axis, or all of them. Each device sums its shard, and if need be those are summed across."""
        axis = None if axis is None else normalize_axis_index(axis, self.ndim)
        sums = [shard.sum(axis) for shard in self.shards]
        if self.split_axis is None:
            return SplitArray(sums)
        if axis is None or axis == self.split_axis:
            return sum_across(sums)
        return SplitArray(sums, self.split_axis - (axis < self.split_axis))

    def __bool__(self) -> bool:
        return bool(self.gather())

    def __repr__(self) -> str:
        return f"SplitArray({self.dtype}, shape={self.shape}, split_axis={self.split_axis}, contexts={self.contexts})"


def scatter(value: Any, contexts: Sequence[Any], axis: int | None = None) -> SplitArray:
    """Upload `value` to contexts, given as objects or names: split along `axis`, or for None replicated."""
    pieces = host_shards(np.asarray(value), len(contexts), axis)
    return SplitArray(
        [GpuArray.from_host(as_context(c), piece) for c, piece in zip(contexts, pieces, strict=True)], axis
    )


def sum_across(arrays: Sequence[GpuArray]) -> SplitArray:
    """The sum of one array from each device, replicated on them all. Replicas are equal bit for bit."""
    terms = SplitArray(arrays)  # checks that they are alike
    home = terms.contexts[0]
    total = functools.reduce(operator.add, (term.to(home) for term in terms.shards))
    return SplitArray([total, *(total.to(context) for context in terms.contexts[1:])])


def _aligned(operands: Sequence[Any]) -> tuple[list[Sequence[Any]], int | None]:
    """Each device's part of each operand, and the axis along which an elementwise result is split."""
    arrays = [x for x in operands if isinstance(x, SplitArray)]
    if not arrays or any(isinstance(x, GpuArray) for x in operands):
        raise TypeError("Expected SplitArrays, with or without host values. Use scatter to make one.")
    contexts = arrays[0].contexts
    for other in arrays:
        if other.contexts != contexts:
            raise ValueError(f"These arrays are on {contexts} and {other.contexts}. Use `scatter(b, a.contexts)`.")
    shape = np.broadcast_shapes(*(x.shape if isinstance(x, SplitArray) else np.shape(x) for x in operands))

    def spans(x: SplitArray, axis: int) -> bool:  # axes count from the end, as in broadcasting
        return -axis <= x.ndim and x.shape[axis] == shape[axis]

    axes = {x.split_axis - x.ndim for x in arrays if x.split_axis is not None and spans(x, x.split_axis - x.ndim)}
    if len(axes) > 1:
        raise ValueError(f"These arrays are split along different axes: {arrays}. Use `b.resplit(a.split_axis)`.")
    axis = axes.pop() if axes else None
    parts: list[Sequence[Any]] = []
    for x in operands:
        if type(x) in (bool, int, float):  # Python numbers adapt, as they do in NumPy
            x = np.asarray(x, np.result_type(*(array.dtype for array in arrays), x))
        x = x if isinstance(x, SplitArray) else scatter(x, contexts)
        parts.append(x.resplit(axis if axis is not None and spans(x, axis) else None).shards)
    return list(zip(*parts, strict=True)), axis


@functools.lru_cache(256)
def _compiled(build: Callable[..., Any], context: str, types: tuple[Any, ...]) -> Any:
    inputs = [GpuArrayType(dtype, pattern, context)() for dtype, pattern in types]
    return function(inputs, as_gpuarray_variable(build(*inputs), context), on_unused_input="ignore")


def elementwise(build: Callable[..., Any], *operands: Any) -> SplitArray:
    """Apply a symbolic elementwise function, such as `T.tanh`, as one kernel on each device. Operands broadcast.

    It is compiled once for each `build`, so in a loop pass the same function rather than a new lambda.
    """
    groups, axis = _aligned(operands)
    shards = []
    for group in groups:
        types = tuple((x.dtype.name, tuple(size == 1 for size in x.shape)) for x in group)
        shards.append(_compiled(build, group[0].context.name, types)(*group))
    return SplitArray(shards, axis)


def _operator(name: str, reflected: bool = False) -> Callable[..., SplitArray]:
    def method(*operands: Any) -> SplitArray:
        groups, axis = _aligned(operands[::-1] if reflected else operands)
        return SplitArray([getattr(operator, f"__{name}__")(*group) for group in groups], axis)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(SplitArray, f"__{_name}__", _operator(_name))
    setattr(SplitArray, f"__r{_name}__", _operator(_name, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(SplitArray, f"__{_name}__", _operator(_name))


@functools.lru_cache(64)
def _sampler(context: str, dtype: str, ndim: int, axis: int | None, gaussian: bool) -> Any:
    """Only the slice is computed: the kernel that reads it generates the numbers that it needs."""
    state = GpuArrayType("uint64", [False], context)()
    shift, scale = (TensorType(dtype, ())() for _ in range(2))
    start, stop, *shape = (TensorType("int64", ())() for _ in range(2 + ndim))
    unit = PhiloxUniform(dtype)(state, *shape)
    unit = unit if axis is None else _cut(unit, axis, start, stop)
    sample = as_gpuarray_variable(shift + scale * (erfinv(2 * unit - 1) if gaussian else unit), context)
    return function([state, shift, scale, start, stop, *shape], sample, on_unused_input="ignore")


class RandomState:
    """Random SplitArrays, generated on the devices.

    A value depends only on the seed, the number of the draw and its position in the whole array. So replicas agree,
    shards differ, and the number of devices changes nothing. With no seed, each object has a new one.
    """

    def __init__(self, contexts: Sequence[Any], seed: Any = None) -> None:
        self.contexts = [as_context(context) for context in contexts]
        [self._key] = np.random.SeedSequence(seed).generate_state(1, "uint64")
        self._draws = 0

    def uniform(
        self, low: float = 0.0, high: float = 1.0, size: Any = (), split_axis: int | None = None, dtype: Any = None
    ) -> SplitArray:
        """Numbers between `low` and `high`. The dtype is floatX by default."""
        return self._draw(low, high - low, False, size, split_axis, dtype)

    def normal(
        self, loc: float = 0.0, scale: float = 1.0, size: Any = (), split_axis: int | None = None, dtype: Any = None
    ) -> SplitArray:
        """Gaussian numbers of mean `loc` and standard deviation `scale`."""
        return self._draw(loc, scale * 2**0.5, True, size, split_axis, dtype)

    def _draw(self, shift: float, scale: float, gaussian: bool, size: Any, axis: int | None, dtype: Any) -> SplitArray:
        shape, dtype = np.broadcast_shapes(size), np.dtype(dtype or config.floatX)
        axis = None if axis is None else normalize_axis_index(axis, len(shape))
        bounds = _bounds(0 if axis is None else shape[axis], len(self.contexts))
        values = np.array([self._key, self._draws], "uint64"), dtype.type(shift), dtype.type(scale)
        shards = [
            _sampler(context.name, dtype.name, len(shape), axis, gaussian)(*values, *ends, *shape)
            for context, ends in zip(self.contexts, bounds, strict=True)
        ]
        self._draws += 1
        return SplitArray(shards, axis)
