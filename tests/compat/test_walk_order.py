"""Libraries list weights in the order of a walk, and save the list. Every order here is that of Theano 1.0.5."""

from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.walk import graph_inputs, io_toposort
from tests.compat.walk_orders import orders


def test_random_graphs(theano):
    expected = (Path(__file__).parent / "saved" / "walk_orders.txt").read_text().splitlines()
    assert [line for seed in range(20) for line in orders(theano, seed)] == expected


def test_our_own_names_walk_alike():
    a, b, c = T.scalars("a", "b", "c")
    left, right = T.exp(a), T.log(a)
    total = left + right
    assert graph_inputs([a + b, c]) == [c, a, b]
    assert io_toposort([a], [total]) == [right.owner, left.owner, total.owner]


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
    b, c = weights("bc", 1)
    [V], [h], [B] = weights("V", 3), weights("h", 3), weights("B", 4)
    rows, target = T.lmatrix(), T.lvector()
    assert names(graph_inputs([T.nnet.h_softmax(x, 2, 4, 2, 2, W, b, V, U)])) == "xWbVU"
    assert names(graph_inputs([T.nnet.h_softmax(x, 2, 4, 2, 2, W, b, V, U, target)])) == "xWbUV"
    assert names(graph_inputs([T.nnet.blocksparse.sparse_block_dot(B, h, rows, W, rows)])) == "WBh"
    v = T.dvector()
    assert names(graph_inputs(sg.OpFromGraph([v], [v * b, v + c])(v))) == "cb"
