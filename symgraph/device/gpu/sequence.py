"""Run a stretch of tiny launches as one: a single group takes them in turn, with a barrier after each.

A barrier costs a fraction of a launch. But each stretch is a kernel to compile, so only those that recur are joined,
as in the body of a loop or the layers of an unrolled network.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from symgraph.device.gpu.chain_template import Fused
from symgraph.device.gpu.rows import MOST_OPERANDS
from symgraph.device.gpu.schedule import (
    GridLaunch,
    Limits,
    chain_grid,
    is_wide,
    kept_axes,
    kept_first,
    operand_count,
    room_for_totals,
)
from symgraph.device.gpu.template import BLOCK, Variant
from symgraph.dtype import DType
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import const, fma
from symgraph.kernel.formulas import typical, varies
from symgraph.kernel.plan import Command, Invocation, Launch, Nodes, Region, Rows, Scratch, copy, simplify
from symgraph.kernel.routines import Gemm

MOST_RESULTS = 4 * BLOCK
MOST_TERMS = 64  # that one thread adds up
WORTHWHILE = 64  # launches saved in a call


@lru_cache(256)
def _product_body(dtype: DType, terms: int, x_step: int, y_step: int, *, scaled: bool, add: bool) -> Body:
    """operand 2 = the sum of operand 0 * operand 1, times operand 3. Constant steps make a term three instructions."""
    k = BodyBuilder()
    x = k.operand(dtype)
    y = k.operand(dtype)
    out = k.operand(dtype)
    total = k.local(const(0, dtype))
    with k.loop(0, terms) as term:
        total.set(fma(x[term * x_step], y[term * y_step], total.get()))
    value = total.get()
    if scaled:
        value = value * k.operand(dtype)[0]
    if add:
        value = value + k.read(out, 0)
    k.store(out, 0, value)
    return k.body()


def _product(gemm: Gemm[Region], nodes: Nodes, scratch: Scratch) -> list[Launch] | None:
    """A small product as launches, with a thread for each result. None if it is not small."""
    y = gemm.y
    out = gemm.out
    _, terms, columns = y.shape
    if any(map(varies, (terms, gemm.x.strides[2], y.strides[1]))):  # each value would need a kernel
        return None
    if not 0 < terms <= MOST_TERMS or max(math.prod(out.shape), math.prod(y.shape)) > MOST_RESULTS:
        return None
    launches = []
    if columns > 1 and y.at.strides[2] != 1:  # neighbouring threads must read neighbouring elements
        scratch.reset()
        y = scratch.dense(y.shape, y.dtype)
        launches.append(copy(gemm.y, y, nodes))
    x_batch, x_row, x_term = gemm.x.at.strides
    y_batch, y_term, y_column = y.at.strides
    operands = [gemm.x.at._replace(strides=(x_batch, x_row, 0)), y.at._replace(strides=(y_batch, 0, y_column)), out.at]
    if gemm.alpha is not None:
        operands.append(gemm.alpha.at._replace(strides=(0, 0, 0)))
    body = _product_body(out.dtype, *map(int, (terms, x_term, y_term)), scaled=gemm.alpha is not None, add=gemm.add)
    launches.append(Launch(body, extents=out.shape, operands=operands, words=[], nodes=nodes))
    return launches


def _is_tiny(launch: Launch) -> bool:
    results = math.prod(typical(launch.extents[axis]) for axis in kept_axes(launch))
    if launch.guarded or launch.body.scatters or launch.body.has_loops or results > MOST_RESULTS:
        return False
    most_points = MOST_RESULTS if results == 1 else results * MOST_TERMS  # the whole group shares a single result
    return typical(math.prod(launch.extents)) <= most_points


def _tiny_launches(command: Command, scratch: Scratch) -> list[Launch] | None:
    if isinstance(command, Launch):
        return [command] if _is_tiny(command) else None
    if isinstance(command, Rows):
        return command.launches if all(map(_is_tiny, command.launches)) else None
    if isinstance(command, Invocation) and isinstance(command.routine, Gemm):
        return _product(command.routine, command.nodes, scratch)
    return None


def _stages(command: Command, scratch: Scratch) -> list[Launch] | None:
    """The command as launches that one group runs quickly, if it can be."""
    launches = _tiny_launches(command, scratch)
    if launches is None or operand_count(launches) > MOST_OPERANDS:
        return None
    return [kept_first(simplify(launch)) for launch in launches]


class _Stretch(NamedTuple):
    """Consecutive commands, and the stages that would do their work in one launch."""

    commands: list[Command]
    stages: list[Launch]


def _stretches(commands: Sequence[Command], scratch: Scratch) -> Iterator[_Stretch]:
    """All the commands, in order. One that is not tiny is a stretch by itself, with no stages."""
    stretch = _Stretch([], [])
    for command in commands:
        stages = _stages(command, scratch)
        if stretch.commands and (stages is None or operand_count(stretch.stages + stages) > MOST_OPERANDS):
            yield stretch
            stretch = _Stretch([], [])
        if stages is None:
            yield _Stretch([command], [])
        else:
            stretch.commands.append(command)
            stretch.stages.extend(stages)
    yield stretch


def _one_group(stages: Sequence[Launch], limits: Limits) -> GridLaunch | None:
    block = limits.block
    if room_for_totals(stages, block) > limits.shared_memory:
        return None
    wide = any(is_wide(stage, most_groups=1) for stage in stages)
    variants = []
    for stage in stages:
        kept = len(kept_axes(stage))
        lanes = 1 if kept else block
        variants.append(Variant(kept=kept, reduced=len(stage.extents) - kept, lanes=lanes, wide=wide, block=block))
    fused = Fused(stages=tuple(variants), rows=0, lanes=block, room=0, private=tuple([() for _ in stages]))
    return chain_grid(stages, fused, groups=1)


def joined(commands: Sequence[Command], times: int, scratch: Scratch, limits: Limits) -> Sequence[Command | GridLaunch]:
    """The commands, which a call runs so many `times`, with one launch for each stretch that is worth it."""
    if len(commands) * typical(times) < WORTHWHILE:
        return commands
    stretches = list(_stretches(commands, scratch))
    grids = [_one_group(stretch.stages, limits) if len(stretch.commands) > 1 else None for stretch in stretches]
    uses = Counter(grid.key for grid in grids if grid is not None)
    result: list[Command | GridLaunch] = []
    for stretch, grid in zip(stretches, grids, strict=True):
        saved_by_each_use = (len(stretch.commands) - 1) * typical(times)
        if grid is not None and saved_by_each_use * uses[grid.key] >= WORTHWHILE:
            result.append(grid)
        else:
            result += stretch.commands
    return result
