"""Work leaves loops, and what stays in them runs natively."""

import random
import tracemalloc

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort
from symgraph.ops.scan.op import Scan
from tests.helpers import rand, same, variables


def bodies(f):
    """The names of the ops in each loop."""
    loops = [node.op for node in f.maker.fgraph.toposort() if isinstance(node.op, Scan)]
    return [[type(node.op).__name__ for node in toposort(op.outputs)] for op in loops]


def products(names):
    return names.count("Dot") + names.count("Gemm")


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_recurrent_layer_keeps_one_product_in_each_direction(batch):
    values = rand(5, *batch, 2), rand(*batch, 4), rand(2, 4), rand(4, 4), rand(4, 6)
    inputs = xs, start, w, u, v = variables(*values)

    def step(x, h):
        h = T.tanh(T.dot(x, w) + T.dot(h, T.exp(u)))
        return h, T.nnet.softmax(T.dot(h, v), axis=-1)

    (_, guesses), _ = sg.scan(step, xs, [start, None])
    outputs = [cost := (guesses**2).sum(), *sg.grad(cost, inputs)]
    f = sg.function(inputs, outputs)
    forward, backward = bodies(f)
    assert products(forward) == 1
    assert products(backward) == 1
    same(f(*values), sg.function(inputs, outputs, sg.Mode("py", None))(*values))


def test_a_map_needs_no_loop_but_is_still_checked():
    x, w, n = T.dmatrix(), T.dmatrix(), T.lscalar()
    f = sg.function([x, w, n], sg.scan(lambda row: T.dot(w, row[1:]).max(), x, n_steps=n)[0])
    assert bodies(f) == []
    same(f(rand(4, 3), rand(5, 2), 3), (rand(4, 3)[:3, 1:] @ rand(5, 2).T).max(1))
    with pytest.raises(ValueError, match="has 4 elements, but the loop takes 5 steps"):
        f(rand(4, 3), rand(5, 2), 5)


def test_steps_after_a_stop_cannot_fail():
    table, picks = T.dmatrix(), T.lvector()
    rows, _ = sg.scan(lambda k: (T.dot(table[k], table), sg.until(k > 0)), picks)
    same(sg.function([table, picks], rows)(np.eye(2), [0, 1, 99]), np.eye(2))


@pytest.mark.parametrize("stops", [False, True])
def test_the_last_step_alone_keeps_no_history(stops, device):
    x, steps = T.dvector(), 10**11  # a history would be refused as too large

    def step(state):
        return [state + 1, 2 * state], *[sg.until(state[0] > 5)] * stops

    (states, doubles), _ = sg.scan(step, outputs_info=[x, None], n_steps=steps if stops else 7)
    f = sg.function([x], [states[-1], doubles[-1, 1:]])
    assert [node.op.last for node in f.maker.fgraph.toposort() if isinstance(node.op, Scan)] == [(0, 1)]
    same(f([0, 1]), [[7, 8], [14]])


def test_memory_is_flat_over_a_million_steps():
    x, n = T.dvector(), T.lscalar()
    f = sg.function([x, n], sg.scan(lambda state: state + 1, outputs_info=x, n_steps=n)[0][-1])
    f(np.zeros(500), 1)
    tracemalloc.start()
    try:
        same(f(np.zeros(500), 10**6), np.full(500, 1e6))
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def random_loop(rng, xs, picks, start, w):
    """Outputs of a loop with two matrix states, whose body is drawn from `rng`."""
    moves = [
        lambda a, b, k: T.tanh(a + b),
        lambda a, b, k: T.sin(a) * b,
        lambda a, b, k: a + T.dot(b, w) / 4,
        lambda a, b, k: T.dot(w, a) / 4,
        lambda a, b, k: T.dot(a.T, b) / 8,
        lambda a, b, k: a + T.outer(b[0], xs[k, 1]),
        lambda a, b, k: a.T,
        lambda a, b, k: a[::-1] - b.mean(0),
        lambda a, b, k: T.inc_subtensor(a[k], b[0]),
        lambda a, b, k: T.nnet.softmax(a) * w[k],
        lambda a, b, k: sg.ifelse.ifelse(k > 0, a * b, a + 1),
        lambda a, b, k: sg.scan(lambda row, h: T.tanh(row + T.dot(h, w)), a, b[0])[0],
    ]

    def step(x, k, *states):
        pool = [x, *states]
        for _ in range(rng.randint(2, 5)):
            pool.append(rng.choice(moves)(rng.choice(pool), rng.choice([*pool, w]), k))
        return [rng.choice(pool[1:]), pool[-1], rng.choice(pool)], *[sg.until(k < 0)] * (rng.random() < 0.2)

    options = {"go_backwards": rng.random() < 0.3, "truncate_gradient": rng.choice([-1, -1, 2])}
    outputs, _ = sg.scan(step, [xs, picks], [start, w, None], **options)
    return [out[-1] if rng.random() < 0.4 else out for out in rng.sample(outputs, rng.randint(1, 3))]


def check_random_loop(seed):
    rng = random.Random(seed)
    size = rng.choice([2, 2, 3, 9])
    values = rand(5, size, size), np.array([0, 1, 0, -1, 1]), rand(size, size, seed=1), rand(size, size, seed=2)
    inputs = xs, _, start, w = variables(*values)
    outputs = random_loop(rng, *inputs)
    if rng.random() < 0.7:
        cost = sum(T.sin(out).sum() for out in outputs)
        outputs += sg.grad(cost, rng.sample([xs, start, w], 2), disconnected_inputs="ignore")
    got, want = (
        sg.function(inputs, outputs, mode, on_unused_input="ignore")(*values) for mode in (None, sg.Mode("py", None))
    )
    same(got, want, rtol=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_random_loops_agree_with_the_reference_linker(seed):
    check_random_loop(seed)


@pytest.mark.parametrize("seed", range(100, 102))
def test_random_loops_on_a_gpu(seed, gpu):
    check_random_loop(seed)


def test_a_map_of_a_log_of_a_sum_of_exponentials_needs_no_loop():
    x = T.dmatrix()
    f = sg.function([x], sg.map(lambda row: T.log(T.exp(row).sum()), x)[0])
    assert bodies(f) == []
    same(f([[0, 900], [1, 1]]), [900, 1 + np.log(2)])
