"""Constant folding, and the removal of nodes that change nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, Constant
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op, run_node
from symgraph.ops import math
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.reduce import CAReduce
from symgraph.ops.shape import Assert, MakeVector, Rebroadcast, Reshape, patternbroadcast
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import Subtensor, fill_in
from symgraph.opt.match import made_by, used_once
from symgraph.opt.registry import rewrite

SIMPLIFY = ("canonicalize", "stabilize", "specialize")


@rewrite([Op], *SIMPLIFY, "blas", tags=["fast_compile"])
def constant_folding(fgraph: FunctionGraph, node: Apply) -> Any:
    if not all(isinstance(x, Constant) for x in node.inputs) or not node.op.do_constant_folding(node):
        return None
    try:
        with np.errstate(all="ignore"):
            values = run_node(node, [x.data for x in node.inputs])
        return [out.type.make_constant(value) for out, value in zip(node.outputs, values, strict=True)]
    except Exception:  # raised again by the call, unless the node lies in a branch that is not taken
        return None


@rewrite([DimShuffle], *SIMPLIFY, tags=["local_useless_dimshuffle"])
def local_dimshuffle_lift(fgraph: FunctionGraph, node: Apply) -> Any:
    """Two shuffles are one, or none."""
    [x], order = node.inputs, node.op.new_order
    if made_by(x, DimShuffle):
        return x.owner.inputs[0].dimshuffle([k if k == "x" else x.owner.op.new_order[k] for k in order])
    return x if order == tuple(range(x.ndim)) else None


@rewrite([Rebroadcast], *SIMPLIFY)
def local_useless_rebroadcast(fgraph: FunctionGraph, node: Apply) -> Any:
    [x], wanted = node.inputs, node.outputs[0].broadcastable
    inner = made_by(x, Rebroadcast)
    if inner and not any(flag for _, flag in x.owner.op.axis):  # the inner one checks nothing
        return patternbroadcast(inner[0], wanted)
    return x if x.broadcastable == wanted else None


@rewrite([math.identity, *math.CASTS.values()], *SIMPLIFY)
def local_useless_elemwise(fgraph: FunctionGraph, node: Apply) -> Any:
    return node.inputs[0] if node.inputs[0].type == node.outputs[0].type else None


@rewrite([math.second, math.spread], *SIMPLIFY)
def local_useless_fill(fgraph: FunctionGraph, node: Apply) -> Any:
    """A fill that adds no axis, or that repeats one already made."""
    model, value = node.inputs
    if all(model.broadcastable) or model is value or (made_by(value, node.op) or [None])[0] is model:
        return value
    return None


@rewrite([Elemwise], "canonicalize", "stabilize")
def local_fill_sink(fgraph: FunctionGraph, node: Apply) -> Any:
    """f(fill(a, b), c) is fill(a, f(b, c)). This lets other rewrites see b."""
    if node.op in (math.second, math.spread):
        return None
    for position, x in enumerate(node.inputs):
        if fill := made_by(x, math.spread):
            inputs = [*node.inputs[:position], fill[1], *node.inputs[position + 1 :]]
            result = node.op(*inputs)
            if result.dtype == node.outputs[0].dtype:
                return result if result.type == node.outputs[0].type else math.spread(fill[0], result)
    return None


@rewrite([CAReduce], *SIMPLIFY)
def local_useless_reduce(fgraph: FunctionGraph, node: Apply) -> Any:
    """A reduction over broadcastable axes only drops them."""
    [x], axes = node.inputs, node.op.axis
    if all(x.broadcastable[k] for k in axes):
        return math.cast(x.dimshuffle([k for k in range(x.ndim) if k not in axes]), node.outputs[0].dtype)
    return None


@rewrite([Subtensor], "shape", *SIMPLIFY, tags=["local_useless_subtensor"])
def local_subtensor_make_vector(fgraph: FunctionGraph, node: Apply) -> Any:
    x, idx_list = node.inputs[0], node.op.idx_list
    if not idx_list:
        return x
    scalars = made_by(x if x.broadcastable != (False,) else (made_by(x, Rebroadcast) or [x])[0], MakeVector)
    if scalars is None or len(node.inputs) > 1 or len(idx_list) > 1 or idx_list[0] is None:
        return None
    [entry] = fill_in(idx_list, iter(()))
    if isinstance(entry, slice):
        return (
            None
            if entry.step == 0
            else patternbroadcast(MakeVector(x.dtype)(*scalars[entry]), node.outputs[0].broadcastable)
        )
    return scalars[entry] if -len(scalars) <= entry < len(scalars) else None


@rewrite([Reshape], *SIMPLIFY)
def local_reshape_chain(fgraph: FunctionGraph, node: Apply) -> Any:
    """Only the last of several reshapes matters, if nothing else reads the others."""
    x = node.inputs[0]
    inner = made_by(x, Reshape)
    if inner and used_once(fgraph, x):
        return patternbroadcast(node.op(inner[0], node.inputs[1]), node.outputs[0].broadcastable)
    return None


@rewrite([Assert], *SIMPLIFY)
def local_remove_useless_assert(fgraph: FunctionGraph, node: Apply) -> Any:
    return node.inputs[0] if all(uniform_value(condition) for condition in node.inputs[1:]) else None
