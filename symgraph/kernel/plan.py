"""A program bound to sizes: the commands that a device turns into its own table or graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgraph.errors import node_error
from symgraph.kernel.body import Body, copy_body, fill_body
from symgraph.kernel.expr import ITEMSIZE, identity
from symgraph.kernel.steps import Failure
from symgraph.kernel.view import dense_strides

ARENA = 0  # the base of temporaries; bases from 1 up are a call's inputs, then the constants, then the outputs
NO_MEMORY = -1  # the base of an index operand
ALIGNMENT = 64


class Operand(NamedTuple):
    """At point p, the element `slots[slot] + offset + p . strides` of array `base`.

    Slots hold what changes between calls or loop steps, so that commands never do. Slot 0 is always 0.
    """

    base: int
    slot: int
    offset: int
    strides: tuple[int, ...]


class Launch(NamedTuple):
    body: Body
    extents: tuple[int, ...]
    operands: list[Operand]
    words: Sequence[int]
    nodes: Sequence[Any] = ()
    guarded: bool = False  # it may overwrite a shared variable, so must do nothing once a check has failed
    apart: int = 0  # how many leading axes keep the points of its scatters apart, so that threads may share them
    trips: int = 64  # how often a loop in the body runs, or a guess
    own: Sequence[int] = ()  # all the axes that keep scatters apart, leading or not, as numbered before `simplify`
    ordered: bool = False  # it scatters, and points that may collide must do so in index order


class Tensor(NamedTuple):
    """An argument of a library routine."""

    at: Operand
    shape: tuple[int, ...]
    dtype: str


class Routine(NamedTuple):
    """The device's library has a binder for each name, unless `options` brings its own "binder"."""

    name: str
    tensors: list[Any]  # a Tensor, or None for an absent input
    options: dict[str, Any]
    fallback: Callable[[], list[Command]]
    nodes: Sequence[Any]


class Repeat(NamedTuple):
    """After each of `times` runs of `body`, add `advances` to their slots; end early once the bool `stop` is set."""

    times: int
    body: list[Command]
    advances: list[tuple[int, int]]
    stop: Operand | None
    nodes: Sequence[Any]
    apart: bool = False  # the runs may take place at once


class Tiling(NamedTuple):
    rows: int  # taken through a chain at a time
    step: int  # rows for each chunk; a chunk runs on one thread


class Rows(NamedTuple):
    """A chain, run as `tiling` says. `private` gives the slot and row size of each buffer that holds only tiles."""

    rows: int
    tiling: Tiling
    launches: list[Launch]
    private: list[tuple[int, int]]
    nodes: Sequence[Any]


Command: TypeAlias = Launch | Routine | Repeat | Rows


class Array(NamedTuple):
    """An input or output of a plan. One `on_host` is a NumPy array, whatever the device."""

    shape: tuple[int, ...]
    dtype: str
    on_host: bool
    reuses: int | None = None  # the input that an output overwrites


class Plan(NamedTuple):
    commands: list[Command]
    arena: int  # bytes
    inputs: list[Array | None]  # None for those of which only the shape or value was needed
    constants: list[Any]
    outputs: list[Array]
    slots: int
    given_slots: int  # slots 1 to this one are passed to each call; the others start at 0
    failures: list[Failure]  # a failed check reports its position here, plus 1
    first_commit: int | None = None  # the commands from this one on may overwrite inputs

    def error(self, code: int, first: int, second: int) -> Exception:
        failure = self.failures[code - 1]
        return node_error(failure.kind, failure.node, failure.message.format(first, second))


class Scratch:
    """Arena space above the plan's own. What one command takes is free again after `reset`."""

    def __init__(self, start: int) -> None:
        self.start = self.next = self.end = start

    def take(self, count: int, dtype: str) -> int:
        """The offset, in elements, of room for `count` of them."""
        offset = self.next
        self.next += aligned(count * ITEMSIZE[dtype])
        self.end = max(self.end, self.next)
        return offset // ITEMSIZE[dtype]

    def reset(self) -> None:
        self.next = self.start


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def simplify(launch: Launch, keep_first: bool = False) -> Launch:
    """The same work in the fewest loops, with the smallest strides innermost. At least one loop remains.

    With `keep_first` the order stays, and loop 0 still starts with axis 0.
    """
    extents, operands = launch.extents, launch.operands
    columns = list(zip(*[operand.strides for operand in operands], strict=True))
    order = [axis for axis, extent in enumerate(extents) if extent != 1 or (keep_first and axis == 0)]
    if len(order) > 1 and not (keep_first or launch.body.scatters or launch.body.explicit):
        memory = [operand.strides for operand in operands if operand.base != NO_MEMORY]
        for end in range(1, len(order)):  # an insertion sort, on which the operands vote
            for k in range(end, 0, -1):
                a, b = order[k - 1], order[k]
                if sum(1 if abs(s[a]) < abs(s[b]) else -1 for s in memory if s[a] and s[b]) <= 0:
                    break
                order[k - 1], order[k] = b, a
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    apart = 0
    for axis in order:
        extent, column = extents[axis], columns[axis] if columns else ()
        if sizes and steps[-1] == tuple([extent * stride for stride in column]):
            sizes[-1] *= extent
            steps[-1] = column
        else:
            sizes.append(extent)
            steps.append(column)
        apart = len(sizes) if axis < launch.apart else min(apart, len(sizes) - 1)
    strides = zip(*(steps or [(0,) * len(operands)]), strict=True)
    operands = [Operand(*operand[:3], new) for operand, new in zip(operands, strides, strict=True)]
    return launch._replace(extents=tuple(sizes or [1]), operands=operands, apart=apart)


def fill(tensor: Tensor, pattern: int, nodes: Sequence[Any] = ()) -> Launch:
    return Launch(fill_body(tensor.dtype), tensor.shape, [tensor.at], [pattern], nodes)


def copy(source: Tensor, target: Tensor, nodes: Sequence[Any] = ()) -> Launch:
    return Launch(copy_body(source.dtype, target.dtype), target.shape, [source.at, target.at], [], nodes)


class Partials(NamedTuple):
    """Where a reduction keeps several partial results, and the launches that start and finish them."""

    operand: Operand
    size: int  # elements from one part to the next
    start: Launch
    finish: Launch


def partials(launch: Launch, number: int, parts: int, scratch: Scratch) -> Partials:
    """Give the reduction into operand `number` room for `parts` results, in its accumulator's dtype."""
    out, instr, dtype = launch.operands[number], launch.body.reductions[number], launch.body.accumulator(number)
    kept = tuple([extent if stride else 1 for extent, stride in zip(launch.extents, out.strides, strict=True)])
    size = -(-math.prod(kept) // 16) * 16  # threads must not share a cache line
    strides = tuple([new if old else 0 for new, old in zip(dense_strides(kept), out.strides, strict=True)])
    offset, combine = scratch.take(parts * size, dtype), instr.attr[1]
    whole = Tensor(Operand(ARENA, 0, offset, (1,)), (parts * size,), dtype)
    ends = [Operand(ARENA, 0, offset, (*strides, size)), out._replace(strides=(*out.strides, 0))]
    finish = Launch(copy_body(dtype, instr.dtype, combine), (*kept, parts), ends, [], launch.nodes, launch.guarded)
    start = fill(whole, identity(combine, dtype), launch.nodes)
    return Partials(Operand(ARENA, 0, offset, strides), size, start, finish)


def blas_layout(tensor: Tensor) -> tuple[bool, int] | None:
    """Whether the last two axes are stored column by column, and their leading dimension. None if BLAS cannot say."""
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.at.strides[-2:]
    for turned, lines, length, lead, step in (
        (False, rows, columns, down, across),
        (True, columns, rows, across, down),
    ):
        lead = lead if lines > 1 else max(length, 1)  # the stride of an axis of size 1 means nothing
        if (step == 1 or length <= 1) and max(length, 1) <= lead < 2**31 and lines < 2**31:
            return turned, lead
    return None
