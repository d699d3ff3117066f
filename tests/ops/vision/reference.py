"""Plain-NumPy float64 references for the vision ops. Written for clarity, not speed."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
TieBreak = Literal["nearest", "first"]


class YoloCost(NamedTuple):
    """The cost and its three parts; total = coord + cls + obj."""

    total: float
    coord: float
    cls: float
    obj: float


def _overlap(centres: Floats, sizes: Floats, centre: float, size: float) -> Floats:
    """Shared length of intervals. Bit-identical wherever one contains the other."""
    partial = (sizes + size) / 2 - np.abs(centres - centre)
    return np.maximum(0.0, np.minimum(np.minimum(sizes, size), partial))


def yolo_match(
    truth: ArrayLike,
    anchors: ArrayLike,
    grid_shape: tuple[int, int],
    *,
    min_iou: float = 0.01,
    tie_break: TieBreak = "nearest",
) -> tuple[NDArray[np.int64], Floats]:
    """Give each truth row a slot.

    Returns (row, column, anchor) of shape (N, T, 3) and the IoU of shape (N, T).
    Rows that get no slot hold -1 in both.
    """
    boxes = np.asarray(truth, dtype=np.float64)[..., :4]
    priors = np.asarray(anchors, dtype=np.float64)
    height, width = grid_shape
    slots = np.array(list(np.ndindex(height, width, len(priors))))  # in scan order
    slot_y, slot_x = (slots[:, 0] + 0.5) / height, (slots[:, 1] + 0.5) / width
    slot_w, slot_h = priors[slots[:, 2]].T

    match = np.full((*boxes.shape[:2], 3), -1, dtype=np.int64)
    match_iou = np.full(boxes.shape[:2], -1.0)
    for n, image in enumerate(boxes):
        free = np.ones(len(slots), dtype=bool)
        for t, (left, top, w, h) in enumerate(image):
            if not (np.isfinite(image[t]).all() and w > 0 and h > 0):
                continue
            cx, cy = left + w / 2, top + h / 2
            shared = _overlap(slot_x, slot_w, cx, w) * _overlap(slot_y, slot_h, cy, h)
            iou = np.where(free, shared / (slot_w * slot_h + w * h - shared), -1.0)
            tied = np.flatnonzero(iou == iou.max())
            distance = (slot_x[tied] - cx) ** 2 + (slot_y[tied] - cy) ** 2
            best = tied[distance.argmin()] if tie_break == "nearest" else tied[0]
            if iou[best] > min_iou:
                free[best] = False
                match[n, t], match_iou[n, t] = slots[best], iou[best]
    return match, match_iou


def yolo_cost(
    pred: ArrayLike,
    truth: ArrayLike,
    anchors: ArrayLike,
    *,
    l_obj: float = 5.0,
    l_noobj: float = 0.5,
    min_iou: float = 0.01,
    tie_break: TieBreak = "nearest",
) -> YoloCost:
    """Detection cost of pred (N, A*(5+C), H, W) against truth (N, T, 4+C).

    The objectness and class channels of pred are probabilities, not logits.
    """
    p, y, priors = (np.asarray(v, dtype=np.float64) for v in (pred, truth, anchors))
    batch, channels, height, width = p.shape
    fields = y.shape[2] + 1
    if y.shape[0] != batch or channels != len(priors) * fields:
        raise ValueError(f"pred {p.shape} does not fit truth {y.shape}, {len(priors)} anchors")
    p = p.reshape(batch, len(priors), fields, height, width).transpose(0, 3, 4, 1, 2)
    match, iou = yolo_match(y, priors, (height, width), min_iou=min_iou, tie_break=tie_break)

    n, t = np.nonzero(match[..., 0] >= 0)
    i, j, a = match[n, t].T
    unmatched = np.ones(p.shape[:4], dtype=bool)
    unmatched[n, i, j, a] = False
    hit, miss, box, labels = p[n, i, j, a], p[unmatched], y[n, t, :4], y[n, t, 4:]
    alpha, beta = l_obj / max(len(hit), 1), l_noobj / max(len(miss), 1)

    cell_centre = np.stack([(j + 0.5) / width, (i + 0.5) / height], axis=1)
    shift = box[:, :2] + box[:, 2:] / 2 - cell_centre
    target = np.concatenate([shift, np.log(box[:, 2:] / priors[a])], axis=1)
    used = labels != 0  # so that 0 * log(0) counts as 0

    coord = alpha * np.sum((hit[:, :4] - target) ** 2) + beta * np.sum(miss[:, :4] ** 2)
    obj = alpha * np.sum((hit[:, 4] - iou[n, t]) ** 2) + beta * np.sum(miss[:, 4] ** 2)
    cls = alpha * np.sum(-labels[used] * np.log(hit[:, 5:][used]))
    return YoloCost(float(coord + cls + obj), float(coord), float(cls), float(obj))


def _bins(low: np.floating, high: np.floating, size: int, count: int) -> list[slice]:
    """The `count` pixel ranges that pool the fraction [low, high] of an axis."""
    low_px, high_px = np.nan_to_num(np.array([low, high]) * size)  # in the boxes' own dtype
    start = int(np.clip(np.floor(low_px), 0, size - 1))
    length = int(np.clip(np.ceil(high_px), start + 1, size)) - start
    return [slice(start + k * length // count, start + ((k + 1) * length + count - 1) // count) for k in range(count)]


def roi_pool(x: ArrayLike, boxes: ArrayLike, output_shape: tuple[int, int]) -> Floats:
    """Max-pool x (N, C, H, W) over boxes (N, R, 4) of (left, top, right, bottom) fractions.

    Returns (N*R, C, *output_shape). Pass float32 boxes unconverted: their dtype decides
    how an edge that lies on a pixel border rounds.
    """
    images, rois = np.asarray(x, dtype=np.float64), np.asarray(boxes)
    rois = rois.astype(np.result_type(rois, np.float32))
    batch, channels, height, width = images.shape
    if rois.ndim != 3 or rois.shape[::2] != (batch, 4):
        raise ValueError(f"boxes must have shape ({batch}, R, 4), not {rois.shape}")
    out = np.empty((batch, rois.shape[1], channels, *output_shape))
    for n, r in np.ndindex(rois.shape[:2]):
        left, top, right, bottom = rois[n, r]
        for i, rows in enumerate(_bins(top, bottom, height, output_shape[0])):
            for j, cols in enumerate(_bins(left, right, width, output_shape[1])):
                out[n, r, :, i, j] = images[n, :, rows, cols].max(axis=(1, 2))
    return out.reshape(batch * rois.shape[1], channels, *output_shape)


def affine_grid(theta: ArrayLike, output_shape: tuple[int, int]) -> Floats:
    """Turn theta, (N, 2, 3) or (N, 6), into a grid (N, 2, *output_shape); channel 0 is x."""
    matrices = np.asarray(theta, dtype=np.float64)
    ys, xs = (np.linspace(-1, 1, k) if k > 1 else np.zeros(k) for k in output_shape)
    v, u = np.meshgrid(ys, xs, indexing="ij")
    points = np.stack([u, v, np.ones_like(u)])
    return np.einsum("nkd,dij->nkij", matrices.reshape(len(matrices), 2, 3), points)


def bilinear_sample(x: ArrayLike, grid: ArrayLike) -> Floats:
    """Sample x (N, C, H, W) at grid (N, 2, Ho, Wo). -1 and 1 are the outer pixel centres."""
    images, points = np.asarray(x, dtype=np.float64), np.asarray(grid, dtype=np.float64)
    batch, channels, height, width = images.shape
    if points.ndim != 4 or points.shape[:2] != (batch, 2):
        raise ValueError(f"grid must have shape ({batch}, 2, Ho, Wo), not {points.shape}")
    out = np.zeros((batch, channels, *points.shape[2:]))
    for n, i, j in np.ndindex(batch, *points.shape[2:]):
        px, py = (points[n, :, i, j] + 1) * [(width - 1) / 2, (height - 1) / 2]
        if np.isnan(px) or np.isnan(py):
            out[n, :, i, j] = np.nan
            continue
        for row in np.floor(py) + np.arange(2):
            for col in np.floor(px) + np.arange(2):
                if 0 <= row < height and 0 <= col < width:
                    weight = (1 - abs(py - row)) * (1 - abs(px - col))
                    out[n, :, i, j] += weight * images[n, :, int(row), int(col)]
    return out


def iou(a, b):
    """The intersection over union of two boxes (left, top, right, bottom)."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height)


def non_max_suppression(boxes, scores, max_boxes, max_iou=0.5, min_score=-np.inf, classes=None):
    out = np.full((len(boxes), max_boxes), -1)
    for n, image in enumerate(boxes):
        kept = []
        for k in sorted(np.flatnonzero(scores[n] > min_score), key=lambda k: -scores[n, k]):
            rivals = [other for other in kept if classes is None or classes[n, other] == classes[n, k]]
            if len(kept) < max_boxes and not any(iou(image[k], image[other]) > max_iou for other in rivals):
                kept.append(k)
        out[n, : len(kept)] = kept
    return out


def scenes(rng, batch, boxes, classes=3):
    """Random truth whose last row in each image is padding."""
    truth = np.zeros((batch, boxes + 1, 4 + classes))
    truth[:, :boxes, :2] = rng.uniform(0, 0.5, (batch, boxes, 2))
    truth[:, :boxes, 2:4] = rng.uniform(0.1, 0.5, (batch, boxes, 2))
    truth[:, :boxes, 4:] = np.eye(classes)[rng.integers(classes, size=(batch, boxes))]
    return truth


def corner_boxes(rng, *shape):
    starts = rng.uniform(-0.1, 0.6, (*shape, 2))
    return np.concatenate([starts, starts + rng.uniform(0.2, 0.6, (*shape, 2))], axis=-1)
