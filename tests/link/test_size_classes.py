"""Sizes that keep changing share a few plans, on every device and from one step of a loop to the next."""

import math
import operator
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import softmax

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu.device import CPU
from symgraph.kernel.formulas import Sheet, larger, smaller, typical
from symgraph.kernel.plan import Launch
from symgraph.kernel.steps import Loop, leaves
from symgraph.link.arena import Arena
from symgraph.link.inline import copied
from symgraph.link.stepping import SteppingThunk
from symgraph.tensor import nnet
from tests.helpers import rand, same
from tests.link.test_binding import binds


def test_formulas_compute_what_ints_do():
    rng = np.random.default_rng(0)
    functions = [
        operator.add,
        operator.sub,
        operator.mul,
        larger,
        smaller,
        lambda a, b: a // 7 + b % -5,
        lambda a, _: abs(a),
    ]
    steps = [(functions[rng.integers(len(functions))], *rng.integers(3 + k, size=2)) for k in range(30)]

    def compute(numbers):
        for function, a, b in steps:
            numbers.append(function(numbers[a], numbers[b]))
        return numbers

    sheet = Sheet([3, -4])
    formulas = compute([*sheet.unknowns, 2])
    sheet.seal()
    for unknowns in rng.integers(-9, 9, (20, 2)).tolist():
        assert sheet.evaluate(unknowns)
        assert list(map(int, formulas)) == compute([*unknowns, 2])


def test_only_comparisons_and_true_ints_narrow_a_class():
    sheet = Sheet([10, 3, 7])
    a, b, c = sheet.unknowns
    assert a > 4 and len(range(b)) == 3 and typical(c) == 7
    sheet.seal()
    assert [sheet.evaluate(values) for values in ([5, 3, 99], [4, 3, 7], [10, 2, 7])] == [True, False, False]


def test_live_blocks_never_overlap_whatever_their_sizes():
    rng = np.random.default_rng(0)
    sheet = Sheet(rng.integers(1, 500, 4).tolist())
    arena = Arena(sheet)
    live, moments = [], []
    for _ in range(80):
        if live and rng.random() < 0.45:
            arena.free(live.pop(rng.integers(len(live))))
        else:
            live.append(arena.take(sheet.unknowns[rng.integers(4)] * int(rng.integers(1, 9))))
            moments.append(list(live))
    size = arena.finish()
    sheet.seal()
    for unknowns in rng.integers(0, 5000, (20, 4)).tolist():
        assert sheet.evaluate(unknowns)
        for blocks in moments:
            edges = [edge for span in sorted((int(x.start), int(x.end)) for x in blocks) for edge in span]
            assert edges == sorted(edges) and edges[-1] <= size


def encoder():
    x, w = T.dmatrix(), rand(20, 20, seed=1) / 8
    h = T.tanh(x @ w)
    mixed = nnet.softmax(h @ x.T, axis=-1) @ h
    states, _ = sg.scan(lambda row, state: T.tanh(row + state @ w), mixed, T.zeros(20))
    return sg.function([x], [mixed - mixed.mean(0), states[-1]]), w


def check_encoder(f, w, length):
    x = rand(length, 20, seed=length)
    mixed = softmax(np.tanh(x @ w) @ x.T, -1) @ np.tanh(x @ w)
    state = np.zeros(20)
    for row in mixed:
        state = np.tanh(row + state @ w)
    same(f(x), [mixed - mixed.mean(0), state])


def test_a_new_length_binds_nothing(device):
    f, w = encoder()
    for length in range(40, 45):
        check_encoder(f, w, length)
    before = binds(f)
    for length in [*range(45, 62), 41, 50, 47]:
        check_encoder(f, w, length)
    assert binds(f) == before


def test_bindings_grow_with_the_logarithm_of_the_length():
    f, w = encoder()
    for length in range(1, 300):
        check_encoder(f, w, length)
    assert binds(f) <= 16


def test_threads_may_call_with_different_lengths():
    x = T.dvector()
    f = sg.function([x], T.exp(x).cumsum())
    lengths = np.random.default_rng(0).integers(50_000, 90_000, 80).tolist()
    with ThreadPoolExecutor(4) as pool:
        for length, got in zip(lengths, pool.map(lambda n: f(np.zeros(n)), lengths), strict=True):
            assert (got == np.arange(1, length + 1)).all()


def test_sizes_beyond_a_class_are_still_checked():
    n = T.lscalar()
    f = sg.function([n], T.ones((n, n)).sum(0))
    for size in [*range(5, 15), 0, 1]:
        same(f(size), np.full(size, size))
    for size, error in (-1, ValueError), (2**32, MemoryError), (2**63 - 1, MemoryError):
        with pytest.raises(error):
            f(size)


def largest_launch(device, monkeypatch):
    """A function that gives the most points of any launch that has been prepared since."""
    kind = type(CPU if device == "cpu" else sg.gpu.get_context(None))
    plans, prepare = [], kind.prepare
    monkeypatch.setattr(kind, "prepare", lambda self, plan: plans.append(plan) or prepare(self, plan))

    def largest():
        launches = [x for plan in plans for command in plan.commands for x in getattr(command, "launches", [command])]
        return max(math.prod(map(typical, x.extents)) for x in launches if isinstance(x, Launch))

    return largest


@pytest.mark.parametrize("checks_later", [False, True])
def test_a_cache_is_updated_where_it_lies(checks_later, device, monkeypatch):
    cache = sg.shared(np.zeros((2, 3, 4000, 8)))
    q, t, table = T.dtensor3(), T.lscalar(), T.dvector()
    new = T.set_subtensor(cache[:, :, t], q)
    seen = new[:, :, : t + 1]
    mixed = nnet.softmax(q[:, :, None] @ seen.mT, axis=-1) @ seen
    outputs = [mixed, table[mixed.reshape((1, -1)).argmax(1)] if checks_later else table]
    f = sg.function([q, t, table], outputs, updates={cache: new})
    largest = largest_launch(device, monkeypatch)
    rows = rand(2, 3, 12, 8)
    for position in range(12):
        known = rows[:, :, : position + 1]
        same(f(known[:, :, -1], position, np.ones(48))[0], softmax(known[:, :, -1:] @ known.mT, -1) @ known)
    assert largest() <= rows.size
    if checks_later:
        with pytest.raises(IndexError):
            f(np.arange(48.0).reshape(2, 3, 8), 5, np.ones(3))
    same(cache.get_value()[:, :, :13], np.pad(rows, [(0, 0), (0, 0), (0, 1), (0, 0)]))


@pytest.mark.parametrize("sliced", [False, True])
def test_so_is_one_that_a_loop_carries(sliced):
    def step(t, row, cache):
        cache = T.set_subtensor(cache[t], row)
        return cache[: t + 1].sum(0) if sliced else cache[t] + cache[0], cache

    x, empty = T.dmatrix(), T.dmatrix()
    (sums, _), _ = sg.scan(step, [T.arange(x.shape[0]), x], [None, empty])
    f = sg.function([x, empty], sums)
    code = stepping(f).code if sliced else f.program.thunks[-1].code
    [loop] = [step for step in code.steps if isinstance(step, Loop)]
    rows = rand(9, 500)
    same(f(rows, np.zeros((4000, 500))), rows.cumsum(0) if sliced else rows + rows[0])
    assert not any(copied(step, code.facts) and len(step.extents) == 2 for step in leaves(loop.body))


# Loops


def stepping(f):
    [thunk] = [thunk for thunk in f.program.thunks if isinstance(thunk, SteppingThunk)]
    return thunk.native


@pytest.mark.parametrize("backwards", [False, True])
def test_a_loop_over_prefixes(backwards, device):
    x, w = T.dmatrix(), T.dmatrix()
    (means, states), _ = sg.scan(
        lambda t, state: [x[: t + 1].mean(0), T.tanh(state @ w + x[t:].max(0))],
        T.arange(x.shape[0]),
        [None, T.zeros_like(x[0])],
        go_backwards=backwards,
    )
    f = sg.function([x, w], [means, states[-1]])
    assert str(stepping(f).code.device) == device
    for length in 9, 1, 12:
        values, weights = rand(length, 5), rand(5, 5, seed=1)
        order = range(length)[:: -1 if backwards else 1]
        state = np.zeros(5)
        for t in order:
            state = np.tanh(state @ weights + values[t:].max(0))
        same(f(values, weights), [[values[: t + 1].mean(0) for t in order], state])


def test_sizes_from_a_state_and_a_stop(device):
    x, limit = T.dvector(), T.lscalar()

    def step(length):
        total = x[:length].sum()
        return [length + 1 + (total % 2).astype("int64"), total], sg.until(total > 900)

    (lengths, totals), _ = sg.scan(step, outputs_info=[np.int64(0), None], n_steps=limit)
    f = sg.function([x, limit], [lengths, totals])
    stepping(f)
    wanted = []
    length = 0
    while not wanted or wanted[-1][1] <= 900:
        total = length * (length - 1) // 2
        length += 1 + total % 2
        wanted.append((length, total))
    assert len(wanted) > 20
    same(f(np.arange(99.0), 10**15), list(np.transpose(wanted)))
    same(f(np.arange(99.0), 3), list(np.transpose(wanted[:3])))
    assert [len(stack) for stack in f(np.arange(99.0), 0)] == [0, 0]


def test_the_gradient_of_a_loop_over_windows():
    starts = np.array([0, 4, 1, 9, 2])
    x = T.dvector()
    sums, _ = sg.scan(lambda start: (x[start : 2 * start + 1] ** 2).sum(), T.constant(starts))
    counts = sum((start <= np.arange(12)) & (np.arange(12) <= 2 * start) for start in starts)
    same(sg.function([x], sg.grad(sums.sum(), x))(rand(12)), 2 * rand(12) * counts)


def test_python_takes_no_part_in_most_steps():
    x = T.dvector()
    totals, _ = sg.scan(lambda t: x[:t].sum(), T.arange(x.shape[0]))
    f = sg.function([x], totals)
    same(f(np.ones(3000)), np.arange(3000))
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        f(np.ones(3000))
    finally:
        sys.setprofile(None)
    assert len(calls) < 3000


def test_a_step_that_is_wrong_says_so_and_changes_nothing():
    x = sg.shared(np.arange(30.0))
    count = T.lscalar()
    sums, _ = sg.scan(lambda t: (x[t : t + 3] * np.ones(3)).sum(), T.arange(count))
    f = sg.function([count], sums, updates={x: x + sums[0]})
    with pytest.raises(ValueError, match=r"(?s)\(2,\).*test_size_classes\.py"):
        f(29)
    same(f(28), np.arange(28) * 3 + 3)
    uneven, _ = sg.scan(lambda t: x[:t], T.arange(1, count))
    with pytest.raises(ValueError, match=r"shape \(1,\) at one step, \(2,\) at another"):
        uneven.eval({count: 4})
