"""What detectors do with boxes."""

from __future__ import annotations

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, rule
from symgraph.onnx.pieces import Size, along, like, widened
from symgraph.ops.methods import Tensor
from symgraph.tensor import vision


@rule("NonMaxSuppression")
def non_max_suppression(
    c: Call,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each class of each image is a problem of its own."""
    images, classes, count = c.sizes(scores)
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    sides = T.concatenate([T.minimum(first, second), T.maximum(first, second)], 2).dimshuffle(0, "x", 1, 2)
    kept = vision.non_max_suppression(
        T.alloc(sides, images, classes, count, 4).reshape([images * classes, count, 4]),
        scores.reshape([images * classes, count]),
        T.clip(0 if most is None else c.integer(most), 0, count),
        max_iou=0.0 if iou_threshold is None else c.value(iou_threshold).item(),
        min_score=-float("inf") if score_threshold is None else c.value(score_threshold).item(),
    )
    problems, ranks = T.nonzero(kept >= 0)
    return T.stack([problems // classes, problems % classes, T.cast(kept[problems, ranks], "int64")], 1)


@rule("RoiAlign")
def roi_align(
    c: Call,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str | None = None,
) -> Tensor:
    """Samples lie on the axes (region, row, sample of it, column, sample of it), and channels after those."""
    is_centred = (coordinate_transformation_mode or ("half_pixel" if c.opset >= 16 else "")) == "half_pixel"
    wide = widened(x)
    corners = like(rois, wide) * like(spatial_scale, wide) - like(0.5 if is_centred else 0, wide)
    rows, row_counts = _samples(corners[:, 1::2], output_height, c.size(x, 2), sampling_ratio, is_centred)
    columns, column_counts = _samples(corners[:, ::2], output_width, c.size(x, 3), sampling_ratio, is_centred)
    terms = []
    for row, down in rows:
        for column, across in columns:
            key = along(images, 0, 5), slice(None), row[..., None, None], column[:, None, None]
            terms.append(wide[key] * T.shape_padright(down[..., None, None] * across[:, None, None]))
    if mode == "max":
        pooled = T.largest(*terms).max((2, 4))
    else:
        pooled = T.add(*terms).sum((2, 4)) / along(T.maximum(row_counts * column_counts, 1), 0, 4)
    return T.cast(pooled.transpose(0, 3, 1, 2), x.dtype)


def _samples(
    ends: Tensor, cells: int, length: Size, ratio: int, is_centred: bool
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Along one axis: the two pixels beside each sample with their weights, and how many samples each region takes."""
    start = ends[:, 0]
    extent = ends[:, 1] - start
    cell = (extent if is_centred else T.maximum(extent, 1)) / like(cells, ends)
    counts = T.fill(cell, like(ratio, ends)) if ratio > 0 else T.ceil(cell)
    most = ratio if ratio > 0 else T.cast(T.max(counts, initial=1), "int64")
    samples = along(like(T.arange(most), ends), 2, 3)
    within = (samples + like(0.5, ends)) / along(T.maximum(counts, 1), 0, 3)
    at = along(start, 0, 3) + (along(like(T.arange(cells), ends), 1, 3) + within) * along(cell, 0, 3)
    counts_here = (samples < along(counts, 0, 3)) & (at >= -1) & (at <= like(length, ends))
    at = T.clip(at, 0, like(length - 1, ends))
    low = T.clip(T.cast(at, "int64"), 0, length - 1)
    beyond = at - like(low, ends)
    taps = [(low, 1 - beyond), (T.minimum(low + 1, length - 1), beyond)]
    return [(place, T.switch(counts_here, weight, 0)) for place, weight in taps], counts
