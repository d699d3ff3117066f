"""Exceptions, and the wording that they share: the op, the offending values, then the user's line."""

from __future__ import annotations

import difflib
import linecache
import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple, Protocol

__all__ = [
    "ConfigError", "ContextNotDefined", "DeviceError", "DisconnectedInputError", "FormatError", "GradientError",
    "MissingInputError", "NotScalarConstantError", "NullTypeGradError", "RewriteError", "ShapeError", "TestValueError",
    "UnusedInputError",
]  # fmt: skip

_PACKAGE = os.path.dirname(__file__) + os.sep


class ConfigError(ValueError):
    """An unknown flag, or a value that a flag does not take."""


class DeviceError(RuntimeError):
    """A device is absent, or its driver reported a failure."""


class ContextNotDefined(ValueError):
    """No device context has the given name."""


class FormatError(ValueError):
    """A saved file is damaged, oversized, or of a newer format."""


class MissingInputError(Exception):
    """A graph needs a variable that is neither an input, a shared variable nor a constant."""


class UnusedInputError(Exception):
    """A function was given an input that none of its results needs."""


class DisconnectedInputError(ValueError):
    """A gradient was asked for with respect to a variable that the cost does not depend on."""


class NullTypeGradError(TypeError):
    """A gradient is undefined or not implemented."""


class GradientError(Exception):
    """A symbolic gradient disagrees with finite differences."""


class NotScalarConstantError(Exception):
    """A variable's value is not one number known at build time."""


class ShapeError(Exception):
    """Raised by `infer_shape` when the shape cannot be known without running the op."""


class TestValueError(AttributeError):
    """A variable has no test value."""

    __test__ = False  # pytest would take it for a class of tests


class RewriteError(RuntimeError):
    """A rewrite returned something unusable, or rewrites kept undoing each other."""


class Line(NamedTuple):
    """A line of the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'File "{self.file}", line {self.number}' + (f": {text}" if text else "")


def user_line() -> Line | None:
    """The innermost line on the stack that lies outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return None if frame is None else Line(frame.f_code.co_filename, frame.f_lineno)


def warn_user(message: str) -> None:
    """Issue a UserWarning from the line that `user_line` would give."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


class Located(Protocol):
    """A node or variable, which remembers the user's line that built it."""

    @property
    def line(self) -> Line | None: ...


class Blamed(Located, Protocol):
    """A graph node as the floors below the graph see it: something to name in an error."""

    @property
    def op(self) -> object: ...


def built_at(thing: Located | None) -> str:
    """The closing line of an error about a node or variable."""
    if thing is None or thing.line is None:
        return ""
    return f"\nBuilt at {thing.line}"


def node_error(kind: type[Exception], node: Blamed | None, message: str) -> Exception:
    """An exception of class `kind` that blames `node`."""
    return kind(message if node is None else f"{node.op}: {message}{built_at(node)}")


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the known name nearest to a misspelt one, if any is near."""
    by_lower = {item.lower(): item for item in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
