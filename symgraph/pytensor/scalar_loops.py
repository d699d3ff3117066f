"""`ScalarLoop`, of which each element takes its own number of steps, as one kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pytensor.graph.basic as theirs
from pytensor.scalar.loop import ScalarLoop

import symgraph.tensor as T
from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import BOOL, INT64
from symgraph.graph.basic import Apply, Constant, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.op import Cell
from symgraph.kernel.expr import Expr, const
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.elemwise import Elemwise, pad_left
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.tensor_op import Arrays, Node, Storage, TensorOp, made_by
from symgraph.pytensor.translation import NoRule, rule, translate
from symgraph.pytensor.variables import stand_in

TYPICAL_STEPS = 30  # this only tells a device whether the kernel is worth its threads


class ElementLoop(TensorOp):
    """`(steps, *states, *constants)` gives the last states, and whether the loop stopped if it is one that may."""

    __props__ = ("loop",)

    def __init__(self, loop: ScalarLoop) -> None:
        self.loop = loop
        self._inputs = [stand_in(x) for x in loop.fgraph.inputs]
        self._outputs = [T.as_tensor_variable(x) for x in translate(loop.fgraph, self._inputs, strict=True)]
        self._nodes: list[Apply[Elemwise, Tensor]] = []
        for each in toposort(self._outputs):
            if (node := made_by(each.out, Elemwise)) is None:
                raise NoRule
            self._nodes.append(node)

    def __str__(self) -> str:
        return f"ElementLoop{{{self.loop.name}}}"

    def make_node(self, *inputs: Tensor) -> Node:
        rank = max(x.ndim for x in inputs)
        return self.apply_to([pad_left(x, rank) for x in inputs], *[x.dtype for x in self._outputs])

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        [shape] = T.add.shapes(require, *inputs)
        return [shape] * len(self._outputs)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        arrays = np.broadcast_arrays(*inputs)
        results = [np.empty(arrays[0].shape, x.dtype) for x in node.outputs]
        cells: list[Cell] = [[None] for _ in results]
        for at in np.ndindex(arrays[0].shape):
            self.loop.perform(None, [x[at] for x in arrays], cells)
            for result, [value] in zip(results, cells, strict=True):
                result[at] = value
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return self.results(*[batch.aligned(position) for position in range(node.nin)])

    def lowers(self, node: Node, device: Target) -> bool:
        return all(each.op.lowers(each, device) for each in self._nodes) and super().lowers(node, device)

    def _step(self, arguments: Sequence[Expr]) -> list[Expr]:
        values = dict(zip(self._inputs, arguments, strict=True))

        def value_of(x: Tensor) -> Expr:
            return const(x.data.item(), x.dtype) if isinstance(x, Constant) else values[x]

        for node in self._nodes:
            values[node.out] = node.op.scalar_op.expression([value_of(x) for x in node.inputs], node.out.dtype)
        return [value_of(x) for x in self._outputs]

    def lower_to(self, ctx: Lowering, node: Node, steps: View, *values: View) -> list[View]:
        shape = ctx.shapes[0]
        results = [ctx.empty(shape, x.type.element) for x in node.outputs]
        count = len(results) - self.loop.is_while
        with ctx.kernel(shape) as k:
            states = [k.local(x.element(k.index)) for x in values[:count]]
            constants = [k.keep(x.element(k.index)) for x in values[count:]]
            carried = [*states, k.local(const(False, BOOL))] if self.loop.is_while else states
            with k.loop(0, steps.element(k.index).cast(INT64), trips=TYPICAL_STEPS):
                updates = [k.keep(x) for x in self._step([*[state.get() for state in states], *constants])]
                for local, update in zip(carried, updates, strict=True):
                    local.set(update)
                if self.loop.is_while:
                    k.break_if(updates[-1])
            for result, local in zip(results, carried, strict=True):
                k.store(result, k.index, local.get())
        return results


@rule(ScalarLoop)
def scalar_loop(node: theirs.Apply, *inputs: Tensor) -> Tensors:
    return ElementLoop(node.op).results(*inputs)
