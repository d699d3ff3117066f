"""Factorisations and solves through cuSOLVER, which stays outside graphs.

Workspaces lie in the arena, so a call allocates nothing. A kernel checks `info`, so the host need not wait.
"""

from __future__ import annotations

import numpy as np

from symgraph.device.binders import REAL, Binders, R, RoutineBinder, blas_name, one_by_one
from symgraph.device.cuda import cublas
from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.cublas import UPPER, transpose_flag
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Argument, Staging
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import INT32, DType
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Trsm

CUSOLVER = "nvmath.bindings.cusolverDn"


def _new_handle(context: CudaContext) -> int:
    """It is never captured, so it stays on the compute stream."""
    handle = new_handle(bindings(CUSOLVER), "cuSOLVER")
    bindings(CUSOLVER).set_stream(handle, context.compute_stream)
    return handle


def _workspace(queue: Replay, stem: str, a: Region, first: int) -> Region:
    """Room for the function `stem`, whose first argument is `first`, to factor `a`."""
    buffer_size = getattr(bindings(CUSOLVER), blas_name(a.dtype, f"{stem}_buffer_size"))
    n = int(a.shape[0])  # no formula gives the answer, so a class of sizes has just this one
    with queue.context.current:
        count = buffer_size(queue.context.kept(_new_handle), int(first), n, 0, n)
    return queue.scratch.dense([max(count, 1)], a.dtype)


def _action(staging: Staging, stem: str, dtype: DType, *arguments: Argument) -> Action:
    function = getattr(bindings(CUSOLVER), blas_name(dtype, stem))

    def action(state: CallState) -> None:
        function(staging.queue.context.kept(_new_handle), *staging.values(state, arguments))

    return action


def getrf(queue: Replay, call: Invocation[Getrf[Region]]) -> list[Action]:
    staging = Staging(queue, call)
    a = staging.write(call.routine.a)
    pivots = staging.write(call.routine.pivots)
    info = staging.write(call.routine.info)
    n = a.shape[0]
    factor = _action(staging, "getrf", a.dtype, n, n, a, n, _workspace(queue, "getrf", a, n), pivots, info)
    if call.routine.needed is None:
        return staging.around(factor, capturable=False)
    needed = staging.read(call.routine.needed)

    def if_needed(state: CallState) -> None:
        flag = np.zeros(1, INT32)
        memory, _ = state.bases[needed.at.base]
        queue.context.download([(flag, memory, queue.address(state, needed) - memory.handle)])
        if flag[0]:
            factor(state)

    return staging.around(if_needed, capturable=False)


def getrs(queue: Replay, call: Invocation[Getrs[Region]]) -> list[Action]:
    staging = Staging(queue, call)
    lu = staging.read(call.routine.lu)
    pivots = staging.read(call.routine.pivots)
    b = staging.write(call.routine.b)
    count, n = b.shape
    trans = transpose_flag(not call.routine.transposed)
    info = queue.scratch.dense([1], INT32)  # it reports only bad arguments, as the status does
    solve = _action(staging, "getrs", b.dtype, trans, n, count, lu, n, pivots, b, n, info)
    return staging.around(solve, capturable=False)


def potrf(queue: Replay, call: Invocation[Potrf[Region]]) -> list[Action]:
    staging = Staging(queue, call)
    a = staging.write(call.routine.a)
    info = staging.write(call.routine.info)
    n = a.shape[0]
    work = _workspace(queue, "potrf", a, UPPER)
    factor = _action(staging, "potrf", a.dtype, UPPER, n, a, n, work, work.shape[0], info)
    return staging.around(factor, capturable=False)


def in_turn(binder: RoutineBinder[Replay, R, Action]) -> RoutineBinder[Replay, R, Action]:
    """The binder for a stack, given that for one matrix. All the matrices use the same workspace."""

    def bind(queue: Replay, call: Invocation[R]) -> list[Action] | None:
        actions: list[Action] = []
        for one in one_by_one(call):
            queue.scratch.reset()
            found = binder(queue, one)
            if found is None:
                return None
            actions += found
        return actions

    return bind


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(Getrf, REAL, in_turn(getrf))
BINDERS.add(Getrs, REAL, in_turn(getrs))
BINDERS.add(Potrf, REAL, in_turn(potrf))
BINDERS.add(Trsm, REAL, in_turn(cublas.trsm))
