"""How many passes the linker makes, and that it overwrites only what it may."""

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu.device import CPU
from symgraph.kernel.steps import Chain, Kernel, leaves
from tests.helpers import rand, run, same


def steps(function):
    [thunk] = function.program.thunks
    return thunk.code.steps


def test_maps_sums_and_siblings_share_one_pass():
    x, value = T.dmatrix(), rand(300, 200)
    e = T.exp(x)
    f = sg.function([x], [e * 2, e.sum(axis=1), (e * x).sum(axis=0), e.sum()])
    same(f(value), [np.exp(value) * 2, np.exp(value).sum(1), (np.exp(value) * value).sum(0), np.exp(value).sum()])
    assert [type(step) for step in steps(f)] == [Kernel]


def test_pairwise_distances_need_no_third_axis_in_memory():
    x, value = T.dmatrix(), rand(50, 3)
    f = sg.function([x], ((x[:, None] - x[None]) ** 2).sum(axis=2))
    same(f(value), ((value[:, None] - value[None]) ** 2).sum(axis=2))
    assert max(len(buffer.shape) - buffer.shape.count(1) for step in steps(f) for buffer in step.writes) == 2


@pytest.mark.parametrize("shape", [(3, 5), (1000, 70), (37, 9001), (20001, 3)])
def test_softmax_is_one_chain_over_rows(device, shape):
    x, value = T.dmatrix(), rand(*shape)
    p = T.nnet.softmax(x)
    f = sg.function([x], [p, p.sum(axis=0)])
    same(f(value), [scipy.special.softmax(value, 1), scipy.special.softmax(value, 1).sum(0)])
    assert [type(step) for step in steps(f)] == [Chain]


def test_excluding_fusion_keeps_the_kernels_apart():
    x = T.dvector()
    f = sg.function([x], T.exp(x).sum(), mode=sg.Mode().excluding("fusion"))
    same(f(rand(5)), np.exp(rand(5)).sum())
    assert len(leaves(steps(f))) == 2


def test_a_temporary_read_at_another_index_is_not_overwritten(device):
    def build(x):
        product = T.dot(x, x)
        return T.dot(product + product.T, x)

    value = rand(40, 40)
    same(run(build, value), (value @ value + (value @ value).T) @ value)


def address(variable):
    value = variable.get_value(borrow=True, return_internal_type=True)
    return value.ctypes.data if isinstance(value, np.ndarray) else id(value.memory)


def test_updates_are_written_in_place(device):
    table, w, rows, x = sg.shared(rand(50, 4)), sg.shared(rand(4, 4)), T.lvector(), T.dmatrix()
    cost = (table[rows] ** 2).sum()
    f = sg.function([rows], cost, updates=[(table, table - 0.25 * sg.grad(cost, table)), (w, w * 2)])
    before = address(table), address(w)
    f([1, 1, 3])
    want = rand(50, 4)
    want[1], want[3] = 0, want[3] / 2
    same([table.get_value(), w.get_value()], [want, rand(4, 4) * 2])
    assert (address(table), address(w)) == before
    sg.function([x], [], updates=[(w, w + T.dot(x.T, x))])(rand(3, 4))
    same(w.get_value(), rand(4, 4) * 2 + rand(3, 4).T @ rand(3, 4))


def test_an_update_never_changes_an_array_that_someone_holds(device):
    start = rand(5)
    w = sg.shared(start, borrow=True)
    f = sg.function([], [], updates=[(w, w + 1)])
    f()
    held = w.get_value(borrow=True, return_internal_type=True)[1:]
    f()
    same([start, held, w.get_value()], [rand(5), rand(5)[1:] + 1, rand(5) + 2])


def test_a_failed_call_updates_nothing(device):
    count, w, rows = sg.shared(0), sg.shared(np.ones(4)), T.lvector()
    f = sg.function([rows], (w * 2)[rows], updates=[(count, count + 1), (w, w * 2)])
    with pytest.raises(IndexError):
        f([0, 4])
    same([count.get_value(), w.get_value()], [0, np.ones(4)])
    same(f([0]), [2])
    same([count.get_value(), w.get_value()], [1, np.full(4, 2)])


def test_updates_all_see_the_old_values(device):
    a, b, c = sg.shared(rand(3, 3)), sg.shared(rand(3, 3, seed=1)), sg.shared(rand(3, 3, seed=2))
    old = sg.function([], a, updates=[(a, b + 1), (b, a + 1), (c, c + c.T)])()
    same([old, a.get_value(), b.get_value()], [rand(3, 3), rand(3, 3, seed=1) + 1, rand(3, 3) + 1])
    same(c.get_value(), rand(3, 3, seed=2) + rand(3, 3, seed=2).T)


def test_an_update_of_a_variable_that_only_gave_a_size(device):
    x, start = T.dvector(), sg.shared(np.int64(1))
    f = sg.function([x], updates=[(start, x[start:].argmax())])
    for want in (2, 1):
        f([9, 0, 1, 5])
        assert start.get_value() == want


def test_outputs_share_memory_with_nothing(device):
    x, value = T.dvector(), rand(4)
    doubled = x * 2
    arrays = [value, *sg.function([x], [x, x[1:], doubled, doubled, doubled[::-1]])(value)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_a_chain_sees_every_row_of_an_array_that_an_earlier_step_began(device):
    x, w = rand(300, 200), rand(200, 2) / 200
    want = np.exp(x)
    want[:, :2] = (x * x) @ w
    same(run(lambda x, w: T.tanh(T.set_subtensor(T.exp(x)[:, :2], T.dot(x * x, w))), x, w), np.tanh(want))


def test_a_backward_pass_frees_each_gradient_as_it_goes(monkeypatch):
    plans, prepare = [], CPU.prepare
    monkeypatch.setattr(type(CPU), "prepare", lambda _, plan: plans.append(plan) or prepare(plan))
    layers, x, value = 20, T.dmatrix(), rand(500, 8)
    weights, hidden = [sg.shared(rand(8, 8, seed=k)) for k in range(layers)], x
    for w in weights:
        hidden = T.tanh(hidden @ w)
    sg.function([x], sg.grad(hidden.sum(), weights))(value)
    assert plans[-1].arena <= (layers + 3) * value.nbytes
