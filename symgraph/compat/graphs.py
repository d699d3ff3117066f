"""Theano's spellings of small things that symgraph does in another way."""

from __future__ import annotations

from collections import OrderedDict as OrderedDict
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from symgraph.compile.io import In
from symgraph.compile.mode import MODES
from symgraph.config import config
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import get_test_value
from symgraph.graph.shared import Generic
from symgraph.graph.walk import ancestors, clone, equal_computations, io_toposort
from symgraph.ops.shape import Assert
from symgraph.ops.sparse.type import SparseType

FAST_RUN, FAST_COMPILE = MODES["FAST_RUN"](), MODES["FAST_COMPILE"]()
MethodNotDefined = NotImplementedError
Node = Apply | Variable
asarray = np.asarray
assert_op = Assert()
PY3, izip, imap, xrange = True, zip, map, range
generic = Generic()


def walk(nodes: Iterable[Any], expand: Callable[[Any], Any], bfs: bool = True) -> Iterator[Any]:
    """Each thing that can be reached from `nodes`, once. `expand` gives the neighbours of one, or None."""
    waiting, seen = deque(nodes), {}
    while waiting:
        item = waiting.popleft() if bfs else waiting.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            waiting.extend(expand(item) or ())
            yield item


def stack_search(start: Iterable[Any], expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False) -> Any:
    """`walk` as a list, breadth first ("bfs") or depth first ("dfs"). `build_inv` adds who found each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"stack_search: mode must be bfs or dfs, not {mode!r}.")
    finders: dict[Any, list[Any]] = {}

    def noting(item: Any) -> Any:
        neighbours = list(expand(item) or ())
        for neighbour in neighbours if build_inv else ():
            finders.setdefault(neighbour, []).append(item)
        return neighbours

    found = list(walk(start, noting, mode == "bfs"))
    return (found, finders) if build_inv else found


def variables(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Any]:
    """The variables from `inputs` to `outputs`, both included."""
    return ancestors(outputs, inputs)


def clone_get_equiv(inputs: Iterable[Variable], outputs: Any, copy_inputs: bool = True) -> dict[Any, Any]:
    """A map from each variable and node of a graph to its copy."""
    copies: dict[Any, Any] = {x: x.clone() if copy_inputs else x for x in inputs}
    for node in io_toposort(copies, outputs):
        copies[node] = node.clone_with_new_inputs([copies.setdefault(x, x) for x in node.inputs])
        copies.update(zip(node.outputs, copies[node].outputs, strict=True))
    return copies


def Param(variable: Variable, default: Any = None, name: str | None = None, **options: Any) -> In:
    """`In`, by its older name."""
    return In(variable, name, default, **options)


def is_same_graph(var1: Any, var2: Any, givens: Any = None, debug: bool = False) -> bool:
    """Whether two variables are computed in the same way, once `givens` are applied."""
    first, second = clone([var1, var2], givens) if givens else (var1, var2)
    return equal_computations([first], [second])


def is_sparse_variable(x: Any) -> bool:
    return isinstance(x.type, SparseType)


def get_debug_values(*variables: Any) -> list[Any]:
    """The test values, for one pass of a `for` loop; no pass if they are off or one is missing."""
    try:
        values = [get_test_value(variable) for variable in variables]
    except AttributeError:
        if config.compute_test_value == "raise":
            raise
        return []
    return [] if config.compute_test_value == "off" else values if len(values) == 1 else [tuple(values)]
