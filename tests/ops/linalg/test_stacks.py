"""Solves, factors and determinants of stacks, on both sides of the choice between our kernels and a library."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import leaves
from symgraph.tensor import nlinalg, slinalg
from tests.helpers import op_names, rand, run, same
from tests.ops.linalg.test_degenerate import SINGULAR, by_minors, slope_by_minors, two_derivatives

REFERENCE = sg.Mode("py", None)
MODES = [None, REFERENCE]
# Counts and sides: too few for the lanes, a last block that overlaps, several shares, too large, and nothing at all.
SIZES = [(1, 3), (3, 2), (21, 1), (21, 5), (16, 17), (2, 49), (0, 3), (17, 0)]


def turned(x):
    return x.swapaxes(-1, -2)


def general(*shape, dtype="float64"):
    """Well conditioned matrices that each need other pivots."""
    *batch, n = shape
    rng = np.random.default_rng(n)
    rows = rng.random((*batch, n)).argsort(-1)
    return (rng.normal(size=(*batch, n, n)) / (n + 1) + 2 * np.eye(n)[rows]).astype(dtype)


def definite(*shape, dtype="float64"):
    x = general(*shape, dtype=dtype)
    return x @ turned(x)


def stacks(*ranks, dtype="float64"):
    return [T.tensor(dtype, [False] * rank) for rank in ranks]


def test_one_function_serves_every_size(device):
    check_every_size("float64")


def test_float32_has_twice_the_lanes():
    check_every_size("float32")


def check_every_size(dtype):
    a, s, b = stacks(3, 3, 3, dtype=dtype)
    outputs = [slinalg.solve(a, b), slinalg.solve(turned(a), b), nlinalg.matrix_inverse(a), *nlinalg.slogdet(a)]
    outputs += [slinalg.cholesky(s), slinalg.Cholesky(lower=False)(s)]
    outputs += [slinalg.solve_lower_triangular(s, b), slinalg.solve_upper_triangular(s, b)]
    f = sg.function([a, s, b], outputs)
    assert len(f.program.segments) == 1
    for (count, n), columns in zip(SIZES, [2, 1, 3, 2, 49, 1, 2, 2], strict=True):
        x, y, z = general(count, n, dtype=dtype), definite(count, n, dtype=dtype), rand(count, n, columns, dtype=dtype)
        want = [np.linalg.solve(x, z), np.linalg.solve(turned(x), z), np.linalg.inv(x), *np.linalg.slogdet(x)]
        want += [np.linalg.cholesky(y), np.linalg.cholesky(y, upper=True)]
        same(f(x, y, z), [*want, np.linalg.solve(np.tril(y), z), np.linalg.solve(np.triu(y), z)])


@pytest.mark.parametrize(("count", "n"), [(3001, 8), (40, 50), (1, 260), (2, 260), (7, 260)])
def test_threads_share_a_stack(count, n):
    a, s, b = general(count, n), definite(count, n), rand(count, n, 20)

    def build(a, s, b):
        return [slinalg.solve(a, b), slinalg.cholesky(s), slinalg.solve_lower_triangular(s, b)]

    with sg.change_flags(threads=3):
        same(run(build, a, s, b), [np.linalg.solve(a, b), np.linalg.cholesky(s), np.linalg.solve(np.tril(s), b)])


@pytest.mark.parametrize(
    ("batch", "shape"),
    [
        ((), (9, 3, 2)),
        ((9,), (3,)),
        ((9,), (3, 2)),
        ((2, 9), (9, 3, 2)),
        ((9, 1), (1, 4, 3, 1)),
        ((1, 9), (2, 9, 3, 2)),
    ],
    ids=str,
)
def test_batch_axes_broadcast(batch, shape):
    values = [general(*batch, 3) + 3 * np.eye(3), rand(*shape)]
    inputs = [T.tensor("float64", [size == 1 for size in x.shape]) for x in values]

    def build(a, b):
        return [slinalg.solve(a, b), slinalg.solve_upper_triangular(a, b)]

    def cost(a, b):
        return (np.linalg.solve(a, b) ** 2).sum() + (np.linalg.solve(np.triu(a), b) ** 2).sum()

    x, y = build(*inputs)
    *got, a_grad, b_grad = sg.function(inputs, [x, y, *sg.grad((x**2).sum() + (y**2).sum(), inputs)])(*values)
    a, b = values
    same(got, [np.linalg.solve(a, b), np.linalg.solve(np.triu(a), b)])
    u, v = 1e-6 * rand(*a.shape, seed=1), 1e-6 * rand(*b.shape, seed=2)
    slope = (np.asarray(a_grad) * u).sum() + (np.asarray(b_grad) * v).sum()
    assert np.isclose(2 * slope, cost(a + u, b + v) - cost(a - u, b - v), rtol=1e-6, atol=0)


def test_views_of_stacks(device):
    x = general(2, 18, 8) + 4 * np.eye(8)
    views = [lambda x: x[1, ::-2, ::2, ::2], lambda x: x.swapaxes(0, 1)[..., ::-1, ::-1], lambda x: x[:, 3, 1:, 1:]]
    got = run(lambda a: [nlinalg.matrix_inverse(view(a)) for view in views], np.asfortranarray(x))
    same(got, [np.linalg.inv(view(x)) for view in views])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda a: slinalg.solve(a, a), "singular"),
        (lambda a: slinalg.solve_lower_triangular(a, a), "singular"),
        (slinalg.cholesky, "not positive definite"),
    ],
)
def test_the_first_bad_matrix_is_named(device, mode, build, fault):
    for batch, bad, named in [
        ((3,), [1, 2], "1"),
        ((21,), [17, 20], "17"),
        ((4, 5), [13, 15], r"\(2, 3\)"),
        ((2, 2, 3), [7], "7"),
    ]:
        [a] = stacks(len(batch) + 2)
        x = definite(*batch, 3)
        x.reshape(-1, 3, 3)[bad, 1] = 0
        with pytest.raises(LinAlgError, match=f"matrix {named} of the (flattened )?stack is {fault}"):
            sg.function([a], build(a), mode)(x)


@pytest.mark.parametrize("mode", MODES)
def test_a_failure_can_be_nan_and_then_costs_nothing_unless_it_is_used(device, mode):
    a, b = stacks(3, 3)
    ops = [slinalg.Solve(on_error="nan"), slinalg.Solve("lower_triangular", on_error="nan")]
    results = [*(op(a, b) for op in ops), nlinalg.MatrixInverse("nan")(a), slinalg.Cholesky(on_error="nan")(a)]
    cost = sum(x[1:].sum() for x in results) + nlinalg.slogdet(a)[1][1:].sum()
    f = sg.function([a, b], [*results, *sg.grad(cost, [a, b])], mode)
    for count in (3, 19):
        x, y = definite(count, 3), rand(count, 3, 2)
        regular = [np.asarray(each) for each in f(x, y)]
        same(regular[:3], [np.linalg.solve(x, y), np.linalg.solve(np.tril(x), y), np.linalg.inv(x)])
        x[0, 1] = x[2, 2] = 0
        for k, (got, want) in enumerate(zip(map(np.asarray, f(x, y)), regular, strict=True)):
            want = want.copy()
            want[0] = np.nan if k < len(results) else 0
            want[2] = np.nan
            same(got, want)


def test_nan_spreads_to_its_own_matrix_only(device):
    a, b = stacks(3, 3)
    f = sg.function([a, b], [slinalg.solve(a, b), nlinalg.det(a)])
    x, y = general(18, 3), rand(18, 3, 1)
    x[0] = np.eye(3)  # its NaN has only zeros to compete with as a pivot
    for k, (i, j) in enumerate(np.ndindex(3, 3)):
        x[2 * k, i, j] = np.nan
    solutions, determinants = map(np.asarray, f(x, y))
    assert np.isnan(solutions[::2]).any((1, 2)).all() and np.isnan(determinants[::2]).all()
    same([solutions[1::2], determinants[1::2]], [np.linalg.solve(x[1::2], y[1::2]), np.linalg.det(x[1::2])])


@pytest.mark.parametrize("mode", [None, sg.Mode("py", "fast_run")])
def test_determinants_of_a_stack_with_singular_matrices(device, mode):
    a, direction = stacks(3, 3)
    f = sg.function([a, direction], two_derivatives(lambda a: nlinalg.det(a).sum())(a, direction), mode)
    singular = [x for x in map(np.array, SINGULAR) if len(x) == 3]
    for x in general(3, 3), np.array(singular), np.array([*singular, *general(7, 3)]):
        along = rand(*x.shape)
        same(f(x, along), [list(map(by_minors, x)), list(map(slope_by_minors, x, along))], rtol=1e-9)


@pytest.mark.parametrize("mode", MODES)
def test_bad_shapes_name_the_argument_and_both_sizes(mode):
    a, b = stacks(3, 3)
    f = sg.function([a, b], slinalg.solve(a, b), mode)
    with pytest.raises(LinAlgError, match=r"\(5, 2, 3\): a has 2 rows and 3 columns"):
        f(np.ones((5, 2, 3)), np.ones((5, 2, 1)))
    with pytest.raises(ValueError, match="a has 2 rows, and b 3"):
        f(np.ones((5, 2, 2)), np.ones((5, 3, 1)))
    with pytest.raises(ValueError, match=r"batch axes of a of shape \(5, 2, 2\).* b of shape \(4, 2, 1\): 5 is not 4"):
        f(np.ones((5, 2, 2)), np.ones((4, 2, 1)))
    with pytest.raises(ValueError, match="5 is not 4"):
        slinalg.solve(T.tensor("float64", shape=(5, 2, 2)), T.tensor("float64", shape=(4, 2, 1)))


def test_determinants_of_two_rows(device):
    """They skip the factorisation, which is still there for an op that comes before or after."""
    [a] = stacks(3)
    edges = [
        [[1, 2], [2, 4]],
        np.zeros((2, 2)),
        np.full((2, 2), 1e200),
        [[0, 1e200], [1e-200, 0]],
        [[0, np.nan], [1, 1]],
    ]
    x = np.array([*edges, *general(4, 2)])
    same(run(nlinalg.det, x), [0, 0, 0, -1, np.nan, *np.linalg.det(x[5:])])
    outputs = [nlinalg.det(a), nlinalg.slogdet(turned(a))[1]]
    for order in (1, -1):
        f = sg.function([a], outputs[::order])
        for x in general(9, 2), general(9, 3):
            same(f(x)[::order], [np.linalg.det(x), np.linalg.slogdet(x)[1]])


def factored(f):
    """The shape of what each LU factorisation in a function is given."""
    steps = leaves(f.program.thunks[0].code.steps)
    return [step.routine.a.shape for step in steps if isinstance(step, Call) and step.name == "getrf"]


def test_a_stack_is_factored_once():
    a, b = stacks(4, 4)
    cost = (slinalg.solve(a, b) * slinalg.solve(turned(a), b)).sum() + T.log(nlinalg.det(a)).sum()
    with sg.change_flags(device="cpu"):
        f = sg.function([a, b], [cost, *sg.grad(cost, [a, b])])
    assert len(factored(f)) == 1 and "Det" not in op_names(f)


def test_a_shared_matrix_is_factored_once():
    a, b = stacks(2, 4)
    cost = (slinalg.solve(a, b) ** 2).sum() + nlinalg.det(a)
    with sg.change_flags(device="cpu"):
        [shape] = factored(sg.function([a, b], [cost, *sg.grad(cost, [a, b])]))
    assert shape[0] == 1


def test_stacks_inside_a_scan(device):
    def build(matrices, start):
        states = sg.scan(lambda a, x: slinalg.solve(slinalg.cholesky(a), x), matrices, [start])[0]
        return [states[-1], sg.grad(states[-1].sum(), start)]

    for count in (2, 9):
        matrices, start = definite(3, count, 4), rand(count, 4, 1)
        first, second, third = np.linalg.inv(np.linalg.cholesky(matrices))
        product = third @ second @ first
        same(run(build, matrices, start), [product @ start, product.sum(1)[..., None]])


@pytest.mark.parametrize(
    ("product", "batch", "shape", "becomes_solve"),
    [
        (lambda inverse, b: inverse @ b, (5,), (5, 3, 2), True),
        (lambda inverse, b: turned(inverse) @ b, (5,), (5, 3, 2), True),
        (lambda inverse, b: b @ inverse, (5,), (5, 2, 3), True),
        (lambda inverse, b: inverse @ b, (5,), (3,), True),
        (lambda inverse, b: inverse @ b, (5,), (3, 2), True),
        (lambda inverse, b: inverse @ b, (2, 5), (2, 5, 3, 2), True),
        (lambda inverse, b: inverse @ b, (), (5, 3, 2), True),
        (lambda inverse, b: b @ inverse, (5,), (2, 3), True),
        (lambda inverse, b: inverse.swapaxes(0, 1) @ b, (3,), (3, 3, 2), False),
        (lambda inverse, b: inverse.reshape((6, 6)) @ b, (4,), (6, 2), False),
        (lambda inverse, b: inverse.reshape((1, 6, 6)) @ b, (4,), (6,), False),
    ],
)
def test_a_product_with_whole_inverses_becomes_a_solve(product, batch, shape, becomes_solve):
    x, y = general(*batch, 3), rand(*shape)
    a, b = stacks(x.ndim, y.ndim)
    f = sg.function([a, b], product(nlinalg.matrix_inverse(a), b))
    same(f(x, y), product(np.linalg.inv(x), y))
    assert ("MatrixInverse" not in op_names(f)) == becomes_solve


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize(("batch", "shape"), [((), (3,)), ((), (3, 3)), ((3,), (3,)), ((), (3, 3, 2)), ((3,), (3, 2))])
def test_vmap_keeps_the_rule_for_vectors(in_axes, batch, shape):
    """All sizes are equal, so that only the values can show which axis was taken for which."""
    x, y = general(3, *batch, 3), rand(3, *shape)
    want = [np.linalg.solve(x[k if in_axes[0] == 0 else 0], y[k if in_axes[1] == 0 else 0]) for k in range(3)]
    values = [value if axis == 0 else value[0] for value, axis in zip((x, y), in_axes, strict=True)]
    inputs = stacks(*[value.ndim for value in values])
    f = sg.function(inputs, sg.vmap(slinalg.solve, in_axes)(*inputs), REFERENCE)
    same(f(*values), want)
    assert "Scan" not in op_names(f)


def test_gradients_for_each_example_factor_a_shared_matrix_once():
    a, b = stacks(2, 2)
    gradients = sg.vmap(lambda row: sg.grad(slinalg.solve(a, row).sum() + nlinalg.slogdet(a)[1], a))(b)
    with sg.change_flags(device="cpu"):
        f = sg.function([a, b], gradients)
    [shape] = factored(f)
    assert shape[0] == 1
    x, y = general(3), rand(5, 3)
    inverse = np.linalg.inv(x)
    same(f(x, y), [inverse.T - np.outer(inverse.sum(0), inverse @ row) for row in y])
