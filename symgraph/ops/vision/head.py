"""From a network's raw outputs to YOLO's `pred`, and from that to boxes."""

from __future__ import annotations

import numpy as np

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.join import concatenate, stack
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.softmax import softmax
from symgraph.ops.vision.arguments import CheckLayout, as_anchors, as_floats
from symgraph.ops.vision.yolo import PRED


def _sizes(x: Tensor) -> list[Tensor]:
    return [x.shape[axis] for axis in range(x.ndim)]


def _by_field(caller: str, name: str, x: TensorLike, n_anchors: int) -> Tensor:
    """`x` as (N, A, 5+C, H, W)."""
    x = as_floats(caller, name, x, PRED)
    batch, channels, height, width = _sizes(x)
    check = CheckLayout(f"with {n_anchors} anchors, {caller}'s {name} must have shape {PRED}")
    x = check(x, math.eq(channels % n_anchors, 0))
    x = check(x, channels >= 5 * n_anchors)
    return x.reshape((batch, n_anchors, channels // n_anchors, height, width))


def yolo_activation(raw: TensorLike, anchors: TensorLike) -> Tensor:
    """Turn `raw` (N, A*(5+C), H, W) into `pred`: a sigmoid on each objectness, a softmax on each slot's classes."""
    fields = _by_field("yolo_activation", "raw", raw, len(as_anchors("yolo_activation", anchors)))
    objectness = math.sigmoid(fields[:, :, 4:5])
    classes = softmax(fields[:, :, 5:], axis=2)
    pred = concatenate([fields[:, :, :4], objectness, classes], axis=2)
    batch, n_anchors, n_fields, height, width = _sizes(fields)
    return pred.reshape((batch, n_anchors * n_fields, height, width))


def _cell_centres(cells: Tensor, dtype: str) -> Tensor:
    return (math.cast(arange(cells), dtype) + 0.5) / math.cast(cells, dtype)


def yolo_decode(pred: TensorLike, anchors: TensorLike) -> tuple[Tensor, Tensor, Tensor]:
    """What each slot of `pred` predicts: boxes (N, K, 4), objectness (N, K) and class probabilities (N, K, C).

    A box is left, top, right and bottom as fractions of the image, unclipped. The K = H*W*A slots are in row, column,
    anchor order.
    """
    priors = as_anchors("yolo_decode", anchors)
    fields = _by_field("yolo_decode", "pred", pred, len(priors)).dimshuffle(0, 3, 4, 1, 2)
    batch, height, width, _, n_fields = _sizes(fields)
    half_priors = np.array(priors, fields.dtype) / 2

    x = fields[..., 0] + _cell_centres(width, fields.dtype)[:, None]
    y = fields[..., 1] + _cell_centres(height, fields.dtype)[:, None, None]
    half_width = math.exp(fields[..., 2]) * half_priors[:, 0]
    half_height = math.exp(fields[..., 3]) * half_priors[:, 1]
    corners = stack([x - half_width, y - half_height, x + half_width, y + half_height], axis=4)

    slots = height * width * len(priors)
    boxes = corners.reshape((batch, slots, 4))
    objectness = fields[..., 4].reshape((batch, slots))
    classes = fields[..., 5:].reshape((batch, slots, n_fields - 5))
    return boxes, objectness, classes
