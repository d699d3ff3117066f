"""A fixture for tests that need two devices."""

import pytest

import symgraph as sg
from symgraph.gpu import gpuarray


@pytest.fixture
def pair(gpu):
    """The contexts of the device under test and of another of its kind, named "dev0" and "dev1"."""
    kind = gpu.rstrip("0123456789:")
    if gpuarray.count_devices(kind, 0) < 2:
        pytest.skip("needs two devices")
    other = gpu[:-1] + ("1" if gpu.endswith("0") else "0")
    with sg.change_flags(contexts=f"dev0->{gpu};dev1->{other}"):
        yield [sg.gpu.get_context("dev0"), sg.gpu.get_context("dev1")]
