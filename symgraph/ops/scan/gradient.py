"""The gradient of a loop is a loop that takes the steps in reverse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from symgraph.graph.basic import Apply, Variable, building, on_behalf_of, toposort
from symgraph.graph.compound import CompoundType
from symgraph.graph.walk import ancestors, substitute
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.grad import Terms, backpropagate, element_of, sources, zero_gradient
from symgraph.ops.autodiff.markers import NullType, is_disconnected
from symgraph.ops.dot import BatchedDot, Dot
from symgraph.ops.ifelse import demands, sum_of
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.body import Body
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable, is_tensor

if TYPE_CHECKING:
    from symgraph.ops.scan.op import Scan


def influences(body: Body) -> list[set[Variable]]:
    """For each of the loop's outputs, the body's inputs whose values reach it, in any number of steps."""
    in_one_step = sources(body.inputs, body.outputs)
    feeds = {carry: in_one_step.get(update, set()) for carry, update in zip(body.carries, body.updates, strict=True)}
    found = [{carry} for carry in body.carries] + [set(in_one_step.get(x, ())) for x in body.stacked]
    for reached in found:
        stack = list(reached)
        while stack:
            fresh = feeds.get(stack.pop(), set()) - reached
            reached |= fresh
            stack += fresh
    return found


def _is_continuous(x: Variable) -> bool:
    element = element_of(x)
    return element is not None and element.is_continuous


def _worth_keeping(body: Body) -> list[Variable]:
    """Matrix products, with whatever is then added to them. All else costs less to compute again than to store."""
    nodes = toposort(body.outputs)
    readers: dict[Variable, list[Apply | None]] = {x: [None] for x in body.outputs}  # None stands for the loop
    for node in nodes:
        for x in node.inputs:
            readers.setdefault(x, []).append(node)

    def with_addends(x: Variable) -> Variable:
        while len(readers[x]) == 1:
            [reader] = readers[x]
            if reader is None or reader.op != math.plus or not reader.out.type.agrees_with(x.type):
                break
            x = reader.out
        return x

    lazy = demands(nodes, body.outputs)
    kept = [with_addends(node.out) for node in nodes if isinstance(node.op, Dot | BatchedDot) and node not in lazy]
    return list(dict.fromkeys(kept))


def _typed(gradient: Variable, x: Variable) -> Variable:
    """A gradient with the dtype and the broadcastable axes of its variable."""
    if not is_tensor(x):
        return gradient
    return patternbroadcast(math.cast(gradient, x.dtype), x.broadcastable)


def _summable(gradient: Variable) -> Variable:
    """A total of halves is kept in float32, or it would stop growing after a few hundred steps."""
    return math.cast(gradient, "float32") if is_tensor(gradient) and gradient.type.element.is_half else gradient


class Backward(NamedTuple):
    """One step of the reverse loop, still in terms of the forward step's variables."""

    carries: dict[Variable, Variable]  # an adjoint for each forward carry, then a running total for each constant
    updates: list[Variable]
    seeds: dict[int, Variable]  # by position among the stacked values: that value's gradient
    element_grads: dict[Variable, Variable]
    undefined: dict[Variable, Variable]
    by_values: dict[Variable, CompoundType]  # the constants of which the total is only the tensor of stored values

    @property
    def outputs(self) -> list[Variable]:
        return [*self.updates, *self.element_grads.values()]


def _step_gradients(body: Body, known: Terms) -> dict[Variable, Variable]:
    """The gradients of one step's inputs, leaving out those that are zero."""
    inputs = [x for x in body.inputs if _is_continuous(x)]
    found = backpropagate(known, inputs)
    return {x: gradient for x in inputs if (gradient := found.get(x)) is not None}


def _undefined(op: Scan, terms: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """The inputs that have no gradient: for themselves, or because they feed a state that has none."""
    found = {x: term for x, term in terms.items() if isinstance(term.type, NullType)}
    for carry, feeders in zip(op.body.carries, op.influences, strict=False):
        if carry in found:
            found |= dict.fromkeys(feeders, found[carry])
    return found


def _backward_step(op: Scan, live: Sequence[bool]) -> Backward:
    """`live` says which of the loop's outputs have a gradient."""
    body = op.body
    reached = set[Variable]().union(*[feeders for feeders, flag in zip(op.influences, live, strict=True) if flag])
    known = Terms()
    adjoints = {}
    for carry, update in zip(body.carries, body.updates, strict=True):
        if carry in reached and _is_continuous(carry):
            adjoints[carry] = carry.type(f"d{carry}")
            known.add(update, _typed(adjoints[carry], update))
    seeds = {}
    for position, flag in enumerate(body.split_outputs(live).stacked):
        if flag:
            seeds[position] = body.stacked[position].type()
            known.add(body.stacked[position], seeds[position])

    terms = _step_gradients(body, known)
    undefined = _undefined(op, terms)
    terms = {x: _typed(term, x) for x, term in terms.items() if x not in undefined}
    terms |= {x: _summable(terms[x]) for x in body.constants if x in terms}
    by_values = {}
    for x in body.constants:  # a loop that carries only tensors can run in kernels
        if x in terms and isinstance(x.type, CompoundType):
            values = x.type.stored_values(terms[x], x)
            if values is not None:
                terms[x] = values
                by_values[x] = x.type
    totals = {x: terms[x].type(f"d{x}") for x in body.constants if x in terms}
    updates = [terms[x] if x in terms else zero_gradient(adjoint) for x, adjoint in adjoints.items()]
    updates += [sum_of(total, terms[x]) for x, total in totals.items()]
    element_grads = {x: terms[x] for x in body.elements if x in terms}
    return Backward(adjoints | totals, updates, seeds, element_grads, undefined, by_values)


def _recorded(op: Scan, inputs: Sequence[Variable], readers: Sequence[Variable]) -> dict[Variable, Variable]:
    """The forward step's variables that `readers` need, each with its values at all steps.

    A second forward loop stacks those that are not sequences already. A rewrite merges it with the first.
    """
    body = op.body
    candidates = list(body.carries)
    if op.has_steady_step:
        candidates += _worth_keeping(body)
    needed = set(ancestors(readers, candidates))
    sequences = body.split_inputs(inputs[1:]).elements
    found = {x: rows for x, rows in zip(body.elements, sequences, strict=True) if x in needed}
    saved = tuple([x for x in candidates if x in needed])
    if saved:
        recorder = op.but(body=body._replace(stacked=saved))
        stacks = recorder.results(*inputs)[len(body.carries) :]
        found.update(zip(saved, stacks, strict=True))
    return found


def _reverse_loop(
    op: Scan, step: Backward, inputs: Sequence[Variable], stack_grads: Sequence[Variable]
) -> tuple[Scan, list[Variable]]:
    """The loop that repeats `step`, and its sequences."""
    recorded = _recorded(op, inputs, step.outputs)
    elements = {x: x.type(x.name) for x in recorded}
    outputs = substitute(step.outputs, elements)
    body = Body(
        carries=tuple(step.carries.values()),
        elements=(*elements.values(), *step.seeds.values()),
        constants=op.body.constants,
        updates=tuple(outputs[: len(step.updates)]),
        stacked=tuple(outputs[len(step.updates) :]),
    )
    sequences = [*recorded.values(), *(stack_grads[position] for position in step.seeds)]
    name = f"grad_of_{op.name}"
    return op.but(body=body, reverse=not op.reverse, truncate=-1, name=name, trimmed=False), sequences


def loop_gradient(
    op: Scan, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
) -> Gradients:
    """The gradients of all inputs but the number of steps. None stands for zero."""
    body = op.body
    live = [_is_continuous(out) and not is_disconnected(g) for out, g in zip(outputs, output_grads, strict=True)]
    grads = [_typed(g, out) if flag else g for out, g, flag in zip(outputs, output_grads, live, strict=True)]
    with on_behalf_of(building.line, rewriting=True):  # a body has no test values
        step = _backward_step(op, live)
    results = dict(step.undefined)
    if not step.outputs:
        return [results.get(x) for x in body.inputs]

    outer = dict(zip(body.inputs, inputs[1:], strict=True))
    final_grads = {carry: g for carry, g, flag in zip(body.carries, grads, live, strict=False) if flag}
    for x, kind in step.by_values.items():
        values = kind.stored_values(outer[x], outer[x])
        assert values is not None
        final_grads[x] = zero_gradient(values)
    starts = [final_grads[x] if x in final_grads else zero_gradient(outer[x]) for x in step.carries]
    starts = [start if x in body.carries else _summable(start) for x, start in zip(step.carries, starts, strict=True)]
    reverse, sequences = _reverse_loop(op, step, inputs, body.split_outputs(grads).stacked)

    # Only the steps from `first` up to `end` take part.
    end = as_tensor_variable(inputs[0] if body.stop is None else outputs[0])
    first: Tensor | int = math.maximum(end - op.truncate, 0) if op.truncate > 0 else 0
    whole = body.stop is None and op.truncate < 0
    if not whole:
        sequences = [as_tensor_variable(x)[first:end] for x in sequences]
    constants = [outer[x] for x in body.constants]
    found = reverse.results(end if whole else end - first, *starts, *sequences, *constants)

    for x, gradient in zip([*step.carries, *step.element_grads], found, strict=True):
        if x in step.element_grads and not whole:
            gradient = set_subtensor(zeros_like(outer[x])[first:end], gradient)
        elif x in body.carries and op.truncate > 0:
            gradient = math.switch(math.gt(first, 0), zeros_like(gradient), gradient)
        elif x in step.by_values:
            gradient = step.by_values[x].with_values(outer[x], gradient)
        elif x in body.constants:
            gradient = _typed(gradient, x)
        results.setdefault(x, gradient)
    return [results.get(x) for x in body.inputs]
