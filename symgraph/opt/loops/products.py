"""Move matrix products out of a loop, to where those of all its steps are one large product."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symgraph.errors import Line
from symgraph.graph.basic import Variable, on_behalf_of, toposort
from symgraph.graph.walk import ancestors
from symgraph.ops import math
from symgraph.ops.dot import Dot
from symgraph.ops.ifelse import demands
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.scan.body import Body, dependents
from symgraph.ops.scan.op import StepRows
from symgraph.ops.shape import WithSizes, patternbroadcast
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import is_tensor
from symgraph.opt.loops.batching import is_worth_batching, over_steps, summed_products
from symgraph.opt.loops.draft import Draft, Results
from symgraph.opt.match import both_orders, operands, unshuffled, with_inputs

COLUMN = (False, True)
ROW = (True, False)


class Factors(NamedTuple):
    """The two matrices of a product, and the user's line that built it."""

    left: Tensor
    right: Tensor
    line: Line | None


def _varying(body: Body) -> set[Variable]:
    return dependents(body.outputs, [*body.carries, *body.elements])


def _invariants_are_inputs(body: Body, varying: set[Variable]) -> bool:
    """It is so once they have been hoisted, and batching relies on it. Nothing in a branch is batched."""
    nodes = toposort(body.outputs)
    lazy = demands(nodes, body.outputs)
    return all(node.outputs[0] in varying or node in lazy for node in nodes)


def _terms(total: Tensor, uses: Counter[Variable]) -> list[Tensor]:
    """The terms of a sum whose partial sums nothing else reads."""
    terms = []
    stack = [total]
    while stack:
        x = stack.pop()
        parts = operands(x, math.plus)
        if parts and uses[x] == 1 and x.type.agrees_with(total.type):
            stack += parts
        else:
            terms.append(x)
    return terms


def _factors(term: Tensor) -> Factors | None:
    """The two matrices of which `term` is the product, counting a column times a row."""
    if term.owner is None or term.broadcastable != (False, False):
        return None
    for left, right in both_orders(operands(term, math.times)):
        if left.broadcastable == COLUMN and right.broadcastable == ROW and left.dtype == right.dtype == term.dtype:
            return Factors(left, right, term.owner.line)
    product = made_by(term, Dot)
    return None if product is None else Factors(product.inputs[0], product.inputs[1], product.line)


def _take_products(draft: Draft, varying: set[Variable], stateful: set[Variable]) -> dict[Tensor, list[Factors]]:
    """Remove the matrix products from the carries that only total them. Returns each such carry's factors.

    One factor must come from sequences, so that stacking the other takes no more than the order of memory in use.
    """
    outputs = draft.body.outputs
    uses = Counter([*outputs, *(x for node in toposort(outputs) for x in node.inputs)])
    products: dict[Tensor, list[Factors]] = {}
    for carry, update in draft.updates.items():
        if uses[carry] != 1 or not (is_tensor(carry) and is_tensor(update)):
            continue
        terms = _terms(update, uses)
        if carry not in terms:
            continue
        others = []
        for term in terms:
            factors = _factors(term) if term.type.agrees_with(carry.type) else None
            if factors is not None and varying.issuperset(factors[:2]) and not stateful.issuperset(factors[:2]):
                products.setdefault(carry, []).append(factors)
            else:
                others.append(term)
        if carry in products:
            draft.updates[carry] = math.add(*others)
    return products


def _tail(
    stacked: Sequence[Variable], inside: Sequence[Variable], varying: set[Variable], stateful: set[Variable]
) -> set[Variable]:
    """The products with constants that are only stacked, and what follows them. `inside` must stay in the loop."""
    nodes = toposort(stacked)
    stays = set(ancestors(inside))
    for node in reversed(nodes):
        if not stays.isdisjoint(node.outputs) or not is_worth_batching(node, varying):
            stays.update(node.inputs, node.outputs)
    tail: set[Variable] = set()
    for node in nodes:
        out = node.outputs[0]
        if out in stays or out not in stateful:
            continue
        if isinstance(node.op, Dot) or not tail.isdisjoint(node.inputs):
            tail.add(out)
    return tail


def _added(start: Variable, totals: Tensors) -> Tensor:
    """A conversion of `start` to its carry's sizes is made after the sum, where it cannot hide that it is zeros."""
    conversion = made_by(start, WithSizes)
    if conversion is None:
        return math.add(start, *totals)
    return with_inputs(conversion, [math.add(conversion.inputs[0], *totals)])


def sink_products(draft: Draft) -> Results | None:
    """Products that no later step needs, such as a weight's gradient, become one large product after the loop."""
    body = draft.body
    if body.stop is not None or not draft.op.has_steady_shapes:
        return None
    varying = _varying(body)
    stateful = dependents(body.outputs, body.carries)
    products = _take_products(draft, varying, stateful)
    factors = [unshuffled(x) for pairs in products.values() for pair in pairs for x in (pair.left, pair.right)]
    tail = _tail(body.stacked, [*draft.updates.values(), *draft.last, *factors], varying, stateful)
    if not (products or tail) or not _invariants_are_inputs(body, varying):
        return None

    under_tail = ancestors([x for x in body.stacked if x in tail], varying - tail)
    read_after = [*factors, *(x for x in under_tail if x in varying)]
    draft.last.difference_update(read_after)
    finals, stacks = draft.build(body.carries, [x for x in (*body.stacked, *read_after) if x not in tail])
    stack_of = over_steps(draft, stacks).stack
    for carry, pairs in products.items():
        start = draft.outer[carry] if draft.updates[carry] is carry else finals[carry]
        totals = []
        for left, right, line in pairs:
            with on_behalf_of(line, rewriting=True):
                totals.append(summed_products(stack_of(left), stack_of(right)))
        finals[carry] = _added(start, [patternbroadcast(total, carry.broadcastable) for total in totals])
    return Results(finals, {x: stack_of(x) for x in body.stacked})


def batch_sequences(draft: Draft, carries: Sequence[Variable], stacked: Sequence[Variable]) -> Results | None:
    """Products and outputs that depend on no state are computed for all steps before the loop.

    Only the final values of `carries` and the stacks of `stacked` are needed.
    """
    body = draft.body
    varying = _varying(body)
    if body.stop is not None or not _invariants_are_inputs(body, varying):  # steps not taken must not fail
        return None
    nodes = toposort(body.outputs)
    lazy = demands(nodes, body.outputs)
    ready: set[Variable] = {x for x in body.elements if is_tensor(x)}  # what can be had before the loop
    for node in nodes:
        has_inputs = node not in lazy and ready.issuperset(varying.intersection(node.inputs))
        if has_inputs and is_worth_batching(node, varying):
            ready.update(node.outputs)
    finished = [x for x in stacked if x in ready and x not in draft.last]
    products = [node.out for node in nodes if isinstance(node.op, Dot) and node.out in ready]
    if not (finished or products):
        return None

    known: dict[Variable, Variable] = {x: StepRows()(draft.outer[x], draft.steps) for x in body.elements if x in ready}
    stack_of = over_steps(draft, known).stack
    elements = {x: draft.add_sequence(x, stack_of(x)) for x in products}
    results = draft.build(carries, [x for x in stacked if x not in finished], elements)
    results.stacks.update({x: stack_of(x) for x in finished})
    return results
