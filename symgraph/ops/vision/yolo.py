"""The YOLO detection cost and its gradient.

Nearly every slot is unmatched, so both treat the whole grid as such, and then visit each row of the truth.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import FLOAT64
from symgraph.kernel.expr import Affine, Expr, along, argument, call, index, maximum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.vision.arguments import Anchors, as_anchors, as_floats, as_number, promote
from symgraph.ops.vision.matching import TRUTH, cell_centre, yolo_match

PRED = "(N, A*(5+C), H, W)"

# A slot's fields are a box, the objectness, and then the classes. A row of the truth has no objectness.
BOX = range(4)
OBJECTNESS = 4
FIRST_CLASS = 5
FIRST_LABEL = 4


class Yolo(TensorOp):
    """Its first inputs are `pred`, `truth`, and the slots and IoUs that YoloMatch found for them."""

    __props__ = ("anchors", "l_obj", "l_noobj")

    def __init__(self, anchors: Anchors, l_obj: float, l_noobj: float) -> None:
        self.anchors = anchors
        self.l_obj = l_obj
        self.l_noobj = l_noobj

    def __str__(self) -> str:
        return f"{type(self).__name__}{{l_obj={self.l_obj}, l_noobj={self.l_noobj}}}"

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        about_truth = (1, 2, 3)
        return [[k not in about_truth for _ in node.outputs] for k in range(len(node.inputs))]

    def require_layout(self, require: Require, pred: Dims, truth: Dims) -> None:
        batch = truth[0]
        channels = len(self.anchors) * (truth[2] + 1)
        message = (
            f"pred must have shape {PRED} and truth {TRUTH}. With {len(self.anchors)} anchors, "
            "truth of shape {} needs pred of shape ({}, {}, H, W), not {}."
        )
        require.same(pred[0], batch, message, truth, batch, channels, pred)
        require.same(pred[1], channels, message, truth, batch, channels, pred)


class ArrayTerms:
    """What the cost and its gradient share, in NumPy.

    `hits` indexes the matched slots of an array by field. `alpha` and `beta` weigh matched and unmatched slots.
    """

    def __init__(self, op: Yolo, pred: np.ndarray, truth: np.ndarray, slots: np.ndarray, iou: np.ndarray) -> None:
        batch, _, height, width = pred.shape
        self.shape = batch, len(op.anchors), truth.shape[2] + 1, height, width  # of an array by field
        fields = pred.reshape(self.shape).astype("float64")
        matched = slots[..., 0] >= 0
        i, j, a = slots[matched].T
        rows = truth[matched].astype("float64")
        self.hits = np.nonzero(matched)[0], a, slice(None), i, j
        self.alpha = op.l_obj / max(len(rows), 1)
        self.beta = op.l_noobj / max(fields[:, :, 0].size - len(rows), 1)

        corners, sizes = rows[:, :2], rows[:, 2:4]
        shifts = corners + sizes / 2 - (np.column_stack([j, i]) + 0.5) / (width, height)
        scales = np.log(sizes / np.array(op.anchors)[a])
        predicted = fields[self.hits]
        self.errors = predicted[:, :FIRST_CLASS] - np.column_stack([shifts, scales, iou[matched]])
        self.labels = rows[:, FIRST_LABEL:]
        self.chances = predicted[:, FIRST_CLASS:]
        self.misses = fields[:, :, :FIRST_CLASS]
        self.misses[self.hits] = 0


class FieldIndex(NamedTuple):
    """A position in an array by field, (N, A, 5+C, H, W)."""

    image: Expr
    anchor: Expr
    field: Expr | int
    row: Expr
    column: Expr


class KernelTerms:
    """The same, as expressions. (n, t) is a row of the truth."""

    def __init__(self, ctx: Lowering, op: Yolo, pred: View, truth: View, slots: View, iou: View) -> None:
        self.truth = truth
        self.slots = slots
        self.iou = iou
        self.rows = truth.shape[:2]
        self.classes = truth.shape[2] - FIRST_LABEL
        self.grid = (pred.shape[0], len(op.anchors), *pred.shape[2:])
        self.fields = self.by_field(pred)
        self.anchors = ctx.constant(np.array(op.anchors, pred.dtype))
        hits: Expr = ctx.once(("matches", slots.access, slots.shape), lambda: self._count(ctx))
        misses = index(dim.product(self.grid)) - hits
        self.alpha = argument(op.l_obj, pred.dtype) / maximum(hits, 1).cast(pred.dtype)
        self.beta = argument(op.l_noobj, pred.dtype) / maximum(misses, 1).cast(pred.dtype)

    def _count(self, ctx: Lowering) -> Expr:
        return ctx.reduce(self.rows, [0, 1], "add", lambda n, t: self.matched(n, t).cast("int64"))[()]

    def by_field(self, x: View) -> View:
        """A view like `pred`, as (N, A, 5+C, H, W)."""
        batch, n_anchors, height, width = self.grid
        n_fields = self.truth.shape[2] + 1
        channel = Affine(0, ((1, n_fields), (2, 1)))
        return x.reindex((batch, n_anchors, n_fields, height, width), [along(0), channel, along(3), along(4)])

    def matched(self, n: Expr, t: Expr) -> Expr:
        return self.slots[n, t, 0] >= 0

    def place(self, n: Expr, t: Expr, field: Expr | int) -> FieldIndex:
        """Where a field of the row's slot is."""
        slots = self.slots
        return FieldIndex(image=n, anchor=slots[n, t, 2], field=field, row=slots[n, t, 0], column=slots[n, t, 1])

    def predicted(self, n: Expr, t: Expr, field: Expr | int) -> Expr:
        return self.fields.load(self.place(n, t, field), mask=self.matched(n, t))

    def errors(self, n: Expr, t: Expr) -> list[Expr]:
        """The first five fields less their targets; 0 for a row that has no slot."""
        slot = self.place(n, t, 0)
        matched = self.matched(n, t)
        height, width = self.grid[2:]
        left, top, w, h = (self.truth[n, t, field] for field in BOX)
        targets = [
            left + w * 0.5 - cell_centre(slot.column, width, w.dtype),
            top + h * 0.5 - cell_centre(slot.row, height, w.dtype),
            call("log", w / self.anchors.load((slot.anchor, 0), mask=matched)),
            call("log", h / self.anchors.load((slot.anchor, 1), mask=matched)),
            self.iou[n, t],
        ]
        return [where(matched, self.predicted(n, t, field) - target, 0) for field, target in enumerate(targets)]


def _sum_of_squares(values: Sequence[Expr]) -> Expr:
    total = values[0] * values[0]
    for value in values[1:]:
        total = total + value * value
    return total


class YoloCost(Yolo):
    """The coordinate, class and objectness parts of the cost."""

    def make_node(self, pred: Tensor, truth: Tensor, slots: Tensor, iou: Tensor) -> Node:
        return self.apply_to([pred, truth, slots, iou], pred.dtype, pred.dtype, pred.dtype)

    def shapes(self, require: Require, pred: Dims, truth: Dims, slots: Dims, iou: Dims) -> Shapes:
        self.require_layout(require, pred, truth)
        return [(), (), ()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        terms = ArrayTerms(self, *inputs)
        squares = terms.alpha * (terms.errors**2).sum(0) + terms.beta * (terms.misses**2).sum((0, 1, 3, 4))
        used = terms.labels != 0
        cls = terms.alpha * (-terms.labels[used] * np.log(terms.chances[used])).sum()
        for cell, part in zip(output_storage, [squares[BOX].sum(), cls, squares[OBJECTNESS]], strict=True):
            cell[0] = np.asarray(part, inputs[0].dtype)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        scales = [math.cast(0 if is_disconnected(g) else g, inputs[0].dtype) for g in output_grads]
        slope = YoloCostGrad(self.anchors, self.l_obj, self.l_noobj)(*inputs, *scales)
        return [slope, disconnected(), disconnected(), disconnected()]

    def lower_to(self, ctx: Lowering, node: Node, pred: View, truth: View, slots: View, iou: View) -> list[View]:
        terms = KernelTerms(ctx, self, pred, truth, slots, iou)
        wide = FLOAT64 if FLOAT64 in ctx.target.dtypes else pred.dtype
        free = ctx.full(terms.grid, 1, "int32")
        with ctx.kernel(terms.rows) as k:
            n, t = k.index
            slot = terms.place(n, t, 0)
            k.store(free, (n, slot.anchor, slot.row, slot.column), 0, mask=terms.matched(n, t))

        def total(shape: Sequence[Dim], element: Callable[..., Expr]) -> Expr:
            return ctx.reduce(shape, range(len(shape)), "add", lambda *i: element(*i).cast(wide), pred.dtype)[()]

        def squares(fields: Sequence[int]) -> View:
            def hit(n: Expr, t: Expr) -> Expr:
                errors = terms.errors(n, t)
                return _sum_of_squares([errors[field] for field in fields])

            def miss(n: Expr, a: Expr, i: Expr, j: Expr) -> Expr:
                values = [terms.fields[n, a, field, i, j] for field in fields]
                return where(free[n, a, i, j], _sum_of_squares(values), 0)

            cost = terms.alpha * total(terms.rows, hit) + terms.beta * total(terms.grid, miss)
            return ctx.map((), lambda: cost)

        def surprise(n: Expr, t: Expr, c: Expr) -> Expr:
            label = truth[n, t, c + FIRST_LABEL]
            chance = terms.predicted(n, t, c + FIRST_CLASS)
            return where(terms.matched(n, t) & label.ne(0), -label * call("log", chance), 0)

        cls = terms.alpha * total((*terms.rows, terms.classes), surprise)
        return [squares(BOX), ctx.map((), lambda: cls), squares([OBJECTNESS])]


class YoloCostGrad(Yolo):
    """The gradient for `pred`. After YoloCost's inputs come the gradients of its three outputs."""

    def make_node(self, pred: Tensor, *others: Tensor) -> Node:
        return self.apply_to([pred, *others], pred.dtype)

    def shapes(self, require: Require, pred: Dims, truth: Dims, *others: Dims) -> Shapes:
        self.require_layout(require, pred, truth)
        return [pred]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        pred, truth, slots, iou, coord, cls, obj = inputs
        terms = ArrayTerms(self, pred, truth, slots, iou)
        scales = 2 * np.array([coord for _ in BOX] + [obj])
        weights = -terms.alpha * cls * terms.labels
        classes = weights / np.where(weights == 0, 1, terms.chances)
        result = np.zeros(pred.shape, pred.dtype)
        out = result.reshape(terms.shape)
        out[:, :, :FIRST_CLASS] = terms.beta * scales[:, None, None] * terms.misses
        out[terms.hits] = np.column_stack([terms.alpha * scales * terms.errors, classes])
        output_storage[0][0] = result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        pred, *match, coord, cls, obj = inputs
        g = math.cast(output_grads[0], pred.dtype)
        zero = math.cast(0, pred.dtype)
        one = math.cast(1, pred.dtype)
        # The Hessian is diagonal. The squares' slope is affine in pred, and that of the logarithms goes as 1 / pred.
        squares = self(g, *match, coord, zero, obj) - self(zeros_like(g), *match, coord, zero, obj)
        slope = self(pred, *match, zero, cls, zero)
        logarithms = -slope * g / math.switch(math.eq(slope, 0), one, pred)
        units = (one, zero, zero), (zero, one, zero), (zero, zero, one)
        scales = [(g * self(pred, *match, *unit)).sum() for unit in units]
        return [squares + logarithms, disconnected(), disconnected(), disconnected(), *scales]

    def lower_to(
        self, ctx: Lowering, node: Node, pred: View, truth: View, slots: View, iou: View, *output_grads: View
    ) -> View:
        terms = KernelTerms(ctx, self, pred, truth, slots, iou)
        coord, cls, obj = (g[()] for g in output_grads)
        scales = [2 * coord for _ in BOX] + [2 * obj]
        result = ctx.empty(ctx.shapes[0], pred.dtype)
        out = terms.by_field(result)
        with ctx.kernel(terms.grid) as k:
            n, a, i, j = k.index
            for field, scale in enumerate(scales):
                k.store(out, (n, a, field, i, j), terms.beta * scale * terms.fields[n, a, field, i, j])
        classes = out.narrow(2, FIRST_CLASS, terms.classes)
        with ctx.kernel(classes.shape) as k:
            k.store(classes, k.index, 0)

        # A slot serves one row at most, so these stores cannot collide.
        with ctx.kernel(terms.rows) as k:
            n, t = k.index
            for field, error in enumerate(terms.errors(n, t)):
                k.store(out, terms.place(n, t, field), terms.alpha * scales[field] * error, mask=terms.matched(n, t))
        with ctx.kernel((*terms.rows, terms.classes)) as k:
            n, t, c = k.index
            weight = -terms.alpha * cls * truth[n, t, c + FIRST_LABEL]
            slope = weight / terms.predicted(n, t, c + FIRST_CLASS)
            k.store(out, terms.place(n, t, c + FIRST_CLASS), slope, mask=terms.matched(n, t) & weight.ne(0))
        return result


def yolo_cost(
    pred: TensorLike,
    truth: TensorLike,
    anchors: TensorLike,
    *,
    l_obj: float = 5.0,
    l_noobj: float = 0.5,
    min_iou: float = 0.01,
    tie_break: str = "nearest",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The detection cost as (total, coord, cls, obj), where the total is the sum of the three parts.

    `pred` is (N, A*(5+C), H, W), as `yolo_activation` gives it. A row of `truth` (N, T, 4+C) is left, top, width and
    height as fractions of the image, then class weights; rows that `yolo_match` gives no slot, such as rows of zeros,
    are ignored. `anchors` (A, 2) are widths and heights. `l_obj` weighs the mean cost of the matched slots, and
    `l_noobj` that of the others. Only `pred` has a gradient.
    """
    l_obj = as_number("yolo_cost", "l_obj", l_obj)
    l_noobj = as_number("yolo_cost", "l_noobj", l_noobj)
    op = YoloCost(as_anchors("yolo_cost", anchors), l_obj, l_noobj)
    pred = as_floats("yolo_cost", "pred", pred, PRED)
    truth = as_floats("yolo_cost", "truth", truth, TRUTH)
    pred, truth = promote(pred, truth)
    slots, iou = yolo_match(truth, op.anchors, (pred.shape[2], pred.shape[3]), min_iou=min_iou, tie_break=tie_break)
    coord, cls, obj = op.results(pred, truth, slots, iou)
    return coord + cls + obj, coord, cls, obj
