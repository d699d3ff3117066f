"""The disk cache of compiled code. Any failure to read or write it only costs a recompilation."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    if chosen := os.environ.get("SYMGRAPH_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("symgraph")


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, which must hold all that `build` depends on; built and stored if absent."""
    name = hashlib.sha256(key.encode()).hexdigest()
    path = directory() / f"{name}.{kind}"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_SIZE] == _digest(name, stored[_DIGEST_SIZE:]):
            return stored[_DIGEST_SIZE:]
    data = build()
    with suppress(OSError):
        _write(path, _digest(name, data) + data)
    return data


def _digest(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _write(path: Path, data: bytes) -> None:
    """Readers see the whole entry or none of it, so no lock is needed."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
