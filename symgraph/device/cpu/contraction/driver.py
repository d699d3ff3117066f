"""The loops over the blocks of a product. One call does one task: a block of the result, over a part of the depth."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeVar

from symgraph.device.cpu import native
from symgraph.device.cpu.contraction.packing import GROUP, RUN_WORDS
from symgraph.device.cpu.contraction.tiles import LINE, UNROLL
from symgraph.device.cpu.layouts import WORD
from symgraph.device.cpu.native import Function, Int, Number, Pointer, Variable
from symgraph.dtype import UINT8, DType
from symgraph.kernel.opcodes import ADD

MOST_ROWS = 8  # of a tile
MOST_BYTES = 256  # in a row of one

Depth = TypeVar("Depth", int, Int)


class ProductWords(NamedTuple):
    """A product. Each `*_axes` is the address of a count, and then an extent and a stride for each axis, last first."""

    rows: int
    columns: int
    depth: int
    add: int
    y_size: int  # of an element, in bytes

    task_rows: int
    task_columns: int
    task_depth: int
    block_depth: int  # a multiple of GROUP
    part_stride: int  # from the result of one part of the depth to that of the next

    kept_depth: int  # of each panel, if all of y is kept in panels from one call to the next; otherwise 0

    # To read ahead is to prefetch the next block of a y that lies row by row, while this block is multiplied.
    pace: int  # see tiles.multiply; 0 if it does not read ahead
    y_row_bytes: int  # from one row to the next
    tasks_together: int  # that one thread does in a row

    pack: int  # a function of packing.py, or 0 if the panels are ready
    multiply: int  # two of tiles.py. This one is 0 if the call only packs.
    multiply_short: int
    tile_rows: int
    short_rows: int
    width: int

    x_batch_axes: int
    y_batch_axes: int
    out_batch_axes: int
    x_row_axes: int
    out_row_axes: int
    y_column_axes: int
    out_column_axes: int
    x_depth_axes: int
    y_depth_axes: int


def workspace_bytes(dtype: DType, product: ProductWords) -> int:
    """What `_Task` divides up. `task_columns` must be a whole number of panels."""
    columns = product.task_columns
    depth = product.block_depth
    words = 2 * (product.task_rows + MOST_ROWS) + (3 + RUN_WORDS) * columns + 3 * depth
    if product.pace:
        words += depth * (columns * product.y_size // LINE + 1) + _overrun(depth)
    return columns * depth * dtype.size + WORD * words


def _overrun(block_depth: Depth) -> Depth:
    """How far one tile may read beyond the end of the table of upcoming lines."""
    return (block_depth + UNROLL) * (MOST_BYTES // (2 * LINE))


def _locate() -> Function:
    """Fill a table with the offsets of `count` positions from `first` on, and then up to `length` with the last."""
    f = Function("locate")
    axes = f.takes_pointer()
    first = f.takes_int()
    count = f.takes_int()
    length = f.takes_int()
    table = f.takes_pointer()

    extent = axes[1]
    stride = axes[2]
    with f.until(0, count) as position:
        done = position.get()
        inner = (first + done) % extent
        rest = Variable(f, (first + done) // extent)
        offset = Variable(f, inner * stride)
        with f.range(3, axes[0] * 2 - 1, 2) as at:
            offset.set(offset.get() + rest.get() % axes[at] * axes[at + 1])
            rest.set(rest.get() // axes[at])
        start = offset.get() + rest.get() * axes[axes[0] * 2]  # with one axis, no rest is left
        run = (extent - inner).at_most(count - done)
        with f.range(0, run) as later:
            table[done + later] = start + later * stride
        position.set(done + run)
    with f.range(count, length) as beyond:
        table[beyond] = table[count - 1]
    return f


def _scatter(dtype: DType) -> Function:
    """Store, or add, the part of a tile that counts, element by element."""
    f = Function("scatter")
    tile = f.takes_pointer(dtype)
    width = f.takes_int()
    out = f.takes_pointer(dtype)
    out_rows = f.takes_pointer()
    rows = f.takes_int()
    out_columns = f.takes_pointer()
    columns = f.takes_int()
    add = f.takes_int()

    for adds in (False, True):
        with f.provided(add.eq(int(adds))), f.range(0, rows) as i:
            source = tile + i * width
            target = out + out_rows[i]
            with f.range(0, columns) as j:
                value = (source + j).load()
                place = target + out_columns[j]
                place.store(f.op(ADD, value, place.load()) if adds else value)
    return f


class _Task(Function):
    """`void (words, task, x, y, out, alpha, kept panels, workspace)`"""

    def __init__(self, dtype: DType) -> None:
        super().__init__("run_task")
        self.dtype = dtype
        self.helpers = self._locate, self._scatter = _locate(), _scatter(dtype)
        self.words = self.takes_pointer()
        task = self.takes_int()
        self.x = self.takes_pointer(dtype)
        self.y = self.takes_pointer(UINT8)
        self.out = self.takes_pointer(dtype)
        self.alpha = self.takes_pointer(dtype)
        self.kept = self.takes_pointer(dtype)
        self.workspace = self.takes_pointer(dtype)

        self.spill = self.on_stack(
            MOST_ROWS * MOST_BYTES // dtype.size, dtype
        )  # for a tile that cannot go straight out
        self.spill_rows = self.on_stack(MOST_ROWS)
        self.width = self.word("width")
        with self.range(0, MOST_ROWS) as row:
            self.spill_rows[row] = row * self.width
        self._divide_workspace()

        self._task = task
        first_row, self.rows = self._next_range("rows", "task_rows")
        first_column, self.columns = self._next_range("columns", "task_columns")
        first, depth = self._next_range("depth", "task_depth")
        self.kept += first_column * self.word("kept_depth")
        self.x += self._batch_offset("x_batch_axes")
        self.y += self._batch_offset("y_batch_axes") * self.word("y_size")
        self.out += self._batch_offset("out_batch_axes") + first // self.word("task_depth") * self.word("part_stride")

        # A strip that overhangs works out the last row again, and stores the same values to it.
        self.locate("x_row_axes", first_row, self.rows, self.rows + MOST_ROWS, self.x_rows)
        self.locate("out_row_axes", first_row, self.rows, self.rows + MOST_ROWS, self.out_rows)
        self.locate("y_column_axes", first_column, self.columns, self.word("task_columns"), self.y_columns)
        self.locate("out_column_axes", first_column, self.columns, self.columns, self.out_columns)
        self._find_dense_panels()
        self.line_count = self._list_upcoming_lines()
        next_task = self._next_task(task, first_column)
        with self.steps(0, depth, self.word("block_depth")) as done:
            add = done.eq(0).choose(self.word("add"), 1)
            following = done + self.word("block_depth")
            ahead = (following < depth).choose((first + following) * self.word("y_row_bytes"), next_task)
            self._block(first + done, (depth - done).at_most(self.word("block_depth")), add, ahead)

    def word(self, name: str) -> Int:
        return self.words[ProductWords._fields.index(name)]

    def locate(self, axes: str, first: Int, count: Number, length: Number, table: Pointer) -> None:
        self.call(self._locate, self.address(self.word(axes)), first, count, length, table)

    def _divide_workspace(self) -> None:
        rows = self.word("task_rows") + MOST_ROWS
        columns = self.word("task_columns")
        depth = self.word("block_depth")
        self.x_depth = (self.workspace + columns * depth).as_dtype(self.words.dtype)
        self.y_depth = self.x_depth + depth
        self.x_rows = self.y_depth + depth
        self.out_rows = self.x_rows + rows
        self.y_columns = self.out_rows + rows
        self.out_columns = self.y_columns + columns
        self.is_dense = self.out_columns + columns  # at the first column of each panel
        self.spare = self.is_dense + columns
        self.upcoming = self.spare + (columns * RUN_WORDS + depth)

    def _next_range(self, whole: str, each: str) -> tuple[Int, Int]:
        """Take the lowest digit off the task's number. It gives the start and the length of a range."""
        total = self.word(whole)
        length = self.word(each)
        count = (total + length - 1) // length
        start = self._task % count * length
        self._task //= count
        return start, (total - start).at_most(length)

    def _batch_offset(self, axes: str) -> Int:
        self.locate(axes, self._task, 1, 1, self.spare)
        return self.spare[0]

    def _find_dense_panels(self) -> None:
        """Those whose results lie side by side, and so can be stored as vectors."""
        with self.steps(0, self.columns, self.width) as first:
            columns = self.out_columns + first
            in_place = Variable(self, 0)
            with self.range(0, (self.columns - first).at_most(self.width)) as j:
                in_place.set(in_place.get() + columns[j].eq(columns[0] + j).choose(1, 0))
            self.is_dense[first] = in_place.get().eq(self.width).choose(1, 0)

    def _list_upcoming_lines(self) -> Int:
        """The offset of each cache line in a block. A few rows go side by side, since memory then streams fastest."""
        count = Variable(self, 0)
        with self.provided(self.word("pace").ne(0)):
            size = self.word("y_size")
            start = self.y_columns[0] * size
            with self.range(0, self.word("block_depth"), GROUP) as first:
                with self.range(0, self.columns * size + 1, LINE) as within:  # a row may start within a line
                    for p in range(GROUP):
                        self.upcoming[count.get() + p] = start + within + (first + p) * self.word("y_row_bytes")
                    count.set(count.get() + GROUP)
            with self.range(0, _overrun(self.word("block_depth"))) as beyond:
                self.upcoming[count.get() + beyond] = start
        return count.get()

    def _next_task(self, task: Int, first_column: Int) -> Int:
        """The offset in bytes of the block that this thread packs after this task's, or 0 if that is not known."""
        is_next = ((task + 1) % self.word("tasks_together")).ne(0)
        has_columns = first_column + self.columns < self.word("columns")
        return (is_next & has_columns).choose(self.columns * self.word("y_size"), 0)

    def _block(self, first: Int, depth: Int, add: Int, ahead: Int) -> None:
        """`ahead` is the offset in bytes of the block of y to prefetch, or 0 for none."""
        padded = (depth + (GROUP - 1)) & -GROUP
        is_kept = self.word("kept_depth").ne(0)
        panels = self.either(is_kept, self.kept + first * self.width, self.workspace)
        panel_depth = is_kept.choose(self.word("kept_depth"), padded)
        with self.provided(self.word("pack").ne(0)):
            self.locate("y_depth_axes", first, depth, padded, self.y_depth)
            block = self.y, self.y_depth, depth, self.y_columns, self.columns
            self.call(self.address(self.word("pack")), *block, panels, self.width, self.width * panel_depth, self.spare)
        with self.provided(self.word("multiply").ne(0)):
            self.locate("x_depth_axes", first, depth, depth, self.x_depth)
            self._strips(panels, panel_depth, depth, add, ahead)

    def _strips(self, panels: Pointer, panel_depth: Int, depth: Int, add: Int, ahead: Int) -> None:
        tall = self.word("tile_rows")
        short = self.word("short_rows")
        fetched = Variable(self, ahead.eq(0).choose(self.line_count, 0))
        with self.until(0, self.rows) as position:
            row = position.get()
            left = self.rows - row
            is_short = (left <= short) | ((left > tall) & (left <= short * 2))
            height = is_short.choose(short, tall)
            multiply = self.address(is_short.choose(self.word("multiply_short"), self.word("multiply")))
            with self.steps(0, self.columns, self.width) as column:
                is_direct = self.is_dense[column].ne(0)
                pace = (fetched.get() < self.line_count).choose(self.word("pace"), 0)
                self.call(
                    multiply,
                    depth,
                    self.x,
                    self.x_rows + row,
                    self.x_depth,
                    panels + column * panel_depth,
                    self.either(is_direct, self.out + self.out_columns[column], self.spill),
                    self.either(is_direct, self.out_rows + row, self.spill_rows),
                    self.alpha,
                    is_direct.choose(add, 0),
                    self.y + ahead,
                    self.upcoming + fetched.get().at_most(self.line_count),
                    pace,
                )
                fetched.set(fetched.get() + depth // UNROLL * pace)
                with self.provided(~is_direct):
                    rows = self.out_rows + row, left.at_most(height)
                    columns = self.out_columns + column, (self.columns - column).at_most(self.width)
                    self.call(self._scatter, self.spill, self.width, self.out, *rows, *columns, add)
            position.set(row + height)


@cache
def run_task(dtype: DType) -> native.Loaded:
    task = _Task(dtype)
    return native.Loaded(task, task.helpers)
