"""Loops, branches and indices that differ by example, against Python loops."""

import itertools

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from tests.helpers import rand, run, same, variables


def compiled(fn, *values, in_axes=0):
    inputs = variables(*values)
    return sg.function(inputs, sg.vmap(fn, in_axes)(*inputs), on_unused_input="ignore")


def each(fn, values, in_axes):
    count = next(len(x) for x, axis in zip(values, in_axes, strict=True) if axis == 0)
    return np.stack(
        [fn(*[x if a is None else x[k] for x, a in zip(values, in_axes, strict=True)]) for k in range(count)]
    )


KEYS = {
    "scalar": lambda i, j, a: (i,),
    "scalars apart": lambda i, j, a: (i, slice(None), j),
    "after a slice": lambda i, j, a: (slice(1, None), i, None),
    "array in the middle": lambda i, j, a: (slice(None), a),
    "array beside a scalar": lambda i, j, a: (slice(None), a, j),
    "array apart from a scalar": lambda i, j, a: (j, slice(None, None, -1), a),
    "array apart from an int": lambda i, j, a: (1, slice(None), a),
    "two arrays": lambda i, j, a: (None, a[:, None], a),
    "window": lambda i, j, a: (slice(None), slice(i, i + 2)),
    "two windows": lambda i, j, a: (slice(j * 2, (j + 1) * 2), -1, slice(i, i + 3, 2)),
    "window from the back": lambda i, j, a: (slice(-i - 3, -i - 1), a),
}


@pytest.mark.parametrize("key", KEYS)
def test_indexing(key):
    x = rand(3, 6, 5, 7)
    stacks = [x, np.array([2, 0, 1]), np.array([0, 2, 1]), np.array([[0, -1, 2], [3, 1, 0], [4, 2, -2]])]

    def in_numpy(x, *indices):
        at = KEYS[key](*indices)
        added, replaced = x.copy(), x.copy()
        np.add.at(added, at, x[at] ** 2)
        replaced[at] = x[at].sum(-1, keepdims=True)
        return x[at], added, replaced

    def in_graph(x, *indices):
        part = x[KEYS[key](*indices)]
        return [part, T.inc_subtensor(part, part**2), T.set_subtensor(part, part.sum(-1, keepdims=True))]

    for in_axes in itertools.product([0, None], repeat=4):
        if 0 not in in_axes:
            continue
        values = [stack if axis == 0 else stack[0] for stack, axis in zip(stacks, in_axes, strict=True)]
        inputs = variables(*values)
        mode = None if None not in in_axes else sg.Mode("py", None)
        f = sg.function(inputs, sg.vmap(in_graph, in_axes)(*inputs), mode, on_unused_input="ignore")
        same(f(*values), [each(lambda *xs, k=k: in_numpy(*xs)[k], values, in_axes) for k in range(3)])
        assert not sg.explain(f).looped


@pytest.mark.parametrize(("start", "message"), [(3, "beyond an end|out of bounds"), (-1, "beyond an end")])
def test_a_window_that_overhangs_is_refused(start, message):
    with pytest.raises(IndexError, match=message):
        run(sg.vmap(lambda x, i: x[i : i + 2], (None, 0)), rand(4), np.array([0, start]))


def test_a_range_of_fixed_length(device):
    f = compiled(lambda i: T.arange(i, i + 5, 2), np.array([3, -1]))
    same(f([3, -1]), [[3, 5, 7], [-1, 1, 3]])
    assert not sg.explain(f).looped


@pytest.mark.parametrize(
    "fn",
    [
        lambda xp, x, n: x[:n].sum(0),
        lambda xp, x, n: x[n:].T @ x[n:] + 1,
        lambda xp, x, n: x[x > 0].mean(),
        lambda xp, x, n: xp.arange(n).sum() * x,
        lambda xp, x, n: x[:n].std() + x[:n].shape[0],
        lambda xp, x, n: x[n : 2 * n].sum(),
    ],
)
def test_shapes_may_differ_inside(fn, device):
    values = rand(3, 5, 2), np.array([1, 4, 2])
    f = compiled(lambda *xs: fn(T, *xs), *values)
    same(f(*values), each(lambda *xs: fn(np, *xs), values, (0, 0)))
    assert "one example at a time" in repr(sg.explain(f))


def test_gradients_where_shapes_differ():
    x, n = rand(3, 4), np.array([1, 4, 0])

    def both(x, n):
        def cost(row, k):
            return (row[:k] ** 2).sum()

        return [sg.grad(sg.vmap(cost)(x, n).sum(), x), sg.vmap(lambda row, k: sg.grad(cost(row, k), row))(x, n)]

    same(run(both, x, n), [2 * x * (np.arange(4) < n[:, None])] * 2)


def test_results_must_have_one_shape():
    f = compiled(lambda x, n: x[:n], rand(2, 4), np.array([1, 2]))
    same(f(rand(2, 4), [2, 2]), rand(2, 4)[:, :2])
    with pytest.raises(ValueError, match=r"shape \(1,\).*\(2,\)"):
        f(rand(2, 4), [1, 2])


def test_a_shared_condition_stays_lazy():
    f = compiled(lambda c, x: ifelse(c, x[9], x[0]), np.int8(0), rand(2, 3), in_axes=(None, 0))
    same(f(0, rand(2, 3)), rand(2, 3)[:, 0])


def test_a_condition_for_each_example(device):
    x = np.array([4.0, -1.0, 0.25])

    def root(v):
        return ifelse(v > 0, T.sqrt(v), v * v)

    def all_of(x):
        return [sg.vmap(root)(x), sg.vmap(lambda v: sg.grad(root(v), v))(x), sg.grad(sg.vmap(root)(x).sum(), x)]

    same(run(all_of, x), [[2, 1, 0.5], [0.25, -2, 1], [0.25, -2, 1]])
    assert not sg.explain(compiled(root, x)).looped


def test_branches_that_examples_choose_between_must_have_one_shape():
    with pytest.raises(ValueError, match=r"branches must have one shape.*axis 0 has 2 and 3"):
        run(sg.vmap(lambda x: ifelse(x[0] > 0, x[1:], x)), rand(2, 3))


def test_a_branch_does_not_fail_for_an_example_that_skips_it(device):
    def lookup(table, i):
        y = ifelse(i < table.shape[0], 2 * table[i], np.float64(-1))
        return [y, sg.grad(y, table)]

    same(run(sg.vmap(lookup, (None, 0)), np.array([1.0, 2.0]), np.array([1, 7])), [[4, -1], [[0, 2], [0, 0]]])


def test_a_nested_branch_is_guarded_too():
    def lookup(c, table, i):
        return ifelse(i < 2, ifelse(c, table[i], -table[i]), np.float64(0))

    same(run(sg.vmap(lookup, (None, None, 0)), np.int8(1), np.array([1.0, 2.0]), np.array([1, 7])), [2, 0])


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_a_recurrence(in_axes, device):
    stacks = rand(3, 5, 2), rand(3, 2, 2, seed=1), rand(3, 2, 2, seed=2)
    values = [stack if axis == 0 else stack[0] for stack, axis in zip(stacks, in_axes, strict=True)]

    def in_graph(xs, first, w):
        def step(x, older, old):
            return T.tanh(x + old @ w) - older

        return sg.scan(step, xs, {"initial": first, "taps": [-2, -1]})[0]

    def in_numpy(xs, first, w):
        states = list(first)
        for x in xs:
            states.append(np.tanh(x + states[-1] @ w) - states[-2])
        return np.array(states[2:])

    f = compiled(in_graph, *values, in_axes=in_axes)
    same(f(*values), each(in_numpy, values, in_axes))
    assert not sg.explain(f).looped
    sg.gradient.verify_grad(sg.vmap(in_graph, in_axes), values, rng=np.random.RandomState(0), n_tests=1)


def halvings(x, limit=10**9):
    (values, squares), _ = sg.scan(
        lambda v: ([v / 2, v * v], sg.until(v / 2 < 1)), outputs_info=[x, None], n_steps=limit
    )
    return values, squares


def test_examples_stop_at_their_own_steps(device):
    def ends(x):
        values, squares = halvings(x)
        return [values[-1], squares[-1], values.shape[0]]

    f = compiled(ends, np.ones(1))
    same(f([1.0, 20.0, 3.0]), [[0.5, 0.625, 0.75], [1, 1.25**2, 1.5**2], [1, 5, 2]])
    assert not sg.explain(f).looped


def test_the_limit_stops_some_examples():
    same(run(sg.vmap(lambda x: halvings(x, 3)[0][-1]), np.array([1.0, 64.0])), [0.5, 8])


def test_only_the_steps_taken_are_read():
    same(
        run(sg.vmap(lambda x: [halvings(x)[0].sum(), halvings(x)[0][0]]), np.array([1.0, 4.0])), [[0.5, 3.5], [0.5, 2]]
    )


def test_gradients_of_loops_that_stop(device):
    def last(x):
        return halvings(x, 50)[1][-1]

    def both(x):
        return [sg.grad(sg.vmap(last)(x).sum(), x), sg.vmap(lambda v: sg.grad(last(v), v))(x)]

    same(run(both, np.array([1.0, 20.0])), [[2, 40 / 16**2]] * 2)


def test_a_stopped_example_reads_no_further():
    def search(row, limit):
        def step(i):
            return i + 1, sg.until(row[i] > limit)

        return sg.scan(step, outputs_info=[np.int64(0)], n_steps=9)[0][-1]

    same(run(sg.vmap(search, (None, 0)), np.arange(3.0), np.array([1.5, -1])), [3, 1])
    same(run(sg.vmap(lambda i: search(T.arange(3.0)[i:], 1.5)), np.array([0, 2])), [3, 1])


def test_a_loop_over_a_sequence_stops():
    def first_over(xs, limit):
        (totals, seen), _ = sg.scan(lambda x, s: ([s + x, x], sg.until(s + x > limit)), xs, [np.float64(0), None])
        return [totals[-1], seen[-1]]

    same(run(sg.vmap(first_over, (None, 0)), np.arange(1.0, 6), np.array([2.0, 100, 0])), [[3, 15, 1], [2, 5, 1]])


def test_two_levels_over_a_loop_that_stops():
    x = np.array([[1.0, 20.0], [3.0, 5.0]])
    same(run(sg.vmap(sg.vmap(lambda v: halvings(v)[0][-1])), x), [[0.5, 0.625], [0.75, 0.625]])


def test_the_number_of_steps_differs():
    def power(x, n):
        return sg.scan(lambda p: p * x, outputs_info=[T.ones_like(x)], n_steps=n)[0][-1]

    same(run(sg.vmap(power), np.array([2.0, 3.0]), np.array([5, 2])), [32, 9])


def test_inside_a_loop(device):
    xs, w = rand(4, 3, 2), rand(2, 2, seed=1)
    got = run(lambda xs, w: sg.scan(sg.vmap(lambda x, h: T.tanh(w @ h + x)), xs, xs[0])[0][-1], xs, w)
    state = xs[0]
    for x in xs:
        state = np.tanh(state @ w.T + x)
    same(got, state)
