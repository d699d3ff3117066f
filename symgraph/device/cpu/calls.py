"""Checked calls to native functions, for the binders of library routines.

A wrong argument would corrupt memory without a word, so a function is declared once with its parameters, and each call
is compared with them as it is bound. A declaration is groups of a kind and some names, as in "int m n, T a, int lda":

| Kind | Takes |
|---|---|
| `char` | a letter |
| `int` | an int or ROWS by address, or an array of int32 |
| `T` | a NumPy number by address, or an array, of the routine's dtype |
| `real` | likewise, of the real part of that dtype |
| `value` | a `Value` |
| `pointer` | any array, or `Words` |

An array is a `Region`, a `Walk` or a `Workspace`. table.py describes those, and `Value` and `Words`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph.device.cpu import blas, schedule
from symgraph.device.cpu.table import Argument, Chunk, Entry, Table, Value, Walk, Words, Workspace
from symgraph.dtype import INT32, DType, Kind, as_dtype, find_dtype
from symgraph.errors import node_error
from symgraph.kernel.body import Body
from symgraph.kernel.formulas import Formula
from symgraph.kernel.plan import Launch, Nodes, Operand, Region

_KINDS = ("char", "int", "T", "real", "value", "pointer")


class Native:
    """A function whose arguments are each a word. `locate` gives its address for a dtype. Its result is ignored."""

    def __init__(self, name: str, parameters: str, locate: Callable[[DType], int]) -> None:
        self.name = name
        self.locate = locate
        self.parameters: list[tuple[str, str]] = []
        for group in parameters.split(","):
            kind, *names = group.split()
            if kind not in _KINDS:
                raise ValueError(f"{name}: a parameter's kind must be one of {', '.join(_KINDS)}; not {kind!r}.")
            self.parameters += [(kind, each) for each in names]

    def check(self, arguments: Sequence[Argument], dtype: DType, nodes: Nodes) -> None:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, but was given {len(arguments)}.")
        for (kind, name), argument in zip(self.parameters, arguments, strict=True):
            if not _is_of_kind(argument, kind, dtype):
                raise TypeError(f"{self.name} for {dtype}: {name} is declared `{kind}`, but was given {argument!r}.")
            if isinstance(argument, int | Formula) and not -(2**31) <= argument < 2**31:
                message = f"the arrays are too large for {self.name}, whose {name} has 32 bits."
                raise node_error(MemoryError, nodes[-1] if nodes else None, message)


class Fortran(Native):
    """A function of OpenBLAS, by its name without the letter of a dtype."""

    def __init__(self, stem: str, parameters: str) -> None:
        super().__init__(stem, parameters, lambda dtype: blas.address(stem, dtype))


def _is_of_kind(argument: Argument, kind: str, dtype: DType) -> bool:
    if isinstance(argument, Value):
        return kind == "value"
    if isinstance(argument, Words):
        return kind == "pointer"
    if isinstance(argument, str):
        return kind == "char" and len(argument) == 1
    if isinstance(argument, int | Formula | Chunk):
        return kind == "int"
    if kind == "pointer":
        return not isinstance(argument, np.generic)
    given = argument.region.dtype if isinstance(argument, Walk) else as_dtype(argument.dtype)
    real = find_dtype(Kind.FLOAT, dtype.size // 2) if dtype.is_complex else dtype
    return given == {"int": INT32, "T": dtype, "real": real}.get(kind)


def each(region: Region) -> Walk:
    """The argument that gives each call of a batch its own part of `region`, along axis 0."""
    return Walk(region, region.at.strides[0])


class Calls:
    """Collects the entries of one routine. Work is counted in additions."""

    def __init__(self, table: Table, nodes: Nodes, dtype: DType) -> None:
        self.table = table
        self.nodes = nodes
        self.dtype = dtype
        self.one = dtype.numpy.type(1)
        self.minus_one = dtype.numpy.type(-1)
        self.entries: list[Entry] = []

    def add(self, function: Native, *arguments: Argument, work: int, split: int = 1) -> None:
        """Call a function. Threads share `split` rows, of which each call gets ROWS. `work` is that of them all."""
        if split:
            self._call(function, arguments, work, split, schedule.chunk_rows(split, work // 2, 8, per_thread=1))

    def batch(self, function: Native, *arguments: Argument, count: int, work: int) -> None:
        """Call a function for each of `count` items, which threads share. `work` is that of one.

        Pass `each(region)` for what differs between items, and a `Workspace` for scratch memory. If an argument holds
        ROWS, one call takes that many items.
        """
        if count:
            # Workspaces multiply with the chunks, so those are few if one item is worth a thread.
            per_thread = 1 if any(isinstance(argument, Workspace) for argument in arguments) and work > 10**7 else 4
            step = schedule.chunk_rows(count, count * work, per_thread=per_thread)
            self._call(function, arguments, count * work, count, step)

    def in_turn(self, function: Native, *arguments: Argument, count: int, work: int) -> None:
        """Like `batch`, but on one thread, for a function that has threads of its own."""
        self._call(function, arguments, count * work, count, count)

    def _call(self, function: Native, arguments: Sequence[Argument], work: int, rows: int, step: int) -> None:
        function.check(arguments, self.dtype, self.nodes)
        address = function.locate(self.dtype)
        seats = blas.seats() if isinstance(function, Fortran) else 0
        self.entries.append(self.table.foreign(address, arguments, work, self.nodes, rows, step, seats))

    def launch(self, body: Body, count: int, operands: list[Operand], *words: int) -> None:
        """Run a kernel at `count` points."""
        self.entries += self.table.launch(Launch(body, (count,), operands, words, self.nodes))
