"""Run programs written for Theano: after `install()`, `import theano` resolves to symgraph.

Importing this package changes nothing. It is also a pytest plugin: `pytest -p symgraph.compat`.
"""

from __future__ import annotations

from typing import IO, Any

from symgraph.compat.alias import install
from symgraph.compat.pickles import Unpickler

__all__ = ["install", "load"]


def load(file: IO[bytes]) -> Any:
    """`pickle.load` for what a Theano program saved, under Python 2 or 3, whichever ops it holds."""
    install()
    return Unpickler(file).load()


def pytest_addoption(parser: object) -> None:
    """The earliest hook of a plugin, so it runs before any conftest.py can import theano."""
    install()
