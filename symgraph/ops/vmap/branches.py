"""Where examples may take different branches, both are computed for all, unless that could fail for some."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import is_users_op
from symgraph.ops.alloc import Alloc, SumTo
from symgraph.ops.autodiff.gradient_ops import ViewOp
from symgraph.ops.cumulative import CumOp, Recurrence
from symgraph.ops.diagonal import Diagonal
from symgraph.ops.dot import BatchedDot, Dot, SameSize
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.ifelse import IfElse, demands
from symgraph.ops.join import Join, Split
from symgraph.ops.nnet.conv import BaseAbstractConv
from symgraph.ops.nnet.softmax import Normalizing
from symgraph.ops.nnet.windows import WindowOp
from symgraph.ops.reduce import Reduction
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.ops.shape import MakeVector, Rebroadcast, Reshape, ShapeReader, SpecifyShape, WithSizes
from symgraph.ops.sort import Sorting
from symgraph.ops.subtensor import Indexing
from symgraph.ops.user_scalar import PythonScalarOp

# Whatever values these are given, they raise nothing, always end, and have no effect.
_TAKE_ANY_VALUES = (
    Alloc, BaseAbstractConv, BatchedDot, CumOp, Diagonal, DimShuffle, Dot, Elemwise, IfElse, Indexing, Join,
    MakeVector, Normalizing, PhiloxUniform, Rebroadcast, Recurrence, Reduction, Reshape, SameSize, ShapeReader, Sorting,
    SpecifyShape, Split, SumTo, ViewOp, WindowOp, WithSizes,
)  # fmt: skip


def under_mapped_conditions(
    nodes: Sequence[Apply], outputs: Sequence[Variable], mapped: Collection[Variable]
) -> set[Apply]:
    """Of sorted `nodes`, those that only branches need, and that some examples may therefore do without."""
    needed_by = demands(nodes, outputs)
    if not needed_by:
        return set()
    varying = set(mapped)
    for node in nodes:
        if not node.op.reads_shape_only and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    found: set[Apply] = set()
    for node in reversed(nodes):  # a choice comes before the nodes of its branches
        if any(choice.inputs[0] in varying or choice in found for choice, _ in needed_by.get(node, ())):
            found.add(node)
    return found


def may_fail(node: Apply, mapped: Sequence[bool]) -> bool:
    """Whether it matters if the node also runs for an example that does not need it."""
    op = node.op
    if isinstance(op, Indexing) and any(mapped[op.first_index :]):
        return True
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, PythonScalarOp):
        return True
    return is_users_op(op) or not isinstance(op, _TAKE_ANY_VALUES)
