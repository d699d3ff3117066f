"""Choose the algorithm for a correlation, and for the gradient of its filters."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from symgraph.kernel.algorithms.convolution import products, stencils, winograd
from symgraph.kernel.algorithms.convolution.geometry import Sliding
from symgraph.kernel.plan import Command
from symgraph.kernel.planned import Planning


class _Algorithm(Protocol):
    """A module such as stencils.py, or Winograd's at one size of tile."""

    def correlate(self, planning: Planning, sliding: Sliding) -> list[Command]: ...

    def filter_gradient(self, planning: Planning, sliding: Sliding) -> list[Command]: ...


class _Winograd(NamedTuple):
    """winograd.py, with its tile chosen."""

    tile: int

    def correlate(self, planning: Planning, sliding: Sliding) -> list[Command]:
        return winograd.correlate(planning, sliding, self.tile)

    def filter_gradient(self, planning: Planning, sliding: Sliding) -> list[Command]:
        return winograd.filter_gradient(planning, sliding, self.tile)


def _chosen(planning: Planning, sliding: Sliding) -> _Algorithm:
    if sliding.is_empty:
        return products
    if stencils.suits(sliding):
        return stencils
    if tile := winograd.best_tile(planning.target, sliding):
        return _Winograd(tile)
    return products


def correlate(planning: Planning, sliding: Sliding) -> list[Command]:
    """Write `sliding.out`."""
    return _chosen(planning, sliding).correlate(planning, sliding)


def filter_gradient(planning: Planning, sliding: Sliding) -> list[Command]:
    """Write `sliding.filters`."""
    return _chosen(planning, sliding).filter_gradient(planning, sliding)
