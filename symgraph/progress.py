"""A line on the terminal while a compilation takes long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds
_CLEAR_LINE = "\r\x1b[K"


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
        while not finished.is_set():
            seconds = time.monotonic() - began
            print(f"{_CLEAR_LINE}symgraph: {doing()}, {seconds:.0f} s", end="", file=stream, flush=True)
            finished.wait(0.25)
        print(_CLEAR_LINE, end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
