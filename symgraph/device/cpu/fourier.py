"""Fourier transforms on the CPU, from the kernels of butterflies.py.

A block of lines is copied into a work array in digit-reversed order, goes through a pass for each factor of the length,
and is copied out. That is a chain, so the block stays in the cache and threads share out the blocks. Lines that are too
long or too few for this are folded into matrices, and a length with a large prime factor becomes a convolution.

It is our own because SciPy's took two to four times as long, and the faster libraries are under the GPL or closed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.device.binders import Binders
from symgraph.device.cpu import butterflies, jit, schedule
from symgraph.device.cpu.table import Entry, Table
from symgraph.dtype import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType
from symgraph.kernel.algorithms.fourier import Fourier
from symgraph.kernel.body import Body, fill_body
from symgraph.kernel.expr import bits
from symgraph.kernel.plan import Invocation, Launch, Nodes, Operand, Region, Rows, Tiling, copy, fill

RADICES = (8, 4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)
MOST_WORK_BYTES = 1 << 18  # of a block's work array, which must stay in the L2 cache
TILE_BYTES = 1 << 14  # blocks of short lines go through the passes together, in the L1 cache
LONGEST_ALONE = 64  # a longer line is folded, unless there are enough to fill half the lanes
SKEW = 8  # elements between lines of our own, so that they do not compete for places in the cache
RUN = 4  # neighbours along a line that are moved together

MoverBody: TypeAlias = Callable[[DType, int, int], Body]
_Scales: TypeAlias = tuple[float, float]  # of the real and the imaginary parts

_COMPLEX = {FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}


def radices(n: int) -> list[int] | None:
    """Factors of n that have butterflies. None if it has a larger prime one."""
    found = []
    for radix in RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    if 2 in found and 8 in found:
        found.remove(2)
        found[:1] = [4, 4]
    return sorted(found, reverse=True) if n == 1 else None


def _roots(numerators: np.ndarray, n: int) -> np.ndarray:
    """exp(-2 pi i k / n) for integers k. The angle is measured from the nearest axis, so those on one are exact."""
    quarters, rest = np.divmod(4 * numerators + n // 2, n)
    turns = np.array([1, -1j, -1, 1j])[quarters % 4]
    return np.asarray(turns * np.exp(-0.5j * np.pi * ((rest - n // 2) / n)))


def _as_floats(numbers: np.ndarray, part: DType) -> np.ndarray:
    return np.stack([numbers.real, numbers.imag], -1).astype(part.numpy)


@lru_cache(64)
def _twiddles(radix: int, length: int, part: DType) -> np.ndarray:
    """For a pass that joins `radix` transforms of this length."""
    return _as_floats(_roots(np.outer(np.arange(length), np.arange(1, radix)), radix * length), part)


def _digit_reversed(factors: Sequence[int]) -> np.ndarray:
    """Where each element of a line goes, for passes in the order of `factors`."""
    return np.arange(math.prod(factors)).reshape(factors[::-1]).T.ravel()


# Regions, whose last axis runs along the lines


def _with(region: Region, shape: Sequence[int], strides: Sequence[int]) -> Region:
    return Region(region.at._replace(strides=tuple(strides)), tuple(shape), region.dtype)


def _cut(lines: Region, start: int, stop: int, step: int = 1) -> Region:
    *batch, along = lines.at.strides
    return _with(lines.moved(start * along), (*lines.shape[:-1], len(range(start, stop, step))), (*batch, step * along))


def _folded(lines: Region, rows: int) -> Region:
    """Each line as a matrix in C order."""
    *batch, along = lines.at.strides
    columns = lines.shape[-1] // rows
    return _with(lines, (*lines.shape[:-1], rows, columns), (*batch, columns * along, along))


def _repeated(table: Region, like: Region) -> Region:
    extra = len(like.shape) - len(table.shape)
    return _with(table, like.shape, (*[0] * extra, *table.at.strides))


def _in_pairs(lines: Region) -> Region | None:
    """Real lines as complex ones of half the length, if they lie so that they can be."""
    *batch, along = lines.at.strides
    if along != 1 or lines.at.slot or any(number % 2 for number in (lines.at.offset, *batch)):
        return None
    at = lines.at._replace(offset=lines.at.offset // 2, strides=(*[stride // 2 for stride in batch], 1))
    return Region(at, (*lines.shape[:-1], lines.shape[-1] // 2), _COMPLEX[lines.dtype])


class _Scaling(NamedTuple):
    """Passes only go forwards. The other way is the conjugate of the transform of the conjugate."""

    conjugates_input: bool
    conjugates_output: bool
    scale: float


def _scaling(sign: int, scale: float = 1) -> _Scaling:
    return _Scaling(sign > 0, sign > 0, scale)


class _Blocks:
    """How the lines of some arrays are taken in blocks. The last along the lanes' axis overlaps the one before."""

    def __init__(self, source: Region, most_lanes: int) -> None:
        self.batch = source.shape[:-1]
        strides = source.at.strides
        self.axis = min(range(len(self.batch)), key=lambda k: (-min(self.batch[k], most_lanes), abs(strides[k])))
        self.lanes = min(self.batch[self.axis], most_lanes)

    def starts(self, lines: Region) -> np.ndarray:
        """The offset of each block's first element."""
        offsets = np.zeros((), "int64")
        for axis, size in enumerate(self.batch):
            step = self.lanes if axis == self.axis else 1
            offsets = np.add.outer(offsets, np.minimum(np.arange(0, size, step), size - step) * lines.at.strides[axis])
        return offsets.ravel()


class _Chain:
    """The launches that take blocks of lines of length n through a work array."""

    def __init__(self, table: Table, nodes: Nodes, source: Region, n: int, lanes: int) -> None:
        self.table = table
        self.nodes = nodes
        self.part = source.dtype.part
        self.n = n
        self.lanes = lanes
        self.factors = radices(n) or []
        self.blocks = _Blocks(source, lanes)
        self.rows = len(self.blocks.starts(source))
        self.row_size = n * 2 * lanes
        self.launches: list[Launch] = []

        step = schedule.chunk_rows(self.rows, 20 * (len(self.factors) + 2) * self.rows * n * lanes)
        self.tiling = Tiling(min(step, max(1, TILE_BYTES // (self.row_size * self.part.size))), step)
        room = table.scratch.dense([-(-self.rows // step) * self.tiling.rows, self.row_size], self.part)
        self.work = room.at._replace(slot=table.own_slot)
        if self.blocks.lanes < lanes:  # what the idle lanes hold might be slow to compute with
            self._add(fill_body(self.part), (self.row_size,), [self.work], [0])

    def _add(self, body: Body, extents: Sequence[int], operands: list[Operand], words: Sequence[int]) -> None:
        self.launches.append(Launch(body, (self.rows, *extents), operands, words, self.nodes))

    def _by_point(self, values: np.ndarray) -> Operand:
        at = self.table.constant(values).at
        return at._replace(strides=(0, at.strides[0], 0))

    def _starts(self, lines: Region) -> Operand:
        return self.table.constant(self.blocks.starts(lines)).at._replace(strides=(1, 0, 0))

    def _runs(self, lines: Region, count: int, longest: int) -> np.ndarray:
        """The first `count` positions, with a row for each point. The last run overlaps the one before."""
        is_whole = lines.at.strides[-1] == 1 and self.blocks.lanes == self.lanes and count >= longest
        run = longest if is_whole else 1
        return np.add.outer(np.minimum(np.arange(0, count, run), count - run), np.arange(run))

    def _move(
        self,
        body: Body,
        lines: Region,
        sides: list[np.ndarray],
        order: np.ndarray,
        scales: _Scales,
        more: list[Operand],
    ) -> None:
        """`sides` are runs of positions along the lines, and `order` gives the place of each in the work array."""
        offsets = []
        for runs in sides:
            offsets += [runs[:, :1] * lines.at.strides[-1], order[runs % self.n] * 2 * self.lanes]
        operands = [
            lines.at._replace(strides=(0, 0, lines.at.strides[self.blocks.axis])),
            self.work._replace(strides=(self.row_size, 0, 1)),
            self._starts(lines),
            self._by_point(np.hstack(offsets)),
        ]
        words = [bits(scale, self.part) for scale in scales[: body.words]]
        self._add(body, (len(sides[0]), self.blocks.lanes), operands + more, words)

    def _move_half_spectra(self, body: MoverBody, lines: Region, order: np.ndarray, scales: _Scales) -> None:
        low = self._runs(lines, self.n // 2 + 1, RUN // 2)
        factors = self._by_point(_as_floats(-1j * _roots(low, 2 * self.n), self.part))
        sides = [low, self.n - low[:, ::-1]]
        self._move(body(lines.dtype, self.lanes, low.shape[1]), lines, sides, order, scales, [factors])

    def load(self, lines: Region, conjugates: bool) -> None:
        """Lines that are longer than n are half spectra."""
        order = _digit_reversed(self.factors)
        scales = (1, -1 if conjugates else 1)
        if lines.shape[-1] > self.n:
            self._move_half_spectra(butterflies.load_half_spectrum, lines, order, scales)
            return
        runs = self._runs(lines, self.n, RUN)
        self._move(butterflies.load(lines.dtype, self.lanes, runs.shape[1]), lines, [runs], order, scales, [])

    def passes(self) -> None:
        element = 2 * self.lanes
        length = 1
        for radix in self.factors:
            work = self.work._replace(strides=(self.row_size, radix * length * element, element, 1))
            twiddles = self.table.constant(_twiddles(radix, length, self.part)).at
            operands = [work, twiddles._replace(strides=(0, 0, twiddles.strides[0], 0))]
            body = butterflies.butterfly(self.part, self.lanes, radix)
            self._add(body, (self.n // (radix * length), length, self.lanes), operands, [length * element])
            length *= radix

    def store(self, lines: Region, conjugates: bool, scale: float, factors: Region | None) -> None:
        """Lines that are longer than n are half spectra."""
        order = np.arange(self.n)
        scales = (scale, -scale if conjugates else scale)
        if lines.shape[-1] > self.n:
            self._move_half_spectra(butterflies.store_half_spectrum, lines, order, (scales[0] / 2, scales[1] / 2))
            return
        runs = self._runs(lines, lines.shape[-1], RUN)
        body: MoverBody = butterflies.store
        more = []
        if factors is not None:
            body = butterflies.store_product
            strides = factors.at.strides
            more.append(factors.at._replace(strides=(0, 0, strides[self.blocks.axis])))
            more += [self._starts(factors), self._by_point(runs * strides[-1])]
        self._move(body(lines.dtype, self.lanes, runs.shape[1]), lines, [runs], order, scales, more)

    def entries(self) -> list[Entry]:
        private = [(self.work.slot, self.row_size)]
        return self.table.chain(Rows(self.rows, self.tiling, self.launches, private, self.nodes))


class _Transforms:
    """Collects the entries of one call."""

    def __init__(self, table: Table, nodes: Nodes, part: DType) -> None:
        self.table = table
        self.nodes = nodes
        self.dtype = _COMPLEX[part]
        self.lanes = max(8, jit.host().register_bits // part.bits)
        self.entries: list[Entry] = []

    def launch(self, body: Body, *regions: Region) -> None:
        self.run(Launch(body, regions[-1].shape, [region.at for region in regions], [], self.nodes))

    def run(self, launch: Launch) -> None:
        if 0 not in launch.extents:
            self.entries += self.table.launch(launch)

    def room(self, like: Region, length: int, dtype: DType | None = None) -> Region:
        return self.table.scratch.dense((*like.shape[:-1], length), dtype or self.dtype)

    def copied(self, source: Region, target: Region) -> Region:
        self.run(copy(source, target, self.nodes))
        return target

    def resized(self, lines: Region, length: int) -> Region:
        if lines.shape[-1] >= length:
            return _cut(lines, 0, length)
        padded = self.room(lines, length, lines.dtype)
        self.copied(lines, _cut(padded, 0, lines.shape[-1]))
        self.run(fill(_cut(padded, lines.shape[-1], length), 0, self.nodes))
        return padded

    def fits(self, lines: Region, n: int) -> bool:
        """Whether transforms of length n, one for each of the lines, are best done in one chain."""
        is_filled = 2 * max(lines.shape[:-1]) >= self.lanes or n <= LONGEST_ALONE
        return is_filled and n * self.lanes * self.dtype.size <= MOST_WORK_BYTES and radices(n) is not None

    def chain(self, x: Region, out: Region, n: int, scaling: _Scaling, factors: Region | None = None) -> None:
        chain = _Chain(self.table, self.nodes, x, n, self.lanes)
        chain.load(x, scaling.conjugates_input)
        chain.passes()
        chain.store(out, scaling.conjugates_output, scaling.scale, factors)
        self.entries += chain.entries()

    def from_real(self, x: Region, out: Region, sign: int, scale: float) -> None:
        half, is_odd = divmod(x.shape[-1], 2)
        if is_odd:
            self.transform(x, out, _scaling(sign, scale))
            return
        pairs = _in_pairs(x) or _in_pairs(self.copied(x, self.room(x, 2 * half, x.dtype)))
        assert pairs is not None
        if self.fits(x, half):
            self.chain(pairs, out, half, _Scaling(False, sign > 0, scale))
            return
        tangled = self.room(x, half + 1)
        self.transform(pairs, _cut(tangled, 0, half), _scaling(sign, scale / 2))
        self.copied(_cut(tangled, 0, 1), _cut(tangled, half, half + 1))
        self.untangle(tangled, _cut(tangled, half, -1, -1), _untangling(half, sign, -1j, self.dtype), out)

    def to_real(self, x: Region, out: Region, sign: int, scale: float) -> None:
        """The imaginary parts of the first and the last frequency must not even add a rounding error."""
        n = out.shape[-1]
        half = n // 2
        if n % 2:
            whole = self.room(x, n)
            self.launch(butterflies.real_part(self.dtype), _cut(x, 0, 1), _cut(whole, 0, 1))
            self.copied(_cut(x, 1, half + 1), _cut(whole, 1, half + 1))
            self.launch(butterflies.conjugation(self.dtype), _cut(x, half, 0, -1), _cut(whole, half + 1, n))
            self.transform(whole, out, _scaling(sign, scale))
            return
        target = out if _in_pairs(out) else self.room(out, n, out.dtype)
        pairs = _in_pairs(target)
        assert pairs is not None
        if self.fits(x, half):
            self.chain(x, pairs, half, _Scaling(sign > 0, True, scale))
        else:
            ends = self.room(x, 2)
            tangled = self.room(x, half)
            factors = _untangling(half, sign, 1j, self.dtype)
            self.launch(butterflies.real_part(self.dtype), _cut(x, 0, half + 1, half), ends)
            self.untangle(_cut(ends, 0, 1), _cut(ends, 1, 2), factors, _cut(tangled, 0, 1))
            self.untangle(_cut(x, 1, half), _cut(x, half - 1, 0, -1), factors[1:], _cut(tangled, 1, half))
            self.transform(tangled, pairs, _scaling(sign, scale))
        if target is not out:
            self.copied(target, out)

    def untangle(self, lines: Region, mirrored: Region, factors: np.ndarray, out: Region) -> None:
        table = _repeated(self.table.constant(factors), out)
        self.launch(butterflies.untangling(self.dtype), lines, mirrored, table, out)

    def transform(self, x: Region, out: Region, scaling: _Scaling, factors: Region | None = None) -> None:
        """As many results as `out` holds, or their real parts. `factors` multiply them before the output's scaling."""
        n = x.shape[-1]
        if self.fits(x, n):
            self.chain(x, out, n, scaling, factors)
        elif radices(n) is None:
            assert factors is None
            self.by_convolution(x, out, scaling)
        elif out.shape[-1] < n:
            whole = self.room(x, n)
            self.by_folding(x, whole, scaling, factors)
            self.copied(_cut(whole, 0, out.shape[-1]), out)
        else:
            self.by_folding(x, out, scaling, factors)

    def by_folding(self, x: Region, out: Region, scaling: _Scaling, factors: Region | None) -> None:
        """Transform the columns of each line as a matrix, and then its rows, which become the result's columns."""
        n = x.shape[-1]
        rows = next(size for size in range(math.isqrt(n), 1, -1) if n % size == 0)
        columns = n // rows
        between = _folded(self.room(x, n), rows)
        twiddles = self.table.constant(_folding_twiddles(rows, columns, self.dtype))
        first = _Scaling(scaling.conjugates_input, False, 1)
        by_column = [each.transposed() for each in (_folded(x, rows), between, _repeated(twiddles, between))]
        self.transform(by_column[0], by_column[1], first, by_column[2])
        turned = None if factors is None else _folded(factors, columns).transposed()
        self.transform(between, _folded(out, columns).transposed(), scaling._replace(conjugates_input=False), turned)

    def by_convolution(self, x: Region, out: Region, scaling: _Scaling) -> None:
        """Bluestein's algorithm: jk is (j**2 + k**2 - (k - j)**2) / 2."""
        n = x.shape[-1]
        wanted = out.shape[-1]
        chirp, response = _chirp(n, wanted, 1 if scaling.conjugates_input else -1, self.dtype)
        length = len(response)
        padded = _cut(self.room(x, length + SKEW), 0, length)
        chirps = _repeated(self.table.constant(chirp), x)
        self.launch(butterflies.product(x.dtype, self.dtype), x, chirps, _cut(padded, 0, n))
        self.run(fill(_cut(padded, n, length), 0, self.nodes))
        spectrum = _cut(self.room(x, length + SKEW), 0, length)
        self.transform(padded, spectrum, _scaling(-1), _repeated(self.table.constant(response), spectrum))
        last = np.zeros(length, chirp.dtype)
        last[:n] = chirp.conj()  # it is applied before the conjugation that ends a backward transform
        self.transform(spectrum, out, _scaling(1, scaling.scale / length), _repeated(self.table.constant(last), padded))


@lru_cache(4)
def _untangling(half: int, sign: int, turn: complex, dtype: DType) -> np.ndarray:
    return np.asarray(turn * _roots(-sign * np.arange(half + 1), 2 * half), dtype.numpy)


@lru_cache(4)
def _folding_twiddles(rows: int, columns: int, dtype: DType) -> np.ndarray:
    return _roots(np.outer(np.arange(rows), np.arange(columns)), rows * columns).astype(dtype.numpy)


@lru_cache(4)
def _chirp(n: int, wanted: int, sign: int, dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    """exp(sign * pi i j**2 / n), and the spectrum of the filter that gives the first `wanted` results."""
    chirp = _roots(-sign * np.arange(n) ** 2 % (2 * n), 2 * n)
    least = n + wanted - 1
    length = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
    taps = np.zeros(length, chirp.dtype)
    taps[:wanted] = chirp[:wanted]
    taps[: length - n : -1] = chirp[1:]
    return chirp.astype(dtype.numpy), np.fft.fft(taps.conj()).astype(dtype.numpy)


def _settled(region: Region) -> Region:
    """With true ints for sizes that may be formulas, since tables are made from them."""
    return _with(region, [int(size) for size in region.shape], [int(stride) for stride in region.at.strides])


def _joined(x: Region, out: Region) -> tuple[Region, Region]:
    """With one batch axis, if that is possible for both."""
    outer, inner, _ = x.shape
    if any(lines.at.strides[0] != inner * lines.at.strides[1] for lines in (x, out)):
        return x, out
    x, out = [_with(lines, (outer * inner, lines.shape[-1]), lines.at.strides[1:]) for lines in (x, out)]
    return x, out


def fourier(table: Table, call: Invocation[Fourier[Region]]) -> list[Entry]:
    routine = call.routine
    x, out = _joined(_settled(routine.x), _settled(routine.out))
    n = int(routine.signal.shape[-1])
    scale = n**-routine.power
    transforms = _Transforms(table, call.nodes, out.dtype.part)
    if not out.dtype.is_complex:
        transforms.to_real(transforms.resized(x, n // 2 + 1), out, routine.sign, scale)
    elif not x.dtype.is_complex:
        transforms.from_real(transforms.resized(x, n), out, routine.sign, scale)
    else:
        transforms.transform(transforms.resized(x, n), out, _scaling(routine.sign, scale))
    return transforms.entries


BINDERS: Binders[Table, Entry] = Binders()
BINDERS.add(Fourier, (*_COMPLEX, *_COMPLEX.values()), fourier)
