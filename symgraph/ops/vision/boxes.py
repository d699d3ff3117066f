"""The overlap of boxes, and non-maximum suppression. A box is left, top, right and bottom."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, argument, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.elemwise import output
from symgraph.ops.shape import SizedOp, as_size
from symgraph.ops.type import as_tensor_variable, discrete_dtypes
from symgraph.ops.vision.arguments import CheckLayout, Immediately, as_floats, as_number, promote


def _iou(a: Sequence[Any], b: Sequence[Any], library: Any, select: Any) -> Any:
    """The IoU of two boxes, given by their four sides. `library` has the `maximum` and `minimum` for their kind."""

    def area(left: Any, top: Any, right: Any, bottom: Any) -> Any:
        return library.maximum(right - left, 0) * library.maximum(bottom - top, 0)

    shared = area(*map(library.maximum, a[:2], b[:2]), *map(library.minimum, a[2:], b[2:]))
    union = area(*a) + area(*b) - shared
    return shared / select(union > 0, union, 1)


def box_iou(a: Any, b: Any) -> Any:
    """The intersection over union of each box in `a` (..., K, 4) with each in `b` (..., L, 4), giving (..., K, L).

    A box is left, top, right and bottom. One without area has an IoU of 0 with every box.
    """
    sides = []
    for name, boxes in zip("ab", promote(as_tensor_variable(a), as_tensor_variable(b)), strict=True):
        if boxes.ndim < 2:
            raise TypeError(f"box_iou: {name} must have shape (..., K, 4), but it has {boxes.ndim} dimensions.")
        boxes = CheckLayout(f"box_iou's {name} must have shape (..., K, 4)")(boxes, math.eq(boxes.shape[-1], 4))
        sides.append([boxes[..., side] for side in range(4)])
    return _iou([side[..., None] for side in sides[0]], [side[..., None, :] for side in sides[1]], math, math.switch)


class NonMaxSuppression(SizedOp):
    """`(boxes, scores, classes, max_boxes)` gives the positions of the boxes to keep."""

    __props__ = ("max_iou", "min_score")
    first_size = 3

    def __init__(self, max_iou: float, min_score: float) -> None:
        self.max_iou, self.min_score = max_iou, min_score

    def make_node(self, boxes: Any, scores: Any, classes: Any, max_boxes: Any) -> Apply:
        name = "NonMaxSuppression"
        boxes, scores = as_floats(name, "boxes", boxes, "(N, K, 4)"), as_floats(name, "scores", scores, "(N, K)")
        classes = zeros_like(scores, "int8") if classes is None else as_tensor_variable(classes)
        if classes.ndim != 2 or classes.dtype not in discrete_dtypes:
            raise TypeError(f"{name}: classes must be integers of shape (N, K), not a {classes.type}.")
        inputs = [boxes, scores, classes, as_size(max_boxes, name)]
        return Apply(self, inputs, [output("int64", [boxes.broadcastable[0], False])])

    def _check(self, ctx: Any, boxes: Any, scores: Any, classes: Any, most: Any) -> None:
        message = "boxes must have shape (N, K, 4), and scores and classes (N, K), not {}, {} and {}."
        for got, wanted in zip((*boxes, *classes), (*scores, 4, *scores), strict=True):
            ctx.same(got, wanted, message, boxes, scores, classes)
        ctx.require(dim.at_most(0, most), "max_boxes cannot be {}.", most)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        boxes, scores, classes, most = *inputs[:3], int(inputs[3])
        self._check(Immediately, boxes.shape, scores.shape, classes.shape, most)
        output_storage[0][0] = kept = np.full((len(boxes), most), -1, "int64")
        for n, order in enumerate(np.argsort(-scores, kind="stable")):
            waiting = order[scores[n, order] > self.min_score]
            for turn in range(most):
                if len(waiting):
                    kept[n, turn], best, waiting = waiting[0], waiting[0], waiting[1:]
                    overlaps = _iou(boxes[n, best], boxes[n, waiting].T, np, np.where) > self.max_iou
                    waiting = waiting[~(overlaps & (classes[n, waiting] == classes[n, best]))]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(shapes[0][0], node.inputs[3])]

    def lower_to(self, ctx: Lowering, node: Apply, boxes: View, scores: View, classes: View, _: None) -> View:
        """Each turn keeps the best box of every image, and sets the scores of those that it covers to -inf."""
        most, shape = ctx.size(node.inputs[3]), scores.shape
        self._check(ctx, boxes.shape, shape, classes.shape, most)
        kept, least = ctx.full((shape[0], most), -1, "int64"), argument(self.min_score, scores.dtype)
        waiting = ctx.map(shape, lambda *i: where(scores[i] > least, scores[i], -np.inf))
        done = None if ctx.target.queued else ctx.full((), False, "bool")  # to stop early, a GPU would have to wait
        with ctx.loop(dim.minimum(most, shape[1]), done) as turn:
            top = ctx.reduce(shape, [1], "maximum", lambda n, b: waiting[n, b])
            best = ctx.reduce(shape, [1], "minimum", lambda n, b: where(waiting[n, b].eq(top[n]), b, index(shape[1])))
            with ctx.kernel(shape[:1]) as k:
                k.store(kept.pick(1, turn), k.index, where(top[k.index] > -np.inf, best[k.index], -1))

            def after(n: Expr, b: Expr) -> Expr:
                winner, other = ([boxes[n, at, side] for side in range(4)] for at in (best[n], b))
                overlaps = _iou(winner, other, expr, where) > argument(self.max_iou, boxes.dtype)
                return where(b.eq(best[n]) | (overlaps & classes[n, b].eq(classes[n, best[n]])), -np.inf, waiting[n, b])

            ctx.assign(waiting, ctx.map(shape, after))
            if done is not None:
                ctx.assign(done, ctx.reduce(shape[:1], [0], "and", lambda n: top[n].eq(-np.inf)))
        return kept


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_boxes: Any,
    *,
    max_iou: float = 0.5,
    min_score: float = -np.inf,
    classes: Any = None,
) -> Any:
    """The positions, (N, max_boxes), of the best of `boxes` (N, K, 4) in each image: best first, then -1 as padding.

    Boxes whose `scores` (N, K) exceed `min_score` are taken from the highest down, the earlier of equals first. One is
    dropped if its IoU with a box already kept exceeds `max_iou`. With integer `classes` (N, K), only boxes of the same
    class suppress each other.
    """
    limits = [as_number("non_max_suppression", *pair) for pair in [("max_iou", max_iou), ("min_score", min_score)]]
    return NonMaxSuppression(*limits)(boxes, scores, classes, max_boxes)
