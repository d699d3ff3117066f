"""Fourier transforms, with the meanings of `numpy.fft`. But `rfft` and `irfft` are Theano's.

NumPy's two are `numpy_rfft` and `numpy_irfft`, which `np.fft.rfft` and `np.fft.irfft` also give for a variable.
"""

from symgraph.ops.linalg.fft import IRFFTOp, RFFTOp, irfft, irfft_op, rfft, rfft_op
from symgraph.ops.linalg.fourier import (
    fft,
    fft2,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft2,
    irfftn,
    rfft2,
    rfftfreq,
    rfftn,
)
from symgraph.ops.linalg.fourier import irfft as numpy_irfft
from symgraph.ops.linalg.fourier import rfft as numpy_rfft

__all__ = [
    "IRFFTOp", "RFFTOp", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfft_op", "irfftn", "numpy_irfft", "numpy_rfft", "rfft", "rfft2", "rfft_op",
    "rfftfreq", "rfftn",
]  # fmt: skip
