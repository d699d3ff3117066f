"""Rewrites that ask for inferred shapes in place of values."""

from __future__ import annotations

from symgraph.graph.basic import Constant, building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.alloc import Alloc
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Reshape, Shape, Shape_i, WithSizes, make_vector, patternbroadcast
from symgraph.ops.stable.analysis import Scope
from symgraph.ops.stable.flattened import unflattened_softmax
from symgraph.ops.static import is_single
from symgraph.ops.tensor_op import Node, is_node_of
from symgraph.ops.type import is_tensor
from symgraph.opt.inferred_shapes import InferredShapes, is_fill
from symgraph.opt.match import checks_sizes, used_once
from symgraph.opt.registry import rewrite


@rewrite(None, "shape", tags=["unsafe"])
def local_unflatten_softmax(fgraph: FunctionGraph) -> None:
    """It comes first, while the sizes still show which tensor they were taken from."""
    if not any(isinstance(node.op, Reshape) for node in fgraph.apply_nodes):
        return
    for node in fgraph.toposort():
        if is_node_of(node, Reshape) and used_once(fgraph, node.inputs[0]):
            building.line = node.line
            if (new := unflattened_softmax(node, Scope())) is not None:
                fgraph.replace(node.outputs[0], new, "local_unflatten_softmax")


@rewrite(None, "shape", tags=["ShapeOpt", "fast_compile"])
def local_shape_to_shape_i(fgraph: FunctionGraph) -> None:
    """Shape(x) becomes a MakeVector of inferred sizes: constants, Shape_i of inputs, or arithmetic on those."""
    nodes = fgraph.toposort()  # inputs first, so that nothing under an inferred shape changes afterwards
    readers = [node for node in nodes if isinstance(node.op, Shape | Shape_i)]
    if not readers:
        return
    shapes = InferredShapes(fgraph, nodes)
    for node in readers:
        [x], [old] = node.inputs, node.outputs
        if node in fgraph.apply_nodes and is_tensor(x) and is_tensor(old) and shapes.may_skip(x):
            building.line = node.line
            sizes = shapes[x]
            new = sizes[node.op.i] if isinstance(node.op, Shape_i) else make_vector(*sizes)
            fgraph.replace(old, patternbroadcast(new, old.broadcastable), "local_shape_to_shape_i")


@rewrite([WithSizes], "canonicalize")
def local_useless_with_sizes(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """Forgetting sizes matters only while a graph is being built."""
    [x], [converted] = node.inputs, node.outputs
    return x if x.type.is_subtype_of(converted.type) else None


@rewrite(None, "blas")
def local_fill_to_alloc(fgraph: FunctionGraph) -> None:
    """A fill needs only its model's shape."""
    nodes = fgraph.toposort()
    fills = [node for node in nodes if is_node_of(node, Elemwise) and is_fill(node)]
    if not fills:
        return
    shapes = InferredShapes(fgraph, nodes)
    for node in fills:
        model = node.inputs[0]
        if node in fgraph.apply_nodes and shapes.may_skip(model) and not (is_single(model) and checks_sizes(model)):
            building.line = node.line
            fgraph.replace(node.outputs[0], _without_fill(node, shapes), "local_fill_to_alloc")


def _same_size(a: Tensor, b: Tensor) -> bool:
    return a is b or (isinstance(a, Constant) and isinstance(b, Constant) and bool(a.data == b.data))


def _without_fill(node: Node, shapes: InferredShapes) -> Tensor:
    model, value = node.inputs
    [out] = node.outputs
    own_sizes = shapes[value]
    sizes = [own_sizes[k] if model.broadcastable[k] else size for k, size in enumerate(shapes[model])]
    if value.type.agrees_with(out.type) and all(map(_same_size, sizes, own_sizes)):
        return value
    return patternbroadcast(Alloc(exact=not is_single(value))(value, *sizes), out.broadcastable)
