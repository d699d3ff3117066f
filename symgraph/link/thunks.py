"""Thunks: the callables that a program runs in turn. Each takes a list of arrays and returns another."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgraph.device.base import Blueprint, Executable
from symgraph.errors import node_error
from symgraph.graph.basic import Apply
from symgraph.graph.op import run_node
from symgraph.link.bind import Binder
from symgraph.link.code import Code

BINDINGS = 16  # layouts remembered by each thunk
SETTLED = 16  # calls in a row, after which sizes are worth a binding of their own, since that has a shortcut
PATIENCE = 4  # new layouts, before a thunk expects them to keep coming


class NativeThunk:
    """A segment's commands, bound once for each layout that it meets."""

    def __init__(self, code: Code) -> None:
        self.code, self.binder = code, Binder(code)
        self.binds = 0
        self.latest: Executable | None = None
        # A native callable that checks and runs the latest layout, and returns None for any other.
        self.shortcut: Callable[..., Any] | None = None
        self._bindings: dict[tuple[int, ...], Executable] = {}
        self._blueprints: list[Blueprint] = []
        self._misses = 0
        self._unbound: tuple[int, ...] | None = None  # the latest sizes that had no binding
        self._streak = 0  # how often in a row they came
        self.prepare: Callable[[Any], Executable] | None = None  # a profile's, in place of the device's
        self._dense = [k for k, buffer in enumerate(code.inputs) if buffer.dense and buffer in self.binder.shapes]
        weakref.finalize(self, code.device.release_scratch).atexit = False

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        shortcut = self.shortcut
        if shortcut is not None and (results := shortcut(*arrays)) is not None:
            return results
        arrays = list(arrays)
        for k in self._dense:
            if not arrays[k].flags.c_contiguous:
                arrays[k] = arrays[k].copy()
        sizes, slots = self.binder.evaluate(arrays)
        # There is no lock: threads that race here at worst bind the same sizes twice.
        executable = self._bindings.pop(sizes, None)
        if executable is None:
            self.binds += 1
            self._streak = self._streak + 1 if sizes == self._unbound else 1
            self._unbound = sizes
            if self._streak <= SETTLED and self.prepare is None:
                for blueprint in self._blueprints:
                    if (results := blueprint(sizes, arrays, slots)) is not None:
                        return results
            executable = self._bind(sizes)
            if len(self._bindings) >= BINDINGS:
                self._bindings.pop(list(self._bindings)[0], None)  # noqa: RUF015
        self._bindings[sizes] = executable
        if not self.binder.dynamic and (self.latest is None or self.latest is executable):
            self.shortcut = executable.shortcut(arrays)
        self.latest = executable
        return executable(arrays, slots)

    def _bind(self, sizes: tuple[int, ...]) -> Executable:
        if self.prepare is not None:
            return self.prepare(self.binder.bind(sizes))
        self._misses += self._streak == 1
        # A blueprint costs several binds, so each has to be earned by twice as many as the last.
        if self._misses >= PATIENCE << len(self._blueprints):
            self._misses = 0
            varies = [len(set(column)) > 1 for column in zip(sizes, *self._bindings, strict=True)]
            if made := self.code.device.generalise(self.binder.bind, sizes, varies):
                self._blueprints.append(made)
        return self.code.device.prepare(self.binder.bind(sizes))


class PythonThunk:
    """A node's `perform`. The op is not trusted: its outputs are checked."""

    def __init__(self, node: Apply, inputs: Sequence[Any]) -> None:
        self.node = node
        self._positions = [inputs.index(variable) for variable in node.inputs]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        return checked_run(self.node, [arrays[k] for k in self._positions])


def checked_run(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        values = run_node(node, inputs)
    for k, (variable, value) in enumerate(zip(node.outputs, values, strict=True)):
        try:
            values[k] = variable.type.filter(value, allow_downcast=True)
        except TypeError as error:
            raise node_error(TypeError, node, f"perform gave a bad value for output {k}: {error}") from None
    return values
