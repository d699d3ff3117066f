"""Sparse matrices in the CPU's kernels."""

import numpy as np
import pytest
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from symgraph import sparse
from symgraph.gradient import verify_grad
from symgraph.link import program
from symgraph.link.thunks import NativeThunk
from tests.helpers import rand, same

FORMATS = pytest.mark.parametrize("format", ["csr", "csc"])


def matrix(format, rows, columns, dtype="float64", seed=0):
    dense = rand(rows, columns, seed=seed) * 9
    return scipy.sparse.coo_matrix((dense * (abs(dense) > 6)).astype(dtype)).asformat(format)


@pytest.fixture
def native(monkeypatch):
    """Compiles a function that must be one segment, and must not fall back on SciPy."""
    monkeypatch.setattr(program, "_without_compounds", lambda *_: pytest.fail("it returned to Python"))

    def compiled(inputs, outputs, **options):
        f = sg.function(inputs, outputs, **options)
        assert [isinstance(thunk, NativeThunk) for thunk in f.program.thunks] == [True]
        return f

    return compiled


@FORMATS
def test_products_of_any_shape(native, format):
    a, y, v = sparse.matrix(format, dtype="float64"), T.dmatrix(), T.dvector()
    f = native([a, y, v], [a @ y, y.T @ a.T, a @ v, v @ a.T, a.T @ (a @ y), a.shape])
    with sg.change_flags(threads=3):
        for rows, inner, columns in [(1, 1, 1), (0, 3, 2), (3, 0, 2), (3, 2, 0), (7, 5, 3), (7, 6, 3), (301, 200, 21)]:
            m, w, u = matrix(format, rows, inner), rand(columns, inner).T, rand(2 * inner)[::2]
            d = m.toarray()
            for _ in range(2):
                same(f(m, w, u), [d @ w, (d @ w).T, d @ u, d @ u, d.T @ d @ w, m.shape])


@pytest.mark.parametrize(
    "first, second", [("bool", "bool"), ("int8", "int8"), ("int16", "float32"), ("float32", "complex64")]
)
def test_dtypes(native, first, second):
    a, y = sparse.csr_matrix(dtype=first), T.matrix(dtype=second)
    m, w = matrix("csr", 9, 9, first), (rand(9, 2) * 50).astype(second)
    got = native([a, y], [a @ y, a.T @ y])(m, w)
    same(got, [m.toarray() @ w, m.toarray().T @ w], rtol=1e-5)
    assert got[0].dtype == np.result_type(first, second)


@FORMATS
@pytest.mark.parametrize("make", [sg.shared, sparse.constant])
def test_a_fixed_matrix_in_a_loop(native, format, make):
    m, start = matrix(format, 6, 6) / 9, rand(6)
    a, x = make(m), T.dvector()
    states, _ = sg.scan(lambda h: T.tanh(sparse.structured_dot(a, h)), outputs_info=x, n_steps=2)
    first = np.tanh(m @ start)
    second = np.tanh(m @ first)
    gradient = m.T @ ((1 - first**2) * (m.T @ (1 - second**2)))
    same(native([x], [states, sg.grad(states[-1].sum(), x)])(start), [[first, second], gradient])


def test_a_loop_that_stops_early():
    a, x = sparse.csr_matrix(dtype="float64"), T.dvector()
    states, _ = sg.scan(lambda h: (a @ h, sg.until(h.sum() > 3)), outputs_info=x, n_steps=99)
    same(sg.function([a, x], states)(2 * scipy.sparse.eye(2), [1, 0]), [[2, 0], [4, 0], [8, 0]])


@FORMATS
def test_structured_gradients(native, format):
    a, y = sparse.matrix(format, dtype="float64"), T.dmatrix()
    m, w = matrix(format, 7, 5), rand(5, 3)
    by_a, by_y = native([a, y], sg.grad((sparse.structured_dot(a, y) ** 2).sum() / 2, [a, y]))(m, w)
    assert by_a.format == format
    assert not np.shares_memory(by_a.indices, m.indices)
    same([by_a.toarray(), by_y], [(m @ w @ w.T) * (m.toarray() != 0), m.T @ m @ w])


@FORMATS
def test_the_gradient_of_stored_values_through_a_loop(native, format):
    m = matrix(format, 5, 5) / 9

    def cost(data, x):
        a = sparse.CSM(format)(data, m.indices, m.indptr, m.shape)

        def step(h):
            return T.tanh(sparse.structured_dot(a, h) + sparse.structured_dot(h, a))

        return sg.scan(step, outputs_info=x, n_steps=3)[0][-1].sum()

    data, x = T.dvector(), T.dvector()
    native([data, x], sg.grad(cost(data, x), [data, x]))(m.data, rand(5))
    verify_grad(cost, [m.data, rand(5)], rng=np.random.default_rng(0))
    verify_grad(lambda d, x: sg.grad(cost(d, x), d), [m.data, rand(5)], rng=np.random.default_rng(0))


def test_a_shared_matrix_that_changes(native):
    a, w = sg.shared(matrix("csr", 4, 4)), sg.shared(rand(4))
    f = native([], [], updates={a: a * 2, w: a @ w})
    f()
    same([a.get_value().toarray(), w.get_value()], [2 * matrix("csr", 4, 4).toarray(), matrix("csr", 4, 4) @ rand(4)])
    a.set_value(scipy.sparse.csr_array(np.ones((1, 4))))
    w.set_value(np.arange(4.0))
    f()
    same(w.get_value(), [6])


def test_indices_out_of_order_are_left_to_scipy(native):
    data, indices, indptr = T.dvector(), T.ivector(), T.ivector()
    a = sparse.CSR(data, indices, indptr, [3, 3])
    f = native([data, indices, indptr], sparse.csm_data(a))
    same(f([1, 2, 4], [2, 0, 2], [0, 1, 1, 3]), [1, 2, 4])
    with pytest.raises(pytest.fail.Exception, match="returned to Python"):
        f([1, 2, 4], [0, 2, 2], [0, 1, 1, 3])


def test_repeated_indices_add_up():
    data = T.dvector()
    a = sparse.CSR(data, [2, 0, 2], [0, 3], [1, 3])
    same(sg.function([data], [a @ np.arange(3.0), sparse.csm_data(a)])([1, 2, 4]), [[10], [2, 5]])


def test_a_matrix_too_wide_for_kernels():
    a = sparse.csr_matrix(dtype="float64")
    wide = scipy.sparse.csr_matrix(([3.0], [2**33], [0, 1]), (1, 2**34))
    doubled, shape = sg.function([a], [a * 2, a.shape])(wide)
    same([doubled.indices, doubled.data, shape], [[2**33], [6], wide.shape])


DAMAGE = {
    "large index": lambda m: m.indices.__setitem__(3, 2**30),
    "negative index": lambda m: m.indices.__setitem__(0, -1),
    "wild pointer": lambda m: m.indptr.__setitem__(2, 2**30),
    "negative pointer": lambda m: m.indptr.__setitem__(0, -(2**30)),
    "last pointer": lambda m: m.indptr.__setitem__(-1, 2**30),
    "short data": lambda m: setattr(m, "data", m.data[:2]),
    "short indptr": lambda m: setattr(m, "indptr", m.indptr[:2]),
    "index that would wrap": lambda m: setattr(m, "indices", m.indices.astype("int64") + 2**32),
    "float indices": lambda m: setattr(m, "indices", m.indices.astype("float32")),
}


@FORMATS
@pytest.mark.parametrize("linker", ["py", None])
def test_a_malformed_matrix_is_an_error(format, linker):
    a, y = sparse.matrix(format, dtype="float64"), T.dmatrix()
    mode = linker and sg.Mode(linker)
    gradient = sg.grad(sparse.structured_dot(a, y).sum(), a)
    for outputs in ([a @ y, a.T @ y, a.toarray(), gradient], a + a):
        f = sg.function([a, y], outputs, mode, on_unused_input="ignore")
        for damage in DAMAGE.values():
            used, fresh = matrix(format, 8, 8), scipy.sparse.csr_array(matrix(format, 8, 8).toarray())
            f(used, rand(8, 2))
            for m in used, fresh:
                damage(m)
                with pytest.raises(ValueError, match="malformed"):
                    f(m, rand(8, 2))


@pytest.mark.parametrize("format, part", [("coo", "row"), ("bsr", "indptr")])
def test_a_malformed_matrix_of_another_format_is_an_error(format, part):
    m = matrix(format, 8, 8)
    getattr(m, part)[1] = 2**30
    with pytest.raises(ValueError, match="malformed"):
        sparse.csr_matrix(dtype="float64").type.filter(m)


def test_beside_dense_work_on_each_device(device):
    a, y = sparse.csr_matrix(dtype="float64"), T.dmatrix()
    m, w = matrix("csr", 5, 5), rand(5, 2)
    states, _ = sg.scan(lambda h: a @ h + 1, outputs_info=y, n_steps=2)
    outputs = [T.tanh(a @ (y * 2)), T.ones([a.shape[0], 2]) + y, states[-1], sparse.tanh(a).toarray()]
    same(sg.function([a, y], outputs)(m, w), [np.tanh(m @ w * 2), 1 + w, m @ (m @ w + 1) + 1, np.tanh(m.toarray())])
