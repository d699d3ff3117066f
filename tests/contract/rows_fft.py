"""Fourier transforms."""

from functools import partial

import numpy as np

import symgraph.tensor as T
from symgraph.ops.linalg import fourier
from symgraph.tensor import fft
from tests.contract.row import Row
from tests.helpers import rand

row = partial(Row, special_values=False, quick_gradients=0)  # where NaN and infinity spread depends on the algorithm


def forward(x, s=None, norm=None):
    spectrum = np.fft.rfftn(x, s, range(1, x.ndim), norm)
    return np.stack([spectrum.real, spectrum.imag], -1)


def backward(x, s, norm=None):
    return np.fft.irfftn(x[..., 0] + 1j * x[..., 1], s, range(1, x.ndim - 1), norm)


def like_numpy(name, formula, *shapes, dtype="float64", **options):
    """`formula` is given a module with the functions of numpy.fft, and a complex array that is made of parts."""

    def in_parts(module, join):
        return lambda x, y: [part for z in formula(module, join(x, y)) for part in (z.real, z.imag)]

    inputs, *empty = [[rand(*shape, seed=k, dtype=dtype) for k in range(2)] for shape in shapes]
    reference = in_parts(np.fft, lambda x, y: x + 1j * y)
    return row(name, in_parts(fourier, T.complex), reference, inputs, empty=empty[0] if empty else None, **options)


def one_axis(xp, z):
    return [xp.fft(z), xp.ifft(z, 4, norm="ortho"), xp.rfft(z.real, 8, norm="forward"), xp.irfft(z), xp.irfft(z, 5)]


def hermitian(xp, z):
    return [xp.hfft(z, axis=0), xp.hfft(z, 7, norm="ortho"), xp.ihfft(z.imag), xp.ihfft(z.imag, axis=0)]


def several_axes(xp, z):
    resized = [xp.ifftn(z, (3, 2), (2, 0)), xp.rfftn(z.real, (-1, 5), (0, 1), "ortho"), xp.irfftn(z, (2, 5), (1, 2))]
    return [xp.ifft2(xp.fftn(z)), xp.irfft2(xp.fft2(xp.rfft2(z.imag))), *resized]


def shifts(xp, z):
    return [xp.fftshift(z), xp.ifftshift(z, 1), z * xp.fftfreq(z.shape[1], 0.5), z[:, :3] * xp.rfftfreq(z.shape[1])]


ROWS = [
    like_numpy("one axis", one_axis, (2, 5), (0, 5)),
    like_numpy("hermitian", hermitian, (4, 3), dtype="float32", gradients=1),
    like_numpy("several axes", several_axes, (2, 3, 4), gradients=1),
    like_numpy("shifts", shifts, (4, 5), gradients=1),
    row("rfft-even", fft.rfft, forward, [rand(2, 6)], empty=[rand(0, 6)], quick_gradients=1),
    row("rfft-odd", partial(fft.rfft, norm="ortho"), partial(forward, norm="ortho"), [rand(2, 3, 5, dtype="float32")]),
    row("rfft-resized", partial(fft.rfft_op, s=[2, 8]), partial(forward, s=[2, 8]), [rand(2, 3, 5)]),
    row("irfft-even", fft.irfft, partial(backward, s=[3, 4]), [rand(2, 3, 3, 2)], empty=[rand(0, 3, 3, 2)]),
    row("irfft-odd", lambda x: fft.irfft(x, "ortho", True), lambda x: backward(x, [7], "ortho"), [rand(2, 4, 2)]),
    row("irfft-no_norm", lambda x: fft.irfft(x, "no_norm"), lambda x: 6 * backward(x, [6]), [rand(2, 4, 2)]),
    row("irfft-resized", partial(fft.irfft_op, s=[4, 3]), lambda x: 12 * backward(x, [4, 3]), [rand(2, 3, 4, 2)]),
]
