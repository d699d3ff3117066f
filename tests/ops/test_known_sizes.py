"""The tensor core keeps the sizes that NumPy would give, and refuses known sizes that do not fit."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import extra_ops
from tests.helpers import rand


def sized(*shape, dtype="float64"):
    return T.tensor(dtype, shape=shape)


LIKE_NUMPY = {
    "dot": (lambda m, a, b: m.dot(a, b), (3, 4), (4, 5)),
    "dot of a vector": (lambda m, a, b: m.dot(a, b), (4,), (4, 5)),
    "dot of cubes": (lambda m, a, b: m.dot(a, b), (2, 3, 4), (6, 4, 5)),
    "tensordot": (lambda m, a, b: m.tensordot(a, b, [[1, 2], [2, 0]]), (2, 3, 4), (4, 5, 3)),
    "matmul": (lambda m, a, b: m.matmul(a, b), (2, 1, 3, 4), (6, 4, 5)),
    "outer": (lambda m, a, b: m.outer(a, b), (2, 3), (4,)),
    "einsum": (lambda m, a, b, c: m.einsum("bij,bjk,kk->ib", a, b, c), (2, 3, 4), (2, 4, 5), (5, 5)),
    "concatenate": (lambda m, a, b: m.concatenate([a, b, a], -1), (3, 4), (3, 2)),
    "stack": (lambda m, a: m.stack([a, a], 1), (3, 4)),
    "tile": (lambda m, a: m.tile(a, (2, 1, 3)), (3, 4)),
    "repeat": (lambda m, a: m.repeat(a, 3, 1), (3, 4)),
    "flat repeat": (lambda m, a: m.repeat(a, 2), (3, 4)),
    "pad": (lambda m, a: m.pad(a, [(1, 2), (0, 3)]), (3, 4)),
    "pad by reflection": (lambda m, a: m.pad(a, 2, "reflect"), (3, 4)),
    "roll": (lambda m, a: m.roll(a, 5), (3, 4)),
    "zeros_like": (lambda m, a: m.zeros_like(a), (3, 4)),
    "zeros": (lambda m, a: m.zeros((a.shape[1], 2)), (3, 4)),
    "arange": (lambda m, a: m.arange(a.shape[0], 0, -2), (7,)),
    "eye": (lambda m, a: m.eye(a.shape[0], a.shape[1]), (3, 4)),
    "tril": (lambda m, a: m.tril(a), (2, 3, 4)),
    "diagonal": (lambda m, a: m.diagonal(a, 2), (3, 4, 5)),
    "diag": (lambda m, a: m.diag(a, -2), (3,)),
    "sum": (lambda m, a: a.sum((0, 2), keepdims=True), (2, 3, 4)),
    "argmax": (lambda m, a: a.argmax(1), (2, 3, 4)),
    "var": (lambda m, a: a.var(-1, keepdims=True), (2, 3, 4)),
    "cumsum": (lambda m, a: m.cumsum(a), (3, 4)),
    "argsort": (lambda m, a: m.argsort(a, 0), (3, 4)),
    "take": (lambda m, a: m.take(a, [[0, 5], [1, 1]], 1, mode="wrap"), (3, 4)),
    "take_along_axis": (lambda m, a: m.take_along_axis(a, m.argsort(a)[:, :2], 1), (3, 4)),
}


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_sizes_are_numpys(name):
    function, *shapes = LIKE_NUMPY[name]
    result = function(T, *[sized(*shape) for shape in shapes])
    assert result.type.shape == function(np, *map(np.zeros, shapes)).shape


def test_sizes_of_what_numpy_lacks():
    x = sized(None, 6)
    assert [out.type.shape for out in T.topk_and_argtopk(x, -2)] == [(None, 2), (None, 2)]
    assert [part.type.shape for part in T.split(x, [1, 5], 2, 1)] == [(None, 1), (None, 5)]
    assert T.roll(x, T.lscalar(), 1).type.shape == (None, 6)
    assert T.nonzero(x, True).type.shape == (2, None)
    values, inverse = extra_ops.Unique(return_inverse=True, axis=0)(sized(5, 6))
    assert (values.type.shape, inverse.type.shape) == ((None, 6), (5,))


def test_one_operand_is_enough_to_know_a_size():
    assert T.concatenate([T.dmatrix(), sized(2, 3)]).type.shape == (None, 3)
    assert T.batched_dot(T.dtensor3(), sized(7, 3, 2)).type.shape == (7, None, 2)
    assert T.alloc(sized(3), 2, T.lscalar()).type.shape == (2, 3)


MISFITS = {
    "dot": (lambda: T.dot(sized(3, 4), sized(5, 2)), r"\(3, 4\) and \(5, 2\) are not aligned"),
    "matmul": (lambda: sized(2, 3, 4) @ sized(5, 4, 2), "not aligned"),
    "tensordot": (lambda: T.tensordot(sized(2, 3, 4), sized(4, 3, 2)), "not aligned"),
    "einsum": (lambda: T.einsum("ij,jk", sized(3, 4), sized(5, 2)), "not aligned"),
    "gemm": (lambda: T.Gemm()(sized(3, 3), 1, sized(3, 4), sized(4, 2), 1), "cannot add shape"),
    "concatenate": (lambda: T.concatenate([sized(3, 4), sized(3, 5)]), "may differ only on axis 0"),
    "stack": (lambda: T.stack([sized(3), sized(4)]), "may differ only on axis 0"),
    "split": (lambda: T.split(sized(6), [1, 2], 2), "must add up to 6"),
    "repeat": (lambda: T.repeat(sized(3), [1, 2]), "not aligned"),
    "alloc": (lambda: T.alloc(sized(3), 2, 4), "does not broadcast"),
    "max": (lambda: sized(3, 0).max(1), "axis 1, which is empty"),
}


@pytest.mark.parametrize("name", MISFITS)
def test_known_sizes_that_do_not_fit_are_refused_as_the_graph_is_built(name):
    build, message = MISFITS[name]
    with pytest.raises(ValueError, match=message) as caught:
        build()
    assert __file__ in str(caught.value)


def test_a_misfit_of_unknown_sizes_is_refused_when_the_function_runs():
    x = sized(3, 4)
    y = T.dmatrix()
    for mode in (sg.Mode("py", None), None):
        with pytest.raises(ValueError, match=r"\(3, 4\) and \(5, 2\) are not aligned"):
            sg.function([x, y], T.dot(x, y), mode)(rand(3, 4), rand(5, 2))
