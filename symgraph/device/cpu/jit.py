"""LLVM IR to machine code, in this process."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from symgraph.device.cache import cached

lock = threading.RLock()  # held across a fork, so that a child never inherits half a compilation
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Host(NamedTuple):
    llvm: Any
    machine: Any
    identity: str  # everything that the machine code depends on, besides its source
    register_bits: int


@cache
def host() -> Host:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(name, features.flatten(), opt=1, reloc="pic", codemodel="small")
    bits = 512 if features.get("avx512bw") else 256 if features.get("avx2") else 128
    identity = f"{llvm.llvm_version_info} {target.triple} {name} {features.flatten()}"
    return Host(llvm, machine, identity, bits)


class Library:
    """Loaded code, which maps each export to its address and is unloaded when this object dies."""

    def __init__(self, tracker: Any, engine: Any) -> None:
        self._tracker = tracker
        weakref.finalize(self, lambda: (tracker.close(), engine.close())).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def load(source: str, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Library:
    """Compile and link `source`."""
    with lock:
        llvm, machine, identity, _ = host()

        def build() -> bytes:
            with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
                module.triple, module.data_layout = machine.triple, str(machine.target_data)
                module.verify()
                return machine.emit_object(module)

        library = llvm.JITLibraryBuilder().add_object_img(cached("o", identity + source, build)).add_current_process()
        for name, address in (imports or {}).items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        # An engine never gives back all that a library took, so each library has its own.
        # JITLink keeps code and constants together. The older linker may put them over 2 GB apart, and then aborts.
        engine = llvm.create_lljit_compiler(machine, use_jit_link=True)
        return Library(library.link(engine, "module"), engine)
