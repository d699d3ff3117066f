"""Copy a block of y into panels, widening it on the way.

Element (p, j) of the block is y[depth[p] + columns[j]]. It goes to panel j // width, which holds a row of `width`
elements for each p. Both tables repeat their last entry beyond their end: `depth` up to a multiple of GROUP, and
`columns` up to a multiple of the width.
"""

from __future__ import annotations

from functools import cache

from symgraph.device.cpu import native, runs, shuffles
from symgraph.device.cpu.native import Function, Int, Pointer, Variable
from symgraph.device.cpu.printer import Value, lane_numbers
from symgraph.dtype import INT32, DType
from symgraph.kernel.opcodes import AND, LE, LT

GROUP = 8  # rows of y that are read side by side
RUN_WORDS = 4  # where a run's vector is in y and in the panels, its first lane, and the lane after its last


class _Packer(Function):
    """What both ways of packing are given. `spare` has RUN_WORDS for each column."""

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__("pack")
        self.dtype = dtype
        self.y = self.takes_pointer(source)
        self.depth = self.takes_pointer()
        self.k = self.takes_int()
        self.columns = self.takes_pointer()
        self.n = self.takes_int()
        self.panels = self.takes_pointer(dtype)
        self.width = self.takes_int()
        self.pitch = self.takes_int()  # from one panel to the next
        self.spare = self.takes_pointer()

    def widened(self, value: Value) -> Value:
        return self.cast(value, self.dtype)


@cache
def along_rows(source: DType, dtype: DType, lanes: int, stride: int) -> native.Loaded:
    """For a y whose neighbouring columns mostly lie `stride` apart. A vector is loaded in one or more runs of those."""
    f = _Packer(source, dtype)
    end = _list_runs(f, lanes, stride)
    with f.range(0, f.k, GROUP) as first:
        rows = [f.y + f.depth[first + p] for p in range(GROUP)]
        with f.range(0, end, RUN_WORDS) as position:
            offset, place, start, stop = (f.spare[position + word] for word in range(RUN_WORDS))
            target = f.panels + (place + first * f.width)
            is_whole = (stop - start).eq(lanes)
            with f.provided(is_whole):
                for p, row in enumerate(rows):
                    (target + f.width * p).store(f.widened(_whole(f, row + offset, lanes, stride)))
            with f.provided(~is_whole):
                wanted = _lanes_between(f, start * stride, (stop - 1) * stride + 1, lanes * stride)
                earlier = _lanes_between(f, f.number(0), start, lanes)
                with f.range(0, GROUP) as later:
                    run = (f.y + (f.depth[first + later] + offset)).load(lanes * stride, wanted)
                    run = f.shuffle(run, run, range(0, lanes * stride, stride))
                    vector = target + f.width * later
                    vector.store(f.select(earlier, vector.load(lanes), f.widened(run)))
    return native.Loaded(f)


def _whole(f: Function, first: Pointer, lanes: int, stride: int) -> Value:
    return first.load(lanes) if stride == 1 else shuffles.load_spaced(f, first.value, first.dtype, stride, lanes)


def _lanes_between(f: Function, start: Int, stop: Int, lanes: int) -> Value:
    numbers = lane_numbers(lanes, 0, INT32)
    return f.op(AND, f.op(LE, f.cast(start.value, INT32), numbers), f.op(LT, numbers, f.cast(stop.value, INT32)))


def _list_runs(f: _Packer, lanes: int, stride: int) -> Int:
    """Write the runs to `spare`, and return how many words that took. A vector past the end has an empty one."""
    end = Variable(f, 0)
    origin = Variable(f, 0)
    with f.steps(0, f.n, f.width) as panel, f.range(0, f.width, lanes) as within:
        first = panel + within
        place = origin.get() + within
        with f.range(0, (first < f.n).choose((f.n - first).at_most(lanes), 1)) as lane:
            offset = f.columns[first + lane] - lane * stride
            latest = f.spare + (end.get() - lane.eq(0).choose(0, RUN_WORDS))
            with f.provided(lane.eq(0) | latest[0].ne(offset)):
                for word, value in enumerate([offset, place, lane]):
                    f.spare[end.get() + word] = value
                end.set(end.get() + RUN_WORDS)
            f.spare[end.get() - 1] = (first < f.n).choose(lane + 1, 0)
        origin.set(origin.get() + (within + lanes).eq(f.width).choose(f.pitch, 0))
    return end.get()


@cache
def down_columns(source: DType, dtype: DType, lanes: int) -> native.Loaded:
    """For any y. Where a few neighbouring p lie side by side, they are loaded together and transposed."""
    f = _Packer(source, dtype)
    lanes = min(lanes, 32 // dtype.size)  # there are general registers for no more columns
    side = shuffles.GROUP // dtype.size
    with f.range(0, f.k) as p:
        is_dense = (p + side) <= f.k
        for later in range(1, side):
            is_dense &= f.depth[(p + later).at_most(f.k - 1)].eq(f.depth[p] + later)
        f.spare[p] = is_dense.choose(side, 1)

    with f.range(0, (f.n + f.width - 1) // f.width) as panel, f.range(0, f.width, lanes) as within:
        columns = [f.y + f.columns[panel * f.width + within + lane] for lane in range(lanes)]
        origin = f.panels + (panel * f.pitch + within)
        with f.until(0, f.k) as position:
            p = position.get()
            offset = f.depth[p]
            target = origin + p * f.width
            is_dense = f.spare[p].eq(side)
            position.set(p + 1)
            with f.provided(is_dense):
                pieces = [f.widened((column + offset).load(side)) for column in columns]
                for later, row in enumerate(runs.transposed(f, [f.end_to_end(pieces[k::side]) for k in range(side)])):
                    (target + f.width * later).store(row)
                position.set(p + side)
            with f.provided(~is_dense):
                target.store(f.widened(f.gather([(column + offset).value for column in columns], source)))
    return native.Loaded(f)
