"""Eigenvalues, singular values and QR on the CPU, by LAPACK. Rows and columns here are Fortran's.

Threads share the matrices of a stack. Our OpenBLAS has one thread, so a few large matrices go to the LAPACK that NumPy
has loaded, which has threads of its own. Its integers may have 32 bits or 64. Numbers are passed as whole words and
arrays of integers as int64, which suits both: such an array is scratch memory, or one `info` that starts as 0.
"""

from __future__ import annotations

import ctypes
import importlib
from functools import cache

from symgraph.device.binders import REAL, Binders, blas_name
from symgraph.device.cpu import blas, platform
from symgraph.device.cpu.calls import Calls, Fortran, Native, each
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import ROWS, Argument, Entry, Table, Walk, Workspace
from symgraph.dtype import INT64, DType
from symgraph.kernel.decompositions import Geqrf, Gesdd, Orgqr, Syevd
from symgraph.kernel.plan import Invocation, Region, copy

CALL_WORK = 5_000  # what LAPACK spends before it does any arithmetic, in additions
LARGE = 256**3  # rows times columns times the fewer of them, from which a library's own threads pay
STAGED = 64  # rows, from which the stages of one matrix's eigenvectors are called apart
BLOCK = 64  # columns: the most that LAPACK takes at a time
BLOCK_FACTOR = (BLOCK + 1) * BLOCK  # the elements that it needs to apply so many reflectors at once


@cache
def _threaded_address(stem: str, dtype: DType) -> int:
    """Where NumPy's LAPACK has the function, or failing that our own."""
    path = importlib.import_module("numpy.linalg._umath_linalg").__file__
    library = ctypes.CDLL(path)  # a search goes on into the libraries that it needs
    for pattern in ("{}$NEWLAPACK$ILP64", "scipy_{}_64_", "{}_64_", "scipy_{}_", "{}_"):
        name = pattern.format(blas_name(dtype, stem))
        if hasattr(library, name):
            return platform.address_of(library, name)
    return blas.address(stem, dtype)


class Driver:
    """A function that both libraries have."""

    def __init__(self, stem: str, parameters: str) -> None:
        self.ours = Fortran(stem, parameters)
        self.threaded = Native(stem, parameters, lambda dtype: _threaded_address(stem, dtype))

    def over(self, calls: Calls, stack: Region, *arguments: Argument, weight: int) -> list[Entry]:
        """Call it for each matrix of the stack. One of n rows takes about `weight` times n**3 additions."""
        count, n, m = stack.shape
        volume = m * n * min(m, n)
        work = weight * volume + CALL_WORK
        if volume >= LARGE and count < runtime().threads():
            calls.in_turn(self.threaded, *arguments, count=count, work=work)
        else:
            calls.batch(self.ours, *arguments, count=count, work=work)
        return calls.entries


_WORK = "T work, int lwork"
_BOTH_WORKS = f"{_WORK}, pointer iwork, int liwork"
SYEVD = Driver("syevd", f"char jobz uplo, int n, T a, int lda, T w, {_BOTH_WORKS}, pointer info")
GESDD = Driver("gesdd", f"char job, int m n, T a, int lda, T s u, int ldu, T vt, int ldvt, {_WORK}, pointer iwork info")
GEQRF = Driver("geqrf", f"int m n, T a, int lda, T tau, {_WORK}, pointer info")
ORGQR = Driver("orgqr", f"int m n k, T a, int lda, T tau, {_WORK}, pointer info")
SYTRD = Fortran("sytrd", f"char uplo, int n, T a, int lda, T d e tau, {_WORK}, pointer info")
STEDC = Fortran("stedc", f"char compz, int n, T d e z, int ldz, {_BOTH_WORKS}, pointer info")
ORMTR = Fortran("ormtr", f"char side uplo trans, int m n, T a, int lda, T tau c, int ldc, {_WORK}, pointer info")


def _room(length: int, dtype: DType) -> tuple[Workspace, int]:
    """A workspace and its length, which LAPACK takes side by side."""
    return Workspace(length, dtype), length


def _unread_info() -> Workspace:
    """For a function that reports only bad arguments."""
    return Workspace(1, INT64)


def syevd(table: Table, call: Invocation[Syevd[Region]]) -> list[Entry]:
    routine = call.routine
    a = routine.a
    count, n, _ = a.shape
    calls = Calls(table, call.nodes, a.dtype)
    if not n:
        return []
    triangle = "L" if routine.lower else "U"
    if routine.vectors and count == 1 and n >= STAGED and n**3 < LARGE and runtime().threads() > 1:
        return _in_stages(calls, routine, triangle)
    length = (BLOCK + 6) * n + BLOCK_FACTOR + (2 * n * n if routine.vectors else 0)
    matrix = "V" if routine.vectors else "N", triangle, n, each(a), n, each(routine.values)
    rooms = *_room(length, a.dtype), *_room(5 * n + 3, INT64)
    return SYEVD.over(calls, a, *matrix, *rooms, each(routine.info), weight=5)


def _in_stages(calls: Calls, routine: Syevd[Region], triangle: str) -> list[Entry]:
    """The three calls that syevd makes, so that threads can share the last."""
    a = routine.a
    _, n, _ = a.shape
    scratch = calls.table.scratch
    links = scratch.dense([n], a.dtype)
    taus = scratch.dense([n], a.dtype)
    z = scratch.dense(a.shape, a.dtype)
    blocks = _room(BLOCK * n + BLOCK_FACTOR, a.dtype)
    calls.add(SYTRD, triangle, n, a, n, routine.values, links, taus, *blocks, _unread_info(), work=n**3)
    rooms = *_room(n * n + 4 * n + 1, a.dtype), *_room(5 * n + 3, INT64)
    calls.add(STEDC, "I", n, routine.values, links, z, n, *rooms, routine.info, work=2 * n**3)
    form = "L", triangle, "N", n, ROWS
    calls.add(ORMTR, *form, a, n, taus, Walk(z, n), n, *blocks, _unread_info(), work=4 * n**3, split=n)
    return calls.entries + calls.table.launch(copy(z, a, calls.nodes))


def gesdd(table: Table, call: Invocation[Gesdd[Region]]) -> list[Entry]:
    routine = call.routine
    a = routine.a
    _, n, m = a.shape
    k = min(m, n)
    if not k:
        return []
    u_columns = routine.u.shape[1]
    vt_rows = routine.vt.shape[2]
    length = (BLOCK + 1) * (m + n) + 10 * k + BLOCK_FACTOR
    job = "N"
    if u_columns:
        job = "S" if u_columns == vt_rows == k else "A"
        length += 4 * k * k
    factors = each(routine.values), each(routine.u), m, each(routine.vt), max(vt_rows, 1)
    rooms = *_room(length, a.dtype), Workspace(8 * k, INT64)
    calls = Calls(table, call.nodes, a.dtype)
    return GESDD.over(calls, a, job, m, n, each(a), m, *factors, *rooms, each(routine.info), weight=10)


def geqrf(table: Table, call: Invocation[Geqrf[Region]]) -> list[Entry]:
    a = call.routine.a
    _, n, m = a.shape
    rest = each(call.routine.taus), *_room(BLOCK * n, a.dtype), _unread_info()
    return GEQRF.over(Calls(table, call.nodes, a.dtype), a, m, n, each(a), m, *rest, weight=1)


def orgqr(table: Table, call: Invocation[Orgqr[Region]]) -> list[Entry]:
    q = call.routine.q
    taus = call.routine.taus
    _, n, m = q.shape
    rest = each(taus), *_room(BLOCK * n, q.dtype), _unread_info()
    return ORGQR.over(Calls(table, call.nodes, q.dtype), q, m, n, taus.shape[1], each(q), m, *rest, weight=1)


BINDERS: Binders[Table, Entry] = Binders()
BINDERS.add(Syevd, REAL, syevd)
BINDERS.add(Gesdd, REAL, gesdd)
BINDERS.add(Geqrf, REAL, geqrf)
BINDERS.add(Orgqr, REAL, orgqr)
