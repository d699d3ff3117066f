"""Rules for elementwise ops. That of a scalar op is given whole tensors, so `Elemwise` only passes them on."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import pytensor.graph.basic as theirs
import pytensor.scalar.basic as basic
import pytensor.scalar.math as special
from pytensor.scalar import get_scalar_type
from pytensor.tensor.elemwise import Elemwise

import symgraph.tensor as T
from symgraph.graph.basic import Variable
from symgraph.ops.methods import Tensor
from symgraph.ops.special import log_ndtr_slope
from symgraph.pytensor.translation import NoRule, by_rule, rule, translate
from symgraph.pytensor.variables import number

NEWTON_STEPS = 3  # for `_ndtri_exp`, whose first guess has four digits


def _folded(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: reduce(function, inputs)


def _ive(order: Tensor, x: Tensor) -> Tensor:
    known = number(order)
    if known not in (-1, 0, 1):
        raise NoRule
    return T.second(order, T.special.i1e(x) if known else T.special.i0e(x))


def _ndtri_exp(y: Tensor) -> Tensor:
    """Where exp(y) is tiny, by Newton's method from the tail's asymptote."""
    tail = -T.sqrt(-y - T.log(-y) / 2 - math.log(4 * math.pi) / 2) * math.sqrt(2)
    for _ in range(NEWTON_STEPS):
        tail = T.switch(y < -1e15, tail, tail - (T.special.log_ndtr(tail) - y) / log_ndtr_slope(tail))
    near = T.switch(y > -0.5, -T.special.ndtri(-T.expm1(y)), T.special.ndtri(T.exp(y)))
    return T.switch((y < -50) & ~T.isinf(y), tail, near)


# fmt: off
FUNCTIONS: dict[type | str, Callable[..., Tensor]] = {
    basic.Add: T.add, basic.Sub: T.sub, basic.Mul: T.mul, basic.TrueDiv: T.true_div, basic.IntDiv: T.int_div,
    basic.Mod: T.mod, basic.Pow: T.pow, basic.Neg: T.neg, basic.Reciprocal: T.inv, basic.Abs: T.abs_,
    basic.Sign: T.sgn, basic.Sqr: T.sqr, basic.Sqrt: T.sqrt,
    basic.Maximum: _folded(T.maximum), basic.Minimum: _folded(T.minimum),
    basic.Clip: lambda x, low, high: T.switch(x < low, low, T.switch(x > high, high, x)),
    basic.Ceil: T.ceil, basic.Floor: T.floor, basic.Trunc: T.trunc,
    basic.RoundHalfToEven: T.round_half_to_even, basic.RoundHalfAwayFromZero: T.round_half_away_from_zero,
    basic.LT: T.lt, basic.GT: T.gt, basic.LE: T.le, basic.GE: T.ge, basic.EQ: T.eq, basic.NEQ: T.neq,
    basic.IsNan: T.isnan, basic.IsInf: T.isinf,
    basic.AND: _folded(T.and_), basic.OR: _folded(T.or_), basic.XOR: _folded(T.xor), basic.Invert: T.invert,
    basic.Exp: T.exp, basic.Exp2: T.exp2, basic.Expm1: T.expm1,
    basic.Log: T.log, basic.Log2: T.log2, basic.Log10: T.log10, basic.Log1p: T.log1p,
    basic.Sin: T.sin, basic.Cos: T.cos, basic.Tan: T.tan,
    basic.ArcSin: T.arcsin, basic.ArcCos: T.arccos, basic.ArcTan: T.arctan, basic.ArcTan2: T.arctan2,
    basic.Sinh: T.sinh, basic.Cosh: T.cosh, basic.Tanh: T.tanh,
    basic.ArcSinh: T.arcsinh, basic.ArcCosh: T.arccosh, basic.ArcTanh: T.arctanh,
    basic.Real: T.real, basic.Imag: T.imag, basic.Conj: T.conj, basic.Complex: T.complex,
    special.Erf: T.erf, special.Erfc: T.erfc, special.Erfcx: T.erfcx, special.Erfinv: T.erfinv,
    special.Erfcinv: T.erfcinv, special.NdtriExp: _ndtri_exp,
    special.Gamma: T.gamma, special.GammaLn: T.gammaln, special.Psi: T.psi, special.TriGamma: T.tri_gamma,
    special.PolyGamma: T.polygamma, special.GammaInc: T.gammainc, special.GammaIncC: T.gammaincc,
    special.BetaInc: T.special.betainc,
    special.I0: T.i0, special.I1: T.i1, special.Ive: _ive, special.J0: T.j0, special.J1: T.j1,
    "pymc.distributions.dist_math.I0e": T.special.i0e, "pymc.distributions.dist_math.I1e": T.special.i1e,
    special.Sigmoid: T.special.expit, special.Softplus: T.special.softplus, special.Log1mexp: T.log1mexp,
}
# fmt: on


def _in_result_dtype(function: Callable[..., Tensor], node: theirs.Apply, *inputs: Tensor) -> Tensor:
    """The two libraries differ in which float they make of an integer."""
    dtype = node.outputs[0].type.dtype
    if dtype not in T.float_dtypes:
        return function(*inputs)
    return function(*[x if x.type.element.is_complex else T.cast(x, dtype) for x in inputs])


for kind, function in FUNCTIONS.items():
    rule(kind)(partial(_in_result_dtype, function))

rule(basic.Identity, basic.Cast)(lambda node, x: x)
rule(basic.Second)(lambda node, model, x: T.second(model, x))
rule(basic.Switch)(lambda node, condition, a, b: T.switch(condition, a, b))


@rule(Elemwise)
def elemwise(node: theirs.Apply, *inputs: Tensor) -> list[Variable]:
    scalars = [[get_scalar_type(x.type.dtype)() for x in side] for side in (node.inputs, node.outputs)]
    return by_rule(theirs.Apply(node.op.scalar_op, *scalars), inputs)


@rule(basic.Composite)
def composite(node: theirs.Apply, *inputs: Tensor) -> list[Tensor]:
    """A result has the shape of all the inputs together, whichever of them it reads."""
    results = [T.as_tensor_variable(x) for x in translate(node.op.fgraph, inputs, strict=True)]
    return [reduce(lambda x, model: T.second(model, x), inputs, result) for result in results]
