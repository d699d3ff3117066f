"""Sorts on the CPU. NumPy's vectorised routine sorts rows of integers, which our pool shares out.

Where rows are too few for the threads, each is cut into pieces that are then merged. To find positions, each key is
packed with its position into one integer. That is stable, and quicker than sorting by way of the positions.
As in table.py, sizes may be formulas.
"""

from __future__ import annotations

import ctypes
from functools import cache
from importlib import resources

import numpy as np

from symgraph.device.binders import Binders
from symgraph.device.cpu import jit
from symgraph.device.cpu.calls import Calls, Native, each
from symgraph.device.cpu.nest import last_two_swapped
from symgraph.device.cpu.runtime import numpy_function, runtime
from symgraph.device.cpu.table import ROWS, Entry, Table, Value, Walk
from symgraph.dtype import INT32, INT64, UINT64, DType
from symgraph.kernel.algorithms.sorting import ArgSort, Sort, bisect
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import Expr, const, maximum, minimum, where
from symgraph.kernel.plan import NO_MEMORY, Invocation, Launch, Nodes, Operand, Region, copy, fill

# Work is counted in additions, for each key.
SORT_WORK = 100
PASS_WORK = 20

KEYS = (INT32, INT64)
LONGEST = 2**31  # a position in a row must fit beside 32 bits of its key
SHORTEST_PIECE = 2048
STREAMS = 4  # a merge walks this many stretches at once, since each step waits for the last
PARTS = 16
LONG_PART = 8192
SAMPLE_SPACING = 16
MOST_SAMPLES = 2048

# Places in NumPy 2's C API, which is stable.
_GET_ARR_FUNCS = 365
_QUICKSORT = 33  # among the pointers of a PyArray_ArrFuncs


def _numpy_sort(dtype: DType) -> int | None:
    """The address of NumPy's quicksort for a dtype, if it has one that works. It needs no GIL."""
    if not np.__version__.startswith("2."):
        return None
    get = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)(numpy_function(_GET_ARR_FUNCS))
    address: int | None = get(dtype.numpy)[_QUICKSORT]
    if address is None:
        return None
    probe = np.array([2, -3, 1], dtype.numpy)
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_void_p)
    status = signature(address)(probe.ctypes.data, len(probe), None)
    return address if status == 0 and probe.tolist() == [-3, 1, 2] else None


@cache
def _load() -> jit.Library | None:
    imports = {f"numpy_sort.{dtype.llvm}": _numpy_sort(dtype) for dtype in KEYS}
    found = {name: address for name, address in imports.items() if address is not None}
    if found != imports:
        return None
    paragraphs = (resources.files(__package__) / "sorting.ll").read_text("utf-8").split("\n\n")
    typed = dict.fromkeys(text.replace("KEY", f"{dtype.llvm}") for dtype in KEYS for text in paragraphs)
    return jit.load("\n".join(typed), ["sort_rows.i32", "sort_rows.i64", "sort_smallest", "settle_rows"], found)


def _library() -> jit.Library | None:
    """sorting.ll, or None without NumPy's routines. Tables hold its addresses, so it is loaded once and for good."""
    with jit.lock:
        return _load()


def _address(name: str) -> int:
    library = _library()
    assert library is not None, "the binders decline first"
    return library[name]


SORT_ROWS = Native("sort_rows", "T keys, value rows length", lambda dtype: _address(f"sort_rows.{dtype.llvm}"))
SORT_SMALLEST = Native(
    "sort_smallest", "T keys, pointer whole, value length keep samples rank mask", lambda _: _address("sort_smallest")
)
SETTLE_ROWS = Native("settle_rows", "T words keys, value rows width length mask", lambda _: _address("settle_rows"))


@cache
def _merge(dtype: DType) -> Body:
    """Merge two sorted runs of one length, which lie end to end. Each point writes STREAMS stretches of the result.

    The first half of the result is merged from the front and the second from the back, so no run is ever used up.
    """
    k = BodyBuilder()
    runs, out = k.operand(dtype), k.operand(dtype)
    number = k.position()
    length, stretch = k.word(INT64), k.word(INT64)

    def from_left(count: Expr) -> Expr:
        """How many of the first `count` elements of the result come from the left run."""
        low = maximum(count - length, 0)
        return bisect(k, low, minimum(count, length), lambda at: runs[at] <= runs[length + count - at - 1])

    bounds = [(number * STREAMS + stream) * stretch for stream in range(STREAMS + 1)]
    splits = [from_left(bound) for bound in bounds]
    first, end = bounds[0], bounds[-1]
    no_left = splits[0].eq(splits[-1])
    one_sided = no_left | (splits[-1] - splits[0]).eq(end - first)
    with k.when(one_sided):
        shift = k.keep(where(no_left, length - splits[0], splits[0] - first))
        with k.loop(first, end) as at:
            k.store(out, at, runs[at + shift])
    with k.when(~one_sided & (first < length)):
        heads = [k.local(split) for split in splits[:-1]]
        with k.loop(0, stretch) as step:
            for start, head in zip(bounds[:-1], heads, strict=True):
                i = head.get()
                a, b = runs[i], runs[length + start + step - i]
                k.store(out, start + step, minimum(a, b))
                head.set(i + (a <= b).cast(INT64))
    with k.when(~one_sided & (first >= length)):
        tails = [k.local(split - 1) for split in splits[1:]]
        with k.loop(0, stretch) as step:
            for stop, tail in zip(bounds[1:], tails, strict=True):
                i = tail.get()
                at = stop - 1 - step
                a, b = runs[i], runs[length + at - 1 - i]
                k.store(out, at, maximum(a, b))
                tail.set(i - (b < a).cast(INT64))
    return k.body()


@cache
def _extremes() -> Body:
    k = BodyBuilder()
    key = k.operand(INT64)[0]
    k.reduce(k.operand(INT64), "minimum", key)
    k.reduce(k.operand(INT64), "maximum", key)
    return k.body()


@cache
def _fit() -> Body:
    """From the extremes of the keys, what to subtract and how far to shift, to leave them below a limit.

    What is subtracted leaves their last 32 bits as they are, so those decide between keys that come out equal.
    """
    k = BodyBuilder()
    lowest, highest, origin, shift = [k.operand(INT64) for _ in range(4)]
    limit = k.word(UINT64)
    floor = lowest[0] & -(2**32)
    span = (highest[0] - floor).cast(UINT64)
    count = k.local(const(0, UINT64))
    with k.loop(0, 32):
        k.break_if((span >> count.get()) < limit)
        count.set(count.get() + 1)
    k.store(origin, 0, floor)
    k.store(shift, 0, count.get().cast(INT64))
    return k.body()


@cache
def _pack(dtype: DType, packed: DType) -> Body:
    """A key, or as much of an int64 as fits, above its position."""
    k = BodyBuilder()
    key = k.operand(dtype)[0].cast(packed)
    out = k.operand(packed)
    position = k.position().cast(packed)
    if dtype is INT64:
        origin, shift = k.operand(INT64), k.operand(INT64)
        key = ((key - origin[0]).cast(UINT64) >> shift[0].cast(UINT64)).cast(INT64)
    k.store(out, 0, (key << k.word(packed)) | position)
    return k.body()


@cache
def _unpack(packed: DType) -> Body:
    k = BodyBuilder()
    position = k.operand(packed)[0] & k.word(packed)
    k.store(k.operand(INT64), 0, position.cast(INT64))
    return k.body()


def _columns(rows: Region, start: int, stop: int) -> Region:
    return rows.moved(start)._replace(shape=(rows.shape[0], stop - start))


def _everywhere(number: Region) -> Operand:
    return number.at._replace(strides=(0, 0))


class _Sorter(Calls):
    """Collects the entries that sort `rows` rows of `length` integers of `dtype`."""

    def __init__(self, table: Table, nodes: Nodes, dtype: DType, rows: int, length: int) -> None:
        super().__init__(table, nodes, dtype)
        self.rows = rows
        self.length = length
        # A merge copies a part that comes from one run alone, as many do if the values are few.
        self.parts = PARTS if length >= PARTS * LONG_PART else 1  # of a piece

    def run(self, launch: Launch) -> None:
        self.entries += self.table.launch(launch._replace(nodes=self.nodes))

    def pieces(self) -> int:
        """Into how many each row is cut, to give every thread about as much. It is a power of two."""
        pieces = 1
        while self.length >= 2 * pieces * SHORTEST_PIECE:
            threads = runtime().threads()
            if self.rows * pieces >= 4 * threads or self.rows * pieces % threads == 0:
                break
            pieces *= 2
        return pieces

    def room(self, pieces: int) -> Region:
        """Rows that can be cut evenly, as they end in the largest key. The result leaves that part out."""
        unit = 1 if pieces == 1 else pieces * self.parts * STREAMS
        padded = self.table.scratch.dense([self.rows, -(-self.length // unit) * unit], self.dtype)
        if padded.shape[1] > self.length:
            self.run(fill(_columns(padded, self.length, padded.shape[1]), 2 ** (self.dtype.bits - 1) - 1))
        return _columns(padded, 0, self.length)

    def sort(self, keys: Region, pieces: int) -> Region:
        """Sort the rows of a `room`. The result may lie elsewhere."""
        width = self.length if pieces == 1 else keys.at.strides[0]
        run = width // pieces
        runs = self.rows * pieces
        self.batch(SORT_ROWS, Walk(keys, run), Value(ROWS), Value(run), count=runs, work=run * SORT_WORK)
        if pieces == 1:
            return keys
        spare = _columns(self.table.scratch.dense([self.rows, width], keys.dtype), 0, self.length)
        stretch = run // (self.parts * STREAMS)
        joined = 2  # pieces in a pair of runs
        while joined <= pieces:
            runs //= 2
            self._merge_pairs(keys, spare, (runs, joined * self.parts), run, stretch)
            keys, spare = spare, keys
            run *= 2
            joined *= 2
        return keys

    def _merge_pairs(self, source: Region, target: Region, extents: tuple[int, int], run: int, stretch: int) -> None:
        """Threads share the first loop, so that is the longer one."""
        pairs, points = extents
        operands = [region.at._replace(strides=(2 * run, 0)) for region in (source, target)]
        operands.append(Operand(NO_MEMORY, 0, 0, (0, 1)))
        launch = Launch(_merge(source.dtype), extents, operands, (run, stretch), trips=stretch)
        self.run(launch if pairs >= points else last_two_swapped(launch))

    def pack(self, keys: Region, packed: Region, bits: int) -> None:
        """`bits` is the room for a position."""
        operands = [keys.at, packed.at, Operand(NO_MEMORY, 0, 0, (0, 1))]
        if keys.dtype is INT64:
            lowest, highest, origin, shift = [_everywhere(self.table.scratch.dense([1], INT64)) for _ in range(4)]
            self.run(Launch(_extremes(), keys.shape, [keys.at, lowest, highest], []))
            self.run(Launch(_fit(), (1, 1), [lowest, highest, origin, shift], [2 ** (63 - bits)]))
            operands += [origin, shift]
        self.run(Launch(_pack(keys.dtype, self.dtype), keys.shape, operands, [bits]))

    def sort_smallest(self, packed: Region, keys: Region, keep: int, mask: int) -> None:
        """Sort at least the first `keep` of each row. A `mask` also settles them."""
        samples = min(self.length // SAMPLE_SPACING, MOST_SAMPLES)
        expected = samples * keep // self.length
        rank = min(expected + min(expected // 2, expected // 8 + 10) + 3, samples - 1)  # a few deviations beyond
        numbers = map(Value, (self.length, keep, samples, rank, mask))
        work = self.length * PASS_WORK + keep * SORT_WORK
        self.batch(SORT_SMALLEST, each(packed), each(keys), *numbers, count=self.rows, work=work)

    def settle(self, packed: Region, keys: Region, mask: int) -> None:
        """Order the int64 keys that were packed alike."""
        numbers = Value(ROWS), Value(packed.at.strides[0]), Value(self.length), Value(mask)
        self.batch(SETTLE_ROWS, each(packed), each(keys), *numbers, count=self.rows, work=self.length * PASS_WORK)


def sort(table: Table, call: Invocation[Sort[Region]]) -> list[Entry] | None:
    keys = call.routine.keys
    if _library() is None:
        return None
    sorter = _Sorter(table, call.nodes, keys.dtype, *keys.shape)
    pieces = sorter.pieces()
    if pieces == 1:
        sorter.sort(keys, pieces)
    else:
        room = sorter.room(pieces)
        sorter.run(copy(keys, room))
        sorter.run(copy(sorter.sort(room, pieces), keys))
    return sorter.entries


def argsort(table: Table, call: Invocation[ArgSort[Region]]) -> list[Entry] | None:
    keys = call.routine.keys
    order = call.routine.order
    rows, length = keys.shape
    keep = order.shape[1]
    if _library() is None or length > LONGEST:
        return None
    is_cut = keys.dtype is INT64  # only the top of a key fits beside its position
    dtype = INT64
    bits = 31  # for a position
    if is_cut:  # in steps of 4, so that a plan serves many lengths
        bits = next((bits for bits in range(4, 31, 4) if length <= 2**bits), bits)
    elif call.routine.bits is not None and keep == length and length <= 2 ** (32 - call.routine.bits):
        dtype = INT32
        bits = 32 - call.routine.bits
    mask = 2**bits - 1

    sorter = _Sorter(table, call.nodes, dtype, rows, length)
    pieces = sorter.pieces()
    selects = length >= 8 * SAMPLE_SPACING and keep * (pieces + 1) <= length
    packed = sorter.room(1 if selects else pieces)
    sorter.pack(keys, packed, bits)
    if selects:
        sorter.sort_smallest(packed, keys, keep, mask if is_cut else 0)
    else:
        packed = sorter.sort(packed, pieces)
        if is_cut:
            sorter.settle(packed, keys, mask)
    sorter.run(Launch(_unpack(dtype), order.shape, [packed.at, order.at], [mask]))
    return sorter.entries


BINDERS: Binders[Table, Entry] = Binders()
BINDERS.add(Sort, KEYS, sort)
BINDERS.add(ArgSort, (INT64,), argsort)
