"""Tensor types, variables and constants, and the rules that turn Python values into them."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Hashable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from symgraph.config import config
from symgraph.errors import user_line
from symgraph.graph.basic import Apply, Constant, Type, Variable, building
from symgraph.graph.shared import SharedVariable, shared_constructor

int_dtypes = ["int8", "int16", "int32", "int64"]
uint_dtypes = ["uint8", "uint16", "uint32", "uint64"]
integer_dtypes = int_dtypes + uint_dtypes
discrete_dtypes = ["bool", *integer_dtypes]
float_dtypes = ["float16", "float32", "float64"]
complex_dtypes = ["complex64", "complex128"]
continuous_dtypes = float_dtypes + complex_dtypes
all_dtypes = discrete_dtypes + continuous_dtypes
_NUMPY = {name: np.dtype(name) for name in all_dtypes}
_NAMES = {dtype: name for name, dtype in _NUMPY.items()}


def dtype_name(dtype: Any) -> str:
    """The name of a supported dtype. None and "floatX" mean `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    if isinstance(dtype, str) and dtype in _NUMPY:
        return dtype
    name = _NAMES.get(np.dtype(dtype)) or np.dtype(dtype).name
    if name not in _NUMPY:
        raise TypeError(f"Tensors cannot have dtype {name}; the choices are {', '.join(all_dtypes)}.")
    return name


@cache
def upcast(*dtypes: Any) -> str:
    """The smallest dtype that can hold all of `dtypes`."""
    return np.result_type(*map(np.dtype, dtypes)).name


class TensorType(Type):
    """Arrays of one dtype and rank. An axis marked `broadcastable` always has size 1, and only such axes broadcast."""

    dense = True

    def __init__(self, dtype: Any, broadcastable: Iterable[Any], name: str | None = None) -> None:
        self.dtype = dtype_name(dtype)
        self.broadcastable = tuple(map(bool, broadcastable))
        self.ndim = len(self.broadcastable)
        self.name = name

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return _NUMPY[self.dtype]

    def clone(self, dtype: Any = None, broadcastable: Iterable[Any] | None = None) -> TensorType:
        return TensorType(dtype or self.dtype, self.broadcastable if broadcastable is None else broadcastable)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.dtype == other.dtype and self.broadcastable == other.broadcastable

    def __hash__(self) -> int:
        return hash((self.dtype, self.broadcastable))

    def __repr__(self) -> str:
        names = {(): "scalar", (False,): "vector", (False, True): "col", (True, False): "row", (False, False): "matrix"}
        pattern = names.get(self.broadcastable) or (self.broadcastable if any(self.broadcastable) else f"{self.ndim}D")
        return self.name or f"TensorType({self.dtype}, {pattern})"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if type(value) is not np.ndarray or value.dtype is not _NUMPY[self.dtype] or not value.flags.aligned:
            value = self._convert(value, strict, allow_downcast)
        self.check_shape(value.shape)
        return value

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != self.ndim:
            raise TypeError(f"{self} has {self.ndim} dimensions, but the value has shape {shape}.")
        if True in self.broadcastable and any(n != 1 for n, one in zip(shape, self.broadcastable, strict=True) if one):
            raise TypeError(f"{self} needs size 1 on its broadcastable axes, but the value has shape {shape}.")

    def _convert(self, value: Any, strict: bool, allow_downcast: bool | None) -> np.ndarray:
        if isinstance(value, Variable):
            raise TypeError(f"Expected a value such as an array, not the symbolic variable {value}.")
        dtype = _NUMPY[self.dtype]
        if strict and not (isinstance(value, np.ndarray) and value.dtype == dtype):
            raise TypeError(f"{self} is strict, so needs an array of {dtype}, not {_describe(value)}.")
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError(f"{self} cannot hold masked values: fill them first.")
        try:
            given = np.asarray(value)
            given = np.array(given.tolist()) if given.dtype == object else given
        except ValueError as error:
            raise TypeError(f"{self} cannot hold this {type(value).__name__}: {error}") from None
        if given.dtype.kind not in "biufc":
            raise TypeError(f"{self} cannot hold {_describe(value)}.")
        if np.can_cast(given.dtype, dtype):
            return np.require(given, dtype, "A").view(dtype)
        with np.errstate(all="ignore"):
            result = (given if dtype.kind == "c" else given.real).astype(dtype)
        if allow_downcast or (allow_downcast is None and type(value) is float and self.dtype == config.floatX):
            return result
        if isinstance(value, np.ndarray) or not np.array_equal(result, given, equal_nan=True):
            advice = "Convert it, or pass allow_input_downcast=True to `function`."
            raise TypeError(f"{self} cannot hold {_describe(value)} without losing precision. {advice}")
        return result

    def convert_variable(self, variable: Any) -> Any:
        if variable.type == self:
            return variable
        kind = variable.type
        if not isinstance(kind, TensorType) or (kind.dtype, kind.ndim) != (self.dtype, self.ndim):
            return None
        if any(mine and not theirs for mine, theirs in zip(self.broadcastable, kind.broadcastable, strict=True)):
            return None
        return as_tensor_variable(variable).patternbroadcast(self.broadcastable)

    def make_variable(self, name: str | None = None) -> Any:
        return TensorVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return TensorConstant(self, value, name)

    def copy_value(self, value: Any) -> Any:
        return value.copy()

    def signature(self, value: Any) -> Hashable:
        data = value.tobytes()
        return value.shape, data if len(data) <= 64 else hashlib.sha256(data).digest()

    def value_zeros(self, shape: Any) -> Any:
        return np.zeros(shape, self.dtype)

    @staticmethod
    def values_eq(a: Any, b: Any) -> bool:
        return np.array_equal(a, b, equal_nan=True)

    @staticmethod
    def values_eq_approx(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
        a, b = np.asarray(a), np.asarray(b)
        near = {"float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}.get(a.dtype.name, 1e-8 * (a.dtype.kind in "fc"))
        rtol, atol = near if rtol is None else rtol, near if atol is None else atol
        return a.shape == b.shape and np.allclose(a, b, rtol, atol, equal_nan=True)


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} and shape {value.shape}"
    text = repr(value)
    return text if len(text) < 60 else f"{text[:57]}..."


class TensorOperators:
    """What every tensor variable can do. Its operators and methods are attached in methods.py."""

    __array_priority__ = 1000
    type: Any
    dtype = property(lambda self: self.type.dtype)
    ndim = property(lambda self: self.type.ndim)
    broadcastable = property(lambda self: self.type.broadcastable)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class TensorVariable(TensorOperators, Variable):
    """A symbolic array."""

    def __init__(self, type: Any, owner: Any = None, index: int | None = None, name: str | None = None) -> None:
        super().__init__(type, owner, index, name)
        if config.warn_float64 != "ignore" and type.dtype == "float64" and not building.rewriting:
            message = f"A float64 variable is being made, and the flag warn_float64 is set.\nAt {user_line()}"
            if config.warn_float64 == "raise":
                raise TypeError(message)
            warnings.warn(message, stacklevel=2)


class TensorConstant(TensorOperators, Constant):
    """A fixed array in a graph."""


class TensorSharedVariable(TensorOperators, SharedVariable):
    """An array that keeps its value between calls."""

    def zero(self, borrow: bool = False) -> None:
        """Set every element to 0."""
        self.set_value(self.type.value_zeros(self.container.value.shape), borrow=True)


def tensor(dtype: Any, broadcastable: Iterable[Any], name: str | None = None) -> Any:
    """A new variable."""
    return TensorType(dtype, broadcastable)(name)


def _python_scalar(value: Any) -> Any:
    """Python numbers take the smallest dtype that holds them; floats are float32 if exact, or if floatX is."""
    if isinstance(value, int):
        for name in (*int_dtypes, "uint64"):
            if np.iinfo(name).min <= value <= np.iinfo(name).max:
                return np.asarray(value, name)
        raise TypeError(f"The integer {value} does not fit in 64 bits.")
    with np.errstate(over="ignore"):
        narrow = np.asarray(value, "float32" if config.floatX == "float64" else config.floatX)
    return narrow if config.floatX != "float64" or float(narrow) == value else np.asarray(value, "float64")


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Any:
    """A constant that holds a copy of `x`. Its axes of size 1 are broadcastable."""
    if isinstance(x, Variable):
        if not isinstance(x, Constant):
            raise TypeError(f"constant() needs a value, not the symbolic variable {x}.")
        x = x.data
    if dtype is not None:
        data = np.asarray(x).astype(dtype_name(dtype))
    else:
        data = _python_scalar(x) if type(x) in (int, float, bool) else np.array(x, order="C")
    if data.dtype.kind not in "biufc":
        raise TypeError(f"Cannot make a tensor of {_describe(x)}.")
    if ndim is not None:
        if any(size != 1 for size in data.shape[: max(data.ndim - ndim, 0)]):
            raise ValueError(f"A value of shape {data.shape} does not fit in {ndim} dimensions.")
        data = data.reshape(((1,) * ndim + data.shape)[data.ndim :])
    return TensorConstant(TensorType(data.dtype, [size == 1 for size in data.shape]), data, name)


def _holds_variable(x: Any) -> bool:
    return isinstance(x, Variable) or (isinstance(x, list | tuple) and any(map(_holds_variable, x)))


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Any:
    """`x` as a host tensor variable: itself, a constant, or the stack of a list of variables."""
    if isinstance(x, Apply):
        x = x.default_output()
    if isinstance(x, list | tuple) and _holds_variable(x):
        x = TensorOperators._stack(x)  # type: ignore[attr-defined]
    elif not isinstance(x, Variable):
        return constant(x, name, ndim)
    if x.type.device is not None:
        x = x.type.to_host(x)
    if not isinstance(x.type, TensorType):
        raise TypeError(f"Expected a tensor, but {x} has type {x.type}.")
    if ndim is None or ndim == x.ndim:
        return x
    return x.dimshuffle(["x"] * (ndim - x.ndim) + list(range(max(x.ndim - ndim, 0), x.ndim)))


@shared_constructor
def tensor_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[Any] | None = None,
    target: str | None = "cpu",
) -> TensorSharedVariable:
    if target != "cpu" or not isinstance(value, np.ndarray | np.generic | int | float | complex):
        raise TypeError("a host tensor needs an array or a number")
    array = np.asarray(value) if borrow else np.array(value, order="C")
    kind = TensorType(array.dtype, [False] * array.ndim if broadcastable is None else broadcastable)
    return TensorSharedVariable(name, kind, array, strict, allow_downcast)
