"""Time the commands of a plan with OpenCL events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from symgraph.device.gpu.queue import Action, CallState, QueueStopwatch

if TYPE_CHECKING:
    import pyopencl

    from symgraph.device.opencl.context import OpenClContext


class OpenClStopwatch(QueueStopwatch):
    """Each mark queues a marker, and keeps its event."""

    def __init__(self, context: OpenClContext, marks: int) -> None:
        self._context = context
        self._marks = marks
        self._events: dict[int, pyopencl.Event] = {}

    def mark(self, number: int) -> Action:
        def action(state: CallState) -> None:
            self._events[number] = self._context.cl.enqueue_marker(self._context.queue)

        return action

    def read(self) -> list[float]:
        self._context.synchronize()
        nanoseconds = [self._events[number].profile.end for number in range(self._marks)]
        return [1e-9 * (time - nanoseconds[0]) for time in nanoseconds]
