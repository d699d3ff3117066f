"""Let results take over the memory of arrays that are no longer needed. The graph itself stays pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from symgraph.dim import Facts
from symgraph.kernel import verify
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Kernel, Loop, Step
from symgraph.kernel.view import Buffer
from symgraph.link.group import dependencies
from symgraph.link.inline import alike, copied, last_reads, last_writes


def mark_commits(steps: Sequence[Step], updates: Collection[Buffer], queued: bool) -> set[Buffer]:
    """Hold back the steps that write `updates` until nothing can fail. Returns those for which that is possible."""
    needs = dependencies(steps)
    guards = queued and any(step.can_fail for step in steps)  # a library call cannot test the error word
    too_early: set[Step] = set()
    for step in reversed(steps):
        if step.can_fail or step in too_early or (guards and isinstance(step, Call | Loop)):
            too_early.update(needs[step], [step])
    late = set(updates).difference(buffer.root for step in too_early for buffer in step.writes)
    for step in steps:
        writes_late = any(buffer.root in late for buffer in step.writes)
        step.commits = writes_late or any(earlier.commits for earlier in needs[step])
    return late


def set_copies_apart(steps: Sequence[Step], olds: Iterable[Buffer], facts: Facts) -> None:
    """A copy of one of `olds` that is then changed may turn out to be needless, so must not be fused with anything."""
    sources = set(olds)
    last_write = last_writes(steps)
    for position, step in enumerate(steps):
        source = copied(step, facts)
        if source is not None and source.buffer in sources and last_write[step.writes[0].root] > position:
            step.stays_apart = True


def _can_overwrite(step: Step, old: Buffer, new: Buffer, facts: Facts) -> bool:
    """Whether `step` reads each element of `old` only at the point where it writes that element of `new`."""
    if not isinstance(step, Kernel) or step.explicit:
        return False
    touches = [touch for touch in step.loads_and_stores if touch.access.buffer.root in (old, new)]
    position = touches[0].access.position
    for touch in touches:
        if not touch.is_direct or touch.access.position != position or not alike(touch.access.buffer, old, facts):
            return False
    return len(touches[0].access.own_axes()) == len(step.extents)


def _members(step: Step) -> Sequence[Step]:
    return step.kernels if isinstance(step, Chain) else [step]


def overwritable(steps: Sequence[Step], updates: Mapping[Buffer, Buffer], facts: Facts) -> dict[Buffer, Buffer]:
    """Those of `updates`, a map from new value to old, that can be written over the old."""
    flat = [member for step in steps for member in _members(step)]
    holders = [step for step in steps for _ in _members(step)]
    last_read = last_reads(flat)
    first_write: dict[Buffer, int] = {}
    for position, step in enumerate(flat):
        for buffer in step.writes:
            first_write.setdefault(buffer.root, position)
    found = {}
    for new, old in updates.items():
        position = first_write[new]
        if last_read.get(old, -1) > position or not alike(old, new, facts):
            continue
        writer = flat[position]
        interleaved = _members(holders[position])  # a chain's kernels take turns, a few rows at a time
        readers = [step for step in interleaved if any(buffer.root is old for buffer in step.reads)]
        if not readers or (readers == [writer] and _can_overwrite(writer, old, new, facts)):
            found[new] = old
    return found


def without_self_copies(steps: Sequence[Step], overwrites: Mapping[Buffer, Buffer], facts: Facts) -> list[Step]:
    """The steps, less those that would copy an array onto itself once each new value lies over the old."""
    kept = []
    for step in steps:
        source = copied(step, facts)
        if source is None or overwrites.get(step.writes[0].root) is not source.buffer:
            kept.append(step)
    return kept


def donate(steps: Sequence[Step], wanted: Collection[Buffer], depth: int, facts: Facts) -> None:
    """Let a kernel write its result over a temporary that it is the last to read."""
    last_use = {buffer.root: step for step in steps for buffer in (*step.reads, *step.writes)}
    kept = {buffer.root for buffer in wanted}
    written: set[Buffer] = set()
    donors: dict[Buffer, Buffer] = {}

    def temporaries(buffers: Sequence[Buffer]) -> list[Buffer]:
        return [buffer for buffer in dict.fromkeys(buffers) if buffer.kind == "temporary" and buffer.depth == depth]

    for step in steps:
        if isinstance(step, Kernel):
            fresh = [new for new in temporaries(step.writes) if new is new.root and new not in written]
            dying = [old for old in temporaries(step.reads) if last_use.get(old) is step]
            dying = [old for old in dying if old not in kept and old not in step.writes]
            for new in fresh:
                for old in dying:
                    if alike(old, new, facts) and _can_overwrite(step, old, new, facts):
                        donors[new] = old
                        dying.remove(old)
                        break
        written.update(buffer.root for buffer in step.writes)
    for new, old in donors.items():
        new.parent = old
    if verify.enabled:
        verify.verify_steps(steps, "donate")
