"""Constant folding, and the removal of nodes that change nothing."""

from __future__ import annotations

import numpy as np

from symgraph.graph.basic import Apply, Constant
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op, run_node
from symgraph.ops import math
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.reduce import CAReduce
from symgraph.ops.shape import Assert, MakeVector, Rebroadcast, Reshape, patternbroadcast
from symgraph.ops.static import is_single, uniform_value
from symgraph.ops.subtensor import Subtensor, fill_in
from symgraph.ops.tensor_op import Node, made_by
from symgraph.opt.match import argument, cannot_fail, checks_sizes, operands, used_once, with_inputs
from symgraph.opt.registry import rewrite

SIMPLIFY = ("canonicalize", "stabilize", "specialize")


@rewrite([Op], *SIMPLIFY, "blas", tags=["fast_compile"])
def constant_folding(fgraph: FunctionGraph, node: Apply) -> list[Constant] | None:
    inputs = []
    for x in node.inputs:
        if not isinstance(x, Constant):
            return None
        inputs.append(x.data)
    if not node.op.do_constant_folding(node):
        return None
    try:
        with np.errstate(all="ignore"):
            values = run_node(node, inputs)
        return [out.type.make_constant(value) for out, value in zip(node.outputs, values, strict=True)]
    except Exception:  # raised again by the call, unless the node lies in a branch that is not taken
        return None


@rewrite([DimShuffle], *SIMPLIFY, tags=["local_useless_dimshuffle"])
def local_dimshuffle_lift(fgraph: FunctionGraph, node: Apply[DimShuffle, Tensor]) -> Tensor | None:
    """Two shuffles are one, or none."""
    [x] = node.inputs
    order = node.op.new_order
    inner = made_by(x, DimShuffle)
    if inner is not None:
        return inner.inputs[0].dimshuffle([k if k == "x" else inner.op.new_order[k] for k in order])
    return x if order == tuple(range(x.ndim)) else None


@rewrite([Rebroadcast], *SIMPLIFY)
def local_useless_rebroadcast(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    [x] = node.inputs
    wanted = node.outputs[0].broadcastable
    inner = made_by(x, Rebroadcast)
    if inner is not None and not any(flag for _, flag in inner.op.axis):  # the inner one checks nothing
        return patternbroadcast(inner.inputs[0], wanted)
    return x if x.broadcastable == wanted else None


@rewrite([math.identity, *math.CASTS.values()], *SIMPLIFY)
def local_useless_elemwise(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    [x] = node.inputs
    return x if x.type.agrees_with(node.outputs[0].type) else None


@rewrite([math.second, math.spread], *SIMPLIFY)
def local_useless_fill(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> Tensor | None:
    """A fill that adds no axis, or that repeats one already made."""
    model, value = node.inputs
    if model is value or argument(value, node.op) is model:
        return value
    is_idle = cannot_fail(model) or (node.op == math.spread and not checks_sizes(model))
    return value if is_single(model) and is_idle else None


@rewrite([math.second], *SIMPLIFY, tags=["unsafe"])
def local_fill_of_single(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> Tensor | None:
    """A model that is one number tells nothing. It is then not computed, so a bad index in it goes unnoticed."""
    model, value = node.inputs
    return value if is_single(model) and not checks_sizes(model) else None


@rewrite([Elemwise], "canonicalize", "stabilize")
def local_fill_sink(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> Tensor | None:
    """f(fill(a, b), c) is fill(a, f(b, c)). This lets other rewrites see b."""
    if node.op in (math.second, math.spread):
        return None
    [out] = node.outputs
    for position, x in enumerate(node.inputs):
        if fill := operands(x, math.spread):
            model, value = fill
            inputs = list(node.inputs)
            inputs[position] = value
            result = node.op(*inputs)
            if result.dtype == out.dtype:
                return result if result.broadcastable == out.broadcastable else math.spread(model, result)
    return None


@rewrite([CAReduce], *SIMPLIFY)
def local_useless_reduce(fgraph: FunctionGraph, node: Apply[CAReduce, Tensor]) -> Tensor | None:
    """A reduction over broadcastable axes only drops them."""
    [x] = node.inputs
    axes = node.op.axes
    if not all(x.broadcastable[k] for k in axes):
        return None
    return math.cast(x.dimshuffle([k for k in range(x.ndim) if k not in axes]), node.outputs[0].dtype)


def _packing(x: Tensor) -> Apply[MakeVector, Tensor] | None:
    """The MakeVector behind x. That of one element is often marked as not broadcastable afterwards."""
    marking = made_by(x, Rebroadcast)
    if marking is not None and x.broadcastable == (False,):
        x = marking.inputs[0]
    return made_by(x, MakeVector)


@rewrite([Subtensor], "shape", *SIMPLIFY, tags=["local_useless_subtensor"])
def local_subtensor_make_vector(fgraph: FunctionGraph, node: Apply[Subtensor, Tensor]) -> Tensor | None:
    """A fixed part of a vector that was packed from scalars is those scalars."""
    x = node.inputs[0]
    idx_list = node.op.idx_list
    if not idx_list:
        return x
    packing = _packing(x)
    if packing is None or len(node.inputs) > 1 or len(idx_list) > 1:
        return None
    scalars = packing.inputs
    [entry] = fill_in(idx_list, iter(()))
    if isinstance(entry, slice) and entry.step != 0:
        return patternbroadcast(MakeVector(x.dtype)(*scalars[entry]), node.outputs[0].broadcastable)
    if isinstance(entry, int) and -len(scalars) <= entry < len(scalars):
        return scalars[entry]
    return None


@rewrite([Reshape], *SIMPLIFY, tags=["unsafe"])
def local_reshape_chain(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Only the last of several reshapes matters, if nothing else reads the others."""
    x, new_shape = node.inputs
    inner = made_by(x, Reshape)
    if inner is None or not used_once(fgraph, x) or checks_sizes(inner.inputs[1]):
        return None
    return with_inputs(node, [inner.inputs[0], new_shape])


@rewrite([Assert], *SIMPLIFY)
def local_remove_useless_assert(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    value, *conditions = node.inputs
    return value if all(uniform_value(condition) for condition in conditions) else None
