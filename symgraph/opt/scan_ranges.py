"""A loop that may stop early counts through an `arange`, rather than paying for an array as long as its limit.

This comes before shapes are inferred, so that the range's length is then worked out without making it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from symgraph.graph.basic import Variable, building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.alloc import ARange
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.op import is_loop
from symgraph.ops.shape import Assert, Shape_i
from symgraph.ops.subtensor import Cut, Subtensor
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import as_tensor_variable
from symgraph.opt.loops.draft import Loop, loop_outputs, rebuilt
from symgraph.opt.registry import rewrite

SHORT = "scan: a sequence has fewer elements than the loop takes steps."

length = Shape_i(0)


class Range(NamedTuple):
    """The first element of a vector of integers, and the step from each to the next."""

    first: Tensor
    step: Tensor


def _as_range(x: Variable) -> Range | None:
    """`x`, if it is an `arange`, or is cut from one with steps of 1."""
    cuts = []
    while (node := made_by(x, Subtensor)) is not None:
        entry, *others = node.op.idx_list or (None,)
        if others or not isinstance(entry, Cut) or entry.step is not None:
            return None
        cuts.append((node, entry))
        x = node.inputs[0]
    source = made_by(x, ARange)
    if source is None:
        return None
    first, _, step = [math.cast(bound, "int64") for bound in source.inputs]
    for node, entry in cuts:
        if entry.start is not None:
            whole, *bounds = node.inputs
            rest = Subtensor([Cut(entry.start)])(whole, *bounds[: isinstance(entry.start, str)])
            first = first + (length(whole) - length(rest)) * step
    return Range(first, step)


def _count_instead(fgraph: FunctionGraph, loops: Sequence[Loop]) -> None:
    """`loops` differ only in what they stack. They go on sharing one body, so that they can still be merged."""
    body = loops[0].op.body
    steps, *given = loops[0].inputs
    outer = dict(zip(body.inputs, given, strict=True))
    constants = list(body.constants)
    counted = {}
    for element in body.elements:
        found = _as_range(outer[element])
        if found is None:
            continue
        first, step = (x.type.make_variable() for x in found)
        constants += [first, step]
        outer |= {first: found.first, step: found.step}
        counted[element] = math.cast(first + step * body.carries[0], as_tensor_variable(element).dtype)
        steps = Assert(SHORT, ValueError)(steps, math.le(steps, length(outer[element])))
    if not counted:
        return
    old = [x for loop in loops for x in loop.op.outputs]
    new = dict(zip(old, rebuilt(old, counted), strict=True))
    elements = tuple([x for x in body.elements if x not in counted])
    for loop in loops:
        own = loop.op.body._replace(elements=elements, constants=tuple(constants))
        own = own.with_graph(own.inputs, [new[x] for x in own.outputs])
        outputs = loop_outputs(loop.op.but(body=own, heads=loop.op.heads), [steps, *map(outer.__getitem__, own.inputs)])
        for before, after in zip(loop.outputs, outputs, strict=True):
            fgraph.replace(before, after, "scan_count_ranges")


@rewrite(None, "shape", tags=["scan", "fast_compile"])
def scan_count_ranges(fgraph: FunctionGraph) -> None:
    if not any(is_loop(node) and node.op.trimmed for node in fgraph.apply_nodes):
        return
    groups: dict[Hashable, list[Loop]] = {}
    for node in filter(is_loop, fgraph.toposort()):
        building.line = node.line
        if node.op.trimmed:
            groups.setdefault((node.op.body._replace(stacked=()), *node.inputs), []).append(node)
            continue
        # A gradient's loop reads the part that the steps took.
        for x in node.op.body.split_inputs(node.inputs[1:]).elements:
            if made_by(x, Subtensor) and (part := _as_range(x)):
                short = ARange(as_tensor_variable(x).dtype)(part.first, part.first + length(x) * part.step, part.step)
                if short.type.agrees_with(x.type):
                    fgraph.replace(x, short, "scan_count_ranges")
    for loops in groups.values():
        building.line = loops[0].line
        _count_instead(fgraph, loops)
