"""What the linker needs from a device."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from symgraph import forks
from symgraph.config import config
from symgraph.dtype import DType
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Nodes, Plan, Stopwatch, Tiling
from symgraph.kernel.target import Target
from symgraph.progress import progress

Arrays: TypeAlias = Sequence[Any]  # NumPy's, or those of the device's own class
Results: TypeAlias = list[Any]


class Shortcut(Protocol):
    """Runs a plan on unchecked arguments. It returns None unless they are laid out as the plan expects."""

    def __call__(self, *arguments: object) -> Results | None: ...


class Executable(Protocol):
    """A plan, ready to run. Threads may share it."""

    def __call__(self, arrays: Arrays, slots: Sequence[int]) -> Results:
        """The outputs, for inputs of the layout that the plan was bound to."""

    def resized(self, unknowns: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> Results | None:
        """Likewise for a plan with a sheet; None if its conditions fail. Only one thread at a time may call this."""

    def shortcut(self, arrays: Arrays) -> Shortcut | None:
        """A faster way to run it on arguments that are laid out like `arrays`, if there is one."""

    def sources(self) -> list[tuple[Nodes, str]]:
        """For each kernel launched, its graph nodes and its source code."""


class Device:
    """Somewhere to run plans. The compiler sees only its `target()`; the linker calls the other methods.

    A new device must provide:

    - `name`, and `memory`: the bytes beyond which an array is refused at once.
    - `traits`, the Target that describes it. Set it on the class, so that it can be read without the hardware.
      `target()` fills in the name, the threads, the size of a vector, and what flags decide.
    - `prepare`, which must take every kind of `plan.Command`. For each of `traits.routines` that takes a binder: see
      device/binders.py. Only a profile uses a `Mark`.
    - `stopwatch`, for `profile=True`.

    The other methods have defaults. A GPU gets most of this from `gpu.context.GpuContext`, and adds that class's
    driver methods and a dialect. It is registered in `registry.DRIVERS`, and `config.device_name` must accept its name.
    A node runs on the device that its variables' types name, and otherwise on `cpu.device.CPU`.
    """

    name: str
    memory: int
    largest_allocation: int | None = None  # bytes. A device that has such a limit must take a plan's `annexes`.
    traits: Target

    @property
    def dtypes(self) -> frozenset[DType]:
        return self.traits.dtypes

    def target(self) -> Target:
        """The device as the compiler sees it, under the flags as they stand."""
        return _settled(
            self.traits,
            name=self.name,
            threads=self.threads(),
            vector_bytes=self.vector_bytes(),
            deterministic=config.deterministic == "more",
            winograd=config.winograd,
            tf32=config.tf32,
        )

    def vector_bytes(self) -> int:
        """The size of a vector register, if `traits` says that it has those."""
        return self.traits.vector_bytes

    def threads(self) -> int:
        """How many runs of a parallel loop can take place at once."""
        return 1

    def prepare(self, plan: Plan) -> Executable:
        """Compile the plan's kernels, and encode its commands."""
        raise NotImplementedError

    def stopwatch(self, marks: int) -> Stopwatch:
        """A stopwatch for a plan with so many marks."""
        raise NotImplementedError

    def release_scratch(self) -> None:
        """Give back working memory that is kept between calls, because a function has gone."""

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling | None:
        """How to run a chain of kernels over `rows`; None runs each of them whole."""
        return None

    def __repr__(self) -> str:
        return self.name


@cache
def _settled(traits: Target, **fields: Any) -> Target:
    return traits._replace(**fields)


class Compiled:
    """A kernel's `handle` is valid for as long as this object lives. Both it and `owner` are the driver's."""

    def __init__(self, handle: Any, owner: Any = None) -> None:
        self.handle = handle
        self.owner = owner


V = TypeVar("V", bound=Hashable)  # a variant: what a device specialises a body on


class KernelStore(Generic[V]):
    """Compiles each (body, variant) once. The newest stay loaded; others go with the last plan that uses them.

    `build` is given a name, a body and a variant for each kernel of one module.
    """

    KEEP = 512

    def __init__(
        self, build: Callable[[list[tuple[str, Body, V]]], list[Compiled]], lock: threading.RLock | None = None
    ) -> None:
        self.build = build
        self.lock = lock or forks.renewed_lock()
        self.compiled = 0  # how many kernels have been built
        self._loaded: weakref.WeakValueDictionary[tuple[Body, V], Compiled] = weakref.WeakValueDictionary()
        self._recent: dict[tuple[Body, V], Compiled] = {}

    def get(self, keys: Sequence[tuple[Body, V]]) -> dict[tuple[Body, V], Compiled]:
        """The kernels for `keys`. Those that are new are built together, as one module."""
        found = {}
        missing = []
        with self.lock:
            for key in dict.fromkeys(keys):
                if kernel := self._recent.get(key) or self._loaded.get(key):
                    found[key] = kernel
                else:
                    missing.append(key)
            if missing:
                found.update(self._compile(missing))
        return found

    def _compile(self, keys: Sequence[tuple[Body, V]]) -> dict[tuple[Body, V], Compiled]:
        with progress(lambda: f"compiling {len(keys)} kernels"):
            kernels = self.build([(f"kernel{k}", body, variant) for k, (body, variant) in enumerate(keys)])
        built = dict(zip(keys, kernels, strict=True))
        self.compiled += len(built)
        self._loaded.update(built)
        self._recent.update(built)
        while len(self._recent) > self.KEEP:
            del self._recent[next(iter(self._recent))]
        return built
