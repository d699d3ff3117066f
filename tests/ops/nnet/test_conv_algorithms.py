"""Each way of convolving, at random odd sizes, against sums in NumPy."""

import itertools

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel.algorithms import unfolding
from symgraph.kernel.algorithms.convolution import gradients, padding, winograd
from symgraph.tensor import nnet
from tests.helpers import rand


def by_taps(x, w, g, pads, stride, dilation, groups):
    """The correlation, and the gradients of x and w if `g` is that of the result. All in float64."""
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), *pads])
    spans = [(taps - 1) * spread + 1 for taps, spread in zip(w.shape[2:], dilation, strict=True)]
    out = [(size - span) // step + 1 for size, span, step in zip(padded.shape[2:], spans, stride, strict=True)]
    grouped = padded.reshape(len(x), groups, -1, *padded.shape[2:])
    filters = w.astype("float64").reshape(groups, -1, *w.shape[1:])
    y = np.zeros((len(x), groups, filters.shape[1], *out))
    g = rand(*y.shape, seed=2, dtype=x.dtype) if g is None else g
    dx, dw = np.zeros_like(grouped), np.zeros_like(filters)
    for tap in itertools.product(*map(range, w.shape[2:])):
        steps = zip(tap, dilation, stride, out, strict=True)
        seen = (..., *[slice(k * spread, k * spread + (n - 1) * step + 1, step) for k, spread, step, n in steps])
        y += np.einsum("ngc...,gfc->ngf...", grouped[seen], filters[..., *tap], optimize=True)
        dx[seen] += np.einsum("ngf...,gfc->ngc...", g, filters[..., *tap], optimize=True)
        flat = [a.reshape(*a.shape[:3], -1) for a in (g, grouped[seen])]
        dw[..., *tap] = (flat[0] @ flat[1].mT).sum(0)
    inside = [slice(before, before + size) for (before, _), size in zip(pads, x.shape[2:], strict=True)]
    maps = len(x), len(w), *out
    return g.reshape(maps), [y.reshape(maps), dx.reshape(padded.shape)[..., *inside], dw.reshape(w.shape)]


def compiled(dtype, pads, stride, dilation, groups):
    rank = len(stride)
    x, w, g = (T.tensor(dtype, [False] * (rank + 2)) for _ in range(3))
    y = nnet.abstract_conv.AbstractConv(rank, None, None, pads, stride, False, dilation, groups)(x, w)
    return sg.function([x, w, g], [y, *sg.grad(None, [x, w], known_grads={y: g})])


def check(images, filters, pads, stride, dilation, groups=1, dtype="float32", f=None):
    x, w = rand(*images, dtype=dtype), rand(*filters, seed=1, dtype=dtype)
    g, wanted = by_taps(x, w, None, pads, stride, dilation, groups)
    f = f or compiled(dtype, pads, stride, dilation, groups)
    for got, want in zip(f(x, w, g), wanted, strict=True):
        error = 5e-6 if dtype == "float32" else 1e-13
        np.testing.assert_allclose(got, want, rtol=0, atol=error * np.abs(want).max(initial=1))


def random_case(rng, rank):
    groups = int(rng.choice([1, 1, 2, 7]))
    channels, filters = (int(rng.choice([1, 2, 5, 9, 18])) for _ in range(2))
    window = rng.integers(1, 9 if rank == 1 else 6 - rank + 1, rank)
    stride, dilation = rng.choice([1, 1, 2, 2, 3], rank), rng.choice([1, 1, 2], rank)
    image = (window - 1) * dilation + rng.integers(1, {1: 90, 2: 26, 3: 8}[rank], rank)
    pads = tuple(map(tuple, rng.choice([0, 0, 1, 2, 5], (rank, 2)).tolist()))
    shapes = (int(rng.integers(1, 6)), groups * channels, *image), (groups * filters, channels, *window)
    return *shapes, pads, tuple(stride.tolist()), tuple(dilation.tolist()), groups


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions(seed):
    check(
        *random_case(np.random.default_rng(seed), [2, 1, 2, 3][seed % 4]), dtype=["float32", "float64"][seed % 3 == 0]
    )


SAME = ((1, 1), (1, 1))
KINDS = {
    "depthwise": ((3, 5, 19, 37), (5, 1, 3, 3), SAME, (1, 1), (1, 1), 5),
    "depthwise, strided": ((2, 5, 19, 41), (10, 1, 5, 3), SAME, (2, 2), (1, 1), 5),
    "pointwise": ((3, 11, 9, 7), (13, 11, 1, 1), ((0, 0), (0, 0)), (1, 1), (1, 1)),
    "grouped, strided": ((3, 12, 14, 15), (14, 6, 3, 3), SAME, (2, 2), (1, 1), 2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_each_device(kind, device):
    check(*KINDS[kind])


@pytest.mark.parametrize("kind", ["depthwise", "grouped, strided"])
def test_large_inputs_go_in_uneven_pieces(kind, device, monkeypatch):
    for module, name in [(unfolding, "MOST_ELEMENTS"), (gradients, "MOST_ELEMENTS"), (gradients, "CACHED_ELEMENTS")]:
        monkeypatch.setattr(module, name, 3000)
    monkeypatch.setattr(padding, "CACHED_ELEMENTS", 5000)
    images, *rest = KINDS[kind]
    check((7, *images[1:]), *rest)


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("pieces", [False, True])
def test_winograd(tile, pieces, monkeypatch):
    monkeypatch.setattr(winograd, "best_tile", lambda target, sliding: tile)
    monkeypatch.setattr(gradients, "_gathers", lambda planning, sliding: True)
    if pieces:
        monkeypatch.setattr(winograd, "PIECE_ELEMENTS", 0)
        monkeypatch.setattr(winograd, "FEWEST_TILES", 9)
    check((3, 19, 13, 10), (35, 19, 3, 3), ((1, 0), (2, 1)), (1, 1), (1, 1))


def test_without_winograd_whole_numbers_are_exact_and_a_nan_stays_in_its_windows():
    x, w = np.round(rand(2, 64, 30, 30, dtype="float32") * 9), np.round(rand(64, 64, 3, 3, dtype="float32") * 9)
    x[0, 0, 9, 9] = np.nan
    g, wanted = by_taps(x, w, None, SAME, (1, 1), (1, 1), 1)
    with sg.config.change_flags(winograd=False):
        exact, *_ = compiled("float32", SAME, (1, 1), (1, 1), 1)(x, w, g)
    np.testing.assert_array_equal(exact, wanted[0])
    quick, *_ = compiled("float32", SAME, (1, 1), (1, 1), 1)(x, w, g)
    assert np.isnan(exact).sum() < np.isnan(quick).sum() <= 64 * 8 * 8


@pytest.mark.parametrize(("channels", "groups", "stride"), [(32, 1, 1), (6, 1, 2), (1, 6, 2)])
def test_one_function_serves_every_batch_and_image(channels, groups, stride):
    options = SAME, (stride, stride), (1, 1), groups
    f = compiled("float32", *options)
    rng = np.random.default_rng(0)
    for batch, height, width in rng.integers((2, 20, 34), (6, 30, 44), (12, 3)).tolist():
        check((batch, channels * groups, height, width), (channels * groups, channels, 3, 3), *options, f=f)
    [thunk] = f.program.thunks
    assert thunk.binds <= 9


def test_integers_are_exact():
    x, w = np.arange(2 * 3 * 6 * 7).reshape(2, 3, 6, 7) % 11 - 5, np.arange(5 * 3 * 2 * 3).reshape(5, 3, 2, 3) % 7
    _, (want, *_) = by_taps(x.astype("float64"), w, None, SAME, (1, 2), (1, 1), 1)
    got = nnet.conv2d(sg.shared(x), sg.shared(w), border_mode=1, subsample=(1, 2), filter_flip=False).eval()
    assert got.dtype == "int64" and (got == want).all()
