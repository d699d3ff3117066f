"""The CUDA driver: one device's primary context, stream, memory and kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.device.base import Compiled
from symgraph.device.cuda import api
from symgraph.device.cuda.api import CudaError, cu
from symgraph.device.cuda.pinned import Pinned
from symgraph.device.gpu.context import GpuContext, three
from symgraph.device.gpu.dialects import CUDA
from symgraph.device.gpu.pool import Memory
from symgraph.errors import DeviceError

NON_BLOCKING = 1
INVALID_VALUE = 1


class Current:
    """Inside `with`, this thread has the context to itself, and it is the driver's current one."""

    def __init__(self, handle: Any, lock: threading.RLock) -> None:
        self.handle, self.lock, self.depth = handle, lock, 0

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


class Resource:
    """Something that queued work may still use. Once unreferenced, it is disposed of at the next synchronisation."""

    def __init__(self, context: CudaContext, handle: Any, dispose: Callable[[Any], Any]) -> None:
        self.handle, self._dispose, self._garbage = handle, dispose, context.garbage

    def __del__(self) -> None:  # no driver call: the collector may run on any thread, and during a capture
        self._garbage.append(partial(self._dispose, self.handle))


class CudaContext(GpuContext):
    kind = "cuda"
    dialect = CUDA
    lmemsize = 48 << 10

    def __init__(self, name: str) -> None:
        self.ordinal, count = int(name.removeprefix("cuda")), api.device_count()
        if self.ordinal >= count:
            offered = ", ".join(f"cuda{k}" for k in range(count)) or "no GPU; check CUDA_VISIBLE_DEVICES"
            raise DeviceError(f"There is no device {name}. The driver offers {offered}.")
        self.device = cu.DeviceGet(self.ordinal)
        super().__init__(name, cu.DeviceTotalMem(self.device))
        self.devname = cu.DeviceGetName(256, self.device).split(b"\0")[0].decode()
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.groups = 16 * self._attribute("MULTIPROCESSOR_COUNT")
        self.handles: dict[str, Any] = {}  # of libraries, by name
        self.ptr = int(handle := cu.DevicePrimaryCtxRetain(self.device))
        self.current = Current(handle, self.lock)
        with self.current:
            # A blocking stream is ordered with the legacy default stream, on which other libraries work unless told.
            self.stream = self.compute_stream = int(cu.StreamCreate(0))
            # Capturing on it would make their calls fail meanwhile, so for a capture `stream` is this one.
            self._capture_stream = int(cu.StreamCreate(NON_BLOCKING))
            self._event = cu.EventCreate(api.driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._pinned = Pinned(self.stream)

    def _attribute(self, name: str) -> int:
        attribute = getattr(api.driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return cu.DeviceGetAttribute(attribute, self.device)

    @property
    def unique_id(self) -> str:
        return cu.DeviceGetPCIBusId(32, self.device).split(b"\0")[0].decode()

    @property
    def free_gmem(self) -> int:
        with self.current:
            return cu.MemGetInfo()[0] + self.pool.idle()

    # Memory

    def allocate(self, size: int) -> int:
        with self.current:
            try:
                return int(cu.MemAlloc(size))
            except CudaError as error:
                if error.status != api.OUT_OF_MEMORY:
                    raise
                free = cu.MemGetInfo()[0]
                raise MemoryError(f"{self.name} cannot allocate {size} bytes: {free} are free.") from None

    def release(self, handle: int) -> None:
        with self.current:
            self.synchronize()
            cu.MemFree(handle)

    def upload(self, memory: Memory, offset: int, source: np.ndarray) -> None:
        with self.current:
            self._pinned.upload(memory.handle + offset, source)

    def download(self, copies: Sequence[tuple[np.ndarray, Memory, int]]) -> None:
        with self.current:
            finished = len(self.garbage)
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

    # Kernels

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        self.check_process()
        image = api.cubin(source, "sm_{}{}".format(*self.capability))
        with self.current:
            module = Resource(self, cu.ModuleLoadData(image), cu.ModuleUnload)
            return [Compiled(cu.ModuleGetFunction(module.handle, name.encode()), (module, name)) for name in names]

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        sizes: list[int | None] = []
        with self.current:
            while True:
                try:
                    sizes.append(cu.FuncGetParamInfo(kernel.handle, len(sizes))[1])
                except CudaError as error:
                    if error.status != INVALID_VALUE:
                        raise
                    return sizes

    def launch(
        self, kernel: Compiled, groups: Any, block: Any, arguments: Sequence[Any], label: Any = "", shared: int = 0
    ) -> None:
        values = [np.uint64(a.handle).tobytes() if type(a) is Memory else a.tobytes() for a in arguments]
        packed = np.frombuffer(b"".join([value.ljust(8, b"\0") for value in values]), "uint8").copy()
        pointers = np.cumsum([packed.ctypes.data, *(max(len(value), 8) for value in values)], dtype="uint64")
        with self.current:
            try:
                sizes = *three(groups), *three(block)
                cu.LaunchKernel(kernel.handle, *sizes, shared, self.stream, pointers.ctypes.data, 0)
                if config.gpuarray.sync and self.stream == self.compute_stream:
                    cu.StreamSynchronize(self.stream)
            except CudaError as error:
                raise self.failure(kernel.owner[1], label, error) from None

    def capture(self, enqueue: Callable[[], None]) -> Resource:
        """An executable graph of the work that `enqueue` puts on `stream`. None of it runs now."""
        with self.current:
            mode = api.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            cu.StreamBeginCapture(self._capture_stream, mode)
            try:
                self.stream = self._capture_stream
                enqueue()
            except BaseException:
                status, graph = api.driver().cuStreamEndCapture(self._capture_stream)  # it may fail in turn
                if not status:
                    cu.GraphDestroy(graph)
                raise
            finally:
                self.stream = self.compute_stream
            graph = cu.StreamEndCapture(self._capture_stream)
            try:
                return Resource(self, cu.GraphInstantiate(graph, 0), cu.GraphExecDestroy)
            finally:
                cu.GraphDestroy(graph)

    def blas(self) -> int:
        """The cuBLAS handle, set to the present stream."""
        cublas = api.bindings("nvmath.bindings.cublas")
        if "cublas" not in self.handles:
            try:
                handle = cublas.create()
            except (OSError, RuntimeError) as error:
                raise DeviceError(f"cuBLAS cannot be loaded ({str(error).splitlines()[0]}): {api.INSTALL}") from None
            # Without a workspace of its own, cuBLAS would allocate during a capture.
            self.handles["cublas"] = handle, self.take((32 if self.capability >= (9, 0) else 4) << 20), None
        handle, workspace, stream = self.handles["cublas"]
        if stream != self.stream:
            cublas.set_stream(handle, self.stream)  # which discards the workspace
            cublas.set_workspace(handle, workspace.handle, workspace.size)
            self.handles["cublas"] = handle, workspace, self.stream
        return handle
