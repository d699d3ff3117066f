"""The overlap of boxes, and non-maximum suppression. A box is left, top, right and bottom."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, argument, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import SizedOp, as_size
from symgraph.ops.tensor_op import Arrays, Node, Storage
from symgraph.ops.type import as_tensor_variable
from symgraph.ops.vision.arguments import CheckLayout, as_floats, as_number, promote

Number = TypeVar("Number", Tensor, Expr, np.ndarray)


def _iou(
    a: Sequence[Number],
    b: Sequence[Number],
    maximum: Callable[[Number, Number | int], Number],
    minimum: Callable[[Number, Number], Number],
    select: Callable[[Number, Number, int], Number],
) -> Number:
    """The IoU of two boxes, given by their four sides, and the three functions for their kind of number."""

    def area(left: Number, top: Number, right: Number, bottom: Number) -> Number:
        result: Number = maximum(right - left, 0) * maximum(bottom - top, 0)
        return result

    shared = area(maximum(a[0], b[0]), maximum(a[1], b[1]), minimum(a[2], b[2]), minimum(a[3], b[3]))
    union = area(*a) + area(*b) - shared
    iou: Number = shared / select(union > 0, union, 1)
    return iou


def _sides(name: str, boxes: Tensor) -> list[Tensor]:
    if boxes.ndim < 2:
        raise TypeError(f"box_iou: {name} must have shape (..., K, 4), but it has {boxes.ndim} dimensions.")
    boxes = CheckLayout(f"box_iou's {name} must have shape (..., K, 4)")(boxes, math.eq(boxes.shape[-1], 4))
    return [boxes[..., side] for side in range(4)]


def box_iou(a: TensorLike, b: TensorLike) -> Tensor:
    """The intersection over union of each box in `a` (..., K, 4) with each in `b` (..., L, 4), giving (..., K, L).

    A box is left, top, right and bottom. One without area has an IoU of 0 with every box.
    """
    a, b = promote(a, b)
    down = [side[..., None] for side in _sides("a", a)]
    across = [side[..., None, :] for side in _sides("b", b)]
    return _iou(down, across, math.maximum, math.minimum, math.switch)


class NonMaxSuppression(SizedOp):
    """`(boxes, scores, classes, max_boxes)` gives the positions of the boxes to keep."""

    __props__ = ("max_iou", "min_score")
    first_size = 3

    def __init__(self, max_iou: float, min_score: float) -> None:
        self.max_iou = max_iou
        self.min_score = min_score

    def make_node(
        self, boxes: TensorLike, scores: TensorLike, classes: TensorLike | None, max_boxes: TensorLike
    ) -> Node:
        name = "NonMaxSuppression"
        boxes = as_floats(name, "boxes", boxes, "(N, K, 4)")
        scores = as_floats(name, "scores", scores, "(N, K)")
        labels = zeros_like(scores, "int8") if classes is None else as_tensor_variable(classes)
        if labels.ndim != 2 or not labels.type.element.is_discrete:
            raise TypeError(f"{name}: classes must be integers of shape (N, K), not a {labels.type}.")
        return self.apply_to([boxes, scores, labels, as_size(max_boxes, name)], "int64", broadcastable={1: False})

    def shapes(self, require: Require, boxes: Dims, scores: Dims, classes: Dims, _: Dims) -> Shapes:
        message = "boxes must have shape (N, K, 4), and scores and classes (N, K), not {}, {} and {}."
        batch = require.same(boxes[0], scores[0], message, boxes, scores, classes)
        count = require.same(boxes[1], scores[1], message, boxes, scores, classes)
        require.same(boxes[2], 4, message, boxes, scores, classes)
        batch = require.same(batch, classes[0], message, boxes, scores, classes)
        require.same(count, classes[1], message, boxes, scores, classes)
        most = require.size(3)
        require(dim.at_most(0, most), "max_boxes cannot be {}.", most)
        return [(batch, most)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        boxes, scores, classes = inputs[:3]
        most = int(inputs[3])
        kept = np.full((len(boxes), most), -1, "int64")
        for n, order in enumerate(np.argsort(-scores, kind="stable")):
            waiting = order[scores[n, order] > self.min_score]
            for turn in range(most):
                if not len(waiting):
                    break
                best, rest = waiting[0], waiting[1:]
                kept[n, turn] = best
                iou = _iou(list(boxes[n, best]), list(boxes[n, rest].T), np.maximum, np.minimum, np.where)
                covered = (iou > self.max_iou) & (classes[n, rest] == classes[n, best])
                waiting = rest[~covered]
        output_storage[0][0] = kept

    def lower_to(self, ctx: Lowering, node: Node, boxes: View, scores: View, classes: View, _: None) -> View:
        """Each turn keeps the best box of every image, and sets the scores of those that it covers to -inf."""
        batch, count = shape = scores.shape
        most = ctx.shapes[0][1]
        kept = ctx.full(ctx.shapes[0], -1, "int64")
        least = argument(self.min_score, scores.dtype)
        waiting = ctx.map(shape, lambda n, b: where(scores[n, b] > least, scores[n, b], -np.inf))
        done = None if ctx.target.queued else ctx.full((), False, "bool")  # to stop early, a GPU would have to wait
        with ctx.loop(dim.minimum(most, count), done) as turn:
            top = ctx.reduce(shape, [1], "maximum", lambda n, b: waiting[n, b])
            best = ctx.reduce(shape, [1], "minimum", lambda n, b: where(waiting[n, b].eq(top[n]), b, index(count)))
            with ctx.kernel([batch]) as k:
                k.store(kept.pick(1, turn), k.index, where(top[k.index] > -np.inf, best[k.index], -1))

            def next_score(n: Expr, b: Expr) -> Expr:
                chosen = best[n]
                winner = [boxes[n, chosen, side] for side in range(4)]
                other = [boxes[n, b, side] for side in range(4)]
                iou = _iou(winner, other, expr.maximum, expr.minimum, where)
                covered = (iou > argument(self.max_iou, boxes.dtype)) & classes[n, b].eq(classes[n, chosen])
                return where(b.eq(chosen) | covered, -np.inf, waiting[n, b])

            ctx.assign(waiting, ctx.map(shape, next_score))
            if done is not None:
                ctx.assign(done, ctx.reduce([batch], [0], "and", lambda n: top[n].eq(-np.inf)))
        return kept


def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_boxes: TensorLike,
    *,
    max_iou: float = 0.5,
    min_score: float = -np.inf,
    classes: TensorLike | None = None,
) -> Tensor:
    """The positions, (N, max_boxes), of the best of `boxes` (N, K, 4) in each image: best first, then -1 as padding.

    Boxes whose `scores` (N, K) exceed `min_score` are taken from the highest down, the earlier of equals first. One is
    dropped if its IoU with a box already kept exceeds `max_iou`. With integer `classes` (N, K), only boxes of the same
    class suppress each other.
    """
    max_iou = as_number("non_max_suppression", "max_iou", max_iou)
    min_score = as_number("non_max_suppression", "min_score", min_score)
    return NonMaxSuppression(max_iou, min_score)(boxes, scores, classes, max_boxes)
