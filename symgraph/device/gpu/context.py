"""What a GPU's driver provides. Everything else about a GPU is shared between them."""

from __future__ import annotations

import gc
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Generic, Self, TypeAlias, TypeVar

import numpy as np

from symgraph import forks
from symgraph.device.base import Compiled, Device, KernelStore
from symgraph.device.gpu import template
from symgraph.device.gpu.borrowed import BORROWED
from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.pool import H, Memory, MemoryPool
from symgraph.device.gpu.template import BLOCK, Custom, Variant
from symgraph.dtype import IN_KERNELS
from symgraph.errors import DeviceError, built_at
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Nodes, Tiling
from symgraph.kernel.target import Target

if TYPE_CHECKING:
    from symgraph.device.gpu.prefetch import Prefetcher

T = TypeVar("T")
Sizes: TypeAlias = int | Sequence[int]  # of a launch: along x, or along up to three axes
KernelArgument: TypeAlias = Memory[H] | np.generic | np.ndarray  # a NumPy value is passed as its bytes
Download: TypeAlias = tuple[np.ndarray, Memory[H], int]  # an array to fill, and the memory and byte offset to read


class _Entered(threading.local):
    """The contexts that this thread is inside, the innermost last."""

    def __init__(self) -> None:
        self.contexts: list[GpuContext] = []
        self.activations: list[AbstractContextManager[None]] = []  # one for each


entered = _Entered()
_pid = os.getpid()  # asking the system would slow every call


def _note_fork() -> None:
    global _pid
    _pid = os.getpid()


forks.call_in_children(_note_fork)


def xyz(sizes: Sizes) -> tuple[int, ...]:
    """A launch's sizes along x, y and z."""
    return (sizes, 1, 1) if isinstance(sizes, int) else (*sizes, 1, 1)[:3]


class Kind(bytes):
    """The name of a driver. It is bytes, as in pygpu, but it also equals the str, and prints like it."""

    __hash__ = bytes.__hash__  # which for ASCII is that of the str too

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __str__(self) -> str:
        return self.decode()

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)


class GpuContext(Device, Generic[H]):
    """One open device with one in-order queue.

    Inside `with context:` it is the default for new arrays. On CUDA it is also the thread's current context, for other
    libraries to work in.

    A driver is a subclass of `GpuContext[H]`, where H is the type of its handles to memory. It provides the following.

    On the class, so that kernels can be printed without the hardware:

    - `kind`, the start of its devices' names, and its key in `registry.DRIVERS`.
    - `dialect`, the row of dialects.py that kernels are written in.
    - `traits`, if it differs from this class's. `traits.routines` are those that it has binders for, and the borrowed.
    - `has_addresses`, if its handles are the addresses of the memory.

    In `__init__(name)`, which opens the device or raises DeviceError:

    - a call of this class's `__init__`, then `devname`, `groups` and `lmemsize`;
    - `block` and `largest_allocation`, if the device has lower limits than this class;
    - `current`, if a thread must do more than hold `lock` before it calls the driver.

    As methods:

    - for memory: `allocate`, `release`, `upload`, `download` and `synchronize`;
    - for kernels: `compile`, `launch` and `parameter_sizes`;
    - `prepare`, for which `Queue(plan, self)` will do. A subclass of Queue can add libraries and faster replay;
    - `stopwatch`, a `QueueStopwatch`, for profiles; and `_new_prefetcher`, for `Dataset.batches`;
    - `block_for`, if kernels have limits of their own;
    - `copy_from`, if it can reach other devices;
    - `activated` and `hosting`, if other libraries work in whichever context is current.

    Users' own kernels also need the dialect's row in `user_kernel.PORTABLE`.
    """

    kind: Kind
    dialect: Dialect
    traits = Target(
        name="gpu",
        dtypes=IN_KERNELS,
        routines=BORROWED,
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
        borrowed=BORROWED,
    )
    has_addresses = False  # a handle is an int, and a kernel may be given one that points inside an allocation

    devname: str  # the maker's name for the device
    groups: int  # how many thread groups keep the device busy
    lmemsize: int  # bytes of shared memory for a group
    block = BLOCK  # threads in a group, which is a power of two

    def __init__(self, name: str, memory: int) -> None:
        self.name = name
        self.memory = memory
        self.lock = forks.renewed_lock()
        self.current: AbstractContextManager[bool | None] = self.lock  # inside it, a thread has the driver to itself
        self.pool = MemoryPool(self.allocate, self.release, keep=memory // 4, lock=self.lock)
        self.kernels: KernelStore[Variant | Custom] = KernelStore(lambda kernels: self.build(kernels, self.dialect))
        self.garbage: deque[Callable[[], None]] = deque()  # a driver that adds to it calls them as it downloads
        self._pid = _pid
        self._prefetcher: Prefetcher | None = None
        self._placeholder: Memory[H] | None = None

    @property
    def total_gmem(self) -> int:
        """The device's memory, in bytes."""
        return self.memory

    @property
    def free_gmem(self) -> int:
        """The bytes that new arrays could take."""
        return self.memory - self.pool.held + self.pool.idle()

    def __enter__(self) -> Self:
        activation = self.activated()
        activation.__enter__()
        entered.activations.append(activation)
        entered.contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        entered.contexts.pop()
        entered.activations.pop().__exit__(None, None, None)

    def activated(self) -> AbstractContextManager[None]:
        """Inside it, other libraries work in this context, after what is queued. It locks no other thread out."""
        return nullcontext()

    def hosting(self) -> AbstractContextManager[None]:
        """What a user's op runs inside, if its values are on this device."""
        return nullcontext()

    def take(self, size: int) -> Memory[H]:
        """`size` bytes from the pool."""
        self.check_process()
        if size > self.memory:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes: it has {self.memory}.")
        if self.largest_allocation is not None and size > self.largest_allocation:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes at once, only {self.largest_allocation}.")
        return self.pool.take(size)

    def placeholder(self) -> Memory[H]:
        """Memory for an argument that a kernel will not touch."""
        if self._placeholder is None:
            self._placeholder = self.take(1)
        return self._placeholder

    def check_process(self) -> None:
        """Raise unless this is the process that opened the device."""
        if _pid != self._pid:
            raise DeviceError(f"{self.name} was opened before a fork, which drivers do not survive. Use 'spawn'.")

    def prefetcher(self) -> Prefetcher:
        """What uploads batches to this device while it computes."""
        with self.lock:
            if self._prefetcher is None:
                self._prefetcher = self._new_prefetcher()
            return self._prefetcher

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling:
        """One tile, so that a chain's kernels can still run apart where that is better."""
        return Tiling(rows=rows, step=rows)

    def build(self, kernels: list[tuple[str, Body, Variant | Custom]], dialect: Dialect) -> list[Compiled]:
        """Print and compile kernels, for a `KernelStore`."""
        return self.compile(template.module(kernels, dialect), [name for name, _, _ in kernels])

    def making_room(self, make: Callable[[], T]) -> T:
        """What `make` gives, which takes memory from the driver. If it fails, the pool is emptied for a second try."""
        try:
            return make()
        except Exception:  # libraries report a full device in many ways
            gc.collect()
            if not self.pool.idle():
                raise
        self.pool.trim()
        return make()

    def block_for(self, kernel: Compiled) -> int:
        """`block`, or a lower power of two if a group of this kernel cannot have so many threads."""
        return self.block

    def copy_from(self, target: Memory[H], source: GpuContext, memory: Memory, offset: int, size: int) -> bool:
        """Queue a copy of bytes on another device to the start of `target`. False if they must go by the host."""
        return False

    def failure(self, kernel: str, label: Nodes, error: Exception) -> DeviceError:
        """The error for a kernel or routine that failed. `label` lists the nodes that it computes."""
        nodes = [node for node in label if node is not None]
        if not nodes:
            return DeviceError(f"{self.name} failed to run {kernel}: {error}")
        ops = ", ".join(str(node.op) for node in nodes)
        return DeviceError(f"{self.name} failed to run {kernel} for {ops}: {error}{built_at(nodes[-1])}")

    # The driver

    def allocate(self, size: int) -> H:
        """A handle to `size` new bytes, or MemoryError."""
        raise NotImplementedError

    def release(self, handle: H) -> None:
        """Free what `allocate` gave. Queued work may still be using it."""
        raise NotImplementedError

    def upload(self, memory: Memory[H], offset: int, source: np.ndarray) -> None:
        """Queue a copy of the contiguous, non-empty `source`, which the caller may change at once."""
        raise NotImplementedError

    def download(self, copies: Sequence[Download[H]]) -> None:
        """Wait for the queue, and fill each contiguous, non-empty array from its memory and byte offset."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for all that is queued."""
        raise NotImplementedError

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        """The named kernels of `source`. If it does not compile, a DeviceError that holds the compiler's log."""
        raise NotImplementedError

    def launch(
        self,
        kernel: Compiled,
        groups: Sizes,
        block: Sizes,
        arguments: Sequence[KernelArgument[H]],
        label: Nodes = (),
        shared: int = 0,
    ) -> None:
        """Queue `groups` of `block` threads, each group with `shared` bytes more of shared memory.

        Under the flag `gpuarray.sync` it waits for them. An error is raised as `failure(name, label, error)`.
        """
        raise NotImplementedError

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        """The bytes in each of a kernel's parameters; None where the driver checks for itself."""
        raise NotImplementedError

    def _new_prefetcher(self) -> Prefetcher:
        raise NotImplementedError
