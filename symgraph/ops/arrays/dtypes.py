"""Questions about dtypes. Each takes a variable in place of its dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph import dtype as table
from symgraph.graph.basic import Variable
from symgraph.ops.arrays.arguments import common_dtype
from symgraph.ops.methods import DTypeLike, Tensor
from symgraph.ops.type import can_hold, dtype_name, tensor

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]


def _row(thing: DTypeLike | Tensor | np.ndarray | np.generic) -> table.DType:
    return table.as_dtype(dtype_name(thing.dtype if isinstance(thing, Variable | np.ndarray | np.generic) else thing))


def result_type(*arrays_and_dtypes: DTypeLike | Tensor | np.ndarray | complex) -> str:
    """The dtype in which these would be combined. A Python number settles only its kind."""
    values = [x if isinstance(x, int | float | complex) else tensor(_row(x), ()) for x in arrays_and_dtypes]
    return common_dtype(*values)


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether `to` holds every value of the other dtype."""
    return can_hold(_row(to), _row(from_).numpy)


def finfo(dtype: DTypeLike | Tensor, /) -> np.finfo[np.floating]:
    """The limits of a float dtype, such as `eps` and `max`."""
    return table.finfo(_row(dtype))


def iinfo(dtype: DTypeLike | Tensor, /) -> np.iinfo[Any]:
    """The limits of an integer dtype."""
    return np.iinfo(_row(dtype))


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is of a kind such as "integral" or "real floating", or is that dtype; or of any of several."""
    row = _row(dtype)
    kinds: dict[DTypeLike, bool] = {
        "bool": row.is_bool,
        "signed integer": row.is_signed,
        "unsigned integer": row.is_unsigned,
        "integral": row.is_integer,
        "real floating": row.is_float,
        "complex floating": row.is_complex,
        "numeric": not row.is_bool,
    }
    asked = kind if isinstance(kind, tuple) else (kind,)
    return any(kinds[one] if one in kinds else row is _row(one) for one in asked)
