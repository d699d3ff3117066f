"""Conversions to and from float16 and bfloat16, in integer arithmetic that every device has.

A printer uses its hardware's instructions in place of these for float16 and float32, where it has them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from symgraph.dtype import BFLOAT16, FLOAT32, FLOAT64, INT32, UINT16, UINT32, DType, sticky_integer
from symgraph.kernel.expr import Expr, where

_INFINITY = 0x7F800000  # the bits of float32's
_NAN = 0x7FC00000
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


@cache
def conversion(target: DType) -> Callable[[Expr], Expr]:
    """A cast to `target`, for when that or the operand is a half. It rounds once, to nearest even."""

    def convert(x: Expr) -> Expr:
        if x.dtype is FLOAT32:
            pattern = _to_bfloat16(x) if target is BFLOAT16 else _to_float16(x)
            return pattern.cast(UINT16).bitcast(target)
        if target is FLOAT32:
            pattern = x.bitcast(UINT16).cast(UINT32)
            return (pattern << 16).bitcast(FLOAT32) if x.dtype is BFLOAT16 else _from_float16(pattern)
        return _sticky(x).cast(target)

    return convert


def _sticky(x: Expr) -> Expr:
    """`x` as a float32 whose last bit is set if any were lost, so that a second rounding is as good as a first."""
    if x.dtype.is_integer:
        return sticky_integer(x, x.dtype, where).cast(FLOAT32)
    nearest = x.cast(FLOAT32)
    if x.dtype is not FLOAT64:
        return nearest
    back = nearest.cast(FLOAT64)
    towards_zero = nearest.bitcast(UINT32) - (abs(back) > abs(x)).cast(UINT32)
    return (towards_zero | back.ne(x).cast(UINT32)).bitcast(FLOAT32)


def _biased(pattern: Expr, places: int) -> Expr:
    """Dropping so many `places` from this rounds `pattern` to nearest even."""
    is_odd = (pattern >> places) & 1
    return pattern + is_odd + ((1 << (places - 1)) - 1)


def _to_bfloat16(x: Expr) -> Expr:
    return where(x.ne(x), _NAN, _biased(x.bitcast(UINT32), 16)) >> 16


def _to_float16(x: Expr) -> Expr:
    size = abs(x)
    normal = _biased(size.bitcast(UINT32) - _REBIAS, 13) >> 13
    subnormal = (size + 0.5).bitcast(UINT32) & 0xFFFF  # floats near 0.5 are as far apart as float16's subnormals
    finite = where(size < 2.0**-14, subnormal, normal)
    unsigned = where(x.ne(x), 0x7E00, where(size < 2.0**16, finite, 0x7C00))
    return unsigned | ((x.bitcast(UINT32) >> 16) & 0x8000)


def _from_float16(pattern: Expr) -> Expr:
    size = pattern & 0x7FFF
    shifted = size << 13
    subnormal = (size.bitcast(INT32).cast(FLOAT32) * 2.0**-24).bitcast(UINT32)
    unsigned = where(size < 0x400, subnormal, where(size < 0x7C00, shifted + _REBIAS, shifted | _INFINITY))
    return (unsigned | ((pattern & 0x8000) << 16)).bitcast(FLOAT32)
