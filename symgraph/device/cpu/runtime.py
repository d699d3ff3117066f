"""Loads the native runtime, commands.ll and entry.ll, and makes Python callables of its entry point.

The runtime is LLVM IR, so that users need no compiler.
"""

from __future__ import annotations

import ctypes
import importlib
import re
from collections.abc import Callable
from importlib import resources

import numpy as np

from symgraph import forks
from symgraph.config import config
from symgraph.device.base import Results
from symgraph.device.cpu import jit, platform
from symgraph.device.cpu.layouts import MAX_ARGUMENTS, MAX_THREADS, Closure, NumpyHeader, fill_in

_COMMANDS = ("repeat", "share", "chain", "foreign", "if_ordinary", "poll_signals", "run_table")
_EXPORTS = ("enter", *_COMMANDS, "set_threads", "forget_workers", "release_arena")
_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # its place in NumPy's C API, which is stable


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _expand_call(match: re.Match[str]) -> str:
    """`call_with %f, %p` passes MAX_ARGUMENTS words of the array p to f."""
    function, array = match.groups()
    loads = [f"  %a{k} = word {array}, {k}" for k in range(MAX_ARGUMENTS)]
    arguments = ", ".join(f"i64 %a{k}" for k in range(MAX_ARGUMENTS))
    return "\n".join([*loads, f"  call void {function}({arguments})"])


def _expand_load(match: re.Match[str]) -> str:
    """`%x = word %p, k` and `%x = pointer %p, k` load p[k]."""
    name, kind, array, position = match.groups()
    loaded = "i64" if kind == "word" else "ptr"
    return f"  {name}.at = getelementptr i64, ptr {array}, i64 {position}\n  {name} = load {loaded}, ptr {name}.at"


def source() -> str:
    """The runtime as plain LLVM IR. The disk cache is keyed on this text, so a change of layout is a new entry."""
    folder = resources.files(__package__)
    text = fill_in((folder / "commands.ll").read_text("utf-8") + (folder / "entry.ll").read_text("utf-8"))
    text = re.sub(r"^  call_with (\S+), (\S+)$", _expand_call, text, flags=re.MULTILINE)
    text = re.sub(r"^  (%\w+) = (word|pointer) (\S+), (\S+)$", _expand_load, text, flags=re.MULTILINE)
    return text + jit.host().pause_source


def _check_array_header() -> None:
    probe = np.empty(3)
    words = (ctypes.c_int64 * len(NumpyHeader._fields)).from_address(id(probe))
    header = NumpyHeader(*words)
    if header.type != id(np.ndarray) or header.data != probe.ctypes.data or header.dtype != id(probe.dtype):
        raise platform.no_native_code("it needs 64-bit CPython with its GIL")


def numpy_function(position: int) -> int:
    """The address of a function of NumPy's C API."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    functions = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return int(functions[position])


def _imports(text: str) -> dict[str, int]:
    """The address of each symbol that the runtime declares."""
    addresses = {
        "PyArray_Type": id(np.ndarray),
        "PyArray_NewFromDescr": numpy_function(_NEW_FROM_DESCR),
        "_Py_NoneStruct": id(None),
        "yield_core": platform.yield_function(),
    }
    for name in set(re.findall(r"@(Py\w+)\(", text)) - set(addresses):
        addresses[name] = platform.address_of(ctypes.pythonapi, name)
    return addresses


def wanted_threads() -> int:
    """How many threads the flags ask for. Asking does not load the runtime."""
    return min(config.threads or platform.cores(), MAX_THREADS)


class Runtime:
    """The native code that walks tables, with its pool of threads. A process has one: see `runtime`.

    `commands` has the address of each function, other than a kernel, that an entry of a table may name.
    """

    def __init__(self) -> None:
        _check_array_header()
        text = source()
        self._library = library = jit.load(text, _EXPORTS, _imports(text))
        self.commands = {name: library[name] for name in _COMMANDS}
        self.release_arena = ctypes.PYFUNCTYPE(None)(library["release_arena"])
        self._set_threads = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library["set_threads"])
        self._threads = 0
        forks.call_in_children(ctypes.PYFUNCTYPE(None)(library["forget_workers"]))

        self._method = _MethodDef(b"run_plan", library["enter"], _METH_FASTCALL, None)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        self._new_function: Callable[[int, Closure, None], Callable[..., Results]]
        self._new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        # Workers may be running this code when the interpreter exits, so it is never unloaded.
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(self)

    def threads(self) -> int:
        """How many threads to plan for. The pool follows suit."""
        wanted = wanted_threads()
        if wanted != self._threads:
            self._threads = wanted
            self._set_threads(wanted)
        return wanted

    def function(self, closure: Closure) -> Callable[..., Results]:
        """`enter` as a built-in function, of a plan's inputs and then its given slots.

        Unless the descriptor trusts its inputs, the function returns None for those of another layout.
        """
        return self._new_function(ctypes.addressof(self._method), closure, None)


_runtime: Runtime | None = None


def runtime() -> Runtime:
    """The runtime, which is loaded on first use."""
    global _runtime
    if _runtime is None:
        with jit.lock:
            _runtime = _runtime or Runtime()
    return _runtime


def release_arena() -> None:
    """Free the arena that is kept between calls, if there is one."""
    if _runtime is not None:
        _runtime.release_arena()
