"""Bilinear upsampling."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import TypeAlias

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.halves import rounded_once
from symgraph.ops.indexing import take
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.scalar import floating
from symgraph.ops.shape import Shape_i, as_size, shape_padright
from symgraph.ops.type import as_tensor_variable

Ratio: TypeAlias = int | Tensor
Fraction: TypeAlias = Sequence[Ratio]  # a numerator and a denominator


@rounded_once
def bilinear_upsampling(
    input: TensorLike,
    ratio: Ratio | None = None,
    frac_ratio: Fraction | Sequence[Fraction] | None = None,
    batch_size: Integer | None = None,
    num_input_channels: Integer | None = None,
    use_1D_kernel: bool = True,
) -> Tensor:
    """Enlarge the last two axes of (batch, channels, rows, columns) by linear interpolation, repeating the edges.

    Give an integer `ratio`, or `frac_ratio`: (numerator, denominator), or one such pair for each axis.
    The other arguments are hints, which nothing needs.
    """
    x = as_tensor_variable(input)
    if x.ndim != 4:
        raise TypeError(f"bilinear_upsampling: expected a tensor of rank 4, got {x.ndim}.")
    if ratio is not None and frac_ratio is None:
        fractions = _per_axis((ratio, 1))
    elif frac_ratio is not None and ratio is None:
        fractions = _per_axis(frac_ratio)
    else:
        raise ValueError("bilinear_upsampling: give either ratio or frac_ratio.")
    if any(isinstance(part, int) and part < 1 for fraction in fractions for part in fraction):
        raise ValueError(f"bilinear_upsampling: a ratio must be positive, not {frac_ratio or ratio}.")
    _, dtype = floating(x.dtype)
    x = math.cast(x, dtype)
    for axis, fraction in enumerate(fractions, 2):
        up, down = map(_signed, fraction)
        common = gcd(up, down) if isinstance(up, int) and isinstance(down, int) else 1
        x = _interpolate(x, axis, up // common, down // common)
    return x


def _signed(ratio: Ratio) -> Ratio:
    return as_size(ratio, "bilinear_upsampling") if isinstance(ratio, Tensor) else ratio


def _per_axis(given: Fraction | Sequence[Fraction]) -> list[Fraction]:
    """The fractions for the rows and for the columns."""
    fractions: list[Fraction] = [part for part in given if isinstance(part, Sequence)]
    for_both = [part for part in given if not isinstance(part, Sequence)]
    return fractions or [for_both, for_both]


def _interpolate(x: Tensor, axis: int, up: Ratio, down: Ratio) -> Tensor:
    """Every `down`-th sample of a grid `up` times finer, on which element i lies at i * up + (up - 1) // 2."""
    length = Shape_i(axis)(x)
    fine = arange(0, length * up, down) - (up - 1) // 2
    low, high = (take(x, math.clip(fine // up + offset, 0, length - 1), axis) for offset in (0, 1))
    weight = shape_padright(math.cast(fine % up, x.dtype) / math.cast(up, x.dtype), x.ndim - 1 - axis)
    return low * (1 - weight) + high * weight


def bilinear_kernel_1D(ratio: Ratio, normalize: bool = True) -> Tensor:
    """The filter 1, 2 ... `ratio` ... 2, 1 that interpolates linearly; with `normalize`, divided by `ratio`."""
    ratio = _signed(ratio)
    kernel = math.cast(ratio - abs(arange(1 - ratio, ratio)), "floatX")
    return kernel / math.cast(ratio, "floatX") if normalize else kernel


def bilinear_kernel_2D(ratio: Ratio | tuple[Ratio, Ratio] | list[Ratio], normalize: bool = True) -> Tensor:
    """The outer product of two `bilinear_kernel_1D`. `ratio` may be a pair, for rows and columns."""
    down, across = ratio if isinstance(ratio, tuple | list) else (ratio, ratio)
    return shape_padright(bilinear_kernel_1D(down, normalize)) * bilinear_kernel_1D(across, normalize)
