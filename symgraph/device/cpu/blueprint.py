"""Tables for sizes that differ on every call.

Binding is traced once. What remains is the arithmetic from sizes to words, under guards that the same decisions hold.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symgraph.device.base import KernelStore
from symgraph.device.cpu.entry import Loaded
from symgraph.device.cpu.table import Table
from symgraph.device.cpu.trace import Trace, Traced, concrete, settled, source
from symgraph.kernel.plan import Plan


class Address(int):
    """Where a block of the table is, which moves with each copy."""

    start: int  # in words, among all the blocks


class TracedTable(Table):
    def __init__(self, plan: Plan, kernels: KernelStore, library: Any) -> None:
        self.blocks: list[array.array[int]] = []
        self.values: list[Any] = []
        super().__init__(plan, kernels, library)

    def words(self, values: Iterable[Any]) -> int:
        values = list(values)
        address = Address(super().words(map(concrete, values)))
        address.start = len(self.values)
        self.blocks.append(self.alive[-1])
        self.values += values
        return address


def blueprint(
    bind: Callable[[Sequence[Any]], Plan],
    sizes: Sequence[int],
    varies: Sequence[bool],
    kernels: KernelStore,
    library: Any,
) -> Callable[[Sequence[int]], Loaded | None]:
    """A function from sizes like these to their executable; it gives None for sizes that would be bound differently."""
    trace = Trace()
    unknowns = [trace.let(f"sizes[{k}]", size) for k, size in enumerate(sizes)]
    table = TracedTable(
        bind([u if free else int(u) for u, free in zip(unknowns, varies, strict=True)]), kernels, library
    )
    lines = [*trace.lines, "words = template[:]", "origin = words.buffer_info()[0]"]
    for position, value in enumerate(map(settled, table.values)):
        if isinstance(value, Address):
            lines.append(f"words[{position}] = origin + {8 * value.start}")
        elif isinstance(value, Traced):
            lines.append(f"words[{position}] = {source(value)}")
    start, rest = len(table.values) - len(table.blocks[-1]), (table.alive, table.fail, table.sources)
    scope: dict[str, Any] = {"template": array.array("q", b"".join(table.blocks))}
    scope["load"] = lambda words: Loaded(words, start, *rest)
    exec("\n ".join(["def copy(sizes):", *lines, "return load(words)"]), scope)
    return scope.pop("copy")
