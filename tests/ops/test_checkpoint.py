"""`checkpoint` keeps values and gradients, and saves memory."""

import pickle
import tracemalloc

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import rand, run, same


def test_values_and_gradients(device):
    x, w = rand(4, 3), rand(3, 3, seed=1)

    def build(x, w):
        block = sg.checkpoint(
            lambda inputs, power: {"y": T.sin(inputs["x"] @ w) ** power, "x": inputs["x"], "n": power}
        )
        result = block({"x": x}, power=2)
        assert result["x"] is x and result["n"] == 2
        slopes = sg.grad(result["y"].sum(), [x, w])
        return [result["y"], *slopes, sg.grad(slopes[0].sum(), x)]

    z = x @ w
    curvature = (2 * np.cos(2 * z) * w.sum(0)) @ w.T
    same(run(build, x, w), [np.sin(z) ** 2, np.sin(2 * z) @ w.T, x.T @ np.sin(2 * z), curvature])


@pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])
def test_a_draw_is_the_same_both_times(streams):
    rng = streams(1)
    x = T.dvector()
    y = sg.checkpoint(lambda v: v * rng.uniform(v.shape))(x)
    f = sg.function([x], [y, sg.grad(y.sum(), x)])
    first, slope = f(np.ones(5))
    same(slope, first)
    assert (f(np.ones(5))[0] != first).all()


def test_nested_mapped_and_in_a_loop(device):
    twice = sg.checkpoint(lambda v: sg.checkpoint(T.sin)(sg.checkpoint(T.sin)(v)))

    def slopes(x):
        costs = [sg.vmap(twice)(x).sum(), sg.scan(twice, x)[0].sum()]
        return [*(sg.grad(cost, x) for cost in costs), sg.vmap(lambda v: sg.grad(twice(v).sum(), v))(x)]

    x = rand(3, 2)
    same(run(slopes, x), [np.cos(np.sin(x)) * np.cos(x)] * 3)


def test_a_stable_form_reaches_into_a_block():
    same(run(lambda z: sg.grad(T.log(sg.checkpoint(T.nnet.sigmoid)(z)).sum(), z), np.array([-2000.0])), [1.0])


def test_saving_and_pickling(tmp_path):
    x = T.dvector()
    f = sg.function([x], sg.grad(sg.checkpoint(T.sin)(x).sum(), x))
    sg.save(f, tmp_path / "f.sg")
    for copy in (sg.load(tmp_path / "f.sg"), pickle.loads(pickle.dumps(f))):
        same(copy(rand(3)), np.cos(rand(3)))


def peak(wrap, style):
    """The memory that a first call adds, in arrays of the size of one layer's output."""
    data = rand(4000, 16)
    x = T.dmatrix()
    weights = [sg.shared(rand(16, 16, seed=k) / 4) for k in range(36)]

    def layers(h, part):
        for w in part:
            h = T.sin(h * w[0]) if style == "elementwise" else T.tanh(h @ w)
        return h

    h = x
    for first in range(0, 36, 6):
        part = weights[first : first + 6]
        if style == "mapped":
            h = sg.vmap(wrap(layers), (0, None))(h, part)
        else:
            h = wrap(layers)(h, part)
    slopes = sg.grad(h.sum(), weights)
    if style == "updates":
        f = sg.function([x], updates=[(w, w - 0.1 * g) for w, g in zip(weights, slopes, strict=True)])
    else:
        f = sg.function([x], slopes)
    f(data[:1000])  # this compiles the kernels
    tracemalloc.start()
    f(data)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most / data.nbytes


@pytest.mark.parametrize("style", ["gradients", "updates", "mapped", "elementwise"])
def test_it_keeps_the_blocks_inputs_and_one_blocks_values(style):
    assert peak(sg.checkpoint, style) < 0.4 * peak(lambda fn: fn, style)
