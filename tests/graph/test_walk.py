"""Walking, copying and comparing graphs."""

import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.walk import ancestors, equal_computations, graph_inputs, io_toposort, substitute


def test_walks_go_depth_first_and_end_at_blockers():
    x, y = T.dscalars(2)
    a = T.exp(x)
    b = a * y
    assert (ancestors([b]), ancestors([b], [a])) == ([b, a, x, y], [b, a, y])
    assert (graph_inputs([b]), io_toposort([a, y], [b])) == ([x, y], [b.owner])


def test_substituting_shares_what_does_not_change():
    x, y, z = T.dscalars(3)
    kept = T.exp(x)
    [new] = substitute([kept * y], {y: z})
    assert new.owner.inputs == [kept, z]


def test_clone_takes_values_and_says_what_is_not_a_pair():
    x = T.dscalar()
    assert sg.clone(x * x, {x: 3.0}).eval() == 9
    with pytest.raises(TypeError, match="replace must be a dict or a list"):
        sg.clone(x, [x])


def test_equal_computations():
    x, y = T.dscalars(2)
    assert equal_computations([T.exp(x) + 1], [T.exp(x) + 1])
    assert equal_computations([T.exp(x) + 1], [T.exp(y) + 1], [x], [y])
    for other in T.exp(y) + 1, T.exp(x) + 2, T.sin(x) + 1:
        assert not equal_computations([T.exp(x) + 1], [other])
