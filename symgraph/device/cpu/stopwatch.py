"""Time the commands of a table by the host's clock."""

from __future__ import annotations

import numpy as np

from symgraph.device.cpu.platform import ClockReading, clock_call


class HostStopwatch:
    """Each mark is a native call that writes down a reading of the clock."""

    def __init__(self, marks: int) -> None:
        self._readings = np.zeros((marks, len(ClockReading._fields)), "int64")

    def mark(self, number: int) -> tuple[int, list[int]]:
        """The address of the C function that sets a mark, and its arguments."""
        return clock_call(self._readings[number].ctypes.data)

    def read(self) -> list[float]:
        readings = [ClockReading(*words) for words in self._readings.tolist()]
        return [reading.since(readings[0]) for reading in readings]
