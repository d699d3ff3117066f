"""What tests can ask of the simulated GPUs. See README.md."""

import ctypes
import functools
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.cudasim import build
from tests.helpers import missing_tool

COUNTERS = (
    *("launches", "library_calls", "graph_launches"),  # calls by the host; a captured call is not counted
    *("kernels_run", "factorizations", "captures", "instantiations", "compilations", "modules"),
    *("allocations", "frees", "host_allocations"),
    *("uploads", "downloads", "device_copies", "pageable_copies"),
    "syncs",  # every time that the host waits, including inside cuMemFree and a download to pageable memory
)


def active():
    """Whether this process runs on the simulator."""
    return "CUDASIM" in os.environ


@functools.cache
def library():
    if not active():
        pytest.skip("needs the simulator: run it under tests/cudasim/run")
    loaded = ctypes.CDLL(os.environ["CUDASIM"])
    loaded.cudasimCounter.restype, loaded.cudasimLastFault.restype = ctypes.c_int64, ctypes.c_char_p
    return loaded


def counters():
    """The totals of this process so far."""
    return {name: library().cudasimCounter(name.encode()) for name in COUNTERS}


@contextmanager
def counting():
    """After `with counting() as seen:`, `seen.launches` and the other COUNTERS tell what the block did."""
    seen, before = SimpleNamespace(), counters()
    yield seen
    vars(seen).update({name: total - before[name] for name, total in counters().items()})


def take_fault():
    """Why the latest refused call was refused. This also revives a device after an illegal address."""
    why = library().cudasimLastFault().decode()
    library().cudasimForgetFault()
    return why


def run_python(*arguments, **variables):
    """Run Python on the simulator in a new process, with extra environment variables."""
    try:
        environment = build.environment() | variables
    except build.Unavailable as error:
        missing_tool(str(error))
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
