"""Let results take over the memory of arrays that are no longer needed. The graph itself stays pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from symgraph.dim import Facts
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Kernel, Step, is_direct
from symgraph.kernel.view import Buffer
from symgraph.link.group import dependencies
from symgraph.link.inline import alike


def mark_commits(steps: Sequence[Step], updates: Collection[Buffer], queued: bool) -> set[Buffer]:
    """Hold back the steps that write `updates` until nothing can fail. Returns those for which that is possible."""
    needs = dependencies(steps)
    guards = queued and any(step.can_fail for step in steps)  # a library call cannot test the error word
    too_early: set[Step] = set()
    for step in reversed(steps):
        if step.can_fail or step in too_early or (guards and isinstance(step, Call)):
            too_early.update(needs[step], [step])
    late = set(updates).difference(buffer.root for step in too_early for buffer in step.writes)
    for step in steps:
        step.commits = any(b.root in late for b in step.writes) or any(earlier.commits for earlier in needs[step])
    return late


def _can_overwrite(step: Step, old: Buffer, new: Buffer, facts: Facts) -> bool:
    """Whether `step` reads each element of `old` only at the point where it writes that element of `new`."""
    if not isinstance(step, Kernel) or step.explicit:
        return False
    touches = [(access, touch) for access, touch in step.touches() if access.buffer.root in (old, new)]
    return all(
        is_direct(touch) and alike(access.buffer, old, facts) and access.position == touches[0][0].position
        for access, touch in touches
    ) and len(touches[0][0].own_axes()) == len(step.extents)


def _opened(steps: Sequence[Step]) -> list[Step]:
    return [inner for step in steps for inner in (step.kernels if isinstance(step, Chain) else [step])]


def overwritable(steps: Sequence[Step], updates: Mapping[Buffer, Buffer], facts: Facts) -> dict[Buffer, Buffer]:
    """Those of `updates`, a map from new value to old, that can be written over the old."""
    first_write: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    together: dict[int, Step] = {}  # the kernels of a chain are interleaved
    flat = _opened(steps)
    for step in steps:
        together.update((len(together), step) for _ in _opened([step]))
    for position, step in enumerate(flat):
        last_read.update((buffer.root, position) for buffer in step.reads)
        for buffer in step.writes:
            first_write.setdefault(buffer.root, position)
    found = {}
    for new, old in updates.items():
        write, read = first_write[new], last_read.get(old, -1)
        if read <= write and alike(old, new, facts):
            readers = [s for s in _opened([together[write]]) if any(buffer.root is old for buffer in s.reads)]
            if not readers or (readers == [flat[write]] and _can_overwrite(flat[write], old, new, facts)):
                found[new] = old
    return found


def donate(steps: Sequence[Step], wanted: Collection[Buffer], depth: int, facts: Facts) -> None:
    """Let a kernel write its result over a temporary that it is the last to read."""
    last = {buffer.root: step for step in steps for buffer in (*step.reads, *step.writes)}
    seen, kept = set[Buffer](), {buffer.root for buffer in wanted}
    pairs = []
    for step in steps:
        fresh = [
            b for b in dict.fromkeys(step.writes) if b.root not in seen and b.kind == "temporary" and b.depth == depth
        ]
        if isinstance(step, Kernel):
            dying = [
                b for b in dict.fromkeys(step.reads) if last.get(b) is step and b not in kept and b not in step.writes
            ]
            dying = [b for b in dying if b.kind == "temporary" and b.depth == depth]
            for new in fresh:
                for old in dying:
                    if new is new.root and alike(old, new, facts) and _can_overwrite(step, old, new, facts):
                        pairs.append((new, old))
                        dying.remove(old)
                        break
        seen.update(buffer.root for buffer in step.writes)
    for new, old in pairs:
        new.parent = old
