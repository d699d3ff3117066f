"""Blocks whose inner values the gradient computes again, rather than keeps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import BOOL
from symgraph.graph.basic import Apply, Constant, Variable, nodes_built, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.shared import SharedVariable
from symgraph.kernel.expr import const
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import trees
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, is_tensor


class Barrier(TensorOp):
    """`(x, *earlier)` gives `x`, as a value that no rewrite sees through.

    With `earlier` values it is a copy that is made after those, so that nothing which reads it can run sooner.
    """

    __props__ = ()
    takes_halves = True

    def make_node(self, x: TensorLike, *earlier: TensorLike) -> Node:
        inputs = [as_tensor_variable(value) for value in (x, *earlier)]
        return self.apply_to(inputs, inputs[0].dtype)

    def shapes(self, require: Require, x: Dims, *earlier: Dims) -> Shapes:
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[position == 0] for position in range(node.nin)]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [*output_grads, *(disconnected() for _ in inputs[1:])]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [self(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, *earlier: View) -> View:
        if not earlier:
            return x
        out = ctx.empty(x.shape, x.dtype)
        with ctx.kernel(x.shape) as k, k.when(const(True, BOOL)):  # a kernel with a branch is never fused or moved
            k.store(out, k.index, x[k.index])
        return out


class Checkpoint(OpFromGraph):
    """A graph whose gradient computes it again, from copies of the inputs at the positions `starts`."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], starts: Sequence[int], name: str | None = None
    ) -> None:
        super().__init__(inputs, outputs, name=name)
        self.starts = tuple(starts)

    def __str__(self) -> str:
        return f"Checkpoint{{{self.name}}}" if self.name else "Checkpoint"

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        arrived = [g for g in output_grads if is_tensor(g)]
        again = [Barrier()(x, *arrived) if k in self.starts else x for k, x in enumerate(inputs)]
        grads = super().L_op(again, outputs, output_grads)
        # Merged into its update, which must come last, a weight's gradient would keep the block's values until then.
        return [Barrier()(g) if g is not None and is_tensor(g) and g.ndim > 1 else g for g in grads]


def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function that does what `fn` does, but whose gradient keeps only its arguments, and computes the rest again.

    That saves memory at the price of time. Arguments and results may be lists, tuples and dicts of variables, and `fn`
    may use other variables too. A random variable has the same value both times.
    """
    if not callable(fn):
        raise TypeError(f"checkpoint: expected a function of variables, not {fn!r}.")

    @functools.wraps(fn, updated=())
    def block(*arguments: object, **options: object) -> Any:
        with nodes_built() as built:
            results = fn(*arguments, **options)
        own = set(built)
        leaves = [leaf.value for leaf in trees.leaves(results)]
        outputs = list(dict.fromkeys(x for x in leaves if isinstance(x, Variable) and x.owner in own))
        if not outputs:
            return results
        nodes = toposort(outputs, skip=lambda node: node not in own)
        read = [x for node in nodes for x in node.inputs if x.owner not in own and not isinstance(x, Constant)]
        inputs = list(dict.fromkeys(read))
        given = [leaf.value for leaf in trees.leaves([arguments, options])]
        name = getattr(fn, "__name__", None)
        op = Checkpoint(inputs, outputs, _starts(inputs, nodes, [x for x in given if isinstance(x, Variable)]), name)
        new = dict(zip(outputs, op(*inputs, return_list=True), strict=True))
        return trees.with_leaves(results, [new.get(x, x) if isinstance(x, Variable) else x for x in leaves])

    return block


def _starts(inputs: Sequence[Variable], nodes: Sequence[Apply], arguments: Sequence[Variable]) -> list[int]:
    """The inputs to copy. What follows from none of them is merged with the first computation, and so is kept.

    They are those that carry the data, and not the weights: each argument that some work would otherwise miss, those
    that other ops computed first. A shared variable or a variable of the surroundings is the last resort.
    """
    arrays = {x for x in inputs if is_tensor(x) and not all(x.broadcastable)}
    passed = [x for x in arguments if x in arrays]
    variables = [x for x in passed if not isinstance(x, SharedVariable)]
    candidates = variables or passed or [x for x in inputs if x in arrays]
    chosen = []
    missed = [node for node in nodes if node.op.repeats_input is None and not node.op.reads_shape_only]
    for x in sorted(candidates, key=lambda x: x.owner is None):
        reached: set[Variable] = {x}
        for node in nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        if any(node.outputs[0] in reached for node in missed):
            chosen.append(inputs.index(x))
            missed = [node for node in missed if node.outputs[0] not in reached]
    return chosen
