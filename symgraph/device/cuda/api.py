"""NVIDIA's bindings, loaded on first use, with the status of every call checked."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Protocol, SupportsInt, TypeAlias

from symgraph.device.cache import cached
from symgraph.errors import DeviceError

INSTALL = 'pip install "symgraph[cuda]"'
OLDEST_DRIVER = 13000

# The driver's statuses that we act on.
INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NO_DEVICE = 100
NOT_READY = 600
PEER_ACCESS_ALREADY_ENABLED = 704

# The bindings' object for a context, module, event or graph. Addresses, streams and libraries' handles are plain ints.
Handle: TypeAlias = SupportsInt


class _Status(Protocol):
    """A member of the bindings' enumeration of statuses."""

    name: str

    def __int__(self) -> int: ...


class CudaError(DeviceError):
    """A driver call failed with `status`."""

    status = 0


@cache
def bindings(module: str) -> ModuleType:
    """One of NVIDIA's Python modules."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DeviceError(f"CUDA needs NVIDIA's Python packages, and {module} is missing: {INSTALL}") from None


def new_handle(library: ModuleType, name: str) -> int:
    """A library's handle. Its first call is what loads it."""
    try:
        return int(library.create())
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"{name} cannot be loaded ({str(error).splitlines()[0]}): {INSTALL}") from None


class _Driver:
    """`cu.MemAlloc(size)` calls cuMemAlloc, raises if it fails, and returns its results without the status."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        function = getattr(driver(), f"cu{name}")

        def checked(*arguments: object) -> Any:
            results = function(*arguments)
            if results[0]:
                raise _error(name, results[0])
            return results[1] if len(results) == 2 else results[1:]

        setattr(self, name, checked)
        return checked


cu = _Driver()


def driver() -> ModuleType:
    """The driver's own module, for its enumerations and for calls whose status is not to be checked."""
    return bindings("cuda.bindings.driver")


def _error(call: str, status: _Status) -> CudaError:
    message = f"cu{call} failed with {status.name}"
    unknown, explanation = driver().cuGetErrorString(status)
    if not unknown:
        message += f" ({explanation.decode()})"
    error = CudaError(message)
    error.status = int(status)
    return error


def untimed_event() -> Handle:
    """A new event that only orders work, which costs less than one that notes the time."""
    event: Handle = cu.EventCreate(driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
    return event


def device_count() -> int:
    """Start the driver, and count its GPUs."""
    advice = "Install NVIDIA's display driver, version 580 or later; no toolkit is needed."
    driver()  # a missing package has its own error
    try:
        cu.Init(0)
    except CudaError as error:
        if error.status == NO_DEVICE:
            return 0
        raise DeviceError(f"CUDA cannot start: {error}. {advice}") from None
    except (OSError, RuntimeError):
        raise DeviceError(f"CUDA cannot start: there is no driver (libcuda). {advice}") from None
    if (version := cu.DriverGetVersion()) < OLDEST_DRIVER:
        raise DeviceError(f"This driver is for CUDA {version // 1000}.{version % 1000 // 10}, not 13. {advice}")
    return int(cu.DeviceGetCount())


def _nvrtc(name: str, *arguments: object) -> Any:
    """Call an NVRTC function, raise if it fails, and return its results without the status."""
    function = getattr(bindings("cuda.bindings.nvrtc"), f"nvrtc{name}")
    try:
        status, *results = function(*arguments)
    except (OSError, RuntimeError):
        raise DeviceError(f"CUDA needs the compiler library NVRTC: {INSTALL}") from None
    if status:
        raise DeviceError(f"nvrtc{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def architecture(card: str, capability: tuple[int, int]) -> str:
    """What to compile for. That is machine code, as for sm_90, since PTX needs a driver as new as the compiler.

    A card that the compiler does not know has a newer driver. It gets the PTX of the nearest older one: compute_121.
    """
    major, minor = capability
    known: list[int] = _nvrtc("GetSupportedArchs")
    older = [number for number in known if number <= 10 * major + minor]
    if not older:
        floor = "{}.{}".format(*divmod(min(known), 10))
        raise DeviceError(
            f"{card} has compute capability {major}.{minor}, but CUDA 13 needs {floor} or later. "
            'Use the card through OpenCL: pip install "symgraph[opencl]", and set the flag device=opencl0:0.'
        )
    return f"sm_{max(older)}" if max(older) == 10 * major + minor else f"compute_{max(older)}"


@cache
def _include_options() -> list[bytes]:
    """NVRTC has no headers of its own. Users' kernels may want cuda_fp16.h and its kin."""
    found = bindings("cuda.pathfinder").find_nvidia_header_directory("cudart")
    return [] if found is None else [b"--include-path=" + os.fsencode(found)]


def compiled(source: str, architecture: str) -> bytes:
    """What the driver is to load."""
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    if "#include" in source:
        options += _include_options()

    def fetch(what: str, program: Handle) -> bytes:
        data = bytearray(_nvrtc(f"Get{what}Size", program))
        _nvrtc(f"Get{what}", program, data)
        return bytes(data)

    def build() -> bytes:
        program = _nvrtc("CreateProgram", source.encode(), b"kernels.cu", 0, [], [])
        try:
            _nvrtc("CompileProgram", program, len(options), options)
            return fetch("CUBIN" if architecture.startswith("sm_") else "PTX", program)
        except DeviceError as error:
            log = fetch("ProgramLog", program).decode(errors="replace").strip("\0\n")
            raise DeviceError(f"Could not build a kernel for {architecture}: {error}\n{log}") from None
        finally:
            _nvrtc("DestroyProgram", program)

    return cached("cubin", f"{_nvrtc('Version')} {options}\n{source}", build)
