"""From PyTensor's graph to symgraph's, by a rule for each class of op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import pytensor.graph.basic as theirs
from pytensor.graph.fg import FunctionGraph

from symgraph.graph.basic import Variable
from symgraph.pytensor.performed import Performed
from symgraph.pytensor.variables import conformed, is_dense, stand_in

# `rule(node, *inputs)` is given PyTensor's node and our variables. Its results need only be right but for their dtypes
# and broadcastable axes.
Rule: TypeAlias = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)


class NoRule(Exception):
    """A rule raises this for a node that it leaves to `perform`."""


class _Entry(NamedTuple):
    rule: Rule
    takes_opaque: bool


_RULES: dict[str, _Entry] = {}


def _full_name(kind: type | str) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def rule(*classes: type | str, takes_opaque: bool = False) -> Callable[[RuleT], RuleT]:
    """Register a rule for these ops, and for subclasses that have no `perform` or `impl` of their own.

    A class of PyMC's is given by its full name, so that it need not be imported.
    """

    def register(function: RuleT) -> RuleT:
        _RULES.update(dict.fromkeys(map(_full_name, classes), _Entry(function, takes_opaque)))
        return function

    return register


def add_rules(rules: dict[type, Rule]) -> None:
    for kind, function in rules.items():
        rule(kind)(function)


def _entry(op: object) -> _Entry:
    for kind in type(op).__mro__:
        if entry := _RULES.get(_full_name(kind)):
            return entry
        if not {"perform", "impl"}.isdisjoint(vars(kind)):
            break
    raise NoRule


def by_rule(node: theirs.Apply, inputs: Sequence[Variable]) -> list[Variable]:
    entry = _entry(node.op)
    if not entry.takes_opaque and not all(map(is_dense, (*node.inputs, *node.outputs))):
        raise NoRule
    results = entry.rule(node, *inputs)
    results = [results] if isinstance(results, Variable) else results
    return [conformed(value, x) for value, x in zip(results, node.outputs, strict=True)]


def translate(graph: FunctionGraph, inputs: Sequence[Variable], strict: bool = False) -> list[Variable]:
    """What the graph gives for these inputs. A node with no rule is left to `perform`, or if `strict` raises NoRule."""
    values = {x: conformed(value, x) for x, value in zip(graph.inputs, inputs, strict=True)}

    def value_of(x: theirs.Variable) -> Variable:
        if x not in values:
            values[x] = stand_in(x)
        return values[x]

    for node in graph.toposort():
        arguments = [value_of(x) for x in node.inputs]
        try:
            results = by_rule(node, arguments)
        except NoRule:
            if strict:
                raise
            results = list(Performed(node).make_node(*arguments).outputs)
        values.update(zip(node.outputs, results, strict=True))
    return [value_of(x) for x in graph.outputs]
