"""The corner of `pkg_resources` that packages of Theano's time use at import. setuptools no longer ships it."""

from __future__ import annotations

import importlib.metadata
import importlib.resources
from collections.abc import Iterator
from types import SimpleNamespace

__all__ = ["DistributionNotFound", "get_distribution", "iter_entry_points", "resource_filename", "resource_string"]

DistributionNotFound = importlib.metadata.PackageNotFoundError


def get_distribution(name: str) -> SimpleNamespace:
    """The name, version and folder of an installed package."""
    found = importlib.metadata.distribution(name)
    return SimpleNamespace(project_name=found.name, version=found.version, location=str(found.locate_file("")))


def iter_entry_points(group: str, name: str | None = None) -> Iterator[importlib.metadata.EntryPoint]:
    return (entry for entry in importlib.metadata.entry_points(group=group) if name in (None, entry.name))


def resource_filename(package: str, name: str) -> str:
    return str(importlib.resources.files(package) / name)


def resource_string(package: str, name: str) -> bytes:
    return (importlib.resources.files(package) / name).read_bytes()
