"""Put images among zeros a few groups at a time, through one array that stays in the cache and keeps its zeros."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Sliding
from symgraph.kernel.formulas import larger, typical
from symgraph.kernel.plan import Command, copy, fill
from symgraph.kernel.planned import Planning, pieces

CACHED_ELEMENTS = 2**19
MOST_PIECES = 32  # each has commands of its own

Algorithm = Callable[[Planning, Sliding], list[Command]]


def among_zeros(
    planning: Planning, algorithm: Algorithm, sliding: Sliding, before: Sequence[int], spacing: Sequence[int]
) -> list[Command]:
    """Run an algorithm that reads the images, as if pixel i of each axis lay at `before + i * spacing` among zeros.

    `before` may be negative, and then the first pixels are passed over.
    """
    images = sliding.images
    borders = [larger(start, 0) for start in before]
    reaches = []  # how far the windows go
    sizes = []
    for axis, border in enumerate(borders):
        span = (sliding.window[axis] - 1) * sliding.dilation[axis] + 1
        reaches.append(larger((sliding.pixels[axis] - 1) * sliding.stride[axis] + span, 0))
        end = border + (images.shape[SPATIAL + axis] - 1) * spacing[axis] + 1
        sizes.append(larger(end, border - before[axis] + reaches[-1]))
    if tuple(sizes) == images.shape[SPATIAL:] and not any(before):
        return algorithm(planning, sliding)

    each_group = max(typical(sliding.batch * sliding.channels * math.prod(sizes)), 1)
    most = max(CACHED_ELEMENTS // each_group, -(-sliding.groups // MOST_PIECES))
    commands: list[Command] = []
    room = None
    for [groups] in pieces([sliding.groups], most if planning.target.private_cache else sliding.groups):
        part = images.narrowed(1, *groups)
        if room is None:
            room = planning.room((*part.shape[:SPATIAL], *sizes), part.dtype)
            if 0 not in room.shape:
                commands.append(fill(room, 0, planning.nodes))
        inside = padded = room.narrowed(1, 0, groups.length)
        for axis, border in enumerate(borders):
            inside = inside.narrowed(SPATIAL + axis, border, part.shape[SPATIAL + axis], spacing[axis])
            padded = padded.narrowed(SPATIAL + axis, border - before[axis], reaches[axis])
        if 0 not in part.shape:
            commands.append(copy(part, inside, planning.nodes))
        filters = sliding.filters.narrowed(0, *groups)
        out = sliding.out.narrowed(1, *groups)
        commands += algorithm(planning, sliding._replace(images=padded, filters=filters, out=out))
    return commands
