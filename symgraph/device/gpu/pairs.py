"""Hold complex values in C, as structs of `real` and `imag`. Their arithmetic was split by kernel/pairs.py."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.device.gpu.printer import Printer, ctype
from symgraph.dtype import DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Instr
from symgraph.kernel.functions.complex import multiply
from symgraph.kernel.pairs import conversion

PARTS = ("real", "imag")


class PairPrinter(Printer):
    """A printer that also takes complex values."""

    def pair(self, parts: Sequence[str], dtype: DType) -> str:
        return self.let(f"PAIR({ctype(dtype)}, {', '.join(parts)})", dtype)

    def cast(self, value: str, source: DType, dtype: DType) -> str:
        if source.is_complex or dtype.is_complex:
            return self.inline(conversion(dtype), [value], [source])
        return super().cast(value, source, dtype)

    def compute(self, instr: Instr, args: Sequence[str], dtypes: Sequence[DType]) -> str:
        op = instr.op
        dtype = instr.dtype
        if op is opcodes.REAL or op is opcodes.IMAG:
            return self.let(f"{args[0]}.{op}", dtype)
        if op is opcodes.PAIR:
            return self.pair(args, dtype)
        if not dtype.is_complex:
            return super().compute(instr, args, dtypes)
        if op is opcodes.MUL:
            return self.inline(multiply, args, dtypes)
        on_parts = instr._replace(dtype=dtype.part)
        sources = [source.part for source in dtypes]
        return self.pair([self.compute(on_parts, [f"{arg}.{part}" for arg in args], sources) for part in PARTS], dtype)

    def shuffled(self, value: str, dtype: DType) -> str:
        if dtype.is_complex:
            return self.pair([self.shuffled(f"{value}.{part}", dtype.part) for part in PARTS], dtype)
        return super().shuffled(value, dtype)

    def scatter(self, pointer: str, dtype: DType, combine: str | None, value: str) -> None:
        """Each part is atomic by itself. That suits a sum, but two points must not set one element."""
        if not dtype.is_complex:
            super().scatter(pointer, dtype, combine, value)
            return
        assert combine in (None, "add")
        for part in PARTS:
            super().scatter(f"&({pointer})->{part}", dtype.part, combine, f"{value}.{part}")
