"""`vmap`: from a function of one example and its arguments, to the stacks of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgraph.config import config
from symgraph.errors import user_line
from symgraph.graph.basic import Apply, Constant, Variable, building, nodes_built, on_behalf_of, toposort
from symgraph.graph.op import compute_test_values
from symgraph.graph.shared import SharedVariable, default_update_of
from symgraph.graph.walk import graph_inputs
from symgraph.ops import trees
from symgraph.ops.inferred_sizes import common_size
from symgraph.ops.mention import mentioning
from symgraph.ops.methods import Tensor
from symgraph.ops.rng.host import RandomStateType, SpawnStates
from symgraph.ops.rng.philox import spawned_states
from symgraph.ops.scan.interface import row_placeholder
from symgraph.ops.shape import Shape_i, patternbroadcast, specify_shape
from symgraph.ops.type import as_tensor_variable
from symgraph.ops.vmap.graph import Batcher

# An axis or None for a whole tree of values, or a container like the tree's own with one of these for each item.
AxisTree: TypeAlias = "int | Sequence[AxisTree] | Mapping[Any, AxisTree] | None"

_UNEQUAL = "vmap: the mapped axes differ in length: %s has {}, but %s has {}."


def vmap(fn: Callable[..., Any], in_axes: AxisTree = 0, out_axes: AxisTree = 0) -> Callable[..., Any]:
    """A function that does what `fn` does, for each example along an axis of its arguments, and stacks the results.

    `in_axes` is the axis of every positional argument, or a tuple with one for each. None passes an argument on whole,
    as keyword arguments always are. `out_axes` says where the examples go in each result. Arguments and results may be
    lists, tuples and dicts of variables, and the axes may be nested alike.

    `fn` is called once, on variables that stand for one example. A random variable that it makes is drawn anew for
    each example. An op without a rule for many examples is run in a loop, which `explain` reports.
    """
    if not callable(fn):
        raise TypeError(f"vmap: expected a function of variables, not {fn!r}.")

    @functools.wraps(fn, updated=())
    def mapped(*arguments: object, **options: object) -> Any:
        return _map(functools.partial(fn, **options), arguments, in_axes, out_axes)

    return mapped


class _Argument(NamedTuple):
    """A mapped argument with its examples first, and how errors speak of it."""

    label: str
    stack: Tensor


def _map(fn: Callable[..., object], arguments: Sequence[object], in_axes: AxisTree, out_axes: AxisTree) -> Any:
    if isinstance(in_axes, list | tuple) and len(in_axes) != len(arguments):
        raise ValueError(f"vmap: in_axes has {len(in_axes)} entries, but there are {len(arguments)} arguments.")
    if isinstance(in_axes, Mapping):
        raise TypeError("vmap: in_axes needs an entry for each argument. For one that is a dict, pass ({...},).")
    found: dict[Variable, _Argument] = {}
    examples = []
    for position, argument in enumerate(arguments):
        axes = in_axes[position] if isinstance(in_axes, list | tuple) else in_axes
        examples.append(argument if axes is None else _one_example(argument, axes, f"argument {position}", found))
    if not found:
        raise ValueError(f"vmap: in_axes is {in_axes!r}, which maps none of the {len(arguments)} arguments.")
    size = _common_length(list(found.values()))

    with nodes_built() as built:
        results = fn(*examples)
    leaves = _with_axes(results, out_axes, "out_axes", "the result")
    outputs = [_as_output(leaf) for leaf, _ in leaves]

    with nodes_built() as made, on_behalf_of(building.line or user_line(), rewriting=True):
        stacks: dict[Variable, Variable] = {x: _checked(given.stack, size, len(found)) for x, given in found.items()}
        graph = Batcher(size, stacks | _own_states(outputs, set(built), size))
        graph.visit(outputs)
        placed = [_placed(graph, x, leaf.path, axis) for x, (leaf, axis) in zip(outputs, leaves, strict=True)]
    if config.compute_test_value != "off" and not building.rewriting:
        new = set(made)
        for node in toposort(placed, skip=lambda node: node not in new):
            compute_test_values(node)
    about = [x for x in graph_inputs(graph.mentioned) if x not in graph.mapped]
    return trees.with_leaves(results, [mentioning(x, about) for x in placed])


def _with_axes(tree: object, axes: AxisTree, option: str, path: str) -> list[tuple[trees.Leaf, int | None]]:
    """Each leaf with its axis."""
    wanted = trees.children(axes)
    if wanted is None:
        if axes is not None and (isinstance(axes, bool) or not isinstance(axes, int | np.integer)):
            raise TypeError(f"vmap: {option} gives {axes!r} for {path}, where an integer or None is needed.")
        return [(leaf, None if axes is None else int(axes)) for leaf in trees.leaves(tree, path)]
    items = trees.children(tree)
    if items is None or items.keys() != wanted.keys():
        has = "is a single value" if items is None else f"has the {len(items)} entries {list(items)}"
        raise ValueError(f"vmap: {option} gives the {len(wanted)} entries {axes!r} for {path}, which {has}.")
    return [
        pair
        for key, item in items.items()
        for pair in _with_axes(item, wanted[key], option, f"{path}[{key!r}]")  # type: ignore[arg-type]
    ]


def _one_example(argument: object, axes: AxisTree, path: str, found: dict[Variable, _Argument]) -> object:
    """The argument, with a new variable in place of each leaf that is mapped. Those are added to `found`."""
    values = []
    for leaf, axis in _with_axes(argument, axes, "in_axes", path):
        if axis is None:
            values.append(leaf.value)
            continue
        try:
            x = as_tensor_variable(leaf.value)
        except TypeError as error:
            raise TypeError(f"vmap: {leaf.path} cannot be mapped: {error} To pass it whole, give None.") from None
        label = f"{leaf.path} ({x.name})" if x.name else leaf.path
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"vmap: in_axes gives axis {axis} for {label}, which has {x.ndim} dimensions.")
        axis %= x.ndim
        stack = x.dimshuffle([axis, *[k for k in range(x.ndim) if k != axis]])
        example = row_placeholder(stack, f"one example of {label}")
        found[example] = _Argument(f"axis {axis} of {label}", stack)
        values.append(example)
    return trees.with_leaves(argument, values)


def _known_length(stack: Tensor) -> int | None:
    return len(stack.data) if isinstance(stack, Constant) else stack.type.shape[0]


def _common_length(arguments: Sequence[_Argument]) -> Tensor:
    """The number of examples, behind a check that every argument has as many."""
    known = [(label, length) for label, stack in arguments if (length := _known_length(stack)) is not None]
    for label, length in known[1:]:
        if length != known[0][1]:
            raise ValueError(f"{_unequal(known[0][0], label).format(known[0][1], length)}\nAt {user_line()}")
    lengths = [Shape_i(0)(stack) for _, stack in arguments]
    if len(lengths) == 1:
        return lengths[0]
    return common_size("vmap", lengths, [_unequal(arguments[0].label, other.label) for other in arguments[1:]])


def _unequal(first: str, second: str) -> str:
    """The message, with a `{}` for each length."""
    return _UNEQUAL % tuple([label.replace("{", "{{").replace("}", "}}") for label in (first, second)])


def _checked(stack: Tensor, size: Tensor, argument_count: int) -> Tensor:
    """The stack, as one that depends on the check of the lengths, and whose length the linker knows to be `size`."""
    stack = patternbroadcast(stack, (False, *stack.broadcastable[1:]))
    return stack if argument_count == 1 else specify_shape(stack, [size, *[None] * (stack.ndim - 1)])


def _as_output(leaf: trees.Leaf) -> Tensor:
    try:
        return as_tensor_variable(leaf.value)
    except TypeError as error:
        raise TypeError(f"vmap: {leaf.path} is no tensor, so cannot be stacked: {error}") from None


def _own_states(outputs: Sequence[Variable], built: Container[Apply], size: Tensor) -> dict[Variable, Variable]:
    """For each random variable that the function made, a stack of states: one for each example."""
    stacks: dict[Variable, Variable] = {}
    for state in graph_inputs(outputs):
        if not (isinstance(state, SharedVariable) and getattr(state.tag, "is_rng", False)):
            continue
        update = default_update_of(state)
        if not isinstance(update, Variable) or update.owner not in built:
            continue
        if isinstance(state.type, RandomStateType):  # its own update is one example's
            state.default_update, _ = SpawnStates()(state, 0)
            _, stacks[state] = SpawnStates()(state, size)
        else:
            stacks[state] = spawned_states(state, size)
    return stacks


def _placed(graph: Batcher, x: Tensor, path: str, axis: int | None) -> Variable:
    """The result, with its examples along `axis`."""
    if axis is None:
        if x in graph.mapped:
            raise ValueError(f"vmap: out_axes gives None for {path}, but that differs by example.")
        return graph.value(x)
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise ValueError(f"vmap: out_axes gives axis {axis} for {path}, whose stack has {x.ndim + 1} dimensions.")
    order = list(range(1, x.ndim + 1))
    order.insert(axis % (x.ndim + 1), 0)
    return graph.stack(x).dimshuffle(order)
