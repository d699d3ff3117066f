"""Code that runs without the host's steering, by taking for granted what may turn out to be false.

- It makes choices by itself, so demands that the sizes suit every branch, and may compute a cheap one in vain.
- It gives a loop that may stop early room for all its steps, so demands that those are not too many.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from symgraph.device.base import Arrays, Results
from symgraph.link.code import Code
from symgraph.link.partition import Segment
from symgraph.link.thunks import NativeThunk, Run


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

    def __call__(self, arrays: Arrays) -> Results:
        try:
            results = super().__call__(arrays)
        except MemoryError:
            raise
        except Exception:  # an `Assert` may raise any kind. No input is overwritten until nothing can fail.
            pass
        else:
            return self._trimmed(results) if self._segment.trims else results
        return list(self._otherwise()(arrays))

    def _trimmed(self, results: Results) -> Results:
        outputs = self._segment.outputs
        trims = self._segment.trims
        lengths = dict(zip(dict.fromkeys(trims.values()), map(int, results[len(outputs) :]), strict=True))
        pairs = zip(outputs, results, strict=False)
        return [value[: lengths[trims[x]]] if x in trims else value for x, value in pairs]
