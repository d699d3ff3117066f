"""Fourier transforms through cuFFT."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ops.linalg import fourier
from tests import cudasim
from tests.helpers import rand, same


@pytest.fixture
def resident(gpu):
    """Compiles a function of which no op may fall back on the host."""
    if not gpu.startswith("cuda"):
        pytest.skip("only CUDA has Fourier transforms")
    with sg.change_flags({"gpuarray.on_host_fallback": "raise"}):
        yield sg.function


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_each_kind_at_each_length(resident, dtype):
    def results(xp, z, n):
        real = [xp.rfft(z.real, n, 0), xp.ihfft(z.imag, n), xp.irfft(z, n), xp.hfft(z, n, 1, "ortho")]
        return [xp.fft(z, n), xp.ifft(z[:, ::-1], n, 1), *real]

    z, n = T.tensor3(dtype=dtype), T.lscalar()
    f = resident([z, n], results(fourier, z, n))
    assert sum(str(node.op).startswith("GpuFFT") for node in f.maker.fgraph.toposort()) == 6
    given = (rand(2, 3, 4) + 1j * rand(2, 3, 4, seed=1)).astype(dtype)
    tolerance = 100 * np.finfo(dtype).eps
    for length in (1, 2, 4, 4, 4, 3, 9):
        same(f(given, length), results(np.fft, given, length), rtol=tolerance)
    same(f(given[:0], 4), results(np.fft, given[:0], 4)[:2] + [np.zeros((3, 3, 4))] + results(np.fft, given[:0], 4)[3:])


def test_inputs_are_left_alone_wherever_they_start(resident):
    x, z = (sg.gpu.GpuArrayType(dtype, [False])() for dtype in ("float32", "complex64"))
    f = resident([x, z], [fourier.rfft(x), fourier.irfft(z)])
    signal, spectrum = rand(9, dtype="float32"), (rand(5) + 1j).astype("complex64")
    on_device = [sg.gpu.gpuarray.array(each) for each in (signal, spectrum)]
    for start in (0, 1, 1, 1):
        wanted = [np.fft.rfft(signal[start : start + 8]), np.fft.irfft(spectrum)]
        same(f(on_device[0][start : start + 8], on_device[1]), wanted, rtol=1e-5)
    assert (np.asarray(on_device[1]) == spectrum).all()


def test_four_axes_a_loop_and_a_gradient_are_one_graph(resident):
    x = T.tensor5(dtype="float64")
    energies, _ = sg.scan(lambda frame: (abs(fourier.fftn(frame)) ** 2).sum(), x)
    f = resident([x], [T.fft.irfft(T.fft.rfft(x)), sg.grad(energies.sum(), x)])
    given = rand(2, 2, 3, 2, 4)
    for _ in range(3):
        same(f(given), [given, 2 * given[0].size * given])  # by Parseval's theorem
    if cudasim.active():
        with cudasim.counting() as seen:
            f(given)
        assert (seen.graph_launches, seen.launches, seen.library_calls, seen.allocations) == (1, 0, 0, 0)
