"""A plan behind a C function, which any thread may call without the GIL. entry.ll is the way in for Python."""

from __future__ import annotations

import array
import ctypes
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgraph.device.cpu import jit, platform
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.layouts import WORD, Descriptor, FrameWords, RepeatWords
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import Entry, Table
from symgraph.kernel.plan import Plan, Repeat, aligned

SHELF_BITS = 8  # there are 2**8 shelves, each of which may hold a spare arena
LINE = 64  # bytes from one shelf to the next, so that threads share no cache line
STACK_BITS = 18  # callers whose stacks are 2**18 bytes apart count as different
SCATTER = 0x9E3779B97F4A7C15 - 2**64  # Fibonacci hashing

_ERROR = FrameWords._fields.index("error")
_ARENA = FrameWords._fields.index("arena")
_PATIENCE = RepeatWords._fields.index("patience")


class Parameter(NamedTuple):
    """A parameter of a C function, or its result."""

    dtype: np.dtype | None  # None for void
    is_pointer: bool

    @property
    def llvm(self) -> str:
        if self.is_pointer:
            return "ptr"
        if self.dtype is None:
            return "void"
        if self.dtype.kind == "f":
            return "float" if self.dtype.itemsize == 4 else "double"
        return f"i{8 * self.dtype.itemsize}"


class Copy(NamedTuple):
    """An output that no kernel writes, since it is a constant or lies at another position."""

    source: int | np.ndarray
    target: int
    size: int  # in bytes


class Wiring(NamedTuple):
    """How a C function's arguments reach a plan. A position counts the parameters, and then the result."""

    parameters: Sequence[Parameter]
    result: Parameter
    inputs: Sequence[int]  # the position of each of the plan's
    outputs: Sequence[int]
    copies: Sequence[Copy]
    on_failure: np.ndarray  # what is returned if a check fails, or memory runs out


class _UnattendedTable(Table):
    """Its loops never look for signals, since the caller may be no thread of Python's."""

    def _repeat(self, loop: Repeat) -> list[Entry]:
        entries = super()._repeat(loop)
        self.blocks[-1][_PATIENCE] = loop.times + 1
        return entries


class Exported:
    """The C function at `address`, which is valid for as long as this object lives.

    A call's frame, scalars and temporaries lie in one arena. Between calls that waits on a shelf, which the address of
    the caller's stack chooses: so a thread keeps its own, and one that finds its shelf bare makes another.
    """

    def __init__(self, plan: Plan, slots: Sequence[int], wiring: Wiring) -> None:
        self._table = _UnattendedTable(plan, CPU.target(), CPU.kernels, CPU.binders)
        self._wiring = wiring
        descriptor = Descriptor._make(self._table.descriptor)
        self._frame = array.array("q", ctypes.string_at(descriptor.frame, WORD * descriptor.frame_length))
        self._frame[descriptor.first_slot : descriptor.first_slot + len(slots)] = array.array("q", slots)
        shelves = array.array("q", bytes(LINE << SHELF_BITS))
        weakref.finalize(self, _clear, shelves).atexit = False

        imports = {name: platform.address_of(ctypes.pythonapi, name) for name in ("PyMem_RawMalloc", "PyMem_RawFree")}
        imports["run_table"] = runtime().commands["run_table"]
        addresses = [descriptor.table, self._frame.buffer_info()[0], shelves.buffer_info()[0]]
        addresses += [wiring.on_failure.ctypes.data]
        addresses += [0 if isinstance(copy.source, int) else copy.source.ctypes.data for copy in wiring.copies]
        imports["addresses"] = self._table.words(addresses)  # kept out of the source, which the disk cache is keyed on
        self._library = jit.load(_source(descriptor, wiring), ["exported"], imports)
        self.address = self._library["exported"]


def _clear(shelves: array.array[int]) -> None:
    free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
    for arena in filter(None, shelves):
        free(arena)


def _address(name: str, position: int) -> list[str]:
    return [f"%{name}.at = getelementptr i64, ptr @addresses, i64 {position}", f"%{name} = load ptr, ptr %{name}.at"]


def _set_in_frame(position: int, pointer: str) -> list[str]:
    return [f"%f{position} = getelementptr i64, ptr %frame, i64 {position}", f"store ptr {pointer}, ptr %f{position}"]


def _memcpy(target: str, source: str, size: int) -> str:
    return f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 false)"


def _source(descriptor: Descriptor, wiring: Wiring) -> str:
    """`%pK` is where the value at position K lies. `%home` ends as the address of what is to be returned."""
    result = wiring.result.llvm
    count = len(wiring.parameters)
    frame_bytes = WORD * descriptor.frame_length
    first_temporary = aligned(frame_bytes + WORD * count)
    declared = [f"{each.llvm} %{'p' if each.is_pointer else 'v'}{k}" for k, each in enumerate(wiring.parameters)]

    run = [_memcpy("%frame", "%start", frame_bytes)]
    for k, parameter in enumerate(wiring.parameters):
        if not parameter.is_pointer:
            run.append(f"%p{k} = getelementptr i8, ptr %frame, i64 {frame_bytes + WORD * k}")
            run.append(f"store {parameter.llvm} %v{k}, ptr %p{k}")
    run.append(f"%temporaries = getelementptr i8, ptr %frame, i64 {first_temporary}")
    run += _set_in_frame(_ARENA, "%temporaries")
    for first, positions in ((len(FrameWords._fields), wiring.inputs), (descriptor.first_output, wiring.outputs)):
        for k, position in enumerate(positions):
            run += _set_in_frame(first + k, f"%p{position}")
    run.append("call void @run_table(ptr %table, ptr %frame)")
    for k, copy in enumerate(wiring.copies):
        run += _address(f"constant{k}", 4 + k)
        source = f"%p{copy.source}" if isinstance(copy.source, int) else f"%constant{k}"
        run.append(_memcpy(f"%p{copy.target}", source, copy.size))

    lines = [
        "@addresses = external global i64",
        "declare ptr @PyMem_RawMalloc(i64)",
        "declare void @PyMem_RawFree(ptr)",
        "declare void @run_table(ptr, ptr)",
        "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
        f"define {result} @exported({', '.join(declared)}) {{",
        "entry:",
        f"%p{count} = alloca i64",
        f"store i64 0, ptr %p{count}",
        *[line for k, name in enumerate(("table", "start", "shelves", "failure")) for line in _address(name, k)],
        f"%stack = ptrtoint ptr %p{count} to i64",
        f"%caller = lshr i64 %stack, {STACK_BITS}",
        f"%hash = mul i64 %caller, {SCATTER}",
        f"%number = lshr i64 %hash, {64 - SHELF_BITS}",
        f"%shelf = getelementptr [{LINE} x i8], ptr %shelves, i64 %number",
        "%spare = atomicrmw xchg ptr %shelf, ptr null acquire",
        "%is_bare = icmp eq ptr %spare, null",
        "br i1 %is_bare, label %allocate, label %run",
        "allocate:",
        f"%new = call ptr @PyMem_RawMalloc(i64 {LINE + first_temporary + descriptor.arena_bytes})",
        "%no_memory = icmp eq ptr %new, null",
        "br i1 %no_memory, label %done, label %run",
        "run:",
        "%arena = phi ptr [%spare, %entry], [%new, %allocate]",
        "%raw = ptrtoint ptr %arena to i64",
        f"%padded = add i64 %raw, {LINE - 1}",
        f"%rounded = and i64 %padded, {-LINE}",
        "%frame = inttoptr i64 %rounded to ptr",
        *run,
        f"%error.at = getelementptr i64, ptr %frame, i64 {_ERROR}",
        "%error = load i64, ptr %error.at",
        "%is_fine = icmp eq i64 %error, 0",
        f"%outcome = select i1 %is_fine, ptr %p{count}, ptr %failure",
        "%displaced = atomicrmw xchg ptr %shelf, ptr %arena acq_rel",
        "%is_surplus = icmp ne ptr %displaced, null",
        "br i1 %is_surplus, label %free, label %done",
        "free:",
        "call void @PyMem_RawFree(ptr %displaced)",
        "br label %done",
        "done:",
        "%home = phi ptr [%failure, %allocate], [%outcome, %run], [%outcome, %free]",
        *(["ret void"] if result == "void" else [f"%value = load {result}, ptr %home", f"ret {result} %value"]),
        "}",
    ]
    return "\n".join(lines) + "\n"
