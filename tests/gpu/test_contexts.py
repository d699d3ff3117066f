import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device import registry
from symgraph.gpu import GpuArrayType, gpuarray
from tests import cudasim
from tests.helpers import op_names, rand, same


def contexts_of(function, op_name):
    nodes = function.maker.fgraph.toposort()
    return [node.outputs[0].type.context_name for node in nodes if type(node.op).__name__ == op_name]


def check_training_across(first, second):
    """Two layers, each in its own context, against gradients worked out by hand."""
    a, b, value = rand(3, 4), rand(4, 2, seed=1), rand(5, 3, seed=2)
    w1, w2, x = sg.shared(a, target=first), sg.shared(b, target=second), T.dmatrix()
    cost = (T.tanh(x @ w1).transfer(second) @ w2).sum()
    step = sg.function([x], cost, updates=[(w, w - 0.1 * T.grad(cost, w)) for w in (w1, w2)])
    assert "GpuToGpu" in op_names(step)
    for _ in range(4):  # enough for CUDA to replay graphs
        hidden, ones = np.tanh(value @ a), np.ones((5, 2))
        same(step(value), (hidden @ b).sum())
        a, b = a - 0.1 * value.T @ (ones @ b.T * (1 - hidden**2)), b - 0.1 * hidden.T @ ones
    same([w1.get_value(), w2.get_value()], [a, b])
    assert w2.get_value(return_internal_type=True).context is sg.gpu.get_context(second)


def test_one_training_step_spans_two_devices(pair):
    check_training_across("dev0", "dev1")


def test_cuda_beside_opencl(gpu):
    if not cudasim.active():
        pytest.skip("needs both drivers, which the simulator's run has")
    with sg.change_flags(contexts=f"left->{gpu};right->opencl0:0"):
        check_training_across("left", "right")


def test_an_op_runs_where_its_first_input_lives(pair):
    a, b = sg.shared(rand(4), target="dev0"), sg.shared(rand(4, seed=1), target="dev1")
    for output, name in [(a + b, "dev0"), (b + a, "dev1"), (a.transfer("dev1") + a, "dev1")]:
        f = sg.function([], output)
        assert contexts_of(f, "GpuElemwise") == [name]
    same(f(), 2 * rand(4))


def test_each_device_does_its_own_part(pair):
    values = [rand(3, 3, seed=k) for k in range(2)]
    a, b = sg.shared(values[0], target="dev0"), sg.shared(values[1], target="dev1")
    f = sg.function([], [a @ a, b @ b])
    assert sorted(contexts_of(f, "GpuDot")) == ["dev0", "dev1"]
    assert "GpuToGpu" not in op_names(f)
    same(f(), [value @ value for value in values])
    same(pickle.loads(pickle.dumps(f))(), [value @ value for value in values])


def test_a_transferred_output_is_a_copy_on_that_device(pair):
    x = GpuArrayType("float64", [False, False], "dev0")()
    f = sg.function([x], [x.transfer("dev1"), x.T[::-1].transfer("dev1"), x.transfer("cpu")])
    for value in (rand(2, 3), rand(0, 3)):
        moved, turned, host = f(gpuarray.array(value, context=pair[0]))
        assert (moved.context, turned.context, type(host)) == (pair[1], pair[1], np.ndarray)
        same([moved, turned, host], [value, value.T[::-1], value])


def test_shared_variables_swap_between_devices(pair):
    a, b = sg.shared(np.zeros(3), target="dev0"), sg.shared(np.ones(3), target="dev1")
    swap = sg.function([], updates=[(a, b + 10), (b, a + 100)])
    swap()
    swap()
    same([a.get_value(), b.get_value()], [np.full(3, 110), np.full(3, 111)])


def test_two_names_for_one_device(pair, monkeypatch):
    monkeypatch.setattr(registry, "_named", {})
    assert sg.gpu.init_dev(pair[1].name, "again") is gpuarray.init(pair[1].name) is pair[1]
    assert sg.gpu.get_context("again") is pair[1]
    with pytest.raises(ValueError, match="already taken"):
        sg.gpu.init_dev(pair[0].name, "again")
    a, b = sg.shared(rand(3), target="again"), sg.shared(np.ones(3), target="dev1")
    sg.function([], updates=[(a, a + b), (b, a)])()
    same([a.get_value(), b.get_value()], [rand(3) + 1, rand(3)])


def test_an_unknown_name_is_refused_at_once(pair):
    for attempt in (lambda: T.vector().transfer("dev2"), lambda: sg.shared(rand(2), target="dev2")):
        with pytest.raises(sg.gpu.ContextNotDefined, match="dev2"):
            attempt()


def test_to_copies_and_leaves_the_original(pair):
    original = gpuarray.array(rand(2, 3), context=pair[0])
    for context in pair:
        copy = original.T.to(context)
        assert copy.context is context
        same(copy, rand(2, 3).T)
        copy[...] = 0
    same(original, rand(2, 3))


def test_mixing_contexts_names_both_and_the_remedy(pair):
    a, b = (gpuarray.array(rand(3), context=context) for context in pair)
    x = GpuArrayType("float64", [False], "dev0")()
    attempts = [
        lambda: a + b,
        lambda: a.__setitem__(..., b),
        lambda: gpuarray.concatenate([a, b]),
        lambda: sg.function([x], -x)(b),
        lambda: sg.shared(rand(3), target="dev0").set_value(b),
    ]
    for attempt in attempts:
        with pytest.raises((TypeError, ValueError), match=rf"{pair[0].name}.*{pair[1].name}.*\.to\("):
            attempt()
