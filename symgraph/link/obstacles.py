"""Why a device cannot run a node. For a loop, that is usually one op somewhere in its body."""

from __future__ import annotations

from typing import NamedTuple

from symgraph.graph.basic import Apply, dense_type, toposort
from symgraph.graph.op import fits, has_kernels
from symgraph.kernel.target import Target
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.guards import may_share_arrays
from symgraph.ops.ifelse import IfElse
from symgraph.ops.scan.op import Scan, is_loop


class Obstacle(NamedTuple):
    """The `culprit` is the node itself, or one inside it. `reason` is a clause about the culprit."""

    culprit: Apply
    reason: str


def can_run(node: Apply, target: Target) -> bool:
    return node.op.lowers(node, target) or (is_loop(node) and node.op.goes_step_by_step(node, target))


def _of_op(node: Apply, target: Target) -> str:
    if not has_kernels(node.op):
        return "has no `lower_to` method"
    return _of_types(node, target) or f"has no kernel for {target} with these settings and types: {_types(node)}"


def _types(node: Apply) -> str:
    return ", ".join(dict.fromkeys(str(variable.type) for variable in (*node.inputs, *node.outputs)))


def _of_types(node: Apply, target: Target) -> str | None:
    for variable in (*node.inputs, *node.outputs):
        if not fits(variable, target):
            kind = dense_type(variable)
            return f"works on {variable.type if kind is None else kind.dtype}, which kernels for {target} cannot hold"
    return None


def _of_loop(node: Apply[Scan], body: list[Apply], target: Target) -> Obstacle:
    """What is wrong with a loop of which every op has a kernel."""
    if reason := _of_types(node, target):
        return Obstacle(node, reason)
    for inner in body:
        if isinstance(inner.op, Scan) and inner.op.grows:
            return Obstacle(inner, "may stop early, and so gives a stack of another length at each step")
        if isinstance(inner.op, IfElse) and not may_share_arrays(inner):
            return Obstacle(inner, "has branches of different shapes")
        if any(variable.type.device is not None for variable in inner.outputs):
            return Obstacle(inner, "is tied to a device of its own")
    varying = {*node.op.body.carries, *node.op.body.elements}
    for inner in body:
        if not isinstance(inner.op, IfElse) and any(inner.inputs[k] in varying for k in inner.op.size_inputs(inner)):
            return Obstacle(inner, "has sizes that differ from step to step in a way that only Python can follow")
        if not inner.op.reads_shape_only and not varying.isdisjoint(inner.inputs):
            varying.update(inner.outputs)
    return Obstacle(node, "has sizes or branches that only Python can follow")


def obstacles(node: Apply, target: Target) -> list[Obstacle]:
    """The innermost causes, for a node that the target cannot run."""
    found = []
    pending = [node]
    for each in pending:
        if not isinstance(each.op, Scan | OpFromGraph):
            found.append(Obstacle(each, _of_op(each, target)))
            continue
        body = toposort(each.op.outputs if isinstance(each.op, Scan) else each.op.local_outputs)
        if stuck := [inner for inner in body if not (isinstance(inner.op, IfElse) or inner.op.lowers(inner, target))]:
            pending += stuck
        else:
            found.append(_of_loop(each, body, target) if is_loop(each) else Obstacle(each, _of_op(each, target)))
    return found


def because(node: Apply, target: Target) -> str:
    """A clause that says why the target cannot run the node, and where the cause was built."""
    (culprit, reason), *others = obstacles(node, target)
    if culprit is node:
        return f"the op {reason}"
    where = f" ({culprit.line.brief}  {culprit.line.code}".rstrip() + ")" if culprit.line else ""
    more = f", and {len(others)} more that cannot run there" if others else ""
    return f"its body holds {culprit.op}, which {reason}{where}{more}"
