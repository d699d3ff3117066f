"""Attention and its gradients, in tiles, so that the scores are never stored (Dao and others, 2022).

One kernel serves all of it. Its lanes are neighbouring rows of the scores. They walk along the columns a block at a
time: they form the products, apply a formula to those, and add the results times some matrix to their totals. For a
sum down the columns the scores are transposed, and so are formed a second time. That needs no atomic additions.

Where the operands were widened from halves and the weights may be rounded, a `TensorSweep` takes that kernel's place.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims
from symgraph.dtype import FLOAT32, INT32, INT64, DType
from symgraph.kernel.algorithms import tensor_sweep
from symgraph.kernel.algorithms.stacked_products import stacked_product
from symgraph.kernel.algorithms.stacks import turned
from symgraph.kernel.algorithms.tensor_sweep import TensorSweep, formula_body
from symgraph.kernel.algorithms.unwidening import Scaled, scaled_halves_of, widen
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, along, call, const, fma, index, minimum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Call
from symgraph.kernel.view import View

Formula: TypeAlias = Callable[[Sequence[Expr]], Expr]  # of one element of each product, and then of each extra

BLOCK = 48  # columns; a whole number of tiles
WARP = 32
MOST_WARPS = 4096
FEWEST_COLUMNS = 32  # with fewer, the scores take no more room than the operands
FEWEST_ON_GPUS = 2**22  # scores. Below this the library's products are worth the memory.
FEWEST_FOR_TENSOR_CORES = 16  # rows, and columns

# A score is masked if the mask alone takes it below HIDDEN, in a row where it leaves another above VISIBLE.
HIDDEN = -1e8
VISIBLE = -1e7


class Scores(NamedTuple):
    """What formulas are applied to. All have the rank of `shape`, and are repeated along axes of size 1.

    A pair of `factors`, (..., rows, depth) and (..., columns, depth), stands for its product. `mask`, if there is one,
    is the formula of the softmax's argument, and every sum is unchanged without the scores that it hides.
    """

    shape: Dims
    factors: Sequence[tuple[View, View]]
    extras: Sequence[View]
    mask: Formula | None
    mask_extras: Sequence[int] = ()  # the positions of those that it reads
    rounding: DType | None = None  # halves to which a formula's values may be rounded

    @property
    def dtype(self) -> DType:
        """That of the products and the sums."""
        return self.factors[0][0].dtype.compute

    def transposed(self) -> Scores:
        *batch, rows, columns = self.shape
        factors = [(right, left) for left, right in self.factors]
        return Scores((*batch, columns, rows), factors, [turned(x) for x in self.extras], None, (), self.rounding)


class Sum(NamedTuple):
    """formula(scores) @ matrix, or if it is `down` the columns, formula(scores)' @ matrix."""

    formula: Formula
    matrix: View
    down: bool = False


class Softmax(NamedTuple):
    """The result of attention. Each weight is exp(score - top) * scale."""

    out: View
    top: View
    scale: View


def _lanes(ctx: Lowering, dtype: DType) -> int:
    return 2 * ctx.target.vector_bytes // dtype.size if ctx.target.vectorises else WARP


def _in_tiles(ctx: Lowering, scores: Scores) -> Dim:
    """1 for the sizes that go in tiles, and 0 for those of which the scores are stored."""
    *_, rows, columns = scores.shape
    lanes = _lanes(ctx, scores.dtype)
    fewest = FEWEST_ON_GPUS if ctx.target.fine_grained else 1
    sizes = (lanes, rows), (max(lanes, FEWEST_COLUMNS), columns), (fewest, dim.product(scores.shape))
    return dim.product(dim.at_most(least, size) for least, size in sizes)


def attend(ctx: Lowering, scores: Scores, formula: Formula, values: View) -> Softmax:
    """softmax(formula(scores)) @ values"""
    leading = scores.shape[:-1]
    result = Softmax(*[ctx.empty((*leading, width), scores.dtype) for width in (values.shape[-1], 1, 1)])
    halves = _in_halves(ctx, scores, [Sum(formula, values)])
    if halves is None:
        _attend_in_general(ctx, scores._replace(rounding=None), formula, values, result)
        return result
    with ctx.only_if(halves.fit):
        reach = _reach(ctx, halves.scores, tensor_sweep.ROWS)
        _sweep_on_tensor_cores(ctx, halves.scores, reach, halves.sums, result, softmax=True)
    with ctx.only_if(dim.equal(halves.fit, 0)):
        wide_scores, [(wide_formula, wide_values, _)] = halves.widened(ctx)
        _attend_in_general(ctx, wide_scores, wide_formula, wide_values, result)
    [out] = halves.rescaled(ctx, [result.out])
    return result._replace(out=out)


def _attend_in_general(ctx: Lowering, scores: Scores, formula: Formula, values: View, result: Softmax) -> None:
    in_tiles = _in_tiles(ctx, scores)
    with ctx.only_if(in_tiles):
        _attend_in_tiles(ctx, scores, formula, values, result)
    with ctx.only_if(dim.equal(in_tiles, 0)):
        _attend_at_once(ctx, scores, formula, values, result)


def add_up(ctx: Lowering, scores: Scores, sums: Sequence[Sum]) -> list[View]:
    """The value of each sum."""
    *batch, rows, columns = scores.shape
    results = [
        ctx.empty((*batch, columns if each.down else rows, each.matrix.shape[-1]), scores.dtype) for each in sums
    ]
    halves = _in_halves(ctx, scores, sums)
    if halves is None:
        _add_up_in_general(ctx, scores._replace(rounding=None), sums, results)
        return results
    with ctx.only_if(halves.fit):
        _add_up_by_sweeps(ctx, halves.scores, halves.sums, results, _sweep_on_tensor_cores, tensor_sweep.ROWS)
    with ctx.only_if(dim.equal(halves.fit, 0)):
        _add_up_in_general(ctx, *halves.widened(ctx), results)
    return halves.rescaled(ctx, results)


def _add_up_in_general(ctx: Lowering, scores: Scores, sums: Sequence[Sum], results: Sequence[View]) -> None:
    in_tiles = _in_tiles(ctx, scores)
    with ctx.only_if(in_tiles):
        _add_up_by_sweeps(ctx, scores, sums, results, _add_up_in_tiles, _lanes(ctx, scores.dtype))
    with ctx.only_if(dim.equal(in_tiles, 0)):
        operands = _stored(ctx, scores)
        terms = {each.formula: _rounded(ctx, scores, _applied(ctx, scores, each.formula, operands)) for each in sums}
        for each, out in zip(sums, results, strict=True):
            stacked_product(ctx, turned(terms[each.formula]) if each.down else terms[each.formula], each.matrix, out)


def _add_up_by_sweeps(
    ctx: Lowering,
    scores: Scores,
    sums: Sequence[Sum],
    results: Sequence[View],
    sweep: Callable[[Lowering, Scores, _Reach | None, Sequence[Sum], Sequence[View]], None],
    height: int,
) -> None:
    """One sweep along the rows and one down the columns, in blocks of `height`."""
    reach = _reach(ctx, scores, height)
    if along_rows := [k for k, each in enumerate(sums) if not each.down]:
        sweep(ctx, scores, reach, [sums[k] for k in along_rows], [results[k] for k in along_rows])
    if down := [k for k, each in enumerate(sums) if each.down]:
        reach = _transposed_reach(ctx, scores, reach, height)
        sweep(ctx, scores.transposed(), reach, [sums[k] for k in down], [results[k] for k in down])


# On tensor cores


class _Halves(NamedTuple):
    """The same work on the halves that its operands were made of. Each sum then lacks its scale, if it has one."""

    scores: Scores
    sums: Sequence[Sum]
    scales: Sequence[View | None]
    fit: Dim  # 1 for the sizes that a `TensorSweep` takes

    def widened(self, ctx: Lowering) -> tuple[Scores, list[Sum]]:
        factors = [(widen(ctx, left, FLOAT32), widen(ctx, right, FLOAT32)) for left, right in self.scores.factors]
        sums = [each._replace(matrix=widen(ctx, each.matrix, FLOAT32)) for each in self.sums]
        return self.scores._replace(factors=factors), sums

    def rescaled(self, ctx: Lowering, results: Sequence[View]) -> list[View]:
        def times(x: View, scale: View | None) -> View:
            return x if scale is None else ctx.map(x.shape, lambda *i: x[i] * scale[()])

        return list(map(times, results, self.scales))


def _in_halves(ctx: Lowering, scores: Scores, sums: Sequence[Sum]) -> _Halves | None:
    """None unless the target can make use of that."""
    half = scores.rounding
    if half not in ctx.target.tensor_cores or not ctx.target.supports(TensorSweep, scores.dtype):
        return None
    if len(scores.factors) > tensor_sweep.MOST_PAIRS or any(x.dtype.is_complex for x in scores.extras):
        return None
    operands = [*[x for pair in scores.factors for x in pair], *[each.matrix for each in sums]]
    found = [x for x in map(partial(scaled_halves_of, ctx), operands) if x is not None and x.halves.dtype is half]
    if len(found) < len(operands):
        return None
    sides: list[Scaled] = found[: 2 * len(scores.factors)]
    matrices = found[len(sides) :]

    # The factors' scales become the first extras, by which every formula multiplies the products.
    scales = [(k // 2, side.scale) for k, side in enumerate(sides) if side.scale is not None]

    @cache
    def scaling(formula: Formula) -> Formula:
        def scaled(arguments: Sequence[Expr]) -> Expr:
            products = list(arguments[: len(scores.factors)])
            others = arguments[len(products) :]
            for (pair, _), scale in zip(scales, others, strict=False):
                products[pair] *= scale
            return formula([*products, *others[len(scales) :]])

        return scaled

    narrow = scores._replace(
        factors=[(left.halves, right.halves) for left, right in zip(sides[::2], sides[1::2], strict=True)],
        extras=[*[scale.broadcast([1] * len(scores.shape)) for _, scale in scales], *scores.extras],
        mask=scores.mask and scaling(scores.mask),
        mask_extras=[len(scales) + k for k in scores.mask_extras],
    )
    narrow_sums = [Sum(scaling(each.formula), x.halves, each.down) for each, x in zip(sums, matrices, strict=True)]
    conditions = [dim.at_most(FEWEST_FOR_TENSOR_CORES, size) for size in scores.shape[-2:]]
    for width in {ctx.facts.find(x.shape[-1]): None for x in operands}:
        conditions += dim.at_most(1, width), dim.at_most(width, tensor_sweep.MOST_DEPTH)
    return _Halves(narrow, narrow_sums, [x.scale for x in matrices], dim.product(conditions))


def _sweep_on_tensor_cores(
    ctx: Lowering,
    scores: Scores,
    reach: _Reach | None,
    sums: Sequence[Sum],
    results: Sequence[View],
    softmax: bool = False,
) -> None:
    *batch, rows, columns = scores.shape
    walked: dict[Hashable, View] = {}

    def position(x: View) -> int:
        """Among the arrays that pass through the device's shared memory, where equal ones do so once."""
        key = x.buffer.root, x.access.flat(), ctx.facts.find(x.shape[-1])
        walked.setdefault(key, x.broadcast((*batch, columns, x.shape[-1])))
        return list(walked).index(key)

    rights = tuple([position(right) for _, right in scores.factors])
    matrices = tuple([position(each.matrix) for each in sums])
    dtypes = [*[FLOAT32 for _ in scores.factors], *[x.dtype for x in scores.extras]]
    blocks = *batch, dim.ceil_div(rows, tensor_sweep.ROWS), 1
    routine = TensorSweep(
        lefts=[left.broadcast((*batch, rows, left.shape[-1])) for left, _ in scores.factors],
        walked=list(walked.values()),
        extras=[x.broadcast(scores.shape) for x in scores.extras],
        reach=[x.shuffle([*range(x.ndim), "x"]).broadcast(blocks) for x in reach or ()],
        results=list(results),
        rights=rights,
        matrices=matrices,
        formulas=tuple([formula_body(each.formula, dtypes) for each in sums]),
        softmax=softmax,
    )
    ctx.steps.append(Call(routine, ctx.node))


# All at once


def _stored(ctx: Lowering, scores: Scores) -> list[View]:
    return [*[stacked_product(ctx, left, turned(right)) for left, right in scores.factors], *scores.extras]


def _applied(ctx: Lowering, scores: Scores, formula: Formula, operands: Sequence[View]) -> View:
    return ctx.map(scores.shape, lambda *i: formula([x.element(i) for x in operands]))


def _rounded(ctx: Lowering, scores: Scores, terms: View) -> View:
    """So that their product with a matrix of halves can run on tensor cores, where that is allowed."""
    half = scores.rounding
    return terms if half is None else ctx.map(terms.shape, lambda *i: terms[i].cast(half).cast(terms.dtype))


def _attend_at_once(ctx: Lowering, scores: Scores, formula: Formula, values: View, result: Softmax) -> None:
    x = _applied(ctx, scores, formula, _stored(ctx, scores))
    last = [x.ndim - 1]
    top = ctx.reduce(x.shape, last, "maximum", lambda *i: x[i], keepdims=True)
    powers = ctx.map(x.shape, lambda *i: call("decay", x[i] - top.element(i)))
    total = ctx.reduce(x.shape, last, "add", lambda *i: powers[i], keepdims=True)
    ctx.assign(result.top, top)
    ctx.assign(result.scale, ctx.map(total.shape, lambda *i: 1 / total[i]))
    weights = ctx.map(x.shape, lambda *i: powers[i] * (1 / total.element(i)))
    stacked_product(ctx, _rounded(ctx, scores, weights), values, result.out)


# What a mask hides


class _Reach(NamedTuple):
    """For each block of rows, the first column that any of them sees, and the one after the last.

    An axis along which the mask is repeated has size 1.
    """

    start: View
    stop: View


def _reach(ctx: Lowering, scores: Scores, height: int) -> _Reach | None:
    mask = scores.mask
    sizes = zip(scores.shape, *[scores.extras[k].shape for k in scores.mask_extras], strict=True)
    shape = [whole if any(size != 1 for size in own) else 1 for whole, *own in sizes]
    if mask is None or shape[-1] == 1:
        return None
    *batch, rows, columns = shape
    across = [len(shape) - 1]

    def floor(*i: Expr) -> Expr:
        return mask([*[const(0, scores.dtype) for _ in scores.factors], *[x.element(i) for x in scores.extras]])

    def unless_hidden(i: Sequence[Expr], value: Expr) -> Expr:
        return where(floor(*i) <= HIDDEN, 0, value.cast(INT32))

    sees_any = ctx.reduce(shape, across, "maximum", lambda *i: (floor(*i) > VISIBLE).cast(INT32))
    stop = ctx.reduce(shape, across, "maximum", lambda *i: unless_hidden(i, i[-1] + 1))
    from_end = ctx.reduce(shape, across, "maximum", lambda *i: unless_hidden(i, index(columns) - i[-1]))

    lanes = height if rows != 1 else 1

    def by_blocks(x: View) -> View:
        def element(*i: Expr) -> Expr:
            row = *i[:-2], minimum(i[-2] * lanes + i[-1], index(rows - 1))
            return where(sees_any[row].ne(0), x[row].cast(INT64), index(columns))

        return ctx.reduce((*batch, dim.ceil_div(rows, lanes), lanes), [x.ndim], "maximum", element)

    from_end = by_blocks(from_end)
    return _Reach(ctx.map(from_end.shape, lambda *i: index(columns) - from_end[i]), by_blocks(stop))


def _transposed_reach(ctx: Lowering, scores: Scores, reach: _Reach | None, lanes: int) -> _Reach | None:
    """For each block of columns, the rows of the blocks that see any of it."""
    if reach is None:
        return None
    *_, rows, columns = scores.shape
    *batch, row_blocks = reach.start.shape
    height = rows if row_blocks == 1 else lanes
    shape = *batch, dim.ceil_div(columns, lanes), row_blocks

    def if_seen(i: Sequence[Expr], value: Expr, otherwise: Dim) -> Expr:
        first = i[-2] * lanes
        start, stop = (x[*i[:-2], i[-1]] for x in reach)
        return where((start < first + lanes) & (first < stop), minimum(value, index(rows)), index(otherwise))

    start = ctx.reduce(shape, [len(batch) + 1], "minimum", lambda *i: if_seen(i, i[-1] * height, rows))
    return _Reach(start, ctx.reduce(shape, [len(batch) + 1], "maximum", lambda *i: if_seen(i, (i[-1] + 1) * height, 0)))


# In tiles


class _Sweep:
    """Writes the kernel. A *worker* is a row of its points, and takes one block of rows after another.

    The last block overlaps the one before, rather than overhang. Scratch arrays have a line of lanes for each index.
    """

    def __init__(self, ctx: Lowering, scores: Scores, reach: _Reach | None) -> None:
        self.ctx = ctx
        self.scores = scores
        self.reach = reach
        self.lanes = _lanes(ctx, scores.dtype)
        self.tile = 6 if ctx.target.vectorises and ctx.target.vector_bytes < 64 else 8  # sums that fit the registers
        self.blocks = dim.ceil_div(scores.shape[-2], self.lanes)
        self.items = dim.product(scores.shape[:-2]) * self.blocks
        self.workers = dim.minimum(self.items, MOST_WARPS if ctx.target.fine_grained else 4 * ctx.target.threads)
        self.lefts = [self.scratch(left.shape[-1]) for left, _ in scores.factors]
        self.products = [self.scratch(BLOCK) for _ in scores.factors]

    def scratch(self, lines: Dim) -> View:
        return self.ctx.empty((self.workers, lines, self.lanes), self.scores.dtype)

    def totals_for(self, matrix: View) -> View:
        return self.scratch(dim.ceil_div(matrix.shape[-1], self.tile) * self.tile)

    def read(self, scratch: View, line: Expr) -> Expr:
        return self.k.read(scratch, (self.worker, line, self.lane))

    def write(self, scratch: View, line: Expr, value: Expr) -> None:
        self.k.store(scratch, (self.worker, line, self.lane), value)

    def by_lanes(self, x: View) -> View:
        """With the axis of rows as two: the block's first, and the lane."""
        rank = x.ndim
        x = x.broadcast((*self.scores.shape[:-1], x.shape[-1]))
        row = along(rank - 2).plus(along(rank - 1))
        return x.reindex((*x.shape[:-1], self.lanes, x.shape[-1]), [*map(along, range(rank - 2)), row, along(rank)])

    def in_row(self, x: View, column: Expr) -> Expr:
        """The element of each lane's own row."""
        return self.by_lanes(x)[*self.batch, self.first_row, self.lane, column]

    @contextmanager
    def each_block_of_rows(self, totals: Sequence[View]) -> Iterator[Builder]:
        *batch, rows, columns = self.scores.shape
        depth = sum([x.shape[1] for x in (*self.lefts, *totals)])
        share = dim.ceil_div(self.items, self.workers)
        with self.ctx.kernel((self.workers, self.lanes)) as k:
            self.k = k
            self.worker, self.lane = k.index
            stop = minimum((self.worker + 1) * share, index(self.items))
            with k.loop(self.worker * share, stop, trips=share * columns * depth // 256) as item:
                # Blocks come from each end in turn, so that under a causal mask all workers have as much to do.
                turn = item % self.blocks
                self.block = where((turn & 1).eq(0), turn >> 1, index(self.blocks - 1) - (turn >> 1))
                self.first_row = minimum(self.block * self.lanes, index(rows - self.lanes))
                self.batch: list[Expr] = []
                rest = item // self.blocks
                for size in reversed(batch):
                    self.batch.insert(0, rest % size)
                    rest //= size
                self._start(totals)
                yield k

    def _start(self, totals: Sequence[View]) -> None:
        for (left, _), lines in zip(self.scores.factors, self.lefts, strict=True):
            with self.k.loop(0, left.shape[-1]) as p:
                self.write(lines, p, self.in_row(left, p))
        for lines in totals:
            with self.k.loop(0, lines.shape[1]) as line:
                self.write(lines, line, const(0, self.scores.dtype))

    @contextmanager
    def each_block_of_columns(self) -> Iterator[None]:
        """Within it, `products` hold `count` columns from `first_column` on."""
        start, stop = const(0, INT64), index(self.scores.shape[-1])
        if self.reach is not None:
            start, stop = (x.element([*self.batch, self.block]) for x in self.reach)
        with self.k.loop(0, (stop - start + (BLOCK - 1)) // BLOCK) as number:
            self.first_column = start + number * BLOCK
            self.count = minimum(stop - self.first_column, BLOCK)
            for (_, right), left, product in zip(self.scores.factors, self.lefts, self.products, strict=True):
                self._multiply(left, right, product)
            yield

    def _multiply(self, left: View, right: View, product: View) -> None:
        k = self.k
        with k.loop(0, (self.count + (self.tile - 1)) // self.tile) as number:
            lines = [number * self.tile + r for r in range(self.tile)]
            columns = [self.first_column + minimum(line, self.count - 1) for line in lines]
            sums = [k.local(const(0, left.dtype)) for _ in lines]
            with k.loop(0, left.shape[1]) as p:
                factor = self.read(left, p)
                for column, total in zip(columns, sums, strict=True):
                    total.set(fma(factor, right.element([*self.batch, column, p]), total.get()))
            for line, total in zip(lines, sums, strict=True):
                self.write(product, line, total.get())

    def operands(self, line: Expr) -> list[Expr]:
        """Those of a formula, for one column of the block."""
        column = self.first_column + line
        return [*[self.read(x, line) for x in self.products], *[self.in_row(x, column) for x in self.scores.extras]]

    def accumulate(self, terms: View, matrix: View, totals: View, rescale: Expr | None = None) -> None:
        """totals = totals * rescale + terms @ the block's rows of the matrix"""
        k = self.k
        width = matrix.shape[-1]
        with k.loop(0, dim.ceil_div(width, self.tile)) as number:
            lines = [number * self.tile + r for r in range(self.tile)]
            sums = [k.local(const(0, totals.dtype)) for _ in lines]
            with k.loop(0, self.count) as j:
                term = self.read(terms, j)
                for line, total in zip(lines, sums, strict=True):
                    factor = matrix.element([*self.batch, self.first_column + j, minimum(line, index(width - 1))])
                    total.set(fma(term, factor, total.get()))
            for line, total in zip(lines, sums, strict=True):
                old = self.read(totals, line)
                self.write(totals, line, old + total.get() if rescale is None else fma(old, rescale, total.get()))

    def store(self, out: View, element: Callable[[Expr], Expr]) -> None:
        """Write the rows that no other block has."""
        k = self.k
        overlap = self.block * self.lanes - self.first_row
        for condition, mask in (overlap.eq(0), None), (overlap.ne(0), self.lane >= overlap):
            with k.when(condition), k.loop(0, out.shape[-1]) as line:
                k.store(self.by_lanes(out), (*self.batch, self.first_row, self.lane, line), element(line), mask)


def _attend_in_tiles(ctx: Lowering, scores: Scores, formula: Formula, values: View, result: Softmax) -> None:
    """Each block's weights are taken against the top score so far, and the totals are rescaled as that rises."""
    sweep = _Sweep(ctx, scores, _reach(ctx, scores, _lanes(ctx, scores.dtype)))
    totals = sweep.totals_for(values)
    terms = sweep.products[0]
    with sweep.each_block_of_rows([totals]) as k:
        top = k.local(const(-np.inf, scores.dtype))
        mass = k.local(const(0, scores.dtype))
        with sweep.each_block_of_columns():
            earlier = top.get()
            with k.loop(0, sweep.count) as j:
                score = k.keep(formula(sweep.operands(j)))
                sweep.write(terms, j, score)
                highest = top.get()
                top.set(where(score > highest, score, highest))  # a NaN is passed on by its exponential
            highest = top.get()
            shift = k.keep(where(highest.eq(-np.inf), 0, highest))
            rescale = k.keep(call("decay", earlier - shift))
            added = k.local(const(0, scores.dtype))
            with k.loop(0, sweep.count) as j:
                power = k.keep(call("decay", sweep.read(terms, j) - shift))
                sweep.write(terms, j, power)
                added.set(added.get() + power)
            mass.set(fma(mass.get(), rescale, added.get()))
            sweep.accumulate(terms, values, totals, rescale)
        scale = k.keep(1 / mass.get())
        highest = top.get()
        sweep.store(result.out, lambda line: sweep.read(totals, line) * scale)
        is_own = sweep.lane >= sweep.block * sweep.lanes - sweep.first_row
        for out, value in (result.top, highest), (result.scale, scale):
            k.store(sweep.by_lanes(out), (*sweep.batch, sweep.first_row, sweep.lane, 0), value, is_own)


def _add_up_in_tiles(
    ctx: Lowering, scores: Scores, reach: _Reach | None, sums: Sequence[Sum], results: Sequence[View]
) -> None:
    sweep = _Sweep(ctx, scores, reach)
    totals = [sweep.totals_for(each.matrix) for each in sums]
    terms = {each.formula: sweep.scratch(BLOCK) for each in sums}
    with sweep.each_block_of_rows(totals) as k:
        with sweep.each_block_of_columns():
            with k.loop(0, sweep.count) as j:
                operands = sweep.operands(j)
                for formula, lines in terms.items():
                    sweep.write(lines, j, formula(operands))
            for each, lines in zip(sums, totals, strict=True):
                sweep.accumulate(terms[each.formula], each.matrix, lines)
        for out, lines in zip(results, totals, strict=True):
            sweep.store(out, partial(sweep.read, lines))
