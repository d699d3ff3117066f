"""Factorisations and solves on the CPU. Rows and columns here are Fortran's: those of the transpose.

OpenBLAS has one thread, so our pool shares out the matrices of a stack. If those are few and large, it shares the
work on each instead: a matrix is then factored a panel at a time, and the threads update the rest.
"""

from __future__ import annotations

from functools import cache

from symgraph.device.binders import REAL, Binders, one_by_one
from symgraph.device.cpu.blas import transpose_flag
from symgraph.device.cpu.calls import Calls, Fortran, each
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import ROWS, Entry, Table, Walk
from symgraph.dtype import INT32
from symgraph.kernel.body import Body, BodyBuilder, copy_body
from symgraph.kernel.plan import Invocation, Nodes, Region, blas_layout
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Trsm

LARGE = 256  # rows; a smaller matrix is factored in one call
CALL_WORK = 1000  # additions that take as long as the least call

GEMM = Fortran("gemm", "char transa transb, int m n k, T alpha a, int lda, T b, int ldb, T beta c, int ldc")
TRSM = Fortran("trsm", "char side uplo transa diag, int m n, T alpha a, int lda, T b, int ldb")
TRSV = Fortran("trsv", "char uplo trans diag, int n, T a, int lda, T x, int incx")
LASWP = Fortran("laswp", "int n, T a, int lda k1 k2 ipiv incx")
GETRF = Fortran("getrf", "int m n, T a, int lda ipiv info")
GETRS = Fortran("getrs", "char trans, int n nrhs, T a, int lda ipiv, T b, int ldb info")
LASET = Fortran("laset", "char uplo, int m n, T alpha beta a, int lda")
POTRF = Fortran("potrf", "char uplo, int n, T a, int lda info")


@cache
def _add_word() -> Body:
    """operand 0 += word 0"""
    k = BodyBuilder()
    number = k.operand(INT32)
    k.store(number, 0, number[0] + k.word(INT32))
    return k.body()


def _shares_each(count: int, work: int) -> bool:
    """Whether threads should share the work on each of `count` matrices, rather than take whole ones."""
    if work < LARGE**3 // 16:
        return False
    threads = runtime().threads()
    return count < 2 * threads and count % threads != 0


class Panels(Calls):
    """A blocked factorisation of the dense matrix `a`. Each panel reports to its own element of `infos`."""

    def __init__(self, table: Table, nodes: Nodes, a: Region, info: Region, width: int) -> None:
        super().__init__(table, nodes, a.dtype)
        self.a = a
        self.n = a.shape[0]
        self.spans = [(start, min(width, self.n - start)) for start in range(0, self.n, width)]
        self.info = info
        self.infos = table.scratch.dense([len(self.spans)], INT32) if len(self.spans) > 1 else info

    def at(self, row: int, column: int) -> Region:
        return self.a.moved(row + column * self.n)

    def columns(self, row: int, column: int) -> Walk:
        """The block that starts here, of which each thread takes some columns."""
        return Walk(self.at(row, column), self.n)

    def finish(self) -> list[Entry]:
        if len(self.spans) > 1:
            ends = [self.infos.at, self.info.at._replace(strides=(0,))]
            self.launch(copy_body(INT32, INT32, "maximum"), len(self.spans), ends)
        return self.entries


def getrf(table: Table, call: Invocation[Getrf[Region]]) -> list[Entry]:
    routine = call.routine
    count, n, _ = routine.a.shape
    if n >= LARGE and _shares_each(count, n**3):
        return [entry for one in one_by_one(call) for entry in _getrf_in_panels(table, one)]
    calls = Calls(table, call.nodes, routine.a.dtype)
    calls.batch(
        GETRF, n, n, each(routine.a), n, each(routine.pivots), each(routine.info), count=count, work=_work(n, n)
    )
    return calls.entries


def _work(n: int, columns: int) -> int:
    """What a call costs, in additions. Small ones run far below the peak."""
    return CALL_WORK + n * (n + 32) * columns


def _getrf_in_panels(table: Table, call: Invocation[Getrf[Region]]) -> list[Entry]:
    """Factor a panel, swap the same rows of the other columns, and update those to its right."""
    n = call.routine.a.shape[0]
    panels = Panels(table, call.nodes, call.routine.a, call.routine.info, 64 if n < 1500 else 128)
    for number, (k, width) in enumerate(panels.spans):
        end = k + width
        rest = n - end
        corner = panels.at(k, k)
        pivots = call.routine.pivots.moved(k)
        panels.add(GETRF, n - k, width, corner, n, pivots, panels.infos.moved(number), work=(n - k) * width**2)
        for first, count in ((0, k), (end, rest)):
            others = panels.columns(k, first)
            panels.add(LASWP, ROWS, others, n, 1, width, pivots, 1, work=64 * width * count, split=count)
        top = panels.columns(k, end)
        panels.add(TRSM, *"LLNU", width, ROWS, panels.one, corner, n, top, n, work=rest * width**2, split=rest)
        product = rest, ROWS, width, panels.minus_one, panels.at(end, k), n, top, n
        panels.add(GEMM, *"NN", *product, panels.one, panels.columns(end, end), n, work=rest**2 * width, split=rest)
        if k:  # the panel counted its pivots from its own first row
            panels.launch(_add_word(), width, [pivots.at], k)
    return panels.finish()


def potrf(table: Table, call: Invocation[Potrf[Region]]) -> list[Entry]:
    routine = call.routine
    count, n, _ = routine.a.shape
    if n >= LARGE and _shares_each(count, n**3):
        return [entry for one in one_by_one(call) for entry in _potrf_in_panels(table, one)]
    calls = Calls(table, call.nodes, routine.a.dtype)
    calls.batch(POTRF, "U", n, each(routine.a), n, each(routine.info), count=count, work=_work(n, n))
    return calls.entries


def _potrf_in_panels(table: Table, call: Invocation[Potrf[Region]]) -> list[Entry]:
    """Update a band of rows from those above it, factor its diagonal block, and solve for the rest of the band."""
    n = call.routine.a.shape[0]
    widest = 96 if n < 1500 else 128
    panels = Panels(table, call.nodes, call.routine.a, call.routine.info, 64 if n < 800 else widest)
    for number, (k, width) in enumerate(panels.spans):
        rest = n - k - width
        corner = panels.at(k, k)
        if k:
            product = width, ROWS, k, panels.minus_one, panels.at(0, k), n, panels.columns(0, k), n
            band = panels.columns(k, k)
            panels.add(GEMM, *"TN", *product, panels.one, band, n, work=width * (n - k) * k, split=n - k)
            zero = panels.dtype.numpy.type(0)  # for the part of the diagonal block that the product should have left
            panels.add(LASET, "L", width - 1, width - 1, zero, zero, panels.at(k + 1, k), n, work=width**2)
        panels.add(POTRF, "U", width, corner, n, panels.infos.moved(number), work=width**3)
        right = panels.columns(k, k + width)
        panels.add(TRSM, *"LUTN", width, ROWS, panels.one, corner, n, right, n, work=rest * width**2, split=rest)
    return panels.finish()


def getrs(table: Table, call: Invocation[Getrs[Region]]) -> list[Entry]:
    routine = call.routine
    count, columns, n = routine.b.shape
    calls = Calls(table, call.nodes, routine.b.dtype)
    trans = transpose_flag(not routine.transposed)
    info = 0  # it reports only bad arguments
    work = _work(n, columns)
    if _shares_each(count, work):
        for one in one_by_one(call):
            factors = one.routine.lu, n, one.routine.pivots
            calls.add(GETRS, trans, n, ROWS, *factors, Walk(one.routine.b, n), n, info, work=work, split=columns)
    else:
        arrays = each(routine.lu), n, each(routine.pivots), each(routine.b), n
        calls.batch(GETRS, trans, n, columns, *arrays, info, count=count, work=work)
    return calls.entries


def trsm(table: Table, call: Invocation[Trsm[Region]]) -> list[Entry] | None:
    a = call.routine.a
    b = call.routine.b
    layout = blas_layout(a)
    if layout is None:
        return None
    count, n, columns = b.shape
    calls = Calls(table, call.nodes, b.dtype)
    triangle = "L" if call.routine.lower == layout.turned else "U"
    work = _work(n, columns)
    if columns == 1:
        flags = triangle, transpose_flag(not layout.turned), "N"
        calls.batch(TRSV, *flags, n, each(a), layout.lead, each(b), 1, count=count, work=work)
        return calls.entries
    form = "R", triangle, transpose_flag(layout.turned), "N"  # Fortran is asked for x.T a.T = b.T
    if _shares_each(count, work):
        for one in one_by_one(call):
            arrays = one.routine.a, layout.lead, Walk(one.routine.b, 1), columns
            calls.add(TRSM, *form, ROWS, n, calls.one, *arrays, work=work, split=columns)
    else:
        calls.batch(TRSM, *form, columns, n, calls.one, each(a), layout.lead, each(b), columns, count=count, work=work)
    return calls.entries


BINDERS: Binders[Table, Entry] = Binders()
BINDERS.add(Getrf, REAL, getrf)
BINDERS.add(Getrs, REAL, getrs)
BINDERS.add(Potrf, REAL, potrf)
BINDERS.add(Trsm, REAL, trsm)
