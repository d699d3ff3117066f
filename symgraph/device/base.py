"""What the linker needs from a device."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

from symgraph.config import config
from symgraph.dtype import DType
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Plan, Tiling
from symgraph.kernel.target import Target
from symgraph.progress import progress


class Executable(Protocol):
    """A plan, ready to run. Threads may share it."""

    def __call__(self, arrays: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        """The outputs, for inputs of the layout that the plan was bound to."""

    def shortcut(self, arrays: Sequence[Any]) -> Callable[..., list[Any] | None] | None:
        """A faster callable on unchecked arguments, which returns None unless they are laid out like `arrays`."""

    def sources(self) -> list[tuple[Sequence[Any], str]]:
        """For each kernel launched, its graph nodes and its source code."""


# Runs a plan for sizes, inputs and slots. It returns None for sizes that would have been bound differently.
Blueprint = Callable[[Sequence[int], Sequence[Any], Sequence[int]], list[Any] | None]


class Device:
    name: str
    traits: Target
    library: Mapping[str, Callable[..., Any]] = {}  # the routines that `Lowering.call` may name
    memory: int  # bytes; a request for more is refused at once

    @property
    def dtypes(self) -> frozenset[DType]:
        return self.traits.dtypes

    def target(self) -> Target:
        """The device as the compiler sees it, under the flags as they stand."""
        return _settled(self.traits, self.name, self.threads(), config.deterministic == "more")

    def threads(self) -> int:
        """How many runs of a parallel loop can take place at once."""
        return 1

    def prepare(self, plan: Plan) -> Executable:
        raise NotImplementedError

    def generalise(self, bind: Callable[..., Plan], sizes: Sequence[int], varies: Sequence[bool]) -> Blueprint | None:
        """A quicker way to run other sizes that differ only where `varies`, if the device has one."""
        return None

    def release_scratch(self) -> None:
        """Give back working memory that is kept between calls, because a function has gone."""

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling | None:
        """How to run a chain of kernels over `rows`; None runs each of them whole."""
        return None

    def __repr__(self) -> str:
        return self.name


@cache
def _settled(traits: Target, name: str, threads: int, deterministic: bool) -> Target:
    return traits._replace(name=name, threads=threads, deterministic=deterministic)


class Compiled:
    """A kernel's `handle` is valid for as long as this object lives."""

    def __init__(self, handle: Any, owner: Any = None) -> None:
        self.handle, self.owner = handle, owner


class KernelStore:
    """Compiles each (body, variant) once. The newest stay loaded; others go with the last plan that uses them."""

    KEEP = 512

    def __init__(self, build: Callable[[list[tuple[str, Body, Any]]], list[Compiled]], lock: Any = None) -> None:
        self.build = build
        self.compiled = 0  # how many kernels have been built
        self._loaded: weakref.WeakValueDictionary[Any, Compiled] = weakref.WeakValueDictionary()
        self._recent: dict[Any, Compiled] = {}
        self.lock = lock or threading.RLock()

    def get(self, keys: Sequence[tuple[Body, Any]]) -> dict[tuple[Body, Any], Compiled]:
        """The kernels for `keys`. Those that are new are built together, as one module."""
        with self.lock:
            found: dict[Any, Any] = {key: self._recent.get(key) or self._loaded.get(key) for key in keys}
            if missing := [key for key, kernel in found.items() if kernel is None]:
                with progress(lambda: f"compiling {len(missing)} kernels"):
                    built = self.build([(f"kernel{k}", body, variant) for k, (body, variant) in enumerate(missing)])
                self.compiled += len(missing)
                for key, kernel in zip(missing, built, strict=True):
                    found[key] = self._loaded[key] = self._recent[key] = kernel
                while len(self._recent) > self.KEEP:
                    del self._recent[next(iter(self._recent))]
            return found
