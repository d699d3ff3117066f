"""Tensor types, with and without sizes."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import op_names, rand, same


def sized(*shape):
    return T.tensor("float64", shape=shape)


def test_sizes_are_optional():
    assert T.tensor("float32", shape=(None, 768)).type.shape == (None, 768)
    assert (T.dmatrix.shape, T.drow.shape, T.dscalar.shape) == ((None, None), (1, None), ())
    assert (sized(None, None).type, sized(1, None).type) == (T.dmatrix, T.drow)
    assert sized(np.int32(0), 1, 5).broadcastable == (False, True, False)
    assert len({sized(None, 3).type, sized(None, 3).type, sized(None, 4).type, T.dmatrix}) == 3
    assert str(sized(None, 3).type) == "TensorType(float64, shape=(None, 3))"
    assert pickle.loads(pickle.dumps(sized(None, 3))).type.shape == (None, 3)


@pytest.mark.parametrize("pattern", [(None, 768), (None,), (2, 3), (False, -1), ("x",), (0.5,), (T.iscalar(),)])
@pytest.mark.parametrize(
    "use",
    [
        lambda pattern: T.tensor("float32", pattern),
        lambda pattern: T.TensorType("float32", broadcastable=pattern),
        lambda pattern: T.fmatrix.clone(broadcastable=pattern),
        lambda pattern: T.patternbroadcast(T.fmatrix(), pattern),
        lambda pattern: sg.shared(np.ones((1,) * len(pattern)), broadcastable=pattern),
    ],
)
def test_sizes_are_not_taken_for_a_pattern(use, pattern):
    with pytest.raises(TypeError, match="To give sizes, write shape="):
        use(pattern)


@pytest.mark.parametrize("pattern", [[0, 1], (np.False_, np.True_), np.array([5, 1]) == 1, np.arange(2), iter([0, 1])])
def test_patterns_that_programs_write(pattern):
    assert T.TensorType("float64", pattern) == T.dcol


@pytest.mark.parametrize("shape", [(True, False), (-1, 3), (2.0,), 3, "ab", T.lvector(), (T.lscalar(),)])
def test_what_is_not_a_shape(shape):
    with pytest.raises(TypeError, match="whole number"):
        T.tensor("float32", shape=shape)


def test_a_shape_must_fit_a_pattern_that_comes_with_it():
    assert T.TensorType("int8", (True, False), shape=(None, 1)).shape == (1, 1)
    for shape in (2, 3), (1,):
        with pytest.raises(ValueError, match="does not fit"):
            T.TensorType("int8", (True, False), shape=shape)


def test_subtypes():
    whole, part, other = (sized(*shape).type for shape in [(2, 3), (None, 3), (2, None)])
    assert whole.is_subtype_of(part) and part.is_subtype_of(T.dmatrix) and not part.is_subtype_of(whole)
    assert part.agrees_with(other) and not part.is_subtype_of(other)
    assert not whole.agrees_with(sized(2, 4).type) and not T.drow.is_subtype_of(T.dmatrix)


def test_converting_gives_exactly_the_type_and_checks_what_is_new():
    x, wanted = T.dmatrix(), sized(None, 3).type
    y = wanted.filter_variable(x)
    assert (y.type, T.dmatrix.filter_variable(y).type) == (wanted, T.dmatrix)
    with pytest.raises(AssertionError, match=r"expected shape \(2, 3\), got \(2, 4\)"):
        T.dmatrix.filter_variable(y).eval({x: rand(2, 4)})
    with pytest.raises(TypeError, match="cannot stand in"):
        wanted.filter_variable(sized(None, 4))


def test_forgetting_sizes_costs_nothing():
    x = sized(None, 3)
    assert op_names(sg.function([x], T.exp(T.dmatrix.filter_variable(x)))) == ["Elemwise"]


def test_arguments_and_shared_values_are_checked(device):
    x, w = sized(None, 3), sg.shared(rand(3), shape=(3,))
    f = sg.function([x], x * w)
    for rows in 2, 2, 3, 4, 5, 6, 7, 8:
        same(f(rand(rows, 3)), rand(rows, 3) * rand(3))
    with pytest.raises(TypeError, match=r"needs the shape \(None, 3\), but the value has shape \(8, 4\)"):
        f(rand(8, 4))
    with pytest.raises(TypeError, match=r"needs the shape \(3,\)"):
        w.set_value(rand(4))


@pytest.mark.parametrize(
    "function",
    [np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.all, np.any, np.argmax, np.argmin, np.cumsum,
     np.cumprod, np.exp, np.tanh, np.transpose, np.squeeze, lambda x: np.clip(x, 0, 1), lambda x: np.sum(x, axis=1),
     lambda x: np.take(x, [1], axis=1), lambda x: np.reshape(x, (3, 2)), lambda x: np.swapaxes(x, 0, 1)],
)  # fmt: skip
def test_numpys_functions_call_the_methods(function):
    x = T.dmatrix()
    same(function(x).eval({x: rand(2, 3)}), function(rand(2, 3)))


def test_the_shape_follows_a_pattern_that_a_program_changes():
    w = sg.shared(np.ones((1, 3)), broadcastable=(True, False))
    w.type.broadcastable = (False, False)
    w.set_value(rand(2, 3))
    same(w.mean(0).eval(), rand(2, 3).mean(0))


def test_a_subclass_may_define_equality():
    class Loose(T.TensorType):
        __hash__ = T.TensorType.__hash__

        def __eq__(self, other):
            return isinstance(other, T.TensorType) and other.broadcastable == self.broadcastable

    x = Loose("float64", [False])()
    same(sg.function([x], x * 1)([2.0]), [2])
