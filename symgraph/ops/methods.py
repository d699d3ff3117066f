"""Attaches operators and methods to tensor variables. A new method is one line in METHODS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from symgraph.graph.basic import Variable
from symgraph.ops import alloc, arrange, cumulative, diagonal, dot, indexing, join, math, positions, reduce, shape, sort
from symgraph.ops.elemwise import dimshuffle
from symgraph.ops.static import get_scalar_constant_value, get_vector_length
from symgraph.ops.type import TensorOperators, as_tensor_variable, constant

BINARY: dict[str, Any] = {
    "add": math.plus, "sub": math.sub, "mul": math.times, "truediv": math.true_div, "floordiv": math.int_div,
    "mod": math.mod, "pow": math.pow, "and": math.and_, "or": math.or_, "xor": math.xor, "matmul": dot.matmul,
    "divmod": lambda a, b: (math.int_div(a, b), math.mod(a, b)),
}  # fmt: skip
COMPARISONS = {"lt": math.lt, "le": math.le, "gt": math.gt, "ge": math.ge}

# NumPy's functions call the methods of the same name, so np.exp(x) works too.
_ELEMENTWISE = """arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh deg2rad exp exp2 expm1 floor log log10
    log1p log2 rad2deg sin sinh sqrt tan tanh trunc"""
_REDUCTIONS = "sum prod mean var std max min all any argmax argmin ptp norm"


def _operator(function: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if type(other) is not int:
            try:
                other = as_tensor_variable(other)
            except TypeError:
                return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _comparison(function: Any) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        result = function(self, other)
        result._is_comparison = True
        return result

    return method


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        options = {name: value for name, value in options.items() if value is not None or name not in ("out", "dtype")}
        return function(self, *args, **options)

    method.__doc__ = function.__doc__
    return method


def _truth(self: Any) -> bool:
    if getattr(self, "_is_comparison", False):
        raise TypeError("A symbolic comparison has no truth value yet: use switch or ifelse, and & or |.")
    return True


def _iterate(self: Any) -> Iterator[Any]:
    if self.ndim != 1:
        raise TypeError(f"Cannot iterate over {self}: only vectors of known length unpack. Use scan, or indexing.")
    for position in range(get_vector_length(self)):
        yield self[position]


def _assign(self: Any, key: Any, value: Any) -> None:
    raise TypeError("Variables cannot be changed: use `x = set_subtensor(x[i], value)`.")


def _reshape(x: Any, shape_: Any = None, *more: Any, ndim: int | None = None, **options: Any) -> Any:
    """`x` in another shape, given as one sequence or as separate sizes."""
    shape_ = options.pop("shape", shape_)
    is_size = isinstance(shape_, int) or getattr(shape_, "ndim", None) == 0
    if more and is_size:
        return shape.reshape(x, (shape_, *more), ndim)
    return shape.reshape(x, shape_, *more or [ndim])


def _transpose(x: Any, *axes: Any) -> Any:
    """`x` with its axes reversed, or in the given order."""
    single = len(axes) == 1 and not isinstance(axes[0], int)
    return shape.transpose(x, axes[0] if single else axes or None)


def _copy(x: Any, name: str | None = None) -> Any:
    """A new variable with the same value."""
    return math.identity(x, name=name)


METHODS: dict[str, Any] = {
    "__neg__": math.neg,
    "__pos__": as_tensor_variable,
    "__abs__": math.abs_,
    "__invert__": math.invert,
    "__ceil__": math.ceil,
    "__floor__": math.floor,
    "__trunc__": math.trunc,
    "__getitem__": indexing.getitem,
    "argsort": sort.argsort,
    "astype": math.cast,
    "choose": positions.choose,
    "clip": lambda x, a_min, a_max: math.clip(x, a_min, a_max),
    "compress": lambda x, a, axis=None: positions.compress(a, x, axis),
    "conj": math.conj,
    "conjugate": math.conj,
    "copy": _copy,
    "cumprod": cumulative.cumprod,
    "cumsum": cumulative.cumsum,
    "diagonal": diagonal.diagonal,
    "dimshuffle": dimshuffle,
    "dot": dot.dot,
    "fill": math.second,
    "flatten": shape.flatten,
    "get_scalar_constant_value": get_scalar_constant_value,
    "nonzero": indexing.nonzero,
    "nonzero_values": indexing.nonzero_values,
    "ones_like": alloc.ones_like,
    "patternbroadcast": shape.patternbroadcast,
    "ravel": shape.flatten,
    "repeat": arrange.repeat,
    "reshape": _reshape,
    "round": math.round,
    "searchsorted": sort.searchsorted,
    "sort": sort.sort,
    "squeeze": shape.squeeze,
    "swapaxes": shape.swapaxes,
    "take": indexing.take,
    "trace": diagonal.trace,
    "transpose": _transpose,
    "zeros_like": alloc.zeros_like,
    **{name: getattr(math, name) for name in _ELEMENTWISE.split()},
    **{name: getattr(reduce, name) for name in _REDUCTIONS.split()},
}


def _size(x: Variable) -> Any:
    return math.mul(*[shape.Shape_i(k)(x) for k in range(x.ndim)] or [constant(1, dtype="int64")])


def attach() -> None:
    members: dict[str, Any] = {name: _method(function) for name, function in METHODS.items()}
    for name, function in BINARY.items():
        members |= {f"__{name}__": _operator(function), f"__r{name}__": _operator(function, reflected=True)}
    members |= {f"__{name}__": _comparison(function) for name, function in COMPARISONS.items()}
    members |= {"__bool__": _truth, "__iter__": _iterate, "__setitem__": _assign, "_stack": staticmethod(join.stack)}
    members |= {"T": property(shape.transpose), "shape": property(shape.shape), "size": property(_size)}
    members |= {"real": property(math.real), "imag": property(math.imag)}
    for name, member in members.items():
        setattr(TensorOperators, name, member)


attach()
