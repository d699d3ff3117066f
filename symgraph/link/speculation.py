"""A device's loop computes both branches of a cheap `ifelse`, but must not fail in one that it would have skipped."""

from __future__ import annotations

from symgraph.device.base import Arrays, Results
from symgraph.graph.interpret import Interpreter
from symgraph.link.code import Code
from symgraph.link.partition import Segment
from symgraph.link.thunks import NativeThunk, checked_run
from symgraph.ops.scan.op import is_loop


def speculates(segment: Segment) -> bool:
    """Whether the segment's code does work that its nodes might not."""
    return any(node.op.has_branches for node in segment.nodes if is_loop(node))


class SpeculativeThunk(NativeThunk):
    """Repeats a call that fails with each node's `perform`, which skips branches. A true error then comes again."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._interpreter = Interpreter(code.segment.inputs, code.segment.outputs, checked_run)

    def __call__(self, arrays: Arrays) -> Results:
        try:
            return super().__call__(arrays)
        except MemoryError:
            raise
        except Exception:  # an `Assert` may raise any kind. No input is overwritten until nothing can fail.
            pass
        values = self._interpreter(arrays)
        return [out.type.copy_value(value) for out, value in zip(self._interpreter.outputs, values, strict=True)]
