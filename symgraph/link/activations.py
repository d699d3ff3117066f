"""Tell whether a map only adds a bias to a product and activates it, however that was spelled.

The formula is evaluated on samples. It may have only smooth functions, and tests of its argument's sign, so it has no
corner for them to miss. NaN and the infinities are among the samples.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from symgraph.dtype import BOOL, FLOAT32
from symgraph.kernel import opcodes
from symgraph.kernel.algorithms.tensor_cores import Activation
from symgraph.kernel.algorithms.unwidening import operands_of
from symgraph.kernel.expr import Expr, Numeral, from_bits, postorder
from symgraph.kernel.steps import Kernel

ERROR = 1e-6  # as a share of the argument. It allows for constants that were written with seven digits.

_SMOOTH: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "tanh": np.tanh,
    "decay": np.exp,
}
_LOGICAL: dict[str, Callable[..., np.ndarray]] = {
    "select": np.where,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
_TESTS: dict[str, Callable[..., np.ndarray]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


class Epilogue(NamedTuple):
    """activation(product + bias), where the bias is a float32 that does not depend on the product."""

    bias: Expr | None
    activation: Activation


@cache
def _samples() -> np.ndarray:
    positive = np.concatenate([np.linspace(0, 8, 257), np.geomspace(1e-30, 3e38, 100), [np.inf]])
    return np.concatenate([positive, -positive, [np.nan]])


def recognise(kernel: Kernel, loads: Collection[Expr]) -> Epilogue | None:
    """What a map does to the product that `loads` read. None if it is something else, or nothing.

    A product of halves is not rounded on the way, just as the steps of a fused formula are not.
    """
    value = kernel.stores[0].value
    if value.op is opcodes.CAST and value.dtype.is_half:
        [value] = operands_of(value)
    argument, bias = _argument(value, loads)
    with np.errstate(all="ignore"):
        results = _evaluate(value, argument)
    if results is None:
        return None
    for activation in Activation:
        if activation.fits(_samples(), results, ERROR if activation is Activation.GELU else 0):
            return None if bias is None and activation is Activation.NONE else Epilogue(bias, activation)
    return None


def _argument(value: Expr, loads: Collection[Expr]) -> tuple[set[Expr], Expr | None]:
    """The expressions that equal the activation's argument, and the bias in that."""
    dtypes = {FLOAT32, *[load.dtype for load in loads]}
    products = set(loads)
    dependent = set(loads)
    biased: set[Expr] = set()
    bias = None
    for expr in postorder([value]):
        operands = operands_of(expr)
        if dependent.isdisjoint(operands):
            continue
        dependent.add(expr)
        if expr.op is opcodes.CAST and expr.dtype in dtypes:
            for equals in products, biased:
                if operands[0] in equals:
                    equals.add(expr)
        elif expr.op is opcodes.ADD and not products.isdisjoint(operands):
            others = [operand for operand in operands if operand not in dependent]
            if others and bias in (None, others[0]) and any(each.op.reads for each in postorder(others)):
                [bias] = others
                biased.add(expr)
    return (products, None) if bias is None else (biased, bias)


def _has_its_sign(values: np.ndarray) -> bool:
    """Whether they change sign only where the argument does."""
    return values.ndim == 1 and np.array_equal(np.sign(values), np.sign(_samples()), equal_nan=True)


def _tests_sign(compared: list[np.ndarray], with_itself: bool) -> bool:
    varying = [x for x in compared if x.any()]
    return with_itself or not varying or (len(varying) == 1 and _has_its_sign(varying[0]))


def _evaluate(value: Expr, argument: set[Expr]) -> np.ndarray | None:
    """In float64, with each sample for the argument."""
    values = dict.fromkeys(argument, _samples())
    for expr in postorder([value], argument):
        operands = operands_of(expr)
        given = [values[operand] for operand in operands]
        is_constant = all(x.ndim == 0 for x in given)
        if isinstance(expr, Numeral):
            result = np.array(from_bits(expr.bits, expr.dtype), "float64")
        elif expr.op is opcodes.CAST and is_constant:
            result = given[0].astype(expr.dtype.numpy)
        elif expr.op is opcodes.CAST and expr.dtype is FLOAT32 and operands[0].dtype is BOOL:
            result = given[0]
        elif expr.op in _LOGICAL and (expr.dtype is BOOL or expr.op is opcodes.SELECT):
            result = _LOGICAL[expr.op](*given)
        elif expr.op in _TESTS and _tests_sign(given, operands[0] is operands[1]):
            result = _TESTS[expr.op](*given)
        elif expr.op is opcodes.FABS and _has_its_sign(given[0]):
            result = abs(given[0])
        elif expr.op in _SMOOTH and expr.dtype.is_float:
            result = _SMOOTH[expr.op](*given)
        else:
            return None
        values[expr] = np.asarray(result, "float64")
    return values[value]
