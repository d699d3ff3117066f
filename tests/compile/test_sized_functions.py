"""Types that know their sizes, through `function`: a wrong size is refused on every way that a call can take."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.link.thunks import PATIENCE, SETTLED
from symgraph.testing import check_op
from tests.helpers import rand, same

WRONG = r"needs the shape \(None, 3\), but the value has shape \(2, 4\)"


@pytest.fixture(params=["FAST_RUN", "FAST_COMPILE", "DebugMode", "NanGuardMode"])
def mode(request):
    return request.param


def rows(name="x"):
    return T.tensor("float64", shape=(None, 3), name=name)


def sized(value, name="w"):
    return sg.shared(value, name, shape=value.shape)


# Each leaves the compiled code another reason to know the size, or none.
USES = {
    "elements": (lambda x: 2 * x, lambda a: 2 * a),
    "one column": (lambda x: x[:, 0] + 1, lambda a: a[:, 0] + 1),
    "the other size": (lambda x: x.shape[0] * 2, lambda a: len(a) * 2),
    "that size": (lambda x: x.shape[1] * 2, lambda a: 6),
    "nothing": (lambda x: T.constant(1.0) + 1, lambda a: 2),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("linker", ["cvm", "py"])
def test_a_wrong_argument_is_refused_whatever_came_before(use, with_state, linker):
    build, reference = USES[use]
    x, calls = rows(), sg.shared(0.0)
    updates = [(calls, calls + 1)] if with_state else []
    f = sg.function([x], build(x), sg.Mode(linker, "fast_run"), updates, on_unused_input="ignore")
    steady, changing = [2] * (SETTLED + 3), list(range(3, 3 + 4 * PATIENCE))
    done = 0
    for lengths in [], steady, changing, steady:
        for length in lengths:
            same(f(rand(length, 3)), reference(rand(length, 3)))
            done += 1
        with pytest.raises(TypeError, match=rf"argument 0 \(x\): .*{WRONG}.*\nBuilt at .*test_sized_functions"):
            f(rand(2, 4))
    assert calls.get_value() == (done if with_state else 0)


def test_the_shortcut_still_serves_sized_arguments():
    x = rows()
    f = sg.function([x], 2 * x, "FAST_RUN")
    for _ in range(3):
        f(rand(2, 3))
    assert f.program.only.shortcut(rand(2, 3)) is not None


def test_defaults_and_keywords():
    x = rows()
    with pytest.raises(TypeError, match=WRONG):
        sg.function([sg.In(x, value=rand(2, 4))], x + 1)
    f = sg.function([sg.In(x, value=rand(2, 3))], x + 1)
    with pytest.raises(TypeError, match=WRONG):
        f["x"] = rand(2, 4)
    with pytest.raises(TypeError, match=WRONG):
        f(x=rand(2, 4))
    same(f(), rand(2, 3) + 1)


def test_set_value(device):
    w = sg.shared(rand(5, 3), shape=(None, 3))
    w.set_value(rand(2, 3))
    with pytest.raises(TypeError, match=WRONG):
        w.set_value(rand(2, 4))
    same(w.get_value(), rand(2, 3))


def test_eval_and_test_values():
    x = rows()
    same((x + 1).eval({x: rand(2, 3)}), rand(2, 3) + 1)
    with pytest.raises(TypeError, match=WRONG):
        (x + 1).eval({x: rand(2, 4)})
    with sg.change_flags(compute_test_value="raise"):
        x.tag.test_value = rand(2, 3)
        same((x + 1).tag.test_value, rand(2, 3) + 1)
        x.tag.test_value = rand(2, 4)
        with pytest.raises(TypeError, match=WRONG):
            x + 1


def test_givens(mode):
    x, plain = rows(), T.dmatrix("plain")
    f = sg.function([plain], x.sum(0), mode, givens={x: plain})
    same(f(rand(2, 3)), rand(2, 3).sum(0))
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(2, 4\)"):
        f(rand(2, 4))
    same(sg.function([x], plain.sum(0), mode, givens={plain: x})(rand(2, 3)), rand(2, 3).sum(0))
    with pytest.raises(TypeError, match="cannot stand in"):
        sg.function([], x.sum(0), mode, givens={x: sized(rand(2, 4))})
    with pytest.raises(TypeError, match=WRONG):
        sg.function([], x.sum(0), mode, givens={x: rand(2, 4)})


@pytest.mark.parametrize("build", [lambda v: v, lambda v: 2 * v, lambda v: T.zeros_like(v)[::-1]])
def test_a_sized_target_refuses_an_update_of_another_size_and_nothing_changes(device, mode, build):
    v, w, total = T.dvector("v"), sized(rand(3)), sg.shared(np.zeros(2))
    f = sg.function([v], [], mode, updates=[(total, total + 1), (w, build(v))])
    for done in range(4):
        before = w.get_value()
        with pytest.raises(AssertionError, match=r"expected shape .*, got \(4,\)"):
            f(rand(4))
        same([w.get_value(), total.get_value()], [before, [done, done]])
        f(rand(3, seed=done))


def test_an_unsized_target_takes_a_sized_update(mode):
    v, w = T.tensor("float64", shape=(3,)), sg.shared(rand(5))
    sg.function([v], [], mode, updates=[(w, 2 * v)])(rand(3))
    same(w.get_value(), 2 * rand(3))
    w.set_value(rand(7))


def test_an_update_known_to_be_wrong_is_refused_at_once():
    w, v = sized(rand(3)), T.tensor("float64", shape=(4,))
    with pytest.raises(TypeError, match=r"Cannot update w: .*shape=\(4,\).*shape=\(3,\)"):
        sg.function([v], [], updates=[(w, v + 1)])
    with pytest.raises(TypeError, match=r"Cannot update w: .*needs the shape \(3,\)"):
        sg.function([], [], updates=[(w, rand(4))])


def test_loose_givens_cannot_slip_another_size_into_a_sized_target():
    w, v, plain = sized(rand(3)), T.tensor("float64", shape=(3,)), T.dvector()
    f = sg.function([plain], [], updates=[(w, v + 1)], givens={v: plain}, rebuild_strict=False)
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(4,\)"):
        f(rand(4))
    same(w.get_value(), rand(3))


def test_an_input_with_an_update_keeps_its_size(mode):
    total, v = T.tensor("float64", shape=(3,)), T.dvector()
    f = sg.function([v, sg.In(total, value=np.zeros(3), update=2 * v)], total + 1, mode)
    f(rand(3))
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(4,\)"):
        f(rand(4))
    same(f[total], 2 * rand(3))


@pytest.mark.parametrize("make", [sized, sg.shared])
@pytest.mark.parametrize("shape", [(3,), (None,)])
def test_sizes_do_not_stop_an_update_from_being_in_place(make, shape):
    w, v = make(rand(3)), T.tensor("float64", shape=shape)
    f = sg.function([v], [], "FAST_RUN", updates=[(w, w + v)])
    f(rand(3))
    assert list(f.program.overwritten) == [1]
    same(w.get_value(), 2 * rand(3))


def test_copy_swaps_sized_and_unsized_variables(mode):
    for make_old, make_new in (sized, sg.shared), (sg.shared, sized):
        old, new = make_old(rand(3)), make_new(np.ones(3))
        f = sg.function([], old.sum(), mode, updates=[(old, old * 2)])
        assert f.copy(swap={old: new})() == 3
        same([old.get_value(), new.get_value()], [rand(3), [2, 2, 2]])
    w, longer = sized(rand(3)), sg.shared(rand(4))
    f = sg.function([], w.sum(), mode, updates=[(w, w * 2)])
    with pytest.raises(TypeError, match="cannot stand in"):
        f.copy(swap={w: sized(rand(4))})
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(4,\)"):
        f.copy(swap={w: longer})()
    same(longer.get_value(), rand(4))


@pytest.mark.parametrize("how", ["pickle", "file"])
def test_sizes_are_stored(device, how, tmp_path):
    x, v, w = rows(), T.dvector("v"), sized(rand(3))
    stored = sg.function([x, v], x @ w, updates=[(w, v)]), w, T.tanh(x).T
    if how == "pickle":
        f, w, y = pickle.loads(pickle.dumps(stored))
    else:
        sg.save(stored, tmp_path / "model.sg")
        f, w, y = sg.load(tmp_path / "model.sg")
    assert (w.type.shape, y.type.shape) == ((3,), (3, None))
    with pytest.raises(TypeError, match=WRONG):
        f(rand(2, 4), rand(3))
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(4,\)"):
        f(rand(2, 3), rand(4))
    same(f(rand(2, 3), np.ones(3)), rand(2, 3) @ rand(3))
    same(w.get_value(), np.ones(3))


def test_the_checkers_take_graphs_with_sizes(device):
    def build(x):
        return T.tanh(T.specify_shape(x, (None, 3))).sum(0)

    sg.gradient.verify_grad(build, [rand(2, 3)])
    check_op(build, lambda x: np.tanh(x).sum(0), [rand(2, 3)], empty=[np.zeros((0, 3))])
