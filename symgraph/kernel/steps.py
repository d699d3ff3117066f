"""The steps of a shape-free program: kernels, library calls, loops and row chains."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symgraph.dim import Dim
from symgraph.kernel.expr import Expr, postorder
from symgraph.kernel.view import Access, Buffer, View

READS = ("load", "read")  # a `read` keeps its place among a kernel's statements; a `load` may move
WRITES = ("store", "scatter", "reduce")


class Write(NamedTuple):
    """The `attr` of a store, scatter or reduce. Their operands are (offset, mask, value)."""

    access: Access
    combine: str | None = None


class Failure(NamedTuple):
    """What to raise when a kernel's check fails. `message` may hold a `{}` for each of its two values."""

    kind: type[Exception]
    message: str
    node: Any


class Step:
    """`reads` and `writes` list buffers; `nodes` are the graph nodes that the step computes."""

    reads: list[Buffer]
    writes: list[Buffer]
    nodes: list[Any]
    can_fail = False
    commits = False  # it runs after everything that can fail, and may overwrite a shared variable


class Kernel(Step):
    """`effects` run once at each point of `extents`, in any order of points.

    `defines` is set when the only effect gives every element of that buffer its value.
    `explicit` kernels have their own control flow, and are never fused.
    """

    def __init__(
        self,
        extents: Sequence[Dim],
        effects: Sequence[Expr],
        nodes: Iterable[Any],
        defines: Buffer | None = None,
        explicit: bool = False,
    ) -> None:
        self.extents, self.effects, self.nodes = tuple(extents), list(effects), list(dict.fromkeys(nodes))
        self.defines, self.explicit = defines, explicit
        self.exprs = postorder(effects)
        self.loads = [expr for expr in self.exprs if expr.op in READS]
        self.stores = [expr for expr in self.effects if expr.op in WRITES]
        self.reads = [load.attr.buffer for load in self.loads]
        self.reads += [store.attr.access.buffer for store in self.stores if store.op == "scatter"]
        self.writes = [store.attr.access.buffer for store in self.stores]
        self.can_fail = any(expr.op == "check" for expr in self.effects)

    def touches(self) -> Iterable[tuple[Access, Expr]]:
        yield from ((load.attr, load) for load in self.loads)
        yield from ((store.attr.access, store) for store in self.stores)


def is_direct(touch: Expr) -> bool:
    """Whether a load or store goes to exactly the element that its Access names."""
    return touch.op in ("load", "store") and touch.args[0] is None and touch.args[1] is None


class Loop(Step):
    """`body`, `count` times, or until it leaves the bool `stop` true. Its counter is the axis `-depth`.

    The last `carries` steps of the body only copy new values over the loop's state.
    Runs that are `apart` may take place at once, on different threads.
    """

    def __init__(
        self,
        count: Dim,
        body: list[Step],
        depth: int,
        stop: View | None,
        node: Any,
        carries: int = 0,
        apart: bool = False,
    ) -> None:
        self.carries, self.apart = carries, apart
        self.count, self.body, self.depth, self.stop, self.nodes = count, body, depth, stop, [node]
        self.reads = list(dict.fromkeys(b for step in body for b in step.reads if b.root.depth < depth))
        self.writes = list(dict.fromkeys(b for step in body for b in step.writes if b.root.depth < depth))
        self.reads += [] if stop is None else [stop.buffer]
        self.can_fail = True  # it can be interrupted


class Chain(Step):
    """Kernels whose axis 0 walks the same rows, and that pass values only within a row.

    A device may take a few rows through all of them at a time, and keep only those rows of the `private` buffers.
    """

    def __init__(self, kernels: list[Kernel]) -> None:
        self.kernels = kernels
        self.private: list[Buffer] = []
        self.reads = [buffer for kernel in kernels for buffer in kernel.reads]
        self.writes = [buffer for kernel in kernels for buffer in kernel.writes]
        self.nodes = list(dict.fromkeys(node for kernel in kernels for node in kernel.nodes))
        self.can_fail = any(kernel.can_fail for kernel in kernels)


def leaves(steps: Iterable[Step]) -> list[Step]:
    """The kernels and calls among `steps`, with loops and chains opened."""
    found, stack = [], list(steps)[::-1]
    while stack:
        step = stack.pop()
        if isinstance(step, Loop | Chain):
            stack += reversed(step.body if isinstance(step, Loop) else step.kernels)
        else:
            found.append(step)
    return found
