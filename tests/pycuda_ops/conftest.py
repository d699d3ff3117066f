"""Ops that use the real PyCUDA and scikit-cuda. They run with `make test-pycuda`."""

import importlib
import os

import pytest

import symgraph as sg
import symgraph.compat
from tests.pycuda_ops import tools

if tools.RUNNING not in os.environ:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def ops():
    """The example's module, with cuda0 as the default device, and the simulator's other as "dev1"."""
    symgraph.compat.install(old_names=True)
    with sg.change_flags(device="cuda0", contexts="dev1->cuda1"):
        yield importlib.import_module("examples.pycuda_ops")
