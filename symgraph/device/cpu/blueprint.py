"""Tables for sizes that differ on every call.

Binding is traced once. What remains is the arithmetic from sizes to words, under guards that the same decisions hold.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from symgraph.device.base import Blueprint, KernelStore, Results
from symgraph.device.binders import Binders
from symgraph.device.cpu.layouts import WORD, Closure
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cpu.table import Entry, Table
from symgraph.device.cpu.template import Variant
from symgraph.device.cpu.trace import Integer, Trace, Traced, concrete, settled, source
from symgraph.kernel.plan import Plan


class Address(int):
    """Where a block of the table is, which moves with each copy."""

    start: int  # in words, among all the blocks


class TracedTable(Table):
    """A table that remembers, for each of its words, the `Traced` or the `Address` that it came from."""

    def __init__(self, plan: Plan, kernels: KernelStore[Variant], binders: Binders[Table, Entry]) -> None:
        self.values: list[Integer] = []  # those of all the blocks, end to end
        super().__init__(plan, kernels, binders)

    def words(self, values: Iterable[Integer]) -> int:
        values = list(values)
        address = Address(super().words(map(concrete, values)))
        address.start = len(self.values)
        self.values += values
        return address


def blueprint(
    bind: Callable[[Sequence[int]], Plan],
    sizes: Sequence[int],
    varies: Sequence[bool],
    kernels: KernelStore[Variant],
    binders: Binders[Table, Entry],
) -> Blueprint:
    """Trace the binding and encoding of `sizes`, and compile what was recorded into a Python function."""
    trace = Trace()
    unknowns = [trace.let(f"sizes[{k}]", size) for k, size in enumerate(sizes)]
    # To ask for the int of a size guards that it stays the same.
    stand_ins = [unknown if free else int(unknown) for unknown, free in zip(unknowns, varies, strict=True)]
    # Binding and encoding are written for ints, and do nothing with one that a Traced cannot do.
    table = TracedTable(bind(cast("list[int]", stand_ins)), kernels, binders)

    pointers = []  # the position of each word that points to another, and that of the other
    assignments = []
    for position, value in enumerate(map(settled, table.values)):
        if isinstance(value, Address):
            pointers.append((position, value.start))
        elif isinstance(value, Traced):
            assignments.append(f"words[{position}] = {source(value)}")
    original = array.array("q", b"".join(table.blocks))
    assert isinstance(table.address, Address)
    descriptor = table.address.start

    def copy() -> tuple[array.array[int], Callable[..., Results]]:
        """The table in one block of its own, and the function that runs it."""
        words = original[:]
        start, _ = words.buffer_info()
        for position, target in pointers:
            words[position] = start + WORD * target
        closure = Closure(descriptor=start + WORD * descriptor, fail=table.fail, alive=(table, words))
        return words, runtime().function(closure)

    # A call takes a copy of the table for itself, writes its sizes there, and leaves it for the next.
    lines = [
        "def call(sizes, arrays, slots):",
        *trace.lines,
        "try: words, run = taken = spare.pop()",
        "except IndexError: words, run = taken = copy()",
        *assignments,
        "results = run(*arrays, *slots)",
        "spare.append(taken)",
        "return results",
    ]
    defined: dict[str, Blueprint] = {}
    exec("\n ".join(lines), {"spare": [], "copy": copy}, defined)
    return defined["call"]
