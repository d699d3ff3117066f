"""What NumPy's and SciPy's ufuncs do with a variable: build the graph that has their value, or raise TypeError.

NumPy also comes here for an operator with an array on its left, and does not say which of the two it was.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from symgraph.errors import user_line
from symgraph.graph.basic import Variable
from symgraph.ops import cumulative, dot, math, reduce, special
from symgraph.ops.methods import Tensor, TensorLike, undecided
from symgraph.ops.shape import shape_padright
from symgraph.ops.stable.functions import log_sigmoid, logaddexp
from symgraph.ops.type import as_tensor_variable


def refuse(name: str, reason: str = "it has no symbolic form") -> NoReturn:
    raise TypeError(
        f"{name} cannot take a symbolic variable: {reason}. Use symgraph.tensor, or pass a value.\nAt {user_line()}"
    )


def unboxed(argument: Any) -> Any:
    """NumPy makes an array of objects from a list of variables. This gives back the list."""
    return argument.tolist() if isinstance(argument, np.ndarray) and argument.dtype == object else argument


def truth(x: TensorLike) -> Tensor:
    """`x` as bools."""
    x = as_tensor_variable(x)
    return x if x.dtype == "bool" else math.neq(x, 0)


def floating(x: TensorLike) -> Tensor:
    """`x`, as float64 if it is of integers."""
    x = as_tensor_variable(x)
    return x.astype("float64") if x.type.element.is_discrete else x


def _reciprocal(x: Tensor) -> Tensor:
    if x.type.element.is_discrete:
        refuse("reciprocal", "of integers, NumPy's rounds towards 0")
    return math.inv(x)


def _ignoring_nan(choose: Callable[..., Tensor], a: TensorLike, b: TensorLike) -> Tensor:
    return math.switch(math.isnan(a), b, math.switch(math.isnan(b), a, choose(a, b)))


_SAME_NAME = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil cos cosh deg2rad exp exp2 expm1 floor invert
    log log10 log1p log2 maximum minimum rad2deg sin sinh sqrt tan tanh trunc""".split()

_VALUES: dict[np.ufunc, Callable[..., object]] = {getattr(np, name): getattr(math, name) for name in _SAME_NAME} | {
    np.absolute: math.abs_,
    np.add: math.plus,
    np.bitwise_and: math.and_,
    np.bitwise_or: math.or_,
    np.bitwise_xor: math.xor,
    np.conjugate: math.conj,
    np.logaddexp: logaddexp,
    np.degrees: math.rad2deg,
    np.divide: math.true_div,
    np.divmod: lambda a, b: (math.int_div(a, b), math.mod(a, b)),
    np.fabs: lambda x: math.abs_(floating(x)),
    np.float_power: lambda a, b: math.pow(floating(a), floating(b)),
    np.floor_divide: math.int_div,
    np.fmax: partial(_ignoring_nan, math.maximum),
    np.fmin: partial(_ignoring_nan, math.minimum),
    np.matmul: dot.matmul,
    np.multiply: math.times,
    np.negative: math.neg,
    np.positive: as_tensor_variable,
    np.power: math.pow,
    np.radians: math.deg2rad,
    np.reciprocal: _reciprocal,
    np.remainder: math.mod,
    np.rint: math.round,
    np.sign: math.sgn,
    np.square: math.sqr,
    np.subtract: math.sub,
}

# What these give is often meant for an `if`, which a variable would always pass.
_TESTS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.equal: math.eq,
    np.greater: math.gt,
    np.greater_equal: math.ge,
    np.isfinite: lambda x: ~(math.isnan(x) | math.isinf(x)),
    np.isinf: math.isinf,
    np.isnan: math.isnan,
    np.less: math.lt,
    np.less_equal: math.le,
    np.logical_and: lambda a, b: truth(a) & truth(b),
    np.logical_not: lambda x: ~truth(x),
    np.logical_or: lambda a, b: truth(a) | truth(b),
    np.logical_xor: lambda a, b: truth(a) ^ truth(b),
    np.not_equal: math.neq,
}

# By their names in scipy.special, which need not be imported.
_SPECIAL: dict[str, Callable[..., object]] = {
    name: getattr(special, name)
    for name in "erf erfc erfcinv erfcx erfinv gamma gammainc gammaincc gammaln i0 i1 iv j0 j1 jv psi".split()
} | {"exp2": math.exp2, "expit": math.sigmoid, "expm1": math.expm1, "log1p": math.log1p, "log_expit": log_sigmoid}

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reduce.sum,
    np.multiply: reduce.prod,
    np.maximum: reduce.max,
    np.minimum: reduce.min,
    np.logical_and: lambda x, axis, keepdims: undecided(reduce.all(x, axis, keepdims)),
    np.logical_or: lambda x, axis, keepdims: undecided(reduce.any(x, axis, keepdims)),
}

# The variable's method for `array + variable` and the like.
_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.divide: "__rtruediv__",
    np.divmod: "__rdivmod__",
    np.floor_divide: "__rfloordiv__",
    np.matmul: "__rmatmul__",
    np.multiply: "__rmul__",
    np.power: "__rpow__",
    np.remainder: "__rmod__",
    np.subtract: "__rsub__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
}

_DEFAULTS = {"where": True, "dtype": None, "casting": "same_kind", "subok": True}


def widened(x: TensorLike, dtype: Any) -> Tensor:
    """`x` in `dtype`, or else in that of NumPy's running sums and products."""
    x = as_tensor_variable(x)
    return x.astype(np.zeros(1, x.dtype).cumsum(dtype=dtype).dtype)


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any], caller: FrameType
) -> object:
    """`Tensor.__array_ufunc__`."""
    if (
        method == "__call__"
        and isinstance(inputs[0], np.ndarray | np.generic)
        and _is_operator(inputs, options, caller)
    ):
        if ufunc in (np.equal, np.not_equal) and not options:
            return _equality(ufunc, inputs[0], inputs[1], caller)
        if ufunc in _REFLECTED:
            return getattr(inputs[1], _REFLECTED[ufunc])(unboxed(inputs[0]))
    if all(set(loop) <= set("O->") for loop in ufunc.types) and "out" not in options:  # made by `np.frompyfunc`
        return getattr(ufunc, method)(*[np.array(x) if isinstance(x, Variable) else x for x in inputs], **options)

    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    given = {key: value for key, value in options.items() if not _changes_nothing(key, value)}
    operands = [unboxed(x) for x in inputs]
    build = _builder(ufunc) or refuse(name)
    if method == "__call__" and not given:
        return build(*operands)
    if method == "outer" and not given:
        return build(shape_padright(operands[0], as_tensor_variable(operands[1]).ndim), operands[1])
    if method == "reduce" and ufunc in _REDUCTIONS and set(given) <= {"axis", "keepdims", "dtype"}:
        x = as_tensor_variable(operands[0])
        defaults = {"axis": 0 if x.ndim else None, "keepdims": False}
        return _REDUCTIONS[ufunc](x, **defaults | given)
    if method == "accumulate" and ufunc in (np.add, np.multiply) and set(given) <= {"axis", "dtype"}:
        accumulate = cumulative.cumsum if ufunc is np.add else cumulative.cumprod
        return accumulate(widened(operands[0], given.get("dtype")), given.get("axis", 0))
    if given:
        refuse(name, f"not with {', '.join(given)}")
    refuse(name)


def _changes_nothing(name: str, value: object) -> bool:
    if name == "order":  # of the result in memory, which a graph does not show
        return True
    return name in _DEFAULTS and type(value) is type(_DEFAULTS[name]) and value == _DEFAULTS[name]


def _builder(ufunc: np.ufunc) -> Callable[..., object] | None:
    if ufunc in _TESTS:
        return lambda *operands: undecided(_TESTS[ufunc](*operands))
    if ufunc is getattr(sys.modules.get("scipy.special"), ufunc.__name__, None):
        return _SPECIAL.get(ufunc.__name__)
    return _VALUES.get(ufunc)


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _is_operator(inputs: Sequence[object], options: Mapping[str, Any], caller: FrameType) -> bool:
    """Whether this may be `array + variable`, or `array += variable`, which binds the name to the sum."""
    if len(inputs) != 2 or not isinstance(inputs[1], Tensor):
        return False
    if not options:
        return True
    if options.get("out", [None])[0] is not inputs[0] or not set(options) <= {"out", "axes"}:  # `@=` gives axes
        return False
    # `np.add(a, x, out=a)` looks the same, but its caller expects `a` to change.
    if _instruction(caller) == "BINARY_OP":
        return True
    keywords = [names if isinstance(names, tuple) else (names,) for names in caller.f_code.co_consts]
    return not any("out" in names for names in keywords)  # as for `operator.iadd`


def _equality(ufunc: np.ufunc, array: np.ndarray | np.generic, variable: Tensor, caller: FrameType) -> bool | Tensor:
    """`==` asks whether two things are the same variable, whichever is on the left. `np.equal` compares values.

    A call may be either, since `list.index` is one. So its graph has the truth value that `==` gives.
    """
    differ = ufunc is np.not_equal
    if _instruction(caller) in ("COMPARE_OP", "CONTAINS_OP"):
        return differ
    try:
        result = _TESTS[ufunc](array, variable)
    except (TypeError, ValueError):  # not numbers, or not of a shape that could be equal
        return differ
    result._truth = differ
    return result
