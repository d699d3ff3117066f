"""Code that runs without the host's steering, by taking for granted what may turn out to be false.

- It makes choices by itself, so demands that the sizes suit every branch, and may compute a cheap one in vain.
- It gives a loop that may stop early room for all its steps, so demands that those are not too many.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from symgraph.device.base import Arrays, Results
from symgraph.link.code import Code
from symgraph.link.host_fallback import report_fallback
from symgraph.link.partition import Segment
from symgraph.link.thunks import NativeThunk, Run
from symgraph.ops.scan.op import is_loop


def with_lengths(segment: Segment) -> Segment:
    """The segment with further outputs: the true length of each stack that it makes too long."""
    return segment._replace(outputs=[*segment.outputs, *dict.fromkeys(segment.trims.values())])


class SpeculativeThunk(NativeThunk):
    """Runs the `code` of `with_lengths(segment)`.

    A call that fails is repeated by the program that `otherwise` makes, which Python steers. A true error then comes
    again.
    """

    def __init__(self, code: Code, segment: Segment, otherwise: Callable[[], Run]) -> None:
        super().__init__(code)
        self._segment = segment
        self._otherwise = cache(otherwise)
        loops = [node for node in segment.nodes if is_loop(node) and node.op.has_branches]
        self._unreported = [loop for loop in loops if loop.outputs[0].type.device is not None]

    def __call__(self, arrays: Arrays) -> Results:
        try:
            results = super().__call__(arrays)
        except MemoryError:
            raise
        except Exception:  # an `Assert` may raise any kind. No input is overwritten until nothing can fail.
            pass
        else:
            return self._trimmed(results) if self._segment.trims else results
        results = list(self._otherwise()(arrays))
        self._report_loops()
        return results

    def _report_loops(self) -> None:
        """Python steers a loop's choices only on the host."""
        for loop in self._unreported:
            report_fallback(
                self.planner.on_host_fallback, loop, loop.inputs, "its sizes suit only some of its branches"
            )
        self._unreported = []

    def _trimmed(self, results: Results) -> Results:
        outputs = self._segment.outputs
        trims = self._segment.trims
        lengths = dict(zip(dict.fromkeys(trims.values()), map(int, results[len(outputs) :]), strict=True))
        pairs = zip(outputs, results, strict=False)
        return [value[: lengths[trims[x]]] if x in trims else value for x, value in pairs]
