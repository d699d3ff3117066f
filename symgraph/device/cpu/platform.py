"""All that the CPU device asks of the operating system and the processor. A port starts here."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from symgraph.device.cpu import quota
from symgraph.errors import DeviceError


def no_native_code(reason: object) -> DeviceError:
    """The error for a machine on which kernels cannot run. It is one line."""
    why = " ".join(str(reason).split()).rstrip(".")
    return DeviceError(f"Native code cannot run here: {why}. To run with NumPy instead, set SYMGRAPH_FLAGS=linker=py")


def address_of(library: ctypes.CDLL, name: str) -> int:
    """Where a C function is."""
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


# The machine


@cache
def cores() -> int:
    """How many this process may keep busy."""
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
        return min(allowed, quota.cores() or allowed)
    return os.cpu_count() or 1


def memory_limit() -> int:
    """In bytes. Swap and overcommitment make the true limit unknowable, so this is generous."""
    if hasattr(os, "sysconf"):
        return 4 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return 2**46


class Processor(NamedTuple):
    """The processor as LLVM sees it. Python's `platform` would name the real one where Windows emulates another."""

    triple: str
    has_feature: Callable[[str], bool | None]  # by LLVM's names; on Apple's it lists none

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def register_bits(self) -> int:
        """The width of a vector register."""
        if self.has_feature("avx512bw"):
            return 512
        return 256 if self.has_feature("avx2") else 128

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.has_feature("avx512bw") or self.is_arm else 16

    @property
    def converts_float16(self) -> bool:
        """Whether there are instructions between float16 and float32. Without them LLVM would call a library."""
        return bool(self.has_feature("f16c")) or self.is_arm

    @property
    def pause_source(self) -> str:
        """LLVM IR that defines `@pause`, which tells the processor that a thread is spinning."""
        if self.triple.startswith("x86_64"):
            declaration = "declare void @llvm.x86.sse2.pause()\n"
            hint = "call void @llvm.x86.sse2.pause()"
        elif self.is_arm:  # most of these cores take `yield` for no instruction at all
            declaration = "declare void @llvm.aarch64.isb(i32)\n"
            hint = "call void @llvm.aarch64.isb(i32 15)"
        else:
            declaration = ""
            hint = "fence seq_cst"
        return f"define internal void @pause() {{\n  {hint}\n  ret void\n}}\n{declaration}"


# Linking


class Linking(NamedTuple):
    """How machine code is made and loaded."""

    use_jit_link: bool
    triple_suffix: str
    relocation: str
    code_model: str


# JITLink keeps code and constants together. LLVM's older linker, the only one that llvmlite has on Windows, may put
# them over 2 GB apart. So there every address has 64 bits, and objects are ELF: COFF's unwind tables have only 32.
if sys.platform == "win32":
    LINKING = Linking(use_jit_link=False, triple_suffix="-elf", relocation="static", code_model="large")
else:
    LINKING = Linking(use_jit_link=True, triple_suffix="", relocation="pic", code_model="small")

# What LLVM calls of its own accord, for a copy or for an instruction that the processor lacks.
_IMPLIED = "memcpy memmove memset floor floorf ceil ceilf trunc truncf rint rintf fma fmaf".split()


def c_functions(sources: Iterable[str]) -> dict[str, int]:
    """The addresses of those C functions that these modules may call, and that the linker would not find rightly.

    A process on Windows has several C libraries, some old and inexact, and the linker takes the last one loaded.
    """
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    found = {"__chkstk": address_of(ctypes.WinDLL("ntdll"), "__chkstk")}  # a large frame touches its pages in order
    declared = [name for source in sources for name in re.findall(r"^declare [^@]*@(\w+)\(", source, re.MULTILINE)]
    for name in {*_IMPLIED, *declared}:
        for spelling in (f"_{name}", name):  # what is POSIX's and not C's has an underscore
            if hasattr(library, spelling):
                found[name] = address_of(library, spelling)
    return found


# Threads


def yield_function() -> int:
    """The address of a C function of no arguments that offers the core to another thread."""
    if sys.platform == "win32":
        return address_of(ctypes.WinDLL("kernel32"), "SwitchToThread")
    return address_of(ctypes.CDLL(None), "sched_yield")


# The clock


class ClockReading(NamedTuple):
    """The words that the clock writes: a timespec, or on Windows only a count of ticks."""

    units: int  # seconds, or those ticks
    nanoseconds: int

    def since(self, start: ClockReading) -> float:
        """In seconds."""
        return (self.units - start.units) / _units_in_a_second() + 1e-9 * (self.nanoseconds - start.nanoseconds)


@cache
def _units_in_a_second() -> int:
    units = ctypes.c_int64(1)
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").QueryPerformanceFrequency(ctypes.byref(units))
    return units.value


def clock_call(destination: int) -> tuple[int, list[int]]:
    """The address and the arguments of a C function that writes a `ClockReading` over the zeros at `destination`."""
    if sys.platform == "win32":
        return address_of(ctypes.WinDLL("kernel32"), "QueryPerformanceCounter"), [destination]
    clock = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)  # macOS rounds the usual one to microseconds
    return address_of(ctypes.CDLL(None), "clock_gettime"), [clock, destination]


# Libraries


def openblas_file() -> Path:
    # Importing the package would export its symbols, which SciPy's own copy of OpenBLAS would then pick up.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is not None and spec.origin is not None:
        for path in sorted(Path(spec.origin).parent.glob("lib/*scipy_openblas*")):
            if path.suffix in (".so", ".dylib", ".dll"):
                return path
    raise no_native_code("matrix products need OpenBLAS (pip install --upgrade scipy-openblas32)")
