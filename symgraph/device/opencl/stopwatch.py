"""Time the commands of a plan with OpenCL events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symgraph.device.gpu.queue import Action, Bound, QueueStopwatch

if TYPE_CHECKING:
    from symgraph.device.opencl.context import OpenClContext


class OpenClStopwatch(QueueStopwatch):
    """Each mark queues a marker, and keeps its event."""

    def __init__(self, context: OpenClContext, marks: int) -> None:
        self._context = context
        self._events: list[Any] = [None] * marks

    def mark(self, number: int) -> Action:
        def action(bound: Bound) -> None:
            self._events[number] = self._context.cl.enqueue_marker(self._context.queue)

        return action

    def read(self) -> list[float]:
        self._context.synchronize()
        return [1e-9 * (event.profile.end - self._events[0].profile.end) for event in self._events]
