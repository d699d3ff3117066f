"""BLAS routines for the CPU, called by function pointer from the table.

OpenBLAS is kept to one thread and large products are split over our own pool: two pools that spin on the same cores
slow each other down.
"""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache

import numpy as np

from symgraph.device.binders import blas_name
from symgraph.device.cpu import platform, schedule
from symgraph.device.cpu.table import ROWS, Argument, Entry, Table, Walk
from symgraph.dtype import DType
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Nodes, Region, blas_layout
from symgraph.kernel.routines import Gemm

SMALL = 40_000  # multiplications; below this, packing the operands costs more than the tiled kernel loses
TINY = 512  # below this, the tiled kernel wins even if it cannot load whole vectors
BATCH, ROW, COLUMN = range(3)  # the axes of an operand


@cache
def _library() -> ctypes.CDLL:
    path = platform.openblas_file()
    before = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read as it loads, which is when it would start its threads
    try:
        library = ctypes.CDLL(str(path))
        library.scipy_openblas_set_num_threads(1)  # in case the program has loaded it already
    except (OSError, AttributeError) as error:
        raise platform.no_native_code(f"the OpenBLAS of scipy-openblas32 does not load ({error})") from error
    finally:
        if before is None:
            del os.environ["OPENBLAS_NUM_THREADS"]
        else:
            os.environ["OPENBLAS_NUM_THREADS"] = before
    return library


def describe() -> str:
    """OpenBLAS's own account of its build."""
    function = _library().scipy_openblas_get_config
    function.restype = ctypes.c_char_p
    text: bytes = function()
    return text.decode()


@cache
def seats() -> int:
    """How many threads may be inside OpenBLAS at once. Each takes a buffer, and it warns if those run out."""
    built_for = re.search(r"MAX_THREADS=(\d+)", describe())
    buffers = max(50, 2 * int(built_for[1])) if built_for else 50  # its NUM_BUFFERS
    return buffers - 1  # it may keep one for itself


@cache
def address(stem: str, dtype: DType) -> int:
    """Where the Fortran function for `dtype` is, such as sgemm for "gemm" and float32."""
    return platform.address_of(_library(), f"scipy_{blas_name(dtype, stem)}_")


def transpose_flag(transposed: bool) -> str:
    return "T" if transposed else "N"


def _scales(routine: Gemm[Region]) -> tuple[Region | np.generic, np.generic]:
    """Alpha and beta."""
    number = routine.out.dtype.numpy.type
    return routine.alpha or number(1), number(routine.add)


def _real_products(dtype: DType) -> int:
    """How many go into one product of this dtype."""
    return 4 if dtype.is_complex else 1


def gemm(table: Table, routine: Gemm[Region], nodes: Nodes) -> Entry | None:
    """One call of gemm or gemv, cut up for threads. None if BLAS cannot do it, or a kernel would be quicker."""
    x = routine.x
    y = routine.y
    out = routine.out
    batch, m, n = out.shape
    k = x.shape[COLUMN]
    x_layout, y_layout, out_layout = map(blas_layout, (x, y, out))
    if x_layout is None or y_layout is None or out_layout is None or out_layout.turned or not k:
        return None
    multiplications = typical(m * n * k) * _real_products(out.dtype)
    small = SMALL // _real_products(out.dtype)  # a tile of complex sums does not fit the registers
    if multiplications < small and n > 1 and (y.at.strides[COLUMN] == 1 or multiplications < TINY):
        return None
    if batch == 1 and 1 in (m, n):
        return _gemv(table, routine, nodes)

    if batch > 1:
        shared = BATCH  # the axis of `out` that threads share
    else:
        shared = ROW if typical(m) >= typical(n) else COLUMN
    alpha, beta = _scales(routine)
    # Fortran sees the transposes, so it is asked for out' = y' x'.
    arguments: list[Argument] = [
        transpose_flag(y_layout.turned),
        transpose_flag(x_layout.turned),
        ROWS if shared == COLUMN else n,
        ROWS if shared == ROW else m,
        k,
        alpha,
        Walk(y, 0 if shared == ROW else y.at.strides[shared]),
        y_layout.lead,
        Walk(x, 0 if shared == COLUMN else x.at.strides[shared]),
        x_layout.lead,
        beta,
        Walk(out, out.at.strides[shared]),
        out_layout.lead,
    ]
    work = batch * multiplications
    step = schedule.chunk_rows(out.shape[shared], work // 2, 1 if shared == BATCH else 8, per_thread=1)
    return table.foreign(address("gemm", out.dtype), arguments, work, nodes, out.shape[shared], step, seats())


def _gemv(table: Table, routine: Gemm[Region], nodes: Nodes) -> Entry | None:
    if routine.out.shape[COLUMN] == 1:
        matrix = routine.x
        vector = routine.y
        out = routine.out
    else:  # out' = y' x'
        matrix = routine.y.transposed()
        vector = routine.x.transposed()
        out = routine.out.transposed()
    _, m, k = matrix.shape
    layout = blas_layout(matrix)
    vector_step = vector.at.strides[ROW] if k > 1 else 1
    out_step = out.at.strides[ROW] if m > 1 else 1
    if layout is None or vector_step <= 0 or out_step <= 0:
        return None
    alpha, beta = _scales(routine)
    arguments: list[Argument] = ["N", ROWS, k] if layout.turned else ["T", k, ROWS]
    arguments += [alpha, Walk(matrix, matrix.at.strides[ROW]), layout.lead, vector, vector_step]
    arguments += [beta, Walk(out, out_step), out_step]
    work = 4 * m * k * _real_products(out.dtype)
    step = schedule.chunk_rows(m, work, 16, per_thread=1)
    return table.foreign(address("gemv", out.dtype), arguments, work, nodes, m, step, seats())
