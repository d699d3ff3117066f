"""Run a stretch of tiny launches as one: a single group takes them in turn, with a barrier after each.

A barrier costs a fraction of a launch. But each stretch is a kernel to compile, so only those that recur are joined,
as in the body of a loop or the layers of an unrolled network.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from symgraph.device.gpu.chain_template import Fused
from symgraph.device.gpu.rows import MOST_OPERANDS, chain_grid
from symgraph.device.gpu.schedule import Grid, is_wide, kept_axes, kept_first
from symgraph.device.gpu.template import BLOCK, Variant
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.plan import Command, Invocation, Launch, Nodes, Region, Rows, Scratch, copy, simplify
from symgraph.kernel.routines import Gemm

MOST_RESULTS = 4 * BLOCK
MOST_TERMS = 64  # that one thread adds up
WORTHWHILE = 64  # launches saved in a call


@lru_cache(256)
def _product_body(dtype: str, terms: int, steps: tuple[int, int], scaled: bool, add: bool) -> Body:
    """operand 2 = the sum of operand 0 * operand 1, times operand 3. Constant steps make a term three instructions."""
    instrs: list[Instr] = []

    def emit(op: str, *args: int | None, attr: object = None, kind: str = dtype) -> int:
        instrs.append(Instr(op, kind, args, attr))
        return len(instrs) - 1

    count, *strides = (emit("const", attr=number % 2**64, kind="int64") for number in (terms, *steps))
    total = emit("local", emit("const", attr=0))
    term = emit("for", emit("const", attr=0, kind="int64"), count, kind="int64")
    factors = [emit("load", emit("mul", term, step, kind="int64"), None, attr=k) for k, step in enumerate(strides)]
    emit("set", total, emit("fma", *factors, emit("get", total)))
    emit("end", kind="bool")
    value = emit("mul", total, emit("load", None, None, attr=3)) if scaled else total
    value = emit("add", value, emit("read", None, None, attr=2)) if add else value
    emit("store", None, None, value, attr=(2, None))
    return Body(instrs)


def _product(gemm: Gemm[Region], nodes: Nodes, scratch: Scratch) -> list[Launch] | None:
    x, y, alpha, out = gemm.x, gemm.y, gemm.alpha, gemm.out
    _, terms, columns = y.shape
    if not 0 < terms <= MOST_TERMS or max(math.prod(out.shape), math.prod(y.shape)) > MOST_RESULTS:
        return None
    before = []
    if columns > 1 and y.at.strides[2] != 1:  # neighbouring threads must read neighbouring elements
        scratch.reset()
        dense = scratch.dense(y.shape, y.dtype)
        before, y = [copy(y, dense, nodes)], dense
    (x_batch, x_row, x_term), (y_batch, y_term, y_column) = x.at.strides, y.at.strides
    operands = [x.at._replace(strides=(x_batch, x_row, 0)), y.at._replace(strides=(y_batch, 0, y_column)), out.at]
    operands += [alpha.at._replace(strides=(0, 0, 0))] if alpha else []
    body = _product_body(out.dtype, terms, (x_term, y_term), alpha is not None, gemm.add)
    return [*before, Launch(body, out.shape, operands, [], nodes)]


def _is_tiny(launch: Launch) -> bool:
    results, points = math.prod(launch.extents[axis] for axis in kept_axes(launch)), math.prod(launch.extents)
    if launch.guarded or launch.body.scatters or launch.body.has_loops or results > MOST_RESULTS:
        return False
    return points <= (MOST_RESULTS if results == 1 else results * MOST_TERMS)


def _stages(command: Command, scratch: Scratch) -> list[Launch] | None:
    """The command as launches that one group runs quickly, if it can be."""
    if isinstance(command, Invocation):
        launches = _product(command.routine, command.nodes, scratch) if isinstance(command.routine, Gemm) else None
    else:
        members = command.launches if isinstance(command, Rows) else [command]
        tiny = [member for member in members if isinstance(member, Launch) and _is_tiny(member)]
        launches = tiny if len(tiny) == len(members) else None
    if launches is None or sum(len(launch.operands) for launch in launches) > MOST_OPERANDS:
        return None
    return [kept_first(simplify(launch)) for launch in launches]


def _stretches(commands: Sequence[Command], scratch: Scratch) -> Iterator[tuple[list[Command], list[Launch]]]:
    members: list[Command] = []
    stages: list[Launch] = []
    for command in commands:
        own = _stages(command, scratch)
        if members and (own is None or sum(len(stage.operands) for stage in (*stages, *own)) > MOST_OPERANDS):
            yield members, stages
            members, stages = [], []
        if own is None:
            yield [command], []
        else:
            members.append(command)
            stages += own
    yield members, stages


def _grid(stages: Sequence[Launch]) -> Grid:
    wide, variants = any(is_wide(stage, 1) for stage in stages), []
    for stage in stages:
        kept = len(kept_axes(stage))
        variants.append(Variant(kept, len(stage.extents) - kept, 1 if kept else BLOCK, False, False, wide, False))
    return chain_grid(stages, Fused(tuple(variants), 0, BLOCK, 0, ((),) * len(stages), False), 1)


def joined(commands: Sequence[Command], times: int, scratch: Scratch) -> Sequence[Command | Grid]:
    """The commands, which a call runs so many `times`, with one launch for each stretch that is worth it."""
    if len(commands) * times < WORTHWHILE:
        return commands
    found = [(members, len(members) > 1 and _grid(stages)) for members, stages in _stretches(commands, scratch)]
    uses = Counter(grid.key for _, grid in found if grid)
    result: list[Command | Grid] = []
    for members, grid in found:
        result += [grid] if grid and (len(members) - 1) * uses[grid.key] * times >= WORTHWHILE else members
    return result
