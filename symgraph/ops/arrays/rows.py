"""The elementwise functions of NumPy's that cannot be composed of others."""

from __future__ import annotations

import numpy as np

from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.kernel.expr import Expr, where
from symgraph.ops.math import cast, flat, sqr
from symgraph.ops.methods import Tensor
from symgraph.ops.rows import inverse_slope, row, weighted
from symgraph.ops.scalar import Signature, all_in, bitwise, real_floating
from symgraph.ops.tensor_op import Gradients


def _shifting(*dtypes: str) -> Signature:
    signature = bitwise(*dtypes)
    return all_in("int8", 2) if DTYPES[signature.result].is_bool else signature


def _in_range(count: Expr) -> Expr:
    """C leaves a shift by any other count undefined. In NumPy it moves all the bits out."""
    return count.cast(find_dtype(Kind.UNSIGNED, count.dtype.size)) < count.dtype.bits


def _left_shift(x: Expr, count: Expr) -> Expr:
    bits = x.cast(find_dtype(Kind.UNSIGNED, x.dtype.size))
    moved = bits << (count & (x.dtype.bits - 1)).cast(bits.dtype)
    return where(_in_range(count), moved.cast(x.dtype), 0)


def _right_shift(x: Expr, count: Expr) -> Expr:
    last = x.dtype.bits - 1
    return where(_in_range(count), x >> (count & last), (x >> last) >> 1)


def _copysign_gradient(z: Tensor, g: Tensor, x: Tensor, y: Tensor) -> Gradients:
    one = cast(1, z.dtype)
    return [weighted(g, copysign(one, x) * copysign(one, y)), None]


def _fmod_gradient(z: Tensor, g: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return [g, weighted(g, ((z - x) / y).round())]


cbrt = row("cbrt", 1, real_floating, np.cbrt, "cbrt", inverse_slope(lambda z, x: sqr(z) * 3))
copysign = row("copysign", 2, real_floating, np.copysign, "copysign", _copysign_gradient)
fmod = row("fmod", 2, real_floating, np.fmod, "fmod", _fmod_gradient)
nextafter = row("nextafter", 2, real_floating, np.nextafter, "nextafter", lambda z, g, x, y: [g, None])
left_shift = row("left_shift", 2, _shifting, np.left_shift, _left_shift, flat)
right_shift = row("right_shift", 2, _shifting, np.right_shift, _right_shift, flat)
