"""What a plan has to do, counted and not timed: its arithmetic, its traffic, and the memory that it holds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from symgraph.dtype import DTYPES, DType
from symgraph.errors import Blamed
from symgraph.graph.basic import Apply
from symgraph.kernel import opcodes
from symgraph.kernel.algorithms.convolution.geometry import SPATIAL
from symgraph.kernel.body import UNUSED
from symgraph.kernel.plan import Command, Invocation, Launch, Mark, Plan, Port, Region, Repeat, Rows
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Kernel, Loop, Step
from symgraph.kernel.view import Buffer
from symgraph.link.bind import Planner
from symgraph.link.forms import KernelForm
from symgraph.ops.dot import BatchedDot, Dot, Gemm
from symgraph.ops.nnet.fused_attention import Attention, AttentionSums

CACHED = 2**20  # bytes


class Arithmetic(NamedTuple):
    """The multiplications and additions of matrix products, or of a convolution done directly."""

    flops: int
    dtype: DType


class Held(NamedTuple):
    """An array that is in memory, and the node that last wrote it."""

    node: Apply | None
    dtype: str
    shape: tuple[int, ...]
    bytes: int


def parts(command: Command) -> list[Command]:
    """The command and all those inside it."""
    found = [command]
    for each in found:
        if isinstance(each, Repeat):
            found += each.body
    return found


def size_of(array: Port | Region) -> int:
    return math.prod(array.shape) * array.dtype.size


def traffic(command: Command, times: int = 1) -> int:
    """The bytes that a command must read and write in a loop of so many steps. What it may skip is not counted.

    A small command finds in the cache what it touched at the step before, so only what moves on is counted again.
    """
    if isinstance(command, Mark) or not times:
        return 0
    if isinstance(command, Repeat):
        return sum(traffic(inner, times * command.times) for inner in command.body) if command.stop is None else 0
    if isinstance(command, Invocation):
        regions = command.routine.operands().values()
        arrays = [(region.at.slot, _distinct(region.shape, region.strides) * region.dtype.size) for region in regions]
    elif isinstance(command, Rows):
        arrays = _touched(command.launches, private_slots={slot for slot, _ in command.private})
    else:
        arrays = _touched([command], private_slots=set())
    first = sum(size for _, size in arrays)
    later = sum(size for slot, size in arrays if slot) if first <= CACHED else first
    return first + (times - 1) * later


def _distinct(extents: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements a walk meets. Windows that overlap meet no more than lie between its ends."""
    moves = [(extent, abs(stride)) for extent, stride in zip(extents, strides, strict=True) if stride]
    span = 1 + sum((extent - 1) * stride for extent, stride in moves)
    return max(0, min(math.prod(extent for extent, _ in moves), span))


def _touched(launches: Sequence[Launch], private_slots: set[int]) -> list[tuple[int, int]]:
    """The slot and bytes of each array: once if it is read and once if it is written, by whichever launches."""
    sizes = {}
    for launch in launches:
        for k, operand in enumerate(launch.operands):
            dtype = launch.body.dtypes[k]
            if dtype and operand.slot not in private_slots:
                count = _distinct(launch.extents, operand.strides)
                is_written = k in launch.body.writes
                sizes[operand.base, operand.slot, operand.offset, is_written] = count * DTYPES[dtype].size
    return [(slot, size) for (_, slot, _, _), size in sizes.items()]


def _multiplications(shapes: Mapping[str, Sequence[int]]) -> int:
    """Those of a routine, by the shapes of its operands. Only products and convolutions have any that count."""
    if "filters" in shapes:
        return math.prod(shapes["out"]) * math.prod(shapes["filters"][SPATIAL - 1 :])
    if {"x", "y", "out"} <= shapes.keys():
        return math.prod(shapes["out"]) * shapes["x"][-1]
    return 0


def _products(step: Step, planner: Planner, sizes: Sequence[int]) -> Arithmetic | None:
    """Those of a routine, or of the tiled kernel that a product is on a device without a library for it."""
    if isinstance(step, Call):
        operands = planner.forms.calls[step]
        shapes = {name: [sizes[k] for k in form.shape] for name, form in operands.items()}
        return Arithmetic(2 * _multiplications(shapes), next(iter(operands.values())).dtype)
    if isinstance(step, Kernel) and any(node and isinstance(node.op, Dot | Gemm | BatchedDot) for node in step.nodes):
        form = planner.forms.kernels[step]
        sums = math.prod([sizes[k] for k in form.extents]) * len(step.stores)
        return Arithmetic(2 * sums * _depth(form, sizes), step.writes[0].dtype)
    return None


def _depth(form: KernelForm, sizes: Sequence[int]) -> int:
    """Where the kernel's own loop ends; 0 if it has none."""
    for instr in form.body.instrs:
        if instr.op is opcodes.FOR:
            stop = form.body.source(instr, 1)
            if stop.op is opcodes.INDEX:
                return sizes[form.operands[stop.operand].offset]
            return stop.bits if stop.word == UNUSED else form.words[stop.word]
    return 0


def _is_attention(node: Blamed | None) -> bool:
    return node is not None and isinstance(node.op, Attention | AttentionSums)


def arithmetic(planner: Planner, sizes: Sequence[int]) -> dict[Blamed | None, Arithmetic]:
    """For each node that multiplies matrices, its work in one run of the plan. What may be skipped is not counted."""
    forms = planner.forms
    found: dict[Blamed | None, Arithmetic] = {}
    pending = [(step, 1) for step in planner.code.steps]
    for step, times in pending:
        if isinstance(step, Loop) and step.stop is None:
            runs = times * max(sizes[forms.loops[step].times], 0)
            if step.at_most_once and _is_attention(step.nodes[0]):  # its tiles do what its plain products would
                runs = times
            pending += [(inner, runs) for inner in step.body]
        elif (work := _products(step, planner, sizes)) and work.flops * times:
            node = step.nodes[-1]
            earlier = found[node].flops if node in found else 0
            found[node] = work._replace(flops=earlier + work.flops * times)
    return found


def _events(planner: Planner, sizes: Sequence[int]) -> Iterator[tuple[Step, bool]]:
    """Each step as it begins, with True, and as it ends. A loop that runs is opened."""
    stack = [(step, True) for step in reversed(planner.code.steps)]
    while stack:
        step, begins = stack.pop()
        yield step, begins
        if begins:
            stack.append((step, False))
            if isinstance(step, Loop) and sizes[planner.forms.loops[step].times] > 0:
                stack += [(inner, True) for inner in reversed(step.body)]


def _tile_elements(plan: Plan) -> dict[int, int]:
    """By slot, the length of each buffer of which a chain keeps only a few rows."""
    chains = [part for command in plan.commands for part in parts(command) if isinstance(part, Rows)]
    return {
        slot: chain.tiling.rows * -(-chain.rows // chain.tiling.step) * row
        for chain in chains
        for slot, row in chain.private
    }


def alive_at_peak(planner: Planner, sizes: Sequence[int], plan: Plan) -> list[Held]:
    """The temporaries at the moment when they take most room, and the new outputs, which last the whole run."""
    code = planner.code
    forms = planner.forms
    tiles = _tile_elements(plan)

    def held(buffer: Buffer, node: Blamed | None) -> Held:
        shape = tuple([sizes[k] for k in forms.shapes[buffer]])
        count = tiles.get(forms.tile_slots.get(buffer, -1), math.prod(shape))
        return Held(node if isinstance(node, Apply) else None, str(buffer.dtype), shape, count * buffer.dtype.size)

    alive: dict[Buffer, Held] = {}
    peak: list[Held] = []
    total = 0
    most = 0
    for step, begins in _events(planner, sizes):
        born, dead = forms.lifetimes[step]
        if not begins:
            total -= sum(alive.pop(buffer).bytes for buffer in dead)
            continue
        for buffer in born:
            alive[buffer] = held(buffer, buffer.node)
            total += alive[buffer].bytes
        for buffer in step.writes:  # a result may have taken over the memory of another
            if buffer.root in alive and isinstance(buffer.node, Apply):
                alive[buffer.root] = alive[buffer.root]._replace(node=buffer.node)
        if total > most:
            most = total
            peak = list(alive.values())
    outputs = zip(code.segment.outputs, code.outputs, strict=True)
    return peak + [held(buffer, variable.owner) for variable, buffer in outputs if buffer not in code.overwrites]
