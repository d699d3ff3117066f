"""No optimisation drops the check of an index."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import op_names, same

ROW = np.array([[1.0, 2.0]])


def in_scan(step, *sequences):
    return sg.scan(step, sequences)[0]


# Each indexes the broadcastable axis of a row, or a source that no kernel need load, with the vector `at`.
USES = {
    "read": lambda row, at: row[at],
    "last axis": lambda row, at: row.T[:, at],
    "two arrays": lambda row, at: row[at, at * 0],
    "matrix of indices": lambda row, at: row[at[:, None]].sum(),
    "scalar": lambda row, at: row[at[1]],
    "take": lambda row, at: T.take(row, at, 0),
    "take_along_axis": lambda row, at: T.take_along_axis(row, at[None], 0),
    "set": lambda row, at: T.set_subtensor(row[at], 5),
    "inc": lambda row, at: T.inc_subtensor(row[at], 5),
    "gradient": lambda row, at: sg.grad(row[at].sum(), row),
    "alloc": lambda row, at: T.alloc(row[0, 0], 1)[at],
    "factor of one": lambda row, at: T.ones((1,))[at[1]] * row,
    "constant": lambda row, at: T.constant([3.0])[at],
    "nothing beside": lambda row, at: row[:, :0][at],
    "nothing written": lambda row, at: T.inc_subtensor(row[at, :0], 1),
    "one hot": lambda row, at: T.extra_ops.to_one_hot(at, 1),
    "scan of scalars": lambda row, at: in_scan(lambda k: row[k], at),
    "scan of vectors": lambda row, at: in_scan(lambda k: row[k].sum(), at[None]),
    "scan that writes": lambda row, at: sg.scan(lambda k, h: T.inc_subtensor(h[k], 1), at, row)[0][-1],
}


@pytest.mark.parametrize("use", USES)
def test_an_index_into_a_broadcastable_axis_is_checked(device, use):
    row, at = T.drow(), T.lvector()
    result = USES[use](row, at)
    f = sg.function([row, at], result, on_unused_input="ignore")
    reference = sg.function([row, at], result, sg.Mode("py", None), on_unused_input="ignore")
    same(f(ROW, [0, -1]), reference(ROW, [0, -1]))
    for bad in (1, -2):
        with pytest.raises(IndexError):
            f(ROW, [0, bad])


def test_a_bad_index_leaves_a_shared_row_alone(device):
    row, at = sg.shared(ROW, broadcastable=(True, False)), T.lvector()
    f = sg.function([at], [], updates=[(row, T.inc_subtensor(row[at], 1))])
    with pytest.raises(IndexError):
        f([0, 3])
    same(row.get_value(), ROW)


def test_an_array_that_is_broadcast_away_is_not_checked(device):
    x, rows, columns = T.dmatrix(), T.lvector(), T.lvector()
    f = sg.function([x, rows, columns], [x[rows, columns], T.inc_subtensor(x[rows, columns], 1)])
    nothing = np.zeros(0, "int64")
    for value in (ROW, ROW[:0]):
        same(f(value, [7], nothing), [value[[7], nothing], value])
    with pytest.raises(IndexError):
        f(ROW, [7], [0])


# Each needs only the shape of its argument.
SHAPES_ONLY = {
    "shape": lambda x: x.shape,
    "size of a result": lambda x: T.exp(x).sum(keepdims=True).shape,
    "zeros_like": T.zeros_like,
    "power of 0": lambda x: x**0,
    "switch": lambda x: T.switch(1, 2.0, x),
    "times 0": lambda x: x * 0,
    "in a loop": lambda x: sg.scan(lambda h, x: h + x.shape[0], [], T.constant(0, dtype="int64"), x, n_steps=2)[0],
}


@pytest.mark.parametrize("use", SHAPES_ONLY)
def test_without_unsafe_a_value_is_checked_although_only_its_shape_is_needed(use):
    x, y, at = T.dvector(), T.dvector(), T.lvector()
    mode = sg.compile.get_default_mode().excluding("unsafe")
    f = sg.function([x, y, at], SHAPES_ONLY[use](x[at] + y), mode)
    f([1.0, 2.0], [1.0], [1])
    with pytest.raises(IndexError):
        f([1.0, 2.0], [1.0], [2])
    with pytest.raises(ValueError, match="differ"):
        f([1.0, 2.0], [1.0, 2.0], [1])


@pytest.mark.parametrize("use", ["zeros_like", "power of 0", "switch"])
def test_without_unsafe_a_single_element_is_checked_although_its_value_is_not_needed(use):
    x, at = T.dvector(), T.lscalar()
    f = sg.function([x, at], SHAPES_ONLY[use](x[at]), sg.compile.get_default_mode().excluding("unsafe"))
    with pytest.raises(IndexError):
        f([1.0, 2.0], 2)


def test_by_default_a_shape_needs_no_gather():
    x, at = T.dmatrix(), T.lvector()
    assert "AdvancedSubtensor1" not in op_names(sg.function([x, at], x[at].shape))
