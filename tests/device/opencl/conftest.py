import pytest

from symgraph.device.gpu.queue import Queue
from symgraph.device.registry import open_device


@pytest.fixture
def context(gpu):
    """The OpenCL device under test."""
    if not gpu.startswith("opencl"):
        pytest.skip("needs OpenCL")
    return open_device(gpu)


@pytest.fixture
def grids(monkeypatch):
    """Every launch that is encoded during the test."""
    found, actions_of = [], Queue.actions_of
    monkeypatch.setattr(Queue, "actions_of", lambda queue, chosen: found.extend(chosen) or actions_of(queue, chosen))
    return found
