"""Routines of our own, whose kernels are chosen only once sizes are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from symgraph.dtype import DType
from symgraph.kernel.plan import Command, Nodes, Region
from symgraph.kernel.routines import Routine
from symgraph.kernel.target import Target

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
    `commands` may be run on `Traced` ints.
    """

    def needs_workspace(self) -> bool:
        return True

    def commands(self: Planned[Region], planning: Planning) -> list[Command]:
        raise NotImplementedError
