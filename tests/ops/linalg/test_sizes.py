"""The sizes in the types of linear algebra, against those of NumPy's and SciPy's results."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg

import symgraph.tensor as T
from symgraph.tensor import fft, nlinalg, slinalg


def sized(*shape):
    return T.tensor("float64", shape=shape)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


CASES = {
    "solve": (slinalg.solve, np.linalg.solve, [(4, 4), (4, 2)]),
    "triangular": (slinalg.solve_upper_triangular, scipy.linalg.solve_triangular, [(4, 4), (4,)]),
    "cholesky": (slinalg.cholesky, np.linalg.cholesky, [(4, 4)]),
    "inverse": (nlinalg.matrix_inverse, np.linalg.inv, [(4, 4)]),
    "eig": (nlinalg.eig, np.linalg.eig, [(4, 4)]),
    "eigh": (nlinalg.eigh, np.linalg.eigh, [(4, 4)]),
    "eigvalsh": (slinalg.eigvalsh, scipy.linalg.eigvalsh, [(4, 4), (4, 4)]),
    "expm": (slinalg.expm, scipy.linalg.expm, [(4, 4)]),
    "pinv": (nlinalg.pinv, np.linalg.pinv, [(5, 3)]),
    "kron": (slinalg.kron, np.kron, [(5, 3), (2, 4)]),
    "power": (partial(nlinalg.matrix_power, n=0), partial(np.linalg.matrix_power, n=0), [(4, 4)]),
    "rfft": (fft.rfft, lambda x: pairs(np.fft.rfft(x)), [(3, 9)]),
    "irfft": (lambda x: fft.irfft(fft.rfft(x)), lambda x: np.fft.irfft(np.fft.rfft(x)), [(3, 9)]),
}
for shape in [(5, 3), (3, 5)]:
    for mode in ["reduced", "complete", "raw", "r"]:
        CASES[f"qr {mode} {shape}"] = partial(nlinalg.qr, mode=mode), partial(np.linalg.qr, mode=mode), [shape]
    for options in [{}, {"full_matrices": False}, {"compute_uv": False}]:
        CASES[f"svd {options} {shape}"] = partial(nlinalg.svd, **options), partial(np.linalg.svd, **options), [shape]


@pytest.mark.parametrize("name", CASES)
def test_sizes_are_those_of_numpy(name):
    ours, theirs, shapes = CASES[name]
    results = listed(ours(*[sized(*shape) for shape in shapes]))
    expected = listed(theirs(*[np.eye(*shape) if len(shape) == 2 else np.ones(shape) for shape in shapes]))
    assert [result.type.shape for result in results] == [value.shape for value in expected]


def test_the_number_of_residuals_depends_on_the_data():
    results = nlinalg.lstsq()(sized(5, 3), sized(5, 2))
    assert [result.type.shape for result in results] == [(3, 2), (None,), (), (3,)]


def test_one_side_of_a_square_tells_the_other():
    assert slinalg.cholesky(sized(None, 4)).type.shape == (4, 4)
    assert slinalg.solve(sized(None, 4), T.dmatrix()).type.shape == (4, None)


@pytest.mark.parametrize(
    "op", [slinalg.cholesky, slinalg.expm, slinalg.eigvalsh, nlinalg.det, nlinalg.slogdet, nlinalg.eigh, nlinalg.eig]
)
def test_a_matrix_that_is_not_square_is_refused_at_once(op):
    with pytest.raises(np.linalg.LinAlgError, match=r"square matrix, but the shape is \(3, 4\)"):
        op(sized(3, 4))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: slinalg.solve(sized(4, 4), sized(3)), r"right-hand side of shape \(3,\)"),
        (lambda: slinalg.eigvalsh(sized(4, 4), sized(3, 3)), "wrong b dimensions"),
        (lambda: nlinalg.lstsq()(sized(5, 3), sized(4)), "Incompatible dimensions"),
        (lambda: fft.irfft(sized(2, 5, 3)), "a real and an imaginary part"),
        (lambda: fft.rfft_op(sized(2, 5), [0]), r"lengths of at least 1, got \[0\]"),
    ],
)
def test_sizes_that_do_not_fit_are_refused_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build()
