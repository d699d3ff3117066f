"""The OpenCL driver, through pyopencl."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.device.base import Compiled
from symgraph.device.cache import cached
from symgraph.device.gpu.context import GpuContext, three
from symgraph.device.gpu.dialects import OPENCL
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Queue
from symgraph.device.opencl.loops import OpenClQueue
from symgraph.device.opencl.prefetch import OpenClPrefetcher
from symgraph.device.opencl.stopwatch import OpenClStopwatch
from symgraph.dtype import FLOAT64
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Plan


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise DeviceError('OpenCL needs pyopencl: install symgraph with the extra "opencl".') from None
    return pyopencl


def devices() -> list[list[Any]]:
    """The devices of each platform."""
    cl = _pyopencl()
    try:
        return [platform.get_devices() for platform in cl.get_platforms()]
    except cl.Error:
        return []


class OpenClContext(GpuContext):
    kind = "opencl"
    dialect = OPENCL

    def __init__(self, name: str) -> None:
        found = {f"opencl{p}:{d}": device for p, row in enumerate(devices()) for d, device in enumerate(row)}
        if name not in found:
            listed = ", ".join(f"{key} ({device.name})" for key, device in found.items())
            advice = 'Install your GPU\'s OpenCL driver, or for the CPU: pip install "pyopencl[pocl]"'
            raise DeviceError(f"There is no device {name}. " + (f"OpenCL offers {listed}." if found else advice))
        self.cl, self.device = _pyopencl(), found[name]
        super().__init__(name, self.device.global_mem_size)
        self.handle = self.cl.Context([self.device])
        self.queue = self.cl.CommandQueue(self.handle, properties=self.cl.command_queue_properties.PROFILING_ENABLE)
        self.devname, self.groups = self.device.name, 16 * self.device.max_compute_units
        self.ptr, self.unique_id = self.handle.int_ptr, name
        self.lmemsize = self.device.local_mem_size
        if "cl_khr_fp64" not in self.device.extensions.split():
            self.traits = self.traits._replace(dtypes=self.dtypes - {FLOAT64})
        exact = self.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
        self._uploads: deque[Any] = deque(maxlen=64)  # an event keeps its source alive, and waits when it is dropped

    def prepare(self, plan: Plan) -> Queue:
        return OpenClQueue(plan, self)

    def stopwatch(self, marks: int) -> OpenClStopwatch:
        return OpenClStopwatch(self, marks)

    def _new_prefetcher(self) -> OpenClPrefetcher:
        return OpenClPrefetcher(self)

    def allocate(self, size: int) -> Any:
        try:
            return self.cl.Buffer(self.handle, self.cl.mem_flags.READ_WRITE, size)
        except self.cl.Error as error:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes: {error}") from None

    def release(self, handle: Any) -> None:
        handle.release()

    def upload(self, memory: Memory, offset: int, source: np.ndarray) -> None:
        small = source.nbytes <= 65536  # copying it costs less than waiting for the queue
        source = source.reshape(-1).copy() if small else source
        event = self.cl.enqueue_copy(self.queue, memory.handle, source, dst_offset=offset, is_blocking=not small)
        self._uploads.append(event if small else None)

    def download(self, copies: Sequence[tuple[np.ndarray, Memory, int]]) -> None:
        for target, memory, offset in copies:
            self.cl.enqueue_copy(self.queue, target.reshape(-1), memory.handle, src_offset=offset)

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        built = []

        def build() -> bytes:
            built.append(self._program(source))
            return bytes(built[0].get_info(self.cl.program_info.BINARIES)[0])

        identity = self.device.platform.version, self.device.name, self.device.driver_version, self._options
        binary = cached("clbin", f"{identity}\n{source}", build)
        try:
            program = built[0] if built else self._program([self.device], [binary])
        except DeviceError:  # a driver may refuse its own binary after an update
            program = self._program(source)
        try:
            return [Compiled(self.cl.Kernel(program, name), program) for name in names]
        except self.cl.Error as error:
            raise DeviceError(f"{self.name} finds no such kernel in the source: {error}") from None

    def _program(self, *contents: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", self.cl.CompilerWarning)
                return self.cl.Program(self.handle, *contents).build(self._options, cache_dir=False)
        except self.cl.Error as error:
            raise DeviceError(f"{self.name} could not build a kernel: {error}") from None

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        return [None] * kernel.handle.num_args

    def launch(
        self, kernel: Compiled, groups: Any, block: Any, arguments: Sequence[Any], label: Any = "", shared: int = 0
    ) -> None:
        groups, block = three(groups), three(block)
        try:
            with self.lock:  # arguments are state of the kernel
                for position, argument in enumerate([*arguments, self.cl.LocalMemory(shared)] if shared else arguments):
                    kernel.handle.set_arg(position, argument.handle if type(argument) is Memory else argument)
                threads = [count * size for count, size in zip(groups, block, strict=True)]
                self.cl.enqueue_nd_range_kernel(self.queue, kernel.handle, threads, block)
            if config.gpuarray.sync:
                self.queue.finish()
        except self.cl.Error as error:
            raise self.failure(kernel.handle.function_name, label, error) from None

    def synchronize(self) -> None:
        self.queue.finish()
