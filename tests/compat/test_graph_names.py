import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import same


def test_walks(theano):
    graph = theano.gof.graph
    x, y = T.dscalars("x", "y")
    e = T.exp(x)
    z = e + y

    def parents(variable):
        return variable.owner and variable.owner.inputs

    assert graph.stack_search([z], parents) == [z, e, y, x]
    assert graph.stack_search([z], parents, "dfs", build_inv=True) == ([z, y, e, x], {e: [z], y: [z], x: [e]})
    assert graph.is_same_graph(e, T.exp(y), {y: x}) and not graph.is_same_graph(e, T.exp(y))
    copies = graph.clone_get_equiv([x, y], [z])
    assert copies[z].eval({copies[x]: 0, copies[y]: 2}) == 3
    assert not set(graph.variables([], [copies[z]])) & set(graph.variables([], [z]))


def test_param_and_debug_values(theano):
    x = T.dscalar()
    assert sg.function([theano.Param(x, default=2)], x * x)() == 4
    x.tag.test_value = 3.0
    assert theano.gof.op.get_debug_values(x) == []
    with sg.change_flags(compute_test_value="raise"):
        assert theano.gof.op.get_debug_values(x, x * 2) == [(3, 6)]
    assert T.exp._get_test_value(x) == 3


def test_profile_totals():
    x = T.dscalar()
    f = sg.function([x], x * 2, profile=True)
    f(1), f(2)
    assert (f.profile.fct_callcount, f.profile.fct_call_time) == (2, f.profile.seconds)


def test_unittest_tools(theano):
    tools = theano.tests.unittest_tools
    tools.assert_allclose(np.float32(1), 1 + 1e-6)
    with pytest.raises(AssertionError):
        tools.assert_allclose(1.0, 1.001)
    x, tester = T.dvector(), tools.InferShapeTester()
    tester._compile_and_check([x], [T.exp(x)], [np.ones(3)], T.Elemwise)
    with pytest.raises(AssertionError):
        tester._compile_and_check([x], [T.extra_ops.Unique()(x)], [np.ones(3)], T.extra_ops.Unique)


def test_copying_a_function(device):
    x, total, other = T.dscalar(), sg.shared(1.0), sg.shared(10.0, target="cpu")
    f = sg.function([x], total * 2, updates={total: total + x})
    swapped, frozen = f.copy(swap={total: other}), f.copy(delete_updates=True)
    same([swapped(1), swapped(1), frozen(5), f(3), frozen(5)], [20, 22, 2, 2, 8])
    same([total.get_value(), other.get_value()], [4, 12])
    with pytest.raises(ValueError, match="swap must map"):
        f.copy(swap={other: total})


def test_the_two_clones(theano):
    x, y, other = T.dscalars("x", "y", "other")
    z = x - y
    [new_x], [new_z] = theano.gof.graph.clone([x], [z], copy_orphans=False)
    assert new_x is not x and new_z.eval({new_x: 5, y: 2}) == 3
    assert theano.gof.graph.clone_get_equiv([x], [z])[y] is not y
    assert theano.gof.graph.clone_get_equiv([x], [z], False, memo={y: other})[z].owner.inputs == [x, other]
    apart = theano.gof.graph.inputs([theano.clone(z, {y: other}, share_inputs=False)])
    assert [v.name for v in apart] == ["x", "other"] and not {x, other} & set(apart)
    assert other in theano.gof.graph.inputs([sg.clone(z, {y: other}, share_inputs=False)])


def test_features_are_not_taken_for_the_clone_flag():
    x = T.dscalar()
    with pytest.raises(TypeError, match="features"):
        sg.FunctionGraph([x], [x + 1], [])
