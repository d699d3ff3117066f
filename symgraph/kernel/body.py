"""A kernel's code with its operands abstracted away, so that kernels of the same structure are compiled once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from symgraph.dim import symbol
from symgraph.dtype import INT64, DType
from symgraph.kernel import opcodes, verify
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Affine, Expr, Index, Numeral, kernel_dtype, pair, postorder
from symgraph.kernel.functions.stepwise import Function, statements
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.pairs import split
from symgraph.kernel.steps import Assertion, Failure, Kernel
from symgraph.kernel.view import Buffer, Touch, View, reduction

UNUSED = -1  # the `operand` or `word` of an instruction that has none


class Instr(NamedTuple):
    """One instruction. `args` are positions of earlier ones, or None for an absent offset or mask."""

    op: Opcode
    dtype: DType
    args: tuple[int | None, ...] = ()
    operand: int = UNUSED  # which of the launch's operands an index, a read or a write uses
    combine: str | None = None  # how a scatter or a reduce meets what is there
    word: int = UNUSED  # which of the launch's words holds an arg's bits or a check's code
    bits: int = 0  # of a const

    @property
    def is_direct(self) -> bool:
        """Whether it loads or stores its operand at the kernel's own point, with no offset or mask."""
        return (self.op is opcodes.LOAD or self.op is opcodes.STORE) and self.args[:2] == (None, None)


class Body:
    """Instructions in order; `for` and `if` open a block that `end` closes. Equal bodies compare equal.

    Bodies come from `flatten` or from a `BodyBuilder`.
    """

    def __init__(self, instrs: Sequence[Instr]) -> None:
        self.instrs = tuple(instrs)
        self._hash = hash(self.instrs)
        self.dtypes: dict[int, DType | None] = {}  # by operand; None for an index, which has no memory
        self.writes: dict[int, Instr] = {}  # by operand
        self.words = 0
        self.cost = 0
        for instr in instrs:
            self.cost += instr.op.cost
            if instr.word >= self.words:
                self.words = instr.word + 1
            if instr.operand != UNUSED:
                self.dtypes[instr.operand] = None if instr.op is opcodes.INDEX else instr.dtype
            if instr.op.writes:
                self.writes[instr.operand] = instr
        self.reductions = {k: instr for k, instr in self.writes.items() if instr.op is opcodes.REDUCE}
        used = {instr.op for instr in instrs}
        self.scatters = opcodes.SCATTER in used
        self.has_loops = opcodes.FOR in used
        self.explicit = any(op.is_control for op in used)

    def source(self, instr: Instr, k: int) -> Instr:
        """The instruction that gives `instr` its `k`th argument."""
        position = instr.args[k]
        assert position is not None
        return self.instrs[position]

    def accumulator(self, operand: int) -> DType:
        """The dtype that the reduction into `operand` works in."""
        return self.source(self.reductions[operand], 2).dtype

    def combine(self, operand: int) -> str:
        """How the reduction into `operand` combines values: a key of `COMBINE`."""
        combine = self.reductions[operand].combine
        assert combine is not None
        return combine

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Body) and self.instrs == other.instrs)


class Flattened(NamedTuple):
    """A kernel's body, and what was abstracted from it."""

    body: Body
    operands: list[tuple[Buffer | None, Affine]]  # each one's buffer, and its offset in elements
    words: list[int | Failure]  # the bits of each arg, and the failure of each check


def _end_of_block(statements: Sequence[Expr], start: int) -> int:
    depth = 0
    for position in range(start, len(statements)):
        depth += statements[position].op.opens_block - (statements[position].op is opcodes.END)
        if depth == 0:
            return position
    return len(statements)


class _Numbering:
    """Puts expressions in order, computing each value once in the block that first needs it.

    Arithmetic on positions that a loop does not change goes before that loop. The CPU's compiler would not move it.
    """

    def __init__(self, roots: Sequence[Expr]) -> None:
        self.instrs: list[Instr] = []
        self.operands: dict[tuple[Buffer | None, Affine], int] = {}
        self.words: list[int | Failure] = []
        self._positions: dict[Expr, int] = {}
        self._computed: dict[Instr, int] = {}
        self._blocks: list[tuple[int, int]] = []  # the lengths of those two as each open block started
        for position, root in enumerate(roots):
            if root.op is opcodes.FOR:
                self._hoist(roots[position : _end_of_block(roots, position)])
            for expr in postorder([root], self._positions):
                if expr.op.is_statement:
                    self._add_statement(expr)
                else:
                    self._add_value(expr)

    def _hoist(self, loop: Sequence[Expr]) -> None:
        steady: set[Expr] = set()
        for expr in postorder(loop, self._positions):
            can_move = expr.op.is_pure and expr.op not in (opcodes.QUOT, opcodes.REM)  # a test may guard a divisor
            if can_move and all(arg in steady or arg in self._positions for arg in expr.args):
                steady.add(expr)
                if expr.dtype is INT64 and expr.args:
                    for needed in postorder([expr], self._positions):
                        self._add_value(needed)

    def _instruction(self, expr: Expr) -> Instr:
        if isinstance(expr, Numeral):
            return Instr(expr.op, expr.dtype, bits=expr.bits)
        if isinstance(expr, Index):
            return Instr(expr.op, expr.dtype, operand=self._operand(None, expr.affine))
        positions = self._positions
        args = tuple([None if arg is None else positions[arg] for arg in expr.args])
        if isinstance(expr, Touch):
            operand = self._operand(expr.access.buffer, expr.access.flat())
            return Instr(expr.op, expr.dtype, args, operand, expr.combine)
        if isinstance(expr, Assertion):
            return Instr(expr.op, expr.dtype, args, word=self._word(expr.failure))
        return Instr(expr.op, expr.dtype, args)

    def _operand(self, buffer: Buffer | None, offset: Affine) -> int:
        return self.operands.setdefault((buffer, offset), len(self.operands))

    def _word(self, word: int | Failure) -> int:
        self.words.append(word)
        return len(self.words) - 1

    def _add_value(self, expr: Expr) -> None:
        instr = self._instruction(expr)
        position = self._positions[expr] = self._computed.setdefault(instr, len(self.instrs))
        if position == len(self.instrs):
            if instr.op is opcodes.ARG:  # its bits must not tell bodies apart
                instr = Instr(instr.op, instr.dtype, word=self._word(instr.bits))
            self.instrs.append(instr)

    def _add_statement(self, statement: Expr) -> None:
        if statement.op.opens_block:
            self._blocks.append((len(self._positions), len(self._computed)))
        self._positions[statement] = len(self.instrs)
        self.instrs.append(self._instruction(statement))
        if statement.op is opcodes.END:
            positions, computed = self._blocks.pop()
            while len(self._positions) > positions:
                self._positions.popitem()
            while len(self._computed) > computed:
                self._computed.popitem()


def flatten(kernel: Kernel) -> Flattened:
    """Number a kernel's operands and words in the order of their first use."""
    if verify.enabled:
        verify.verify_steps([kernel], "linking")
    roots = split(kernel.effects, kernel.exprs)
    if not kernel.explicit:  # all loads come first, so a kernel may overwrite what it reads
        roots = [*(arg for effect in roots for arg in effect.args if arg is not None), *roots]
    numbering = _Numbering(roots)
    body = Body(numbering.instrs)
    if verify.enabled:
        verify.verify_body(body, "flatten")
    return Flattened(body, list(numbering.operands), numbering.words)


def _stated_words(instrs: Iterable[Instr], words: Sequence[int | Failure]) -> list[Instr]:
    """The instructions, for args whose bits are not a value but the number that their word is to have."""
    result = []
    for instr in instrs:
        if instr.word != UNUSED:
            number = words[instr.word]
            assert isinstance(number, int), "a check needs a plan to give it a code"
            instr = instr._replace(word=number)
        result.append(instr)
    return result


@cache
def expansion(function: Function, *dtypes: DType) -> tuple[Instr, ...]:
    """A function of expressions as instructions, of which the last is its value. An arg's `word` picks an argument."""
    params = [Numeral(opcodes.ARG, dtype, k) for k, dtype in enumerate(dtypes)]
    numbering = _Numbering(split(statements(function, *params)))
    return tuple(_stated_words(numbering.instrs, numbering.words))


class BodyBuilder(Builder):
    """Writes a body for launches that are put together by hand.

    Operands and words are numbered in the order in which they are declared, and each must be used. Other numbers must
    be made with `const`, not with `index` or `argument`, which would need an operand or a word of their own.
    """

    def __init__(self) -> None:
        super().__init__((), None)
        self._operands: dict[Buffer | None, int] = {}
        self._words: list[Expr] = []

    def operand(self, dtype: str) -> View:
        """The next operand. `view[0]` is its element at the launch's point, and `view[expr]` lies `expr` further on."""
        buffer = Buffer(dtype, [symbol("unknown")])
        self._operands[buffer] = len(self._operands)
        return buffer.view()

    def position(self) -> Expr:
        """The next operand, which has no memory: the int64 that its offset and strides give. A body may have one."""
        self._operands[None] = len(self._operands)
        return Index(Affine()) | 0  # a plain index would turn sums with it into further operands

    def word(self, dtype: str) -> Expr:
        """The next word, or for a complex dtype the next two."""
        if kernel_dtype(dtype).is_complex:
            return pair(self.word(kernel_dtype(dtype).part), self.word(kernel_dtype(dtype).part))
        self._words.append(Numeral(opcodes.ARG, kernel_dtype(dtype), len(self._words)))
        return self._words[-1]

    def reduce(self, view: View, combine: str, value: Expr) -> None:
        """Combine `value` into an operand, along the axes where the launch gives it a stride of 0."""
        access, _ = view.locate(0)
        self.emit(reduction(access, combine, value))

    def body(self) -> Body:
        """The body of the statements so far."""
        kernel = self.finish()
        flat = flatten(kernel)
        if set(flat.operands) != {(buffer, Affine()) for buffer in self._operands}:
            raise ValueError("A body must use all its declared operands and no others, at 0 or at a computed index.")
        if {expr for expr in kernel.exprs if expr.op is opcodes.ARG} != set(self._words):
            raise ValueError("A body must use all its declared words and no others.")
        numbers = [self._operands[buffer] for buffer, _ in flat.operands]
        instrs = _stated_words(flat.body.instrs, flat.words)
        return Body([x if x.operand == UNUSED else x._replace(operand=numbers[x.operand]) for x in instrs])


@cache
def fill_body(dtype: str) -> Body:
    """operand 0 = word 0"""
    k = BodyBuilder()
    k.store(k.operand(dtype), 0, k.word(dtype))
    return k.body()


@cache
def copy_body(source: str, target: str, combine: str | None = None) -> Body:
    """operand 1 = operand 0, or its reduction by one of COMBINE"""
    k = BodyBuilder()
    value = k.operand(source)[0]
    out = k.operand(target)
    if combine is None:
        k.store(out, 0, value.cast(target))
    else:
        k.reduce(out, combine, value)
    return k.body()
