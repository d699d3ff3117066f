"""Order the steps, and merge those that walk the same index space into one pass.

This is list scheduling. A kernel takes in every ready step that it can, so no merge can make a cycle.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from symgraph.dim import Dim, Facts
from symgraph.kernel import opcodes, verify
from symgraph.kernel.expr import Expr, along
from symgraph.kernel.steps import Chain, Kernel, Step
from symgraph.kernel.view import Access, Buffer, Touch
from symgraph.link.inline import MOST_EXPRS, MOST_LOADS, replace_loads

LOOK = 16  # how many ready steps are considered for each merge
MOST_CHAINED = 24


def dependencies(steps: Sequence[Step]) -> dict[Step, set[Step]]:
    """The earlier steps that each must follow, because one of the two writes what the other touches."""
    writer: dict[Buffer, Step] = {}
    readers: dict[Buffer, list[Step]] = {}
    needs: dict[Step, set[Step]] = {}
    for step in steps:
        reads = {buffer.root for buffer in step.reads}
        writes = {buffer.root for buffer in step.writes}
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
        self.kernels: list[Kernel] = []
        self.touches: dict[Buffer, list[Touch]] = {}
        self.written: set[Buffer] = set()

    def add(self, kernel: Kernel) -> None:
        self.kernels.append(kernel)
        for touch in kernel.loads_and_stores:
            self.touches.setdefault(touch.access.buffer.root, []).append(touch)
        self.written.update(buffer.root for buffer in kernel.writes)

    def conflicts(self, kernel: Kernel) -> list[list[Touch]]:
        """All the touches, the kernel's included, of each buffer on which their order matters."""
        written = {buffer.root for buffer in kernel.writes}
        found: dict[Buffer, list[Touch]] = {}
        for touch in kernel.loads_and_stores:
            root = touch.access.buffer.root
            if root in self.touches and (root in written or root in self.written):
                found.setdefault(root, list(self.touches[root])).append(touch)
        return list(found.values())

    def meets(self, kernel: Kernel) -> bool:
        """Whether running them together saves a pass over some array, or the launch of a scalar."""
        if not kernel.extents:
            return True
        return any(
            touch.access.buffer.root in self.touches and touch.access.axes() for touch in kernel.loads_and_stores
        )


def _kept_axes(kernel: Kernel) -> set[frozenset[int]]:
    """The axes that each of a kernel's reductions keeps."""
    return {frozenset(store.access.axes()) for store in kernel.stores if store.op is opcodes.REDUCE}


def _is_pointwise(touches: Sequence[Touch], rank: int) -> bool:
    """Whether all go to one element at each point, and no two points share it."""
    access = touches[0].access
    return all(touch.is_direct and touch.access == access for touch in touches) and len(access.own_axes()) == rank


class Pass(Touched):
    """Kernels that become one."""

    def __init__(self, first: Kernel, mixes_reductions: bool) -> None:
        super().__init__()
        self.mixes_reductions = mixes_reductions
        self.size = 0
        self.accesses: set[Access] = set()
        self.kept_axes: set[frozenset[int]] = set()
        self.scatters = False
        self.add(first)

    def add(self, kernel: Kernel) -> None:
        super().add(kernel)
        self.size += len(kernel.exprs)
        self.accesses.update(touch.access for touch in kernel.loads_and_stores)
        self.kept_axes |= _kept_axes(kernel)
        self.scatters |= kernel.scatters

    def accepts(self, kernel: Kernel) -> bool:
        if not self.meets(kernel) or self.size + len(kernel.exprs) > MOST_EXPRS:
            return False
        if len(self.accesses.union(touch.access for touch in kernel.loads_and_stores)) > MOST_LOADS:
            return False
        if not self.mixes_reductions:
            kept_axes = self.kept_axes | _kept_axes(kernel)
            if len(kept_axes) > 1 or (kept_axes and (self.scatters or kernel.scatters)):
                return False
        return all(_is_pointwise(touches, len(kernel.extents)) for touches in self.conflicts(kernel))

    def merged(self, read_elsewhere: Collection[Buffer]) -> Kernel:
        """One kernel, in which values pass without memory. Of each element's stores only the last can remain."""
        if len(self.kernels) == 1:
            return self.kernels[0]
        stored: dict[Access, Expr] = {}
        effects: dict[Access | Expr, Expr] = {}
        for kernel in self.kernels:
            for effect in replace_loads(kernel, stored):
                if isinstance(effect, Touch) and effect.is_direct:
                    stored[effect.access] = effect.value
                    if effect.access.buffer.root in read_elsewhere:
                        effects[effect.access] = effect
                else:
                    effects[effect] = effect
        nodes = [node for kernel in self.kernels for node in kernel.nodes]
        return Kernel(self.kernels[0].extents, list(effects.values()), nodes)


class RowPasses(Touched):
    """Kernels that become a chain."""

    def accepts(self, kernel: Kernel) -> bool:
        if kernel.scatters or len(self.kernels) >= MOST_CHAINED or not self.meets(kernel):
            return False
        return all(_within_rows(touches, touches[0].access.buffer) for touches in self.conflicts(kernel))

    def allows(self, kernel: Kernel) -> bool:
        """Whether a kernel may join the pass that is being added."""
        if not self.kernels:
            return True
        return not kernel.scatters and (not self.conflicts(kernel) or self.accepts(kernel))


def _within_rows(touches: Sequence[Touch], buffer: Buffer) -> bool:
    """Whether each touch stays in `buffer`'s row for the current row of its kernel, and is complete when that ends."""
    if not buffer.dense:
        return False
    for touch in touches:
        access = touch.access
        if access.buffer is not buffer or touch.offset is not None or access.position[:1] != (along(0),):
            return False
        if touch.op is opcodes.REDUCE:
            kept = access.axes()
            if kept != set(range(len(kept))):
                return False
    return True


def _alike_in_every_row(touches: Sequence[Touch], last: int = 0) -> bool:
    """Whether no place within a row depends on which row it is, as a diagonal's does. Private rows rely on it."""
    within = [at for touch in touches for at in touch.access.position[last + 1 :]]
    return not any(axis == last for at in within for axis, _ in at.terms)


class _Space(NamedTuple):
    """Kernels can be fused only if they agree on this."""

    commits: bool
    extents: tuple[Dim, ...]


class _Turn(NamedTuple):
    """A ready step. The least goes first."""

    commits: bool
    walks: bool  # scalars cost nothing, and may be all that keeps a large step out of a pass
    position: int
    step: Step


class Scheduler:
    """Takes the steps as they become ready, and lets each kernel gather a pass and then a chain."""

    def __init__(self, steps: Sequence[Step], wanted: Collection[Buffer], facts: Facts, mixes_reductions: bool) -> None:
        self.facts = facts
        self.mixes_reductions = mixes_reductions
        self.wanted = {buffer.root for buffer in wanted}
        self.waiting = dependencies(steps)  # for each step not yet taken, those that must go first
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
        self.heap: list[_Turn] = []
        self.spaces: dict[Step, _Space] = {}  # of the kernels that can be fused
        self.by_rows: dict[_Space, dict[Kernel, None]] = {}  # the ready ones among them, by their axis 0
        self.peers: dict[Step, dict[Kernel, None]] = {}  # each one's entry there
        for step in steps:
            if not self.waiting[step]:
                self._ready(step)

    def _ready(self, step: Step) -> None:
        walks = True
        if isinstance(step, Kernel) and not step.stays_apart:
            extents = tuple(map(self.facts.find, step.extents))
            self.spaces[step] = _Space(step.commits, extents)
            self.peers[step] = self.by_rows.setdefault(_Space(step.commits, extents[:1]), {})
            self.peers[step][step] = None
            walks = bool(extents)
        heapq.heappush(self.heap, _Turn(step.commits, walks, self.position[step], step))

    def _take(self, step: Step) -> None:
        del self.waiting[step]
        if isinstance(step, Kernel) and step in self.peers:
            del self.peers[step][step]
        for follower in self.followers[step]:
            self.waiting[follower].discard(step)
            if not self.waiting[follower]:
                self._ready(follower)

    def _near(self, kernel: Kernel) -> list[Kernel]:
        """Ready kernels with the same rows: the newest, which are most likely to use what was just computed."""
        newest = islice(reversed(self.peers[kernel]), LOOK)
        return sorted(newest, key=self.position.__getitem__)

    def _pass(self, first: Kernel, rows: RowPasses) -> Pass:
        group = Pass(first, self.mixes_reductions)
        space = self.spaces[first]
        self._take(first)
        grown = True
        while grown:
            grown = False
            for kernel in self._near(first):
                if self.spaces[kernel] == space and group.accepts(kernel) and rows.allows(kernel):
                    group.add(kernel)
                    self._take(kernel)
                    grown = True
        return group

    def _read_outside(self, written: Collection[Buffer], members: set[Step]) -> set[Buffer]:
        return {root for root in written if root in self.wanted or not members.issuperset(self.readers.get(root, ()))}

    def _chain(self, first: Kernel) -> Step:
        rows = RowPasses()
        members: set[Step] = set()
        kernel: Kernel | None = first
        while kernel is not None:
            group = self._pass(kernel, rows)
            merged = group.merged(self._read_outside(group.written, set(group.kernels)))
            merged.commits = first.commits
            members.update(group.kernels)
            rows.add(merged)
            if not first.extents or merged.scatters:
                break
            following = [other for other in self._near(first) if rows.accepts(other)]
            # Per-row values go first, as scalars do.
            kernel = min(following, key=lambda other: len(other.extents), default=None)
        if len(rows.kernels) == 1:
            return rows.kernels[0]
        chain = Chain(rows.kernels)
        chain.commits = first.commits
        inner = rows.written - self._read_outside(rows.written, members)
        for root, touches in rows.touches.items():
            is_own = root in inner and self.writers[root] <= members
            if is_own and _within_rows(touches, root) and _alike_in_every_row(touches):
                chain.private.append(root)
        while self._shares_axis(rows, chain.row_axes):
            chain.row_axes += 1
        return chain

    def _shares_axis(self, rows: RowPasses, axis: int) -> bool:
        """Whether the kernels walk this axis alike too, and pass values only within one position along it."""
        if any(len(kernel.extents) <= axis for kernel in rows.kernels):
            return False
        if len({self.facts.find(kernel.extents[axis]) for kernel in rows.kernels}) > 1:
            return False
        for root in rows.written:
            touches = rows.touches[root]
            if not _within_rows(touches, touches[0].access.buffer):  # then only one kernel touches it
                continue
            if any(touch.access.position[axis : axis + 1] != (along(axis),) for touch in touches):
                return False
            if not _alike_in_every_row(touches, axis):
                return False
        return True

    def run(self) -> list[Step]:
        result: list[Step] = []
        while self.heap:
            step = heapq.heappop(self.heap).step
            if step not in self.waiting:  # a pass has taken it in
                continue
            if isinstance(step, Kernel) and not step.stays_apart:
                result.append(self._chain(step))
            else:
                self._take(step)
                result.append(step)
        return result


def group(steps: Sequence[Step], wanted: Collection[Buffer], facts: Facts, mixes_reductions: bool) -> list[Step]:
    """The steps in order and fused. With `mixes_reductions`, one pass may reduce along different axes, and scatter."""
    result = Scheduler(steps, wanted, facts, mixes_reductions).run()
    if verify.enabled:
        verify.verify_steps(result, "group")
    return result
