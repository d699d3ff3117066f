"""A GPU's loops around a kernel body: grid-stride loops, and reductions across a group of threads.

A kernel's parameters are a pointer and a byte offset for each operand in memory, the plan's table of words, its own
position in that table, and the call's frame. Its words are the extents (kept axes first); the number of parts; slot,
offset, part stride and the strides of each operand; then the body's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.kernel.body import Body, Instr
from symgraph.kernel.c import Printer, ctype, literal, with_bits
from symgraph.kernel.dialects import Dialect
from symgraph.kernel.expr import COMBINE, identity
from symgraph.kernel.steps import READS, WRITES

BLOCK = 256  # threads in a group
ERROR, SLOTS = 0, 3  # the frame holds the code and two values of a failed check, then the slots


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it."""

    kept: int  # how many axes are spread over threads
    reduced: int  # and how many are reduced, or walked in order
    lanes: int  # the threads that share one result
    columns: bool  # neighbouring threads take neighbouring results, rather than share one
    partial: bool  # reductions leave partial results, for a second launch
    wide: bool  # positions need 64 bits
    guarded: bool


class Template(Printer):
    def __init__(self, body: Body, variant: Variant, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.body, self.variant = body, variant
        self.rank = variant.kept + variant.reduced
        self.position = "sg_int64" if variant.wide else "sg_int32"
        self.own_words = self.rank + 1 + len(body.dtypes) * (3 + self.rank)

    def dtype(self, operand: int) -> Any:
        partial = self.variant.partial and operand in self.body.reductions
        return self.body.accumulator(operand) if partial else self.body.dtypes[operand]

    def function(self, name: str) -> str:
        memory = [k for k in sorted(self.body.dtypes) if self.dtype(k)]
        params = [f"GLOBAL char* base{k}, sg_int64 bytes{k}" for k in memory]
        params += [f"WORDS_PARAMETER({self.own_words + self.body.words})", "GLOBAL sg_int64* frame"]
        self.prologue()
        if self.body.reductions:
            self.reduce()
        else:
            self.map()
        return "\n".join([f"KERNEL void {name}({', '.join(params)}) {{", *self.lines, "}"])

    def prologue(self) -> None:
        for k in self.body.reductions if self.variant.lanes > 1 else ():
            self.line(f"LOCAL {ctype(self.body.accumulator(k))} shared{k}[{BLOCK}];")
        self.line("GLOBAL const sg_int64* words = WORDS;")
        if self.variant.guarded:
            self.line(f"if (frame[{ERROR}]) return;")
        for axis in range(self.rank):
            self.line(f"const {self.position} n{axis} = words[{axis}];")
        for k in sorted(self.body.dtypes):
            at = self.rank + 1 + k * (3 + self.rank)
            start = f"(words[{at}] ? frame[{SLOTS} + words[{at}]] : 0) + words[{at + 1}]"
            if self.dtype(k):
                pointer = f"GLOBAL {ctype(self.dtype(k))}*"
                self.line(f"{pointer} p{k} = ({pointer})(base{k} + bytes{k}) + {start};")
            else:
                self.line(f"const sg_int64 p{k} = {start};")
            names = [f"part_stride{k}", *(f"s{k}_{axis}" for axis in range(self.rank))]
            kind = self.position if self.dtype(k) else "sg_int64"
            self.line(f"const {kind} " + ", ".join(f"{n} = words[{at + 2 + j}]" for j, n in enumerate(names)) + ";")
        for name, axes in (("kept", range(self.variant.kept)), ("reduced", range(self.variant.kept, self.rank))):
            self.line(f"const {self.position} {name} = {' * '.join(f'n{axis}' for axis in axes) or 1};")

    def unravel(self, flat: str, axes: range) -> None:
        for axis in reversed(axes):
            self.line(f"const {self.position} i{axis} = {flat}{f' % n{axis}' if axis != axes[0] else ''};")
            flat = f"{flat} / n{axis}"

    def at(self, operand: int, axes: int) -> str:
        return " + ".join([f"p{operand}", *(f"i{axis} * s{operand}_{axis}" for axis in range(axes))])

    def map(self) -> None:
        start, step = f"({self.position})GROUP_ID * {BLOCK} + LOCAL_ID", f"({self.position})GROUPS * {BLOCK}"
        self.line(f"for ({self.position} row = {start}; row < kept; row += {step}) {{")
        self.unravel("row", range(self.variant.kept))
        self.line(f"for ({self.position} r = 0; r < reduced; r++) {{")
        self.unravel("r", range(self.variant.kept, self.rank))
        self.statements()
        self.line("}")
        self.line("}")

    def reduce(self) -> None:
        lanes, position, reductions = self.variant.lanes, self.position, self.body.reductions
        rows = BLOCK // lanes
        mine, lane, gap = (f"% {rows}", f"/ {rows}", rows) if self.variant.columns else (f"/ {lanes}", f"% {lanes}", 1)
        self.line(f"const {position} parts = words[{self.rank}], lane = LOCAL_ID {lane};")
        self.line(f"for ({position} g = GROUP_ID; g < (kept + {rows - 1}) / {rows} * parts; g += GROUPS) {{")
        self.line(f"const {position} part = g % parts, row = g / parts * {rows} + LOCAL_ID {mine};")
        self.unravel("row", range(self.variant.kept))
        for k, instr in reductions.items():
            dtype = self.body.accumulator(k)
            self.line(f"{ctype(dtype)} total{k} = {literal(identity(instr.attr[1], dtype), dtype)};")
        self.line(f"for ({position} r = part * {lanes} + lane; row < kept && r < reduced; r += parts * {lanes}) {{")
        self.unravel("r", range(self.variant.kept, self.rank))
        self.statements()
        self.line("}")
        if lanes > 1:
            self.line(f"for (int span = {lanes // 2}; span > 0; span /= 2) {{")
            self.line(" ".join(f"shared{k}[LOCAL_ID] = total{k};" for k in reductions))
            self.line("BARRIER;")
            self.line("if (lane < span) {")
            for k in reductions:
                self.accumulate(k, f"shared{k}[LOCAL_ID + span * {gap}]")
            self.line("}")
            self.line("BARRIER;")
            self.line("}")
        self.line("if (lane == 0 && row < kept) {")
        for k in reductions:
            total = self.pure(Instr("cast", self.dtype(k), (), None), [f"total{k}"], [self.body.accumulator(k)])
            self.line(f"*({self.at(k, self.variant.kept)} + part * part_stride{k}) = {total};")
        self.line("}")
        self.line("}")

    def accumulate(self, operand: int, value: str) -> None:
        dtype, combine = self.body.accumulator(operand), COMBINE[self.body.reductions[operand].attr[1]]
        self.line(f"total{operand} = {self.inline(combine, [f'total{operand}', value], [dtype, dtype])};")

    def statements(self) -> None:
        values: dict[int | None, Any] = {None: None}
        for position, instr in enumerate(self.body.instrs):
            values[position] = self.instruction(instr, [values[k] for k in instr.args])

    def instruction(self, instr: Instr, args: list[Any]) -> str | None:
        op, dtype = instr.op, instr.dtype
        if op == "arg":
            return self.let(with_bits(f"words[{self.own_words + instr.attr}]", dtype), dtype)
        if op == "index":
            return self.let(self.at(instr.attr, self.rank), dtype)
        if op in ("local", "get"):
            return self.let(args[0], dtype)
        if op == "for":
            counter = f"v{len(self.lines)}"
            self.line(f"for (sg_int64 {counter} = {args[0]}; {counter} < {args[1]}; {counter}++) {{")
            return counter
        if op == "reduce":
            self.accumulate(instr.attr[0], args[2])
        elif op in (*READS, *WRITES):
            return self.memory(instr, args)
        elif op == "check":
            self.line(f"if (!{args[0]} && CAS32(frame + {ERROR}, 0, words[{self.own_words + instr.attr}]) == 0) {{")
            self.line(f"frame[{ERROR + 1}] = {args[1]}; frame[{ERROR + 2}] = {args[2]};")
            self.line("}")
        elif op in ("set", "if", "break", "end"):
            self.line({"set": "{} = {};", "if": "if ({}) {{", "break": "if ({}) break;", "end": "}}"}[op].format(*args))
        else:
            return self.pure(instr, args, [self.body.instrs[k].dtype for k in instr.args])
        return None

    def memory(self, instr: Instr, args: list[Any]) -> str | None:
        operand, combine = (instr.attr, None) if instr.op in READS else instr.attr
        pointer, mask, dtype = self.at(operand, self.rank) + (f" + {args[0]}" if args[0] else ""), args[1], instr.dtype
        if instr.op in READS:
            value = f"*({pointer})" + (" != 0" if dtype == "bool" else "")
            return self.let(f"{mask} ? {value} : 0" if mask else value, dtype)
        self.line(f"if ({mask}) {{" if mask else "{")
        if instr.op == "store":
            self.line(f"*({pointer}) = {args[2]};")
        elif combine:
            self.atomically(pointer, dtype, lambda old: self.inline(COMBINE[combine], [old, args[2]], [dtype] * 2))
        else:
            self.atomically(pointer, dtype, lambda old: args[2])
        self.line("}")
        return None


def module(kernels: Sequence[tuple[str, Body, Variant]], dialect: Dialect) -> str:
    """Source code that defines each named kernel."""
    functions = [Template(body, variant, dialect).function(name) for name, body, variant in kernels]
    return "\n\n".join([dialect.header, *functions]) + "\n"
