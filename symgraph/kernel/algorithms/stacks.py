"""Work on each matrix of a stack: kernels that give every matrix a lane, and the choice between those and a library.

A library call costs more than a small matrix's arithmetic, and its vectors are too long for such short rows. So our
own kernels run the plain scalar algorithm on several matrices at once. Sizes are loop bounds, so one compiled kernel
serves them all. The choice is made when sizes are bound, and only the side that is chosen is ever compiled:

    small = dim.at_most(n, 32)
    with ctx.only_if(small), across(ctx, count, dtype, work=n * n * n) as k:
        a = k.copy(k.matrix(stack))
        ...
        k.assign(k.matrix(result), a)
    with ctx.only_if(dim.equal(small, 0)):
        ctx.invoke(...)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, Scalar, along, const, index, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

LINE = 64  # bytes in a cache line, which holds one element of each of a block's matrices
GRAIN = 100_000  # the least work, in additions, that is worth a share of its own
SHARES_PER_THREAD = 4

At: TypeAlias = "Expr | Dim | tuple[Expr | Dim, ...]"  # an index for each axis; one may stand alone
Groups: TypeAlias = Sequence[Sequence[int]]  # of axes


def _long(shape: Sequence[Dim], groups: Groups) -> list[list[int]]:
    return [[axis for axis in group if shape[axis] != 1] for group in groups]


def merged(ctx: Lowering, x: View, groups: Groups) -> View:
    """`x` with each group of its axes joined into one."""
    long = _long(x.shape, groups)
    if all(len(axes) <= 1 for axes in long):
        return x.shuffle([axes[0] if axes else "x" for axes in long])
    sizes = [dim.product([x.shape[axis] for axis in axes]) for axes in long]
    return ctx.reshape(x.shuffle([axis for axes in long for axis in axes]), sizes)


def parted(ctx: Lowering, x: View, groups: Groups, shape: Sequence[Dim]) -> View:
    """The array of `shape` that `merged` would turn into `x`."""
    long = _long(shape, groups)
    order = [axis for axes in long for axis in axes]
    if all(len(axes) <= 1 for axes in long):
        x = x.shuffle([k for k, axes in enumerate(long) if axes])
    else:
        x = ctx.reshape(x, [shape[axis] for axis in order])
    return x.shuffle([order.index(axis) if axis in order else "x" for axis in range(len(shape))])


def flat(ctx: Lowering, x: View, core_rank: int) -> View:
    """`x` with exactly one batch axis before its last `core_rank`. That of a new array is a view, to write through."""
    batch_rank = x.ndim - core_rank
    return merged(ctx, x, [range(batch_rank), *[[axis] for axis in range(batch_rank, x.ndim)]])


def turned(x: View) -> View:
    """Each matrix transposed."""
    return x.shuffle([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def subject(batch_rank: int) -> str:
    """How an error names one matrix of a stack, with a `{}` for each number of its position."""
    if batch_rank > 2:
        return "matrix {} of the flattened stack"
    return ("the matrix", "matrix {} of the stack", "matrix ({}, {}) of the stack")[batch_rank]


def failure(batch: Sequence[int], position: int, fault: str) -> np.linalg.LinAlgError:
    """What `require_each` raises for the matrix at a flat `position`, for a `perform` to raise too."""
    words = divmod(position, batch[1]) if len(batch) == 2 else (position,)
    return np.linalg.LinAlgError(f"{subject(len(batch)).format(*words)} {fault}")


def require_each(ctx: Lowering, batch: Sequence[Dim], holds: Callable[..., Expr], fault: str, *within: Dim) -> None:
    """Raise LinAlgError for the first matrix whose flat position fails `holds`. `fault` is like "is singular.".

    If there are sizes `within`, `holds` is also given an index along each, and must hold for them all.
    """
    count = dim.product(batch)
    message = f"{subject(len(batch))} {fault}"
    shape = count, *within
    if count == 1:
        with ctx.kernel(shape) as k:
            k.check(holds(*k.index), np.linalg.LinAlgError, message)
        return
    first = ctx.reduce(shape, range(len(shape)), "minimum", lambda m, *i: where(holds(m, *i), index(count), m))
    with ctx.kernel(()) as k:
        position = first[()]
        words = (position // batch[1], position % batch[1]) if len(batch) == 2 else (position,)
        k.check(position >= count, np.linalg.LinAlgError, message, *words)


class Own:
    """The part of an array that belongs to one lane. It is indexed to read an element or to store one."""

    def __init__(self, k: Builder, view: View, lane: Sequence[Expr | Dim]) -> None:
        self._k = k
        self._view = view
        self._lane = tuple(lane)
        self.shape = view.shape[len(lane) :]
        self.dtype = view.dtype

    def _position(self, at: At) -> tuple[Expr | Dim, ...]:
        return (*self._lane, *at) if isinstance(at, tuple) else (*self._lane, at)

    def __getitem__(self, at: At) -> Expr:
        return self._k.read(self._view, self._position(at))

    def __setitem__(self, at: At, value: Scalar) -> None:
        self._k.store(self._view, self._position(at), value)

    @property
    def T(self) -> Own:
        return Own(self._k, turned(self._view), self._lane)


class Lanes(Builder):
    """Writes the statements for one matrix of a stack.

    Neighbouring matrices share vector registers as long as all take the same path: the bounds of loops and the
    conditions of blocks may depend on sizes and counters, but not on elements or locals. Choose by `where` instead.
    """

    def __init__(self, ctx: Lowering, shares: Dim, lanes: Dim) -> None:
        super().__init__((shares, lanes), ctx.node)
        self._ctx = ctx
        self._room = shares, lanes
        self.first: Expr | int = 0  # the position in the stack of lane 0

    def matrix(self, stack: View) -> Own:
        """This lane's item of a stack with one batch axis.

        The last block of lanes overlaps the one before. So a kernel may read a stack or write it, but not both.
        """
        _, lane = self.index
        core = [along(axis + 1) for axis in range(1, stack.ndim)]
        blocks = stack.reindex((stack.shape[0], *stack.shape), [along(0).plus(along(1)), *core])
        return Own(self, blocks, (self.first, lane))

    def scratch(self, shape: Sequence[Dim], dtype: DType) -> Own:
        """A private array, with whatever an earlier matrix left in it. The lanes of each element lie side by side."""
        shares, lanes = self._room
        room = self._ctx.empty((shares, *shape, lanes), dtype)
        return Own(self, room.shuffle([0, room.ndim - 1, *range(1, room.ndim - 1)]), self.index)

    def copy(self, source: Own) -> Own:
        """A private copy."""
        target = self.scratch(source.shape, source.dtype)
        self.assign(target, source)
        return target

    def assign(self, target: Own, source: Own) -> None:
        with self.each(*target.shape) as at:
            target[at] = source[at]

    @contextmanager
    def each(self, *shape: Dim) -> Iterator[tuple[Expr, ...]]:
        """Run the block at each position of `shape`, in C order."""
        with ExitStack() as loops:
            yield tuple([const(0, "int64") if size == 1 else loops.enter_context(self.loop(0, size)) for size in shape])


@contextmanager
def across(ctx: Lowering, count: Dim, dtype: DType, work: Dim) -> Iterator[Lanes]:
    """A kernel that runs the block's statements for each of `count` matrices, at about `work` additions each.

    A GPU gives each a thread. A CPU cuts the stack into shares, and takes each through the same scratch arrays a block
    of lanes at a time, so that those stay in the cache.
    """
    if not ctx.target.private_cache:
        k = Lanes(ctx, 1, count)
        yield k
    else:
        width = LINE // dtype.size
        lanes = dim.minimum(count, width)
        blocks = dim.ceil_div(count, width)
        worthwhile = dim.minimum(count * work // GRAIN, SHARES_PER_THREAD * ctx.target.threads)
        shares = dim.maximum(dim.minimum(blocks, worthwhile), 1)
        k = Lanes(ctx, shares, lanes)
        share, _ = k.index
        with k.loop(share * blocks // shares, (share + 1) * blocks // shares) as block:
            k.first = minimum(block * width, index(count - lanes))
            yield k
    ctx.steps.append(k.finish())
