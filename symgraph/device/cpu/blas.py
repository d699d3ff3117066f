"""BLAS routines for the CPU, called by function pointer from the table.

OpenBLAS is kept to one thread and large products are split over our own pool: two pools that spin on the same cores
slow each other down.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from symgraph.device.cpu import schedule
from symgraph.device.cpu.table import ROWS, Entry, Table, Walk
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Routine, Tensor, blas_layout

SMALL = 40_000  # multiplications; below this, packing the operands costs more than the tiled kernel loses


@cache
def _library() -> ctypes.CDLL:
    # Importing the package would export its symbols, which SciPy's own copy of OpenBLAS would then pick up.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise DeviceError("Matrix products need OpenBLAS: pip install scipy-openblas32")
    path = next(
        p for p in Path(spec.origin).parent.glob("lib/libscipy_openblas*") if p.suffix in (".so", ".dylib", ".dll")
    )
    before = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read as it loads, which is when it would start its threads
    try:
        return ctypes.CDLL(str(path))
    finally:
        os.environ.pop("OPENBLAS_NUM_THREADS")
        os.environ.update({} if before is None else {"OPENBLAS_NUM_THREADS": before})


def describe() -> str:
    function = _library().scipy_openblas_get_config
    function.restype = ctypes.c_char_p
    return function().decode()


@cache
def address(name: str, dtype: str) -> int:
    """Where the Fortran routine for `dtype` is, such as sgemm for ("gemm", "float32")."""
    function = getattr(_library(), f"scipy_{'s' if dtype == 'float32' else 'd'}{name}_")
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def gemm(table: Table, call: Routine) -> list[Entry] | None:
    """out = alpha * x @ y, plus out itself with the option `add`. Arrays are (batch, rows, columns)."""
    x, y, alpha, out = call.tensors
    batch, m, n = out.shape
    k = x.shape[2]
    layouts = [blas_layout(tensor) for tensor in (y, x, out)]
    if layouts[0] is None or layouts[1] is None or layouts[2] is None or layouts[2][0] or not k:
        return None
    if m * n * k < SMALL and n > 1 and (y.at.strides[2] == 1 or m * n * k < 512):
        return None
    (y_turned, y_lead), (x_turned, x_lead), (_, out_lead) = layouts[0], layouts[1], layouts[2]
    number = np.dtype(out.dtype).type
    scale: Any = number(1) if alpha is None else alpha
    beta, work = number(call.options["add"]), batch * m * n * k
    if batch == 1 and 1 in (m, n):
        return _gemv(table, call, scale, beta)

    # Fortran sees the transposes, so it is asked for out' = y' x'. Threads take batches, rows or columns.
    axis = 0 if batch > 1 else 1 if m >= n else 2
    y_at, x_at, out_at = (
        Walk(tensor, tensor.at.strides[axis] * (axis != inner)) for tensor, inner in ((y, 1), (x, 2), (out, None))
    )
    sizes = ROWS if axis == 2 else n, ROWS if axis == 1 else m, k
    arguments = "NT"[y_turned], "NT"[x_turned], *sizes, scale, y_at, y_lead, x_at, x_lead, beta, out_at, out_lead
    step = schedule.chunk_rows(out.shape[axis], work // 2, 8 if axis else 1, per_thread=1)
    return [table.foreign(address("gemm", out.dtype), arguments, work, call.nodes, out.shape[axis], step)]


def _gemv(table: Table, call: Routine, scale: Any, beta: Any) -> list[Entry] | None:
    x, y, _, out = call.tensors
    if out.shape[2] != 1:
        x, y, out = (_transposed(tensor) for tensor in (y, x, out))
    (_, m, k), layout = x.shape, blas_layout(x)
    y_step, out_step = y.at.strides[1] if k > 1 else 1, out.at.strides[1] if m > 1 else 1
    if layout is None or y_step <= 0 or out_step <= 0:
        return None
    shape = ("N", ROWS, k) if layout[0] else ("T", k, ROWS)
    arguments = *shape, scale, Walk(x, x.at.strides[1]), layout[1], y, y_step, beta, Walk(out, out_step), out_step
    step = schedule.chunk_rows(m, 4 * m * k, 16, per_thread=1)
    return [table.foreign(address("gemv", out.dtype), arguments, 4 * m * k, call.nodes, m, step)]


def _transposed(tensor: Tensor) -> Tensor:
    (batch, rows, columns), (a, b, c) = tensor.shape, tensor.at.strides
    return Tensor(tensor.at._replace(strides=(a, c, b)), (batch, columns, rows), tensor.dtype)


ROUTINES = {"gemm": gemm}
