"""What the vision ops ask of a GPU."""

import subprocess
import sys

import numpy as np
import pytest

import symgraph as sg
from symgraph.device.gpu.template import BLOCK
from symgraph.device.registry import open_device
from symgraph.tensor import vision
from tests import cudasim
from tests.helpers import need_program, rand, run, same
from tests.ops.vision import reference

ANCHORS = [(0.2, 0.3), (0.5, 0.4)]
MANY = 2 * BLOCK + 9


@pytest.fixture
def above_the_cap(gpu, monkeypatch):
    """Checks a graph against the reference linker, with launches capped at fewer than MANY threads."""
    monkeypatch.setattr(open_device(gpu), "groups", 2)

    def check(build, *arrays):
        with sg.change_flags(device="cpu"):
            wanted = run(build, *arrays, mode=sg.Mode("py"))
        same(run(build, *arrays), wanted)

    return check


def test_more_images_than_threads(above_the_cap):
    def build(pred, truth):
        parts = vision.yolo_cost(pred, truth, ANCHORS[1:])
        return [*parts, sg.grad(parts[0], pred)]

    rng = np.random.default_rng(0)
    above_the_cap(build, rng.uniform(0.1, 0.9, (MANY, 6, 2, 1)), reference.scenes(rng, MANY, 2, classes=1))


def test_more_channels_than_threads_with_overlapping_boxes(above_the_cap):
    def build(x, boxes):
        out = vision.roi_pool(x, boxes, (1, 2))
        return [out, sg.grad((out**2).sum(), x)]

    above_the_cap(build, rand(1, MANY, 2, 3), np.array([[[0, 0, 1, 1], [-1, 0.2, 0.6, 2]]]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_more_colliding_samples_than_threads(above_the_cap, dtype):
    def build(x, grid):
        out = vision.bilinear_sample(x, grid)
        return [out, *sg.grad((out**2).sum(), [x, grid])]

    above_the_cap(build, 2 + rand(1, 2, 3, 3, dtype=dtype), 2.2 * rand(1, 2, 1, MANY, dtype=dtype))


def test_more_boxes_than_threads(above_the_cap):
    boxes = reference.corner_boxes(np.random.default_rng(0), 1, MANY)
    above_the_cap(lambda *inputs: vision.non_max_suppression(*inputs, 3), boxes, np.arange(MANY)[None] / MANY)


def test_oclgrind_finds_nothing_above_the_cap(tmp_path):
    """The suite's own Oclgrind pass replays only the smallest launch of each kernel."""
    log = tmp_path / "oclgrind.log"
    oclgrind = [need_program("oclgrind"), "--data-races", "--uniform-writes", "--num-threads", "1", "--log", log]
    tests = [sys.executable, "-m", "pytest", "--device", "opencl0:0", __file__, "-k", "than_threads"]
    subprocess.run(oclgrind + tests, check=True)
    assert log.read_text() == ""


def test_a_training_step_stays_on_the_device(gpu):
    if not cudasim.active():
        pytest.skip("only the CUDA simulator counts transfers")
    rng = np.random.default_rng(0)
    start, truth = rand(2, 16, 4, 4, dtype="float32"), reference.scenes(rng, 2, 3).astype("float32")
    raw, theta = sg.shared(start), sg.shared(rand(2, 6, dtype="float32"))
    boxes = sg.shared(reference.corner_boxes(rng, 2, 1).astype("float32"))

    def traffic(cost):
        step = sg.function([], updates=[(w, w - sg.grad(cost, w) / 64) for w in (raw, theta)])
        for _ in range(3):
            step()
        with cudasim.counting() as seen:
            step()
        return seen.uploads, seen.downloads, seen.syncs, seen.allocations, seen.host_allocations

    features = vision.roi_pool(vision.spatial_transformer(raw, theta), boxes, (3, 3))
    cost = vision.yolo_cost(vision.yolo_activation(features, ANCHORS), sg.shared(truth), ANCHORS)[0]
    assert traffic(cost) == traffic((raw**2).sum() + (theta**2).sum())
