"""Take out of loops what need not be in them. Each rule is one pass over the graph's loops, in the order below."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable, building, toposort
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.graph.walk import ancestors, substitute
from symgraph.ops import math
from symgraph.ops.dot import Dot
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.ifelse import IfElse, demands
from symgraph.ops.scan.body import cut_invariants, dependents, is_number
from symgraph.ops.scan.op import Scan, StepRows
from symgraph.ops.shape import Shape_i, patternbroadcast
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import SCALAR, Cut, Subtensor
from symgraph.opt.engine import optimize
from symgraph.opt.folding import SIMPLIFY
from symgraph.opt.loops.batching import batched, can_batch, summed_products
from symgraph.opt.loops.draft import Draft
from symgraph.opt.match import made_by
from symgraph.opt.registry import rewrite

Rule = Callable[[FunctionGraph, Apply], Sequence[Any] | None]


def _loops(fgraph: FunctionGraph) -> Iterator[Apply]:
    """Readers come first: what a gradient's loop stops reading, the forward loop can stop keeping."""
    if any(isinstance(node.op, Scan) for node in fgraph.apply_nodes):
        for node in reversed(fgraph.toposort()):
            if isinstance(node.op, Scan) and node in fgraph.apply_nodes:
                building.line = node.line
                yield node


def _replace(fgraph: FunctionGraph, node: Apply, outputs: Sequence[Any], name: str) -> None:
    for old, new in zip(node.outputs, outputs, strict=True):
        if fgraph.clients.get(old):
            fgraph.replace(old, new, name)


def loop_rule(phase: str, name: str, *tags: str) -> Callable[[Rule], Rule]:
    """Register a function that gives new outputs for a Scan node, or None. Unused outputs may be None."""

    def register(rule: Rule) -> Rule:
        @rewrite(None, phase, tags=["scan", *tags], name=name)
        def sweep(fgraph: FunctionGraph) -> None:
            for node in _loops(fgraph):
                if (outputs := rule(fgraph, node)) is not None:
                    _replace(fgraph, node, outputs, name)

        return rule

    return register


def _used(fgraph: FunctionGraph, node: Apply) -> tuple[list[Any], list[Any]]:
    """The carries whose final values are read, and the body's variables whose stacks are."""
    body = node.op.body
    finals, stacks, _ = body.split_outputs([bool(fgraph.clients[out]) for out in node.outputs])
    return (
        [x for x, used in zip(body.carries, finals, strict=True) if used],
        [x for x, used in zip(body.stacked, stacks, strict=True) if used],
    )


@rewrite([IfElse], *SIMPLIFY, tags=["ifelse"])
def ifelse_constant_condition(fgraph: FunctionGraph, node: Apply) -> Any:
    condition = uniform_value(node.inputs[0])
    return None if condition is None else [node.inputs[k] for k in node.op.lazy_inputs(node, [condition])[1:]]


@rewrite(None, "stabilize", tags=["scan", "fast_compile"])
def scan_merge(fgraph: FunctionGraph) -> None:
    """Loops that differ only in what they stack are one. A gradient makes such a twin of the forward loop."""
    twins: dict[Any, list[Apply]] = {}
    for node in _loops(fgraph):
        if not node.op.last:
            twins.setdefault((node.op.body._replace(stacked=()), node.op.reverse, *node.inputs), []).append(node)
    for nodes in twins.values():
        if len(nodes) > 1:
            building.line, drafts = nodes[0].line, list(map(Draft, nodes))
            results = drafts[0].build(drafts[0].body.carries, [x for node in nodes for x in _used(fgraph, node)[1]])
            for node, draft in zip(nodes, drafts, strict=True):
                _replace(fgraph, node, draft.outputs(*results), "scan_merge")


def _with_optimized_body(fgraph: FunctionGraph, node: Apply, phases: Sequence[str]) -> list[Any]:
    body, line = node.op.body, node.line
    inner = FunctionGraph(body.inputs, body.outputs)
    if fgraph.on_inner:
        fgraph.on_inner(inner)
    optimize(inner, fgraph.query, phases)
    building.line = line
    return node.op.but(body=body.with_graph(inner.inputs, inner.outputs)).make_node(*node.inputs).outputs


def _drop_unused(fgraph: FunctionGraph, node: Apply) -> Any:
    """Drop unused outputs and inputs, pass each input once, and let the body see the numbers among its constants."""
    draft, same = Draft(node), {}
    first: dict[Any, Any] = {}
    for x in (*draft.body.elements, *draft.body.constants):
        outer, is_element = draft.outer[x], x in draft.elements
        same[x] = outer if is_number(outer) and not is_element else first.setdefault((outer, is_element), x)
    return draft.outputs(*draft.build(*_used(fgraph, node), {x: y for x, y in same.items() if x is not y}))


loop_rule("stabilize", "scan_remove_unused", "fast_compile")(_drop_unused)


@loop_rule("stabilize", "scan_simplify_body", "fast_compile")
def _simplify_body(fgraph: FunctionGraph, node: Apply) -> Any:
    return _with_optimized_body(fgraph, node, ["shape", "canonicalize", "stabilize"])


@loop_rule("stabilize", "scan_pushout_invariants", "scan_pushout")
def _hoist_invariants(fgraph: FunctionGraph, node: Apply) -> Any:
    old = node.op.body
    body, invariants = cut_invariants(old)
    moving = len(node.inputs) - len(old.constants)
    outer = dict(zip(old.constants, node.inputs[moving:], strict=True))
    constants = substitute(invariants, outer, copy_all=True)
    return node.op.but(body=body).make_node(*node.inputs[:moving], *constants).outputs


def _only_last_is_read(fgraph: FunctionGraph, stack: Variable, count: Variable | None) -> bool:
    """`count` is the number of steps taken by a loop that can stop, whose stacks are read through `[:count]`."""
    for reader, _ in fgraph.clients[stack]:
        op = None if reader is OUTPUT else reader.op
        if isinstance(op, Subtensor) and count is not None:
            if op.idx_list != (Cut(None, SCALAR),) or reader.inputs[1] is not count:
                return False
            if not _only_last_is_read(fgraph, reader.out, None):
                return False
        elif not (isinstance(op, Subtensor) and op.idx_list[:1] == (-1,)) and not (isinstance(op, Shape_i) and op.i):
            return False
    return True


@loop_rule("stabilize", "scan_save_mem", "scanOp_save_mem")
def _keep_last(fgraph: FunctionGraph, node: Apply) -> Any:
    """Where only the last step's value is read, keep no others."""
    body = node.op.body
    count = None if body.stop is None else node.outputs[0]
    stacks = list(zip(body.stacked, node.outputs[len(body.carries) :], strict=True))
    whole = {x for x, stack in stacks if node.op.reverse or not _only_last_is_read(fgraph, stack, count)}
    last = [k for k, x in enumerate(body.stacked) if x not in whole]
    return node.op.but(last=last).make_node(*node.inputs).outputs if last else None


def _terms(total: Any, readers: Counter[Variable]) -> list[Any]:
    """The terms of a sum whose partial sums nothing else reads."""
    terms, stack = [], [total]
    while stack:
        parts = made_by(x := stack.pop(), math.plus)
        if parts and readers[x] == 1 and x.type == total.type:
            stack += parts
        else:
            terms.append(x)
    return terms


def _factors(term: Any) -> Sequence[Any]:
    """The two matrices of which `term` is the product, counting a column times a row; else nothing."""
    if term.ndim != 2 or any(term.broadcastable):
        return ()
    column_first = sorted(made_by(term, math.times) or (), key=lambda x: x.broadcastable)
    if [(x.dtype, *x.broadcastable) for x in column_first] == [(term.dtype, False, True), (term.dtype, True, False)]:
        return column_first
    return made_by(term, Dot) or ()


def _take_products(draft: Draft, varying: set[Variable], stateful: set[Variable]) -> dict[Any, list[Any]]:
    """Remove the matrix products from the carries that only total them. Returns each such carry's factors.

    One factor must come from sequences, so that stacking the other takes no more than the order of memory in use.
    """
    body = draft.body
    readers = Counter([*body.outputs, *(x for node in toposort(body.outputs) for x in node.inputs)])
    products: dict[Any, list[Any]] = {}
    for carry, update in draft.updates.items():
        if readers[carry] == 1 and carry in (terms := _terms(update, readers)):
            for term in list(terms):
                factors = _factors(term) if term.type == carry.type else ()
                if factors and varying.issuperset(factors) and not stateful.issuperset(factors):
                    products.setdefault(carry, []).append(factors)
                    terms.remove(term)
            if carry in products:
                draft.updates[carry] = math.add(*terms)
    return products


def _tail(stacked: Sequence[Any], inside: Sequence[Any], varying: set[Variable], stateful: set[Variable]) -> set[Any]:
    """The products with constants that are only stacked, and what follows them. `inside` must stay in the loop."""
    nodes, stays = toposort(stacked), set(ancestors(inside))
    for node in reversed(nodes):
        if not stays.isdisjoint(node.outputs) or not can_batch(node, varying):
            stays.update(node.inputs, node.outputs)
    tail: set[Any] = set()
    for node in nodes:
        if (out := node.outputs[0]) not in stays and out in stateful:
            if isinstance(node.op, Dot) or not tail.isdisjoint(node.inputs):
                tail.add(out)
    return tail


def _unshuffled(x: Any) -> Any:
    return (made_by(x, DimShuffle) or [x])[0]


@loop_rule("stabilize", "scan_pushout_dot", "scan_pushout")
def _sink_products(fgraph: FunctionGraph, node: Apply) -> Any:
    """Products that no later step needs, such as a weight's gradient, become one large product after the loop."""
    draft, body = Draft(node), node.op.body
    if body.stop is not None or not node.op.has_steady_shapes:
        return None
    varying = dependents(body.outputs, [*body.carries, *body.elements])
    stateful = dependents(body.outputs, body.carries)
    products = _take_products(draft, varying, stateful)
    factors = [_unshuffled(x) for pairs in products.values() for pair in pairs for x in pair]
    tail = _tail(body.stacked, [*draft.updates.values(), *draft.last, *factors], varying, stateful)
    if not (products or tail) or not _invariants_are_inputs(body.outputs, varying):
        return None
    read = [*factors, *(x for x in ancestors([x for x in body.stacked if x in tail], varying - tail) if x in varying)]
    draft.last.difference_update(read)
    finals, stacks = draft.build(body.carries, [x for x in (*body.stacked, *read) if x not in tail])
    for carry, pairs in products.items():
        start = draft.outer[carry] if draft.updates[carry] is carry else finals[carry]
        totals = [summed_products(*(batched(x, stacks, draft.outer) for x in pair)) for pair in pairs]
        finals[carry] = math.add(start, *(patternbroadcast(total, carry.broadcastable) for total in totals))
    return draft.outputs(finals, {x: batched(x, stacks, draft.outer) for x in body.stacked})


def _invariants_are_inputs(outputs: Sequence[Variable], varying: set[Variable]) -> bool:
    """It is so once they have been hoisted, and `batched` relies on it."""
    return all(node.outputs[0] in varying for node in toposort(outputs))


@loop_rule("stabilize", "scan_pushout_sequences", "scan_pushout")
def _batch_sequences(fgraph: FunctionGraph, node: Apply) -> Any:
    """Products and outputs that depend on no state are computed for all steps before the loop."""
    draft, body = Draft(node), node.op.body
    nodes, varying = toposort(body.outputs), dependents(body.outputs, [*body.carries, *body.elements])
    if body.stop is not None or not _invariants_are_inputs(body.outputs, varying):  # steps not taken must not fail
        return None
    ready, lazy = {x for x in body.elements if hasattr(x, "broadcastable")}, demands(nodes, body.outputs)
    for inner in nodes:
        if inner not in lazy and can_batch(inner, varying) and ready.issuperset(varying.intersection(inner.inputs)):
            ready.update(inner.outputs)
    carries, stacked = _used(fgraph, node)
    finished = [x for x in stacked if x in ready and x not in draft.last]
    products = [inner.out for inner in nodes if isinstance(inner.op, Dot) and inner.out in ready]
    if not (finished or products):
        return None
    known = {x: StepRows()(draft.outer[x], draft.steps) for x in body.elements if x in ready}
    elements = {x: draft.add_sequence(x, batched(x, known, draft.outer)) for x in products}
    finals, stacks = draft.build(carries, [x for x in stacked if x not in finished], elements)
    return draft.outputs(finals, stacks | {x: batched(x, known, draft.outer) for x in finished})


loop_rule("stabilize", "scan_remove_leftovers", "scan_remove_unused")(_drop_unused)


@loop_rule("fusion", "scan_specialize_body")
def _specialize_body(fgraph: FunctionGraph, node: Apply) -> Any:
    return _with_optimized_body(fgraph, node, ["specialize", "blas", "fusion"])
