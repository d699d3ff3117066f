"""FunctionGraph keeps its readers up to date."""

import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import RewriteError


def test_replacing_moves_the_readers_and_drops_what_is_unused():
    x = T.dvector()
    inner = T.exp(T.neg(x))
    graph = sg.FunctionGraph([x], [T.sin(inner), inner], clone=False)
    new = T.cos(x)
    graph.replace(inner, new)
    assert [node.op for node in graph.toposort()] == [T.cos, T.sin]
    assert set(graph.apply_nodes) == set(graph.toposort())
    assert list(graph.clients[new]) == [(graph.outputs[0].owner, 0), ("output", 1)]
    assert graph.readers(x) == [new.owner]


def test_a_replacement_may_know_more_or_fewer_sizes_but_no_others():
    x, y, z = (T.tensor("float64", shape=shape) for shape in [(None, 3), (2, None), (None, 4)])
    single, column = T.fmatrix(), T.dcol()
    graph = sg.FunctionGraph([x, y, z, single, column], [T.exp(x)], clone=False)
    for wrong in z, single, column:
        with pytest.raises(RewriteError, match="mine: cannot replace"):
            graph.replace(x, wrong, "mine")
    graph.replace(x, y)
    assert graph.outputs[0].owner.inputs == [y]


def test_cloning_leaves_the_users_graph_alone():
    x = T.dvector()
    y = T.exp(x)
    graph = sg.FunctionGraph([x], [T.sin(y)])
    graph.replace(graph.outputs[0].owner.inputs[0], graph.inputs[0])
    assert (len(graph.apply_nodes), y.owner.inputs) == (1, [x])
    assert graph.inputs[0] is not x


def test_equal_constants_are_one_variable():
    x = T.dscalar()
    first, second = sg.FunctionGraph([x], [x + 2.5, x * 2.5]).toposort()
    assert first.inputs[1] is second.inputs[1]


def test_a_missing_input_is_named():
    x, y = T.dscalars("x", "y")
    with pytest.raises(sg.MissingInputError, match="needs the variable y"):
        sg.FunctionGraph([x], [x + y])
