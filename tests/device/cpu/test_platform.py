"""What the CPU device asks of the system: quotas, OpenBLAS, other processors, and what it says if it cannot run."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import llvmlite.binding as llvm
import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu import blas, jit, platform, quota, runtime
from symgraph.errors import DeviceError
from tests.helpers import rand, run, same

UNIFIED = "0::/pod/box\n"
SPLIT = "5:cpuset:/\n4:cpu,cpuacct:/docker/box\n0::/\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
@pytest.mark.parametrize(
    "groups, kind, root, files, cores",
    [
        ("0::/\n", "cgroup2", "/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", "cgroup2", "/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", "cgroup2", "/", {"cpu.max": "max 100000\n"}, None),
        (UNIFIED, "cgroup2", "/", {"pod/cpu.max": "125000 50000", "pod/box/cpu.max": "max 100000"}, 3),
        (UNIFIED, "cgroup2", "/", {"pod/cpu.max": "8 1", "pod/box/cpu.max": "4 1", "other/cpu.max": "1 1"}, 4),
        (UNIFIED, "cgroup2", "/other", {"cpu.max": "1 1"}, None),
        (SPLIT, "cgroup", "/docker/box", {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n"}, 2),
        (SPLIT, "cgroup", "/docker/box", {"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, None),
        ("nonsense", "cgroup2", "/", {"cpu.max": "1 1"}, None),
    ],
)
def test_a_quota_is_read_from_the_groups(tmp_path, groups, kind, root, files, cores):
    for name, text in files.items():
        path = tmp_path / "the groups" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "cgroup").write_text(groups)
    mount = f"30 20 0:26 {root} {tmp_path}/the\\040groups rw shared:4 - {kind} none rw"
    (tmp_path / "mountinfo").write_text(f"20 1 8:1 / / rw - ext4 /dev/sda rw\n{mount}\n")
    assert quota.cores(tmp_path) == cores


@pytest.mark.parametrize("limit, threads", [(None, 48), (3, 3), (100, 48)])
def test_the_default_threads_honour_the_quota(monkeypatch, limit, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(48), raising=False)
    monkeypatch.setattr(quota, "cores", lambda: limit)
    monkeypatch.setattr(platform, "cores", platform.cores.__wrapped__)
    with sg.change_flags(threads=0):
        assert runtime.wanted_threads() == threads
    with sg.change_flags(threads=7):
        assert runtime.wanted_threads() == 7


def test_openblas_has_one_thread_even_if_it_was_loaded_before():
    library = blas._library()
    library.scipy_openblas_set_num_threads(2)
    blas._library.__wrapped__()
    assert library.scipy_openblas_get_num_threads() == 1


def test_no_more_threads_enter_openblas_than_it_has_room_for(monkeypatch):
    inside, crowds = set(), []

    @ctypes.CFUNCTYPE(None)
    def routine():
        inside.add(threading.get_ident())
        time.sleep(0.02)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())

    monkeypatch.setattr(blas, "address", lambda stem, dtype: ctypes.cast(routine, ctypes.c_void_p).value)
    monkeypatch.setattr(blas, "seats", lambda: 2)
    with sg.change_flags(threads=6):
        run(T.dot, rand(300, 300), rand(300, 300))
    assert len(crowds) > 2 and max(crowds) <= 2


def test_a_frame_of_many_pages():
    """Windows has a function that must be called first."""
    source = """
    define i64 @far(i64 %words) {
      %frame = alloca i64, i64 %words
      store volatile i64 %words, ptr %frame
      %kept = load volatile i64, ptr %frame
      ret i64 %kept
    }"""
    library = jit.load(source, ["far"])
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["far"])(20_000) == 20_000


def test_rounding_and_the_c_library():
    """An old processor has no instruction for some of these, and a far angle or a remainder is the library's work."""
    x = np.array([-2.5, -0.5, 0.3, 1.5, 3.7, 1e22, -7e300])
    got = run(lambda x: [T.floor(x), T.ceil(x), T.sin(x), x % 0.7, T.log1p(abs(x)), abs(x) ** 0.3], x)
    same(got, [np.floor(x), np.ceil(x), np.sin(x), x % 0.7, np.log1p(abs(x)), abs(x) ** 0.3])


def test_the_clock_counts_seconds():
    readings = np.zeros((2, 2), "int64")

    def read(row):
        function, arguments = platform.clock_call(readings[row].ctypes.data)
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(function)(*arguments)
        return platform.ClockReading(*readings[row].tolist())

    began = time.perf_counter()
    first = read(0)
    time.sleep(0.05)
    assert 0.03 < read(1).since(first) < 1.01 * (time.perf_counter() - began)


@pytest.mark.parametrize("triple", ["arm64-apple-darwin23", "x86_64-apple-darwin23", "aarch64-pc-windows-msvc-elf"])
def test_the_runtime_compiles_for_platforms_that_are_not_run(monkeypatch, triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    other = jit.host()._replace(pause_source=platform.Processor(triple, {}.get).pause_source)
    monkeypatch.setattr(jit, "host", lambda: other)
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=0, codemodel="small")
    code = machine.emit_assembly(llvm.parse_assembly(runtime.source()))
    assert ("\tpause" if "x86" in triple else "\tisb") in code


WITHOUT_LLVM = """
import sys
sys.modules["llvmlite"] = sys.modules["scipy_openblas32"] = None
import symgraph as sg, symgraph.tensor as T
x = T.dmatrix()
try:
    sg.function([x], T.tanh(x @ x).sum())([[1.0]])
except sg.errors.DeviceError as error:
    print(error)
sg.config.linker = "py"
print(sg.function([x], (x @ x).sum())([[3.0]]))
"""


def test_without_llvm_one_line_says_how_to_run_with_numpy():
    done = subprocess.run([sys.executable, "-c", WITHOUT_LLVM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    message, result = done.stdout.splitlines()
    assert "llvmlite" in message and "SYMGRAPH_FLAGS=linker=py" in message and result == "9.0"


@pytest.mark.parametrize("fault", ["absent", "damaged"])
def test_without_openblas_likewise(monkeypatch, tmp_path, fault):
    folder = tmp_path / "scipy_openblas32" / "lib"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    if fault == "damaged":
        (folder / "scipy_openblas.dll").write_text("no library")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(DeviceError, match=r"^.*scipy-openblas32.*linker=py\Z"):
        blas._library.__wrapped__()


def test_code_that_does_not_link_likewise():
    source = "declare void @no_such_function()\ndefine void @f() {\ncall void @no_such_function()\nret void\n}"
    with pytest.raises(DeviceError, match=r"^.*linker=py\Z"):
        jit.load(source, ["f"])
