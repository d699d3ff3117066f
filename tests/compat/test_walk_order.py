"""Libraries list weights in the order of a walk, and save the list. The alias's orders are those of Theano 1.0.5."""

from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.compat.walks import inputs as graph_inputs
from symgraph.graph import walk
from tests.compat.walk_orders import orders


def test_random_graphs(theano):
    expected = (Path(__file__).parent / "saved" / "walk_orders.txt").read_text().splitlines()
    assert [line for seed in range(20) for line in orders(theano, seed)] == expected


def test_our_own_names_keep_their_released_order():
    a, b, c = T.scalars("a", "b", "c")
    left, right = T.exp(a), T.log(a)
    total = left + right
    assert walk.graph_inputs([a + b, c]) == [a, b, c]
    assert walk.io_toposort([a], [total]) == [left.owner, right.owner, total.owner]


def test_a_cycle_is_refused(theano):
    with pytest.raises(ValueError, match="cycles"):
        theano.gof.graph.general_toposort([0], lambda k: [(k + 1) % 3])


def test_long_chains_need_no_recursion(theano):
    graph = theano.gof.graph
    x = y = T.scalar("x")
    for _ in range(2000):
        y = sg.compile.view_op(y)
    assert len(graph.io_toposort([x], [y], clients={})) == len(graph.list_of_nodes([x], [y])) == 2000
    assert graph.is_in_ancestors(y.owner, y.owner.inputs[0].owner)
    assert not graph.is_in_ancestors(y.owner.inputs[0].owner, y.owner)
    assert theano.printing.min_informative_str(y).count("\n") == 2000


def names(variables):
    return "".join(x.name for x in variables if x.name and len(x.name) == 1)


def weights(letters, ndim):
    return [sg.shared(np.ones((2,) * ndim), letter, target="cpu") for letter in letters]


def test_weights_under_composed_functions():
    x, W, U = weights("xWU", 2)
    [b] = weights("b", 1)
    [V], [h], [B] = weights("V", 3), weights("h", 3), weights("B", 4)
    rows, target = T.lmatrix(), T.lvector()
    assert names(graph_inputs([T.nnet.h_softmax(x, 2, 4, 2, 2, W, b, V, U)])) == "xWbVU"
    assert names(graph_inputs([T.nnet.h_softmax(x, 2, 4, 2, 2, W, b, V, U, target)])) == "xWbUV"
    assert names(graph_inputs([T.nnet.blocksparse.sparse_block_dot(B, h, rows, W, rows)])) == "WBh"
    assert names(graph_inputs([T.nnet.relu(x, W)])) == "Wx"
    assert names(graph_inputs([T.nnet.sigmoid_binary_crossentropy(x, W)])) == "xW"


def test_batch_normalisation(theano):
    [x] = weights("x", 2)
    gamma, beta, mean, var = weights("gbmv", 1)
    bn = theano.tensor.nnet.bn
    tested = bn.batch_normalization_test(x, gamma, beta, mean, var, epsilon=3)
    trained = bn.batch_normalization_train(x, gamma, beta, running_mean=mean, running_var=var)
    for outputs in ([tested], trained, trained[:1], trained[-1:]):
        assert names(graph_inputs(outputs)) == "xgbmv"
    assert names(graph_inputs([bn.batch_normalization(x, gamma, beta, mean, var)])) == "xmvgb"
    assert names(graph_inputs([bn.batch_normalization(x, gamma, beta, mean, var, "high_mem")])) == "xmgvb"
    assert [value.tolist() for value in sg.function([], [tested, sg.grad(tested.sum(), mean)])()] == [
        [[1, 1], [1, 1]],
        [-1, -1],
    ]


def test_loops(theano):
    S, W, U, P = weights("SWUP", 2)
    h, y, z = weights("hyz", 1)

    def order(*args, **options):
        outputs, _ = theano.scan(*args, return_list=True, **options)
        return names(graph_inputs(outputs[:1]))

    assert order(lambda x, old: z + old.dot(W) + x.dot(U), S, h) == "ShzWU"
    assert order(lambda x, old: z * (y + old) + x, S, h, n_steps=2) == "Shzy"
    assert order(lambda old, passed: passed * old + z, None, h, [y * 2], n_steps=2) == "hzy"
    assert order(lambda x, old: [z * x, old + y], S, [None, h]) == "Shzy"
    taps = {"initial": P, "taps": [-2, -1]}
    assert order(lambda x, a, b, c: [a + y, b + c + z], S, [h, taps]) == "SPhyz"
    _, updates = theano.scan(lambda: (h * 2, [(z, z + y), (y, y + 1), (h, h + 1)]), n_steps=2)
    assert names(updates) == "hzy"
    states, _ = theano.scan(lambda x, old: z * (y + old) + x, S, h, n_steps=2)
    assert [value.tolist() for value in sg.function([], [states, sg.grad(states[-1].sum(), z)])()] == [
        [[3, 3], [5, 5]],
        [6, 6],
    ]


def test_a_functions_shared_variables():
    W, U = weights("WU", 2)
    h, y, z = weights("hyz", 1)
    u, v = T.dvectors("u", "v")

    def order(*args, **options):
        return names(sg.function([], *args, mode="FAST_COMPILE", **options).maker.shared)

    assert order([z + y, h]) == "zyh"
    assert order([z], updates=[(W, U * 2), (y, y + h)]) == "zUWyh"
    assert order([z + u + v], givens=[(v, h), (u, y)]) == "hyz"
