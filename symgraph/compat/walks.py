"""The walks of `theano.gof.graph`. Libraries list weights by them, so each gives Theano's order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from symgraph.graph import walk as core
from symgraph.graph.basic import Apply, Variable, toposort

__all__ = [
    "ancestors", "clone", "clone_get_equiv", "general_toposort", "inputs", "io_toposort", "is_in_ancestors",
    "list_of_nodes", "ops", "orphans", "stack_search", "variables", "variables_and_orphans", "walk",
]  # fmt: skip

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)

Member: TypeAlias = Apply | Variable
Copies: TypeAlias = dict[Any, Any]  # from each variable and node to its copy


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


def _walk_with_finders(
    start: Iterable[KeyT], expand: Callable[[KeyT], Iterable[KeyT] | None], bfs: bool
) -> tuple[list[KeyT], dict[KeyT, list[KeyT]]]:
    finders: dict[KeyT, list[KeyT]] = {}

    def noting(item: KeyT) -> list[KeyT]:
        neighbours = list(expand(item) or ())
        for neighbour in neighbours:
            finders.setdefault(neighbour, []).append(item)
        return neighbours

    return list(walk(start, noting, bfs)), finders


def stack_search(
    start: Iterable[KeyT], expand: Callable[[KeyT], Iterable[KeyT] | None], mode: str = "bfs", build_inv: bool = False
) -> list[KeyT] | tuple[list[KeyT], dict[KeyT, list[KeyT]]]:
    """`walk` as a list, breadth first ("bfs") or depth first ("dfs"). `build_inv` adds who found each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"stack_search: mode must be bfs or dfs, not {mode!r}.")
    if build_inv:
        return _walk_with_finders(start, expand, mode == "bfs")
    return list(walk(start, expand, mode == "bfs"))


def ancestors(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The variables and all that they depend on, starting from the last."""
    return core.ancestors(list(variable_list)[::-1], blockers)


def inputs(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """Those of `ancestors` that have no owner."""
    return [variable for variable in ancestors(variable_list, blockers) if variable.owner is None]


def variables_and_orphans(i: Iterable[Variable], o: Iterable[Variable]) -> tuple[list[Variable], list[Variable]]:
    """The variables from `i` to `o`, with the nodes' unused outputs; and the ownerless ones that `i` lacks."""
    given = set(i)

    def neighbours(variable: Variable) -> Iterable[Variable]:
        if variable.owner is None or variable in given:
            return ()
        return reversed([*variable.owner.inputs, *variable.owner.outputs])

    found = list(walk(o, neighbours, bfs=False))
    return found, [variable for variable in found if variable.owner is None and variable not in given]


def variables(i: Iterable[Variable], o: Iterable[Variable]) -> list[Variable]:
    """The variables from `i` to `o`, both included."""
    return variables_and_orphans(i, o)[0]


def orphans(i: Iterable[Variable], o: Iterable[Variable]) -> list[Variable]:
    """The ownerless variables that `o` needs besides `i`."""
    return variables_and_orphans(i, o)[1]


def ops(i: Iterable[Variable], o: Iterable[Variable]) -> set[Apply]:
    """The nodes between `i` and `o`."""
    return set(core.io_toposort(i, o))


def list_of_nodes(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    """The nodes between `inputs` and `outputs`, breadth first from the outputs."""
    excluded = {None, *(variable.owner for variable in inputs)}

    def makers(node: Apply) -> list[Apply]:
        return [x.owner for x in node.inputs if x.owner and x.owner not in excluded]

    return list(walk([output.owner for output in outputs if output.owner], makers))


def general_toposort(
    outputs: Iterable[KeyT],
    deps: Callable[[KeyT], Iterable[KeyT] | None],
    debug_print: bool = False,
    *,
    clients: dict[KeyT, list[KeyT]] | None = None,
) -> list[KeyT]:
    """`outputs` and all that `deps` says they need, each after its needs. `clients` is told who needs each."""
    needs: dict[KeyT, set[KeyT]] = {}

    def noting(item: KeyT) -> list[KeyT]:
        needed = list(deps(item) or ())
        needs[item] = set(needed)
        return needed

    reachable, readers = _walk_with_finders(outputs, noting, bfs=False)
    if clients is not None:
        clients.update(readers)
    order = [item for item in reachable if not needs[item]]
    for item in order:  # it grows
        for reader in dict.fromkeys(readers.get(item, ())):
            needs[reader].remove(item)
            if not needs[reader]:
                order.append(reader)
    if len(order) != len(reachable):
        raise ValueError("general_toposort: the graph contains cycles.")
    return order


def io_toposort(
    inputs: Iterable[Variable],
    outputs: Iterable[Variable],
    orderings: Mapping[Member, Iterable[Member]] | None = None,
    clients: dict[Member, list[Member]] | None = None,
) -> list[Apply]:
    """The nodes between `inputs` and `outputs`, each after those that it reads and those that `orderings` gives it."""
    if not orderings and clients is None:
        return toposort(outputs, set(inputs), last_input_first=True)
    given = set(inputs)
    extra = orderings or {}

    def needs(member: Member) -> list[Member]:
        return [] if member in given else [*member.get_parents(), *extra.get(member, ())]

    return [member for member in general_toposort(outputs, needs, clients=clients) if isinstance(member, Apply)]


def is_in_ancestors(l_node: Apply, f_node: Apply) -> bool:
    """Whether `l_node` is `f_node` or depends on it."""
    return f_node in ops((), l_node.outputs)


def clone_get_equiv(
    inputs: Iterable[Variable],
    outputs: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: Copies | None = None,
) -> Copies:
    """A map from each variable and node of a graph to its copy. What `memo` has already is kept, and it is filled."""
    copies = {} if memo is None else memo
    given = list(inputs)
    for x in given:
        copies.setdefault(x, x.clone() if copy_inputs else x)
    for node in io_toposort(given, outputs):
        for x in node.inputs:
            if x not in copies:
                copies[x] = x.clone() if copy_orphans else x
        twin = node.clone_with_new_inputs([copies[x] for x in node.inputs])
        for old, new in [(node, twin), *zip(node.outputs, twin.outputs, strict=True)]:
            copies.setdefault(old, new)
    for output in outputs:
        if output not in copies:
            copies[output] = output.clone()
    return copies


def clone(
    i: Sequence[Variable], o: Sequence[Variable], copy_inputs: bool = True, copy_orphans: bool | None = None
) -> tuple[list[Variable], list[Variable]]:
    """The inputs and the outputs of a copy of the graph. (`theano.clone` is another function.)"""
    copies = clone_get_equiv(i, o, copy_inputs, copy_inputs if copy_orphans is None else copy_orphans)
    return [copies[x] for x in i], [copies[x] for x in o]
