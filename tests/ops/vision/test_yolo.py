"""The YOLO cost and its matching."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import DisconnectedInputError
from symgraph.tensor import vision
from tests.helpers import op_names, run, same
from tests.ops.vision import reference

ANCHORS = [(0.2, 0.3), (0.5, 0.4)]
HAND_PRED = np.array([[0.1, 0, 0, 0, 0.5, 0.5, 0.5], [0, 0.2, 0, 0, 0.4, 0.5, 0.5]]).T[None, :, None, :]
HAND_TRUTH = np.array([[[0, 0.25, 0.5, 0.5, 1, 0]]])
HAND_SLOPE = np.array([[1, 0, 0, 10 * np.log(2), 0, -10, 0], [0, 0.2, 0, 0, 0.4, 0, 0]]).T[None, :, None, :]


def cost_and_slope(anchors, dtype="float64", **options):
    pred, truth = T.tensor4(dtype=dtype), T.tensor3(dtype=dtype)
    parts = vision.yolo_cost(pred, truth, anchors, **options)
    return sg.function([pred, truth], [*parts, sg.grad(parts[0], pred)])


def matcher(anchors, **options):
    truth, height, width = T.dtensor3(), T.lscalar(), T.lscalar()
    return sg.function([truth, height, width], list(vision.yolo_match(truth, anchors, (height, width), **options)))


def check_match(match, truth, anchors, grid, **options):
    for got, want in zip(match(truth, *grid), reference.yolo_match(truth, anchors, grid, **options), strict=True):
        np.testing.assert_array_equal(got, want)  # to the last bit


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cost_and_gradient_both_divide_by_the_number_of_matches(device, dtype):
    f = cost_and_slope([(0.5, 1)], dtype)
    *parts, slope = f(HAND_PRED.astype(dtype), HAND_TRUTH.astype(dtype))
    same(parts, [6.018001, 2.472265, 3.465736, 0.08], rtol=1e-6)
    same(slope, HAND_SLOPE)
    assert {value.dtype.name for value in (*parts, slope)} == {dtype}
    assert ("YoloCost" if device == "cpu" else "GpuYoloCost") in op_names(f)


def test_upstream_gradients_scale_their_own_parts(device):
    def build(pred, truth):
        total, coord, cls, obj = vision.yolo_cost(pred, truth, [(0.5, 1)])
        return [sg.grad(cost, pred) for cost in (2 * total, total + 2 * coord + 4 * obj, cls)]

    scales = np.array([[2] * 7, [3, 3, 3, 3, 5, 1, 1], [0, 0, 0, 0, 0, 1, 1]])
    same(run(build, HAND_PRED, HAND_TRUTH), [HAND_SLOPE * scale[:, None, None] for scale in scales])


def test_a_reused_gradient_buffer_keeps_no_stale_class_entries(device):
    pred, slope, truth = sg.shared(HAND_PRED), sg.shared(np.full_like(HAND_PRED, 7)), T.dtensor3()
    step = sg.function([truth], updates={slope: sg.grad(vision.yolo_cost(pred, truth, [(0.5, 1)])[0], pred)})
    for _ in range(3):
        step(HAND_TRUTH)
    same(slope.get_value(), HAND_SLOPE)
    step(0 * HAND_TRUTH)
    same(slope.get_value(), 0.5 * HAND_PRED * (np.arange(7) < 5)[:, None, None])


def test_a_zero_probability_costs_nothing_where_its_label_is_zero(device):
    pred = HAND_PRED.copy()
    pred[0, 6], pred[0, 5, 0, 1] = 0, 0
    *parts, slope = cost_and_slope([(0.5, 1)])(pred, HAND_TRUTH)
    same(parts, [6.018001, 2.472265, 3.465736, 0.08], rtol=1e-6)
    same(slope, HAND_SLOPE)


def test_each_part_can_be_asked_for_alone():
    for part, want in enumerate([2.472265, 3.465736, 0.08], 1):
        got = run(lambda p, t, part=part: vision.yolo_cost(p, t, [(0.5, 1)])[part], HAND_PRED, HAND_TRUTH)
        same(got, want, rtol=1e-6)


def test_costs_with_different_parameters_are_not_merged():
    rng = np.random.default_rng(0)
    arrays = rng.uniform(0.1, 0.9, (2, 16, 13, 13)), reference.scenes(rng, 2, 5)
    changes = {}, {"l_obj": 1}, {"l_noobj": 2}, {"min_iou": 0.6}, {"tie_break": "first"}, {"anchors": ANCHORS[::-1]}
    settings = [{"anchors": ANCHORS, **change} for change in changes]
    wanted = [reference.yolo_cost(*arrays, **setting).total for setting in settings]
    assert len(set(wanted)) == len(settings)
    same(run(lambda *inputs: [vision.yolo_cost(*inputs, **setting)[0] for setting in settings], *arrays), wanted)


def test_bad_rows_are_ignored_and_empty_inputs_cost_nothing(device):
    f, rng = cost_and_slope(ANCHORS), np.random.default_rng(1)
    pred, good = rng.uniform(0.1, 0.9, (1, 16, 3, 4)), reference.scenes(rng, 1, 2)
    bad = np.tile([0.2, 0.2, 0.3, 0.3, np.nan, 1, np.inf], (1, 20, 1))
    for row, (field, value) in enumerate((k, v) for k in range(4) for v in (np.nan, np.inf, -np.inf, -1e300)):
        bad[0, row, field] = value
    bad[0, 16:, :4] = [0.2, 0.2, 0, 0.3], [0.6, 0.6, -0.3, -0.3], [10, 10, 0.3, 0.3], [0, 0, 1e200, 1e200]
    got = f(pred, np.concatenate([bad, good], axis=1))
    same(got[:4], reference.yolo_cost(pred, good, ANCHORS))
    same(got[4], f(pred, good)[4])

    same(f(pred, good[:, :0])[:4], reference.yolo_cost(pred, good[:, :0], ANCHORS))
    for empty, truth in (pred[:0], good[:0]), (pred[:, :, :0], good), (pred[..., :0], good):
        same(f(empty, truth), [0, 0, 0, 0, empty])


def test_a_detector_may_have_no_classes():
    pred, truth = HAND_PRED[:, :5], HAND_TRUTH[..., :4]
    same(cost_and_slope([(0.5, 1)])(pred, truth), [2.552265, 2.472265, 0, 0.08, HAND_SLOPE[:, :5]], rtol=1e-6)


@pytest.mark.parametrize("tie_break", ["nearest", "first"])
def test_ties_and_contested_slots_are_settled_exactly(device, tie_break):
    rng, anchors = np.random.default_rng(2), [(0.2, 0.3), (0.3, 0.2), (0.7, 0.7)]
    match = matcher(anchors, tie_break=tie_break)
    squares = np.tile([0.3, 0.3, 0.4, 0.4], (2, 30, 1))  # by symmetry, slots tie in both IoU and distance
    squares[1] = rng.integers(1, 5, (30, 4)) / 10
    for truth, grid in (squares, (6, 6)), (squares, (2, 3)), (reference.scenes(rng, 3, 12), (7, 5)):
        check_match(match, truth, anchors, grid, tie_break=tie_break)


def test_nearest_ties_stay_in_the_centre_cell_where_first_ties_drift():
    rng, anchors = np.random.default_rng(3), [(0.3, 0.3)]
    centres, sizes = rng.uniform(0, 1, (1000, 1, 2)), rng.uniform(0.1, 0.6, (1000, 1, 2))
    truth, cells = np.concatenate([centres - sizes / 2, sizes], axis=2), np.floor(13 * centres[..., ::-1])
    np.testing.assert_array_equal(matcher(anchors)(truth, 13, 13)[0][..., :2], cells)
    assert (matcher(anchors, tie_break="first")(truth, 13, 13)[0][..., :2] < cells).any(2).mean() > 0.5


def test_an_iou_equal_to_the_least_is_no_match(device):
    slots, iou = matcher([(0.5, 1)], min_iou=0.5)(np.array([[[0, 0.25, 0.5, 0.5], [0.5, 0, 0.5, 0.75]]]), 1, 2)
    same([slots, iou], [[[[-1, -1, -1], [0, 1, 0]]], [[-1, 0.75]]])


def test_float32_truth_is_matched_in_float64(device):
    truth = (np.random.default_rng(4).integers(1, 6, (4, 10, 4)) / 10).astype("float32")
    slots, iou = run(lambda t: list(vision.yolo_match(t, ANCHORS, (5, 5))), truth)
    wanted = reference.yolo_match(truth, ANCHORS, (5, 5))
    np.testing.assert_array_equal(slots, wanted[0])
    np.testing.assert_array_equal(iou, wanted[1].astype("float32"), strict=True)


def test_truth_has_no_gradient():
    truth = T.dtensor3()
    with pytest.raises(DisconnectedInputError):
        sg.grad(vision.yolo_cost(T.dtensor4(), truth, ANCHORS)[0], truth)
