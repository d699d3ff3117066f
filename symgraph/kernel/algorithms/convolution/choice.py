"""Choose the algorithm for a correlation, and for the gradient of its filters."""

from __future__ import annotations

from symgraph.kernel.algorithms.convolution import products, stencils, winograd
from symgraph.kernel.algorithms.convolution.geometry import Sliding
from symgraph.kernel.plan import Command
from symgraph.kernel.planned import Planning


def correlate(planning: Planning, sliding: Sliding) -> list[Command]:
    """Write `sliding.out`."""
    if sliding.is_empty:
        return products.correlate(planning, sliding)
    if stencils.suits(sliding):
        return stencils.correlate(planning, sliding)
    if tile := winograd.best_tile(planning.target, sliding):
        return winograd.correlate(planning, sliding, tile)
    return products.correlate(planning, sliding)


def filter_gradient(planning: Planning, sliding: Sliding) -> list[Command]:
    """Write `sliding.filters`."""
    if sliding.is_empty:
        return products.filter_gradient(planning, sliding)
    if stencils.suits(sliding):
        return stencils.filter_gradient(planning, sliding)
    if tile := winograd.best_tile(planning.target, sliding):
        return winograd.filter_gradient(planning, sliding, tile)
    return products.filter_gradient(planning, sliding)
