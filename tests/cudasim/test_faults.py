"""Each test plants a fault and sees it caught. Where a correct version is close by, that must pass."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from cuda.bindings import driver
from nvmath.bindings import cublas, cusolver, cusolverDn

from tests import cudasim
from tests.cudasim.bare import Refused, cu, download, kernel, launch, new_stream, pinned, run, upload

THREAD_LOCAL = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
RAMP = np.arange(64, dtype="float32")
ONE, ZERO = np.ones(1, "float32"), np.zeros(1, "float32")


@contextmanager
def caught(status, why):
    with pytest.raises((Refused, cublas.cuBLASError, cusolver.cuSOLVERError), match=status):
        yield
    assert why in cudasim.take_fault()


@contextmanager
def failing_capture(stream):
    cu("StreamBeginCapture", stream, THREAD_LOCAL)
    try:
        yield
    finally:
        driver.cuStreamEndCapture(stream)


# Order


def test_missing_synchronisation_gives_the_old_values():
    x, stream = upload(RAMP), new_stream()
    launch(kernel("x[i] *= 2;"), 1, 64, x, stream=stream)
    assert (download(x, 64) == RAMP).all()
    cu("StreamSynchronize", stream)
    assert (download(x, 64) == 2 * RAMP).all()


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_sees_another_s_work_only_after_an_event(waits):
    x, first, second, event = upload(RAMP), new_stream(), new_stream(), cu("EventCreate", 0)
    launch(kernel("x[i] *= 2;"), 1, 64, x, stream=first)
    cu("EventRecord", event, first)
    if waits:
        cu("StreamWaitEvent", second, event, 0)
    launch(kernel("x[i] += 1;"), 1, 64, x, stream=second)
    cu("StreamSynchronize", second)
    assert (download(x, 64) == (2 * RAMP + 1 if waits else RAMP + 1)).all()
    cu("CtxSynchronize")


def test_a_blocking_stream_is_ordered_with_the_legacy_stream():
    x = upload(RAMP)
    launch(kernel("x[i] *= 2;"), 1, 64, x, stream=cu("StreamCreate", 0))
    assert (download(x, 64) == 2 * RAMP).all()


def test_pinned_buffer_reused_too_early():
    x, host, stream = upload(RAMP), pinned(64), new_stream()
    host[:] = 1
    cu("MemcpyHtoDAsync", x, host.ctypes.data, 256, stream)
    cu("StreamSynchronize", stream)
    host[:] = 2
    cu("MemcpyHtoDAsync", x, host.ctypes.data, 256, stream)
    host[:] = 3
    with caught("LAUNCH_FAILED", "changed a pinned buffer"):
        cu("StreamSynchronize", stream)


def test_pinned_buffer_freed_too_early():
    x, host, stream = upload(RAMP), pinned(64), new_stream()
    cu("MemcpyHtoDAsync", x, host.ctypes.data, 256, stream)
    cu("MemFreeHost", host.ctypes.data)
    with caught("ILLEGAL_ADDRESS", "outside every allocation"):
        cu("StreamSynchronize", stream)


# Kernels


def test_missing_barrier():
    reverse = "__shared__ float s[64]; s[i] = x[i]; {} x[i] = s[63 - i];"
    assert (run(reverse.format("__syncthreads();"), RAMP) == RAMP[::-1]).all()
    with caught("LAUNCH_FAILED", "data race in shared memory"):
        run(reverse.format(""), RAMP)


def test_missing_barrier_within_one_warp():
    swap = "__shared__ float s[64]; s[i] = x[i]; {} x[i] = s[i ^ 1];"
    assert (run(swap.format("__syncwarp();"), RAMP) == RAMP[np.arange(64) ^ 1]).all()
    with caught("LAUNCH_FAILED", "data race in shared memory"):
        run(swap.format(""), RAMP)


def test_barriers_that_differ_between_threads():
    with caught("LAUNCH_FAILED", "different barriers"):
        run(
            'if (i < 32) { x[i] = 1; asm volatile("bar.sync 0;"); } else { asm volatile("bar.sync 1;"); x[i] = 2; }',
            RAMP,
        )


@pytest.mark.parametrize(("grid", "block"), [(1, 64), (64, 1)])
def test_non_atomic_add(grid, block):
    assert run("atomicAdd(x, 1.0f);", [0], grid, block) == 64
    with caught("LAUNCH_FAILED", "data race in global memory"):
        run("x[0] += 1;", [0], grid, block)


def test_an_atomic_add_loses_subnormals():
    assert list(run("atomicAdd(x, x[1]); x[2] += x[1];", [1e-40] * 3, block=1)) == [0, *np.float32([1, 2]) * 1e-40]


def test_a_barrier_does_not_order_blocks():
    with caught("LAUNCH_FAILED", "data race in global memory"):
        run("float v = x[63 - i]; __syncthreads(); x[i] = v;", RAMP, 2, 32)


@pytest.mark.parametrize("body", ["x[i + 1] = 0;", "x[i - 1] = 0;", "if (x[i + 1] > 99) x[i] = 0;"])
def test_overrun(body):
    with caught("ILLEGAL_ADDRESS", "outside every allocation"):
        run(body, RAMP)


def test_overrun_of_shared_memory():
    with caught("ILLEGAL_ADDRESS", "outside shared memory"):
        run("__shared__ float s[32]; s[i] = x[i]; __syncthreads(); x[i] = s[i / 2];", RAMP)


def test_every_call_fails_after_an_illegal_address():
    with pytest.raises(Refused):
        run("x[i + 1] = 0;", RAMP)
    with caught("ILLEGAL_ADDRESS", "kernel k"):
        cu("MemAlloc", 4)


def test_misaligned_vector():
    with caught("MISALIGNED_ADDRESS", "16 bytes"):
        run("*(float4*)(x + 1) = make_float4(1, 2, 3, 4);", RAMP, block=1)


def test_use_after_free():
    x, double = upload(RAMP), kernel("x[i] *= 2;")
    cu("MemFree", x)
    upload(RAMP)
    launch(double, 1, 64, x)
    with caught("ILLEGAL_ADDRESS", "outside every allocation"):
        cu("CtxSynchronize")


def test_shuffle_that_some_lanes_skip():
    with caught("LAUNCH_FAILED", "never reach it"):
        run("float v = x[i]; if (v < 16) v = __shfl_xor_sync(~0u, v, 1); __syncthreads(); x[i] = v;", RAMP)


def test_new_memory_is_not_zero():
    assert np.isnan(download(cu("MemAlloc", 256), 64)).all()


@pytest.mark.parametrize(
    ("grid", "block", "shared", "why"),
    [(0, 1, 0, "empty"), ((1, 65536, 1), 1, 0, "too large"), (1, 1025, 0, "1025"), (1, 1, 49153, "shared memory")],
)
def test_bad_launch(grid, block, shared, why):
    with caught("INVALID_VALUE", why):
        launch(kernel(""), grid, block, 0, shared=shared)


def test_empty_allocation():
    with caught("INVALID_VALUE", "empty"):
        cu("MemAlloc", 0)


def test_full_device(monkeypatch):
    monkeypatch.setenv("CUDASIM_MEMORY", "1000")
    with caught("OUT_OF_MEMORY", "full"):
        cu("MemAlloc", 1001)


# Contexts


def test_thread_with_no_context():
    with caught("INVALID_CONTEXT", "no current context"), ThreadPoolExecutor(1) as pool:
        pool.submit(cu, "MemAlloc", 4).result()


def test_memory_and_code_of_the_other_device(context):
    x, first_kernel = upload(RAMP), kernel("x[i] = 0;")
    cu("CtxSetCurrent", cu("DevicePrimaryCtxRetain", 1))
    with caught("NO_BINARY_FOR_GPU", "sm_90"):
        kernel("")
    with caught("INVALID_HANDLE", "current context"):
        launch(first_kernel, 1, 64, x)
    launch(kernel("x[i] = 0;", architecture=90), 1, 64, x)
    with caught("ILLEGAL_ADDRESS", "another device"):
        cu("CtxSynchronize")


# Graphs


def test_a_graph_runs_only_when_launched():
    x, stream, double = upload(RAMP), new_stream(), kernel("x[i] *= 2;")
    with cudasim.counting() as seen:
        cu("StreamBeginCapture", stream, THREAD_LOCAL)
        launch(double, 1, 64, x, stream=stream)
        graph = cu("GraphInstantiate", cu("StreamEndCapture", stream), 0)
        cu("GraphLaunch", graph, stream)
        cu("GraphLaunch", graph, stream)
        cu("StreamSynchronize", stream)
    assert (seen.launches, seen.graph_launches, seen.kernels_run, seen.allocations, seen.syncs) == (0, 2, 2, 0, 1)
    assert (download(x, 64) == 4 * RAMP).all()


def test_allocation_in_a_capture():
    stream = new_stream()
    cu("StreamBeginCapture", stream, THREAD_LOCAL)
    with caught("CAPTURE_UNSUPPORTED", "during a capture"):
        cu("MemAlloc", 4)
    with caught("CAPTURE_INVALIDATED", "refused"):
        cu("StreamEndCapture", stream)


def test_synchronisation_in_a_capture():
    with caught("CAPTURE_UNSUPPORTED", "being captured"), failing_capture(stream := new_stream()):
        cu("StreamSynchronize", stream)


def test_capture_of_the_legacy_stream():
    with caught("CAPTURE_UNSUPPORTED", "legacy"):
        cu("StreamBeginCapture", 0, THREAD_LOCAL)


# Libraries


def square(handle, a, c, leading=8):
    cublas.sgemm(handle, 0, 0, 8, 8, 8, ONE.ctypes.data, a, leading, a, 8, ZERO.ctypes.data, c, 8)


def test_bad_leading_dimension():
    handle, a, c = cublas.create(), upload(RAMP), upload(RAMP)
    square(handle, a, c)
    assert (download(c, 64).reshape(8, 8) == RAMP.reshape(8, 8) @ RAMP.reshape(8, 8)).all()
    with caught("INVALID_VALUE", "lda"):
        square(handle, a, c, leading=7)
    square(handle, a, c, leading=9)
    with caught("ILLEGAL_ADDRESS", "outside every allocation"):
        cu("CtxSynchronize")


def test_workspace_set_before_the_stream():
    handle, a, c, stream = cublas.create(), upload(RAMP), upload(RAMP), new_stream()
    cublas.set_workspace(handle, int(cu("MemAlloc", 4096)), 4096)
    cublas.set_stream(handle, int(stream))
    with caught("EXECUTION_FAILED", "workspace"), failing_capture(stream):
        square(handle, a, c)


def test_singular_matrix_is_reported_only_in_dev_info():
    handle, a, pivots, info = cusolverDn.create(), upload(np.ones(4, "float32")), upload(RAMP), upload(RAMP)
    work = int(cu("MemAlloc", 4 * cusolverDn.sgetrf_buffer_size(handle, 2, 2, a, 2)))
    cusolverDn.sgetrf(handle, 2, 2, a, 2, work, pivots, info)
    assert download(info, 1, "int32") == 2
    cusolverDn.set_stream(handle, int(stream := new_stream()))
    with caught("EXECUTION_FAILED", "cannot be captured"), failing_capture(stream):
        cusolverDn.sgetrf(handle, 2, 2, a, 2, work, pivots, info)
