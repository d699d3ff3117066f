"""The small Python and NumPy names that code of Theano's time uses, and that have since been removed."""

from __future__ import annotations

import collections
import collections.abc
import fractions
import inspect
import math
import time
import warnings
from typing import Any

import numpy as np

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


class _Casts:
    def __getitem__(self, dtype: Any) -> Any:
        return lambda value: np.asarray(value).astype(dtype)


class _Tester:
    """Packages built one at import, to offer `package.test()`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def test(self, *args: Any, **options: Any) -> None:
        raise NotImplementedError("NumPy no longer runs a package's tests: use pytest.")

    bench = test


def _numpy_names() -> dict[str, Any]:
    names: dict[str, Any] = {kind.__name__: kind for kind in (float, int, complex, object, str)}
    names |= dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf)
    names |= dict(
        NaN=np.nan, NAN=np.nan, NINF=-np.inf, PZERO=0.0, NZERO=-0.0, unicode=str, math=math, warnings=warnings
    )
    names |= dict(float_=np.float64, complex_=np.complex128, string_=np.bytes_, unicode_=np.str_, bool8=np.bool_)
    names |= dict(alltrue=np.all, sometrue=np.any, product=np.prod, cumproduct=np.cumprod, round_=np.round)
    names |= dict(row_stack=np.vstack, trapz=np.trapezoid, mat=np.asmatrix, cast=_Casts())
    names |= {
        name: getattr(np.exceptions, name) for name in ("AxisError", "ComplexWarning", "VisibleDeprecationWarning")
    }
    return names | dict(
        MachAr=lambda: np.finfo(float),
        asscalar=lambda a: a.item(),
        asfarray=lambda a, dtype=float: np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float),
        in1d=lambda a, b, **options: np.isin(a, b, **options).ravel(),
    )


def restore() -> None:
    """Add each name that is missing. Nothing that exists is replaced."""
    import numpy.testing

    abstract = [name for name in collections.abc.__all__ if name != "ByteString"]
    wanted: dict[Any, dict[str, Any]] = {
        np: _numpy_names(),
        numpy.testing: {"Tester": _Tester},
        collections: {name: getattr(collections.abc, name) for name in abstract},
        inspect: {"ArgSpec": ArgSpec, "getargspec": lambda function: ArgSpec(*inspect.getfullargspec(function)[:4])},
        time: {"clock": time.perf_counter},
        fractions: {"gcd": math.gcd},
    }
    for module, members in wanted.items():
        for name, value in members.items():
            vars(module).setdefault(name, value)
