"""What NumPy's and SciPy's ufuncs do with a variable: build the graph that has their value, or raise TypeError.

Each is the function of its name in `symgraph.tensor` or `symgraph.tensor.special`.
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
from symgraph.ops import arrays, math, reduce
from symgraph.ops.arrays import elementwise
from symgraph.ops.arrays.arguments import as_array, as_value, in_dtype, operands
from symgraph.ops.methods import COUNTERPARTS, Tensor, TensorLike, undecided
from symgraph.ops.nnet.softmax import logsumexp
from symgraph.ops.shape import shape_padright
from symgraph.ops.type import dtype_name


def refuse(name: str, reason: str = "it has no symbolic form") -> NoReturn:
    raise TypeError(
        f"{name} cannot take a symbolic variable: {reason}. Use symgraph.tensor, or pass a value.\nAt {user_line()}"
    )


def unboxed(argument: Any) -> Any:
    """NumPy makes an array of objects from a list of variables. This gives back the list."""
    return argument.tolist() if isinstance(argument, np.ndarray) and argument.dtype == object else argument


def counterpart(module: str, name: str) -> Callable[..., Any]:
    """Our function that stands for `name` in a `module` of NumPy's or SciPy's.

    Where Theano has taken the name, it may be there with "numpy_" before it.
    """
    for ours in COUNTERPARTS.get(module, ()):
        for spelling in f"numpy_{name}", name:
            if spelling in ours.__all__:
                function: Callable[..., Any] = getattr(ours, spelling)
                return function
    refuse(f"{module}.{name}")


# The ufuncs that have another meaning in symgraph.tensor, or are not there.
_OWN: dict[np.ufunc, Callable[..., object]] = {
    np.ceil: partial(elementwise.whole, math.ceil),
    np.divmod: lambda a, b: (math.int_div(a, b), math.mod(a, b)),
    np.floor: partial(elementwise.whole, math.floor),
    np.trunc: partial(elementwise.whole, math.trunc),
}

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reduce.sum,
    np.multiply: reduce.prod,
    np.logaddexp: logsumexp,
    np.maximum: reduce.max,
    np.minimum: reduce.min,
    np.logical_and: lambda x, **options: undecided(reduce.all(x, **options)),
    np.logical_or: lambda x, **options: undecided(reduce.any(x, **options)),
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
    np.left_shift: "__rlshift__",
    np.matmul: "__rmatmul__",
    np.multiply: "__rmul__",
    np.power: "__rpow__",
    np.remainder: "__rmod__",
    np.right_shift: "__rrshift__",
    np.subtract: "__rsub__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
}

_DEFAULTS = {"where": True, "dtype": None, "casting": "same_kind", "subok": True}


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
    values = [unboxed(x) for x in inputs]
    build = _builder(ufunc)
    if method == "__call__" and set(given) <= {"dtype", "axis"}:
        if "dtype" in given:
            values = [in_dtype(x, dtype_name(given["dtype"])) for x in values]
        result = build(*values, **{key: given[key] for key in given.keys() - {"dtype"}})
        return math.cast(result, given["dtype"]) if "dtype" in given else result
    if method == "outer" and not given:
        return build(shape_padright(as_array(values[0]), as_array(values[1]).ndim), as_array(values[1]))
    if method == "reduce" and ufunc in _REDUCTIONS and set(given) <= {"axis", "keepdims", "dtype", "initial", "where"}:
        x = as_array(values[0])
        defaults = {"axis": 0 if x.ndim else None, "keepdims": False}
        return _REDUCTIONS[ufunc](x, **defaults | given)
    if method == "accumulate" and ufunc in (np.add, np.multiply) and set(given) <= {"axis", "dtype"}:
        accumulate = arrays.cumulative_sum if ufunc is np.add else arrays.cumulative_prod
        return accumulate(values[0], axis=given.get("axis", 0), dtype=given.get("dtype"))
    if given:
        refuse(name, f"not with {', '.join(given)}")
    refuse(name)


def _changes_nothing(name: str, value: object) -> bool:
    if name == "order":  # of the result in memory, which a graph does not show
        return True
    return name in _DEFAULTS and type(value) is type(_DEFAULTS[name]) and value == _DEFAULTS[name]


def _builder(ufunc: np.ufunc) -> Callable[..., Any]:
    """What builds the ufunc's graph. As in NumPy, a Python number among its operands widens none of the others."""
    name = ufunc.__name__
    if ufunc is getattr(sys.modules.get("scipy.special"), name, None):
        function = counterpart("scipy.special", name)
    elif ufunc is getattr(np, name, None):
        function = _OWN.get(ufunc) or counterpart("numpy", name)
    else:
        refuse(name)

    def build(*values: TensorLike, **options: object) -> object:
        if ufunc in (np.equal, np.not_equal):
            values = tuple(map(as_value, values))
        given = values if ufunc is np.float_power else operands(*values)  # it widens every operand
        result = function(*given, **options)
        # What a test gives is often meant for an `if`, which a variable would always pass.
        return undecided(result) if all(loop.endswith(("?", "O")) for loop in ufunc.types) else result

    return build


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
        result = (math.neq if differ else math.eq)(array, variable)
    except (TypeError, ValueError):  # not numbers, or not of a shape that could be equal
        return differ
    result._truth = differ
    return result
