"""Exact scaling by powers of two, so that sums of squares neither overflow nor vanish."""

from __future__ import annotations

import numpy as np

from symgraph.dtype import INT32, INT64, DType
from symgraph.kernel.expr import Expr, maximum, minimum


def limits(dtype: DType) -> np.finfo[np.floating]:
    return np.finfo(str(dtype))


def roomy_exponent(dtype: DType) -> int:
    """Numbers near this power of two leave room for their squares above, and as much as can be for small ones below."""
    return 2 * limits(dtype).maxexp // 5 - 1


def scale_for(size: Expr, exponent: int) -> Expr:
    """The power of two that takes a `size`, which has no sign, to about 2**exponent. Its inverse is a normal number."""
    info = limits(size.dtype)
    bias = info.maxexp - 1
    stored = size.bitcast(INT64 if size.dtype.size == 8 else INT32) >> info.nmant
    wanted = minimum(maximum(2 * bias + exponent - (stored & (2 * bias + 1)), 1), 2 * bias - 1)
    return (wanted << info.nmant).bitcast(size.dtype)
