"""Convolutions as products over many axes. The device gathers each window's pixels as it multiplies."""

from __future__ import annotations

from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Sliding
from symgraph.kernel.algorithms.unfolding import contract
from symgraph.kernel.contraction import Axis, Matrices
from symgraph.kernel.plan import Command
from symgraph.kernel.planned import Planning


def _forward(sliding: Sliding) -> Matrices:
    """out = filters @ images"""
    images, filters, out = sliding.images.strides, sliding.filters.strides, sliding.out.strides
    taps = zip(sliding.window, filters[SPATIAL:], sliding.tap_steps, strict=True)
    pixels = zip(sliding.pixels, sliding.pixel_steps, out[SPATIAL:], strict=True)
    return Matrices(
        sliding.filters,
        sliding.images,
        sliding.out,
        batch=[Axis(sliding.groups, filters[0], images[1], out[1])],
        rows=[Axis(sliding.filter_count, x=filters[1], out=out[2])],
        columns=[Axis(sliding.batch, y=images[0], out=out[0]), *[Axis(n, y=y, out=o) for n, y, o in pixels]],
        depth=[Axis(sliding.channels, x=filters[2], y=images[2]), *[Axis(n, x=x, y=y) for n, x, y in taps]],
    )


def correlate(planning: Planning, sliding: Sliding) -> list[Command]:
    return contract(planning, _forward(sliding))


def filter_gradient(planning: Planning, sliding: Sliding) -> list[Command]:
    return contract(planning, _forward(sliding).for_x())
