"""The steps of a shape-free program: kernels, loops and row chains. Library calls are in routines.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgraph.dim import Dim
from symgraph.dtype import BOOL
from symgraph.errors import Blamed
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, Operands, postorder
from symgraph.kernel.view import Buffer, Touch, View


class Failure(NamedTuple):
    """What to raise when a kernel's check fails. `message` may hold a `{}` for each of its two values."""

    kind: type[Exception]
    message: str
    node: Blamed | None


class Assertion(Expr):
    """A `check`. In a kernel that is made from launches, `failure` is the code that their plan gave it."""

    __slots__ = ("failure",)

    def __init__(self, failure: Failure | int, args: Operands) -> None:
        self.op = opcodes.CHECK
        self.dtype = BOOL
        self.args = args
        self.failure = failure

    def _with_args(self, args: Operands) -> Expr:
        return Assertion(self.failure, args)


class Step:
    """`reads` and `writes` list buffers; `nodes` are the graph nodes that the step computes."""

    reads: list[Buffer]
    writes: list[Buffer]
    nodes: list[Blamed | None]
    can_fail = False
    commits = False  # it runs after everything that can fail, and may overwrite a shared variable
    stays_apart = False  # it joins no pass or chain


class Kernel(Step):
    """`effects`, its statements, run once at each point of `extents`, in any order of points.

    `defines` is set when the only effect gives every element of that buffer its value.
    `explicit` kernels have their own control flow, and are never fused. `trips` is about how often their longest
    loop runs at each point, if that was said.
    """

    def __init__(
        self,
        extents: Sequence[Dim],
        effects: Sequence[Expr],
        nodes: Iterable[Blamed | None],
        defines: Buffer | None = None,
        explicit: bool = False,
        trips: Dim | None = None,
    ) -> None:
        self.extents = tuple(extents)
        self.effects = list(effects)
        self.nodes = list(dict.fromkeys(nodes))
        self.defines = defines
        self.explicit = self.stays_apart = explicit
        self.trips = trips
        self.exprs = postorder(self.effects)
        impure = [expr for expr in self.exprs if not expr.op.is_pure]
        if len([expr for expr in impure if expr.op.is_statement]) > len(self.effects):
            raise ValueError("A loop counter, local or `read` of one kernel is used in another. Store it in an array.")
        self.loads = [expr for expr in impure if isinstance(expr, Touch) and expr.op.reads]
        self.stores = [expr for expr in self.effects if isinstance(expr, Touch) and expr.op.writes]
        self.loads_and_stores = self.loads + self.stores
        scattered = [store.access.buffer for store in self.stores if store.op is opcodes.SCATTER]
        self.scatters = bool(scattered)
        self.reads = [load.access.buffer for load in self.loads] + scattered
        self.writes = [store.access.buffer for store in self.stores]
        self.can_fail = any(effect.op is opcodes.CHECK for effect in self.effects)


class Loop(Step):
    """`body`, `count` times, but not once the bool `stop` is true. Its counter is the axis `-depth`.

    With a count of 1 that makes a branch. In any longer loop, `stop` must start out false.
    The last `carries` steps of the body only copy new values over the loop's state.
    The runs of a `parallel` loop may take place at once, on different threads.
    """

    def __init__(
        self,
        count: Dim,
        body: list[Step],
        depth: int,
        stop: View | None,
        node: Blamed | None,
        carries: int = 0,
        parallel: bool = False,
        at_most_once: bool = False,
    ) -> None:
        self.count = count
        self.body = body
        self.depth = depth
        self.stop = stop
        self.nodes = [node]
        self.carries = carries
        self.parallel = parallel
        self.reads = self._outer(buffer for step in body for buffer in step.reads)
        self.writes = self._outer(buffer for step in body for buffer in step.writes)
        if stop is not None:
            self.reads.append(stop.buffer)
        self.at_most_once = at_most_once
        self.can_fail = not at_most_once or any(step.can_fail for step in body)  # a true loop can be interrupted

    def _outer(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        return [buffer for buffer in dict.fromkeys(buffers) if buffer.root.depth < self.depth]


class Chain(Step):
    """Kernels whose axis 0 walks the same rows, and that pass values only within a row.

    A device may take a few rows through all of them at a time, and keep only those rows of the `private` buffers.
    A row may also be a position along up to `row_axes` leading axes together.
    """

    def __init__(self, kernels: list[Kernel]) -> None:
        self.kernels = kernels
        self.private: list[Buffer] = []
        self.row_axes = 1
        self.reads = [buffer for kernel in kernels for buffer in kernel.reads]
        self.writes = [buffer for kernel in kernels for buffer in kernel.writes]
        self.nodes = list(dict.fromkeys(node for kernel in kernels for node in kernel.nodes))
        self.can_fail = any(kernel.can_fail for kernel in kernels)


def leaves(steps: Iterable[Step]) -> list[Step]:
    """The kernels and calls among `steps`, with loops and chains opened."""
    found = []
    stack = list(steps)[::-1]
    while stack:
        step = stack.pop()
        if isinstance(step, Loop):
            stack += reversed(step.body)
        elif isinstance(step, Chain):
            stack += reversed(step.kernels)
        else:
            found.append(step)
    return found
