"""All that the CPU device asks of the operating system and the processor. A port starts here."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from symgraph.errors import DeviceError

# JITLink keeps code and constants together. LLVM's older linker may put them over 2 GB apart, and then aborts.
USE_JIT_LINK = True


def address_of(library: ctypes.CDLL, name: str) -> int:
    """Where a C function is."""
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


# The machine


@cache
def cores() -> int:
    """How many this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_limit() -> int:
    """In bytes. Swap and overcommitment make the true limit unknowable, so this is generous."""
    if hasattr(os, "sysconf"):
        return 4 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return 2**46


def register_bits(has_feature: Callable[[str], bool | None]) -> int:
    """The width of a vector register, given the processor's features under LLVM's names."""
    if has_feature("avx512bw"):
        return 512
    return 256 if has_feature("avx2") else 128


def registers(has_feature: Callable[[str], bool | None]) -> int:
    """How many vector registers there are."""
    return 32 if has_feature("avx512bw") or _is_arm() else 16


def _is_arm() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def converts_float16(has_feature: Callable[[str], bool | None]) -> bool:
    """Whether there are instructions between float16 and float32. Without them LLVM would call a library."""
    return bool(has_feature("f16c")) or _is_arm()


# Threads


def pause_source() -> str:
    """LLVM IR that defines `@pause`, which tells the processor that a thread is spinning."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        declaration = "declare void @llvm.x86.sse2.pause()\n"
        hint = "call void @llvm.x86.sse2.pause()"
    else:
        declaration = ""
        hint = "fence seq_cst"
    return f"define internal void @pause() {{\n  {hint}\n  ret void\n}}\n{declaration}"


def yield_function() -> int:
    """The address of a C function of no arguments that offers the core to another thread."""
    if sys.platform == "win32":
        return address_of(ctypes.WinDLL("kernel32"), "SwitchToThread")
    return address_of(ctypes.CDLL(None), "sched_yield")


# The clock


class ClockReading(NamedTuple):
    """The words that the clock writes: a timespec."""

    seconds: int
    nanoseconds: int

    def since(self, start: ClockReading) -> float:
        return self.seconds - start.seconds + 1e-9 * (self.nanoseconds - start.nanoseconds)


def clock_call(destination: int) -> tuple[int, list[int]]:
    """The address and the arguments of a C function that writes a `ClockReading` at `destination`."""
    return address_of(ctypes.CDLL(None), "clock_gettime"), [time.CLOCK_MONOTONIC, destination]


# Libraries


def openblas_file() -> Path:
    # Importing the package would export its symbols, which SciPy's own copy of OpenBLAS would then pick up.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is not None and spec.origin is not None:
        for path in Path(spec.origin).parent.glob("lib/libscipy_openblas*"):
            if path.suffix in (".so", ".dylib", ".dll"):
                return path
    raise DeviceError("Matrix products need OpenBLAS: pip install scipy-openblas32")
