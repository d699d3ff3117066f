"""Remove intermediate arrays: compute an element where it is used, drop what nothing reads, and skip copies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symgraph.dim import Facts, product
from symgraph.kernel.body import cost
from symgraph.kernel.expr import Affine, Expr, index, postorder, rebuild
from symgraph.kernel.steps import Kernel, Step, is_direct
from symgraph.kernel.view import Access, Buffer

MOST_EXPRS, MOST_LOADS = 200, 24  # in one kernel
CHEAP = 6  # work, besides loads, that is better repeated than stored


def prune(steps: Sequence[Step], wanted: Iterable[Buffer]) -> list[Step]:
    """The steps that `wanted` needs, and those that only check."""
    live, kept = {buffer.root for buffer in wanted}, []
    for step in reversed(steps):
        if not step.writes or any(buffer.root in live for buffer in step.writes):
            kept.append(step)
            live.update(buffer.root for buffer in step.reads)
    return kept[::-1]


def _last(steps: Sequence[Step], kind: str) -> dict[Buffer, int]:
    return {buffer.root: position for position, step in enumerate(steps) for buffer in getattr(step, kind)}


def inline(steps: Sequence[Step], wanted: Sequence[Buffer]) -> list[Step]:
    """Replace loads of a map's result with the map's expression, where that saves work."""
    last_write = _last(steps, "writes")
    uses: dict[Buffer, int] = {buffer.root: 2 for buffer in wanted}
    for step in steps:
        reads = [a.buffer for a in {load.attr for load in step.loads}] if isinstance(step, Kernel) else step.reads * 2
        for buffer in reads:
            uses[buffer.root] = uses.get(buffer.root, 0) + 1
    sources: dict[Buffer, tuple[Kernel, bool]] = {}
    result = []
    for position, step in enumerate(steps):
        if isinstance(step, Kernel):
            step = _absorb(step, sources, uses)
            # Its expression must mean the same wherever it ends up, so neither side may be written again.
            if step.defines and all(last_write.get(b.root, -1) <= position for b in (*step.reads, step.defines)):
                sources[step.defines] = step, _is_cheap(step)
        result.append(step)
    return prune(result, wanted)


def _is_cheap(kernel: Kernel) -> bool:
    """Whether recomputing it reads no more than loading its result would, and costs little."""
    full = {load.attr for load in kernel.loads if kernel.extents and len(load.attr.axes()) == len(kernel.extents)}
    work = sum(cost(expr.op) for expr in kernel.exprs if expr.op not in ("load", "store", "index"))
    return len(full) <= 1 and work <= CHEAP and all(map(is_direct, kernel.loads))


def _absorb(kernel: Kernel, sources: dict[Buffer, tuple[Kernel, bool]], uses: dict[Buffer, int]) -> Kernel:
    chosen: dict[Access, Expr] = {}
    exprs, loads, nodes = len(kernel.exprs), len(kernel.loads), []
    for load in kernel.loads:
        if load.attr.buffer in sources and load.attr not in chosen and is_direct(load):
            source, cheap = sources[load.attr.buffer]
            once = uses[load.attr.buffer] == 1 and len(load.attr.own_axes()) == len(kernel.extents)
            fits = exprs + len(source.exprs) <= MOST_EXPRS and loads + len(source.loads) <= MOST_LOADS
            if (cheap and (fits or len(source.loads) <= 1)) or (once and fits and not kernel.explicit):
                chosen[load.attr] = _moved(source, load.attr)
                exprs, loads = exprs + len(source.exprs), loads + len(source.loads) - 1
                nodes += source.nodes
    if not chosen:
        return kernel
    new = rebuild(kernel.exprs, lambda e: chosen.get(e.attr) if e.op == "load" and is_direct(e) else None)
    effects = [new[effect] for effect in kernel.effects]
    return Kernel(kernel.extents, effects, [*nodes[-64:], *kernel.nodes], kernel.defines, kernel.explicit)


def _moved(source: Kernel, access: Access) -> Expr:
    """The expression of the element of `source`'s result that `access` names."""
    store = source.effects[0]
    own = store.attr.access.position
    if own == access.position:
        return store.args[2]
    axes: dict[int, Affine] = {
        mine.terms[0][0]: at for mine, at in zip(own, access.position, strict=True) if mine.terms
    }

    def move(expr: Expr) -> Expr | None:
        if expr.op == "load":
            position = tuple([affine.at(axes) for affine in expr.attr.position])
            return Expr("load", expr.dtype, expr.args, Access(expr.attr.buffer, position))
        return index(expr.attr.at(axes)) if expr.op == "index" else None

    return rebuild(postorder([store.args[2]]), move)[store.args[2]]


def alike(a: Buffer, b: Buffer, facts: Facts) -> bool:
    return a.dtype == b.dtype and list(map(facts.find, a.shape)) == list(map(facts.find, b.shape))


def copied(step: Step, facts: Facts) -> Access | None:
    """What a step copies, if it does nothing else."""
    if isinstance(step, Kernel) and step.defines and len(step.exprs) == 2 and step.loads and is_direct(step.loads[0]):
        source, target = step.loads[0].attr, step.effects[0].attr.access
        same = source.buffer.dense and source.position == target.position and alike(source.buffer, target.buffer, facts)
        return source if same or source.flat() == target.flat() else None
    return None


def same_size(a: Buffer, b: Buffer, facts: Facts) -> bool:
    sizes = [[facts.find(size) for size in buffer.shape if facts.find(size) != 1] for buffer in (a, b)]
    return a.dtype == b.dtype and facts.find(product(sizes[0])) == facts.find(product(sizes[1]))


def skip_copies(steps: Sequence[Step], depth: int, facts: Facts) -> list[Step]:
    """Where a copy is the last use of its source, or neither changes afterwards, let the two share memory."""
    last_write, last_read = _last(steps, "writes"), _last(steps, "reads")
    result = []
    for position, step in enumerate(steps):
        if (access := copied(step, facts)) is not None:
            source, target = access.buffer.root, step.writes[0].root
            ours = source.kind == "temporary" and source.depth == depth and same_size(source, target, facts)
            if ours and last_write.get(source, -1) < position:
                if last_write[target] == position or last_read[source] == position:
                    source.parent = target
                    last_read[target] = max(last_read[source], last_read.get(target, -1))
                    continue
        result.append(step)
    return result
