"""Products of many tiny matrices. Their sizes are compiled in, and each row of a result is one vector."""

from __future__ import annotations

from functools import cache

import numpy as np

from symgraph.device.cpu import native, schedule
from symgraph.device.cpu.native import Function
from symgraph.device.cpu.table import ROWS, Argument, Entry, Table, Value, Walk
from symgraph.dtype import DType
from symgraph.kernel.formulas import typical, varies
from symgraph.kernel.opcodes import ADD, FMA, MUL
from symgraph.kernel.plan import Nodes, Region
from symgraph.kernel.routines import Gemm

FEWEST = 256  # matrices, to repay compiling for their sizes
MOST_TERMS = 64  # in each of x and y
MOST_COLUMNS = 16


@cache
def _multiply(dtype: DType, m: int, k: int, n: int, is_by_rows: bool, add: bool) -> native.Loaded:
    """With `is_by_rows`, the elements of a row of y lie side by side. Those of a row of the result always do."""
    f = Function("multiply")
    count = f.takes_int()
    xs, ys, outs, alpha = (f.takes_pointer(dtype) for _ in range(4))
    x_next, x_down, x_across, y_next, y_down, y_across, out_next, out_down = (f.takes_int() for _ in range(8))
    scale = alpha.load()
    with f.range(0, count) as item:
        x, y, out = xs + item * x_next, ys + item * y_next, outs + item * out_next
        lines = [y + y_down * p for p in range(k)]
        if is_by_rows:
            rows = [line.load(n) for line in lines]
        else:
            rows = [f.gather([(line + y_across * j).value for j in range(n)], dtype) for line in lines]
        for i in range(m):
            first, *others = [(x + x_down * i + x_across * p).load() for p in range(k)]
            total = f.op(MUL, first, rows[0])
            for factor, row in zip(others, rows[1:], strict=True):
                total = f.op(FMA, factor, row, total)
            total = f.op(MUL, total, scale)
            target = out + out_down * i
            target.store(f.op(ADD, total, target.load(n)) if add else total)
    return native.Loaded(f)


def multiply_each(table: Table, routine: Gemm[Region], nodes: Nodes) -> Entry | None:
    """None unless there are many matrices, and they are tiny."""
    x, y, out = routine.x, routine.y, routine.out
    batch, m, n = out.shape
    k = x.shape[-1]
    if typical(batch) < FEWEST or any(map(varies, (m, k, n))):
        return None
    if max(m, n) * k > MOST_TERMS or not 1 < n <= MOST_COLUMNS or out.strides[-1] != 1:
        return None
    function = _multiply(out.dtype, int(m), int(k), int(n), y.strides[-1] == 1, routine.add)
    alpha: Region | np.generic = routine.alpha or out.dtype.numpy.type(1)
    arguments: list[Argument] = [Value(ROWS), *[Walk(each, each.strides[0]) for each in (x, y, out)], alpha]
    arguments += map(Value, (*x.strides, *y.strides, *out.strides[:-1]))
    work = batch * m * k * n
    return table.foreign(function.address, arguments, work, nodes, batch, schedule.chunk_rows(batch, work))
