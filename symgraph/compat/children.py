"""Carry the alias into the processes that multiprocessing starts afresh. Forked ones inherit it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from multiprocessing import spawn

_original = spawn.get_preparation_data


class _Installer:
    """Unpickling this installs the alias. A child does that before it imports the main module."""

    old_names = False

    def __reduce__(self) -> tuple[Callable[..., None], tuple[str, dict[str, object]]]:
        lines = [
            f"import sys; sys.path[:] = {[str(folder) for folder in sys.path]!r}",
            f"import symgraph.compat; symgraph.compat.install({self.old_names})",
        ]
        return exec, ("\n".join(lines), {})


def _preparation_data(name: str) -> dict[str, object]:
    return _original(name) | {"symgraph": _Installer()}


def carry(old_names: bool) -> None:
    """From here on, each new child calls `install(old_names)` first."""
    _Installer.old_names |= old_names
    if spawn.get_preparation_data is not _preparation_data:
        spawn.get_preparation_data = _preparation_data
        if os.name == "posix":  # a fork server would import the main module itself, before any child is prepared
            from multiprocessing import forkserver

            forkserver.set_forkserver_preload([])
