"""The functions of numpy.fft, at lengths and layouts that take each of the CPU's ways."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.linalg import fourier
from tests.helpers import rand

# One element; odd and even radices; primes with no butterfly; lines that are folded, once and twice.
LENGTHS = [1, 2, 3, 4, 6, 8, 16, 30, 47, 49, 64, 94, 143, 250, 1009, 1024, 2018, 3375, 18432]


def numbers(*shape):
    return rand(*shape) + 1j * rand(*shape, seed=1)


def assert_accurate(got, wanted):
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted) <= 6 * np.finfo(got.dtype).eps * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_lengths_and_counts(dtype):
    def results(xp, z, n):
        return [xp.fft(z), xp.ifft(z, n), xp.rfft(z.real), xp.ihfft(z.imag, n), xp.irfft(z, n), xp.hfft(z, n)]

    z = T.matrix(dtype=dtype)
    n = T.lscalar()
    f = sg.function([z, n], results(fourier, z, n))
    assert len(f.program.thunks) == 1
    for length in LENGTHS:
        for count in (1, 19):
            given = numbers(count, length).astype(dtype)
            for got, wanted in zip(f(given, length), results(np.fft, given.astype("complex128"), length), strict=True):
                assert np.finfo(got.dtype).dtype == np.finfo(dtype).dtype
                assert_accurate(got, wanted)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_axes_strides_and_resizing(name):
    whole = numbers(3, 10, 14, 9)
    whole = whole.real if name == "rfft" else whole
    x = T.tensor4(dtype=whole.dtype.name)
    n = T.lscalar()

    def results(xp, x, n):
        views = [(x, 1), (x[0], 0), (x[1, ::-1, 1:], 2), (x[:, 2, 1::2], -2), (x[1, 1, :, 1], 0)]
        return [getattr(xp, name)(view, n, axis, "ortho") for view, axis in views]

    f = sg.function([x, n], results(fourier, x, n))
    for length in (6, 7, 20, 21):
        for got, wanted in zip(f(whole, length), results(np.fft, whole, length), strict=True):
            assert_accurate(got, wanted)


def test_lines_do_not_mix():
    x = T.fmatrix()
    given = rand(9, 32, dtype="float32")
    given[3, 5] = np.nan
    given[4] *= 1e30
    got = fourier.rfft(x).eval({x: given})
    assert np.isnan(got[3]).all()
    for row in (0, 2, 5, 8):
        assert_accurate(got[row], np.fft.rfft(given[row].astype("float64")))


def test_the_ends_of_a_half_spectrum_count_as_real():
    z = T.zvector()
    n = T.lscalar()
    f = sg.function([z, n], fourier.irfft(z, n))
    for length in (8, 9, 94, 200):
        given = numbers(length // 2 + 1)
        wanted = np.fft.irfft(given, length)
        given.imag[[0, -1] if length % 2 == 0 else 0] = 1e30
        assert_accurate(f(given, length), wanted)


def test_in_a_loop_with_changing_sizes():
    x = T.dtensor3()
    spectra, _ = sg.scan(lambda frame: fourier.irfft(fourier.rfft(frame) ** 2), x)
    f = sg.function([x], spectra)
    for count in range(1, 12):
        given = rand(3, count, 10)
        assert_accurate(f(given), np.fft.irfft(np.fft.rfft(given) ** 2))


def test_bad_arguments():
    x = T.dmatrix()
    with pytest.raises(ValueError, match="norm must be"):
        T.fft.fft(x, norm="no_norm")
    with pytest.raises(TypeError, match="expected real numbers"):
        T.fft.rfft2(T.zmatrix())
    with pytest.raises(np.exceptions.AxisError):
        T.fft.fft(x, axis=2)
    with pytest.raises(ValueError, match="1 lengths, but there are 2 axes"):
        T.fft.fft2(x, s=[3])
    with pytest.raises(ValueError, match="at least 1, but is 0"):
        T.fft.fft(x).eval({x: np.zeros((2, 0))})


def test_vmap():
    def results(x):
        return [fourier.rfft(x, 8, axis=0), fourier.ifft2(x), T.fft.irfft(T.fft.rfft(x) ** 2)]

    x = T.dmatrix()
    stack = T.dtensor3()
    given = rand(3, 5, 6)
    mapped = sg.function([stack], sg.vmap(results)(stack))
    assert not any("Scan" in type(node.op).__name__ for node in mapped.maker.fgraph.toposort())
    one_by_one = map(sg.function([x], results(x), mode=sg.Mode("py")), given)
    for got, wanted in zip(mapped(given), zip(*one_by_one, strict=True), strict=True):
        assert_accurate(got, np.array(wanted))
