"""Choose how a GPU runs a launch: which axes go to threads, and how many threads share a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgraph.config import config
from symgraph.kernel.body import Body
from symgraph.kernel.gpu_template import BLOCK, Variant
from symgraph.kernel.plan import NO_MEMORY, Launch, Scratch, partials, simplify

WARP = 32


class Grid(NamedTuple):
    """One kernel launch. `bases` are those of its operands in memory."""

    key: tuple[Body, Variant]
    groups: int
    bases: list[int]
    words: list[int]
    launch: Launch
    slots: Sequence[int] = ()  # where among the words each operand's slot is; its offset follows


def grids(launch: Launch, scratch: Scratch, most_groups: int) -> list[Grid]:
    """The launch, then whatever finishes its reductions."""
    launch = simplify(launch)
    body, extents, axes = launch.body, launch.extents, range(len(launch.extents))
    if body.reductions:
        kept = [axis for axis in axes if launch.operands[next(iter(body.reductions))].strides[axis]]
    else:  # one thread takes all the points that might collide, if their order must be fixed
        kept = list(axes[: launch.apart] if body.scatters and config.deterministic == "more" else axes)
    order = kept + [axis for axis in axes if axis not in kept]
    results = math.prod(extents[axis] for axis in kept)
    length = math.prod(extents) // results
    lanes, columns, parts = 1, False, 1
    if body.reductions and length > 8:
        columns = axes[-1] in kept and results >= WARP
        lanes = BLOCK // WARP if columns else WARP if length <= 2 * BLOCK else BLOCK
        parts = max(1, min(most_groups // -(-results * lanes // BLOCK), length // (16 * lanes)))
    groups = min(-(-results * lanes // BLOCK) * parts, most_groups)

    words, after = [*(extents[axis] for axis in order), parts], []
    reach = math.prod(extents) + 2 * BLOCK * most_groups
    operands, slots = list(launch.operands), []
    for k, operand in enumerate(operands):
        gap = 0
        if parts > 1 and k in body.reductions:
            operands[k], gap, _, finish = partials(launch, k, parts, scratch)
            after += grids(finish, scratch, most_groups)
        _, slot, offset, strides = operands[k]
        slots.append(len(words))
        words += (slot, offset, gap, *(strides[axis] for axis in order))
        if operand.base != NO_MEMORY:
            reach = max(reach, gap * parts + sum(abs(s) * n for s, n in zip(strides, extents, strict=True)))
    words += [word - (word >> 63 << 64) for word in launch.words]
    variant = Variant(len(kept), len(order) - len(kept), lanes, columns, parts > 1, reach >= 2**31, launch.guarded)
    bases = [operand.base for operand in operands if operand.base != NO_MEMORY]
    return [Grid((body, variant), groups, bases, words, launch, slots), *after]
