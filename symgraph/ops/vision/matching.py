"""Give each true box a slot: a cell of the grid and an anchor.

Earlier rows have priority, yet nearly all the work is parallel:

1. Every line of slots (one anchor along one row of the grid) finds its best slot for every box.
2. Every box takes the best of its lines as its first choice.
3. Each image hands out the first choices in order. Only a box whose choice is gone looks again, and only at lines
   that could still win.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import FLOAT64, INT64, DType
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, argument, const, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import SizedOp
from symgraph.ops.tensor_op import Arrays, Node, Storage
from symgraph.ops.vision.arguments import Anchors, as_anchors, as_floats, as_number, as_pair

TRUTH = "(N, T, 4+C)"


def cell_centre(cell: Expr, cells: Dim, dtype: DType = FLOAT64) -> Expr:
    """The middle of one of `cells` equal parts, as a fraction of the whole."""
    return (cell.cast(dtype) + 0.5) / index(cells).cast(dtype)


def _product(a: Expr, b: Expr) -> Expr:
    """a * b, rounded. Its bits pass through an xor with a zero that no compiler knows, so none can fuse it to a sum."""
    return ((a * b).bitcast(INT64) ^ argument(0, INT64)).bitcast(FLOAT64)


def _overlap(offset: Expr, prior: Expr, size: Expr) -> Expr:
    """The length that two intervals share. It is the same to the last bit wherever one contains the other."""
    shorter = where(prior < size, prior, size)
    partial = (prior + size) * 0.5 - abs(offset)
    shared = where(partial < shorter, partial, shorter)
    return where(shared > 0, shared, 0)


class Choice(NamedTuple):
    """A slot and its merits, in the order in which they count."""

    iou: Expr
    distance: Expr
    slot: Expr  # its position in (row, column, anchor) order

    def beats(self, other: Choice) -> Expr:
        nearer = (self.distance < other.distance) | (self.distance.eq(other.distance) & (self.slot < other.slot))
        return (self.iou > other.iou) | (self.iou.eq(other.iou) & nearer)


class Choices(NamedTuple):
    """An array of choices, held as an array for each field."""

    iou: View
    distance: View
    slot: View

    def at(self, *position: Expr) -> Choice:
        return Choice(*(array[position] for array in self))


class Best:
    """The best choice that a point of a kernel has seen. It starts as none, which wins ties at `min_iou`."""

    def __init__(self, k: Builder, min_iou: float) -> None:
        self.k = k
        self.none = Choice(iou=argument(min_iou, FLOAT64), distance=const(-1, FLOAT64), slot=const(-1, INT64))
        self.locals = [k.local(value) for value in self.none]

    def get(self) -> Choice:
        return Choice(*(local.get() for local in self.locals))

    def set(self, choice: Choice) -> None:
        for local, value in zip(self.locals, choice, strict=True):
            local.set(value)

    def offer(self, choice: Choice) -> None:
        held = self.get()
        wins = choice.beats(held)
        self.set(Choice(*(where(wins, new, old) for new, old in zip(choice, held, strict=True))))

    def store(self, choices: Choices) -> None:
        for array, value in zip(choices, self.get(), strict=True):
            self.k.store(array, self.k.index, value)


class Search:
    """The kernels of one YoloMatch. (n, t) is a row of the truth, `a` an anchor, and (i, j) a cell."""

    def __init__(self, ctx: Lowering, op: YoloMatch, truth: View, height: Dim, width: Dim) -> None:
        self.ctx = ctx
        self.op = op
        self.truth = truth
        self.height = height
        self.width = width
        self.anchors = ctx.constant(np.array(op.anchors))
        self.n_anchors = len(op.anchors)

    def _choices(self, *shape: Dim) -> Choices:
        empty = self.ctx.empty
        return Choices(iou=empty(shape, FLOAT64), distance=empty(shape, FLOAT64), slot=empty(shape, INT64))

    def _box(self, n: Expr, t: Expr) -> list[Expr]:
        return [self.truth[n, t, field].cast(FLOAT64) for field in range(4)]

    def _scan_line(self, best: Best, n: Expr, t: Expr, a: Expr, i: Expr, taken: View | None = None) -> None:
        k = best.k
        left, top, w, h = self._box(n, t)
        prior_w, prior_h = self.anchors[a, 0], self.anchors[a, 1]
        down = cell_centre(i, self.height) - (top + h * 0.5)
        shared_h = k.keep(_overlap(down, prior_h, h))
        down_squared = k.keep(_product(down, down))
        areas = k.keep(_product(prior_w, prior_h) + _product(w, h))
        with k.loop(0, self.width) as j:
            across = cell_centre(j, self.width) - (left + w * 0.5)
            shared = _product(_overlap(across, prior_w, w), shared_h)
            iou = shared / (areas - shared)
            slot = (i * index(self.width) + j) * self.n_anchors + a
            if taken is not None:
                iou = where(k.read(taken, (n, slot)), -np.inf, iou)
            if self.op.tie_break == "nearest":
                distance = _product(across, across) + down_squared
            else:
                distance = const(0, FLOAT64)
            best.offer(Choice(iou, distance, slot))

    def best_of_lines(self) -> Choices:
        lines = self._choices(*self.truth.shape[:2], self.n_anchors, self.height)
        with self.ctx.kernel(lines.slot.shape) as k:
            n, t, a, i = k.index
            best = Best(k, self.op.min_iou)
            left, top, w, h = self._box(n, t)
            has_place = (abs(left) < np.inf) & (abs(top) < np.inf)
            with k.when(has_place & (w > 0) & (w < np.inf) & (h > 0) & (h < np.inf)):
                self._scan_line(best, n, t, a, i)
            best.store(lines)
        return lines

    def first_choices(self, lines: Choices) -> Choices:
        first = self._choices(*self.truth.shape[:2])
        with self.ctx.kernel(first.slot.shape) as k:
            best = Best(k, self.op.min_iou)
            with k.loop(0, self.n_anchors) as a, k.loop(0, self.height) as i:
                best.offer(lines.at(*k.index, a, i))
            best.store(first)
        return first

    def _look_again(self, best: Best, lines: Choices, n: Expr, t: Expr, taken: View) -> None:
        k = best.k
        best.set(best.none)
        with k.loop(0, self.n_anchors) as a, k.loop(0, self.height) as i:
            could_win = lines.at(n, t, a, i).beats(best.get())
            with k.when(could_win):
                self._scan_line(best, n, t, a, i, taken)

    def hand_out(self, lines: Choices, first: Choices) -> list[View]:
        ctx = self.ctx
        batch, rows = self.truth.shape[:2]
        slots = ctx.empty(ctx.shapes[0], INT64)
        ious = ctx.empty(ctx.shapes[1], self.truth.dtype)
        taken = ctx.full((batch, self.height * self.width * self.n_anchors), False, "bool")
        with ctx.kernel([batch]) as k, k.loop(0, rows) as t:
            [n] = k.index
            best = Best(k, self.op.min_iou)
            wanted = first.at(n, t)
            best.set(wanted)
            with k.when(k.read(taken, (n, wanted.slot), mask=wanted.slot >= 0)):
                self._look_again(best, lines, n, t, taken)
            iou, _, slot = best.get()
            found = slot >= 0
            k.store(taken, (n, slot), True, mask=found)
            k.store(ious, (n, t), where(found, iou, -1).cast(ious.dtype))
            cell = slot // self.n_anchors
            for field, value in enumerate([cell // self.width, cell % self.width, slot % self.n_anchors]):
                k.store(slots, (n, t, field), where(found, value, -1))
        return [slots, ious]


class YoloMatch(SizedOp):
    """`(truth, height, width)` gives each row's (row, column, anchor) and IoU, or -1. It works in float64."""

    __props__ = ("anchors", "min_iou", "tie_break")

    def __init__(self, anchors: Anchors, min_iou: float, tie_break: str) -> None:
        if tie_break not in ("nearest", "first"):
            raise ValueError(f'YoloMatch: tie_break must be "nearest" or "first", not {tie_break!r}.')
        self.anchors = anchors
        self.min_iou = as_number("YoloMatch", "min_iou", min_iou)
        self.tie_break = tie_break

    def __str__(self) -> str:
        return f"YoloMatch{{{self.tie_break}}}"

    def make_node(self, truth: TensorLike, height: TensorLike, width: TensorLike) -> Node:
        truth = as_floats("YoloMatch", "truth", truth, TRUTH)
        return self.apply_to([truth, *as_pair("YoloMatch", "grid_shape", (height, width))], "int64", truth.dtype)

    def shapes(self, require: Require, truth: Dims, *_: Dims) -> Shapes:
        batch, rows, fields = truth
        require(dim.at_most(4, fields), f"truth must have shape {TRUTH}, not {{}}.", truth)
        grid = require.size(1), require.size(2)
        require(dim.at_most(0, dim.minimum(*grid)), "a grid cannot have shape {}.", grid)
        return [(batch, rows, 3), (batch, rows)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        truth = inputs[0]
        height, width = int(inputs[1]), int(inputs[2])
        grid = np.indices((height, width, len(self.anchors))).reshape(3, -1).T  # (row, column, anchor) of each slot
        centres = (grid[:, [1, 0]] + 0.5) / (width, height)
        priors = np.array(self.anchors)[grid[:, 2]]
        free = np.ones((len(truth), len(grid)), bool)

        slots = np.full((*truth.shape[:2], 3), -1, "int64")
        ious = np.full(truth.shape[:2], -1, truth.dtype)
        boxes = truth[..., :4].astype("float64")
        for n, t in np.argwhere(np.isfinite(boxes).all(2) & (boxes[..., 2:] > 0).all(2)):
            size = boxes[n, t, 2:]
            offsets = centres - (boxes[n, t, :2] + size / 2)
            shared = np.clip((priors + size) / 2 - abs(offsets), 0, np.minimum(priors, size)).prod(1)
            iou = np.where(free[n], shared / (priors.prod(1) + size.prod() - shared), -np.inf)
            if iou.max(initial=-np.inf) > self.min_iou:
                best = self._break_tie(np.flatnonzero(iou == iou.max()), offsets)
                slots[n, t] = grid[best]
                ious[n, t] = iou[best]
                free[n, best] = False
        output_storage[0][0] = slots
        output_storage[1][0] = ious

    def _break_tie(self, tied: np.ndarray, offsets: np.ndarray) -> int:
        if self.tie_break == "first":
            return int(tied[0])
        distances = (offsets[tied] ** 2).sum(1)
        return int(tied[distances.argmin()])

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[False, False] for _ in node.inputs]

    def lowers(self, node: Node, device: Target) -> bool:
        return super().lowers(node, device) and FLOAT64 in device.dtypes

    def lower_to(self, ctx: Lowering, node: Node, truth: View, *_: None) -> list[View]:
        search = Search(ctx, self, truth, height=ctx.rule.size(1), width=ctx.rule.size(2))
        lines = search.best_of_lines()
        return search.hand_out(lines, search.first_choices(lines))


def yolo_match(
    truth: TensorLike, anchors: TensorLike, grid_shape: TensorLike, *, min_iou: float = 0.01, tie_break: str = "nearest"
) -> tuple[Tensor, Tensor]:
    """The slot that `yolo_cost` gives each row of `truth` (N, T, 4+C), on a grid of `grid_shape` (H, W).

    Rows choose in order. Each takes the free slot whose prior box has the greatest IoU with it, if that exceeds
    `min_iou`. Of equal slots, `tie_break` "first" takes the first in row, column, anchor order, and "nearest" the one
    whose centre is nearest. Returns (row, column, anchor), (N, T, 3), and the IoU, (N, T); both are -1 for no match.
    """
    op = YoloMatch(as_anchors("yolo_match", anchors), min_iou, tie_break)
    slots, iou = op.results(truth, *as_pair("yolo_match", "grid_shape", grid_shape))
    return slots, iou
