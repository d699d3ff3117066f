"""A loop as a device's own repeated steps, which needs every size in its body to be the same at each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph import dim
from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.kernel.expr import Affine
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.ifelse import IfElse, demands
from symgraph.ops.math import switch
from symgraph.ops.scan.body import Body
from symgraph.ops.subtensor import ARRAY, SCALAR, Cut, Indexing, Reading, reader, writer

SHORT = "a sequence has {} elements, but the loop takes {} steps."
RESHAPED = "%s has shape {}, but a step changes that to {}."


class Steady(NamedTuple):
    """A body whose sizes do not vary by step, and those of its constants whose values decide them."""

    body: Body
    nodes: list[Apply]
    sizes: set[Variable]


def steady_form(body: Body) -> Steady | None:
    """The body with its varying indices as gathers and its cheap branches as switches; None if sizes still vary."""
    nodes = toposort(body.outputs)
    lazy = demands(nodes, body.outputs)
    eager = all(isinstance(node.op, Elemwise | DimShuffle | IfElse) or _reads_shape(node) for node in lazy)
    new: dict[Variable, Any] = {}
    varying = {*body.carries, *body.elements}
    for node in nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if isinstance(node.op, IfElse) and eager and _same_shapes(node):
            count = len(node.outputs)
            outputs = [switch(inputs[0], *inputs[1 + k :: count]) for k in range(count)]
        elif isinstance(node.op, Indexing) and any(node.inputs[k] in varying for k in node.op.size_inputs(node)):
            outputs = _gather(node, varying).make_node(*inputs).outputs
        else:
            outputs = node.outputs if inputs == node.inputs else node.clone_with_new_inputs(inputs).outputs
        new.update(zip(node.outputs, outputs, strict=True))
        if not _reads_shape(node) and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    body = body.with_graph(body.inputs, [new.get(x, x) for x in body.outputs])
    nodes = toposort(body.outputs)
    sizes = [node.inputs[k] for node in nodes for k in node.op.size_inputs(node)]
    sources = {*sizes, *(x for node in toposort(sizes, skip=_reads_shape) for x in node.inputs)}
    if any(isinstance(node.op, IfElse) for node in nodes) or not sources.isdisjoint((*body.carries, *body.elements)):
        return None
    return Steady(body, nodes, sources.intersection(body.constants))


def _reads_shape(node: Apply) -> bool:
    return node.op.reads_shape_only


def _gather(node: Apply, varying: set[Variable]) -> Indexing:
    """The node's op, taking each integer that varies as an array of rank 0."""
    op, entries = node.op, []
    indices = iter(node.inputs[op.first_index :])
    for entry in op.idx_list:
        taken = [next(indices) for part in (entry if isinstance(entry, Cut) else [entry]) if isinstance(part, str)]
        entries.append(ARRAY if entry == SCALAR and taken[0] in varying else entry)
    return reader(entries) if isinstance(op, Reading) else writer(entries, op.set_instead_of_inc)


def _same_shapes(node: Apply) -> bool:
    """Whether the two branches are known to give equal shapes."""

    def alike(x: Any) -> set[Variable]:
        def differs(other: Apply) -> bool:
            return not isinstance(other.op, Elemwise) or other.outputs[0].broadcastable != x.broadcastable

        found = {x, *(v for other in toposort([x], skip=differs) for v in other.inputs)}
        return {v for v in found if v.broadcastable == x.broadcastable}

    if not all(getattr(x.type, "dense", False) and x.type.device is None for x in node.inputs):
        return False
    pairs = [node.inputs[1 + k :: len(node.outputs)] for k in range(len(node.outputs))]
    return node.op.live is not None or all(all(a.broadcastable) or alike(a) & alike(b) for a, b in pairs)


def count_steps(ctx: Lowering, steps: Variable, sequences: Sequence[View]) -> Any:
    count = ctx.natural(ctx.size(steps))
    for sequence in sequences:
        count = ctx.same(sequence.shape[0], count, SHORT, sequence.shape[0], count)
    return count


def lower_loop(ctx: Lowering, node: Apply, views: Sequence[Any]) -> list[View]:
    op, body = node.op, node.op.steady.body
    starts, sequences, constants = body.split_inputs(views)
    count = count_steps(ctx, node.inputs[0], sequences)
    outer = body.split_inputs(node.inputs[1:])[2]
    constants = [x if view is None else view for x, view in zip(outer, constants, strict=True)]
    states = [ctx.copy(start) for start in starts]
    stop = None if body.stop is None else ctx.full((), False, "bool")
    stacks = _Stacks(ctx, op, count, states)
    earlier = set(ctx.facts.checks)

    carried: list[tuple[View, View]] = []
    with ctx.loop(count, stop, carried) as counter:
        row = counter.times(-1).plus(Affine(count - 1)) if op.reverse else counter
        given = [*states, *(sequence.pick(0, row) for sequence in sequences), *constants]
        updates, values, flag = body.split_outputs(ctx.inline(body.inputs, body.outputs, given))
        for carry, state, update in zip(body.carries, states, updates, strict=True):
            for old, new in zip(state.shape, update.shape, strict=True):
                ctx.same(old, new, reshaped(carry), state.shape, update.shape)
            carried.append((state, update))
        results = [stacks.store(k, value, row, updates) for k, value in enumerate(values)]
        if stop is not None:
            ctx.assign(stop, flag)
    stacks.prepare()
    # A body that never runs may index an empty array.
    for holds, check in list(ctx.facts.checks.items()):
        if check.kind is IndexError and holds not in earlier:
            del ctx.facts.checks[holds]
            ctx.facts.require(check._replace(holds=holds + dim.equal(count, 0)))
    return [*states, *results]


def reshaped(carry: Variable) -> str:
    return RESHAPED % str(carry).replace("{", "{{").replace("}", "}}")


class _Stacks:
    """Gives each stacked value its memory, which lasts beyond the loop although its shape is found inside."""

    def __init__(self, ctx: Lowering, op: Any, count: Any, states: Sequence[View]) -> None:
        self.ctx, self.op, self.body, self.count, self.states = ctx, op, op.steady.body, count, states
        self.depth = ctx.depth
        self.histories: dict[int, View] = {}  # by carry: all its values, from before the first step to after the last
        self.unfilled: list[View] = []

    def _allocate(self, rows: Any, like: View) -> View:
        stack = self.ctx.empty((rows, *like.shape), like.dtype)
        stack.buffer.depth = self.depth
        return stack

    def store(self, position: int, value: View, row: Affine, updates: Sequence[View]) -> View:
        """Keep one step's `value`, and return the whole stack."""
        ctx, body, variable = self.ctx, self.body, self.body.stacked[position]
        if position in self.op.last:
            if variable in body.updates:
                last = self.states[body.updates.index(variable)]
            else:
                last = self._allocate(1, value).pick(0, 0)
                ctx.assign(last, value)
            return last.broadcast((dim.minimum(self.count, 1), *last.shape))
        for k, pair in enumerate(zip(body.carries, body.updates, strict=True)):
            # A state's values before and after each step are two windows on one array.
            if variable in pair and set(pair) <= set(body.stacked) and body.stop is None and not self.op.reverse:
                if k not in self.histories:
                    self.histories[k] = self._allocate(self.count + 1, value)
                    ctx.assign(self.histories[k].pick(0, row.plus(Affine(1))), updates[k])
                return self.histories[k].narrow(0, pair.index(variable), self.count)
        stack = self._allocate(self.count, value)
        ctx.assign(stack.pick(0, row), value)
        self.unfilled += [] if body.stop is None else [stack]
        return stack

    def prepare(self) -> None:
        """Write, ahead of the loop that has just been emitted, the rows that it may not."""
        ctx = self.ctx
        loop = ctx.steps.pop()
        for k, history in self.histories.items():
            ctx.assign(history.pick(0, 0), self.states[k])
        for stack in self.unfilled:
            ctx.assign(stack, ctx.full((), 0, stack.dtype).broadcast(stack.shape))
        ctx.steps.append(loop)
