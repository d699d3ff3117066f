"""`tensor.linalg` beside `numpy.linalg` and `scipy.linalg`."""

import numpy as np
import pytest
import scipy.linalg

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import linalg, nlinalg
from tests.helpers import rand, run, same

REFERENCE = sg.Mode("py", None)
A = rand(2, 3, 3) + 3 * np.eye(3)
VALUES = {
    "a": A,
    "m": A[0],
    "s": A @ A.swapaxes(1, 2),
    "x": rand(2, 3, 4, seed=1),
    "v": rand(3, seed=2),
    "f": A.astype("float32"),
    "i": np.arange(9, dtype="int8").reshape(3, 3) ** 2,
    "z": A + 1j * rand(2, 3, 3, seed=3),
}
CALLS = """
    solve(a,x) solve(a,v) solve(m,x) solve(a,m) solve(f,i) solve(z,v) inv(a) inv(i) inv(f) det(a) det(z) slogdet(a).sign
    slogdet(a).logabsdet cholesky(s) cholesky(s,upper=True) matrix_power(a,0) matrix_power(a,5) matrix_power(a,-2)
    matrix_power(i[:2,:2],0) norm(x) norm(i) norm(z) norm(v,1) norm(v,-np.inf) norm(v,0) norm(x,3,1,True) norm(m,'nuc')
    norm(x,1,(2,0)) norm(x,np.inf,(2,0),True) norm(x,axis=(0,2)) norm(f,'fro',(1,2)) norm(m,-2) norm(x,keepdims=True)
    norm(v[0]) vector_norm(x) vector_norm(x,axis=(0,2),ord=1,keepdims=True) matrix_norm(x) matrix_norm(x,ord=-1)
    matrix_norm(z,ord=1,keepdims=True) cond(m) cond(m,-2) cond(a,1) cond(a,'fro') cond(m*0,1) cond(m*0) matrix_rank(m)
    matrix_rank(v) matrix_rank(v[:,None]*v) matrix_rank(m,3.0) matrix_rank(m,rtol=0.9) matrix_rank(m[:0]) trace(x)
    trace(x,offset=1) trace(i) diagonal(x,offset=-1) cross(a,v) cross(x,x**2,axis=1) cross(v,a,axis=-1) outer(v,v)
    vecdot(a,v) vecdot(x,x,axis=1) vecdot(z,z*z) vecdot(i//9,i//9) matmul(a,x) tensordot(a,a,axes=((0,2),(0,1)))
    matrix_transpose(x) multi_dot([v,m,m.T,x[0]]) multi_dot([m,i,m,v]) multi_dot([v,m,v]) multi_dot([m,v])
    cond(x) cond(a,-2) matrix_rank(x) matrix_rank(x,v[:2]+1) matrix_rank(s,hermitian=True) matrix_norm(x,ord=2)
    norm(x,'nuc',(0,2)) svdvals(x) eigvalsh(s) pinv(x) qr(x).R eigvals(x[...,:3]) eig(z)[1] lstsq(x[0].T,x[1].T)[0]
    lstsq(x[0].T,x[1].T)[1] lstsq(x[0].T,x[1,0])[1] lstsq(x[0],v)[0] lstsq(x[0],v)[1] lstsq(x[0],v)[3] lstsq(m,v,0.9)[0]
    lstsq(x[0].T[:,[0,0]],x[1,0])[1] lstsq(z[0],v,-1)[0] lstsq(m,v,0.9)[2]+np.int64(0)
    tensorinv(m,1) tensorsolve(m,v)
""".split()


def evaluate(call, library, values):
    return eval(call, {**vars(library), "np": np}, values)


@pytest.mark.parametrize("call", CALLS)
def test_values_and_dtypes_are_numpys(call):
    got = run(lambda *xs: evaluate(call, linalg, dict(zip(VALUES, xs, strict=True))), *VALUES.values(), mode=REFERENCE)
    want = np.asarray(evaluate(call, np.linalg, VALUES))
    same(got, want)
    assert got.dtype == want.dtype


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("name", "az")
def test_triangular_solves_are_scipys(lower, name):
    def solutions(library, a, v, x):
        options = [{"trans": trans} for trans in (0, "T", 2)] + [{"unit_diagonal": True}]
        found = [library.solve_triangular(a, b, lower=lower, **each) for each in options for b in (v, x)]
        return found + [library.cho_solve((a, lower), b) for b in (v, x)]

    a, v, x = VALUES[name].copy(), VALUES["v"], VALUES["x"]
    a[:, range(3), range(3)] = a.diagonal(0, 1, 2).real
    want = zip(*[solutions(scipy.linalg, a[k], v, x[k]) for k in range(2)], strict=True)
    same(run(lambda *xs: solutions(linalg, *xs), a, v, x, mode=REFERENCE), list(want))


def test_the_gradient_of_complex_eigenvalues():
    def cost(values):
        return (abs(values) ** 3).sum() + (values.imag**2 * values.real).sum()

    x, step = np.array([[0.5, -2, 0.3], [1, 0.2, 0], [0.1, 0.4, 3]]), 1e-6 * rand(3, 3)
    gradient = run(lambda a: sg.grad(cost(linalg.eigvals(a)), a), x)
    change = cost(np.linalg.eigvals(x + step)) - cost(np.linalg.eigvals(x - step))
    assert np.isclose(2 * (gradient * step).sum(), change, rtol=1e-6, atol=0)


def test_the_older_functions_take_stacks():
    got = run(lambda a: [nlinalg.norm(a), nlinalg.norm(a, "inf"), nlinalg.matrix_power(a, 3)], A)
    same(got, [np.linalg.matrix_norm(A), np.linalg.matrix_norm(A, ord=np.inf), A @ A @ A])


def test_multi_dot_takes_the_cheapest_order():
    def last_factors(product):
        return [x.type.shape for x in product.owner.inputs]

    tall, wide = T.tensor("float64", shape=(100, 2)), T.tensor("float64", shape=(2, 100))
    assert last_factors(linalg.multi_dot([tall, wide, tall])) == [(100, 2), (2, 2)]
    assert last_factors(linalg.multi_dot([wide, tall, wide])) == [(2, 2), (2, 100)]
    m = T.dmatrix()
    assert last_factors(linalg.multi_dot([m, m, T.dvector()])) == [(None, None), (None,)]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("solve(v,v)", np.linalg.LinAlgError, "solve: .* rank 1"),
        ("solve(m,v,on_error='skip')", ValueError, "on_error"),
        ("solve_triangular(m,v,3)", ValueError, "trans"),
        ("cho_solve(m,v)", TypeError, "pair"),
        ("norm(x,1)", ValueError, "there are 3"),
        ("norm(x,axis=(1,-2))", ValueError, "repeated"),
        ("norm(v,'fro')", ValueError, "'fro' for vectors"),
        ("matrix_norm(x,ord=3)", ValueError, "order 3"),
        ("matrix_rank(m,1,rtol=1)", ValueError, "not both"),
        ("outer(m,v)", ValueError, "2 and 1"),
        ("cross(x,x)", ValueError, r"\(2, 3, 4\) and \(3,\)"),
        ("vecdot(x,x.sum(2,keepdims=True))", ValueError, r"\(2, 3, 4\) and \(2, 3, 1\)"),
        ("multi_dot([m,v,m])", np.linalg.LinAlgError, r"\[2, 1, 2\]"),
        ("matrix_power(x,0)", ValueError, r"\(2, 3, 4\)"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        run(lambda *xs: evaluate(call, linalg, dict(zip(VALUES, xs, strict=True))), *VALUES.values(), mode=REFERENCE)
