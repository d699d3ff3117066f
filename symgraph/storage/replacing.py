"""Replacing a file whole or not at all: a draft is written beside it, and then takes its name."""

from __future__ import annotations

import errno
import os
import re
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\.symgraph-[0-9a-f]{16}\.tmp")  # nothing else in the folder is ours to delete

# Windows can neither rename nor delete a file that is open.
_PATIENCE = 2.0  # seconds for which a reader or a virus scanner is waited for
_GRACE = 60.0  # seconds for which a closed draft may still be about to be renamed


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
                if permissions is not None and sys.platform != "win32":  # there it would only forbid removal
                    draft.chmod(permissions)
                yield file
                file.flush()
                _sync(file.fileno())
                _rename(draft, file, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there that reaches only the drive's cache, which may write the new name first
        import fcntl

        with suppress(OSError):  # not every file system can
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _rename(draft: Path, file: BinaryIO, target: Path) -> None:
    if sys.platform != "win32":
        draft.replace(target)  # while it is still locked
        return
    os.utime(draft)
    file.close()
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            draft.replace(target)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise PermissionError(errno.EACCES, "The file is read-only, or a program has it open") from None
            time.sleep(0.01)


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
                with suppress(OSError):
                    _remove_unless_in_use(entry.path)


def _remove_unless_in_use(draft: str) -> None:
    if sys.platform != "win32":
        with open(draft, "rb") as file:
            _lock(file.fileno(), wait=False)
            os.unlink(draft)
    elif time.time() - os.stat(draft).st_mtime > _GRACE:
        os.unlink(draft)


def _lock(descriptor: int, wait: bool) -> None:
    """A writer waits for the file to be its own. Without `wait`, this only raises OSError if a writer has it."""
    if sys.platform != "win32":  # there, to be open is to be locked
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
