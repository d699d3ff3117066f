"""Print kernel instructions in the C of GPUs. The loops around them are in template.py."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from symgraph.device.gpu import doubles
from symgraph.device.gpu.dialects import Dialect
from symgraph.dtype import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, UINT32, UINT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, Instr, expansion
from symgraph.kernel.expr import COMBINE, from_bits
from symgraph.kernel.functions import halves
from symgraph.kernel.functions.stepwise import Function
from symgraph.kernel.functions.table import ON_GPUS
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.pairs import part_bits

_INFIX = {
    opcodes.DIV: "/",
    opcodes.QUOT: "/",
    opcodes.REM: "%",
    opcodes.AND: "&",
    opcodes.OR: "|",
    opcodes.XOR: "^",
    opcodes.SHR: ">>",
    opcodes.LT: "<",
    opcodes.LE: "<=",
    opcodes.EQ: "==",
    opcodes.NE: "!=",
}
# Signed overflow is undefined in C, so these work on the bits of integers.
_WRAPPING = {opcodes.ADD: "+", opcodes.SUB: "-", opcodes.MUL: "*", opcodes.SHL: "<<", opcodes.NEG: "-"}


def ctype(dtype: DType) -> str:
    """The name that a dialect's header gives a dtype."""
    return f"sg_{UINT8 if dtype is BOOL else dtype}"


def _word(dtype: DType) -> DType:
    """The register that holds a dtype's bits."""
    return UINT64 if dtype.size == 8 else UINT32


def _is_c_float(dtype: DType) -> bool:
    """A half is not: C holds its bits in an integer."""
    return dtype.is_float and not dtype.is_half


def with_bits(pattern: str, dtype: DType) -> str:
    if _is_c_float(dtype):
        return f"{dtype.upper()}_FROM_BITS(({ctype(_word(dtype))})({pattern}))"
    return f"(({ctype(dtype)})({pattern}))"


def bits_of(value: str, dtype: DType) -> str:
    if _is_c_float(dtype):
        return f"BITS_OF_{dtype.upper()}({value})"
    return f"(({ctype(_word(dtype))})({value}))"


def literal(pattern: int, dtype: DType, as_bits: bool = False) -> str:
    if dtype.is_complex:
        real, imag = [literal(part, dtype.part, as_bits) for part in part_bits(pattern, dtype)]
        return f"PAIR({ctype(dtype)}, {real}, {imag})"
    if _is_c_float(dtype) and not as_bits and math.isfinite(number := from_bits(pattern, dtype)):
        return f"({number!r}f)" if dtype is FLOAT32 else f"({number!r})"
    return with_bits(f"{pattern}UL" if dtype.size == 8 else f"{pattern}U", dtype)


def _is_called(op: Opcode) -> bool:
    """Whether a function is so long that a module defines it once, rather than write it out at each use."""
    return op.cost > 300 and op in ON_GPUS


def definitions(bodies: Iterable[Body], dialect: Dialect) -> list[str]:
    """The functions that the kernels of these bodies call. None of them calls another."""
    texts = []
    for op, dtype in dict.fromkeys((x.op, x.dtype) for body in bodies for x in body.instrs if _is_called(x.op)):
        printer = Printer(dialect)
        if printer.is_interpreted(op, dtype):
            continue
        names = [f"p{k}" for k in range(len(op.operands))]
        printer.line(f"return {printer.inline(ON_GPUS[op], names, [dtype] * len(names))};")
        params = ", ".join(f"{ctype(dtype)} {name}" for name in names)
        texts.append("\n".join([f"FUNCTION {ctype(dtype)} sg_{op}_{dtype}({params}) {{", *printer.lines, "}"]))
    return texts


class Printer:
    """Writes the lines of one kernel."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        self.shared: dict[str, str] = {}  # the type of each array in shared memory, by its declarator
        self.depth = 1
        self.half: int | None = None  # as in a Variant

    def finished(self) -> list[str]:
        """The lines, after the shared arrays, which OpenCL wants at the top."""
        return [*(f"  LOCAL {kind} {array};" for array, kind in self.shared.items()), *self.lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        yield
        self.line("}")

    def line(self, text: str) -> None:
        if text.startswith("}"):
            self.depth -= 1
        self.lines.append("  " * self.depth + text)
        if text.endswith("{"):
            self.depth += 1

    def fresh_name(self) -> str:
        """A name for what the next line declares."""
        return f"v{len(self.lines)}"

    def let(self, text: str, dtype: DType) -> str:
        name = self.fresh_name()
        self.line(f"{ctype(dtype)} {name} = {text};")
        return name

    def is_emulated(self, dtype: DType) -> bool:
        return dtype is FLOAT64 and self.dialect.emulates_float64

    def is_interpreted(self, op: Opcode, dtype: DType) -> bool:
        """Whether interpreted.py defines the function."""
        return self.dialect.emulates_float64 and doubles.is_interpreted(op, dtype)

    def literal(self, pattern: int, dtype: DType) -> str:
        return literal(pattern, dtype, as_bits=self.is_emulated(dtype.part))

    def cast(self, value: str, source: DType, dtype: DType) -> str:
        if {source, dtype} == {FLOAT16, FLOAT32} and self.dialect.converts_float16:
            return self.let(f"sg_to_{dtype}({value})", dtype)
        if source is not dtype and (source.is_half or dtype.is_half):
            return self.inline(halves.conversion(dtype), [value], [source])
        if source is not dtype and (self.is_emulated(source) or self.is_emulated(dtype)):
            return self.let(doubles.conversion(value, source, dtype), dtype)
        if dtype is BOOL:
            return self.let(f"{value} != 0", dtype)
        if source.is_float and dtype.is_integer and dtype is not UINT64:  # so that narrow results wrap
            value = f"(sg_int64){value}"
        return self.let(f"({ctype(dtype)}){value}", dtype)

    def compute(self, instr: Instr, args: Sequence[str], dtypes: Sequence[DType]) -> str:
        """An instruction whose role is COMPUTE. `dtypes` are those of `args`."""
        op = instr.op
        dtype = instr.dtype
        if _is_called(op) or self.is_interpreted(op, dtype):
            return self.let(f"sg_{op}_{dtype}({', '.join(args)})", dtype)
        if op in (opcodes.FLOORDIV, opcodes.IPOW) and dtype.size == 1 and self.dialect.wary_of_bytes:
            wide = [self.cast(arg, dtype, INT32) for arg in args]
            return self.cast(self.inline(ON_GPUS[op], wide, [INT32, INT32]), INT32, dtype)
        if op in ON_GPUS:
            return self.inline(ON_GPUS[op], args, dtypes)
        if op is opcodes.CAST:
            return self.cast(args[0], dtypes[0], dtype)
        if self.is_emulated(dtypes[0]) and op not in (opcodes.BITCAST, opcodes.SELECT):
            return self.let(f"{doubles.PREFIX}{op}({', '.join(args)})", dtype)
        if op is opcodes.BITCAST:
            text = with_bits(bits_of(args[0], dtypes[0]), dtype)
        elif op is opcodes.SELECT:
            text = f"{args[0]} ? {args[1]} : {args[2]}"
        elif op in _WRAPPING:
            terms = args if dtype.is_float else [bits_of(arg, dtype) for arg in args]
            text = f"{_WRAPPING[op]}{terms[0]}" if len(terms) == 1 else f" {_WRAPPING[op]} ".join(terms)
        elif op in _INFIX:
            text = f" {_INFIX[op]} ".join(args)
        else:
            function = op if self.dialect.overloads else dtype.maths_name(op)
            text = f"{function}({', '.join(args)})"
        return self.let(text, dtype)

    def inline(self, function: Function, args: Sequence[str], dtypes: Sequence[DType]) -> str:
        """Apply a function of expressions."""
        values: list[str] = []
        instrs = expansion(function, *dtypes)
        for instr in instrs:
            if instr.op is opcodes.ARG:
                values.append(args[instr.word])
            elif instr.op is opcodes.CONST:
                values.append(self.literal(instr.bits, instr.dtype))
            elif instr.op.is_statement:
                values.append(self._statement(instr, [values[k] for k in instr.args if k is not None]))
            else:
                sources = [k for k in instr.args if k is not None]
                values.append(self.compute(instr, [values[k] for k in sources], [instrs[k].dtype for k in sources]))
        return values[-1]

    def hidden(self, number: str) -> str:
        """The number, in a form that the compiler cannot work out if the dialect needs that."""
        return number if self.dialect.hidden_zero is None else f"{number} + {self.dialect.hidden_zero}"

    def _statement(self, instr: Instr, args: Sequence[str]) -> str:
        """One of a function that branches or loops. It returns the name of what it declares."""
        op = instr.op
        name = self.fresh_name()
        if op in (opcodes.LOCAL, opcodes.GET):
            self.let(args[0], instr.dtype)
        elif op is opcodes.SET:
            self.line(f"{args[0]} = {args[1]};")
        elif op is opcodes.FOR:
            self.line(f"for (sg_int32 {name} = {args[0]}; {name} < {self.hidden(args[1])}; {name}++) {{")
        elif op is opcodes.IF:
            self.line(f"if ({args[0]}) {{")
        else:
            self.line(f"if ({args[0]}) break;" if op is opcodes.BREAK else "}")
        return name

    def shuffled(self, value: str, dtype: DType) -> str:
        """What `value` is in the thread of the warp whose number differs by the bits of the C variable `span`."""
        return self.let(f"SHUFFLE_XOR(({ctype(dtype if dtype.size >= 4 else INT32)}){value}, span)", dtype)

    def scatter(self, pointer: str, dtype: DType, combine: str | None, value: str) -> None:
        """Combine `value` into `*pointer`, or replace it, where other threads may be doing the same."""
        word = ctype(_word(dtype))
        fills_word = dtype.size >= 4
        if dtype.size == 8 and not self.dialect.wide_atomics:
            self.scatter_in_halves(pointer, dtype, combine, value)
        elif combine is None and fills_word:
            self.line(f"EXCHANGE{dtype.bits}((GLOBAL {word}*)({pointer}), {bits_of(value, dtype)});")
        elif combine is None:
            self.atomically(pointer, dtype, lambda old: value)
        elif combine == "add" and dtype.is_integer and fills_word:
            self.line(f"ADD{dtype.bits}((GLOBAL {word}*)({pointer}), ({word}){value});")
        elif combine == "add" and dtype.is_float and self.dialect.float_atomics:
            self.line(f"ADD{dtype.bits}({pointer}, {value});")
        else:
            self.atomically(pointer, dtype, lambda old: self.inline(COMBINE[combine], [old, value], [dtype, dtype]))

    def scatter_in_halves(self, pointer: str, dtype: DType, combine: str | None, value: str) -> None:
        """A scatter of 64 bits, with atomics of 32.

        A sum of integers passes on its own carry. To set takes two launches: the first settles the low half, and in
        the second only values that have that half set the high one. Anything else must be scheduled in order.
        """
        with self.block(""):
            self.line(f"GLOBAL sg_uint32* halves = (GLOBAL sg_uint32*)({pointer});")
            self.line(f"const sg_uint32 lower = {bits_of(value, dtype)}, upper = {bits_of(value, dtype)} >> 32;")
            if combine == "add" and dtype.is_integer:
                self.line("ADD32(halves + 1, upper + (ADD32(halves, lower) > ~lower));")
            elif self.half == 0:
                self.line("EXCHANGE32(halves, lower);")
            elif self.half == 1:
                self.line("if (halves[0] == lower) EXCHANGE32(halves + 1, upper);")
            else:
                if combine is not None:
                    value = self.inline(COMBINE[combine], [self.let(f"*({pointer})", dtype), value], [dtype, dtype])
                self.line(f"*({pointer}) = {value};")

    def atomically(self, pointer: str, dtype: DType, change: Callable[[str], str]) -> None:
        """Replace `*pointer` with `change` of it. Narrow values are changed inside their 32-bit word."""
        word = ctype(_word(dtype))
        shift = "8 * (int)((sg_uint64)at & 3)" if dtype.size < 4 else "0"
        with self.block(""):
            self.line(f"GLOBAL char* at = (GLOBAL char*)({pointer});")
            self.line(f"const int shift = {shift};")
            self.line(f"const {word} field = ({word}){2**dtype.bits - 1}UL << shift;")
            self.line(f"{word} seen = 0, assumed;")  # a guess, because reading it first would be a race
            self.line("do {")
            self.line("assumed = seen;")
            changed = change(self.let(with_bits("(assumed & field) >> shift", dtype), dtype))
            new = f"(assumed & ~field) | (({bits_of(changed, dtype)} << shift) & field)"
            self.line(f"seen = CAS{_word(dtype).bits}(at - shift / 8, assumed, {new});")
            self.line("} while (seen != assumed);")
