"""Fourier transforms. ONNX holds a complex number as a last axis of length 2, and a real one as an axis of length 1."""

from __future__ import annotations

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, axis_of, rule
from symgraph.onnx.pieces import Size, widened
from symgraph.ops.methods import Tensor
from symgraph.tensor import fft


def _numbers(c: Call, x: Tensor) -> Tensor:
    x = widened(x)
    if c.shape(x)[-1] == 1:
        return x[..., 0]
    imaginary = x[..., 1] if c.shape(x)[-1] == 2 else x[..., 1:].sum(-1)  # which is 0 if there is no such part
    return T.complex(x[..., 0], imaginary)


def _parts(z: Tensor, dtype: str) -> Tensor:
    return T.cast(T.stack([T.real(z), T.imag(z)], -1), dtype)


def _forward(z: Tensor, length: Size | None, axis: int, onesided: int) -> Tensor:
    return fft.numpy_rfft(T.real(z), length, axis) if onesided else fft.fft(z, length, axis)


@rule("DFT")
def dft(
    c: Call,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if axis is None:
        axis = -2 if c.opset >= 20 else 1
    number = axis_of(axis if isinstance(axis, int) else c.ints(axis)[0], x.ndim)
    count = None if length is None else c.integer(length)
    z = _numbers(c, x)
    if not inverse:
        return _parts(_forward(z, count, number, onesided), x.dtype)
    if onesided:
        return T.cast(T.shape_padright(fft.numpy_irfft(z, count, number)), x.dtype)
    return _parts(fft.ifft(z, count, number), x.dtype)


@rule("STFT")
def stft(
    c: Call, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    if length is not None:
        width = c.integer(length)
    else:
        width = c.size(x, 1) if window is None else c.size(window, 0)
    hop = c.integer(step)
    starts = T.arange((c.size(x, 1) - width) // hop + 1) * hop
    signal = widened(x) if x.ndim == 2 else _numbers(c, x)
    frames = signal[:, starts.dimshuffle(0, "x") + T.arange(width)]
    if window is not None:
        frames = frames * c.setting(window)
    return _parts(_forward(frames, None, 2, onesided), x.dtype)
