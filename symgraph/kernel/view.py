"""Buffers, and views of them. A view is index arithmetic: making one moves no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, overload

import numpy as np

from symgraph.dim import Dim
from symgraph.dtype import INT64, DType, as_dtype
from symgraph.errors import Blamed
from symgraph.kernel import opcodes
from symgraph.kernel.expr import (
    Affine,
    Expr,
    Operands,
    along,
    as_affine,
    boolean,
    check_combine,
    describe,
    expression,
    index,
    kernel_dtype,
)
from symgraph.kernel.opcodes import Opcode

BufferKind: TypeAlias = Literal["input", "constant", "output", "temporary"]
Position: TypeAlias = "Expr | Dim | Sequence[Expr | Dim]"  # an index for each axis; one may stand alone


@overload
def dense_strides(shape: Sequence[int]) -> tuple[int, ...]: ...
@overload
def dense_strides(shape: Sequence[Dim]) -> tuple[Dim, ...]: ...
def dense_strides(shape: Sequence[Dim]) -> tuple[Dim, ...]:
    """The strides, in elements, of an array in C order."""
    strides: list[Dim] = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class Buffer:
    """An array in a program. Its strides count elements.

    Buffers that share memory (a reshape, a donation) have the same `root`, which is the one that gets allocated.
    """

    def __init__(
        self, dtype: str, shape: Sequence[Dim], kind: BufferKind = "temporary", strides: Sequence[Dim] | None = None
    ) -> None:
        self.dtype = as_dtype(dtype)
        self.shape = tuple(shape)
        self.kind = kind
        self.dense = strides is None
        self.strides: tuple[Dim, ...] = dense_strides(shape) if strides is None else tuple(strides)
        self.parent: Buffer | None = None
        self.depth = 0  # how many loops enclose its making
        self.data: np.ndarray | None = None  # a constant's array
        self.node: Blamed | None = None  # whom to blame for an impossible size
        self.widened_from: View | None = None  # the halves of which it is a cast

    @property
    def root(self) -> Buffer:
        root = self
        while root.parent is not None:
            root = root.parent
        if self.parent is not None:
            self.parent = root
        return root

    def make_dense(self) -> None:
        """Insist that an input arrives in C order; one that does not is copied first."""
        self.dense = True
        self.strides = dense_strides(self.shape)

    def view(self) -> View:
        return View(self, self.shape, own_axes(self.shape))


def own_axes(shape: Sequence[Dim]) -> tuple[Affine, ...]:
    """The position of a view that shows an array of `shape` as it is."""
    return tuple([Affine() if size == 1 else along(axis) for axis, size in enumerate(shape)])


def domain(shape: Sequence[Dim]) -> tuple[tuple[Dim, ...], tuple[Affine, ...]]:
    """The extents of a kernel that walks `shape`, where axes of size 1 need no loop, and each axis's index."""
    extents: list[Dim] = []
    axes = []
    for size in shape:
        if size == 1:
            axes.append(Affine())
        else:
            axes.append(along(len(extents)))
            extents.append(size)
    return tuple(extents), tuple(axes)


class Access(NamedTuple):
    """The element of `buffer` that a kernel touches at each point: one Affine for each buffer axis."""

    buffer: Buffer
    position: tuple[Affine, ...]

    def flat(self) -> Affine:
        """The offset in elements."""
        total = Affine()
        for affine, stride in zip(self.position, self.buffer.strides, strict=True):
            total = total.plus(affine.times(stride))
        return total

    def axes(self) -> set[int]:
        """The kernel axes that the element depends on."""
        return {axis for affine in self.position for axis, _ in affine.terms if axis >= 0}

    def own_axes(self) -> set[int]:
        """The kernel axes along which no two points can touch the same element."""
        found = set()
        for affine in self.position:
            terms = [(axis, step) for axis, step in affine.terms if axis >= 0]
            if len(terms) == 1:
                axis, step = terms[0]
                if isinstance(step, int):  # a Sym may turn out to be 0
                    found.add(axis)
        return found


class Touch(Expr):
    """A load, read, store, scatter or reduce. It is `direct` if it loads or stores just what its `access` names."""

    __slots__ = ("access", "combine", "is_direct")

    def __init__(self, op: Opcode, access: Access, args: Operands, combine: str | None = None) -> None:
        self.op = op
        self.dtype = access.buffer.dtype
        self.args = args
        self.access = access
        self.combine = combine
        self.is_direct = (op is opcodes.LOAD or op is opcodes.STORE) and args[0] is None and args[1] is None

    def _with_args(self, args: Operands) -> Expr:
        return Touch(self.op, self.access, args, self.combine)

    @property
    def offset(self) -> Expr | None:
        return self.args[0]

    @property
    def value(self) -> Expr:
        """What a write writes."""
        value = self.args[2]
        assert value is not None
        return value


def reduction(access: Access, combine: str, value: Expr) -> Touch:
    """The statement that combines `value` over all the points that share an element."""
    kernel_dtype(access.buffer.dtype)
    check_combine(combine, expression(value, "What is reduced").dtype)
    return Touch(opcodes.REDUCE, access, (None, None, value), combine)


class View:
    """An array as an op's lowering sees it, with a `shape`, `ndim` and `dtype`. `view[i, j]` loads an element."""

    def __init__(self, buffer: Buffer, shape: Sequence[Dim], position: Sequence[Affine]) -> None:
        self.buffer = buffer
        self.shape = tuple(shape)
        self.position = tuple(position)
        self.dtype: DType = buffer.dtype
        self.ndim = len(self.shape)

    def reindex(self, shape: Sequence[Dim], position: Sequence[Affine | Expr | Dim]) -> View:
        """A view of `shape` whose element is this one's at `position`: sizes, or Affines of the new axes."""
        single = {axis: Affine() for axis, size in enumerate(shape) if size == 1}
        axes = {}
        for axis, item in enumerate(position):
            affine = item if isinstance(item, Affine) else as_affine(item)
            if affine is None:
                raise TypeError(
                    f"A view can start only at an int, a size or the counter of `ctx.loop`, not at {describe(item)}. "
                    "Load elements with `view[...]` instead."
                )
            axes[axis] = affine.at(single)
        return View(self.buffer, shape, [affine.at(axes) for affine in self.position])

    def shuffle(self, order: Sequence[int | str]) -> View:
        """Reorder axes. "x" adds one of size 1; an axis left out is read at 0."""
        shape = [1 if isinstance(axis, str) else self.shape[axis] for axis in order]
        return self.reindex(shape, [along(order.index(k)) if k in order else 0 for k in range(self.ndim)])

    @property
    def T(self) -> View:
        """The view with its axes reversed."""
        return self.shuffle(range(self.ndim - 1, -1, -1))

    def narrow(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> View:
        """Keep `length` elements of `axis`, `step` apart from `start` on. The step may be negative."""
        position = [Affine(start, ((k, step),)) if k == axis else along(k) for k in range(self.ndim)]
        return self.reindex([length if k == axis else size for k, size in enumerate(self.shape)], position)

    def pick(self, axis: int, at: Affine | Expr | Dim) -> View:
        """Drop `axis`, fixed at a size or at a loop's counter."""
        others = [along(k) for k in range(self.ndim - 1)]
        return self.reindex(self.shape[:axis] + self.shape[axis + 1 :], [*others[:axis], at, *others[axis:]])

    def broadcast(self, shape: Sequence[Dim]) -> View:
        """Repeat along new leading axes and along those whose size is the constant 1."""
        extra = len(shape) - self.ndim
        return self.reindex(shape, [0 if size == 1 else along(extra + k) for k, size in enumerate(self.shape)])

    def before_widening(self) -> View:
        """The same view of the halves that this array was cast from; or itself, if it was not."""
        narrow = self.buffer.widened_from
        return self if narrow is None else narrow.reindex(self.shape, self.position)

    def locate(self, position: Position) -> tuple[Access, Expr | None]:
        """Split a position into its affine part, which costs nothing, and an offset that the kernel computes."""
        items = position if isinstance(position, (tuple, list)) and not isinstance(position, Affine) else (position,)
        if len(items) != self.ndim:
            raise IndexError(f"A view of rank {self.ndim} was given {len(items)} indices.")
        kernel_dtype(self.dtype)  # a buffer of any other dtype can only lend its shape
        axes = {}
        offset = None
        for axis, item in enumerate(items):
            affine = as_affine(item)
            axes[axis] = Affine() if affine is None else affine
            if affine is None and (term := self._distance(axis, item)) is not None:
                offset = term if offset is None else offset + term
        return Access(self.buffer, tuple([affine.at(axes) for affine in self.position])), offset

    def _distance(self, axis: int, item: object) -> Expr | None:
        """How many elements away a computed index along `axis` lies; None if the axis repeats one element."""
        if not isinstance(item, Expr):
            raise TypeError(
                f"An index must be an int, a size or an expression, but axis {axis} has {describe(item)}. "
                "Use `index` on the counter of `ctx.loop`."
            )
        stride = self.strides[axis]
        if stride == 0:
            return None
        return item.cast(INT64) if stride == 1 else item.cast(INT64) * index(stride)

    @property
    def access(self) -> Access:
        """The buffer, and where in it each element of the view lies."""
        return Access(self.buffer, self.position)

    @property
    def strides(self) -> tuple[Dim, ...]:
        """The distance, in elements, from one element to the next along each axis."""
        steps = dict(self.access.flat().terms)
        return tuple(steps.get(axis, 0) for axis in range(self.ndim))

    def load(self, position: Position, mask: Expr | None = None) -> Expr:
        """The element at `position`, which must be in bounds wherever `mask` holds. Elsewhere it gives 0."""
        access, offset = self.locate(position)
        return Touch(opcodes.LOAD, access, (offset, as_mask(mask)))

    __getitem__ = load

    def element(self, position: Sequence[Expr | Dim]) -> Expr:
        """Like indexing, with broadcasting: surplus leading indices, and those of axes of size 1, are ignored."""
        own = position[len(position) - self.ndim :]
        return self.load([0 if size == 1 else at for size, at in zip(self.shape, own, strict=True)])


def as_mask(mask: Expr | None) -> Expr | None:
    return None if mask is None else boolean(mask, "A mask")
