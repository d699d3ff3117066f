"""A kernel's code with its operands abstracted away, so that kernels of the same structure are compiled once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from symgraph.kernel.expr import COMBINE, Affine, Expr, postorder
from symgraph.kernel.steps import READS, WRITES, Kernel
from symgraph.kernel.view import Buffer

STATEMENTS = frozenset((*WRITES, "check", "read", "local", "get", "set", "for", "if", "break", "end"))
_COSTS = {"div": 4, "sqrt": 4, "floordiv": 20, "mod": 20, "const": 0, "arg": 0, "exp": 14, "log": 22, "tanh": 22}
_COSTS |= {"decay": 12, "erfinv": 200, "erfcinv": 200, "gammaln": 140, "psi": 120, "tri_gamma": 100, "i0": 90, "i1": 90}
_PRIMITIVES = frozenset(
    "add sub mul neg and or xor shl shr lt le eq ne select cast bitcast fma fabs floor ceil trunc rint copysign "
    "index load".split()
)


def cost(op: str) -> int:
    """Roughly how many additions an operation is worth."""
    return _COSTS.get(op, 1 if op in _PRIMITIVES or op in STATEMENTS else 40)


class Instr(NamedTuple):
    """One instruction. `args` are positions of earlier ones, or None.

    `attr` is the operand's number for index, load and read, (number, combine) for the writes, the bits for const,
    and the position among the launch's words for arg and check.
    """

    op: str
    dtype: str
    args: tuple[Any, ...]
    attr: Any


class Body:
    """Instructions in order; `for` and `if` open a block that `end` closes. Equal bodies compare equal."""

    def __init__(self, instrs: Sequence[Instr]) -> None:
        self.instrs = tuple(instrs)
        self._hash = hash(self.instrs)
        self.dtypes: dict[int, str | None] = {}  # by operand; None for an index, which has no memory
        self.writes: dict[int, Instr] = {}
        for instr in instrs:
            if instr.op in WRITES:
                self.dtypes[instr.attr[0]], self.writes[instr.attr[0]] = instr.dtype, instr
            elif instr.op in (*READS, "index"):
                self.dtypes[instr.attr] = None if instr.op == "index" else instr.dtype
        self.reductions = {k: instr for k, instr in self.writes.items() if instr.op == "reduce"}
        self.scatters = any(instr.op == "scatter" for instr in instrs)
        self.has_loops = any(instr.op == "for" for instr in instrs)
        self.explicit = any(instr.op in STATEMENTS and instr.op not in (*WRITES, "check") for instr in instrs)
        self.words = sum(instr.op in ("arg", "check") for instr in instrs)
        self.cost = sum(cost(instr.op) for instr in instrs)

    def accumulator(self, operand: int) -> str:
        """The dtype that a reduction works in."""
        return self.instrs[self.reductions[operand].args[2]].dtype

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Body) and self.instrs == other.instrs)


class Flattened(NamedTuple):
    body: Body
    operands: list[tuple[Buffer | None, Affine]]  # each one's buffer, and its offset in elements
    words: list[Any]  # the bits of each arg, and the Failure of each check


def flatten(kernel: Kernel) -> Flattened:
    roots = kernel.effects
    if not kernel.explicit:  # all loads come first, so a kernel may overwrite what it reads
        roots = [arg for effect in roots for arg in effect.args if arg is not None] + roots
    instrs, operands, words = _number(roots)
    return Flattened(Body(instrs), operands, words)


def _number(roots: Sequence[Expr]) -> tuple[list[Instr], list[tuple[Buffer | None, Affine]], list[Any]]:
    """Put expressions in order, computing each value once in the block that first needs it."""
    instrs: list[Instr] = []
    operands: dict[Any, int] = {}
    words: list[Any] = []
    known: dict[Any, Any] = {None: None}  # by Expr, and by what it computes
    scopes: list[int] = []
    for root in roots:
        for expr in postorder([root], known):
            op, attr, args = expr.op, expr.attr, tuple([known[arg] for arg in expr.args])
            if op == "index":
                attr = operands.setdefault((None, attr), len(operands))
            elif op in READS:
                attr = operands.setdefault((attr.buffer, attr.flat()), len(operands))
            elif op in WRITES:
                attr = operands.setdefault((attr.access.buffer, attr.access.flat()), len(operands)), attr.combine
            key = op, expr.dtype, args, attr
            if op not in STATEMENTS and key in known:
                known[expr] = known[key]
                continue
            if op in ("arg", "check"):
                words.append(attr)
                attr = len(words) - 1
            if op in ("for", "if"):
                scopes.append(len(known))
            known[expr] = len(instrs)
            if op not in STATEMENTS:
                known[key] = len(instrs)
            instrs.append(Instr(op, expr.dtype, args, attr))
            if op == "end":
                for _ in range(len(known) - scopes.pop()):
                    known.popitem()
    return instrs, list(operands), words


@cache
def expansion(function: Callable[..., Expr], *dtypes: str) -> tuple[Instr, ...]:
    """A function of expressions as instructions. Each `param` stands for an argument; the last is the value."""
    return tuple(_number([function(*(Expr("param", dtype, (), k) for k, dtype in enumerate(dtypes)))])[0])


@cache
def fill_body(dtype: str) -> Body:
    """operand 0 = word 0"""
    return Body([Instr("arg", dtype, (), 0), Instr("store", dtype, (None, None, 0), (0, None))])


@cache
def copy_body(source: str, target: str, combine: str | None = None) -> Body:
    """operand 1 = operand 0, or its reduction by one of COMBINE"""
    load = Instr("load", source, (None, None), 0)
    if combine in COMBINE:
        return Body([load, Instr("reduce", target, (None, None, 0), (1, combine))])
    cast = [] if source == target else [Instr("cast", target, (0,), None)]
    return Body([load, *cast, Instr("store", target, (None, None, len(cast)), (1, None))])
