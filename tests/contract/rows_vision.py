"""Detection and sampling."""

import numpy as np
from scipy import special

from symgraph.tensor import vision
from tests.contract.row import Row
from tests.helpers import rand
from tests.ops.vision import reference

ANCHORS = [(0.2, 0.3), (0.5, 0.4)]
rng = np.random.default_rng(0)
TRUTH, PRED = reference.scenes(rng, 2, 7), rng.uniform(0.2, 0.9, (2, 16, 3, 2))
BOXES, IMAGES = reference.corner_boxes(rng, 2, 6), rand(2, 3, 5, 6)


def pair(name, inputs, *args, **options):
    """A row for the function `name`, whose reference has the same name."""

    def call(module):
        def run(*arrays):
            result = getattr(module, name)(*arrays, *args)
            return list(result) if isinstance(result, tuple) else result

        return run

    return Row(name, call(vision), call(reference), inputs, **options)


def activation(raw):
    fields = raw.reshape(len(raw), 2, 8, 3, 2)
    parts = fields[:, :, :4], special.expit(fields[:, :, 4:5]), special.softmax(fields[:, :, 5:], axis=2)
    return np.concatenate(parts, axis=2).reshape(raw.shape)


def decode(pred):
    boxes, rest = np.empty((len(pred), 12, 4)), np.empty((len(pred), 12, 4))
    for n in range(len(pred)):
        for k, (i, j, a) in enumerate(np.ndindex(3, 2, 2)):
            fields = pred[n, 8 * a : 8 * a + 8, i, j]
            centre, size = fields[:2] + [(j + 0.5) / 2, (i + 0.5) / 3], np.exp(fields[2:4]) * ANCHORS[a]
            boxes[n, k], rest[n, k] = [*(centre - size / 2), *(centre + size / 2)], fields[4:]
    return [boxes, rest[..., 0], rest[..., 1:]]


def flow_grid(flow):
    i, j = np.indices((5, 6))
    return np.stack([2 * (j + flow[:, 0]) / 5 - 1, 2 * (i + flow[:, 1]) / 4 - 1], axis=1)


ROWS = [
    Row("yolo_cost", lambda p: list(vision.yolo_cost(p, TRUTH, ANCHORS)),
        lambda p: list(reference.yolo_cost(p, TRUTH, ANCHORS)), [PRED]),
    pair("yolo_match", [TRUTH], ANCHORS, (3, 2), gradients=0, empty=[TRUTH[:, :0]]),
    pair("roi_pool", [IMAGES, BOXES], (3, 2), empty=[IMAGES, BOXES[:, :0]]),
    pair("bilinear_sample", [IMAGES, 1.3 * rand(2, 2, 3, 4, seed=1)], empty=[IMAGES[:, :, :0], rand(2, 2, 3, 4)]),
    pair("affine_grid", [rand(2, 6)], (3, 4), empty=[rand(0, 6)]),
    Row("non_max_suppression", lambda b, s: vision.non_max_suppression(b, s, 5, max_iou=0.2),
        lambda b, s: reference.non_max_suppression(b, s, 5, 0.2), [BOXES, rand(2, 6)],
        empty=[BOXES[:, :0], rand(2, 0)], special_values=False),
    Row("box_iou", vision.box_iou, lambda a, b: np.array([[reference.iou(p, q) for q in b] for p in a]),
        [BOXES[0], BOXES[1, :4]], gradients=1, special_values=False),
    Row("flow_grid", vision.flow_grid, flow_grid, [rand(2, 2, 5, 6)], gradients=1, empty=[rand(0, 2, 5, 6)]),
    Row("yolo_activation", lambda x: vision.yolo_activation(x, ANCHORS), activation, [PRED], gradients=1,
        empty=[PRED[:0]]),
    Row("yolo_decode", lambda p: list(vision.yolo_decode(p, ANCHORS)), decode, [PRED], gradients=1, empty=[PRED[:0]]),
]  # fmt: skip
