"""The arithmetic of shapes, strides and orders behind GpuArray. Strides count bytes, and the rules are NumPy's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from symgraph.kernel.view import dense_strides

Ints: TypeAlias = tuple[int, ...]
Order: TypeAlias = Literal["C", "F", "A", "K"]

_ORDERS: dict[str, Order] = {"C": "C", "F": "F", "A": "A", "K": "K"}


def as_order(order: str | None, default: Order) -> Order:
    """An order's capital letter."""
    if order is None:
        return default
    if not isinstance(order, str) or order.upper() not in _ORDERS:
        raise ValueError(f"An order is 'C', 'F', 'A' or 'K', not {order!r}.")
    return _ORDERS[order.upper()]


def packed_strides(shape: Ints, itemsize: int, order: Order) -> Ints:
    """The strides of a new array. With nothing to imitate, "A" and "K" mean "C"."""
    steps = dense_strides(shape[::-1])[::-1] if order == "F" else dense_strides(shape)
    return tuple([step * itemsize for step in steps])


def is_packed(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Whether an array is contiguous in C order."""
    expected = itemsize
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True


class Runs(NamedTuple):
    """The lengths of some axes, and each array's strides along them."""

    shape: Ints
    strides: list[Ints]


def collapse(shape: Ints, strides: Sequence[Ints]) -> Runs:
    """The fewest axes that visit the elements of several arrays of one shape, in the same C order."""
    sizes: list[int] = []
    axes: list[int] = []  # the innermost of each run
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if axes and all(steps[axes[-1]] == size * steps[axis] for steps in strides):
            sizes[-1] *= size
            axes[-1] = axis
        else:
            sizes.append(size)
            axes.append(axis)
    return Runs(tuple(sizes), [tuple([steps[axis] for axis in axes]) for steps in strides])


def reshaped_strides(shape: Ints, strides: Ints, itemsize: int, new_shape: Ints) -> Ints | None:
    """The strides that give the same elements `new_shape`, in C order. None if that needs a copy."""
    if new_shape == shape:
        return strides
    if is_packed(shape, strides, itemsize):
        return packed_strides(new_shape, itemsize, "C")
    lengths, [steps] = collapse(shape, [strides])
    runs = list(zip(lengths, steps, strict=True))
    left, stride = runs.pop()
    found = []
    for size in reversed(new_shape):  # each new axis must lie within one run
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        found.append(stride)
        left //= size
        stride *= size
    return tuple(found[::-1])


_SHORT_NAMES = {
    "C": "C_CONTIGUOUS", "F": "F_CONTIGUOUS", "O": "OWNDATA", "W": "WRITEABLE", "A": "ALIGNED", "B": "BEHAVED",
    "CA": "CARRAY", "FA": "FARRAY", "X": "WRITEBACKIFCOPY", "U": "UPDATEIFCOPY",
}  # fmt: skip
_LISTED = ("C_CONTIGUOUS", "F_CONTIGUOUS", "FORC", "OWNDATA", "WRITEABLE", "ALIGNED")
_NAMES = {*_LISTED, *_SHORT_NAMES.values(), "CONTIGUOUS", "FORTRAN", "FNC"}


@dataclass(frozen=True, eq=False)
class Flags(Mapping[str, bool]):
    """An array's flags, by key (`flags["C_CONTIGUOUS"]`, `flags["C"]`) or attribute. They cannot be set."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool = True

    owndata = True  # a view keeps its memory alive by itself
    aligned = True
    writebackifcopy = updateifcopy = False

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    @property
    def behaved(self) -> bool:
        return self.writeable

    @property
    def carray(self) -> bool:
        return self.c_contiguous and self.writeable

    @property
    def fortran(self) -> bool:
        return self.f_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    farray = fnc

    @property
    def num(self) -> int:
        """The flags as NumPy's bits. 0x100 is for aligned."""
        return 0x100 + 0x400 * self.writeable + self.c_contiguous + 2 * self.f_contiguous

    def __getitem__(self, key: str) -> bool:
        name = _SHORT_NAMES.get(key, key)
        if name not in _NAMES:
            raise KeyError(key)
        value: bool = getattr(self, name.lower())
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(_LISTED)

    def __len__(self) -> int:
        return len(_LISTED)
