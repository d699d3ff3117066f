"""Factorisations and solves of a whole stack in one call, for matrices that are too small to fill a GPU alone.

These functions take an array of pointers in the device's memory. A kernel fills it, so that a graph can hold it all.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from symgraph.device.binders import blas_name
from symgraph.device.cuda.api import bindings, cu
from symgraph.device.cuda.cublas import CUBLAS, LOWER, NON_UNIT, RIGHT, UPPER, handle_of, transpose_flag
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.solver_calls import Solver
from symgraph.device.cuda.staging import Argument, Staging
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import INT64
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.plan import NO_MEMORY, Invocation, Launch, Operand, Region, blas_layout
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Routine, Trsm

LONGEST_SIDE = 512  # beyond this, one matrix keeps the device busy
SIDE_FOR_EACH = 128  # a batched function is slower for each matrix, so longer sides need more of them
MOST_MATRICES = 65535  # the longest that any axis of a grid is sure to be


def suits(routine: Routine[Region]) -> bool:
    """Whether one call for the stack is likely to be quicker than one for each matrix."""
    count, rows, columns = routine.written()[0].shape
    return 1 < count <= MOST_MATRICES and max(rows, columns) <= min(LONGEST_SIDE, SIDE_FOR_EACH * count)


@cache
def _pointers_body() -> Body:
    """operand 0 = operand 1 + the position"""
    k = BodyBuilder()
    pointers = k.operand(INT64)
    first = k.operand(INT64)
    k.store(pointers, 0, first[0] + k.position())
    return k.body()


def _pointers(staging: Staging, stack: Region) -> Region:
    """The address of each matrix."""
    queue = staging.queue
    first = queue.scratch.dense([1], INT64)
    pointers = queue.scratch.dense(stack.shape[:1], INT64)

    def set_first(state: CallState) -> None:
        target, address = staging.values(state, [first, stack])
        high, low = divmod(int(address), 2**32)
        cu.MemsetD32Async(int(target), low, 1, queue.context.stream)
        cu.MemsetD32Async(int(target) + 4, high, 1, queue.context.stream)

    distances = Operand(NO_MEMORY, slot=0, offset=0, strides=(stack.strides[0] * stack.dtype.size,))
    fill = Launch(_pointers_body(), pointers.shape, [pointers.at, first.walked(0), distances], [], staging.call.nodes)
    staging.before += [set_first, *queue.launch(fill)]
    return pointers


def _by_cublas(staging: Staging, stem: str, *arguments: Argument) -> list[Action]:
    context = staging.queue.context
    function = getattr(bindings(CUBLAS), blas_name(staging.call.routine.written()[0].dtype, stem))
    with context.current:
        handle_of(context)  # now, since a branch may first run in a capture

    def action(state: CallState) -> None:
        function(handle_of(context), *staging.values(state, arguments))

    return staging.around(action)


def getrf(queue: Replay, call: Invocation[Getrf[Region]]) -> list[Action]:
    staging = Staging(queue, call)
    a = staging.write(call.routine.a)
    pivots = staging.write(call.routine.pivots, read=False)
    info = staging.write(call.routine.info, read=False)
    count, n, _ = a.shape
    return _by_cublas(staging, "getrf_batched", n, _pointers(staging, a), n, pivots, info, count)


def getrs(queue: Replay, call: Invocation[Getrs[Region]]) -> list[Action]:
    staging = Staging(queue, call)
    lu = _pointers(staging, staging.read(call.routine.lu))
    pivots = staging.read(call.routine.pivots)
    b = _pointers(staging, staging.write(call.routine.b))
    count, sides, n = call.routine.b.shape
    trans = transpose_flag(not call.routine.transposed)
    info = np.zeros(1, "int32")  # on the host. It reports only bad arguments, as the status does.
    return _by_cublas(staging, "getrs_batched", trans, n, sides, lu, n, pivots, b, n, info, count)


def trsm(queue: Replay, call: Invocation[Trsm[Region]]) -> list[Action]:
    """cuBLAS is asked for x.T a.T = b.T."""
    staging = Staging(queue, call)
    a = staging.read(call.routine.a, usable=blas_layout(call.routine.a) is not None)
    b = staging.write(call.routine.b)
    layout = blas_layout(a)
    assert layout is not None
    count, n, sides = b.shape
    triangle = LOWER if call.routine.lower == layout.turned else UPPER
    form = RIGHT, triangle, transpose_flag(layout.turned), NON_UNIT
    matrices = _pointers(staging, a), layout.lead, _pointers(staging, b), sides
    return _by_cublas(staging, "trsm_batched", *form, sides, n, np.array(1, b.dtype), *matrices, count)


def potrf(queue: Replay, call: Invocation[Potrf[Region]]) -> list[Action]:
    solver = Solver(queue, call)
    a = solver.write(call.routine.a)
    info = solver.write(call.routine.info, read=False)
    count, n, _ = a.shape
    name = blas_name(a.dtype, "potrf_batched")
    return solver.finish(solver.calls(name, UPPER, n, _pointers(solver, a), n, info, count))
