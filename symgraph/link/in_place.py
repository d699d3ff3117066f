"""Show on a node whether it overwrites its operand. The passes decide that, so the label is read off their result."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.steps import Step
from symgraph.kernel.view import Buffer
from symgraph.ops.methods import Tensor


class InPlaceOp(Op[Tensor]):
    """An op whose routine overwrites a `WorkingCopy` of an operand. `inplace` shows that no copy had to be made."""

    inplace: bool

    def labelled(self, inplace: bool) -> Self:
        op = copy.copy(self)
        op.inplace = inplace
        return op


class WorkingCopy(NamedTuple):
    """`node` was lowered to steps that copy `operand` and then overwrite `copy`."""

    node: Apply
    operand: Buffer
    copy: Buffer
    keeps_operand: bool = False  # the copy must stay a copy


def find_in_place(copies: Sequence[WorkingCopy], lowered: Sequence[Step], final: Sequence[Step]) -> dict[Apply, bool]:
    """For each node, whether its copy is the operand itself, given the steps before and after the passes."""
    if not copies:
        return {}
    readers = Counter(root for step in lowered for root in {buffer.root for buffer in step.reads})
    written = {buffer.root for step in final for buffer in step.writes}
    found = {}
    for entry in copies:
        operand = entry.operand.root
        # An operand that only its copy reads may have been inlined, and so be computed straight into that.
        is_inlined = operand.kind == "temporary" and operand not in written and readers[operand] == 1
        found[entry.node] = operand is entry.copy.root or is_inlined
    return found


def label(node: Apply, inplace: bool) -> None:
    """Give the node an op that says so, if it is of a kind that does."""
    if isinstance(node.op, InPlaceOp) and node.op.inplace != inplace:
        node.op = node.op.labelled(inplace)
