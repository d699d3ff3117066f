"""Sparse matrices. Each row masks dense inputs, makes them sparse, and gives its results back as dense.

The masks keep the structure fixed under finite differences, so that structured and regular gradients agree.
"""

import numpy as np

from symgraph import sparse
from tests.contract.row import Row
from tests.helpers import rand

MASK = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 1, 1]], "int8")
X, Y, W, V = rand(3, 4), rand(3, 4, seed=1), rand(4, 2, seed=2), rand(4, seed=3)
dense = sparse.DenseFromSparse(structured=False)


def row(name, build, reference, *others):
    """`build` gets a "csr" matrix, a "csc" one of another structure, and the dense `others`."""

    def on_variables(x, y, *others):
        results = build(sparse.csr_from_dense(x * MASK), sparse.csc_from_dense(y * MASK[::-1, ::-1]), *others)
        return [dense(z) if isinstance(z, sparse.SparseVariable) else z for z in results]

    def on_arrays(x, y, *others):
        return reference(x * MASK, y * MASK[::-1, ::-1], *others)

    # NaN does not spread through the zeros that are not stored. test_devices.py has the gradients on GPUs.
    return Row(name, on_variables, on_arrays, [X, Y, *others], special_values=False, quick_gradients=0)


def alike(name, function, *others):
    return row(name, function, function, *others)


ROWS = [
    alike("arithmetic", lambda x, y: [x + y, y - x, -x, x * y, y * x, 2.5 * x, x.T]),
    alike(
        "with-dense", lambda x, y, z, v: [x + z, z - y, x * z, z * y, x * v, y * z[:, :1].sum(1, keepdims=True)], X, V
    ),
    alike("products", lambda x, y, w, v: [x @ w, w.T @ y.T, x @ v, v @ y.T, x @ y.T], W, V),
    alike("sums", lambda x, y: [x.sum(), x.sum(0), y.sum(1), y.sum(-2)]),
    alike("slices", lambda x, y: [x[1:], y[:, ::-2], x[:2, 1:3], y[[2, -1, 0]], x[:, [3, 3]], x[2:2]]),
    alike("elements", lambda x, y: [x[2, -1], y[[0, 0, -1], [1, 1, 0]]]),
    row(
        "structured_dot",
        lambda x, y, w, v: [sparse.structured_dot(*pair) for pair in [(x, w), (w.T, y.T), (x, v), (x, y.T)]],
        lambda x, y, w, v: [x @ w, w.T @ y.T, x @ v, x @ y.T],
        W,
        V,
    ),
    row(
        "sparse-products",
        lambda x, y, w, u: [sparse.true_dot(x.T, y), sparse.true_dot(y, w), sparse.sampling_dot(u, w, x)],
        lambda x, y, w, u: [x.T @ y, y @ w, x * (u @ w.T)],
        W,
        rand(3, 2),
    ),
    row(
        "stacks",
        lambda x, y: [sparse.hstack([x, y, x]), sparse.vstack([x, y], "csr")],
        lambda x, y: [np.hstack([x, y, x]), np.vstack([x, y])],
    ),
    row(
        "structure",
        lambda x, y: [x.toarray(), sparse.CSC(*sparse.csm_properties(y)), sparse.remove0(x), x.shape, x.zeros_like()],
        lambda x, y: [x, y, x, np.array([3, 4]), 0 * x],
    ),
    row(
        "diagonals",
        lambda x, y, v: [sparse.diag(x), sparse.square_diagonal(v), sparse.row_scale(y.T, v)],
        lambda x, y, v: [np.diag(x), np.diag(v), y.T * v[:, None]],
        V,
    ),
    row(
        "stored-values",
        lambda x, y, v: [
            sparse.tanh(y),
            sparse.structured_exp(x),
            sparse.structured_add_s_v(x, v),
            sparse.sp_ones_like(x),
            sparse.sp_sum(y, 0, sparse_grad=True),
        ],
        lambda x, y, v: [np.tanh(y), MASK * np.exp(x), MASK * (x + v), 1.0 * MASK, y.sum(0)],
        V,
    ),
]
