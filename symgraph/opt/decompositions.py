"""Compute each decomposition once and no further than it is used, and what rests on one by ops that have kernels."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.ops.linalg.decompose import (
    SVD,
    Eigh,
    Eigvalsh,
    QRFull,
    QRIncomplete,
    Resolvent,
)
from symgraph.ops.linalg.least_squares import MatrixPinv, lstsq
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.tensor_op import Node
from symgraph.opt.registry import rewrite


def _is_ours_and_real(node: Node) -> bool:
    """A user's subclass may compute something else."""
    return type(node.op) in (MatrixPinv, Resolvent, Eigvalsh) and not node.inputs[0].type.element.is_complex


def _like_output(x: Tensor, node: Node) -> Tensor | None:
    """None if `x` lacks a batch axis that only the node's other inputs have."""
    wanted = node.outputs[0].broadcastable
    if x.ndim != len(wanted) or x.broadcastable[:-2] != wanted[:-2]:
        return None
    return patternbroadcast(x, wanted)


def _composed(node: Apply[MatrixPinv | Resolvent | Eigvalsh, Tensor]) -> Tensor | None:
    """What the linker would make of the node, but in the graph, where other nodes can share its decomposition."""
    if not _is_ours_and_real(node):
        return None
    [result] = node.op.composition(node.inputs)
    return _like_output(result, node)


@rewrite([MatrixPinv], "stabilize")
def pinv_by_decomposition(fgraph: FunctionGraph, node: Apply[MatrixPinv, Tensor]) -> Tensor | None:
    return _composed(node)


@rewrite([Resolvent], "stabilize")
def resolvent_by_products(fgraph: FunctionGraph, node: Apply[Resolvent, Tensor]) -> Tensor | None:
    return _composed(node)


@rewrite([Eigvalsh], "stabilize")
def pair_as_one_matrix(fgraph: FunctionGraph, node: Apply[Eigvalsh, Tensor]) -> Tensor | None:
    return _composed(node) if len(node.inputs) == 2 else None


@rewrite([lstsq], "stabilize")
def lstsq_with_known_sizes(fgraph: FunctionGraph, node: Apply[lstsq, Tensor]) -> Sequence[Tensor] | None:
    """A node that `make_node` built, or that a file holds, becomes what a call builds."""
    if node.op != lstsq():
        return None
    results: list[Tensor] = node.op(*node.inputs)
    return results


def _without_vectors(op: Op) -> tuple[Op, int] | None:
    """The op that gives one of this one's outputs more cheaply, and the position of that output."""
    if type(op) is Eigh:
        return Eigvalsh(lower=op.UPLO == "L"), 0
    if type(op) is SVD and op.compute_uv:
        return SVD(compute_uv=False), 1
    if type(op) is QRFull and op.mode == "reduced":
        return QRIncomplete(), 1
    return None


def _uses_only(fgraph: FunctionGraph, node: Apply, position: int) -> bool:
    return not any(fgraph.clients[out] for out in node.outputs if out is not node.outputs[position])


@rewrite([Eigh, SVD, QRFull], "specialize")
def skip_unused_vectors(fgraph: FunctionGraph, node: Node) -> Sequence[Variable] | None:
    cheaper = _without_vectors(node.op)
    if cheaper is None or not _uses_only(fgraph, node, cheaper[1]):
        return None
    op, position = cheaper
    outputs: list[Variable] = [*node.outputs]
    [outputs[position]] = op.make_node(*node.inputs).outputs
    return outputs


@rewrite([Eigvalsh, SVD, QRIncomplete], "specialize")
def values_beside_vectors(fgraph: FunctionGraph, node: Node) -> Variable | None:
    """A gradient needs the vectors, and so has found the values too."""
    if len(node.inputs) > 1:
        return None
    for reader in fgraph.readers(node.inputs[0]):
        cheaper = _without_vectors(reader.op)
        if cheaper is not None and cheaper[0] == node.op and not _uses_only(fgraph, reader, cheaper[1]):
            return reader.outputs[cheaper[1]]
    return None
