"""How a call reads and replaces shared values, whatever other threads are doing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from symgraph.device.base import Results
from symgraph.graph.shared import Container

Arguments: TypeAlias = Sequence[object]  # as the caller gave them


def _references(holder: object, name: str) -> int:
    """How many references an attribute's value has, those that asking makes included."""
    return sys.getrefcount(getattr(holder, name))


_ALONE = _references(Container(object()), "value")


def _is_exclusive(container: Container) -> bool:
    """Whether nothing but `container` can see its array, so that overwriting it surprises nobody."""
    if _references(container, "value") > _ALONE:
        return False
    value = container.value
    if isinstance(value, np.ndarray):
        return value.base is None and value.flags.writeable
    return value.memory.pool is not None and _references(value, "memory") <= _ALONE


class State:
    """A call sees one snapshot of `read`, and keeps `updated` locked until it has replaced their values.

    An array in `overwritten` is updated in place, so is copied first if anyone else, such as a reader, holds it.
    """

    def __init__(
        self, read: Sequence[Container], updated: Sequence[Container], overwritten: Sequence[Container]
    ) -> None:
        self.read = list(read)
        self.updated = list(updated)
        self.overwritten = list(overwritten)
        self._locks = [container.lock for container in sorted({*read, *updated}, key=id)]  # one order, so no deadlock
        self._brief = [container.lock for container in set(read).difference(updated)]
        self._lasting = [container.lock for container in set(updated)]

    def call(self, run: Callable[[Arguments, list[object]], Results], arguments: Arguments) -> Results:
        """`run(arguments, shared values)` gives the outputs and then the updates. Returns the outputs."""
        held: list[threading.RLock] = []
        try:
            for lock in self._locks:
                held.append(lock)
                lock.acquire()
            for container in self.overwritten:
                if not _is_exclusive(container):
                    container.value = container.value.copy()
            values = [container.value for container in self.read]
            for lock in self._brief:
                lock.release()
            held = self._lasting
            results = run(arguments, values)
            for container in reversed(self.updated):
                container.value = results.pop()
            return results
        finally:
            for lock in held:
                # Ctrl-C may have come between any two lines above.
                if lock._is_owned():  # type: ignore[attr-defined]  # every RLock has it, for Condition
                    lock.release()
