"""Which of a step's work to do for all steps at once, by the rules that `vmap` uses."""

from __future__ import annotations

from collections.abc import Container, Mapping

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.op import has_batch_rule
from symgraph.ops.dot import Dot, dot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.linalg.stacks import StackOp
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import Normalizing
from symgraph.ops.reduce import Reduction
from symgraph.ops.shape import as_int64, join_axes, swapaxes
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.subtensor import ARRAY, SCALAR, Reading, Subtensor
from symgraph.ops.type import as_tensor_variable
from symgraph.ops.vmap.graph import Batcher, is_stackable
from symgraph.opt.loops.draft import Draft


def is_worth_batching(node: Apply, varying: Container[Variable]) -> bool:
    """Whether to stack the node's result, given which of its inputs differ by step.

    Far more ops have a rule. But people also write a loop to save memory, so only these few are taken out of it.
    """
    op = node.op
    varies = [x in varying for x in node.inputs]
    if not (any(varies) and has_batch_rule(op) and all(map(is_stackable, (*node.inputs, *node.outputs)))):
        return False
    if isinstance(op, Reading):
        if varies[0]:  # the same part of each step's array
            return isinstance(op, Subtensor) and not any(varies[1:])
        return op.idx_list in ((SCALAR,), (ARRAY,))  # each step's rows of one table
    if isinstance(op, Dot):
        return not all(varies)
    if isinstance(op, StackOp):
        sources = toposort(node.inputs, skip=lambda source: source.outputs[0] not in varying)
        return not any(_repeats_step(source, varying) for source in sources)
    return isinstance(op, Elemwise | DimShuffle | Reduction | Normalizing)


def _repeats_step(node: Apply, varying: Container[Variable]) -> bool:
    """Whether the node makes a large array of a step's small one, as a grid search does of its parameter."""
    patterns = [pattern_of(x) for x in node.inputs if x in varying]
    return isinstance(node.op, Elemwise) and pattern_of(node.out) not in patterns


def over_steps(draft: Draft, stacks: Mapping[Variable, Variable]) -> Batcher:
    """What gives the stack of a variable of the loop's body, from the `stacks` of those that it depends on."""
    return Batcher(as_int64(draft.steps), stacks, {x: draft.outer[x] for x in draft.body.constants})


def summed_products(left: Variable, right: Variable) -> Tensor:
    """The sum of dot(left[t], right[t]), as one product."""
    return dot(join_axes(swapaxes(left, 1, 2), 0).T, join_axes(as_tensor_variable(right), 0))
