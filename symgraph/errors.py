"""Exceptions, and the wording that they share: the op, the offending values, then the user's line."""

from __future__ import annotations

import difflib
import linecache
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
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


class _Place(NamedTuple):
    file: str
    number: int


class Line(_Place):
    """A line of the user's source. Lines compare by `file` and `number` alone, and pickles keep only those.

    One object stands for one visit to the line, so the layers that a Python loop builds can be told apart.
    """

    function = ""  # the name of the one that holds it
    caller: Line | None = None  # the user's line that led to it
    is_gradient = False  # what is blamed on it is the gradient of what the line built
    fused: tuple[Line, ...] = ()  # the other lines of a node that does the work of several
    _gradient: Line | None = None
    _plain: Line | None = None

    @property
    def visit(self) -> Line:
        """The object that stands for the visit, which has no `fused` lines."""
        return self._plain or self

    def fused_with(self, others: Iterable[Line]) -> Line:
        """The line for a node that also does the work of `others`."""
        fused = {line.visit: None for other in (self, *others) for line in (other, *other.fused) if line != self}
        if len(fused) == len(self.fused):
            return self
        line = _visit(self.file, self.number, self.function, self.caller)
        line.is_gradient = self.is_gradient
        line.fused = tuple(fused)
        line._plain = self.visit
        return line

    @property
    def code(self) -> str:
        """Its text, if the source can be read."""
        return linecache.getline(self.file, self.number).strip()

    @property
    def brief(self) -> str:
        """Such as "mlp.py:8"."""
        return f"{os.path.basename(self.file)}:{self.number}"

    def stack(self) -> list[Line]:
        """Its callers from the outermost, and then itself."""
        lines = [self]
        while (caller := lines[-1].caller) is not None:
            lines.append(caller)
        return lines[::-1]

    def gradient(self) -> Line:
        """The same visit, to be blamed for its gradient."""
        if self.is_gradient:
            return self
        if self._gradient is not None:
            return self._gradient
        caller = None
        for line in self.stack():
            if line._gradient is None:
                line._gradient = _visit(line.file, line.number, line.function, caller)
                line._gradient.is_gradient = True
            caller = line._gradient
        assert caller is not None
        return caller

    def __str__(self) -> str:
        text = self.code
        return f'File "{self.file}", line {self.number}' + (f": {text}" if text else "")

    def __reduce__(self) -> tuple[type[Line], tuple[str, int]]:
        return Line, (self.file, self.number)


def _visit(file: str, number: int, function: str, caller: Line | None) -> Line:
    line = Line(file, number)
    line.function = function
    line.caller = caller
    return line


class _Visits(threading.local):
    latest: Sequence[Line] = ()  # the stack of the line that was last asked for


_visits = _Visits()


def _user_frames() -> list[FrameType]:
    """Those outside this package, from the nearest module's or notebook cell's own inwards."""
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE):
            frames.append(frame)
            if code.co_name == "<module>":
                break
        frame = frame.f_back
    return frames[::-1]


def user_line() -> Line | None:
    """The innermost line on the stack that lies outside this package."""
    frames = _user_frames()
    lines: list[Line] = []
    for frame, line in zip(frames, _visits.latest, strict=False):
        if frame.f_lineno != line.number or frame.f_code.co_filename != line.file:
            break
        if frame.f_code.co_name != line.function:
            break
        lines.append(line)
    for frame in frames[len(lines) :]:
        code = frame.f_code
        lines.append(_visit(code.co_filename, frame.f_lineno, code.co_name, lines[-1] if lines else None))
    _visits.latest = lines
    return lines[-1] if lines else None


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
