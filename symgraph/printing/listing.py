"""A program as text: its segments, their steps, and their kernels' source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Kernel, Loop, Step
from symgraph.link.program import Program, Reference
from symgraph.link.thunks import NativeThunk
from symgraph.printing.describe import counted, native_thunks, numbered, overwrites, shortened
from symgraph.printing.sources import segment_sources


def mention(node: Apply, numbers: Mapping[Apply, int]) -> str:
    """A node in a sentence. Those inside loops have no number."""
    return (f"#{numbers[node]} " if node in numbers else "") + shortened(node.op, 80)


def nested(steps: Sequence[Step]) -> Iterator[tuple[Step, tuple[Step, ...]]]:
    """Each step in order, with the loops and chains that hold it."""
    stack: list[tuple[Step, tuple[Step, ...]]] = [(step, ()) for step in reversed(steps)]
    while stack:
        step, around = stack.pop()
        yield step, around
        inner = step.body if isinstance(step, Loop) else step.kernels if isinstance(step, Chain) else []
        stack += [(part, (*around, step)) for part in reversed(inner)]


def all_steps(function: Function) -> Iterator[tuple[Step, tuple[Step, ...]]]:
    return nested([step for thunk in native_thunks(function) for step in thunk.code.steps])


def _title(step: Step) -> str:
    if isinstance(step, Kernel):
        reduces = any(store.op == "reduce" for store in step.stores)
        return f"{len(step.extents)}-d kernel" + " with a reduction" * reduces
    if isinstance(step, Call):
        return f"library call {step.name}"
    if isinstance(step, Loop):
        return "parallel loop" if step.parallel else "loop"
    return "chain, a few rows at a time"


def listing(program: Program | Reference, source: bool | str = False) -> str:
    """Each segment's steps, with the nodes that they compute.

    `source` adds each kernel's code: True for its device's own language, or "llvm", "cuda" or "opencl".
    """
    numbers, lines = numbered(program.outputs), []
    if isinstance(program, Reference):
        return "\n".join(
            ["No kernels: each node runs in Python.", *(f"  {mention(node, numbers)}" for node in numbers)]
        )
    for k, (segment, thunk) in enumerate(zip(program.segments, program.thunks, strict=True)):
        place = "in Python" if segment.device is None else f"on {segment.device}"
        lines.append(f"Segment {k}, {place}{', on demand' * segment.lazy}: {counted(len(segment.nodes), 'node')}")
        if not isinstance(thunk, NativeThunk):
            lines.append(f"  {mention(segment.nodes[0], numbers)}")
            continue
        for step, around in nested(thunk.code.steps):
            nodes = [] if isinstance(step, Chain) else [mention(node, numbers) for node in step.nodes if node]
            lines.append(f"{'  ' * (1 + len(around))}{_title(step)}: {', '.join(nodes)}".rstrip(": "))
        for new, old in overwrites(thunk.code).items():
            lines.append(f"  {old} is overwritten by {mention(new.owner, numbers)}")
        for kernel in segment_sources(program, thunk, None if source is True else source) if source else ():
            names = ", ".join(mention(node, numbers) for node in kernel.nodes if node)
            lines += ["", f"---- {kernel.language} for {names or 'bookkeeping'}", kernel.text]
    return "\n".join(lines)
