"""Placement: one sweep that decides where each node runs, and puts transfers between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgraph.config import config
from symgraph.device.registry import get_context
from symgraph.gpu.twins import GpuAlloc, Twin, twin_node
from symgraph.gpu.type import GpuFromHost, HostFromGpu, Transfer, as_gpuarray_variable, host_from_gpu
from symgraph.graph.basic import Apply, Constant, Variable, building
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.graph.sizes import size_nodes
from symgraph.ops.static import uniform_value
from symgraph.ops.type import as_tensor_variable
from symgraph.opt.registry import rewrite

# For a host op class, a function of (node, inputs on the device, context name) that gives a library op's outputs,
# or None to leave the node to its twin.
REPLACEMENTS: dict[type, Callable[[Apply, Sequence[Any], Any], Sequence[Any] | None]] = {}


@rewrite([Twin], "unplace", tags=["gpuarray"])
def unplace(fgraph: FunctionGraph, node: Apply) -> Any:
    """A twin that the user built becomes its host op between transfers, so that every rewrite applies to it."""
    outputs = [out.type.on_host().make_variable() for out in node.outputs]
    Apply(node.op.host, map(as_tensor_variable, node.inputs), outputs)
    return [as_gpuarray_variable(out, node.op.context_name) for out in outputs]


def _on_host(node: Apply, reason: str) -> str:
    node.tag.host_reason = reason  # for `explain`
    return "cpu"


class Placement:
    """Builds the placed graph. `home` is where each old variable is computed; `copies` are its transfers."""

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph, self.nodes = fgraph, fgraph.toposort()
        self.floating = size_nodes(self.nodes)
        self.home: dict[Variable, Any] = {}
        self.copies: dict[tuple[Variable, Any], Any] = {}
        self.for_sizes: set[Apply] = set()  # nodes whose results are only ever needed on the host, as sizes
        for node in reversed(self.nodes):
            readers = [reader for out in node.outputs for reader in fgraph.clients[out]]
            if all(n is not OUTPUT and (n in self.for_sizes or k in n.op.size_inputs(n)) for n, k in readers):
                self.for_sizes.add(node)

    def at(self, variable: Variable, name: Any) -> Any:
        """The new variable that holds an old one's value in the context `name`, or for "cpu" on the host."""
        home = self.home.get(variable, variable)
        if (home, name) not in self.copies:
            on_host = home.type.device is None
            moved = (home if on_host else host_from_gpu(home)) if name == "cpu" else as_gpuarray_variable(home, name)
            self.copies[home, name] = moved
        return self.copies[home, name]

    def like(self, variable: Variable) -> Any:
        return self.at(variable, getattr(variable.type, "context_name", "cpu"))

    def choose(self, node: Apply) -> Any:
        """The name of the context that `node` should run in, or "cpu"."""
        sizes = node.op.size_inputs(node)
        data = [self.home.get(x, x) for k, x in enumerate(node.inputs) if k not in sizes]
        for x in data:
            if x.type.device is not None:
                return x.type.context_name
        if node in self.for_sizes:
            return _on_host(node, "its result is only needed as a size")
        if all(all(getattr(x.type, "broadcastable", ())) for x in (*data, *node.outputs)):
            return _on_host(node, "it works on single numbers that are already on the host")
        for reader, _ in self.fgraph.clients[node.outputs[0]]:
            if reader is not OUTPUT and isinstance(reader.op, GpuFromHost):
                return reader.op.context_name
        if config.device != "cpu" and config.gpuarray.move_computation:
            return None
        flag = "device is cpu" if config.device == "cpu" else "gpuarray.move_computation is off"
        return _on_host(node, f"its inputs are on the host, and the flag {flag}")

    def operands(self, node: Apply, name: Any) -> list[Any]:
        """Sizes stay on the host. Constants and arithmetic on sizes are passed by value."""
        sizes = node.op.size_inputs(node)
        by_value = [isinstance(x, Constant) or x.owner in self.floating for x in node.inputs]
        return [self.at(x, "cpu" if k in sizes or by_value[k] else name) for k, x in enumerate(node.inputs)]

    def place(self, node: Apply) -> Sequence[Any]:
        if isinstance(node.op, Transfer):
            return [
                self.home.get(node.inputs[0], node.inputs[0])
                if isinstance(node.op, HostFromGpu)
                else self.at(node.inputs[0], node.op.context_name)
            ]
        if node.op.reads_shape_only:
            copy = Apply(node.op, [self.home.get(node.inputs[0], node.inputs[0])], [node.outputs[0].clone()])
            _on_host(copy, "it reads only a shape, which the host knows")
            return copy.outputs
        for_host = all(x.type.device is None for x in (*node.inputs, *node.outputs))
        if for_host and node not in self.floating and (name := self.choose(node)) != "cpu":
            replace = REPLACEMENTS.get(type(node.op))
            if node.op.lowers(node, get_context(name).target()):
                operands = self.operands(node, name)
                return (replace and replace(node, operands, name)) or twin_node(node, operands, name).outputs
            _on_host(node, f"it has no kernel for {get_context(name)}")
        elif node in self.floating:
            _on_host(node, "it is arithmetic on sizes")
        copy = Apply(node.op, [self.like(x) for x in node.inputs], [out.clone() for out in node.outputs])
        copy.tag = node.tag
        return copy.outputs


@rewrite(None, "place", tags=["always", "gpuarray", "gpu", "gpuarray_opt"])
def place(fgraph: FunctionGraph) -> None:
    if config.device == "cpu" and all(variable.type.device is None for variable in fgraph.clients):
        return
    placement = Placement(fgraph)
    for node in placement.nodes:
        fgraph.rewrite_steps += 1
        building.line = node.line
        placement.home.update(zip(node.outputs, placement.place(node), strict=True))
    if fgraph.on_place:
        fgraph.on_place(placement.home)
    fgraph.replace_outputs([placement.like(out) for out in fgraph.outputs])


@rewrite([GpuAlloc], "gpu_specialize", tags=["gpuarray"])
def local_gpualloc_memset_0(fgraph: FunctionGraph, node: Apply) -> Any:
    value = uniform_value(node.inputs[0]) if isinstance(node.inputs[0], Constant) else None
    if node.op.memset_0 or value is None or any(value.tobytes()):  # -0.0 equals 0, but has a bit set
        return None
    return Apply(GpuAlloc(node.op.context_name, True), node.inputs, [node.outputs[0].clone()]).outputs
