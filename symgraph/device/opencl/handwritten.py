"""Kernels that are written as text, and how they are given regions and sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.printer import Printer, ctype
from symgraph.device.gpu.schedule import GridLaunch
from symgraph.device.gpu.template import SLOTS, kernel_source
from symgraph.dtype import DType
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Nodes, Region

NEEDED = "needed"  # a kernel that has an array of this name does nothing if that holds 0


class Handwritten(NamedTuple):
    """A `Custom` whose statements are `text`.

    They find a pointer for each of `arrays`, with its strides in `<name>_0`, `<name>_1` and so on, and a constant for
    each of `numbers`. `THREADS` is the size of a group, `real` the `dtype`, and `position` the type of those numbers.
    """

    text: str
    arrays: tuple[tuple[str, DType, int], ...]  # each one's name, dtype and rank
    numbers: tuple[str, ...]
    dtype: DType
    block: int
    wide: bool

    def template(self, bodies: Sequence[Body], dialect: Dialect) -> _Writer:
        return _Writer(self, dialect)


class _Writer(Printer):
    def __init__(self, kernel: Handwritten, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.kernel = kernel
        self.words = 0

    def word(self) -> str:
        self.words += 1
        return f"WORDS[{self.words - 1}]"

    def function(self, name: str) -> str:
        kernel = self.kernel
        self.line(f"typedef {ctype(kernel.dtype)} real;")
        self.line(f"typedef {'sg_int64' if kernel.wide else 'sg_int32'} position;")
        self.line(f"enum {{ THREADS = {kernel.block} }};")
        for k, (array, dtype, rank) in enumerate(kernel.arrays):
            slot = self.word()
            start = f"({slot} ? frame[{SLOTS} + {slot}] : 0) + {self.word()}"
            self.line(f"GLOBAL {ctype(dtype)}* {array} = (GLOBAL {ctype(dtype)}*)(base{k} + bytes{k}) + ({start});")
            for axis in range(rank):
                self.line(f"const position {array}_{axis} = {self.word()};")
            if array == NEEDED:
                self.line(f"if (!*{NEEDED}) return;")
        for number in kernel.numbers:
            self.line(f"const position {number} = {self.word()};")
        for line in kernel.text.splitlines():
            self.line(line.strip())
        return kernel_source(name, [str(k) for k in range(len(kernel.arrays))], self.words, self, light=False)


def grid(
    text: str,
    arrays: Mapping[str, Region | None],
    numbers: Mapping[str, int],
    *,
    dtype: DType,
    groups: int,
    block: int,
    nodes: Nodes,
    wide: bool = True,
) -> GridLaunch:
    """A launch of the statements `text`. Arrays that are None are left out."""
    regions = {name: region for name, region in arrays.items() if region is not None}
    declared = tuple([(name, region.dtype, len(region.strides)) for name, region in regions.items()])
    words: list[int] = []
    slots = []
    for region in regions.values():
        slots.append(len(words))
        words += (region.at.slot, region.at.offset, *region.strides)
    return GridLaunch(
        key=((), Handwritten(text, declared, tuple(numbers), dtype, block, wide)),
        groups=groups,
        bases=[region.at.base for region in regions.values()],
        words=[*words, *numbers.values()],
        slots=slots,
        launch=Launch(Body([]), (), [], [], nodes),
        block=block,
    )


def element(region: Region | None) -> Region | None:
    """Only its first element, so that a kernel is not given its strides."""
    return None if region is None else region.seen_as((), ())
