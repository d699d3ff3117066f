"""What the two sweeps of single operations share: their processes' environment, and their summary."""

import os
import statistics

# Otherwise glibc returns each large result to the system, and a call mostly times page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def environment() -> dict[str, str]:
    return os.environ | KEEP_MEMORY


def chosen(name: str, only: str | None) -> bool:
    """Whether the name holds one of the comma-separated words."""
    return not only or any(word in name for word in only.split(","))


def summary(ratios: dict[str, float], peer: str, worst: int = 10) -> str:
    """The geometric mean of symgraph's time over the peer's, and the worst rows."""
    if not ratios:
        return f"Nothing was timed beside {peer}."
    mean = statistics.geometric_mean(ratios.values())
    slower = sum(ratio > 1.1 for ratio in ratios.values())
    lines = [f"{len(ratios)} rows take {mean:.2f} of the time of {peer}, by geometric mean; {slower} are above 1.1."]
    lines += [f"{ratios[name]:8.2f}  {name}" for name in sorted(ratios, key=ratios.get, reverse=True)[:worst]]
    return "\n".join(lines)
