"""Keep the sizes in types from hindering rewrites, and rewrites from losing them."""

from __future__ import annotations

from symgraph.graph.basic import Apply, ArrayType, Constant
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import WithSizes
from symgraph.ops.static_shapes import static_shapes
from symgraph.ops.tensor_op import has_rule, made_by
from symgraph.ops.type import TensorType, common_shape, is_tensor, shapes_agree
from symgraph.opt.registry import rewrite


@rewrite([Elemwise], "blas")
def local_with_sizes_sink(fgraph: FunctionGraph, node: Apply[Elemwise, Tensor]) -> Tensor | None:
    """f(WithSizes(x), y) is WithSizes(f(x, y)), so that a gradient's conversion stops neither Gemm nor fusion.

    Where y has those sizes, f itself checks them. That holds only in this late phase, after which f is sure to run.
    """
    if node.op.repeats_input is not None:  # a fill reads no more than its model's shape
        return None
    for position, converted in enumerate(node.inputs):
        conversion = made_by(converted, WithSizes)
        if conversion is None:
            continue
        inputs = list(node.inputs)
        inputs[position] = conversion.inputs[0]
        result = node.op(*inputs)
        axes = zip(converted.type.shape, converted.broadcastable, strict=True)
        checked = tuple([None if repeated else size for size, repeated in axes])
        if result.dtype != node.outputs[0].dtype or not shapes_agree(checked, result.type.shape):
            return None
        return result if result.type.is_subtype_of(result.type.clone(shape=checked)) else WithSizes(checked)(result)
    return None


@rewrite(None, "fusion")
def restore_sizes(fgraph: FunctionGraph) -> None:
    """A node that is built from constants, such as the Alloc that replaces a fill, starts with no sizes in its type.

    Its rule is asked again. Copying the sizes of what it replaced could claim more than the node itself ensures.
    """
    if not any(isinstance(x.type, ArrayType) and x.type.has_sizes for x in fgraph.clients):
        return
    for node in fgraph.toposort():
        unsized = [x for x in node.outputs if is_tensor(x) and not x.type.has_sizes and None in x.type.shape]
        if not unsized or not has_rule(node.op):
            continue
        axes = static_shapes(node.op, node, given_sizes=True)
        for x in unsized:
            shape = axes[node.outputs.index(x)].shape
            if shape is not None and shapes_agree(shape, x.type.shape):
                x.type = x.type.clone(shape=shape)


@rewrite(None, "fusion", tags=["always"])
def check_output_sizes(fgraph: FunctionGraph) -> None:
    """A result has the sizes that its type promised, even if the op that ensured them has been rewritten away."""
    outputs = list(fgraph.outputs)
    for k, (output, promised) in enumerate(zip(outputs, fgraph.output_types, strict=False)):
        if not (promised.has_sizes and isinstance(promised, TensorType) and is_tensor(output)):
            continue
        actual = output.data.shape if isinstance(output, Constant) else output.type.shape
        if common_shape(actual, promised.shape) != promised.shape:
            outputs[k] = promised.filter_variable(output)
    if any(new is not old for new, old in zip(outputs, fgraph.outputs, strict=True)):
        fgraph.replace_outputs(outputs)
