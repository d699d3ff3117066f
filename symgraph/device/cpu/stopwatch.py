"""Time the commands of a table by the host's clock."""

from __future__ import annotations

import ctypes
import time

import numpy as np


class HostStopwatch:
    """Each mark is a native call that writes a timespec."""

    def __init__(self, marks: int) -> None:
        self._timespecs = np.zeros((marks, 2), "int64")

    def mark(self, number: int) -> tuple[int, list[int]]:
        """The address of the C function that sets a mark, and its arguments."""
        clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
        return clock, [time.CLOCK_MONOTONIC, self._timespecs[number].ctypes.data]

    def read(self) -> list[float]:
        elapsed = (self._timespecs - self._timespecs[0]).tolist()
        return [seconds + 1e-9 * nanoseconds for seconds, nanoseconds in elapsed]
