"""Cards that are old, new, full or shared with other libraries. These need the simulator."""

import gc
import threading

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cuda import graphs, replay
from symgraph.device.cuda.api import cu, driver
from symgraph.gpu import GpuKernel, gpuarray
from tests import cudasim
from tests.helpers import rand, same


@pytest.fixture
def simulated(cuda):
    cudasim.library()
    return cuda


def on_card(code, architecture, **variables):
    prelude = "import numpy as np, symgraph as sg, symgraph.tensor as T\nfrom symgraph.gpu import gpuarray\n"
    flags = {"SYMGRAPH_FLAGS": "device=cuda0", "CUDASIM_SM0": str(architecture)}
    return cudasim.run_python("-c", prelude + code, **flags, **variables)


def test_a_card_that_is_too_old_is_told_the_floor_and_offered_opencl(simulated):
    last = on_card("gpuarray.zeros(3)", 61).stderr.splitlines()[-1]
    assert all(part in last for part in ("DeviceError", "Simulated sm_61", "6.1", "7.5 or later", "device=opencl0:0"))


def test_a_card_that_is_newer_than_the_compiler_gets_ptx(simulated):
    code = "x = T.fvector(); print(sg.function([x], (x * x).sum())([1, 2]), sg.gpu.get_context(None).architecture)"
    run = on_card(code, 990)
    assert run.stdout.startswith("5.0 compute_"), run.stderr


def test_a_kernel_may_include_the_headers_for_halves(simulated):
    source = """#include <cuda_fp16.h>
    KERNEL void widen(const __half* x, float* out) { *out = __half2float(*x); }"""
    out = gpuarray.zeros(1, "float32")
    GpuKernel(source, "widen", [gpuarray.GpuArray] * 2)(gpuarray.array([1.5], "float16"), out, gs=1, ls=1)
    assert out.item() == 1.5


@pytest.mark.parametrize("spoiled", [1, replay.ATTEMPTS])
def test_a_capture_that_another_thread_spoils_gives_way_to_launches(simulated, monkeypatch, spoiled):
    w, x = sg.shared(np.eye(30) / 2), T.dvector()
    halved, _ = sg.scan(lambda h: (h @ w, sg.until(h[0] < 2)), outputs_info=x, n_steps=9)
    f = sg.function([x], halved[-1])
    f(np.ones(30))

    def synchronise():
        cu.CtxPushCurrent(simulated.ptr)
        refusals.append(driver().cuCtxSynchronize())

    def decide(self, handle, condition, runs):
        if runs < 0 and len(refusals) < spoiled:  # in the body of the conditional node
            thread = threading.Thread(target=synchronise)
            thread.start()
            thread.join()
        original(self, handle, condition, runs)

    refusals, original = [], graphs.Graphs._decide
    monkeypatch.setattr(graphs.Graphs, "_decide", decide)
    for _ in range(spoiled + 2):
        with cudasim.counting() as seen:
            same(f(np.full(30, 8.0)), np.full(30, 0.5))
    assert len(refusals) == spoiled and cudasim.take_fault()
    assert (seen.launches == 0) == (spoiled < replay.ATTEMPTS)


def test_ctrl_c_ends_a_loop_that_would_never_stop(simulated, monkeypatch):
    w, x, calls = sg.shared(np.eye(30)), T.dvector(), sg.shared(np.zeros(2))
    states, _ = sg.scan(lambda h: (h @ w, sg.until(h[0] > 0)), outputs_info=x, n_steps=2**60)
    f = sg.function([x], [], updates={calls: calls + states[-1, :2]})
    for _ in range(3):
        f(np.ones(30))

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(graphs.time, "sleep", interrupt)
        with pytest.raises(KeyboardInterrupt):
            f(-np.ones(30))
    f(np.ones(30))
    same(calls.get_value(), [4, 4])


def test_the_pool_makes_room_for_modules_and_graphs(simulated, monkeypatch):
    def fill_with_idle_memory():
        gc.collect()
        simulated.pool.trim()
        simulated.synchronize()
        monkeypatch.setenv("CUDASIM_MEMORY", str(2**40))
        gpuarray.empty(1 << 20, "int8")
        with simulated.current:
            free, total = cu.MemGetInfo()
        monkeypatch.setenv("CUDASIM_MEMORY", str(total - free + 4096))

    x = T.dvector()
    f = sg.function([x], T.arcsinh(x) // T.cosh(x))
    fill_with_idle_memory()
    with cudasim.counting() as seen:
        same(f([0.0]), [0])
        fill_with_idle_memory()
        for _ in range(2):
            same(f([0.0]), [0])
    assert seen.modules == 1 and seen.graph_launches == 2 and "full" in cudasim.take_fault()


def test_peers_copy_without_the_host(simulated, pair):
    value = rand(5, 6)
    source = gpuarray.array(value, context=pair[0])
    w = sg.shared(value, target="dev0")
    f = sg.function([], ((w * 2).transfer("dev1") + 1).transfer("dev1"))
    f()
    with cudasim.counting() as seen:
        copies = [(source + 1).to(pair[1]), source[1:, ::2].to(pair[1]), f()]
        source * 9  # it takes the memory that the first copy was made from
    assert (seen.downloads, seen.device_copies, seen.syncs) == (0, 3, 0)
    same(copies, [value + 1, value[1:, ::2], 2 * value + 1])


def test_devices_that_are_no_peers_copy_through_the_host(simulated):
    run = on_card("print(gpuarray.array([1, 2])[::-1].to(gpuarray.init('cuda1')))", 80, CUDASIM_NO_PEERS="1")
    assert (run.stdout, run.stderr) == ("[2 1]\n", "")
