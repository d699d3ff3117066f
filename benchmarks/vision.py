"""Time forward plus gradient of the vision ops on the CPU in float32, beside PyTorch if it is installed.

The two libraries' results are compared before they are timed.
"""

import argparse
import time
from importlib.util import find_spec

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import vision

ANCHORS = [(0.10, 0.13), (0.25, 0.31), (0.39, 0.62), (0.73, 0.37), (0.86, 0.77)]
BATCH, SIDE, CLASSES, ROWS = 32, 13, 20, 10
SAMPLINGS = [(32, 1, 28), (32, 3, 64), (8, 32, 32)]  # batch, channels, side


def yolo_inputs(rng):
    """Predictions, and from 1 to ROWS boxes for each image."""
    pred = rng.uniform(0.05, 0.95, (BATCH, len(ANCHORS) * (5 + CLASSES), SIDE, SIDE))
    sizes = rng.uniform(0.05, 0.7, (BATCH, ROWS, 2))
    labels = np.eye(CLASSES)[rng.integers(CLASSES, size=(BATCH, ROWS))]
    truth = np.concatenate([rng.uniform(0, 1 - sizes), sizes, labels], axis=2)
    truth[np.arange(ROWS) > rng.integers(ROWS, size=(BATCH, 1))] = 0
    return pred.astype("float32"), truth.astype("float32")


def our_yolo(pred, truth):
    p, t = T.ftensor4(), T.ftensor3()
    cost = vision.yolo_cost(p, t, ANCHORS)[0]
    step = sg.function([p, t], [cost, sg.grad(cost, p)])
    return lambda: step(pred, truth)


def torch_yolo(pred, truth, match_once=False):
    """The same cost. Matching is vectorised over images and slots; only the priority of rows needs a loop."""
    import torch

    pred, truth = torch.tensor(pred, requires_grad=True), torch.tensor(truth)
    anchors, cells = torch.tensor(ANCHORS, dtype=torch.float64), (torch.arange(SIDE).double() + 0.5) / SIDE
    images = torch.arange(BATCH)

    def match():
        sizes = truth[..., 2:4].double()
        centres = truth[..., :2].double() + sizes / 2
        offsets = cells[:, None] - centres[:, :, None]  # image, row, cell, axis
        both = anchors, sizes[:, :, None, None]
        overlaps = torch.minimum(torch.minimum(*both), sum(both) / 2 - offsets.abs()[:, :, :, None]).clamp(min=0)
        shared = overlaps[:, :, :, None, :, 1] * overlaps[:, :, None, :, :, 0]  # image, row, i, j, anchor
        ious = (shared / (anchors.prod(1) + sizes.prod(2)[..., None, None, None] - shared)).flatten(2)
        distances = offsets[:, :, :, None, None, 1] ** 2 + offsets[:, :, None, :, None, 0] ** 2
        distances = distances.expand(shared.shape).flatten(2)
        free, slots, best = torch.ones(ious[:, 0].shape, dtype=torch.bool), [], []
        for row in range(ROWS):
            iou = torch.where(free, ious[:, row], -1)
            best.append(iou.amax(1))
            slots.append(torch.where(iou == best[-1][:, None], distances[:, row], torch.inf).argmin(1))
            free[images, slots[-1]] &= best[-1] <= 0.01
        best = torch.stack(best, 1)
        n, t = torch.nonzero(best > 0.01, as_tuple=True)
        i, j, a = torch.unravel_index(torch.stack(slots, 1)[n, t], shared.shape[2:])
        shifts = centres[n, t] - torch.stack([cells[j], cells[i]], 1)
        targets = torch.cat([shifts, (sizes[n, t] / anchors[a]).log(), best[n, t, None]], 1)
        return n, i, j, a, targets.float(), truth[n, t, 4:]

    matched = match()

    def step():
        n, i, j, a, targets, labels = matched if match_once else match()
        fields = pred.view(BATCH, len(ANCHORS), 5 + CLASSES, SIDE, SIDE)
        hits = fields[n, a, :, i, j]
        misses = fields[:, :, :5].square().sum() - hits[:, :5].square().sum()
        errors = (hits[:, :5] - targets).square().sum() - torch.xlogy(labels, hits[:, 5:]).sum()
        cost = 5 * errors / len(n) + 0.5 * misses / (fields[:, :, 0].numel() - len(n))
        return cost.detach(), *torch.autograd.grad(cost, pred)

    return step


def sampling_inputs(rng, batch, channels, side):
    """Images, the grids of random affine maps near the identity, and a gradient for the result."""
    theta = np.eye(2, 3) + rng.normal(0, 0.2, (batch, 2, 3))
    x, g = rng.normal(size=(2, batch, channels, side, side)).astype("float32")
    return x, vision.affine_grid(theta.astype("float32"), (side, side)).eval(), g


def our_sampling(*arrays):
    x, grid, g = inputs = T.ftensor4(), T.ftensor4(), T.ftensor4()
    out = vision.bilinear_sample(x, grid)
    step = sg.function(inputs, [out, *sg.grad(None, [x, grid], known_grads={out: g})])
    return lambda: step(*arrays)


def torch_sampling(x, grid, g):
    import torch

    x, grid = (torch.tensor(np.ascontiguousarray(a), requires_grad=True) for a in (x, grid.transpose(0, 2, 3, 1)))
    g = torch.tensor(g)

    def step():
        out = torch.nn.functional.grid_sample(x, grid, align_corners=True)
        to_x, to_grid = torch.autograd.grad(out, [x, grid], g)
        return out.detach(), to_x, to_grid.permute(0, 3, 1, 2)

    return step


def milliseconds(steps, clock, rounds=15, calls=10):
    """The median time of each step. They take turns, so that a busy machine slows them alike."""
    times = np.empty((rounds, len(steps)))
    for turn, k in np.ndindex(times.shape):
        time.sleep(0.02)  # the other library's threads spin for a while
        steps[k]()
        began = clock()
        for _ in range(calls):
            steps[k]()
        times[turn, k] = 1000 * (clock() - began) / calls
    return np.median(times, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, help="for both libraries (default: one for each core)")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time; steadier on a busy machine")
    options = parser.parse_args()
    has_torch, rng = find_spec("torch") is not None, np.random.default_rng(0)
    sg.config.device = "cpu"
    if options.threads:
        sg.config.threads = options.threads
        if has_torch:
            import torch

            torch.set_num_threads(options.threads)

    yolo = yolo_inputs(rng)
    cases = [
        (f"YOLO cost, batch {BATCH}, {SIDE}x{SIDE}, 5 anchors, {CLASSES} classes", our_yolo, torch_yolo, yolo),
        ("  the same, PyTorch's matching not timed", our_yolo, lambda *a: torch_yolo(*a, match_once=True), yolo),
    ]
    for shape in SAMPLINGS:
        name = "Bilinear sampling, {0}x{1}x{2}x{2}".format(*shape)
        cases.append((name, our_sampling, torch_sampling, sampling_inputs(rng, *shape)))

    print(f"{'Milliseconds for value and gradient':52}{'symgraph':>10}" + f"{'PyTorch':>10}" * has_torch)
    for name, ours, theirs, inputs in cases:
        steps = [ours(*inputs), theirs(*inputs)] if has_torch else [ours(*inputs)]
        for got, wanted in zip(steps[0](), steps[-1](), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4 * np.abs(got).max())
        times = milliseconds(steps, time.process_time if options.cpu_time else time.perf_counter)
        print(f"{name:52}" + "".join(f"{each:10.3f}" for each in times))


if __name__ == "__main__":
    main()
