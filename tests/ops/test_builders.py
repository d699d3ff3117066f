"""OpFromGraph's `rop_overrides`, and its graph inside a loop. Values are worked out by hand."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.gradient as G
import symgraph.tensor as T
from tests.helpers import run, same

a, b = T.dvectors("a", "b")


def skewed(inputs, points):
    return [10 * points[0] * inputs[1] + 100 * points[1]]


def product(override):
    return sg.OpFromGraph([a, b], [a * b], rop_overrides=override)


def test_rop_overrides_change_rop_alone(device):
    u, v = T.dvectors(2)
    forms = [skewed, sg.OpFromGraph([a, b, u, v], skewed([a, b], [u, v])), [lambda *given: skewed(*given)[0]]]

    def build(x, y, point):
        outs = [product(form)(2 * x, y) for form in forms]
        return [*T.Rop(outs, x, point), T.Rop(outs[0], [x, y], [point, point]), sg.grad(outs[0].sum(), x)]

    same(run(build, [2.0], [3.0], [5.0]), [[300], [300], [300], [800], [6]])


def test_rop_overrides_inside_loops_and_other_graphs(device):
    op = pickle.loads(pickle.dumps(product(skewed)))

    def build(x, rows, point):
        states, _ = sg.scan(lambda row, h: op(h, row), rows, x)
        change = T.Rop(states, x, point)
        return [change, T.Rop(sg.OpFromGraph([a, b], [-op(a, b)])(x, x), x, point), sg.grad(change.sum(), point)]

    same(run(build, [2.0], [[3.0], [4.0]], [1.0]), [[[30], [1200]], [-120], [1230]])


def test_a_list_has_an_entry_for_each_output():
    count, scale = T.lscalar(), sg.shared(2.0)
    entries = ["default", None, G.DisconnectedType()(), lambda inputs, points: 7 * points[0] + points[1]]
    op = sg.OpFromGraph([a, count], [a**2, a * 2, a * 3, a * count * scale], rop_overrides=entries)

    def build(x, n):
        return [*T.Rop(op(x, n), x, x), T.Rop(op(x, n)[3], scale, scale)]

    same(run(build, [3.0], np.int64(5)), [[18], [0], [0], [21], [30]])


def test_bad_rop_overrides():
    with pytest.raises(ValueError, match="2 entries for 1 outputs"):
        product([None, None])
    with pytest.raises(ValueError, match="gave 2 for 1 outputs"):
        T.Rop(product(lambda inputs, points: points)(a, b), a, a)
    with pytest.raises(G.NullTypeGradError):
        T.Rop(product(G.NullType()())(a, b), a, a)


def test_a_graph_op_keeps_a_loop_native(device):
    rows = T.dmatrix()
    f = sg.function([rows, a], sg.scan(product("default"), rows, a)[0])
    assert all(segment.device for segment in f.program.segments if "Scan" in str(segment.nodes))
    same(f([[2], [3]], [5]), [[10], [30]])
