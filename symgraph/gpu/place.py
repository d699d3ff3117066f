"""Placement: one sweep that decides where each node runs, and puts transfers between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Final

from symgraph.config import config
from symgraph.device.registry import get_context
from symgraph.gpu.sparse import GpuSparseType
from symgraph.gpu.transfers import in_context, on_host
from symgraph.gpu.twins import GpuAlloc, Twin, is_all_zero_bits, node_on_device, twin_of
from symgraph.gpu.type import GpuArrayType, GpuFromHost, HostFromGpu, Transfer
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, building
from symgraph.graph.compound import is_compound
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.graph.op import Op
from symgraph.graph.sizes import size_nodes
from symgraph.kernel.target import Target
from symgraph.link.host_fallback import report_fallback
from symgraph.link.obstacles import because, can_run
from symgraph.ops.ifelse import IfElse
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.op import is_loop
from symgraph.opt.registry import rewrite

HOST: Final = "cpu"  # stands where a context's name would; None is the default context

# For a host op's class, a function of the op that gives the library op to place instead of its twin.
LIBRARY_OPS: dict[type[Op], Callable[..., Op]] = {}


@rewrite([Twin], "unplace", tags=["gpuarray"])
def unplace(fgraph: FunctionGraph, node: Apply[Twin, Tensor]) -> list[Variable] | None:
    """A twin that the user built becomes its host op between transfers, so that every rewrite applies to it."""
    if not node.op.is_only_a_name():
        return None
    outputs = [out.type.on_host().make_variable() for out in node.outputs]
    Apply(node.op.host, map(on_host, node.inputs), outputs)
    return [in_context(out, node.op.context_name) for out in outputs]


def _where(variable: Variable) -> str | None:
    """The name of the context that holds a variable, or HOST."""
    return variable.type.context_name if isinstance(variable.type, GpuArrayType | GpuSparseType) else HOST


def _is_single(variable: Variable) -> bool:
    return not isinstance(variable.type, ArrayType) or all(variable.type.broadcastable)


def _on_host(node: Apply, reason: str) -> str:
    node.tag.host_reason = reason  # for `explain`
    return HOST


class Placement:
    """Builds the placed graph. `home` is where each old variable is computed; `copies` are its transfers."""

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph = fgraph
        self.nodes = fgraph.toposort()
        self.size_nodes = size_nodes(self.nodes)
        self.home: dict[Variable, Variable] = {}
        self.copies: dict[tuple[Variable, str | None], Variable] = {}
        self.for_sizes: set[Apply] = set()  # nodes whose results are only ever needed on the host, as sizes
        for node in reversed(self.nodes):
            if self._is_read_as_sizes(node):
                self.for_sizes.add(node)
        self.for_python = cache(self._for_python)

    def _for_python(self, target: Target) -> set[Apply]:
        """The nodes whose results are sparse matrices that no kernel on `target` would read."""
        found: set[Apply] = set()
        for node in reversed(self.nodes):
            if all(map(is_compound, node.outputs)):
                readers = [reader for out in node.outputs for reader, _ in self.fgraph.clients[out]]
                if all(x != OUTPUT and (x in found or not x.op.lowers(x, target)) for x in readers):
                    found.add(node)
        return found

    def _is_read_as_sizes(self, node: Apply) -> bool:
        for out in node.outputs:
            for reader, position in self.fgraph.clients[out]:
                if reader == OUTPUT or not (reader in self.for_sizes or position in reader.op.size_inputs(reader)):
                    return False
        return True

    def home_of(self, variable: Variable) -> Variable:
        return self.home.get(variable, variable)

    def at(self, variable: Variable, name: str | None) -> Variable:
        """The new variable that holds an old one's value in the context `name`, or on the HOST."""
        home = self.home_of(variable)
        if name == HOST and home.type.device is None:
            return home
        if (home, name) not in self.copies:
            self.copies[home, name] = on_host(home) if name == HOST else in_context(home, name)
        return self.copies[home, name]

    def like(self, variable: Variable) -> Variable:
        """The new variable that holds an old one's value where the old one did."""
        return self.at(variable, _where(variable))

    def choose(self, node: Apply) -> str | None:
        """The name of the context that a host op's node should run in, or HOST."""
        sizes = node.op.size_inputs(node)
        data = [self.home_of(x) for k, x in enumerate(node.inputs) if k not in sizes]
        for x in data:
            if x.type.device is not None:
                return _where(x)
        if node in self.for_sizes:
            return _on_host(node, "its result is only needed as a size")
        if all(map(_is_single, (*data, *node.outputs))):
            return _on_host(node, "it works on single numbers that are already on the host")
        for reader in self.fgraph.readers(node.outputs[0]):
            if isinstance(reader.op, GpuFromHost):
                return reader.op.context_name
        if config.device == "cpu":
            return _on_host(node, "its inputs are on the host, and the flag device is cpu")
        if not config.gpuarray.move_computation:
            return _on_host(node, "its inputs are on the host, and the flag gpuarray.move_computation is off")
        return None

    def on_device(self, node: Apply, name: str | None) -> Apply:
        """The node in the context `name`. Sizes stay on the host; constants and arithmetic on sizes go by value."""
        sizes = node.op.size_inputs(node)
        if isinstance(node.op, IfElse) and _where(self.home_of(node.inputs[0])) == name:
            sizes = ()  # the device may be able to make the choice by itself
        inputs = []
        for position, x in enumerate(node.inputs):
            stays = position in sizes or isinstance(x, Constant) or x.owner in self.size_nodes
            inputs.append(self.at(x, HOST if stays else name))
        library_op = LIBRARY_OPS.get(type(node.op))
        op = twin_of(node.op, name) if library_op is None else library_op(node.op)
        return node_on_device(op, inputs, node.outputs, name)

    def place(self, node: Apply) -> Sequence[Variable]:
        """The new variables that a node's outputs become."""
        op = node.op
        if isinstance(op, HostFromGpu):
            return [self.home_of(node.inputs[0])]
        if isinstance(op, Transfer):
            return [self.at(node.inputs[0], op.context_name)]
        if op.reads_shape_only:
            copy = Apply(op, [self.home_of(node.inputs[0])], [node.outputs[0].clone()])
            _on_host(copy, "it reads only a shape, which the host knows")
            return copy.outputs
        if node in self.size_nodes:
            _on_host(node, "it is arithmetic on sizes")
        elif all(x.type.device is None for x in (*node.inputs, *node.outputs)):
            name = self.choose(node)
            if name != HOST:
                context = get_context(name)
                target = context.target()
                if not (op.lowers(node, target) or (is_loop(node) and node.op.goes_step_by_step(node, target))):
                    _on_host(node, f"it has no kernel for {context}")
                elif node in self.for_python(target):
                    _on_host(node, "only Python reads the sparse matrix that it makes")
                else:
                    return self.on_device(node, name).outputs
                inputs = [self.home_of(x) for x in node.inputs]
                reason = node.tag.host_reason if can_run(node, target) else because(node, target)
                report_fallback(config.gpuarray.on_host_fallback, node, inputs, reason)
        copy = Apply(op, [self.like(x) for x in node.inputs], [out.clone() for out in node.outputs])
        copy.tag = node.tag
        return copy.outputs


@rewrite(None, "place", tags=["always", "gpuarray", "gpu", "gpuarray_opt"])
def place(fgraph: FunctionGraph) -> None:
    if config.device == "cpu" and all(variable.type.device is None for variable in fgraph.clients):
        return
    placement = Placement(fgraph)
    for node in placement.nodes:
        building.line = node.line
        placement.home.update(zip(node.outputs, placement.place(node), strict=True))
    if fgraph.on_place:
        fgraph.on_place(placement.home)
    fgraph.replace_outputs([placement.like(out) for out in fgraph.outputs])


@rewrite([GpuAlloc], "gpu_specialize", tags=["gpuarray"])
def local_gpualloc_memset_0(fgraph: FunctionGraph, node: Apply[GpuAlloc, Tensor]) -> Tensor | None:
    """Label each fill by the value that it ends up with."""
    memset_0 = is_all_zero_bits(node.inputs[0])
    if node.op.memset_0 == memset_0:
        return None
    return Apply(node.op.labelled(memset_0), node.inputs, [node.outputs[0].clone()]).outputs[0]
