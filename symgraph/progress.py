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
    began, finished = time.monotonic(), threading.Event()

    def show() -> None:
        if not finished.wait(PATIENCE):
            while not finished.is_set():
                print(f"\r\x1b[Ksymgraph: {doing()}, {time.monotonic() - began:.0f} s", end="", file=stream, flush=True)
                finished.wait(0.25)
            print("\r\x1b[K", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
