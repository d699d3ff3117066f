"""Put the nodes of lazy choices in an order in which a device can skip them by itself.

A node that only some branches need runs under a *guard*: it holds if any of those branches is taken.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgraph.graph.basic import Apply, Variable
from symgraph.ops.ifelse import demands
from symgraph.ops.type import is_tensor, shapes_agree


class Way(NamedTuple):
    """A branch is taken if the guard `outer` holds, and the condition has the truth value `side`."""

    outer: int
    condition: Variable
    side: bool


ALWAYS = 0  # the number of the guard of all other nodes


class Schedule(NamedTuple):
    """`guards` gives the ways of each, by its number. `runs` are nodes in running order, with the guard of each run."""

    guards: list[list[Way]]
    runs: list[tuple[int, list[Apply]]]


def may_share_arrays(node: Apply) -> bool:
    """Whether each of a choice's results could be one array of one shape, whichever branch is taken."""
    count = len(node.outputs)
    pairs = zip(node.inputs[1 : 1 + count], node.inputs[1 + count :], strict=True)
    return all(is_tensor(a) and is_tensor(b) and shapes_agree(a.type.shape, b.type.shape) for a, b in pairs)


def _fewest(ways: Sequence[Way], guards: Sequence[Sequence[Way]]) -> list[Way]:
    """Ways that hold just when one of `ways` does. None are left of a guard that always holds."""
    found = dict.fromkeys(ways)
    while both := [way for way in found if way._replace(side=not way.side) in found]:
        if both[0].outer == ALWAYS:
            return []
        found = {way: None for way in found if way[:2] != both[0][:2]} | dict.fromkeys(guards[both[0].outer])
    implies = [False]  # for each guard, whether one of `found` holds whenever it does
    for own in guards[1 : 1 + max(way.outer for way in found)]:
        implies.append(all(way in found or implies[way.outer] for way in own))
    return [way for way in found if not implies[way.outer]]


def _guards(nodes: Sequence[Apply], outputs: Iterable[Variable]) -> tuple[list[list[Way]], dict[Apply, int]]:
    """Choices on one condition share guards, as those of a gradient do."""
    branches = demands(nodes, outputs)
    positions = {node: position for position, node in enumerate(nodes)}
    guards: list[list[Way]] = [[]]
    numbers: dict[frozenset[Way], int] = {frozenset(): ALWAYS}
    of_node = dict.fromkeys(nodes, ALWAYS)
    for node in reversed(branches):
        in_order = sorted(branches[node], key=lambda branch: (positions[branch[0]], branch[1]))
        ways = _fewest([Way(of_node[choice], choice.inputs[0], side) for choice, side in in_order], guards)
        of_node[node] = numbers.setdefault(frozenset(ways), len(guards))
        if of_node[node] == len(guards):
            guards.append(ways)
    return guards, of_node


def schedule(nodes: Sequence[Apply], outputs: Iterable[Variable]) -> Schedule | None:
    """For sorted `nodes`. None if some guard's condition needs a node that is under that guard."""
    guards, of_node = _guards(nodes, outputs)
    conditions: list[set[Variable]] = []  # that each guard reads. An outer guard has a lower number.
    for ways in guards:
        conditions.append({x for way in ways for x in (way.condition, *conditions[way.outer])})

    waiting = []  # for each node, how many others it still needs
    followers: dict[Apply, list[int]] = defaultdict(list)
    ready: dict[int, list[int]] = defaultdict(list)  # a heap of positions for each guard
    for position, node in enumerate(nodes):
        needed = {x.owner for x in (*node.inputs, *conditions[of_node[node]]) if x.owner and x.owner in of_node}
        waiting.append(len(needed))
        for earlier in needed:
            followers[earlier].append(position)
        if not needed:
            ready[of_node[node]].append(position)

    runs = []
    while ready:
        guard = ALWAYS if ALWAYS in ready else min(ready, key=lambda number: ready[number][0])
        run = []
        while ready[guard]:
            run.append(nodes[heapq.heappop(ready[guard])])
            for position in followers[run[-1]]:
                waiting[position] -= 1
                if not waiting[position]:
                    heapq.heappush(ready[of_node[nodes[position]]], position)
        del ready[guard]
        runs.append((guard, run))
    return None if any(waiting) else Schedule(guards, runs)
