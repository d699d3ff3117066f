"""Sizes in the types of the vision ops' inputs."""

import re

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import vision
from tests.helpers import op_names

ANCHORS = [(0.2, 0.3), (0.5, 0.4)]


def build_on(build, shapes):
    results = build(*(T.tensor("float32", shape=shape) for shape in shapes))
    return results if isinstance(results, tuple) else [results]


@pytest.mark.parametrize(
    ("build", "shapes", "wanted"),
    [
        (vision.bilinear_sample, [(None, 3, 8, 9), (5, 2, 4, None)], [(5, 3, 4, None)]),
        (lambda x, b: vision.roi_pool(x, b, (2, 7)), [(5, 3, None, None), (None, 6, 4)], [(30, 3, 2, 7)]),
        (lambda b, s: vision.non_max_suppression(b, s, 3), [(None, 9, 4), (5, None)], [(5, 3)]),
        (lambda t: vision.yolo_match(t, ANCHORS, (3, 3)), [(None, 6, 7)], [(None, 6, 3), (None, 6)]),
        (lambda x: vision.yolo_activation(x, ANCHORS), [(None, 16, 3, 4)], [(None, 16, 3, 4)]),
        (lambda x: vision.yolo_decode(x, ANCHORS), [(5, 16, 3, 4)], [(5, 24, 4), (5, 24), (5, 24, 3)]),
        (lambda theta: vision.affine_grid(theta, (3, 4)), [(None, 6)], [(None, 2, 3, 4)]),
        (vision.spatial_transformer, [(None, 3, 8, 9), (None, 2, 3)], [(None, 3, 8, 9)]),
        (vision.flow_grid, [(None, 2, 8, 9)], [(None, 2, 8, 9)]),
        (vision.box_iou, [(3, 4), (5, 4)], [(3, 5)]),
    ],
)
def test_results_keep_sizes(build, shapes, wanted):
    assert [result.type.shape for result in build_on(build, shapes)] == wanted


@pytest.mark.parametrize(
    ("build", "shapes", "message"),
    [
        (vision.bilinear_sample, [(2, 3, 8, 9), (2, 4, 4, 2)], "grid of shape (2, 2, Ho, Wo), not (2, 4, 4, 2)"),
        (lambda x, b: vision.roi_pool(x, b, (2, 2)), [(2, 3, 4, 4), (2, None, 5)], "(2, R, 4), not (2, None, 5)"),
        (lambda b, s: vision.non_max_suppression(b, s, 3), [(2, 5, 4), (2, 6)], "(N, K, 4)"),
        (lambda p, t: vision.yolo_cost(p, t, ANCHORS), [(2, 15, 3, 3), (2, 4, 7)], "pred of shape (2, 16, H, W)"),
        (lambda x: vision.yolo_activation(x, ANCHORS), [(None, 15, 3, 3)], "not (None, 15, 3, 3)"),
        (lambda theta: vision.affine_grid(theta, (2, 2)), [(None, 3, 2)], "(N, 2, 3) or (N, 6), not (None, 3, 2)"),
        (vision.box_iou, [(3, 4), (None, 5)], "(..., K, 4), not (None, 5)"),
    ],
)
def test_known_sizes_that_do_not_fit_are_refused_as_the_graph_is_built(build, shapes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build_on(build, shapes)


def test_a_shape_is_found_without_pooling_but_is_still_checked():
    x, boxes, rows = T.dtensor4(), T.dtensor3(), T.lscalar()
    f = sg.function([x, boxes, rows], vision.roi_pool(x, boxes, (rows, 2)).shape)
    assert not any("RoiPool" in name and "SizeFormula" not in name for name in op_names(f))
    arrays = np.ones((2, 3, 4, 4)), np.ones((2, 5, 4))
    assert f(*arrays, 7).tolist() == [10, 3, 7, 2]
    with pytest.raises(ValueError, match="output_shape must be positive"):
        f(*arrays, 0)
