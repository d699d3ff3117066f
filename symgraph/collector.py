"""Holding back Python's cycle collector."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from symgraph import forks

_holders: list[int] = []  # the threads that have turned it off, and will turn it on again


@contextmanager
def without_collection() -> Iterator[None]:
    """Importing and compiling make many objects that live on, and collecting would take up to a third of the time."""
    if not gc.isenabled():
        yield
        return
    thread = threading.get_ident()
    _holders.append(thread)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _holders.remove(thread)


@contextmanager
def garbage_set_aside() -> Iterator[None]:
    """Collect only what is made in the block. Python ignores a Ctrl-C that arrives in an older object's finaliser."""
    if gc.get_freeze_count():  # thawing would undo a freeze of the user's
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def settle() -> None:
    """Count all that is alive as old. Otherwise the first collections after an import would each go through it."""
    with garbage_set_aside():
        pass


def _resume_in_child() -> None:
    """The child may never leave the block, even if its own thread is in one."""
    if _holders:
        gc.enable()
    _holders[:] = [thread for thread in _holders if thread == threading.get_ident()]


forks.call_in_children(_resume_in_child)
