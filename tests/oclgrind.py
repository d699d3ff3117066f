"""A pytest plugin that fails a test if Oclgrind logs anything during it. Oclgrind itself exits 0 whatever it finds.

oclgrind --data-races --uniform-writes python -m pytest -p tests.oclgrind --device opencl0:0
"""

import os
import tempfile

import pytest

from symgraph.device.registry import open_device


@pytest.fixture(scope="session")
def oclgrind_log():
    with tempfile.NamedTemporaryFile("r", suffix=".log") as log:
        os.environ["OCLGRIND_LOG"] = log.name  # read when the context is made
        context = open_device("opencl0:0")
        assert "Oclgrind" in context.devname, "Run this under oclgrind."
        yield context, log


@pytest.fixture(autouse=True)
def empty_oclgrind_log(oclgrind_log):
    context, log = oclgrind_log
    yield
    context.synchronize()
    if found := log.read():
        pytest.fail(f"Oclgrind reports:\n{found[:3000]}", pytrace=False)
