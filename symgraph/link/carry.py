"""Pass a loop's state from one step to the next, without a copy wherever that is safe."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.dim import Facts
from symgraph.kernel import verify
from symgraph.kernel.steps import Step
from symgraph.link.buffers import overwritable, without_self_copies


def carry_in_place(body: Sequence[Step], copies: Sequence[Step], facts: Facts) -> tuple[list[Step], list[Step]]:
    """Let `body` write new values straight over the state. Returns it, and those of `copies` that are still needed."""
    written = {buffer.root for step in body for buffer in step.writes}
    wishes = {copy.reads[0].root: copy.writes[0] for copy in copies if copy.reads[0].root in written}
    granted = overwritable(body, wishes, facts)
    kept = without_self_copies(body, granted, facts)
    for new, state in granted.items():
        new.parent = state
    if verify.enabled:
        verify.verify_steps(kept, "carry_in_place")
    return kept, [copy for copy in copies if copy.reads[0].root is not copy.writes[0].root]
