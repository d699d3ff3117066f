"""Tables for sizes that differ on every call.

Binding is traced once. What remains is the arithmetic from sizes to words, under guards that the same decisions hold.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symgraph.device.base import Blueprint, KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cpu.entry import Loaded
from symgraph.device.cpu.table import Entry, Table
from symgraph.device.cpu.template import Variant
from symgraph.device.cpu.trace import Trace, Traced, concrete, settled, source
from symgraph.kernel.plan import Plan


class Address(int):
    """Where a block of the table is, which moves with each copy."""

    start: int  # in words, among all the blocks


class TracedTable(Table):
    def __init__(self, plan: Plan, kernels: KernelStore[Variant], binders: Binders[Table, Entry]) -> None:
        self.blocks: list[array.array[int]] = []
        self.values: list[Any] = []
        super().__init__(plan, kernels, binders)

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
    kernels: KernelStore[Variant],
    binders: Binders[Table, Entry],
) -> Blueprint:
    trace = Trace()
    unknowns = [trace.let(f"sizes[{k}]", size) for k, size in enumerate(sizes)]
    table = TracedTable(
        bind([u if free else int(u) for u, free in zip(unknowns, varies, strict=True)]), kernels, binders
    )
    values = list(enumerate(map(settled, table.values)))
    template, start = array.array("q", b"".join(table.blocks)), len(table.values) - len(table.blocks[-1])
    addresses = [(position, 8 * value.start) for position, value in values if isinstance(value, Address)]
    rest = table.alive, table.fail, table.sources

    def copy() -> tuple[Any, Callable[..., Any]]:
        words = template[:]
        for position, offset in addresses:
            words[position] = words.buffer_info()[0] + offset
        return words, Loaded(words, start, *rest).run

    # A call takes a copy of the table for itself, writes its sizes there, and leaves it for the next.
    lines = [*trace.lines, "try: words, run = taken = spare.pop()", "except IndexError: words, run = taken = copy()"]
    lines += [f"words[{position}] = {source(value)}" for position, value in values if isinstance(value, Traced)]
    lines += ["results = run(*arrays, *slots)", "spare.append(taken)", "return results"]
    scope: dict[str, Any] = {"spare": [], "copy": copy}
    exec("\n ".join(["def call(sizes, arrays, slots):", *lines]), scope)
    return scope.pop("call")
