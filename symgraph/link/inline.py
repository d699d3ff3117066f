"""Remove intermediate arrays: compute an element where it is used, drop what nothing reads, and skip copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symgraph.dim import Dim, Facts, product
from symgraph.errors import Blamed
from symgraph.kernel import opcodes, verify
from symgraph.kernel.expr import Expr, Index, postorder, rebuild
from symgraph.kernel.steps import Kernel, Loop, Step, leaves
from symgraph.kernel.view import Access, Buffer, Touch

MOST_EXPRS = 200  # in one kernel
MOST_LOADS = 24
MOST_BLAMED = 64  # nodes that a kernel takes over from those that it absorbs
CHEAP = 6  # work, besides loads, that is better repeated than stored

_NOT_WORK = frozenset([opcodes.LOAD, opcodes.STORE, opcodes.INDEX])


class _Source(NamedTuple):
    """A map whose expression may stand for loads of its result."""

    kernel: Kernel
    cheap: bool


def _checks(step: Step) -> bool:
    """Whether it may find fault with the data. A loop that can only be interrupted does not."""
    if isinstance(step, Loop):
        return any(leaf.can_fail for leaf in leaves(step.body))
    return step.can_fail


def prune(steps: Sequence[Step], wanted: Iterable[Buffer]) -> list[Step]:
    """The steps that `wanted` needs, and those that check, even if nothing reads what they write."""
    live = {buffer.root for buffer in wanted}
    kept = []
    for step in reversed(steps):
        if not step.writes or any(buffer.root in live for buffer in step.writes) or _checks(step):
            kept.append(step)
            live.update(buffer.root for buffer in step.reads)
    kept.reverse()
    if verify.enabled:
        verify.verify_steps(kept, "prune")
    return kept


def last_reads(steps: Sequence[Step]) -> dict[Buffer, int]:
    return {buffer.root: position for position, step in enumerate(steps) for buffer in step.reads}


def last_writes(steps: Sequence[Step]) -> dict[Buffer, int]:
    return {buffer.root: position for position, step in enumerate(steps) for buffer in step.writes}


def inline(steps: Sequence[Step], wanted: Sequence[Buffer]) -> list[Step]:
    """Replace loads of a map's result with the map's expression, where that saves work."""
    last_write = last_writes(steps)
    used_once = _used_once(steps, wanted)
    sources: dict[Buffer, _Source] = {}
    result = []
    for position, step in enumerate(steps):
        if isinstance(step, Kernel):
            step = _absorb(step, sources, used_once)
            # Its expression must mean the same wherever it ends up, so neither side may be written again.
            if step.defines and all(last_write.get(b.root, -1) <= position for b in (*step.reads, step.defines)):
                sources[step.defines] = _Source(step, _is_cheap(step))
        result.append(step)
    if verify.enabled:
        verify.verify_steps(result, "inline")
    return prune(result, wanted)


def _used_once(steps: Sequence[Step], wanted: Sequence[Buffer]) -> set[Buffer]:
    """The buffers that nothing needs but one access of one kernel."""
    needed = list(wanted)
    accesses: list[Access] = []
    for step in steps:
        if isinstance(step, Kernel):
            accesses += {load.access for load in step.loads}
        else:
            needed += step.reads
    uses = Counter([access.buffer.root for access in accesses])
    return {root for root, count in uses.items() if count == 1} - {buffer.root for buffer in needed}


def _is_cheap(kernel: Kernel) -> bool:
    """Whether recomputing it reads no more than loading its result would, and costs little."""
    work = sum(
        [expr.op.cost * (4 if expr.dtype.is_complex else 1) for expr in kernel.exprs if expr.op not in _NOT_WORK]
    )
    if work > CHEAP or not all(load.is_direct for load in kernel.loads):
        return False
    rank = len(kernel.extents)
    full_size = {load.access for load in kernel.loads if len(load.access.axes()) == rank}
    return rank == 0 or len(full_size) <= 1


def _walks(access: Access, rank: int) -> bool:
    """Whether each point has an element of its own, unless a step turns out to be 0, which is rare."""
    terms = [[axis for axis, _ in affine.terms if axis >= 0] for affine in access.position]
    return len({axes[0] for axes in terms if len(axes) == 1}) == rank


def _absorb(kernel: Kernel, sources: Mapping[Buffer, _Source], used_once: set[Buffer]) -> Kernel:
    chosen: dict[Access, Expr] = {}
    exprs = len(kernel.exprs)
    loads = len(kernel.loads)
    nodes: list[Blamed | None] = []
    for load in kernel.loads:
        access = load.access
        if access.buffer not in sources or access in chosen or not load.is_direct:
            continue
        source, cheap = sources[access.buffer]
        once = access.buffer in used_once and _walks(access, len(kernel.extents))
        fits = exprs + len(source.exprs) <= MOST_EXPRS and loads + len(source.loads) <= MOST_LOADS
        if (cheap and (fits or len(source.loads) <= 1)) or (once and fits and not kernel.explicit):
            chosen[access] = _moved(source, access)
            exprs += len(source.exprs)
            loads += len(source.loads) - 1
            nodes += source.nodes
    if not chosen:
        return kernel
    effects = replace_loads(kernel, chosen)
    blamed = [*nodes[-MOST_BLAMED:], *kernel.nodes]
    return Kernel(kernel.extents, effects, blamed, kernel.defines, kernel.explicit, kernel.trips)


def replace_loads(kernel: Kernel, values: Mapping[Access, Expr]) -> list[Expr]:
    """The kernel's effects, with `values` in place of the direct loads of their elements."""

    def replace(expr: Expr) -> Expr | None:
        if expr.op is opcodes.LOAD and isinstance(expr, Touch) and expr.is_direct:
            return values.get(expr.access)
        return None

    new = rebuild(kernel.exprs, replace)
    return [new[effect] for effect in kernel.effects]


def _moved(source: Kernel, access: Access) -> Expr:
    """The expression of the element of `source`'s result that `access` names."""
    store = source.stores[0]
    own = store.access.position
    if own == access.position:
        return store.value
    axes = {axis: at for mine, at in zip(own, access.position, strict=True) for axis, _ in mine.terms}

    def move(expr: Expr) -> Expr | None:
        if isinstance(expr, Touch):
            position = tuple([affine.at(axes) for affine in expr.access.position])
            return Touch(expr.op, Access(expr.access.buffer, position), expr.args)
        return Index(expr.affine.at(axes)) if isinstance(expr, Index) else None

    return rebuild(postorder([store.value]), move)[store.value]


def alike(a: Buffer, b: Buffer, facts: Facts) -> bool:
    """Whether two buffers have the same dtype and shape."""
    return a.dtype is b.dtype and list(map(facts.find, a.shape)) == list(map(facts.find, b.shape))


def copied(step: Step, facts: Facts) -> Access | None:
    """What a step copies, if it does nothing else."""
    if not (isinstance(step, Kernel) and step.defines and len(step.exprs) == 2 and step.loads):
        return None
    source = step.loads[0].access
    target = step.stores[0].access
    same = source.buffer.dense and source.position == target.position and alike(source.buffer, target.buffer, facts)
    return source if same or source.flat() == target.flat() else None


def _size(buffer: Buffer, facts: Facts) -> Dim:
    return facts.find(product(map(facts.find, buffer.shape)))


def skip_copies(steps: Sequence[Step], wanted: Sequence[Buffer], depth: int, facts: Facts) -> list[Step]:
    """Where a copy is the last use of its source, or neither changes afterwards, let the two share memory."""
    last_write = last_writes(steps)
    last_read = last_reads(steps) | {buffer.root: len(steps) for buffer in wanted}

    def can_share(source: Buffer, target: Buffer, position: int) -> bool:
        if source.kind != "temporary" or source.depth != depth:
            return False
        if source.dtype is not target.dtype or _size(source, facts) != _size(target, facts):
            return False
        if last_write.get(source, -1) >= position:
            return False
        return last_write[target] == position or last_read[source] == position

    result = []
    for position, step in enumerate(steps):
        if (access := copied(step, facts)) is not None:
            source = access.buffer.root
            target = step.writes[0].root
            if can_share(source, target, position):
                source.parent = target
                last_read[target] = max(last_read[source], last_read.get(target, -1))
                continue
        result.append(step)
    if verify.enabled:
        verify.verify_steps(result, "skip_copies")
    return result
