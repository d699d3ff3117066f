"""Loads the native runtime, commands.ll and entry.ll, and makes Python callables of its entry point."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.device.cpu import jit
from symgraph.errors import DeviceError

MAX_THREADS, MAX_CHUNKS = 256, 1024  # the lengths of the pool's arrays
MAX_ARGUMENTS = 32  # of a foreign function
_EXPORTS = (
    "enter",
    "repeat",
    "share",
    "chain",
    "foreign",
    "if_ordinary",
    "poll_signals",
    "set_threads",
    "forget_workers",
    "release_arena",
)
_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # its place in NumPy's C API, which is stable


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _source() -> str:
    text = "".join((resources.files(__package__) / name).read_text() for name in ("commands.ll", "entry.ll"))

    def expand(match: re.Match[str]) -> str:
        name, kind, array, position = match.groups()
        loaded = "i64" if kind == "word" else "ptr"
        return f"  {name}.at = getelementptr i64, ptr {array}, i64 {position}\n  {name} = load {loaded}, ptr {name}.at"

    x86 = platform.machine().lower() in ("x86_64", "amd64")
    hint = "call void @llvm.x86.sse2.pause()" if x86 else "fence seq_cst"
    pause = (
        f"define internal void @pause() {{\n  {hint}\n  ret void\n}}\n" + "declare void @llvm.x86.sse2.pause()\n" * x86
    )
    return re.sub(r"^  (%\w+) = (word|pointer) (\S+), (\S+)$", expand, text, flags=re.MULTILINE) + pause


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _imports(source: str) -> dict[str, int]:
    probe = np.empty(3)
    header = (ctypes.c_int64 * 9).from_address(id(probe))
    if (header[1], header[2], header[7]) != (id(np.ndarray), probe.ctypes.data, id(probe.dtype)):
        raise DeviceError("The CPU kernels need 64-bit CPython with its GIL. Elsewhere set the flag linker=py.")
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python_function("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    known = {"PyArray_Type": id(np.ndarray), "_Py_NoneStruct": id(None)}
    known["PyArray_NewFromDescr"] = table(capsule, None)[_NEW_FROM_DESCR]
    if sys.platform == "win32":
        yield_core = ctypes.WinDLL("kernel32").SwitchToThread
    else:
        yield_core = ctypes.CDLL(None).sched_yield
    known["yield_core"] = ctypes.cast(yield_core, ctypes.c_void_p).value or 0
    names = set(re.findall(r"@(Py\w+)\(", source)) - set(known)
    return known | {name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in names}


@cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def wanted_threads() -> int:
    """How many threads the flags ask for. Asking does not load the runtime."""
    return min(config.threads or _cores(), MAX_THREADS)


class Runtime:
    def __init__(self) -> None:
        source = _source()
        library = jit.load(source, _EXPORTS, _imports(source))
        self.addresses = {name: library[name] for name in _EXPORTS}
        self._method = _MethodDef(b"run_plan", library["enter"], _METH_FASTCALL, None)
        # Workers may be running this code when the interpreter exits, so it is never unloaded.
        _python_function("Py_IncRef", None, ctypes.py_object)((self, library))
        self._new_function = _python_function(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self._set_threads = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(self.addresses["set_threads"])
        self.release_arena = ctypes.PYFUNCTYPE(None)(self.addresses["release_arena"])
        self._threads = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self.addresses["forget_workers"]))

    def threads(self) -> int:
        """How many threads to plan for. The pool follows suit."""
        wanted = wanted_threads()
        if wanted != self._threads:
            self._threads = wanted
            self._set_threads(wanted)
        return wanted

    def entry(self, descriptor: int, fail: Callable[[int, int, int], None], alive: Any) -> Callable[..., Any]:
        return self._new_function(ctypes.addressof(self._method), (descriptor, fail, alive), None)


_runtime: Runtime | None = None


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with jit.lock:
            _runtime = _runtime or Runtime()
    return _runtime


def release_arena() -> None:
    if _runtime is not None:
        _runtime.release_arena()
