"""How every benchmark here times a call."""

import statistics
import time
from collections.abc import Callable


def seconds_per_call(call: Callable[[], object], budget: float = 1.0) -> float:
    """The median over batches of about 20 ms, for `budget` seconds."""

    def batch(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    repeats = max(1, int(0.02 / batch(3)))
    deadline, samples = time.perf_counter() + budget, []
    while len(samples) < 5 or time.perf_counter() < deadline:
        samples.append(batch(repeats))
    return statistics.median(samples)


def quickest_call(call: Callable[[], object], budget: float) -> float:
    """The least time of at least three calls, for a sweep that has too many rows to take medians of batches."""
    deadline = time.perf_counter() + budget
    samples = []
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return min(samples)


def seconds_when_queued(call: Callable[[], object], wait: Callable[[object], object], budget: float = 0.2) -> float:
    """The time that a device takes for a call, when calls are queued faster than it finishes them."""

    def several() -> None:
        for _ in range(19):
            call()
        wait(call())

    return seconds_per_call(several, budget) / 20
