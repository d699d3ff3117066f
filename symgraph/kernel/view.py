"""Buffers, and views of them. A view is index arithmetic: making one moves no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.dim import Dim
from symgraph.kernel.expr import Affine, Expr, along, as_affine, index


def dense_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class Buffer:
    """An array in a program. Its `kind` is input, constant, output or temporary; strides count elements.

    Buffers that share memory (a reshape, a donation) have the same `root`, which is the one that gets allocated.
    """

    def __init__(
        self, dtype: str, shape: Sequence[Dim], kind: str = "temporary", strides: Sequence[Dim] | None = None
    ) -> None:
        self.dtype, self.shape, self.kind = dtype, tuple(shape), kind
        self.dense = strides is None
        self.strides: tuple[Dim, ...] = dense_strides(shape) if strides is None else tuple(strides)
        self.parent: Buffer | None = None
        self.depth = 0  # how many loops enclose its making
        self.data: Any = None  # a constant's array
        self.node: Any = None  # whom to blame for an impossible size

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
        self.dense, self.strides = True, dense_strides(self.shape)

    def view(self) -> View:
        return View(self, self.shape, own_axes(self.shape))


def own_axes(shape: Sequence[Dim]) -> tuple[Affine, ...]:
    return tuple([Affine() if size == 1 else along(axis) for axis, size in enumerate(shape)])


def domain(shape: Sequence[Dim]) -> tuple[tuple[Dim, ...], tuple[Affine, ...]]:
    """The extents of a kernel that walks `shape`, where axes of size 1 need no loop, and each axis's index."""
    extents: list[Dim] = []
    axes = []
    for size in shape:
        axes.append(Affine() if size == 1 else along(len(extents)))
        if size != 1:
            extents.append(size)
    return tuple(extents), tuple(axes)


class Access(NamedTuple):
    """The element of `buffer` that a kernel touches at each point: one Affine for each buffer axis."""

    buffer: Buffer
    position: tuple[Affine, ...]

    def flat(self) -> Affine:
        total = Affine()
        for affine, stride in zip(self.position, self.buffer.strides, strict=True):
            total = total.plus(affine.times(stride))
        return total

    def axes(self) -> set[int]:
        return {axis for affine in self.position for axis, _ in affine.terms if axis >= 0}

    def own_axes(self) -> set[int]:
        """The kernel axes along which no two points can touch the same element."""
        alone = ([(a, step) for a, step in affine.terms if a >= 0] for affine in self.position)
        return {terms[0][0] for terms in alone if len(terms) == 1 and isinstance(terms[0][1], int)}


class View:
    """An array-shaped window on a buffer. `view[i, j]` is the expression that loads an element."""

    def __init__(self, buffer: Buffer, shape: Sequence[Dim], position: Sequence[Affine]) -> None:
        self.buffer, self.shape, self.position = buffer, tuple(shape), tuple(position)
        self.dtype, self.ndim = buffer.dtype, len(self.shape)

    def reindex(self, shape: Sequence[Dim], position: Sequence[Any]) -> View:
        """A view of `shape` whose element is this one's at `position`: Dims, or Affines of the new axes."""
        axes = {k: item if isinstance(item, Affine) else as_affine(item) for k, item in enumerate(position)}
        axes = {k: affine.at({a: Affine() for a, n in enumerate(shape) if n == 1}) for k, affine in axes.items()}  # type: ignore[union-attr]
        return View(self.buffer, shape, [affine.at(axes) for affine in self.position])  # type: ignore[arg-type]

    def shuffle(self, order: Sequence[Any]) -> View:
        """Reorder axes. "x" adds one of size 1; an axis left out is read at 0."""
        shape = [1 if axis == "x" else self.shape[axis] for axis in order]
        return self.reindex(shape, [along(order.index(k)) if k in order else 0 for k in range(self.ndim)])

    @property
    def T(self) -> View:
        return self.shuffle(range(self.ndim - 1, -1, -1))

    def narrow(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> View:
        position = [Affine(start, ((k, step),)) if k == axis else along(k) for k in range(self.ndim)]
        return self.reindex([length if k == axis else size for k, size in enumerate(self.shape)], position)

    def pick(self, axis: int, at: Any) -> View:
        """Drop `axis`, fixed at a Dim or at a loop's counter."""
        position = [at if k == axis else along(k - (k > axis)) for k in range(self.ndim)]
        return self.reindex(self.shape[:axis] + self.shape[axis + 1 :], position)

    def broadcast(self, shape: Sequence[Dim]) -> View:
        """Repeat along new leading axes and along those whose size is the constant 1."""
        extra = len(shape) - self.ndim
        return self.reindex(shape, [0 if size == 1 else along(extra + k) for k, size in enumerate(self.shape)])

    def locate(self, position: Any) -> tuple[Access, Expr | None]:
        """Split a position into its affine part, which costs nothing, and an offset that the kernel computes."""
        position = position if isinstance(position, tuple | list) else (position,)
        if len(position) != self.ndim:
            raise IndexError(f"A view of rank {self.ndim} was given {len(position)} indices.")
        axes, offset = {}, None
        for axis, item in enumerate(position):
            affine = as_affine(item)
            axes[axis] = affine or Affine()
            if affine is None and (stride := self.strides[axis]) != 0:
                term = item.cast("int64") if stride == 1 else item.cast("int64") * index(stride)
                offset = term if offset is None else offset + term
        return Access(self.buffer, tuple([affine.at(axes) for affine in self.position])), offset

    @property
    def access(self) -> Access:
        return Access(self.buffer, self.position)

    @property
    def strides(self) -> tuple[Dim, ...]:
        steps = dict(self.access.flat().terms)
        return tuple(steps.get(axis, 0) for axis in range(self.ndim))

    def load(self, position: Any, mask: Expr | None = None) -> Expr:
        """The element at `position`, which must be in bounds wherever `mask` holds. Elsewhere it gives 0."""
        access, offset = self.locate(position)
        return Expr("load", self.dtype, (offset, mask), access)

    __getitem__ = load

    def element(self, position: Sequence[Any]) -> Expr:
        """Like indexing, with broadcasting: surplus leading indices, and those of axes of size 1, are ignored."""
        own = position[len(position) - self.ndim :]
        return self.load([0 if size == 1 else at for size, at in zip(self.shape, own, strict=True)])
