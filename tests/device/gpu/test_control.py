"""Branches and loops that a GPU steers by itself. Expected values are NumPy's; counts need the CUDA simulator."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.link.thunks import ChoiceThunk
from tests import cudasim
from tests.helpers import rand, same


def is_steered_by_host(f):
    return any(isinstance(thunk, ChoiceThunk) for thunk in f.program.thunks)


def warm_counts(f, *arguments):
    for _ in range(4):
        f(*arguments)
    with cudasim.counting() as seen:
        f(*arguments)
    return seen


def is_one_launch(seen):
    return (seen.graph_launches, seen.launches, seen.library_calls, seen.allocations) == (1, 0, 0, 0)


def test_choices_and_their_gradients(gpu):
    value = rand(4, 4) / 2
    w, x = sg.shared(value), T.dvector()
    h = T.tanh(x @ w)
    shared_by_two = T.exp(h @ w)
    inner = ifelse(shared_by_two[1] > 1, shared_by_two @ w, h * 3)
    y = ifelse(h[0] > 0, inner, h @ w) + ifelse(h[1] > 0, shared_by_two, h)
    forward = sg.function([x], y)
    f = sg.function([x], [y, sg.grad(y.sum(), x)])

    def formula(x):
        h = np.tanh(x @ value)
        e = np.exp(h @ value)
        inner = e @ value if e[1].real > 1 else h * 3
        return (inner if h[0].real > 0 else h @ value) + (e if h[1].real > 0 else h)

    for point in np.random.default_rng(0).normal(size=(16, 4)):
        slopes = [formula(point + 1e-20j * unit).sum().imag * 1e20 for unit in np.eye(4)]
        same(f(point), [formula(point), slopes])
        same(forward(point), formula(point))
    if cudasim.active():
        assert is_one_launch(warm_counts(forward, point))


def test_a_training_step_with_a_choice(gpu):
    a, b, point = rand(3, 3), rand(3, 3, seed=1), np.array([1.0, -2.0, 0.5])
    u, v, x = sg.shared(a), sg.shared(b), T.dvector()
    cost = ifelse((x @ u).sum() > 0, ((x @ u) ** 2).sum(), ((x @ v) ** 2).sum())
    step = sg.function([x], cost, updates=[(w, w - 0.01 * sg.grad(cost, w)) for w in (u, v)])
    for sign in (1, -1, -1, 1, -1):
        used = a if (sign * point @ a).sum() > 0 else b
        same(step(sign * point), ((point @ used) ** 2).sum())
        used -= 0.02 * np.outer(point, point @ used)
    same([u.get_value(), v.get_value()], [a, b])
    if cudasim.active():
        assert is_one_launch(warm_counts(step, point))


def test_the_device_skips_the_other_branch(gpu):
    table, rows = sg.shared(np.arange(4.0)), T.lvector()
    total = sg.shared(np.zeros(2))
    chosen = ifelse(table.sum() > rows.max(), table[rows], T.cast(rows, "float64"))
    f = sg.function([rows], chosen, updates={total: total + chosen})
    assert not is_steered_by_host(f)
    for _ in range(3):
        same([f([1, 3]), f([1, 9])], [[1, 3], [1, 9]])
        with pytest.raises(IndexError, match="index 5"):
            f([1, 5])
    same(total.get_value(), [6, 36])
    if cudasim.active():
        assert warm_counts(f, [1, 9]).graph_launches == 1


def test_branches_that_the_device_cannot_choose_between(gpu):
    calls = []

    @sg.as_op(itypes=[T.dvector], otypes=[T.dvector])
    def noted(x):
        calls.append(1)
        return x + 1

    w, x, z = sg.shared(np.ones(2)), T.dvector(), T.dvector()
    positive = (x * w).sum() > 0
    shapes_differ = sg.function([x, z], ifelse(positive, x * w, z * w[0]))
    in_python = sg.function([x], ifelse(positive, noted(x * w), x * w))
    first = ifelse(positive, T.exp(x * w), x)
    circular = sg.function([x], ifelse(first[0] > 3, T.exp(x * w) + 1, x * 2))
    for _ in range(2):
        same([shapes_differ([1, 2], [5, 6, 7]), shapes_differ([-1, 0], [5, 6, 7])], [[1, 2], [5, 6, 7]])
        same([in_python([1, 2]), in_python([-1, 0])], [[2, 3], [-1, 0]])
        same([circular([2, 0]), circular([1, 0]), circular([4, -5])], [[np.exp(2) + 1, 2], [2, 0], np.exp([4, -5]) + 1])
    assert len(calls) == 2


def test_a_loop_skips_a_costly_branch(device, monkeypatch):
    monkeypatch.setattr(sg.ops.scan.op.Scan, "run", None)
    value, xs = rand(5, 5), rand(7, 5, seed=1)
    w, x, rows = sg.shared(value), T.dmatrix(), T.lvector()

    def step(x, row, h):
        return ifelse(row < 5, T.tanh(h @ w + w[row]), h - x)

    f = sg.function([x, rows], sg.scan(step, [x, rows], T.zeros(5))[0])
    for chosen in ([0, 9, 4, 4, 5, 7, 1], [8] * 7, [2] * 7):
        want = [np.zeros(5)]
        for each, row in zip(xs, chosen, strict=True):
            want.append(np.tanh(want[-1] @ value + value[row]) if row < 5 else want[-1] - each)
        same(f(xs, chosen), np.array(want[1:]))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


class Decoder:
    """One layer of attention over a cache, which stops at the word `end`."""

    LIMIT = 40

    def __init__(self):
        self.values = rand(23, 8), rand(8, 8, seed=1), rand(self.LIMIT, 8, seed=2) * 2
        self.words, self.mix, self.positions = map(sg.shared, self.values)

    def function(self, slices):
        first, end = T.lscalars(2)

        def step(t, word, cache):
            x = self.words[word] + self.positions[t]
            cache = T.set_subtensor(cache[t], x @ self.mix)
            seen = cache[: t + 1] if slices else cache
            scores = seen @ x if slices else T.where(T.arange(self.LIMIT) <= t, seen @ x, -np.inf)
            word = T.argmax(self.words @ (x + T.nnet.softmax(scores[None])[0] @ seen))
            return [word, cache], sg.until(T.eq(word, end))

        (words, _), _ = sg.scan(step, T.arange(self.LIMIT), [first, T.zeros((self.LIMIT, 8))])
        return sg.function([first, end], words)

    def reference(self, word, end):
        words, mix, positions = self.values
        cache, text = [], []
        for t in range(self.LIMIT):
            x = words[word] + positions[t]
            cache.append(x @ mix)
            word = np.argmax(words @ (x + softmax(cache @ x) @ np.array(cache)))
            text.append(word)
            if word == end:
                break
        return np.array(text)


@pytest.mark.parametrize("slices", [False, True])
def test_decoding(gpu, slices):
    decoder = Decoder()
    f = decoder.function(slices)
    text = decoder.reference(3, -1)
    for end in (-1, text[0], text[5], text[20], -1):
        same(f(3, end), decoder.reference(3, end))
    if cudasim.active():
        seen = warm_counts(f, 3, -1)
        assert seen.allocations == seen.captures == seen.library_calls == 0
        assert seen.graph_launches <= 5 if slices else is_one_launch(seen)  # a launch for each class of sizes


def test_what_follows_a_loop_sees_only_the_steps_taken(gpu):
    x, limit = T.dvector(), T.lscalar()
    powers, _ = sg.scan(lambda p: (2 * p, sg.until(p[0] > 5)), outputs_info=x, n_steps=limit)
    f = sg.function([x, limit], [powers, powers.sum(0), powers.shape[0], powers[::-1].transfer(None)])
    for start, most in [(1, 50), (3, 50), (1, 2), (1, 10**12), (3, 50), (7, 50)]:
        want = [[2 * start, 2]]
        while len(want) < most and want[-1][0] <= 10:
            want.append([2 * want[-1][0], 2 * want[-1][1]])
        same(list(map(np.asarray, f([start, 1], most))), [want, np.sum(want, 0), len(want), want[::-1]])


def test_loops_that_stop_inside_loops_and_branches(gpu):
    w, xs = sg.shared(np.eye(30) / 2), T.dmatrix()

    def halved(x):
        return sg.scan(lambda h: (h @ w, sg.until(h.max() < 2)), outputs_info=x, n_steps=99)[0][-1]

    f = sg.function([xs], sg.map(lambda x: ifelse(x[0] > 0, halved(x), x), xs)[0])
    for firsts, want in [([1, 8, -3], [0.5, 0.5, -3]), ([-1, 3, 100], [-1, 0.75, 100 / 128])] * 3:
        same(f(np.outer(firsts, np.ones(30))), np.outer(want, np.ones(30)))


def test_a_call_that_takes_the_shortcut_may_still_skip_a_failing_branch(device):
    x, flags = T.dvector(), T.bvector()

    def step(flag, h):
        return ifelse(flag, h + x[x.argmax() + 1], h * 2)

    f = sg.function([x, flags], sg.scan(step, flags, x)[0][-1])
    for values in ([2.0, 1.0], [2.0, 1.0], [1.0, 2.0]):
        same(f(np.array(values), np.zeros(2, "int8")), 4 * np.array(values))


def test_a_loop_of_half_products_whose_sizes_vary_needs_no_host(gpu):
    keys = rand(3, 40, 64).astype(sg.dtype.BFLOAT16.numpy)
    x = T.tensor3(dtype="bfloat16")
    totals, _ = sg.map(
        lambda t: T.batched_dot(x[:, :8], x[:, :t].swapaxes(1, 2)).astype("float32").max(2), T.arange(20, 40)
    )
    f = sg.function([x], totals)
    wide = keys.astype("float64")
    np.testing.assert_allclose(f(keys), [(wide[:, :8] @ wide[:, :t].mT).max(2) for t in range(20, 40)], 1e-2)
    if cudasim.active():
        assert warm_counts(f, keys).syncs < 5
