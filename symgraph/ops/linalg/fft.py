"""Fourier transforms of real arrays, over every axis but the first. They run on the host, through SciPy.

A spectrum has one more axis, of length 2, for the real and imaginary parts, so that it stays a real tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.math import cast, eq, minimum, sqrt, switch
from symgraph.ops.shape import as_shape_vector, shape_padright
from symgraph.ops.type import as_tensor_variable, complex_dtypes, discrete_dtypes, upcast

NORMS = (None, "ortho", "no_norm")


def _real(op: Any, a: Any, least_rank: int) -> Any:
    a = as_tensor_variable(a)
    if a.ndim < least_rank or a.dtype in complex_dtypes:
        raise TypeError(f"{op}: expected a batch of real arrays, of rank {least_rank} or more; got {a.type}.")
    return cast(a, "float64" if a.dtype in discrete_dtypes else upcast(a.dtype, "float32"))


def _axes(lengths: np.ndarray, rank: int) -> tuple[int, ...]:
    if len(lengths) != rank - 1 or (lengths < 1).any():
        raise ValueError(f"expected {rank - 1} lengths of at least 1, got {lengths.tolist()}.")
    return tuple(range(1, rank))


def _copies(s: Any, dtype: str) -> Any:
    """How often each frequency of the last axis occurs in the whole spectrum, as a column."""
    frequency = arange(s[-1] // 2 + 1)
    return shape_padright(cast(switch(eq(frequency, 0) | eq(2 * frequency, s[-1]), 1, 2), dtype))


def _fitted(gradient: Any, x: Any, count: int) -> Any:
    """`gradient`, cut or padded on `count` axes after the first, as `x` was padded or cut."""
    common = (slice(None), *(slice(minimum(x.shape[k], gradient.shape[k])) for k in range(1, count + 1)))
    return set_subtensor(zeros_like(x, gradient.dtype)[common], gradient[common])


class Transform(Op):
    """Its second input gives the lengths of the signal's axes. The first is cut or padded with zeros to suit."""

    __props__ = ()

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]


class RFFTOp(Transform):
    """The half spectrum of each real array of a batch, not scaled."""

    def make_node(self, a: Any, s: Any = None) -> Apply:
        a = _real(self, a, 2)
        s = as_shape_vector(a.shape[1:] if s is None else s, self)
        return Apply(self, [a, s], [output(a.dtype, [a.broadcastable[0]] + [False] * a.ndim)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        from scipy.fft import rfftn

        a, s = inputs
        spectrum = np.ascontiguousarray(rfftn(a, s, _axes(s, a.ndim)))
        output_storage[0][0] = spectrum.view(a.dtype).reshape(*spectrum.shape, 2)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        a, s = node.inputs
        return [[shapes[0][0], *(s[k] for k in range(a.ndim - 2)), s[-1] // 2 + 1, 2]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (a, s), [g] = inputs, output_grads
        return [_fitted(irfft_op(g / _copies(s, g.dtype), s), a, a.ndim - 1), disconnected()]


class IRFFTOp(Transform):
    """The real array of each half spectrum of a batch, not scaled."""

    def make_node(self, a: Any, s: Any = None) -> Apply:
        a = _real(self, a, 3)
        s = as_shape_vector(_lengths(a, False) if s is None else s, self)
        return Apply(self, [a, s], [output(a.dtype, [a.broadcastable[0]] + [False] * (a.ndim - 2))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        from scipy.fft import irfftn

        a, s = inputs
        if a.shape[-1] != 2:
            raise ValueError(f"the last axis must hold a real and an imaginary part, but the shape is {a.shape}.")
        spectrum = np.ascontiguousarray(a).view(upcast(a.dtype, "complex64"))[..., 0]
        output_storage[0][0] = irfftn(spectrum, s, _axes(s, spectrum.ndim), norm="forward")

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        a, s = node.inputs
        return [[shapes[0][0], *(s[k] for k in range(a.ndim - 2))]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (a, s), [g] = inputs, output_grads
        return [_fitted(rfft_op(g, s) * _copies(s, g.dtype), a, a.ndim - 2), disconnected()]


rfft_op, irfft_op = RFFTOp(), IRFFTOp()


def _lengths(spectrum: Any, is_odd: bool) -> list[Any]:
    *others, half = (spectrum.shape[k] for k in range(1, spectrum.ndim - 1))
    return [*others, 2 * (half - 1) + int(is_odd)]


def _check_norm(name: str, norm: str | None) -> None:
    if norm not in NORMS:
        raise ValueError(f'{name}: norm must be None, "ortho" or "no_norm"; not {norm!r}.')


def rfft(inp: Any, norm: str | None = None) -> Any:
    """The spectra of a batch of real arrays: shape (m, ..., n) gives (m, ..., n // 2 + 1, 2).

    With `norm` "ortho" they are divided by the square root of an array's size.
    """
    _check_norm("rfft", norm)
    spectrum = rfft_op(inp)
    return spectrum / sqrt(cast(spectrum.owner.inputs[1].prod(), spectrum.dtype)) if norm == "ortho" else spectrum


def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Any:
    """The inverse of `rfft`. `is_odd` says whether the last axis had an odd length; "no_norm" omits the scaling."""
    _check_norm("irfft", norm)
    if is_odd not in (True, False):
        raise ValueError(f"irfft: is_odd must be True or False, not {is_odd!r}.")
    spectrum = _real("irfft", inp, 3)
    signal = irfft_op(spectrum, _lengths(spectrum, is_odd))
    size = cast(signal.owner.inputs[1].prod(), signal.dtype)
    return signal if norm == "no_norm" else signal / (sqrt(size) if norm == "ortho" else size)
