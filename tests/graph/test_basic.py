"""Variables and nodes."""

import pickle

import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort


def test_a_node_owns_its_outputs_and_knows_the_users_line():
    x = T.dvector("x")
    y = T.exp(x)
    assert (y.owner.inputs, y.owner.outputs, y.index, x.owner) == ([x], [y], 0, None)
    assert "y = T.exp(x)" in str(y.owner.line)
    with pytest.raises(ValueError, match="already belongs"):
        sg.Apply(T.exp, [x], [y])
    with pytest.raises(TypeError, match="must be variables"):
        sg.Apply(T.exp, [1.0], [x.type()])


def test_toposort_puts_inputs_first_and_stops_where_told():
    x = T.dscalar()
    a = T.exp(x)
    b, c = T.sin(a), T.cos(a)
    d = b * c
    assert toposort([d, a]) == [a.owner, b.owner, c.owner, d.owner]
    assert toposort([d], stop={a}) == [b.owner, c.owner, d.owner]
    assert toposort([d], skip=lambda node: node is b.owner) == [a.owner, c.owner, d.owner]
    assert toposort([x]) == []


def test_a_deep_graph_is_sorted_cloned_and_pickled():
    y = T.dscalar()
    for _ in range(3000):
        y = T.sin(y)
    assert [len(toposort([z])) for z in (y, sg.clone(y), pickle.loads(pickle.dumps(y)))] == [3000] * 3


def test_new_inputs_are_converted_or_else_decide_the_type():
    node, row = T.exp(T.dmatrix()).owner, T.drow()
    assert node.clone_with_new_inputs([row]).out.type == T.dmatrix
    assert node.clone_with_new_inputs([row], strict=False).out.type == T.drow
    with pytest.raises(TypeError, match="cannot stand in"):
        node.clone_with_new_inputs([T.fmatrix()])


def test_a_misspelt_attribute_is_an_error():
    with pytest.raises(AttributeError):
        T.dvector().ndims  # noqa: B018
