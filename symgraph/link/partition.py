"""Cut a graph into segments, each of which one device can run without returning to Python.

A segment ends at a Python op, at a change of device, and where the host must read a value to know a size.
Nodes that only some branches of an `ifelse` need have segments of their own, which run on demand. But where the
condition is on a GPU, and all those nodes can be in one segment there, the device makes the choice by itself.
On a GPU, a loop that may stop early also joins a segment. Whatever reads its stacks comes in a later one.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from types import MappingProxyType
from typing import NamedTuple

from symgraph.device.base import Device
from symgraph.device.cpu.device import CPU
from symgraph.graph.basic import Apply, Constant, Variable, dense_type, toposort
from symgraph.graph.compound import is_compound
from symgraph.graph.sizes import size_nodes
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.guards import may_share_arrays, schedule
from symgraph.ops.ifelse import Branches, IfElse, demands
from symgraph.ops.scan.op import Scan
from symgraph.ops.static_shapes import pattern_of

STRETCH_BYTES = 2**22  # the room that a loop's stacks may always have, although it might stop early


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
    trims: Mapping[Variable, Variable] = MappingProxyType({})  # stacks that it makes too long, and their true lengths


def site(node: Apply) -> Device | None:
    """The device that runs a node; None if Python runs it, or has to steer it."""
    devices = {variable.type.device for variable in (*node.inputs, *node.outputs)} - {None}
    if len(devices) > 1 or isinstance(node.op, IfElse) or (isinstance(node.op, Scan) and node.op.grows):
        return None
    device = devices.pop() if devices else CPU
    assert isinstance(device, Device)
    return device if node.op.lowers(node, device.target()) else None


def stretch_device(node: Apply) -> Device | None:
    """The device that can run a loop whose stacks grow; None for any other node."""
    if not (isinstance(node.op, Scan) and node.op.grows):
        return None
    device = node.outputs[0].type.device or CPU
    assert isinstance(device, Device)
    return device if node.op.lowers(node, device.target()) else None


def has_branches(node: Apply) -> bool:
    """Whether it is a choice, or a loop with one in it."""
    return isinstance(node.op, IfElse) or (isinstance(node.op, Scan) and node.op.has_branches)


def has_compounds(node: Apply) -> bool:
    """Whether a compound value goes into the node, comes out of it, or is made in the loop that it is."""
    if any(map(is_compound, (*node.inputs, *node.outputs))):
        return True
    return isinstance(node.op, Scan) and any(map(has_compounds, toposort(node.op.outputs)))


def partition(
    inputs: Sequence[Variable], outputs: Sequence[Variable], compounds: bool = True, speculates: bool = True
) -> list[Segment]:
    """Segments in running order. Between them they compute every one of `outputs` into an array of its own.

    Without `compounds`, Python runs every node that needs more of a compound value than its shape. Without
    `speculates`, it steers every choice, and every loop that has one or whose stacks grow.
    """
    given = set(inputs)
    nodes = toposort(outputs, given)
    sites = {node: site(node) if speculates or not has_branches(node) else None for node in nodes}
    if speculates and not any(map(has_compounds, nodes)):
        sites |= {node: device for node in nodes if (device := stretch_device(node)) and device.traits.queued}
    choices = _device_choices(nodes) if speculates else {}
    segments = _Cutter(nodes, outputs, sites | choices, demands(nodes, outputs, choices), compounds).segments(given)
    if choices and not _keeps_choices_lazy(segments, demands(nodes, outputs), choices.keys()):
        segments = _Cutter(nodes, outputs, sites, demands(nodes, outputs), compounds).segments(given)
    if len(segments) == 1 and _is_whole(segments[0], inputs, outputs):  # it can be called directly
        return [segments[0]._replace(inputs=list(inputs), outputs=list(outputs))]
    return segments


def _device_choices(nodes: Sequence[Apply]) -> dict[Apply, Device]:
    """The choices whose condition and results are on one device."""
    found = {}
    for node in nodes:
        device = node.inputs[0].type.device if isinstance(node.op, IfElse) else None
        if isinstance(device, Device) and device is node.outputs[0].type.device and may_share_arrays(node):
            found[node] = device
    return found


def _keeps_choices_lazy(
    segments: Sequence[Segment], branches: Mapping[Apply, Branches], choices: AbstractSet[Apply]
) -> bool:
    """Whether whatever the branches of `choices` need lies in their own segment, which can skip it."""
    for segment in segments:
        own = choices & set(segment.nodes)
        if own and (schedule(segment.nodes, segment.outputs) is None or any(map(has_compounds, segment.nodes))):
            return False
        for node in segment.nodes:
            needing = {choice for choice, _ in branches.get(node, ())}
            is_harmless = isinstance(node.op, Elemwise | DimShuffle) and all(pattern_of(node.out))
            if needing & choices and not needing <= own and not (is_harmless and segment.device is CPU):
                return False
    return True


def _is_whole(segment: Segment, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> bool:
    """Whether a native segment gives exactly the graph's outputs, each once, and could take all its inputs."""
    if segment.device is None or len(outputs) != len(segment.outputs):
        return False
    return set(outputs) == set(segment.outputs) and all(dense_type(variable) is not None for variable in inputs)


def _is_download(node: Apply) -> bool:
    """Whether the node only moves an array to the host."""
    if len(node.inputs) != 1 or len(node.outputs) != 1 or node.op.reads_shape_only or site(node) is None:
        return False
    return node.inputs[0].type.device is not None and node.out.type.device is None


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
        self,
        nodes: Sequence[Apply],
        outputs: Sequence[Variable],
        sites: Mapping[Apply, Device | None],
        branches: Mapping[Apply, Hashable],
        compounds: bool,
    ) -> None:
        self.outputs = set(outputs)
        self.branches = branches
        self.size_nodes = size_nodes(nodes)
        self.sites = {node: sites[node] for node in nodes if node not in self.size_nodes}
        self._leave_to_python(compounds)
        self.drafts: list[_Draft] = []
        self.positions: dict[Apply, int] = {}  # the first draft in which each node's values can be had
        self._latest: dict[tuple[Device | None, Hashable], int] = {}  # by device and branches
        self._joined: set[Apply] = set()
        self.trims: dict[Variable, Variable] = {}  # as in a Segment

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
                device = None if early or earliest == len(self.drafts) else self.drafts[earliest].device
                self._join(node, device or CPU, earliest)
            return
        if self.sites[node] is None:  # Python needs real arrays, so a segment has to produce any sizes that it reads
            for variable in node.inputs:
                if variable.owner in self.size_nodes and variable.owner not in self._joined:
                    self._join(variable.owner, CPU, self.positions[variable.owner])
        self.positions[node] = self._join(node, self.sites[node], earliest)
        if isinstance(node.op, Scan) and node.op.grows and self.sites[node] is not None:
            stacks = node.op.body.split_outputs(node.outputs).stacked
            self.trims |= {stack: node.outputs[0] for k, stack in enumerate(stacks) if k not in node.op.last}
        elif _is_download(node) and node.inputs[0] in self.trims:
            self.trims[node.out] = self.trims[node.inputs[0]]

    def _earliest(self, node: Apply) -> int:
        """The first draft that the node could be in."""
        decide_sizes = node.op.size_inputs(node)
        earliest = 0
        for k, variable in enumerate(node.inputs):
            if variable.owner in self.positions:
                position = self.positions[variable.owner]
                is_too_long = variable in self.trims and not _is_download(node)
                if is_too_long or (k in decide_sizes and variable.owner not in self.size_nodes):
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
                trims = {stack: length for stack, length in self.trims.items() if {stack, length} <= made}
                is_lazy = results[0].owner in self.branches
                segments.append(Segment(device, nodes, sources, results, is_lazy, trims=trims))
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
