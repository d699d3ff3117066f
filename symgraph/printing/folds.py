"""Gather a graph's boxes into nested folds, by the user's lines and the calls that led to them.

Whichever folds are open, the arrows between what is in sight form no cycle.
"""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from symgraph.errors import Line
from symgraph.graph.basic import Apply
from symgraph.printing.diagram import Box

SMALL = 40  # nodes; a graph with no more opens whole
ENOUGH = 16  # boxes in sight, once no fold holds much of the graph
MOST_IN_SIGHT = 100  # at first
MOST_CHILDREN = 64  # a fold with more is cut into parts
PARTS = 24


@dataclass(eq=False)
class Fold:
    """The nodes of one visit to a `line`, or else a `part`, such as (2, 24), of a fold that has too many children."""

    line: Line | None = None
    part: tuple[int, int] | None = None
    children: list[Fold | int] = field(default_factory=list)  # an int is the position of a box
    size: int = 0  # the nodes under it
    is_open: bool = False

    def folds(self) -> list[Fold]:
        """Itself and all inside it, each before its children."""
        found = [self]
        for fold in found:
            found += [child for child in fold.children if isinstance(child, Fold)]
        return found


@dataclass(eq=False)
class _Cluster:
    """Boxes that can be drawn as one. `below` has the `bit` of each cluster that arrows lead to from it."""

    line: Line | None
    bit: int
    members: list[int] = field(default_factory=list)  # the last first
    below: int = 0
    sources: set[_Cluster] = field(default_factory=set)

    def reach(self, bits: int) -> None:
        stack = [self]
        while stack:
            cluster = stack.pop()
            if bits & ~cluster.below:
                cluster.below |= bits
                stack += cluster.sources


def _clusters(members: Sequence[int], lines: Sequence[Line | None], readers: Sequence[list[int]]) -> list[_Cluster]:
    """Each box joins a cluster of its own visit, unless its value would have to leave that cluster and come back."""
    homes: dict[int, _Cluster] = {}
    clusters: list[_Cluster] = []
    by_visit: dict[int, list[_Cluster]] = {}
    for k, line in zip(reversed(members), reversed(lines), strict=True):
        reading = {homes[reader] for reader in readers[k] if reader in homes}
        beyond = 0
        for cluster in reading:
            beyond |= cluster.below
        own = [] if line is None else by_visit.setdefault(id(line), [])
        home = next((cluster for cluster in reversed(own) if not cluster.bit & beyond), None)
        if home is None:
            home = _Cluster(line, 1 << len(clusters))
            clusters.append(home)
            own.append(home)
        home.members.append(k)
        homes[k] = home
        for cluster in reading - {home}:
            cluster.sources.add(home)
            home.reach(cluster.bit | cluster.below)
    return clusters


def _in_order(clusters: Sequence[_Cluster]) -> Iterator[_Cluster]:
    """Each after its sources, and otherwise as their first boxes come."""
    by_first = {cluster.members[-1]: cluster for cluster in clusters}
    waiting = {cluster: len(cluster.sources) for cluster in clusters}
    readers: dict[_Cluster, list[_Cluster]] = {cluster: [] for cluster in clusters}
    for cluster in clusters:
        for source in cluster.sources:
            readers[source].append(cluster)
    ready = sorted(first for first, cluster in by_first.items() if not cluster.sources)
    while ready:
        cluster = by_first[heapq.heappop(ready)]
        yield cluster
        for reader in readers[cluster]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader.members[-1])


def _in_parts(children: list[Fold | int]) -> list[Fold | int]:
    while len(children) > MOST_CHILDREN:
        length = min(MOST_CHILDREN, -(-len(children) // PARTS))
        runs = [children[start : start + length] for start in range(0, len(children), length)]
        children = []
        for number, run in enumerate(runs, 1):
            size = sum(child.size if isinstance(child, Fold) else 1 for child in run)
            children.append(Fold(part=(number, len(runs)), children=run, size=size))
    return children


def _open_first(root: Fold) -> None:
    """Open the largest fold, with the others of its line, until there is enough to see."""
    if root.size <= SMALL:
        for fold in root.folds():
            fold.is_open = True
    in_sight = root.children
    while closed := [child for child in in_sight if isinstance(child, Fold) and not child.is_open]:
        largest = max(closed, key=lambda fold: fold.size)
        holds_much = 3 * largest.size > root.size and any(isinstance(child, Fold) for child in largest.children)
        alike = {fold for fold in closed if fold.line == largest.line}
        opened = [child for child in in_sight if child not in alike]
        opened += [child for fold in closed if fold in alike for child in fold.children]
        if len(opened) > MOST_IN_SIGHT or (len(in_sight) >= ENOUGH and not holds_much):
            return
        for fold in alike:
            fold.is_open = True
        in_sight = opened


def folded(boxes: Sequence[Box], size_nodes: Container[Apply]) -> Fold:
    """The fold of all the ops among `boxes`. Arithmetic on sizes goes with its first reader."""
    readers: list[list[int]] = [[] for _ in boxes]
    nodes = {k: box.subject for k, box in enumerate(boxes) if isinstance(box.subject, Apply)}
    for k in nodes:
        for source in boxes[k].sources:
            readers[source].append(k)
    stacks: dict[int, list[Line]] = {}
    for k, node in reversed(nodes.items()):
        if readers[k] and (node.line is None or node in size_nodes):
            stacks[k] = stacks[readers[k][0]]
        else:
            stacks[k] = node.line.visit.stack() if node.line else []

    root = Fold(size=len(nodes), is_open=True)
    pending = [(root, list(nodes), 0)]
    for fold, members, depth in pending:
        while True:
            lines = [stacks[k][depth] if depth < len(stacks[k]) else None for k in members]
            if len(set(lines)) != 1 or lines[0] is None:
                break
            depth += 1
        for cluster in _in_order(_clusters(members, lines, readers)):
            if len(cluster.members) == 1:
                fold.children.append(cluster.members[0])
            else:
                inner = Fold(cluster.line, size=len(cluster.members))
                fold.children.append(inner)
                pending.append((inner, cluster.members[::-1], depth + 1))
        fold.children = _in_parts(fold.children)
    _open_first(root)
    return root
