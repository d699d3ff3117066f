"""A program bound to sizes: the commands that a device turns into its own table or graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from symgraph.dtype import DType, as_dtype
from symgraph.errors import Blamed, node_error
from symgraph.kernel.body import Body, copy_body, fill_body
from symgraph.kernel.expr import identity
from symgraph.kernel.formulas import Sheet, larger, typical
from symgraph.kernel.pairs import part_bits
from symgraph.kernel.routines import Routine
from symgraph.kernel.steps import Failure
from symgraph.kernel.view import dense_strides

ARENA = 0  # the base of temporaries; bases from 1 up are a call's inputs, the constants, the outputs and the annexes
FIRST_INPUT = ARENA + 1
NO_MEMORY = -1  # the base of an index operand
ALIGNMENT = 64

Nodes: TypeAlias = Sequence[Blamed | None]  # the graph nodes that a command computes


class Operand(NamedTuple):
    """At point p, the element `slots[slot] + offset + p . strides` of array `base`.

    Slots hold what changes between calls or loop steps, so that commands never do. Slot 0 is always 0.
    """

    base: int
    slot: int
    offset: int
    strides: tuple[int, ...]


class Region(NamedTuple):
    """An operand with a shape and a dtype of its own, as a library routine takes it."""

    at: Operand
    shape: tuple[int, ...]
    dtype: DType

    def moved(self, elements: int) -> Region:
        return self._replace(at=self.at._replace(offset=self.at.offset + elements))

    @property
    def strides(self) -> tuple[int, ...]:
        return self.at.strides

    def walked(self, *strides: int) -> Operand:
        """Its first element as the operand of a launch."""
        return self.at._replace(strides=strides)

    def seen_as(self, shape: Sequence[int], strides: Sequence[int]) -> Region:
        """Another array that starts at the same element."""
        return Region(self.walked(*strides), tuple(shape), self.dtype)

    def shuffled(self, order: Sequence[int]) -> Region:
        return self.seen_as([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def narrowed(self, axis: int, start: int, length: int, step: int = 1) -> Region:
        """With `length` elements of `axis`, `step` apart from `start` on."""
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = length
        strides[axis] *= step
        return self.moved(start * self.strides[axis]).seen_as(shape, strides)

    def transposed(self) -> Region:
        """With its last two axes swapped."""
        *batch, rows, columns = self.shape
        *outer, down, across = self.at.strides
        return Region(self.at._replace(strides=(*outer, across, down)), (*batch, columns, rows), self.dtype)


class Launch(NamedTuple):
    """A kernel: `body` runs once at each point of `extents`, in any order.

    The body names `operands` and `words` by position. A word is the bits of an argument, or the code of a check.
    Points that differ along a disjoint axis never scatter to one element.
    """

    body: Body
    extents: tuple[int, ...]
    operands: list[Operand]
    words: Sequence[int]
    nodes: Nodes = ()
    guarded: bool = False  # it may overwrite a shared variable, so must do nothing once a check has failed
    trips: int = 64  # how often a loop in the body runs, or a guess
    disjoint_axes: Sequence[int] = ()  # as numbered before `simplify`
    leading_disjoint: int = 0  # how many axes from the first are disjoint
    ordered: bool = False  # it scatters, and points that may collide must do so in index order


R_co = TypeVar("R_co", bound=Routine[Region], covariant=True)


class Invocation(NamedTuple, Generic[R_co]):
    """A library routine. `fallback` gives commands that do the same work, for a device that declines it."""

    routine: R_co
    fallback: Callable[[], list[Command]]
    nodes: Nodes


class Repeat(NamedTuple):
    """After each of `times` runs of `body`, add `advances` to their slots. `stop` is as for a `Loop`."""

    times: int
    body: list[Command]
    advances: list[tuple[int, int]]
    stop: Operand | None
    nodes: Nodes
    parallel: bool = False  # the runs may take place at once


class Tiling(NamedTuple):
    """How the rows of a chain are cut up."""

    rows: int  # taken through a chain at a time
    step: int  # rows for each chunk; a chunk runs on one thread


class Rows(NamedTuple):
    """A chain, run as `tiling` says. `private` gives the slot and row size of each buffer that holds only tiles."""

    rows: int
    tiling: Tiling
    launches: list[Launch]
    private: list[tuple[int, int]]
    nodes: Nodes


class Stopwatch(Protocol):
    """Keeps the times at which a device gets to the marks of one plan."""

    def read(self) -> list[float]:
        """The seconds from the first mark to each, in the latest run."""


class Mark(NamedTuple):
    """Note the time, by the device's own clock. `stopwatch` came from that device."""

    stopwatch: Stopwatch
    number: int
    nodes: Nodes = ()


Command: TypeAlias = Launch | Invocation[Routine[Region]] | Repeat | Rows | Mark


class Port(NamedTuple):
    """An input or output of a plan. One `on_host` is a NumPy array, whatever the device."""

    shape: tuple[int, ...]
    dtype: DType
    on_host: bool
    reuses: int | None = None  # the input that an output overwrites


class Cursor(NamedTuple):
    """The start of the first input, a vector of int64, of a plan that is one step of a loop. Each step moves it on."""

    row: int
    left: int  # steps
    stopped: int


class Stepping(NamedTuple):
    """What lets a device go on to further steps by itself, if it can."""

    sources: Mapping[int, int]  # for each of the sheet's unknowns that changes, its position in the cursor
    slots: Sequence[int]  # the formula of each given slot


class Plan(NamedTuple):
    """One segment's work for one layout of its inputs, or with a `sheet` for many: all that `Device.prepare` is told.

    It holds no addresses, so it serves any call with that layout. A call gives the inputs and the first slots. The
    device provides the arena and the outputs, which are dense, and runs `commands` in order.
    """

    commands: list[Command]
    arena: int  # bytes
    inputs: list[Port | None]  # None for those of which only the shape or value was needed
    constants: list[np.ndarray]
    outputs: list[Port]
    slots: int
    given_slots: int  # slots 1 to this one are passed to each call; the others start at 0
    failures: list[Failure]  # a failed check reports its position here, plus 1
    first_commit: int | None = None  # the commands from this one on may overwrite inputs
    saves: Sequence[Command] = ()  # these run first of all, and keep the parts of inputs that are overwritten sooner
    restores: Sequence[Command] = ()  # and these put those back, if the call fails
    sheet: Sheet | None = None  # that of its formulas. A device seals it, once it has added its own.
    stepping: Stepping | None = None
    annexes: Sequence[int] = ()  # the bytes of further blocks of temporaries, where one allocation would be too large

    def error(self, code: int, first: int, second: int) -> Exception:
        """What to raise for the three words that a failed check leaves."""
        failure = self.failures[code - 1]
        return node_error(failure.kind, failure.node, failure.message.format(first, second))

    def with_marks(self, stopwatch: Stopwatch) -> Plan:
        """This plan with a mark before each command, and one after the last."""
        commands: list[Command] = [Mark(stopwatch, 0)]
        for number, command in enumerate(self.commands, 1):
            commands += [command, Mark(stopwatch, number)]
        first_commit = None if self.first_commit is None else 2 * self.first_commit
        return self._replace(commands=commands, first_commit=first_commit)


class Scratch:
    """Arena space above the plan's own. What one command takes is free again after `reset`."""

    def __init__(self, start: int) -> None:
        self.start = self.next = self.end = start

    def take(self, count: int, dtype: str) -> int:
        """The offset, in elements, of room for `count` of them."""
        size = as_dtype(dtype).size
        offset = self.next
        self.next += aligned(count * size)
        self.end = larger(self.end, self.next)
        return offset // size

    def dense(self, shape: Sequence[int], dtype: DType) -> Region:
        """Room for an array in C order."""
        offset = self.take(math.prod(shape), dtype)
        return Region(Operand(ARENA, 0, offset, dense_strides(shape)), tuple(shape), dtype)

    def lasting(self, shape: Sequence[int], dtype: DType) -> Region:
        """Room that no earlier command uses, nor any later one until `start` is put back."""
        self.next = self.end
        region = self.dense(shape, dtype)
        self.start = self.next
        return region

    def reset(self) -> None:
        self.next = self.start


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _sort_by_stride(order: list[int], operands: Sequence[Operand]) -> None:
    """Move the axes with the smallest strides last. It is an insertion sort, on which the operands vote."""
    memory = [[abs(typical(n)) for n in operand.strides] for operand in operands if operand.base != NO_MEMORY]
    for end in range(1, len(order)):
        for k in range(end, 0, -1):
            outer, inner = order[k - 1], order[k]
            votes = 0
            for strides in memory:
                if strides[outer] and strides[inner]:
                    votes += 1 if strides[outer] < strides[inner] else -1
            if votes <= 0:
                break
            order[k - 1], order[k] = inner, outer


def continues(outer: Sequence[int], extent: int, inner: Sequence[int]) -> bool:
    """Whether operands with strides `outer` along one axis and `inner` along the next walk both as one axis.

    Formulas that merely happen to differ set no condition, since it is never wrong to keep axes apart.
    """
    for between, within in zip(outer, inner, strict=True):
        if typical(between) != typical(extent) * typical(within):
            return False
    return all(between == extent * within for between, within in zip(outer, inner, strict=True))


def simplify(launch: Launch, keep_first: bool = False) -> Launch:
    """The same work in the fewest loops, with the smallest strides innermost. At least one loop remains.

    With `keep_first` the order stays, and loop 0 still starts with axis 0.
    """
    operands = launch.operands
    order = [axis for axis, extent in enumerate(launch.extents) if extent != 1 or (keep_first and axis == 0)]
    if len(order) > 1 and not (keep_first or launch.body.scatters or launch.body.explicit):
        _sort_by_stride(order, operands)

    by_axis = list(zip(*[operand.strides for operand in operands], strict=True))
    extents: list[int] = []
    by_loop: list[tuple[int, ...]] = []
    disjoint = 0
    for axis in order:
        extent = launch.extents[axis]
        strides = by_axis[axis] if by_axis else ()
        if extents and continues(by_loop[-1], extent, strides):
            extents[-1] *= extent
            by_loop[-1] = strides
        else:
            extents.append(extent)
            by_loop.append(strides)
        disjoint = len(extents) if axis < launch.leading_disjoint else min(disjoint, len(extents) - 1)
    if not extents:
        extents.append(1)
        by_loop.append((0,) * len(operands))

    by_operand = zip(*by_loop, strict=True)
    operands = [Operand(old.base, old.slot, old.offset, new) for old, new in zip(operands, by_operand, strict=True)]
    return launch._replace(extents=tuple(extents), operands=operands, leading_disjoint=disjoint)


def fill(region: Region, pattern: int, nodes: Nodes = ()) -> Launch:
    """Give every element the bits `pattern`."""
    return Launch(fill_body(region.dtype), region.shape, [region.at], part_bits(pattern, region.dtype), nodes)


def copy(source: Region, target: Region, nodes: Nodes = ()) -> Launch:
    return Launch(copy_body(source.dtype, target.dtype), target.shape, [source.at, target.at], [], nodes)


class Partials(NamedTuple):
    """Where a reduction keeps several partial results, and the launches that start and finish them."""

    operand: Operand
    size: int  # elements from one part to the next
    start: Launch
    finish: Launch


def partials(launch: Launch, number: int, parts: int, scratch: Scratch) -> Partials:
    """Give the reduction into operand `number` room for `parts` results, in its accumulator's dtype."""
    out = launch.operands[number]
    reduction = launch.body.reductions[number]
    combine = reduction.combine
    assert combine is not None
    dtype = launch.body.accumulator(number)
    kept = tuple([extent if stride else 1 for extent, stride in zip(launch.extents, out.strides, strict=True)])
    size = -(-math.prod(kept) // 16) * 16  # threads must not share a cache line
    strides = tuple([new if old else 0 for new, old in zip(dense_strides(kept), out.strides, strict=True)])
    room = scratch.dense([parts * size], dtype)
    start = fill(room, identity(combine, dtype), launch.nodes)

    ends = [room.at._replace(strides=(*strides, size)), out._replace(strides=(*out.strides, 0))]
    body = copy_body(dtype, reduction.dtype, combine)
    finish = Launch(body, (*kept, parts), ends, [], launch.nodes, guarded=launch.guarded)
    return Partials(room.at._replace(strides=strides), size, start, finish)


class BlasLayout(NamedTuple):
    """How a matrix lies in memory, in the terms of BLAS."""

    turned: bool  # it is stored column by column
    lead: int  # elements from one row, or column, to the next


def blas_layout(region: Region) -> BlasLayout | None:
    """The layout of the last two axes. None if BLAS cannot describe it."""
    rows, columns = region.shape[-2:]
    down, across = region.at.strides[-2:]
    if (lead := _lead(rows, columns, down, across)) is not None:
        return BlasLayout(False, lead)
    if (lead := _lead(columns, rows, across, down)) is not None:
        return BlasLayout(True, lead)
    return None


def _lead(lines: int, length: int, between: int, within: int) -> int | None:
    """The leading dimension of `lines` of `length` elements, given the strides `between` and `within` them."""
    lead = between if lines > 1 else larger(length, 1)  # the stride of an axis of size 1 means nothing
    contiguous = within == 1 or length <= 1
    return lead if contiguous and larger(length, 1) <= lead < 2**31 and lines < 2**31 else None
