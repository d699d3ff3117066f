"""Split arithmetic on complex numbers into arithmetic on their parts. A kernel goes through this as it is flattened.

What is left for a printer is to hold a complex value whole: in memory, in a local, or as a reduction's total. Apart
from `pair`, `real` and `imag`, it computes on one only by the opcodes in `KEPT_WHOLE`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from symgraph.dtype import DType
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, const, pair, postorder, rebuild
from symgraph.kernel.functions.complex import FUNCTIONS
from symgraph.kernel.opcodes import COMPLEX, Role

# On operands that are held whole these stay whole, which saves a CPU its shuffles. All but `mul` treat the parts alike.
KEPT_WHOLE = frozenset([opcodes.ADD, opcodes.SUB, opcodes.NEG, opcodes.CAST, opcodes.MUL])


def split(roots: Sequence[Expr], exprs: Sequence[Expr] | None = None) -> Sequence[Expr]:
    """The same roots with real arithmetic for the complex. `exprs` is their postorder, if that is known."""
    exprs = postorder(roots) if exprs is None else exprs
    if COMPLEX.isdisjoint([expr.dtype for expr in exprs]):
        return roots
    new = rebuild(exprs, _in_parts)
    return [new[root] for root in roots]


def _in_parts(expr: Expr) -> Expr | None:
    op = expr.op
    if op.role is not Role.COMPUTE or op is opcodes.PAIR:
        return None
    args = [arg for arg in expr.args if arg is not None]
    if not (expr.dtype.is_complex or args[0].dtype.is_complex):
        return None
    if op in KEPT_WHOLE and expr.dtype.is_complex and all(map(_is_whole, args)):
        return None
    if op is opcodes.REAL:
        return args[0].real
    if op is opcodes.IMAG:
        return args[0].imag
    if op is opcodes.CAST:
        return _converted(args[0], expr.dtype)
    return FUNCTIONS[op](*args)


def _is_whole(expr: Expr) -> bool:
    return expr.dtype.is_complex and expr.op is not opcodes.PAIR


def _converted(x: Expr, dtype: DType) -> Expr:
    """As in C, a real dtype takes only the real part, but a bool asks whether either is not 0."""
    if not x.dtype.is_complex:
        return pair(x.cast(dtype.part), const(0, dtype.part))
    if dtype.is_complex:
        return pair(x.real.cast(dtype.part), x.imag.cast(dtype.part))
    if dtype.is_bool:
        return x.real.ne(0) | x.imag.ne(0)
    return x.real.cast(dtype)


@cache
def conversion(dtype: DType) -> Callable[[Expr], Expr]:
    """A cast from or to a complex dtype, for a printer to inline."""
    return lambda x: _converted(x, dtype)


def part_bits(pattern: int, dtype: DType) -> list[int]:
    """The bits of each real number in a value: its own, or those of its real and its imaginary part."""
    if not dtype.is_complex:
        return [pattern]
    imag, real = divmod(pattern, 2**dtype.part.bits)
    return [real, imag]
