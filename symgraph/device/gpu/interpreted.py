"""Maths functions that work in emulated float64, as a table of steps and a loop that takes them.

Some drivers inline every call. Written out, a function of a few hundred emulated operations takes them minutes to
compile. Here each kind of operation appears once, as a case of a switch, whatever the length of the function.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from symgraph.device.gpu import doubles
from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.printer import Printer, bits_of, ctype, with_bits
from symgraph.dtype import BOOL, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, Instr, expansion
from symgraph.kernel.opcodes import Opcode

# The cases that every function has. A jump's target is the step that it goes to.
JUMP_IF, JUMP_UNLESS, MOVE, WITHIN_TURN = range(4)
_FIXED = [
    "if (a) next = step[1]; continue;",
    "if (!a) next = step[1]; continue;",
    "result = a; break;",
    f"result = {doubles.PREFIX}within_turn(a); break;",
]
ARGUMENTS = "abc"


@dataclass
class _Step:
    """Values are numbered from 0, and constants from -1 down."""

    case: int
    target: int
    sources: Sequence[int]

    @property
    def is_jump(self) -> bool:
        return self.case in (JUMP_IF, JUMP_UNLESS)


class _Operation(NamedTuple):
    op: Opcode
    dtype: DType
    argument_dtypes: tuple[DType, ...]


@dataclass
class _Block:
    """An open `if`, or with a `counter` an open loop."""

    start: int
    exits: list[_Step] = field(default_factory=list)
    counter: tuple[int, DType] | None = None


class _Program:
    """The steps of one function, with all that it calls written out. Its first values are its arguments."""

    def __init__(self, op: Opcode, dtype: DType) -> None:
        self.steps: list[_Step] = []
        self.cases: dict[_Operation, int] = {}
        self.constants: dict[int, int] = {}
        self.loops: list[range] = []  # of steps; an inner one comes before the one around it
        self.arguments = self.values = len(op.operands)
        self._blocks: list[_Block] = []
        self._is_within_turn = False
        self.result = self._emit(MOVE, [self._call(op, dtype, range(self.arguments))])

    def _constant(self, bits: int) -> int:
        return self.constants.setdefault(bits, -1 - len(self.constants))

    def _emit(self, case: int, sources: Sequence[int]) -> int:
        self.steps.append(_Step(case, self.values, sources))
        self.values += 1
        return self.values - 1

    def _compute(self, operation: _Operation, sources: Sequence[int]) -> int:
        return self._emit(self.cases.setdefault(operation, len(_FIXED) + len(self.cases)), sources)

    def _leave(self, block: _Block, case: int, condition: int) -> None:
        block.exits.append(_Step(case, 0, [condition]))
        self.steps.append(block.exits[-1])

    def _call(self, op: Opcode, dtype: DType, arguments: Sequence[int]) -> int:
        if op not in doubles.PERIODIC:
            return self._expand(op, dtype, arguments)
        if self._is_within_turn:  # the function's call of itself, for huge arguments, which is never reached
            return arguments[0]
        self._is_within_turn = True
        value = self._expand(op, dtype, [self._emit(WITHIN_TURN, arguments)])
        self._is_within_turn = False
        return value

    def _expand(self, op: Opcode, dtype: DType, arguments: Sequence[int]) -> int:
        instrs = expansion(doubles.function(op), *[dtype] * len(arguments))
        values: list[int] = []
        for instr in instrs:
            positions = [k for k in instr.args if k is not None]
            sources = [values[k] for k in positions]
            if instr.op is opcodes.ARG:
                values.append(arguments[instr.word])
            elif instr.op is opcodes.CONST:
                values.append(self._constant(instr.bits))
            elif instr.op.is_statement:
                values.append(self._statement(instr, sources))
            elif doubles.is_interpreted(instr.op, instr.dtype):
                values.append(self._call(instr.op, instr.dtype, sources))
            else:
                operation = _Operation(instr.op, instr.dtype, tuple([instrs[k].dtype for k in positions]))
                values.append(self._compute(operation, sources))
        return values[-1]

    def _statement(self, instr: Instr, sources: Sequence[int]) -> int:
        """It returns the value that it declares, if there is one."""
        op = instr.op
        if op in (opcodes.LOCAL, opcodes.GET):
            return self._emit(MOVE, sources)
        if op is opcodes.FOR:
            counter = self._emit(MOVE, sources[:1])
            self._blocks.append(_Block(len(self.steps), counter=(counter, instr.dtype)))
            goes_on = self._compute(_Operation(opcodes.LT, BOOL, (instr.dtype,) * 2), [counter, sources[1]])
            self._leave(self._blocks[-1], JUMP_UNLESS, goes_on)
            return counter
        if op is opcodes.SET:
            self.steps.append(_Step(MOVE, sources[0], sources[1:]))
        elif op is opcodes.IF:
            self._blocks.append(_Block(len(self.steps)))
            self._leave(self._blocks[-1], JUMP_UNLESS, sources[0])
        elif op is opcodes.END:
            self._close(self._blocks.pop())
        else:
            self._leave([block for block in self._blocks if block.counter][-1], JUMP_IF, sources[0])
        return 0

    def _close(self, block: _Block) -> None:
        if block.counter is not None:
            counter, dtype = block.counter
            one = self._constant(1)
            self._compute(_Operation(opcodes.ADD, dtype, (dtype, dtype)), [counter, one])
            self.steps[-1].target = counter
            self.steps.append(_Step(JUMP_IF, block.start, [one]))
            self.loops.append(range(block.start, len(self.steps)))
        for jump in block.exits:
            jump.target = len(self.steps)

    def registers(self) -> dict[int, int]:
        """One for each value, which is free again after the value's last use."""
        first = dict.fromkeys(range(self.arguments), -1)
        last = first.copy()
        for position, step in enumerate(self.steps):
            for value in step.sources if step.is_jump else [*step.sources, step.target]:
                if value >= 0:
                    first.setdefault(value, position)
                    last[value] = position
        for loop in self.loops:  # what comes from before a loop must last through all its runs
            last |= {value: loop[-1] for value in first if first[value] < loop.start and last[value] in loop}
        registers = {}
        busy_until: list[int] = []
        for value, position in first.items():
            free = [register for register, until in enumerate(busy_until) if until < position]
            if not free:
                free.append(len(busy_until))
                busy_until.append(0)
            registers[value] = free[0]
            busy_until[free[0]] = last[value]
        return registers


@cache
def _definition(op: Opcode, dtype: DType, dialect: Dialect) -> str:
    program = _Program(op, dtype)
    registers = program.registers()
    name = f"sg_{op}_{dtype}"
    table: list[int] = []
    for step in program.steps:
        sources = [registers.get(source, source) for source in [*step.sources, 0, 0][: len(ARGUMENTS)]]
        table += (step.case, step.target if step.is_jump else registers[step.target], *sources)

    printer = Printer(dialect)
    printer.line(f"sg_uint64 held[{max(registers.values()) + 1}] = {{0}};")
    for k in range(program.arguments):
        printer.line(f"held[{registers[k]}] = {bits_of(f'p{k}', dtype)};")
    with printer.block(f"for (int next = 0; next < {len(program.steps)};)"):
        printer.line(f"__constant short* step = {name}_steps + {2 + len(ARGUMENTS)} * next++;")
        for k, letter in enumerate(ARGUMENTS, 2):
            printer.line(f"const sg_uint64 {letter} = step[{k}] < 0 ? {name}_constants[~step[{k}]] : held[step[{k}]];")
        printer.line("sg_uint64 result = 0;")
        with printer.block("switch (step[0])"):
            for case in sorted({step.case for step in program.steps if step.case < len(_FIXED)}):
                printer.line(f"case {case}: {_FIXED[case]}")
            for operation, case in program.cases.items():
                dtypes = operation.argument_dtypes
                arguments = list(map(with_bits, ARGUMENTS, dtypes))
                with printer.block(f"case {case}:"):
                    value = printer.compute(Instr(operation.op, operation.dtype), arguments, dtypes)
                    printer.line(f"result = {bits_of(value, operation.dtype)}; break;")
        printer.line("held[step[1]] = result;")
    printer.line(f"return {with_bits(f'held[{registers[program.result]}]', dtype)};")

    constants = ", ".join(f"{bits}UL" for bits in [*program.constants, 0])  # C has no empty arrays
    parameters = ", ".join(f"{ctype(dtype)} p{k}" for k in range(program.arguments))
    lines = [
        f"__constant short {name}_steps[] = {{{', '.join(map(str, table))}}};",
        f"__constant sg_uint64 {name}_constants[] = {{{constants}}};",
        f"FUNCTION {ctype(dtype)} {name}({parameters}) {{",
    ]
    return "\n".join([*lines, *printer.lines, "}"])


def definitions(bodies: Iterable[Body], dialect: Dialect) -> list[str]:
    """Those of the functions that the kernels of these bodies call, if the dialect emulates float64."""
    if not dialect.emulates_float64:
        return []
    calls = dict.fromkeys((instr.op, instr.dtype) for body in bodies for instr in body.instrs)
    return [_definition(op, dtype, dialect) for op, dtype in calls if doubles.is_interpreted(op, dtype)]
