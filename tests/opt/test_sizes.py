"""Sizes in types cost a graph no rewrite, and no rewrite costs it a size or a check."""

from collections import Counter

import numpy as np
import pytest
from scipy import special

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort
from symgraph.graph.sizes import size_nodes
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import WithSizes
from symgraph.opt import optimizers
from tests.helpers import op_names, rand, same
from tests.opt.test_rewrites import STABLE

# Which inputs have sizes, by position.
CHOICES = {"all": lambda k: True, "even": lambda k: k % 2 == 0, "odd": lambda k: k % 2 == 1}

# These only move a value or relabel it, and known sizes change how many are needed.
BOOKKEEPING = {"FromHost", "Rebroadcast", "DimShuffle", "WithSizes"}


def compiled(build, values, is_sized=CHOICES["all"]):
    inputs = [
        T.TensorType(value.dtype, [False] * value.ndim, shape=value.shape if is_sized(k) else None)()
        for k, value in enumerate(values)
    ]
    return sg.function(inputs, build(*inputs))


def work(outputs):
    """How often each op works on arrays, in loops too. Arithmetic on sizes and other single numbers is left out."""
    nodes = toposort(outputs)
    on_sizes = size_nodes(nodes)
    found = Counter()
    for node in nodes:
        name = type(node.op).__name__
        if isinstance(node.op, Scan):
            found[f"{name} keeping {len(node.op.last)} last"] += 1
            found.update({f"{inner} in a loop": count for inner, count in work(node.op.outputs).items()})
        elif node not in on_sizes and name.removeprefix("Gpu") not in BOOKKEEPING:
            if not all(all(x.broadcastable) for x in (*node.inputs, *node.outputs)):
                found[name] += 1
    return found


def check(build, values, want, is_sized):
    """The sized graph does no more work than the other, and gives NumPy's values. Returns what it does."""
    plain = compiled(build, values, lambda k: False)
    sized = compiled(build, values, is_sized)
    same(sized(*values), want, rtol=1e-7)
    found = work(sized.maker.fgraph.outputs)
    assert found - work(plain.maker.fgraph.outputs) == Counter()
    for before, after in zip(sized.maker.outputs, sized.maker.fgraph.outputs, strict=True):
        assert after.type.is_subtype_of(before.variable.type)
    return {name.removeprefix("Gpu"): count for name, count in found.items()}


@pytest.mark.parametrize("name", STABLE)
def test_stabilised_values(name):
    build, value, want = STABLE[name]
    check(lambda x: [build(x)], [np.array(value, "float64")], [want], CHOICES["all"])


def mlp_step(x, labels, w, v, b):
    p = T.nnet.softmax(T.dot(T.tanh(T.dot(x, w)), v) + b)
    cost = -T.log(p[T.arange(labels.shape[0]), labels]).mean()
    return [cost, *(old - 0.1 * sg.grad(cost, old) for old in (w, v, b))]


@pytest.mark.parametrize("batch, sized", [(6, "all"), (1, "all"), (6, "even"), (6, "odd")])
def test_a_step_of_an_mlp(device, batch, sized):
    x, labels, w, v, b = rand(batch, 4), np.arange(batch) % 3, rand(4, 5), rand(5, 3), np.array([0, 0, 1000.0])
    h = np.tanh(x @ w)
    logs = special.log_softmax(h @ v + b, axis=1)
    g = (np.exp(logs) - np.eye(3)[labels]) / batch
    slopes = [x.T @ (g @ v.T * (1 - h**2)), h.T @ g, g.sum(0)]
    want = [-logs[np.arange(batch), labels].mean(), w - 0.1 * slopes[0], v - 0.1 * slopes[1], b - 0.1 * slopes[2]]
    found = check(mlp_step, [x, labels, w, v, b], want, CHOICES[sized])
    assert (found["Gemm"], found["LogSoftmax"]) == (2, 1)


def rnn(xs, h0, u, w):
    states, _ = sg.scan(lambda x, h: T.tanh(T.dot(x, u) + T.dot(h, w)), xs, h0)
    return states


def numpy_rnn(xs, h, u, w):
    states = [h]
    for x in xs:
        states.append(np.tanh(x @ u + states[-1] @ w))
    return states


@pytest.mark.parametrize(
    "steps, batch, sized", [(5, 2, "all"), (1, 1, "all"), (5, 1, "all"), (5, 2, "even"), (5, 2, "odd")]
)
def test_an_rnn_with_gradients(device, steps, batch, sized):
    def build(xs, h0, u, w):
        cost = rnn(xs, h0, u, w)[-1].sum()
        return [cost, *sg.grad(cost, [u, w])]

    xs, _, _, w = values = [rand(steps, batch, 3), rand(batch, 4), rand(3, 4), rand(4, 4)]
    states = numpy_rnn(*values)
    g, for_u, for_w = 1, 0, 0
    for t in reversed(range(steps)):
        g = g * (1 - states[t + 1] ** 2)
        for_u, for_w = for_u + xs[t].T @ g, for_w + states[t].T @ g
        g = g @ w.T
    found = check(build, values, [states[-1].sum(), for_u, for_w], CHOICES[sized])
    assert found.get("Dot in a loop", 0) + found.get("Gemm in a loop", 0) == 2


@pytest.mark.parametrize("sized", CHOICES)
def test_a_loop_keeps_only_its_last_step(sized):
    values = [rand(5, 2, 3), rand(2, 4), rand(3, 4), rand(4, 4)]
    found = check(lambda *inputs: [rnn(*inputs)[-1]], values, [numpy_rnn(*values)[-1]], CHOICES[sized])
    assert found["Scan keeping 1 last"] == 1


@pytest.mark.parametrize("sized", CHOICES)
def test_a_sparse_update_stays_sparse(sized):
    def build(table, rows):
        return [table - 0.5 * sg.grad((table[rows] ** 2).sum(), table)]

    table, rows = rand(5, 3), np.array([1, 3])
    want = table.copy()
    want[rows] = 0
    assert "Alloc" not in check(build, [table, rows], [want], CHOICES[sized])


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 1), (2, 3)])
def test_a_size_of_one_does_not_become_broadcastable(device, shape):
    def build(x, y):
        picked = T.log(T.nnet.softmax(x)[: x.shape[0], T.arange(x.shape[1])])
        return [T.ones_like(x), y.reshape((-1, 1)).reshape(x.shape), T.zeros(x.shape) + x, picked]

    x, y = rand(*shape), rand(shape[0] * shape[1])
    want = [np.ones(shape), y.reshape(shape), x, special.log_softmax(x, axis=1)]
    check(build, [x, y], want, CHOICES["all"])


def test_a_conversion_that_another_operand_implies_is_still_checked():
    x, y = T.dvector(), T.tensor("float64", shape=(3,))
    f = sg.function([x, y], T.exp(WithSizes([3])(T.sin(x)) + y))
    assert op_names(f) == ["Elemwise"]
    same(f(rand(3), rand(3)), np.exp(np.sin(rand(3)) + rand(3)))
    with pytest.raises(ValueError, match=r"\(4,\) and \(3,\)"):
        f(rand(4), rand(3))


def test_nodes_that_differ_only_in_known_sizes_merge():
    x = T.tensor("float64", shape=(3,))
    f = sg.function([x], [T.sort(x), T.sort(WithSizes([None])(x))])
    assert len(op_names(f)) == 1
    same(f(rand(3)), [np.sort(rand(3))] * 2)


def test_a_theano_optimizer_may_give_other_sizes():
    x = T.tensor("float64", shape=(3,))
    fgraph = sg.FunctionGraph([x], [T.exp(WithSizes([None])(x))])
    optimizers.in2out(optimizers.OpRemove(WithSizes([None]))).optimize(fgraph)
    assert [node.op for node in fgraph.toposort()] == [T.exp]


@pytest.mark.parametrize("checked", [lambda x: T.specify_shape(x, (2, 3)), WithSizes((2, 3))])
@pytest.mark.parametrize(
    "build, want",
    [
        (lambda x, y: T.exp(x) * 2 + 1, np.exp(rand(2, 3)) * 2 + 1),
        (lambda x, y: x * 0, np.zeros((2, 3))),
        (lambda x, y: x - x, np.zeros((2, 3))),
        (lambda x, y: x**0, np.ones((2, 3))),
        (lambda x, y: T.ones_like(x), np.ones((2, 3))),
        (lambda x, y: T.switch(0, x, 1.0), np.ones((2, 3))),
        (lambda x, y: T.exp(x).shape[1], 3),
        (lambda x, y: x.shape[0] * 0, 0),
        (lambda x, y: x.shape[0] - x.shape[0], 0),
        (lambda x, y: T.zeros_like(x.shape[0]), 0),
        (lambda x, y: y.reshape(x.shape).reshape((-1,)), np.arange(6)),
    ],
)
def test_checks_on_sizes_are_kept(checked, build, want):
    x, y = T.dmatrix(), T.lvector()
    f = sg.function([x, y], build(checked(x), y), on_unused_input="ignore")
    same(f(rand(2, 3), np.arange(6)), want)
    with pytest.raises(AssertionError, match=r"expected shape \(2, 3\), got \(3, 2\)"):
        f(rand(3, 2), np.arange(6))
