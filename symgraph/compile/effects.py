"""Chain the nodes of `Effect` ops, so that all run, in an order that rewrites cannot change."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.op import Effect
from symgraph.graph.shared import shared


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

    def entry(node: Apply) -> tuple[int, int]:
        return node.op.turn if isinstance(node.op, Effect) else -1, position[node]

    ready, order = sorted(entry(node) for node in nodes if not waiting[node]), []
    while ready:
        order.append(node := nodes[heapq.heappop(ready)[1]])
        for reader in readers[node]:
            waiting[reader].remove(node)
            if not waiting[reader]:
                heapq.heappush(ready, entry(reader))
    return order


def chain_effects(outputs: Sequence[Variable], inputs: Container[Variable]) -> tuple[list[Any], Any, Any]:
    """`outputs` rebuilt with their effects in a chain; the token's shared variable; and its update."""
    start = token = shared(np.int64(0), "effects", target="cpu")
    new: dict[Variable, Variable] = {}
    for node in _in_turn(toposort(outputs, inputs)):
        operands = [new.get(x, x) for x in node.inputs]
        copy = node.clone_with_new_inputs([*operands[:-1], token] if has_effect(node) else operands)
        new.update((old, output) for old, output in zip(node.outputs, copy.outputs, strict=True) if old not in inputs)
        token = copy.outputs[-1] if has_effect(node) else token
    return [new.get(output, output) for output in outputs], start, token
