"""Sparse products through cuSPARSE's generic interface. It is given only CSR matrices, and dense ones in C order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.device.binders import Binders
from symgraph.device.cuda.alignment import AlignedStaging
from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.cublas import AS_IT_IS, TRANSPOSE, transpose_flag
from symgraph.device.cuda.replay import Replay
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from symgraph.kernel.algorithms.sparse_products import SampledProduct, SparseProduct
from symgraph.kernel.formulas import varies
from symgraph.kernel.plan import Invocation, Region, fill
from symgraph.kernel.routines import Routine

CUSPARSE = "nvmath.bindings.cusparse"
MOST_COLUMNS = 65535 * 16  # of a dense result. Some releases silently leave the rest out.

# The values of cuSPARSE's enumerations. Those for transposes are as in cuBLAS.
INDEX_32I = 2
BASE_ZERO = 0
ORDER_ROW = 2
DEFAULT_ALGORITHM = 0
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, COMPLEX64: 4, COMPLEX128: 5}


class _Csr(NamedTuple):
    """A sparse operand."""

    rows: int
    columns: int
    indptr: Region
    indices: Region
    data: Region


_Operand: TypeAlias = _Csr | Region  # a region of rank 1 is a vector


def _new_handle(context: CudaContext) -> int:
    return new_handle(bindings(CUSPARSE), "cuSPARSE")


@contextmanager
def _descriptor(x: _Operand, address: Callable[[Region], int]) -> Iterator[int]:
    """It lives on the host, and a call is done with it on returning."""
    cusparse = bindings(CUSPARSE)
    if isinstance(x, _Csr):
        sizes = map(int, (x.rows, x.columns, *x.data.shape))
        parts = map(address, (x.indptr, x.indices, x.data))
        made = cusparse.create_csr(*sizes, *parts, INDEX_32I, INDEX_32I, BASE_ZERO, DATA_TYPES[x.data.dtype])
        destroy = cusparse.destroy_sp_mat
    elif len(x.shape) == 1:
        made = cusparse.create_dn_vec(int(x.shape[0]), address(x), DATA_TYPES[x.dtype])
        destroy = cusparse.destroy_dn_vec
    else:
        rows, columns = map(int, x.shape)
        made = cusparse.create_dn_mat(rows, columns, columns, address(x), DATA_TYPES[x.dtype], ORDER_ROW)
        destroy = cusparse.destroy_dn_mat
    try:
        yield made
    finally:
        destroy(made)


def _buffer_size(name: str, arguments: Sequence[int]) -> int:
    function = getattr(bindings(CUSPARSE), f"{name}_buffer_size")
    if name != "sddmm":
        return int(function(*arguments))
    size = np.zeros(1, np.uintp)  # the bindings of this one do not return it
    function(*arguments, size.ctypes.data)
    return int(size[0])


def _suits(routine: Routine[Region]) -> bool:
    """No formula gives the size of a workspace. So sizes that keep changing, as in minibatches, get kernels."""
    shapes = [region.shape for region in routine.operands().values()]
    if any(varies(size) for shape in shapes for size in shape):
        return False
    return all(0 < math.prod(shape) < 2**31 for shape in shapes)


def _product(
    staging: AlignedStaging, name: str, transposes: Sequence[int], a: _Operand, b: Region, c: _Operand
) -> list[Action]:
    """c = a @ b, by the function `name`."""
    queue = staging.queue
    context = queue.context
    cusparse = bindings(CUSPARSE)
    handle = context.kept(_new_handle)
    out = c.data if isinstance(c, _Csr) else c
    one, zero = np.array(1, out.dtype), np.array(0, out.dtype)

    @contextmanager
    def arguments(address: Callable[[Region], int]) -> Iterator[list[int]]:
        with ExitStack() as stack:
            left, right, result = [stack.enter_context(_descriptor(x, address)) for x in (a, b, c)]
            operands = one.ctypes.data, left, right, zero.ctypes.data, result
            yield [handle, *transposes, *operands, DATA_TYPES[out.dtype], DEFAULT_ALGORITHM]

    with context.current, arguments(lambda _: context.placeholder().handle) as values:  # no element is read
        workspace = staging.workspace(_buffer_size(name, values))

    read = [b, *([a.indptr, a.indices, a.data] if isinstance(a, _Csr) else [a])]
    read += [c.indptr, c.indices] if isinstance(c, _Csr) else []
    addresses = {id(region): staging.source(region) for region in read}
    written = staging.write(out, staging.is_usable(out), read=False)
    addresses[id(out)] = staging.source(written)
    staging.before += queue.launch(fill(written, 0, staging.call.nodes))  # even a beta of 0 may keep a NaN

    def action(state: CallState) -> None:
        cusparse.set_stream(handle, context.stream)
        with arguments(lambda region: addresses[id(region)](state)) as values:
            getattr(cusparse, name)(*values, workspace(state))

    return staging.around(action)


def _column(x: Region) -> Region:
    return x.seen_as(x.shape[:1], x.strides[:1])


def sparse_product(queue: Replay, call: Invocation[SparseProduct[Region]]) -> list[Action] | None:
    routine = call.routine
    y, out = routine.y, routine.out
    if not _suits(routine) or out.shape[1] > MOST_COLUMNS:
        return None
    lines, width = (out.shape[0], y.shape[0]) if routine.by_row else (y.shape[0], out.shape[0])
    x = _Csr(lines, width, routine.indptr, routine.indices, routine.data)
    turned = transpose_flag(not routine.by_row)
    staging = AlignedStaging(queue, call)
    if out.shape[1] == 1:
        return _product(staging, "sp_mv", [turned], x, _column(y), _column(out))
    return _product(staging, "sp_mm", [turned, AS_IT_IS], x, y, out)


def sampled_product(queue: Replay, call: Invocation[SampledProduct[Region]]) -> list[Action] | None:
    routine = call.routine
    if not _suits(routine):
        return None
    x, y = routine.x, routine.y
    out = _Csr(x.shape[0], y.shape[0], routine.indptr, routine.indices, routine.out)
    return _product(AlignedStaging(queue, call), "sddmm", [AS_IT_IS, TRANSPOSE], x, y, out)


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(SparseProduct, DATA_TYPES, sparse_product)
BINDERS.add(SampledProduct, DATA_TYPES, sampled_product)
