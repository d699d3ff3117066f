"""The small Python and NumPy names that code of Theano's time uses, and that have since been removed."""

from __future__ import annotations

import collections
import collections.abc
import fractions
import inspect
import math
import time
import warnings
from collections.abc import Callable
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")

_SCTYPES = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "complex": [np.complex64, np.complex128, np.clongdouble],
    "others": [bool, object, bytes, str, np.void],
}


class _Casts:
    """`np.cast`, as in `np.cast["float32"](value)`."""

    def __getitem__(self, dtype: DTypeLike) -> Callable[[ArrayLike], np.ndarray]:
        return lambda value: np.asarray(value).astype(dtype)


class _Tester:
    """Packages built one at import, to offer `package.test()`."""

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def test(self, *args: object, **options: object) -> None:
        raise NotImplementedError("NumPy no longer runs a package's tests: use pytest.")

    bench = test


def _asfarray(a: ArrayLike, dtype: DTypeLike = float) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def _getargspec(function: Callable[..., object]) -> ArgSpec:
    full = inspect.getfullargspec(function)
    return ArgSpec(full.args, full.varargs, full.varkw, full.defaults)


def _type_dict() -> dict[str | int, type]:
    """The scalar types by name, character and number."""
    kinds: dict[str | int, type] = {code: np.dtype(code).type for code in np.typecodes["All"]}
    for name, kind in np.sctypeDict.items():
        kinds |= {name: kind, np.dtype(kind).num: kind}
    return kinds


def _numpy_names() -> dict[str, object]:
    builtins = {kind.__name__: kind for kind in (float, int, complex, object, str)}
    infinities = dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf)
    numbers = dict(NaN=np.nan, NAN=np.nan, NINF=-np.inf, PZERO=0.0, NZERO=-0.0)
    types = dict(
        float_=np.float64, complex_=np.complex128, string_=np.bytes_, unicode_=np.str_, unicode=str, bool8=np.bool_
    )
    exceptions = {
        name: getattr(np.exceptions, name) for name in ("AxisError", "ComplexWarning", "VisibleDeprecationWarning")
    }
    return {
        **builtins,
        **infinities,
        **numbers,
        **types,
        **exceptions,
        "typeDict": _type_dict(),
        "sctypes": _SCTYPES,
        "getbuffer": lambda a: memoryview(a).cast("B"),
        "math": math,
        "warnings": warnings,
        "alltrue": np.all,
        "sometrue": np.any,
        "product": np.prod,
        "cumproduct": np.cumprod,
        "round_": np.round,
        "row_stack": np.vstack,
        "trapz": np.trapezoid,
        "mat": np.asmatrix,
        "cast": _Casts(),
        "MachAr": lambda: np.finfo(float),
        "asscalar": lambda a: a.item(),
        "asfarray": _asfarray,
        "in1d": lambda a, b, **options: np.isin(a, b, **options).ravel(),
    }


def restore() -> None:
    """Add each name that is missing. Nothing that exists is replaced."""
    import numpy.testing

    abstract = [name for name in collections.abc.__all__ if name != "ByteString"]
    wanted: dict[ModuleType, dict[str, object]] = {
        np: _numpy_names(),
        numpy.testing: {"Tester": _Tester},
        collections: {name: getattr(collections.abc, name) for name in abstract},
        inspect: {"ArgSpec": ArgSpec, "getargspec": _getargspec},
        time: {"clock": time.perf_counter},
        fractions: {"gcd": math.gcd},
    }
    for module, members in wanted.items():
        for name, value in members.items():
            vars(module).setdefault(name, value)
