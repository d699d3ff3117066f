import numpy as np
import pytest

import symgraph.tensor as T
from symgraph.gpu import gpuarray
from symgraph.split_arrays import RandomState, SplitArray, elementwise, scatter, sum_across
from tests.helpers import rand, same


@pytest.mark.parametrize(("shape", "axis"), [((5, 3), 0), ((3, 5), -1), ((1, 3), 0), ((0, 3), 0), ((2, 3), None)])
def test_shards_are_those_of_array_split(pair, shape, axis):
    value = rand(*shape)
    array = scatter(value, pair * 2, axis)  # four shards of five rows once made the last one negative
    assert (array.shape, array.contexts) == (shape, pair * 2)
    same(array.shards, [value] * 4 if axis is None else np.array_split(value, 4, axis))
    same(array.gather(), value)
    for other in (0, 1, None):
        same(array.resplit(other), value)
        assert array.resplit(other).split_axis == other


@pytest.mark.parametrize("rows", [5, 1])
def test_elementwise_work_stays_split(pair, rows):
    a, b, row = rand(rows, 3), rand(rows, 3, seed=1), rand(3, seed=2)
    x, whole = scatter(a, ["dev0", "dev1"], 0), scatter(b, pair)
    results = [row * x, 1 - x, x * whole, elementwise(T.maximum, x, whole), x > 0]
    same(results, [row * a, 1 - a, a * b, np.maximum(a, b), a > 0])
    assert [result.split_axis for result in results] == [0] * 5
    assert (whole * whole).split_axis is None


def test_a_split_axis_broadcasts(pair):
    a, row = rand(4, 3), rand(1, 3, seed=1)
    same(scatter(a, pair, 0) * scatter(row, pair, 0), a * row)
    product = scatter(a, pair) * scatter(row[0], pair, 0)
    assert product.split_axis == 1
    same(product, a * row)


def test_python_numbers_keep_the_dtype(pair):
    assert (scatter(np.ones(4, "float32"), pair, 0) * 0.1).dtype == "float32"


@pytest.mark.parametrize("rows", [5, 1])
def test_sums(pair, rows):
    value = rand(rows, 3)
    array = scatter(value, pair, 0)
    for axis, split_axis in [(None, None), (0, None), (1, 0)]:
        same(total := array.sum(axis), value.sum(axis))
        assert total.split_axis == split_axis
    same(scatter(value, pair).sum(0), value.sum(0))  # replicas count once


def test_sum_across_gives_every_device_the_total(pair):
    parts = [gpuarray.array(rand(3, seed=k), context=context) for k, context in enumerate(pair)]
    total = sum_across(parts)
    assert total.contexts == pair
    same(total.shards, [rand(3) + rand(3, seed=1)] * 2)
    same(parts[0], rand(3))


def test_mistakes(pair):
    rows, columns = scatter(rand(4, 4), pair, 0), scatter(rand(4, 4), pair, 1)
    for attempt, message in [
        (lambda: rows + columns, "different axes.*resplit"),
        (lambda: rows + scatter(rand(4, 4), pair[::-1], 0), f"{pair[0].name}.*{pair[1].name}.*scatter"),
        (lambda: rows + scatter(rand(3, 4), pair, 0), "shape mismatch"),
        (lambda: scatter(rand(4), pair, 1), "out of bounds"),
        (lambda: scatter(rand(4), []), "at least one context"),
        (lambda: SplitArray([rows.shards[0], columns.shards[1]], 0), "shapes"),
        (lambda: sum_across([rows.shards[0], columns.shards[1]]), "shapes"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def test_replicas_of_a_draw_agree_and_shards_differ(pair):
    replicated = RandomState(pair, 0).uniform(size=(6, 5))
    np.testing.assert_array_equal(*replicated.shards)
    assert len(np.unique(replicated)) == 30
    for contexts, axis in [(pair, 0), (pair * 4, 1)]:  # the second has empty shards
        split = RandomState(contexts, 0).uniform(size=(6, 5), split_axis=axis)
        assert split.split_axis == axis
        np.testing.assert_array_equal(split, replicated)


def test_seeds_and_draws_all_differ(pair):
    again = RandomState(pair, 0)
    generators = [again, again, RandomState(pair, 12345), RandomState(pair), RandomState(pair)]
    assert len({generator.uniform(size=(6, 5)).gather().tobytes() for generator in generators}) == 5


def test_distributions(pair):
    rng = RandomState(pair, 1)
    normal, uniform = rng.normal(3, 2, 2001, 0).gather(), rng.uniform(-1, 5, (23, 87), 0).gather()
    same([normal.mean(), normal.std(), uniform.mean(), uniform.std()], [3, 2, 2, 3**0.5], rtol=0.05)
    assert -1 < uniform.min() < uniform.max() < 5
