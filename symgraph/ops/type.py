"""Tensor types, variables and constants, and the rules that turn Python values into them."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from symgraph import ops
from symgraph.config import config
from symgraph.dlpack import from_host_memory
from symgraph.dtype import (
    BFLOAT16,
    DTYPES,
    FLOAT16,
    HALVES,
    Kind,
    as_dtype,
    convert,
    holds_numbers,
    is_continuous,
    real_bits,
    widened,
)
from symgraph.errors import user_line, warn_user
from symgraph.graph.basic import Apply, ArrayType, Constant, StaticShape, Type, Variable, building
from symgraph.graph.shared import SharedVariable, shared_constructor
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike

Pattern: TypeAlias = Iterable[bool | int | np.bool_]  # which axes are broadcastable
Sizes: TypeAlias = Iterable[int | np.integer | None]  # a static shape, as users give it


def _names(kind: Kind) -> list[str]:
    return [name for name, row in DTYPES.items() if row.kind is kind and row is not BFLOAT16]


class _WithBfloat16(list[str]):
    """Dtypes that bfloat16 is `in`, but not listed among: programs loop over these and hand each name to NumPy."""

    def __contains__(self, dtype: object) -> bool:
        return super().__contains__(dtype) or str(dtype) == BFLOAT16


int_dtypes = _names(Kind.SIGNED)
uint_dtypes = _names(Kind.UNSIGNED)
integer_dtypes = int_dtypes + uint_dtypes
discrete_dtypes = _names(Kind.BOOL) + integer_dtypes
float_dtypes = _WithBfloat16(_names(Kind.FLOAT))
complex_dtypes = _names(Kind.COMPLEX)
continuous_dtypes = _WithBfloat16(float_dtypes + complex_dtypes)
all_dtypes = _WithBfloat16(discrete_dtypes + continuous_dtypes)
_PLAIN = {name: name for name in DTYPES}  # finds the plain string for a row too


def dtype_name(dtype: DTypeLike) -> str:
    """The name of a supported dtype. None and "floatX" mean `config.floatX`."""
    if isinstance(dtype, str) and dtype in _PLAIN:
        if dtype in HALVES:
            DTYPES[dtype].load()
        return _PLAIN[dtype]
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return _PLAIN[config.floatX]
    return _PLAIN[as_dtype(dtype)]


@cache
def upcast(*dtypes: str | type | np.dtype) -> str:
    """The smallest dtype that can hold all of `dtypes`, as in NumPy. bfloat16 goes as float16; both give float32."""
    names = {str(BFLOAT16) if dtype == BFLOAT16 else np.dtype(dtype).name for dtype in dtypes}
    if BFLOAT16 not in names:
        return np.result_type(*names).name
    stand_in = "float32" if FLOAT16 in names else "float16"
    common = np.result_type(stand_in, *(names - {BFLOAT16})).name
    return str(BFLOAT16) if common == FLOAT16 else common


def can_hold(dtype: str, given: np.dtype) -> bool:
    """Whether converting from `given` to `dtype` is safe, as NumPy has it. ml_dtypes is laxer."""
    if BFLOAT16 in (dtype, given.name):
        return given.name in DTYPES and upcast(dtype, given.name) == dtype
    return np.can_cast(given, dtype)


def as_pattern(broadcastable: Pattern) -> tuple[bool, ...]:
    """A flag for each axis. Sizes in their place would all read as True, so they are refused."""
    flags = tuple(broadcastable)
    for flag in flags:
        if flag is not True and flag is not False and not _is_flag(flag):
            raise TypeError(
                f"A broadcastable pattern holds True or False for each axis, but this is {flags}. "
                f"To give sizes, write shape={flags}.\nAt {user_line()}"
            )
    return tuple(map(bool, flags))


def _is_flag(flag: object) -> bool:
    return isinstance(flag, int | float | np.generic | np.ndarray) and np.ndim(flag) == 0 and flag in (0, 1)


def as_static_shape(shape: Sizes) -> StaticShape:
    """A size or None for each axis."""
    if not isinstance(shape, Variable | str) and np.iterable(shape):
        sizes = tuple(shape)
        if all(size is None or _is_size(size) for size in sizes):
            return tuple([None if size is None else int(size) for size in sizes])
    raise TypeError(
        f"A type's shape holds a whole number, 0 or more, or None for each axis, but this is {shape}.\nAt {user_line()}"
    )


def _is_size(size: object) -> bool:
    return isinstance(size, int | np.integer) and not isinstance(size, bool) and bool(size >= 0)


@cache
def _implied_shape(broadcastable: tuple[bool, ...]) -> StaticShape:
    return tuple([1 if flag else None for flag in broadcastable])


def shapes_agree(a: StaticShape, b: StaticShape) -> bool:
    """Whether one array could have both shapes."""
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b, strict=True))


def common_shape(a: StaticShape, b: StaticShape) -> StaticShape:
    """What is known of an array that has one shape or the other."""
    return tuple([m if m == n else None for m, n in zip(a, b, strict=True)])


class TensorType(ArrayType):
    """Arrays of one dtype and rank. An axis marked `broadcastable` always has size 1, and only such axes broadcast.

    `shape` gives sizes as well, with None for each that may vary. If it comes alone, its 1s are broadcastable.
    """

    dense = True
    _sizes: StaticShape | None = None  # the shape, if it says more than `broadcastable` does

    def __init__(
        self,
        dtype: DTypeLike,
        broadcastable: Pattern | None = None,
        name: str | None = None,
        shape: Sizes | None = None,
    ) -> None:
        self.dtype = dtype_name(dtype)
        sizes = None if shape is None else as_static_shape(shape)
        if broadcastable is not None:
            self.broadcastable = as_pattern(broadcastable)
        elif sizes is not None:
            self.broadcastable = tuple([size == 1 for size in sizes])
        else:
            raise TypeError("A tensor type needs `shape`, such as (None, 3), or `broadcastable`.")
        self.ndim = len(self.broadcastable)
        self.name = name
        if sizes is not None:
            self.shape = sizes

    def __setstate__(self, state: dict[str, object]) -> None:
        getattr(super(), "__setstate__", vars(self).update)(state)  # a user's class may have a later base
        if vars(self).get("dtype") == BFLOAT16:
            BFLOAT16.load()

    @property
    def shape(self) -> StaticShape:
        """The size of each axis, or None where it may vary."""
        return self._sizes or _implied_shape(tuple(self.broadcastable))

    @shape.setter
    def shape(self, shape: Sizes) -> None:
        sizes = as_static_shape(shape)
        implied = _implied_shape(tuple(self.broadcastable))
        if not shapes_agree(sizes, implied):
            raise ValueError(f"The shape {sizes} does not fit the broadcastable pattern {self.broadcastable}.")
        merged = tuple([one or size for one, size in zip(implied, sizes, strict=True)])
        self.has_sizes = merged != implied
        self._sizes = merged if self.has_sizes else None

    @property
    def numpy_dtype(self) -> np.dtype:
        return self.element.numpy

    def clone(
        self, dtype: DTypeLike = None, broadcastable: Pattern | None = None, shape: Sizes | None = None
    ) -> TensorType:
        """The same type but for what is given. A new pattern forgets the sizes; new sizes keep the pattern."""
        if broadcastable is None:
            broadcastable = self.broadcastable
            if shape is None and self.has_sizes:
                shape = self.shape
        return self._like(dtype or self.dtype, broadcastable, shape)

    def _like(self, dtype: DTypeLike, broadcastable: Pattern, shape: Sizes | None) -> TensorType:
        """A type whose values live where this one's do."""
        return TensorType(dtype, broadcastable, shape=shape)

    def without_sizes(self) -> TensorType:
        return self._like(self.dtype, self.broadcastable, None)

    def on_host(self) -> TensorType:
        """The type of these values once they are NumPy arrays."""
        return self

    def to_host(self, variable: Tensor) -> Tensor:
        """A variable of this type, as one of the type `on_host`."""
        return variable

    def _equal_but_for_sizes(self, other: TensorType) -> bool:
        return type(other) is type(self) and self.dtype == other.dtype and self.broadcastable == other.broadcastable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and self._equal_but_for_sizes(other) and self._sizes == other._sizes

    def __hash__(self) -> int:
        return hash((self.dtype, self.broadcastable))

    def is_subtype_of(self, other: Type) -> bool:
        if not (self.has_sizes or other.has_sizes):
            return self == other  # which a user's subclass may define
        if not (isinstance(other, TensorType) and self._equal_but_for_sizes(other)):
            return False
        return not other.has_sizes or common_shape(self.shape, other.shape) == other.shape

    def agrees_with(self, other: Type) -> bool:
        if not (self.has_sizes or other.has_sizes):
            return self == other  # which a user's subclass may define
        if not (isinstance(other, TensorType) and self._equal_but_for_sizes(other)):
            return False
        return not (self.has_sizes and other.has_sizes) or shapes_agree(self.shape, other.shape)

    def __repr__(self) -> str:
        return self.name or f"TensorType({self.dtype}, {self._axes()})"

    def _axes(self) -> str:
        if self.has_sizes:
            by_size = tuple([size == 1 for size in self.shape])
            return (
                f"shape={self.shape}" if by_size == self.broadcastable else f"{self.broadcastable}, shape={self.shape}"
            )
        if self.broadcastable in _COMMON_PATTERNS:
            return _COMMON_PATTERNS[self.broadcastable]
        return str(self.broadcastable) if any(self.broadcastable) else f"{self.ndim}D"

    def filter(self, value: object, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if type(value) is not np.ndarray or value.dtype is not DTYPES[self.dtype].numpy or not value.flags.aligned:
            value = self._convert(value, strict, allow_downcast)
        self.check_shape(value.shape)
        return value

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != self.ndim:
            raise TypeError(f"{self} has {self.ndim} dimensions, but the value has shape {shape}.")
        if True in self.broadcastable and any(n != 1 for n, one in zip(shape, self.broadcastable, strict=True) if one):
            raise TypeError(f"{self} needs size 1 on its broadcastable axes, but the value has shape {shape}.")
        if self.has_sizes and not shapes_agree(self.shape, shape):
            raise TypeError(f"{self} needs the shape {self.shape}, but the value has shape {shape}.")

    def _convert(self, value: object, strict: bool, allow_downcast: bool | None) -> np.ndarray:
        if isinstance(value, Variable):
            raise TypeError(f"Expected a value such as an array, not the symbolic variable {value}.")
        dtype = self.numpy_dtype
        if strict and not (isinstance(value, np.ndarray) and value.dtype == dtype):
            raise TypeError(f"{self} is strict, so needs an array of {dtype}, not {_describe(value)}.")
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError(f"{self} cannot hold masked values: fill them first.")
        try:
            given = np.asarray(from_host_memory(value))
            if given.dtype == object:
                given = np.array(given.tolist())
        except ValueError as error:
            raise TypeError(f"{self} cannot hold this {type(value).__name__}: {error}") from None
        if not holds_numbers(given.dtype):
            raise TypeError(f"{self} cannot hold {_describe(value)}.")
        if can_hold(self.dtype, given.dtype):
            return np.require(given, dtype, "A").view(dtype)
        with np.errstate(all="ignore"):
            result = convert(given if dtype.kind == "c" else given.real, self.dtype)
        if allow_downcast or (allow_downcast is None and type(value) is float and self.dtype == config.floatX):
            return result
        if isinstance(value, np.ndarray) or not self.values_eq(result, given):
            advice = "Convert it, or pass allow_input_downcast=True to `function`."
            raise TypeError(f"{self} cannot hold {_describe(value)} without losing precision. {advice}")
        return result

    def convert_variable(self, variable: Variable) -> Tensor | None:
        """Sizes that only this type knows are checked when the function runs."""
        if not is_tensor(variable):
            return None
        kind = variable.type
        if kind == self:
            return variable
        if kind.dtype != self.dtype or not shapes_agree(kind.shape, self.shape):
            return None
        if any(mine and not theirs for mine, theirs in zip(self.broadcastable, kind.broadcastable, strict=True)):
            return None
        return ops.shape.with_axes_of(variable, self)

    def filter_variable(self, other: object, allow_convert: bool = True) -> Tensor:
        converted = super().filter_variable(other, allow_convert)
        assert is_tensor(converted)
        return converted

    def make_variable(self, name: str | None = None) -> TensorVariable:
        return TensorVariable(self, name=name)

    def make_constant(self, value: object, name: str | None = None) -> TensorConstant:
        return TensorConstant(self, value, name)

    def __call__(self, name: str | None = None) -> Tensor:
        variable = self.make_variable(name)
        variable.line = building.line or user_line()
        return variable

    def copy_value(self, value: np.ndarray) -> np.ndarray:
        return value.copy()

    def signature(self, value: np.ndarray) -> Hashable:
        data = value.tobytes()
        return value.shape, data if len(data) <= 64 else hashlib.sha256(data).digest()

    def value_zeros(self, shape: Sequence[int]) -> np.ndarray:
        return np.zeros(shape, self.dtype)

    @staticmethod
    def values_eq(a: np.ndarray, b: np.ndarray) -> bool:
        return np.array_equal(widened(a), widened(b), equal_nan=True)

    @staticmethod
    def values_eq_approx(a: np.ndarray, b: np.ndarray, rtol: float | None = None, atol: float | None = None) -> bool:
        a = np.asarray(a)
        b = np.asarray(b)
        near = _NEAR[real_bits(a.dtype)] if is_continuous(a.dtype) else 0.0
        if a.dtype.name == BFLOAT16:
            near *= 8  # it has three bits fewer than float16
        rtol = near if rtol is None else rtol
        atol = near if atol is None else atol
        return a.shape == b.shape and np.allclose(widened(a), widened(b), rtol, atol, equal_nan=True)


_COMMON_PATTERNS = {
    (): "scalar",
    (False,): "vector",
    (False, True): "col",
    (True, False): "row",
    (False, False): "matrix",
}
_NEAR = {16: 1e-2, 32: 1e-4, 64: 1e-8}  # by the bits of a real number


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} and shape {value.shape}"
    text = repr(value)
    return text if len(text) < 60 else f"{text[:57]}..."


class TensorVariable(Tensor, Variable):
    """A symbolic array."""

    def __init__(
        self, type: TensorType, owner: Apply | None = None, index: int | None = None, name: str | None = None
    ) -> None:
        super().__init__(type, owner, index, name)
        if config.warn_float64 != "ignore" and type.dtype == "float64" and not building.rewriting:
            message = f"A float64 variable is being made, and the flag warn_float64 is set.\nAt {user_line()}"
            if config.warn_float64 == "raise":
                raise TypeError(message)
            warnings.warn(message, stacklevel=2)


class TensorConstant(Tensor, Constant):
    """A fixed array in a graph."""

    data: np.ndarray


class TensorSharedVariable(Tensor, SharedVariable):
    """An array that keeps its value between calls."""

    def zero(self, borrow: bool = False) -> None:
        """Set every element to 0."""
        self.set_value(self.type.value_zeros(self.container.value.shape), borrow=True)


def is_tensor(variable: Variable) -> TypeGuard[Tensor]:
    """Whether a variable has a tensor type, on any device."""
    return isinstance(variable.type, TensorType)


def tensor(
    dtype: DTypeLike = None, broadcastable: Pattern | None = None, name: str | None = None, shape: Sizes | None = None
) -> Tensor:
    """A new variable. Give its `shape`, with None for each size that may vary, or which axes are `broadcastable`."""
    return TensorType(dtype, broadcastable, shape=shape)(name)


def _python_scalar(value: float) -> np.ndarray:
    """Python numbers take the smallest dtype that holds them; floats are float32 if exact, or if floatX is.

    A floatX of 16 bits is passed over for a number that it would make infinite or zero.
    """
    if isinstance(value, int):
        for name in (*int_dtypes, "uint64"):
            if np.iinfo(name).min <= value <= np.iinfo(name).max:
                return np.asarray(value, name)
        raise TypeError(f"The integer {value} does not fit in 64 bits.")
    with np.errstate(over="ignore"):
        narrow = np.asarray(value, "float32")
    if config.floatX in HALVES:
        half = convert(value, config.floatX)
        is_lost = float(half) != value and abs(float(half)) in (0, np.inf)
        return narrow if is_lost else half
    return narrow if config.floatX == "float32" or float(narrow) == value else np.asarray(value, "float64")


def constant(
    x: TensorLike, name: str | None = None, ndim: int | None = None, dtype: DTypeLike = None
) -> TensorConstant:
    """A constant that holds a copy of `x`. Its axes of size 1 are broadcastable."""
    if isinstance(x, Variable):
        if not isinstance(x, Constant):
            raise TypeError(f"constant() needs a value, not the symbolic variable {x}.")
        x = x.data
    if dtype is not None:
        data = np.array(convert(x, dtype_name(dtype)))
    elif isinstance(x, int | float) and type(x) in (int, float, bool):  # not NumPy's float64, which is a float too
        data = _python_scalar(x)
    elif isinstance(x, list | tuple) and not x:
        data = np.zeros(0, config.floatX)
    else:
        data = np.array(from_host_memory(x), order="C")
    if not holds_numbers(data.dtype):
        raise TypeError(f"Cannot make a tensor of {_describe(x)}.")
    if ndim is not None:
        surplus = max(data.ndim - ndim, 0)
        if any(size != 1 for size in data.shape[:surplus]):
            raise ValueError(f"A value of shape {data.shape} does not fit in {ndim} dimensions.")
        data = data.reshape((1,) * (ndim - data.ndim) + data.shape[surplus:])
    return TensorConstant(TensorType(data.dtype, [size == 1 for size in data.shape]), data, name)


_PYTHON_BOOL = (
    "The Python bool {0} is used as a mask, a condition or an operand, and is the same whatever the data. "
    "`a == b` and `a != b` only ask whether two variables are one and the same: to compare their values, "
    "write T.eq(a, b) or T.neq(a, b). If a fixed {0} is meant, write T.constant({0})."
)


def plain_value(x: TensorLike) -> TensorLike:
    """`x`, for a place where a Python bool is just a value to store or to compare with, so draws no warning."""
    return constant(x) if type(x) is bool else x


def _holds_variable(x: object) -> bool:
    return isinstance(x, Variable) or (isinstance(x, list | tuple) and any(map(_holds_variable, x)))


def as_tensor_variable(x: TensorLike | Apply, name: str | None = None, ndim: int | None = None) -> Tensor:
    """`x` as a host tensor variable: itself, a constant, or the stack of a list of variables.

    A Python bool draws a warning, since it is what `==` and `!=` give for variables. `constant` takes one quietly.
    """
    if isinstance(x, Apply):
        x = x.default_output()
    if isinstance(x, list | tuple) and _holds_variable(x):
        x = ops.join.stack(x)
    elif not isinstance(x, Variable):
        if type(x) is bool and not building.rewriting:
            warn_user(_PYTHON_BOOL.format(x))
        return constant(x, name, ndim)
    if not is_tensor(x):
        raise TypeError(f"Expected a tensor, but {x} has type {x.type}.")
    result = x if x.type.device is None else x.type.to_host(x)
    if ndim is None or ndim == result.ndim:
        return result
    surplus = max(result.ndim - ndim, 0)
    return result.dimshuffle([*["x"] * (ndim - result.ndim), *range(surplus, result.ndim)])


def shared_pattern(ndim: int, broadcastable: Pattern | None, shape: Sizes | None) -> Pattern | None:
    """No axis of a shared variable is broadcastable unless its pattern or its shape says so."""
    return [False] * ndim if broadcastable is None and shape is None else broadcastable


@shared_constructor
def tensor_constructor(
    value: object,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Pattern | None = None,
    target: str | None = "cpu",
    shape: Sizes | None = None,
) -> TensorSharedVariable:
    if target == "cpu":
        value = from_host_memory(value)
    if target != "cpu" or not isinstance(value, np.ndarray | np.generic | int | float | complex):
        raise TypeError("a host tensor needs an array or a number")
    array = np.asarray(value) if borrow else np.array(value, order="C")
    kind = TensorType(array.dtype, shared_pattern(array.ndim, broadcastable, shape), shape=shape)
    return TensorSharedVariable(name, kind, array, strict, allow_downcast)
