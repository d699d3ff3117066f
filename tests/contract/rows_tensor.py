"""Shapes, allocation, reductions, products and indexing."""

import numpy as np
import scipy.special

import symgraph.tensor as T
from symgraph.ops.nnet import softmax
from symgraph.ops.shape import Assert
from tests.contract.row import Row
from tests.helpers import rand

V, M, CUBE = rand(4, seed=2), rand(3, 4), rand(2, 3, 4, seed=1)
ROWS_OF_M, N = np.array([2, -1, 0, 2, 1]), np.int64


def zeros(*shape):
    return np.zeros(shape)


def both(name, function, *inputs, **options):
    """A row whose `function` works on NumPy and on symgraph.tensor alike."""
    return Row(name, lambda *xs: function(T, *xs), lambda *xs: function(np, *xs), inputs, **options)


def written(name, key, *inputs, **options):
    """Setting and adding to `x[key(*indices)]`."""

    def build(x, y, *indices):
        return [write(x[key(*indices)], y) for write in (T.set_subtensor, T.inc_subtensor)]

    def reference(x, y, *indices):
        replaced, added = x.copy(), x.copy()
        replaced[key(*indices)] = y
        np.add.at(added, key(*indices), np.broadcast_to(y, x[key(*indices)].shape))
        return replaced, added

    return Row(name, build, reference, inputs, **options)


def added_rows(x, y, rows):
    np.add.at(x, rows, y)
    return x


ROWS = [
    Row("dimshuffle", lambda x: x.dimshuffle(2, "x", 0), lambda x: x.T, [CUBE[:, :1]]),
    both("reshape", lambda m, x, n: [x.reshape((n, -1)), x.T.flatten()], CUBE, N(6), empty=[zeros(0, 3, 4), 6]),
    both("shape", lambda m, x: [m.as_tensor(x.shape) if m is T else np.array(x.shape), x.size], CUBE),
    both("0-d reshape", lambda m, x: [x.reshape((1, 1)), x.reshape((1,)).reshape(())], 1.5),
    Row("rebroadcast", lambda x: T.addbroadcast(T.unbroadcast(x, 0), 0), np.copy, [M[:1]]),
    Row("with_sizes", lambda x: T.TensorType(x.dtype, shape=(None, 4)).filter_variable(x), np.copy, [M]),
    Row("size of a reshape", lambda x: x.reshape((-1, 2)).shape, lambda x: np.array([x.size // 2, 2]), [M], 0),
    Row("specify_shape", lambda x: T.specify_shape(x, (3, 4)), np.copy, [M]),
    Row("assert", lambda x, n: Assert()(x, n > 0), lambda x, n: x, [M, N(1)]),
    both("stack scalars", lambda m, a, b: m.stack([a, b * a, a]), 0.5, -2.0),
    both("join", lambda m, a, b: m.concatenate([a, b, a], 1), M, rand(3, 2), empty=[M, zeros(3, 0)]),
    Row("split", lambda x, n: T.split(x, [n, 4 - n], 2, 1), lambda x, n: np.split(x, [n], 1), [M, N(1)], empty=[M, 0]),
    Row("alloc", lambda x, n: T.alloc(x, n, 4), lambda x, n: np.tile(x, (n, 1)), [V, N(3)], empty=[V, 0]),
    Row("alloc_empty", lambda x: T.set_subtensor(T.AllocEmpty("float64")(4)[0:4], x), np.copy, [V]),
    both("arange", lambda m, a, b: [m.arange(a, b, 2), m.arange(b, a, -3)], N(-2), N(7), empty=[3, 3]),
    both("float arange", lambda m, a: m.arange(a, 3.0, 0.4), 0.1, special_values=False),
    both("eye", lambda m, n: m.eye(n, 4, 1), N(3), empty=[0]),
    both("diagonal", lambda m, x: m.diagonal(x, -1, 2, 1), CUBE, empty=[zeros(2, 0, 4)]),
    both("diag", lambda m, x: m.diag(x, -1), V, empty=[zeros(0)]),
    # Reductions
    both("sum", lambda m, x: [x.sum(), x.sum((0, 2)), x.sum(1, keepdims=True)], CUBE, empty=[zeros(2, 0, 4)]),
    both("prod", lambda m, x: x.prod(1), M, empty=[zeros(3, 0)]),
    both("prod with zeros", lambda m, x: x.prod(1), np.array([[2.0, 0, 3], [0, 0, 5], [1, 2, 3]])),
    both("extremes", lambda m, x: [x.max(1), x.min(), x.argmax(1), x.argmin()], M),
    both("moments", lambda m, x: [x.mean(0), x.var(1), x.std(ddof=1)], M),
    both("0-d reductions", lambda m, x: [x.sum(), x.prod(), x.max(), x.argmax(), x.mean()], 2.5),
    both("any and all", lambda m, x: [x.any(0), x.all(1)], np.round(M), empty=[zeros(0, 4)]),
    both("integer reductions", lambda m, x: [x.sum(0), x.max(1), x.argmin(1)], (M * 120).astype("int8")),
    Row("xor", T.CAReduce(T.xor.scalar_op, 1), lambda x: np.bitwise_xor.reduce(x, 1), [(M * 99).astype("int32")]),
    Row("softmax", lambda x: softmax.softmax(x, 1), lambda x: scipy.special.softmax(x, 1), [CUBE]),
    Row("logsoftmax", softmax.logsoftmax, lambda x: scipy.special.log_softmax(x, 1), [M], special_values=False),
    Row("logsumexp", lambda x: T.logsumexp(x, 1), lambda x: scipy.special.logsumexp(x, 1), [M]),
    # Products
    Row("dot", T.dot, np.dot, [M, rand(4, 2)], empty=[zeros(3, 0), zeros(0, 2)]),
    both("dot with vectors", lambda m, x, v: [m.dot(x, v), m.dot(v, x.T), m.dot(v, v), m.outer(v, v)], M, V),
    Row("integer dot", T.dot, np.dot, [(M * 9).astype("int32"), (M.T * 5).astype("int32")]),
    Row("gemm", T.Gemm(), lambda z, a, x, y, b: b * z + a * (x @ y), [rand(3, 2), 0.5, M, rand(4, 2), -2.0]),
    Row("batched_dot", T.batched_dot, np.matmul, [CUBE, rand(2, 4, 2)], empty=[zeros(0, 3, 4), zeros(0, 4, 2)]),
    Row("matmul", T.matmul, np.matmul, [rand(2, 1, 3, 4), rand(3, 4, 2, seed=1)]),
    both("tensordot", lambda m, a, b: m.tensordot(a, b, [[1, 2], [2, 0]]), CUBE, rand(4, 2, 3)),
    # Indexing
    both("slices", lambda m, x, n: [x[::-1, n, None, -3:], x[..., n::-2]], CUBE, N(2), empty=[zeros(0, 3, 4), 2]),
    both("rows", lambda m, x, i: x[i], M, ROWS_OF_M, empty=[M, []]),
    both("mixed indices", lambda m, x, i: [x[:, i, i], x[i % 2, ::-1, 1], x[:, i[:, None], i]], CUBE, ROWS_OF_M),
    both("mask", lambda m, x, mask: x[:, mask], CUBE, M > 0, empty=[CUBE, zeros(3, 4)]),
    both("nonzero", lambda m, x: m.nonzero(x), np.round(M), empty=[zeros(0, 4)]),
    written("write slices", lambda n: (slice(None, None, -2), slice(n, None)), M, rand(3), N(1)),
    written("write rows", lambda i: i, M, rand(2, 4), np.array([2, -3]), empty=[M, zeros(0, 4), []]),
    written("write mixed", lambda i, j: (i, slice(None), j), CUBE, 0.5, np.array([1, 0, 1]), np.array([3, 3, 0])),
    written("write mask", lambda mask: mask, M, 2.0, M > 0),
    Row("add to repeated rows", lambda x, y, i: T.inc_subtensor(x[i], y), added_rows, [M, rand(5, 4), ROWS_OF_M]),
]
