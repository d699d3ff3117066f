"""What an op is given when it is asked to do its work for many examples at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from symgraph.graph.basic import Variable, VariableT

__all__ = ["Batch"]


class Batch(Protocol[VariableT]):
    """The inputs of one node, for `size` examples. `Op.batch_node` is given it.

    A `mapped` input differs by example, so is a *stack*: it has one more axis, in front, which is not broadcastable.
    At least one input is mapped. Each of the others is the one value that all examples share.
    """

    @property
    def inputs(self) -> Sequence[VariableT]: ...

    @property
    def mapped(self) -> Sequence[bool]: ...

    @property
    def size(self) -> VariableT: ...

    def stacked(self, position: int) -> VariableT:
        """The input as a stack, repeated if it is not mapped."""

    def aligned(self, position: int) -> VariableT:
        """The input with the rank of its stack. If it is not mapped, the new axis is broadcastable."""

    def of(self, *variables: Variable) -> Sequence[VariableT]:
        """The stacks of variables that were built from the node's own inputs, by the rules of their ops."""
