"""The batching rule of OpFromGraph, which keeps a gradient of its own and a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.checkpoint import Checkpoint
from symgraph.ops.type import TensorType, as_tensor_variable, is_tensor
from symgraph.ops.vmap.graph import Batcher, is_stackable
from symgraph.ops.vmap.scans import stack_like


def _batcher(inputs: Sequence[Variable], values: Sequence[Variable], mapped: Sequence[bool], size: Variable) -> Batcher:
    triples = list(zip(inputs, values, mapped, strict=True))
    stacks = {x: value for x, value, flag in triples if flag}
    return Batcher(as_tensor_variable(size), stacks, {x: value for x, value, flag in triples if not flag})


def batch_graph(op: OpFromGraph, node: Apply, batch: Batch) -> Sequence[Variable] | None:
    if op.rop_overrides != "default" or not all(map(is_stackable, op.local_outputs)):
        return None
    inputs = [stack_like(x) if flag else x.type() for x, flag in zip(op.local_inputs, batch.mapped, strict=True)]
    size = TensorType("int64", ())("examples")
    graph = _batcher(op.local_inputs, inputs, batch.mapped, size)
    graph.visit(op.local_outputs)
    if any(map(graph.is_ragged, op.local_outputs)):
        return None
    arguments = [*inputs, size]
    if isinstance(op, Checkpoint):
        batched: OpFromGraph = Checkpoint(arguments, list(map(graph.value, op.local_outputs)), op.starts, op.name)
    elif op.overrides == "default" and op.pattern is None:
        batched = OpFromGraph(arguments, list(map(graph.value, op.local_outputs)), name=op.name)
    else:
        batched = OpFromGraph(
            arguments,
            list(map(graph.stack, op.local_outputs)),
            lop_overrides=partial(_gradients, op, batch.mapped),
            connection_pattern=[*op.connection_pattern(node), [False] * node.nout],
            name=op.name,
        )
    outputs: list[Variable] = batched(*batch.inputs, batch.size, return_list=True)
    return outputs


def _gradients(
    op: OpFromGraph,
    mapped: Sequence[bool],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    output_grads: Sequence[Variable],
) -> list[Variable | None]:
    """The op's own gradients for each example. Those of an input that the examples share add up."""
    *values, size = inputs
    own_inputs = [x.type() for x in op.local_inputs]
    own_outputs = [x.type() for x in op.local_outputs]
    seeds = [x.type() for x in op.local_outputs]
    terms = op.L_op(own_inputs, own_outputs, seeds)
    flags = [*mapped, *[True] * (2 * len(outputs))]
    graph = _batcher([*own_inputs, *own_outputs, *seeds], [*values, *outputs, *output_grads], flags, size)
    grads: list[Variable | None] = []
    for term, flag in zip(terms, mapped, strict=True):
        if term is None or not is_tensor(term):  # a marker
            grads.append(term)
        else:
            grads.append(graph.stack(term) if flag else graph.stack(term).sum(0))
    return [*grads, disconnected()]
