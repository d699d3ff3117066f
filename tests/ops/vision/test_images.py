"""ROI pooling, sampling and boxes."""

import numpy as np
import pytest

import symgraph as sg
from symgraph.tensor import vision
from tests.helpers import op_names, rand, run, same, variables
from tests.ops.vision import reference

SQUARE = np.array([[[[1.0, 2], [3, 4]]]])


def pool_and_slope(x, boxes, shape=(2, 2)):
    out = vision.roi_pool(x, boxes, shape)
    return [out, sg.grad(out.sum(), x)]


def sample_and_slopes(x, grid):
    out = vision.bilinear_sample(x, grid)
    return [out, *sg.grad(out.sum(), [x, grid])]


def points(*pairs):
    return np.array(pairs, "float64").T[None, :, None, :]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_roi_pool_by_hand(device, dtype):
    x, boxes = np.arange(16, dtype=dtype).reshape(1, 1, 4, 4) / 3, np.array([[[0, 0, 0.75, 0.75]] * 3], dtype)
    inputs = variables(x, boxes)
    f = sg.function(inputs, pool_and_slope(*inputs))
    out, slope = f(x, boxes)
    np.testing.assert_array_equal(out, np.array([[[[5, 6], [9, 10]]]] * 3, dtype) / 3, strict=True)
    np.testing.assert_array_equal(slope, np.pad(np.full((2, 2), 3, dtype), 1)[None, None], strict=True)
    assert ("RoiPool" if device == "cpu" else "GpuRoiPool") in op_names(f)


def test_boxes_off_the_image_are_clamped(device):
    sides = [-np.inf, -1e30, -0.5, 0.4, 1, 1.5, 1e30, np.inf, np.nan]
    x, boxes = rand(2, 2, 5, 4), np.random.default_rng(0).choice(sides, (2, 60, 4))
    out, slope = run(pool_and_slope, x, boxes)
    with np.errstate(over="ignore"):
        wanted = reference.roi_pool(x, boxes, (2, 2))
    np.testing.assert_array_equal(out, wanted)
    np.testing.assert_array_equal(slope, (x[..., None] == wanted.ravel()).sum(-1))  # all pixels differ


def test_the_first_maximum_takes_the_gradient_and_nan_is_a_maximum(device):
    x = np.array([[[[0, 3], [3, 3]], [[9, np.nan], [10, np.nan]], [[-np.inf] * 2] * 2]])
    out, slope = run(lambda *inputs: pool_and_slope(*inputs, (1, 1)), x, np.array([[[0.0, 0, 1, 1]]]))
    same(out.ravel(), [3, np.nan, -np.inf])
    same(slope.reshape(3, 4), [[0, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])


def test_box_edges_round_in_the_dtype_of_the_boxes(device):
    x, boxes = np.arange(10.0).reshape(1, 1, 1, 10), np.array([[[0, 0, 0.1, 1]]], "float32")
    got = run(lambda x, *both: [vision.roi_pool(x, b, (1, 1)) for b in both], x, boxes, boxes.astype("float64"))
    assert [out.item() for out in got] == [0, 1]


def test_pools_of_different_shapes_are_not_merged():
    arrays, shapes = (rand(1, 2, 6, 6), reference.corner_boxes(np.random.default_rng(0), 1, 3)), [(2, 3), (3, 2)]
    got = run(lambda *inputs: [vision.roi_pool(*inputs, shape) for shape in shapes], *arrays)
    same(got, [reference.roi_pool(*arrays, shape) for shape in shapes])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sampling_by_hand_with_every_gradient(device, dtype):
    x, grid = SQUARE.astype(dtype), points((0, 0), (2, -1), (-2, 0), (-1, -1)).astype(dtype)
    inputs = variables(x, grid)
    f = sg.function(inputs, sample_and_slopes(*inputs))
    out, to_x, to_grid = f(x, grid)
    same(out.ravel(), [2.5, 1, 1, 1])  # the third needs the floor of -0.5
    same(to_x[0, 0], [[1.5, 0.75], [0.5, 0.25]])
    same(to_grid, points((0.5, 1), (-1, 0.5), (1, 0.5), (0.5, 1)))  # on whole pixels, the slope to the right
    assert out.dtype == to_x.dtype == to_grid.dtype == dtype
    assert ("BilinearSample" if device == "cpu" else "GpuBilinearSample") in op_names(f)


def test_far_coordinates_give_zero_and_nan_gives_nan(device):
    far = [(v, 0) for v in (3.01, -3.01, 1e10, -1e300, np.inf, -np.inf)]
    grid = points(*far, *(pair[::-1] for pair in far), (np.nan, 0), (0, np.nan), (np.inf, np.nan))
    wanted = np.array([0] * 12 + [np.nan] * 3)
    for x in SQUARE, SQUARE * np.inf:
        same(run(sample_and_slopes, x, grid), [wanted[None, None, None], 0 * SQUARE, points(*np.c_[wanted, wanted])])


def test_images_of_every_small_shape(device):
    grid, inputs = 1.6 * rand(2, 2, 5, 7), variables(SQUARE, SQUARE)
    compiled, plain = (sg.function(inputs, sample_and_slopes(*inputs), mode) for mode in (None, sg.Mode("py")))
    for shape in (1, 1), (1, 3), (3, 1), (2, 2), (0, 2), (2, 0), (4, 5):
        x = rand(2, 2, *shape)
        same(compiled(x, grid), [reference.bilinear_sample(x, grid), *plain(x, grid)[1:]])


def test_the_backward_pass_leaves_the_grid_alone(device):
    x, grid = sg.shared(rand(1, 2, 3, 3)), sg.shared(rand(1, 2, 4, 4))
    doubled = 2 * grid
    f = sg.function([], [*sample_and_slopes(x, doubled), doubled + 1])
    same(f()[-1], 2 * rand(1, 2, 4, 4) + 1)
    same(grid.get_value(), rand(1, 2, 4, 4))


def test_grids_have_coordinate_zero_along_an_axis_of_size_one():
    theta, flow = rand(2, 2, 3), rand(2, 2, 1, 3)
    got = run(
        lambda t, f: [vision.affine_grid(t, (1, 3)), vision.affine_grid(t, (1, 1)), vision.flow_grid(f)], theta, flow
    )
    moved = np.stack([np.arange(3) + flow[:, 0] - 1, 0 * flow[:, 1]], axis=1)
    same(got, [reference.affine_grid(theta, (1, 3)), theta[:, :, 2, None, None], moved])


def test_the_spatial_transformer_maps_output_to_input():
    x, theta = rand(2, 2, 3, 5), np.array([[1, 0, 0, 0, 1, 0], [1, 0, 0.5, 0, -1, 0]])
    same(
        run(vision.spatial_transformer, x, theta), np.stack([x[0], np.pad(x[1, :, ::-1, 1:], [(0, 0), (0, 0), (0, 1)])])
    )


def test_integer_images_are_sampled_as_floats():
    same(run(vision.bilinear_sample, SQUARE.astype("uint8"), points((0, 0)).astype("float32")).ravel(), [2.5])


def test_box_iou_by_hand():
    a, b = (
        np.array([[[0, 0, 2, 2], [1, 1, 1, 1], [2, 2, 0, 0]]]),
        np.array([[[1, 1, 3, 3], [1, 1, 1, 1], [0, 0, 2, 2]]]),
    )
    same(run(vision.box_iou, a, b), [[[1 / 7, 0, 1], [0, 0, 0], [0, 0, 0]]])


def test_suppression_with_classes_ties_and_nan(device):
    rng = np.random.default_rng(0)
    boxes, scores = reference.corner_boxes(rng, 3, 40), rng.integers(8, size=(3, 40)) / 8
    classes, scores[0, ::3], scores[2, 2:] = rng.integers(2, size=(3, 40)), np.nan, 0.25
    inputs, options = variables(boxes, scores, 0, classes), {"max_iou": 0.3, "min_score": 0.25}
    f = sg.function(inputs, vision.non_max_suppression(*inputs[:3], classes=inputs[3], **options))
    for most in 0, 1, 4, 45:
        wanted = reference.non_max_suppression(boxes, scores, most, classes=classes, **options)
        np.testing.assert_array_equal(f(boxes, scores, most, classes), wanted)
