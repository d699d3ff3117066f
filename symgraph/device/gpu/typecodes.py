"""Typecodes: the numbers by which pygpu's API names dtypes. Arrays and kernels take one wherever they take a dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from symgraph.dtype import DTYPES

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

ElementLike: TypeAlias = "DTypeLike | int"

TYPECODES = {
    "bool": 0, "int8": 1, "uint8": 2, "int16": 3, "uint16": 4, "int32": 5, "uint32": 6, "int64": 7, "uint64": 8,
    "float32": 11, "float64": 12, "complex64": 14, "complex128": 15, "float16": 23,
    "bfloat16": 512,  # pygpu had none, and numbered the types that programs added from here
}  # fmt: skip
_NAMES = {code: name for name, code in TYPECODES.items()} | {24: "uint64", 25: "int64"}  # ga_size and ga_ssize


def as_element(dtype: ElementLike | None) -> np.dtype[np.generic]:
    """The dtype for a typecode, or for anything that NumPy takes as one."""
    if not isinstance(dtype, int):
        if isinstance(dtype, str) and dtype in DTYPES:
            return DTYPES[dtype].numpy
        return np.dtype(dtype)
    if dtype not in _NAMES:
        raise ValueError(f"No dtype has the typecode {dtype}.")
    return np.dtype(_NAMES[dtype])
