import pickle

import numpy as np
import pytest
from scipy import stats

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel.functions.philox import block
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import run, same

# The known answers for philox4x32 with 10 rounds, published with Random123 by D. E. Shaw Research.
KNOWN = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
STREAMS = pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN)
def test_philox_gives_its_published_vectors(counter, key, expected):
    words = block(*(np.array(part, "uint64")[:, None] for part in (counter, key)))
    assert np.concatenate(words).tolist() == expected


def test_every_device_draws_the_same_bits(device):
    def build(state):
        return [PhiloxUniform(dtype)(state, 3, 37) for dtype in ("float32", "float64")]

    first = run(build, np.zeros(2, "uint64"))[1][0, 0]
    assert first == ((0xE169C58D_6627E8D5 >> 12) + 0.5) / 2**52
    state = np.array([2**64 - 5, 2**40 + 3], "uint64")
    for got, expected in zip(run(build, state), run(build, state, mode=sg.Mode("py")), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_value_depends_only_on_its_position():
    def draw(shape, threads):
        with sg.config.change_flags(threads=threads):
            return MRG_RandomStreams(3).uniform(shape).eval().ravel()

    whole = draw((300, 401), 1)
    np.testing.assert_array_equal(draw((300, 401), 3), whole)
    np.testing.assert_array_equal(draw((7,), 1), whole[:7])


def test_dropout_is_one_pass():
    x = T.fmatrix()
    f = sg.function([x], x * MRG_RandomStreams(1).binomial(x.shape, p=0.25, dtype="float32"))
    assert abs(f(np.ones((100, 100), "float32")).mean() - 0.25) < 0.02
    [segment] = [thunk for thunk in f.program.thunks if hasattr(thunk, "code")]
    assert not [b for step in segment.code.steps for b in step.writes if b.kind == "temporary" and len(b.shape) == 2]


@STREAMS
def test_states_advance_and_can_be_reseeded(streams):
    source = streams(7)
    a, b = source.uniform((4,)), source.uniform((4,))
    f = sg.function([], [a, a + 0, b])
    first, second = f(), f()
    same(first[0], first[1])
    assert not (first[0] == first[2]).any() and not (first[0] == second[0]).any()
    copy = pickle.loads(pickle.dumps(f))
    same(copy(), f())
    source.seed(7)
    same(f(), first)
    source.seed(8)
    assert not (f()[0] == first[0]).any()
    frozen = sg.function([], a, no_default_updates=True)
    same(frozen(), frozen())


@STREAMS
def test_a_scan_body_draws_as_repeated_calls_do(streams):
    source = streams(5)
    history, updates = sg.scan(lambda: source.normal((3,)), n_steps=4)
    looped, single = sg.function([], history, updates=updates), sg.function([], streams(5).normal((3,)))
    same(np.concatenate([looped(), looped()]), [single() for _ in range(8)])


def test_every_seed_is_honoured():
    seeds = [0, 1, 2**31, 2**32, 2**64, 2**64 + 1, [1, 2, 3, 4, 5, 6]]
    values = sg.function([], [MRG_RandomStreams(seed).uniform(()) for seed in seeds], mode=sg.Mode("py"))()
    assert len(set(map(float, values))) == len(seeds)
    with pytest.raises(ValueError, match="seed"):
        MRG_RandomStreams(-1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    source, size = MRG_RandomStreams(0), (20_000,)
    laws = {
        source.uniform(size, -1, 3, dtype=dtype): stats.uniform(-1, 4),
        source.normal(size, 2, 3, dtype=dtype): stats.norm(2, 3),
        source.normal(size, dtype=dtype, truncate=True): stats.truncnorm(-2, 2),
        source.truncated_normal(size, dtype=dtype): stats.truncnorm(-2, 2, scale=1 / stats.truncnorm(-2, 2).std()),
    }
    for sample, law in zip(sg.function([], list(laws))(), laws.values(), strict=True):
        assert sample.dtype == dtype and stats.kstest(sample, law.cdf).pvalue > 0.001


def test_discrete_distributions():
    source, p = MRG_RandomStreams(0), np.tile([0.1, 0, 0.6, 0.3], (5000, 1))
    variables = [source.binomial(p=p, n=3), source.multinomial(pvals=p, n=3), source.choice(3, p=p)]
    successes, counts, chosen, distinct = sg.function([], [*variables, source.choice(3, p=p, replace=False)])()
    same(successes.mean(0) / 3, p[0], 0.015)
    assert (counts.sum(1) == 3).all() and not counts[:, 1].any()
    same(counts.mean(0) / 3, p[0], 0.015)
    same(np.bincount(chosen.ravel()) / chosen.size, p[0], 0.015)
    assert (np.sort(distinct) == [0, 2, 3]).all()
    same(np.bincount(distinct[:, 0]) / len(p), p[0], 0.02)


def test_gradients_flow_to_the_parameters_of_a_draw():
    mean, std = T.dscalars("mean", "std")
    sample = MRG_RandomStreams(0).normal((5,), mean, std)
    value, by_mean, by_std = sg.function([mean, std], [sample, *sg.grad(sample.sum(), [mean, std])])(1, 2)
    same([by_mean, by_std], [5, (value - 1).sum() / 2])


@STREAMS
def test_sizes(streams):
    size, source = T.lvector(), streams(0)
    with pytest.raises(ValueError, match="pass ndim"):
        source.uniform(size)
    f = sg.function([size], source.uniform(size, ndim=2))
    assert f([0, 3]).shape == (0, 3)
    with pytest.raises(ValueError, match="negative"):
        f([-2, 3])
    with pytest.raises(AssertionError, match="shape"):
        f([2, 3, 4])
    assert source.normal((1, 5)).broadcastable == (True, False)


def test_host_streams_repeat_theanos_values():
    """The expected values were drawn by Theano 1.0.5."""
    source = RandomStreams(1234)
    expected = {
        source.uniform((2,)): [0.7571806406678353, 0.1130526021429622],
        source.normal((2,), 1, 3): [2.2822782668769657, 6.221494738876305],
        source.binomial((4,), 5, 0.3): [1, 1, 2, 4],
        source.random_integers((6,), 2, 9): [9, 4, 6, 8, 5, 7],
        source.random_integers(low=[0, 10, 100], high=[5, 1000, 200]): [5, 121, 128],
        source.permutation((2,), 4): [[2, 0, 1, 3], [0, 2, 3, 1]],
        source.permutation(n=5): [2, 3, 4, 0, 1],
        source.multinomial((2,), 5, [0.25, 0.25, 0.5]): [[1, 3, 1], [0, 1, 4]],
        source.multinomial(pvals=[[0.1, 0.9], [0.5, 0.5]], n=7): [[2, 5], [5, 2]],
        source.choice((4,), 10): [8, 0, 3, 8],
        source.choice((2,), [4, 5, 6], False, [0.1, 0.2, 0.7]): [5, 6],
        source.poisson((3,), 4.0): [3, 1, 1],
        source.shuffle_row_elements(np.arange(6).reshape(2, 3)): [[2, 0, 1], [4, 3, 5]],
    }
    same(sg.function([], list(expected))(), list(expected.values()))
