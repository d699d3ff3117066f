"""Print kernel instructions in the C of GPUs. The loops around them are in template.py."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from symgraph.device.gpu.dialects import Dialect
from symgraph.kernel.body import Instr, expansion
from symgraph.kernel.expr import COMBINE, ITEMSIZE, Expr, from_bits
from symgraph.kernel.functions import elementary
from symgraph.kernel.functions.special import SPECIAL

_EXPANDED = elementary.PORTABLE | SPECIAL
_INFIX = {"div": "/", "quot": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}  # signed overflow is undefined in C


def ctype(dtype: str) -> str:
    return "sg_uint8" if dtype == "bool" else f"sg_{dtype}"


def unsigned(dtype: str) -> str:
    return "sg_uint64" if ITEMSIZE[dtype] == 8 else "sg_uint32"


def with_bits(pattern: str, dtype: str) -> str:
    if dtype[0] == "f":
        return f"{dtype.upper()}_FROM_BITS(({unsigned(dtype)})({pattern}))"
    return f"(({ctype(dtype)})({pattern}))"


def bits_of(value: str, dtype: str) -> str:
    return f"BITS_OF_{dtype.upper()}({value})" if dtype[0] == "f" else f"(({unsigned(dtype)})({value}))"


def literal(pattern: int, dtype: str) -> str:
    if dtype[0] == "f" and math.isfinite(number := from_bits(pattern, dtype)):
        return f"({number!r}{'f' * (dtype == 'float32')})"
    return with_bits(f"{pattern}UL" if ITEMSIZE[dtype] == 8 else f"{pattern}U", dtype)


class Printer:
    """Writes the lines of one kernel."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        self.shared: dict[str, str] = {}  # the type of each array in shared memory, by its declarator
        self.depth = 1

    def finished(self) -> list[str]:
        """The lines, after the shared arrays, which OpenCL wants at the top."""
        return [*(f"  LOCAL {kind} {array};" for array, kind in self.shared.items()), *self.lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        yield
        self.line("}")

    def line(self, text: str) -> None:
        self.depth -= text.startswith("}")
        self.lines.append("  " * self.depth + text)
        self.depth += text.endswith("{")

    def let(self, text: str, dtype: str) -> str:
        name = f"v{len(self.lines)}"
        self.line(f"{ctype(dtype)} {name} = {text};")
        return name

    def pure(self, instr: Instr, args: Sequence[str], dtypes: Sequence[str]) -> str:
        op, dtype = instr.op, instr.dtype
        if op == "const":
            return literal(instr.attr, dtype)
        if op in _EXPANDED:
            return self.inline(_EXPANDED[op], args, dtypes)
        if op == "cast":
            through = "(sg_int64)" if dtypes[0][0] == "f" and "int" in dtype and dtype != "uint64" else ""
            text = f"{args[0]} != 0" if dtype == "bool" else f"({ctype(dtype)}){through}{args[0]}"
        elif op == "bitcast":
            text = with_bits(bits_of(args[0], dtypes[0]), dtype)
        elif op == "select":
            text = f"{args[0]} ? {args[1]} : {args[2]}"
        elif op in _WRAPPING or op == "neg":
            terms = args if dtype[0] == "f" else [bits_of(arg, dtype) for arg in args]
            text = f"-{terms[0]}" if op == "neg" else f" {_WRAPPING[op]} ".join(terms)
        elif op in _INFIX:
            text = f" {_INFIX[op]} ".join(args)
        else:
            text = f"{op}{self.dialect.float_suffix * (dtype == 'float32')}({', '.join(args)})"
        return self.let(text, dtype)

    def inline(self, function: Callable[..., Expr], args: Sequence[str], dtypes: Sequence[str]) -> str:
        values: list[str] = []
        instrs = expansion(function, *dtypes)
        for instr in instrs:
            operands = [values[k] for k in instr.args], [instrs[k].dtype for k in instr.args]
            values.append(args[instr.attr] if instr.op == "param" else self.pure(instr, *operands))
        return values[-1]

    def scatter(self, pointer: str, dtype: str, combine: str | None, value: str) -> None:
        """Combine `value` into `*pointer`, or replace it, where other threads may be doing the same."""
        word = unsigned(dtype)
        if combine is None and ITEMSIZE[dtype] >= 4:
            self.line(f"EXCHANGE{8 * ITEMSIZE[dtype]}((GLOBAL {word}*)({pointer}), {bits_of(value, dtype)});")
        elif combine is None:
            self.atomically(pointer, dtype, lambda old: value)
        elif combine == "add" and dtype[0] != "f" and ITEMSIZE[dtype] >= 4:
            self.line(f"ADD{8 * ITEMSIZE[dtype]}((GLOBAL {word}*)({pointer}), ({word}){value});")
        elif combine == "add" and dtype[0] == "f" and self.dialect.float_atomics:
            self.line(f"ADD{8 * ITEMSIZE[dtype]}({pointer}, {value});")
        else:
            self.atomically(pointer, dtype, lambda old: self.inline(COMBINE[combine], [old, value], [dtype] * 2))

    def atomically(self, pointer: str, dtype: str, change: Callable[[str], str]) -> None:
        """Replace `*pointer` with `change` of it. Narrow values are changed inside their 32-bit word."""
        size, word = ITEMSIZE[dtype], unsigned(dtype)
        self.line("{")
        self.line(f"GLOBAL char* at = (GLOBAL char*)({pointer});")
        self.line(f"const int shift = {'8 * (int)((sg_uint64)at & 3)' if size < 4 else 0};")
        self.line(f"const {word} field = ({word}){2 ** (8 * size) - 1}UL << shift;")
        self.line(f"{word} seen = 0, assumed;")  # a guess, because reading it first would be a race
        self.line("do {")
        self.line("assumed = seen;")
        changed = change(self.let(with_bits("(assumed & field) >> shift", dtype), dtype))
        new = f"(assumed & ~field) | (({bits_of(changed, dtype)} << shift) & field)"
        self.line(f"seen = CAS{64 if size == 8 else 32}(at - shift / 8, assumed, {new});")
        self.line("} while (seen != assumed);")
        self.line("}")
