"""Choose what runs a matrix product on the CPU. The limits between the ways are where they measured alike.

| Product | Way |
|---|---|
| Of many tiny matrices | tiny_products.py |
| Small | the call's fallback, a tiled kernel |
| In a loop that does not change y | contraction/, with y packed once before the loop |
| A few dozen rows by a large matrix that lies row by row | contraction/, reading ahead |
| A few rows by a large matrix | kernel/algorithms/few_rows.py |
| Thin, shallow, or at strides that BLAS cannot describe | contraction/ |
| Any other | OpenBLAS |
"""

from __future__ import annotations

from functools import cache

from symgraph.device.binders import REAL, Binders
from symgraph.device.cpu import blas, tiny_products
from symgraph.device.cpu.blas import COLUMN, ROW
from symgraph.device.cpu.contraction.binder import can_read_ahead, entries_of, packed_before_loop
from symgraph.device.cpu.table import Entry, Table
from symgraph.dtype import COMPLEX64, COMPLEX128, DType
from symgraph.kernel.algorithms import few_rows
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.contraction import Contraction, matrices_of, transposed
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Invocation, Launch, Nodes, Region, blas_layout
from symgraph.kernel.planned import Planning
from symgraph.kernel.routines import Gemm

LARGE_MATRIX = 2**16  # elements. A smaller one is cheap to pack, or would not repay compiling a kernel.
HUGE_MATRIX = 2**18
FEW_ROWS = 6
FEW_ROWS_ACROSS = 16  # if the matrix is huge and lies row by row
MANY_ROWS = 512  # with more, packing the matrix is too small a part of the work to matter
THIN = 64
SHALLOW = 8  # BLAS clears the result and then adds to it, which at such a depth is most of its time
MUCH_WORK = 2**22  # multiplications


def _streamed(table: Table, routine: Gemm[Region], nodes: Nodes) -> list[Entry] | None:
    """`routine` has no more rows than columns."""
    planning = Planning(table.target, table.scratch.dense, list, nodes)
    rows = typical(routine.x.shape[ROW])
    elements = typical(routine.y.shape[ROW] * routine.y.shape[COLUMN])
    if few_rows.is_across(planning, routine.y) and elements >= HUGE_MATRIX:
        suits = rows <= FEW_ROWS_ACROSS
    else:
        suits = rows <= FEW_ROWS and elements >= (LARGE_MATRIX if rows > 1 else HUGE_MATRIX)
    launches = few_rows.streamed(planning, routine) if suits else None
    return None if launches is None else [entry for launch in launches for entry in table.launch(launch)]


def _suits_tiles(routine: Gemm[Region]) -> bool:
    """`routine` has no more rows than columns."""
    batch, m, n, k = map(typical, (*routine.out.shape, routine.x.shape[COLUMN]))
    if k <= SHALLOW and m >= THIN and m * n >= LARGE_MATRIX:
        return True
    if m == 1 or batch * m * n * k < MUCH_WORK:
        return False
    if None in map(blas_layout, (routine.x, routine.y, routine.out)):
        return True
    lies_by_columns = typical(routine.y.strides[ROW]) == 1  # then it is read where it lies, and only x is packed
    return FEW_ROWS < m <= THIN and (n <= THIN or lies_by_columns)


def _on_kept_panels(table: Table, routine: Gemm[Region], nodes: Nodes) -> Entry | None:
    batch, m, n, k = map(typical, (*routine.out.shape, routine.x.shape[COLUMN]))
    if not routine.y_is_steady or batch > 1 or m * n * k < blas.SMALL:
        return None
    fewest_rows = 2 if n * k < HUGE_MATRIX else FEW_ROWS + 1
    if not fewest_rows <= m <= MANY_ROWS or n < THIN or routine.out.shape[0] != 1:
        return None
    return packed_before_loop(table, matrices_of(routine).simplified(), nodes)


def _product(table: Table, routine: Gemm[Region], nodes: Nodes) -> list[Entry] | None:
    if routine.out.dtype in REAL and not table.on_worker and routine.x.shape[COLUMN] > 0:
        if (entry := tiny_products.multiply_each(table, routine, nodes)) is not None:
            return [entry]
        if (entry := _on_kept_panels(table, routine, nodes)) is not None:
            return [entry]
        _, m, n = map(typical, routine.out.shape)
        wide = routine if m <= n else transposed(routine)
        if can_read_ahead(matrices := matrices_of(wide).simplified()):
            return entries_of(table, matrices, nodes)
        if (entries := _streamed(table, wide, nodes)) is not None:
            return entries
        if _suits_tiles(wide):
            return entries_of(table, matrices_of(routine).simplified(), nodes)
    entry = blas.gemm(table, routine, nodes)
    return None if entry is None else [entry]


def gemm(table: Table, call: Invocation[Gemm[Region]]) -> list[Entry] | None:
    routine = call.routine
    if routine.any_alpha and routine.out.dtype.is_complex:
        return _scaled_afterwards(table, routine, call.nodes)
    usual = _product(table, routine, call.nodes)
    if usual is None:
        return None
    if routine.alpha is None or not routine.any_alpha:
        return usual

    with table.rarely():
        careful = _scaled_afterwards(table, routine, call.nodes)
        assert careful is not None  # only the output differs, and it is dense
    return [table.if_ordinary(routine.alpha, usual, otherwise=careful)]


def _scaled_afterwards(table: Table, routine: Gemm[Region], nodes: Nodes) -> list[Entry] | None:
    """For an alpha that BLAS might mishandle, the product goes to scratch memory, and a kernel scales it."""
    out = routine.out
    product = table.scratch.dense(out.shape, out.dtype)
    unscaled = _product(table, Gemm(routine.x, routine.y, None, product), nodes)
    if unscaled is None or routine.alpha is None:
        return None
    operands = [product.at, routine.alpha.at._replace(strides=(0, 0, 0)), out.at]
    return [*unscaled, *table.launch(Launch(_scaling_body(out.dtype, routine.add), out.shape, operands, [], nodes))]


@cache
def _scaling_body(dtype: DType, add: bool) -> Body:
    """operand 2 = operand 0 * operand 1, plus operand 2 itself with `add`"""
    k = BodyBuilder()
    product, alpha, out = (k.operand(dtype) for _ in range(3))
    scaled = product[0] * alpha[0]
    k.store(out, 0, scaled + out[0] if add else scaled)
    return k.body()


def contraction(table: Table, call: Invocation[Contraction[Region]]) -> list[Entry]:
    return entries_of(table, call.routine.product, call.nodes)


BINDERS: Binders[Table, Entry] = Binders()
BINDERS.add(Gemm, (*REAL, COMPLEX64, COMPLEX128), gemm)
BINDERS.add(Contraction, REAL, contraction)
