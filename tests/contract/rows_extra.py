"""Sorting, running totals, rearranging, special functions, and the ops that wrap others."""

import numpy as np
import scipy.special
import scipy.stats

import symgraph as sg
import symgraph.tensor as T
from symgraph import gradient
from symgraph.tensor import extra_ops
from tests.contract.row import Row
from tests.contract.rows_tensor import CUBE, M, N, V, both, zeros
from tests.helpers import rand

LONG, POSITIVE = rand(2, 300), M + 1.2
COMPLEX = M + 1j * rand(3, 4, seed=1)
COUNTS = np.array([2, 0, 3, 1])
MODES = ("constant", "edge", "wrap", "symmetric", "reflect")
SCIPY = {"tri_gamma": lambda x: scipy.special.polygamma(1, x)}


def special(names, *inputs, **options):
    return Row(
        names,
        lambda *xs: [getattr(T, name)(*xs) for name in names.split()],
        lambda *xs: [(SCIPY.get(name) or getattr(scipy.special, name))(*xs) for name in names.split()],
        inputs,
        **options,
    )


def top_three(x):
    order = np.argsort(x, 1)[:, :-4:-1]
    return np.take_along_axis(x, order, 1), order


def filled(x, value):
    np.fill_diagonal(x, value)
    return x


def from_graph(x, y):
    a, b = T.dmatrix(), T.dvector()
    return sg.OpFromGraph([a, b], [T.dot(a, b), T.exp(b)])(x, y)


@sg.as_op([T.dvector], [T.dvector], lambda node, shapes: shapes)
def halved(x):
    return x / 2


VIEWS = [gradient.zero_grad, gradient.disconnected_grad, gradient.undefined_grad]
VIEWS += [lambda x: gradient.grad_clip(x, 0, 1), lambda x: gradient.grad_scale(x, 2)]

ROWS = [
    both("cumsum", lambda m, x: [m.cumsum(x, 1), m.cumsum(x)], LONG, empty=[zeros(2, 0)]),
    both("cumprod", lambda m, x: m.cumprod(x, 0), 1 + LONG.T / 9, empty=[zeros(0, 2)]),
    both("cumprod with zeros", lambda m, x: m.cumprod(x, 0), np.array([[2.0, 0], [0, 0], [5, 3]])),
    both("0-d cumsum", lambda m, x: m.cumsum(x), 1.5),
    both("sort", lambda m, x: [m.sort(x, 1), m.argsort(x, 1)], LONG[:, :37], empty=[zeros(2, 0)]),
    Row("topk", lambda x: T.topk_and_argtopk(x, 3), top_three, [LONG[:, :37]]),
    both("searchsorted", lambda m, x, v: [m.searchsorted(m.sort(x), v, side) for side in ("left", "right")], V, V[1:]),
    Row("unique", extra_ops.Unique(True, True, True), lambda x: np.unique(x, True, True, True), [COUNTS // 2]),
    Row(
        "unique slices",
        extra_ops.Unique(True, True, True, axis=1),
        lambda x: np.unique(x, True, True, True, axis=1),
        [np.array([[[1, 0], [0, 2], [1, 0], [0, 2]], [[3, 3], [1, 1], [3, 3], [1, 0]]])],
        empty=[np.zeros((2, 0, 2), "int64")],
    ),
    both("repeat", lambda m, x, n: [m.repeat(x, 2, 0), m.repeat(x, n, 1)], M, COUNTS, empty=[M, 0 * COUNTS]),
    both("tile and roll", lambda m, x, n: [m.tile(x, (2, 1, n)), m.roll(x, -n, 1)], M, N(2), empty=[zeros(3, 0), 2]),
    both("pad", lambda m, x: [m.pad(x, (2, 9), mode) for mode in MODES], V),
    both("triangles", lambda m, x: [m.tril(x, 1), m.triu(x, -1), m.tri(3, 4, -1)], M, empty=[zeros(0, 4)]),
    Row("fill_diagonal", T.fill_diagonal, filled, [M, 2.0]),
    Row("diff", lambda x: extra_ops.diff(x, 2), lambda x: np.diff(x, 2), [M], empty=[zeros(3, 0)]),
    both("choose", lambda m, a, x: m.choose(a, x), COUNTS % 3, M),
    both("bincount", lambda m, x, w: [m.bincount(x, w), m.bincount(x, minlength=6)], COUNTS // 2, V),
    both("einsum", lambda m, a, b, v: m.einsum("bij,ik,j->kb", a, b, v), CUBE, M, V, special_values=False),
    special("erf erfc erfcx", M * 3, empty=[zeros(0, 4)]),
    special("erfinv", M * 0.95),
    special("erfcinv", M * 0.95 + 1),
    special("gamma gammaln psi tri_gamma", POSITIVE * 5),
    special("i0 i1 j0 j1", M * 9),
    Row(
        "functions of an order",
        lambda x: [function(2.5, x) for function in (T.gammainc, T.gammaincc, T.iv, T.jv)] + [T.chi2sf(x, 3)],
        lambda x: (
            [getattr(scipy.special, name)(2.5, x) for name in ("gammainc", "gammaincc", "iv", "jv")]
            + [scipy.stats.chi2.sf(x, 3)]
        ),
        [POSITIVE],
    ),
    Row(
        "xlogx",
        lambda x, y: [T.xlogx.xlogx(x), T.xlogx.xlogy0(x, y)],
        lambda x, y: [scipy.special.xlogy(x, x), scipy.special.xlogy(x, y)],
        [POSITIVE, POSITIVE[::-1]],
    ),
    both("complex", lambda m, z: [z * z.conj(), m.exp(z).sum(0), m.dot(z, z.T), abs(z), m.angle(z), z[::-1]], COMPLEX),
    Row(
        "through complex numbers",
        lambda x, y: [abs(z := T.exp(T.complex(x, y)) * x + 1j), z.real, T.imag(z.conj() * z * z), T.angle(z)],
        lambda x, y: [abs(z := np.exp(x + 1j * y) * x + 1j), z.real, np.imag(z.conj() * z * z), np.angle(z)],
        [M, POSITIVE],
        special_values=False,
    ),
    both("parts of a real number", lambda m, x: [x.real, x.imag, x.conj()], M),
    Row("view", sg.compile.view_op, np.copy, [M]),
    Row("Print", sg.printing.Print("seen"), np.copy, [V]),
    Row("views for gradients", lambda x: [view(x) for view in VIEWS], lambda x: [x] * len(VIEWS), [M], gradients=0),
    Row("shared ties", lambda x: T.max(x, 1, ties="share"), lambda x: x.max(1), [M]),
    Row("OpFromGraph", from_graph, lambda x, y: [x @ y, np.exp(y)], [M, V], empty=[zeros(0, 4), V]),
    Row("as_op", halved, lambda x: x / 2, [V], gradients=0),
]
