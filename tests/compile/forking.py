"""Run by test_forks.py. Each case forks while another thread is in the middle of something."""

import gc
import importlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import symgraph as sg
import symgraph.tensor as T


def in_child(check):
    """`check` must give True in a child, and not hang."""
    if not (pid := os.fork()):
        signal.alarm(30)
        try:
            os._exit(0 if check() else 1)
        except BaseException:
            traceback.print_exc()
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, status


class Pause:
    """The first thread to call this stays in it for the length of `during`."""

    def __init__(self):
        self.inside, self.leave = threading.Event(), threading.Event()

    def __call__(self):
        if not self.inside.is_set():
            self.inside.set()
            self.leave.wait()

    @contextmanager
    def during(self, work):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self.inside.wait()
        yield
        self.leave.set()
        thread.join()


class Increment(sg.Op):
    """Its own `make_thunk` gives its node a lock."""

    itypes = otypes = (T.dvector,)

    def __init__(self, before):
        self.before = before

    def make_thunk(self, node, cells, computed, recycle, impl=None):
        def thunk():
            self.before()
            cells[node.outputs[0]][0] = cells[node.inputs[0]][0] + 1

        return thunk


def during_a_python_op(**options):
    pause, a, b = Pause(), sg.shared(np.zeros(3)), sg.shared(np.zeros(3))
    step = sg.function([], [], updates=[(a, Increment(pause)(a) * 1.5), (b, b + 1)], **options)

    def check():
        untouched = not a.get_value().any() and not pickle.loads(pickle.dumps(b)).get_value().any()
        step()
        return untouched and (a.get_value()[0], b.get_value()[0]) == (1.5, 1)

    with pause.during(step):
        in_child(check)
    assert b.get_value()[0] == 1


def during_kernels_that_overwrite(prelude):
    a, b, count = sg.shared(np.zeros(500_000)), sg.shared(np.zeros(500_001)), sg.shared(0)
    one = prelude(sg.shared(np.zeros(1)))[0]
    step = sg.function([], [], updates=[(a, a + one), (b, b + one), (count, count + 1)])
    assert step.program.overwritten
    step()
    stop = threading.Event()

    def train():
        while not stop.is_set():
            step()

    def check():
        step()
        return (a.get_value() == count.get_value()).all() and (b.get_value() == count.get_value()).all()

    trainer = threading.Thread(target=train, daemon=True)
    trainer.start()
    for _ in range(15):
        in_child(check)
    stop.set()
    trainer.join()


def during_a_compilation():
    pause, x = Pause(), T.dvector()

    class Slow(sg.Mode):
        def optimize(self, fgraph):
            pause()

    with pause.during(lambda: sg.function([x], x + 1, Slow())):
        assert not gc.isenabled()
        in_child(lambda: gc.isenabled() and T.cos(x).eval({x: [0]}) == 1 and gc.isenabled())
    assert gc.isenabled()
    gc.disable()
    in_child(lambda: not gc.isenabled())  # the user's own choice
    gc.enable()


def while_machine_code_is_made_and_dropped():
    x, stop = T.dvector(), threading.Event()

    def compile_away():
        y = x
        while not stop.is_set():
            y = T.sin(y) * x
            sg.function([x], y)(np.ones(3))

    compiler = threading.Thread(target=compile_away, daemon=True)
    compiler.start()
    for _ in range(5):
        in_child(lambda: gc.isenabled() and sg.scan(lambda v: v * 2, x)[0].eval({x: [3]}) == 6)
    stop.set()
    compiler.join()


def while_a_library_loads():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slow_to_load.py").write_text("import time\ntime.sleep(0.3)\nloaded = True\n")
        sys.path.append(folder)
        x = T.dvector()
        f = sg.function([x], Increment(lambda: importlib.import_module("slow_to_load").loaded)(x))
        thread = threading.Thread(target=f, args=([1.0],))
        thread.start()
        while "slow_to_load" not in sys.modules:
            time.sleep(0.001)
        in_child(lambda: f([1.0]) == 2)
        thread.join()


def from_inside_a_call():
    w = sg.shared(np.zeros(3))
    fork = Increment(lambda: in_child(lambda: not w.get_value().any()))
    sg.function([], [], updates=[(w, fork(w) * 2)])()
    assert w.get_value()[0] == 2


if __name__ == "__main__":
    while_machine_code_is_made_and_dropped()
    during_a_python_op()
    during_a_python_op(profile=True)
    during_a_python_op(mode="FAST_COMPILE")
    during_kernels_that_overwrite(lambda zero: zero + 1)
    during_kernels_that_overwrite(Increment(lambda: None))
    during_a_compilation()
    while_a_library_loads()
    from_inside_a_call()
