"""Work that becomes one operation on a stack: under `vmap`, and in a loop whose steps are independent."""

import numpy as np
import pytest
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import op_names, rand, same

ROOTS = rand(5, 3, 3)
DEFINITE = ROOTS @ ROOTS.mT + np.eye(3)


def test_a_map_over_matrices_needs_no_loop():
    a = T.dtensor3()
    results, _ = sg.map(lambda m: [T.linalg.cholesky(m + np.eye(3)), T.linalg.eigvalsh(m)], a)
    f = sg.function([a], results)
    same(f(DEFINITE), [np.linalg.cholesky(DEFINITE + np.eye(3)), np.linalg.eigvalsh(DEFINITE)])
    assert "Scan" not in op_names(f)


def test_a_search_over_a_parameter_makes_one_matrix_at_a_time():
    scales = T.dvector()
    f = sg.function([scales], sg.map(lambda s: T.linalg.det(s * DEFINITE[0]), scales)[0])
    same(f([1, 2]), np.linalg.det(DEFINITE[0]) * np.array([1, 8]))
    assert "Scan" in op_names(f)


@pytest.mark.parametrize("on_left", [True, False])
def test_a_sparse_product(on_left):
    matrix = scipy.sparse.random(3, 3, 0.6, "csr", rng=0)
    s, x = sg.sparse.csr_dmatrix(), T.dtensor3()
    f = sg.function([s, x], sg.vmap(lambda m: sg.sparse.dot(s, m) if on_left else sg.sparse.dot(m, s))(x))
    same(f(matrix, ROOTS), matrix.toarray() @ ROOTS if on_left else ROOTS @ matrix.toarray())
    assert not sg.explain(f).looped
