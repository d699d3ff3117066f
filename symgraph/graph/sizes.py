"""Which nodes are only arithmetic on sizes."""

from __future__ import annotations

from collections.abc import Container, Sequence

from symgraph.dtype import IN_KERNELS
from symgraph.graph.basic import Apply, Constant, Variable, dense_type, toposort

_DEPTH = 32  # anything deeper is computed once, like other work


def size_nodes(nodes: Sequence[Apply]) -> dict[Apply, int]:
    """Of sorted `nodes`, the host arithmetic on shapes and integer scalar inputs, each with its depth.

    It is not fused, placed or scheduled: whatever needs it works it out again, when sizes are bound or in a kernel.
    """
    depths: dict[Apply, int] = {}
    for node in nodes:
        if not node.op.is_size_arithmetic(node) or node.outputs[0].type.device is not None:
            continue
        sources = [] if node.op.reads_shape_only else node.inputs
        if not all(map(_fits_kernels, (*sources, *node.outputs))):
            continue
        if all(_is_size(variable, depths) for variable in sources):
            depth = 1 + max((depths[variable.owner] for variable in sources if variable.owner), default=0)
            if depth <= _DEPTH:
                depths[node] = depth
    return depths


def goes_by_value(variable: Variable) -> bool:
    """Whether it is a constant or arithmetic on sizes, which a device is given without an array of its dtype."""
    node = variable.owner
    if node is None:
        return isinstance(variable, Constant) and _fits_kernels(variable)
    return node in size_nodes(toposort([variable], skip=lambda each: not each.op.is_size_arithmetic(each)))


def _fits_kernels(variable: Variable) -> bool:
    kind = dense_type(variable)
    return kind is not None and kind.dtype in IN_KERNELS


def _is_size(variable: Variable, found: Container[Apply]) -> bool:
    if variable.owner is not None:
        return variable.owner in found
    if isinstance(variable, Constant):
        return True
    kind = dense_type(variable)
    return kind is not None and kind.device is None and kind.element.is_integer and all(kind.broadcastable)
