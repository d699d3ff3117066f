"""Surviving a fork. The child has only the thread that forked, and whatever the others had half done.

So every lock in the package is made here, as one of two kinds. A fork waits for an *awaited* lock, which guards work
that must not be seen half done, and which runs none of the user's code. A *renewed* lock is simply free in the child.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

ValueT = TypeVar("ValueT")

_PACKAGE = os.path.dirname(__file__) + os.sep
_IMPORT_PATIENCE = 10.0  # seconds; a module may be a whole program, whose import never ends

_renewed: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_awaited: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_forking = threading.RLock()  # forks take turns, and no awaited lock is made during one
_taken: list[threading.RLock] = []  # by the fork in progress

# Held while machine code is compiled. It is awaited last, since the holder of any other lock may need it.
compiling = threading.RLock()


def renewed_lock() -> threading.RLock:
    """A lock that a forked child finds free, unless the thread that forked holds it."""
    lock = threading.RLock()
    _renewed.add(lock)
    return lock


def awaited_lock() -> threading.RLock:
    """A lock that a fork waits for."""
    lock = threading.RLock()
    with _forking:
        _awaited.add(lock)
    return lock


def is_mine(lock: threading.RLock) -> bool:
    """Whether this thread holds the lock."""
    return lock._is_owned()  # type: ignore[attr-defined, no-any-return]  # every RLock has it, for Condition


def call_in_children(function: Callable[[], object]) -> None:
    """Have `function` called in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


class cached_property(functools.cached_property[ValueT]):
    """Python 3.11's own holds a lock, one for all instances, while it computes."""

    def __init__(self, function: Callable[[Any], ValueT]) -> None:
        super().__init__(function)
        self.lock = renewed_lock()


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether the thread with this innermost frame is importing a module on this package's behalf."""
    importing = False
    while frame is not None:
        file = frame.f_code.co_filename
        if importing and file.startswith(_PACKAGE):
            return True
        importing = importing or file.startswith("<frozen importlib")
        frame = frame.f_back
    return False


def _await_imports() -> None:
    """Libraries load on first use, and a child would wait for ever for one that another thread had begun to load."""
    deadline = time.monotonic() + _IMPORT_PATIENCE
    while time.monotonic() < deadline:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        if not any(map(_imports_for_us, frames.values())):
            return
        time.sleep(0.002)


def _before() -> None:
    _forking.acquire()
    for lock in (*_awaited, compiling):
        lock.acquire()
        _taken.append(lock)
    _await_imports()


def _after() -> None:
    if is_mine(_forking):  # Ctrl-C may have ended `_before`, which does not stop the fork
        while _taken:
            _taken.pop().release()
        _forking.release()


def _after_in_child() -> None:
    _after()
    for lock in (*_renewed, *_awaited, compiling, _forking):
        if not is_mine(lock):
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # what `threading` and `logging` do with theirs


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
