"""Give each true box a slot: a cell of the grid and an anchor.

Earlier rows have priority, yet nearly all the work is parallel:

1. Every line of slots (one anchor along one row of the grid) finds its best slot for every box.
2. Every box takes the best of its lines as its first choice.
3. Each image hands out the first choices in order. Only a box whose choice is gone looks again, and only at lines
   that could still win.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, argument, const, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import output
from symgraph.ops.shape import SizedOp
from symgraph.ops.vision.arguments import Anchors, Immediately, as_anchors, as_floats, as_number, as_pair

TRUTH = "(N, T, 4+C)"


def cell_centre(cell: Expr, cells: dim.Dim, dtype: str = "float64") -> Expr:
    return (cell.cast(dtype) + 0.5) / index(cells).cast(dtype)


def _product(a: Expr, b: Expr) -> Expr:
    """a * b, rounded. Its bits pass through an xor with a zero that no compiler knows, so none can fuse it to a sum."""
    return ((a * b).bitcast("int64") ^ argument(0, "int64")).bitcast("float64")


def _overlap(offset: Expr, prior: Expr, size: Expr) -> Expr:
    """The length that two intervals share. It is the same to the last bit wherever one contains the other."""
    shorter, partial = where(prior < size, prior, size), (prior + size) * 0.5 - abs(offset)
    shared = where(partial < shorter, partial, shorter)
    return where(shared > 0, shared, 0)


class Choice(NamedTuple):
    """A slot and its merits, in the order in which they count: expressions, locals, or arrays of them."""

    iou: Any
    distance: Any
    slot: Any  # its position in (row, column, anchor) order

    def at(self, *position: Any) -> Choice:
        return Choice(*(array[position] for array in self))

    def beats(self, other: Choice) -> Expr:
        nearer = (self.distance < other.distance) | (self.distance.eq(other.distance) & (self.slot < other.slot))
        return (self.iou > other.iou) | (self.iou.eq(other.iou) & nearer)


class Best:
    """The best choice that a point of a kernel has seen. It starts as none, which wins ties at `min_iou`."""

    def __init__(self, k: Builder, min_iou: float) -> None:
        self.k, self.none = k, Choice(argument(min_iou, "float64"), const(-1, "float64"), const(-1, "int64"))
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

    def store(self, arrays: Choice) -> None:
        for array, value in zip(arrays, self.get(), strict=True):
            self.k.store(array, self.k.index, value)


class Search:
    """The kernels of one YoloMatch."""

    def __init__(self, ctx: Lowering, op: YoloMatch, truth: View, height: dim.Dim, width: dim.Dim) -> None:
        self.ctx, self.op, self.truth, self.height, self.width = ctx, op, truth, height, width
        self.anchors, self.n_anchors = ctx.constant(np.array(op.anchors)), len(op.anchors)

    def _choices(self, *shape: dim.Dim) -> Choice:
        return Choice(*(self.ctx.empty(shape, dtype) for dtype in ("float64", "float64", "int64")))

    def _box(self, n: Expr, t: Expr) -> list[Expr]:
        return [self.truth[n, t, field].cast("float64") for field in range(4)]

    def _scan_line(self, best: Best, n: Expr, t: Expr, a: Expr, i: Expr, taken: View | None = None) -> None:
        k, (left, top, w, h) = best.k, self._box(n, t)
        prior_w, prior_h = self.anchors[a, 0], self.anchors[a, 1]
        down = cell_centre(i, self.height) - (top + h * 0.5)
        shared_h, down_squared = k.keep(_overlap(down, prior_h, h)), k.keep(_product(down, down))
        areas = k.keep(_product(prior_w, prior_h) + _product(w, h))
        with k.loop(0, self.width) as j:
            across = cell_centre(j, self.width) - (left + w * 0.5)
            shared = _product(_overlap(across, prior_w, w), shared_h)
            iou, slot = shared / (areas - shared), (i * index(self.width) + j) * self.n_anchors + a
            if taken is not None:
                iou = where(k.read(taken, (n, slot)), -np.inf, iou)
            distance = _product(across, across) + down_squared
            best.offer(Choice(iou, distance if self.op.tie_break == "nearest" else const(0, "float64"), slot))

    def best_of_lines(self) -> Choice:
        lines = self._choices(*self.truth.shape[:2], self.n_anchors, self.height)
        with self.ctx.kernel(lines.slot.shape) as k:
            n, t, a, i = k.index
            best, (left, top, w, h) = Best(k, self.op.min_iou), self._box(n, t)
            with k.when((abs(left) < np.inf) & (abs(top) < np.inf) & (w > 0) & (w < np.inf) & (h > 0) & (h < np.inf)):
                self._scan_line(best, n, t, a, i)
            best.store(lines)
        return lines

    def first_choices(self, lines: Choice) -> Choice:
        first = self._choices(*self.truth.shape[:2])
        with self.ctx.kernel(first.slot.shape) as k:
            best = Best(k, self.op.min_iou)
            with k.loop(0, self.n_anchors) as a, k.loop(0, self.height) as i:
                best.offer(lines.at(*k.index, a, i))
            best.store(first)
        return first

    def hand_out(self, lines: Choice, first: Choice) -> list[View]:
        ctx, (batch, rows) = self.ctx, self.truth.shape[:2]
        slots, ious = ctx.empty((batch, rows, 3), "int64"), ctx.empty((batch, rows), self.truth.dtype)
        taken = ctx.full((batch, self.height * self.width * self.n_anchors), False, "bool")
        with ctx.kernel([batch]) as k, k.loop(0, rows) as t:
            [n], best = k.index, Best(k, self.op.min_iou)
            wanted = first.at(n, t)
            best.set(wanted)
            with k.when(k.read(taken, (n, wanted.slot), mask=wanted.slot >= 0)):
                best.set(best.none)
                with k.loop(0, self.n_anchors) as a, k.loop(0, self.height) as i:
                    with k.when(lines.at(n, t, a, i).beats(best.get())):
                        self._scan_line(best, n, t, a, i, taken)
            iou, _, slot = best.get()
            found, cell = slot >= 0, slot // self.n_anchors
            k.store(taken, (n, slot), True, mask=found)
            k.store(ious, (n, t), where(found, iou, -1).cast(ious.dtype))
            for field, value in enumerate([cell // self.width, cell % self.width, slot % self.n_anchors]):
                k.store(slots, (n, t, field), where(found, value, -1))
        return [slots, ious]


class YoloMatch(SizedOp):
    """`(truth, height, width)` gives each row's (row, column, anchor) and IoU, or -1. It works in float64."""

    __props__ = ("anchors", "min_iou", "tie_break")

    def __init__(self, anchors: Anchors, min_iou: float, tie_break: str) -> None:
        if tie_break not in ("nearest", "first"):
            raise ValueError(f'YoloMatch: tie_break must be "nearest" or "first", not {tie_break!r}.')
        self.anchors, self.min_iou, self.tie_break = anchors, as_number("YoloMatch", "min_iou", min_iou), tie_break

    def __str__(self) -> str:
        return f"YoloMatch{{{self.tie_break}}}"

    def make_node(self, truth: Any, height: Any, width: Any) -> Apply:
        truth = as_floats("YoloMatch", "truth", truth, TRUTH)
        rows = truth.broadcastable[:2]
        inputs = [truth, *as_pair("YoloMatch", "grid_shape", (height, width))]
        return Apply(self, inputs, [output("int64", [*rows, False]), output(truth.dtype, rows)])

    def _check(self, ctx: Any, shape: Any, height: Any, width: Any) -> None:
        ctx.require(dim.at_most(4, shape[2]), f"truth must have shape {TRUTH}, not {{}}.", shape)
        ctx.require(dim.at_most(0, dim.minimum(height, width)), "a grid cannot have shape {}.", (height, width))

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        truth, height, width = inputs[0], int(inputs[1]), int(inputs[2])
        self._check(Immediately, truth.shape, height, width)
        grid = np.indices((height, width, len(self.anchors))).reshape(3, -1).T
        centres, priors = (grid[:, 1::-1] + 0.5) / (width, height), np.array(self.anchors)[grid[:, 2]]
        slots, ious = np.full((*truth.shape[:2], 3), -1, "int64"), np.full(truth.shape[:2], -1, truth.dtype)
        boxes, free = truth[..., :4].astype("float64"), np.ones((len(truth), len(grid)), bool)
        for n, t in np.argwhere(np.isfinite(boxes).all(2) & (boxes[..., 2:] > 0).all(2)):
            size = boxes[n, t, 2:]
            offsets = centres - (boxes[n, t, :2] + size / 2)
            shared = np.clip((priors + size) / 2 - abs(offsets), 0, np.minimum(priors, size)).prod(1)
            iou = np.where(free[n], shared / (priors.prod(1) + size.prod() - shared), -np.inf)
            if iou.max(initial=-np.inf) > self.min_iou:
                tied = np.flatnonzero(iou == iou.max())
                best = tied[(offsets[tied] ** 2).sum(1).argmin() if self.tie_break == "nearest" else 0]
                slots[n, t], ious[n, t], free[n, best] = grid[best], iou[best], False
        output_storage[0][0], output_storage[1][0] = slots, ious

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(*shapes[0][:2], 3), shapes[0][:2]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False]] * 3

    def lowers(self, node: Apply, device: Any) -> bool:
        return super().lowers(node, device) and "float64" in device.dtypes

    def lower_to(self, ctx: Lowering, node: Apply, truth: View, *_: None) -> list[View]:
        height, width = map(ctx.size, node.inputs[1:])
        self._check(ctx, truth.shape, height, width)
        search = Search(ctx, self, truth, height, width)
        lines = search.best_of_lines()
        return search.hand_out(lines, search.first_choices(lines))


def yolo_match(
    truth: Any, anchors: Any, grid_shape: Any, *, min_iou: float = 0.01, tie_break: str = "nearest"
) -> tuple[Any, Any]:
    """The slot that `yolo_cost` gives each row of `truth` (N, T, 4+C), on a grid of `grid_shape` (H, W).

    Rows choose in order. Each takes the free slot whose prior box has the greatest IoU with it, if that exceeds
    `min_iou`. Of equal slots, `tie_break` "first" takes the first in row, column, anchor order, and "nearest" the one
    whose centre is nearest. Returns (row, column, anchor), (N, T, 3), and the IoU, (N, T); both are -1 for no match.
    """
    op = YoloMatch(as_anchors("yolo_match", anchors), min_iou, tie_break)
    slots, iou = op(truth, *as_pair("yolo_match", "grid_shape", grid_shape))
    return slots, iou
