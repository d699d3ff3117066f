"""Theano's softmax took only matrices, so its programs flatten a tensor, normalise the rows, and restore the shape.

Seeing through that lets whatever looks for a softmax find it, in the gradient too.
"""

from __future__ import annotations

from symgraph.graph.basic import Apply
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.softmax import Softmax
from symgraph.ops.shape import MakeVector, Reshape, Shape, Shape_i
from symgraph.ops.stable.analysis import Scope
from symgraph.ops.subtensor import Subtensor
from symgraph.ops.tensor_op import is_node_of


def _is_size(size: Tensor, x: Tensor, axis: int) -> bool:
    node = size.owner
    if is_node_of(node, Shape_i):
        return node.inputs[0] is x and node.op.i == axis
    if is_node_of(node, Subtensor) and node.op.idx_list in ((axis,), (axis - x.ndim,)):
        return _is_shape(node.inputs[0], x)
    return False


def _is_shape(sizes: Tensor, x: Tensor) -> bool:
    return is_node_of(sizes.owner, Shape) and sizes.owner.inputs[0] is x


def _has_sizes(sizes: Tensor, x: Tensor, count: int) -> bool:
    """Whether the last so many of the sizes were taken from the last axes of x."""
    if not is_node_of(sizes.owner, MakeVector):
        return _is_shape(sizes, x)
    return all(_is_size(sizes.owner.inputs[-k], x, x.ndim - k) for k in range(1, count + 1))


def unflattened_softmax(restoring: Apply, scope: Scope) -> Tensor | None:
    """softmax(x), if the node gives softmax(x.reshape((rows, x.shape[-1]))).reshape(x.shape)."""
    if not is_node_of(restoring, Reshape) or not is_node_of(restoring.inputs[0].owner, Softmax):
        return None
    weights, shape = restoring.inputs
    softmax = scope.maker(weights)
    if not is_node_of(softmax, Softmax) or softmax.op.axis not in (-1, weights.ndim - 1):
        return None
    flattening = scope.maker(softmax.inputs[0])
    if not is_node_of(flattening, Reshape):
        return None
    x, flat_shape = flattening.inputs
    if x.ndim == 0 or x.broadcastable != restoring.outputs[0].broadcastable:
        return None
    return Softmax()(x) if _has_sizes(flat_shape, x, 1) and _has_sizes(shape, x, x.ndim) else None
