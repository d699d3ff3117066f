"""Detection and sampling: the YOLO cost, boxes, ROI pooling and the spatial transformer."""

from symgraph.ops.vision.boxes import box_iou, non_max_suppression
from symgraph.ops.vision.grids import affine_grid, flow_grid, spatial_transformer
from symgraph.ops.vision.head import yolo_activation, yolo_decode
from symgraph.ops.vision.matching import yolo_match
from symgraph.ops.vision.roi import roi_pool
from symgraph.ops.vision.sampling import bilinear_sample
from symgraph.ops.vision.yolo import yolo_cost

__all__ = [
    "affine_grid", "bilinear_sample", "box_iou", "flow_grid", "non_max_suppression", "roi_pool", "spatial_transformer",
    "yolo_activation", "yolo_cost", "yolo_decode", "yolo_match",
]  # fmt: skip
