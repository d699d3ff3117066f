"""A loop as a device's own repeated steps, which needs every size in its body to be the same at each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.walk import ancestors
from symgraph.kernel.expr import Affine
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import Alloc
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.guards import may_share_arrays, schedule
from symgraph.ops.ifelse import IfElse, demands
from symgraph.ops.math import switch
from symgraph.ops.methods import Tensor
from symgraph.ops.reduce import Reduction
from symgraph.ops.scan.body import Body, dependents
from symgraph.ops.shape import WithSizes
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.subtensor import ARRAY, SCALAR, Cut, Indexing, Writing, reader, writer
from symgraph.ops.type import is_tensor, shapes_agree

if TYPE_CHECKING:
    from symgraph.ops.scan.op import Scan

SHORT = "a sequence has {} elements, but the loop takes {} steps."
RESHAPED = "%s has shape {}, but a step changes that to {}."


def reshaped(carry: Variable | str) -> str:
    """The message for a state whose shape changes, with a `{}` for each shape."""
    return RESHAPED % str(carry).replace("{", "{{").replace("}", "}}")


class Steady(NamedTuple):
    """A body that a device can run, and those of its inputs whose values decide sizes."""

    body: Body
    nodes: list[Apply]
    sizes: set[Variable]


def _device_form(body: Body, branches: bool = False) -> Steady | None:
    """The body with its varying indices as gathers and its cheap branches as switches. Others need `branches`.

    A switch computes both its branches, so may fail in one that the loop would skip. See `link/speculation.py`.
    """
    body = _straightened(body)
    nodes = toposort(body.outputs)
    choices = [node for node in nodes if isinstance(node.op, IfElse)]
    if choices and not (branches and all(map(may_share_arrays, choices)) and schedule(nodes, body.outputs)):
        return None
    sizes = _size_operands(nodes)
    sources = set(sizes)
    for node in toposort(sizes, skip=lambda node: node.op.reads_shape_only):
        if len(node.outputs) > 1 or isinstance(node.op, IfElse):  # sizes are worked out one value at a time
            return None
        sources.update(node.inputs)
    return Steady(body, nodes, sources.intersection(body.inputs))


def _size_operands(nodes: Sequence[Apply]) -> list[Variable]:
    return [node.inputs[k] for node in nodes if not isinstance(node.op, IfElse) for k in node.op.size_inputs(node)]


def steady_form(body: Body, branches: bool = False) -> Steady | None:
    """The body for a device, if only constants decide its sizes. With `branches`, the device may have to skip nodes."""
    form = _device_form(body, branches)
    return form if form is not None and form.sizes.issubset(form.body.constants) else None


def varying_form(body: Body) -> Steady | None:
    """The body for a device, if single integers that differ by step decide its sizes too."""
    form = _device_form(body)
    if form is None or form.sizes.issubset(form.body.constants):
        return None
    for x in form.sizes.difference(form.body.constants):
        if not (is_tensor(x) and x.type.element.is_integer and all(x.broadcastable)):
            return None
    return form


def _straightened(body: Body) -> Body:
    nodes = toposort(body.outputs)
    by_step = dependents(body.outputs, [*body.carries, *body.elements])
    cheap_branches = all(_is_cheap(node, by_step) for node in demands(nodes, body.outputs))
    like_states = _like_states(body)
    new: dict[Variable, Variable] = {}
    varying = {*body.carries, *body.elements}
    for node in nodes:
        op = node.op
        inputs = [new.get(x, x) for x in node.inputs]
        outputs: Sequence[Variable] = node.outputs
        if isinstance(op, IfElse) and cheap_branches and _same_shapes(op, node, like_states):
            outputs = [switch(inputs[0], *inputs[1 + k :: op.n_outs]) for k in range(op.n_outs)]
        elif isinstance(op, Indexing) and any(node.inputs[k] in varying for k in node.op.size_inputs(node)):
            outputs = _gather(op, node, varying).make_node(*inputs).outputs
        elif inputs != node.inputs:
            outputs = node.clone_with_new_inputs(inputs).outputs
        new.update(zip(node.outputs, outputs, strict=True))
        if not op.reads_shape_only and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return body.with_graph(body.inputs, [new.get(x, x) for x in body.outputs])


def _is_cheap(node: Apply, by_step: set[Variable]) -> bool:
    """Whether the node may as well run although its branch is not taken."""
    if node.outputs[0] not in by_step:  # it runs once
        return True
    if isinstance(node.op, Indexing):  # a branch often guards an index that varies
        return by_step.isdisjoint(node.inputs[node.op.first_index :])
    if isinstance(node.op, WithSizes):
        return _may_have_one_shape(node.inputs[0], node.out)
    return isinstance(node.op, Elemwise | DimShuffle | IfElse | Reduction | Alloc) or node.op.reads_shape_only


def _may_have_one_shape(a: Variable, b: Variable) -> bool:
    return is_tensor(a) and is_tensor(b) and shapes_agree(a.type.shape, b.type.shape)


def _gather(op: Indexing, node: Apply, varying: set[Variable]) -> Indexing:
    """The node's op, taking each integer that varies as an array of rank 0."""
    indices = iter(node.inputs[op.first_index :])
    entries = []
    for entry in op.idx_list:
        parts = entry if isinstance(entry, Cut) else [entry]
        taken = [next(indices) for part in parts if isinstance(part, str)]
        entries.append(ARRAY if entry == SCALAR and taken[0] in varying else entry)
    return writer(entries, op.set_instead_of_inc, op.exact) if isinstance(op, Writing) else reader(entries)


def _like_states(body: Body) -> set[Variable]:
    """Variables that must have the shape of a state, at each step that computes them."""
    return {x for update in body.updates if is_tensor(update) for x in _shaped_like(update)}


def _same_shapes(op: IfElse, node: Apply, like_states: set[Variable]) -> bool:
    """Whether the two branches, where they are taken, are known to give equal shapes."""
    values = [x for x in node.inputs if is_tensor(x) and x.type.device is None]
    if len(values) < len(node.inputs):
        return False
    pairs = [values[1 + k :: op.n_outs] for k in range(op.n_outs)]
    if not all(_may_have_one_shape(a, b) for a, b in pairs):
        return False
    if op.live is not None:
        return True
    return all(out in like_states or _have_one_shape(*pair) for out, pair in zip(node.outputs, pairs, strict=True))


def _have_one_shape(a: Tensor, b: Tensor) -> bool:
    if a.type.shape == b.type.shape and None not in a.type.shape:
        return True
    return not _shaped_like(a).isdisjoint(_shaped_like(b))


def _shaped_like(x: Tensor) -> set[Variable]:
    """Variables under `x` that must have its shape."""

    def may_differ(node: Apply) -> bool:
        return not isinstance(node.op, Elemwise | WithSizes) or pattern_of(node.out) != x.broadcastable

    found = {x, *(variable for node in toposort([x], skip=may_differ) for variable in node.inputs)}
    return {variable for variable in found if pattern_of(variable) == x.broadcastable}


def lower_loop(ctx: Lowering, op: Scan, node: Apply, views: Sequence[View | None]) -> list[View]:
    """The final states and the stacks, given a view of each input after the number of steps."""
    form = op.repeatable
    assert form is not None
    body = form.body
    given = body.split_inputs(views)
    sequences = _present(given.elements)
    count = ctx.natural(ctx.size(node.inputs[0]))
    for sequence in sequences:
        count = ctx.same(sequence.shape[0], count, SHORT, sequence.shape[0], count)
    # A constant that decides sizes has no view, and is passed on as the variable that it is.
    outer = body.split_inputs(node.inputs[1:]).constants
    constants = [x if view is None else view for x, view in zip(outer, given.constants, strict=True)]
    states = [ctx.copy(start) for start in _present(given.carries)]
    stop = None if body.stop is None else ctx.full((), False, "bool")
    stacks = _Stacks(ctx, op, body, count, states)
    earlier_checks = set(ctx.facts.checks)
    invariants = _invariants(form)
    constants += ctx.inline(body.constants, invariants, constants) if invariants else []

    carried: list[tuple[View, View]] = []
    with ctx.loop(count, stop, carried) as counter:
        row = counter.times(-1).plus(Affine(count - 1)) if op.reverse else counter
        elements = [sequence.pick(0, row) for sequence in sequences]
        values = ctx.inline([*body.inputs, *invariants], body.outputs, [*states, *elements, *constants])
        step = body.split_outputs(values)
        for carry, state, update in zip(body.carries, states, step.updates, strict=True):
            for old, new in zip(state.shape, update.shape, strict=True):
                ctx.same(old, new, reshaped(carry), state.shape, update.shape)
            carried.append((state, update))
        results = [stacks.store(k, value, row, step.updates) for k, value in enumerate(step.stacked)]
        if stop is not None and step.stop is not None:
            ctx.assign(stop, step.stop)
    stacks.prepare()
    _excuse_index_checks(ctx, earlier_checks, count)
    return [*states, *results]


def _invariants(steady: Steady) -> list[Variable]:
    """The values that the body computes, but that a device can compute ahead of the loop. Sizes are not among them."""
    body = steady.body
    by_step = dependents(body.outputs, [*body.carries, *body.elements])
    read = [x for node in steady.nodes if node.outputs[0] in by_step for x in node.inputs]
    invariants = [x for x in dict.fromkeys(read) if x.owner is not None and x not in by_step]
    for_sizes = set(ancestors(_size_operands(steady.nodes)))
    return [x for x in invariants if x not in for_sizes]


def _present(views: Sequence[View | None]) -> list[View]:
    """Carries and sequences never decide sizes, so each has a view."""
    return [view for view in views if view is not None]


def _excuse_index_checks(ctx: Lowering, earlier: set[Dim], count: Dim) -> None:
    """A body that never runs may index an empty array."""
    for holds, check in list(ctx.facts.checks.items()):
        if check.kind is IndexError and holds not in earlier:
            del ctx.facts.checks[holds]
            ctx.facts.require(check._replace(holds=holds + dim.equal(count, 0)))


class _Stacks:
    """Gives each stacked value its memory, which lasts beyond the loop although its shape is found inside."""

    def __init__(self, ctx: Lowering, op: Scan, body: Body, count: Dim, states: Sequence[View]) -> None:
        self.ctx = ctx
        self.op = op
        self.body = body
        self.count = count
        self.states = states
        self.depth = ctx.depth
        self.histories: dict[int, View] = {}  # by carry: all its values, from before the first step to after the last
        self.unfilled: list[View] = []

    def _allocate(self, rows: Dim, like: View) -> View:
        stack = self.ctx.empty((rows, *like.shape), like.dtype)
        stack.buffer.depth = self.depth
        return stack

    def store(self, position: int, value: View, row: Affine, updates: Sequence[View]) -> View:
        """Keep one step's `value`, and return the whole stack."""
        body = self.body
        variable = body.stacked[position]
        if position in self.op.last:
            return self._store_last(variable, value)
        if body.stop is None and not self.op.reverse:
            # A state's values before and after each step are two windows on one array.
            for k, pair in enumerate(zip(body.carries, body.updates, strict=True)):
                if variable in pair and set(pair) <= set(body.stacked):
                    if k not in self.histories:
                        self.histories[k] = self._allocate(self.count + 1, value)
                        self.ctx.assign(self.histories[k].pick(0, row.plus(Affine(1))), updates[k])
                    return self.histories[k].narrow(0, pair.index(variable), self.count)
        stack = self._allocate(self.count, value)
        self.ctx.assign(stack.pick(0, row), value)
        if body.stop is not None and not self.op.trimmed:  # the linker cuts a trimmed stack
            self.unfilled.append(stack)
        return stack

    def _store_last(self, variable: Variable, value: View) -> View:
        if variable in self.body.updates:
            last = self.states[self.body.updates.index(variable)]
        else:
            last = self._allocate(1, value).pick(0, 0)
            self.ctx.assign(last, value)
        return last.broadcast((dim.minimum(self.count, 1), *last.shape))

    def prepare(self) -> None:
        """Write, ahead of the loop that has just been emitted, the rows that it may not."""
        ctx = self.ctx
        loop = ctx.steps.pop()
        for k, history in self.histories.items():
            ctx.assign(history.pick(0, 0), self.states[k])
        for stack in self.unfilled:
            ctx.assign(stack, ctx.full((), 0, stack.dtype).broadcast(stack.shape))
        ctx.steps.append(loop)
