"""Chain the nodes of `Effect` ops, so that all run, in an order that rewrites cannot change."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.op import Effect
from symgraph.graph.shared import SharedVariable, shared


class ChainedEffects(NamedTuple):
    """A graph whose effects pass a token along. It starts as `token`, which must be updated to `last`."""

    outputs: list[Variable]
    token: SharedVariable
    last: Variable


def has_effect(node: Apply | None) -> bool:
    return node is not None and isinstance(node.op, Effect)


def _in_turn(nodes: Sequence[Apply]) -> list[Apply]:
    """The nodes, each after those that it reads. Of the effects that are ready, the lowest turn goes first."""
    position = {node: k for k, node in enumerate(nodes)}
    waiting = {node: {x.owner for x in node.inputs if x.owner in position} for node in nodes}
    readers = defaultdict(list)
    for node, sources in waiting.items():
        for source in sources:
            readers[source].append(node)

    def priority(node: Apply) -> tuple[int, int]:
        turn = node.op.turn if isinstance(node.op, Effect) else -1
        return turn, position[node]

    ready = sorted(priority(node) for node in nodes if not waiting[node])
    order = []
    while ready:
        _, first = heapq.heappop(ready)
        node = nodes[first]
        order.append(node)
        for reader in readers[node]:
            waiting[reader].remove(node)
            if not waiting[reader]:
                heapq.heappush(ready, priority(reader))
    return order


def chain_effects(outputs: Sequence[Variable], inputs: Container[Variable]) -> ChainedEffects:
    """`outputs` rebuilt with their effects in a chain."""
    token: SharedVariable = shared(np.int64(0), "effects", target="cpu")
    last: Variable = token
    new: dict[Variable, Variable] = {}
    for node in _in_turn(toposort(outputs, inputs)):
        operands = [new.get(x, x) for x in node.inputs]
        if has_effect(node):
            copy = node.clone_with_new_inputs([*operands[:-1], last])
            last = copy.outputs[-1]
        else:
            copy = node.clone_with_new_inputs(operands)
        for old, output in zip(node.outputs, copy.outputs, strict=True):
            if old not in inputs:
                new[old] = output
    return ChainedEffects([new.get(output, output) for output in outputs], token, last)
