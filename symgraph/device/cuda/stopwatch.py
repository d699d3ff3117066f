"""Time the commands of a plan with CUDA events."""

from __future__ import annotations

from symgraph.device.cuda.api import Handle, cu
from symgraph.device.cuda.context import CudaContext, Resource
from symgraph.device.cuda.replay import Uncaptured
from symgraph.device.gpu.queue import Action, QueueStopwatch


class CudaStopwatch(QueueStopwatch):
    """Each mark records an event, outside any graph."""

    def __init__(self, context: CudaContext, marks: int) -> None:
        self._context = context
        with context.current:
            self._events: list[Resource[Handle]] = [
                Resource(context, cu.EventCreate(0), cu.EventDestroy) for _ in range(marks)
            ]

    def mark(self, number: int) -> Action:
        return Uncaptured(lambda state: cu.EventRecord(self._events[number].handle, self._context.stream))

    def read(self) -> list[float]:
        with self._context.current:
            self._context.synchronize()
            return [1e-3 * cu.EventElapsedTime(self._events[0].handle, event.handle) for event in self._events]
