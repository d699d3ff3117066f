import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T


def test_monitors_see_each_node_before_and_after(theano):
    seen = []

    def note(i, node, step):
        seen.append((i, node.op, [cell[0] for cell in step.inputs], step.outputs[0][0]))

    x = T.dscalar()
    f = sg.function([x], T.sqr(T.sqrt(x)), mode=theano.compile.MonitorMode(note, note, optimizer=None))
    assert f(9) == 9
    assert seen == [(0, T.sqrt, [9], None), (0, T.sqrt, [9], 3), (1, T.sqr, [3], None), (1, T.sqr, [3], 9)]


def test_a_monitor_may_mend_a_value(theano):
    def mend(i, node, step):
        step.outputs[0][0] = np.nan_to_num(step.outputs[0][0])

    x = T.dvector()
    f = sg.function([x], T.sqrt(x).sum(), mode=theano.compile.MonitorMode(post_func=mend))
    assert f([-1, 4]) == 2


def test_detect_nan_survives_pickle(theano, capsys):
    x = T.dvector()
    mode = theano.compile.MonitorMode(post_func=theano.compile.monitormode.detect_nan)
    f = pickle.loads(pickle.dumps(sg.function([x], T.sqrt(x), mode=mode)))
    f([1])
    assert not capsys.readouterr().out
    f([-1])
    assert "NaN detected" in capsys.readouterr().out


def test_a_loop_heeds_a_monitor_and_keeps_its_gradient(theano):
    seen = []
    mode = theano.compile.MonitorMode(post_func=lambda i, node, step: seen.append(float(step.outputs[0][0])))
    x = T.dvector()
    products, _ = theano.scan(lambda item, product: item * product, x, np.float64(1), mode=mode)
    assert products.eval({x: [2, 3, 4]}).tolist() == seen == [2, 6, 24]
    assert sg.grad(products[-1], x).eval({x: [2, 3, 4]}).tolist() == [12, 8, 6]


def test_a_map_heeds_the_nan_guard(theano):
    x = T.dvector()
    roots, _ = theano.map(T.sqrt, x, mode=theano.compile.NanGuardMode())
    assert roots.eval({x: [4, 9]}).tolist() == [2, 3]
    with pytest.raises(AssertionError, match="NaN"):
        roots.eval({x: [4, -9]})


def test_the_nan_guard_has_theanos_defaults(theano):
    x = T.dscalar()
    guard = theano.compile.nanguardmode.NanGuardMode
    with pytest.raises(AssertionError, match="beyond"):
        sg.function([x], x * x, mode=guard())(1e6)
    assert sg.function([x], x * x, mode=guard(big_is_error=False))(1e6) == 1e12
    with sg.change_flags({"NanGuardMode.big_is_error": False}):
        assert sg.function([x], x * x, mode=guard())(1e6) == 1e12


def test_pfunc_and_the_older_inputs(theano):
    from theano.compile.pfunc import pfunc

    x = T.dscalar()
    total = sg.shared(1.0)
    pfunc(params=[x], updates={total: total + x})(2)
    assert total.get_value() == 3 and pfunc is theano.compile.pfunc
    assert theano.Param(x, 2, "x", False, True).strict
    update = x + 1
    entry = theano.SymbolicInput(x, "x", update)
    assert (entry.value, entry.update) == (None, update) and isinstance(sg.In(x), theano.SymbolicInput)


def test_repeated_taps_are_refused(theano):
    with pytest.raises(ValueError, match="distinct"):
        theano.scan(lambda p, q: p, outputs_info={"initial": T.dvector(), "taps": [-1, -1]}, n_steps=2)
