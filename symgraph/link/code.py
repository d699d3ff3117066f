"""A segment as shape-free code: its steps, fused, ordered and given buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgraph.device.base import Device
from symgraph.dim import Facts
from symgraph.graph.basic import Variable
from symgraph.kernel.steps import Loop, Step
from symgraph.kernel.target import Target
from symgraph.kernel.view import Buffer
from symgraph.link import buffers
from symgraph.link.carry import carry_in_place
from symgraph.link.group import group
from symgraph.link.inline import alike, copied, inline, prune, skip_copies
from symgraph.link.lower import GraphLowering
from symgraph.link.partition import Segment


class Options(NamedTuple):
    fuse: bool = True
    inplace: bool = True


class Code(NamedTuple):
    """What a segment does, for any sizes. A `Binder` makes a plan of it for each layout of the inputs.

    `steps` are in running order, and were chosen for `target`. `facts` holds the checks on sizes and the equalities
    that follow from them. `inputs` and `outputs` are the buffers of the segment's own, in the same order.
    """

    segment: Segment
    device: Device
    target: Target
    steps: list[Step]
    facts: Facts
    inputs: list[Buffer]
    outputs: list[Buffer]
    overwrites: dict[Buffer, Buffer]  # the input in whose memory an output is computed


def generate(
    segment: Segment, updates: Mapping[Variable, Variable], options: Options, target: Target | None = None
) -> Code:
    """`updates` maps each output that may overwrite an input to that input. `target` is by default the device's."""
    device = segment.device
    assert device is not None
    target = target or device.target()
    ctx = GraphLowering(target, segment.inputs)
    ctx.run(segment.nodes)
    outputs, replaces = [], {}
    for variable in segment.outputs:
        ctx.node = variable.owner
        outputs.append(ctx.copy(ctx.views[variable]).buffer)
        outputs[-1].kind = "output"
        if options.inplace and updates.get(variable) in ctx.views:
            old = ctx.views[updates[variable]].buffer
            if alike(old, outputs[-1], ctx.facts):
                replaces[outputs[-1]] = old
                old.make_dense()

    steps = _simplify(ctx.steps, outputs, 0, ctx, options)
    late = buffers.mark_commits(steps, replaces, target.queued) if replaces else set()
    steps = _order(steps, outputs, 0, ctx, options)
    overwrites = buffers.overwritable(steps, {new: old for new, old in replaces.items() if new in late}, ctx.facts)
    steps = [
        s
        for s in steps
        if (source := copied(s, ctx.facts)) is None or overwrites.get(s.writes[0].root) is not source.buffer
    ]
    return Code(segment, device, target, steps, ctx.facts, ctx.inputs, outputs, overwrites)


def _simplify(
    steps: list[Step], wanted: Sequence[Buffer], depth: int, ctx: GraphLowering, options: Options
) -> list[Step]:
    steps = prune(steps, wanted)
    for position, step in enumerate(steps):
        if isinstance(step, Loop):  # nested as deep as the user's loops are
            steps[position] = _simplify_loop(step, ctx, options)
    steps = inline(steps, wanted) if options.fuse else steps
    return skip_copies(steps, depth, ctx.facts)


def _simplify_loop(loop: Loop, ctx: GraphLowering, options: Options) -> Loop:
    end = len(loop.body) - loop.carries
    body, copies = loop.body[:end], loop.body[end:]
    wanted = [*loop.writes, *(buffer for step in copies for buffer in step.reads)]
    body = _simplify(body, wanted, loop.depth, ctx, options)
    body = _order(body, wanted, loop.depth, ctx, options._replace(inplace=False))
    if options.inplace:
        body, copies = carry_in_place(body, copies, ctx.facts)
        buffers.donate(body, wanted, loop.depth, ctx.facts)
    copies = _order(copies, loop.writes, loop.depth, ctx, options._replace(inplace=False))
    return Loop(loop.count, [*body, *copies], loop.depth, loop.stop, loop.nodes[0], parallel=loop.parallel)


def _order(steps: list[Step], wanted: Sequence[Buffer], depth: int, ctx: GraphLowering, options: Options) -> list[Step]:
    if options.fuse:
        steps = group(steps, wanted, ctx.facts, ctx.target.mixes_reductions)
    else:
        steps = sorted(steps, key=lambda step: step.commits)
    if options.inplace:
        buffers.donate(steps, wanted, depth, ctx.facts)
    return steps
