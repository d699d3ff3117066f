"""Dtype rules, and scalar ops on their own."""

import numpy as np
import pytest

import symgraph.tensor as T
from symgraph import scalar
from symgraph.ops.scalar import Composite, Number, bitwise, floating, numeric, predicate, promoted, real_floating
from tests.helpers import same


@pytest.mark.parametrize(
    ("rule", "given", "operand", "result"),
    [
        (promoted, ("int8", "uint8"), "int16", "int16"),
        (floating, ("int8", "int16"), "float32", "float32"),
        (floating, ("int8", "int32"), "float64", "float64"),
        (predicate, ("int8", "float32"), "float32", "bool"),
        (bitwise, ("bool", "uint8"), "uint8", "uint8"),
    ],
)
def test_rules(rule, given, operand, result):
    signature = rule(*given)
    assert signature.operands == (operand, operand)
    assert signature.result == result


@pytest.mark.parametrize(("rule", "dtype"), [(numeric, "bool"), (real_floating, "complex64"), (bitwise, "float32")])
def test_rules_refuse(rule, dtype):
    with pytest.raises(TypeError):
        rule(dtype)


def test_a_composite_computes_and_shows_a_shared_step_once():
    two = Number(np.float64(2).tobytes(), "float64")
    fused = Composite(1, [(scalar.add, "float64", (0, two)), (scalar.mul, "float64", (1, 1))])
    assert str(fused) == "Composite{t0 = add(i0, 2.0); mul(t0, t0)}"
    x = T.dvector()
    same(fused(x).eval({x: [1, 3]}), [9, 25])
