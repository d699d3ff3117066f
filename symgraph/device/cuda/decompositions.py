"""Eigenvalues, singular values and QR through cuSOLVER. Rows and columns here are Fortran's."""

from __future__ import annotations

from symgraph.device.binders import REAL, Binders, blas_name
from symgraph.device.cuda.cublas import LOWER, UPPER
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.solver_calls import Each, Solver
from symgraph.device.cuda.staging import Argument
from symgraph.device.gpu.queue import Action
from symgraph.dtype import INT32
from symgraph.kernel.decompositions import Geqrf, Gesdd, Orgqr, Syevd
from symgraph.kernel.plan import Invocation, Region

# The values of cusolverEigMode_t.
NO_VECTORS = 0
VECTORS = 1

BATCH_BYTES = 2**31 - 1  # of the matrices in one call of xsyev_batched, which indexes them with 32 bits
BATCH_MATRICES = 256  # in one call, since the workspace grows with them
JACOBI_SIDE = 32  # the longest that gesvdj_batched takes


def syevd(queue: Replay, call: Invocation[Syevd[Region]]) -> list[Action]:
    routine = call.routine
    count, n, _ = map(int, routine.a.shape)
    if not n:
        return []
    solver = Solver(queue, call)
    a = solver.write(routine.a)
    values = solver.write(routine.values, read=False)
    info = solver.write_as(routine.info, INT32)
    real = solver.data_type
    form = VECTORS if routine.vectors else NO_VECTORS, LOWER if routine.lower else UPPER, n
    most = min(count, BATCH_MATRICES, BATCH_BYTES // (n * n * a.dtype.size))
    if most <= 1:
        problem = *form, real, Each(a), n, real, Each(values), real
        return solver.finish(solver.calls("xsyevd", *problem, *solver.workspaces("xsyevd", *problem), Each(info)))

    actions = []
    rooms: dict[int, list[Argument]] = {}  # by the length of a batch
    for start in range(0, count, most):
        length = min(most, count - start)
        own_a, own_values, own_info = (x.narrowed(0, start, length) for x in (a, values, info))
        batch = *form, real, own_a, n, real, own_values, real
        if length not in rooms:
            rooms[length] = solver.workspaces("xsyev_batched", *batch, length)
        actions.append(solver.calls("xsyev_batched", *batch, *rooms[length], own_info, length))
    return solver.finish(*actions)


def gesdd(queue: Replay, call: Invocation[Gesdd[Region]]) -> list[Action]:
    count, n, m = call.routine.a.shape
    if not min(m, n):
        return []
    solver = Solver(queue, call)
    by = _jacobi if count > 1 and max(m, n) <= JACOBI_SIDE else _gesvd
    return solver.finish(by(solver, call.routine))


def _gesvd(solver: Solver, routine: Gesdd[Region]) -> Action:
    """xgesvdp is quicker, but perturbs a matrix that is nearly singular, and so its small values."""
    _, n, m = routine.a.shape
    is_tall = m >= n
    a, u, vt = routine.a, routine.u, routine.vt
    if not is_tall:  # which it must be
        a, u, vt = a.transposed(), vt.transposed(), u.transposed()
        m, n = n, m
    a = solver.read(a, usable=is_tall)
    values = solver.write(routine.values, read=False)
    info = solver.write_as(routine.info, INT32)
    job = "N"
    if u_columns := u.shape[1]:
        job = "S" if u_columns == n else "A"
        u = solver.write(u, usable=is_tall, read=False)
        vt = solver.write(vt, usable=is_tall, read=False)
    left, right = (Each(u), Each(vt)) if u_columns else (0, 0)
    real = solver.data_type
    problem = ord(job), ord(job), m, n, real, Each(a), m, real, Each(values), real, left, m, real, right, n, real
    return solver.calls("xgesvd", *problem, *solver.workspaces("xgesvd", *problem), Each(info))


def _jacobi(solver: Solver, routine: Gesdd[Region]) -> Action:
    """It needs room for all the vectors, whichever are wanted, and gives V rather than its transpose."""
    a = solver.read(routine.a)
    count, n, m = a.shape
    values = solver.write(routine.values, read=False)
    info = solver.write_as(routine.info, INT32)
    u = solver.queue.scratch.dense([count, m, m], a.dtype)
    v = solver.queue.scratch.dense([count, n, n], a.dtype)
    job = NO_VECTORS
    if u_columns := routine.u.shape[1]:
        job = VECTORS
        solver.copy_after(u.narrowed(1, 0, u_columns), routine.u)
        solver.copy_after(v.narrowed(1, 0, routine.vt.shape[2]).transposed(), routine.vt)
    name = blas_name(a.dtype, "gesvdj_batched")
    problem = job, m, n, a, m, values, u, m, v, n
    batch = solver.library.jacobi_options, count
    return solver.calls(name, *problem, *solver.workspace(name, a.dtype, *problem, *batch), info, *batch)


def geqrf(queue: Replay, call: Invocation[Geqrf[Region]]) -> list[Action]:
    solver = Solver(queue, call)
    a = solver.write(call.routine.a)
    taus = solver.write(call.routine.taus, read=False)
    _, n, m = a.shape
    real = solver.data_type
    problem = m, n, real, Each(a), m, real, Each(taus), real
    return solver.finish(solver.calls("xgeqrf", *problem, *solver.workspaces("xgeqrf", *problem), solver.unread_info()))


def orgqr(queue: Replay, call: Invocation[Orgqr[Region]]) -> list[Action]:
    """There is no 64-bit form."""
    _, reflectors = call.routine.taus.shape
    if not reflectors:
        return []
    solver = Solver(queue, call)
    q = solver.write(call.routine.q)
    taus = solver.read(call.routine.taus)
    _, n, m = q.shape
    name = blas_name(q.dtype, "orgqr")
    problem = m, n, reflectors, Each(q), m, Each(taus)
    return solver.finish(solver.calls(name, *problem, *solver.workspace(name, q.dtype, *problem), solver.unread_info()))


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(Syevd, REAL, syevd)
BINDERS.add(Gesdd, REAL, gesdd)
BINDERS.add(Geqrf, REAL, geqrf)
BINDERS.add(Orgqr, REAL, orgqr)
