"""Fourier transforms."""

from functools import partial

import numpy as np

from symgraph.tensor import fft
from tests.contract.row import Row
from tests.helpers import rand

row = partial(Row, special_values=False, gpu_gradients=0)  # where NaN and infinity spread depends on the algorithm


def forward(x, s=None, norm=None):
    spectrum = np.fft.rfftn(x, s, range(1, x.ndim), norm)
    return np.stack([spectrum.real, spectrum.imag], -1)


def backward(x, s, norm=None):
    return np.fft.irfftn(x[..., 0] + 1j * x[..., 1], s, range(1, x.ndim - 1), norm)


ROWS = [
    row("rfft-even", fft.rfft, forward, [rand(2, 6)], empty=[rand(0, 6)]),
    row("rfft-odd", partial(fft.rfft, norm="ortho"), partial(forward, norm="ortho"), [rand(2, 3, 5, dtype="float32")]),
    row("rfft-resized", partial(fft.rfft_op, s=[2, 8]), partial(forward, s=[2, 8]), [rand(2, 3, 5)]),
    row("irfft-even", fft.irfft, partial(backward, s=[3, 4]), [rand(2, 3, 3, 2)], empty=[rand(0, 3, 3, 2)]),
    row("irfft-odd", lambda x: fft.irfft(x, "ortho", True), lambda x: backward(x, [7], "ortho"), [rand(2, 4, 2)]),
    row("irfft-no_norm", lambda x: fft.irfft(x, "no_norm"), lambda x: 6 * backward(x, [6]), [rand(2, 4, 2)]),
    row("irfft-resized", partial(fft.irfft_op, s=[4, 3]), lambda x: 12 * backward(x, [4, 3]), [rand(2, 3, 4, 2)]),
]
