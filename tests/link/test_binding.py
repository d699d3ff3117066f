"""What a call with new sizes, indices or layouts costs, and what it must refuse."""

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu.device import CPU
from symgraph.link.thunks import BINDINGS, NativeThunk
from tests.helpers import rand, run, same


def binds(function):
    return sum(thunk.binds for thunk in function.program.thunks if isinstance(thunk, NativeThunk))


def test_new_sizes_within_a_size_class_compile_nothing(device):
    x = T.dmatrix()
    f = sg.function([x], [T.exp(x) * 3, (x * x).sum(axis=1)])
    kernels = CPU.kernels if device == "cpu" else sg.gpu.get_context(None).kernels
    f(rand(40, 50))
    before = kernels.compiled
    for shape in [(41, 50), (33, 97), (100, 64), (57, 131)]:
        value = rand(*shape)
        same(f(value), [np.exp(value) * 3, (value * value).sum(axis=1)])
    assert (binds(f), kernels.compiled) == (4, before)


def test_kernels_are_shared_whatever_their_constants():
    run(lambda x: T.tanh(x * 0.3 + 0.1), rand(100))
    before = CPU.kernels.compiled
    same(run(lambda x: T.tanh(x * 0.7 + 0.9), rand(100)), np.tanh(rand(100) * 0.7 + 0.9))
    assert CPU.kernels.compiled == before


def test_minibatch_indices_rebind_nothing(device):
    data, weights, batch = rand(1000, 60), rand(60, 70), T.lscalar()
    rows = sg.shared(data)[batch * 50 : (batch + 1) * 50]
    f = sg.function([batch], [T.dot(rows, sg.shared(weights)), rows.sum() + batch, sg.shared(data)[batch]])
    for k in range(20):
        part = data[k * 50 : (k + 1) * 50]
        same(f(k), [part @ weights, part.sum() + k, data[k]])
    assert binds(f) == len(f.program.thunks)


def test_a_layout_that_was_evicted_is_bound_again(monkeypatch):
    monkeypatch.setattr("symgraph.link.thunks.PATIENCE", 1000)  # sizes that a class runs would evict nothing
    x = T.dvector()
    f = sg.function([x], x.sum())
    for size in [*range(BINDINGS + 5), 1, 2, 3]:
        assert f(np.ones(size)) == size
    assert binds(f) == BINDINGS + 8


def test_awkward_arrays_give_the_same_values(device):
    x, value = T.dmatrix(), rand(6, 40)
    f = sg.function([x], [x * 2, T.dot(x, x.T), x.reshape((-1,)).max()])
    misaligned = np.zeros(value.nbytes + 1, "uint8")[1:].view("float64").reshape(value.shape)
    misaligned[...] = value
    records = np.zeros(value.shape, [("flag", "int8"), ("number", "float64")])
    records["number"] = value
    frozen = value.copy()
    frozen.flags.writeable = False
    for array in (value, misaligned, value.astype(">f8"), frozen, records["number"], np.asfortranarray(value), value):
        same(f(array), [value * 2, value @ value.T, value.max()])


def test_more_elements_than_32_bits_can_count():
    n = 2**31 + 70
    tall = np.broadcast_to(np.arange(2, dtype="int8"), (n // 2, 2))
    assert run(lambda x: x.sum(), tall.T) == n // 2
    huge = np.zeros(n, "int8")  # its pages are never touched, so it takes no memory
    huge[-3] = 7
    same(run(lambda x, i: [x[i], x[-5:] + 1], huge, np.array([n - 3, 0])), [[7, 0], [1, 1, 8, 1, 1]])


@pytest.mark.parametrize("size", [-1, 2**32, 2**62, 2**63 - 1])
def test_an_impossible_size_is_refused(device, size):
    n = T.lscalar()
    f = sg.function([n], T.ones((n, n)) * 2)
    with pytest.raises(ValueError if size < 0 else MemoryError, match=f"(?s){size}.*test_binding.py"):
        f(size)
    assert f(2).sum() == 8


def test_huge_slice_bounds_and_steps(device):
    value, top = rand(5, 3), 2**63 - 1
    got = run(lambda x, k: [x[::k] * 2, x[-k:k] * 2, x[::-top] * 2], value, np.int64(top))
    same(got, [value[::top] * 2, value * 2, value[::-top] * 2])


@pytest.mark.parametrize("bad", [4, -5, 2**62, -(2**63)])
def test_an_index_out_of_range_names_itself_and_the_line(device, bad):
    x, rows, k = T.dmatrix(), T.lvector(), T.lscalar()
    f = sg.function([x, rows, k], [x[rows] * 2, T.inc_subtensor(x[rows], 1.0), x[k]])
    for indices, position in [([0] * 20 + [bad], 0), ([0], bad)]:
        with pytest.raises(IndexError, match=f"(?s)Subtensor.*index {bad} .* size 4.*test_binding.py"):
            f(rand(4, 3), indices, position)
    same(f(rand(4, 3), [-1], 1)[0], rand(4, 3)[[-1]] * 2)


def test_indexing_an_empty_axis_is_an_error(device):
    with pytest.raises(IndexError, match="empty"):
        run(lambda x, i: x[i], rand(0), np.array([0]))


def test_a_size_computed_from_data_splits_the_program(device):
    value = rand(9)
    same(run(lambda x: T.exp(x)[: x.argmax()] * 2, value), np.exp(value)[: value.argmax()] * 2)
    same(run(lambda x: x[: T.ceil(x.shape[0] / 2).astype("int64")] * 2, value), value[:5] * 2)


def test_sizes_that_always_differ_share_plans(monkeypatch):
    x, w, rows = T.dmatrix(), T.dmatrix(), T.lvector()
    p = T.nnet.softmax(T.dot(x, w))
    f = sg.function([x, w, rows], [p[rows], T.dot(x.T, p), p.sum(axis=0)])
    [thunk] = f.program.thunks
    full_binds, bind = [], thunk.planner.bind
    monkeypatch.setattr(thunk.planner, "bind", lambda *given: full_binds.append(given) or bind(*given))
    counts = [*range(100, 200), 0, 1, 2, 3000, 3001, 150]
    for count in counts:
        value, weights, picks = rand(count, 40), rand(40, 30), np.arange(count // 2)
        want = scipy.special.softmax(value @ weights, 1) if count else np.zeros((0, 30))
        same(f(value, weights, picks), [want[picks], value.T @ want, want.sum(0)])
    assert len(full_binds) < len(counts) / 8
    with pytest.raises(IndexError, match="index 500"):
        f(rand(133, 40), weights, np.full(60, 500))
