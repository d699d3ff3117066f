"""The disk cache of compiled code. Any failure to read or write it only costs a recompilation."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from symgraph.config import config

_DIGEST_SIZE = hashlib.sha256().digest_size
_ENTRY = re.compile(r"[0-9a-f]{64}\.\w+")  # nothing else in the folder is ours to delete
_WRITES_BETWEEN_TRIMS = 256
_BLOCK = 4096  # no file takes fewer bytes
_written = itertools.count()


def directory() -> Path:
    """The cache's folder, which may not exist yet."""
    if chosen := os.environ.get("SYMGRAPH_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("symgraph")


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, which must hold all that `build` depends on; built and stored if absent."""
    name = hashlib.sha256(key.encode()).hexdigest()
    path = directory() / f"{name}.{kind}"
    with suppress(OSError):
        stored = _read(path)
        digest = stored[:_DIGEST_SIZE]
        data = stored[_DIGEST_SIZE:]
        if digest == _digest(name, data):
            with suppress(OSError):
                os.utime(path)  # the entries used longest ago are the first to go
            return data
    data = build()
    with suppress(OSError):
        _write(path, _digest(name, data) + data)
        if next(_written) % _WRITES_BETWEEN_TRIMS == 0:
            trim(config.cache_size * 2**20)
    return data


def entries() -> list[tuple[Path, os.stat_result]]:
    """The cache's files, the most recently used first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as listing:
        for entry in listing:
            if _ENTRY.match(entry.name):
                with suppress(OSError):  # another process may have just removed it
                    found.append((Path(entry.path), entry.stat()))
    return sorted(found, key=lambda item: -item[1].st_mtime)


def trim(limit: int) -> None:
    """Remove entries until the rest take at most `limit` bytes."""
    for path, status in entries():
        limit -= max(status.st_size, _BLOCK)
        if limit < 0:
            with suppress(OSError):
                path.unlink()


def _digest(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _read(path: Path) -> bytes:
    """An entry is code that will run, so one that another user could have written is ignored."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return b""
        return file.read()


def _write(path: Path, data: bytes) -> None:
    """Readers see the whole entry or none of it, so no lock is needed."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(".tmp", path.name, path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
