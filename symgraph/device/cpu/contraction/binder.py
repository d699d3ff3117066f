"""Choose how a product is tiled, blocked and shared among threads. Times are counted in vector multiplications."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symgraph.device.cpu import native, schedule
from symgraph.device.cpu.contraction import driver, packing, tiles
from symgraph.device.cpu.contraction.driver import ProductWords
from symgraph.device.cpu.contraction.tiles import Tile
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import FIRST_ROW, Argument, Entry, Table, Value, Workspace
from symgraph.dim import ceil_div
from symgraph.dtype import UINT8, DType
from symgraph.kernel.body import copy_body
from symgraph.kernel.contraction import Axis, Matrices, length
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Launch, Nodes, Region, continues, copy
from symgraph.kernel.view import dense_strides

PANELS_BYTES = 8 * 1024  # for each byte of a register. Wider registers come with a larger second cache.
DEPTH = 512  # of a block, unless it is narrow. A strip of x then stays in the first cache.
MOST_DEPTH = 2048
MOST_COLUMNS = 1024  # of a task
MOST_ROWS = 4096
SHORT_RUN = 4  # columns; runs shorter than this are quicker to gather
SAME_SETS = 1024  # bytes
REREAD = 64  # columns

# A large y with a few dozen rows to multiply takes about as long to fetch as to use, so the two are overlapped.
AHEAD_ROWS = range(13, 49)
AHEAD_ELEMENTS = 2**17  # at least
AHEAD_DEPTH = 128  # of a block
AHEAD_VECTORS = 24  # across a block, at most

# The time for each element.
PACK = 0.6
READ_PANELS = 0.2
PACK_TRANSPOSED = 1.0
GATHER = 3.0
STREAM = 0.6  # of x, into the first cache
SCATTER = 3.0
ADD_PARTS = 2.0


class Sizes(NamedTuple):
    """The length of each group of axes."""

    batch: int
    rows: int
    columns: int
    depth: int


class Blocking(NamedTuple):
    """The extents of a task and the depth of each of its blocks, with the time that all should take."""

    time: float
    tile: Tile
    rows: int
    columns: int
    parts: int  # of the depth
    block_depth: int
    is_staged: bool  # the tasks write to scratch memory
    reads_ahead: bool = False


def _rounded_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def _counts(fewest: int, threads: int) -> list[int]:
    """Numbers of pieces that are worth trying."""
    more = [2**k for k in range(threads.bit_length()) if fewest < 2**k]
    return sorted({fewest, _rounded_up(fewest, threads), *more})


@lru_cache(1024)
def _blocking(sizes: Sizes, dtype: DType, pack_time: float, is_scattered: bool, threads: int) -> Blocking:
    """The best of a few ways to cut up a product. `pack_time` is that for each element of y."""
    lanes = tiles.lanes_of(dtype)
    room = PANELS_BYTES * lanes
    found = []
    for tile in tiles.choices():
        width = tile.vectors * lanes
        widest = max(min(room // min(sizes.depth, DEPTH), MOST_COLUMNS) // width, 1) * width
        for across in _counts(ceil_div(sizes.columns, widest), threads):
            columns = _rounded_up(ceil_div(sizes.columns, across), width)
            deepest = max(DEPTH, min(room // columns, MOST_DEPTH))
            for down in _counts(ceil_div(sizes.rows, MOST_ROWS), threads):
                rows = _rounded_up(ceil_div(sizes.rows, down), 2)
                for parts in (1, threads) if sizes.depth >= DEPTH * threads else (1,):
                    depth = ceil_div(sizes.depth, parts)
                    blocks = ceil_div(depth, deepest)
                    time = max(rows, tile.short) * columns * depth * tile.cost / lanes
                    time += depth * (columns * pack_time + rows * STREAM)
                    is_staged = parts > 1 or (is_scattered and blocks > 1)
                    time += blocks * rows * columns * (SCATTER if is_scattered and not is_staged else STREAM)
                    tasks = sizes.batch * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns) * parts
                    time *= ceil_div(tasks, threads)
                    if is_staged:
                        time += sizes.batch * sizes.rows * sizes.columns * ADD_PARTS * parts
                    block_depth = _rounded_up(ceil_div(depth, blocks), packing.GROUP)
                    found.append(Blocking(time, tile, rows, columns, parts, block_depth, is_staged))
    return min(found)


def _run_stride(product: Matrices) -> int | None:
    """The stride of y's columns, if they lie in runs that can be loaded as vectors."""
    last = product.columns[-1]
    if typical(last.extent) >= SHORT_RUN and typical(last.y) in (1, 2):
        return typical(last.y)
    return None


def _strips_collide(product: Matrices) -> bool:
    """Whether the elements of a row of x lie so as to compete for a few cache lines, and are read often."""
    step = abs(typical(product.depth[-1].x)) * product.x.dtype.size
    return step > 0 and step % SAME_SETS == 0 and typical(length(product.columns)) >= REREAD


def _sizes(product: Matrices) -> Sizes:
    groups = product.batch, product.rows, product.columns, product.depth
    return Sizes(*[max(1, typical(length(axes))) for axes in groups])


def _threads(sizes: Sizes) -> int:
    return runtime().threads() if math.prod(sizes) >= 8 * schedule.GRAIN else 1


def can_read_ahead(product: Matrices) -> bool:
    """Whether y is one large matrix that lies row by row, and x has a few dozen rows."""
    sizes = _sizes(product)
    if sizes.rows not in AHEAD_ROWS or sizes.batch > 1 or sizes.columns * sizes.depth < AHEAD_ELEMENTS:
        return False
    if len(product.columns) > 1 or len(product.depth) > 1 or product.x.dtype is not product.out.dtype:
        return False
    [columns] = product.columns
    is_dense = typical(columns.y) == 1 and typical(columns.out) == 1
    return is_dense and min(sizes.columns // _threads(sizes), sizes.depth) >= AHEAD_DEPTH


def _blocking_to_read_ahead(product: Matrices) -> Blocking:
    """Blocks are small enough for two to share the second cache. It is given no time, since no other is quicker."""
    sizes = _sizes(product)
    lanes = tiles.lanes_of(product.out.dtype)
    tile = tiles.choices()[0]
    across = _rounded_up(ceil_div(sizes.columns, AHEAD_VECTORS * lanes), _threads(sizes))
    columns = _rounded_up(ceil_div(sizes.columns, across), tile.vectors * lanes)
    rows = 4 * AHEAD_ROWS.stop  # one task has them all, throughout a size class
    return Blocking(0.0, tile, rows, columns, parts=1, block_depth=AHEAD_DEPTH, is_staged=False, reads_ahead=True)


def _best_blocking(product: Matrices, is_packed: bool = False) -> Blocking:
    if not is_packed and can_read_ahead(product):
        return _blocking_to_read_ahead(product)
    sizes = _sizes(product)
    if is_packed:
        pack_time = READ_PANELS
    elif _run_stride(product):
        pack_time = PACK
    else:
        pack_time = PACK_TRANSPOSED if typical(product.depth[-1].y) == 1 else GATHER
    return _blocking(sizes, product.out.dtype, pack_time, typical(product.columns[-1].out) != 1, _threads(sizes))


def _axes_words(table: Table, axes: Sequence[Axis], operand: str) -> int:
    """The address of the axes as `locate` takes them. Those that the operand walks evenly are joined."""
    words: list[int] = []
    for axis in reversed(axes):
        stride = getattr(axis, operand)
        if words and continues([stride], words[-2], words[-1:]):
            words[-2] *= axis.extent
        else:
            words += axis.extent, stride
    return table.words([len(words) // 2, *words])


def _packer(product: Matrices) -> native.Loaded:
    dtypes = product.y.dtype, product.out.dtype
    lanes = tiles.lanes_of(product.out.dtype)
    if stride := _run_stride(product):
        return packing.along_rows(*dtypes, lanes, stride)
    return packing.down_columns(*dtypes, lanes)


def _pace(product: Matrices, tile: Tile) -> int:
    """The slowest at which the strips of x fetch all of the next block between them."""
    width = tile.vectors * tiles.lanes_of(product.out.dtype)
    strips = ceil_div(_sizes(product).rows, tile.rows)
    needed = ceil_div(tiles.UNROLL * width * product.y.dtype.size, tiles.LINE * strips)
    return min(needed, tiles.most_prefetches(product.out.dtype, width))


def _words(table: Table, product: Matrices, blocking: Blocking, task_depth: int, part_stride: int) -> ProductWords:
    dtype = product.out.dtype
    lanes = tiles.lanes_of(dtype)
    tile = blocking.tile
    pack = _packer(product)
    multiply = tiles.multiply(dtype, lanes, tile.rows, tile.vectors, blocking.reads_ahead)
    multiply_short = tiles.multiply(dtype, lanes, tile.short, tile.vectors, blocking.reads_ahead)
    native.compile_together([driver.run_task(dtype), pack, multiply, multiply_short])
    return ProductWords(
        rows=length(product.rows),
        columns=length(product.columns),
        depth=length(product.depth),
        add=product.add,
        y_size=product.y.dtype.size,
        task_rows=blocking.rows,
        task_columns=blocking.columns,
        task_depth=task_depth,
        block_depth=blocking.block_depth,
        part_stride=part_stride,
        kept_depth=0,
        pace=_pace(product, tile) if blocking.reads_ahead else 0,
        y_row_bytes=product.depth[-1].y * product.y.dtype.size,
        tasks_together=1,
        pack=pack.address,
        multiply=multiply.address,
        multiply_short=multiply_short.address,
        tile_rows=tile.rows,
        short_rows=tile.short,
        width=tile.vectors * lanes,
        x_batch_axes=_axes_words(table, product.batch, "x"),
        y_batch_axes=_axes_words(table, product.batch, "y"),
        out_batch_axes=_axes_words(table, product.batch, "out"),
        x_row_axes=_axes_words(table, product.rows, "x"),
        out_row_axes=_axes_words(table, product.rows, "out"),
        y_column_axes=_axes_words(table, product.columns, "y"),
        out_column_axes=_axes_words(table, product.columns, "out"),
        x_depth_axes=_axes_words(table, product.depth, "x"),
        y_depth_axes=_axes_words(table, product.depth, "y"),
    )


def _tasks(table: Table, product: Matrices, words: ProductWords, nodes: Nodes, kept: Region | None = None) -> Entry:
    dtype = product.out.dtype
    batch = length(product.batch)
    tasks = batch * ceil_div(words.rows, words.task_rows) * ceil_div(words.columns, words.task_columns)
    tasks *= ceil_div(words.depth, words.task_depth)
    work = batch * words.rows * words.columns * words.depth
    is_fine = typical(tasks) >= 32 * runtime().threads()  # otherwise several chunks for each thread would be uneven
    step = schedule.chunk_rows(tasks, work // 2, per_thread=4 if is_fine else 1)
    words = words._replace(tasks_together=step)
    alpha: Region | np.generic = product.alpha or dtype.numpy.type(1)
    arguments: list[Argument] = [Value(table.words(words)), Value(FIRST_ROW), product.x, product.y, product.out]
    arguments += [alpha, kept or Value(0), Workspace(driver.workspace_bytes(dtype, words), UINT8)]
    return table.foreign(driver.run_task(dtype).address, arguments, work, nodes, tasks, step)


def _staged(table: Table, product: Matrices, blocking: Blocking, nodes: Nodes) -> list[Entry]:
    """Each part of the depth gives a dense result of its own, and a kernel adds those up."""
    kept = [*product.batch, *product.rows, *product.columns]
    shape = [axis.extent for axis in kept]
    depth = length(product.depth)
    task_depth = ceil_div(depth, blocking.parts)
    parts = ceil_div(depth, task_depth)
    sums = table.scratch.dense([parts + product.add, *shape], product.out.dtype)
    part_stride, *strides = dense_strides(sums.shape)
    out = product.out.at._replace(strides=tuple([axis.out for axis in kept]))

    entries = []
    if product.add:  # what is there counts as one more part
        last = sums.moved(parts * part_stride).seen_as(shape, strides)
        entries += table.launch(copy(Region(out, tuple(shape), sums.dtype), last, nodes))
    into_sums = product.with_out(sums, strides)._replace(add=False)
    entries.append(_tasks(table, into_sums, _words(table, into_sums, blocking, task_depth, part_stride), nodes))
    operands = [sums.at, out._replace(strides=(0, *out.strides))]
    return entries + table.launch(Launch(copy_body(sums.dtype, sums.dtype, "add"), sums.shape, operands, [], nodes))


def _with_dense_x(table: Table, product: Matrices, nodes: Nodes) -> tuple[list[Entry], Matrices]:
    """The product on a copy of x that lies row by row, and the entries that make the copy."""
    axes = [*product.batch, *product.rows, *product.depth]
    x = product.x.seen_as([axis.extent for axis in axes], [axis.x for axis in axes])
    dense = table.scratch.dense(x.shape, x.dtype)
    return table.launch(copy(x, dense, nodes)), product.for_x().with_out(dense, dense.strides).for_x()


def entries_of(table: Table, product: Matrices, nodes: Nodes) -> list[Entry]:
    """For a product with no empty axis. Only what is packed can be widened, so one operand must be like the result."""
    ways = [way for way in (product, product.transposed()) if way.x.dtype is way.out.dtype]
    chosen = min(ways, key=lambda way: _best_blocking(way).time)
    blocking = _best_blocking(chosen)
    entries: list[Entry] = []
    if _strips_collide(chosen):
        entries, dense = _with_dense_x(table, chosen, nodes)
        chosen = dense._replace(alpha=product.alpha, add=product.add)
    if blocking.is_staged:
        return entries + _staged(table, chosen, blocking, nodes)
    return [*entries, _tasks(table, chosen, _words(table, chosen, blocking, length(chosen.depth), 0), nodes)]


def packed_before_loop(table: Table, product: Matrices, nodes: Nodes) -> Entry | None:
    """For one product whose y is the same on every run of the loop around it. None if kept panels do not suit it."""
    blocking = _best_blocking(product, is_packed=True)
    if blocking.is_staged or _strips_collide(product):
        return None
    words = _words(table, product, blocking, length(product.depth), 0)
    words = words._replace(kept_depth=_rounded_up(words.depth, packing.GROUP))
    kept = table.scratch.lasting([_rounded_up(words.columns, words.width), words.kept_depth], product.out.dtype)
    table.before_loop.append(_tasks(table, product, words._replace(rows=1, multiply=0), nodes, kept))
    return _tasks(table, product, words._replace(pack=0), nodes, kept)
