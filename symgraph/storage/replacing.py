"""Replacing a file whole or not at all: a draft is written beside it, and then takes its name."""

from __future__ import annotations

import errno
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\.symgraph-[0-9a-f]{16}\.tmp")  # nothing else in the folder is ours to delete


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that becomes `path` if the block succeeds. A link is followed, and the old file's permissions stay."""
    try:
        permissions = _permissions(path)
        target = Path(os.path.realpath(path))
        _remove_abandoned(target.parent)
        draft, file = _new_draft(target.parent)
        try:
            with file:
                if permissions is not None:
                    draft.chmod(permissions)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":  # it cannot rename an open file
                    file.close()
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _permissions(path: str | os.PathLike[str]) -> int | None:
    """Those of the file, if there is one. OSError if something else has the name."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Only a regular file can be saved to, not a pipe, a socket or a device")
    return stat.S_IMODE(mode)


def _new_draft(folder: Path) -> tuple[Path, BinaryIO]:
    """A draft stays locked while it is open, which tells it from one whose writer was killed."""
    while True:
        draft = folder / f".symgraph-{secrets.token_hex(8)}.tmp"
        file = draft.open("xb")
        with suppress(OSError):  # where files have no locks, no draft is taken for abandoned either
            _lock(file.fileno(), wait=True)
        if draft.exists():  # another save may have removed it before it was locked
            return draft, file
        file.close()


def _remove_abandoned(folder: Path) -> None:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _DRAFT.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry.path, "rb") as file:
                    _lock(file.fileno(), wait=False)
                    os.unlink(entry.path)


def _lock(descriptor: int, wait: bool) -> None:
    """A writer waits for the file to be its own. Without `wait`, this only raises OSError if a writer has it."""
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
