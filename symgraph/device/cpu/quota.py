"""The share of the processors that Linux's control groups allow this process, as a container's `--cpus` sets it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# The files that hold a quota and then its period, for each type of file system.
_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def cores(process: Path = Path("/proc/self")) -> int | None:
    """How many cores the tightest quota keeps busy, rounded up. None if there is no quota, or it cannot be read."""
    limits = []
    with suppress(OSError, ValueError):
        for kind, folder in _groups(process):
            with suppress(OSError, ValueError):  # without a quota, a group has no such file, or says "max" or -1
                quota, period = map(int, " ".join(_text(folder / name) for name in _FILES[kind]).split())
                if quota > 0 and period > 0:
                    limits.append(-(-quota // period))
    return min(limits, default=None)


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    """The type and the folder of the process's group, and of each above it that is in sight."""
    own = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    for line in _text(process / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind in own:
            root, top = map(_unescaped, mount.split()[3:5])
            if own[kind].is_relative_to(root) and ".." not in own[kind].parts:
                inside = own[kind].relative_to(root)
                for group in (inside, *inside.parents):
                    yield kind, Path(top, group)


def _unescaped(field: str) -> str:
    """A path in mountinfo has its spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
