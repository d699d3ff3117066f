"""A loop over scalars and tiny arrays as one kernel, with its state in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symgraph.kernel.plan import NO_MEMORY, Command, Launch, Operand, Repeat
from symgraph.kernel.view import Buffer
from symgraph.link.serial import Array, serial_loop

MOST_POINTS = 400  # over all of a step's kernels
MOST_COST = 3000  # additions in a step; more would be slow to compile
LAUNCH_COST = {False: 180, True: 1000}  # what a launch is worth, on a CPU and on a queued device
MOST_OPERANDS = 56  # OpenCL promises a kernel only 1024 bytes of parameters
WORK = 2_000_000  # additions in one launch; between launches, Ctrl-C is noticed

Placed = tuple[Launch, Sequence[Buffer | None]]  # a launch, and the buffer of each of its operands


def unroll(loop: Repeat, placed: Sequence[Placed], stop: Buffer | None, depth: int, queued: bool) -> list[Command]:
    """Commands that do what `loop`, whose body is `placed`, does; none where separate launches are better."""
    if sum(math.prod(launch.extents) for launch, _ in placed) > MOST_POINTS:
        return []
    numbers: dict[Buffer, int] = {}
    origins: dict[tuple[int, int], Operand] = {}

    def relative(operand: Operand, root: Buffer | None) -> Operand:
        """Without its place in the arena, which changes with the number of steps although the code need not."""
        number = NO_MEMORY if root is None else numbers.setdefault(root, len(numbers))
        origin = 0 if root is None else origins.setdefault((number, operand.slot), operand).offset
        return Operand(number, operand.slot, int(operand.offset - origin), tuple(map(int, operand.strides)))

    launches: list[Any] = [
        Launch(x.body, tuple(map(int, x.extents)), tuple(map(relative, x.operands, roots)), tuple(x.words))  # type: ignore[arg-type]
        for x, roots in placed
    ]
    flag = loop.stop and relative(loop.stop, stop)
    advances = {slot: int(amount) for slot, amount in loop.advances}
    arrays = [Array(root.dtype, root.depth < depth) for root in numbers]
    kernel = serial_loop(tuple(launches), tuple(arrays), tuple(advances.items()), flag)
    if kernel is None or len(kernel.operands) > MOST_OPERANDS:
        return []
    if kernel.body.cost > min(MOST_COST, LAUNCH_COST[queued] * len(launches)):
        return []
    nodes = [*dict.fromkeys(node for launch, _ in placed for node in launch.nodes), *loop.nodes]

    def run(first: Any, steps: Any) -> Launch:
        operands = []
        for base, slot in kernel.operands:
            origin = origins.get((base, slot), Operand(NO_MEMORY, slot, 0 if slot else steps, ()))
            operands.append(Operand(origin.base, slot, origin.offset + first * advances.get(slot, 0), ()))
        return Launch(kernel.body, (), operands, kernel.words, nodes, trips=steps)

    size = 1 + WORK // kernel.body.cost
    if loop.times < 2 * size:
        return [run(0, loop.times)]
    whole, strides = loop.times // size, [(slot, size * amount) for slot, amount in advances.items()]
    return [Repeat(whole, [run(0, size)], strides, loop.stop, loop.nodes), run(whole * size, loop.times % size)]
