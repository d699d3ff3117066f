"""Fourier transforms of real arrays."""

from symgraph.ops.linalg.fft import IRFFTOp, RFFTOp, irfft, irfft_op, rfft, rfft_op

__all__ = ["IRFFTOp", "RFFTOp", "irfft", "irfft_op", "rfft", "rfft_op"]
