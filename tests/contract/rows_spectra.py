"""Decompositions of stacks."""

from functools import partial

import numpy as np
import scipy.linalg

from symgraph.tensor import linalg, nlinalg, slinalg
from tests.contract.row import Row
from tests.helpers import rand

SPREAD = rand(2, 3, 3) / 2 + np.diag([1.0, 3, 5])  # distinct real eigenvalues; each triangle is positive definite
INDEFINITE = SPREAD - 3.5 * np.eye(3)
TALL, WIDE = rand(2, 4, 2, seed=1), rand(2, 2, 3, seed=2)
CUTS = np.array([1e-9, 1e-8])

row = partial(Row, special_values=False, quick_gradients=0)
first_order = partial(row, gradients=1)


def signs(vectors):
    """These vectors have no two largest elements that are nearly as large."""
    if not vectors.shape[-2]:
        return 1
    return np.sign(np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2))


def eigh(x, UPLO):
    w, v = np.linalg.eigh(x, UPLO)
    return [w, v * signs(v)]


def svd(x):
    u, s, vt = np.linalg.svd(x, False)
    flips = signs(vt.mT if x.shape[-2] < x.shape[-1] else u)
    return [u * flips, s, vt * flips.mT]


def listed(function, **options):
    return lambda *inputs: list(function(*inputs, **options))


def pair(a, b):
    return np.array([scipy.linalg.eigvalsh(x, b) for x in a])


ROWS = [
    row("eigh", listed(linalg.eigh, UPLO="U"), partial(eigh, UPLO="U"), [SPREAD], empty=[np.zeros((2, 0, 0))]),
    first_order("eigvalsh", linalg.eigvalsh, np.linalg.eigvalsh, [SPREAD]),
    first_order("eigvalsh-pair", slinalg.eigvalsh, pair, [INDEFINITE, SPREAD[1]]),
    row("svd-tall", listed(linalg.svd, full_matrices=False), svd, [TALL], empty=[np.zeros((0, 4, 2))]),
    first_order("svd-wide", listed(nlinalg.svd, full_matrices=False), svd, [WIDE]),
    first_order("svdvals", linalg.svdvals, np.linalg.svdvals, [WIDE]),
    first_order("qr-tall", listed(linalg.qr), listed(np.linalg.qr), [TALL]),
    row("qr-wide", listed(linalg.qr, mode="complete"), listed(np.linalg.qr, mode="complete"), [WIDE]),
    first_order("pinv", lambda x: linalg.pinv(x, rtol=CUTS), partial(np.linalg.pinv, rtol=CUTS), [TALL]),
    first_order(
        "pinv-hermitian", partial(linalg.pinv, hermitian=True), partial(np.linalg.pinv, hermitian=True), [INDEFINITE]
    ),
    first_order("eig", nlinalg.eig, lambda x: [part.real for part in np.linalg.eig(x)], [SPREAD]),
    first_order("expm", slinalg.expm, scipy.linalg.expm, [SPREAD / 3]),
]
