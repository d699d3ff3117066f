"""Threads, forks, signals and memory over many functions."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, same


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_threads_share_one_function(device):
    x = T.dmatrix()
    f = sg.function([x], T.tanh(T.dot(x, x.T)).sum(axis=0))

    def work(seed):
        value = rand(20 + seed % 3 * 70, 30, seed=seed)
        want = np.tanh(value @ value.T).sum(axis=0)
        return sum(not np.allclose(f(value), want) for _ in range(100 if device == "cpu" else 3))

    assert in_threads(8, work) == [0] * 8


def test_threads_compile_at_once():
    def work(power):
        x = T.dscalar()
        return float(sg.function([x], sg.grad(x ** (power + 1), x))(2.0))

    assert in_threads(16, work) == [(k + 1) * 2.0**k for k in range(16)]
    assert gc.isenabled()


def test_updates_from_several_threads_never_tear(device):
    a, b = sg.shared(np.zeros(200_000 if device == "cpu" else 1000)), sg.shared(0.0)
    steps = [
        sg.function([], [], updates=[(a, a + 1), (b, b + 1)]),
        sg.function([], [], updates=[(b, b + 1), (a, a + 1)]),
    ]
    look, calls = sg.function([], [a.min(), a.max(), b]), 100 if device == "cpu" else 10

    def work(number):
        seen = []
        for _ in range(calls):
            if number < 4:
                steps[number % 2]()
            else:
                seen.append(look() if number == 4 else a.get_value(borrow=True)[[0, -1]])
        return sum(len(set(map(float, values))) > 1 for values in seen)

    assert in_threads(6, work) == [0] * 6
    assert {b.get_value().item(), *a.get_value()} == {4 * calls}


def slow_sum(size):
    """About `size` * 10,000 exponentials, in no memory."""
    return T.exp(-T.arange(size)[:, None] * T.arange(1e4)).sum()


def test_the_gil_is_released_while_kernels_run():
    n, ticks, stop = T.lscalar(), [], threading.Event()
    f = sg.function([n], slow_sum(n))
    f(10_000)
    ticker = threading.Thread(target=lambda: [ticks.append(1) for _ in iter(lambda: stop.wait(1e-4), True)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so the ticker runs only if this thread lets go
    try:
        ticker.start()
        before = len(ticks)
        f(10_000)
        assert len(ticks) > before
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        ticker.join()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer of CPU time")
def test_an_interrupted_call_changes_nothing():
    n, w, count = T.lscalar(), sg.shared(np.ones(3)), sg.shared(0)
    f = sg.function([n], [], updates=[(w, w + slow_sum(n) * 1e-300 + 1), (count, count + 1)])
    f(30_000)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)  # CPU time, of which the call takes far more
        with pytest.raises(KeyboardInterrupt):
            f(30_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    same([w.get_value(), count.get_value()], [[2, 2, 2], 1])
    f(1)
    same([w.get_value(), count.get_value()], [[3, 3, 3], 2])


def test_ctrl_c_ends_an_endless_loop():
    """The signal comes from another thread, as on Windows."""
    n, w = T.lscalar(), sg.shared(np.ones(3))
    steps, _ = sg.scan(lambda x: x + 1, outputs_info=w, n_steps=n)
    f = sg.function([n], [], updates=[(w, steps[-1])])
    calling = threading.Event()

    def press():
        calling.wait()
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)

    f(2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    user = threading.Thread(target=press)
    user.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            calling.set()
            f(2**50)
    finally:
        user.join()
        signal.signal(signal.SIGINT, previous)
    f(1)
    same(w.get_value(), [4, 4, 4])


def test_a_spawned_child_runs_a_function_that_it_is_sent():
    x, value = T.dmatrix(), rand(300, 400)
    f = sg.function([x], T.exp(x * x).sum(axis=1))
    f(value)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        same(pool.submit(f, value).result(), np.exp(value * value).sum(axis=1))


def test_workers_wake_for_job_after_job():
    """Pauses of every length find them spinning, falling asleep and asleep."""
    x, value = T.dvector(), np.arange(400_000.0)
    with sg.change_flags(threads=4):
        f = sg.function([x], (x * 2 + 1).sum())
        for k in range(100):
            assert f(value + k) == len(value) * (len(value) + 2 * k)
            time.sleep(k * 2e-5)


FORKING = """
import os, signal, numpy as np, symgraph as sg, symgraph.tensor as T
x, v = T.dmatrix(), np.linspace(0, 1, 600000).reshape(600, 1000)
f = sg.function([x], T.exp(x * x).sum(axis=1))
f(v)
if not os.fork():
    signal.alarm(60)
    try:
        print(np.allclose(f(v), np.exp(v * v).sum(axis=1)), np.allclose(x.max(0).eval({x: v}), v.max(0)), flush=True)
    except sg.gpu.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_on_the_cpu_and_is_refused_on_a_gpu(device):
    env = os.environ | {"SYMGRAPH_FLAGS": f"device={device},threads=3"}
    printed = subprocess.run(
        [sys.executable, "-c", FORKING], env=env, capture_output=True, text=True, check=True
    ).stdout
    assert printed == "True True\n" if device == "cpu" else "before a fork" in printed


def test_a_dropped_function_takes_its_code_and_memory_along(device, monkeypatch):
    x, w = T.dvector(), sg.shared(rand(1000))
    f = sg.function([x], T.arcsinh(x * w) / 7 + w)
    store = f.program.thunks[0].code.device.kernels
    monkeypatch.setattr(store, "KEEP", 0)
    monkeypatch.setattr(store, "_recent", {})
    before = set(store._loaded)
    f(rand(1000))
    references = [weakref.ref(store._loaded[key]) for key in set(store._loaded) - before]
    references += [weakref.ref(f.program), weakref.ref(w.container.value)]
    del f, w
    gc.collect()
    assert len(references) > 2 and [reference() for reference in references] == [None] * len(references)
