"""Containers: variables and functions that share one, and Theano's ways to reach them."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.compat.pickles import Container as TheanosContainer
from tests.helpers import same

SIZE = 4000
RAMP = np.arange(float(SIZE))

TWINS = {
    "clone": lambda w: (w, w.clone()),
    "copy": lambda w: (w, copy.copy(w)),
    "graph": lambda w: (w, sg.clone(w, share_inputs=False)),
    "pickle": lambda w: pickle.loads(pickle.dumps((w, w.clone()))),
    "deepcopy": lambda w: copy.deepcopy((w, w.clone())),
}


def in_a_scan(x):
    return sg.scan(lambda total: total + x[::-1], outputs_info=T.zeros(x.shape), n_steps=1)[0][-1]


def in_an_op(x):
    inner = T.dvector()
    return sg.OpFromGraph([inner], [inner + x[::-1]])(T.zeros(x.shape))


def in_python(x):
    return sg.as_op([T.dvector], [T.dvector])(lambda value: value[::-1])(T.as_tensor_variable(x))


@pytest.mark.parametrize("twins", TWINS)
def test_an_update_leaves_alone_what_a_twin_reads(device, twins):
    w, twin = TWINS[twins](sg.shared(RAMP))
    step = sg.function([], [], updates=[(w, w + twin[::-1])])
    for calls in range(3):
        step()
        same(twin.get_value(), np.full(SIZE, (SIZE - 1) * 2.0**calls))


@pytest.mark.parametrize("mirror", [in_a_scan, in_an_op, in_python])
def test_a_twin_may_be_read_anywhere(device, mirror):
    w = sg.shared(RAMP)
    twin = w.clone()
    old = sg.function([], twin * 1, updates=[(w, w + mirror(twin))])()
    same([old, w.get_value()], [RAMP, RAMP + RAMP[::-1]])


def test_a_copied_function_may_be_given_twins(device):
    w, other = sg.shared(RAMP), sg.shared(RAMP)
    sg.function([], [], updates=[(w, w + other[::-1])]).copy(swap={other: w.clone()})()
    same(w.get_value(), RAMP + RAMP[::-1])


def test_twins_have_one_update_between_them(device):
    w = sg.shared(RAMP)
    twin = w.clone()
    with pytest.raises(ValueError, match="updated twice"):
        sg.function([], [], updates=[(w, w + 1), (twin, twin * 2)])
    other = sg.shared(RAMP)
    with pytest.raises(ValueError, match="updated twice"):
        sg.function([], [], updates=[(w, w + 1), (other, other * 2)]).copy(swap={other: twin})
    new = w + twin[::-1]
    sg.function([], [], updates=[(w, new), (twin, new)])()
    same(w.get_value(), RAMP + RAMP[::-1])


def test_a_twins_default_update_gives_way(device):
    w = sg.shared(RAMP)
    twin = w.clone()
    twin.default_update = twin * 0
    sg.function([], twin.sum(), updates=[(w, w + 1)])()
    same(w.get_value(), RAMP + 1)


def test_an_array_that_nothing_else_holds_is_still_updated_in_place():
    w = sg.shared(RAMP)
    step = sg.function([], [], updates=[(w, w + 1)])
    pickle.dumps(w)
    before = weakref.ref(w.container.storage[0])
    step()
    assert before() is w.container.value


def test_storage_is_a_list_of_the_value(device):
    w = sg.shared(np.ones(2))
    storage, double = w.container.storage, sg.function([], [], updates=[(w, w * 2)])
    assert storage is w.container.storage and len(storage) == 1
    storage[0] = [3, 4]
    double()
    [value] = storage
    assert value is storage[-1] is w.get_value(borrow=True, return_internal_type=True)
    same(np.asarray(value), [6, 8])
    with pytest.raises(IndexError):
        storage[1] = value


@pytest.mark.parametrize("through", [lambda w: w, lambda w: pickle.loads(pickle.dumps(w))])
def test_a_container_refuses_what_kernels_could_not_read(through):
    w = through(sg.shared(np.ones(2)))
    with pytest.raises(TypeError, match="dimensions"):
        w.container.storage[0] = np.ones((2, 2))
    w.container.value = np.arange(3, dtype="int8")
    assert w.get_value().dtype == "float64"


def counters():
    x, total = T.dscalar("x"), T.dscalar("total")
    up = sg.function([x, sg.In(total, value=0.0, update=total + x)], total)
    down = sg.function([x, sg.In(total, value=up.container[total], update=total - x)], total)
    return up, down


@pytest.mark.parametrize("through", [lambda pair: pair, copy.deepcopy, lambda pair: (pair[0], pair[1].copy())])
def test_functions_share_a_default(through):
    up, down = through(counters())
    assert [up(5), down(2), up(0)] == [0, 5, 3]
    down.value["total"] = 10
    assert up.value[1] == up.container["total"].value == 10


def test_a_shared_default_is_not_overwritten_while_it_is_read():
    w, x, y = sg.shared(RAMP, target="cpu"), T.dvector(), T.dvector()
    inputs = [sg.In(x, value=w.container, update=x + y[::-1]), sg.In(y, value=w.container)]
    sg.function(inputs, [])()
    same(w.get_value(), RAMP + RAMP[::-1])
    with pytest.raises(TypeError, match="cannot share a container"):
        sg.function([sg.In(T.fvector(), value=w.container)], [], on_unused_input="ignore")


def test_container_and_value_reach_every_input_and_shared_variable():
    x, w = T.dscalar("x"), sg.shared(2.0, "w")
    f = sg.function([x], x * w)
    assert f.container[w] is f.container["w"] is f.container[1] is w.container
    assert x in f.container and "w" in f.value and "y" not in f.value
    assert f.container[x].value is None
    with pytest.raises(TypeError, match="missing argument 0"):
        f()
    f.container[x].value = 4
    f.value[w] = 3
    assert [f(), f(5), f(x=6)] == [12, 15, 18]


def test_a_call_by_names_looks_at_each_input_a_fixed_number_of_times():
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    xs = [T.dscalar(Name(f"x{k}")) for k in range(100)]
    f = sg.function(xs, T.stack(xs), sg.Mode("py", None))
    Name.comparisons = 0
    same(f(**{f"x{k}": k for k in reversed(range(100))}), np.arange(100))
    assert Name.comparisons <= 300


def test_theanos_container_class_takes_in_ours():
    x = T.dvector()
    assert isinstance(sg.shared(1.0).container, TheanosContainer)
    same(sg.function([sg.In(x, value=TheanosContainer(x, storage=[[1, 2]]))], x * 2)(), [2, 4])
