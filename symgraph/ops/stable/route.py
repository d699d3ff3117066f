"""The route that gradients take through a graph: by way of each node's stable form, where it has one.

The user's graph is not rebuilt. Gradients go on reading its variables, so `givens` and `clone` still find them there.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable
from typing import NamedTuple

from symgraph.config import config
from symgraph.graph.basic import Apply, Variable, building, on_behalf_of, toposort
from symgraph.graph.op import compute_test_values
from symgraph.ops.autodiff.gradient_ops import view_op
from symgraph.ops.scan.op import is_loop
from symgraph.ops.stable.forms import StableForms


class Route(NamedTuple):
    """`nodes` are in order. `in_the_way` are the kept variables that a form would have looked behind."""

    nodes: list[Apply]
    in_the_way: set[Variable]


def stable_route(
    outputs: Collection[Variable], wrt: Iterable[Variable], stop: Container[Variable], kept: Container[Variable]
) -> Route:
    """The nodes between `stop` and `outputs`. Every path through a variable in `kept` still goes through it."""
    written = toposort(outputs, stop)
    forms = StableForms(kept)
    stand_ins = _stand_ins(written, set(wrt), forms)
    if not stand_ins:
        return Route(written, forms.scope.met)
    for loop, family in forms.scope.extensions.items():  # so that a loop is still walked backwards only once
        if loop is not family[-1] and loop.outputs[0] not in stand_ins:
            stand_ins.update(zip(loop.outputs, family[-1].outputs, strict=False))

    nodes: dict[Apply, None] = {}
    placed: set[Apply] = set()
    waiting = written[::-1]
    while waiting:
        node = waiting[-1]
        sources = [stand_ins[x] for x in node.outputs] if node.outputs[0] in stand_ins else node.inputs
        missing = [x.owner for x in sources if x.owner is not None and x.owner not in placed and x not in stop]
        if missing:
            waiting += missing
        elif waiting.pop() not in placed:
            placed.add(node)
            nodes.update(dict.fromkeys([node] if sources is node.inputs else map(_link, sources, node.outputs)))
    if config.compute_test_value != "off" and not building.rewriting:
        reached = [x for node in nodes for x in node.inputs]
        for node in toposort(reached, stop, skip=set(written).__contains__):
            compute_test_values(node)
    return Route(list(nodes), forms.scope.met)


def _stand_ins(written: list[Apply], affected: set[Variable], forms: StableForms) -> dict[Variable, Variable]:
    """The stable form of each variable that has one, and that the variables in `affected` may affect."""
    found: dict[Variable, Variable] = {}
    nodes = list(written)
    for node in nodes:
        if affected.isdisjoint(node.inputs):
            continue
        affected.update(node.outputs)
        with on_behalf_of(node.line, rewriting=True):
            if (form := forms.to_differentiate(node)) is not None:
                found[node.outputs[0]] = form
            elif is_loop(node) and (outputs := forms.of_loop(node)):
                found.update(zip(node.outputs, outputs, strict=True))
        nodes += forms.scope.expanded  # the insides of ops that a form looked into are as the user wrote them, too
        forms.scope.expanded.clear()
    return found


def _link(form: Variable, variable: Variable) -> Apply:
    """A node that hands the variable's gradient to its form. It is in no graph: the variable keeps its own owner."""
    node: Apply = Apply(view_op, [form], [])
    node.outputs.append(variable)
    node.line = None if variable.owner is None else variable.owner.line
    return node
