"""A segment as shape-free code: its steps, fused, ordered and given buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgraph.device.base import Device
from symgraph.dim import Facts
from symgraph.graph.basic import Apply, Variable
from symgraph.kernel.steps import Kernel, Loop, Step
from symgraph.kernel.target import Target
from symgraph.kernel.view import Buffer
from symgraph.link import buffers
from symgraph.link.carry import carry_in_place
from symgraph.link.epilogues import finish_in_products, round_in_products
from symgraph.link.group import group
from symgraph.link.in_place import find_in_place
from symgraph.link.inline import alike, inline, prune, skip_copies
from symgraph.link.lower import GraphLowering
from symgraph.link.partition import Segment
from symgraph.link.undo import Undo, partial_writers, undo_for


class Options(NamedTuple):
    """What a mode lets the linker do."""

    fuse: bool = True  # several nodes may share a kernel
    inplace: bool = True  # a result may take the memory of a value that has died
    compounds: bool = True  # kernels may read and make sparse matrices
    speculates: bool = True  # see speculation.py


class Code(NamedTuple):
    """What a segment does, for any sizes. A `Planner` makes a plan of it for each layout of the inputs.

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
    in_place: dict[Apply, bool]  # for each node with a working copy, whether that is its operand's own memory
    undo: Undo = Undo()


def generate(
    segment: Segment, updates: Mapping[Variable, Variable], options: Options, target: Target | None = None
) -> Code:
    """Lower the segment's nodes to steps, and run the passes over those.

    `updates` maps each output that may overwrite an input to that input. `target` is by default the device's.
    """
    device = segment.device
    assert device is not None
    target = target or device.target()
    ctx = GraphLowering(target, segment.inputs)
    ctx.run_segment(segment)
    facts = ctx.facts

    outputs = []
    replaces: dict[Buffer, Buffer] = {}  # for an output, the input that it might overwrite
    for variable in segment.outputs:
        ctx.node = variable.owner
        new = ctx.copy(ctx.views[variable]).buffer
        new.kind = "output"
        outputs.append(new)
        if options.inplace and variable in updates and updates[variable] in ctx.views:
            old = ctx.views[updates[variable]].buffer
            if alike(old, new, facts):
                replaces[new] = old
                old.make_dense()

    kept = [entry.operand for entry in ctx.working_copies if entry.keeps_operand or not options.inplace]
    wanted = [*outputs, *kept]
    passes = Passes(facts, target, options)
    steps = passes.simplify(ctx.steps, wanted, 0)
    early: dict[Buffer, list[Kernel]] = {}
    if replaces:  # an output may overwrite its input once nothing can fail, or sooner if that can be undone
        late = buffers.mark_commits(steps, replaces, target.queued)
        early = {new: partial_writers(steps, new, old, facts) for new, old in replaces.items() if new not in late}
        replaces = {new: old for new, old in replaces.items() if new in late or early[new]}
        buffers.set_copies_apart(steps, replaces.values(), facts)
    steps = passes.order(steps, wanted)
    if options.inplace:
        buffers.donate(steps, wanted, 0, facts)
    overwrites = buffers.overwritable(steps, replaces, facts)
    steps = buffers.without_self_copies(steps, overwrites, facts)
    in_place = find_in_place(ctx.working_copies, ctx.steps, steps)
    return Code(
        segment, device, target, steps, facts, ctx.inputs, outputs, overwrites, in_place, undo_for(early, overwrites)
    )


class Passes:
    """The passes that a segment and each of its loops go through alike.

    `wanted` are the buffers that are read after the steps, and `depth` is how many loops enclose the steps.
    """

    def __init__(self, facts: Facts, target: Target, options: Options) -> None:
        self.facts = facts
        self.target = target
        self.options = options

    def simplify(self, steps: list[Step], wanted: Sequence[Buffer], depth: int) -> list[Step]:
        """Drop what is not wanted, finish each loop, and compute values where they are read."""
        steps = prune(steps, wanted)
        for position, step in enumerate(steps):
            if isinstance(step, Loop):  # nested as deep as the user's loops are
                steps[position] = self.finish_loop(step)
        if self.options.fuse:
            steps = round_in_products(steps, wanted, depth)
            steps = inline(steps, wanted)
        steps = skip_copies(steps, wanted, depth, self.facts)
        return finish_in_products(steps, wanted, depth, self.facts, self.target) if self.options.fuse else steps

    def order(self, steps: list[Step], wanted: Sequence[Buffer]) -> list[Step]:
        """The steps in running order, with those that commit last. Fusing also merges and chains kernels."""
        if self.options.fuse:
            return group(steps, wanted, self.facts, self.target.mixes_reductions)
        return sorted(steps, key=lambda step: step.commits)

    def finish_loop(self, loop: Loop) -> Loop:
        first_carry = len(loop.body) - loop.carries
        body = loop.body[:first_carry]
        carries = loop.body[first_carry:]
        wanted = [*loop.writes, *(buffer for step in carries for buffer in step.reads)]
        body = self.simplify(body, wanted, loop.depth)
        buffers.set_copies_apart(body, [buffer for step in carries for buffer in step.writes], self.facts)
        body = self.order(body, wanted)
        if self.options.inplace:
            body, carries = carry_in_place(body, carries, self.facts)
            buffers.donate(body, wanted, loop.depth, self.facts)
        carries = self.order(carries, loop.writes)
        kind = {"parallel": loop.parallel, "at_most_once": loop.at_most_once}
        return Loop(loop.count, [*body, *carries], loop.depth, loop.stop, loop.nodes[0], **kind)
