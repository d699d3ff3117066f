"""Complex tensors in whole programs. The contract's rows check each op on small arrays."""

import numpy as np
import pytest
import scipy.linalg

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu import gpuarray
from symgraph.tensor import nlinalg, slinalg
from symgraph.testing import Case, check_reference
from tests.contract.rows_complex import DTYPES, FORMULAS, named, numbers
from tests.helpers import rand


def run(build, *arrays, mode=None):
    inputs = [T.TensorType(x.dtype, [False] * x.ndim)() for x in arrays]
    return sg.function(inputs, build(*inputs), mode=mode, on_unused_input="ignore")(*arrays)


def assert_close(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        tolerance = 200 * np.finfo(ours.dtype).eps
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).max())


def test_a_formula_is_one_kernel(device):
    z, w = T.cvectors("z", "w")
    f = sg.function([z, w], abs(T.exp(z) * w + z / w.conj()).sum())
    [thunk] = f.program.thunks
    assert len(thunk.code.steps) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_arrays(dtype, device):
    """They reach the vector loops, threads, packs, tiles and partial sums."""

    def results(z, w):
        rows = z / z.sum(1, keepdims=True)
        return [z * w.T, z[::-1, ::2] + 1, z.sum(), (1 + z / 256).prod(0), rows]

    z = numbers(203, 181, dtype=dtype) + 1
    w = numbers(181, 203, dtype=dtype, seed=1)
    assert_close(run(results, z, w), results(z.astype("complex128"), w))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scale", [2 - 1j, 0])
def test_products(dtype, scale, device):
    def results(a, b, c, alpha):
        return [b.T @ a.conj().T, a[0] @ b, c + alpha * (a @ b)]

    arrays = [numbers(*shape, dtype=dtype, seed=k) for k, shape in enumerate([(37, 50), (50, 41), (37, 41)])]
    arrays.append(np.array(scale, dtype))
    assert_close(run(results, *arrays), results(*arrays))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_repeated_index_sets_one_whole_value(dtype, device):
    values = (np.arange(1, 3001) * (1 - 1j)).astype(dtype)
    got = run(lambda z, i, v: T.set_subtensor(z[i], v), np.zeros(4, dtype), np.arange(3000) % 3, values)
    np.testing.assert_array_equal(got.real, -got.imag)
    np.testing.assert_array_equal(got.real % 3, [1, 2, 0, 0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_shared_variables_and_long_loops(dtype, device):
    start = numbers(5, dtype=dtype)
    turn = np.exp(0.1j).astype(dtype)
    state = sg.shared(start)
    spiral, _ = sg.scan(lambda z: z * turn, outputs_info=state[0], n_steps=100)
    step = sg.function([], spiral, updates=[(state, state * turn)])
    step()
    assert_close([step(), state.get_value()], [start[0] * turn ** np.arange(2, 102), start * turn**2])


def test_gpu_arrays(gpu):
    given = numbers(3, dtype="complex64")
    z = gpuarray.array(given)
    assert_close([np.asarray(abs(z) * 1j + z[::-1])], [abs(given) * 1j + given[::-1]])
    assert complex(z[1]) == given[1]


def test_empty_reductions(device):
    got = run(lambda z: [z.sum(0), z.prod(0)], np.zeros((0, 3), "complex128"))
    np.testing.assert_array_equal(got, [[0, 0, 0], [1, 1, 1]])


def test_strides_that_are_not_whole_elements():
    """NumPy calls a complex array aligned if its parts are."""
    records = np.zeros(20, [("weight", "float32"), ("value", "complex64")])
    records["value"] = numbers(20)
    z = T.cvector("z")
    f = sg.function([z], z * 2)
    for given in (records["value"].copy(), records["value"], records["value"]):
        np.testing.assert_array_equal(f(given), given * 2)


def test_the_convention_for_gradients():
    z = T.zscalar("z")
    gradients = [sg.grad(cost, z).eval({z: 3 + 4j}) for cost in (z.real, z.imag, abs(z) ** 2, z**3)]
    np.testing.assert_allclose(gradients, [1, -1j, 6 - 8j, 3 * (3 + 4j) ** 2])


DIFFERENTIATED = {
    **FORMULAS,
    "exponentials": (named("exp2 expm1 log2 log10 log1p"), (3, 2)),
    "circular": (named("sin cos tan sinh cosh"), (3, 2)),
    "inverse": (named("arcsin arccos arctan arcsinh arccosh arctanh"), (3, 2)),
    "powers": (lambda xp, z, w: [z**w, z**-0.5, 1 / z], (3, 2), (1, 2)),
    "sign": (lambda xp, z: [T.sgn(z) if xp is T else z / abs(z)], (3, 2)),
    "statistics": (lambda xp, z: [z.mean(0), z.var(1), z.std(), z.cumprod(1)], (3, 2)),
}


@pytest.mark.parametrize("name", [name for name in DIFFERENTIATED if name not in ("casts", "orders")])
def test_gradients(name):
    """Each complex input is two real ones, and so is each output, so that finite differences can check two orders."""
    formula, *shapes = DIFFERENTIATED[name]

    def in_parts(xp, join):
        def wrapped(*parts):
            results = formula(xp, *map(join, parts[::2], parts[1::2]))
            return [part(result) for result in results for part in (xp.real, xp.imag)]

        return wrapped

    inputs = [rand(*shape, seed=k + part) for k, shape in enumerate(shapes) for part in (0, 10)]
    build = in_parts(T, T.complex)
    check_reference(Case(name, build, in_parts(np, lambda x, y: x + 1j * y), inputs, 2, None, False, None))


# Each is rewritten or made stable for real numbers, by an identity that is false across a branch cut.
REAL_IDENTITIES = [
    "log(exp(z))", "exp(log(z))", "sqrt(z**2)", "sqrt(z * z)", "sqrt(z)**2", "abs(z)**2", "abs(z * z)", "abs(-z)",
    "log(z * w)", "log(z / w)", "log(z**2)", "log(exp(z) * w)", "log(exp(z) + exp(w))", "log(1 + exp(z))",
    "log(exp(z).sum())", "log(z.prod())", "log(sqrt(z))", "log(cosh(z))", "1 / (1 + exp(-z))", "exp(z) / exp(z).sum()",
    "log(exp(z) / exp(z).sum())", "(z**2)**0.5", "(z**3)**w", "exp(z)**w", "sqrt(exp(z))", "z**0.5", "z**-0.5", "z**-2",
    "z**3", "z / abs(z)", "abs(z) / z", "abs(exp(z))", "log(abs(exp(z)))", "exp(z) - 1", "1 - exp(z)", "log(1 + z)",
    "log(1 - z)", "1 - cos(z)", "1 - tanh(z)**2", "sqrt(z * z + w * w)", "sqrt(1 + z) - 1", "z * conj(z)",
    "log(1 + abs(z))", "log(exp(abs(z)) + exp(real(w)))", "log(exp(real(z)) * w)", "sqrt(-real(z) + 0j)", "z * 1j / 1j",
    "maximum(z, w)", "log(real(z) * (1 + 0j))", "exp(real(z) + 0j) / (1 + exp(real(z)))", "(z * real(w)).sum()",
]  # fmt: skip


@pytest.mark.parametrize("formula", REAL_IDENTITIES)
def test_rewrites_for_real_numbers_leave_complex_ones_alone(formula):
    def cost(xp, z, w):
        value = eval(formula, {**vars(xp), "abs": abs, "z": z, "w": w})
        return value, (2 * xp.real(value) + xp.imag(value)).sum()

    def with_gradient(z, w):
        value, total = cost(T, z, w)
        return [value, sg.grad(total, z)]

    z, w, move = (numbers(12, seed=seed) * scale for seed, scale in ((0, 5), (1, 4), (2, 1e-6)))
    value, gradient = run(with_gradient, z, w, mode=sg.Mode("py", "fast_run"))
    np.testing.assert_allclose(value, cost(np, z, w)[0], 1e-9)
    change = cost(np, z + move, w)[1] - cost(np, z - move, w)[1]
    np.testing.assert_allclose((gradient * move).real.sum() * 2, change, 1e-4, 1e-12)


LINEAR_ALGEBRA = {
    "solve": (lambda a, h: slinalg.solve(a, h), np.linalg.solve),
    "triangular": (lambda a, h: slinalg.solve_lower_triangular(a, h), lambda a, h: np.linalg.solve(np.tril(a), h)),
    "inverse": (lambda a, h: nlinalg.matrix_inverse(a), lambda a, h: np.linalg.inv(a)),
    "times an inverse": (lambda a, h: T.dot(h, nlinalg.matrix_inverse(a)), lambda a, h: h @ np.linalg.inv(a)),
    "det": (lambda a, h: nlinalg.det(a), lambda a, h: np.linalg.det(a)),
    "log of det": (lambda a, h: T.log(nlinalg.det(a)), lambda a, h: np.log(np.linalg.det(a))),
    "log of its size": (lambda a, h: T.log(abs(nlinalg.det(a))), lambda a, h: np.linalg.slogdet(a)[1]),
    "cholesky": (lambda a, h: slinalg.cholesky(h), lambda a, h: np.linalg.cholesky(h)),
    "upper cholesky": (lambda a, h: slinalg.Cholesky(lower=False)(h), lambda a, h: np.linalg.cholesky(h, upper=True)),
    "eigh": (lambda a, h: nlinalg.eigh(h)[0], lambda a, h: np.linalg.eigvalsh(h)),
    "svd": (lambda a, h: nlinalg.svd(a, compute_uv=False), lambda a, h: np.linalg.svd(a, compute_uv=False)),
    "qr": (lambda a, h: abs(nlinalg.qr(a)[1]), lambda a, h: abs(np.linalg.qr(a)[1])),
    "pinv": (lambda a, h: nlinalg.pinv(a[:3]), lambda a, h: np.linalg.pinv(a[:3])),
    "expm": (lambda a, h: slinalg.expm(a), lambda a, h: scipy.linalg.expm(a)),
    "norm": (lambda a, h: np.linalg.norm(a), lambda a, h: np.linalg.norm(a)),
    "trace": (lambda a, h: nlinalg.trace(a @ h), lambda a, h: np.trace(a @ h)),
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra_is_right_and_so_is_any_gradient_that_it_gives(name):
    def with_hermitian(function, a):
        return function(a, a @ a.conj().T + np.eye(4))

    build, reference = LINEAR_ALGEBRA[name]
    given = numbers(4, 4)
    a = T.zmatrix("a")
    value = with_hermitian(build, a)
    np.testing.assert_allclose(value.eval({a: given}), with_hermitian(reference, given), 1e-9, 1e-12)
    weight = 2 - 1j
    try:
        gradient = sg.grad(T.real(value * weight).sum(), a)
    except sg.gradient.NullTypeGradError:
        return
    move = numbers(4, 4, seed=1) * 1e-6
    change = with_hermitian(reference, given + move) - with_hermitian(reference, given - move)
    slope = (sg.function([a], gradient, mode=sg.Mode("py", "fast_run"))(given) * move).real.sum()
    np.testing.assert_allclose(2 * slope, (change * weight).real.sum(), 1e-5)
