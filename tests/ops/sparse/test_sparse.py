"""Sparse values as arguments, results and shared variables; the two kinds of gradient; bad input."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import symgraph as sg
import symgraph.tensor as T
from symgraph import sparse
from tests.helpers import rand, same

DENSE = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [0, 3, 4, 0]])
W = rand(4, 2)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_any_scipy_format_goes_in_and_the_declared_one_comes_out(format, device):
    x = sparse.matrix(format, dtype="float64")
    f = pickle.loads(pickle.dumps(sg.function([x], [sparse.sqr(x), x.astype("float32"), sg.dot(x, W)])))
    for value in (sp.csr_matrix(DENSE), sp.csc_array(DENSE), sp.coo_matrix(DENSE.astype("int8")), DENSE):
        squared, narrow, product = f(value)
        assert (squared.format, narrow.dtype) == (format, "float32")
        same([squared.toarray(), narrow.toarray(), product], [DENSE**2, DENSE, DENSE @ W])


def test_repeated_and_unsorted_entries_add_up_and_the_argument_is_left_alone():
    value = sp.csr_matrix(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), (1, 3))
    x = sparse.csr_dmatrix()
    same(sparse.sqr(x).eval({x: value}).toarray(), [[4, 0, 16]])
    assert value.indices.tolist() == [2, 0, 2]
    data = T.dvector()
    built = sparse.CSR(data, value.indices, value.indptr, value.shape)
    same(sg.grad(sparse.dot(built, np.array([5.0, 6, 7])).sum(), data).eval({data: value.data}), [7, 5, 7])


def test_results_share_no_memory_with_arguments():
    x, value = sparse.csr_dmatrix(), sp.csr_matrix(DENSE)
    same_matrix, turned, data = sg.function([x], [x, x.T, sparse.csm_data(x)])(value)
    assert not any(np.shares_memory(value.data, z) for z in (same_matrix.data, turned.data, data))


def test_structured_and_regular_gradients():
    x = sparse.csc_dmatrix()
    costs = [sparse.dot(x, W).sum(), sparse.structured_dot(x, W).sum(), x.sum(), x.toarray().sum()]
    got = sg.function([x], [sg.grad(cost, x) for cost in costs])(DENSE)
    assert {g.format for g in got} == {"csc"}
    full = np.tile(W.sum(1), (3, 1))
    same([g.toarray() for g in got], [full, full * (DENSE != 0), np.ones((3, 4)), DENSE != 0])
    assert sg.grad(T.dscalar() + 1, x, disconnected_inputs="ignore").eval({x: DENSE}).nnz == 0


def test_training_a_shared_sparse_matrix_keeps_its_structure(device):
    start = sp.csr_matrix(DENSE)
    a = sg.shared(start)
    cost = (sparse.structured_dot(a, W) ** 2).sum() / 2
    step = sg.function([], cost, updates={a: a - 0.25 * sg.grad(cost, a)})
    wanted = DENSE
    for _ in range(2):
        same(step(), ((wanted @ W) ** 2).sum() / 2)
        wanted = wanted - 0.25 * (wanted @ W @ W.T) * (DENSE != 0)
    same([a.get_value().toarray(), start.toarray()], [wanted, DENSE])


def test_a_matrix_too_large_to_be_dense():
    n = 10**6
    x, v = sparse.csr_dmatrix(), T.dvector()
    cost = sparse.structured_dot(2 * x + x.T, v).sum() + sparse.sp_sum(x[5:9], sparse_grad=True)
    value, gradient = sg.function([x, v], [cost, sg.grad(cost, x)])(sp.eye(n), np.ones(n))
    same([value, gradient.nnz, gradient.sum()], [3 * n + 4, n, 3 * n + 4])


def test_empty_matrices():
    x = sparse.csr_dmatrix()
    cost = sparse.structured_dot(x, W).sum() + sparse.diag(x).sum()
    f = sg.function([x], [cost, sg.grad(cost, x).toarray()])
    same(f(sp.csr_matrix((0, 4))), [0, np.zeros((0, 4))])
    same(f(sp.csr_matrix((2, 4))), [0, np.eye(2, 4)])


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: x + x.T, ValueError),
        (lambda x: x * x[:1], ValueError),
        (lambda x: x * T.unbroadcast(T.ones((1, 4)), 0), (AssertionError, ValueError)),
        (lambda x: x @ x, ValueError),
        (lambda x: sparse.hstack([x, x.T]), ValueError),
        (lambda x: x[3, 0], IndexError),
        (lambda x: x[[0, 7]], IndexError),
        (lambda x: x[0], IndexError),
        (lambda x: sparse.CSR(sparse.csm_data(x), [0, 1, 2, 99], [0, 4], [1, 4]), ValueError),
        (lambda x: sparse.dot(x.toarray(), W), TypeError),
        (lambda x: sparse.dot(x, 2.0), TypeError),
        (lambda x: sparse.dense_from_sparse(x.toarray()), TypeError),
        (lambda x: T.exp(x), TypeError),
        (lambda x: sparse.hstack([x], "coo"), ValueError),
    ],
)
def test_bad_input(build, error):
    x = sparse.csr_dmatrix()
    with pytest.raises(error):
        build(x).eval({x: DENSE})


def test_precision_is_not_lost_silently():
    x = sparse.csr_fmatrix()
    with pytest.raises(TypeError, match="precision"):
        (-x).eval({x: sp.csr_matrix(DENSE)})


def test_scipy_loads_only_when_it_is_needed():
    code = "import sys, symgraph.sparse; symgraph.shared([]); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dense_results_keep_the_sizes_of_dense_operands():
    x, w = sparse.csr_dmatrix(), T.tensor("float64", shape=(4, 2))
    indices = T.tensor("int64", shape=(5,))
    assert (x @ w).type.shape == (None, 2)
    assert sparse.structured_dot(w.T, x.T).type.shape == (2, None)
    assert x[T.lvector(), indices].type.shape == (5,)
    assert sg.grad((x @ w).sum(), w).type == w.type
    same((x @ w).eval({x: DENSE, w: W}), DENSE @ W)


def test_known_sizes_that_do_not_fit_are_refused_as_the_graph_is_built():
    three, four = (T.tensor("int64", shape=(size,)) for size in (3, 4))
    with pytest.raises(IndexError, match="3 row indices and 4 column indices"):
        sparse.csr_dmatrix()[three, four]
    with pytest.raises(ValueError, match=r"shape \(3, 9\) needs an indptr of length 4, not 3"):
        sparse.CSR(T.dvector(), four, three, (3, 9))


def test_the_shape_of_a_product_is_found_without_multiplying():
    x, w = sparse.csr_dmatrix(), T.dmatrix()
    f = sg.function([x, w], (sparse.vstack([x, x]) @ w).shape)
    assert not any(isinstance(node.op, sparse.Dot) for node in f.maker.fgraph.toposort())
    assert f(DENSE, W).tolist() == [6, 2]
