"""Planted faults in captures, conditional nodes, modules and copies between devices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver
from nvmath.bindings import cublas

from tests.cudasim.bare import cu, download, kernel, launch, load, new_stream, upload
from tests.cudasim.spills import compile_with_nvrtc
from tests.cudasim.test_faults import RAMP, THREAD_LOCAL, caught, failing_capture

IF, WHILE = (getattr(driver.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{name}") for name in ("IF", "WHILE"))
FOLLOW = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
COUNT_DOWN = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void k(unsigned long long handle, float* x) { cudaGraphSetConditional(handle, --x[0] > 0); }
"""


def test_the_legacy_stream_joining_a_capture():
    x, double, stream = upload(RAMP), kernel("x[i] *= 2;"), cu("StreamCreate", 0)
    with caught("CAPTURE_IMPLICIT", "would join"), failing_capture(stream):
        launch(double, 1, 64, x)


def test_an_event_from_outside_a_capture():
    event, stream = cu("EventCreate", 0), new_stream()
    cu("EventRecord", event, new_stream())
    with caught("CAPTURE_ISOLATION", "outside the capture"), failing_capture(stream):
        cu("StreamWaitEvent", stream, event, 0)


def test_a_pageable_copy_in_a_capture():
    x, stream = upload(RAMP), new_stream()
    with caught("CAPTURE_UNSUPPORTED", "pinned"), failing_capture(stream):
        cu("MemcpyHtoDAsync", x, RAMP.ctypes.data, 256, stream)


def test_another_thread_waiting_for_the_context_spoils_a_capture(context):
    stream = new_stream()
    cu("StreamBeginCapture", stream, THREAD_LOCAL)
    with caught("CAPTURE_UNSUPPORTED", "being captured"), ThreadPoolExecutor(1) as pool:
        pool.submit(cu, "CtxSetCurrent", context).result()
        pool.submit(cu, "CtxSynchronize").result()
    with caught("CAPTURE_INVALIDATED", "refused"):
        cu("StreamEndCapture", stream)


EMPTY = 'extern "C" __global__ void k() {}'


def test_an_unloaded_module():
    module = cu("ModuleLoadData", compile_with_nvrtc(EMPTY, ["--gpu-architecture=sm_80"])[0])
    function = cu("ModuleGetFunction", module, b"k")
    cu("ModuleUnload", module)
    with caught("INVALID_HANDLE", "not loaded"):
        cu("LaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)


def test_ptx_for_a_card_that_the_compiler_knows():
    with caught("UNSUPPORTED_PTX_VERSION", "load a cubin"):
        cu("ModuleLoadData", b".version 9.0\n.target sm_80\n\0")


def test_modules_graphs_and_handles_take_memory(monkeypatch):
    stream = new_stream()
    cu("StreamBeginCapture", stream, THREAD_LOCAL)
    graph = cu("StreamEndCapture", stream)
    monkeypatch.setenv("CUDASIM_MEMORY", "1000")
    with caught("OUT_OF_MEMORY", "full"):
        load(EMPTY)
    with caught("OUT_OF_MEMORY", "full"):
        cu("GraphInstantiate", graph, 0)
    with caught("FAILED", "full"):
        cublas.create()


def test_a_copy_between_devices_names_the_right_contexts(context):
    x, other = upload(RAMP), cu("DevicePrimaryCtxRetain", 1)
    cu("CtxSetCurrent", other)
    y = upload(0 * RAMP)
    cu("MemcpyPeerAsync", y, other, x, context, 256, 0)
    assert (download(y, 64) == RAMP).all()
    with caught("INVALID_VALUE", "not in the context"):
        cu("MemcpyPeerAsync", y, context, x, other, 256, 0)


# Conditional nodes


class Capture:
    """A capture with a kernel that counts x[0] down, and sets a handle to whether any is left."""

    def __init__(self, context, start=4):
        self.context = context
        self.x = upload(np.float32([start, 1]))
        self.count_down, self.double = load(COUNT_DOWN), kernel("x[1] *= 2;")
        self.stream, self.inner = new_stream(), new_stream()
        cu("StreamBeginCapture", self.stream, THREAD_LOCAL)
        self.graph = driver.cuStreamGetCaptureInfo(self.stream)[3]
        self.handle = cu("GraphConditionalHandleCreate", self.graph, context, 0, 0)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for stream in (self.inner, self.stream):
            if int(cu("StreamIsCapturing", stream)):
                driver.cuStreamEndCapture(stream)

    def decide(self, stream):
        launch(self.count_down, 1, 1, int(self.handle), self.x, stream=stream)

    def add(self, kind, size=1, follows=True, joins=True):
        parameters = driver.CUgraphNodeParams()
        parameters.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = parameters.conditional
        conditional.handle, conditional.type, conditional.size, conditional.ctx = self.handle, kind, size, self.context
        before = driver.cuStreamGetCaptureInfo(self.stream)[4] if follows else []
        node = cu("GraphAddNode", self.graph, before, None, len(before), parameters)
        if joins:
            cu("StreamUpdateCaptureDependencies", self.stream, [node], None, 1, FOLLOW)
        cu("StreamBeginCaptureToGraph", self.inner, conditional.phGraph_out[0], None, None, 0, THREAD_LOCAL)
        launch(self.double, 1, 1, self.x, stream=self.inner)

    def run(self):
        cu("StreamEndCapture", self.inner)
        self.executable = cu("GraphInstantiate", cu("StreamEndCapture", self.stream), 0)
        cu("GraphLaunch", self.executable, self.stream)
        cu("StreamSynchronize", self.stream)
        return download(self.x, 2)[1]


@pytest.mark.parametrize(("kind", "start", "want"), [(IF, 1, 1), (IF, 4, 2), (WHILE, 1, 1), (WHILE, 4, 8)])
def test_a_conditional_node(context, kind, start, want):
    with Capture(context, start) as capture:
        capture.decide(capture.stream)
        capture.add(kind)
        capture.decide(capture.inner)
        assert capture.run() == want
    with caught("NOT_SUPPORTED", "one instantiation"):
        cu("GraphInstantiate", capture.graph, 0)


def test_a_condition_that_nothing_sets(context):
    with caught("LAUNCH_FAILED", "before its condition"), Capture(context) as capture:
        capture.add(IF)
        capture.run()


def test_a_handle_with_no_node(context):
    with caught("INVALID_VALUE", "no node"), Capture(context) as capture:
        cu("GraphInstantiate", cu("StreamEndCapture", capture.stream), 0)


def test_a_handle_with_two_nodes(context):
    with caught("INVALID_VALUE", "already has a node"), Capture(context) as capture:
        capture.add(IF)
        capture.add(IF)


def test_a_loop_with_two_bodies(context):
    with caught("INVALID_VALUE", "2 bodies"), Capture(context) as capture:
        capture.add(WHILE, size=2)


def test_a_node_that_does_not_follow_its_condition(context):
    with caught("NOT_SUPPORTED", "would race"), Capture(context) as capture:
        capture.decide(capture.stream)
        capture.add(IF, follows=False)


def test_work_that_does_not_follow_the_node(context):
    with caught("CAPTURE_UNJOINED", "does not follow"), Capture(context) as capture:
        capture.add(IF, joins=False)
        capture.decide(capture.stream)


def test_an_event_in_a_body(context):
    event, other = cu("EventCreate", 0), new_stream()
    with caught("NOT_SUPPORTED", "has an event"), Capture(context) as capture:
        capture.add(IF)
        cu("EventRecord", event, capture.inner)
        cu("StreamWaitEvent", other, event, 0)
