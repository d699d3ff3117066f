"""`function`, and the callable that it returns."""

from __future__ import annotations

import atexit
import copy
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from symgraph.compile.io import In
from symgraph.compile.maker import FunctionMaker, gather
from symgraph.compile.mode import Mode, get_mode
from symgraph.compile.profiling import Profile
from symgraph.compile.state import State
from symgraph.config import config
from symgraph.errors import built_at, suggestion
from symgraph.graph.basic import Variable
from symgraph.graph.shared import Container
from symgraph.ops.type import TensorType

_ABSENT = object()
_INDEX = TensorType("int64", ())


@contextmanager
def _without_collection() -> Iterator[None]:
    """Compiling makes many objects that live on, and the cycle collector would spend a third of the time on them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name.

    `maker.fgraph` is the optimised graph and `program` is what runs. Threads may share a function. A call that fails
    changes no shared variable. Pickling keeps the graph and a copy of the shared values, and compiles again on loading.
    """

    profile: Profile | None = None
    trust_input = False  # accepted and ignored: the checks are native, and cost next to nothing

    def __init__(self, maker: FunctionMaker, returns: Any, name: str | None = None, defaults: Any = None) -> None:
        self.maker, self.name = maker, name
        self.returns = returns  # "one", "list", or the keys of a dict
        self._defaults: list[Any] = defaults or [
            None if entry.value is None else Container(self._filter(k, entry.value, copy=True))
            for k, entry in enumerate(maker.inputs)
        ]
        with _without_collection():
            self.program = maker.compile()
        # A bound method is quicker to call than its object, which counts when shapes differ from call to call.
        self._execute: Callable[..., list[Any]] = (self.program.only or self.program).__call__
        read = [variable.container for variable in maker.shared]
        sources = [*(entry.variable for entry in maker.inputs), *maker.shared]
        containers: dict[Any, Any] = dict(zip(sources, [*self._defaults, *read], strict=True))
        updated = [containers[variable] for variable in maker.updates]
        if None in updated:
            raise ValueError("An input with an update needs a value to start from.")
        overwritten = [containers[sources[k]] for k in self.program.overwritten]
        self._state = State(read, updated, overwritten) if read or updated else None
        # The native checks take arguments as they are, which an input that is overwritten must not be.
        self._thunk = None if any(entry.update is not None for entry in maker.inputs) else self.program.only

    def _start_profile(self) -> None:
        """Calls go through the profile, and never take the native shortcut past it."""
        profile = self.profile = Profile(self.name)
        for (phase, began), (_, ended) in pairwise(self.maker.fgraph.phases):
            profile.compile_seconds[phase] += ended - began
        self.program.record_into(profile)
        self._execute, self._thunk = partial(profile.timed_call, self.program), None

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named:
            args = self._arrange(args, named)
        if self._state is not None:
            results = self._state.call(self._run, args)
        elif (thunk := self._thunk) is None or (run := thunk.shortcut) is None or (results := run(*args)) is None:
            results = self._execute(self._check(args))
        if self.returns == "one":
            return results[0]
        return results if self.returns == "list" else dict(zip(self.returns, results, strict=True))

    def _run(self, args: Sequence[Any], shared: list[Any]) -> list[Any]:
        if (
            (thunk := self._thunk) is None
            or (run := thunk.shortcut) is None
            or (results := run(*args, *shared)) is None
        ):
            return self._execute(self._check(args) + shared)
        return results

    def _check(self, args: Sequence[Any]) -> list[Any]:
        if len(args) != len(self._defaults):
            args = self._arrange(args, {})
        return [self._defaults[k].value if value is _ABSENT else self._filter(k, value) for k, value in enumerate(args)]

    def _arrange(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        inputs = self.maker.inputs
        if len(args) > len(inputs):
            raise TypeError(f"{self} takes {len(inputs)} arguments, but was given {len(args)}.")
        values = [*args, *[_ABSENT] * (len(inputs) - len(args))]
        for name, value in named.items():
            if values[position := self._position(name)] is not _ABSENT:
                raise TypeError(f"{self} was given the argument {name!r} twice.")
            values[position] = value
        for position, value in enumerate(values):
            if value is _ABSENT and self._defaults[position] is None:
                raise TypeError(f"{self} is missing argument {position}, {inputs[position].variable}.")
        return tuple(values)

    def _position(self, key: Any) -> int:
        found = [k for k, entry in enumerate(self.maker.inputs) if key in (k, entry.name, entry.variable)]
        if len(found) != 1:
            near = suggestion(str(key), [entry.name for entry in self.maker.inputs if entry.name]) * (not found)
            raise TypeError(f"{self} has {len(found) or 'no'} inputs called {key!r}.{near}")
        return found[0]

    def _filter(self, position: int, value: Any, copy: bool = False) -> Any:
        entry = self.maker.inputs[position]
        if type(value) is int and entry.variable.type == _INDEX and abs(value) < 2**63 and not entry.strict:
            return np.array(value, "int64")  # a minibatch's number, on every step of training
        try:
            value = entry.variable.type.filter(value, entry.strict, entry.allow_downcast)
        except TypeError as error:
            raise TypeError(
                f"{self}, argument {position} ({entry.variable}): {error}{built_at(entry.variable)}"
            ) from None
        # An input with an update is state, which may be overwritten in place.
        return entry.variable.type.copy_value(value) if copy or entry.update is not None else value

    def __getitem__(self, key: Any) -> Any:
        """The default value of the input with this position, name or variable."""
        container = self._defaults[self._position(key)]
        return None if container is None else container.value

    def __setitem__(self, key: Any, value: Any) -> None:
        position = self._position(key)
        container = self._defaults[position] = self._defaults[position] or Container(None)
        container.value = self._filter(position, value, copy=True)

    def copy(
        self, share_memory: bool = False, swap: Any = None, delete_updates: bool = False, name: str | None = None
    ) -> Function:
        """The same function on the shared variables that `swap` maps its own to, and perhaps without its updates."""
        defaults = [cell and Container(copy.deepcopy(cell.value)) for cell in self._defaults]
        return type(self)(self.maker.copy(swap or {}, delete_updates), self.returns, name or self.name, defaults)

    def get_shared(self) -> list[Any]:
        """The shared variables that the function reads or updates."""
        return list(self.maker.shared)

    def __repr__(self) -> str:
        return f"function {self.name!r}" if self.name else "function"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.maker, self.returns, self.name, self._defaults)


def function(
    inputs: Sequence[Any],
    outputs: Any = None,
    mode: Mode | str | None = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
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
    if (on_unused_input := on_unused_input or config.on_unused_input) not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input must be raise, warn or ignore, not {on_unused_input!r}.")
    entries = [copy.copy(x) if isinstance(x, In) else In(x) for x in inputs]
    for entry in entries:
        entry.allow_downcast = allow_input_downcast if entry.allow_downcast is None else entry.allow_downcast
    returns: Any = "list" if outputs is None or isinstance(outputs, list | tuple) else "one"
    if isinstance(outputs, Mapping):
        returns, outputs = tuple(outputs), list(outputs.values())
    outputs = [outputs] if returns == "one" else outputs or []
    maker = gather(
        entries, outputs, updates, givens, no_default_updates, on_unused_input, rebuild_strict, get_mode(mode)
    )
    compiled = Function(maker, returns, name)
    if profile or (profile is None and config.profile):
        compiled._start_profile()
        if not profile:  # the flag asked, so the program itself will not look
            atexit.register(print, compiled.profile, end="\n\n", file=sys.stderr)
    return compiled


def evaluate(variable: Variable, inputs_to_values: Mapping[Any, Any] | None = None) -> Any:
    """The variable's value, given a dict of the values of its inputs. The function is compiled once and kept."""
    inputs = tuple(sorted(inputs_to_values or {}, key=id))
    evaluators = vars(variable).setdefault("_evaluators", {})
    if inputs not in evaluators:
        evaluators[inputs] = function(inputs, variable)
    return evaluators[inputs](*(inputs_to_values[x] for x in inputs))  # type: ignore[index]
