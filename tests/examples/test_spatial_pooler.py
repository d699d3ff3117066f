import numpy as np
import pytest

import symgraph as sg
from examples.spatial_pooler import SpatialPooler, scalar_encoder, train
from tests.helpers import same


@pytest.fixture(scope="module")
def encode():
    return scalar_encoder(cells=128, active_cells=24)


def assert_same_states(got, want):
    assert len(got) == 11
    for name, value in want.items():
        np.testing.assert_allclose(got[name], value, atol=1e-6, err_msg=name)


def test_encoder():
    encode = scalar_encoder(0, 1, 128, 12)
    for value, first in [(0.1, 11), (-5, 0), (1, 116), (9, 116)]:
        assert np.flatnonzero(encode(value)).tolist() == list(range(first, first + 12))
    with pytest.raises(ValueError, match="left < right"):
        scalar_encoder(1, 1)


@pytest.mark.parametrize("boost", [0, 3])
def test_compute_and_learn_follow_the_rules(boost):
    pooler, rng = SpatialPooler([6, 5], [4, 5], boost_factor=boost), np.random.default_rng(0)
    pooler.permanence_dec, pooler.active_threshold = 0.05, 4
    assert (np.diff(pooler.states()["connections"]) > 0).all()
    for _ in range(5):
        before, x = pooler.states(), rng.random((6, 5)) < 0.4
        on, permanences, activity = x.ravel()[before["connections"]], before["permanences"], before["average_activity"]
        assert on.shape == (4, 5, 22)
        score = (on & (permanences > np.float32(0.21))).sum(-1)
        score = np.trunc(np.where(score < 4, 0, score) * np.exp(boost * (np.float32(0.15) - activity)))
        y = pooler.compute(x)
        np.testing.assert_array_equal(y, (score > 0) & (score >= np.sort(score, None)[-3]))
        assert_same_states(pooler.states(), before)
        pooler.learn(x, y)
        moved = (permanences + y[..., None] * np.where(on, 0.1, -0.05)).clip(0, 1)
        changes = {"permanences": moved, "average_activity": 0.9 * activity + 0.1 * y if boost else activity}
        assert_same_states(pooler.states(), before | changes)
    assert not pooler.compute(np.zeros((6, 5))).any()


def test_nearby_values_overlap_more_after_learning(encode):
    pooler = SpatialPooler([128], [256], global_density=0.1)

    def overlap(gap):
        pairs = [[pooler.compute(encode(v)) for v in (value, value + gap)] for value in np.linspace(0, 0.5, 20)]
        return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])

    untrained = overlap(0.02)
    train(pooler, encode, 500)
    assert overlap(0.02) > overlap(0.1) > overlap(0.5)
    assert overlap(0.02) > max(untrained, 5 * overlap(0.5))


def test_a_saved_state_is_a_snapshot(encode, tmp_path):
    pooler, other = SpatialPooler([128], [32]), SpatialPooler([3], [2], seed=1)
    saved, output = pooler.states(), pooler.compute(encode(0.3))
    train(pooler, encode, 5)
    assert not np.array_equal(pooler.states()["permanences"], saved["permanences"])
    np.savez(tmp_path / "pooler.npz", **saved)
    with np.load(tmp_path / "pooler.npz") as states:
        other.load_state(states)
    assert_same_states(other.states(), SpatialPooler([128], [32]).states())
    same(other.compute(encode(0.3)), output)


def test_a_moved_pooler_gives_identical_outputs(encode, gpu):
    host = SpatialPooler([128], [32], boost_factor=1)
    moved = host.to(None)
    assert host.context == "cpu"
    assert moved.average_activity.type.context is sg.gpu.get_context(None)
    for value in np.linspace(0, 1, 20):
        x = encode(value)
        np.testing.assert_array_equal(y := moved.compute(x), host.compute(x))
        host.learn(x, y)
        moved.learn(x, y)
    assert_same_states(moved.to("cpu").states(), host.states())
