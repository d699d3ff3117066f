"""Which nodes are only arithmetic on sizes."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.graph.basic import Apply, Constant, Variable

_DEPTH = 32  # anything deeper is computed once, like other work


def floating_nodes(nodes: Sequence[Apply]) -> dict[Apply, int]:
    """Of sorted `nodes`, the host arithmetic on shapes and integer scalar inputs, each with its depth.

    It is not fused, placed or scheduled: whatever needs it works it out again, when sizes are bound or in a kernel.
    """
    depths: dict[Apply, int] = {}
    for node in nodes:
        if node.op.is_size_arithmetic(node) and node.outputs[0].type.device is None:
            sources = [] if getattr(node.op, "reads_shape_only", False) else node.inputs
            ordinary = all(
                v.type.dtype not in ("float16", "complex64", "complex128") for v in (*sources, *node.outputs)
            )
            if ordinary and all(_is_size(variable, depths) for variable in sources):
                depth = 1 + max((depths.get(variable.owner, 0) for variable in sources), default=0)
                if depth <= _DEPTH:
                    depths[node] = depth
    return depths


def _is_size(variable: Variable, floating: dict[Apply, int]) -> bool:
    if variable.owner is not None or isinstance(variable, Constant):
        return variable.owner is None or variable.owner in floating
    kind = variable.type
    return kind.device is None and "int" in kind.dtype and all(kind.broadcastable)
