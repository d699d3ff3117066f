"""From a network's raw outputs to YOLO's `pred`, and from that to boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.join import concatenate, stack
from symgraph.ops.nnet.softmax import softmax
from symgraph.ops.vision.arguments import CheckLayout, as_anchors, as_floats
from symgraph.ops.vision.yolo import PRED


def _by_field(caller: str, name: str, x: Any, n_anchors: int) -> Any:
    """`x` as (N, A, 5+C, H, W)."""
    x = as_floats(caller, name, x, PRED)
    batch, channels, height, width = (x.shape[axis] for axis in range(4))
    check = CheckLayout(f"with {n_anchors} anchors, {caller}'s {name} must have shape {PRED}")
    x = check(x, math.eq(channels % n_anchors, 0) & (channels >= 5 * n_anchors))
    return x.reshape((batch, n_anchors, channels // n_anchors, height, width))


def yolo_activation(raw: Any, anchors: Any) -> Any:
    """Turn `raw` (N, A*(5+C), H, W) into `pred`: a sigmoid on each objectness, a softmax on each slot's classes."""
    fields = _by_field("yolo_activation", "raw", raw, len(as_anchors("yolo_activation", anchors)))
    pred = concatenate([fields[:, :, :4], math.sigmoid(fields[:, :, 4:5]), softmax(fields[:, :, 5:], axis=2)], axis=2)
    batch, n_anchors, count, height, width = (fields.shape[axis] for axis in range(5))
    return pred.reshape((batch, n_anchors * count, height, width))


def yolo_decode(pred: Any, anchors: Any) -> tuple[Any, Any, Any]:
    """What each slot of `pred` predicts: boxes (N, K, 4), objectness (N, K) and class probabilities (N, K, C).

    A box is left, top, right and bottom as fractions of the image, unclipped. The K = H*W*A slots are in row, column,
    anchor order.
    """
    anchors = as_anchors("yolo_decode", anchors)
    fields = _by_field("yolo_decode", "pred", pred, len(anchors)).dimshuffle(0, 3, 4, 1, 2)
    (batch, height, width), priors = (fields.shape[axis] for axis in range(3)), np.array(anchors, fields.dtype)

    def centres(cells: Any) -> Any:
        return (math.cast(arange(cells), fields.dtype) + 0.5) / math.cast(cells, fields.dtype)

    x, y = fields[..., 0] + centres(width)[:, None], fields[..., 1] + centres(height)[:, None, None]
    half_w, half_h = (math.exp(fields[..., 2 + axis]) * (priors[:, axis] / 2) for axis in range(2))
    boxes, slots = stack([x - half_w, y - half_h, x + half_w, y + half_h], axis=4), height * width * len(anchors)
    classes = fields[..., 5:].reshape((batch, slots, fields.shape[4] - 5))
    return boxes.reshape((batch, slots, 4)), fields[..., 4].reshape((batch, slots)), classes
