"""Pass a loop's state from one step to the next, without a copy wherever that is safe."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.dim import Facts
from symgraph.kernel.steps import Step
from symgraph.link.buffers import overwritable
from symgraph.link.inline import copied


def carry_in_place(body: Sequence[Step], copies: Sequence[Step], facts: Facts) -> tuple[list[Step], list[Step]]:
    """Let `body` write new values straight over the state. Returns it, and those of `copies` that are still needed."""
    written = {buffer.root for step in body for buffer in step.writes}
    wishes = {copy.reads[0].root: copy.writes[0] for copy in copies if copy.reads[0].root in written}
    granted = overwritable(body, wishes, facts)
    kept = [
        step
        for step in body
        if (source := copied(step, facts)) is None or granted.get(step.writes[0].root) is not source.buffer
    ]
    for new, state in granted.items():
        new.parent = state
    return kept, [copy for copy in copies if copy.reads[0].root is not copy.writes[0].root]
