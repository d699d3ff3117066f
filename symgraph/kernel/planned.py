"""Routines of our own, whose kernels are chosen only once sizes are known."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from symgraph import dim
from symgraph.dtype import DType
from symgraph.kernel.body import Flattened, flatten
from symgraph.kernel.formulas import typical
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import NO_MEMORY, Command, Launch, Nodes, Operand, Region
from symgraph.kernel.routines import Routine
from symgraph.kernel.steps import Kernel
from symgraph.kernel.target import Target
from symgraph.kernel.view import Buffer

A = TypeVar("A")


class Planning(NamedTuple):
    """What the linker lends a `Planned` routine as it binds a call."""

    target: Target
    room: Callable[[Sequence[int], DType], Region]  # a dense array that lasts as long as the call
    fallback: Callable[[], list[Command]]
    nodes: Nodes


class Planned(Routine[A]):
    """A routine that needs no binder, since it turns itself into commands for any device.

    It suits an op with several algorithms: only the one that its sizes call for is ever built. Like all of binding,
    `commands` may be given formulas for sizes.
    """

    def needs_workspace(self) -> bool:
        return True

    def commands(self: Planned[Region], planning: Planning) -> list[Command]:
        raise NotImplementedError


class Span(NamedTuple):
    """A part of an axis."""

    start: int
    length: int


def pieces(extents: Sequence[int], most: int) -> Iterator[list[Span]]:
    """Cut a box into pieces of about `most` points or fewer, along its first axes. The first piece is the largest."""
    cuts: list[list[Span]] = []
    room = max(typical(most), 1)
    for extent in reversed(extents):
        count = -(-max(typical(extent), 1) // room)
        room = max(room // max(typical(extent), 1), 1)
        step = -(-extent // count)
        spans = [Span(k * step, step) for k in range(count - 1)]
        while spans and spans[-1].start + step >= extent:
            spans.pop()
        cuts.insert(0, [*spans, Span(len(spans) * step, extent - len(spans) * step)])
    return map(list, itertools.product(*cuts))


def narrowed(region: Region, axes: Sequence[int], piece: Sequence[Span]) -> Region:
    for axis, span in zip(axes, piece, strict=True):
        region = region.narrowed(axis, *span)
    return region


Describe = Callable[..., None]  # given a Lowering and a view of each region, it emits one kernel that has no checks


class _Described(NamedTuple):
    flat: Flattened
    buffers: list[Buffer]
    evaluate: dim.Evaluate  # the extents, then each operand's offset and strides


@cache
def _described(describe: Describe, target: Target, kinds: tuple[tuple[DType, int], ...]) -> _Described:
    buffers = []
    for k, (dtype, rank) in enumerate(kinds):
        shape = [dim.symbol(f"arrays[{k}].shape[{axis}]", natural=True) for axis in range(rank)]
        strides = [dim.symbol(f"arrays[{k}].strides[{axis}]") for axis in range(rank)]
        buffers.append(Buffer(dtype, shape, "input", strides))
    ctx: Lowering[None] = Lowering(target)
    describe(ctx, *[buffer.view() for buffer in buffers])
    [kernel] = ctx.steps
    assert isinstance(kernel, Kernel)
    flat = flatten(kernel)
    axes = range(len(kernel.extents))
    walks = [[offset.start, *[dict(offset.terms).get(axis, 0) for axis in axes]] for _, offset in flat.operands]
    return _Described(flat, buffers, dim.evaluator([kernel.extents, *walks]))


def _kinds(regions: Sequence[Region]) -> tuple[tuple[DType, int], ...]:
    return tuple([(region.dtype, len(region.shape)) for region in regions])


def operand_regions(describe: Describe, planning: Planning, *regions: Region) -> list[int | None]:
    """For each operand of what `launch_of` gives, the position of its region; None for an index."""
    flat, buffers, _ = _described(describe, planning.target, _kinds(regions))
    return [None if buffer is None else buffers.index(buffer) for buffer, _ in flat.operands]


def launch_of(describe: Describe, planning: Planning, *regions: Region) -> Launch:
    """A kernel that was written for views, on regions."""
    flat, buffers, evaluate = _described(describe, planning.target, _kinds(regions))
    extents, *walks = evaluate(regions)
    operands = []
    for (buffer, _), (start, *strides) in zip(flat.operands, walks, strict=True):
        if buffer is None:
            operands.append(Operand(NO_MEMORY, 0, start, tuple(strides)))
        else:
            operands.append(regions[buffers.index(buffer)].moved(start).walked(*strides))
    return Launch(flat.body, extents, operands, [word for word in flat.words if isinstance(word, int)], planning.nodes)
