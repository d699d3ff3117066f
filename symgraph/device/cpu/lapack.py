"""The routines of kernel/algorithms/factor.py on the CPU. Rows and columns here are Fortran's: those of the transpose.

OpenBLAS has one thread, so a large matrix is factored a panel at a time, and our pool shares out the updates.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.device.cpu import schedule
from symgraph.device.cpu.blas import address
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import ROWS, Entry, Table, Walk
from symgraph.kernel.body import Body, Instr, copy_body
from symgraph.kernel.plan import ARENA, Launch, Operand, Routine, Tensor, blas_layout

LARGE = 256  # rows; a smaller matrix is factored in one call

# operand 0 += word 0
_ADD_WORD = Body(
    [
        Instr("load", "int32", (None, None), 0),
        Instr("arg", "int32", (), 0),
        Instr("add", "int32", (0, 1), None),
        Instr("store", "int32", (None, None, 2), (0, None)),
    ]
)


class Calls:
    """Collects the entries of one routine."""

    def __init__(self, table: Table, call: Routine, dtype: str) -> None:
        self.table, self.nodes, self.dtype = table, call.nodes, dtype
        self.one = np.dtype(dtype).type(1)
        self.entries: list[Entry] = []

    def add(self, name: str, *arguments: Any, work: int, split: int = 1) -> None:
        """Call a Fortran routine. Threads share `split` rows, of which each call gets ROWS."""
        if split:
            step = schedule.chunk_rows(split, work // 2, 8, per_thread=1)
            self.entries.append(self.table.foreign(address(name, self.dtype), arguments, work, self.nodes, split, step))

    def launch(self, body: Body, count: int, operands: list[Operand], *words: int) -> None:
        self.entries += self.table.launch(Launch(body, (count,), operands, words, self.nodes))


class Panels(Calls):
    """A blocked factorisation of the dense matrix `a`. Each panel reports its own `info`."""

    def __init__(self, table: Table, call: Routine, a: Tensor) -> None:
        super().__init__(table, call, a.dtype)
        self.a, self.n = a, a.shape[0]
        width = self.n if self.n < LARGE or runtime().threads() == 1 else 64 if self.n < 1500 else 128
        self.spans = [(start, min(width, self.n - start)) for start in range(0, self.n, width)]
        self.info = self.infos = call.tensors[-1]
        if len(self.spans) > 1:
            room = Operand(ARENA, 0, table.scratch.take(len(self.spans), "int32"), (1,))
            self.infos = Tensor(room, (len(self.spans),), "int32")

    def at(self, row: int, column: int) -> Tensor:
        return _moved(self.a, row + column * self.n)

    def columns(self, row: int, column: int) -> Walk:
        """The block that starts here, of which each thread takes some columns."""
        return Walk(self.at(row, column), self.n)

    def finish(self) -> list[Entry]:
        if len(self.spans) > 1:
            ends = [self.infos.at, self.info.at._replace(strides=(0,))]
            self.launch(copy_body("int32", "int32", "maximum"), len(self.spans), ends)
        return self.entries


def _moved(tensor: Tensor, elements: int) -> Tensor:
    return tensor._replace(at=tensor.at._replace(offset=tensor.at.offset + elements))


def getrf(table: Table, call: Routine) -> list[Entry]:
    """Factor a panel, swap the same rows of the other columns, and update those to its right."""
    _, a, pivots, _ = call.tensors
    calls = Panels(table, call, a)
    n, one, at, columns = calls.n, calls.one, calls.at, calls.columns
    for number, (k, width) in enumerate(calls.spans):
        end, own, info = k + width, _moved(pivots, k), _moved(calls.infos, number)
        rest = n - end
        calls.add("getrf", n - k, width, at(k, k), n, own, info, work=(n - k) * width**2)
        for first, count in ((0, k), (end, rest)):
            calls.add("laswp", ROWS, columns(k, first), n, 1, width, own, 1, work=64 * width * count, split=count)
        top, below = columns(k, end), columns(end, end)
        calls.add("trsm", *"LLNU", width, ROWS, one, at(k, k), n, top, n, work=rest * width**2, split=rest)
        product = rest, ROWS, width, -one, at(end, k), n, top, n, one, below, n
        calls.add("gemm", *"NN", *product, work=rest**2 * width, split=rest)
        if k:  # the panel counted its pivots from its own first row
            calls.launch(_ADD_WORD, width, [own.at], k)
    return calls.finish()


def potrf(table: Table, call: Routine) -> list[Entry]:
    """Update a band of rows from those above it, factor its diagonal block, and solve for the rest of the band."""
    calls = Panels(table, call, call.tensors[0])
    n, one, at, columns = calls.n, calls.one, calls.at, calls.columns
    for number, (k, width) in enumerate(calls.spans):
        rest = n - k - width
        if k:
            product = width, ROWS, k, -one, at(0, k), n, columns(0, k), n, one, columns(k, k), n
            calls.add("gemm", *"TN", *product, work=width * (n - k) * k, split=n - k)
        calls.add("potrf", "U", width, at(k, k), n, _moved(calls.infos, number), work=width**3)
        band = columns(k, k + width)
        calls.add("trsm", *"LUTN", width, ROWS, one, at(k, k), n, band, n, work=rest * width**2, split=rest)
    return calls.finish()


def getrs(table: Table, call: Routine) -> list[Entry]:
    lu, pivots, b = call.tensors
    calls, (count, n) = Calls(table, call, b.dtype), b.shape
    trans = "N" if call.options["transposed"] else "T"
    calls.add("getrs", trans, n, ROWS, lu, n, pivots, Walk(b, n), n, 0, work=count * n * n, split=count)
    return calls.entries


def trsm(table: Table, call: Routine) -> list[Entry] | None:
    a, b = call.tensors
    if (layout := blas_layout(a)) is None:
        return None
    calls, (n, count), (turned, lead) = Calls(table, call, b.dtype), b.shape, layout
    triangle = "L" if call.options["lower"] == turned else "U"
    if count == 1:
        calls.add("trsv", triangle, "N" if turned else "T", "N", n, a, lead, b, 1, work=n * n)
    else:  # Fortran is asked for x.T a.T = b.T
        form = "R", triangle, "T" if turned else "N", "N"
        calls.add("trsm", *form, ROWS, n, calls.one, a, lead, Walk(b, 1), count, work=count * n * n, split=count)
    return calls.entries


ROUTINES = {"getrf": getrf, "getrs": getrs, "potrf": potrf, "trsm": trsm}
