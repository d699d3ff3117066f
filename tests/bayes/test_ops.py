"""Each rule against PyTensor's own `perform`, and what callers of `pytensor.function` rely on."""

import pickle
from importlib import metadata

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.conditional.op import ifelse
from pytensor.graph import Apply, Op
from pytensor.raise_op import Assert
from pytensor.scan import until
from pytensor.tensor.signal import convolve1d

from symgraph.pytensor import FallbackWarning, UntestedVersionWarning, versions
from symgraph.pytensor.scalars import FUNCTIONS
from tests.bayes.oracle import check, natively

rng = np.random.default_rng(0)
x, y = pt.dvectors("x", "y")
m = pt.dmatrix("m")
n = pt.lscalar("n")
at = pt.lvector("at")


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


def definite(*shape):
    root = rng.normal(size=(*shape, shape[-1]))
    return root @ root.swapaxes(-1, -2) + np.eye(shape[-1])


def test_every_scalar_function():
    known = {type(op): op for module in (ps.basic, ps.math) for op in vars(module).values()}
    bits = (ps.AND, ps.OR, ps.XOR, ps.Invert)
    outputs = [pt.polygamma(2, x), pt.ive(0, x), pt.ive(1, -x), pt.ndtri_exp(-(x**4)), pt.exp(at.astype("int16"))]
    for kind in FUNCTIONS:
        if isinstance(kind, str) or kind in (ps.math.PolyGamma, ps.math.Ive):
            continue
        op = known[kind]
        operands = [at, at + 3] if kind in bits else [x, y, x / 9]
        outputs.append(pt.elemwise.Elemwise(op)(*operands[: op.nin if op.nin > 0 else 2]))
    check([x, y, at], outputs, ([0.25, 0.5, 2.5, 7.0], [1.5, 0.5, 0.3, 4.0], [1, 2, 5, -6]))


def test_scalars_and_composites():
    a, b = ps.float64("a"), ps.float64("b")
    both = pt.elemwise.Elemwise(ps.Composite([a, b], [ps.exp(a) * b, b + 1]))
    check([m, y], both(m, y), (rng.normal(size=(2, 3)), rng.normal(size=3)))
    result = natively(pytensor.function, [a, b], a * b)(2.0, 3.0)
    assert (type(result), result) == (np.float64, 6)


def test_gradients_that_loop_for_each_element():
    z = pt.dvector("z")
    cost = (pt.gammainc(x, y) + pt.gammaincc(y, x) * 2 + pt.betainc(x, y, z)).sum()
    by_row = pt.vectorize(lambda row: pt.grad(pt.gammainc(row, y).sum(), row), "(n)->(n)")(m)
    check([m, y], [by_row], ([[0.5, 3], [7, 2]], [0.1, 9]))
    check([x, y, z], pt.grad(cost, [x, y, z]), ([0.5, 3, 40, 2], [0.1, 9, 35, 2], [0.2, 0.9, 0.5, 0.01]), ([], [], []))


def test_arrays():
    outputs = [
        *[m.T, m.reshape((-1, 2)), m.shape, pt.alloc(x, n, x.shape[0]), pt.arange(1, n, 2), pt.eye(n, 4, 1)],
        *[pt.stack([n, x[0]]), pt.join(1, m, m), *pt.split(x, [1, n], n_splits=2), pt.diagonal(m, 1), pt.diag(x)],
        *[*pt.nonzero(m > 0), m.argmax(0), m.argmax(), m @ x, pt.sort(m, 0), pt.argsort(x), m.cumsum(1), x.cumprod()],
        *[pt.repeat(x, abs(at)), pt.repeat(m, 2, 0), pt.bartlett(n), pt.fill_diagonal(m, 3), pt.unique(at)],
        *[pt.extra_ops.fill_diagonal_offset(m, 3, 1), pt.searchsorted(pt.sort(x), m), pt.specify_shape(m, (None, 4))],
        *[*pt.unravel_index(abs(at), (2, 3)), pt.ravel_multi_index((at, at), (2, 3), "wrap"), pt.tril(m)],
        *[m.sum(0), m.prod(), m.max(1), m.min(), (m > 0).all(0), (m > 0).any(), m.var(1), (m > 0).sum()],
        *[pt.grad(pt.maximum(m, 0).prod(0).sum(), m), pt.special.softmax(m, 0), pt.special.log_softmax(m, 1)],
        *[pt.logsumexp(m, 1), pt.logsumexp(m[:, : n - 3], 1), pt.pad(m, 1, "edge"), pt.einsum("ij,j,k->ki", m, x, x)],
        *[convolve1d(x, x[:2], "valid"), convolve1d(m, x), pt.grad(convolve1d(x, m[0, :n], "valid").prod(), x)],
    ]
    check([x, m, n, at], outputs, (rng.normal(size=4), rng.normal(size=(3, 4)), 3, [2, 0, -1, 2]))


def test_indexing():
    parts = [m[1], m[n:, ::-1], m[:, n], m[at], m[:, at], m[at, at], m[at[:, None], at], m[m > 0], m[:], m[at, 1:]]
    outputs = [*parts, *[part.inc(2.0) for part in parts], *[part.set(part * 2) for part in parts]]
    outputs += [m[at].inc(m[at], ignore_duplicates=True), m[1:].inc(m[0])]
    check([m, n, at], outputs, (rng.normal(size=(3, 4)), 1, [2, 0, -1]))


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_linear_algebra(batch):
    la = pt.linalg
    a = pt.tensor("a", shape=(*batch, None, None))
    b = pt.tensor("b", shape=(*[1, 3][: len(batch)], None, None))
    skewed = a + pt.triu(a[..., ::-1, :], 1) * 5
    root = la.cholesky(a)
    structures = "gen", "sym", "pos", "tridiagonal"  # each gets its own matrix, since PyTensor believes them all
    outputs = [
        *[la.solve(skewed * k, b, assume_a=kind, lower=True) for k, kind in enumerate(structures, 2)],
        *[root, la.cholesky(a, lower=False), la.cho_solve((root, True), x, b_ndim=1), la.inv(skewed), la.det(skewed)],
        *[la.solve_triangular(a, b, trans=1, unit_diagonal=True), *la.slogdet(skewed), la.expm(a / 9), a @ b],
        *[la.pinv(b), la.svd(b, compute_uv=False), abs(la.eigh(a)[1]), la.block_diag(a, b), *la.qr(b, mode="economic")],
        *[*la.lu_factor(skewed), *la.lu(skewed), *la.lu(skewed, permute_l=True), *la.lu(skewed, p_indices=True)],
        la.lu_solve(la.lu_factor(skewed), b),
        pt.grad(pt.log(pt.diagonal(root, 0, -2, -1)).sum() + la.solve(a, b).sum(), a),
    ]
    if not batch:
        outputs += [la.kron(a, b), abs(la.eigh(a, a @ a + 1)[1]), la.eigvalsh(a, a @ a + 1)]
    point = definite(*batch, 4), rng.normal(size=(*b.type.shape[:-2], 4, 2)), rng.normal(size=4)
    check([a, b, x], outputs, point, rtol=1e-7)


@pytest.mark.parametrize("rows", [2, 3])
def test_tiny_matrices(rows):
    la = pt.linalg
    a = pt.tensor("a", shape=(rows, rows))
    outputs = [la.cholesky(a), la.cholesky(a, lower=False), la.solve_triangular(a, a[0], lower=True)]
    outputs += [la.solve_triangular(a, m), la.solve_triangular(a, m, lower=True, unit_diagonal=True)]
    b = rng.normal(size=(rows, 21))
    singular = np.diag(np.arange(rows, dtype=float))
    check([a, m], outputs, (definite(rows) + np.tri(rows) / 9, b), (-definite(rows), b[:, :1]), (singular, b))


def test_bad_matrices_give_nan():
    la = pt.linalg
    outputs = [la.cholesky(m), la.solve(m, x), la.solve(m, x, assume_a="pos"), la.solve_triangular(m, x), la.inv(m)]
    results = natively(pytensor.function, [m, x], outputs)(np.diag([1.0, 0]), np.ones(2))
    assert all(np.isnan(result).all() for result in results)


def test_scans_and_their_gradients():
    taps = {"initial": y, "taps": [-3, -1]}
    long, short, mapped = scan(
        lambda e, old, new, s, w: (pt.tanh(old * w[0] + new * e), s * 0.5 + new, e * w), [x], [taps, y[0], None], [y]
    )
    nested = scan(lambda e: scan(lambda s: pt.sin(s + e), None, [e], n_steps=2)[-1], [x], go_backwards=True)
    cut = scan(lambda e, s: pt.cos(s * e), [x], [y[1]], truncate_gradient=2)
    picked = scan(lambda t, s, v: s * v[t] + v[pt.argmax(v * s)], [pt.arange(x.shape[0])], [y[2]], [x])
    cost = picked[-1] + (long**2).sum() + short[-1] + mapped[-2:].sum() + nested.prod() + cut.sum()
    outputs = [long[-2:], short, mapped, *pt.grad(cost, [x, y])]
    check([x, y], outputs, *[(rng.normal(size=length), rng.normal(size=3)) for length in (6, 2)])


def test_scans_that_stop_early():
    powers = scan(lambda s: (s * 2, until(s.sum() > 20)), None, [x], n_steps=n)
    check([x, n], [powers, pt.grad(powers[-1].sum(), x)], ([1.0, 2.0], 10), ([1.0, 2.0], 2))
    check([x, n], [powers[-1]], ([1.0, 2.0], 10), ([1.0, 2.0], 2))


def test_only_the_chosen_branch_runs():
    checked = Assert("must be positive")(x, n > 0)
    f = natively(pytensor.function, [x, n], ifelse(n > 0, checked * 2, x[1:]))
    assert (list(f([1.0, 2.0], 1)), list(f([1.0, 2.0], 0))) == ([2, 4], [2])
    with pytest.raises(AssertionError, match="must be positive"):
        natively(pytensor.function, [x, n], checked)([1.0], 0)


def test_shared_variables_pickles_and_copies(device):
    total = pytensor.shared(np.zeros(2))
    step = natively(pytensor.function, [x], [], updates={total: total + pt.exp(x)})
    step([0, 0])
    step.copy()([0, 1])
    np.testing.assert_allclose(total.get_value(), [2, 1 + np.e])
    f = natively(pytensor.function, [x], [x, x * 2])
    assert {segment.device.name == "cpu" for segment in f.vm.jit_fn.program.segments} == {device == "cpu"}
    value = np.ones(2)
    same, doubled = pickle.loads(pickle.dumps(f))(value)
    assert not np.shares_memory(same, value) and list(doubled) == [2, 2]
    assert natively(pytensor.function, [x], [], on_unused_input="ignore")(value) == []


def test_seeded_draws_are_pytensors():
    def draws(mode):
        state = pytensor.shared(np.random.default_rng(3))
        after, first = pt.random.normal(2.0, size=3, rng=state, return_next_rng=True)

        def step(level, state):
            after, value = pt.random.laplace(level, rng=state, return_next_rng=True)
            return value, after

        walk, last = scan(step, None, [first, after], n_steps=4)
        f = pytensor.function([], walk, updates={state: last}, mode=mode)
        return [f(), f()]

    np.testing.assert_array_equal(draws("SYMGRAPH"), draws("FAST_COMPILE"))


class Doubled(Op):
    __props__ = ()
    gufunc_signature = "(n)->(n)"

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * 2


def test_other_ops_run_in_python_with_a_warning():
    outputs = [Doubled()(x + 1), pt.vectorize(Doubled())(m), pt.owens_t(x, 1.0)]
    with pytest.warns(FallbackWarning) as caught:
        f = pytensor.function([x, m], outputs, mode="SYMGRAPH")
    assert sorted("Doubled" in str(each.message) for each in caught) == [False, True, True]
    for found, expected in zip(f([0.0], [[1.0], [2.0]]), [[2], [[2], [4]], [1 / 8]], strict=True):
        np.testing.assert_allclose(found, expected)


def test_an_untested_version_is_named(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda package: "9.1.0")
    with pytest.warns(UntestedVersionWarning, match="9.1.0"), pytest.raises(ImportError, match="tested with pymc"):
        with versions.importing("pymc"):
            raise AttributeError("a hook has gone")
