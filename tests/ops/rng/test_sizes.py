"""The sizes in the types of random variables."""

import numpy as np
import pytest

import symgraph.tensor as T
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams

STREAMS = [MRG_RandomStreams, RandomStreams]


@pytest.mark.parametrize("method", ["uniform", "normal", "binomial"])
@pytest.mark.parametrize("streams", STREAMS)
def test_a_draw_has_the_sizes_of_its_model(streams, method):
    x = T.tensor("float64", shape=(None, 7))
    sample = getattr(streams(1), method)(x.shape)
    assert sample.type.shape == (None, 7)
    assert sample.eval({x: np.ones((3, 7))}).shape == (3, 7)


@pytest.mark.parametrize("streams", STREAMS)
def test_sizes_come_from_parameters(streams):
    p = T.tensor("float64", shape=(5, 3))
    assert streams(1).binomial(p=p).type.shape == (5, 3)
    assert streams(1).multinomial(pvals=p).type.shape == (5, 3)


@pytest.mark.parametrize("streams", STREAMS)
def test_a_constant_size_alone_gives_the_type_no_sizes(streams):
    assert streams(1).uniform((3, 4), dtype="float64").type == T.dmatrix


@pytest.mark.parametrize("streams", STREAMS)
def test_a_parameter_that_does_not_fit_is_refused_at_once(streams):
    x = T.tensor("float64", shape=(None, 7))
    with pytest.raises(ValueError, match=r"\b6\b"):
        streams(1).normal(x.shape, avg=T.tensor("float64", shape=(6,)))


def test_a_host_parameter_of_length_one_is_repeated():
    avg = T.dvector()
    assert RandomStreams(1).normal((3,), avg, std=0.0).eval({avg: [2.0]}).tolist() == [2.0, 2.0, 2.0]
