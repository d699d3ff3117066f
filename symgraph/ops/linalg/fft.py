"""Theano's Fourier transforms of real arrays, over every axis but the first. NumPy's are in fourier.py.

A spectrum has one more axis, of length 2, for the real and imaginary parts, so that it stays a real tensor.
"""

from __future__ import annotations

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.fourier import BACKWARD, FORWARD, Fourier, fourier
from symgraph.kernel.expr import Expr, pair, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.linalg.fourier import copies, fitted, workers
from symgraph.ops.linalg.solve import lapack_dtype
from symgraph.ops.math import cast, sqrt
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp, as_shape_vector, shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

NORMS = (None, "ortho", "no_norm")


def _real(op: TensorOp | str, a: TensorLike, least_rank: int) -> Tensor:
    a = as_tensor_variable(a)
    if a.ndim < least_rank or a.type.element.is_complex:
        raise TypeError(f"{op}: expected a batch of real arrays, of rank {least_rank} or more; got {a.type}.")
    return cast(a, lapack_dtype(a.dtype))


class Transform(SizedOp):
    """Its second input gives the lengths of the signal's axes. The first is cut or padded with zeros to suit."""

    __props__ = ()

    def _node(self, a: Tensor, s: TensorLike) -> Node:
        """Only the axis of the batch may be broadcastable."""
        others = dict.fromkeys(range(1, a.ndim + 1), False)
        return self.apply_to([a, as_shape_vector(s, self)], a.dtype, broadcastable=others)

    def _signal_shape(self, require: Require, count: int) -> Dims:
        lengths = require.sizes(1, count)
        shown = ", ".join("{}" for _ in lengths)
        positive = dim.product(dim.less(0, length) for length in lengths)
        require(positive, f"expected {count} lengths of at least 1, got [{shown}].", *lengths)
        return lengths

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        """The examples join the op's own batch."""
        a, s = batch.inputs
        rest = [a.shape[axis] for axis in range(2, a.ndim)]
        result = self(a.reshape([a.shape[0] * a.shape[1], *rest]), s)
        return [result.reshape([a.shape[0], a.shape[1], *[result.shape[axis] for axis in range(1, result.ndim)]])]

    def lowers(self, node: Node, device: Target) -> bool:
        return super().lowers(node, device) and device.supports(Fourier, node.outputs[0].dtype)


class RFFTOp(Transform):
    """The half spectrum of each real array of a batch, not scaled."""

    def make_node(self, a: TensorLike, s: TensorLike | None = None) -> Node:
        a = _real(self, a, least_rank=2)
        return self._node(a, a.shape[1:] if s is None else s)

    def shapes(self, require: Require, a: Dims, _: Dims) -> Shapes:
        *others, last = self._signal_shape(require, len(a) - 1)
        return [(a[0], *others, last // 2 + 1, 2)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        from scipy.fft import rfftn

        a, s = inputs
        spectrum = np.ascontiguousarray(rfftn(a, s, axes=range(1, a.ndim), workers=workers(a)))
        output_storage[0][0] = spectrum.view(a.dtype).reshape(*spectrum.shape, 2)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, s = inputs
        [g] = output_grads
        return [fitted(irfft_op(g / shape_padright(copies(s[-1], g.dtype)), s), a, range(1, a.ndim)), disconnected()]

    def lower_to(self, ctx: Lowering, node: Node, a: View, _: None) -> View:
        dtype = DTYPES[upcast(a.dtype, "complex64")]
        spectrum = a
        for axis, n in reversed(list(enumerate(ctx.sizes(node.inputs[1], a.ndim - 1), 1))):
            spectrum = fourier(ctx, spectrum, axis, n, dtype, FORWARD)

        def part(*i: Expr) -> Expr:
            value = spectrum[i[:-1]]
            return where(i[-1].eq(0), value.real, value.imag)

        return ctx.map(ctx.shapes[0], part)


class IRFFTOp(Transform):
    """The real array of each half spectrum of a batch, not scaled."""

    def make_node(self, a: TensorLike, s: TensorLike | None = None) -> Node:
        a = _real(self, a, least_rank=3)
        return self._node(a, _lengths(a, is_odd=False) if s is None else s)

    def shapes(self, require: Require, a: Dims, _: Dims) -> Shapes:
        require.same(a[-1], 2, "the last axis must hold a real and an imaginary part, but the shape is {}.", a)
        return [(a[0], *self._signal_shape(require, len(a) - 2))]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        from scipy.fft import irfftn

        a, s = inputs
        spectrum = np.ascontiguousarray(a).view(upcast(a.dtype, "complex64"))[..., 0]
        output_storage[0][0] = irfftn(spectrum, s, axes=range(1, spectrum.ndim), norm="forward", workers=workers(a))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        a, s = inputs
        [g] = output_grads
        gradient = rfft_op(g, s) * shape_padright(copies(s[-1], g.dtype))
        return [fitted(gradient, a, range(1, a.ndim - 1)), disconnected()]

    def lower_to(self, ctx: Lowering, node: Node, a: View, _: None) -> View:
        x = ctx.map(a.shape[:-1], lambda *i: pair(a[(*i, 0)], a[(*i, 1)]))
        for axis, n in enumerate(ctx.sizes(node.inputs[1], x.ndim - 1), 1):
            x = fourier(ctx, x, axis, n, a.dtype if axis == x.ndim - 1 else x.dtype, BACKWARD)
        return x


rfft_op = RFFTOp()
irfft_op = IRFFTOp()


def _lengths(spectrum: Tensor, is_odd: bool) -> list[Tensor]:
    *others, half = (spectrum.shape[axis] for axis in range(1, spectrum.ndim - 1))
    return [*others, 2 * (half - 1) + int(is_odd)]


def _check_norm(name: str, norm: str | None) -> None:
    if norm not in NORMS:
        raise ValueError(f'{name}: norm must be None, "ortho" or "no_norm"; not {norm!r}.')


def rfft(inp: TensorLike, norm: str | None = None) -> Tensor:
    """The spectra of a batch of real arrays: shape (m, ..., n) gives (m, ..., n // 2 + 1, 2).

    With `norm` "ortho" they are divided by the square root of an array's size.
    """
    _check_norm("rfft", norm)
    signal = _real(rfft_op, inp, least_rank=2)
    lengths = signal.shape[1:]
    spectrum = rfft_op(signal, lengths)
    if norm == "ortho":
        return spectrum / sqrt(cast(lengths.prod(), spectrum.dtype))
    return spectrum


def irfft(inp: TensorLike, norm: str | None = None, is_odd: bool = False) -> Tensor:
    """The inverse of `rfft`. `is_odd` says whether the last axis had an odd length; "no_norm" omits the scaling."""
    _check_norm("irfft", norm)
    if is_odd not in (True, False):
        raise ValueError(f"irfft: is_odd must be True or False, not {is_odd!r}.")
    spectrum = _real("irfft", inp, least_rank=3)
    lengths = as_shape_vector(_lengths(spectrum, is_odd), irfft_op)
    signal = irfft_op(spectrum, lengths)
    if norm == "no_norm":
        return signal
    size = cast(lengths.prod(), signal.dtype)
    return signal / (sqrt(size) if norm == "ortho" else size)
