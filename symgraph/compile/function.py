"""`function`, and the callable that it returns."""

from __future__ import annotations

import atexit
import copy
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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
from symgraph.errors import built_at, suggestion, user_line
from symgraph.forks import awaited_lock
from symgraph.graph.basic import Variable, higher_floors
from symgraph.graph.container import Container
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import Pairs, as_pairs
from symgraph.link.program import Program, Runnable
from symgraph.link.thunks import NativeThunk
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
        self._floatX = config.floatX
        self._defaults: Defaults = defaults or [self._default(k) for k in range(len(maker.inputs))]
        self._positions: dict[InputKey, list[int]] = {}
        self._optional: list[int] = []  # the inputs that have a container. It only grows, so other threads may call
        self._shared_count = len(maker.shared)
        for position, (entry, container) in enumerate(zip(maker.inputs, self._defaults, strict=True)):
            for key in (position, entry.name, entry.variable):
                if key is not None:
                    self._positions.setdefault(key, []).append(position)
            if container is not None:
                container.type = entry.variable.type
                self._optional.append(position)
        with without_collection():
            self.program = maker.compile()
        # A bound method is quicker to call than its object, which counts when shapes differ from call to call.
        self._execute: Callable[[Arguments], Results] = (self.program.only or self.program).__call__
        # The native checks take arguments as they are, which an input that is overwritten must not be.
        updates_input = any(entry.update is not None for entry in maker.inputs)
        self._thunk = None if updates_input else self.program.only
        self._committing = awaited_lock()
        self._state = self._make_state()

    def _default(self, position: int) -> Container | None:
        entry = self.maker.inputs[position]
        value = entry.value
        if not isinstance(value, Container):
            return None if value is None else Container(self._filter(position, value, to_keep=True))
        if value.type is None:
            value.value = self._filter(position, value.value)
        elif value.type != entry.variable.type:
            raise TypeError(
                f"{self}, argument {position} ({entry.variable}): it has type {entry.variable.type}, "
                f"so cannot share a container of {value.type}.{built_at(entry.variable)}"
            )
        return value

    def _make_state(self) -> State | None:
        """None if calls neither read nor update anything that lasts between them."""
        maker = self.maker
        containers: dict[Variable, Container] = {variable: variable.container for variable in maker.shared}
        for position in self._optional:
            containers[maker.inputs[position].variable] = self._container(position)
        if any(target not in containers for target in maker.updates):
            raise ValueError("An input with an update needs a value to start from.")
        if not containers:
            return None
        sources = maker.sources
        positions = {variable: k for k, variable in enumerate(containers)}
        overwritten = [sources[k] for k in self.program.overwritten]
        state = State(
            read=list(containers.values()),
            updated=[containers[target] for target in maker.updates],
            overwritten=[positions[variable] for variable in overwritten],
            committing=self._committing,
        )
        if any(variable.type.device is None for variable in overwritten):  # a forked child can read no others
            _mark_commit(self.program, state)
        return state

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

    def _run(self, args: Arguments, stored: list[object]) -> Results:
        """`stored` has the shared values, and then the defaults.

        The shortcut takes only arrays just like some that have passed `_check`, and gives None for any others.
        """
        shared = stored
        defaults = None
        if self._optional:
            shared = stored[: self._shared_count]
            defaults = dict(zip(self._optional, stored[self._shared_count :], strict=False))
        thunk = self._thunk
        if thunk is not None and (shortcut := thunk.shortcut) is not None:
            results = shortcut(*args, *shared)
            if results is not None:
                return results
        return self._execute(self._check(args, defaults) + shared)

    def _check(self, args: Arguments, defaults: Mapping[int, object] | None = None) -> list[object]:
        """A value of its own type for each input."""
        if len(args) != len(self._defaults):
            args = self._arrange(args, {})
        return [
            self._left_out(k, defaults) if value is _ABSENT else self._filter(k, value) for k, value in enumerate(args)
        ]

    def _left_out(self, position: int, defaults: Mapping[int, object] | None) -> object:
        value = None if defaults is None else defaults.get(position)
        if value is None:
            raise TypeError(f"{self} is missing argument {position}, {self.maker.inputs[position].variable}.")
        return value

    def _arrange(self, args: Arguments, named: Mapping[str, object]) -> tuple[object, ...]:
        """An argument for each input, in order, with `_ABSENT` for those that are left out."""
        inputs = self.maker.inputs
        if len(args) > len(inputs):
            raise TypeError(f"{self} takes {len(inputs)} arguments, but was given {len(args)}.")
        values = [*args, *[_ABSENT] * (len(inputs) - len(args))]
        for name, value in named.items():
            position = self._position(name)
            if values[position] is not _ABSENT:
                raise TypeError(f"{self} was given the argument {name!r} twice.")
            values[position] = value
        return tuple(values)

    def _position(self, key: InputKey) -> int:
        found = self._positions.get(key)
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
        allow_downcast = entry.allow_downcast
        if type(value) is float and allow_downcast is None and getattr(variable.type, "dtype", None) == self._floatX:
            allow_downcast = True  # as the type itself allows, but only while the flag lasts
        try:
            value = variable.type.filter(value, entry.strict, allow_downcast)
        except TypeError as error:
            raise TypeError(f"{self}, argument {position} ({variable}): {error}{built_at(variable)}") from None
        # An input with an update is state, which may be overwritten in place.
        if to_keep or entry.update is not None:
            return variable.type.copy_value(value)
        return value

    def _container(self, position: int) -> Container:
        """An input with no default gets its container, which holds None, when it is first asked for."""
        container = self._defaults[position]
        if container is None:
            container = self._defaults[position] = Container(None, self.maker.inputs[position].variable.type)
            self._optional.append(position)
            self._state = self._make_state()
        return container

    def _shared_at(self, key: InputKey) -> SharedVariable | None:
        """The shared variable that `key` means, if it means no input. Their positions follow the inputs'."""
        if key in self._positions:
            return None
        numbered = enumerate(self.maker.shared, len(self._defaults))
        found = [variable for k, variable in numbered if key in (k, variable.name, variable)]
        if len(found) > 1:
            raise TypeError(f"{self} has {len(found)} shared variables called {key!r}.")
        return found[0] if found else None

    def __getitem__(self, key: InputKey) -> Any:
        """The default of the input with this position, name or variable, or the value of such a shared variable."""
        variable = self._shared_at(key)
        container = self._defaults[self._position(key)] if variable is None else variable.container
        return None if container is None else container.value

    def __setitem__(self, key: InputKey, value: object) -> None:
        variable = self._shared_at(key)
        if variable is not None:
            variable.set_value(value)
            return
        position = self._position(key)
        value = self._filter(position, value, to_keep=True)
        self._container(position).replace(value)

    @property
    def value(self) -> Values:
        """`f.value[key]` is `f[key]`."""
        return Values(self)

    @property
    def container(self) -> Containers:
        """`f.container[key]` holds `f[key]`. As the `value` of another function's `In`, it is shared by the two."""
        return Containers(self)

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedT, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
    ) -> Self:
        """The same function on the shared variables that `swap` maps its own to, and perhaps without its updates."""
        borrowed = [entry.value for entry in self.maker.inputs if isinstance(entry.value, Container)]
        defaults = copy.deepcopy(self._defaults, {id(container): container for container in borrowed})
        maker = self.maker.copy(swap or {}, delete_updates)
        if swap and not delete_updates:  # each old container stands for its update
            swapped: dict[Variable, SharedVariable] = {old: new for old, new in swap.items()}
            targets = [target for target in self.maker.updates if isinstance(target, SharedVariable)]
            _check_updated_once((swapped.get(target, target), target.container) for target in targets)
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


class _ByKey:
    """A view of a function's inputs and shared variables, by position, name or variable."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __contains__(self, key: InputKey) -> bool:
        return key in self._function._positions or self._function._shared_at(key) is not None


class Values(_ByKey):
    """`Function.value`."""

    def __getitem__(self, key: InputKey) -> Any:
        return self._function[key]

    def __setitem__(self, key: InputKey, value: object) -> None:
        self._function[key] = value


class Containers(_ByKey):
    """`Function.container`."""

    def __getitem__(self, key: InputKey) -> Container:
        function = self._function
        variable = function._shared_at(key)
        return function._container(function._position(key)) if variable is None else variable.container


def _check_updated_once(updates: Iterable[tuple[object, object]]) -> None:
    """Shared variables and containers that hold one value may have only one update between them."""
    first: dict[Container, tuple[object, object]] = {}
    for target, update in updates:
        container = target.container if isinstance(target, SharedVariable) else target
        if not isinstance(container, Container):
            continue
        earlier, earlier_update = first.setdefault(container, (target, update))
        if update is not earlier_update:
            whose = f"The shared variable {earlier}" if isinstance(earlier, Variable) else "An input's default"
            raise ValueError(f"{whose} is updated twice, itself or through a clone.\nAt {user_line()}")


def _mark_commit(program: Runnable, state: State) -> None:
    """Have `state` told before the last thunk runs, which alone overwrites arrays."""
    if program.only is not None:
        state.commits_at_once = True
    elif isinstance(program, Program) and isinstance(last := program.thunks[-1], NativeThunk):
        last.on_entry = state.begin_commit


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
    updates = as_pairs(updates, "updates")
    _check_updated_once([*updates, *((entry.value, entry.update) for entry in entries if entry.update is not None)])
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
