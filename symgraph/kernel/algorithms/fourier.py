"""Fourier transforms along one axis, as a routine of the device."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.routines import Routine
from symgraph.kernel.view import View

A = TypeVar("A")

FORWARD = -1  # the sign of the exponent
BACKWARD = 1


@dataclass(eq=False, repr=False)
class Fourier(Routine[A]):
    """out[k] = the sum over j < n of x[j] * exp(sign * 2 pi i j k / n), divided by n ** power.

    `x` is cut or padded with zeros to suit. If it is real, `out` holds only the first n // 2 + 1 results. If `out` is
    real, `x` is the first half of a Hermitian line. The length of `signal` is n; its elements are not read.
    """

    name = "fourier"
    reads: ClassVar = {"x": 1, "signal": 1}
    writes: ClassVar = {"out": 1}
    batch_axes = 2

    x: A
    signal: A
    out: A
    _: KW_ONLY
    sign: int
    power: float

    def needs_workspace(self) -> bool:
        return True


def fourier(ctx: Lowering, x: View, axis: int, n: Dim, dtype: DType, sign: int, power: float = 0) -> View:
    """The transform of each line of `x` along `axis`, in `dtype`."""
    length = n if x.dtype.is_complex else n // 2 + 1
    out = ctx.empty([length if k == axis else size for k, size in enumerate(x.shape)], dtype)
    lines = _lines(ctx, x, axis)
    signal = lines.reindex((1, 1, n), (0, 0, 0))
    ctx.invoke(Fourier(lines, signal, _lines(ctx, out, axis), sign=sign, power=power))
    return out


def _lines(ctx: Lowering, x: View, axis: int) -> View:
    """`x` with two batch axes, and then `axis`."""
    if x.ndim <= 3:
        return x.shuffle([*["x"] * (3 - x.ndim), *(k for k in range(x.ndim) if k != axis), axis])
    grouped = (dim.product(x.shape[:axis]), x.shape[axis], dim.product(x.shape[axis + 1 :]))
    return ctx.reshape(x, grouped).shuffle([0, 2, 1])
