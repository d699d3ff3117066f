"""`pygpu.dtypes`: the C names of dtypes, and promotion."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from symgraph.device.gpu.typecodes import TYPECODES, ElementLike, as_element
from symgraph.device.gpu.user_kernel import C_DTYPES
from symgraph.gpu.arithmetic import holds
from symgraph.gpu.gpuarray import ArrayLike, GpuArray, dtype_to_ctype

__all__ = [
    "NAME_TO_DTYPE", "dtype_to_ctype", "get_common_dtype", "get_np_obj", "parse_c_arg_backend", "register_dtype",
    "upcast",
]  # fmt: skip

Element: TypeAlias = np.dtype[np.generic]
T = TypeVar("T")

_DECLARATION = re.compile(r"(?P<ctype>[\w\s]+?)\s*(?P<stars>\**)\s*\b(?P<name>\w+)\s*(?P<brackets>(\[[\s\d]*\]\s*)*)")
_QUALIFIERS = re.compile(r"\b(const|volatile|GLOBAL_MEM)\b")
_SINGLE = {"float64": "float32", "complex128": "complex64"}


def _c_names() -> dict[str, Element]:
    names = C_DTYPES | {"bool": "bool", "size_t": "uint64", "ssize_t": "int64"}
    for word, bits in [("char", 8), ("short", 16), ("int", 32), ("long", 64)]:
        for sign, dtype in [("", f"int{bits}"), ("signed", f"int{bits}"), ("unsigned", f"uint{bits}")]:
            spellings = [f"{sign} {word}"]
            if word in ("short", "long"):
                spellings += [f"{sign} {word} int", f"{word} {sign} int"]
            names |= {" ".join(spelling.split()): dtype for spelling in spellings}
    return {name: np.dtype(dtype) for name, dtype in names.items()}


NAME_TO_DTYPE = _c_names()


def register_dtype(dtype: npt.DTypeLike, c_names: str | Sequence[str]) -> None:
    """Let declarations of arguments call `dtype` by more names. It must be one that kernels know."""
    element = np.dtype(dtype)
    dtype_to_ctype(element)  # for its check
    for name in [c_names] if isinstance(c_names, str) else c_names:
        if NAME_TO_DTYPE.setdefault(name, element) != element:
            raise RuntimeError(f"The C type {name!r} already means {NAME_TO_DTYPE[name]}, not {element}.")


def dtype_to_typecode(dtype: ElementLike) -> int:
    """The number that stands for a dtype."""
    name = as_element(dtype).name
    if name not in TYPECODES:
        raise ValueError(f"The dtype {name} has no typecode.")
    return dtype if isinstance(dtype, int) else TYPECODES[name]


def parse_c_arg_backend(
    c_arg: str, scalar_arg_class: Callable[[Element, str], T], vec_arg_class: Callable[[Element, str], T]
) -> T:
    """A declaration such as "const float *x", as one of the two classes, made from its dtype and name."""
    found = _DECLARATION.fullmatch(_QUALIFIERS.sub(" ", c_arg).strip())
    if found is None:
        raise ValueError(f"{c_arg!r} does not declare an argument.")
    ctype = " ".join(found["ctype"].split())
    if ctype not in NAME_TO_DTYPE:
        raise ValueError(f"No dtype has the C name {ctype!r}, in {c_arg!r}.")
    make = vec_arg_class if found["stars"] or found["brackets"] else scalar_arg_class
    return make(NAME_TO_DTYPE[ctype], found["name"])


def dtype_of(value: ArrayLike) -> Element:
    """The dtype of an array or a number, with no download."""
    return value.dtype if isinstance(value, GpuArray) else np.asarray(value).dtype


def get_np_obj(obj: ArrayLike) -> np.ndarray:
    """A small NumPy array that promotes as `obj` does."""
    if isinstance(obj, GpuArray | np.generic) or (isinstance(obj, np.ndarray) and obj.ndim):
        return np.ones(1, obj.dtype)
    return np.asarray(obj)


def _adapted(number: ArrayLike, dtype: Element) -> Element:
    """What a value counts as beside an array of `dtype`. A Python number takes that dtype if it fits."""
    if not (isinstance(number, int | float) and type(number) in (int, float)):
        return dtype_of(number)
    common = np.result_type(dtype, number)
    return common if holds(common, number) else np.min_scalar_type(number)


def get_common_dtype(obj1: ArrayLike, obj2: ArrayLike, allow_double: bool) -> Element:
    """The dtype of the sum of two arrays or numbers; without `allow_double`, in single precision at most."""
    common = np.result_type(_adapted(obj1, dtype_of(obj2)), _adapted(obj2, dtype_of(obj1)))
    return common if allow_double else np.dtype(_SINGLE.get(common.name, common))


def upcast(*args: npt.DTypeLike) -> Element:
    """The dtype that holds all of these."""
    return np.result_type(*args)
