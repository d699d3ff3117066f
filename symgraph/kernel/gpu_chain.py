"""A chain of kernels as one: a team of threads takes a row through every stage, with a barrier after each.

Values that pass between stages stay in shared memory. The parameters and words are those of the stages, in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgraph.kernel.body import Body
from symgraph.kernel.c import Printer
from symgraph.kernel.dialects import Dialect
from symgraph.kernel.gpu_template import BLOCK, ERROR, Template, Variant, kernel_source


class Fused(NamedTuple):
    """What a chain's code is specialised on."""

    stages: tuple[Variant, ...]
    rows: int  # how many leading axes, common to the stages, number the rows
    lanes: int  # threads in a team
    room: int  # bytes of shared memory for a group
    private: tuple[tuple[int, ...], ...]  # for each stage, the operands that lie there
    guarded: bool

    def template(self, bodies: Sequence[Body], dialect: Dialect) -> Chain:
        return Chain(bodies, self, dialect)


class Stage(Template):
    def __init__(self, chain: Chain, number: int) -> None:
        super().__init__(chain.bodies[number], chain.fused.stages[number], chain.dialect)
        self.lines, self.shared, self.depth = chain.lines, chain.shared, chain.depth
        self.number, self.fused, self.private = number, chain.fused, chain.fused.private[number]
        self.kept = range(self.fused.rows, self.variant.kept)

    def space(self, operand: int) -> str:
        return "IN_LOCAL" if operand in self.private else "GLOBAL"

    def origin(self, operand: int) -> str:
        return "own" if operand in self.private else f"base{self.number}_{operand} + bytes{self.number}_{operand}"

    def pointers(self) -> list[str]:
        return [f"{self.number}_{k}" for k in sorted(self.body.dtypes) if self.dtype(k) and k not in self.private]

    def run(self, first_word: int) -> None:
        lanes = self.fused.lanes
        self.prologue(f"WORDS + {first_word}")
        self.unravel("row", range(self.fused.rows))
        if self.variant.lanes > 1:  # the team shares the row's one result
            self.start_totals()
            self.walk("lane", str(lanes), "row < rows && ")
            self.combine(1)
            self.write_totals("lane == 0 && row < rows")
            return
        with self.block(f"for ({self.position} k = lane; row < rows && k < kept; k += {lanes})"):
            self.unravel("k", self.kept)
            self.start_totals()
            self.walk("0", "1")
            if self.body.reductions:
                self.write_totals("true")


class Chain(Printer):
    def __init__(self, bodies: Sequence[Body], fused: Fused, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.bodies, self.fused = bodies, fused

    def function(self, name: str) -> str:
        fused = self.fused
        teams, position = BLOCK // fused.lanes, "sg_int64" if fused.stages[0].wide else "sg_int32"
        if fused.guarded:
            self.line(f"if (frame[{ERROR}]) return;")
        self.line(f"const {position} rows = {' * '.join(f'WORDS[{axis}]' for axis in range(fused.rows))};")
        self.line(f"const int team = LOCAL_ID / {fused.lanes}, lane = LOCAL_ID % {fused.lanes};")
        if fused.room:
            self.shared["room"] = f"struct ALIGNED(16) {{ char at[{fused.room}]; }}"
            self.line(f"IN_LOCAL char* own = room.at + team * {fused.room // teams};")
        pointers, words = [], 0
        # Teams past the last row idle rather than leave, since every thread must reach each barrier.
        with self.block(f"for ({position} g = GROUP_ID; g < (rows + {teams - 1}) / {teams}; g += GROUPS)"):
            self.line(f"const {position} row = g * {teams} + team;")
            for number in range(len(self.bodies)):
                with self.block(""):
                    stage = Stage(self, number)
                    stage.run(words)
                if fused.lanes > 1:
                    self.line("BARRIER;")
                pointers += stage.pointers()
                words += stage.own_words + stage.body.words
        return kernel_source(name, pointers, words, self)
