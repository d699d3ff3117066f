"""Cut a graph into segments, each of which one device can run without returning to Python.

A segment ends at a Python op, at a change of device, and where the host must read a value to know a size.
Nodes that only some branches of an `ifelse` need have segments of their own, which run on demand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.device.base import Device
from symgraph.device.cpu.device import CPU
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.sizes import size_nodes
from symgraph.ops.ifelse import IfElse, demands


class Segment(NamedTuple):
    """Nodes, in running order, that become one thunk.

    `inputs` are the variables that it takes from the function or from earlier segments, and `outputs` are those that
    are needed after it. A `lazy` one runs only when a branch of an `ifelse` asks for its outputs.
    """

    device: Device | None  # None for a single node that runs in Python
    nodes: list[Apply]
    inputs: list[Variable]
    outputs: list[Variable]
    lazy: bool = False


def site(node: Apply) -> Device | None:
    """The device that runs a node; None if only Python can."""
    devices = {variable.type.device for variable in (*node.inputs, *node.outputs)} - {None}
    device = next(iter(devices), CPU)
    if len(devices) > 1 or isinstance(node.op, IfElse):
        return None
    return device if node.op.lowers(node, device.target()) else None


def partition(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Segment]:
    """Segments in running order. Between them they compute every one of `outputs` into an array of its own."""
    nodes = toposort(outputs, set(inputs))
    floating, results = size_nodes(nodes), set(outputs)
    branches = demands(nodes, outputs)
    places: list[tuple[Device | None, list[Apply]]] = []
    position: dict[Apply, int] = {}
    latest: dict[Any, int] = {}
    placed: set[Apply] = set()

    def join(node: Apply, device: Device | None, earliest: int) -> int:
        key = device, branches.get(node)
        if device is None or latest.get(key, -1) < earliest:
            latest[key] = len(places)
            places.append((device, []))
        places[latest[key]][1].append(node)
        placed.add(node)
        return latest[key]

    # Host nodes are taken as early as they can be, so that they do not cut a GPU's work in two.
    sites = {node: site(node) for node in nodes if node not in floating}
    early: dict[Apply, None] = {}
    for node in nodes:
        if sites.get(node, CPU) in (CPU, None) and all(v.owner is None or v.owner in early for v in node.inputs):
            early[node] = None
    for node in [*early, *(node for node in nodes if node not in early)]:
        needed = set(node.op.size_inputs(node))
        earliest = max(
            (
                position[v.owner] + (k in needed and v.owner not in floating)
                for k, v in enumerate(node.inputs)
                if v.owner in position
            ),
            default=0,
        )
        if node in floating:
            position[node] = earliest
            if node.outputs[0] in results:  # where it is known: after any segment whose shapes it reads
                device = CPU if node in early else places[earliest][0] or CPU
                join(node, device, earliest)
            continue
        if sites[node] is None:  # Python needs real arrays, so a segment has to produce the floating ones
            for variable in node.inputs:
                if variable.owner in floating and variable.owner not in placed:
                    join(variable.owner, CPU, position[variable.owner])
        position[node] = join(node, sites[node], earliest)
    segments = _connect(places, floating, set(inputs), outputs)
    segments = [segment._replace(lazy=segment.outputs[0].owner in branches) for segment in segments]
    if len(segments) == 1 and segments[0].device and len(outputs) == len(set(outputs)) == len(segments[0].outputs):
        if set(outputs) == set(segments[0].outputs) and all(getattr(v.type, "dense", False) for v in inputs):
            return [segments[0]._replace(inputs=list(inputs), outputs=list(outputs))]  # it can be called directly
    return segments


def _shallowest_first(results: Sequence[Variable], nodes: Sequence[Apply]) -> list[Variable]:
    """In this order a layer's weight gradient follows its output gradient at once, so that the latter can be freed."""
    depths: dict[Apply | None, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths.get(variable.owner, 0) for variable in node.inputs), default=0)
    return sorted(results, key=lambda variable: depths[variable.owner])


def _connect(
    places: list[tuple[Any, list[Apply]]], floating: dict[Apply, int], given: set[Variable], outputs: Sequence[Variable]
) -> list[Segment]:
    """Work out what each segment takes and gives, last to first."""
    wanted, segments = set(outputs), []
    for device, own in reversed(places):
        results = [v for node in dict.fromkeys(own) for v in node.outputs if v in wanted or device is None]
        members = set(own)
        nodes = own
        if device is not None:
            order = _shallowest_first(results, own)
            nodes = toposort(order, given, lambda node: node not in members and node not in floating)  # noqa: B023
        made = {variable for node in nodes for variable in node.outputs}
        reads = dict.fromkeys(v for node in nodes for v in node.inputs if v not in made)
        sources = [v for v in reads if device is None or not isinstance(v, Constant)]
        wanted.difference_update(results)
        wanted.update(sources)
        if results:
            segments.append(Segment(device, nodes, sources, results))
    return segments[::-1]
