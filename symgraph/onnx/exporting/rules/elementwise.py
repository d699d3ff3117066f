"""Functions of each element. A formula is given its inputs in a dtype that runtimes compute in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import symgraph.tensor as T
from symgraph.config import change_flags
from symgraph.dtype import as_dtype
from symgraph.onnx.exporting import functions
from symgraph.onnx.exporting.nodes import Call, converted, rule, standard, typed, working
from symgraph.onnx.pieces import like
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.methods import Tensor
from symgraph.ops.scalar import Composite, Number, ScalarOp
from symgraph.ops.type import upcast

COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
TESTS = (*COMPARISONS, "neq", "isnan", "isinf")  # computed in the dtype of their inputs
LOGIC = {"and_": "And", "or_": "Or", "xor": "Xor", "invert": "Not"}
DIRECT = {
    "abs": "Abs", "add": "Add", "cos": "Cos", "exp": "Exp", "inv": "Reciprocal", "log": "Log", "maximum": "Max",
    "minimum": "Min", "mul": "Mul", "sgn": "Sign", "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
    "true_div": "Div", "relu": "Relu",
}  # fmt: skip
ROUNDINGS = {"ceil": "Ceil", "floor": "Floor", "round_half_to_even": "Round"}
# ONNX Runtime has these only for float32. For float64 they are formulas.
SINGLE = {
    "arccos": "Acos", "arccosh": "Acosh", "arcsin": "Asin", "arcsinh": "Asinh", "arctan": "Atan", "arctanh": "Atanh",
    "cosh": "Cosh", "erf": "Erf", "sinh": "Sinh", "softplus": "Softplus", "softsign": "Softsign", "tan": "Tan",
    "sigmoid": "Sigmoid",
}  # fmt: skip


def _node(kind: str, *inputs: Tensor, dtype: str | None = None, **attributes: object) -> Tensor:
    pattern = [all(flags) for flags in zip(*[x.broadcastable for x in inputs], strict=True)]
    return standard(kind, *inputs, gives=typed(dtype or inputs[-1].dtype, pattern), **attributes)


def _signed(kind: str, *inputs: Tensor) -> Tensor:
    """For an op that treats the bits of a uint64 as it does those of an int64."""
    return _node(kind, *[converted(x, "int64") if x.dtype == "uint64" else x for x in inputs])


def _is_float(x: Tensor) -> bool:
    return x.type.element.is_float


def _safe_divisor(y: Tensor) -> Tensor:
    """A runtime traps where symgraph gives 0."""
    return T.switch(T.eq(y, like(0, y)), like(1, y), y)


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    if _is_float(x):
        return _node("Mod", x, y, fmod=1)
    return x - _node("Div", x, _safe_divisor(y)) * _safe_divisor(y)


def _mod(x: Tensor, y: Tensor) -> Tensor:
    if not _is_float(x):
        return _node("Mod", x, _safe_divisor(y))
    rest = _fmod(x, y)
    return T.switch(T.neq(rest, 0) & T.neq(rest < 0, y < 0), rest + y, rest)


def _int_div(x: Tensor, y: Tensor) -> Tensor:
    if _is_float(x):
        rest = _fmod(x, y)
        quotient = T.round((x - rest) / y) - (T.neq(rest, 0) & T.neq(rest < 0, y < 0))
        return T.switch(T.eq(y, 0), x / y, quotient)
    divisor = _safe_divisor(y)
    quotient = _node("Div", x, divisor)
    is_above = T.neq(quotient * divisor, x) & T.neq(x < like(0, x), y < like(0, y))
    return T.switch(T.eq(y, like(0, y)), like(0, x), quotient - like(is_above, x))


def _pow(x: Tensor, y: Tensor) -> Tensor:
    """A runtime takes the powers of integers through floats, so these are by repeated squaring."""
    if _is_float(x):
        return _node("Pow", x, y)
    result = like(1, x)
    for bit in range(int(y.data.max(initial=1)).bit_length() if isinstance(y, T.TensorConstant) else 63):
        is_odd = T.neq((y >> like(bit, y)) & like(1, y), like(0, y))
        result = T.switch(is_odd, result * x, result)
        x = x * x
    return result


def _shift(direction: str, x: Tensor, places: Tensor) -> Tensor:
    """ONNX shifts only unsigned numbers, so a negative one is inverted on its way to the right."""
    sign = -like(x < 0, x) if direction == "RIGHT" and x.dtype != "uint64" else like(0, x)
    count = converted(places, "uint64")
    most = like(63, count)
    moved = _node("BitShift", converted(x ^ sign, "uint64"), T.minimum(count, most), direction=direction)
    return T.switch(count > most, like(0, x), converted(moved, x.dtype)) ^ sign


EXACT: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_node, kind) for name, kind in DIRECT.items()},
    **{name: partial(_node, kind, dtype="bool") for name, kind in COMPARISONS.items()},
    **{name: partial(_node, f"Bitwise{kind}") for name, kind in LOGIC.items()},
    "fmod": _fmod,
    "int_div": _int_div,
    "isinf": lambda x: T.eq(abs(x), np.float32("inf")),
    "isnan": lambda x: T.neq(x, x),
    "left_shift": partial(_shift, "LEFT"),
    "mod": _mod,
    "neg": partial(_signed, "Neg"),
    "neq": lambda x, y: ~T.eq(x, y),
    "pow": _pow,
    "right_shift": partial(_shift, "RIGHT"),
}


def _applied(op: ScalarOp, dtype: str, inputs: Sequence[Tensor]) -> Tensor:
    if type(op) is not ScalarOp:
        raise UnsupportedError("it runs Python code.")
    name = op.name
    if op.is_cast or name == "identity" or name.startswith("Narrow"):
        return inputs[0]
    if name in ("second", "spread"):
        return standard("Expand", inputs[1], T.shape(inputs[0]))
    if name in LOGIC and dtype == "bool":
        return _node(LOGIC[name], *inputs)
    if name == "switch":
        return _signed("Where", converted(inputs[0], "bool"), *[converted(x, working(dtype)) for x in inputs[1:]])
    common = working(upcast(*[x.dtype for x in inputs]) if name in TESTS else dtype, signed=False)
    inputs = [converted(x, common) for x in inputs]
    if name in (*ROUNDINGS, "trunc", "round_half_away_from_zero") and not as_dtype(common).is_float:
        return inputs[0]
    if name in ROUNDINGS or (name in SINGLE and common == "float32"):
        return _node((ROUNDINGS | SINGLE)[name], *inputs)
    formula = EXACT.get(name) or functions.FORMULAS.get(name)
    if formula is None:
        raise UnsupportedError("ONNX has no such function.")
    with change_flags(floatX="float64" if common == "float64" else "float32"):  # which Python's numbers then take
        return formula(*inputs)


@rule(T.Elemwise)
def elemwise(c: Call[T.Elemwise], *inputs: Tensor) -> Tensor:
    op = c.op.scalar_op
    if not isinstance(op, Composite):
        return _applied(op, c.out.dtype, inputs)
    values = list(inputs)
    for step, dtype, operands in op.steps:
        given = [T.constant(x.value, dtype=x.dtype) if isinstance(x, Number) else values[x] for x in operands]
        values.append(converted(T.Elemwise(step)(*given), dtype))
    return values[-1]
