"""Let a GPU go from one step of a loop to the next by itself, although the sizes differ by step.

The step's kernels read their words from the device's memory. After them, one thread works out the plan's formulas for
the next step, and writes them there. The loop ends when those leave the plan's class of sizes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping

from symgraph.device.gpu.template import ERROR, is_intricate
from symgraph.dtype import INT64
from symgraph.kernel.algorithms.tensor_cores import TensorGemm
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import Expr, const, maximum, minimum
from symgraph.kernel.formulas import Operation, Sheet, typical, varies
from symgraph.kernel.plan import Command, Cursor, Invocation, Launch, Plan, Region, Repeat, Rows
from symgraph.kernel.routines import Gemm, Routine

MOST_STEPS = 2**62
SMALL_PRODUCT = 2**26  # multiplications. A library, which needs its sizes from the host, matters more for a larger.
LARGEST = 2**31  # The host takes any step whose cursor holds more, since a kernel would not notice an overflow.

_OPERATIONS: dict[Operation, Callable[[Expr, Expr], Expr]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.DIVIDE: operator.floordiv,
    Operation.REMAINDER: operator.mod,
    Operation.SMALLER: minimum,
    Operation.LARGER: maximum,
    Operation.LESS: lambda a, b: (a < b).cast(INT64),
    Operation.EQUAL: lambda a, b: a.eq(b).cast(INT64),
}


def differs_by_step(routine: Routine[Region], sheet: Sheet) -> bool:
    numbers = [n for region in routine.operands().values() for n in (region.at.offset, *region.shape, *region.strides)]
    return any(map(sheet.moves, numbers))


def _needs_no_host(command: Command, sheet: Sheet) -> bool:
    if isinstance(command, Launch):  # an intricate kernel has a thread for each point
        return not (is_intricate(command.body) and any(map(sheet.moves, command.extents)))
    if isinstance(command, Invocation) and differs_by_step(routine := command.routine, sheet):
        if not isinstance(routine, Gemm | TensorGemm):
            return False
        return typical(math.prod(routine.out.shape) * routine.x.shape[2]) <= SMALL_PRODUCT
    if isinstance(command, Repeat):
        is_fixed = not command.advances and not sheet.moves(command.times)
        return is_fixed and all(_needs_no_host(inner, sheet) for inner in command.body)
    return isinstance(command, Invocation | Rows)


def can_step_alone(plan: Plan) -> bool:
    sheet = plan.sheet
    if plan.stepping is None or sheet is None:
        return False
    return all(_needs_no_host(command, sheet) for command in plan.commands)


def next_step(sheet: Sheet, sources: Mapping[int, int], words: list[int], slots: Mapping[int, int]) -> Body:
    """The body that moves on. Its operands are the cursor, the frame, and the table that holds `words`.

    It adds words of its own, the last of which is the flag that stops the loop. `sources` is as in `Stepping`, and
    `slots` has the formula for each of some positions in the frame.
    """
    k = BodyBuilder()
    cursor, frame, table = (k.operand(INT64) for _ in range(3))
    left, stopped = (cursor[_at(Cursor._fields.index(name))] for name in ("left", "stopped"))
    stops = left.eq(0) | stopped.ne(0) | k.read(frame, _at(ERROR)).ne(0)
    changed = [(table, position, word) for position, word in enumerate(words) if sheet.moves(word)]
    changed += [(frame, position, start) for position, start in slots.items() if sheet.moves(start)]

    cells = {cell: cursor[_at(position)] for cell, position in sources.items()}
    for unknown in cells.values():
        stops |= (unknown < const(-LARGEST, INT64)) | (unknown > const(LARGEST, INT64))

    def value(cell: int) -> Expr:
        if cell not in cells:
            number = sheet.number(cell)
            cells[cell] = k.read(table, _at(len(words))) if varies(number) else const(number, INT64)
            if varies(number):  # but only from call to call, so the host works it out
                words.append(number)
        return cells[cell]

    for operation, cell, a, b in sheet.program:
        if operation is Operation.REQUIRE and a in sheet.moving:
            stops |= value(a).ne(value(b))
        elif cell in sheet.moving:
            cells[cell] = _OPERATIONS[operation](value(a), value(b))

    for target, position, number in changed:
        k.store(target, _at(position), cells[sheet.cell(number)])
    k.store(table, _at(len(words)), stops.cast(INT64))
    words.append(0)
    return k.body()


def _at(position: int) -> Expr:
    return const(position, INT64)
