"""A loop over scalars and tiny arrays as one kernel, with its state in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgraph.kernel.formulas import typical, varies
from symgraph.kernel.plan import NO_MEMORY, Command, Launch, Operand, Repeat
from symgraph.kernel.target import Target
from symgraph.kernel.view import Buffer
from symgraph.link.serial import Anchor, LoopArray, RelativeLaunch, serial_loop

MOST_POINTS = 400  # over all of a step's kernels
MOST_COST = 3000  # additions in a step; more would be slow to compile
MOST_OPERANDS = 56  # OpenCL promises a kernel only 1024 bytes of parameters
MOST_HELD = 640  # bytes; a GPU's thread has 1,020 in registers, and needs some for the step itself
WORK = 2_000_000  # additions in one launch; between launches, Ctrl-C is noticed


class LoopLaunch(NamedTuple):
    """A launch in a loop's body, and the root buffer of each of its operands; None for an index."""

    launch: Launch
    roots: Sequence[Buffer | None]


class _Relative:
    """Takes from operands their place in the arena, which changes with the number of steps although the code need not.

    It also makes plain ints of sizes that may be formulas, so that the launches can be the key of a cache.
    """

    def __init__(self) -> None:
        self.bases: dict[Buffer, int] = {}
        self.firsts: dict[Anchor, Operand] = {}  # the first operand seen of each array and slot

    def operand(self, operand: Operand, root: Buffer | None) -> Operand:
        base = NO_MEMORY
        offset = operand.offset
        if root is not None:
            base = self.bases.setdefault(root, len(self.bases))
            offset = offset - self.firsts.setdefault(Anchor(base, operand.slot), operand).offset
        return Operand(base, operand.slot, int(offset), tuple(map(int, operand.strides)))

    def launch(self, launch: Launch, roots: Sequence[Buffer | None]) -> RelativeLaunch:
        operands = tuple(map(self.operand, launch.operands, roots))
        return RelativeLaunch(launch.body, tuple(map(int, launch.extents)), operands, tuple(launch.words))


def unroll(loop: Repeat, body: Sequence[LoopLaunch], stop: Buffer | None, depth: int, target: Target) -> list[Command]:
    """Commands that do what `loop`, whose launches are `body`, does; none where separate launches are better.

    `stop` is the root buffer of `loop.stop`.
    """
    if sum(math.prod(map(typical, launch.extents)) for launch, _ in body) > MOST_POINTS:
        return []
    if any(varies(extent) for launch, _ in body for extent in launch.extents):  # each value would need a kernel
        return []
    relative = _Relative()
    launches = tuple([relative.launch(launch, roots) for launch, roots in body])
    flag = None if loop.stop is None else relative.operand(loop.stop, stop)
    advances = {slot: int(amount) for slot, amount in loop.advances}
    arrays = tuple([LoopArray(root.dtype, lasting=root.depth < depth) for root in relative.bases])
    kernel = serial_loop(launches, arrays, tuple(advances.items()), flag)
    if kernel is None or len(kernel.operands) > MOST_OPERANDS:
        return []
    if kernel.body.cost > min(MOST_COST, target.launch_cost * len(launches)):
        return []
    if target.fine_grained and kernel.held > MOST_HELD:
        return []
    nodes = [*dict.fromkeys(node for launch, _ in body for node in launch.nodes), *loop.nodes]

    def run(first: int, steps: int) -> Launch:
        operands = []
        for origin in kernel.operands:
            if origin.base == NO_MEMORY:
                start = Operand(NO_MEMORY, origin.slot, 0 if origin.slot else steps, ())
            else:
                start = relative.firsts[origin]
            operands.append(Operand(start.base, origin.slot, start.offset + first * advances.get(origin.slot, 0), ()))
        return Launch(kernel.body, (), operands, kernel.words, nodes, trips=steps)

    size = 1 + WORK // kernel.body.cost  # steps in a launch
    if loop.times < 2 * size:
        return [run(0, loop.times)]
    whole = loop.times // size
    strides = [(slot, size * amount) for slot, amount in advances.items()]
    return [Repeat(whole, [run(0, size)], strides, loop.stop, loop.nodes), run(whole * size, loop.times % size)]
