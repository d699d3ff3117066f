"""Kernels' source code, for devices that need not be present and functions that need not have run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgraph import dim
from symgraph.compile.function import Function
from symgraph.device.base import Compiled, KernelStore
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.table import Table
from symgraph.device.gpu.context import GpuContext, Kind
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, Queue
from symgraph.device.registry import DRIVERS, driver
from symgraph.graph.basic import Apply
from symgraph.graph.shared import SharedVariable
from symgraph.kernel.plan import Invocation, Plan, Region
from symgraph.kernel.routines import Routine
from symgraph.link.bind import Planner
from symgraph.link.code import Code, generate
from symgraph.link.program import Program
from symgraph.link.thunks import NativeThunk
from symgraph.printing.describe import graph_nodes, native_thunks, overwrites, program_of

SIDES = (256, 256, 256, 32, 32)  # by rank, the size to suppose for an axis; beyond these, GENERAL
GENERAL = 8


class Source(NamedTuple):
    """A kernel's code, and the nodes that it computes."""

    nodes: list[Apply]
    language: str
    text: str


def _unbuilt(kernels: Sequence[object]) -> list[Compiled]:
    return [Compiled(0) for _ in kernels]


class StandIn(GpuContext):
    """A GPU that is only ever planned for. It has a driver's dialect and traits, but no memory or compiler."""

    groups = 2048
    lmemsize = 48 << 10

    def __init__(self, kind: str) -> None:
        self.dialect = driver(kind).dialect
        super().__init__(kind, 2**62)
        self.kind = Kind(kind.encode())
        self.kernels = KernelStore(_unbuilt)
        self.traits = driver(kind).traits

    def allocate(self, size: int) -> int:
        return 0

    def release(self, handle: object) -> None:
        pass

    def upload(self, memory: Memory, offset: int, source: np.ndarray) -> None:
        pass


class _KernelsOnly(Queue):
    """Supposes that the device's libraries take every call."""

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action]:
        return []


def _examples(code: Code) -> list[np.ndarray]:
    """Arrays to bind to. Sizes that shared variables settle are their own, and the rest are ordinary ones."""
    inputs = list(zip(code.segment.inputs, code.inputs, strict=True))
    known: dict[dim.Dim, int] = {}
    for variable, buffer in inputs:
        if isinstance(variable, SharedVariable):
            known.update(zip(map(code.facts.find, buffer.shape), variable.container.value.shape, strict=True))
    arrays = []
    for _, buffer in inputs:
        side = SIDES[len(buffer.shape)] if len(buffer.shape) < len(SIDES) else GENERAL
        shape = [n if isinstance(n, int) else known.get(n) or side for n in map(code.facts.find, buffer.shape)]
        may_be_sizes = len(shape) < 2 and buffer.dtype.is_integer
        arrays.append(np.full(shape, GENERAL, buffer.dtype) if may_be_sizes else np.zeros(shape, buffer.dtype))
    return arrays


def _general_plan(code: Code) -> Plan:
    """A plan that is never run. Its sizes need not pass the checks, but none is 0, which would drop kernels."""
    planner = Planner(code)
    dims = planner.forms.dims
    sizes = list(dim.evaluator([dims])(_examples(code))[0])
    for k in planner.forms.lengths():
        if sizes[k] <= 0 and not isinstance(dims[k], int):
            sizes[k] = GENERAL
    return planner.bind(sizes)


def segment_sources(program: Program, thunk: NativeThunk, language: str | None) -> list[Source]:
    if language not in (None, "llvm", *DRIVERS):
        raise ValueError(f"There is no kernel language {language!r}; there are llvm, {', '.join(DRIVERS)}.")
    code = thunk.code
    own = code.device.dialect.name if isinstance(code.device, GpuContext) else "llvm"
    beside_gpu = own == "llvm" and any(isinstance(segment.device, GpuContext) for segment in program.segments)
    if language is None or beside_gpu:
        language = own
    device = CPU if language == "llvm" else StandIn(language)
    if language != own:
        target = device.target()._replace(deterministic=code.target.deterministic)
        if not all(node.op.lowers(node, target) for node in code.segment.nodes):
            return segment_sources(program, thunk, own)
        code = generate(code.segment._replace(device=device), overwrites(code), program.options, target)
    if language == own and thunk.latest is not None:
        found = thunk.latest.sources()
    elif isinstance(device, StandIn):
        found = _KernelsOnly(_general_plan(code), device).sources()
    else:
        found = Table(_general_plan(code), CPU.target(), KernelStore(_unbuilt), CPU.binders).sources()
    distinct = dict.fromkeys((tuple(graph_nodes(nodes)), text) for nodes, text in found)
    return [Source(list(nodes), language, text) for nodes, text in distinct]


def kernel_sources(function: Function, language: str | None = None) -> list[Source]:
    """Each kernel of a compiled function, with its `nodes`, `language` and `text`.

    By default these are the kernels of a recent call, in their devices' own languages. Before any call, or with
    another `language` ("llvm", "cuda" or "opencl"), they are those for ordinary sizes. No GPU or driver is needed.
    """
    if not isinstance(function, Function):
        raise TypeError(f"kernel_sources: expected a compiled function, not {function!r}.")
    program = program_of(function)
    if program is None:
        return []
    return [source for thunk in native_thunks(function) for source in segment_sources(program, thunk, language)]
