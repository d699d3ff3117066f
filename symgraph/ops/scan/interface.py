"""`scan`: from Theano's arguments to the normal form."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from symgraph.config import config
from symgraph.errors import MissingInputError, user_line
from symgraph.graph.basic import Variable, building, nodes_built, on_behalf_of, toposort
from symgraph.graph.op import get_test_value
from symgraph.graph.shared import SharedVariable, default_update_of
from symgraph.graph.walk import Pairs, ancestors, as_pairs, substitute
from symgraph.ops import math
from symgraph.ops.autodiff.grad import as_variable
from symgraph.ops.ifelse import as_host_variable
from symgraph.ops.listed import OneOrMany, as_list
from symgraph.ops.mention import mentioning, without_mentions
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.scan.body import Body, cut_invariants, dependents
from symgraph.ops.scan.heads import without_head
from symgraph.ops.scan.lowering import reshaped
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import Shape_i, patternbroadcast
from symgraph.ops.static import static_elements
from symgraph.ops.type import as_tensor_variable, constant, is_tensor, plain_value, shapes_agree

# An item of `sequences` or `outputs_info`: a tensor, or a dict of one and its taps.
Entry: TypeAlias = TensorLike | Mapping[str, Any] | None
Entries: TypeAlias = OneOrMany[Entry]
StepFunction: TypeAlias = Callable[..., object]


class OrderedUpdates(OrderedDict[Variable, object]):
    """New values for shared variables. `+` joins two of them, which must not disagree."""

    def __setitem__(self, key: Variable, value: object) -> None:
        if not isinstance(key, SharedVariable):
            raise TypeError(f"Only shared variables can be updated, and {key} is not one.")
        super().__setitem__(key, value)

    def update(self, other: Pairs | None = None) -> None:  # type: ignore[override]  # keys cannot be keywords
        for key, value in as_pairs(other, "updates"):
            if self.get(key, value) is not value:
                raise KeyError(f"The shared variable {key} is updated twice.")
            self[key] = value

    def __add__(self, other: Pairs) -> OrderedUpdates:
        joined = OrderedUpdates(self)
        joined.update(other)
        return joined

    def __radd__(self, other: Pairs) -> OrderedUpdates:
        return OrderedUpdates(other) + self


# The outputs are None, one tensor or a list, as the step function has them.
ScanResult: TypeAlias = tuple[Any, OrderedUpdates]


class until:
    """Return this from a step function to end the loop after the first step at which the scalar `condition` holds."""

    def __init__(self, condition: TensorLike) -> None:
        self.condition = as_tensor_variable(condition)
        if self.condition.ndim:
            raise TypeError(f"until: the condition must be a scalar, but {condition} is a {self.condition.type}.")


# The arguments


def _with_taps(entry: Entry, key: str, default: int) -> tuple[Tensor | None, list[int]]:
    """An item of `sequences` or `outputs_info`, as its variable and taps."""
    fields: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {key: entry}
    unknown = set(fields) - {key, "taps"}
    if unknown:
        raise ValueError(f"scan: expected a dict of {key!r} and 'taps', but it has {sorted(unknown)}.")
    taps = [operator.index(tap) for tap in as_list(fields.get("taps"))]
    value = fields.get(key)
    if value is not None:
        return as_tensor_variable(plain_value(value)), taps or [default]
    if taps or key == "input":
        raise ValueError(f"scan: {fields} needs a value for {key!r}.")
    return None, []


def _placeholder(value: Variable, name: str) -> Variable:
    """The body's variable for `value`."""
    inner = value.type(name)
    if config.compute_test_value != "off":
        with suppress(AttributeError):
            inner.tag.test_value = get_test_value(value)
    return inner


def row_placeholder(sequence: Tensor, name: str) -> Tensor:
    """The body's variable for one row of `sequence`."""
    kind = sequence.type
    inner = kind.clone(broadcastable=kind.broadcastable[1:], shape=kind.shape[1:])(name)
    if config.compute_test_value != "off":
        with suppress(AttributeError, IndexError):
            inner.tag.test_value = get_test_value(sequence)[0, ...]
    return inner


def _read_sequences(entries: Sequence[Entry], go_backwards: bool) -> dict[Variable, Tensor]:
    """Each element of the body, with its sequence. Each tap is a sequence of its own."""
    found: dict[Variable, Tensor] = {}
    for position, entry in enumerate(entries):
        whole, taps = _with_taps(entry, "input", 0)
        if whole is None or not whole.ndim:
            raise TypeError(f"scan: sequence {position}, {whole}, is a scalar.")
        name = whole.name or f"sequence {position}"
        low = min(*taps, 0)
        high = max(*taps, 0)
        for tap in taps:
            part = whole if low == high else whole[tap - low : (tap - high) or None]
            if go_backwards:
                part = part[::-1]
            offset = f"{tap:+}" if tap else ""
            found[row_placeholder(part, f"{name}[t{offset}]")] = part
    return found


class _State(NamedTuple):
    """An item of `outputs_info`. Both parts are empty for an output that is not fed back."""

    starts: dict[Variable, Variable]  # a carry for each lag, latest first, with its starting value
    tapped: list[Variable]  # the carries that the step function is given


def _read_state(entry: Entry, position: int) -> _State:
    initial, taps = _with_taps(entry, "initial", -1)
    if initial is None:
        return _State({}, [])
    if max(taps) >= 0 or (taps != [-1] and not initial.ndim):
        raise ValueError(f"scan: output {position} has taps {taps}, which must be negative, with an initial row each.")
    starts = [initial] if taps == [-1] else [initial[row] for row in reversed(range(-min(taps)))]
    name = f"output {position} ({initial.name})" if initial.name else f"output {position}"
    carries = [_placeholder(start, f"{name}[t-{lag}]") for lag, start in enumerate(starts, 1)]
    return _State(dict(zip(carries, starts, strict=True)), [carries[-tap - 1] for tap in taps])


def _count_steps(n_steps: TensorLike | None, sequences: Sequence[Tensor]) -> Tensor:
    if n_steps is None or (isinstance(n_steps, float) and not isfinite(n_steps)):
        if not sequences:
            raise ValueError("scan: give n_steps, or a sequence to loop over.")
        return functools.reduce(math.minimum, map(Shape_i(0), sequences))
    steps = as_tensor_variable(n_steps)
    if not steps.type.element.is_integer or steps.ndim:
        raise ValueError(f"scan: n_steps must be an integer scalar, but {n_steps} is a {steps.type}.")
    return math.cast(steps, "int64")


# The step


class _Step(NamedTuple):
    """What a step function returned."""

    outputs: list[Variable]
    updates: OrderedUpdates
    stop: Tensor | None


def _is_updates(item: object) -> bool:
    def is_pair(pair: object) -> bool:
        return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], SharedVariable)

    return isinstance(item, Mapping) or (isinstance(item, list | tuple) and all(map(is_pair, item)))


def _read_step(result: Any) -> _Step:
    outputs: list[Variable] = []
    updates = OrderedUpdates()
    stop = None
    for item in [result] if _is_updates(result) else as_list(result):
        if isinstance(item, until):
            stop = math.cast(item.condition, "bool")
        elif _is_updates(item):
            updates.update(item)
        else:
            outputs += map(as_tensor_variable, as_list(item))
    return _Step(outputs, updates, stop)


def _fits(new: Variable, carry: Variable) -> bool:
    return is_tensor(new) and is_tensor(carry) and (new.dtype, new.ndim) == (carry.dtype, carry.ndim)


def _fit(value: object, carry: Variable, what: str) -> Variable:
    """A state's new value, which must keep its type. Sizes that only one of them knows are checked by the loop."""
    if not is_tensor(carry):
        return carry.type.filter_variable(value)
    new = as_tensor_variable(value) if isinstance(value, Variable) else carry.type.filter_variable(value)
    if not _fits(new, carry):
        raise ValueError(
            f"scan: {what} starts as a {carry.type}, but a step makes it a {new.type}. "
            "Give the initial state the step's dtype and rank, or cast the step's result."
        )
    has_sizes = carry.type.has_sizes or new.type.has_sizes
    if has_sizes and not shapes_agree(carry.type.shape, new.type.shape):
        change = reshaped(what).format(carry.type.shape, new.type.shape)
        raise ValueError(f"scan: {change}\nAt {user_line()}")
    # Where only the state is broadcastable, the loop checks that the size stays 1.
    return patternbroadcast(new, [a and b for a, b in zip(new.broadcastable, carry.broadcastable, strict=True)])


def _add_default_updates(step: _Step, fixed: set[Variable]) -> list[SharedVariable]:
    """Make random streams, and whatever else updates itself, advance at each step. Returns all the shared variables."""
    found: dict[SharedVariable, None] = {}
    values: list[object] = [*step.outputs, step.stop, *step.updates.values()]
    while values:
        roots = [value for value in values if isinstance(value, Variable)]
        values = []
        for x in ancestors(roots, fixed):
            if not isinstance(x, SharedVariable) or x in found:
                continue
            found[x] = None
            implied = default_update_of(x)
            if implied is not None and x not in step.updates:
                step.updates[x] = implied
                values.append(implied)
    return list(found)


class _Carries:
    """The carries of a loop, in order, each with its first value and its value after a step."""

    def __init__(self) -> None:
        self.starts: dict[Variable, Variable] = {}
        self.updates: list[Variable] = []
        self.of_shared: dict[Variable, Variable] = {}

    def _add(self, carry: Variable, start: Variable, update: Variable) -> None:
        self.starts[carry] = start
        self.updates.append(update)

    def add_counter(self) -> None:
        zero = constant(0, dtype="int64")
        counter = _placeholder(zero, "steps")
        self._add(counter, zero, math.plus(counter, 1))

    def add_state(self, state: _State, output: Variable, position: int) -> Variable:
        """Returns the output as it is fed back."""
        output = _fit(output, next(iter(state.starts)), f"output {position}")
        update = output
        for carry, start in state.starts.items():
            self._add(carry, start, update)
            update = carry  # each lag passes its value to the next
        return output

    def add_fixed(self, state: _State) -> None:
        """A state that is never fed back."""
        for carry, start in state.starts.items():
            self._add(carry, start, carry)

    def add_shared(self, shared: Variable, value: object) -> None:
        start = as_host_variable(shared)
        carry = self.of_shared[shared] = _placeholder(start, str(shared))
        self._add(carry, start, _fit(value, carry, f"the shared variable {shared}"))

    def in_place_of_shared(self, outputs: Sequence[Variable], fixed: set[Variable]) -> list[Variable]:
        """`outputs`, reading each updated shared variable's carry in its place."""
        new = {x: x for x in fixed} | self.of_shared
        varying = dependents(outputs, self.of_shared, fixed)
        for node in toposort(outputs, fixed):
            carry = self.of_shared.get(node.inputs[0]) if node.inputs else None
            transfer = None if carry is None else self.starts[carry].owner
            if carry is not None and transfer is not None and node.op == transfer.op:
                new[node.out] = carry  # a body stays on the host until it is placed
            # These must stay the user's own variables.
            new.update({x: x for x in node.outputs if x not in varying})
        return substitute(outputs, new, strict=False)


def _take_mentions(body: Body, non_sequences: Sequence[Variable]) -> tuple[Body, list[Variable]]:
    """The body without its mentions, and the outer variables that count as used even if no step reads them."""
    outputs, mentioned = without_mentions(body.outputs, body.inputs)
    _, outside = cut_invariants(body._replace(updates=(), stacked=tuple(mentioned), stop=None), own=())
    return body.with_graph(body.inputs, outputs), [*outside, *non_sequences]


def scan(
    fn: StepFunction,
    sequences: Entries = None,
    outputs_info: Entries = None,
    non_sequences: TensorLike | None = None,
    n_steps: TensorLike | None = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: object = None,
    name: str | None = None,
    profile: object = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> ScanResult:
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
    elements = _read_sequences(as_list(sequences), go_backwards)
    steps = _count_steps(n_steps, list(elements.values()))
    if n_steps is not None or len(elements) > 1:
        elements = {x: sequence[:steps] for x, sequence in elements.items()}
    entries: list[Entry] = as_list(outputs_info)
    states = [_read_state(entry, position) for position, entry in enumerate(entries)]
    given: list[TensorLike] = as_list(non_sequences)
    others = [as_variable(x) for x in given]

    with nodes_built() as built:
        step = _read_step(fn(*elements, *(x for state in states for x in state.tapped), *others))
    outputs, updates, stop = step
    if states and len(states) != len(outputs):
        raise ValueError(
            f"scan: the step gives {len(outputs)} outputs, but outputs_info has {len(states)} entries. "
            "Use None for an output that is not fed back."
        )
    fixed = {x for x in others if not isinstance(x, SharedVariable)}
    for shared in _add_default_updates(step, fixed):
        if strict and shared not in updates and shared not in others:
            raise MissingInputError(f"scan: with strict=True, the shared variable {shared} must be in non_sequences.")
    if not outputs and not updates:
        return None, updates

    carries = _Carries()
    if stop is not None:
        carries.add_counter()
    heads: list[list[int]] = []
    for position, state in enumerate(states):
        if not state.starts or (static_elements(steps) == [1] and not _fits(outputs[position], state.tapped[0])):
            carries.add_fixed(state)  # as in Theano, a loop of one step may change a state's type
            heads.append([])
            continue
        first = len(carries.starts)
        outputs[position] = carries.add_state(state, outputs[position], position)
        heads.append(list(reversed(range(first, len(carries.starts)))))
    for variable, value in updates.items():
        carries.add_shared(variable, value)
    body = Body(tuple(carries.starts), tuple(elements), tuple(fixed), tuple(carries.updates), tuple(outputs), stop)
    with on_behalf_of(building.line, rewriting=True):
        if updates:
            body = body.with_graph(body.inputs, carries.in_place_of_shared(body.outputs, fixed))
        body, about = _take_mentions(body, others)
        body, constants = cut_invariants(body, set(built))

    read = set(ancestors(constants, about)) if about else set()
    steps = mentioning(steps, [x for x in about if x not in read])
    op = Scan(body, truncate=truncate_gradient, name=name or "scan_fn", heads=heads, trimmed=stop is not None)
    finals, stacks, _ = body.split_outputs(op.results(steps, *carries.starts.values(), *elements.values(), *constants))
    for variable, carry in carries.of_shared.items():
        final = updates[variable] = finals[body.carries.index(carry)]
        _renew_default_update(variable, final, body, fixed)
    results = [without_head(stack, op.head(position)) for position, stack in enumerate(stacks)]
    if return_list or len(results) > 1:
        return results, updates
    return (results[0] if results else None), updates


def _renew_default_update(shared: Variable, final: Variable, body: Body, fixed: set[Variable]) -> None:
    """One that was built from a step's variables means nothing outside the loop."""
    own = default_update_of(shared)
    if not (isinstance(shared, SharedVariable) and isinstance(own, Variable)):
        return
    if own in dependents([own], [*body.carries, *body.elements], fixed):
        shared.default_update = final
