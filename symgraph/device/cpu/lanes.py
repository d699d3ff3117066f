"""Print a function of kernel/functions/ on vectors, whose lanes may disagree about its branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from symgraph.kernel import opcodes
from symgraph.kernel.body import Instr

if TYPE_CHECKING:
    from symgraph.device.cpu.printer import Printer, Value


class Lanes:
    """Follows a function's statements. The printer's `state` holds its locals, and each open block's mask of lanes."""

    def __init__(self, printer: Printer, lanes: int) -> None:
        self.printer = printer
        self.lanes = lanes
        self.blocks: list[ExitStack] = []
        self.locals: list[int] = []

    def _mask(self) -> Value | None:
        return self.printer.state[self, len(self.blocks)] if self.blocks else None

    def _within(self, condition: Value) -> Value:
        mask = self._mask()
        return condition if mask is None else self.printer.op(opcodes.AND, mask, condition)

    def _open(self, mask: Value) -> ExitStack:
        self.blocks.append(ExitStack())
        self.printer.state[self, len(self.blocks)] = self.printer.spread(mask, self.lanes)
        return self.blocks[-1]

    def statement(self, instr: Instr, values: Sequence[Value]) -> Value:
        """Print a statement. `values` are those of the instructions before it."""
        printer = self.printer
        op = instr.op
        args = [values[k] for k in instr.args if k is not None]
        if op is opcodes.LOCAL:
            self.locals.append(len(values))
            printer.state[self, "local", len(values)] = printer.spread(args[0], self.lanes)
        elif op is opcodes.GET:
            return printer.state[self, "local", instr.args[0]]
        elif op is opcodes.SET:
            key = self, "local", instr.args[0]
            mask = self._mask()
            value = printer.spread(args[1], self.lanes)
            printer.state[key] = value if mask is None else printer.select(mask, value, printer.state[key])
        elif op is opcodes.IF:
            mask = self._within(args[0])
            self._open(mask).enter_context(printer.when(printer.any_lane(mask)))
        elif op is opcodes.FOR:
            block = self._open(self._mask() or printer.truth())
            return block.enter_context(printer.loop(args[0], args[1], plain=True))
        elif op is opcodes.BREAK:
            staying = printer.state[self, len(self.blocks)] = self._within(printer.negated(args[0]))
            printer.leave_if(printer.negated(printer.any_lane(staying)))
        else:
            self.blocks[-1].close()
            del printer.state[self, len(self.blocks)]
            self.blocks.pop()
        return printer.truth()  # which nothing reads

    def forget(self) -> None:
        """Drop the locals, so that the kernel's loops do not carry them."""
        for position in self.locals:
            self.printer.state.pop((self, "local", position), None)  # one made in a block has gone with it
