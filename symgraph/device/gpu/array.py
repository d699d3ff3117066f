"""GpuArray: a strided array in device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.pool import Memory
from symgraph.dtype import as_dtype
from symgraph.kernel import plan
from symgraph.kernel.view import dense_strides

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike
    from typing_extensions import CapsuleType

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Subscript: TypeAlias = int | np.integer | slice | EllipsisType | None
Key: TypeAlias = Subscript | tuple[Subscript, ...]
Axes: TypeAlias = int | Sequence[int] | None


def as_ints(sizes: ShapeLike) -> tuple[int, ...]:
    """One size or several, as a tuple. TypeError for anything that is not a whole number."""
    if np.iterable(sizes):
        return tuple(map(operator.index, sizes))
    return (operator.index(sizes),)


class Flags(dict[str, bool]):
    """An array's flags, by key (`flags["C_CONTIGUOUS"]`) or attribute (`flags.c_contiguous`)."""

    @property
    def c_contiguous(self) -> bool:
        return self["C_CONTIGUOUS"]

    @property
    def f_contiguous(self) -> bool:
        return self["F_CONTIGUOUS"]

    @property
    def forc(self) -> bool:
        return self["FORC"]

    @property
    def aligned(self) -> bool:
        return self["ALIGNED"]

    @property
    def writeable(self) -> bool:
        return self["WRITEABLE"]


class GpuArray:
    """An array on a device, with NumPy's shape, strides (in bytes) and basic indexing. `np.asarray` downloads it.

    Its first element lies `offset` bytes into `memory`.
    """

    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 10.0

    def __init__(
        self,
        context: GpuContext,
        memory: Memory,
        offset: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: DTypeLike,
    ) -> None:
        self.context = context
        self.memory = memory
        self.offset = offset
        self.shape = tuple(shape)
        self._strides = tuple(strides)
        self.dtype: np.dtype[np.generic] = np.dtype(dtype)

    @classmethod
    def empty(cls, context: GpuContext, shape: ShapeLike, dtype: DTypeLike, order: str = "C") -> Self:
        """An array whose contents are undefined."""
        return cls.allocator(context, shape, dtype, order)()

    @classmethod
    def allocator(cls, context: GpuContext, shape: ShapeLike, dtype: DTypeLike, order: str = "C") -> Callable[[], Self]:
        """`empty`, with its checks and arithmetic done once for many arrays."""
        element = np.dtype(dtype)
        sizes = as_ints(shape)
        if any(size < 0 for size in sizes) or order not in ("C", "F"):
            raise ValueError(f"Cannot make an array of shape {sizes} and order {order!r}.")
        if element.name not in context.dtypes or not element.isnative:
            raise TypeError(f"{context.name} has no arrays of dtype {element}.")
        steps = dense_strides(sizes) if order == "C" else dense_strides(sizes[::-1])[::-1]
        strides = tuple([step * element.itemsize for step in steps])
        nbytes = math.prod(sizes) * element.itemsize
        return lambda: cls(context, context.take(nbytes), 0, sizes, strides, element)

    @classmethod
    def from_host(cls, context: GpuContext, value: ArrayLike, order: str = "C") -> Self:
        """A copy of `value` on the device."""
        host = np.asarray(value)
        array = cls.empty(context, host.shape, host.dtype.name, order)
        if host.size:
            in_order = host if order == "C" else host.T
            context.upload(array.memory, 0, np.require(in_order, array.dtype, ["C", "A"]))
        return array

    # Layout

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Self:
        return self.transpose()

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
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0)
        return self.offset + low, self.offset + high + self.itemsize

    @property
    def flags(self) -> Flags:
        flags = self._outline().flags
        return Flags(
            C_CONTIGUOUS=flags.c_contiguous,
            F_CONTIGUOUS=flags.f_contiguous,
            FORC=flags.forc,
            ALIGNED=True,
            WRITEABLE=True,
        )

    def _outline(self) -> np.ndarray:
        """A NumPy array of the same layout over no memory, to do the index arithmetic. It must never be read."""
        return as_strided(np.empty(1, self.dtype), self.shape, self._strides)

    def _with(self, shape: Sequence[int], strides: Sequence[int], moved: int = 0) -> Self:
        return type(self)(self.context, self.memory, self.offset + moved, shape, strides, self.dtype)

    def view(self, cls: type[GpuArray] | None = None) -> GpuArray:
        """Another array over the same elements, of class `cls` if that is given."""
        return (cls or type(self))(self.context, self.memory, self.offset, self.shape, self._strides, self.dtype)

    def transpose(self, *axes: Any) -> Self:
        """A view with the axes permuted. The arguments are NumPy's."""
        turned = self._outline().transpose(*axes)
        return self._with(turned.shape, turned.strides)

    def reshape(self, *shape: Any, order: Literal["C", "F"] = "C") -> Self:
        """A view if the array is contiguous in that order, and otherwise a copy. The arguments are NumPy's."""
        dense = self if self.flags[f"{order}_CONTIGUOUS"] else self.copy(order)
        reshaped = dense._outline().reshape(*shape, order=order)
        return dense._with(reshaped.shape, reshaped.strides)

    def __getitem__(self, key: Key) -> Self:
        items = key if isinstance(key, tuple) else (key,)
        for item in items:
            is_basic = item is None or item is ... or isinstance(item, int | np.integer | slice)
            if isinstance(item, bool) or not is_basic:
                raise IndexError(f"A GpuArray takes integers, slices, None and ..., not {item!r}. See take1.")
        if ... not in items:  # without it NumPy would read a single element
            items = (*items, ...)
        whole = self._outline()
        part = whole[items]
        moved = part.ctypes.data - whole.ctypes.data if part.size else 0
        return self._with(part.shape, part.strides, moved)

    def __len__(self) -> int:
        return len(self._outline())

    def __iter__(self) -> Iterator[Self]:
        return (self[k] for k in range(len(self)))

    # Copies

    def __setitem__(self, key: Key, value: GpuArray | ArrayLike) -> None:
        target = self[key]
        if not isinstance(value, GpuArray):
            value = GpuArray.from_host(self.context, np.asarray(value, self.dtype))
        same_context(self, value)
        if may_share_memory(target, value):
            value = value.copy()
        source = value._with(target.shape, np.broadcast_to(value._outline(), target.shape).strides)
        if target.size:
            self.context.prepare(_copy_plan(source, target))([source, target], ())

    def astype(self, dtype: DTypeLike, order: str = "A", copy: bool = True) -> Self:
        """The elements as `dtype`. Without `copy`, an array that already has that dtype and order is returned."""
        if order in ("A", "K"):
            order = "F" if self.flags.f_contiguous and not self.flags.c_contiguous else "C"
        if not copy and np.dtype(dtype) == self.dtype and self.flags[f"{order}_CONTIGUOUS"]:
            return self
        result = self.empty(self.context, self.shape, dtype, order)
        result[...] = self
        return result

    def copy(self, order: str = "C") -> Self:
        """A contiguous copy."""
        return self.astype(self.dtype, order)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    def to(self, context: GpuContext) -> Self:
        """A copy on another device."""
        return self.copy() if context is self.context else self.from_host(context, np.asarray(self))

    transfer = to

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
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
        self._check_like(dst)
        dst[...] = np.asarray(self)

    def write(self, src: np.ndarray) -> None:
        """Upload `src`."""
        self._check_like(src)
        self[...] = src

    def _check_like(self, other: np.ndarray) -> None:
        if other.shape != self.shape or other.dtype != self.dtype:
            raise ValueError(f"Expected {self.dtype} of shape {self.shape}, got {other.dtype} of shape {other.shape}.")

    def sync(self) -> None:
        """Wait until the array has been computed."""
        self.context.synchronize()

    def item(self, *position: int) -> float:
        """One element, as a Python number."""
        number: float = np.asarray(self).item(*position)
        return number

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

    def __reduce__(self) -> tuple[Callable[[GpuContext, np.ndarray], Self], tuple[GpuContext, np.ndarray]]:
        return self.from_host, (self.context, np.asarray(self))

    if TYPE_CHECKING:
        # gpu/arithmetic.py supplies these. The arithmetic compiles ops, which a device may not import.

        def __add__(self, other: ArrayLike) -> GpuArray: ...
        def __sub__(self, other: ArrayLike) -> GpuArray: ...
        def __mul__(self, other: ArrayLike) -> GpuArray: ...
        def __truediv__(self, other: ArrayLike) -> GpuArray: ...
        def __floordiv__(self, other: ArrayLike) -> GpuArray: ...
        def __mod__(self, other: ArrayLike) -> GpuArray: ...
        def __pow__(self, other: ArrayLike) -> GpuArray: ...
        def __and__(self, other: ArrayLike) -> GpuArray: ...
        def __or__(self, other: ArrayLike) -> GpuArray: ...
        def __xor__(self, other: ArrayLike) -> GpuArray: ...
        def __matmul__(self, other: ArrayLike) -> GpuArray: ...

        def __radd__(self, other: ArrayLike) -> GpuArray: ...
        def __rsub__(self, other: ArrayLike) -> GpuArray: ...
        def __rmul__(self, other: ArrayLike) -> GpuArray: ...
        def __rtruediv__(self, other: ArrayLike) -> GpuArray: ...
        def __rfloordiv__(self, other: ArrayLike) -> GpuArray: ...
        def __rmod__(self, other: ArrayLike) -> GpuArray: ...
        def __rpow__(self, other: ArrayLike) -> GpuArray: ...
        def __rand__(self, other: ArrayLike) -> GpuArray: ...
        def __ror__(self, other: ArrayLike) -> GpuArray: ...
        def __rxor__(self, other: ArrayLike) -> GpuArray: ...
        def __rmatmul__(self, other: ArrayLike) -> GpuArray: ...

        def __iadd__(self, other: ArrayLike) -> Self: ...
        def __isub__(self, other: ArrayLike) -> Self: ...
        def __imul__(self, other: ArrayLike) -> Self: ...
        def __itruediv__(self, other: ArrayLike) -> Self: ...
        def __ifloordiv__(self, other: ArrayLike) -> Self: ...
        def __imod__(self, other: ArrayLike) -> Self: ...
        def __ipow__(self, other: ArrayLike) -> Self: ...
        def __iand__(self, other: ArrayLike) -> Self: ...
        def __ior__(self, other: ArrayLike) -> Self: ...
        def __ixor__(self, other: ArrayLike) -> Self: ...
        def __imatmul__(self, other: ArrayLike) -> Self: ...

        def __lt__(self, other: ArrayLike) -> GpuArray: ...
        def __le__(self, other: ArrayLike) -> GpuArray: ...
        def __gt__(self, other: ArrayLike) -> GpuArray: ...
        def __ge__(self, other: ArrayLike) -> GpuArray: ...
        def __eq__(self, other: ArrayLike) -> GpuArray: ...  # type: ignore[override]
        def __ne__(self, other: ArrayLike) -> GpuArray: ...  # type: ignore[override]

        def __neg__(self) -> GpuArray: ...
        def __abs__(self) -> GpuArray: ...
        def __invert__(self) -> GpuArray: ...

        def sum(self, axis: Axes = None) -> GpuArray: ...
        def prod(self, axis: Axes = None) -> GpuArray: ...
        def max(self, axis: Axes = None) -> GpuArray: ...
        def min(self, axis: Axes = None) -> GpuArray: ...
        def all(self, axis: Axes = None) -> GpuArray: ...
        def any(self, axis: Axes = None) -> GpuArray: ...
        def dot(self, other: ArrayLike) -> GpuArray: ...
        def take1(self, idx: ArrayLike) -> GpuArray: ...

        # These are the functions of cuda/exchange.py.

        @property
        def gpudata(self) -> int: ...
        @property
        def __cuda_array_interface__(self) -> dict[str, Any]: ...
        def __dlpack_device__(self) -> tuple[int, int]: ...
        def __dlpack__(
            self,
            *,
            stream: int | None = None,
            max_version: tuple[int, int] | None = None,
            dl_device: tuple[int, int] | None = None,
            copy: bool | None = None,
        ) -> CapsuleType: ...


def _region(array: GpuArray, base: int) -> plan.Region:
    strides = tuple([stride // array.itemsize for stride in array.strides])
    return plan.Region(plan.Operand(base, slot=0, offset=0, strides=strides), array.shape, as_dtype(array.dtype))


def _copy_plan(source: GpuArray, target: GpuArray) -> plan.Plan:
    """A plan that copies the first of its two inputs into the second."""
    read = _region(source, base=1)
    written = _region(target, base=2)
    return plan.Plan(
        commands=[plan.copy(read, written)],
        arena=0,
        inputs=[plan.Port(region.shape, region.dtype, on_host=False) for region in (read, written)],
        constants=[],
        outputs=[],
        slots=0,
        given_slots=0,
        failures=[],
    )


def may_share_memory(a: object, b: object) -> bool:
    """Whether two arrays might overlap."""
    if not (isinstance(a, GpuArray) and isinstance(b, GpuArray)):
        return False
    if not (a.size and b.size) or a.context is not b.context:
        return False
    gap = 0
    if a.context.has_addresses:  # then two imports of one array are seen to overlap
        gap = b.memory.handle - a.memory.handle
    elif a.memory is not b.memory:
        return False
    a_low, a_high = a.span()
    b_low, b_high = b.span()
    return a_low < b_high + gap and b_low + gap < a_high


def same_context(*arrays: GpuArray) -> GpuContext:
    """The context that all the arrays are on; ValueError if they differ."""
    context = arrays[0].context
    for other in arrays[1:]:
        if other.context is not context:
            names = f"{context.name} and {other.context.name}"
            raise ValueError(f"These arrays are on different devices, {names}. Copy one with `b = b.to(a.context)`.")
    return context
