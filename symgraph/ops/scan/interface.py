"""`scan`: from Theano's arguments to the normal form."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from symgraph.config import config
from symgraph.errors import MissingInputError
from symgraph.graph.basic import Variable, building, on_behalf_of, toposort
from symgraph.graph.op import get_test_value
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import ancestors, as_pairs, substitute
from symgraph.ops import math
from symgraph.ops.scan.body import Body, cut_invariants, dependents
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import Shape_i, patternbroadcast
from symgraph.ops.type import TensorType, as_tensor_variable, constant, integer_dtypes


class OrderedUpdates(OrderedDict[Any, Any]):
    """New values for shared variables. `+` joins two of them, which must not disagree."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, SharedVariable):
            raise TypeError(f"Only shared variables can be updated, and {key} is not one.")
        super().__setitem__(key, value)

    def update(self, other: Any = None) -> None:  # type: ignore[override]
        for key, value in as_pairs(other, "updates"):
            if self.get(key, value) is not value:
                raise KeyError(f"The shared variable {key} is updated twice.")
            self[key] = value

    def __add__(self, other: Any) -> OrderedUpdates:
        joined = OrderedUpdates(self)
        joined.update(other)
        return joined

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self


class until:
    """Return this from a step function to end the loop after the first step at which the scalar `condition` holds."""

    def __init__(self, condition: Any) -> None:
        self.condition = as_tensor_variable(condition)
        if self.condition.ndim:
            raise TypeError(f"until: the condition must be a scalar, but {condition} is a {self.condition.type}.")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _with_taps(entry: Any, key: str, default: int) -> tuple[Any, list[int]]:
    """An item of `sequences` or `outputs_info`, as its variable and taps."""
    entry = entry if isinstance(entry, Mapping) else {key: entry}
    if unknown := set(entry) - {key, "taps"}:
        raise ValueError(f"scan: expected a dict of {key!r} and 'taps', but it has {sorted(unknown)}.")
    taps = [operator.index(tap) for tap in as_list(entry.get("taps"))]
    if entry.get(key) is None:
        if taps or key == "input":
            raise ValueError(f"scan: {entry} needs a value for {key!r}.")
        return None, []
    return as_tensor_variable(entry[key]), taps or [default]


def _placeholder(value: Any, name: str, is_sequence: bool = False) -> Any:
    """The body's variable for `value`, or for one of its rows."""
    inner = (value.type.clone(broadcastable=value.broadcastable[1:]) if is_sequence else value.type)(name)
    if config.compute_test_value != "off":
        with suppress(AttributeError, IndexError):
            inner.tag.test_value = get_test_value(value)[0, ...] if is_sequence else get_test_value(value)
    return inner


def _read_sequences(entries: Any, go_backwards: bool) -> dict[Any, Any]:
    """Each tap is a sequence of its own."""
    found = {}
    for position, entry in enumerate(as_list(entries)):
        whole, taps = _with_taps(entry, "input", 0)
        if not whole.ndim:
            raise TypeError(f"scan: sequence {position}, {whole}, is a scalar.")
        low, high = min(*taps, 0), max(*taps, 0)
        for tap in taps:
            part = whole if low == high else whole[tap - low : (tap - high) or None]
            part = part[::-1] if go_backwards else part
            name = f"{whole.name or f'sequence {position}'}[t{f'{tap:+}' if tap else ''}]"
            found[_placeholder(part, name, is_sequence=True)] = part
    return found


def _read_state(entry: Any, position: int) -> tuple[dict[Any, Any], list[Any]]:
    """A carry for each lag, latest first, with its starting value; and those that the step function is given."""
    initial, taps = _with_taps(entry, "initial", -1)
    if initial is None:
        return {}, []
    if max(taps) >= 0 or (taps != [-1] and not initial.ndim):
        raise ValueError(f"scan: output {position} has taps {taps}, which must be negative, with an initial row each.")
    starts = [initial] if taps == [-1] else [initial[row] for row in reversed(range(-min(taps)))]
    name = f"output {position}" + (f" ({initial.name})" if initial.name else "")
    carries = [_placeholder(start, f"{name}[t-{lag}]") for lag, start in enumerate(starts, 1)]
    return dict(zip(carries, starts, strict=True)), [carries[-tap - 1] for tap in taps]


def _count_steps(n_steps: Any, sequences: Sequence[Any]) -> Any:
    if n_steps is None or (isinstance(n_steps, float) and not abs(n_steps) < float("inf")):
        if not sequences:
            raise ValueError("scan: give n_steps, or a sequence to loop over.")
        return functools.reduce(math.minimum, map(Shape_i(0), sequences))
    steps = as_tensor_variable(n_steps)
    if steps.dtype not in integer_dtypes or steps.ndim:
        raise ValueError(f"scan: n_steps must be an integer scalar, but {n_steps} is a {steps.type}.")
    return math.cast(steps, "int64")


def _is_updates(item: Any) -> bool:
    def is_pair(pair: Any) -> bool:
        return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], SharedVariable)

    return isinstance(item, Mapping) or (isinstance(item, list | tuple) and all(map(is_pair, item)))


def _read_result(result: Any) -> tuple[list[Any], OrderedUpdates, Any]:
    """What a step function returned, as its outputs, updates and stop condition."""
    outputs: list[Any] = []
    updates, stop = OrderedUpdates(), None
    for item in [result] if _is_updates(result) else as_list(result):
        if isinstance(item, until):
            stop = math.cast(item.condition, "bool")
        elif _is_updates(item):
            updates.update(item)
        else:
            outputs += map(as_tensor_variable, as_list(item))
    return outputs, updates, stop


def _fit(value: Any, carry: Any, what: str) -> Any:
    """A state's new value, which must keep its type."""
    if not isinstance(carry.type, TensorType):
        return carry.type.filter_variable(value)
    value = as_tensor_variable(value) if isinstance(value, Variable) else carry.type.filter_variable(value)
    if (value.dtype, value.ndim) != (carry.dtype, carry.ndim):
        raise ValueError(
            f"scan: {what} starts as a {carry.type}, but a step makes it a {value.type}. "
            "Give the initial state the step's dtype and rank, or cast the step's result."
        )
    # Where only the state is broadcastable, the loop checks that the size stays 1.
    return patternbroadcast(value, [a and b for a, b in zip(value.broadcastable, carry.broadcastable, strict=True)])


def _add_default_updates(roots: list[Any], updates: OrderedUpdates, fixed: set[Variable]) -> list[SharedVariable]:
    """Make random streams, and whatever else updates itself, advance at each step. Returns all the shared variables."""
    found: dict[Any, None] = {}
    roots = [*roots, *(value for value in updates.values() if isinstance(value, Variable))]
    while roots:
        fresh = [x for x in ancestors(roots, fixed) if isinstance(x, SharedVariable) and x not in found]
        found |= dict.fromkeys(fresh)
        implied = {
            x: x.default_update for x in fresh if x not in updates and getattr(x, "default_update", None) is not None
        }
        updates.update(implied)
        roots = [value for value in implied.values() if isinstance(value, Variable)]
    return list(found)


def _carry_shared(
    outputs: list[Any], carries: Mapping[Any, Any], starts: Mapping[Any, Any], fixed: set[Any]
) -> list[Any]:
    """`outputs`, reading each updated shared variable's carry in its place."""
    new = {x: x for x in fixed} | dict(carries)
    nodes = toposort(outputs, fixed)
    for node in nodes:  # a body stays on the host until it is placed, so it drops the transfers from a device
        shared: Any = node.inputs[0] if node.inputs else None
        if shared in carries and shared.type.device is not None and node.op == starts[carries[shared]].owner.op:
            new[node.outputs[0]] = carries[shared]
    varying = dependents(outputs, list(carries), fixed)
    new |= {
        x: x for node in nodes for x in node.outputs if x not in varying
    }  # these must stay the user's own variables
    return substitute(outputs, new, strict=False)


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: Any = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Repeat `fn`, and return its outputs at every step and the updates that it asked for.

    `fn` is given an element of each of `sequences`, the previous value of each output that has an initial one in
    `outputs_info`, then `non_sequences`. `dict(input=x, taps=[-1, 0])` gives several elements of a sequence, and
    `dict(initial=y, taps=[-2, -1])` several earlier values of an output. `fn` returns its outputs, and may add updates
    and an `until`. There are `n_steps` steps, or as many as the shortest sequence allows.

    Gradients go back `truncate_gradient` steps, or with -1 all of them. `strict` refuses shared variables that are
    not among `non_sequences`. `mode`, `profile` and `allow_gc` are ignored: the loop is compiled with its function.
    """
    if operator.index(truncate_gradient) < 1 and truncate_gradient != -1:
        raise ValueError(f"scan: truncate_gradient must be positive or -1, not {truncate_gradient}.")
    elements = _read_sequences(sequences, go_backwards)
    steps = _count_steps(n_steps, list(elements.values()))
    if n_steps is not None or len(elements) > 1:
        elements = {x: sequence[:steps] for x, sequence in elements.items()}
    states = [_read_state(entry, position) for position, entry in enumerate(as_list(outputs_info))]
    others = [x if isinstance(x, Variable) else as_tensor_variable(x) for x in as_list(non_sequences)]
    outputs, updates, stop = _read_result(fn(*elements, *(x for _, tapped in states for x in tapped), *others))
    if states and len(states) != len(outputs):
        raise ValueError(
            f"scan: the step gives {len(outputs)} outputs, but outputs_info has {len(states)} entries. "
            "Use None for an output that is not fed back."
        )

    fixed = {x for x in others if not isinstance(x, SharedVariable)}
    for shared in _add_default_updates([*outputs, *as_list(stop)], updates, fixed):
        if strict and shared not in updates and shared not in others:
            raise MissingInputError(f"scan: with strict=True, the shared variable {shared} must be in non_sequences.")
    starts, following = {}, {}  # by carry
    if stop is not None:
        counter = _placeholder(zero := constant(0, dtype="int64"), "steps")
        starts[counter], following[counter] = zero, counter + 1
    for position, (lags, _) in enumerate(states):
        if lags:
            outputs[position] = _fit(outputs[position], next(iter(lags)), f"output {position}")
            starts |= lags
            following |= zip(lags, [outputs[position], *lags], strict=False)
    carries = {}
    for shared, value in updates.items():
        start = shared if shared.type.device is None else as_tensor_variable(shared)
        carry = carries[shared] = _placeholder(start, str(shared))
        starts[carry], following[carry] = start, _fit(value, carry, f"the shared variable {shared}")
    if not outputs and not updates:
        return None, updates

    body = Body(tuple(starts), tuple(elements), tuple(fixed), tuple(following.values()), tuple(outputs), stop)
    with on_behalf_of(building.line, rewriting=True):
        if carries:
            body = body.with_graph(body.inputs, _carry_shared(body.outputs, carries, starts, fixed))
        body, constants = cut_invariants(body)
    op = Scan(body, truncate=truncate_gradient, name=name or "scan_fn")
    finals, stacks, _ = body.split_outputs(op.results(steps, *starts.values(), *elements.values(), *constants))
    for shared, carry in carries.items():
        updates[shared] = finals[body.carries.index(carry)]
        own = getattr(shared, "default_update", None)
        if isinstance(own, Variable) and own in dependents([own], [*starts, *elements], fixed):
            shared.default_update = updates[shared]  # it was built from one step's variables, which exist no more
    results = [stack if stop is None else stack[: finals[0]] for stack in stacks]
    return results if return_list or len(results) > 1 else results[0] if results else None, updates
