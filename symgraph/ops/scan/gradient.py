"""The gradient of a loop is a loop that takes the steps in reverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.graph.basic import Variable, building, on_behalf_of, toposort
from symgraph.graph.walk import ancestors, substitute
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.grad import backpropagate, connection_pattern
from symgraph.ops.autodiff.markers import NullType, is_disconnected
from symgraph.ops.dot import BatchedDot, Dot
from symgraph.ops.indexing import set_subtensor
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


class Backward(NamedTuple):
    """One step of the reverse loop, still in terms of the forward step's variables."""

    carries: dict[Any, Any]  # an adjoint for each forward carry, then a running total for each constant
    updates: list[Any]
    seeds: dict[int, Any]  # by position among the stacked values: that value's gradient
    element_grads: dict[Any, Any]
    undefined: dict[Any, Any]


def _backward_step(op: Any, live: Sequence[bool]) -> Backward:
    """`live` says which of the loop's outputs have a gradient."""
    body: Body = op.body
    reached = set().union(*(sources for sources, flag in zip(op.influences, live, strict=True) if flag))
    update_of = dict(zip(body.carries, body.updates, strict=True))
    adjoints = {x: x.type(f"d{x}") for x in body.carries if x in reached and _is_continuous(x)}
    seeds = {k: x.type() for k, x in enumerate(body.stacked) if live[len(body.carries) + k]}
    known = [(update_of[x], _typed(adjoint, update_of[x])) for x, adjoint in adjoints.items()]
    terms = _step_gradients(body, known + [(body.stacked[k], seed) for k, seed in seeds.items()])
    undefined = _undefined(op, terms)
    terms = {x: _typed(term, x) for x, term in terms.items() if x not in undefined}
    totals = {x: terms[x].type(f"d{x}") for x in body.constants if x in terms}
    updates = [terms[x] if x in terms else adjoint.zeros_like() for x, adjoint in adjoints.items()]
    updates += [total + terms[x] for x, total in totals.items()]
    return Backward(adjoints | totals, updates, seeds, {x: terms[x] for x in body.elements if x in terms}, undefined)


def _recorded(op: Any, inputs: Sequence[Any], readers: Sequence[Variable]) -> dict[Any, Any]:
    """The forward step's variables that `readers` need, each with its values at all steps.

    A second forward loop stacks those that are not sequences already. A rewrite merges it with the first.
    """
    body: Body = op.body
    candidates = [*body.carries, *(_worth_keeping(body) if op.has_steady_shapes else ())]
    needed = set(ancestors(readers, candidates))
    found = {x: rows for x, rows in zip(body.elements, body.split_inputs(inputs[1:])[1], strict=True) if x in needed}
    if saved := tuple(x for x in candidates if x in needed):
        stacks = op.but(body=body._replace(stacked=saved)).results(*inputs)[len(body.carries) :]
        found.update(zip(saved, stacks, strict=True))
    return found


def loop_gradient(op: Any, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
    """The gradients of all inputs but the number of steps. None stands for zero."""
    body: Body = op.body
    outer = dict(zip(body.inputs, inputs[1:], strict=True))
    live = [_is_continuous(out) and not is_disconnected(g) for out, g in zip(outputs, output_grads, strict=True)]
    grads = [_typed(g, out) if flag else None for out, g, flag in zip(outputs, output_grads, live, strict=True)]
    final_grads, stack_grads, _ = body.split_outputs(grads)
    with on_behalf_of(building.line, rewriting=True):  # a body has no test values
        step = _backward_step(op, live)
    computed, results = [*step.updates, *step.element_grads.values()], dict(step.undefined)
    if not computed:
        return [results.get(x) for x in body.inputs]

    recorded = _recorded(op, inputs, computed)
    elements = {x: x.type(x.name) for x in recorded}
    sequences = {elements[x]: rows for x, rows in recorded.items()}
    sequences |= {seed: stack_grads[k] for k, seed in step.seeds.items()}
    computed, split = substitute(computed, elements), len(step.updates)
    inner = tuple(step.carries.values()), tuple(sequences), body.constants
    backward = Body(*inner, tuple(computed[:split]), tuple(computed[split:]))

    # Only the steps from `first` up to `end` take part.
    end = inputs[0] if body.stop is None else outputs[0]
    first: Any = math.maximum(end - op.truncate, 0) if op.truncate > 0 else 0
    whole = body.stop is None and op.truncate < 0
    rows = [x if whole else x[first:end] for x in sequences.values()]
    given = dict(zip(body.carries, final_grads, strict=True))
    starts = [outer[x].zeros_like() if given.get(x) is None else given[x] for x in step.carries]
    reverse = op.but(body=backward, reverse=not op.reverse, truncate=-1, name=f"grad_of_{op.name}")
    found = reverse.results(end if whole else end - first, *starts, *rows, *map(outer.get, body.constants))
    for x, gradient in zip([*step.carries, *step.element_grads], found, strict=True):
        if x in step.element_grads and not whole:
            gradient = set_subtensor(zeros_like(outer[x])[first:end], gradient)
        elif x in given and op.truncate > 0:
            gradient = math.switch(first > 0, zeros_like(gradient), gradient)
        results.setdefault(x, gradient)
    return [results.get(x) for x in body.inputs]


def _undefined(op: Any, terms: dict[Variable, Any]) -> dict[Variable, Any]:
    """The inputs that have no gradient: for themselves, or because they feed a state that has none."""
    found = {x: term for x, term in terms.items() if isinstance(term.type, NullType)}
    for carry, sources in zip(op.body.carries, op.influences, strict=False):
        if carry in found:
            found |= dict.fromkeys(sources, found[carry])
    return found
