"""What the contract's rows do not reach: failures, layouts, large matrices, and the sharing of factorisations."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile.verify import verify_grad
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import leaves
from symgraph.tensor import nlinalg, slinalg
from tests.helpers import op_names, rand, run, same

MODES = [None, sg.Mode("py", None)]


def definite(n, dtype="float64"):
    x = rand(n, n, seed=n)
    return (x @ x.T / n + np.eye(n)).astype(dtype)


def routines(function):
    codes = [thunk.code for thunk in function.program.thunks if hasattr(thunk, "code")]
    return [step.name for code in codes for step in leaves(code.steps) if isinstance(step, Call)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("op", [slinalg.solve, slinalg.solve_symmetric, slinalg.solve_lower_triangular], ids=str)
def test_bad_systems_raise_and_the_function_survives(op, mode, device):
    a, b = T.dmatrix(), T.dvector()
    f = sg.function([a, b], op(a, b), mode=mode)
    with pytest.raises(LinAlgError, match=r"square.*\(2, 3\)"):
        f(np.ones((2, 3)), np.ones(2))
    with pytest.raises(ValueError, match=r"\(2, 2\).*\(3,\)"):
        f(np.eye(2), np.ones(3))
    with pytest.raises(LinAlgError, match=r"(?s)ingular.*test_linalg.py"):
        f(np.diag([1.0, 0.0]), np.ones(2))
    assert np.isnan(f([[np.nan, 0.0], [0.0, 1.0]], np.ones(2))[0])
    same(f(2 * np.eye(2), np.ones(2)), [0.5, 0.5])


@pytest.mark.parametrize("mode", MODES)
def test_cholesky_of_an_indefinite_matrix(mode, device):
    x = T.dmatrix()
    strict = sg.function([x], slinalg.cholesky(x), mode=mode)
    root = slinalg.Cholesky(on_error="nan")(x)
    lenient = sg.function([x], [root, sg.grad(root.sum(), x)], mode=mode)
    for bad in ([[1.0, 2.0], [2.0, 1.0]], [[-1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [np.nan, 1.0]], np.zeros((2, 2))):
        with pytest.raises(LinAlgError, match="positive definite"):
            strict(bad)
        assert np.isnan(lenient(bad)).all()
    unread = [[4.0, np.nan], [2.0, 5.0]]
    same([strict(unread), lenient(unread)[0]], [[[2, 0], [1, 2]]] * 2)


def test_a_failed_solve_leaves_shared_variables_alone(device):
    a, w, count = T.dmatrix(), sg.shared(np.ones(2)), sg.shared(np.zeros(2))
    f = sg.function([a], [], updates={w: slinalg.solve(a, w), count: count + 1})
    with pytest.raises(LinAlgError):
        f(np.ones((2, 2)))
    same([w.get_value(), count.get_value()], [[1, 1], [0, 0]])
    f(2 * np.eye(2))
    same([w.get_value(), count.get_value()], [[0.5, 0.5], [1, 1]])


def test_every_question_about_a_matrix_shares_one_factorisation(device):
    a, b = T.dmatrix(), T.dvector()
    k = T.exp(a)
    cost = (slinalg.solve(k, b) * slinalg.solve(k.T, b)).sum() + nlinalg.slogdet(k)[1]
    f = sg.function([a, b], [cost, *sg.grad(cost, [a, b])])
    assert routines(f).count("getrf") == 1
    x, y = rand(5, 5), rand(5)
    solutions = np.linalg.solve(np.exp(x), y) * np.linalg.solve(np.exp(x).T, y)
    same(f(x, y)[0], solutions.sum() + np.linalg.slogdet(np.exp(x))[1])


def test_layouts(device):
    a, b = T.dmatrix(), T.dmatrix()
    views = [lambda x: x[:4, :4], lambda x: x[1:5, 1:5].T, lambda x: x[::2, ::2], lambda x: x[3::-1, 3::-1]]
    ops = [slinalg.solve, slinalg.solve_lower_triangular, slinalg.solve_upper_triangular]
    f = sg.function([a, b], [op(view(a), b) for view in views for op in ops])
    for order, columns in (("C", 1), ("F", 1), ("C", 7), ("F", 7)):
        x, y = np.array(rand(8, 8) + 4 * np.eye(8), order=order), np.array(rand(4, columns), order=order)
        same(f(x, y), [np.linalg.solve(part(view(x)), y) for view in views for part in (np.array, np.tril, np.triu)])


@pytest.mark.parametrize(("n", "dtype"), [(256, "float64"), (331, "float64"), (257, "float32")])
def test_large_matrices_are_factored_in_panels(n, dtype):
    a, b, s = rand(n, n, dtype=dtype), rand(n, 37, dtype=dtype), definite(n, dtype)

    def build(a, b, s):
        root = slinalg.cholesky(s)
        solutions = slinalg.solve(a, b), slinalg.solve(a.T, b), slinalg.solve_lower_triangular(root, b)
        return [*solutions, root, *nlinalg.slogdet(a)]

    with sg.change_flags(threads=3):
        x, y, z, root, *determinant = run(build, a, b, s)
        same([a @ x, a.T @ y, root @ z], [b, b, b], 1e-2 if dtype == "float32" else 1e-9)
        same([root, *determinant], [np.linalg.cholesky(s), *np.linalg.slogdet(a)])
        for position in (0, 100, n - 1):
            singular, indefinite = a.copy(), s.copy()
            singular[position], indefinite[position, position] = 0, -1
            with pytest.raises(LinAlgError, match="singular"):
                run(slinalg.solve, singular, b)
            with pytest.raises(LinAlgError, match="definite"):
                run(slinalg.cholesky, indefinite)


def test_determinants_of_singular_and_badly_scaled_matrices(device):
    x = T.dmatrix()
    f = sg.function([x], [nlinalg.det(x), *nlinalg.slogdet(x)])
    same(f([[1.0, 2.0], [2.0, 4.0]]), [0, 0, -np.inf])
    same(f(np.diag([1e200, -1e200, 1e-200, 2e-200])), [-2, -1, np.log(2)])
    assert np.isnan(f([[np.nan, 2.0], [2.0, 4.0]])[::2]).all()


def test_log_det_does_not_overflow():
    x = T.dmatrix()
    outputs = [T.log(nlinalg.det(x)), T.log(abs(nlinalg.det(x)))]
    f = sg.function([x], [*outputs, *(1e100 * sg.grad(cost, x) for cost in outputs)])
    same(f(1e100 * np.eye(4)), [400 * np.log(10), 400 * np.log(10), np.eye(4), np.eye(4)])
    same(f(np.diag([-2.0, 1.0]))[:2], [np.nan, np.log(2)])


def test_a_product_with_an_inverse_becomes_a_solve():
    a, b, c = T.dmatrices("abc")
    f = sg.function([a, b, c], [nlinalg.matrix_inverse(a) @ c, c.T @ nlinalg.matrix_inverse(b)])
    assert "MatrixInverse" not in op_names(f)
    x, y, z = rand(3, 3), rand(3, 3, seed=1), rand(3, 2)
    same(f(x, y, z), [np.linalg.inv(x) @ z, z.T @ np.linalg.inv(y)])


def test_third_derivatives():
    def twice(x):
        cost = T.log(T.diag(slinalg.cholesky(x))).sum() + slinalg.solve(x, x[0]).sum() ** 2
        return sg.grad((sg.grad(cost, x) ** 2).sum(), x)

    verify_grad(twice, [definite(3)], rng=np.random.RandomState(0))


def test_gradients_hold_at_repeated_eigenvalues():
    x = T.dmatrix()
    costs = [slinalg.expm(x).sum(), nlinalg.eigh(x)[0].sum(), nlinalg.svd(x)[1].sum()]
    got = sg.function([x], [sg.grad(cost, x) for cost in costs])(np.eye(3))
    same(got, [np.full((3, 3), np.e), np.eye(3), np.eye(3)])


def test_complex_matrices():
    turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    with pytest.raises(LinAlgError, match="complex eigenvalues"):
        run(nlinalg.eig, turn)
    z = np.array([[2, 1j], [-1j, 3]])
    got = run(lambda z: [slinalg.solve(z, z[0]), slinalg.cholesky(z), nlinalg.eigh(z)[0], nlinalg.det(z)], z)
    same(got, [np.linalg.solve(z, z[0]), np.linalg.cholesky(z), scipy.linalg.eigvalsh(z), 5])
    x = T.zmatrix()
    with pytest.raises(sg.gradient.NullTypeGradError, match="complex"):
        sg.grad(nlinalg.eigh(x)[0].sum(), x)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x: slinalg.solve(x[0], x), TypeError, "ranks"),
        (lambda x: slinalg.Solve("lower"), ValueError, "lower_triangular"),
        (lambda x: slinalg.Cholesky(on_error="ignore"), ValueError, "on_error"),
        (lambda x: nlinalg.eigh(x, "X"), ValueError, "UPLO"),
        (lambda x: nlinalg.qr(x, "thin"), ValueError, "mode"),
        (lambda x: nlinalg.norm(x, 3), ValueError, "order 3"),
        (lambda x: nlinalg.matrix_power(x, 0.5), TypeError, "exponent"),
        (lambda x: nlinalg.tensorinv(x, 3), ValueError, "ind"),
    ],
)
def test_bad_arguments(build, error, words):
    with pytest.raises(error, match=words):
        build(T.dmatrix())


def test_a_users_op_may_have_a_flag_named_lower():
    class Triangle(sg.Op):
        itypes, otypes, lower = [T.dmatrix], [T.dmatrix], True

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = np.tril(inputs[0])

    same(run(Triangle(), rand(3, 3)), np.tril(rand(3, 3)))


def test_solves_inside_a_scan(device):
    def step(a, x):
        return slinalg.solve(a, slinalg.solve_lower_triangular(a, x) + slinalg.cholesky(a)[-1]) + nlinalg.det(a)

    def build(stack, start):
        states = sg.scan(step, stack, [start])[0]
        return [states, sg.grad(states[-1].sum(), start)]

    stack, states, slope = np.array([definite(3) + k * np.eye(3) for k in range(4)]), [rand(3)], np.eye(3)
    for a in stack:
        linear = np.linalg.inv(np.tril(a) @ a)
        states.append(linear @ states[-1] + np.linalg.solve(a, np.linalg.cholesky(a)[-1]) + np.linalg.det(a))
        slope = linear @ slope
    same(run(build, stack, states[0]), [states[1:], slope.sum(0)])
