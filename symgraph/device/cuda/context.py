"""The CUDA driver: one device's primary context, stream, memory and kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from symgraph.config import config
from symgraph.device.base import Compiled
from symgraph.device.cuda import api
from symgraph.device.cuda.api import CudaError, Handle, cu
from symgraph.device.cuda.pinned import PinnedRing
from symgraph.device.gpu.context import Download, GpuContext, KernelArgument, Kind, Sizes, xyz
from symgraph.device.gpu.dialects import CUDA
from symgraph.device.gpu.pool import Memory
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Nodes

BLOCKING = 0  # the flags of a stream
NON_BLOCKING = 1
LEGACY_STREAM = 1  # the handle of the default stream

# For libraries that keep their own note of the current context. `activated` enters what each makes of the context.
FOLLOWERS: list[Callable[[CudaContext], AbstractContextManager[None]]] = []

T = TypeVar("T")


class Current:
    """Inside `with`, this thread has the context to itself, and it is the driver's current one."""

    def __init__(self, handle: Handle, lock: threading.RLock) -> None:
        self.handle = handle
        self.lock = lock
        self.depth = 0

    def __enter__(self) -> None:
        self.lock.acquire()
        try:
            if not self.depth:
                cu.CtxPushCurrent(self.handle)
        except BaseException:
            self.lock.release()
            raise
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        try:
            if not self.depth:
                cu.CtxPopCurrent()  # other libraries keep whichever device they had chosen
        finally:
            self.lock.release()


class Resource(Generic[T]):
    """Something that queued work may still use. Once unreferenced, it is disposed of at the next synchronisation."""

    def __init__(self, context: GpuContext, handle: T, dispose: Callable[[T], None]) -> None:
        self.handle = handle
        self._dispose = dispose
        self._garbage = context.garbage

    def __del__(self) -> None:  # no driver call: the collector may run on any thread, and during a capture
        self._garbage.append(partial(self._dispose, self.handle))


class _Symbol(NamedTuple):
    """Where a compiled kernel comes from."""

    module: Resource[Handle]
    name: str


def _text(buffer: bytes) -> str:
    """A C string that the driver has written."""
    return buffer.split(b"\0")[0].decode()


class CudaContext(GpuContext[int]):
    """The driver's methods for one NVIDIA GPU. `CudaDevice` adds those that need its libraries and graphs."""

    kind = Kind(b"cuda")
    dialect = CUDA
    has_addresses = True
    lmemsize = 48 << 10

    def __init__(self, name: str) -> None:
        self.ordinal = int(name.removeprefix("cuda"))
        count = api.device_count()
        if self.ordinal >= count:
            offered = ", ".join(f"cuda{k}" for k in range(count)) or "no GPU; check CUDA_VISIBLE_DEVICES"
            raise DeviceError(f"There is no device {name}. The driver offers {offered}.")
        self.device: Handle = cu.DeviceGet(self.ordinal)
        super().__init__(name, cu.DeviceTotalMem(self.device))
        self.devname = _text(cu.DeviceGetName(256, self.device))
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = api.architecture(f"{name} ({self.devname})", self.capability)
        self._peers: dict[CudaContext, bool] = {}  # whether it reaches each that it has tried to
        self.groups = 16 * self._attribute("MULTIPROCESSOR_COUNT")
        self._kept: dict[object, object] = {}

        self._primary: Handle = cu.DevicePrimaryCtxRetain(self.device)
        self.ptr = int(self._primary)
        self.current = Current(self._primary, self.lock)
        with self.current:
            # A blocking stream is ordered with the legacy default stream, on which other libraries work unless told.
            self.compute_stream = int(cu.StreamCreate(BLOCKING))
            self.stream = self.compute_stream  # whichever takes launches at present; a capture has others
            self._event = api.untimed_event()
            self._fence = api.untimed_event()
            self._pinned = PinnedRing(self.stream)

    def _attribute(self, name: str) -> int:
        attribute = getattr(api.driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(cu.DeviceGetAttribute(attribute, self.device))

    @property
    def unique_id(self) -> str:
        """The device's address on the PCI bus."""
        return _text(cu.DeviceGetPCIBusId(32, self.device))

    @property
    def free_gmem(self) -> int:
        with self.current:
            free, _ = cu.MemGetInfo()
            return int(free) + self.pool.idle()

    # Other libraries

    @contextmanager
    def activated(self) -> Iterator[None]:
        self.check_process()
        with ExitStack() as stack:
            cu.CtxPushCurrent(self._primary)
            stack.callback(cu.CtxPopCurrent)
            # Every blocking stream takes turns with the legacy one, so this orders users' own streams with ours.
            cu.EventRecord(self._fence, LEGACY_STREAM)
            stack.callback(api.driver().cuEventRecord, self._fence, LEGACY_STREAM)  # unchecked: it would hide an error
            for follower in FOLLOWERS:
                stack.enter_context(follower(self))
            yield

    def hosting(self) -> AbstractContextManager[None]:
        self.check_process()
        current = int(cu.CtxGetCurrent())
        if current not in (0, self.ptr) and int(cu.CtxGetDevice()) == self.ordinal:
            return self._beside_own_context()
        return self.activated()

    @contextmanager
    def _beside_own_context(self) -> Iterator[None]:
        """The program made a context of its own on this device. Its kernels live there, and no stream is shared."""
        self.synchronize()
        try:
            yield
        finally:
            cu.CtxSynchronize()

    # Memory

    def allocate(self, size: int) -> int:
        with self.current:
            try:
                return int(cu.MemAlloc(size))
            except CudaError as error:
                if error.status != api.OUT_OF_MEMORY:
                    raise
                free, _ = cu.MemGetInfo()
                raise MemoryError(f"{self.name} cannot allocate {size} bytes: {free} are free.") from None

    def release(self, handle: int) -> None:
        with self.current:
            self.synchronize()
            cu.MemFree(handle)

    def upload(self, memory: Memory[int], offset: int, source: np.ndarray) -> None:
        with self.current:
            self._pinned.upload(memory.handle + offset, source)

    def download(self, copies: Sequence[Download[int]]) -> None:
        with self.current:
            finished = len(self.garbage)  # what is added meanwhile may be in use until the next wait
            try:
                self._pinned.download([(target, memory.handle + offset) for target, memory, offset in copies])
            except CudaError as error:
                advice = "If a kernel is at fault, the flag gpuarray.sync=True finds it."
                raise DeviceError(f"{self.name}: {error}. {advice}") from None
            for _ in range(finished):
                if self.garbage:  # disposing of one may have led here again
                    self.garbage.popleft()()

    def synchronize(self) -> None:
        self.download(())

    def order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for what is now queued on `earlier`."""
        if earlier != later:
            with self.current:
                cu.EventRecord(self._event, earlier)
                cu.StreamWaitEvent(later, self._event, 0)

    def _reaches(self, peer: CudaContext) -> bool:
        with self.current:
            if peer not in self._peers:
                self._peers[peer] = bool(cu.DeviceCanAccessPeer(self.device, peer.device))
                if self._peers[peer]:
                    [status] = api.driver().cuCtxEnablePeerAccess(peer.ptr, 0)
                    self._peers[peer] = int(status) in (0, api.PEER_ACCESS_ALREADY_ENABLED)
            return self._peers[peer]

    def _reached(self) -> Resource[Handle]:
        """An event for what is now queued."""
        with self.current:
            event = Resource(self, api.untimed_event(), cu.EventDestroy)
            cu.EventRecord(event.handle, self.compute_stream)
            return event

    def copy_from(self, target: Memory[int], source: GpuContext, memory: Memory, offset: int, size: int) -> bool:
        """Each device waits for the other, and the host for neither. No thread may hold both their locks."""
        if not (isinstance(source, CudaContext) and self._reaches(source)):
            return False
        computed = source._reached()
        with self.current:
            cu.StreamWaitEvent(self.compute_stream, computed.handle, 0)
            cu.MemcpyPeerAsync(target.handle, self.ptr, memory.handle + offset, source.ptr, size, self.compute_stream)
        copied = self._reached()
        with source.current:  # or it might reuse the memory too soon
            cu.StreamWaitEvent(source.compute_stream, copied.handle, 0)
        return True

    # Kernels

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        self.check_process()
        image = api.compiled(source, self.architecture)
        with self.current:
            module = Resource(self, self.making_room(lambda: cu.ModuleLoadData(image)), cu.ModuleUnload)
            return [
                Compiled(cu.ModuleGetFunction(module.handle, name.encode()), owner=_Symbol(module, name))
                for name in names
            ]

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        sizes: list[int | None] = []
        with self.current:
            while True:
                try:
                    _, size = cu.FuncGetParamInfo(kernel.handle, len(sizes))
                except CudaError as error:
                    if error.status != api.INVALID_VALUE:
                        raise
                    return sizes  # there is no parameter at this position
                sizes.append(size)

    def launch(
        self,
        kernel: Compiled,
        groups: Sizes,
        block: Sizes,
        arguments: Sequence[KernelArgument[int]],
        label: Nodes = (),
        shared: int = 0,
    ) -> None:
        # The driver takes an array of pointers to the values, which lie end to end, padded to at least 8 bytes each.
        values = [np.uint64(a.handle).tobytes() if type(a) is Memory else a.tobytes() for a in arguments]
        packed = np.frombuffer(b"".join([value.ljust(8, b"\0") for value in values]), "uint8").copy()
        pointers = np.cumsum([packed.ctypes.data, *(max(len(value), 8) for value in values)], dtype="uint64")
        with self.current:
            try:
                cu.LaunchKernel(kernel.handle, *xyz(groups), *xyz(block), shared, self.stream, pointers.ctypes.data, 0)
                if config.gpuarray.sync and self.stream == self.compute_stream:
                    cu.StreamSynchronize(self.stream)
            except CudaError as error:
                raise self.failure(kernel.owner.name, label, error) from None

    # Libraries

    def kept(self, make: Callable[[CudaContext], T]) -> T:
        """What `make` gave when it was first asked for, such as a library's handle. Do not ask first in a capture."""
        with self.current:
            if make not in self._kept:
                self._kept[make] = self.making_room(lambda: make(self))
            return cast("T", self._kept[make])
