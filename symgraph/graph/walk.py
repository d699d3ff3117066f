"""Walking and copying graphs, without recursion."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar, overload

from symgraph.graph.basic import Apply, Constant, Variable, toposort

__all__ = ["ancestors", "clone", "equal_computations", "graph_inputs", "io_toposort"]

# What `updates`, `givens` and `replace` take: variables, each with another variable or a plain value.
Pairs: TypeAlias = Mapping[Variable, object] | Iterable[tuple[Variable, object]]

KeyT = TypeVar("KeyT", bound=Variable)


def io_toposort(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    """The nodes between `inputs` and `outputs`, each after those that it reads."""
    return toposort(outputs, set(inputs))


def ancestors(outputs: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """`outputs` and every variable that they depend on, depth first from left to right."""
    stop = set(blockers or ())
    found: dict[Variable, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        variable = stack.pop()
        if variable not in found:
            found[variable] = None
            if variable.owner is not None and variable not in stop:
                stack += reversed(variable.owner.inputs)
    return list(found)


def graph_inputs(outputs: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The ownerless variables that `outputs` depend on, constants and shared variables included."""
    return [variable for variable in ancestors(outputs, blockers) if variable.owner is None]


def substitute(
    outputs: Sequence[Variable], replacements: Mapping[KeyT, Variable], copy_all: bool = False, strict: bool = True
) -> list[Variable]:
    """`outputs` rebuilt on `replacements`. Nodes that nothing changes under are shared, unless `copy_all`."""
    new: dict[Variable, Variable] = {old: variable for old, variable in replacements.items()}
    for node in toposort(outputs, replacements):
        if copy_all or any(variable in new for variable in node.inputs):
            copy = node.clone_with_new_inputs([new.get(variable, variable) for variable in node.inputs], strict)
            for old, output in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(old, output)
    return [new.get(output, output) for output in outputs]


def as_pairs(pairs: Pairs | None, what: str) -> list[tuple[Variable, object]]:
    """A dict or a sequence of (variable, value) pairs, as a list of pairs."""
    items = list(pairs.items() if isinstance(pairs, Mapping) else pairs or ())
    for item in items:
        if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Variable)):
            raise TypeError(f"{what} must be a dict or a list of (variable, value) pairs; it holds {item!r}.")
    return [(key, value) for key, value in items]


@overload
def clone(
    output: Variable, replace: Pairs | None = None, strict: bool = True, share_inputs: bool = True
) -> Variable: ...
@overload
def clone(
    output: Sequence[Variable], replace: Pairs | None = None, strict: bool = True, share_inputs: bool = True
) -> list[Variable]: ...
def clone(
    output: Variable | Sequence[Variable], replace: Pairs | None = None, strict: bool = True, share_inputs: bool = True
) -> Variable | list[Variable]:
    """A copy of a graph (one variable or a list), with the variables in `replace` swapped for others."""
    outputs = list(output) if isinstance(output, Sequence) else [output]
    replacements: dict[Variable, Variable] = {}
    for old, new in as_pairs(replace, "replace"):
        replacements[old] = new if isinstance(new, Variable) and not strict else old.type.filter_variable(new)
    if not share_inputs:
        replacements = {v: v.clone() for v in graph_inputs(outputs, replacements)} | replacements
    copies = substitute(outputs, replacements, copy_all=True, strict=strict)
    return copies if isinstance(output, Sequence) else copies[0]


def equal_computations(
    xs: Sequence[Variable],
    ys: Sequence[Variable],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
) -> bool:
    """Whether two lists of outputs apply the same ops to the same inputs, `in_xs` standing for `in_ys`."""
    pairs = list(zip(in_xs or (), in_ys or (), strict=False))
    if len(xs) != len(ys) or any(x.type != y.type for x, y in pairs):
        return False
    matched = set(pairs)
    stack = list(zip(xs, ys, strict=True))
    while stack:
        x, y = pair = stack.pop()
        if pair in matched or x is y:
            continue
        matched.add(pair)
        if x.owner is None or y.owner is None:
            if not (isinstance(x, Constant) and isinstance(y, Constant) and x.signature() == y.signature()):
                return False
        elif (x.owner.op, x.index, x.owner.nin) != (y.owner.op, y.index, y.owner.nin):
            return False
        else:
            stack += zip(x.owner.inputs, y.owner.inputs, strict=True)
    return True
