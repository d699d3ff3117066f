"""The container: an uncompressed ZIP of graph.json and numbered .npy files."""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import BinaryIO, TypeAlias, TypedDict

import numpy as np
from numpy.lib import format as npy

from symgraph.device.cpu.device import CPU
from symgraph.errors import FormatError
from symgraph.storage.replacing import replacing

VERSION = 1
DOCUMENT = "graph.json"
NUMERIC_KINDS = "biufc"  # NumPy's letters for the arrays that a file may hold

Json: TypeAlias = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None


class Record(TypedDict, total=False):
    """The definition of a node's outputs, or of one other variable. Every record has `variables`."""

    variables: list[tuple[Json, str | None]]  # the type and the name of each
    op: Json
    inputs: list[int]
    constant: Json
    shared: Json
    options: tuple[bool, bool | None]  # a shared variable's `strict` and `allow_downcast`
    clone_of: int  # the number of an earlier shared variable that has the same container


class Document(TypedDict):
    """graph.json, less the keys that describe the container."""

    records: list[Record]
    default_updates: list[tuple[int, Json]]  # a shared variable's number, and its update
    result: Json


def write(path: str | os.PathLike[str], document: Document, arrays: Sequence[np.ndarray]) -> None:
    text = json.dumps({"format": "symgraph", "version": VERSION, "arrays": len(arrays), **document}, allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                npy.write_array(entry, array, version=(1, 0), allow_pickle=False)


def read(file: BinaryIO) -> tuple[Document, list[np.ndarray]]:
    """Nothing is allocated that the file's own size does not account for."""
    size = os.fstat(file.fileno()).st_size
    if not zipfile.is_zipfile(file):
        raise FormatError("it is cut short, or was not written by symgraph.save.")
    with zipfile.ZipFile(file) as archive:
        _check_packing(archive)
        claimed = sum(entry.file_size for entry in archive.infolist())
        if claimed > min(size, CPU.memory):
            raise FormatError(f"it is oversized: its parts claim {claimed} bytes, and the file has {size}.")
        keys = json.loads(archive.read(DOCUMENT))
        if keys.get("format") != "symgraph":
            raise FormatError("it was not written by symgraph.save.")
        if keys["version"] > VERSION:
            raise FormatError(f"it has format {keys['version']}, and this symgraph reads up to {VERSION}. Upgrade.")
        arrays = [_array(archive, f"{number}.npy") for number in range(keys["arrays"])]
    return Document(records=keys["records"], default_updates=keys["default_updates"], result=keys["result"]), arrays


def _check_packing(archive: zipfile.ZipFile) -> None:
    """A file that was unpacked and zipped again is whole, so is told how to become readable."""
    names = archive.namelist()
    if DOCUMENT not in names:
        for name in names:
            if name.endswith(f"/{DOCUMENT}"):
                raise FormatError(f"it was zipped again with its folder, as {name}. Zip the files alone: `zip -0 -j`.")
        raise FormatError("it was not written by symgraph.save.")
    compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist())
    if compressed and _has_whole_arrays(archive):
        raise FormatError("it is compressed, and symgraph reads only uncompressed ZIPs. Zip it again with `zip -0`.")


def _has_whole_arrays(archive: zipfile.ZipFile) -> bool:
    try:
        for name in archive.namelist():
            if name.endswith(".npy"):
                _check_header(archive, name)
    except ValueError:
        return False
    return True


def _check_header(archive: zipfile.ZipFile, name: str) -> None:
    with archive.open(name) as entry:
        npy.read_magic(entry)
        shape, _, dtype = npy.read_array_header_1_0(entry)
        if dtype.kind not in NUMERIC_KINDS:
            raise FormatError(f"{name} holds {dtype}, not numbers.")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - entry.tell():
            raise FormatError(f"it is oversized or damaged: {name} does not hold the shape {shape} that it claims.")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    _check_header(archive, name)
    with archive.open(name) as entry:
        return npy.read_array(entry, allow_pickle=False)
