"""Compute each decomposition once and no further than it is used, and what rests on one by ops that have kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.ops.dot import matmul
from symgraph.ops.linalg.decompose import (
    SVD,
    Eigh,
    Eigvalsh,
    MatrixPinv,
    QRFull,
    QRIncomplete,
    Resolvent,
    as_ordinary,
    as_row,
    over_gaps,
)
from symgraph.ops.linalg.stacks import transposed
from symgraph.ops.math import abs_, cast, maximum, switch
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Shape_i, patternbroadcast, shape_padright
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


@rewrite([MatrixPinv], "stabilize")
def pinv_by_decomposition(fgraph: FunctionGraph, node: Apply[MatrixPinv, Tensor]) -> Tensor | None:
    if not _is_ours_and_real(node):
        return None
    x = node.inputs[0]
    if node.op.hermitian:
        values, u = Eigh(fixed_signs=True).results(x)
        v = u
    else:
        u, values, vt = SVD(full_matrices=False, fixed_signs=True).results(x)
        v = transposed(vt)
    if len(node.inputs) == 2:
        rtol = shape_padright(node.inputs[1])
    else:
        rtol = cast(maximum(Shape_i(x.ndim - 2)(x), Shape_i(x.ndim - 1)(x)), x.dtype) * np.finfo(x.dtype).eps
    sizes = abs_(values)
    # The values are in order, and there may be none, of which there is no `max`.
    largest = maximum(sizes[..., :1].sum(-1, keepdims=True), sizes[..., -1:].sum(-1, keepdims=True))
    inverses = switch(sizes > rtol * largest, 1 / values, 0)
    return _like_output(matmul(v * as_row(inverses), transposed(u)), node)


@rewrite([Resolvent], "stabilize")
def resolvent_by_products(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    _, w, v, g = node.inputs
    if not _is_ours_and_real(node):
        return None
    return _like_output(matmul(v, over_gaps(matmul(transposed(v), g), w)), node)


@rewrite([Eigvalsh], "stabilize")
def pair_as_one_matrix(fgraph: FunctionGraph, node: Apply[Eigvalsh, Tensor]) -> Tensor | None:
    if len(node.inputs) == 1 or not _is_ours_and_real(node):
        return None
    ordinary, _ = as_ordinary(node.inputs[0], node.inputs[1], node.op.is_lower)
    return Eigvalsh()(ordinary)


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
