"""Sparse matrices on GPUs."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from symgraph import sparse
from symgraph.ifelse import ifelse
from symgraph.link import program
from tests import cudasim
from tests.helpers import rand, same


def matrix(format, rows, columns, dtype="float32", seed=0):
    dense = rand(rows, columns, seed=seed) * 9
    return scipy.sparse.coo_matrix((dense * (abs(dense) > 4)).astype(dtype)).asformat(format)


@pytest.fixture
def resident(gpu, monkeypatch):
    """Compiles a function that must be one segment on the device, and must not fall back on SciPy."""
    monkeypatch.setattr(program, "_without_compounds", lambda *_: pytest.fail("it returned to Python"))

    def compiled(inputs, outputs, **options):
        with sg.change_flags({"gpuarray.on_host_fallback": "raise"}):
            f = sg.function(inputs, outputs, **options)
        assert [segment.device.name for segment in f.program.segments] == [gpu]
        return f

    return compiled


@pytest.mark.parametrize("format, dtype", [("csr", "float32"), ("csc", "complex128")])
def test_products_and_gradients_of_any_shape(resident, gpu, format, dtype):
    if dtype == "complex128" and not gpu.startswith("cuda"):
        pytest.skip("only a library treats this dtype apart")
    a, y, g = sparse.matrix(format, dtype=dtype), T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    product = sparse.structured_dot(a, y)
    f = resident([a, y, g], [product, *sg.Lop(product, [a, y], g)])
    assert {"GpuStructuredDot", "GpuDot", "GpuSampledDot"} <= {str(node.op) for node in f.maker.fgraph.toposort()}
    f.program.thunks[0].patience = 6  # the sizes after those share a plan
    shapes = [(7, 5, 3), (7, 5, 1), (1, 1, 2), (0, 3, 2), (3, 0, 2), (3, 2, 0), (9, 8, 2), (8, 9, 3)]
    for rows, inner, columns in shapes:
        turn = 1 + 2j if dtype == "complex128" else 1
        m = matrix(format, rows, inner, dtype) * turn
        w, u = rand(inner, columns).astype(dtype) * turn, rand(rows, columns).astype(dtype)
        d = m.toarray()
        for _ in range(3):
            value, by_a, by_y = f(m, w, u)
            assert by_a.format == format
            same([value, by_a.toarray(), by_y], [d @ w, (u @ w.T) * (d != 0), d.T @ u], rtol=1e-5)


def test_the_other_ops(resident):
    a, b, v = sparse.csr_matrix(dtype="float32"), sparse.csr_matrix(dtype="int16"), T.fvector()
    m, n, u = matrix("csr", 5, 5), matrix("csr", 5, 5, "int16", seed=1), rand(5, dtype="float32")
    d, e = m.toarray(), n.toarray()
    outputs = [a @ b, a @ b.T, a.T @ b, a.T @ b.T, (a * v).toarray(), a[[0, -1], [2, 1]], b.sum(0), v[::-1] @ b]
    wanted = [d @ e, d @ e.T, d.T @ e, d.T @ e.T, d * u, d[[0, -1], [2, 1]], e.sum(0), u[::-1] @ e]
    same(resident([a, b, v], outputs)(m, n, u), wanted, rtol=1e-5)


def test_views_that_start_anywhere_in_a_loop(resident):
    m = matrix("csr", 5, 5) * np.float32(0.125)
    a, b = sg.shared(m), sparse.constant(m.T)
    x = sg.gpu.GpuArrayType("float32", [False, False])()
    states, _ = sg.scan(lambda row, h: a.dot(row) + b.dot(h), x, x[0])
    f = resident([x], [a @ x, states[-1], sg.grad(states[-1].sum(), a)])
    whole = rand(7, 5, dtype="float32")
    on_device = sg.gpu.gpuarray.array(whole)
    for start in (0, 1, 1, 1):
        rows = whole[start : start + 5]
        powers = [np.linalg.matrix_power(m.toarray().T, 4 - k) for k in range(5)]
        last = sum(p @ m @ row for p, row in zip(powers, rows, strict=True)) + powers[0] @ m.T @ rows[0]
        slope = sum(np.outer(p.sum(0), row) for p, row in zip(powers, rows, strict=True)) * (m.toarray() != 0)
        product, state, gradient = f(on_device[start : start + 5])
        same([product, state, gradient.toarray()], [m @ rows, last, slope], rtol=1e-4)


def test_a_trained_weight_does_not_travel(resident, gpu, tmp_path):
    m, x = matrix("csc", 6, 4) * np.float32(0.125), rand(4, 3, dtype="float32")
    w, data, fixed = sg.shared(m), sg.shared(x), sparse.constant(matrix("csr", 2, 6) * np.float32(0.125))
    cost = (sparse.dot(fixed, w.dot(data)) ** 2).sum() / 2 + w.dot(data).sum()
    step = resident([], [], updates={w: w - np.float32(0.125) * sg.grad(cost, w)})
    d, c = m.toarray(), fixed.data.toarray()
    for _ in range(8):
        step()
        d = d - 0.125 * ((c.T @ c @ d @ x + 1) @ x.T) * (m.toarray() != 0)
    sg.save(w, tmp_path / "w.npz")
    for copy in (w, pickle.loads(pickle.dumps(w)), sg.load(tmp_path / "w.npz")):
        assert copy.type == w.type and type(copy.get_value()) is scipy.sparse.csc_matrix
        same(copy.get_value().toarray(), d, rtol=1e-4)
    if gpu.startswith("cuda") and cudasim.active():
        with cudasim.counting() as seen:
            step()
        assert (seen.uploads, seen.downloads, seen.allocations, seen.graph_launches) == (0, 0, 0, 1)
        assert seen.launches == seen.library_calls == 0
        with cudasim.counting() as seen, sg.change_flags({"gpuarray.sync": True}):
            step()
        assert seen.library_calls >= 4


def test_a_shared_matrix_is_put_in_order_and_checked_once(gpu):
    untidy = scipy.sparse.csr_matrix((np.float32([1, 2, 4]), np.int64([2, 0, 2]), [0, 3, 3]), (2, 3))
    untidy.has_canonical_format = True  # as if it had been changed since SciPy looked
    a = sg.shared(untidy)
    assert a.type.device.name == gpu and sg.shared(untidy, target="cpu").type.device is None
    same([a.get_value().indices, a.get_value().data], [[0, 2], [2, 5]])
    other = sparse.csr_matrix(dtype="float32")
    same(sg.function([], other.toarray(), givens={other: a})(), [[2, 0, 5], [0, 0, 0]])
    untidy.indices[0] = 3
    with pytest.raises(ValueError, match="malformed"):
        a.set_value(untidy)
    with sg.change_flags({"gpuarray.on_host_fallback": "ignore"}):
        grow = sg.function([], [a.shape, a.T * 2], updates={a: sparse.vstack([a, a], "csr")})
    shape, doubled = grow()
    same(
        [shape, doubled.toarray(), a.get_value().toarray()],
        [[2, 3], [[4, 0], [0, 0], [10, 0]], [[2, 0, 5], [0] * 3] * 2],
    )


def test_a_shared_matrix_as_an_output_a_branch_and_a_state(gpu, tmp_path):
    m = matrix("csr", 3, 3)
    a, c = sg.shared(m), T.fscalar()
    _, updates = sg.scan(lambda: {a: a * 2}, n_steps=2)
    sg.save(sg.grad(a.dot(T.fvector()).sum(), a), tmp_path / "gradient.npz")
    with sg.change_flags({"gpuarray.on_host_fallback": "ignore"}):
        f = sg.function([c], [a, ifelse(c > 0, a, -a)], updates=updates)
    same([x.toarray() for x in (*f(-1), a.get_value())], [k * m.toarray() for k in (1, -1, 4)])


def test_nothing_follows_an_unchecked_index(gpu):
    data, indices, indptr, y = T.fvector(), T.lvector(), T.ivector(), T.fmatrix()
    a = sparse.CSR(data, indices, indptr, [2, 3])
    f = sg.function([data, indices, indptr, y], [a @ y, a.T @ y[:2], sparse.sampling_dot(y[:2], y, a).toarray()])
    w = rand(3, 2, dtype="float32")
    for positions, d in (
        ([0, 2, 1], [[1, 0, 2], [0, 4, 0]]),
        ([2, 0, 1], [[2, 0, 1], [0, 4, 0]]),
        ([2, 2, 1], [[0, 0, 3], [0, 4, 0]]),
    ):
        d = np.array(d)
        same(f([1, 2, 4], positions, [0, 2, 3], w), [d @ w, d.T @ w[:2], d * (w[:2] @ w.T)], rtol=1e-5)
    for positions, pointers in ([0, 2**32 + 1, 1], [0, 2, 3]), ([-1, 2, 1], [0, 2, 3]), ([0, 2, 1], [0, 2**30, 3]):
        with pytest.raises(ValueError, match="malformed"):
            f([1, 2, 4], positions, pointers, w)
