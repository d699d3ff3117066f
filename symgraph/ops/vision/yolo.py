"""The YOLO detection cost and its gradient.

Nearly every slot is unmatched, so both treat the whole grid as such, and then visit each row of the truth.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import Affine, Expr, along, argument, call, index, maximum, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.vision.arguments import Anchors, Immediately, as_anchors, as_floats, as_number, promote
from symgraph.ops.vision.matching import TRUTH, cell_centre, yolo_match

PRED = "(N, A*(5+C), H, W)"


class Yolo(Op):
    """Its first inputs are `pred`, `truth`, and the slots and IoUs that YoloMatch found for them."""

    __props__ = ("anchors", "l_obj", "l_noobj")

    def __init__(self, anchors: Anchors, l_obj: float, l_noobj: float) -> None:
        self.anchors, self.l_obj, self.l_noobj = anchors, l_obj, l_noobj

    def __str__(self) -> str:
        return f"{type(self).__name__}{{l_obj={self.l_obj}, l_noobj={self.l_noobj}}}"

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k not in (1, 2, 3)] * len(node.outputs) for k in range(len(node.inputs))]

    def check(self, ctx: Any, pred: Any, truth: Any) -> None:
        channels = len(self.anchors) * (truth[2] + 1)
        message = f"pred must have shape {PRED} and truth {TRUTH}. With {len(self.anchors)} anchors, "
        message += "truth of shape {} needs pred of shape ({}, {}, H, W), not {}."
        for got, wanted in (pred[0], truth[0]), (pred[1], channels):
            ctx.same(got, wanted, message, truth, truth[0], channels, pred)

    def by_field(self, x: Any, truth: Any) -> Any:
        """An array or view like `pred`, as (N, A, 5+C, H, W)."""
        fields = truth.shape[2] + 1
        shape = (x.shape[0], len(self.anchors), fields, *x.shape[2:])
        if isinstance(x, View):
            return x.reindex(shape, [along(0), Affine(0, ((1, fields), (2, 1))), along(3), along(4)])
        return x.reshape(shape)


class ArrayTerms:
    """What the cost and its gradient share, in NumPy. `hits` indexes the matched slots of an array by field."""

    def __init__(self, op: Yolo, pred: Any, truth: Any, slots: Any, iou: Any) -> None:
        op.check(Immediately, pred.shape, truth.shape)
        fields, matched = op.by_field(pred, truth).astype("float64"), slots[..., 0] >= 0
        (i, j, a), rows = slots[matched].T, truth[matched].astype("float64")
        self.hits = np.nonzero(matched)[0], a, slice(None), i, j
        self.alpha = op.l_obj / max(len(rows), 1)
        self.beta = op.l_noobj / max(fields[:, :, 0].size - len(rows), 1)

        centres = (np.column_stack([j, i]) + 0.5) / pred.shape[:1:-1]
        shifts, scales = rows[:, :2] + rows[:, 2:4] / 2 - centres, np.log(rows[:, 2:4] / np.array(op.anchors)[a])
        self.errors = fields[self.hits][:, :5] - np.column_stack([shifts, scales, iou[matched]])
        self.labels, self.chances = rows[:, 4:], fields[self.hits][:, 5:]
        self.misses = fields[:, :, :5]
        self.misses[self.hits] = 0


class KernelTerms:
    """The same, as expressions. (n, t) is a row of the truth; `alpha` and `beta` weigh matched and unmatched slots."""

    def __init__(self, ctx: Lowering, op: Yolo, pred: View, truth: View, slots: View, iou: View) -> None:
        op.check(ctx, pred.shape, truth.shape)
        self.fields, self.truth, self.slots, self.iou = op.by_field(pred, truth), truth, slots, iou
        self.anchors = ctx.constant(np.array(op.anchors, pred.dtype))
        self.rows, self.classes = truth.shape[:2], truth.shape[2] - 4
        self.grid = (pred.shape[0], len(op.anchors), *pred.shape[2:])
        hits = ctx.once(("matches", slots.access, slots.shape), lambda: self._count(ctx))
        self.alpha = argument(op.l_obj, pred.dtype) / maximum(hits, 1).cast(pred.dtype)
        misses = index(dim.product(self.grid)) - hits
        self.beta = argument(op.l_noobj, pred.dtype) / maximum(misses, 1).cast(pred.dtype)

    def _count(self, ctx: Lowering) -> Expr:
        return ctx.reduce(self.rows, [0, 1], "add", lambda n, t: self.matched(n, t).cast("int64"))[()]

    def matched(self, n: Expr, t: Expr) -> Expr:
        return self.slots[n, t, 0] >= 0

    def place(self, n: Expr, t: Expr, field: Any) -> tuple[Any, ...]:
        """Where a field of the row's slot is, in an array by field."""
        return n, self.slots[n, t, 2], field, self.slots[n, t, 0], self.slots[n, t, 1]

    def predicted(self, n: Expr, t: Expr, field: Any) -> Expr:
        return self.fields.load(self.place(n, t, field), mask=self.matched(n, t))

    def errors(self, n: Expr, t: Expr) -> list[Expr]:
        """The first five fields less their targets; 0 for a row that has no slot."""
        (_, a, _, i, j), matched = self.place(n, t, 0), self.matched(n, t)
        left, top, w, h = (self.truth[n, t, field] for field in range(4))
        targets = [
            left + w * 0.5 - cell_centre(j, self.grid[3], w.dtype),
            top + h * 0.5 - cell_centre(i, self.grid[2], w.dtype),
            call("log", w / self.anchors.load((a, 0), mask=matched)),
            call("log", h / self.anchors.load((a, 1), mask=matched)),
            self.iou[n, t],
        ]
        return [where(matched, self.predicted(n, t, field) - target, 0) for field, target in enumerate(targets)]


class YoloCost(Yolo):
    """The coordinate, class and objectness parts of the cost."""

    def make_node(self, pred: Any, truth: Any, slots: Any, iou: Any) -> Apply:
        return Apply(self, [pred, truth, slots, iou], [output(pred.dtype, []) for _ in range(3)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        terms = ArrayTerms(self, *inputs)
        squares = terms.alpha * (terms.errors**2).sum(0) + terms.beta * (terms.misses**2).sum((0, 1, 3, 4))
        used = terms.labels != 0
        cls = terms.alpha * (-terms.labels[used] * np.log(terms.chances[used])).sum()
        for cell, part in zip(output_storage, [squares[:4].sum(), cls, squares[4]], strict=True):
            cell[0] = np.asarray(part, inputs[0].dtype)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [()] * 3

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        dtype = inputs[0].dtype
        scales = [math.cast(0 if is_disconnected(g) else g, dtype) for g in output_grads]
        return [YoloCostGrad(*self._props())(*inputs, *scales), disconnected(), disconnected(), disconnected()]

    def lower_to(self, ctx: Lowering, node: Apply, pred: View, truth: View, slots: View, iou: View) -> list[View]:
        terms = KernelTerms(ctx, self, pred, truth, slots, iou)
        wide = "float64" if "float64" in ctx.device.dtypes else pred.dtype
        free = ctx.full(terms.grid, 1, "int32")
        with ctx.kernel(terms.rows) as k:
            n, t = k.index
            _, a, _, i, j = terms.place(n, t, 0)
            k.store(free, (n, a, i, j), 0, mask=terms.matched(n, t))

        def total(shape: Sequence[dim.Dim], element: Any) -> Expr:
            return ctx.reduce(shape, range(len(shape)), "add", lambda *i: element(*i).cast(wide), pred.dtype)[()]

        def squares(fields: range) -> View:
            def hit(n: Expr, t: Expr) -> Expr:
                return _sum_of_squares([terms.errors(n, t)[field] for field in fields])

            def miss(n: Expr, a: Expr, i: Expr, j: Expr) -> Expr:
                values = [terms.fields[n, a, field, i, j] for field in fields]
                return where(free[n, a, i, j], _sum_of_squares(values), 0)

            cost = terms.alpha * total(terms.rows, hit) + terms.beta * total(terms.grid, miss)
            return ctx.map((), lambda: cost)

        def surprise(n: Expr, t: Expr, c: Expr) -> Expr:
            label = truth[n, t, c + 4]
            return where(terms.matched(n, t) & label.ne(0), -label * call("log", terms.predicted(n, t, c + 5)), 0)

        cls = terms.alpha * total((*terms.rows, terms.classes), surprise)
        return [squares(range(4)), ctx.map((), lambda: cls), squares(range(4, 5))]


def _sum_of_squares(values: list[Expr]) -> Expr:
    return sum((value * value for value in values[1:]), values[0] * values[0])


class YoloCostGrad(Yolo):
    """The gradient for `pred`. After YoloCost's inputs come the gradients of its three outputs."""

    def make_node(self, pred: Any, *others: Any) -> Apply:
        return Apply(self, [pred, *others], [output(pred.dtype, pred.broadcastable)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        terms, (coord, cls, obj) = ArrayTerms(self, *inputs[:4]), inputs[4:]
        output_storage[0][0] = np.zeros(inputs[0].shape, inputs[0].dtype)
        out, scales = self.by_field(output_storage[0][0], inputs[1]), 2 * np.array([coord] * 4 + [obj])
        out[:, :, :5] = terms.beta * scales[:, None, None] * terms.misses
        weights = -terms.alpha * cls * terms.labels
        classes = weights / np.where(weights == 0, 1, terms.chances)
        out[terms.hits] = np.column_stack([terms.alpha * scales * terms.errors, classes])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        pred, *match, coord, cls, obj = inputs
        g, zero, one = (math.cast(value, pred.dtype) for value in (output_grads[0], 0, 1))
        # The Hessian is diagonal. The squares' slope is affine in pred, and that of the logarithms goes as 1 / pred.
        squares = self(g, *match, coord, zero, obj) - self(zeros_like(g), *match, coord, zero, obj)
        slope = self(pred, *match, zero, cls, zero)
        logarithms = -slope * g / math.switch(math.eq(slope, 0), one, pred)
        units = (one, zero, zero), (zero, one, zero), (zero, zero, one)
        scales = [(g * self(pred, *match, *unit)).sum() for unit in units]
        return [squares + logarithms, disconnected(), disconnected(), disconnected(), *scales]

    def lower_to(
        self, ctx: Lowering, node: Apply, pred: View, truth: View, slots: View, iou: View, *given: View
    ) -> View:
        terms, (coord, cls, obj) = KernelTerms(ctx, self, pred, truth, slots, iou), (scale[()] for scale in given)
        result = ctx.empty(pred.shape, pred.dtype)
        out, scales = self.by_field(result, truth), [2 * coord] * 4 + [2 * obj]
        with ctx.kernel(terms.grid) as k:
            n, a, i, j = k.index
            for field, scale in enumerate(scales):
                k.store(out, (n, a, field, i, j), terms.beta * scale * terms.fields[n, a, field, i, j])
        classes = out.narrow(2, 5, terms.classes)
        with ctx.kernel(classes.shape) as k:
            k.store(classes, k.index, 0)

        # A slot serves one row at most, so these stores cannot collide.
        with ctx.kernel(terms.rows) as k:
            n, t = k.index
            for field, error in enumerate(terms.errors(n, t)):
                k.store(out, terms.place(n, t, field), terms.alpha * scales[field] * error, mask=terms.matched(n, t))
        with ctx.kernel((*terms.rows, terms.classes)) as k:
            n, t, c = k.index
            weight = -terms.alpha * cls * truth[n, t, c + 4]
            slope = weight / terms.predicted(n, t, c + 5)
            k.store(out, terms.place(n, t, c + 5), slope, mask=terms.matched(n, t) & weight.ne(0))
        return result


def yolo_cost(
    pred: Any,
    truth: Any,
    anchors: Any,
    *,
    l_obj: float = 5.0,
    l_noobj: float = 0.5,
    min_iou: float = 0.01,
    tie_break: str = "nearest",
) -> tuple[Any, Any, Any, Any]:
    """The detection cost as (total, coord, cls, obj), where the total is the sum of the three parts.

    `pred` is (N, A*(5+C), H, W), as `yolo_activation` gives it. A row of `truth` (N, T, 4+C) is left, top, width and
    height as fractions of the image, then class weights; rows that `yolo_match` gives no slot, such as rows of zeros,
    are ignored. `anchors` (A, 2) are widths and heights. `l_obj` weighs the mean cost of the matched slots, and
    `l_noobj` that of the others. Only `pred` has a gradient.
    """
    weights = as_number("yolo_cost", "l_obj", l_obj), as_number("yolo_cost", "l_noobj", l_noobj)
    op = YoloCost(as_anchors("yolo_cost", anchors), *weights)
    pred, truth = promote(as_floats("yolo_cost", "pred", pred, PRED), as_floats("yolo_cost", "truth", truth, TRUTH))
    match = yolo_match(truth, op.anchors, (pred.shape[2], pred.shape[3]), min_iou=min_iou, tie_break=tie_break)
    coord, cls, obj = op(pred, truth, *match)
    return coord + cls + obj, coord, cls, obj
