"""Loops run without Python, in as few kernels as their sizes allow."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel.plan import Launch, Repeat
from tests import cudasim
from tests.helpers import rand, same


def commands(f, *values):
    """The commands of a function of one segment, for these arguments."""
    [thunk] = f.program.thunks
    return thunk.planner.bind(thunk.planner.evaluate(values)[0]).commands


def state_space():
    xs, start, a = T.dmatrix(), T.dvector(), T.dmatrix()
    states, _ = sg.scan(lambda x, state: T.dot(a, state) / a.shape[0] + x * state.max(), xs, start)
    return sg.function([xs, start, a], states)


def state_space_reference(xs, state, a):
    return [state := a @ state / len(a) + x * state.max() for x in xs]


def test_a_tiny_body_is_one_kernel_and_a_large_one_is_not(device):
    f = state_space()
    for size, repeats in ((3, 0), (40, 1)):
        values = rand(6, size), rand(size), rand(size, size)
        same(f(*values), state_space_reference(*values))
        found = commands(f, *values)
        assert sum(isinstance(command, Repeat) for command in found) == repeats
        assert repeats or [c.trips for c in found if isinstance(c, Launch) and c.body.has_loops] == [6]


def test_new_lengths_compile_nothing():
    f = state_space()
    f(rand(100, 3), rand(3), rand(3, 3))
    kernels = f.program.thunks[0].code.device.kernels
    before = kernels.compiled
    for length in range(101, 140):
        values = rand(length, 3), rand(3), rand(3, 3)
        same(f(*values), state_space_reference(*values))
    assert kernels.compiled == before


@pytest.mark.parametrize("limit", [1e9, 250_000.5])
def test_a_long_kernel_is_cut_into_launches(limit, device, monkeypatch):
    monkeypatch.setattr("symgraph.link.unroll.WORK", 2000)
    xs = T.dvector()
    totals, _ = sg.scan(lambda x, total: (total + x, sg.until(total + x > limit)), xs, T.constant(0, dtype="float64"))
    want = np.cumsum(np.arange(1000.0))
    same(sg.function([xs], totals)(np.arange(1000.0)), want[: np.searchsorted(want, limit) + 1])


def test_nested_loops_that_stop(device):
    def halve(row, total):
        halves, _ = sg.scan(lambda x: (x / 2, sg.until(x.max() < 2)), outputs_info=row, n_steps=50)
        return total + halves[-1]

    xs = T.dmatrix()
    f = sg.function([xs], sg.scan(halve, xs, T.zeros_like(xs[0]))[0])
    same(f(np.outer([12, 1, 40], np.ones(500))), np.outer([0.75, 1.25, 1.875], np.ones(500)))


@pytest.mark.parametrize("size", [1, 500])
def test_no_python_runs_for_a_step(size, device):
    xs, start = T.dmatrix(), T.dvector()
    f = sg.function([xs, start], sg.scan(lambda x, state: state[::-1] + x, xs, start)[0])

    def python_calls(steps):
        values, events = (np.ones((steps, size)), np.zeros(size)), []
        for _ in range(3):  # a CUDA graph is not captured on the first call
            same(f(*values)[:, 0], np.arange(1, steps + 1))
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            f(*values)
        finally:
            sys.setprofile(None)
        return events.count("call")

    assert python_calls(80) - python_calls(16) < 64


ENDLESS = """
import os, signal, sys, threading
import numpy as np, symgraph as sg, symgraph.tensor as T
x, n = T.dvector(), T.lscalar()
with sg.change_flags(device=sys.argv[1]):
    f = sg.function([x, n], sg.scan(T.cos, outputs_info=x, n_steps=n)[0][-1])
for size in (1, 5000):
    f(np.zeros(size), 2)
    press = signal.raise_signal if os.name == "nt" else lambda number: os.kill(os.getpid(), number)
    threading.Timer(0.3, press, [signal.SIGINT]).start()
    try:
        f(np.zeros(size), 10**14)
    except KeyboardInterrupt:
        print(f(np.zeros(size), 1)[0])
"""


def test_ctrl_c_stops_a_loop_and_the_function_survives(device):
    if cudasim.active():
        pytest.skip("a simulator takes too long over one launch")
    done = subprocess.run(
        [sys.executable, "-c", ENDLESS, device],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=None
        if sys.platform == "win32"
        else lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert done.stdout.split() == ["1.0", "1.0"], done.stderr
