"""Tensor: the operators and methods of symbolic arrays. Each method is the function of the same name."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import wraps
from types import EllipsisType, ModuleType
from typing import TYPE_CHECKING, Generic, Literal, NoReturn, ParamSpec, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np

from symgraph import ops
from symgraph.graph.basic import Variable, higher_floors

if TYPE_CHECKING:
    from symgraph.ops.type import TensorType

    _Mixin = Variable
else:
    _Mixin = object  # so that a user's class can list it before or after its other bases

Tensors: TypeAlias = Sequence["Tensor"]
TensorLike: TypeAlias = Variable | np.ndarray | np.generic | complex | Sequence["TensorLike"]
DTypeLike: TypeAlias = str | type | np.dtype | None  # None and "floatX" mean `config.floatX`
Integer: TypeAlias = int | np.integer | Variable  # the variable must be a constant wherever an axis is meant
Axes: TypeAlias = Integer | Sequence[Integer] | np.ndarray | None  # None means all of them
NewAxis: TypeAlias = Integer | Literal["x"]
IndexItem: TypeAlias = TensorLike | slice | EllipsisType | None
Index: TypeAlias = IndexItem | Sequence[IndexItem]

P = ParamSpec("P")
R = TypeVar("R")

# For each module of NumPy's or SciPy's, those of ours that have its functions by name. tensor/ fills it.
COUNTERPARTS: dict[str, list[ModuleType]] = {}


class _Selection(TypedDict, total=False):
    where: TensorLike | None
    initial: TensorLike | None


class _SpreadOptions(TypedDict, total=False):
    dtype: DTypeLike
    where: TensorLike | None
    correction: float | None


def _called_by_numpy(method: Callable[P, R]) -> Callable[P, R]:
    """Code that is written for NumPy's arrays may pass `out=None` or `dtype=None` to this method."""

    @wraps(method)
    def without_those(*args: P.args, **options: P.kwargs) -> R:
        for name in ("out", "dtype"):
            if name in options and options[name] is None:
                del options[name]
        return method(*args, **options)

    return without_those


def _operate(
    function: Callable[[TensorLike, TensorLike], R], x: Tensor, other: TensorLike, reflected: bool = False
) -> R:
    """Apply a binary operator, or let Python ask `other` if that cannot be a tensor."""
    if type(other) not in (int, float):  # the op chooses a dtype for it
        try:
            other = ops.type.as_tensor_variable(other)
        except TypeError:
            return NotImplemented  # type: ignore[no-any-return]  # only operators call this
    return function(other, x) if reflected else function(x, other)


def _divmod(a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    return ops.math.int_div(a, b), ops.math.mod(a, b)


def _comparison(result: Tensor) -> Tensor:
    result._is_comparison = True
    return result


class _OnClassOnly(Generic[R]):
    """An attribute that is None on instances.

    Ufuncs look for `__array_ufunc__` on the class. A masked array looks on the instance, and unless it finds None
    there, takes the variable for a number rather than leave `masked + variable` to it.
    """

    def __init__(self, value: R) -> None:
        self.value = value

    def __get__(self, instance: object, owner: object = None) -> R | None:
        return self.value if instance is None else None


def undecided(result: Tensor) -> Tensor:
    """Mark what a test of NumPy's gave. It has no truth value, and nor has its `any`, `all` or `~`."""
    result._is_comparison = result._is_numpy_test = True
    return result


def _as_undecided_as(source: Tensor, result: Tensor) -> Tensor:
    return undecided(result) if source._is_numpy_test else result


class Tensor(_Mixin):
    """A symbolic array: what TensorVariable, TensorConstant and TensorSharedVariable have in common."""

    __array_priority__ = 1000
    _is_comparison = False
    _is_numpy_test = False
    _truth = True
    type: TensorType

    # Only a random variable has these: its state, and that state paired with its next value.
    rng: Variable
    update: tuple[Variable, Variable]

    # What is known as the graph is built

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    def get_scalar_constant_value(self) -> np.ndarray:
        return ops.static.get_scalar_constant_value(self)

    # Python's protocols

    def __bool__(self) -> bool:
        if self._is_comparison:
            raise TypeError("A symbolic comparison has no truth value yet: use switch or ifelse, and & or |.")
        return self._truth

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim != 1:
            raise TypeError(f"Cannot iterate over {self}: only vectors of known length unpack. Use scan, or indexing.")
        for position in range(ops.static.get_vector_length(self)):
            yield self[position]

    def __getitem__(self, key: Index) -> Tensor:
        return ops.indexing.getitem(self, key)

    def __setitem__(self, key: Index, value: TensorLike) -> NoReturn:
        raise TypeError("Variables cannot be changed: use `x = set_subtensor(x[i], value)`.")

    # NumPy's protocols, whose tables load on first use. There is no `__array__`: `np.prod([m, n])` and its like work
    # because NumPy holds a variable in a list as an object.

    @_OnClassOnly
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        from symgraph.ops.numpy_ufuncs import apply_ufunc

        return apply_ufunc(ufunc, method, inputs, options, sys._getframe(1))

    def __array_function__(
        self,
        function: object,
        types: Collection[builtins.type],
        arguments: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        from symgraph.ops.numpy_functions import apply_function

        if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
            return NotImplemented
        return apply_function(function, arguments, options)

    # Operators

    def __pos__(self) -> Tensor:
        return ops.type.as_tensor_variable(self)

    def __neg__(self) -> Tensor:
        return ops.math.neg(self)

    def __abs__(self) -> Tensor:
        return ops.math.abs_(self)

    def __invert__(self) -> Tensor:
        return _as_undecided_as(self, ops.math.invert(self))

    def __ceil__(self) -> Tensor:
        return ops.math.ceil(self)

    def __floor__(self) -> Tensor:
        return ops.math.floor(self)

    def __trunc__(self) -> Tensor:
        return ops.math.trunc(self)

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return ops.arrays.around(self, ndigits or 0)

    def __add__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.plus, self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.plus, self, other, reflected=True)

    def __sub__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.sub, self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.sub, self, other, reflected=True)

    def __mul__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.times, self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.times, self, other, reflected=True)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.true_div, self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.true_div, self, other, reflected=True)

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.int_div, self, other)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.int_div, self, other, reflected=True)

    def __mod__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.mod, self, other)

    def __rmod__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.mod, self, other, reflected=True)

    def __pow__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.pow, self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.pow, self, other, reflected=True)

    def __and__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.and_, self, other)

    def __rand__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.and_, self, other, reflected=True)

    def __or__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.or_, self, other)

    def __ror__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.or_, self, other, reflected=True)

    def __xor__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.xor, self, other)

    def __rxor__(self, other: TensorLike) -> Tensor:
        return _operate(ops.math.xor, self, other, reflected=True)

    def __lshift__(self, other: TensorLike) -> Tensor:
        return _operate(ops.arrays.left_shift, self, other)

    def __rlshift__(self, other: TensorLike) -> Tensor:
        return _operate(ops.arrays.left_shift, self, other, reflected=True)

    def __rshift__(self, other: TensorLike) -> Tensor:
        return _operate(ops.arrays.right_shift, self, other)

    def __rrshift__(self, other: TensorLike) -> Tensor:
        return _operate(ops.arrays.right_shift, self, other, reflected=True)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return _operate(ops.dot.matmul, self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return _operate(ops.dot.matmul, self, other, reflected=True)

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return _operate(_divmod, self, other)

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return _operate(_divmod, self, other, reflected=True)

    def __lt__(self, other: TensorLike) -> Tensor:
        return _comparison(ops.math.lt(self, other))

    def __le__(self, other: TensorLike) -> Tensor:
        return _comparison(ops.math.le(self, other))

    def __gt__(self, other: TensorLike) -> Tensor:
        return _comparison(ops.math.gt(self, other))

    def __ge__(self, other: TensorLike) -> Tensor:
        return _comparison(ops.math.ge(self, other))

    # Elementwise functions. NumPy calls these for the variables in a list, as in `np.exp([x, y])`.

    def arccos(self, name: str | None = None) -> Tensor:
        return ops.math.arccos(self, name=name)

    def arccosh(self, name: str | None = None) -> Tensor:
        return ops.math.arccosh(self, name=name)

    def arcsin(self, name: str | None = None) -> Tensor:
        return ops.math.arcsin(self, name=name)

    def arcsinh(self, name: str | None = None) -> Tensor:
        return ops.math.arcsinh(self, name=name)

    def arctan(self, name: str | None = None) -> Tensor:
        return ops.math.arctan(self, name=name)

    def arctanh(self, name: str | None = None) -> Tensor:
        return ops.math.arctanh(self, name=name)

    def ceil(self, name: str | None = None) -> Tensor:
        return ops.math.ceil(self, name=name)

    def conj(self, name: str | None = None) -> Tensor:
        return ops.math.conj(self, name=name)

    def cos(self, name: str | None = None) -> Tensor:
        return ops.math.cos(self, name=name)

    def cosh(self, name: str | None = None) -> Tensor:
        return ops.math.cosh(self, name=name)

    def deg2rad(self, name: str | None = None) -> Tensor:
        return ops.math.deg2rad(self, name=name)

    def exp(self, name: str | None = None) -> Tensor:
        return ops.math.exp(self, name=name)

    def exp2(self, name: str | None = None) -> Tensor:
        return ops.math.exp2(self, name=name)

    def expm1(self, name: str | None = None) -> Tensor:
        return ops.math.expm1(self, name=name)

    def floor(self, name: str | None = None) -> Tensor:
        return ops.math.floor(self, name=name)

    def log(self, name: str | None = None) -> Tensor:
        return ops.math.log(self, name=name)

    def log10(self, name: str | None = None) -> Tensor:
        return ops.math.log10(self, name=name)

    def log1p(self, name: str | None = None) -> Tensor:
        return ops.math.log1p(self, name=name)

    def log2(self, name: str | None = None) -> Tensor:
        return ops.math.log2(self, name=name)

    def rad2deg(self, name: str | None = None) -> Tensor:
        return ops.math.rad2deg(self, name=name)

    def sin(self, name: str | None = None) -> Tensor:
        return ops.math.sin(self, name=name)

    def sinh(self, name: str | None = None) -> Tensor:
        return ops.math.sinh(self, name=name)

    def sqrt(self, name: str | None = None) -> Tensor:
        return ops.math.sqrt(self, name=name)

    def tan(self, name: str | None = None) -> Tensor:
        return ops.math.tan(self, name=name)

    def tanh(self, name: str | None = None) -> Tensor:
        return ops.math.tanh(self, name=name)

    def trunc(self, name: str | None = None) -> Tensor:
        return ops.math.trunc(self, name=name)

    conjugate = conj

    @property
    def real(self) -> Tensor:
        return ops.math.real(self)

    @property
    def imag(self) -> Tensor:
        return ops.math.imag(self)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        return ops.math.cast(self, dtype)

    @_called_by_numpy
    def clip(self, a_min: TensorLike | None = None, a_max: TensorLike | None = None, **limits: TensorLike) -> Tensor:
        """The limits may also be called `min` and `max`."""
        return ops.arrays.elementwise.clip(self, limits.pop("min", a_min), limits.pop("max", a_max), **limits)

    def copy(self, name: str | None = None) -> Tensor:
        """A new variable with the same value."""
        return ops.math.identity(self, name=name)

    def fill(self, value: TensorLike) -> Tensor:
        """`value`, in this tensor's shape."""
        return ops.math.second(self, value)

    @_called_by_numpy
    def round(self, mode: str | int | None = None, *, decimals: int = 0) -> Tensor:
        return ops.arrays.elementwise.round(self, mode, decimals=decimals)

    def ones_like(self, dtype: DTypeLike = None, opt: bool = False) -> Tensor:
        return ops.alloc.ones_like(self, dtype, opt)

    def zeros_like(self, dtype: DTypeLike = None, opt: bool = False) -> Tensor:
        return ops.alloc.zeros_like(self, dtype, opt)

    # Shapes

    @property
    def shape(self) -> Tensor:
        """The sizes, as a symbolic vector. `type.shape` has those that are known already."""
        return ops.shape.shape(self)

    @property
    def size(self) -> Tensor:
        """The number of elements, as a symbolic scalar."""
        if not self.ndim:
            return self.shape.prod()  # 1, in a graph that uses this variable
        return ops.math.mul(*[ops.shape.Shape_i(axis)(self) for axis in range(self.ndim)])

    @property
    def T(self) -> Tensor:
        return ops.shape.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return ops.arrays.matrix_transpose(self)

    def dimshuffle(self, *pattern: NewAxis | Sequence[NewAxis | str]) -> Tensor:
        return ops.elemwise.dimshuffle(self, *pattern)

    def flatten(self, ndim: int | None = None, outdim: int | None = None) -> Tensor:
        return ops.shape.flatten(self, ndim, outdim)

    ravel = flatten

    def patternbroadcast(self, broadcastable: Sequence[bool]) -> Tensor:
        return ops.shape.patternbroadcast(self, broadcastable)

    def reshape(
        self,
        shape: TensorLike,
        *more: Integer | None,
        ndim: int | None = None,
        order: str = "C",
        name: str | None = None,
    ) -> Tensor:
        """The tensor in another shape, given as one sequence, which its length may follow, or as separate sizes."""
        if order != "C":
            raise ValueError(f"reshape: only the order 'C' is supported, not {order!r}.")
        is_size = isinstance(shape, int) or getattr(shape, "ndim", None) == 0
        if more and is_size:
            shape = (shape, *more)  # type: ignore[arg-type]  # a None among them is refused later
        elif len(more) > 1:
            raise TypeError(f"reshape: give the sizes in one sequence or separately, not as {(shape, *more)}.")
        elif more and more[0] is not None:
            ndim = ops.elemwise.as_int(more[0], "ndim")
        result = ops.shape.reshape(self, shape, ndim)
        result.name = name
        return result

    def squeeze(self, axis: Axes = None) -> Tensor:
        return ops.shape.squeeze(self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return ops.shape.swapaxes(self, axis1, axis2)

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """The tensor with its axes reversed, or in the given order: one sequence, or separate numbers."""
        if not axes or axes[0] is None:
            return ops.shape.transpose(self)
        in_one = len(axes) == 1 and not isinstance(axes[0], int)
        return ops.shape.transpose(self, axes[0] if in_one else axes)  # type: ignore[arg-type]  # checked there

    def transfer(self, target: str | None) -> Tensor:
        """The tensor in the device context named `target`, or for "cpu" on the host."""
        moved = higher_floors.transfer(self, target)
        assert isinstance(moved, Tensor)
        return moved

    # Selecting and arranging

    def argsort(
        self,
        axis: Integer | None = -1,
        kind: str = "quicksort",
        order: None = None,
        *,
        descending: bool = False,
        stable: bool | None = None,
    ) -> Tensor:
        return ops.sort.argsort(self, axis, kind, order, descending=descending)

    def choose(self, choices: TensorLike, out: None = None, mode: str = "raise") -> Tensor:
        return ops.positions.choose(self, choices, out, mode)

    @_called_by_numpy
    def compress(self, a: TensorLike, axis: int | None = None) -> Tensor:
        """The slices along `axis` at which the vector `a` is true."""
        return ops.positions.compress(a, self, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return ops.diagonal.diagonal(self, offset, axis1, axis2)

    def nonzero(self, return_matrix: bool = False) -> Tensor | tuple[Tensor, ...]:
        return ops.indexing.nonzero(self, return_matrix)

    def nonzero_values(self) -> Tensor:
        return ops.indexing.nonzero_values(self)

    def repeat(self, repeats: TensorLike, axis: int | None = None) -> Tensor:
        return ops.arrange.repeat(self, repeats, axis)

    def searchsorted(self, v: TensorLike, side: str = "left", sorter: TensorLike | None = None) -> Tensor:
        return ops.sort.searchsorted(self, v, side, sorter)

    def sort(
        self,
        axis: Integer | None = -1,
        kind: str = "quicksort",
        order: None = None,
        *,
        descending: bool = False,
        stable: bool | None = None,
    ) -> Tensor:
        return ops.sort.sort(self, axis, kind, order, descending=descending)

    @_called_by_numpy
    def take(self, indices: TensorLike, axis: int | None = None, mode: str = "raise") -> Tensor:
        return ops.indexing.take(self, indices, axis, mode)

    # Products and reductions

    @_called_by_numpy
    def dot(self, b: TensorLike) -> Tensor:
        return ops.dot.dot(self, b)

    @_called_by_numpy
    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> Tensor:
        return ops.diagonal.trace(self, offset, axis1, axis2, dtype)

    @_called_by_numpy
    def cumsum(self, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
        return ops.cumulative.cumsum(self, axis, dtype)

    @_called_by_numpy
    def cumprod(self, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
        return ops.cumulative.cumprod(self, axis, dtype)

    @_called_by_numpy
    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike = None,
        **options: Unpack[_Selection],
    ) -> Tensor:
        return ops.reduce.sum(self, axis, dtype, keepdims, acc_dtype, **options)

    @_called_by_numpy
    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike = None,
        no_zeros_in_input: bool = False,
        **options: Unpack[_Selection],
    ) -> Tensor:
        return ops.reduce.prod(self, axis, dtype, keepdims, acc_dtype, no_zeros_in_input, **options)

    @_called_by_numpy
    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        *more: bool | DTypeLike,
        op: bool = False,
        keepdims: bool = False,
        acc_dtype: DTypeLike = None,
        where: TensorLike | None = None,
    ) -> Tensor:
        """`more` is Theano's (keepdims, acc_dtype). If its second is a flag, it starts with `op`, as for `T.mean`."""
        if len(more) > 1 and isinstance(more[1], int | np.bool_):
            more = more[1:]
        if len(more) > 2:
            raise TypeError(f"mean: too many arguments, {(axis, dtype, *more)}.")
        if more:
            keepdims = keepdims or bool(more[0])
        if len(more) == 2 and not isinstance(more[1], bool):
            acc_dtype = more[1]
        return ops.reduce.mean(self, axis, dtype, op, keepdims, acc_dtype, where=where)

    @_called_by_numpy
    def var(
        self,
        axis: Axes = None,
        ddof: float = 0,
        keepdims: bool = False,
        corrected: bool = False,
        **options: Unpack[_SpreadOptions],
    ) -> Tensor:
        return ops.reduce.var(self, axis, ddof, keepdims, corrected, **options)

    @_called_by_numpy
    def std(
        self,
        axis: Axes = None,
        ddof: float = 0,
        keepdims: bool = False,
        corrected: bool = False,
        **options: Unpack[_SpreadOptions],
    ) -> Tensor:
        return ops.reduce.std(self, axis, ddof, keepdims, corrected, **options)

    @_called_by_numpy
    def max(
        self, axis: Axes = None, keepdims: bool = False, *, ties: str = "whole", **options: Unpack[_Selection]
    ) -> Tensor:
        return ops.reduce.max(self, axis, keepdims, ties=ties, **options)

    @_called_by_numpy
    def min(
        self, axis: Axes = None, keepdims: bool = False, *, ties: str = "whole", **options: Unpack[_Selection]
    ) -> Tensor:
        return ops.reduce.min(self, axis, keepdims, ties=ties, **options)

    @_called_by_numpy
    def all(self, axis: Axes = None, keepdims: bool = False, *, where: TensorLike | None = None) -> Tensor:
        return _as_undecided_as(self, ops.reduce.all(self, axis, keepdims, where=where))

    @_called_by_numpy
    def any(self, axis: Axes = None, keepdims: bool = False, *, where: TensorLike | None = None) -> Tensor:
        return _as_undecided_as(self, ops.reduce.any(self, axis, keepdims, where=where))

    @_called_by_numpy
    def argmax(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return ops.reduce.argmax(self, axis, keepdims)

    @_called_by_numpy
    def argmin(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return ops.reduce.argmin(self, axis, keepdims)

    @_called_by_numpy
    def ptp(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return ops.reduce.ptp(self, axis, keepdims=keepdims)

    @_called_by_numpy
    def norm(self, L: float, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return ops.reduce.norm(self, L, axis, keepdims)
