"""How a call reads and replaces shared values, whatever other threads are doing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from symgraph.device.base import Results
from symgraph.forks import is_mine
from symgraph.graph.container import Container, preserve, snapshots

Arguments: TypeAlias = Sequence[object]  # as the caller gave them


def _references(holder: object, name: str) -> int:
    """How many references an attribute's value has, those that asking makes included."""
    return sys.getrefcount(getattr(holder, name))


_ALONE = _references(Container(object()), "held")


def _is_exclusive(container: Container) -> bool:
    """Whether nothing but `container` can see its array, so that overwriting it surprises nobody."""
    if _references(container, "held") > _ALONE:
        return False
    value = container.held
    if isinstance(value, np.ndarray):
        return value.base is None and value.flags.writeable
    return value.memory.pool is not None and _references(value, "memory") <= _ALONE


class State:
    """A call sees one snapshot of `read`, and keeps `updated` locked until it has replaced their values.

    A container may be read more than once. If it is updated more than once, the first update counts.

    The arrays at the positions `overwritten` of `read` are updated in place. So each is copied first if anyone else
    holds it: a reader in another thread, a snapshot, or this call at another position.

    A fork waits for the lock `committing`. A call holds it from `begin_commit`, or else from when the results are
    ready, so a child sees all of its updates or none.
    """

    commits_at_once = False  # the whole of a call is its commit

    def __init__(
        self,
        read: Sequence[Container],
        updated: Sequence[Container],
        overwritten: Sequence[int],
        committing: threading.RLock,
    ) -> None:
        self.read = list(read)
        self.updated = list(updated)
        self.overwritten = [(position, read[position]) for position in overwritten]
        self._locks = [container.lock for container in sorted({*read, *updated}, key=id)]  # one order, so no deadlock
        self._brief = [container.lock for container in set(read).difference(updated)]
        self._lasting = [container.lock for container in set(updated)]
        self._committing = committing
        if overwritten:
            self._lasting.append(committing)

    def begin_commit(self) -> None:
        """Hold off forks until the end of this thread's call, which is about to overwrite arrays."""
        in_call = is_mine(self._lasting[0])
        if in_call and not is_mine(self._committing):
            self._committing.acquire()

    def call(self, run: Callable[[Arguments, list[object]], Results], arguments: Arguments) -> Results:
        """`run(arguments, values of read)` gives the outputs and then the updates. Returns the outputs."""
        held: list[threading.RLock] = []
        try:
            for lock in self._locks:
                held.append(lock)
                lock.acquire()
            if snapshots:
                preserve(self.updated)
            values = [container.held for container in self.read]
            for position, container in self.overwritten:
                values[position] = None
                if not _is_exclusive(container):
                    container.held = container.held.copy()
                values[position] = container.held
            for lock in self._brief:
                lock.release()
            held = self._lasting
            if self.commits_at_once:
                self._committing.acquire()
            results = run(arguments, values)
            if self.updated:
                with self._committing:
                    for container in reversed(self.updated):
                        container.held = results.pop()
            return results
        finally:
            for lock in held:
                # Ctrl-C may have come between any two lines above.
                if lock._is_owned():  # type: ignore[attr-defined]  # `is_mine`, less a frame
                    lock.release()
