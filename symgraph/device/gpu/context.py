"""What a GPU's driver provides. Everything else about a GPU is shared between them."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symgraph.device.base import Compiled, Device, KernelStore
from symgraph.device.gpu import template as gpu_template
from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.pool import Memory, Pool
from symgraph.dtype import IN_KERNELS
from symgraph.errors import DeviceError, built_at
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Tiling
from symgraph.kernel.target import Target

if TYPE_CHECKING:
    from symgraph.device.gpu.prefetch import Prefetcher


class _Entered(threading.local):
    def __init__(self) -> None:
        self.contexts: list[GpuContext] = []


entered = _Entered()
_process = [os.getpid()]  # asking the system would slow every call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _process.__setitem__(0, os.getpid()))


def three(sizes: int | Sequence[int]) -> tuple[int, ...]:
    """A launch's sizes along x, y and z."""
    return (sizes, 1, 1) if isinstance(sizes, int) else (*sizes, 1, 1)[:3]


class GpuContext(Device):
    """One open device with one in-order queue. Inside `with context:` it is the default for new arrays."""

    traits = Target(
        name="gpu",
        dtypes=IN_KERNELS,
        routines=frozenset(),
        mixes_reductions=False,
        queued=True,
        shares_host_memory=False,
        deterministic=False,
        checks_gemm_scale=False,
        lu_hides_nan=False,
        threads=1,
        fine_grained=True,
        vectorises=False,
        private_cache=False,
        atomic_scatters=True,
        launch_cost=1000,
    )
    kind: str
    dialect: Dialect
    devname: str
    groups: int  # how many thread groups keep the device busy
    lmemsize: int  # bytes of shared memory for a group

    def __init__(self, name: str, memory: int) -> None:
        self.name, self.memory = name, memory
        self.lock = threading.RLock()
        self.current: Any = self.lock  # inside `with current:` a thread has the driver to itself
        self.pool = Pool(self.allocate, self.release, memory // 4, self.lock)
        self.kernels = KernelStore(self._build)
        self.garbage: deque[Callable[[], Any]] = deque()  # to be called at the next synchronisation
        self._process = _process[0]
        self._prefetcher: Prefetcher | None = None

    @property
    def total_gmem(self) -> int:
        return self.memory

    @property
    def free_gmem(self) -> int:
        return self.memory - self.pool.held + self.pool.idle()

    def __enter__(self) -> GpuContext:
        entered.contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        entered.contexts.pop()

    def take(self, size: int) -> Memory:
        self.check_process()
        if size > self.memory:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes: it has {self.memory}.")
        return self.pool.take(size)

    def check_process(self) -> None:
        if _process[0] != self._process:
            raise DeviceError(f"{self.name} was opened before a fork, which drivers do not survive. Use 'spawn'.")

    def prefetcher(self) -> Prefetcher:
        """What uploads batches to this device while it computes."""
        with self.lock:
            if self._prefetcher is None:
                self._prefetcher = self._new_prefetcher()
            return self._prefetcher

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling:
        """One tile, so that a chain's kernels can still run apart where that is better."""
        return Tiling(rows, rows)

    def _build(self, kernels: list[tuple[str, Body, Any]]) -> list[Compiled]:
        return self.compile(gpu_template.module(kernels, self.dialect), [name for name, _, _ in kernels])

    def failure(self, kernel: str, label: Any, error: Exception) -> DeviceError:
        """The error for a kernel or routine that failed. `label` lists the nodes that it computes."""
        blamed = f" for {', '.join(str(node.op) for node in label)}" if label else ""
        return DeviceError(f"{self.name} failed to run {kernel}{blamed}: {error}{built_at(label[-1]) if label else ''}")

    # The driver

    def allocate(self, size: int) -> Any:
        """A handle to `size` new bytes, or MemoryError."""
        raise NotImplementedError

    def release(self, handle: Any) -> None:
        raise NotImplementedError

    def upload(self, memory: Memory, offset: int, source: np.ndarray) -> None:
        """Queue a copy of the contiguous, non-empty `source`, which the caller may change at once."""
        raise NotImplementedError

    def download(self, copies: Sequence[tuple[np.ndarray, Memory, int]]) -> None:
        """Wait for the queue, and fill each contiguous, non-empty array from its memory and byte offset."""
        raise NotImplementedError

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        raise NotImplementedError

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        """The bytes in each of a kernel's parameters; None where the driver checks for itself."""
        raise NotImplementedError

    def launch(
        self, kernel: Compiled, groups: Any, block: Any, arguments: Sequence[Any], label: Any = "", shared: int = 0
    ) -> None:
        """Queue a kernel. Each argument is a Memory or a NumPy value. An error names the nodes in `label`."""
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def _new_prefetcher(self) -> Prefetcher:
        raise NotImplementedError
