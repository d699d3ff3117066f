"""The releases whose hooks this package is written for. None of those is a stable interface."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

TESTED = {"pytensor": "3.4", "pymc": "6.5", "nutpie": "0.16"}  # the extra `pymc` has the same bounds
ADVICE = 'In a copy of symgraph, `pip install ".[pymc]"` installs the tested versions. They need Python 3.12 or later.'


class UntestedVersionWarning(UserWarning):
    """PyTensor, PyMC or nutpie is of a release that symgraph has not been tested with."""


def _untested(package: str) -> str | None:
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        raise ModuleNotFoundError(f"symgraph.pytensor needs {package}. {ADVICE}", name=package) from None
    if re.findall(r"\d+", version)[:2] == TESTED[package].split("."):
        return None
    return f"symgraph.pytensor is tested with {package} {TESTED[package]}, but this is {version}."


@contextmanager
def importing(*packages: str) -> Iterator[None]:
    """For a block that uses their hooks. It warns of untested versions, and names them if a hook has changed."""
    doubts = " ".join(filter(None, map(_untested, packages)))
    if doubts:
        warnings.warn(f"{doubts} {ADVICE}", UntestedVersionWarning, stacklevel=3)
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        if not doubts:
            raise
        raise ImportError(f"{doubts} That may be why it failed with: {error}\n{ADVICE}") from error
