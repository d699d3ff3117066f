"""Compiling takes work linear in the graph, and no recursion."""

import pickle
import sys

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.opt.engine import Worklist


def chain(n):
    y = x = T.dvector()
    for _ in range(n):
        y = T.tanh(y * 1.5 + y.mean())
    return [x], [y, sg.grad(y.sum(), x)]


def wide_sum(n):
    xs = [T.dvector() for _ in range(n)]
    total = sum((x**2).sum() for x in xs)
    return xs, [total, *sg.grad(total, xs)]


def unrolled_rnn(n):
    xs, w, h = T.dtensor3(), T.dmatrix(), T.dmatrix()
    inputs = [xs, w, h]
    for t in range(n):
        h = T.nnet.sigmoid(T.dot(h, w) + xs[t])
    return inputs, sg.grad(h.mean(), [xs, w])


def work(action):
    """The lines of Python, and the calls of built-in functions, that `action` runs."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    def on_call(frame, event, argument):
        nonlocal count
        count += event == "c_call"

    tracer, profiler = sys.gettrace(), sys.getprofile()
    sys.settrace(on_line)
    sys.setprofile(on_call)
    try:
        action()
    finally:
        sys.setprofile(profiler)
        sys.settrace(tracer)
    return count


def rewriting(build, n):
    fgraph = sg.FunctionGraph(*build(n))
    return work(lambda: sg.Mode().optimize(fgraph))


def linking(build, n):
    fgraph = sg.FunctionGraph(*build(n))
    sg.Mode().optimize(fgraph)
    return work(lambda: sg.Mode().link(fgraph, {}))


def growth(stage, build, n):
    """How many times more work a graph of twice the size takes."""
    stage(build, 3)  # fills the caches
    return stage(build, 2 * n) / stage(build, n)


LINEAR = 2.15  # the most growth that is taken for linear


@pytest.mark.parametrize("stage", [rewriting, linking])
@pytest.mark.parametrize("build", [chain, wide_sum, unrolled_rnn])
def test_doubling_a_graph_doubles_the_work(stage, build):
    assert 1.7 < growth(stage, build, 20) <= LINEAR


def test_a_step_that_walks_the_whole_graph_is_noticed(monkeypatch):
    visit = Worklist.visit

    def walk_and_visit(self, node):
        self.fgraph.toposort()
        visit(self, node)

    monkeypatch.setattr(Worklist, "visit", walk_and_visit)
    assert growth(rewriting, chain, 8) > LINEAR


def test_a_chain_of_100000_nodes_needs_no_recursion():
    limit = sys.getrecursionlimit()
    y = x = T.dvector()
    want = np.array([0.5, 1.0])
    for _ in range(100_000):
        y, want = T.tanh(y), np.tanh(want)
    np.testing.assert_allclose(sg.function([x], y)([0.5, 1.0]), want, rtol=1e-9)
    assert sys.getrecursionlimit() == limit < 10_000


def test_a_deep_graph_differentiates_prints_and_pickles():
    y = x = T.dvector()
    value, slope = np.array([0.5, 1.0]), np.ones(2)
    for _ in range(1500):
        y, value, slope = T.sin(y), np.sin(value), slope * np.cos(value)
    x, outputs = pickle.loads(pickle.dumps((x, [y, sg.grad(y.sum(), x)])))
    assert sg.printing.debugprint(outputs[0], file="str").count("\n") == 1501
    for mode in ("FAST_RUN", "FAST_COMPILE"):
        np.testing.assert_allclose(sg.function([x], outputs, mode)([0.5, 1.0]), [value, slope], rtol=1e-9)


def test_shared_subexpressions_are_not_walked_path_by_path():
    a, b = x, y = T.dvector(), T.dvector()
    u, v = np.array([0.3]), np.array([-0.8])
    first = u, v
    for _ in range(80):
        a, b, u, v = b, T.arctan2(a, b), v, np.arctan2(u, v)
    f = sg.function([x, y], b)
    assert len(sg.printing.debugprint(f, file="str")) < 10_000
    np.testing.assert_allclose(f(*first), v, rtol=1e-6)
