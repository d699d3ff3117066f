"""The OpenCL driver, through pyopencl."""

from __future__ import annotations

import importlib
import warnings
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from symgraph.config import config
from symgraph.device.base import Compiled
from symgraph.device.cache import cached
from symgraph.device.gpu.borrowed import BORROWED
from symgraph.device.gpu.context import Download, GpuContext, KernelArgument, Kind, Sizes, xyz
from symgraph.device.gpu.dialects import OPENCL, OPENCL_WITHOUT_FLOAT64
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Queue
from symgraph.device.gpu.template import BLOCK
from symgraph.device.opencl.prefetch import OpenClPrefetcher
from symgraph.device.opencl.queue import BINDERS, OpenClQueue
from symgraph.device.opencl.stopwatch import OpenClStopwatch
from symgraph.dtype import COMPLEX128, FLOAT64
from symgraph.errors import DeviceError
from symgraph.kernel.plan import ALIGNMENT, Nodes, Plan
from symgraph.kernel.target import Target

if TYPE_CHECKING:
    import pyopencl

SMALL_UPLOAD = 64 << 10  # bytes; to copy so few on the host costs less than to wait for the queue
LIGHTEST_KERNEL = "__kernel void lightest(__global int* out) { *out = 0; }"


def _pyopencl() -> ModuleType:
    try:
        return importlib.import_module("pyopencl")
    except ImportError:
        raise DeviceError('OpenCL needs pyopencl: install symgraph with the extra "opencl".') from None


def devices() -> list[list[pyopencl.Device]]:
    """The devices of each platform."""
    cl = _pyopencl()
    try:
        return [platform.get_devices() for platform in cl.get_platforms()]
    except cl.Error:
        return []


def _power_of_two(most: int) -> int:
    return 1 << (most.bit_length() - 1)


def without_float64(traits: Target) -> Target:
    """Routines in float64 are left to the host, or to generated kernels, which emulate it."""
    narrow = frozenset((name, dtype) for name, dtype in traits.routines if dtype is not FLOAT64)
    borrowed = traits.borrowed | (BORROWED - narrow)
    return traits._replace(dtypes=traits.dtypes - {FLOAT64, COMPLEX128}, routines=narrow | borrowed, borrowed=borrowed)


def _find(name: str) -> pyopencl.Device:
    found = {f"opencl{p}:{d}": device for p, row in enumerate(devices()) for d, device in enumerate(row)}
    if name in found:
        return found[name]
    if found:
        listed = ", ".join(f"{key} ({device.name})" for key, device in found.items())
        raise DeviceError(f"There is no device {name}. OpenCL offers {listed}.")
    advice = 'Install your GPU\'s OpenCL driver, or for the CPU: pip install "pyopencl[pocl]"'
    raise DeviceError(f"There is no device {name}. {advice}")


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """A dense array as PyOpenCL can take it: Python's buffers have no bfloat16."""
    return array.reshape(-1).view("uint8")


class OpenClContext(GpuContext["pyopencl.Buffer"]):
    """An OpenCL device. It has no libraries, but kernels of its own for some routines. `cl` is the module pyopencl."""

    kind = Kind(b"opencl")
    dialect = OPENCL
    traits = GpuContext.traits._replace(
        routines=BORROWED | BINDERS.supported(), borrowed=BORROWED - BINDERS.supported(), checks_gemm_scale=True
    )
    largest_allocation: int

    def __init__(self, name: str) -> None:
        device = self.device = _find(name)
        cl = self.cl = _pyopencl()
        super().__init__(name, device.global_mem_size)
        extensions = device.extensions.split()
        if "cl_khr_fp64" not in extensions:
            self.traits = without_float64(self.traits)
            self.dialect = OPENCL_WITHOUT_FLOAT64
        self.dialect = self.dialect._replace(wide_atomics="cl_khr_int64_base_atomics" in extensions)
        self.handle: pyopencl.Context = cl.Context([device])
        self.queue: pyopencl.CommandQueue = cl.CommandQueue(
            self.handle, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        self.devname = device.name
        self.groups = 16 * device.max_compute_units
        self.lmemsize = device.local_mem_size
        self.largest_allocation = device.max_mem_alloc_size // ALIGNMENT * ALIGNMENT
        self.ptr: int = self.handle.int_ptr
        self.unique_id = name
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
        # The latest uploads' events. Each keeps its source alive, and waits for the copy when it is dropped.
        self._uploads: deque[pyopencl.Event | None] = deque(maxlen=64)
        # Some drivers allow every kernel fewer threads than they allow the device.
        program = self._program(LIGHTEST_KERNEL)
        most = self.threads_for(Compiled(cl.Kernel(program, "lightest"), owner=program))
        self.block = _power_of_two(min(BLOCK, most, device.max_work_group_size, device.max_work_item_sizes[0]))

    def target(self) -> Target:
        """Winograd's convolutions are chosen by a CPU's costs, and would make arrays larger than the images."""
        return super().target()._replace(winograd=False)

    def prepare(self, plan: Plan) -> Queue:
        return OpenClQueue(plan, self)

    def stopwatch(self, marks: int) -> OpenClStopwatch:
        return OpenClStopwatch(self, marks)

    def _new_prefetcher(self) -> OpenClPrefetcher:
        return OpenClPrefetcher(self)

    # Memory

    def allocate(self, size: int) -> pyopencl.Buffer:
        """Most drivers wait for a buffer's first use to allocate it. So it is used here, where the pool can help."""
        size = min(size, self.largest_allocation)  # the pool rounds up
        try:
            buffer: pyopencl.Buffer = self.cl.Buffer(self.handle, self.cl.mem_flags.READ_WRITE, size)
            self._uploads.append(self.cl.enqueue_copy(self.queue, buffer, np.zeros(1, "uint8"), is_blocking=False))
        except self.cl.Error as error:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes: {error}") from None
        return buffer

    def release(self, handle: pyopencl.Buffer) -> None:
        handle.release()

    def upload(self, memory: Memory[pyopencl.Buffer], offset: int, source: np.ndarray) -> None:
        source = _as_bytes(source)
        if source.nbytes <= SMALL_UPLOAD:
            own = source.copy()
            event = self.cl.enqueue_copy(self.queue, memory.handle, own, dst_offset=offset, is_blocking=False)
            self._uploads.append(event)
        else:
            self.cl.enqueue_copy(self.queue, memory.handle, source, dst_offset=offset, is_blocking=True)
            self._uploads.append(None)

    def download(self, copies: Sequence[Download[pyopencl.Buffer]]) -> None:
        for target, memory, offset in copies:
            self.cl.enqueue_copy(self.queue, _as_bytes(target), memory.handle, src_offset=offset)

    def synchronize(self) -> None:
        self.queue.finish()

    # Kernels

    def compile(self, source: str, names: Sequence[str]) -> list[Compiled]:
        program = self.making_room(lambda: self._cached_program(source))
        try:
            return [Compiled(self.cl.Kernel(program, name), owner=program) for name in names]
        except self.cl.Error as error:
            raise DeviceError(f"{self.name} finds no such kernel in the source: {error}") from None

    def _cached_program(self, source: str) -> pyopencl.Program:
        built: pyopencl.Program | None = None

        def build() -> bytes:
            nonlocal built
            built = self._program(source)
            return bytes(built.binaries[0])

        identity = self.device.platform.version, self.device.name, self.device.driver_version, self._options
        binary = cached("clbin", f"{identity}\n{source}", build)
        if built is not None:
            return built
        try:
            return self._program([self.device], [binary])
        except DeviceError:  # a driver may refuse its own binary after an update
            return self._program(source)

    def _program(self, *contents: str | list[pyopencl.Device] | list[bytes]) -> pyopencl.Program:
        """Build a source, or the binaries for some devices."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", self.cl.CompilerWarning)
                program: pyopencl.Program = self.cl.Program(self.handle, *contents).build(
                    self._options, cache_dir=False
                )
                return program
        except self.cl.Error as error:
            raise DeviceError(f"{self.name} could not build a kernel: {error}") from None

    def block_for(self, kernel: Compiled) -> int:
        return min(self.block, _power_of_two(self.threads_for(kernel)))

    def threads_for(self, kernel: Compiled) -> int:
        """The most in a group, which is fewer for a kernel that takes many registers."""
        return int(kernel.handle.get_work_group_info(self.cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device))

    def local_memory_of(self, kernel: Compiled) -> int:
        """The bytes that a group takes, with any that the driver adds."""
        return int(kernel.handle.get_work_group_info(self.cl.kernel_work_group_info.LOCAL_MEM_SIZE, self.device))

    def parameter_sizes(self, kernel: Compiled) -> list[int | None]:
        return [None for _ in range(kernel.handle.num_args)]

    def launch(
        self,
        kernel: Compiled,
        groups: Sizes,
        block: Sizes,
        arguments: Sequence[KernelArgument[pyopencl.Buffer]],
        label: Nodes = (),
        shared: int = 0,
    ) -> None:
        block = xyz(block)
        threads = [count * size for count, size in zip(xyz(groups), block, strict=True)]
        try:
            with self.lock:  # arguments are state of the kernel
                for position, argument in enumerate(arguments):
                    kernel.handle.set_arg(position, argument.handle if type(argument) is Memory else argument)
                if shared:
                    kernel.handle.set_arg(len(arguments), self.cl.LocalMemory(shared))
                try:
                    self.cl.enqueue_nd_range_kernel(self.queue, kernel.handle, threads, block)
                except self.cl.MemoryError:  # the driver wants room for the kernel's code or its private arrays
                    self.making_room(lambda: self.cl.enqueue_nd_range_kernel(self.queue, kernel.handle, threads, block))
            if config.gpuarray.sync:
                self.queue.finish()
        except self.cl.Error as error:
            raise self.failure(kernel.handle.function_name, label, error) from None
