"""`save` and `load`: graphs and functions as JSON and arrays. docs/files.md gives the format."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from symgraph.errors import DeviceError, FormatError
from symgraph.graph.basic import on_behalf_of
from symgraph.storage import archive
from symgraph.storage.reader import Reader
from symgraph.storage.writer import Writer

__all__ = ["FormatError", "load", "save"]


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a function, a variable, or lists, tuples and dicts of those, with the values of their shared variables.

    The values are those of one moment, whatever other threads update. The file is replaced whole or not at all.
    TypeError if the graph holds an op or value that is not symgraph's own.
    """
    document, arrays = _describe(obj)
    archive.write(path, document, arrays)


def _describe(obj: object) -> tuple[archive.Document, list[np.ndarray]]:
    """The writer's snapshot ends here, before the slow part."""
    writer = Writer()
    with on_behalf_of(None, rewriting=True):
        return writer.document(obj), writer.arrays


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, onto the current device. No code in the file is run. FormatError if it is unusable."""
    with open(path, "rb") as file, on_behalf_of(None, rewriting=True):
        try:
            document, arrays = archive.read(file)
            return Reader(document, arrays).result()
        except DeviceError:
            raise
        except Exception as error:  # whatever a damaged document trips over
            reason = str(error)
            if not isinstance(error, FormatError):
                reason = f"it is damaged ({type(error).__name__}: {reason})"
            raise FormatError(f"Cannot load {os.fspath(path)!r}: {reason}") from error
