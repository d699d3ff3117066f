"""Capture a stream's work as a CUDA graph, with conditional nodes for branches and for loops that stop early."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from symgraph.collector import without_collection
from symgraph.device.cuda import api
from symgraph.device.cuda.api import CudaError, Handle, cu
from symgraph.device.cuda.context import NON_BLOCKING, CudaContext, Resource
from symgraph.device.cuda.pinned import pinned_bytes
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.template import ERROR
from symgraph.errors import DeviceError

SPIN = 0.002  # seconds for which a wait does not sleep
LONGEST_SLEEP = 0.01

# It runs before a conditional node with the most runs that there may be, and after each run with -1.
_DECIDE = f"""
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);

extern "C" __global__ void decide(unsigned long long handle, long long runs, long long* left, const char* stop,
                                  long long* frame, const volatile int* interrupted) {{
  if (runs < 0) {{
    runs = *left - 1;
    if (*interrupted) frame[{ERROR}] = -1;
  }}
  *left = runs;
  cudaGraphSetConditional(handle, runs > 0 && !(stop && *stop) && !frame[{ERROR}]);
}}
"""


class Graph(NamedTuple):
    """An executable graph. With `has_loop`, nothing tells how long it will run."""

    executable: Resource[Handle]
    has_loop: bool


class Condition(NamedTuple):
    """A body runs `times` times, but not once the byte at `stop` is set, nor after a check has failed."""

    times: int
    stop: int  # an address, or 0 for none
    counter: int  # the address of an int64 for the graph's use
    frame: Memory[int]


class _Decider:
    """The kernel that sets conditions, and the word in the host's memory with which Ctrl-C ends a loop."""

    def __init__(self, context: CudaContext) -> None:
        [self.kernel] = context.compile(_DECIDE, ["decide"])
        self.interrupted = pinned_bytes(4).view("int32")  # a device reaches pinned memory at the same address
        self.interrupted[0] = 0


class Graphs:
    """A context's means of making and launching graphs. Get it from `context.kept`.

    Capturing on the compute stream would make other libraries' calls fail meanwhile. So a capture has a stream of its
    own, and so has each level of conditional nodes within it.
    """

    def __init__(self, context: CudaContext) -> None:
        self.context = context
        self._streams: list[int] = []
        self._depth = 0
        self._has_loop = False
        self._mode = api.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL

    @property
    def is_capturing(self) -> bool:
        return self._depth > 0

    def expect(self, levels: int) -> None:
        """Make ready for graphs with so many levels of conditional nodes, since little may be made in a capture."""
        with self.context.current:
            while len(self._streams) <= levels:
                self._streams.append(int(cu.StreamCreate(NON_BLOCKING)))
        if levels:
            self.context.kept(_Decider)

    @contextmanager
    def _level(self) -> Iterator[int]:
        """Inside it, the context's launches go to the next stream."""
        outer = self.context.stream
        self.context.stream = self._streams[self._depth]
        self._depth += 1
        try:
            yield self.context.stream
        finally:
            self._depth -= 1
            self.context.stream = outer

    def capture(self, enqueue: Callable[[], None]) -> Graph | None:
        """A graph of the work that `enqueue` puts on the context's stream. None of it runs now.

        None if the capture was spoiled, as another thread does by waiting for the whole device. If the fault was the
        work's own, it will come again when that is launched.
        """
        self._has_loop = False
        try:
            graph = self._record(enqueue)
            try:
                executable = self.context.making_room(lambda: cu.GraphInstantiate(graph, 0))
            finally:
                cu.GraphDestroy(graph)
        except DeviceError:
            return None
        return Graph(Resource(self.context, executable, cu.GraphExecDestroy), self._has_loop)

    def _record(self, enqueue: Callable[[], None]) -> Handle:
        with without_collection(), self._level() as stream:  # another library's finalizer could free memory
            cu.StreamBeginCapture(stream, self._mode)
            try:
                enqueue()
            except BaseException:
                status, graph = api.driver().cuStreamEndCapture(stream)  # it may fail in turn
                if not status:
                    cu.GraphDestroy(graph)
                raise
            whole: Handle = cu.StreamEndCapture(stream)
            return whole

    def add_conditional(self, condition: Condition, enqueue: Callable[[], None]) -> None:
        """Add to the capture a node whose body is the work that `enqueue` puts on the context's stream."""
        context = self.context
        driver = api.driver()
        is_loop = condition.times > 1
        self._has_loop |= is_loop
        _, _, graph, *_ = cu.StreamGetCaptureInfo(context.stream)
        handle = cu.GraphConditionalHandleCreate(graph, context.ptr, 0, 0)
        self._decide(handle, condition, condition.times)

        kinds = driver.CUgraphConditionalNodeType
        parameters = driver.CUgraphNodeParams()
        parameters.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        parameters.conditional.handle = handle
        parameters.conditional.type = kinds.CU_GRAPH_COND_TYPE_WHILE if is_loop else kinds.CU_GRAPH_COND_TYPE_IF
        parameters.conditional.size = 1
        parameters.conditional.ctx = context.ptr
        _, _, _, before, edges, count = cu.StreamGetCaptureInfo(context.stream)
        node = cu.GraphAddNode(graph, before, edges, count, parameters)
        replacing = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        cu.StreamUpdateCaptureDependencies(context.stream, [node], None, 1, replacing)

        with self._level() as stream:
            cu.StreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[0], None, None, 0, self._mode)
            try:
                enqueue()
                if is_loop:
                    self._decide(handle, condition, -1)
            except BaseException:
                driver.cuStreamEndCapture(stream)
                raise
            cu.StreamEndCapture(stream)  # the node owns this graph

    def _decide(self, handle: Handle, condition: Condition, runs: int) -> None:
        decider = self.context.kept(_Decider)
        counter, stop = map(np.uint64, (condition.counter, condition.stop))
        interrupted = np.uint64(decider.interrupted.ctypes.data)
        arguments = np.uint64(int(handle)), np.int64(runs), counter, stop, condition.frame, interrupted
        self.context.launch(decider.kernel, 1, 1, arguments)

    def launch(self, graph: Graph) -> None:
        """Queue a graph. One with a loop is also waited for, in such a way that Ctrl-C ends the loop."""
        context = self.context
        if not graph.has_loop:
            cu.GraphLaunch(graph.executable.handle, context.stream)
            return
        interrupted = context.kept(_Decider).interrupted
        try:
            cu.GraphLaunch(graph.executable.handle, context.stream)
            start = time.perf_counter()
            while not self._is_idle():
                waited = time.perf_counter() - start
                time.sleep(0 if waited < SPIN else min(waited / 32, LONGEST_SLEEP))
        except BaseException:
            interrupted[0] = 1
            try:
                context.synchronize()
            finally:
                interrupted[0] = 0
            raise

    def _is_idle(self) -> bool:
        try:
            cu.StreamQuery(self.context.stream)
        except CudaError as error:
            if error.status != api.NOT_READY:
                raise
            return False
        return True
