"""`function`, and the callable that it returns."""

from __future__ import annotations

import atexit
import copy
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np

from symgraph.collector import without_collection
from symgraph.compile.io import In, Out
from symgraph.compile.maker import FunctionMaker, SharedT, Skipped, gather
from symgraph.compile.mode import Mode, get_mode
from symgraph.compile.profiling import Profile
from symgraph.compile.state import Arguments, State
from symgraph.config import config
from symgraph.device.base import Results
from symgraph.errors import built_at, suggestion
from symgraph.graph.basic import Variable, higher_floors
from symgraph.graph.shared import Container, SharedVariable
from symgraph.graph.walk import Pairs
from symgraph.ops.type import TensorType

KeyT = TypeVar("KeyT", bound=Hashable)

Output: TypeAlias = Variable | Out
Returns: TypeAlias = Literal["one", "list"] | tuple[Hashable, ...]  # a tuple holds the keys of a dict
Defaults: TypeAlias = list[Container | None]  # for each input
InputKey: TypeAlias = int | str | Variable  # an input's position, its name, or its variable

_ABSENT = object()
_INDEX = TensorType("int64", ())


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name.

    `maker.fgraph` is the optimised graph and `program` is what runs. Threads may share a function. A call that fails
    changes no shared variable. Pickling keeps the graph and a copy of the shared values, and compiles again on loading.
    """

    profile: Profile | None = None
    trust_input = False  # accepted and ignored: the checks are native, and cost next to nothing

    def __init__(
        self, maker: FunctionMaker, returns: Returns, name: str | None = None, defaults: Defaults | None = None
    ) -> None:
        self.maker = maker
        self.name = name
        self.returns = returns
        self._defaults: Defaults = defaults or [
            None if entry.value is None else Container(self._filter(k, entry.value, to_keep=True))
            for k, entry in enumerate(maker.inputs)
        ]
        with without_collection():
            self.program = maker.compile()
        # A bound method is quicker to call than its object, which counts when shapes differ from call to call.
        self._execute: Callable[[Arguments], Results] = (self.program.only or self.program).__call__
        self._state = self._make_state()
        # The native checks take arguments as they are, which an input that is overwritten must not be.
        updates_input = any(entry.update is not None for entry in maker.inputs)
        self._thunk = None if updates_input else self.program.only

    def _make_state(self) -> State | None:
        """None if calls neither read nor update anything that lasts between them."""
        maker = self.maker
        sources = maker.sources
        read = [variable.container for variable in maker.shared]
        containers = {
            variable: container
            for variable, container in zip(sources, [*self._defaults, *read], strict=True)
            if container is not None
        }
        if any(target not in containers for target in maker.updates):
            raise ValueError("An input with an update needs a value to start from.")
        updated = [containers[target] for target in maker.updates]
        overwritten = [containers[sources[k]] for k in self.program.overwritten]
        return State(read, updated, overwritten) if read or updated else None

    def _start_profile(self) -> None:
        """Calls go through the profile, and never take the native shortcut past it."""
        profile = self.profile = Profile(self.name)
        for (phase, began), (_, ended) in pairwise(self.maker.fgraph.phases):
            profile.compile_seconds[phase] += ended - began
        self.program.record_into(profile)
        self._execute = partial(profile.timed_call, self.program)
        self._thunk = None

    def __call__(self, *args: object, **named: object) -> Any:
        if named:
            args = self._arrange(args, named)
        results: Results | None = None
        if self._state is not None:
            results = self._state.call(self._run, args)
        else:  # `_run`, written out to save a frame
            thunk = self._thunk
            if thunk is not None and (shortcut := thunk.shortcut) is not None:
                results = shortcut(*args)
            if results is None:
                results = self._execute(self._check(args))
        if self.returns == "one":
            return results[0]
        if self.returns == "list":
            return results
        return dict(zip(self.returns, results, strict=True))

    def _run(self, args: Arguments, shared: list[object]) -> Results:
        """The shortcut takes only arrays just like some that have passed `_check`, and gives None for any others."""
        thunk = self._thunk
        if thunk is not None and (shortcut := thunk.shortcut) is not None:
            results = shortcut(*args, *shared)
            if results is not None:
                return results
        return self._execute(self._check(args) + shared)

    def _check(self, args: Arguments) -> list[object]:
        """A value of its own type for each input."""
        if len(args) != len(self._defaults):
            args = self._arrange(args, {})
        return [
            self._defaults[k].value if value is _ABSENT else self._filter(k, value)  # type: ignore[union-attr]
            for k, value in enumerate(args)  # `_arrange` leaves a gap only where there is a default
        ]

    def _arrange(self, args: Arguments, named: Mapping[str, object]) -> tuple[object, ...]:
        """An argument for each input, in order, with `_ABSENT` for those that are left to their defaults."""
        inputs = self.maker.inputs
        if len(args) > len(inputs):
            raise TypeError(f"{self} takes {len(inputs)} arguments, but was given {len(args)}.")
        values = [*args, *[_ABSENT] * (len(inputs) - len(args))]
        for name, value in named.items():
            position = self._position(name)
            if values[position] is not _ABSENT:
                raise TypeError(f"{self} was given the argument {name!r} twice.")
            values[position] = value
        for position, value in enumerate(values):
            if value is _ABSENT and self._defaults[position] is None:
                raise TypeError(f"{self} is missing argument {position}, {inputs[position].variable}.")
        return tuple(values)

    def _position(self, key: InputKey) -> int:
        found = [k for k, entry in enumerate(self.maker.inputs) if key in (k, entry.name, entry.variable)]
        if not found:
            names = [entry.name for entry in self.maker.inputs if entry.name]
            raise TypeError(f"{self} has no inputs called {key!r}.{suggestion(str(key), names)}")
        if len(found) > 1:
            raise TypeError(f"{self} has {len(found)} inputs called {key!r}.")
        return found[0]

    def _filter(self, position: int, value: object, to_keep: bool = False) -> object:
        entry = self.maker.inputs[position]
        variable = entry.variable
        if type(value) is int and variable.type == _INDEX and abs(value) < 2**63 and not entry.strict:
            return np.array(value, "int64")  # a minibatch's number, on every step of training
        try:
            value = variable.type.filter(value, entry.strict, entry.allow_downcast)
        except TypeError as error:
            raise TypeError(f"{self}, argument {position} ({variable}): {error}{built_at(variable)}") from None
        # An input with an update is state, which may be overwritten in place.
        if to_keep or entry.update is not None:
            return variable.type.copy_value(value)
        return value

    def __getitem__(self, key: InputKey) -> Any:
        """The default value of the input with this position, name or variable."""
        container = self._defaults[self._position(key)]
        return None if container is None else container.value

    def __setitem__(self, key: InputKey, value: object) -> None:
        position = self._position(key)
        value = self._filter(position, value, to_keep=True)
        container = self._defaults[position]
        if container is None:
            self._defaults[position] = Container(value)
        else:
            container.value = value

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedT, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
    ) -> Self:
        """The same function on the shared variables that `swap` maps its own to, and perhaps without its updates."""
        defaults = [None if own is None else Container(copy.deepcopy(own.value)) for own in self._defaults]
        maker = self.maker.copy(swap or {}, delete_updates)
        return type(self)(maker, self.returns, name or self.name, defaults)

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that the function reads or updates."""
        return list(self.maker.shared)

    def __repr__(self) -> str:
        return f"function {self.name!r}" if self.name else "function"

    def _repr_svg_(self) -> str | None:
        return higher_floors.draw(self)

    def __reduce__(self) -> tuple[type[Self], tuple[FunctionMaker, Returns, str | None, Defaults]]:
        return type(self), (self.maker, self.returns, self.name, self._defaults)


def function(
    inputs: Sequence[Variable | In],
    outputs: Output | Sequence[Output] | Mapping[KeyT, Output] | None = None,
    mode: Mode | str | None = None,
    updates: Pairs | None = None,
    givens: Pairs | None = None,
    no_default_updates: Skipped = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: bool | str | Profile | None = None,
    on_unused_input: str | None = None,
) -> Function:
    """Compile a callable from `inputs` (variables or `In`) to `outputs` (a variable, a list or a dict of them).

    `updates` pairs shared variables with their values after each call; all see the old values. `givens` pairs
    variables with stand-ins. `no_default_updates` is True, or lists the shared variables whose `default_update` to
    skip. `allow_input_downcast` lets arguments lose precision. `on_unused_input` is "raise", "warn" or "ignore".
    With `profile=True`, `f.profile` records where the time goes.
    """
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"A function's inputs must be in a list, even if there is only one; got {inputs!r}.")
    on_unused_input = on_unused_input or config.on_unused_input
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input must be raise, warn or ignore, not {on_unused_input!r}.")
    entries = [copy.copy(x) if isinstance(x, In) else In(x) for x in inputs]
    for entry in entries:
        if entry.allow_downcast is None:
            entry.allow_downcast = allow_input_downcast
    returns, listed = _as_list(outputs)
    maker = gather(
        entries,
        listed,
        get_mode(mode),
        updates=updates,
        givens=givens,
        no_default_updates=no_default_updates,
        on_unused_input=on_unused_input,
        strict=rebuild_strict,
    )
    compiled = Function(maker, returns, name)
    if profile:
        compiled._start_profile()
    elif profile is None and config.profile:  # the flag asked, so the program itself will not look
        compiled._start_profile()
        atexit.register(print, compiled.profile, end="\n\n", file=sys.stderr)
    return compiled


def _as_list(outputs: Output | Sequence[Output] | Mapping[KeyT, Output] | None) -> tuple[Returns, list[object]]:
    """The form in which calls give their results, and the outputs, which are yet to be checked."""
    if outputs is None:
        return "list", []
    if isinstance(outputs, list | tuple):
        return "list", list(outputs)
    if isinstance(outputs, Mapping):
        return tuple(outputs), list(outputs.values())
    return "one", [outputs]


def evaluate(variable: Variable, inputs_to_values: Mapping[Variable, object] | None = None) -> Any:
    """The variable's value, given a dict of the values of its inputs. The function is compiled once and kept."""
    values = inputs_to_values or {}
    inputs = tuple(sorted(values, key=id))
    evaluators: dict[tuple[Variable, ...], Function] = vars(variable).setdefault("_evaluators", {})
    if inputs not in evaluators:
        evaluators[inputs] = function(inputs, variable)
    return evaluators[inputs](*[values[x] for x in inputs])
