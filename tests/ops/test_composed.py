"""The functions that are built from other ops: their arguments and their errors, against NumPy."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import extra_ops as E
from tests.helpers import rand, run, same

V, M, CUBE = rand(4), rand(3, 4), rand(2, 3, 4)
INTS, PERMS = np.array([2, 0, 1, 1]), np.array([[1, 2, 3, 0], [3, 1, 0, 2], [0, 1, 3, 2]])

# Each works on NumPy and on symgraph alike.
ALIKE = {
    "repeat": (lambda m, x, n: [m.repeat(x, 2), x.repeat(n[0], -1), m.repeat(x, [3], 0), x.repeat(0, 1)], M, INTS),
    "tile": (lambda m, x, n: [m.tile(x, 2), m.tile(x, (n[0], 1, 3)), m.tile(x[0, 0], 3), m.tile(x, (0, 1))], M, INTS),
    "roll": (lambda m, x, n: [m.roll(x, 5), m.roll(x, -9, -1), m.roll(x, n[1], 0), m.roll(x[None], 1, 0)], M, INTS),
    "pad": (
        lambda m, x: [
            m.pad(x, 1, constant_values=7),
            m.pad(x, ((0, 0), (5, 1)), "reflect"),
            m.pad(x[:1], 2, "reflect"),
        ],
        M,
    ),
    "triangles": (lambda m, x: [m.tril(x), m.triu(x, 2), m.tri(3), m.tril(x[0, :1])], CUBE),
    "choose": (
        lambda m, a, x: [m.choose(a, [x[0], 5, x]), a.choose(x[:, 0]), m.choose(a - 4, x, mode="wrap")],
        INTS,
        M,
    ),
    "compress": (lambda m, a, x: [x.compress(a > 0, 1), x.compress(a)], INTS, M),
    "grids": (lambda m, n: [*m.mgrid[0 : n[0], 1:2:0.25], *m.ogrid[:3, 5:0:-2]], INTS),
    "unravel": (lambda m, a: [*m.unravel_index(a * 5, (3, 4)), *m.unravel_index(a * 5, (2, 3, 2), "F")], INTS),
    "ravel": (
        lambda m, a: [
            m.ravel_multi_index((a, a[::-1]), (3, 4), order="F"),
            m.ravel_multi_index((a + 2, -a), (3, 4), ("clip", "wrap")),
        ],
        INTS,
    ),
    "bincount": (lambda m, a: [m.bincount(a), m.bincount(a[:0]), m.bincount(a[:0], minlength=2)], INTS),
    "bartlett": (lambda m, n: [m.bartlett(k) for k in (n[1], n[2], n[0], 6, 7)], INTS),
    "methods": (lambda m, x: [x.trace(), x.trace(1), x.cumsum(0), x.conjugate(), m.flatnonzero(x > 0)], M),
    "take_along_axis": (lambda m, x, i: [m.take_along_axis(x, i, 1), m.take_along_axis(x[:1], i, -1)], M, PERMS),
}


@pytest.mark.parametrize("name", ALIKE)
def test_like_numpy(name):
    function, *values = ALIKE[name]
    same(run(lambda *xs: function(T, *xs), *values), function(np, *values))


def test_functions_that_numpy_lacks():
    def build(x, a, perms):
        return [
            *(x.norm(order, 1) for order in (0, 1, 2, 3, np.inf)),
            E.to_one_hot(a, 3),
            E.fill_diagonal_offset(x, 9, a[0] - 3),
            E.fill_diagonal(T.zeros((2, 2, 2)), 1),
            T.inverse_permutation(perms),
            T.permute_row_elements(x[0], perms, inverse=True),
            T.tile(x, a[2:] + 1, ndim=3),
            (x * (x > 0)).nonzero_values(),
            T.largest(x, 0, -x),
            T.ceil_intdiv(a - 1, 2),
            T.gammal(1, x + 1) + T.gammau(1, x + 1),
        ]

    wanted = [
        *(np.linalg.norm(M, order, 1) for order in (0, 1, 2, 3, np.inf)),
        np.eye(3)[INTS],
        np.where(np.eye(3, 4, -1), 9, M),
        [[[1, 0], [0, 0]], [[0, 0], [0, 1]]],
        np.argsort(PERMS),
        M[0][np.argsort(PERMS)],
        np.tile(M, (1, 2, 2)),
        M[M > 0],
        abs(M),
        np.ceil((INTS - 1) / 2),
        np.ones((3, 4)),
    ]
    same(run(build, M, INTS, PERMS), wanted)


@pytest.mark.parametrize(
    "build, error",
    [
        (lambda x, a: T.repeat(x, a - 1), ValueError),
        (lambda x, a: T.repeat(x, a[1:]), ValueError),
        (lambda x, a: T.repeat(x, -a[0]), ValueError),
        (lambda x, a: T.repeat(x, 1.5), TypeError),
        (lambda x, a: T.tile(x, a), ValueError),
        (lambda x, a: T.tile(x, a, ndim=2), ValueError),
        (lambda x, a: T.pad(x, -1), ValueError),
        (lambda x, a: T.pad(x, -a[0], "edge"), ValueError),
        (lambda x, a: T.pad(x, (1, 2, 3)), ValueError),
        (lambda x, a: T.pad(x[:0], 1, "wrap"), IndexError),
        (lambda x, a: T.choose(a - 1, x), ValueError),
        (lambda x, a: T.bincount(a - 1), ValueError),
        (lambda x, a: T.bincount(a, x[1:]), ValueError),
        (lambda x, a: E.to_one_hot(a, 2), IndexError),
        (lambda x, a: T.unravel_index(a, (1, 2)), ValueError),
        (lambda x, a: T.ravel_multi_index((a, a), (3, 3, 3)), ValueError),
        (lambda x, a: T.einsum("i,i", x, x[1:]), ValueError),
        (lambda x, a: T.einsum("ii", T.outer(x, x[1:])), ValueError),
        (lambda x, a: T.einsum("ij", x), ValueError),
        (lambda x, a: T.einsum("i->j", x), ValueError),
        (lambda x, a: T.einsum("i,i", x), ValueError),
        (lambda x, a: T.sort(x, 1), IndexError),
        (lambda x, a: T.cumsum(x, -2), IndexError),
    ],
)
def test_bad_arguments_raise(build, error):
    with pytest.raises(error):
        run(build, V, INTS)


@pytest.mark.parametrize(
    "subscripts",
    "ij,jk ji ii ii->i iij->ji ij-> i,j i,i->i ij,ij bij,bjk->bik abij,abkj->baik ...j,jk->k... ...i,...i i,,i "
    "ij,jk,kl,l ia,ja,ka->ijk ab,cd->ad".split(),
)
def test_einsum(subscripts):
    terms = subscripts.partition("->")[0].replace("...", "xy").split(",")
    values = [rand(*(2 + ord(label) % 3 for label in term), seed=k) for k, term in enumerate(terms)]
    same(run(lambda *xs: T.einsum(subscripts, *xs), *values, mode="FAST_COMPILE"), np.einsum(subscripts, *values))


def test_einsum_broadcasts_and_keeps_integer_dtypes():
    a, b = (M * 9).astype("int16"), (CUBE * 9).astype("int16")
    got = run(lambda a, b: T.einsum("...ij,...ij->...j", a[None], b), a, b)
    assert got.dtype == "int16"
    same(got, (a * b).sum(1))


def test_einsum_multiplies_the_vector_first():
    a, b, v = T.dmatrix(), T.dmatrix(), T.dvector()
    f = sg.function([a, b, v], T.einsum("ij,jk,k", a, b, v), mode="FAST_COMPILE")
    products = [node.outputs[0] for node in f.maker.fgraph.toposort() if isinstance(node.op, T.Dot)]
    assert [product.broadcastable.count(False) for product in products] == [1, 1]


def test_complex_values_beside_a_device(device):
    z = (M + 1j * M[::-1]).astype("complex64")
    got = run(lambda z, x: [T.real(z * x) * 2 + x, z.mean(), z.var(), T.complex_from_polar(x, x), z[z.real > 0]], z, M)
    same(got, [(z * M).real * 2 + M, z.mean(), z.var(), M * np.exp(1j * M), z[z.real > 0]], rtol=1e-5)
