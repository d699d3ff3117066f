"""The functions of `numpy.fft`, with its meanings and signatures, on one op that transforms one axis.

Single precision stays single. Lengths may be symbolic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from symgraph import dim
from symgraph.config import config
from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.fourier import BACKWARD, FORWARD, Fourier, fourier
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange, zeros_like
from symgraph.ops.elemwise import normalize_axes, normalize_axis
from symgraph.ops.indexing import cut, set_subtensor
from symgraph.ops.join import join
from symgraph.ops.math import cast, eq, minimum, switch
from symgraph.ops.methods import Axes, Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp, as_size, patternbroadcast, shape_padright
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import as_tensor_variable, upcast

Kind: TypeAlias = Literal["complex", "from_real", "to_real"]
Length: TypeAlias = "TensorLike | None"
Lengths: TypeAlias = "Sequence[TensorLike] | Tensor | None"

_TRANSPOSED: dict[Kind, Kind] = {"complex": "complex", "from_real": "to_real", "to_real": "from_real"}
_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}  # of the length, which divides the result
_THREADED = 1 << 16  # elements, below which SciPy's threads cost more than they save


def workers(x: np.ndarray) -> int:
    """How many threads SciPy is to transform `x` with; -1 is one for each core."""
    return (config.threads or -1) if x.size >= _THREADED else 1


def copies(n: Tensor, dtype: str) -> Tensor:
    """How often each frequency of a real line's half spectrum occurs in the whole one."""
    frequency = arange(n // 2 + 1)
    return cast(switch(eq(frequency, 0) | eq(2 * frequency, n), 1, 2), dtype)


def fitted(gradient: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`gradient`, cut or padded along `axes` as `x` was padded or cut."""
    overlaps = [slice(minimum(x.shape[k], gradient.shape[k]) if k in axes else None) for k in range(x.ndim)]
    return set_subtensor(zeros_like(x, gradient.dtype)[tuple(overlaps)], gradient[tuple(overlaps)])


class FFT(SizedOp):
    """Along `axis`, the sum over j < n of x[j] * exp(sign * 2 pi i j k / n), divided by n ** power.

    The `kind` "from_real" gives the first n // 2 + 1 results for real lines, and "to_real" takes such half spectra.
    The second input is n. The first is cut or padded with zeros to suit.
    """

    __props__ = ("kind", "axis", "sign", "power")

    def __init__(self, kind: Kind, axis: int, sign: int, power: float = 0.0) -> None:
        if kind not in _TRANSPOSED or sign not in (FORWARD, BACKWARD):
            raise ValueError(f"FFT: expected a kind among {list(_TRANSPOSED)} and a sign of 1 or -1: {kind!r}, {sign}.")
        self.kind = kind
        self.axis = axis
        self.sign = sign
        self.power = power

    def make_node(self, x: TensorLike, n: TensorLike) -> Node:
        x = as_tensor_variable(x)
        element = x.type.element
        if self.kind == "from_real" and element.is_complex:
            raise TypeError(f"{self}: expected real numbers, not {x.dtype}. For complex ones use fft or fftn.")
        spectrum = DTYPES["complex128" if element.is_discrete else upcast(element.compute, "complex64")]
        x = cast(x, spectrum.part if self.kind == "from_real" else spectrum)
        op = FFT(self.kind, normalize_axis(self.axis, x.ndim), self.sign, self.power)
        result = spectrum.part if self.kind == "to_real" else spectrum
        return op.apply_to([x, as_size(n, self)], result, broadcastable={op.axis: False})

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        n = require.size(1)
        require(dim.less(0, n), "the length must be at least 1, but is {}.", n)
        length = n // 2 + 1 if self.kind == "from_real" else n
        return [[length if axis == self.axis else size for axis, size in enumerate(x)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        import scipy.fft

        x, n = inputs
        forwards, backwards = {
            "complex": (scipy.fft.fft, scipy.fft.ifft),
            "from_real": (scipy.fft.rfft, scipy.fft.ihfft),
            "to_real": (scipy.fft.hfft, scipy.fft.irfft),
        }[self.kind]
        if self.sign == FORWARD:
            result = forwards(x, int(n), self.axis, "backward", workers=workers(x))
        else:
            result = backwards(x, int(n), self.axis, "forward", workers=workers(x))
        if self.power:
            result *= int(n) ** -self.power
        output_storage[0][0] = result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """The transform's matrix is symmetric, and gradients take no conjugates."""
        x, n = inputs
        [g] = output_grads
        transposed = FFT(_TRANSPOSED[self.kind], self.axis, self.sign, self.power)
        if self.kind == "complex":
            gradient = transposed(g, n)
        else:
            counts = shape_padright(copies(n, g.type.element.part), x.ndim - 1 - self.axis)
            gradient = transposed(g * (1 / counts), n) if self.kind == "from_real" else transposed(g, n) * counts
        return self.with_sizes([fitted(gradient, x, [self.axis])], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [FFT(self.kind, self.axis + 1, self.sign, self.power)(*batch.inputs)]

    def lowers(self, node: Node, device: Target) -> bool:
        return super().lowers(node, device) and device.supports(Fourier, node.outputs[0].dtype)

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        n = ctx.size(node.inputs[1])
        return fourier(ctx, x, self.axis, n, node.outputs[0].type.element, self.sign, self.power)


def _along(kind: Kind, sign: int, a: TensorLike, n: Length, axis: int, norm: str | None) -> Tensor:
    if norm not in _FORWARD_POWERS:
        raise ValueError(f'fft: norm must be None, "backward", "ortho" or "forward"; not {norm!r}.')
    a = as_tensor_variable(a)
    axis = normalize_axis(axis, a.ndim)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if kind == "to_real" else a.shape[axis]
    power = _FORWARD_POWERS[norm] if sign == FORWARD else 1 - _FORWARD_POWERS[norm]
    return FFT(kind, axis, sign, power)(a, n)


def _along_each(
    kind: Kind, sign: int, a: TensorLike, s: Lengths, axes: Sequence[int] | None, norm: str | None
) -> Tensor:
    """`kind` is that of the last of the axes."""
    a = as_tensor_variable(a)
    lengths: list[Length] | None = None if s is None else list(s)
    if axes is None:
        axes = range(-(a.ndim if lengths is None else len(lengths)), 0)
    if lengths is None:
        lengths = [None] * len(axes)
    if len(lengths) != len(axes):
        raise ValueError(f"fft: s has {len(lengths)} lengths, but there are {len(axes)} axes.")
    if not axes and kind != "complex":
        raise ValueError("fft: a real transform needs at least one axis.")
    steps = [("complex" if k < len(axes) - 1 else kind, n, axes[k]) for k, n in enumerate(lengths)]
    for own_kind, n, axis in steps if kind == "to_real" else reversed(steps):
        is_whole = isinstance(n, int | np.integer) and n == -1
        a = _along(own_kind, sign, a, a.shape[axis] if is_whole else n, axis, norm)
    return a


def fft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along `axis`, which is first cut or padded with zeros to length `n`.

    `norm` says which direction divides by n: "backward" (the default), "forward", or with "ortho" both, by its root.
    """
    return _along("complex", FORWARD, a, n, axis, norm)


def ifft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _along("complex", BACKWARD, a, n, axis, norm)


def rfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first n // 2 + 1 frequencies of real lines, as complex numbers."""
    return _along("from_real", FORWARD, a, n, axis, norm)


def irfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real lines of length `n` that have these half spectra. By default that length is even."""
    return _along("to_real", BACKWARD, a, n, axis, norm)


def hfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum, of length `n`, of a Hermitian signal whose first half is given."""
    return _along("to_real", FORWARD, a, n, axis, norm)


def ihfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _along("from_real", BACKWARD, a, n, axis, norm)


def fftn(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """`fft` along each of `axes`, with the lengths `s`. By default those are the last len(s) axes, or all."""
    return _along_each("complex", FORWARD, a, s, axes, norm)


def ifftn(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _along_each("complex", BACKWARD, a, s, axes, norm)


def rfftn(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """`fftn` of real numbers, with only the first half of the last of `axes`."""
    return _along_each("from_real", FORWARD, a, s, axes, norm)


def irfftn(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`."""
    return _along_each("to_real", BACKWARD, a, s, axes, norm)


def fft2(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn` along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn` along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: TensorLike, s: Lengths = None, axes: Sequence[int] | None = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def _rotated(x: TensorLike, axes: Axes, extra: int) -> Tensor:
    """Along each axis, the elements from (length + extra) // 2 on come first."""
    x = as_tensor_variable(x)
    for axis in normalize_axes(axes, x.ndim):
        middle = (x.shape[axis] + extra) // 2
        x = patternbroadcast(join(axis, cut(x, axis, middle, None), cut(x, axis, middle)), x.broadcastable)
    return x


def fftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """Move frequency 0 to the middle of each of `axes`, or of all."""
    return _rotated(x, axes, 1)


def ifftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rotated(x, axes, 0)


def _frequencies(cycles: Tensor, n: Tensor, d: TensorLike) -> Tensor:
    return cast(cycles, config.floatX) / (cast(n, config.floatX) * d)


def fftfreq(n: TensorLike, d: TensorLike = 1.0) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    n = as_size(n, "fftfreq")
    cycles = arange(n)
    return _frequencies(switch(cycles < n - n // 2, cycles, cycles - n), n, d)


def rfftfreq(n: TensorLike, d: TensorLike = 1.0) -> Tensor:
    """The frequency of each result of NumPy's `rfft`, for `n` samples that are `d` apart."""
    n = as_size(n, "rfftfreq")
    return _frequencies(arange(n // 2 + 1), n, d)
