"""The container: an uncompressed ZIP of graph.json and numbered .npy files."""

from __future__ import annotations

import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from symgraph.device.cpu.device import CPU
from symgraph.errors import FormatError

VERSION = 1
DOCUMENT = "graph.json"


def write(path: Any, document: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    text = json.dumps({"format": "symgraph", "version": VERSION, "arrays": len(arrays), **document}, allow_nan=False)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
                for number, array in enumerate(arrays):
                    with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                        npy.write_array(entry, array, version=(1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read(file: BinaryIO) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Nothing is allocated that the file's own size does not account for."""
    size = os.fstat(file.fileno()).st_size
    if not zipfile.is_zipfile(file):
        raise FormatError("it is cut short, or was not written by symgraph.save.")
    with zipfile.ZipFile(file) as archive:
        if (claimed := sum(entry.file_size for entry in archive.infolist())) > min(size, CPU.memory):
            raise FormatError(f"it is oversized: its parts claim {claimed} bytes, and the file has {size}.")
        document = json.loads(archive.read(DOCUMENT)) if DOCUMENT in archive.namelist() else {}
        if document.get("format") != "symgraph":
            raise FormatError("it was not written by symgraph.save.")
        if document["version"] > VERSION:
            raise FormatError(f"it has format {document['version']}, and this symgraph reads up to {VERSION}. Upgrade.")
        return document, [_array(archive, f"{number}.npy") for number in range(document["arrays"])]


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as entry:
        npy.read_magic(entry)
        shape, _, dtype = npy.read_array_header_1_0(entry)
        if dtype.kind not in "biufc":
            raise FormatError(f"{name} holds {dtype}, not numbers.")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - entry.tell():
            raise FormatError(f"it is oversized or damaged: {name} does not hold the shape {shape} that it claims.")
        entry.seek(0)
        return npy.read_array(entry, allow_pickle=False)
