"""The corner of `pkg_resources` that packages of Theano's time use at import. setuptools no longer ships it."""

from __future__ import annotations

import importlib.metadata
import importlib.resources
import pkgutil
import re
import sys
from collections.abc import Iterator
from types import SimpleNamespace

__all__ = [
    "DistributionNotFound", "declare_namespace", "get_distribution", "iter_entry_points", "require",
    "resource_filename", "resource_string",
]  # fmt: skip

DistributionNotFound = importlib.metadata.PackageNotFoundError


def get_distribution(name: str) -> SimpleNamespace:
    """The name, version and folder of an installed package."""
    found = importlib.metadata.distribution(name)
    return SimpleNamespace(project_name=found.name, version=found.version, location=str(found.locate_file("")))


def require(*requirements: str) -> list[SimpleNamespace]:
    """The distribution that each requirement names. Neither versions nor dependencies are checked."""
    return [get_distribution(re.split(r"[^\w.-]", requirement.strip())[0]) for requirement in requirements]


def declare_namespace(name: str) -> None:
    """Let the package `name` span every folder of that name on the path."""
    package = sys.modules[name]
    package.__path__ = pkgutil.extend_path(package.__path__, name)


def iter_entry_points(group: str, name: str | None = None) -> Iterator[importlib.metadata.EntryPoint]:
    return (entry for entry in importlib.metadata.entry_points(group=group) if name in (None, entry.name))


def resource_filename(package: str, name: str) -> str:
    return str(importlib.resources.files(package) / name)


def resource_string(package: str, name: str) -> bytes:
    return (importlib.resources.files(package) / name).read_bytes()
