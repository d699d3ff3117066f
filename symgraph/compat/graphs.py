"""Theano's spellings of small things that symgraph does in another way."""

from __future__ import annotations

from collections import OrderedDict as OrderedDict
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from symgraph.compile.io import In
from symgraph.compile.mode import MODES
from symgraph.config import config
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import get_test_value
from symgraph.graph.shared import Generic
from symgraph.graph.walk import Pairs, ancestors, clone, equal_computations, io_toposort
from symgraph.ops.shape import Assert
from symgraph.ops.sparse.type import SparseType

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)

FAST_RUN = MODES["FAST_RUN"]()
FAST_COMPILE = MODES["FAST_COMPILE"]()
MethodNotDefined = NotImplementedError
Node = Apply | Variable
asarray = np.asarray
assert_op = Assert()
PY3 = True
izip = zip
imap = map
xrange = range
generic = Generic()


def walk(
    nodes: Iterable[ItemT], expand: Callable[[ItemT], Iterable[ItemT] | None], bfs: bool = True
) -> Iterator[ItemT]:
    """Each thing that can be reached from `nodes`, once. `expand` gives the neighbours of one, or None."""
    waiting = deque(nodes)
    seen = {}  # it keeps the items alive, so that no id is used again
    while waiting:
        item = waiting.popleft() if bfs else waiting.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            waiting.extend(expand(item) or ())
            yield item


def stack_search(
    start: Iterable[KeyT], expand: Callable[[KeyT], Iterable[KeyT] | None], mode: str = "bfs", build_inv: bool = False
) -> list[KeyT] | tuple[list[KeyT], dict[KeyT, list[KeyT]]]:
    """`walk` as a list, breadth first ("bfs") or depth first ("dfs"). `build_inv` adds who found each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"stack_search: mode must be bfs or dfs, not {mode!r}.")
    bfs = mode == "bfs"
    if not build_inv:
        return list(walk(start, expand, bfs))
    finders: dict[KeyT, list[KeyT]] = {}

    def noting(item: KeyT) -> list[KeyT]:
        neighbours = list(expand(item) or ())
        for neighbour in neighbours:
            finders.setdefault(neighbour, []).append(item)
        return neighbours

    return list(walk(start, noting, bfs)), finders


def variables(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Variable]:
    """The variables from `inputs` to `outputs`, both included."""
    return ancestors(outputs, inputs)


def clone_get_equiv(
    inputs: Iterable[Variable], outputs: Iterable[Variable], copy_inputs: bool = True
) -> dict[Apply | Variable, Apply | Variable]:
    """A map from each variable and node of a graph to its copy."""
    copies = {x: x.clone() if copy_inputs else x for x in inputs}
    nodes = {}
    for node in io_toposort(copies, outputs):
        nodes[node] = node.clone_with_new_inputs([copies.setdefault(x, x) for x in node.inputs])
        copies.update(zip(node.outputs, nodes[node].outputs, strict=True))
    return dict([*copies.items(), *nodes.items()])


def Param(variable: Variable, default: object = None, name: str | None = None, **options: Any) -> In:
    """`In`, by its older name."""
    return In(variable, name, default, **options)


def is_same_graph(var1: Variable, var2: Variable, givens: Pairs | None = None, debug: bool = False) -> bool:
    """Whether two variables are computed in the same way, once `givens` are applied."""
    first, second = clone([var1, var2], givens) if givens else (var1, var2)
    return equal_computations([first], [second])


def is_sparse_variable(x: Variable) -> bool:
    return isinstance(x.type, SparseType)


def get_debug_values(*variables: object) -> list[Any]:
    """The test values, for one pass of a `for` loop; no pass if they are off or one is missing."""
    try:
        values = [get_test_value(variable) for variable in variables]
    except AttributeError:
        if config.compute_test_value == "raise":
            raise
        return []
    if config.compute_test_value == "off":
        return []
    return values if len(values) == 1 else [tuple(values)]
