"""The routine by which attention runs on tensor cores. attention.py says what a sweep is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar, cast

from symgraph.dtype import DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import UNUSED, Body, Instr, flatten
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr
from symgraph.kernel.routines import Routine
from symgraph.kernel.view import Buffer

A = TypeVar("A")
B = TypeVar("B")

ROWS = 128  # in a block
MOST_DEPTH = 128  # and width
MOST_PAIRS = 2

_GROUPS = ("lefts", "walked", "extras", "reach", "results")


@dataclass(eq=False, repr=False)
class TensorSweep(Routine[A]):
    """results[s] = formulas[s](products, extras) @ walked[matrices[s]], with products lefts[p] @ walked[rights[p]]'.

    `lefts` and `walked` hold halves of one dtype, to which a formula's values are rounded. All sums are in float32, as
    the results are. Every operand has the same batch axes and two more, and `extras` have the shape of the products.
    `reach` is empty, or gives for each block of ROWS rows the first column that counts and the one after the last.

    With `softmax` there is one formula, whose values are normalised along each row. Two more results get each row's
    top and scale. A binder may not decline.
    """

    name = "tensor_sweep"
    reads: ClassVar = {}
    writes: ClassVar = {}

    lefts: Sequence[A]
    walked: Sequence[A]
    extras: Sequence[A]
    reach: Sequence[A]
    results: Sequence[A]
    _: KW_ONLY
    rights: tuple[int, ...]
    matrices: tuple[int, ...]
    formulas: tuple[Body, ...]  # from `formula_body`
    softmax: bool

    def operands(self) -> dict[str, A]:
        return {f"{group}{k}": x for group in _GROUPS for k, x in enumerate(vars(self)[group])}

    def written(self) -> list[A]:
        return list(self.results)

    def with_operands(self, operands: Mapping[str, B]) -> Routine[B]:
        groups = {group: [operands[f"{group}{k}"] for k in range(len(vars(self)[group]))] for group in _GROUPS}
        return cast("Routine[B]", type(self)(**{**vars(self), **groups}))


def formula_body(formula: Callable[[Sequence[Expr]], Expr], dtypes: Sequence[DType]) -> Body:
    """It loads the formula's argument k, if it needs that, from operand k. It has no words, and ends in one store."""
    buffers = [Buffer(dtype, ()) for dtype in dtypes]
    value = formula([buffer.view()[()] for buffer in buffers])
    buffers.append(Buffer(value.dtype, ()))
    k = Builder((), None)
    k.store(buffers[-1].view(), (), value)
    flat = flatten(k.finish())
    numbers: dict[Buffer | None, int] = {buffer: number for number, buffer in enumerate(buffers)}

    def settled(instr: Instr) -> Instr:
        if instr.op is opcodes.ARG:
            bits = flat.words[instr.word]
            assert isinstance(bits, int)
            return Instr(opcodes.CONST, instr.dtype, bits=bits)
        if instr.operand == UNUSED:
            return instr
        buffer, _ = flat.operands[instr.operand]
        return instr._replace(operand=numbers[buffer])

    return Body(list(map(settled, flat.body.instrs)))
