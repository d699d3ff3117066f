"""Containers hold the values that last between calls. A snapshot reads many as they all were at one moment."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symgraph import forks
from symgraph.graph.basic import Type


class Container:
    """The cell that holds a shared value, or an input's default. Several variables may have the same one.

    `value` and `storage[0]` read and replace it, without copying. `held` is the bare value, for a thread that has
    `lock`; a function has that from reading the value to updating it. `type` checks new values.
    """

    type: Type | None = None  # a pickle leaves it to the container's owner
    _storage: weakref.ref[Storage] | None = None

    def __init__(self, value: object, type: Type | None = None) -> None:
        self.held: Any = value
        self.type = type
        self.lock = forks.renewed_lock()

    @property
    def value(self) -> Any:
        with self.lock:
            return self.held

    @value.setter
    def value(self, value: object) -> None:
        self.replace(value if self.type is None else self.type.filter(value))

    data = value

    def replace(self, value: object) -> None:
        """Hold `value`, which is known to be of the right type."""
        with self.lock:
            preserve([self])
            self.held = value

    @property
    def storage(self) -> Storage:
        """The value, as the one item of a list."""
        storage = None if self._storage is None else self._storage()
        if storage is None:
            storage = Storage(self)
            self._storage = weakref.ref(storage)  # a cycle would keep a dropped value until the next collection
        return storage

    def __repr__(self) -> str:
        return f"<{self.value!r}>"

    def __copy__(self) -> Container:
        return Container(self.value, self.type)

    def __reduce__(self) -> tuple[Callable[[object, object], Container], tuple[Snapshot, _Reading]]:
        snapshot = _pickling.snapshot()
        return _unpickled, (snapshot, _Reading(snapshot, self))


class Storage(Sequence[Any]):
    """A list of one item, which is a container's value."""

    def __init__(self, container: Container) -> None:
        self._container = container

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int | slice) -> Any:
        return [self._container.value][index]

    def __setitem__(self, index: int | slice, value: Any) -> None:
        items = list(self)
        items[index] = value
        [self._container.value] = items

    def __repr__(self) -> str:
        return repr(list(self))


class Snapshot:
    """Every container's value as it was when this was made, but for what the same thread has written since.

    Nothing is locked or copied in advance. While a snapshot lives, other threads leave in it each value that they are
    about to replace. A call that is under way when it is made keeps its containers locked, so counts as earlier.
    """

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.replaced: dict[Container, object] = {}
        snapshots.add(weakref.ref(self, snapshots.discard))

    def read(self, container: Container) -> Any:
        with container.lock:
            return self.replaced.get(container, container.held)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        self.replaced = {}  # a pickler asks once, so this is a new one, and starts from now
        return tuple, ()


snapshots: set[weakref.ref[Snapshot]] = set()  # those that are alive


def preserve(containers: Iterable[Container]) -> None:
    """Leave the values in the living snapshots. The caller has all the locks, and is about to replace the values."""
    for reference in list(snapshots):
        snapshot = reference()
        if snapshot is None:
            continue
        replaced = snapshot.replaced
        for container in containers:
            if snapshot.thread == threading.get_ident():
                replaced.pop(container, None)
            else:
                replaced.setdefault(container, container.held)


def _forget_other_threads() -> None:
    for reference in list(snapshots):
        snapshot = reference()
        if snapshot is not None and snapshot.thread != threading.get_ident():
            snapshots.discard(reference)


forks.call_in_children(_forget_other_threads)


class _Pickling(threading.local):
    latest: weakref.ref[Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        """That of the running pickler. Only the pickler's memo keeps it alive."""
        found = None if self.latest is None else self.latest()
        if found is None:
            found = Snapshot()
            self.latest = weakref.ref(found)
        return found


_pickling = _Pickling()


class _Reading:
    """Pickled as the container's value in a list. It follows the snapshot, which by then knows its pickler."""

    def __init__(self, snapshot: Snapshot, container: Container) -> None:
        self.snapshot = snapshot
        self.container = container

    def __reduce__(self) -> tuple[type, tuple[list[object]]]:
        return list, ([self.snapshot.read(self.container)],)


def _unpickled(snapshot: object, reading: Any) -> Container:
    """Pickles name this function."""
    [value] = reading
    return Container(value)
