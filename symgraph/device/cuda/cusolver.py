"""LU and Cholesky factorisations through cuSOLVER's 64-bit interface, and the binders of all dense linear algebra."""

from __future__ import annotations

import numpy as np

from symgraph.device.binders import REAL, Binders, R, RoutineBinder, one_by_one
from symgraph.device.cuda import batched, cublas, decompositions
from symgraph.device.cuda.cublas import UPPER, transpose_flag
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.solver_calls import Each, Solver
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import INT32, INT64
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Trsm


def getrf(queue: Replay, call: Invocation[Getrf[Region]]) -> list[Action]:
    routine = call.routine
    solver = Solver(queue, call)
    a = solver.write(routine.a)
    pivots = solver.write_as(routine.pivots, INT64, read=routine.needed is not None)
    info = solver.write(routine.info)
    _, n, _ = a.shape
    real = solver.data_type
    matrix = n, n, real, Each(a), n
    rooms = solver.workspaces("xgetrf", *matrix, real)
    factor = solver.calls("xgetrf", *matrix, Each(pivots), real, *rooms, Each(info))
    if routine.needed is None:
        return solver.finish(factor)
    needed = solver.read(routine.needed)

    def if_needed(state: CallState) -> None:
        flag = np.zeros(1, INT32)
        memory, _ = state.bases[needed.at.base]
        queue.context.download([(flag, memory, queue.address(state, needed) - memory.handle)])
        if flag[0]:
            factor(state)

    return solver.finish(if_needed)


def getrs(queue: Replay, call: Invocation[Getrs[Region]]) -> list[Action]:
    solver = Solver(queue, call)
    lu = solver.read(call.routine.lu)
    pivots = solver.read_as(call.routine.pivots, INT64)
    b = solver.write(call.routine.b)
    _, sides, n = b.shape
    real = solver.data_type
    form = transpose_flag(not call.routine.transposed), n, sides
    factors = real, Each(lu), n, Each(pivots)
    return solver.finish(solver.calls("xgetrs", *form, *factors, real, Each(b), n, solver.unread_info()))


def potrf(queue: Replay, call: Invocation[Potrf[Region]]) -> list[Action]:
    solver = Solver(queue, call)
    a = solver.write(call.routine.a)
    info = solver.write(call.routine.info)
    _, n, _ = a.shape
    problem = UPPER, n, solver.data_type, Each(a), n, solver.data_type
    return solver.finish(solver.calls("xpotrf", *problem, *solver.workspaces("xpotrf", *problem), Each(info)))


def trsm(queue: Replay, call: Invocation[Trsm[Region]]) -> list[Action] | None:
    actions: list[Action] = []
    for one in one_by_one(call):
        queue.scratch.reset()
        found = cublas.trsm(queue, one)
        if found is None:
            return None
        actions += found
    return actions


def _either(
    together: RoutineBinder[Replay, R, Action], in_turn: RoutineBinder[Replay, R, Action]
) -> RoutineBinder[Replay, R, Action]:
    """The binder that takes a stack in one call or a matrix at a time, whichever suits its sizes."""
    return lambda queue, call: (together if batched.suits(call.routine) else in_turn)(queue, call)


BINDERS: Binders[Replay, Action] = Binders(decompositions.BINDERS)
BINDERS.add(Getrf, REAL, _either(batched.getrf, getrf))
BINDERS.add(Getrs, REAL, _either(batched.getrs, getrs))
BINDERS.add(Potrf, REAL, _either(batched.potrf, potrf))
BINDERS.add(Trsm, REAL, _either(batched.trsm, trsm))
