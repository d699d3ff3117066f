"""Order the steps, and merge those that walk the same index space into one pass.

This is list scheduling. A kernel takes in every ready step that it can, so no merge can make a cycle.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from symgraph.dim import Facts
from symgraph.kernel.expr import Expr, along, rebuild
from symgraph.kernel.steps import Chain, Kernel, Step, is_direct
from symgraph.kernel.view import Access, Buffer
from symgraph.link.inline import MOST_EXPRS, MOST_LOADS

LOOK = 16  # how many ready steps are considered for each merge
MOST_CHAINED = 24


def dependencies(steps: Sequence[Step]) -> dict[Step, set[Step]]:
    """The earlier steps that each must follow, because one of the two writes what the other touches."""
    writer: dict[Buffer, Step] = {}
    readers: dict[Buffer, list[Step]] = {}
    needs: dict[Step, set[Step]] = {}
    for step in steps:
        reads, writes = {b.root for b in step.reads}, {b.root for b in step.writes}
        needs[step] = {writer[buffer] for buffer in reads | writes if buffer in writer}
        for buffer in writes:
            needs[step].update(readers.pop(buffer, ()))
            writer[buffer] = step
        for buffer in reads - writes:
            readers.setdefault(buffer, []).append(step)
    return needs


class Touched:
    """What a set of kernels does to each buffer."""

    def __init__(self) -> None:
        self.touches: dict[Buffer, list[tuple[Access, Expr]]] = {}
        self.written: set[Buffer] = set()

    def add(self, kernel: Kernel) -> None:
        for access, touch in kernel.touches():
            self.touches.setdefault(access.buffer.root, []).append((access, touch))
        self.written.update(buffer.root for buffer in kernel.writes)

    def conflicts(self, kernel: Kernel) -> list[list[tuple[Access, Expr]]]:
        """All the touches, the kernel's included, of each buffer on which their order matters."""
        written = {buffer.root for buffer in kernel.writes}
        found: dict[Buffer, list[tuple[Access, Expr]]] = {}
        for access, touch in kernel.touches():
            root = access.buffer.root
            if root in self.touches and (root in written or root in self.written):
                found.setdefault(root, list(self.touches[root])).append((access, touch))
        return list(found.values())

    def meets(self, kernel: Kernel) -> bool:
        """Whether running them together saves a pass over some array."""
        return any(a.buffer.root in self.touches and a.axes() for a, _ in kernel.touches()) or not kernel.extents


def _reduced(kernel: Kernel) -> set[frozenset[int]]:
    return {frozenset(store.attr.access.axes()) for store in kernel.stores if store.op == "reduce"}


class Pass(Touched):
    """Kernels that become one."""

    def __init__(self, first: Kernel, mixes_reductions: bool) -> None:
        super().__init__()
        self.members: list[Kernel] = []
        self.mixes_reductions = mixes_reductions
        self.size = 0
        self.accesses: set[Access] = set()
        self.reduced: set[frozenset[int]] = set()
        self.scatters: set[bool] = set()
        self.add(first)

    def add(self, kernel: Kernel) -> None:
        super().add(kernel)
        self.members.append(kernel)
        self.size += len(kernel.exprs)
        self.accesses.update(access for access, _ in kernel.touches())
        self.reduced |= _reduced(kernel)
        self.scatters.add(_scatters(kernel))

    def accepts(self, kernel: Kernel) -> bool:
        if not self.meets(kernel) or self.size + len(kernel.exprs) > MOST_EXPRS:
            return False
        if len(self.accesses.union(access for access, _ in kernel.touches())) > MOST_LOADS:
            return False
        reduced = self.reduced | _reduced(kernel)
        if not self.mixes_reductions and (
            len(reduced) > 1 or (reduced and (True in self.scatters or _scatters(kernel)))
        ):
            return False
        rank = len(kernel.extents)
        return all(
            all(is_direct(touch) and access == touches[0][0] for access, touch in touches)
            and len(touches[0][0].own_axes()) == rank
            for touches in self.conflicts(kernel)
        )

    def merged(self, read_elsewhere: Collection[Buffer]) -> Kernel:
        if len(self.members) == 1:
            return self.members[0]
        stored: dict[Access, Expr] = {}
        effects: dict[Any, Expr] = {}
        for kernel in self.members:
            new = rebuild(
                kernel.exprs, lambda e: stored[e.attr].args[2] if e.op == "load" and e.attr in stored else None
            )
            for effect in map(new.get, kernel.effects):
                assert effect is not None
                if is_direct(effect):
                    stored[effect.attr.access] = effects[effect.attr.access] = effect
                else:
                    effects[effect] = effect
        kept = [e for e in effects.values() if not is_direct(e) or e.attr.access.buffer.root in read_elsewhere]
        return Kernel(self.members[0].extents, kept, [node for kernel in self.members for node in kernel.nodes])


def _scatters(kernel: Kernel) -> bool:
    return any(store.op == "scatter" for store in kernel.stores)


class RowPasses(Touched):
    """Kernels that become a chain."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []

    def accepts(self, kernel: Kernel) -> bool:
        if _scatters(kernel) or len(self.kernels) >= MOST_CHAINED or not self.meets(kernel):
            return False
        return all(
            all(access.buffer is touches[0][0].buffer and _within_row(access, touch) for access, touch in touches)
            for touches in self.conflicts(kernel)
        )


def _within_row(access: Access, touch: Expr) -> bool:
    """Whether a touch stays in the buffer's row for the current row of the kernel, and is complete when that ends."""
    axes = access.axes()
    finished = touch.op != "reduce" or axes == set(range(len(axes)))
    return finished and touch.args[0] is None and access.buffer.dense and access.position[:1] == (along(0),)


class Scheduler:
    def __init__(self, steps: Sequence[Step], wanted: Collection[Buffer], facts: Facts, mixes_reductions: bool) -> None:
        self.facts, self.mixes_reductions = facts, mixes_reductions
        self.wanted = {buffer.root for buffer in wanted}
        self.waiting = dependencies(steps)
        self.followers: dict[Step, list[Step]] = {step: [] for step in steps}
        self.readers: dict[Buffer, set[Step]] = {}
        self.writers: dict[Buffer, set[Step]] = {}
        for step in steps:
            for earlier in self.waiting[step]:
                self.followers[earlier].append(step)
            for buffer in step.reads:
                self.readers.setdefault(buffer.root, set()).add(step)
            for buffer in step.writes:
                self.writers.setdefault(buffer.root, set()).add(step)
        self.position = {step: k for k, step in enumerate(steps)}
        self.heap: list[tuple[Any, ...]] = []
        self.by_rows: dict[Any, dict[Kernel, None]] = {}  # the ready kernels that can be fused, by their axis 0
        self.domains: dict[Step, Any] = {}
        for step in steps:
            if not self.waiting[step]:
                self._ready(step)

    def _ready(self, step: Step) -> None:
        scalar = False
        if isinstance(step, Kernel) and not step.explicit:
            self.domains[step] = (step.commits, *map(self.facts.find, step.extents))
            self.by_rows.setdefault(self.domains[step][:2], {})[step] = None
            scalar = not step.extents
        # Scalars go first: they cost nothing, and may be all that keeps a large step out of a pass.
        heapq.heappush(self.heap, (step.commits, not scalar, self.position[step], step))

    def _take(self, step: Any) -> None:
        del self.waiting[step]
        if step in self.domains:
            del self.by_rows[self.domains[step][:2]][step]
        for follower in self.followers[step]:
            self.waiting[follower].discard(step)
            if not self.waiting[follower]:
                self._ready(follower)

    def _near(self, kernel: Kernel) -> list[Kernel]:
        """Ready kernels with the same rows: the newest, which are most likely to use what was just computed."""
        return sorted(islice(reversed(self.by_rows[self.domains[kernel][:2]]), LOOK), key=self.position.__getitem__)

    def _pass(self, first: Kernel, rows: RowPasses | None) -> Pass:
        group, domain = Pass(first, self.mixes_reductions), self.domains[first]
        self._take(first)
        grown = True
        while grown:
            grown = False
            for kernel in self._near(first):
                if self.domains[kernel] == domain and group.accepts(kernel) and (not rows or _fits(rows, kernel)):
                    group.add(kernel)
                    self._take(kernel)
                    grown = True
        return group

    def _outside(self, written: Collection[Buffer], members: set[Step]) -> set[Buffer]:
        return {b for b in written if b in self.wanted or not self.readers.get(b, members) <= members}

    def _chain(self, first: Kernel) -> list[Step]:
        rows, members, kernel = RowPasses(), set[Step](), first
        while True:
            group = self._pass(kernel, rows if rows.kernels else None)
            merged = group.merged(self._outside(group.written, set(group.members)))
            merged.commits = first.commits
            members.update(group.members)
            rows.add(merged)
            rows.kernels.append(merged)
            following = (
                [k for k in self._near(first) if rows.accepts(k)] if first.extents and not _scatters(merged) else []
            )
            if not following:
                break
            kernel = min(following, key=lambda k: len(k.extents))  # per-row values first, as for scalars
        if len(rows.kernels) == 1:
            return [*rows.kernels]
        chain = Chain(rows.kernels)
        chain.commits = first.commits
        outside = self._outside(rows.written, members)
        chain.private = [
            root
            for root, touches in rows.touches.items()
            if root in rows.written - outside
            and self.writers[root] <= members
            and all(a.buffer is root and _within_row(a, touch) for a, touch in touches)
        ]
        return [chain]

    def run(self) -> list[Step]:
        result: list[Step] = []
        while self.heap:
            step = heapq.heappop(self.heap)[-1]
            if step in self.domains and step in self.waiting:
                result += self._chain(step)
            elif step in self.waiting:
                self._take(step)
                result.append(step)
        return result


def _fits(rows: RowPasses, kernel: Kernel) -> bool:
    """Whether a kernel may join the pass that is being added to a chain."""
    return not _scatters(kernel) and (not rows.conflicts(kernel) or rows.accepts(kernel))


def group(steps: Sequence[Step], wanted: Collection[Buffer], facts: Facts, mixes_reductions: bool) -> list[Step]:
    return Scheduler(steps, wanted, facts, mixes_reductions).run()
