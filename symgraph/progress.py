"""A line on the terminal while a compilation takes long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds


@contextmanager
def progress(doing: Callable[[], str]) -> Iterator[None]:
    """Once the block has lasted a while, show what `doing` says. Files and pipes get nothing."""
    stream = sys.stderr
    if stream is None or not stream.isatty():
        yield
        return
    began = time.monotonic()
    finished = threading.Event()

    def show() -> None:
        if finished.wait(PATIENCE):
            return
        width = 0  # spaces wipe the line, since Windows' console may not know the escape code for that
        while not finished.is_set():
            seconds = time.monotonic() - began
            line = f"symgraph: {doing()}, {seconds:.0f} s".ljust(width)
            width = len(line)
            print(f"\r{line}", end="", file=stream, flush=True)
            finished.wait(0.25)
        print(f"\r{' ' * width}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
