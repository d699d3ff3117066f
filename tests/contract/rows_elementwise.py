"""Elementwise functions. Those with one domain share a row, and so a kernel."""

import numpy as np
import scipy.special

import symgraph.tensor as T
from symgraph.ops import math
from tests.contract.row import Row
from tests.helpers import rand

X, Y, NOTHING = rand(3, 5), rand(3, 5, seed=1), np.zeros((0, 5))
WHOLE, OTHER = np.array([-7, -1, 0, 2, 5, 9], "int32"), np.array([2, 3, -4, 0, -1, 4], "int32")
NUMPY = {
    "abs_": np.abs, "and_": np.bitwise_and, "eq": np.equal, "ge": np.greater_equal, "gt": np.greater,
    "identity": np.copy, "int_div": np.floor_divide, "inv": np.reciprocal, "le": np.less_equal, "lt": np.less,
    "mul": np.multiply, "neg": np.negative, "neq": np.not_equal, "or_": np.bitwise_or, "pow": np.power,
    "round_half_to_even": np.rint, "sgn": np.sign, "sigmoid": scipy.special.expit, "sqr": np.square,
    "softplus": lambda x: np.logaddexp(x, 0), "sub": np.subtract, "true_div": np.divide, "xor": np.bitwise_xor,
    "round_half_away_from_zero": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
}  # fmt: skip


def functions(name, names, *inputs, **options):
    names = names.split()
    return Row(
        name,
        lambda *xs: [getattr(math, name)(*xs) for name in names],
        lambda *xs: [(NUMPY.get(name) or getattr(np, name))(*xs) for name in names],
        inputs,
        **options,
    )


UNARY = "neg sqr abs_ identity exp exp2 expm1 sigmoid softplus deg2rad rad2deg"
CIRCULAR = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
STEPS = "sgn floor ceil trunc round_half_to_even round_half_away_from_zero isnan isinf"
BINARY = "add sub mul true_div maximum minimum arctan2"

ROWS = [
    functions("unary", UNARY, X, empty=[NOTHING]),
    functions("circular", CIRCULAR, X * 0.9),
    functions("positive", "inv sqrt log log2 log10 log1p arccosh", X + 2.1),
    functions("steps", STEPS, np.array([-2.5, -1.2, -0.5, 0.5, 1.5, 2.7]), gradients=0),
    functions("steps have no slope", STEPS, X * 3),
    functions("binary", BINARY, X, Y, empty=[NOTHING, NOTHING]),
    functions("row and column", BINARY, X[:1], Y[:, :1]),
    functions("0-d", BINARY, 0.3, -1.2),
    functions("float32", f"{UNARY} {CIRCULAR}", (X * 0.8).astype("float32"), gradients=1),
    functions("float16", "add mul", X.astype("float16"), Y.astype("float16"), gradients=1),
    functions("power", "pow", X + 1.5, Y * 3),
    functions("remainder", "mod int_div", X * 5, Y),
    functions("comparisons", "lt le gt ge eq neq", np.round(X * 2), np.round(Y * 2)),
    functions("integers", "add sub mul int_div mod maximum minimum and_ or_ xor lt", WHOLE, OTHER),
    functions("bools", "and_ or_ xor add mul", WHOLE > 0, OTHER > 0),
    functions("unary on integers", "neg abs_ sgn sqr invert", WHOLE),
    functions("integer power", "pow", WHOLE, np.abs(OTHER)),
    Row("clip", T.clip, np.clip, [X, Y * 0.1 - 0.4, np.array(0.5)], special_values=False),
    Row("switch", T.switch, np.where, [X > 0, X, Y[:1]], empty=[NOTHING, NOTHING, Y[:1]]),
    Row("fill", T.fill, lambda x, y: np.broadcast_to(y, x.shape), [X, Y[0]]),
    Row("isclose", T.isclose, np.isclose, [X, X + np.where(Y > 0, 1e-9, 1e-3)]),
    Row(
        "casts",
        lambda x: [T.cast(x, dtype) for dtype in T.all_dtypes],
        lambda x: [x.astype(dtype) for dtype in T.all_dtypes],
        [np.array([0, 0.5, 1.75, 100.25], "float32")],
        gradients=0,
        special_values=False,
    ),
    Row("float cast", lambda x: T.cast(x, "float32"), lambda x: x.astype("float32"), [X]),
]
