"""Run programs written for Theano: after `install()`, `import theano` resolves to symgraph.

Importing this package changes nothing. It is also a pytest plugin: `pytest -p symgraph.compat`.
"""

from __future__ import annotations

from typing import Any

from symgraph.compat.alias import install

__all__ = ["install"]


def pytest_addoption(parser: Any) -> None:
    """The earliest hook of a plugin, so it runs before any conftest.py can import theano."""
    install()
