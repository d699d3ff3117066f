"""A wrong argument gets an error that gives the expected layout."""

import re

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import vision
from tests.helpers import run

ANCHORS = [(0.2, 0.3), (0.5, 0.4)]
PRED, TRUTH, IMAGES = (2, 16, 3, 3), (2, 4, 7), (2, 3, 4, 4)


def cost(pred, truth):
    return vision.yolo_cost(pred, truth, ANCHORS)[0]


def pool(x, boxes):
    return vision.roi_pool(x, boxes, (2, 2))


def affine(theta):
    return vision.affine_grid(theta, (2, 2))


def suppress(boxes, scores):
    return vision.non_max_suppression(boxes, scores, 3)


WRONG_RANKS = [
    (cost, [PRED[1:], TRUTH], "pred must have shape (N, A*(5+C), H, W)"),
    (cost, [PRED, TRUTH[1:]], "truth must have shape (N, T, 4+C)"),
    (pool, [IMAGES, (5, 4)], "boxes must have shape (N, R, 4)"),
    (vision.bilinear_sample, [IMAGES[1:], IMAGES], "x must have shape (N, C, H, W)"),
    (affine, [(6,)], "(N, 2, 3) or (N, 6)"),
    (vision.box_iou, [(4,), (3, 4)], "(..., K, 4)"),
    (suppress, [(5, 4), (5,)], "(N, K, 4)"),
]
WRONG_SIZES = [
    (cost, [(2, 15, 3, 3), TRUTH], "needs pred of shape (2, 16, H, W), not (2, 15, 3, 3)"),
    (lambda p, t: sg.grad(cost(p, t), p), [(3, 16, 3, 3), TRUTH], "(N, A*(5+C), H, W)"),
    (cost, [(2, 8, 3, 3), (2, 4, 3)], "truth must have shape (N, T, 4+C), not (2, 4, 3)"),
    (lambda x: vision.yolo_activation(x, ANCHORS), [(2, 15, 3, 3)], "(N, A*(5+C), H, W), not (2, 15, 3, 3)"),
    (lambda x: vision.yolo_decode(x, ANCHORS)[0], [(2, 8, 3, 3)], "(N, A*(5+C), H, W), not (2, 8, 3, 3)"),
    (pool, [IMAGES, (2, 5, 5)], "boxes of shape (2, R, 4), not (2, 5, 5)"),
    (pool, [(2, 3, 0, 4), (2, 5, 4)], "at least one pixel"),
    (lambda *inputs: vision.roi_pool(*inputs, (2, -1)), [IMAGES, (2, 5, 4)], "output_shape must be positive"),
    (vision.bilinear_sample, [IMAGES, (2, 4, 4, 2)], "grid of shape (2, 2, Ho, Wo), not (2, 4, 4, 2)"),
    (vision.spatial_transformer, [IMAGES, (3, 6)], "grid of shape (2, 2, Ho, Wo), not (3, 2, 4, 4)"),
    (affine, [(2, 3, 2)], "(N, 2, 3) or (N, 6), not (2, 3, 2)"),
    (affine, [(2, 4)], "(N, 2, 3) or (N, 6), not (2, 4)"),
    (vision.flow_grid, [IMAGES], "(N, 2, H, W), not (2, 3, 4, 4)"),
    (vision.box_iou, [(3, 4), (3, 5)], "(..., K, 4), not (3, 5)"),
    (suppress, [(2, 5, 4), (2, 6)], "(N, K, 4)"),
]


@pytest.mark.parametrize(("build", "shapes", "message"), WRONG_RANKS)
def test_a_wrong_rank_is_refused_when_the_graph_is_built(build, shapes, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        build(*map(np.ones, shapes))


@pytest.mark.parametrize("linker", ["py", "cvm"])
def test_wrong_sizes_are_refused_with_the_line_that_built_the_op(linker):
    for build, shapes, message in WRONG_SIZES:
        with pytest.raises(ValueError, match=re.escape(message)) as caught:
            run(build, *map(np.ones, shapes), mode=sg.Mode(linker, "fast_run"))
        assert "Built at" in str(caught.value)


@pytest.mark.parametrize(
    "anchors", [[(0.2, 0)], [(-0.1, 0.2)], [(np.nan, 1)], [(np.inf, 1)], [0.2, 0.3], [], [(1, 2), (3,)], T.dmatrix()]
)
def test_bad_anchors(anchors):
    with pytest.raises((TypeError, ValueError), match=re.escape("(A, 2), a positive width and height")):
        vision.yolo_cost(T.dtensor4(), T.dtensor3(), anchors)


@pytest.mark.parametrize(
    "option", [{"tie_break": "last"}, {"min_iou": np.nan}, {"l_obj": T.dscalar()}, {"l_noobj": "1"}]
)
def test_bad_options(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        vision.yolo_cost(T.dtensor4(), T.dtensor3(), ANCHORS, **option)
