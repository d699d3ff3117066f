"""A class of probability 0 is never drawn."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.rng import streams
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import run

WEIGHTS = np.float32([[0, 3, -0.0, 1, 0], [2, 0, 0, 0, 2]])


@pytest.mark.parametrize("replace", [True, False])
def test_choice_takes_only_possible_classes_and_needs_enough(device, replace):
    p, size = T.fmatrix(), T.lscalar()
    f = sg.function([p, size], MRG_RandomStreams(1).choice(size, replace=replace, p=p))
    weights = np.tile(WEIGHTS, (200, 1))
    assert (np.take_along_axis(weights, f(weights, 2), 1) > 0).all()
    for row in ([0, 0, 0, 0, 0], [-1, 0, 0, 0, 0], [np.nan] * 5):
        with pytest.raises(ValueError, match="positive weight"):
            f(np.float32([WEIGHTS[0], row]), 1)
    if not replace:
        for count in (3, 6, -1):
            with pytest.raises(ValueError, match="positive weight"):
                f(WEIGHTS, count)


def test_tiny_weights_keep_their_odds_without_replacement():
    weights = np.tile(np.float32([0, 1e-43, 3e-43, 1]), (4000, 1))
    chosen = run(lambda p: MRG_RandomStreams(2).multinomial_wo_replacement(n=3, pvals=p), weights)
    assert (chosen > 0).all()
    assert (chosen[:, 1] == 2).mean() == pytest.approx(0.75, abs=0.03)


def test_a_running_sum_that_drifts_makes_no_class_possible(monkeypatch):
    """A parallel sum may round otherwise at each place. This one does so grossly."""
    monkeypatch.setattr(streams, "cumsum", lambda x, axis: T.cumsum(x, axis) + np.float32([0.1, 0, -0.1, 0, 0.1]))
    counts = run(lambda p: MRG_RandomStreams(3).multinomial(n=1000, pvals=p), WEIGHTS)
    assert counts.sum(1).tolist() == [1000, 1000]
    assert not counts[WEIGHTS == 0].any()


def test_what_rounding_leaves_does_not_go_to_an_impossible_last_class():
    pvals = np.float32([0.7, 0.2, 0.1, 0]) * np.float32(1 - 1e-6)
    counts = RandomStreams(4).multinomial(n=10**9, pvals=pvals).eval()
    assert (counts.sum(), counts[-1]) == (10**9, 0)
