"""The arguments of `vmap`, its errors, and its random draws."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import op_names, rand, run, same


@pytest.mark.parametrize(("axis", "out"), [(0, 0), (1, 2), (-1, -2), (2, 1)])
def test_axes(axis, out, device):
    x = rand(2, 3, 4)
    want = np.stack([row.cumsum(0) for row in np.moveaxis(x, axis, 0)], out)
    same(run(sg.vmap(lambda row: row.cumsum(0), axis, out), x), want)


def test_it_nests(device):
    a, b = rand(4, 3), rand(5, 3, seed=1)
    distances = sg.vmap(sg.vmap(lambda p, q: T.sqrt((p - q) @ (p - q)), (None, 0)), (0, None))
    same(run(distances, a, b), np.linalg.norm(a[:, None] - b, axis=2))


def test_trees_keywords_and_plain_values():
    class Pair(NamedTuple):
        total: object
        weight: object

    def layer(parameters, x, name, scale):
        return {name: Pair(scale * (x @ parameters["w"] + parameters["b"][0]), parameters["w"])}

    w, b, x = rand(3), rand(5), rand(3, 5)
    mapped = sg.vmap(layer, ({"w": None, "b": 0}, 1, None), {"y": (0, None)})
    result = mapped({"w": T.constant(w), "b": [b]}, x, "y", scale=2)["y"]
    same(result.total.eval(), 2 * (w @ x + b))
    same(result.weight.eval(), w)


def test_a_result_that_ignores_the_example_is_repeated():
    same(run(sg.vmap(lambda row: [row.shape[0], 2.5]), rand(2, 3)), [[3, 3], [2.5, 2.5]])


def test_the_mapped_variable_may_also_be_used_whole():
    x = rand(3, 2)
    same(run(lambda x: sg.vmap(lambda row: x @ row)(x), x), x @ x.T)


@pytest.mark.parametrize("count", [0, 1])
def test_no_examples_and_one(count, device):
    x = rand(count, 6)
    same(run(sg.vmap(lambda row: row.reshape((2, -1)).sum(1)), x), x.reshape(count, 2, 3).sum(2))


def test_sizes_reach_the_function_and_its_result():
    x = T.tensor("float32", shape=(7, 3))
    assert sg.vmap(lambda row: T.stack(list(row))[:2] * row.sum(), 0, 1)(x).type.shape == (2, 7)


def test_gradients_for_each_example_and_of_the_total(device):
    w, x = rand(3, 2), rand(5, 3, seed=1)

    def both(w, x):
        def loss(row):
            return T.tanh(row @ w).sum()

        return [sg.vmap(lambda row: sg.grad(loss(row), w))(x), sg.grad(sg.vmap(loss)(x).sum(), w)]

    want = x[:, :, None] * (1 - np.tanh(x @ w) ** 2)[:, None]
    same(run(both, w, x), [want, want.sum(0)])


def test_stable_forms_reach_through_the_arguments():
    def slope(z, y):
        return sg.grad(sg.vmap(lambda p, label: T.log(p[label]))(T.nnet.softmax(z), y).sum(), z)

    same(run(slope, np.array([[0.0, 2000.0]]), np.array([0])), [[1, -1]])


def test_test_values():
    with sg.change_flags(compute_test_value="raise"):
        x = T.dmatrix()
        x.tag.test_value = rand(2, 3)
        same(sg.vmap(lambda row: row @ row)(x).tag.test_value, (rand(2, 3) ** 2).sum(1))


@pytest.mark.parametrize("mode", [None, "py"])
@pytest.mark.parametrize("fn", [T.add, lambda a, b: a, lambda a, b: b.shape[0]])
@pytest.mark.parametrize("length", [1, 4])
def test_unequal_lengths_name_both_arguments(fn, length, mode):
    x, y = T.dmatrix("x"), T.dmatrix("{y}")
    f = sg.function([x, y], sg.vmap(fn, (0, 1))(x, y), mode=mode and sg.Mode(mode))
    message = rf"axis 0 of argument 0 \(x\) has 3, but axis 1 of argument 1 \({{y}}\) has {length}"
    with pytest.raises(ValueError, match=message):
        f(rand(3, 2), rand(2, length))


@pytest.mark.parametrize(
    ("options", "arguments", "kind", "message"),
    [
        ({}, (rand(3), {"b": rand(4)}), ValueError, r"argument 0 has 3, but axis 0 of argument 1\['b'\] has 4"),
        ({"in_axes": (0,)}, (rand(3), rand(3)), ValueError, "in_axes has 1 entries, but there are 2 arguments"),
        ({"in_axes": (0, 2)}, (rand(3), rand(3, 3)), ValueError, "axis 2 for argument 1, which has 2 dimensions"),
        ({}, (rand(3), 2.0), ValueError, "axis 0 for argument 1, which has 0 dimensions"),
        ({"in_axes": None}, (rand(3), rand(3)), ValueError, "maps none"),
        ({"in_axes": (0, "0")}, (rand(3), rand(3)), TypeError, "in_axes gives '0' for argument 1"),
        ({"in_axes": (0, (0, 0))}, (rand(3), rand(3)), ValueError, "2 entries .* for argument 1, which is a single"),
        ({}, (rand(3), "text"), TypeError, "argument 1 cannot be mapped"),
        ({"out_axes": 1}, (rand(3), rand(3)), ValueError, "axis 1 for the result, whose stack has 1 dimensions"),
        ({"out_axes": None}, (rand(3), rand(3)), ValueError, "None for the result, but that differs by example"),
    ],
)
def test_bad_arguments(options, arguments, kind, message):
    with pytest.raises(kind, match=message):
        sg.vmap(lambda a, b: a, **options)(*arguments)


@pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])
class TestDraws:
    def test_each_example_and_each_call_draws_anew(self, streams, device):
        rng = streams(1)
        x = T.dtensor3()
        f = sg.function([x], sg.vmap(sg.vmap(lambda row: rng.uniform(row.shape, low=row, high=row + 1)))(x))
        lows = np.arange(6.0).reshape(2, 3, 1) + np.zeros(500)
        rows = np.concatenate([f(lows) - lows, f(lows) - lows]).reshape(12, 500)
        assert rows.min() >= 0 and rows.max() <= 1
        assert len(np.unique(rows)) == rows.size
        assert np.abs(rows.mean(1) - 0.5).max() < 0.06
        assert np.abs(np.corrcoef(rows) - np.eye(12)).max() < 0.2

    def test_a_draw_from_outside_is_shared(self, streams):
        noise = streams(1).normal((4,))
        got = run(sg.vmap(lambda row: row + noise), np.zeros((3, 4)))
        same(got, np.stack([got[0]] * 3))

    def test_a_gradient_sees_its_examples_draws(self, streams):
        rng = streams(1)

        def dropped(row):
            y = row * rng.binomial(row.shape, p=0.5)
            return y, sg.grad(y.sum(), row)

        y, slope = run(sg.vmap(dropped), np.ones((4, 30)))
        same(slope, y)
        assert len(np.unique(y, axis=0)) == 4

    def test_draws_in_a_loop(self, streams):
        rng = streams(1)
        x = T.dvector()
        walk = sg.vmap(lambda start: sg.scan(lambda: start + rng.uniform(()), n_steps=5)[0])
        f = sg.function([x], walk(x))
        assert len(np.unique([f(np.zeros(3)), f(np.zeros(3))])) == 30

    def test_a_seed_repeats_them(self, streams):
        rng = streams(1)
        x = T.dvector()
        f = sg.function([x], sg.vmap(lambda mean: rng.normal((2,), mean))(x))
        first = f(rand(3))
        rng.seed(1)
        same(f(rand(3)), first)


def test_host_draws_without_replacement_are_apart():
    rng = RandomStreams(1)
    got = run(sg.vmap(lambda n: rng.choice((4,), n, replace=False)), np.array([4, 4, 4]))
    same(np.sort(got), np.tile(np.arange(4), (3, 1)))


class Twice(sg.Op):
    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        assert inputs[0].ndim == node.inputs[0].ndim
        output_storage[0][0] = 2 * inputs[0]

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]


class TwiceAtOnce(Twice):
    def batch_node(self, node, batch):
        return [self(*batch.inputs)]


@pytest.mark.parametrize(("op", "loops"), [(Twice(), True), (TwiceAtOnce(), False)])
def test_a_users_op(op, loops):
    x = T.dmatrix()
    y = sg.vmap(lambda row: T.sin(op(row)))(x)
    f = sg.function([x], [y, sg.grad(y.sum(), x)])
    same(f(rand(3, 2)), [np.sin(2 * rand(3, 2)), 2 * np.cos(2 * rand(3, 2))])
    assert ("Scan" in op_names(f)) == loops
    assert ("vmap runs Twice for one example at a time" in repr(sg.explain(f))) == loops


def test_a_subclass_with_its_own_meaning_does_not_inherit_the_rule():
    class Reversed(TwiceAtOnce):
        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0][::-1]

    same(run(sg.vmap(Reversed()), rand(3, 2)), rand(3, 2)[:, ::-1])


def test_a_wrong_rule_is_reported():
    class Wrong(Twice):
        def batch_node(self, node, batch):
            return [batch.inputs[0][None]]

    with pytest.raises(ValueError, match=r"Wrong.*batch_node gave"):
        sg.vmap(Wrong())(T.dmatrix())


def test_an_overridden_gradient_is_kept():
    v, w = T.dvectors("v", "w")
    op = sg.OpFromGraph([v, w], [v * w], grad_overrides=lambda xs, gs: [gs[0] * xs[0].sum(), -gs[0]])
    x, scale = T.dmatrix(), T.dvector()
    f = sg.function([x, scale], sg.grad(sg.vmap(op, (0, None))(x, scale).sum(), [x, scale]), on_unused_input="ignore")
    same(f(rand(3, 2), rand(2)), [rand(3, 2).sum(1, keepdims=True) * np.ones(2), np.full(2, -3.0)])
    assert "Scan" not in op_names(f)


def test_saving_and_pickling(tmp_path):
    rng = RandomStreams(1)
    x, n = T.dmatrix(), T.lvector()
    f = sg.function([x, n], sg.vmap(lambda row, k: row[:k].sum() + 0 * rng.uniform(()))(x, n))
    sg.save(f, tmp_path / "f.sg")
    for copy in (sg.load(tmp_path / "f.sg"), pickle.loads(pickle.dumps(f))):
        same(copy(np.ones((2, 3)), [1, 3]), [1.0, 3.0])
