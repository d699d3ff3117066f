"""A program as text: its segments, their steps, and their kernels' source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from symgraph.compile.entries import caption, family, is_slight
from symgraph.compile.function import Function
from symgraph.compile.profile_text import counted
from symgraph.graph.basic import Apply
from symgraph.kernel import opcodes
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Kernel, Loop, Step
from symgraph.link.code import Code
from symgraph.link.program import Program, Reference
from symgraph.link.stepping import SteppingThunk
from symgraph.link.stretches import StretchThunk
from symgraph.link.thunks import NativeThunk
from symgraph.ops.elemwise import Elemwise
from symgraph.printing.describe import graph_nodes, native_thunks, numbered, overwrites, program_of, shortened
from symgraph.printing.sources import segment_sources

WIDTH = 100  # of a line of the overview
ROOM = 36  # for one op's name there


def mention(node: Apply, numbers: Mapping[Apply, int]) -> str:
    """A node in a sentence. Those inside loops have no number."""
    name = shortened(node.op, 80)
    return f"#{numbers[node]} {name}" if node in numbers else name


def _parts(step: Step) -> Sequence[Step]:
    if isinstance(step, Loop):
        return step.body
    return step.kernels if isinstance(step, Chain) else []


def nested(steps: Sequence[Step]) -> Iterator[tuple[Step, tuple[Step, ...]]]:
    """Each step in order, with the loops and chains that hold it."""
    stack: list[tuple[Step, tuple[Step, ...]]] = [(step, ()) for step in reversed(steps)]
    while stack:
        step, around = stack.pop()
        yield step, around
        stack += [(part, (*around, step)) for part in reversed(_parts(step))]


def all_steps(function: Function) -> Iterator[tuple[Step, tuple[Step, ...]]]:
    return nested([step for thunk in native_thunks(function) for step in thunk.code.steps])


def _title(step: Step) -> str:
    if isinstance(step, Kernel):
        title = f"{len(step.extents)}-d kernel"
        return f"{title} with a reduction" if any(store.op is opcodes.REDUCE for store in step.stores) else title
    if isinstance(step, Call):
        return f"library call {step.name}"
    if isinstance(step, Loop):
        if step.at_most_once:
            return "for some sizes" if step.stop is None else "branch"
        return "parallel loop" if step.parallel else "loop"
    return "chain, a few rows at a time"


def _steps(code: Code, numbers: Mapping[Apply, int]) -> Iterator[str]:
    for step, around in nested(code.steps):
        title = "  " * (1 + len(around)) + _title(step)
        nodes = [] if isinstance(step, Chain) else graph_nodes(step.nodes)
        yield f"{title}: {', '.join(mention(node, numbers) for node in nodes)}" if nodes else title
    for new, old in overwrites(code).items():
        if new.owner is not None:
            yield f"  {old} is overwritten by {mention(new.owner, numbers)}"


def overview(function: Function) -> str:
    """A line for each step that a function runs: its device, its kind, and the ops that were fused into it.

    Kernels that compute a single number are left out.
    """
    program = program_of(function)
    if program is None:
        return "No kernels: each node runs in Python."
    rows = []
    for segment, thunk in zip(program.segments, program.thunks, strict=True):
        if not isinstance(thunk, NativeThunk):
            rows.append(("host", "Python", segment.nodes))
            continue
        for step in thunk.code.steps:
            if isinstance(step, Kernel) and not step.extents:
                continue
            if isinstance(step, Call):
                kind = step.name
            else:
                kind = "loop" if isinstance(step, Loop) else "kernel"
            rows.append((thunk.code.device.name, kind, graph_nodes(step.nodes)))
    lines = []
    for device, kind, nodes in rows:
        working = [node for node in nodes if not is_slight(node)] or nodes
        names = " + ".join(
            dict.fromkeys(caption(node, ROOM) if isinstance(node.op, Elemwise) else family(node) for node in working)
        )
        lines.append(shortened(f"  {device}  {kind:7} {names}", WIDTH))
    return "\n".join(lines)


def listing(program: Program | Reference, source: bool | str = False) -> str:
    """Each segment's steps, with the nodes that they compute.

    `source` adds each kernel's code: True for its device's own language, or "llvm", "cuda" or "opencl".
    """
    numbers = numbered(program.outputs)
    if isinstance(program, Reference):
        nodes = [f"  {mention(node, numbers)}" for node in numbers]
        return "\n".join(["No kernels: each node runs in Python.", *nodes])
    lines = []
    for k, (segment, thunk) in enumerate(zip(program.segments, program.thunks, strict=True)):
        place = "in Python" if segment.device is None else f"on {segment.device}"
        if isinstance(thunk, StretchThunk):
            thunk = thunk.native
            place = f"on {thunk.code.device}, in stretches"
        elif isinstance(thunk, SteppingThunk):
            thunk = thunk.native
            place = f"on {thunk.code.device}, with new sizes at each step"
        if segment.lazy:
            place += ", on demand"
        lines.append(f"Segment {k}, {place}: {counted(len(segment.nodes), 'node')}")
        if not isinstance(thunk, NativeThunk):
            lines.append(f"  {mention(segment.nodes[0], numbers)}")
            continue
        lines += _steps(thunk.code, numbers)
        if not source:
            continue
        for kernel in segment_sources(program, thunk, source if isinstance(source, str) else None):
            names = ", ".join(mention(node, numbers) for node in kernel.nodes)
            lines += ["", f"---- {kernel.language} for {names or 'bookkeeping'}", kernel.text]
    return "\n".join(lines)
