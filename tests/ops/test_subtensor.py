"""The one geometry of indexing, as types, inferred shapes and kernels each use it."""

import itertools
import sys

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.subtensor import Reading

s = np.s_
ROWS = np.array([2, -1, 0])
KEYS = [
    s[2:5], s[::-1], s[:, None], s[-1, ..., 1::2], s[-99:99:3], s[4:1], s[4:1:-2], s[: 2**70, :: sys.maxsize],
    s[ROWS], s[:, ROWS, ROWS], s[ROWS, :, 1], s[None, ROWS[:, None], ROWS], s[:, [0], ROWS], s[[]],
]  # fmt: skip
X = np.arange(120.0).reshape(6, 4, 5)


def reads(function):
    """The nodes that index the data, and not just a shape."""
    return [node for node in function.maker.fgraph.toposort() if isinstance(node.op, Reading)]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_the_type_has_numpys_sizes(key):
    assert T.tensor3(shape=X.shape)[key].type.shape == X[key].shape


def test_a_shape_is_inferred_without_indexing():
    x = T.dtensor3()
    f = sg.function([x], [x[key].shape for key in KEYS], sg.Mode("py", "fast_run"))
    assert not reads(f)
    assert [tuple(shape) for shape in f(X)] == [X[key].shape for key in KEYS]


@pytest.mark.parametrize("mode", [sg.Mode("py", "fast_run"), None], ids=["reference", "compiled"])
def test_the_inferred_length_of_any_slice(mode):
    x = T.dvector()
    start, stop, step = T.lscalars(3)
    f = sg.function([x, start, stop, step], x[start:stop:step].shape[0], mode)
    bounds = [-9, -5, -1, 0, 2, 5, sys.maxsize]
    for key in itertools.product(bounds, bounds, [-sys.maxsize, -2, -1, 1, 3, sys.maxsize]):
        assert f(np.zeros(5), *key) == len(range(5)[slice(*key)]), key
    with pytest.raises(ValueError, match="step cannot be 0"):
        f(np.zeros(5), 0, 1, 0)


def test_an_inferred_shape_still_checks_its_index():
    x = T.dmatrix()
    i = T.lscalar()
    f = sg.function([x, i], x[i].shape)
    assert f(np.zeros((3, 4)), -3) == [4]
    for beyond in (3, -4):
        with pytest.raises(IndexError, match=f"index {beyond} is out of bounds for axis 0 with size 3"):
            f(np.zeros((3, 4)), beyond)


def test_sizes_that_are_not_known_stay_so():
    x = T.matrix(shape=(None, 4))
    assert x[2:5, 1:].type.shape == (None, 3)
    assert x[:, T.lscalar() :].type.shape == (None, None)
    assert x[T.vector(dtype="int64", shape=(7,))].type.shape == (7, 4)
    assert x[x[:, 0] > 0].type.shape == (None, 4)


def test_a_slice_of_size_one_is_not_broadcastable():
    assert T.matrix(shape=(3, 4))[:1].broadcastable == (False, False)
    assert T.row()[:5].broadcastable == (False, False)
    assert T.row()[::-1].broadcastable == (True, False)


@pytest.mark.parametrize("key", [s[6], s[-7], s[:, 4], s[[0, 6]], s[:, [-5]], s[[0, 1], [0, 1, 2]], s[[True, False]]])
def test_an_index_beyond_a_known_size_is_refused_as_the_graph_is_built(key):
    with pytest.raises(IndexError):
        X[key]
    with pytest.raises(IndexError) as caught:
        T.tensor3(shape=X.shape)[key]
    assert __file__ in str(caught.value)
    assert T.tensor3()[key].owner  # without sizes, it waits for the call


def test_a_write_keeps_sizes_and_checks_the_value():
    x = T.matrix(shape=(6, 4))
    assert T.set_subtensor(x[1:3], T.matrix()).type == x.type
    with pytest.raises(ValueError, match=r"shape \(3, 4\) does not broadcast to \(2, 4\)"):
        T.inc_subtensor(x[1:3], T.matrix(shape=(3, 4)))
