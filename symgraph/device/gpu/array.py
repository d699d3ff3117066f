"""GpuArray: a strided array in device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.layout import Flags, Ints, as_order, is_packed, packed_strides, reshaped_strides
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.typecodes import TYPECODES, ElementLike, as_element
from symgraph.dtype import as_dtype
from symgraph.kernel import plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike
    from typing_extensions import CapsuleType

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Subscript: TypeAlias = SupportsIndex | slice | EllipsisType | None
Key: TypeAlias = Subscript | tuple[Subscript, ...]
Axes: TypeAlias = int | Sequence[int] | None


def as_ints(sizes: ShapeLike) -> tuple[int, ...]:
    """One size or several, as a tuple. TypeError for anything that is not a whole number."""
    if np.iterable(sizes):
        return tuple(map(operator.index, sizes))
    return (operator.index(sizes),)


def element_on(context: GpuContext, dtype: ElementLike | None) -> np.dtype[np.generic]:
    """`dtype` as NumPy's. TypeError if the device has no such arrays."""
    element = as_element(dtype)
    if element.name not in context.dtypes or not element.isnative:
        raise TypeError(f"{context.name} has no arrays of dtype {element}.")
    return element


def _basic(item: object) -> int | slice | EllipsisType | None:
    """One subscript of a view."""
    if item is None or isinstance(item, slice | EllipsisType):
        return item
    if isinstance(item, SupportsIndex) and not isinstance(item, bool | np.bool_):
        with suppress(TypeError):  # every NumPy array has the method
            return operator.index(item)
    raise IndexError(f"A GpuArray takes integers, slices, None and ..., not {item!r}. See take1.")


class GpuArray:
    """An array on a device, with NumPy's shape, strides (in bytes) and basic indexing. `np.asarray` downloads it.

    Its first element lies `offset` bytes into `memory`. Assigning `shape`, `strides`, `dtype` or `offset` looks at the
    same memory in another way, and is checked.
    """

    context: GpuContext
    memory: Memory
    offset: int
    shape: Ints
    dtype: np.dtype[np.generic]
    _strides: Ints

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
        fields = self.__dict__  # past the checks of __setattr__
        fields["context"] = context
        fields["memory"] = memory
        fields["offset"] = offset
        fields["shape"] = tuple(shape)
        fields["_strides"] = tuple(strides)
        fields["dtype"] = np.dtype(dtype)

    @classmethod
    def empty(cls, context: GpuContext, shape: ShapeLike, dtype: ElementLike, order: str | None = "C") -> Self:
        """An array whose contents are undefined."""
        return cls.allocator(context, shape, dtype, order)()

    @classmethod
    def allocator(
        cls, context: GpuContext, shape: ShapeLike, dtype: ElementLike, order: str | None = "C"
    ) -> Callable[[], Self]:
        """`empty`, with its checks and arithmetic done once for many arrays."""
        sizes = as_ints(shape)
        if any(size < 0 for size in sizes):
            raise ValueError(f"Cannot make an array of shape {sizes}.")
        element = element_on(context, dtype)
        strides = packed_strides(sizes, element.itemsize, as_order(order, "C"))
        nbytes = math.prod(sizes) * element.itemsize
        return lambda: cls(context, context.take(nbytes), 0, sizes, strides, element)

    @classmethod
    def from_host(cls, context: GpuContext, value: ArrayLike, order: str | None = "C") -> Self:
        """A copy of `value` on the device. The orders "A" and "K" keep Fortran order, and otherwise mean "C"."""
        host = np.asarray(value)
        order = as_order(order, "C")
        if order in ("A", "K"):
            order = "F" if host.flags.fnc else "C"
        array = cls.empty(context, host.shape, host.dtype.name, order)
        if host.size:
            in_order = host if order == "C" else host.T
            context.upload(array.memory, 0, np.require(in_order, array.dtype, ["C", "A"]))
        return array

    def _empty_like_me(self, dtype: ElementLike | None = None, order: str | None = "C") -> Self:
        """An array of this class, shape and context, whose contents are undefined. The name is pygpu's."""
        dtype = self.dtype if dtype is None else dtype
        order = as_order(order, "A")
        if order == "K" and not self.flags.forc:
            axes = sorted(range(self.ndim), key=lambda axis: -abs(self._strides[axis]))
            return self.transpose(axes)._empty_like_me(dtype).transpose(np.argsort(axes))
        return self.empty(self.context, self.shape, dtype, self._c_or_f(order))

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
    def typecode(self) -> int:
        """pygpu's number for the dtype."""
        return TYPECODES[self.dtype.name]

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def strides(self) -> tuple[int, ...]:
        return self._strides

    def __setattr__(self, name: str, value: Any) -> None:
        # Properties would do, but every call of a function reads these attributes, and plain ones are quicker.
        if name in ("context", "memory"):
            raise AttributeError(f"An array's {name} cannot be assigned. `a.to(context)` copies it to a device.")
        if name == "shape":
            changed = self._reshaped(self._sizes(value))
            if changed is None:
                raise AttributeError(f"Strides {self._strides} cannot take shape {value} in place. Use `reshape`.")
        elif name == "strides":
            changed = self._with(self.shape, as_ints(value))
        elif name == "offset":
            changed = self._with(self.shape, self._strides, moved=operator.index(value) - self.offset)
        elif name == "dtype":
            seen = self._outline().view(element_on(self.context, value))
            changed = GpuArray(self.context, self.memory, self.offset, seen.shape, seen.strides, seen.dtype)
        else:
            return super().__setattr__(name, value)
        changed._check_layout()
        GpuArray.__init__(
            self, self.context, self.memory, changed.offset, changed.shape, changed.strides, changed.dtype
        )

    def _check_layout(self) -> None:
        """Raise unless every element is aligned, and within the memory."""
        layout = f"Strides {self._strides} from offset {self.offset}"
        address = self.offset + (self.memory.handle if self.context.has_addresses else 0)
        if len(self._strides) != self.ndim or any(count % self.itemsize for count in (address, *self._strides)):
            raise ValueError(f"{layout} do not suit shape {self.shape} and items of {self.itemsize} bytes.")
        low, high = self.span()
        if self.size and (low < 0 or high > self.memory.size):
            raise ValueError(f"{layout} reach bytes {low} to {high} of an allocation of {self.memory.size}.")

    def span(self) -> tuple[int, int]:
        """The first byte of its memory that the array touches, and one past the last."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self._strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0)
        return self.offset + low, self.offset + high + self.itemsize

    @property
    def flags(self) -> Flags:
        return Flags(
            c_contiguous=is_packed(self.shape, self._strides, self.itemsize),
            f_contiguous=is_packed(self.shape[::-1], self._strides[::-1], self.itemsize),
            writeable=not self.memory.read_only,
        )

    def _c_or_f(self, order: str) -> str:
        """What an order means for this array, where it cannot mean a third layout."""
        if order in ("C", "F"):
            return order
        return "F" if self.flags.fnc else "C"

    def _outline(self) -> np.ndarray:
        """A NumPy array of the same layout over no memory, to do the index arithmetic. It must never be read."""
        return as_strided(np.empty(1, self.dtype), self.shape, self._strides)

    def _with(self, shape: Sequence[int], strides: Sequence[int], moved: int = 0) -> Self:
        return type(self)(self.context, self.memory, self.offset + moved, shape, strides, self.dtype)

    def view(self, cls: type[GpuArray] | None = None) -> GpuArray:
        """Another array over the same elements, of class `cls` if that is given."""
        return array_class(cls or type(self))(
            self.context, self.memory, self.offset, self.shape, self._strides, self.dtype
        )

    def transpose(self, *axes: Any) -> Self:
        """A view with the axes permuted. The arguments are NumPy's."""
        turned = self._outline().transpose(*axes)
        return self._with(turned.shape, turned.strides)

    def reshape(self, *shape: Any, order: str | None = "C") -> Self:
        """A view if the strides allow it, and otherwise a copy. The arguments are NumPy's, or a shape and an order."""
        if len(shape) == 2 and isinstance(shape[1], str | None):
            return self.reshape(shape[0], order=shape[1])
        order = as_order(order, "C")
        if order == "K":
            raise ValueError("The order of a reshape cannot be 'K'.")
        sizes = self._sizes(*shape)
        if self._c_or_f(order) == "F":
            return self.T.reshape(sizes[::-1]).T
        view = self._reshaped(sizes)
        return self.copy().reshape(sizes) if view is None else view

    def _sizes(self, *shape: Any) -> Ints:
        """Another shape for the array's elements, with any -1 worked out."""
        return tuple(np.broadcast_to(0, self.shape).reshape(*shape).shape)

    def _reshaped(self, sizes: Ints) -> Self | None:
        strides = reshaped_strides(self.shape, self._strides, self.itemsize, sizes)
        return None if strides is None else self._with(sizes, strides)

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        """A view in which axes of size 1, and new leading axes, are repeated to give `shape`."""
        try:
            return self._with(shape, np.broadcast_to(self._outline(), shape).strides)
        except ValueError:
            raise ValueError(f"An array of shape {self.shape} cannot be broadcast to {tuple(shape)}.") from None

    def __getitem__(self, key: Key) -> Self:
        if isinstance(key, list) and any(isinstance(item, slice | EllipsisType) for item in key):
            key = tuple(key)  # as NumPy once did
        items = tuple(map(_basic, key if isinstance(key, tuple) else (key,)))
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

    def check_writeable(self) -> None:
        """Raise if the array views memory that its owner has marked read-only."""
        if self.memory.read_only:
            raise ValueError("The array is read-only, like the one that it was made from. Write to a copy.")

    def __setitem__(self, key: Key, value: GpuArray | ArrayLike) -> None:
        self.check_writeable()
        target = self[key]
        if not isinstance(value, GpuArray):
            value = GpuArray.from_host(self.context, np.asarray(value, self.dtype))
        same_context(self, value)
        if may_share_memory(target, value):
            value = value.copy()
        while value.ndim > target.ndim and len(value) == 1:
            value = value[0]
        source = value.broadcast_to(target.shape)
        if target.size:
            self.context.prepare(_copy_plan(source, target))([source, target], ())

    def astype(self, dtype: ElementLike, order: str | None = "A", copy: bool = True) -> Self:
        """The elements as `dtype`. Without `copy`, an array that already has that dtype and order is returned."""
        order = as_order(order, "A")
        element = as_element(dtype)
        if not copy and element == self.dtype and (order == "K" or self.flags[self._c_or_f(order)]):
            return self
        result = self._empty_like_me(element, order)
        result[...] = self
        return result

    def copy(self, order: str | None = "C") -> Self:
        """A contiguous copy."""
        return self.astype(self.dtype, as_order(order, "C"))

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    def to(self, context: GpuContext) -> Self:
        """A copy on another device."""
        if context is self.context:
            return self.copy()
        source = self if self.flags.c_contiguous else self.copy()
        result = self.empty(context, self.shape, self.dtype)
        if self.size and not context.copy_from(result.memory, self.context, source.memory, source.offset, self.nbytes):
            context.upload(result.memory, 0, np.asarray(source))
        return result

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
        """Download into `dst`. If its shape differs, both must be contiguous in one order, and bytes are copied."""
        order = self._order_beside(dst)
        if dst.shape != self.shape and not dst.flags[order]:
            raise ValueError(f"Cannot read shape {self.shape} into shape {dst.shape} that is not in order {order}.")
        dst[...] = np.asarray(self).reshape(dst.shape, order=order)

    def write(self, src: np.ndarray) -> None:
        """Upload `src`. If its shape differs, its elements fill this contiguous array's memory in turn."""
        order = self._order_beside(src)
        self[...] = src.reshape(self.shape, order=order)

    def _order_beside(self, host: np.ndarray) -> Literal["C", "F"]:
        """The order in which a host array's elements are matched with this one's."""
        if not isinstance(host, np.ndarray):
            raise TypeError(f"Expected a NumPy array, got {type(host).__name__}.")
        fits = host.shape == self.shape or (host.size == self.size and self.flags.forc)
        if not fits or host.dtype != self.dtype:
            raise ValueError(f"Expected {self.dtype} of shape {self.shape}, got {host.dtype} of shape {host.shape}.")
        return "F" if self.flags.fnc else "C"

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

    def __complex__(self) -> complex:
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __str__(self) -> str:
        return str(np.asarray(self))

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

        def __divmod__(self, other: ArrayLike) -> tuple[GpuArray, GpuArray]: ...
        def __rdivmod__(self, other: ArrayLike) -> tuple[GpuArray, GpuArray]: ...

        def __pos__(self) -> GpuArray: ...
        def __neg__(self) -> GpuArray: ...
        def __abs__(self) -> GpuArray: ...
        def __invert__(self) -> GpuArray: ...

        def sum(
            self,
            axis: Axes = None,
            dtype: ElementLike | None = None,
            out: GpuArray | None = None,
            keepdims: bool = False,
        ) -> GpuArray: ...
        def prod(
            self,
            axis: Axes = None,
            dtype: ElementLike | None = None,
            out: GpuArray | None = None,
            keepdims: bool = False,
        ) -> GpuArray: ...
        def max(self, axis: Axes = None, out: GpuArray | None = None, keepdims: bool = False) -> GpuArray: ...
        def min(self, axis: Axes = None, out: GpuArray | None = None, keepdims: bool = False) -> GpuArray: ...
        def all(self, axis: Axes = None, out: GpuArray | None = None, keepdims: bool = False) -> GpuArray: ...
        def any(self, axis: Axes = None, out: GpuArray | None = None, keepdims: bool = False) -> GpuArray: ...
        def dot(self, other: ArrayLike) -> GpuArray: ...
        def take1(self, idx: ArrayLike) -> GpuArray: ...

        # These are the functions of cuda/exchange.py.

        @property
        def base(self) -> object: ...
        @property
        def base_data(self) -> int: ...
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


def array_class(cls: type[GpuArray] | None) -> type[GpuArray]:
    """The class that a `cls` argument asks for."""
    if cls is None:
        return GpuArray
    if not (isinstance(cls, type) and issubclass(cls, GpuArray)):
        raise TypeError(f"`cls` must be a subclass of GpuArray, not {cls!r}.")
    return cls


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
