"""LLVM IR to machine code, in this process."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from symgraph import forks
from symgraph.device.cache import cached
from symgraph.device.cpu import platform

if TYPE_CHECKING:
    from llvmlite.binding import LLJIT, ModuleRef, ResourceTracker, TargetMachine

lock = forks.compiling  # every use of LLVM is under it, so a child never inherits half of one
_dropped: list[tuple[ResourceTracker, LLJIT]] = []  # libraries that are yet to be unloaded


class Host(NamedTuple):
    """LLVM, set up for this processor."""

    llvm: ModuleType  # llvmlite.binding, which is slow to import
    new_machine: Callable[[], TargetMachine]
    machines: list[TargetMachine]  # one for each thread that has compiled
    identity: str  # everything that the machine code depends on, besides its source
    register_bits: int
    registers: int  # how many vector registers there are
    converts_float16: bool
    pause_source: str


@cache
def host() -> Host:
    with lock:
        try:
            return _set_up()
        except (ImportError, OSError, RuntimeError) as error:
            raise platform.no_native_code(f"llvmlite does not work ({error})") from error


def _set_up() -> Host:
    import llvmlite.binding as llvm

    llvm.check_jit_execution()  # SELinux may forbid executable memory
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features()
    linking = platform.LINKING
    target = llvm.Target.from_triple(llvm.get_process_triple() + linking.triple_suffix)
    processor = platform.Processor(target.triple, features.get)
    options = {"opt": 1, "reloc": linking.relocation, "codemodel": linking.code_model}
    new_machine = partial(target.create_target_machine, name, features.flatten(), **options)
    identity = f"{llvm.llvm_version_info} {target.triple} {name} {features.flatten()}"
    return Host(
        llvm,
        new_machine,
        [new_machine()],
        identity,
        register_bits=processor.register_bits,
        registers=processor.registers,
        converts_float16=processor.converts_float16,
        pause_source=processor.pause_source,
    )


class Library:
    """Loaded code, which maps each export to its address and is unloaded when this object dies."""

    def __init__(self, tracker: ResourceTracker, engine: LLJIT) -> None:
        self._tracker = tracker
        weakref.finalize(self, _unload, tracker, engine).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


def _unload(tracker: ResourceTracker, engine: LLJIT) -> None:
    """A finaliser may run under any other lock, so must not wait for this one. The next to get it does the work."""
    _dropped.append((tracker, engine))
    if lock.acquire(blocking=False):
        try:
            _unload_dropped()
        finally:
            lock.release()


def _unload_dropped() -> None:
    while _dropped:
        tracker, engine = _dropped.pop()
        tracker.close()
        engine.close()


def _emit(machine: TargetMachine, module: ModuleRef) -> bytes:
    """`emit_object`, but without the lock with which llvmlite lets one thread at a time into LLVM.

    LLVM needs no lock while each thread has a context and a machine of its own.
    """
    ffi = host().llvm.ffi
    unlocked = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if unlocked is None:
        return bytes(machine.emit_object(module))
    with ffi.OutputString() as error:
        buffer = unlocked(machine, module, True, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _machine_code(source: str, machine: TargetMachine) -> bytes:
    llvm = host().llvm

    def build() -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            return _emit(machine, module)

    return cached("o", host().identity + source, build)


def _compiled(sources: Sequence[str]) -> list[bytes]:
    """The machine code of each source, each made on a thread of its own."""
    machines = host().machines
    if len(sources) > 1 and threading.main_thread().is_alive():  # no thread can start once Python is exiting
        from concurrent.futures import ThreadPoolExecutor

        machines += [host().new_machine() for _ in range(len(machines), len(sources))]
        with ThreadPoolExecutor(len(sources)) as pool:
            return list(pool.map(_machine_code, sources, machines))
    return [_machine_code(source, machines[0]) for source in sources]


def load(source: str | Sequence[str], exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Library:
    """Compile `source`, unless the disk cache has it, and link it. Several modules are compiled side by side.

    `imports` gives the addresses of symbols.
    """
    sources = [source] if isinstance(source, str) else source
    with lock:
        _unload_dropped()
        llvm = host().llvm
        library = llvm.JITLibraryBuilder().add_current_process()
        for machine_code in _compiled(sources):
            library.add_object_img(machine_code)
        for name, address in {**platform.c_functions(sources), **(imports or {})}.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        try:
            # An engine never gives back all that a library took, so each library has its own.
            engine = llvm.create_lljit_compiler(host().machines[0], use_jit_link=platform.LINKING.use_jit_link)
            return Library(library.link(engine, "module"), engine)
        except RuntimeError as error:
            raise platform.no_native_code(f"LLVM could not load it ({error})") from error
