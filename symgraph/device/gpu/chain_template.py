"""A chain of kernels as one: a team of threads takes a row through every stage, with a barrier after each.

Values that pass between stages stay in registers or shared memory. The parameters and words are those of the stages,
in order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.printer import Printer, ctype
from symgraph.device.gpu.template import ERROR, Template, Variant, is_light, kernel_source
from symgraph.kernel.body import Body


class Fused(NamedTuple):
    """What a chain's code is specialised on."""

    stages: tuple[Variant, ...]
    rows: int  # how many leading axes, common to the stages, number the rows
    lanes: int  # threads in a team
    room: int  # bytes of shared memory for a group
    private: tuple[tuple[int, ...], ...]  # for each stage, the operands that lie there
    guarded: bool = False
    trips: int = 0  # packs of a row that each thread holds in registers
    held: tuple[tuple[tuple[int, int], ...], ...] = ()  # for each stage, (operand, the number of its registers)

    def template(self, bodies: Sequence[Body], dialect: Dialect) -> ChainTemplate:
        return ChainTemplate(bodies, self, dialect)


class Stage(Template):
    """Writes one kernel of a chain, among the chain's own lines."""

    def __init__(self, chain: ChainTemplate, number: int) -> None:
        super().__init__(chain.bodies[number], chain.fused.stages[number], chain.dialect)
        self.lines = chain.lines
        self.shared = chain.shared
        self.depth = chain.depth
        self.number = number
        self.fused = chain.fused
        self.private = chain.fused.private[number]
        self.kept = range(self.fused.rows, self.variant.kept)
        self.held = dict(self.fused.held[number]) if self.fused.held else {}
        self.kept_in = {k: f"held{array}[t][j]" for k, array in self.held.items()}

    def space(self, operand: int) -> str:
        return "IN_LOCAL" if operand in self.private else "GLOBAL"

    def origin(self, operand: int) -> str:
        return "own" if operand in self.private else f"base{self.number}_{operand} + bytes{self.number}_{operand}"

    def pointers(self) -> list[str]:
        return [f"{self.number}_{k}" for k in self.in_memory() if k not in self.private]

    @contextmanager
    def along(self, axes: range, count: str) -> Iterator[None]:
        """This thread's share of a row. Registers can be indexed only in a loop that is unrolled."""
        lanes = self.fused.lanes
        if self.held:
            step = f"lane + t * {lanes}"
            with self.block(f"UNROLL for (int t = 0; t < {self.fused.trips}; t++) if (row < rows && {step} < {count})"):
                self.unravel(f"({step})", axes)
                yield
        else:
            with self.block(f"for ({self.position} k = lane; row < rows && k < {count}; k += {lanes})"):
                self.unravel("k", axes)
                yield

    def run(self, first_word: int, filled: set[int]) -> None:
        """`filled` has the registers that earlier stages have given their values."""
        self.prologue(f"WORDS + {first_word}")
        self.unravel("row", range(self.fused.rows))
        shares = self.variant.lanes > 1  # the team shares the row's one result
        span = (self.reduced, "reduced") if shares else (self.kept, "kept")
        fresh = [k for k, array in self.held.items() if array not in filled and k not in self.body.writes]
        if fresh:
            with self.along(*span):  # a loop of its own, so that no load waits for the use of another
                self.load_packs(fresh)
                with self.each(self.variant.pack, inside=False):
                    for k in fresh:
                        self.line(f"{self.kept_in[k]} = pack{k}.at[j];")
        filled.update(self.held.values())
        if shares:
            self.start_totals()
            with self.along(*span):
                self.point()
            self.combine(gap=1)
            self.write_totals("lane == 0 && row < rows")
            return
        with self.along(*span):
            self.start_totals()
            self.walk("0", "1")
            if self.body.reductions:
                self.write_totals("true")


class ChainTemplate(Printer):
    """Writes the C kernel for a chain: the loop over rows, and a `Stage` for each body."""

    def __init__(self, bodies: Sequence[Body], fused: Fused, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.bodies = bodies
        self.fused = fused

    def function(self, name: str) -> str:
        fused = self.fused
        teams = fused.stages[0].block // fused.lanes
        position = "sg_int64" if fused.stages[0].wide else "sg_int32"
        if fused.guarded:
            self.line(f"if (frame[{ERROR}]) return;")
        self.line(f"const {position} rows = {' * '.join(f'WORDS[{axis}]' for axis in range(fused.rows)) or 1};")
        self.line(f"const int team = LOCAL_ID / {fused.lanes}, lane = LOCAL_ID % {fused.lanes};")
        if fused.room:
            self.shared["room"] = f"struct ALIGNED(16) {{ char at[{fused.room}]; }}"
            self.line(f"IN_LOCAL char* own = room.at + team * {fused.room // teams};")
        pointers = []
        words = 0
        filled: set[int] = set()
        # Teams past the last row idle rather than leave, since every thread must reach each barrier.
        with self.block(f"for ({position} g = GROUP_ID; g < (rows + {teams - 1}) / {teams}; g += GROUPS)"):
            self.line(f"const {position} row = g * {teams} + team;")
            self.declare_registers()
            for number in range(len(self.bodies)):
                with self.block(""):
                    stage = Stage(self, number)
                    stage.run(words, filled)
                if fused.lanes > 1:
                    self.line("BARRIER;")
                pointers += stage.pointers()
                words += stage.own_words + stage.body.words
        return kernel_source(name, pointers, words, self, light=fused.trips > 0 and is_light(self.bodies))

    def declare_registers(self) -> None:
        arrays = {}
        for number, held in enumerate(self.fused.held):
            pack = self.fused.stages[number].pack
            for operand, array in held:
                dtype = self.bodies[number].dtypes[operand]
                assert dtype is not None
                arrays[array] = f"{ctype(dtype)} held{array}[{self.fused.trips}][{pack}]"
        for declaration in arrays.values():
            self.line(f"{declaration} = {{{{0}}}};")
