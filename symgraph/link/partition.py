"""Cut a graph into segments, each of which one device can run without returning to Python.

A segment ends at a Python op, at a change of device, and where the host must read a value to know a size.
Nodes that only some branches of an `ifelse` need have segments of their own, which run on demand.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from symgraph.device.base import Device
from symgraph.device.cpu.device import CPU
from symgraph.graph.basic import Apply, Constant, Variable, dense_type, toposort
from symgraph.graph.compound import is_compound
from symgraph.graph.sizes import size_nodes
from symgraph.ops.ifelse import IfElse, demands
from symgraph.ops.scan.op import Scan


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
    wholes: Mapping[Variable, Sequence[Variable]] = MappingProxyType({})  # compound ones, whose parts stand for them


def site(node: Apply) -> Device | None:
    """The device that runs a node; None if Python runs it, or has to steer it."""
    devices = {variable.type.device for variable in (*node.inputs, *node.outputs)} - {None}
    if len(devices) > 1 or isinstance(node.op, IfElse) or (isinstance(node.op, Scan) and node.op.grows):
        return None
    device = devices.pop() if devices else CPU
    assert isinstance(device, Device)
    return device if node.op.lowers(node, device.target()) else None


def has_compounds(node: Apply) -> bool:
    """Whether a compound value goes into the node, comes out of it, or is made in the loop that it is."""
    if any(map(is_compound, (*node.inputs, *node.outputs))):
        return True
    return isinstance(node.op, Scan) and any(map(has_compounds, toposort(node.op.outputs)))


def partition(inputs: Sequence[Variable], outputs: Sequence[Variable], compounds: bool = True) -> list[Segment]:
    """Segments in running order. Between them they compute every one of `outputs` into an array of its own.

    Without `compounds`, Python runs every node that needs more of a compound value than its shape.
    """
    given = set(inputs)
    nodes = toposort(outputs, given)
    cutter = _Cutter(nodes, outputs, demands(nodes, outputs), compounds)
    segments = cutter.segments(given)
    if len(segments) == 1 and _is_whole(segments[0], inputs, outputs):  # it can be called directly
        return [segments[0]._replace(inputs=list(inputs), outputs=list(outputs))]
    return segments


def _is_whole(segment: Segment, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> bool:
    """Whether a native segment gives exactly the graph's outputs, each once, and could take all its inputs."""
    if segment.device is None or len(outputs) != len(segment.outputs):
        return False
    return set(outputs) == set(segment.outputs) and all(dense_type(variable) is not None for variable in inputs)


class _Draft(NamedTuple):
    """A segment that nodes are still joining."""

    device: Device | None
    nodes: list[Apply]


class _Cutter:
    """Puts each node in the latest draft for its device and branches, or in a new one if that is too early.

    Arithmetic on sizes belongs to no draft, unless its value is wanted as an array: each segment that needs it works
    it out again. `branches` says, of the nodes that are not always needed, which branches need them.
    """

    def __init__(
        self, nodes: Sequence[Apply], outputs: Sequence[Variable], branches: Mapping[Apply, Hashable], compounds: bool
    ) -> None:
        self.outputs = set(outputs)
        self.branches = branches
        self.size_nodes = size_nodes(nodes)
        self.sites = {node: site(node) for node in nodes if node not in self.size_nodes}
        self._leave_to_python(compounds)
        self.drafts: list[_Draft] = []
        self.positions: dict[Apply, int] = {}  # the first draft in which each node's values can be had
        self._latest: dict[tuple[Device | None, Hashable], int] = {}  # by device and branches
        self._joined: set[Apply] = set()

        # Host nodes are taken as early as they can be, so that they do not cut a GPU's work in two.
        early: set[Apply] = set()
        later = []
        for node in nodes:
            on_host = self.sites.get(node) in (CPU, None)
            if on_host and all(variable.owner is None or variable.owner in early for variable in node.inputs):
                early.add(node)
                self._add(node, early=True)
            else:
                later.append(node)
        for node in later:
            self._add(node, early=False)

    def _leave_to_python(self, compounds: bool) -> None:
        """A compound value is not worth taking apart and putting together again, if only Python is to read it."""
        wanted = set(self.outputs)
        for node, device in reversed(self.sites.items()):
            if device is None:
                continue
            is_needless = all(map(is_compound, node.outputs)) and wanted.isdisjoint(node.outputs)
            if is_needless or (not compounds and has_compounds(node)):
                self.sites[node] = None
            else:
                wanted.update(node.inputs)

    def _add(self, node: Apply, early: bool) -> None:
        earliest = self._earliest(node)
        if node in self.size_nodes:
            self.positions[node] = earliest
            if node.outputs[0] in self.outputs:  # where it is known: after any segment whose shapes it reads
                device = None if early else self.drafts[earliest].device
                self._join(node, device or CPU, earliest)
            return
        if self.sites[node] is None:  # Python needs real arrays, so a segment has to produce any sizes that it reads
            for variable in node.inputs:
                if variable.owner in self.size_nodes and variable.owner not in self._joined:
                    self._join(variable.owner, CPU, self.positions[variable.owner])
        self.positions[node] = self._join(node, self.sites[node], earliest)

    def _earliest(self, node: Apply) -> int:
        """The first draft that the node could be in."""
        decide_sizes = node.op.size_inputs(node)
        earliest = 0
        for k, variable in enumerate(node.inputs):
            if variable.owner in self.positions:
                position = self.positions[variable.owner]
                if k in decide_sizes and variable.owner not in self.size_nodes:
                    position += 1  # the host must have the value before it can bind this node
                earliest = max(earliest, position)
        return earliest

    def _join(self, node: Apply, device: Device | None, earliest: int) -> int:
        """Add the node to a draft, and return that draft's position."""
        key = device, self.branches.get(node)
        if device is None or self._latest.get(key, -1) < earliest:
            self._latest[key] = len(self.drafts)
            self.drafts.append(_Draft(device, []))
        position = self._latest[key]
        self.drafts[position].nodes.append(node)
        self._joined.add(node)
        return position

    def segments(self, given: Container[Variable]) -> list[Segment]:
        """Work out what each draft takes and gives, last to first. One that gives nothing is dropped."""
        wanted = set(self.outputs)
        segments = []
        for device, nodes in reversed(self.drafts):
            results = [variable for node in dict.fromkeys(nodes) for variable in node.outputs]
            if device is not None:
                results = [variable for variable in results if variable in wanted]
                nodes = self._running_order(nodes, results, given)
            made = {variable for node in nodes for variable in node.outputs}
            sources = list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in made))
            if device is not None:  # its code holds its constants
                sources = [variable for variable in sources if not isinstance(variable, Constant)]
            wanted.difference_update(results)
            wanted.update(sources)
            if results:
                segments.append(Segment(device, nodes, sources, results, lazy=results[0].owner in self.branches))
        return segments[::-1]

    def _running_order(
        self, nodes: Sequence[Apply], results: Sequence[Variable], given: Container[Variable]
    ) -> list[Apply]:
        """Those of `nodes` that the results need, and the arithmetic on sizes that they need in turn.

        The shallowest results come first. A layer's weight gradient then follows its output gradient at once, so that
        the latter can be freed.
        """
        depths: dict[Apply | None, int] = {}
        for node in nodes:
            depths[node] = 1 + max((depths.get(variable.owner, 0) for variable in node.inputs), default=0)
        shallowest_first = sorted(results, key=lambda variable: depths[variable.owner])
        return toposort(shallowest_first, given, skip=lambda node: node not in depths and node not in self.size_nodes)
