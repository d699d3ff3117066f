"""Tell the user when work leaves a GPU for the host, as the flag `gpuarray.on_host_fallback` asks."""

from __future__ import annotations

from collections.abc import Iterable

from symgraph.errors import DeviceError, built_at, warn_user
from symgraph.graph.basic import Apply, ArrayType, Variable
from symgraph.graph.shared import SharedVariable
from symgraph.ops.shape import Reshape


def _rank(variable: Variable) -> int:
    return variable.type.ndim if isinstance(variable.type, ArrayType) else 0


def _weights_behind(variable: Variable) -> SharedVariable | None:
    """The shared array on a device that `variable` is, or is a copy, view or elementwise function of."""
    while (node := variable.owner) is not None:
        keeps_size = len(node.inputs) == 1 and _rank(variable) >= _rank(node.inputs[0])
        if node.op.reads_shape_only or not (keeps_size or isinstance(node.op, Reshape)):
            return None
        variable = node.inputs[0]
    if isinstance(variable, SharedVariable) and variable.type.device is not None and _rank(variable) > 0:
        return variable
    return None


def report_fallback(policy: str, node: Apply, inputs: Iterable[Variable], reason: str) -> None:
    """`inputs` are those that go to the host with the node. `reason` completes "because"."""
    weights = list(dict.fromkeys(str(x) for x in map(_weights_behind, inputs) if x is not None))
    if policy == "ignore" or (policy == "weights" and not weights):
        return
    message = f"{node.op} runs on the host, because {reason}."
    if weights:
        more = f" and {len(weights) - 3} more" if len(weights) > 3 else ""
        message += f" Every call downloads the shared {', '.join(weights[:3])}{more}."
    message += f" The flag gpuarray.on_host_fallback is {policy!r}.{built_at(node)}"
    if policy == "raise":
        raise DeviceError(message)
    warn_user(message)
