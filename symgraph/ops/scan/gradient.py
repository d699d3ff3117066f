"""The gradient of a loop is a loop that takes the steps in reverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgraph.graph.basic import Variable, building, on_behalf_of, toposort
from symgraph.graph.walk import ancestors, substitute
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.dot import BatchedDot, Dot
from symgraph.ops.grad import backpropagate, connection_pattern
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.markers import NullType, is_disconnected
from symgraph.ops.scan.body import Body
from symgraph.ops.type import continuous_dtypes


def influences(body: Body) -> list[set[Variable]]:
    """For each of the loop's outputs, the body's inputs whose values reach it, in any number of steps."""
    sources: dict[Variable, set[Variable]] = {x: {x} for x in body.inputs}
    for node in toposort(body.outputs):
        rows = list(zip(node.inputs, connection_pattern(node), strict=True))
        for k, output in enumerate(node.outputs):
            sources[output] = set().union(*(sources.get(x, ()) for x, row in rows if row[k]))
    feeds = {carry: sources.get(update, set()) for carry, update in zip(body.carries, body.updates, strict=True)}
    found = [{carry} for carry in body.carries] + [set(sources.get(x, ())) for x in body.stacked]
    for reached in found:
        stack = list(reached)
        while stack:
            fresh = feeds.get(stack.pop(), set()) - reached
            reached |= fresh
            stack += fresh
    return found


def _is_continuous(x: Variable) -> bool:
    return getattr(x.type, "dtype", None) in continuous_dtypes


def _worth_keeping(body: Body) -> list[Variable]:
    """Matrix products, with whatever is then added to them. All else costs less to compute again than to store."""
    nodes = toposort(body.outputs)
    readers: dict[Variable, list[Any]] = {x: [None] for x in body.outputs}
    for node in nodes:
        for x in node.inputs:
            readers.setdefault(x, []).append(node)
    kept = []
    for x in (node.outputs[0] for node in nodes if isinstance(node.op, Dot | BatchedDot)):
        while len(readers[x]) == 1 and (user := readers[x][0]) and user.op == math.plus and user.out.type == x.type:
            x = user.out
        kept.append(x)
    return list(dict.fromkeys(kept))


def _step_gradients(body: Body, seeds: Sequence[tuple[Variable, Any]]) -> dict[Variable, Any]:
    """The gradients of one step's inputs, leaving out those that are zero."""
    known: dict[Variable, Any] = {}
    for output, seed in seeds:
        known[output] = known[output] + seed if output in known else seed
    found = backpropagate(known, filter(_is_continuous, body.inputs))
    return {x: found[x] for x in body.inputs if found.get(x) is not None and _is_continuous(x)}


def _typed(gradient: Any, x: Any) -> Any:
    if not getattr(x.type, "dense", False):
        return gradient
    return math.cast(gradient, x.dtype).patternbroadcast(x.broadcastable)


def loop_gradient(op: Any, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
    """The gradients of all inputs but the number of steps. None stands for zero."""
    body: Body = op.body
    outer = dict(zip(body.inputs, inputs[1:], strict=True))
    live = [_is_continuous(out) and not is_disconnected(g) for out, g in zip(outputs, output_grads, strict=True)]
    reached = set().union(*(sources for sources, flag in zip(op.influences, live, strict=True) if flag))
    final_grads, stack_grads, _ = body.split_outputs([g if flag else None for g, flag in zip(output_grads, live)])  # noqa: B905

    # The reverse loop carries an adjoint for each state and a total for each constant. Both start as `starts`.
    adjoints = {x: x.type(f"d{x}") for x in body.carries if x in reached and _is_continuous(x)}
    starts = {x: g for x, g in zip(body.carries, final_grads, strict=True) if g is not None}
    given = [
        (x, x.type(), _typed(g, out))
        for x, g, out in zip(body.stacked, stack_grads, outputs[len(body.carries) :], strict=True)
        if g is not None
    ]
    with on_behalf_of(building.line, rewriting=True):  # a body has no test values
        seeds = [
            (update, _typed(adjoints[x], update))
            for x, update in zip(body.carries, body.updates, strict=True)
            if x in adjoints
        ]
        terms = _step_gradients(body, [*seeds, *((x, seed) for x, seed, _ in given)])
        results = _undefined(op, terms)
        terms = {x: _typed(term, x) for x, term in terms.items() if x not in results}
        totals = {x: terms[x].type(f"d{x}") for x in body.constants if x in terms}
        updates = [terms[x] if x in terms else zeros_like(adjoint) for x, adjoint in adjoints.items()]
        updates += [total + terms[x] for x, total in totals.items()]
        moving = [x for x in body.elements if x in terms]
        computed = [*updates, *(terms[x] for x in moving)]
    if not computed:
        return [results.get(x) for x in body.inputs]

    # A second forward loop stacks what the reverse one reads. A rewrite merges it with the first.
    candidates = [*body.carries, *(_worth_keeping(body) if op.has_steady_shapes else ())]
    needed = set(ancestors(computed, candidates))
    saved = {x: x.type(x.name) for x in candidates if x in needed}
    histories = op.but(body=body._replace(stacked=tuple(saved))).results(*inputs)[len(body.carries) :] if saved else []
    sequences = dict(zip(saved.values(), histories, strict=True))
    sequences |= {x: outer[x] for x in body.elements if x in needed} | {seed: g for _, seed, g in given}

    count, window = inputs[0], None
    if body.stop is not None or op.truncate > 0:
        end = count if body.stop is None else outputs[0]
        first = math.maximum(end - op.truncate, 0) if op.truncate > 0 else 0
        count, window = end - first, slice(first, end)
        sequences = {x: sequence[window] for x, sequence in sequences.items()}
    computed = substitute(computed, saved)
    carried = adjoints | totals
    backward = Body(
        tuple(carried.values()),
        tuple(sequences),
        body.constants,
        tuple(computed[: len(updates)]),
        tuple(computed[len(updates) :]),
    )
    initial = [_typed(starts[x], x) if x in starts else outer[x].zeros_like() for x in carried]
    reverse = op.but(body=backward, reverse=not op.reverse, truncate=-1, name=f"grad_of_{op.name}")
    found = reverse.results(count, *initial, *sequences.values(), *(outer[x] for x in body.constants))
    for x, gradient in zip([*carried, *moving], found, strict=True):
        if window is not None and x in moving:
            gradient = set_subtensor(zeros_like(outer[x])[window], gradient)
        elif op.truncate > 0 and x in adjoints:  # unless it went back to the first step
            gradient = math.switch(window.start > 0, zeros_like(gradient), gradient)  # type: ignore[union-attr]
        results.setdefault(x, gradient)
    return [results.get(x) for x in body.inputs]


def _undefined(op: Any, terms: dict[Variable, Any]) -> dict[Variable, Any]:
    """The inputs that have no gradient: for themselves, or because they feed a state that has none."""
    found = {x: term for x, term in terms.items() if isinstance(term.type, NullType)}
    for carry, sources in zip(op.body.carries, op.influences, strict=False):
        if carry in found:
            found |= dict.fromkeys(sources, found[carry])
    return found
